//! Measures the memory that a thread takes.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

/// Past this a request fails, and ends the test, to spare the machine.
const RUNAWAY: isize = 1 << 30;

/// The most bytes that `work` held at a time.
pub fn peak_of<T>(work: impl FnOnce() -> T) -> usize {
    USAGE.set(Some((0, 0)));
    work();
    USAGE.take().map_or(0, |(_, peak)| peak as usize)
}

thread_local! {
    /// While measuring, the bytes held now and at most.
    static USAGE: Cell<Option<(isize, isize)>> = const { Cell::new(None) };
}

#[global_allocator]
static COUNTING: CappedAllocator = CappedAllocator;

struct CappedAllocator;

// SAFETY: all memory comes from the system's allocator, and goes back to it.
unsafe impl GlobalAlloc for CappedAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        if count(layout.size() as isize) { unsafe { System.alloc(layout) } } else { std::ptr::null_mut() }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        if count(layout.size() as isize) { unsafe { System.alloc_zeroed(layout) } } else { std::ptr::null_mut() }
    }

    unsafe fn dealloc(&self, address: *mut u8, layout: Layout) {
        count(-(layout.size() as isize));
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(address, layout) }
    }
}

/// Says whether the thread may hold that much more.
fn count(bytes: isize) -> bool {
    let Some((held, peak)) = USAGE.get() else { return true };
    let held = held.saturating_add(bytes);
    USAGE.set(Some((held, peak.max(held))));
    held < RUNAWAY
}
