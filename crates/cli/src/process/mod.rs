//! Linux processes: starting them, signalling them, waiting for them, and how they end.

mod pid_namespace;
mod signals;
mod spawn;

use std::fmt::{self, Display};
use std::os::fd::AsFd;
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use rustix::process::WaitStatus;
use serde::{Deserialize, Serialize};

pub use self::pid_namespace::{isolate, public_id};
pub use self::signals::*;
pub use self::spawn::*;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Exit {
    Status(u8),
    Signal(i32),
    NeverStarted,
}

impl Exit {
    /// As a shell reports it.
    pub fn status(self) -> Option<u8> {
        match self {
            Self::Status(status) => Some(status),
            Self::Signal(signal) => Some(128 + signal as u8),
            Self::NeverStarted => None,
        }
    }
}

impl Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Status(status) => write!(f, "exited with status {status}"),
            Self::Signal(signal) => write!(f, "was killed by {}", describe_signal(signal)),
            Self::NeverStarted => write!(f, "was never started"),
        }
    }
}

impl From<WaitStatus> for Exit {
    fn from(status: WaitStatus) -> Self {
        status.terminating_signal().map_or_else(|| Self::Status(status.exit_status().unwrap_or(1) as u8), Self::Signal)
    }
}

/// Whether a descriptor is ready, or has hung up, within the time.
pub fn is_ready(descriptor: impl AsFd, flags: PollFlags, limit: Duration) -> bool {
    ferry_system::poll(&mut [PollFd::new(&descriptor, flags)], limit)[0]
}

/// Whether a condition that no descriptor signals comes true within the time.
pub fn comes_true(limit: Duration, mut condition: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + limit;
    while !condition() {
        if Instant::now() >= deadline {
            return false;
        }
        thread::sleep(Duration::from_millis(1));
    }
    true
}
