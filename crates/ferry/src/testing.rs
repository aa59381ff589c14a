//! Tests that need several ranks.

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::process::{self, Command, Stdio};
use std::{env, thread};

use crate::{Comm, Result};

/// Tells a rank which of its test's calls of [`on_ranks`] it was started for.
const CALL_VARIABLE: &str = "FERRY_TEST_CALL";

/// What a rank prints once it has passed, so that a job which ran no test cannot count as a success.
const PASSED: &str = "[this rank passed]";

/// Runs `body` on so many ranks, and panics with their output unless it succeeds on all.
///
/// ```
/// // In a #[test], a doctest or a main:
/// for ranks in [1, 3] {
///     ferry::testing::on_ranks(ranks, |world| {
///         assert_eq!(world.all_reduce_value(1, ferry::op::Sum)?, ranks);
///         Ok(())
///     });
/// }
/// ```
///
/// Each rank is a new process that runs the calling test from its start, so call this on the test's own thread, and
/// keep side effects inside `body`. The launcher is the `ferry` command in `PATH`, or that of the prefix which
/// `FERRY_TEST_PREFIX` names.
#[track_caller]
pub fn on_ranks(ranks: usize, body: impl FnOnce(&Comm) -> Result<()>) {
    thread_local! {
        static CALLS: Cell<u32> = const { Cell::new(0) };
    }
    let call = CALLS.replace(CALLS.get() + 1).to_string();
    match env::var(CALL_VARIABLE) {
        Ok(wanted) if wanted == call => be_a_rank(body),
        Ok(_) => {}
        Err(_) => launch(ranks, &call),
    }
}

fn be_a_rank(body: impl FnOnce(&Comm) -> Result<()>) -> ! {
    let world = crate::init().unwrap_or_else(|error| panic!("cannot join the job: {error}"));
    if let Err(error) = body(&world) {
        world.abort(1, error);
    }
    if world.raw.process().job().parent().is_none() {
        println!("{PASSED}");
    }
    process::exit(0)
}

#[track_caller]
fn launch(ranks: usize, call: &str) {
    let launcher =
        env::var_os("FERRY_TEST_PREFIX").map_or(PathBuf::from("ferry"), |it| Path::new(&it).join("bin/ferry"));
    let mut job = Command::new(&launcher);
    job.args(["run", "-n", &ranks.to_string()]).arg(env::current_exe().expect("the test has a program"));
    // The test harness names each thread after its test.
    match thread::current().name() {
        Some("main") => job.args(env::args_os().skip(1)),
        Some(test) => job.args(["--exact", test, "--include-ignored", "--nocapture"]),
        None => panic!("on_ranks must be called on the test's own thread"),
    };
    let output = match job.env(CALL_VARIABLE, call).stdin(Stdio::null()).output() {
        Ok(output) => output,
        Err(error) => panic!("cannot run {launcher:?}: {error}. Put Ferry's bin directory in PATH"),
    };
    let printed = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    let (status, passed) = (output.status, printed.matches(PASSED).count());
    assert!(status.success() && passed == ranks, "{passed} of {ranks} ranks passed ({status}):\n{printed}");
    print!("{printed}");
}
