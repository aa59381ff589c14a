//! What the user is told when a rank ends badly, and that nothing is left afterwards.

use std::fs;
use std::path::PathBuf;

use ferry_tests::{Abi, Run, TCP, build, eventually, is_alive, mpirun, prefix, scratch};

fn ending() -> PathBuf {
    build("launch/ending", Abi::Standard)
}

fn farewell() -> PathBuf {
    build("launch/farewell", Abi::Standard)
}

#[test]
fn the_rank_and_the_cause_are_named_once() {
    for (way, status, phrase) in
        [("crash", 139, "SIGSEGV"), ("exit", 3, "status 3"), ("abort 7", 7, "MPI_Abort"), ("abort 256", 1, "MPI_Abort")]
    {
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
    for flags in ["", "--mca pml ucx --mca btl ^vader,tcp,openib,uct", "--mca pml cm --mca btl self"] {
        let job = mpirun(flags).words("-n 3").arg(ending()).arg("hang").start();
        let pids = [job.lines(3), vec![job.id().to_string()]].concat();
        let sockets = Run::new("ss").words("--tcp --udp --all --numeric --processes").run().succeeds();
        assert!(!pids.iter().any(|pid| sockets.contains(&format!("pid={pid},"))), "{flags}: {sockets}");
    }
}

#[test]
fn running_out_of_descriptors_is_an_error() {
    // The ranks' pipes fit, and their sockets do not.
    let job = Run::new("env").shell("ulimit -n 96; exec \"$0\" -n 19 \"$1\"");
    let job = job.arg(prefix().join("bin/mpirun")).arg(build("launch/census", Abi::Standard));
    job.run().fails_saying(&["Too many open files"]);
}

#[test]
fn a_signal_leaves_time_to_save_even_if_it_kills_the_ranks_script() {
    let jobs = ["exec $0 save", "$0 save; true"].map(|script| mpirun("-n 3").shell(script).arg(farewell()).start());
    for job in &jobs {
        job.lines(3);
        job.signal("TERM");
    }
    for job in jobs {
        let said = job.wait().fails(143, &["SIGTERM", "the ranks have 30 s"]);
        assert_eq!(said.stdout.matches("saved").count(), 3);
    }
}

#[test]
fn a_signal_to_another_hosts_agent_leaves_that_time_too() {
    let job = mpirun("-H far:3 --mca plm_rsh_agent").arg(r#"sh -c 'exec sh -c "exec $*"'"#);
    let job = job.shell("[ $PMI_RANK = 0 ] && echo $PPID; exec $0 save").arg(farewell()).start();
    let agent = job.lines(4).into_iter().find(|line| line != "up").unwrap();
    Run::new("kill").arg(agent).run().succeeds();
    assert_eq!(job.wait().fails(143, &["SIGTERM"]).stdout.matches("saved").count(), 3);
}

#[test]
fn the_time_to_save_ends_with_its_limit_a_second_signal_or_an_abort() {
    let deaf = |flags| mpirun(flags).words("-n 3").shell("trap '' TERM; echo up; sleep 1000").start();
    let aborting = mpirun("-n 3 --mca signal_grace 1000 --mca kill_delay 0").arg(farewell()).arg("abort").start();
    for job in [deaf("--mca signal_grace 0"), aborting] {
        job.lines(3);
        job.signal("TERM");
        job.wait().fails(143, &["SIGTERM"]);
    }
    let job = deaf("--mca signal_grace 1000");
    job.lines(3);
    eventually("a second signal had ended the job", || {
        job.signal("TERM");
        !is_alive(&job.id().to_string())
    });
    job.wait().fails(143, &["SIGTERM"]);
}

#[test]
fn a_rank_that_leaves_unfinalized_lets_the_others_finish() {
    let job = || mpirun("-n 3").arg(farewell()).arg("leave");
    let (plain, allowed) = (job().start(), job().env("OMPI_MCA_orte_allowed_exit_without_sync", "1").start());
    assert_eq!(plain.wait().fails(1, &["rank 1 ", "without calling MPI_Finalize"]).stdout, "results\n");
    let said = allowed.wait().fails(0, &[]);
    assert_eq!((&*said.stdout, &*said.stderr), ("results\n", ""));
}

#[test]
fn the_others_finish_and_finalize_on_each_transport() {
    for flags in ["", TCP] {
        let job = |way| mpirun(flags).words("-n 5 --mca allowed_exit_without_sync 1").arg(farewell()).arg(way).start();
        let (leaving, finalizing) = (job("leave"), job("finalize"));
        assert_eq!(leaving.wait().succeeds(), "results\n");
        assert_eq!(finalizing.wait().succeeds(), "finalized\n".repeat(4));
    }
}

#[test]
fn ranks_do_not_wait_for_ever_for_one_that_has_left() {
    let jobs = [
        (mpirun("-n 3").arg(ending()).arg("vanish"), "without calling MPI_Finalize"),
        (mpirun("-n 3").arg(farewell()).arg("threads"), "waiting in MPI_Barrier"),
        (mpirun("-n 3").arg(farewell()).arg("poll"), "polling with MPI_Iprobe"),
    ];
    for (job, phrase) in jobs.map(|(job, phrase)| (job.start(), phrase)) {
        job.wait().fails(1, &["rank 1 ", phrase]);
    }
}

#[test]
fn where_leaving_is_allowed_a_rank_that_may_go_on_is_spared() {
    let job = mpirun("-n 3 --mca prte_allowed_exit_without_sync 1").arg(farewell()).arg("give-up");
    assert_eq!(job.run().succeeds(), "gave up\n".repeat(2));
}

#[test]
fn a_failing_status_need_not_end_the_job() {
    let job =
        mpirun("-n 3 --mca orte_abort_on_non_zero_status 0").shell("[ $PMI_RANK = 1 ] && exit 9; sleep 0.5; echo on");
    assert_eq!(job.run().fails(9, &["rank 1 ", "status 9"]).stdout, "on\non\n");
}

#[test]
fn detached_helpers_outlive_only_a_job_that_succeeds() {
    let (directory, helper) = (scratch(), "sh -c 'until [ -e go ]; do sleep 0.05; done; echo done' >>log 2>&1");
    let far = ["-H", "far", "--mca", "plm_rsh_agent", r#"sh -c 'exec sh -c "exec $*"'"#];
    let launch = |flags: &[&str], second_rank: &str| {
        let first = mpirun("-n 1").args(flags).shell(&format!("setsid {helper} & echo $!; nohup {helper} & echo $!"));
        first.words(": -n 1").shell(second_rank).directory(&directory).run()
    };
    let doomed = launch(&[], "sleep 0.5; exit 3").fails(3, &[]).stdout;
    eventually("the failed job's helpers had ended", || !doomed.lines().any(is_alive));
    let spared = launch(&[], "true").succeeds() + &launch(&far, "true").succeeds();
    fs::write(directory.path().join("go"), "").unwrap();
    eventually("the helpers had finished", || !spared.lines().any(is_alive));
    assert_eq!(fs::read_to_string(directory.path().join("log")).unwrap(), "done\n".repeat(4));
}

#[test]
fn what_was_printed_survives_a_kill() {
    let job = |flags: &str| mpirun("").words(flags).words("-n 1");
    assert_eq!(job("").arg(farewell()).arg("print").run().fails(137, &[]).stdout, "before\nunflushed\n!\n");
    let buffered = job("--mca stream_buffering 2").arg(farewell()).arg("print");
    assert_eq!(buffered.run().fails(137, &[]).stdout, "before\n");

    let unset = || Run::new("env").words("-u PYTHONUNBUFFERED").arg(prefix().join("bin/mpirun")).words("-n 1");
    let python = unset().args(["python3", "-c", "import os; print('step', 1); os.kill(os.getpid(), 9)"]);
    assert_eq!(python.run().fails(137, &[]).stdout, "step 1\n");

    let (directory, source) = (scratch(), b"print '(a)', 'step 1'; call kill(getpid(), 9); end");
    Run::new("gfortran").words("-ffree-form -x f95 -").input(source).directory(&directory).run().succeeds();
    unset().shell("exec ./a.out >log").directory(&directory).run().fails(137, &[]);
    assert_eq!(fs::read_to_string(directory.path().join("log")).unwrap(), "step 1\n");
}
