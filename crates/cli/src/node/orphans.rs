//! Processes that ranks have started outside their own groups, as `timeout` and `setsid` do.

use std::collections::HashSet;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::AsRawFd;

use ferry_boot::protocol::ADDRESS_VARIABLE;
use ferry_boot::wire;
use ferry_system::procfs::{children, family, has_variable, numbers_in};
use rustix::process::{Pid, WaitOptions, getpid, set_child_subreaper, setsid, waitpid};

use crate::process::send_signal;

/// Kills the orphans when dropped, unless they are spared. Their environment tells them from the launcher's other
/// descendants, such as `ssh`.
///
/// If this process dies first, a sweeper does it: a copy of this process that only waits for a pipe to close.
pub struct Orphans {
    mark: String,
    sweeper: Pid,
    pipe: PipeWriter,
    pub are_spared: bool,
}

impl Orphans {
    /// Call it while the process has one thread.
    pub fn of(socket_name: &str) -> io::Result<Self> {
        // Orphans then stay below this process, so that finding them takes no search of the whole host.
        let _ = set_child_subreaper(Some(getpid()));
        let (mark, (far_end, pipe)) = (format!("{ADDRESS_VARIABLE}={socket_name}/"), io::pipe()?);
        let launcher = getpid();
        // SAFETY: with no other thread, the child may do all that its parent could.
        let sweeper = match unsafe { libc::fork() } {
            0 => be_sweeper(socket_name, &mark, launcher, far_end),
            pid => Pid::from_raw(pid.max(0)).ok_or_else(io::Error::last_os_error)?,
        };
        Ok(Self { mark, sweeper, pipe, are_spared: false })
    }
}

impl Drop for Orphans {
    fn drop(&mut self) {
        let _ = self.pipe.write(b".");
        if !self.are_spared {
            let others = || {
                children(getpid().as_raw_pid()).into_iter().flatten().filter(|&pid| pid != self.sweeper.as_raw_pid())
            };
            kill_marked(&self.mark, || others().flat_map(family).collect());
        }
        let _ = waitpid(Some(self.sweeper), WaitOptions::empty());
    }
}

/// A byte on the pipe dismisses the sweeper. It has a name and a session of its own, so that what kills the launcher
/// spares it, and keeps no other descriptor, so that nobody waits for it.
fn be_sweeper(socket_name: &str, mark: &str, launcher: Pid, mut pipe: PipeReader) -> ! {
    let _ = (setsid(), rustix::thread::set_name(c"sweeper"));
    for descriptor in numbers_in("/proc/self/fd").into_iter().filter(|&other| other != pipe.as_raw_fd()) {
        // SAFETY: their owners are never used or dropped in this process.
        unsafe { libc::close(descriptor) };
    }
    if pipe.read_exact(&mut [0]).is_err() {
        // The ranks of a restarted job have the same mark, and their node the same socket.
        let is_restarted = || {
            wire::connect(socket_name).and_then(|node| wire::trusted_peer(&node)).is_ok_and(|pid| pid != Some(launcher))
        };
        // Sweep twice, since a process shows no environment while it is starting a program.
        for pause in [0, 200] {
            std::thread::sleep(std::time::Duration::from_millis(pause));
            kill_marked(mark, || Some(numbers_in("/proc")).filter(|_| !is_restarted()).unwrap_or_default());
        }
    }
    // SAFETY: it ends the process, without running what its parent has left to do.
    unsafe { libc::_exit(0) }
}

/// Searches until it meets nobody new, since processes fork and change parents meanwhile. On a busy host somebody is
/// always new, so it also stops after some searches in vain.
fn kill_marked(mark: &str, suspects: impl Fn() -> Vec<i32>) {
    const SEARCHES_IN_VAIN: usize = 8;
    let (mut seen, mut in_vain) = (HashSet::new(), 0);
    while in_vain < SEARCHES_IN_VAIN {
        let known = seen.len();
        in_vain += 1;
        for pid in suspects().into_iter().filter(|&pid| seen.insert(pid)).filter(|&pid| has_variable(pid, &[mark])) {
            send_signal(pid, libc::SIGKILL);
            in_vain = 0;
        }
        if seen.len() == known {
            return;
        }
    }
}
