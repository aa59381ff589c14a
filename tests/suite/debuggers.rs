//! Debuggers: through MPIR, attached by hand, and started by `mpirun`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use ferry_tests::{Abi, Run, Running, build, marked, mpirun, prefix, repository, scratch};

fn gdb() -> Run {
    Run::new("gdb").words("-batch -nx")
}

fn pid_of(job: &Running, rank: u32) -> String {
    let text = job.await_output(|text| text.contains("gdb -p") && text.ends_with('\n'));
    let (_, rest) = text.split_once(&format!("rank {rank} on")).unwrap_or_else(|| panic!("{text}"));
    rest.split_once("gdb -p ").unwrap().1.lines().next().unwrap().into()
}

#[test]
fn a_script_attaches_to_every_rank_through_mpir() {
    let program = build("crashes", Abi::OpenMpi);
    let debugger = gdb().arg("-x").arg(repository().join("tests/programs/attach_to_all.gdb")).arg("--args");
    let job = debugger
        .arg(prefix().join("bin/mpirun"))
        .words("--mca plm_rsh_agent fork -H a:2,b:1")
        .arg(&program)
        .arg("sound");
    let text = job.run().succeeds();
    for (rank, host) in ["a", "a", "b"].into_iter().enumerate() {
        assert!(text.contains(&format!("rank {rank} is on {host}, and runs {}\n", program.display())), "{text}");
    }
    assert!(text.matches(" in start () at ").count() == 3 && text.contains("exited normally"), "{text}");
}

#[test]
fn the_table_is_there_for_a_debugger_that_comes_later() {
    let job = mpirun("-n 3").arg(build("crashes", Abi::Standard)).arg("asleep").start();
    let size = || gdb().args(["-p", &job.id().to_string(), "-ex", "print MPIR_proctable_size"]).run().stdout;
    ferry_tests::eventually("all ranks are listed", || size().contains("= 3"));
}

#[test]
fn a_job_waits_at_its_start_until_a_debugger_or_a_signal_lets_it_go() {
    let start =
        || mpirun("-n 3 --wait-for-debugger start").arg(build("crashes", Abi::Mpich)).arg("sound").start_heard();
    let (debugged, signalled) = (start(), start());
    let session =
        gdb().args(["-p", &pid_of(&debugged, 1)]).args(["-ex", "break MPI_Finalize", "-ex", "continue", "-ex", "bt"]);
    assert!(session.run().succeeds().contains(" in main "));
    debugged.wait().succeeds();
    pid_of(&signalled, 2);
    signalled.signal("CONT");
    signalled.wait().succeeds();
}

#[test]
fn a_rank_waits_at_its_error_or_its_crash() {
    for (way, status, phrase) in [("bad-rank", 6, "MPI_ERR_RANK"), ("null-call", 139, "SIGSEGV")] {
        let job = mpirun("-n 3 --wait-for-debugger error").arg(build("crashes", Abi::Standard)).arg(way).start_heard();
        let session =
            gdb().args(["-p", &pid_of(&job, 1), "-ex", "bt", "-ex", "continue", "-ex", "bt", "-ex", "continue"]);
        assert!(session.run().stdout.contains(&marked("crashes.c", way)));
        assert!(job.wait().fails(status, &[]).stdout.contains(phrase));
    }
}

#[test]
fn one_prompt_speaks_to_all_ranks_and_merges_their_answers() {
    let stop = marked("crashes.c", "asleep");
    let commands = format!(
        "break {stop}\nrun\nprint size\nprint rank / 2\nrank 1-2\nif rank\necho chosen\\n\nend\nrank 7\nrank all\ncontinue\n\
         rank 0\ninterrupt\nbt\ncomm 1\nif(1)\nend\nend\npy\nif 1:\n  print(6 * 7)\nend\n"
    );
    let job = mpirun("--gdb --mca plm_rsh_agent fork -H a:2,b:1").arg(build("crashes", Abi::OpenMpi)).arg("null-call");
    let text = job.input(commands.as_bytes()).run().succeeds();
    let answers = [
        "[0-2] $1 = 3\n",
        "[0-1] $2 = 0\n[2] $2 = 1\n",
        "[1-2] chosen\n",
        "the job has no rank 7",
        "received signal SIGSEGV, Segmentation fault.\n[1] 0x0",
        "[0, 2] running",
        "(gdb 0) comm 1\nif(1)\nend\nend\n",
        "[0] 42\n",
        "(gdb 0) bt\n[0] #0 ",
    ];
    assert!(answers.iter().all(|answer| text.contains(answer)), "{text}");
}

#[test]
fn chosen_ranks_get_a_terminal() {
    let directory = scratch();
    let script = directory.path().join("rank");
    fs::write(&script, "#!/bin/sh\necho \"$FERRY_RANK $TERM\" >$FERRY_RANK.txt; exec \"$@\"\n").unwrap();
    fs::set_permissions(&script, fs::Permissions::from_mode(0o755)).unwrap();
    let job = Run::new("xvfb-run")
        .args(["-a", "-s", "-nolisten tcp"])
        .arg(prefix().join("bin/mpirun"))
        .words("-n 3 --xterm 0,2");
    job.arg(&script)
        .arg(build("crashes", Abi::OpenMpi))
        .arg("sound")
        .env("TERM", "dumb")
        .directory(directory.path())
        .run()
        .succeeds();
    let seen = [0, 1, 2].map(|rank| fs::read_to_string(directory.path().join(format!("{rank}.txt"))).unwrap());
    assert_eq!(seen, ["0 xterm\n", "1 dumb\n", "2 xterm\n"]);
    mpirun("-n 3 --xterm 3 true").run().fails(1, &["--xterm", "no rank 3"]);
    mpirun("-n 3 --xterm 1 /bin/true").env("PATH", "").run().fails(127, &["cannot run xterm"]);
}
