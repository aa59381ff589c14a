//! Handles, attributes, error handlers, info objects and sessions.

use ferry_tests::{Abi, Run, build, check, check_with, mpirun, repository, scratch, wrapper};

#[test]
fn attributes_are_copied_and_deleted_by_their_callbacks() {
    check("attributes", &[3]);
}

#[test]
fn bad_arguments_reach_the_right_handler() {
    check("errors", &[1]);
}

#[test]
fn texts_are_cut_to_the_callers_limits() {
    check("texts", &[1]);
}

#[test]
fn sessions_come_and_go() {
    // Open MPI 4.1 has no sessions.
    for abi in [Abi::Standard, Abi::Mpich] {
        check_with("sessions", abi, 3, "");
    }
}

#[test]
fn handles_end_with_their_objects_and_sessions() {
    check_with("lifetimes", Abi::Standard, 3, "--initial-errhandler mpi_errors_return");
    check_with("lifetimes", Abi::Mpich, 1, "--mca mpi_initial_errhandler MPI_ERRORS_RETURN");
}

#[test]
fn the_default_handler_names_the_call_and_the_value() {
    for abi in Abi::ALL {
        let run = |fault| mpirun("-n 1").arg(build("errors", abi)).arg(fault).run();
        run("count").fails_saying(&["rank 0", "MPI_Send failed with MPI_ERR_COUNT", "count is -3"]);
        run("early").fails_saying(&["MPI_Comm_rank", "MPI_Init has not been called"]);
        run("late").fails_saying(&["MPI_Barrier", "MPI_Finalize has already been called"]);
        run("later").fails_saying(&["MPI_Barrier", "now that MPI_Finalize has been called"]);
    }
}

#[test]
fn open_mpis_cxx_header_needs_nothing_that_we_lack() {
    let directory = scratch();
    let compiler: Run = wrapper(Abi::OpenMpi, "mpicxx").directory(&directory).words("-w -Wl,-z,now");
    compiler.arg(repository().join("tests/programs/cxx_bindings.cc")).run().succeeds();
    mpirun("-n 3").arg(directory.path().join("a.out")).run().succeeds();
}
