//! A count of the bytes that this thread has copied or combined, for the simulator. A released build does not keep it.

use std::cell::Cell;

use crate::IS_INSTRUMENTED;

thread_local! {
    static WRITTEN: Cell<u64> = const { Cell::new(0) };
}

/// All that buffers, reductions and the simulated network have written on this thread so far.
pub fn bytes_written() -> u64 {
    WRITTEN.get()
}

#[inline]
pub fn count(len: usize) {
    if IS_INSTRUMENTED {
        WRITTEN.set(WRITTEN.get() + len as u64);
    }
}

/// Counts `work` as one write of `len` bytes, whatever it counts by itself.
#[inline]
pub fn count_as(len: usize, work: impl FnOnce()) {
    let before = if IS_INSTRUMENTED { WRITTEN.get() } else { 0 };
    work();
    if IS_INSTRUMENTED {
        WRITTEN.set(before + len as u64);
    }
}
