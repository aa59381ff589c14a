//! Which procedure is running, for reports of panics and hangs, and a place for whatever observes every call.

use std::cell::Cell;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicPtr, AtomicU8};

use ferry_core::runtime::Face;
use ferry_core::tools::{Frontend, Profiler, ToolEvent};
use ferry_core::{Comm, Context, Process, Runtime};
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

/// Runs a procedure between the checks of `--check`, and returns its error code.
#[cold]
#[inline(never)]
pub fn checked(procedure: &'static Procedure, call: Call) -> i32 {
    let process = world::running().expect("checks are turned on by a process");
    let given = check::before_call(process, procedure, call);
    enter_hooks(procedure);
    let outcome = call.require(procedure.required).map_err(Failure::from).and_then(|()| (procedure.body)(&call));
    check::after_call(process, procedure, call, &given, outcome.is_ok());
    leave_hooks(procedure);
    outcome.map_or_else(|failure| handlers::raise(procedure, call, failure), |()| 0)
}

impl ActiveCall {
    pub fn leave(self, procedure: &'static Procedure) {
        if self.hooked {
            leave_hooks(procedure);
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
    if process.params().check || process.tools().profiler.is_some() {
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
    if runtime.process().params().check {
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
        check::skip_nested(procedure);
    }
    enter_hooks(procedure);
    true
}

fn enter_hooks(procedure: &'static Procedure) {
    CURRENT.set(Some(procedure));
    sections::before_call(procedure);
    if let (0, Some(profiler)) = (DEPTH.replace(DEPTH.get() + 1), profiler()) {
        profiler.enter(procedure.name);
    }
}

#[cold]
#[inline(never)]
fn leave_hooks(procedure: &'static Procedure) {
    if let (1, Some(profiler)) = (DEPTH.replace(DEPTH.get() - 1), profiler()) {
        profiler.leave(procedure.name);
    }
    sections::after_call();
    CURRENT.set(None);
}

fn profiler() -> Option<&'static Profiler> {
    world::running()?.tools().profiler.as_ref()
}
