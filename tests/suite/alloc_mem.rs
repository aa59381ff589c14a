//! Memory from `MPI_Alloc_mem`, which the ranks of a host share.

use ferry_tests::{Abi, TCP, build, mpirun};

const TRAFFIC: &str = "messages eager truncated windows";

#[test]
fn messages_and_windows_are_right_however_they_are_copied() {
    for (abi, flags) in [
        (Abi::Standard, "-n 2"),
        (Abi::OpenMpi, "-n 3 --mca oversubscribed no"),
        (Abi::Mpich, "-n 5"),
        (Abi::Standard, "-n 2 --mca single_copy no"),
        (Abi::Standard, "-n 3 --mca oversubscribed no --with-ft ulfm"),
        (Abi::Standard, &format!("-n 3 {TCP}")),
    ] {
        mpirun(flags).arg(build("alloc_mem", abi)).words(TRAFFIC).run().succeeds();
    }
}

#[test]
fn it_behaves_like_memory_from_malloc() {
    mpirun("-n 2")
        .arg(build("alloc_mem", Abi::Standard))
        .words("forks footprint aligned given_to_libc")
        .run()
        .succeeds();
}

#[test]
fn it_is_private_where_sharing_is_unwanted_or_a_limit_leaves_no_room() {
    let program = build("alloc_mem", Abi::Standard);
    for (flags, expected) in [("", "shared\n"), ("--check", "private\n"), ("--mca shared_alloc_mem no", "private\n")] {
        assert_eq!(mpirun("-n 2").words(flags).arg(&program).arg("shared").run().succeeds(), expected);
    }
    for limit in ["-v 4000000", "-f 20000"] {
        let job = mpirun("-n 2 sh -c").arg(format!("ulimit {limit}; exec \"$@\"")).arg("sh").arg(&program);
        assert_eq!(job.words(TRAFFIC).arg("shared").run().succeeds(), "private\n");
    }
}

#[test]
fn a_rank_that_cannot_map_it_still_gets_its_data() {
    let program = build("alloc_mem", Abi::Standard);
    let job = mpirun("-n 1").arg(&program).words("messages windows : -n 1 sh -c").arg("ulimit -v 4000000; exec \"$@\"");
    job.arg("sh").arg(&program).words("messages windows").run().succeeds();
}
