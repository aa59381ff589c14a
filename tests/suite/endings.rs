//! What the user is told when a rank ends badly, and that nothing is left afterwards.

use std::path::PathBuf;

use ferry_tests::{Abi, Run, build, eventually, is_alive, mpirun, prefix};

fn ending() -> PathBuf {
    build("launch/ending", Abi::Standard)
}

#[test]
fn the_rank_and_the_cause_are_named_once() {
    for (way, status, phrase) in [
        ("crash", 139, "SIGSEGV"),
        ("vanish", 1, "without calling MPI_Finalize"),
        ("exit", 3, "status 3"),
        ("abort 7", 7, "MPI_Abort"),
        ("abort 256", 1, "MPI_Abort"),
    ] {
        let said = mpirun("-n 3").arg(ending()).words(way).run().fails(status, &["rank 1 ", phrase]);
        assert_eq!(said.stderr.matches("ferry:").count(), 1, "{}", said.stderr);
        assert_eq!(said.stdout.lines().filter(|pid| !is_alive(pid)).count(), 3, "{way}: {}", said.stdout);
    }
}

#[test]
fn a_failure_after_finalize_lets_the_others_finish() {
    let said = mpirun("-n 3").arg(ending()).arg("late").run().fails(4, &["rank 1 ", "status 4"]);
    assert_eq!(said.stdout.matches("finished").count(), 2);
}

#[test]
fn a_script_cannot_hide_a_crash() {
    for script in ["$0 crash; true", "$0 crash; sleep 1000"] {
        mpirun("-n 2").shell(script).arg(ending()).run().fails(1, &["rank 1 ", "MPI_Finalize"]);
    }
}

#[test]
fn a_rank_that_never_joins_is_named() {
    mpirun("-n 1").arg(ending()).words("none : -n 1 true").run().fails(1, &["rank 1 ", "MPI_Init"]);
}

#[test]
fn ranks_and_their_children_die_with_the_launcher_even_outside_their_group() {
    for script in ["setsid --wait $0 hang; true", "setsid sh -c 'echo $$; exec sleep 1000' & wait"] {
        let job = mpirun("-n 2").shell(script).arg(ending()).start();
        let pids = job.lines(2);
        job.signal("KILL");
        eventually("they had ended", || !pids.iter().any(|pid| is_alive(pid)));
    }
}

#[test]
fn a_ranks_child_is_a_job_of_its_own() {
    let census = build("launch/census", Abi::Standard).display().to_string();
    for child in [census.clone(), format!("env -u FERRY_RANK_TAKEN_BY {census}")] {
        let printed = mpirun("-n 2").arg(ending()).args(["command", &child]).run().succeeds();
        assert_eq!(printed.matches("/1\n").count(), 1, "{printed}");
    }
    assert!(Run::new(census).run().succeeds().ends_with("/1\n"));
}

#[test]
fn a_script_may_run_programs_in_turn() {
    let printed = mpirun("-n 3").shell("$0 && $0 && $0").arg(build("launch/census", Abi::Standard)).run().succeeds();
    assert_eq!(printed.matches("/3").count(), 9);
}

#[test]
fn a_job_on_one_host_opens_no_port() {
    let job = mpirun("-n 3").arg(ending()).arg("hang").start();
    let pids = [job.lines(3), vec![job.id().to_string()]].concat();
    let sockets = Run::new("ss").words("--tcp --udp --all --numeric --processes").run().succeeds();
    assert!(!pids.iter().any(|pid| sockets.contains(&format!("pid={pid},"))), "{sockets}");
}

#[test]
fn running_out_of_descriptors_is_an_error() {
    // The ranks' pipes fit, and their sockets do not.
    let job = Run::new("env").shell("ulimit -n 76; exec \"$0\" -n 19 \"$1\"");
    let job = job.arg(prefix().join("bin/mpirun")).arg(build("launch/census", Abi::Standard));
    job.run().fails_saying(&["Too many open files"]);
}
