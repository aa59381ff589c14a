//! Jobs that Hydra or Open MPI's `mpirun` starts.

use ferry_tests::{Abi, Run, build, prefix};

fn launchers() -> [Run; 2] {
    let open_mpi = Run::new("mpirun.openmpi").words("--allow-run-as-root --oversubscribe --mca oob_tcp_if_include lo");
    [Run::new("mpiexec.mpich").words("-localhost 127.0.0.1"), open_mpi]
}

#[test]
fn the_job_is_joined() {
    for launcher in launchers() {
        let redirected = launcher.words("-n 3").arg(prefix().join("bin/ferry")).arg("exec");
        let printed = redirected.arg(build("launch/census", Abi::Mpich)).arg("100000").run().succeeds();
        assert_eq!(printed.matches("/3").count(), 3);
    }
}

#[test]
fn main_may_end_in_pthread_exit() {
    for launcher in launchers() {
        launcher.words("-n 3").arg(build("launch/farewell", Abi::Standard)).arg("pthread-exit").run().succeeds();
    }
}

#[test]
fn an_abort_ends_it() {
    for launcher in launchers() {
        launcher.words("-n 3").arg(build("launch/ending", Abi::Standard)).words("abort 7").run().fails(7, &[]);
    }
}

#[test]
fn a_job_that_cannot_be_joined_stops() {
    let census = || Run::new(build("launch/census", Abi::Standard)).env("OMPI_COMM_WORLD_SIZE", "2");
    census().run().fails_saying(&["OMPI_COMM_WORLD_SIZE", "Use Ferry's mpirun"]);
    census().env("PMI_FD", "99").run().fails_saying(&["PMI_FD=99"]);
    let without_library = census().env("PMIX_NAMESPACE", "job").env("FERRY_PMIX_LIBRARY", "/nowhere.so");
    without_library.run().fails_saying(&["/nowhere.so", "FERRY_PMIX_LIBRARY"]);
    assert!(census().env("FERRY_SINGLETON", "1").run().succeeds().ends_with("/1\n"));
}

#[test]
fn a_program_typed_into_slurms_shell_runs_alone() {
    let step = || Run::new("env").words("SLURM_STEP_NUM_TASKS=2 SLURM_PTY_PORT=1");
    let task = |number| step().arg(format!("SLURM_PROCID={number}")).arg(build("launch/census", Abi::Standard)).run();
    assert!(task(0).succeeds().ends_with("/1\n"));
    task(1).fails_saying(&["SLURM_STEP_NUM_TASKS"]);
}
