//! The address and thread sanitizers, if the program was built with one.
//!
//! This library is not instrumented. The sanitizers see only those of its copies that go through `memcpy`, and none of its
//! locks. So the thread sanitizer is told to ignore all that the library does, and both are told what it does to the program's
//! buffers.

use std::cell::Cell;
use std::ffi::{c_char, c_int};
use std::ops::Range;
use std::ptr;
use std::sync::LazyLock;

use crate::symbol;

type RangeAccess = extern "C" fn(usize, usize);
type Annotation = extern "C" fn(*const c_char, c_int);

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Read,
    Write,
}

struct AddressSanitizer {
    first_poisoned: extern "C" fn(usize, usize) -> usize,
    /// By [`Access`]. Each reports an error.
    access: [RangeAccess; 2],
}

struct ThreadSanitizer {
    access: [RangeAccess; 2],
    begin_ignoring: Annotation,
    end_ignoring: Annotation,
    release: extern "C" fn(*const u8),
    acquire: extern "C" fn(*const u8),
}

// SAFETY: those are the functions' types.
static ADDRESS: LazyLock<Option<AddressSanitizer>> = LazyLock::new(|| unsafe {
    let first_poisoned = symbol(c"__asan_region_is_poisoned")?;
    Some(AddressSanitizer { first_poisoned, access: [symbol(c"__asan_loadN")?, symbol(c"__asan_storeN")?] })
});

// SAFETY: those are the functions' types.
static THREAD: LazyLock<Option<ThreadSanitizer>> = LazyLock::new(|| unsafe {
    Some(ThreadSanitizer {
        access: [symbol(c"__tsan_read_range")?, symbol(c"__tsan_write_range")?],
        // It ignores writes too.
        begin_ignoring: symbol(c"AnnotateIgnoreReadsBegin")?,
        end_ignoring: symbol(c"AnnotateIgnoreReadsEnd")?,
        release: symbol(c"__tsan_release")?,
        acquire: symbol(c"__tsan_acquire")?,
    })
});

/// Stands for every message. What a thread did before a call may be ordered before what another does after a later one.
static MESSAGES: u8 = 0;

thread_local! {
    static DEPTH: Cell<u32> = const { Cell::new(0) };
}

pub fn is_present() -> bool {
    ADDRESS.is_some() || THREAD.is_some()
}

/// The calling thread runs the library's code, until the matching [`leave_library`].
pub fn enter_library() {
    if let Some(sanitizer) = &*THREAD
        && DEPTH.replace(DEPTH.get() + 1) == 0
    {
        sanitizer.look_away();
    }
}

pub fn leave_library() {
    if let Some(sanitizer) = &*THREAD
        && DEPTH.replace(DEPTH.get() - 1) == 1
    {
        (sanitizer.end_ignoring)(ptr::null(), 0);
        (sanitizer.acquire)(&MESSAGES);
    }
}

/// Has a sanitizer report these bytes if they are not the program's, or if another thread is using them.
pub fn report_access(bytes: Range<usize>, access: Access) {
    if let Some(sanitizer) = &*ADDRESS
        && let first @ 1.. = (sanitizer.first_poisoned)(bytes.start, bytes.len())
    {
        // The report's kind is that of the first byte.
        sanitizer.access[access as usize](first, bytes.end - first);
    }
    if let Some(sanitizer) = THREAD.as_ref().filter(|_| DEPTH.get() > 0) {
        (sanitizer.end_ignoring)(ptr::null(), 0);
        sanitizer.access[access as usize](bytes.start, bytes.len());
        sanitizer.look_away();
    }
}

impl ThreadSanitizer {
    fn look_away(&self) {
        (self.release)(&MESSAGES);
        (self.begin_ignoring)(ptr::null(), 0);
    }
}
