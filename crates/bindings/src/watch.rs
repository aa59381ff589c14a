//! Which procedure is running, for reports of panics and hangs, and a place for whatever observes every call.

use std::cell::Cell;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicPtr, AtomicU8, Ordering::Relaxed};

use ferry_core::tools::{DIAGNOSES, Event, Frontend, Profiler};
use ferry_core::{Comm, Process};

use crate::abi::Kind;
use crate::call::{Call, Procedure};
use crate::fortran::sections;
use crate::{Entry, Failure, calls, check, handlers, handles, world};

/// A call in progress.
#[must_use]
pub struct Visit {
    closely: bool,
}

/// `None` if the call must go through [`checked`] instead, which keeps the arguments of all others in registers.
#[inline(always)]
pub fn enter(procedure: &'static Procedure) -> Option<Visit> {
    let level = LEVEL.load(Relaxed);
    if level == PLAINLY {
        if DIAGNOSES {
            LATEST.store(ptr::from_ref(procedure).cast_mut(), Relaxed);
        }
    } else if level == BY_THREAD {
        enter_on_thread(procedure);
    } else if !enter_unless_checking(procedure) {
        return None;
    }
    Some(Visit { closely: level > BY_THREAD })
}

/// Runs a procedure between the checks of `--check`, and returns its error code.
#[cold]
#[inline(never)]
pub fn checked(procedure: &'static Procedure, call: Call) -> i32 {
    let process = world::running().expect("checks are turned on by a process");
    let given = check::before_call(process, procedure, call);
    enter_closely(procedure);
    let outcome = call.require(procedure.required).map_err(Failure::from).and_then(|()| (procedure.body)(&call));
    check::after_call(process, procedure, call, &given, outcome.is_ok());
    leave_closely(procedure);
    outcome.map_or_else(|failure| handlers::raise(procedure, call, failure), |()| 0)
}

impl Visit {
    #[inline(always)]
    pub fn leave(self, procedure: &'static Procedure) {
        if self.closely {
            leave_closely(procedure);
        }
    }
}

/// Notes later calls for each thread apart, since threads would fight over one word.
pub fn by_thread() {
    LEVEL.fetch_max(BY_THREAD, Relaxed);
}

/// Sends every later call through `enter_closely` and `leave_closely`.
pub fn closely() {
    LEVEL.store(CLOSELY, Relaxed);
}

/// The name of the procedure that this thread entered last.
pub fn current() -> Option<&'static str> {
    // SAFETY: only static references are stored.
    let procedure = CURRENT.get().or_else(|| unsafe { LATEST.load(Relaxed).as_ref() });
    procedure.map(|procedure| procedure.name)
}

/// Lets the core's tools see the user's calls and objects.
pub fn attach(process: &Process) {
    process.tools.set_frontend(&Bindings);
    if process.params().check || process.tools.profiler.is_some() {
        closely();
    }
}

/// A collective that the ranks disagreed on may have ended well on each, and shows only by a message left over.
pub fn at_finalize(process: &Process) {
    if let Some((comm, error)) = process.stray_collective()
        && let Some(Entry { object, .. }) = Entry::<Arc<Comm>>::find(comm.owner())
    {
        let report = format!("MPI_Finalize failed with {}\n  {}", error.class().name(), error.detail());
        handlers::invoke(object.handler.id(), Kind::Comm, object.id, Failure::from(error).code(), &|| report.clone());
    }
    if process.params().check {
        check::at_finalize(process);
    }
}

struct Bindings;

impl Frontend for Bindings {
    fn current_call(&self) -> Option<&'static str> {
        current()
    }

    fn communicators(&self) -> Vec<Arc<Comm>> {
        handles::collect(|entry: &Entry<Arc<Comm>>| Some(entry.value.clone()))
    }

    fn raise(&self, comm: &Comm, event: Event) {
        calls::tool_events::raise(comm, event);
    }
}

const PLAINLY: u8 = 0;
const BY_THREAD: u8 = 1;
const CLOSELY: u8 = 2;

static LEVEL: AtomicU8 = AtomicU8::new(PLAINLY);
static LATEST: AtomicPtr<Procedure> = AtomicPtr::new(ptr::null_mut());

thread_local! {
    static CURRENT: Cell<Option<&'static Procedure>> = const { Cell::new(None) };
    /// Calls from the user's callbacks count as part of the call that ran them.
    static DEPTH: Cell<u32> = const { Cell::new(0) };
}

#[cold]
#[inline(never)]
fn enter_on_thread(procedure: &'static Procedure) {
    CURRENT.set(Some(procedure));
}

#[cold]
#[inline(never)]
fn enter_unless_checking(procedure: &'static Procedure) -> bool {
    if world::running().is_some_and(|process| process.params().check) && check::concerns(procedure) {
        if DEPTH.get() == 0 {
            return false;
        }
        check::pass_over(procedure);
    }
    enter_closely(procedure);
    true
}

#[inline]
fn enter_closely(procedure: &'static Procedure) {
    CURRENT.set(Some(procedure));
    sections::before_call(procedure);
    if let (0, Some(profiler)) = (DEPTH.replace(DEPTH.get() + 1), profiler()) {
        profiler.enter(procedure.name);
    }
}

#[cold]
#[inline(never)]
fn leave_closely(procedure: &'static Procedure) {
    if let (1, Some(profiler)) = (DEPTH.replace(DEPTH.get() - 1), profiler()) {
        profiler.leave(procedure.name);
    }
    sections::after_call();
    CURRENT.set(None);
}

#[inline]
fn profiler() -> Option<&'static Profiler> {
    world::running()?.tools.profiler.as_ref()
}
