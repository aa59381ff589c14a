//! The one word that every call tests: 0 unless calls are observed or threaded, or the program has loaded a library since the last call.

use std::ptr;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};

use ferry_core::Library;

static ZERO: AtomicUsize = AtomicUsize::new(0);
static ONE: AtomicUsize = AtomicUsize::new(1);

/// The loader's link from its last library to the next.
static NEXT_LIBRARY: AtomicPtr<AtomicUsize> = AtomicPtr::new((&raw const ZERO).cast_mut());
/// Open while calls need no record of their own on each thread.
pub static ALONE: Gate = Gate::new();
/// The second test of a call that has found the first closed. Open while nothing observes calls.
pub static UNOBSERVED: Gate = Gate::new();

pub struct Gate {
    /// [`NEXT_LIBRARY`], until the gate is closed.
    word: AtomicPtr<AtomicUsize>,
    is_closed: AtomicBool,
}

impl Gate {
    const fn new() -> Self {
        Self { word: AtomicPtr::new((&raw const ZERO).cast_mut()), is_closed: AtomicBool::new(false) }
    }

    /// Whether it has not been closed, and there is no new library either.
    #[inline(always)]
    pub fn is_open(&self) -> bool {
        read(&self.word) == 0
    }

    #[inline(always)]
    pub fn is_closed(&self) -> bool {
        self.is_closed.load(SeqCst)
    }

    /// For good.
    pub fn close(&self) {
        self.is_closed.store(true, SeqCst);
        point(&self.word, &ONE);
    }

    fn follow(&self, word: &AtomicUsize) {
        point(&self.word, word);
        if self.is_closed() {
            point(&self.word, &ONE);
        }
    }
}

#[inline(always)]
pub fn has_new_library() -> bool {
    read(&NEXT_LIBRARY) != 0
}

/// Has `look` examine the libraries. Those that it may have missed are still new afterwards.
pub fn catch_up(look: impl FnOnce()) {
    static LAST: Mutex<Option<Library>> = Mutex::new(None);
    // Waiting could deadlock, since a thread that calls MPI from a constructor holds the loader's lock.
    let Ok(mut last) = LAST.try_lock() else { return look() };
    follow(&ONE);
    // The old one goes first, as it may come again.
    *last = None;
    *last = Library::last();
    look();
    follow(last.as_ref().map_or(&ONE, Library::next));
}

fn follow(word: &AtomicUsize) {
    point(&NEXT_LIBRARY, word);
    ALONE.follow(word);
    UNOBSERVED.follow(word);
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
