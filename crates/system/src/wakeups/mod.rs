//! What could end a rank's wait from outside MPI: another thread, or a signal whose handler ends the program.
//!
//! Only causes within the job count, since a user can always send a signal. What cannot be inspected counts too.

mod sleepers;

use std::collections::HashSet;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use rustix::process::{Resource, getpid, getrlimit};

use crate::procfs::{self, Status, children, numbers_in, parent_of};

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
/// `waiting_in_mpi` has the threads whose waits are being watched. All that was started for this rank has the
/// variable `address_variable`, whose value names the launcher and then, after a slash, the rank.
pub fn find(depth: Depth, waiting_in_mpi: &[u32], address_variable: &str) -> Option<&'static str> {
    let (me, relatives) = (getpid().as_raw_pid(), |me| relatives(me, depth, &format!("{address_variable}=")));
    if !is_steady(|| sleepers::sleeping_threads(waiting_in_mpi)) {
        Some("another of its threads is at work, or may wake")
    } else if has_timer(me) {
        Some("it has set a timer")
    } else if children(me).is_none_or(|children| !children.into_iter().all(is_zombie)) {
        Some("it has a child process")
    } else if numbers_in("/proc/self/fd").into_iter().any(may_signal) {
        Some("one of its files may raise a signal")
    } else if !is_steady(|| idle_relatives(me, relatives(me)?)) {
        Some("its wrapper, or a process that it or its wrapper started, is still at work")
    } else {
        None
    }
}

/// Whether a timer is armed. Those of CPU time count too, since a waiting rank uses a little.
fn has_timer(me: i32) -> bool {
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
        || has_posix_timer(me)
        || (getrlimit(Resource::Cpu).current.is_some() && Status::of(me).is_none_or(|it| catches(&it, libc::SIGXCPU)))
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

/// Takes a reading of sleepers, each with its count of voluntary context switches. `/proc` gives no snapshot, so two that wake
/// each other, or a script that runs short commands, may look asleep at any moment. Two equal readings show that none has run.
fn is_steady(read: impl Fn() -> Option<Vec<(i32, String)>>) -> bool {
    read().is_some_and(|first| first.is_empty() || Some(first) == read())
}

/// A reading for [`is_steady`]. `None` unless all are blocked on a child, or on a pipe that this rank or another of them writes.
fn idle_relatives(me: i32, relatives: Vec<i32>) -> Option<Vec<(i32, String)>> {
    let outputs: HashSet<_> =
        relatives.iter().chain([&me]).flat_map(|&it| [pipe(it, 1), pipe(it, 2)]).flatten().collect();
    let sleeps_of = |process| {
        let (place, status) = (fs::read_to_string(format!("/proc/{process}/wchan")).ok()?, Status::of(process)?);
        let awaits_child = place == "do_wait" || place.contains("sigsuspend");
        let awaits_output = place.contains("pipe") && pipe(process, 0).is_some_and(|input| outputs.contains(&input));
        // Another process's alarm cannot be seen, but its handler can.
        let has_timer = catches(&status, libc::SIGALRM) || has_posix_timer(process);
        if !(awaits_child || awaits_output) || has_timer || status.field("Threads")? != "1" {
            return None;
        }
        Some((process, status.field("voluntary_ctxt_switches")?.to_owned()))
    };
    relatives.into_iter().map(sleeps_of).collect()
}

/// The other live processes that were started for this rank, and the orphans of any rank on this host. The launcher is a
/// subreaper, so orphans become its children.
fn relatives(me: i32, depth: Depth, address_prefix: &str) -> Option<Vec<i32>> {
    let address_of = |process| procfs::variable(process, &[address_prefix]);
    let address = address_of(me).ok()??;
    let launcher_name = address.split_inclusive(|&byte| byte == b'/').next()?;
    let (mut topmost, mut launcher) = (me, parent_of(me)?);
    while address_of(launcher).ok()?.as_ref() == Some(&address) {
        (topmost, launcher) = (launcher, parent_of(launcher)?);
    }
    // Another rank's own process is a child of the launcher too, but unlike an orphan it leads a process group.
    let is_orphan = |process| match address_of(process) {
        Ok(Some(theirs)) => theirs == address || (theirs.starts_with(launcher_name) && !leads_group(process)),
        _ => false,
    };
    let mut unvisited = if depth == Depth::Orphans { children(launcher)? } else { vec![topmost] };
    unvisited.retain(|&process| process == topmost || is_orphan(process));
    let mut found = Vec::new();
    while let Some(process) = unvisited.pop() {
        if process != me && !is_zombie(process) {
            unvisited.extend(children(process)?);
            found.push(process);
        }
    }
    Some(found)
}

fn is_zombie(process: i32) -> bool {
    // A process whose first thread has ended is shown as a zombie while the others go on.
    Status::of(process).is_some_and(|it| it.field("State") == Some("Z (zombie)") && it.field("Threads") == Some("1"))
}

fn leads_group(process: i32) -> bool {
    Status::of(process).is_some_and(|status| status.field("NSpgid") == status.field("NSpid"))
}

fn has_posix_timer(process: i32) -> bool {
    fs::read(format!("/proc/{process}/timers")).is_ok_and(|timers| !timers.is_empty())
}

/// The name of the pipe behind a descriptor, which is the same at both ends. `None` for any other file.
fn pipe(process: i32, fd: i32) -> Option<PathBuf> {
    fs::read_link(format!("/proc/{process}/fd/{fd}")).ok().filter(|it| it.as_os_str().as_bytes().starts_with(b"pipe:"))
}

fn catches(status: &Status, signal: i32) -> bool {
    status.signals("SigCgt").is_none_or(|mask| mask & 1 << (signal - 1) != 0)
}
