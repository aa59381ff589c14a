//! What `mpirun --check` preloads. It passes each call of `malloc` and its kin on to the program's own allocator, and keeps
//! the exact bounds of every block for the library to ask about.

#![allow(clippy::missing_safety_doc, reason = "the functions are those of the C library")]

use std::alloc::{GlobalAlloc, Layout};
use std::cell::UnsafeCell;
use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::sync::{Mutex, MutexGuard, PoisonError};

type Pointer = *mut c_void;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Block {
    start: usize,
    len: usize,
    /// Tells it from an earlier block at the same address.
    serial: u64,
}

struct Blocks {
    by_start: BTreeMap<usize, Block>,
    count: u64,
}

static BLOCKS: Mutex<Blocks> = Mutex::new(Blocks { by_start: BTreeMap::new(), count: 0 });

/// Calls the function of this name that the program would have called. Before 2.34, glibc's `dlsym` allocates, and copes
/// with a failure.
macro_rules! next {
    ($name:ident($($argument:ident: $type:ty),+) -> $result:ty, or $failure:expr) => {{
        static NEXT: AtomicPtr<c_void> = AtomicPtr::new(null_mut());
        match look_up(&NEXT, concat!(stringify!($name), "\0")) {
            // SAFETY: it is the C library's function, and the caller keeps that one's rules.
            Some(next) => unsafe { std::mem::transmute::<Pointer, unsafe extern "C" fn($($type),+) -> $result>(next)($($argument),+) },
            None => $failure,
        }
    }};
}

macro_rules! allocators {
    ($($name:ident($($argument:ident),+) of $len:expr;)+) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name($($argument: usize),+) -> Pointer {
            add(next!($name($($argument: usize),+) -> Pointer, or null_mut()), $len)
        }
    )+};
}

allocators! {
    malloc(len) of len;
    calloc(count, size) of count.wrapping_mul(size);
    aligned_alloc(alignment, len) of len;
    memalign(alignment, len) of len;
    valloc(len) of len;
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn posix_memalign(result: *mut Pointer, alignment: usize, len: usize) -> c_int {
    let failure = next!(posix_memalign(result: *mut Pointer, alignment: usize, len: usize) -> c_int, or libc::ENOMEM);
    if failure == 0 {
        // SAFETY: the call has just written it.
        add(unsafe { *result }, len);
    }
    failure
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn realloc(old: Pointer, len: usize) -> Pointer {
    // Once the old block is free, another thread may be given its address.
    let before = blocks().by_start.remove(&old.addr());
    let new = next!(realloc(old: Pointer, len: usize) -> Pointer, or null_mut());
    match before.filter(|_| new == old || (new.is_null() && len > 0)) {
        Some(block) => {
            blocks().by_start.insert(block.start, if new == old { Block { len, ..block } } else { block });
        }
        None => _ = add(new, len),
    }
    new
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn free(block: Pointer) {
    if !block.is_null() {
        blocks().by_start.remove(&block.addr());
        next!(free(block: Pointer) -> (), or ());
    }
}

/// The block that holds an address. Its serial is 0 if there is none.
#[unsafe(no_mangle)]
pub extern "C" fn ferry_heap_block(address: usize) -> Block {
    let last = blocks().by_start.range(..=address).next_back().map(|(_, &block)| block);
    last.filter(|block| address - block.start < block.len.max(1)).unwrap_or(Block { start: 0, len: 0, serial: 0 })
}

fn add(pointer: Pointer, len: usize) -> Pointer {
    if !pointer.is_null() {
        let (mut blocks, start) = (blocks(), pointer.addr());
        blocks.count += 1;
        let serial = blocks.count;
        blocks.by_start.insert(start, Block { start, len, serial });
    }
    pointer
}

fn blocks() -> MutexGuard<'static, Blocks> {
    BLOCKS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn look_up(known: &AtomicPtr<c_void>, name: &str) -> Option<Pointer> {
    /// The thread that is in `dlsym`, or 0.
    static LOOKING: AtomicUsize = AtomicUsize::new(0);
    while known.load(Relaxed).is_null() {
        // SAFETY: always safe.
        let me = unsafe { libc::pthread_self() } as usize;
        match LOOKING.compare_exchange(0, me, Relaxed, Relaxed) {
            Ok(_) => {
                // SAFETY: the name ends in a zero, and glibc has every one of these functions.
                known.store(unsafe { libc::dlsym(libc::RTLD_NEXT, name.as_ptr().cast()) }, Relaxed);
                LOOKING.store(0, Relaxed);
            }
            Err(thread) if thread == me => return None,
            Err(_) => std::thread::yield_now(),
        }
    }
    Some(known.load(Relaxed))
}

/// The list's own memory comes straight from glibc, and is not on it.
struct Unlisted;

#[global_allocator]
static ALLOCATOR: Unlisted = Unlisted;

unsafe extern "C" {
    fn __libc_memalign(alignment: usize, len: usize) -> Pointer;
    fn __libc_free(block: Pointer);
}

// SAFETY: these are glibc's `memalign` and `free`.
unsafe impl GlobalAlloc for Unlisted {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: an alignment is a power of two.
        unsafe { __libc_memalign(layout.align(), layout.size()).cast() }
    }

    unsafe fn dealloc(&self, block: *mut u8, _: Layout) {
        // SAFETY: the caller's promise.
        unsafe { __libc_free(block.cast()) }
    }
}

/// Holds the lock across a `fork`, so that the child does not inherit it from a thread that it lacks.
struct ForkGuard(UnsafeCell<Option<MutexGuard<'static, Blocks>>>);

// SAFETY: only the thread that has the lock touches it.
unsafe impl Sync for ForkGuard {}

static FORK_GUARD: ForkGuard = ForkGuard(UnsafeCell::new(None));

#[used]
#[unsafe(link_section = ".init_array")]
static AT_START: extern "C" fn() = prepare_for_forks;

/// What `pthread_atfork` calls. Others' handlers may allocate, or wait for a thread that does, so ours must be registered
/// first: it then takes the lock after they have run, and releases it before they run again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __register_atfork(before: Pointer, parent: Pointer, child: Pointer, owner: Pointer) -> c_int {
    prepare_for_forks();
    next!(__register_atfork(before: Pointer, parent: Pointer, child: Pointer, owner: Pointer) -> c_int, or libc::ENOMEM)
}

extern "C" fn prepare_for_forks() {
    static IS_PREPARED: AtomicBool = AtomicBool::new(false);
    unsafe extern "C" fn lock() {
        let guard = blocks();
        // SAFETY: this thread has the lock.
        unsafe { *FORK_GUARD.0.get() = Some(guard) };
    }
    unsafe extern "C" fn unlock() {
        // SAFETY: this thread has the lock until the guard is dropped.
        drop(unsafe { (*FORK_GUARD.0.get()).take() });
    }
    if !IS_PREPARED.swap(true, Relaxed) {
        // SAFETY: this library is never unloaded.
        unsafe { libc::pthread_atfork(Some(lock), Some(unlock), Some(unlock)) };
    }
}
