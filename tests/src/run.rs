//! Running a command with a time limit, and judging what came of it.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{Seek, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use tempfile::NamedTempFile;

/// Only a hang takes this long, however loaded the machine.
const LIMIT: Duration = Duration::from_secs(120);

#[must_use]
pub struct Run(Command);

/// A command in the background, which is killed when this is dropped.
pub struct Running {
    child: Child,
    description: String,
    streams: [NamedTempFile; 2],
}

#[must_use]
pub struct Outcome {
    /// The exit status, or minus the signal.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
    description: String,
}

impl Run {
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        let mut command = Command::new(program);
        command.stdin(Stdio::null());
        Self(command)
    }

    pub fn arg(self, argument: impl AsRef<OsStr>) -> Self {
        self.args([argument])
    }

    pub fn args(mut self, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.0.args(arguments);
        self
    }

    /// Adds arguments that spaces separate.
    pub fn words(self, arguments: &str) -> Self {
        self.args(arguments.split_whitespace())
    }

    /// Adds the arguments that run a line of shell.
    pub fn shell(self, script: &str) -> Self {
        self.args(["sh", "-c", script])
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.0.env(name, value);
        self
    }

    pub fn directory(mut self, directory: impl AsRef<Path>) -> Self {
        self.0.current_dir(directory);
        self
    }

    pub fn input(mut self, bytes: &[u8]) -> Self {
        let mut file: File = tempfile::tempfile().unwrap();
        file.write_all(bytes).and_then(|()| file.rewind()).unwrap();
        self.0.stdin(file);
        self
    }

    #[track_caller]
    pub fn run(self) -> Outcome {
        self.start().wait()
    }

    #[track_caller]
    pub fn start(self) -> Running {
        self.start_with(false)
    }

    /// The same with its messages on standard output, where they can be awaited.
    #[track_caller]
    pub fn start_heard(self) -> Running {
        self.start_with(true)
    }

    #[track_caller]
    fn start_with(mut self, is_merged: bool) -> Running {
        let (description, streams) = (format!("{:?}", self.0), [(); 2].map(|()| NamedTempFile::new().unwrap()));
        let [stdout, stderr] = streams.each_ref().map(|stream| stream.reopen().unwrap());
        let child = self.0.stderr(if is_merged { stdout.try_clone().unwrap() } else { stderr }).stdout(stdout).spawn();
        Running {
            child: child.unwrap_or_else(|error| panic!("cannot run {description}: {error}")),
            description,
            streams,
        }
    }
}

impl Running {
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Sends a signal, such as `TERM`.
    pub fn signal(&self, name: &str) {
        Run::new("kill").words(&format!("-{name} {}", self.id())).run().succeeds();
    }

    /// Waits until the command has printed this many lines, and returns all that it has.
    #[track_caller]
    pub fn lines(&self, count: usize) -> Vec<String> {
        self.await_output(|text| text.matches('\n').count() >= count).lines().map(Into::into).collect()
    }

    /// Waits until the standard output so far meets a condition, and returns it.
    #[track_caller]
    pub fn await_output(&self, is_enough: impl Fn(&str) -> bool) -> String {
        within_limit(|| is_enough(&self.text(0)) || !is_alive(&self.id().to_string()));
        assert!(is_enough(&self.text(0)), "{} printed only:\n{}{}", self.description, self.text(0), self.text(1));
        self.text(0)
    }

    #[track_caller]
    pub fn wait(mut self) -> Outcome {
        let ended = within_limit(|| self.child.try_wait().unwrap().is_some());
        assert!(ended, "{} did not end in {LIMIT:?}:\n{}{}", self.description, self.text(0), self.text(1));
        let status = self.child.wait().unwrap();
        let status = status.code().unwrap_or_else(|| -status.signal().unwrap());
        Outcome { status, stdout: self.text(0), stderr: self.text(1), description: self.description.clone() }
    }

    fn text(&self, stream: usize) -> String {
        String::from_utf8_lossy(&fs::read(&self.streams[stream]).unwrap()).into()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Outcome {
    /// Asserts success, and returns the standard output.
    #[track_caller]
    pub fn succeeds(self) -> String {
        self.fails(0, &[]).stdout
    }

    /// Asserts success, and returns the lines of the standard output in sorted order.
    #[track_caller]
    pub fn sorted_lines(self) -> Vec<String> {
        let mut lines: Vec<String> = self.succeeds().lines().map(Into::into).collect();
        lines.sort();
        lines
    }

    /// Asserts the exit status, and that standard error holds each phrase.
    #[track_caller]
    pub fn fails(self, status: i32, phrases: &[&str]) -> Checked {
        let Self { stdout, stderr, description, .. } = self;
        let fits = self.status == status && phrases.iter().all(|phrase| stderr.contains(phrase));
        let expected = format!("status {status} and {phrases:?}");
        assert!(
            fits,
            "{description}\nended with status {}, but {expected} were expected:\n{stdout}{stderr}",
            self.status
        );
        Checked { stdout, stderr }
    }

    /// The same for any status that tells of an error and not of a signal.
    #[track_caller]
    pub fn fails_saying(self, phrases: &[&str]) -> Checked {
        let status = if (1..128).contains(&self.status) { self.status } else { 1 };
        self.fails(status, phrases)
    }
}

/// What a command printed, once its status has been judged.
pub struct Checked {
    pub stdout: String,
    pub stderr: String,
}

/// Waits for something that is bound to happen.
#[track_caller]
pub fn eventually(what: &str, has_happened: impl FnMut() -> bool) {
    assert!(within_limit(has_happened), "waited {LIMIT:?} in vain until {what}");
}

pub fn is_alive(pid: &str) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

fn within_limit(mut has_happened: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !has_happened() {
        if start.elapsed() > LIMIT {
            return false;
        }
        sleep((start.elapsed() / 8).clamp(Duration::from_millis(1), Duration::from_millis(50)));
    }
    true
}
