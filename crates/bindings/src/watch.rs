//! Which procedure is running, for reports of panics and hangs, and a place for whatever observes every call.

use std::cell::Cell;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicPtr};

use ferry_core::runtime::Face;
use ferry_core::tools::check::memory::has_memory_checker;
use ferry_core::tools::{Frontend, ToolEvent};
use ferry_core::{Comm, Context, Process, Runtime, sanitizers};
use ferry_params::DIAGNOSES;

use crate::abi::ObjectKind;
use crate::call::Call;
use crate::fortran::sections;
use crate::gate::{ALONE, UNOBSERVED};
use crate::procedure::Procedure;
use crate::{Entry, Failure, calls, check, gpu, handlers, handles, world};

/// A call in progress.
#[must_use]
pub struct ActiveCall;

/// `None` if the call must go through [`run_with_hooks`], which keeps the arguments of all others in registers.
pub fn enter(procedure: &'static Procedure) -> Option<ActiveCall> {
    if ALONE.is_open() {
        Some(enter_alone(procedure))
    } else if UNOBSERVED.is_open() {
        Some(enter_by_thread(procedure))
    } else {
        look_and_enter(procedure)
    }
}

/// Runs a procedure between the checks of `--check` or a memory checker, or with a GPU's driver, and returns its error code.
#[cold]
#[inline(never)]
pub fn run_with_hooks(procedure: &'static Procedure, call: Call) -> i32 {
    enter_hooks(procedure);
    let run = || call.require(procedure.required).map_err(Failure::from).and_then(|()| (procedure.body)(&call));
    let outcome = gpu::with_errors(procedure, call, || {
        let Some(process) = checking_process(procedure) else { return run() };
        let given = check::before_call(process, procedure, call)?;
        let outcome = run();
        let verdict = check::after_call(process, procedure, call, &given, outcome.is_ok());
        outcome.and(verdict.map_err(Failure::from))
    });
    leave_hooks();
    outcome.map_or_else(|failure| handlers::raise(procedure, call, failure), |()| 0)
}

impl ActiveCall {
    pub fn leave(self) {
        if UNOBSERVED.is_closed() {
            leave_hooks();
        }
    }
}

/// Records later calls per thread, since threads would contend for one shared variable.
pub fn by_thread() {
    ALONE.close();
}

/// Sends every later call through `enter_hooks` and `leave_hooks`.
pub fn enable_hooks() {
    UNOBSERVED.close();
    ALONE.close();
}

/// The name of the procedure that this thread entered last.
pub fn current() -> Option<&'static str> {
    // SAFETY: only static references are stored.
    let procedure = THREAD.with(|thread| thread.current.get()).or_else(|| unsafe { LATEST.load(Relaxed).as_ref() });
    procedure.map(|procedure| procedure.name)
}

/// Lets the core's tools see the user's calls and objects.
pub const FACE: Face = Face {
    frontend: &Bindings,
    communicators: || handles::collect(|entry: &Entry<Arc<Comm>>| Some(entry.value.clone())),
};

pub fn attach(process: &Process) {
    gpu::look_at_libraries();
    HAS_CHECKER.store(process.is_checking() || has_memory_checker(), Relaxed);
    if HAS_CHECKER.load(Relaxed) || process.tools().profiler.is_some() {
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

/// Whether `--check`, valgrind or a sanitizer is at work.
static HAS_CHECKER: AtomicBool = AtomicBool::new(false);
static LATEST: AtomicPtr<Procedure> = AtomicPtr::new(ptr::null_mut());

/// In one variable, since a library pays a call for each that it finds.
struct ThreadState {
    current: Cell<Option<&'static Procedure>>,
    /// Calls from the user's callbacks count as part of the call that ran them.
    depth: Cell<u32>,
}

thread_local! {
    static THREAD: ThreadState = const { ThreadState { current: Cell::new(None), depth: Cell::new(0) } };
}

#[cold]
#[inline(never)]
fn look_and_enter(procedure: &'static Procedure) -> Option<ActiveCall> {
    gpu::look_at_new_libraries();
    if UNOBSERVED.is_closed() {
        return enter_unless_checked(procedure);
    }
    Some(if ALONE.is_closed() { enter_by_thread(procedure) } else { enter_alone(procedure) })
}

#[inline(always)]
fn enter_alone(procedure: &'static Procedure) -> ActiveCall {
    if DIAGNOSES {
        LATEST.store(ptr::from_ref(procedure).cast_mut(), Relaxed);
    }
    ActiveCall
}

#[cold]
#[inline(never)]
fn enter_by_thread(procedure: &'static Procedure) -> ActiveCall {
    THREAD.with(|thread| thread.current.set(Some(procedure)));
    ActiveCall
}

#[inline(always)]
fn enter_unless_checked(procedure: &'static Procedure) -> Option<ActiveCall> {
    let is_checked = checking_process(procedure).is_some();
    if is_checked || gpu::concerns(procedure) {
        if THREAD.with(|thread| thread.depth.get()) == 0 {
            return None;
        } else if is_checked {
            check::skip_nested(procedure);
        }
    }
    enter_hooks(procedure);
    Some(ActiveCall)
}

fn checking_process(procedure: &Procedure) -> Option<&'static Arc<Process>> {
    HAS_CHECKER.load(Relaxed).then(world::running).flatten().filter(|_| check::concerns(procedure))
}

#[inline(always)]
fn enter_hooks(procedure: &'static Procedure) {
    if HAS_CHECKER.load(Relaxed) {
        sanitizers::enter_library();
    }
    let depth = THREAD.with(|thread| {
        thread.current.set(Some(procedure));
        thread.depth.replace(thread.depth.get() + 1)
    });
    sections::before_call(procedure);
    if let (0, Some(process)) = (depth, world::running()) {
        process.tools().enter_call(procedure.name);
    }
}

#[cold]
#[inline(never)]
fn leave_hooks() {
    let depth = THREAD.with(|thread| {
        thread.current.set(None);
        thread.depth.replace(thread.depth.get().saturating_sub(1))
    });
    // The hooks may have been enabled during this call.
    if depth == 0 {
        return;
    }
    if let (1, Some(process)) = (depth, world::running()) {
        process.tools().leave_call(1);
    }
    sections::after_call();
    if HAS_CHECKER.load(Relaxed) {
        sanitizers::leave_library();
    }
}
