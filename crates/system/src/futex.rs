//! Sleeping on a word of memory, which several processes may share.

use std::sync::atomic::AtomicU32;
use std::time::Duration;

use rustix::thread::futex;

/// Sleeps while `word` holds `expected`. May return early.
pub fn wait(word: &AtomicU32, expected: u32, limit: Duration) {
    let limit = futex::Timespec::try_from(limit).ok();
    let _ = futex::wait(word, futex::Flags::empty(), expected, limit.as_ref());
}

pub fn wake_all(word: &AtomicU32) {
    let _ = futex::wake(word, futex::Flags::empty(), i32::MAX as u32);
}
