//! Random programs against a model, and long runs that must not grow. `conformance/strain` goes on for an hour.

use ferry_tests::{Abi, OFI, TCP, UCX, build_with, mpirun};

#[test]
fn random_programs_agree_with_the_model_on_every_transport() {
    random(1, 1, "", 200, 1);
    random(2, 2, "", 300, 1);
    random(3, 3, "", 200, 1);
    random(4, 7, "", 60, 1);
    random(5, 3, TCP, 150, 1);
    random(6, 3, OFI, 60, 1);
    random(12, 3, UCX, 60, 1);
    // Pushes a message longer than any that a host would.
    random(5008, 5, OFI, 8, 1);
}

#[test]
fn random_programs_agree_with_the_model_by_every_route() {
    random(7, 3, "--mca single_copy 0 --mca coll_algorithm tree", 100, 1);
    random(8, 3, "--mca single_copy_min 0 --mca coll_algorithm pipeline", 100, 1);
    random(9, 3, "--mca unexpected_limit 0 --mca rma_messages 1", 100, 1);
}

#[test]
fn random_programs_agree_with_the_model_in_threads() {
    random(10, 2, "", 60, 5);
    random(11, 3, TCP, 40, 2);
    for (seed, network) in [(13, TCP), (14, OFI), (15, UCX)] {
        random(seed, 3, &format!("{network} --mca network_lanes yes"), 15, 3);
    }
}

#[test]
fn ten_million_operations_leave_nothing_behind() {
    growth("", "operations 10000000");
    growth(TCP, "operations 1000000");
}

#[test]
fn ten_thousand_sessions_leave_nothing_behind() {
    growth("", "sessions 10000");
    growth(TCP, "sessions 500");
}

pub fn random(seed: u32, ranks: u32, flags: &str, steps: u32, threads: u32) {
    let job = mpirun(&format!("{flags} -n {ranks}")).arg(build_with("random/main", Abi::Standard, &["-O1"]));
    let printed = job.words(&format!("{seed} {steps} {threads}")).run().succeeds();
    assert_eq!(printed, format!("{steps} steps agree with the model\n"));
}

fn growth(flags: &str, work: &str) {
    mpirun(flags).words("-n 2").arg(build_with("growth", Abi::Standard, &[])).words(work).run().succeeds();
}
