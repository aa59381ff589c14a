//! Stopping a rank's processes.

use std::fs;
use std::time::Duration;

use anyhow::{Result, ensure};
use ferry_system::procfs::{children, numbers_in};
use libc::{SIGCONT, SIGKILL, SIGSTOP};

use crate::process::{comes_true, send_signal};

/// A thread stops only once it is out of the kernel, where a slow disk may keep it.
const TIMEOUT: Duration = Duration::from_secs(120);

/// A process and its descendants, parents first.
#[derive(Default)]
pub struct ProcessTree(pub Vec<i32>);

impl ProcessTree {
    /// A parent stops first, so it starts no more children and never sees one stop.
    pub fn stop(&mut self, root: i32) -> Result<()> {
        self.0.push(root);
        send_signal(root, SIGSTOP);
        ensure!(comes_true(TIMEOUT, || is_stopped(root)), "process {root} has not stopped in {TIMEOUT:?}");
        children(root).into_iter().flatten().try_for_each(|child| self.stop(child))
    }

    /// CRIU leaves a thread runnable for a moment, on its way back to being stopped.
    pub fn has_stayed_stopped(&self) -> bool {
        comes_true(TIMEOUT / 4, || self.0.iter().all(|&pid| is_stopped(pid)))
    }

    pub fn highest_id(&self) -> i32 {
        self.0.iter().flat_map(|&pid| threads(pid)).chain(self.0.iter().copied()).max().unwrap_or(0)
    }

    pub fn resume(self) {
        self.0.into_iter().rev().for_each(|pid| send_signal(pid, SIGCONT));
    }

    pub fn kill(&self) {
        self.0.iter().for_each(|&pid| send_signal(pid, SIGKILL));
    }
}

/// A thread that has ended runs no more either.
fn is_stopped(pid: i32) -> bool {
    threads(pid).all(|thread| {
        let status = fs::read(format!("/proc/{pid}/task/{thread}/stat")).unwrap_or_default();
        let state = status.rsplit(|&byte| byte == b')').next().and_then(|fields| fields.get(1));
        state.is_none_or(|state| b"TtZX".contains(state))
    })
}

fn threads(pid: i32) -> impl Iterator<Item = i32> {
    numbers_in(format!("/proc/{pid}/task")).into_iter()
}
