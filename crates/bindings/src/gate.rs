//! The one word that every call tests: 0 unless calls are observed, or the program has loaded a library since the last call.

use std::ptr;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};

use ferry_core::Library;

static ZERO: AtomicUsize = AtomicUsize::new(0);
static ONE: AtomicUsize = AtomicUsize::new(1);

/// The loader's link from its last library to the next.
static NEXT_LIBRARY: AtomicPtr<AtomicUsize> = AtomicPtr::new((&raw const ZERO).cast_mut());
/// The same, until the gate is closed.
static GATE: AtomicPtr<AtomicUsize> = AtomicPtr::new((&raw const ZERO).cast_mut());
static IS_CLOSED: AtomicBool = AtomicBool::new(false);

#[inline(always)]
pub fn is_open() -> bool {
    read(&GATE) == 0
}

#[inline(always)]
pub fn has_new_library() -> bool {
    read(&NEXT_LIBRARY) != 0
}

pub fn is_closed() -> bool {
    IS_CLOSED.load(SeqCst)
}

/// For good.
pub fn close() {
    IS_CLOSED.store(true, SeqCst);
    point(&GATE, &ONE);
}

/// Has `look` examine the libraries. Those that it may have missed are still new afterwards.
pub fn catch_up(look: impl FnOnce()) {
    static LAST: Mutex<Option<Library>> = Mutex::new(None);
    // Waiting could deadlock, since a thread that calls MPI from a constructor holds the loader's lock.
    let Ok(mut last) = LAST.try_lock() else { return look() };
    point(&GATE, &ONE);
    point(&NEXT_LIBRARY, &ONE);
    // The old one goes first, as it may come again.
    *last = None;
    *last = Library::last();
    look();
    let next = last.as_ref().map_or(&ONE, Library::next);
    point(&NEXT_LIBRARY, next);
    point(&GATE, next);
    if is_closed() {
        point(&GATE, &ONE);
    }
}

fn point(pointer: &AtomicPtr<AtomicUsize>, word: &AtomicUsize) {
    pointer.store(ptr::from_ref(word).cast_mut(), SeqCst);
}

#[inline(always)]
fn read(pointer: &AtomicPtr<AtomicUsize>) -> usize {
    // SAFETY: the word is static, or in the record of a library that `catch_up` holds. A thread that is preempted just here
    // while another catches up reads a block that the loader has freed, and what it finds there at worst makes it look again.
    // The loader's own store is a plain one, and unlike an atomic load this folds into the comparison.
    unsafe { pointer.load(Relaxed).cast::<usize>().read_volatile() }
}
