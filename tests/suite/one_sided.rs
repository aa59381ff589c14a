//! Windows, by each way that an operation can reach its target.

use ferry_tests::{Abi, OFI, TCP, build, check, check_with, mpirun, scratch};

#[test]
fn on_one_host() {
    check("windows", &[3]);
    check_with("windows", Abi::Standard, 1, "");
}

#[test]
fn without_kernel_copies() {
    check_with("windows", Abi::Standard, 3, "--mca single_copy 0");
}

#[test]
fn by_messages() {
    check_with("windows", Abi::Standard, 3, "--mca rma_messages 1");
    check_with("windows", Abi::Standard, 3, TCP);
}

#[test]
fn loose_epochs_work_on_every_route_and_fail_under_check() {
    let run = |flags: &str, mode| mpirun(flags).arg(build("loose_epochs", Abi::Standard)).arg(mode).run().succeeds();
    for route in ["", "--mca single_copy 0", TCP, OFI] {
        run(&format!("{route} -n 3"), "tolerant");
    }
    run("-n 1", "tolerant");
    run("--mca rma_messages 1 -n 3", "messages");
    run("--check-errors all --initial-errhandler mpi_errors_return -n 3", "strict");
}

#[test]
fn loops_of_calls_on_windows_and_files_make_progress() {
    let directory = scratch();
    for level in ["", "threaded"] {
        let program = mpirun("-n 2").arg(build("polling_loops", Abi::Standard));
        program.arg(directory.path().join("data")).words(level).run().succeeds();
    }
}
