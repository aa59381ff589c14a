//! Stopping a rank's processes.

use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Result, ensure};
use libc::{SIGCONT, SIGKILL, SIGSTOP};

use crate::node::process::send_signal;
use crate::node::strays::{children, numbers_in};

/// A thread stops only once it is out of the kernel, where a slow disk may keep it.
const PATIENCE: Duration = Duration::from_secs(120);

/// A process and its descendants, parents first.
#[derive(Default)]
pub struct Tree(pub Vec<i32>);

impl Tree {
    /// A parent stops first, so it starts no more children and never sees one stop.
    pub fn stop(&mut self, root: i32) -> Result<()> {
        let deadline = Instant::now() + PATIENCE;
        self.0.push(root);
        send_signal(root, SIGSTOP);
        while !is_stopped(root) {
            ensure!(Instant::now() < deadline, "process {root} has not stopped in {PATIENCE:?}");
            thread::sleep(Duration::from_millis(1));
        }
        children(root).into_iter().try_for_each(|child| self.stop(child))
    }

    /// CRIU leaves a thread runnable for a moment, on its way back to being stopped.
    pub fn has_stayed_stopped(&self) -> bool {
        let deadline = Instant::now() + PATIENCE / 4;
        while !self.0.iter().all(|&pid| is_stopped(pid)) {
            if Instant::now() > deadline {
                return false;
            }
            thread::sleep(Duration::from_millis(1));
        }
        true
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
    numbers_in(&format!("/proc/{pid}/task")).into_iter()
}
