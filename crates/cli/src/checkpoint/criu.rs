//! CRIU, the program that saves and restores a tree of processes.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{Read, Seek};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{Pid, WaitOptions, geteuid, waitpid};
use rustix::thread::CpuSet;

use crate::process::{Exit, spawn_logged};
use crate::words::joined;

/// CRIU before this version does not restore a process's registration for `membarrier`.
const LEAST_VERSION: u32 = 4;
const INSTALL: &str = "install CRIU 4.0 or later, or give its path in the parameter criu";
/// The second lets it attach to ranks where Yama would forbid that.
const CAPABILITIES: &str = "cap_checkpoint_restore,cap_sys_ptrace=eip";
/// A rank is in its launcher's session and cgroups, and Ferry checks the files itself.
const COMMON: [&str; 5] =
    ["--shell-job", "--manage-cgroups=ignore", "--file-locks", "--file-validation=filesize", "--skip-file-rwx-check"];

pub struct Criu<'a> {
    pub program: &'a str,
    /// Waits for a child to end.
    pub wait: &'a dyn Fn(Pid) -> Result<Exit>,
}

impl Criu<'_> {
    /// For a process that has no other children to wait for.
    pub fn check_now(program: &str) -> Result<()> {
        let wait = |pid| Ok(waitpid(Some(pid), WaitOptions::empty())?.context("a child has a status")?.1.into());
        Criu { program, wait: &wait }.check()
    }

    pub fn check(&self) -> Result<()> {
        let said = self.run(["--version".into()], None)?;
        let version = said.split_whitespace().nth(1).unwrap_or_default();
        let major = version.split('.').next().and_then(|major| major.parse::<u32>().ok());
        ensure!(major >= Some(LEAST_VERSION), "{} is of version {version:?}; {INSTALL}", self.program);
        // SAFETY: no memory is involved.
        let session = unsafe { libc::getsid(0) };
        ensure!(
            session > 0,
            "CRIU cannot save a job whose session began in another PID namespace; start it with setsid"
        );
        let remedy = match geteuid().is_root() {
            true => "CRIU does not work here; it needs CAP_SYS_ADMIN, and a kernel that passes `criu check`".into(),
            false => format!("CRIU does not work for this user; ask for `setcap {CAPABILITIES} {}`", self.program),
        };
        self.run(["check".into()].into_iter().chain(privilege()), None).map(drop).context(remedy)
    }

    /// Leaves the processes as they were. `external` names the descriptors that are not to be saved.
    pub fn dump(&self, root: Pid, images: &Path, external: impl Iterator<Item = String>) -> Result<()> {
        let own = ["--leave-running", "--ghost-limit=2G", "--timeout=600", &format!("--tree={root}")].map(String::from);
        let flags = own.into_iter().chain(external.map(|name| format!("--external={name}")));
        self.run(arguments("dump", images, flags.map(Into::into)), None).map(drop)
    }

    /// The restored tree's root becomes a child of this thread. It gets each inherited descriptor in place of the
    /// file of that name.
    pub fn restore(&self, images: &Path, inherited: &[(OsString, OwnedFd)], cpus: Option<CpuSet>) -> Result<()> {
        let mut flags = vec!["--restore-detached".into(), "--restore-sibling".into()];
        for (name, descriptor) in inherited {
            fcntl_setfd(descriptor, FdFlags::empty())?;
            flags.push(joined(&format!("--inherit-fd=fd[{}]:", descriptor.as_raw_fd()), name));
        }
        let outcome = self.run(arguments("restore", images, flags), cpus);
        // CRIU leaves its timings among the images, for anyone to read.
        let _ = fs::remove_file(images.join("stats-restore"));
        outcome.map(drop)
    }

    /// Returns what CRIU printed, which is kept in memory since the disk may be full.
    fn run(&self, arguments: impl IntoIterator<Item = OsString>, cpus: Option<CpuSet>) -> Result<String> {
        let words = Vec::from_iter([self.program.into()].into_iter().chain(arguments));
        let started = spawn_logged(&words, &[File::open("/dev/null")?.as_fd()], cpus);
        let (criu, mut log) = started.or_else(|error| bail!("cannot run {} ({error}); {INSTALL}", self.program))?;
        let (exit, mut said) = ((self.wait)(criu.leader)?, Vec::new());
        log.rewind()?;
        log.read_to_end(&mut said)?;
        let said = String::from_utf8_lossy(&said);
        ensure!(exit == Exit::Status(0), "{} failed{}", self.program, errors(&said));
        Ok(said.into())
    }
}

fn arguments(action: &str, images: &Path, flags: impl IntoIterator<Item = OsString>) -> Vec<OsString> {
    let start = [action.into(), joined("--images-dir=", images)];
    start.into_iter().chain(COMMON.map(Into::into)).chain(privilege()).chain(flags).collect()
}

fn privilege() -> Option<OsString> {
    (!geteuid().is_root()).then(|| "--unprivileged".into())
}

/// The first few errors in CRIU's log. Its failure to raise its own limit of descriptors is harmless, and left out.
fn errors(log: &str) -> String {
    let lines = log.lines().filter(|line| !line.contains("Warn ") && !line.contains("RLIMIT_NOFILE for self")).take(4);
    lines.map(|line| format!("\n  {}", line.split_once("): ").map_or(line, |(_, text)| text))).collect()
}
