//! A rank's wait for a debugger. All of this is safe in a signal handler.

use std::thread;
use std::time::Duration;

use rustix::fs::{Mode, OFlags, open};

pub const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Whether a debugger has this thread, and has let it go on.
pub fn is_attached() -> bool {
    const FIELD: &[u8] = b"TracerPid:\t";
    let mut status = [0; 1024];
    let file = open(c"/proc/thread-self/status", OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty());
    let len = file.and_then(|file| rustix::io::read(file, &mut status)).unwrap_or(0);
    status[..len].windows(FIELD.len() + 1).any(|it| it.starts_with(FIELD) && it[FIELD.len()] != b'0')
}

pub fn await_debugger() {
    while !is_attached() {
        thread::sleep(POLL_INTERVAL);
    }
}

/// Stops in the debugger that is attached, or else waits for one.
pub fn break_here() {
    if is_attached() {
        // SAFETY: the debugger takes the signal.
        unsafe { libc::raise(libc::SIGTRAP) };
    } else {
        await_debugger();
    }
}
