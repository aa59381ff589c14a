//! Handles in great numbers, and the arguments that are errors only under `--check`.

use ferry_tests::{Abi, build, mpirun};

#[test]
fn what_other_mpis_let_pass_is_an_error_only_under_check() {
    for abi in Abi::ALL {
        let run =
            |flags| mpirun("-n 3 --initial-errhandler mpi_errors_return").words(flags).arg(build("arguments", abi));
        run("").run().succeeds();
        run("--check-errors all").arg("strict").run().succeeds();
    }
}

#[test]
fn no_kind_of_object_costs_more_for_there_being_many() {
    let kinds = "keyvals attributes datatypes nested groups shared_groups infos keys handlers classes codes \
        communicators in_use memory sessions";
    for kind in kinds.split(' ') {
        mpirun("-n 1").arg(build("multitudes", Abi::Standard)).args(["300000", kind]).run().succeeds();
    }
}

#[test]
fn handles_outnumber_the_direct_slots() {
    mpirun("-n 1").arg(build("multitudes", Abi::Standard)).words("2500000 operations").run().succeeds();
}
