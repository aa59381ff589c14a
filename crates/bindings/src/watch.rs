//! Which procedure is running, for reports of panics and hangs, and a place for whatever observes every call.

use std::cell::Cell;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8};

use ferry_core::runtime::Face;
use ferry_core::tools::check::memory::has_memory_checker;
use ferry_core::tools::{Frontend, ToolEvent};
use ferry_core::{Comm, Context, Process, Runtime, sanitizers};
use ferry_params::DIAGNOSES;

use crate::abi::ObjectKind;
use crate::call::{Call, Procedure};
use crate::fortran::sections;
use crate::{Entry, Failure, calls, check, handlers, handles, world};

/// A call in progress.
#[must_use]
pub struct ActiveCall {
    hooked: bool,
}

/// `None` if the call must go through [`checked`] instead, which keeps the arguments of all others in registers.
pub fn enter(procedure: &'static Procedure) -> Option<ActiveCall> {
    let level = LEVEL.load(Relaxed);
    if level == PLAIN {
        if DIAGNOSES {
            LATEST.store(ptr::from_ref(procedure).cast_mut(), Relaxed);
        }
    } else if level == BY_THREAD {
        enter_on_thread(procedure);
    } else if !enter_unless_checking(procedure) {
        return None;
    }
    Some(ActiveCall { hooked: level > BY_THREAD })
}

/// Runs a procedure between the checks of `--check` or a memory checker, and returns its error code.
#[cold]
#[inline(never)]
pub fn checked(procedure: &'static Procedure, call: Call) -> i32 {
    let process = world::running().expect("checks are turned on by a process");
    enter_hooks(procedure);
    let run = |given: Vec<_>| {
        let outcome = call.require(procedure.required).map_err(Failure::from).and_then(|()| (procedure.body)(&call));
        let verdict = check::after_call(process, procedure, call, &given, outcome.is_ok());
        outcome.and(verdict.map_err(Failure::from))
    };
    let outcome = check::before_call(process, procedure, call).map_err(Failure::from).and_then(run);
    leave_hooks();
    outcome.map_or_else(|failure| handlers::raise(procedure, call, failure), |()| 0)
}

impl ActiveCall {
    pub fn leave(self) {
        if self.hooked {
            leave_hooks();
        }
    }
}

/// Records later calls per thread, since threads would contend for one shared variable.
pub fn by_thread() {
    LEVEL.fetch_max(BY_THREAD, Relaxed);
}

/// Sends every later call through `enter_hooks` and `leave_hooks`.
pub fn enable_hooks() {
    LEVEL.store(HOOKED, Relaxed);
}

/// The name of the procedure that this thread entered last.
pub fn current() -> Option<&'static str> {
    // SAFETY: only static references are stored.
    let procedure = CURRENT.get().or_else(|| unsafe { LATEST.load(Relaxed).as_ref() });
    procedure.map(|procedure| procedure.name)
}

/// Lets the core's tools see the user's calls and objects.
pub const FACE: Face = Face {
    frontend: &Bindings,
    communicators: || handles::collect(|entry: &Entry<Arc<Comm>>| Some(entry.value.clone())),
};

pub fn attach(process: &Process) {
    IS_CHECKING.store(process.is_checking() || has_memory_checker(), Relaxed);
    if IS_CHECKING.load(Relaxed) || process.tools().profiler.is_some() {
        enable_hooks();
    }
}

/// A collective that the ranks disagreed on may have ended well on each, and shows only by a message left over.
pub fn at_finalize(runtime: &Runtime) {
    if let Some((comm, error)) = runtime.inspect().unmatched_collective()
        && let Some(Entry { object, .. }) = Entry::<Arc<Comm>>::find(comm.owner())
    {
        let report = format!("MPI_Finalize failed with {}\n  {}", error.class().name(), error.detail());
        let code = Failure::from(error).code();
        handlers::invoke(object.handler.id(), ObjectKind::Comm, object.id, code, &|| report.clone());
    }
    if runtime.process().is_checking() {
        check::at_finalize(runtime);
    }
}

struct Bindings;

impl Frontend for Bindings {
    fn current_call(&self) -> Option<&'static str> {
        current()
    }

    fn raise(&self, context: Context, event: ToolEvent) {
        calls::tool_events::raise(context, event);
    }
}

const PLAIN: u8 = 0;
const BY_THREAD: u8 = 1;
const HOOKED: u8 = 2;

static LEVEL: AtomicU8 = AtomicU8::new(PLAIN);
/// Whether `--check`, valgrind or a sanitizer is at work.
static IS_CHECKING: AtomicBool = AtomicBool::new(false);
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
    if IS_CHECKING.load(Relaxed) && world::running().is_some() && check::concerns(procedure) {
        if DEPTH.get() == 0 {
            return false;
        }
        check::skip_nested(procedure);
    }
    enter_hooks(procedure);
    true
}

fn enter_hooks(procedure: &'static Procedure) {
    if IS_CHECKING.load(Relaxed) {
        sanitizers::enter_library();
    }
    CURRENT.set(Some(procedure));
    sections::before_call(procedure);
    if let (0, Some(process)) = (DEPTH.replace(DEPTH.get() + 1), world::running()) {
        process.tools().enter_call(procedure.name);
    }
}

#[cold]
#[inline(never)]
fn leave_hooks() {
    if let (1, Some(process)) = (DEPTH.replace(DEPTH.get() - 1), world::running()) {
        process.tools().leave_call(1);
    }
    sections::after_call();
    CURRENT.set(None);
    if IS_CHECKING.load(Relaxed) {
        sanitizers::leave_library();
    }
}
