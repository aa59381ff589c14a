//! A PID namespace for a restarted job, in which its processes can have their old ids again.
//!
//! The node is the namespace's first process, so nothing in it outlives the node. The process that the user started
//! stays outside, as its proxy.

use std::sync::OnceLock;
use std::time::Duration;
use std::{fs, io, process};

use anyhow::{Context, Result};
use libc::{SIGCHLD, SIGSTOP, SIGTSTP};
use rustix::event::PollFlags;
use rustix::mount::{MountFlags, MountPropagationFlags, mount, mount_change};
use rustix::process::{Pid, Signal, WaitOptions, geteuid, set_parent_process_death_signal, setsid, waitpid};
use rustix::thread::{UnshareFlags, unshare_unsafe};

use super::{Exit, Signals, is_ready, send_signal};

static OUTER_ID: OnceLock<u32> = OnceLock::new();

/// Returns inside the namespace, where new ids start above `reserved`. The process must have no other thread yet.
///
/// An ordinary user gets none, and CRIU then needs the old ids to be free. In a user namespace it could not save the job again.
pub fn isolate(reserved: i32) -> Result<()> {
    if !geteuid().is_root() {
        return Ok(());
    }
    OUTER_ID.get_or_init(process::id);
    // SAFETY: the table of descriptors is not among what is unshared.
    let unshared = unsafe { unshare_unsafe(UnshareFlags::NEWPID | UnshareFlags::NEWNS) };
    unshared.context("cannot make a PID namespace; a restart by root needs CAP_SYS_ADMIN")?;
    let signals = Signals::take()?;
    // SAFETY: there is only one thread.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error().into()),
        0 => init_namespace(reserved).context("cannot set up a PID namespace"),
        inner => process::exit(proxy_for(Pid::from_raw(inner).context("a child has an id")?, &signals)?),
    }
}

/// The id by which the user knows this process.
pub fn public_id() -> u32 {
    OUTER_ID.get().copied().unwrap_or_else(process::id)
}

fn init_namespace(reserved: i32) -> io::Result<()> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    // CRIU needs the session's leader to be inside.
    setsid()?;
    mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?;
    mount("proc", "/proc", "proc", MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC, None)?;
    fs::write("/proc/sys/kernel/ns_last_pid", reserved.to_string())
}

/// Passes signals on to the process inside the namespace, and returns its exit status.
fn proxy_for(inner: Pid, signals: &Signals) -> io::Result<i32> {
    loop {
        is_ready(&signals.0, PollFlags::IN, Duration::MAX);
        for signal in signals.pending().into_iter().filter(|&signal| signal != SIGCHLD) {
            send_signal(inner.as_raw_pid(), signal);
            if signal == SIGTSTP {
                send_signal(process::id() as i32, SIGSTOP);
            }
        }
        if let Some(status) = waitpid(Some(inner), WaitOptions::NOHANG)?.and_then(|(_, it)| Exit::from(it).status()) {
            return Ok(status.into());
        }
    }
}
