//! What could end a rank's wait from outside MPI: another thread, or a signal whose handler ends the program.
//!
//! Only causes within the job count, since a user can always send a signal. What cannot be inspected counts too.

use std::collections::HashSet;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use ferry_boot::protocol::ADDRESS_VARIABLE;
use rustix::process::{Resource, getrlimit};

use super::sleepers;

const F_GETSIG: libc::c_int = 11;

/// Which other processes to look at.
#[derive(Clone, Copy, PartialEq)]
pub enum Depth {
    /// The rank's wrapper, and all below it.
    Wrapper,
    /// Orphans too. To find them takes a read about every rank of the host, which is too much for each long wait.
    Orphans,
}

/// A possible source of a wake-up, as a clause for the report. The cheaper checks come first.
/// `waiting_in_mpi` has the threads whose waits are being watched.
pub fn find(depth: Depth, waiting_in_mpi: &[u32]) -> Option<&'static str> {
    let me = Pid(std::process::id());
    if !sleepers::are_all_asleep(waiting_in_mpi) {
        Some("another of its threads is at work, or may wake")
    } else if has_timer(me) {
        Some("it has set a timer")
    } else if me.children().is_none_or(|children| !children.into_iter().all(Pid::is_zombie)) {
        Some("it has a child process")
    } else if numbers_in("/proc/self/fd").is_none_or(|files| files.into_iter().any(|fd| may_signal(fd as i32))) {
        Some("one of its files may raise a signal")
    } else if !relatives_are_idle(me, depth) {
        Some("its wrapper, or a process that it or its wrapper started, is still at work")
    } else {
        None
    }
}

/// Whether a timer is armed. Those of CPU time count too, since a waiting rank uses a little.
fn has_timer(me: Pid) -> bool {
    let is_armed = |clock: libc::c_int| {
        // SAFETY: the structure is plain data, which the call fills.
        let left = unsafe {
            let mut timer: libc::itimerval = std::mem::zeroed();
            libc::syscall(libc::SYS_getitimer, clock, &raw mut timer);
            timer.it_value
        };
        left.tv_sec > 0 || left.tv_usec > 0
    };
    [libc::ITIMER_REAL, libc::ITIMER_VIRTUAL, libc::ITIMER_PROF].into_iter().any(is_armed)
        || me.has_posix_timer()
        || (getrlimit(Resource::Cpu).current.is_some() && me.status().is_none_or(|it| it.catches(libc::SIGXCPU)))
}

/// Whether a descriptor can raise a signal. Signal-driven I/O, urgent data, leases and `F_NOTIFY` all show as an owner
/// (`F_GETOWN`). `mq_notify` does not, so any POSIX message queue counts.
fn may_signal(fd: i32) -> bool {
    // SAFETY: the calls only read the descriptor's state, if it is still open, and the last fills plain data.
    unsafe {
        let mut queue: libc::mq_attr = std::mem::zeroed();
        // The pipe by which the kernel kills a rank along with its launcher has an owner, but wakes nobody.
        (!matches!(libc::fcntl(fd, libc::F_GETOWN), 0 | -1) && libc::fcntl(fd, F_GETSIG) != libc::SIGKILL)
            || libc::syscall(libc::SYS_mq_getsetattr, fd, 0_usize, &raw mut queue) == 0
    }
}

/// `/proc` gives no snapshot, so a script that runs short commands may look idle at any moment. Two readings with the
/// same counts of context switches show that no relative has run in between.
fn relatives_are_idle(me: Pid, depth: Depth) -> bool {
    idle_relatives(me, depth).is_some_and(|first| first.is_empty() || Some(first) == idle_relatives(me, depth))
}

/// The [`relatives`], each with its count of voluntary context switches. `None` unless all of them are blocked on a
/// child, or on a pipe that this rank or another of them writes.
fn idle_relatives(me: Pid, depth: Depth) -> Option<Vec<(Pid, String)>> {
    let relatives = relatives(me, depth)?;
    let outputs: HashSet<_> = relatives.iter().chain([&me]).flat_map(|it| [it.pipe(1), it.pipe(2)]).flatten().collect();
    let sleeps_of = |process: Pid| {
        let (place, status) = (fs::read_to_string(process.path("wchan")).ok()?, process.status()?);
        let awaits_child = place == "do_wait" || place.contains("sigsuspend");
        let awaits_output = place.contains("pipe") && process.pipe(0).is_some_and(|input| outputs.contains(&input));
        // Another process's alarm cannot be seen, but its handler can.
        let has_timer = status.catches(libc::SIGALRM) || process.has_posix_timer();
        if !(awaits_child || awaits_output) || has_timer || status.field("Threads")? != "1" {
            return None;
        }
        Some((process, status.field("voluntary_ctxt_switches")?.to_owned()))
    };
    relatives.into_iter().map(sleeps_of).collect()
}

/// The other live processes that were started for this rank, and the orphans of any rank on this host.
///
/// All inherit [`ADDRESS_VARIABLE`], which names the launcher and then the rank. The launcher is a subreaper, so
/// orphans become its children.
fn relatives(me: Pid, depth: Depth) -> Option<Vec<Pid>> {
    let address = me.address().ok()??;
    let launcher_name = address.split_inclusive(|&byte| byte == b'/').next()?;
    let (mut topmost, mut launcher) = (me, me.parent()?);
    while launcher.address().ok()?.as_ref() == Some(&address) {
        (topmost, launcher) = (launcher, launcher.parent()?);
    }
    // Another rank's own process is a child of the launcher too, but unlike an orphan it leads a process group.
    let is_orphan = |process: &Pid| match process.address() {
        Ok(Some(theirs)) => theirs == address || (theirs.starts_with(launcher_name) && !process.leads_group()),
        _ => false,
    };
    let mut unvisited = if depth == Depth::Orphans { launcher.children()? } else { vec![topmost] };
    unvisited.retain(|process| *process == topmost || is_orphan(process));
    let mut found = Vec::new();
    while let Some(process) = unvisited.pop() {
        if process != me && !process.is_zombie() {
            unvisited.extend(process.children()?);
            found.push(process);
        }
    }
    Some(found)
}

/// A process, as `/proc` shows it.
#[derive(Clone, Copy, PartialEq)]
struct Pid(u32);

/// The text of `/proc/PID/status`.
struct ProcStatus(String);

impl Pid {
    fn parent(self) -> Option<Self> {
        self.status()?.field("PPid")?.parse().ok().map(Self)
    }

    fn children(self) -> Option<Vec<Self>> {
        let mut children = Vec::new();
        for thread in numbers_in(self.path("task"))? {
            let list = fs::read_to_string(self.path(&format!("task/{thread}/children"))).ok()?;
            children.extend(list.split_whitespace().filter_map(|child| child.parse().ok()).map(Self));
        }
        Some(children)
    }

    fn is_zombie(self) -> bool {
        // A process whose first thread has ended is shown as a zombie while the others go on.
        self.status().is_some_and(|it| it.field("State") == Some("Z (zombie)") && it.field("Threads") == Some("1"))
    }

    fn leads_group(self) -> bool {
        self.status().is_some_and(|status| status.field("NSpgid") == status.field("NSpid"))
    }

    fn has_posix_timer(self) -> bool {
        fs::read(self.path("timers")).is_ok_and(|timers| !timers.is_empty())
    }

    /// The value of the launcher's variable when the process started.
    fn address(self) -> std::io::Result<Option<Vec<u8>>> {
        let (environment, name) = (fs::read(self.path("environ"))?, format!("{ADDRESS_VARIABLE}="));
        Ok(environment.split(|&byte| byte == 0).find_map(|entry| entry.strip_prefix(name.as_bytes())).map(Vec::from))
    }

    /// The name of the pipe behind a descriptor, which is the same at both ends. `None` for any other file.
    fn pipe(self, fd: i32) -> Option<PathBuf> {
        fs::read_link(self.path(&format!("fd/{fd}"))).ok().filter(|it| it.as_os_str().as_bytes().starts_with(b"pipe:"))
    }

    fn status(self) -> Option<ProcStatus> {
        Some(ProcStatus(String::from_utf8_lossy(&fs::read(self.path("status")).ok()?).into()))
    }

    fn path(self, entry: &str) -> String {
        format!("/proc/{}/{entry}", self.0)
    }
}

impl ProcStatus {
    fn field(&self, name: &str) -> Option<&str> {
        self.0.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')).map(str::trim)
    }

    fn catches(&self, signal: i32) -> bool {
        let caught = self.field("SigCgt").and_then(|mask| u64::from_str_radix(mask, 16).ok());
        caught.is_none_or(|mask| mask & 1 << (signal - 1) != 0)
    }
}

fn numbers_in(directory: impl AsRef<std::path::Path>) -> Option<Vec<u32>> {
    Some(fs::read_dir(directory).ok()?.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect())
}
