//! What a user is told of a job that is stuck, and of mistakes that `--check` finds.

use std::fs;

use ferry_tests::{
    Abi, Run, Running, TCP, build, check_with, eventually, mpirun, prefix, repository, rust_example, scratch, tool,
};

fn hang(flags: &str, way: &str) -> Run {
    mpirun(flags).arg(build("hangs", Abi::Standard)).arg(way)
}

/// Starts `mpirun` with its messages on standard output, where they can be awaited.
fn start_heard(flags: &str, command: &[&str], way: &str) -> Running {
    let job = Run::new("sh").args(["-c", r#"exec "$0" "$@" 2>&1"#]).arg(prefix().join("bin/mpirun")).words(flags);
    job.args(command).arg(build("hangs", Abi::Standard)).arg(way).start()
}

#[test]
fn a_cycle_is_folded_and_has_its_source_line() {
    let source = fs::read_to_string(repository().join("tests/programs/hangs.c")).unwrap();
    let line = 1 + source.lines().position(|line| line.contains("the line in reports")).unwrap();
    let place = format!("at hangs.c:{line} in receive, from hangs.c:");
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
    let start = |transport| start_heard(&format!("{transport} --mca coll_algorithm direct -n 5"), &[], "knot");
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
    for job in
        ["", TCP].map(|transport| hang(&format!("{transport} --mca coll_algorithm tree -n 8"), "no-knot").start())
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
        (&[], "ring-with-thread", "it has other threads"),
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

#[test]
fn checks_compare_type_signatures() {
    hang("-n 2", "types").run().succeeds();
    hang("-n 2 --check", "prefix").run().succeeds();
    let complaint = "rank 0 (tag 5) has MPI_INT as element 0, where MPI_FLOAT is expected";
    hang("-n 2 --check", "types").run().fails(1, &["rank 1", "MPI_Irecv", complaint]);
    let calls = [
        ("persistent", "MPI_Recv_init"),
        ("matched", "MPI_Mrecv"),
        ("bcast", "MPI_Bcast"),
        ("igather", "MPI_Igather"),
        ("alltoallw", "MPI_Alltoallw"),
        ("put", "MPI_Put"),
    ];
    for (way, call) in calls {
        hang("-n 2 --check", way).run().fails(1, &[call, "MPI_INT", "MPI_FLOAT", "as element 1"]);
    }
    hang("-n 3 --check", "reduction").run().fails(1, &["MPI_Allreduce_init", "MPI_INT", "MPI_FLOAT"]);
}

#[test]
fn checks_cover_a_message_that_cannot_leave_at_once() {
    for transport in ["", TCP] {
        for way in ["first", "queued"] {
            let complaint = "has MPI_FLOAT as element 0, where MPI_INT is expected";
            hang(&format!("{transport} -n 3 --check"), way).run().fails(1, &[complaint]);
        }
        hang(&format!("{transport} -n 3 --check --mca unexpected_limit 100000"), "flooded").run().succeeds();
    }
}

#[test]
fn checks_follow_any_number_of_requests() {
    let many = || mpirun("-n 3 --check").arg(build("many_watched", Abi::Standard)).arg("3000");
    assert_eq!(many().run().fails(0, &[]).stderr, "");
    many().arg("overlap").run().fails(1, &["overlaps that of an MPI_Irecv"]);
}

#[test]
fn checks_find_mistakes() {
    hang("-n 3", "misordered").run().succeeds();
    hang("-n 3 --check", "misordered").run().fails(1, &["blocking form of MPI_"]);
    hang("-n 3 --check", "restarted").run().fails(1, &["MPI_Wait", "MPI_Ssend_init was changed"]);
    hang("-n 3 --check", "overlap").run().fails(1, &["overlaps that of an MPI_Irecv"]);
    hang("-n 3 --check", "modified").run().fails(1, &["MPI_Wait", "MPI_Issend was changed"]);
    let leaks = [
        "MPI_Irecv never completed: 1",
        "MPI_Recv_init never freed: 1",
        "communicators never freed: 1",
        "never received: rank 0 sent a message with tag 6",
    ];
    hang("-n 3 --check", "leaks").run().fails(0, &leaks);
}

#[test]
fn checks_pass_sound_programs() {
    for program in ["messages", "collectives", "communicators", "windows"] {
        check_with(program, Abi::Standard, 3, "--check");
    }
    assert_eq!(mpirun("-n 3 --check").arg(build("traffic", Abi::Mpich)).run().fails(0, &[]).stderr, "");
}
