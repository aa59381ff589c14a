//! What a user is told of a job that is stuck.

use std::fs;

use ferry_tests::{Abi, Run, Running, TCP, build, eventually, marked, mpirun, rust_example, scratch, tool};

pub fn hang(flags: &str, way: &str) -> Run {
    mpirun(flags).arg(build("hangs", Abi::Standard)).arg(way)
}

fn start_heard(flags: &str, command: &[&str], way: &str) -> Running {
    mpirun(flags).args(command).arg(build("hangs", Abi::Standard)).arg(way).start_heard()
}

#[test]
fn a_cycle_is_folded_and_has_its_source_line() {
    let place = format!("at {} in receive, from hangs.c:", marked("hangs.c", "the line in reports"));
    let jobs = [("", Abi::Standard), ("", Abi::OpenMpi), (TCP, Abi::Mpich)];
    for job in jobs.map(|(flags, abi)| mpirun(flags).words("-n 3").arg(build("hangs", abi)).arg("ring").start()) {
        let receive = "receive from its rank + 1 with tag 42 on MPI_COMM_WORLD";
        job.wait().fails(1, &["deadlock", "ranks 0-2 on", "waiting in MPI_Recv", receive, &place]);
    }
}

#[test]
fn a_near_match_and_ranks_that_have_ended_are_named() {
    for job in ["", TCP].map(|flags| hang(&format!("{flags} -n 3"), "wrong-tag").start()) {
        let stray = "rank 0 sent a message with tag 7 on MPI_COMM_WORLD, which would match but for its tag";
        job.wait().fails(1, &["ranks 0, 2 on", "MPI_Finalize", "MPI_Probe", "from rank 0 with tag 8", stray]);
    }
}

#[test]
fn a_cycle_beside_ranks_that_work_is_reported_once_and_ended_when_they_wait() {
    let start = |transport| start_heard(&format!("{transport} --mca coll_algorithm direct -n 5"), &[], "deadlock-set");
    for job in ["", TCP].map(start) {
        let report = job.await_output(|text| text.contains("left running"));
        for phrase in ["deadlock: ranks 0-2 on", "can never go on", "MPI_Probe", "MPI_Barrier", ": running"] {
            assert!(report.contains(phrase), "no {phrase:?} in {report}");
        }
        job.signal("USR1");
        let text = job.wait().fails(1, &[]).stdout;
        assert!(text.matches("can never go on").count() == 1 && text.contains("every rank is waiting"), "{text}");
    }
}

#[test]
fn what_only_looks_like_a_cycle_is_not_reported() {
    for job in ["", TCP]
        .map(|transport| hang(&format!("{transport} --mca coll_algorithm tree -n 8"), "no-deadlock-set").start())
    {
        assert_eq!(job.wait().fails(0, &[]).stderr, "");
    }
}

#[test]
fn a_rust_program_is_diagnosed_and_profiled() {
    let directory = scratch();
    let job = mpirun("-n 3 --check --profile run.json").arg(rust_example("stuck")).directory(directory.path());
    let receive = "receive from its rank + 1 with tag 42 on ring";
    job.run().fails(1, &["deadlock", "waiting in Comm::receive", receive, "stuck.rs:13"]);
    let profile = fs::read_to_string(directory.path().join("run.json")).unwrap();
    for call in ["Comm::all_reduce_value", "Comm::scope", "Scope::barrier"] {
        assert_eq!(profile.matches(&format!(r#""name":"{call}","count":5"#)).count(), 3, "{profile}");
    }
}

#[test]
fn a_rank_that_exits_unfinalized_wakes_nobody() {
    let report = ["deadlock", "exited without calling MPI_Finalize", "receive from rank 1 with tag 42"];
    hang("-n 3", "deserted").run().fails(1, &report);
}

#[test]
fn sends_that_meet_head_on() {
    hang("-n 2", "head-on").run().fails(1, &["MPI_Ssend", "send to rank 1 with tag 3", "send to rank 0 with tag 3"]);
}

#[test]
fn roots_that_differ_show_at_finalize() {
    hang("-n 2", "roots").run().fails_saying(&["MPI_ERR_NOT_SAME", "MPI_Bcast with root", "at hangs.c:"]);
}

#[test]
fn what_is_not_certain_is_reported_once_and_left_running() {
    let cases: [(&[&str], _, _); _] = [
        (&[], "ring-with-dozing-thread", "another of its threads"),
        (&[], "ring-with-reading-thread", "another of its threads"),
        (&[], "ring-with-shared-semaphore", "another of its threads"),
        (&[], "ring-with-pausing-thread", "another of its threads"),
        (&[], "ring-with-sigwait", "another of its threads"),
        (&[], "ring-with-child", "it has a child process"),
        (&[], "ring-with-orphan", "is still at work"),
        (&[], "ring-with-timer", "it has set a timer"),
        (&[], "ring-with-sigio", "may raise a signal"),
        (&[], "polling", "polling with MPI_Test"),
        (&["sh", "-c", r#""$0" "$1" & sleep 1000; kill -USR1 $!"#], "ring", "is still at work"),
        (&["timeout", "-s", "USR1", "1000"], "ring", "is still at work"),
    ];
    let start = |(wrapper, way, phrase)| (start_heard("-n 2 --mca hang_notice 3", wrapper, way), phrase);
    for (job, phrase) in cases.map(start) {
        job.await_output(|text| text.contains(phrase));
        job.signal("TERM");
        let text = job.wait().fails(143, &[]).stdout;
        assert!(text.matches("left running").count() == 1 && !text.contains("deadlock"), "{text}");
    }
}

#[test]
fn processes_that_cannot_wake_a_rank_do_not_keep_its_job_alive() {
    let below = |script| mpirun("-n 3 sh -c").arg(script).arg(build("hangs", Abi::Standard)).start();
    let scripts = [r#""$0" ring; true"#, r#""$0" ring | cat | cat"#, r#""$0" ring & wait"#];
    for job in Vec::from_iter(scripts.map(below).into_iter().chain([hang("-n 3", "ring-with-brief-child").start()])) {
        job.wait().fails(1, &["deadlock: every rank is waiting"]);
    }
}

#[test]
fn threads_that_cannot_wake_a_rank_do_not_keep_its_job_alive() {
    for job in ["ring-with-idle-threads", "ring-of-threads"].map(|way| hang("-n 3", way).start()) {
        job.wait().fails(1, &["deadlock: every rank is waiting"]);
    }
}

#[test]
fn threads_that_wake_each_other_may_yet_end_a_wait() {
    assert_eq!(hang("-n 3", "rescued-by-threads").run().fails(0, &[]).stderr, "");
}

#[test]
fn long_waits_for_a_lock_raise_no_alarm() {
    assert_eq!(hang("-n 3", "relay").run().fails(0, &[]).stderr, "");
}

#[test]
fn status_and_top_show_a_slow_job_which_goes_on() {
    let job = hang("-n 3 --mca hang_notice 1", "slow").start();
    let ask = |command| tool("ferry").arg(command).arg(job.id().to_string()).run().stdout;
    eventually("the ranks wait", || ask("status").contains("ranks 1-2 on"));
    eventually("they have waited long", || {
        ask("status").split(" for ").nth(1).is_some_and(|rest| !rest.starts_with("1 s"))
    });
    assert!(ask("status").contains(": running"));
    assert_eq!(ask("top").matches("waiting in MPI_Recv").count(), 2);
    job.signal("TERM");
    assert!(!job.wait().fails(143, &[]).stderr.contains("waiting"));
    tool("ferry").words("status 1").run().fails(1, &["process 1 is not an mpirun"]);
}
