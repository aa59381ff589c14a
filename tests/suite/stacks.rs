//! Where a job has crashed, spins, is deadlocked or is held up, in each language.

use std::fs;
use std::path::{Path, PathBuf};

use ferry_tests::{Abi, Run, TempDir, build, eventually, marked, mpirun, repository, scratch, tool, wrapper};

/// A program with bugs that can be switched on, on rank 1.
struct Planted {
    directory: TempDir,
    command: Vec<PathBuf>,
    source: &'static str,
}

impl Planted {
    fn compiled(compiler: Run, source: &'static str) -> Self {
        let (directory, file) = (scratch(), repository().join("tests/programs").join(source));
        compiler.words("-g -o solver").arg(file).directory(directory.path()).run().succeeds();
        Self { command: vec![directory.path().join("solver")], directory, source }
    }

    fn interpreted(python: &Path) -> Self {
        let source = "planted/solver.py";
        Self {
            command: vec![python.into(), repository().join("tests/programs").join(source)],
            directory: scratch(),
            source,
        }
    }

    /// Nothing is in `PATH`, and so no binutils.
    fn job(&self, flags: &str, bug: &str) -> Run {
        mpirun(&format!("-n 3 {flags}")).args(&self.command).arg(bug).env("PATH", "").directory(self.directory.path())
    }

    fn line(&self, mark: &str) -> String {
        marked(self.source, mark)
    }

    fn names_each_bug(&self, crash: &str) {
        let (deadlock, spin) = (self.job("", "deadlock").start(), self.job("", "spin").start());
        self.job("", "crash").run().fails(139, &["rank 1 on", "SIGSEGV", crash]);
        deadlock.wait().fails(1, &["deadlock", "rank 1 on", "with tag 1", &self.line("deadlock")]);
        eventually("rank 1 is seen to spin", || {
            let status = tool("ferry").arg("status").arg(spin.id().to_string()).run().stdout;
            status
                .split_once("rank 1 on")
                .is_some_and(|(_, rest)| rest.contains(": running (process ") && rest.contains(&self.line("spin")))
        });
        drop(spin);
        self.job("--profile run.json", "imbalance").run().succeeds();
        let summary = tool("ferry").words("report run.json").directory(self.directory.path()).run().succeeds();
        assert!(summary.contains(&format!("rank 1 reaches {} ", self.line("imbalance"))), "{summary}");
    }
}

#[test]
fn bugs_in_cxx_with_openmp_and_inlining() {
    let planted = Planted::compiled(wrapper(Abi::OpenMpi, "mpicxx").words("-O2 -fopenmp"), "planted/solver.cc");
    planted.names_each_bug(&format!("at {} in stencil", marked("planted/stencil.h", "crash")));
}

#[test]
fn bugs_in_fortran() {
    for (abi, flags) in [(Abi::Standard, ""), (Abi::Mpich, "-O1 -fno-backtrace")] {
        let planted = Planted::compiled(wrapper(abi, "mpifort").words(flags), "planted/solver.f90");
        planted.names_each_bug(&planted.line("crash"));
    }
}

#[test]
fn bugs_in_python() {
    let planted = Planted::interpreted("/usr/bin/python3".as_ref());
    planted.names_each_bug(&format!("{} in relax", planted.line("crash")));
    let line = planted.line("exception").replace(':', "\", line ");
    planted.job("", "exception").run().fails(1, &[&line, "ZeroDivisionError", "rank 1 on", "Python exception"]);
}

#[test]
fn an_exception_that_python_has_survived_ends_no_job() {
    let caught = "try: 1 / 0\nexcept ZeroDivisionError: sys.last_traceback = sys.exc_info()[2]".replace('\n', "\n    ");
    let script = format!(
        "import sys, time\nfrom mpi4py import MPI\ndef test():\n    {caught}\n\
         if MPI.COMM_WORLD.rank: test(); sys.exit(3)\ntime.sleep(1); print('finished')"
    );
    assert_eq!(mpirun("-n 3 /usr/bin/python3 -c").arg(script).run().fails(3, &[]).stdout, "finished\n");
}

fn crash(launcher: Run, abi: Abi, way: &str) -> Run {
    launcher.arg(build("crashes", abi)).arg(way)
}

#[test]
fn each_kind_of_crash_has_its_cause_and_its_line() {
    let cases = [
        ("overflow", 139, "run out of stack"),
        ("null-call", 139, "nothing is mapped at 0x0"),
        ("in-thread", 139, "nothing is mapped at 0x8"),
        ("in-mpi", 139, " in MPI_Send\n"),
        ("double-free", 134, "SIGABRT"),
    ];
    for ((way, status, cause), abi) in cases.into_iter().zip(Abi::ALL.into_iter().cycle()) {
        crash(mpirun("-n 3"), abi, way).run().fails(status, &["rank 1 on", cause, &marked("crashes.c", way)]);
    }
}

#[test]
fn a_crash_is_located_below_a_script_and_under_other_launchers() {
    let line = marked("crashes.c", "null-call");
    crash(mpirun("-n 3").shell(r#""$0" "$1"; true"#), Abi::Standard, "null-call").run().fails(1, &[&line]);
    let outcome = crash(Run::new("mpiexec.mpich").words("-n 3"), Abi::Standard, "null-call").run();
    assert!(
        outcome.status != 0 && outcome.stderr.contains("rank 1 on") && outcome.stderr.contains(&line),
        "{}",
        outcome.stderr
    );
}

#[test]
fn signals_that_the_program_handles_and_its_forks_are_left_alone() {
    assert_eq!(crash(mpirun("-n 3"), Abi::Standard, "handled").run().fails(0, &[]).stderr, "");
    let report =
        crash(mpirun("-n 3 --mca backtrace 0"), Abi::Standard, "null-call").run().fails(139, &["SIGSEGV"]).stderr;
    assert!(!report.contains("crashes.c"), "{report}");
}

#[test]
fn lines_are_found_in_a_separate_file() {
    let directory = scratch();
    fs::copy(build("crashes", Abi::Standard), directory.path().join("a")).unwrap();
    let strip = "objcopy --only-keep-debug a a.debug && objcopy --strip-all --add-gnu-debuglink=a.debug a";
    Run::new("sh").args(["-c", strip]).directory(directory.path()).run().succeeds();
    mpirun("-n 3 ./a null-call").directory(directory.path()).run().fails(139, &[&marked("crashes.c", "null-call")]);
}

#[test]
fn a_timeout_folds_like_ranks_and_shows_those_that_have_yet_to_join() {
    let line = marked("crashes.c", "asleep");
    let job = crash(mpirun("--timeout 3 --mca plm_rsh_agent fork -H a:3,b:2"), Abi::Standard, "asleep");
    job.run().fails(110, &["ranks 0-4 on 2 hosts: running (processes ", &line]);
    mpirun("--timeout 1 -n 3 sleep 100").run().fails(110, &["ranks 0-2 on", "has not called MPI_Init", "nanosleep"]);
}

#[test]
fn a_look_at_a_rank_does_not_cut_its_sleep_short() {
    let job = crash(mpirun("-n 3"), Abi::Standard, "napping").start();
    while tool("ferry").arg("status").arg(job.id().to_string()).run().status == 0
        || ferry_tests::is_alive(&job.id().to_string())
    {}
    job.wait().succeeds();
}
