//! loom's twins of `src/shm/sync.rs`.

use std::time::Duration;

pub use loom::cell::UnsafeCell;
pub use loom::sync::atomic::{AtomicU32, AtomicU64, Ordering, fence};
use loom::sync::{Condvar, Mutex};

loom::lazy_static! {
    static ref KERNEL: (Mutex<()>, Condvar) = (Mutex::new(()), Condvar::new());
}

pub fn futex_wait(word: &AtomicU32, expected: u32, _limit: Duration) {
    let queue = KERNEL.0.lock().unwrap();
    if word.load(Ordering::Relaxed) == expected {
        drop(KERNEL.1.wait(queue));
    }
}

pub fn futex_wake(_word: &AtomicU32) {
    let _queue = KERNEL.0.lock().unwrap();
    KERNEL.1.notify_all();
}

pub fn prefetch_for_write<T>(_address: *const T) {}

pub fn prefetch_for_read<T>(_address: *const T) {}
