//! Which call each thread is in, for reports of hangs and for profiles.

use std::cell::Cell;
use std::panic::Location;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use ferry_boot::inspection::{CodeAddress, Position};
use ferry_core::tools::{Frontend, Profiler};
use ferry_core::{Comm, Process};

/// A call in progress, until it is dropped. The calls that it makes itself count as part of it.
#[must_use]
pub struct Visit {
    is_outermost: bool,
}

/// `#[watched]` starts methods with this.
#[inline(always)]
#[track_caller]
pub fn enter(name: &'static str) -> Visit {
    let is_outermost = CURRENT.get().is_none();
    if is_outermost {
        resume((name, Location::caller()));
    }
    Visit { is_outermost }
}

/// Runs the user's code in the middle of a call.
#[inline(always)]
pub fn aside<R>(body: impl FnOnce() -> R) -> R {
    let call = CURRENT.take();
    if let (Some(profiler), Some((name, _))) = (profiler(), call) {
        profiler.pause(name);
    }
    let outcome = body();
    call.into_iter().for_each(resume);
    outcome
}

/// Lets the core's tools see the user's calls and communicators.
pub fn attach(process: &Arc<Process>) {
    process.tools.set_frontend(&Api);
    if process.tools.profiler.is_some() {
        PROFILED.get_or_init(|| process.clone());
    }
}

/// Makes a communicator known to reports.
pub fn listed(comm: Arc<Comm>) -> Arc<Comm> {
    let mut comms = COMMUNICATORS.lock().unwrap();
    if comms.len() == comms.capacity() {
        comms.retain(|comm| comm.strong_count() > 0);
        let living = comms.len();
        comms.reserve(living);
    }
    comms.push(Arc::downgrade(&comm));
    comm
}

impl Drop for Visit {
    #[inline(always)]
    fn drop(&mut self) {
        if self.is_outermost
            && let (Some((name, _)), Some(profiler)) = (CURRENT.take(), profiler())
        {
            profiler.leave(name);
        }
    }
}

type Call = (&'static str, &'static Location<'static>);

struct Api;

impl Frontend for Api {
    fn current_call(&self) -> Option<&'static str> {
        CURRENT.get().map(|(name, _)| name)
    }

    /// A destructor and the exit handler are not told who calls them, and name themselves.
    fn callers(&self) -> Vec<CodeAddress> {
        let caller = CURRENT.get().filter(|(name, _)| !name.ends_with("::drop") && *name != EXIT);
        Vec::from_iter(
            caller.map(|(_, at)| CodeAddress { file: at.file().into(), position: Position::Line(at.line()) }),
        )
    }

    fn communicators(&self) -> Vec<Arc<Comm>> {
        COMMUNICATORS.lock().unwrap().iter().filter_map(Weak::upgrade).collect()
    }
}

/// What a rank that leaves the job is in.
pub const EXIT: &str = "process::exit";

static PROFILED: OnceLock<Arc<Process>> = OnceLock::new();
static COMMUNICATORS: Mutex<Vec<Weak<Comm>>> = Mutex::new(Vec::new());

thread_local! {
    static CURRENT: Cell<Option<Call>> = const { Cell::new(None) };
}

#[inline(always)]
fn resume(call: Call) {
    CURRENT.set(Some(call));
    if let Some(profiler) = profiler() {
        profiler.enter(call.0);
    }
}

#[inline(always)]
fn profiler() -> Option<&'static Profiler> {
    PROFILED.get()?.tools.profiler.as_ref()
}
