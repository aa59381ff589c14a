//! `mpirun` on one host, with programs that know nothing of MPI.

use std::fs;

use ferry_tests::{Run, eventually, is_alive, mpirun, prefix, scratch};

#[test]
fn ranks_see_both_families_of_variables() {
    let script = "echo $OMPI_COMM_WORLD_RANK/$OMPI_COMM_WORLD_SIZE $PMI_RANK/$PMI_SIZE $MPI_LOCALRANKID $A $B";
    let lines =
        mpirun("--oversubscribe --allow-run-as-root -np 2 -x A=x=1").shell(script).env("B", "b").run().sorted_lines();
    assert_eq!(lines, ["0/2 0/2 0 x=1 b", "1/2 1/2 1 x=1 b"]);
}

#[test]
fn each_program_has_its_own_flags() {
    let script = "echo $PMI_RANK $G $E $(pwd)";
    let first = mpirun("-genv G g -n 1 -env E=e=1 --wdir /usr").shell(script);
    let lines = first.words(": -n 2").shell(script).directory("/").run().sorted_lines();
    assert_eq!(lines, ["0 g e=1 /usr", "1 g /", "2 g /"]);
}

#[test]
fn app_files_are_read_as_people_save_them() {
    let directory = scratch();
    fs::write(directory.path().join("apps"), "\u{feff}# two\r\n-n 1 echo 'a # b'\r\n\r\n\t-n\t2 echo c # more\r\n")
        .unwrap();
    assert_eq!(mpirun("--app apps").directory(&directory).run().sorted_lines(), ["a # b", "c", "c"]);
    fs::write(directory.path().join("apps"), "-n 1 true\n--app apps\n").unwrap();
    mpirun("--app apps").directory(&directory).run().fails(1, &["apps, line 2", "cannot name another"]);
}

#[test]
fn mistakes_are_named() {
    for (flags, status, phrase) in [
        ("", 1, "no program"),
        ("-n 0 true", 1, "-n: expected a number from 1"),
        ("-n", 1, "-n needs N"),
        ("--tag-ouput true", 1, "did you mean --tag-output"),
        ("--bind-to chair true", 1, "\"chair\" is not one of"),
        ("--cpu-set 1000 true", 1, "no core 1000"),
        ("--stdin 5 -n 2 true", 1, "no rank 5"),
        ("--wdir /nowhere true", 1, "/nowhere does not exist"),
        ("-n 1 true :", 1, "last colon"),
        ("-n 1 true : -n 2", 1, "last colon"),
        ("-n 1 sleep 1000 : -n 1 ./missing", 127, "cannot run ./missing"),
        ("/etc/passwd", 126, "not executable"),
    ] {
        mpirun(flags).run().fails(status, &[phrase]);
    }
}

#[test]
fn help_fits_a_screen() {
    let help = mpirun("--help").run().succeeds();
    assert!(help.lines().count() <= 24 && help.lines().all(|line| line.len() <= 90), "{help}");
    let version = mpirun("--version").run().succeeds();
    assert!(version.starts_with("mpirun (Ferry) ") && version.contains("Open MPI"), "{version}");
}

#[test]
fn one_rank_reads_the_input() {
    let count = |flags| mpirun(flags).shell("echo $PMI_RANK $(wc -c)").input(&[0; 300_000]).run().sorted_lines();
    assert_eq!(count("-n 2"), ["0 300000", "1 0"]);
    assert_eq!(count("-n 2 --stdin 1"), ["0 0", "1 300000"]);
    assert_eq!(count("-n 1 --stdin none"), ["0 0"]);
}

#[test]
fn a_terminal_reaches_rank_0_and_is_seen_by_all() {
    let job = format!("'{}/bin/mpirun' -n 2 sh -c 'read x; test -t 1 && echo $PMI_RANK:$x:'", prefix().display());
    let shown = Run::new("script").args(["-qec", &job, "/dev/null"]).input(b"typed\n").run().succeeds();
    assert!(shown.contains("0:typed:") && shown.contains("1::"), "{shown}");
}

#[test]
fn lines_stay_whole() {
    // A line is longer than a pipe writes at once.
    let lines = mpirun("-n 3").shell("printf '%020000d\\n' $(seq 50) | tr 0-9 $PMI_RANK").run().sorted_lines();
    let expected: Vec<_> = ["0", "1", "2"].iter().flat_map(|digit| vec![digit.repeat(20000); 50]).collect();
    assert!(lines == expected);
}

#[test]
fn a_prompt_is_shown_without_its_newline() {
    let job = mpirun("-n 1").shell("printf 'name? '; sleep 1000").start();
    assert_eq!(job.await_output(|text| !text.is_empty()), "name? ");
}

#[test]
fn output_is_labelled_and_filed() {
    let (directory, script) = (scratch(), "echo out; echo err >&2");
    let tagged = mpirun("-n 2 --tag-output --output-filename logs").shell(script).directory(&directory).run();
    assert!(tagged.stderr.contains("[1,1]<stderr>: err\n"));
    assert_eq!(tagged.sorted_lines(), ["[1,0]<stdout>: out", "[1,1]<stdout>: out"]);
    assert_eq!(fs::read_to_string(directory.path().join("logs/1/rank.1/stderr")).unwrap(), "err\n");
    assert_eq!(mpirun("-n 1 -l --merge-stderr-to-stdout").shell(script).run().sorted_lines(), ["[0] err", "[0] out"]);
    mpirun("-n 1 -outfile-pattern /dev/full echo x").run().fails(1, &["/dev/full", "No space"]);
}

#[test]
fn a_reader_that_leaves_ends_the_job() {
    let pipeline = format!("'{}/bin/mpirun' -n 2 yes | head -1", prefix().display());
    assert_eq!(Run::new("env").shell(&pipeline).run().succeeds(), "y\n");
}

#[test]
fn a_reader_that_stalls_cannot_hold_off_the_time_limit() {
    let pipeline = "mkfifo pipe; exec \"$0\" -n 2 --timeout 0.1 yes 1<>pipe";
    let job = Run::new("env").shell(pipeline).arg(prefix().join("bin/mpirun"));
    let directory = scratch();
    job.directory(&directory).run().fails(110, &["time limit"]);
}

#[test]
fn many_hosts_are_started_by_a_tree() {
    // In place of ssh: each "host" is this one, and notes its path from the root.
    let agent = r#"sh -c 'ROUTE=$ROUTE/$0 exec sh -c "exec $*"'"#;
    let hosts: Vec<_> = (1..=40).map(|number| format!("n{number}")).collect();
    let job = mpirun("--mca routed_radix 3 --mca plm_rsh_agent").args([agent, "--host", &hosts.join(",")]);
    let routes = job.words("printenv ROUTE").run().sorted_lines();
    assert_eq!(routes.len(), 40);
    assert!(routes.contains(&"/n3/n12/n39".into()) && routes.contains(&"/n1/n4/n13/n40".into()), "{routes:?}");
}

#[test]
fn each_host_of_an_allocation_keeps_its_own_gpus() {
    let agent = r#"sh -c 'CUDA_VISIBLE_DEVICES=theirs exec sh -c "exec $*"'"#;
    let job = || mpirun("--mca plm_rsh_agent").arg(agent).words("-H n1 printenv CUDA_VISIBLE_DEVICES");
    assert_eq!(job().env("CUDA_VISIBLE_DEVICES", "ours").run().succeeds(), "ours\n");
    assert_eq!(job().env("CUDA_VISIBLE_DEVICES", "ours").env("LSB_MCPU_HOSTS", "n1 1").run().succeeds(), "theirs\n");
}

#[test]
fn a_suspended_job_stops_and_carries_on() {
    let job = mpirun("-n 2").shell("echo $$; exec sleep 1000").start();
    let pids = [job.lines(2), vec![job.id().to_string()]].concat();
    let is_stopped = |pid: &String| fs::read_to_string(format!("/proc/{pid}/stat")).unwrap().contains(") T ");
    job.signal("TSTP");
    eventually("the job had stopped", || pids.iter().all(is_stopped));
    job.signal("CONT");
    eventually("the job ran again", || !pids.iter().any(is_stopped));
}

#[test]
fn the_first_failure_gives_the_status() {
    mpirun("-n 3").shell("[ $PMI_RANK = 1 ] && exit 42; sleep 1000").run().fails(42, &["rank 1 ", "status 42"]);
}

#[test]
fn the_time_limit_ends_ranks_that_ignore_signals() {
    mpirun("-n 2 --timeout 0.3 --mca kill_delay 0").shell("trap '' TERM; sleep 1000").run().fails(110, &["time limit"]);
    mpirun("-n 1 sleep 1000").env("MPIEXEC_TIMEOUT", "0.1").run().fails(110, &["0.1 s"]);
}

#[test]
fn signals_are_passed_on() {
    let script = "trap 'echo usr1' USR1; trap 'echo term; exit' TERM; echo up; while :; do sleep 0.05; done";
    let job = mpirun("-n 2 --mca kill_delay 100").shell(script).start();
    job.lines(2);
    job.signal("USR1");
    job.lines(4);
    job.signal("TERM");
    assert_eq!(job.wait().fails(143, &["SIGTERM"]).stdout, "up\nup\nusr1\nusr1\nterm\nterm\n");
}

#[test]
fn nothing_outlives_the_launcher() {
    let job = mpirun("-n 2").shell("echo $$; sleep 1000 & echo $!; wait").start();
    let mut pids = job.lines(4);
    job.signal("KILL");
    pids.extend(mpirun("-n 2").shell("sleep 1000 & echo $!").run().sorted_lines());
    eventually("every process has ended", || !pids.iter().any(|pid| is_alive(pid)));
}

#[test]
fn what_leaves_a_ranks_group_ends_with_the_job_and_a_bystander_does_not() {
    let rank = "setsid sh -c 'echo $$; exec sleep 1000 >&-' | cat & wait";
    let job = Run::new("env").shell("sleep 1000 & echo $!; exec \"$0\" -n 1 sh -c \"$1\"");
    let job = job.arg(prefix().join("bin/mpirun")).arg(rank).start();
    let pids = job.lines(2);
    job.signal("TERM");
    job.wait().fails(143, &[]);
    eventually("the stray had ended", || !is_alive(&pids[1]));
    assert!(is_alive(&pids[0]));
    Run::new("env").shell(&format!("kill {}", pids[0])).run().succeeds();
}

#[test]
fn ranks_are_really_bound() {
    let cpus = |flags: &str| {
        mpirun(flags).words("env -u OMP_NUM_THREADS nproc").env("OMP_NUM_THREADS", "1").run().sorted_lines()
    };
    let all = cpus("-n 1").remove(0);
    let count: usize = all.parse().unwrap();
    assert_eq!(cpus(&format!("-n {count}")), vec!["1"; count]);
    assert_eq!(cpus(&format!("-n {count} --bind-to none")), vec![all.as_str(); count]);
    assert_eq!(cpus(&format!("-n {}", count + 1)), vec![all.as_str(); count + 1]);
    assert_eq!(cpus("-n 3 --bind-to hwthread"), ["1"; 3]);
    mpirun("-n 1 --bind-to core --report-bindings true").run().fails(0, &["rank 0 on", "bound to CPUs ["]);
}
