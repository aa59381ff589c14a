//! Which procedure is running, for reports of panics and hangs, and a place for whatever observes every call.

use std::cell::Cell;
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering::Relaxed};

use crate::call::Procedure;
use crate::fortran::sections;

/// A call in progress.
#[must_use]
pub struct Visit {
    closely: bool,
}

#[inline(always)]
pub fn enter(procedure: &'static Procedure) -> Visit {
    let closely = CLOSELY.load(Relaxed);
    if closely {
        enter_closely(procedure);
    } else {
        LATEST.store(ptr::from_ref(procedure).cast_mut(), Relaxed);
    }
    Visit { closely }
}

impl Visit {
    #[inline(always)]
    pub fn leave(self) {
        if self.closely {
            leave_closely();
        }
    }
}

/// Sends every later call through `enter_closely` and `leave_closely`. Threads need that: they would fight over one word.
pub fn closely() {
    CLOSELY.store(true, Relaxed);
}

/// The name of the procedure that this thread entered last.
pub fn current() -> Option<&'static str> {
    // SAFETY: only static references are stored.
    let procedure = CURRENT.get().or_else(|| unsafe { LATEST.load(Relaxed).as_ref() });
    procedure.map(|procedure| procedure.name)
}

static CLOSELY: AtomicBool = AtomicBool::new(false);
static LATEST: AtomicPtr<Procedure> = AtomicPtr::new(ptr::null_mut());

thread_local! {
    static CURRENT: Cell<Option<&'static Procedure>> = const { Cell::new(None) };
}

#[cold]
#[inline(never)]
fn enter_closely(procedure: &'static Procedure) {
    CURRENT.set(Some(procedure));
    sections::before_call(procedure);
}

#[cold]
#[inline(never)]
fn leave_closely() {
    sections::after_call();
    CURRENT.set(None);
}
