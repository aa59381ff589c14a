//! Which call each thread is in, for reports of hangs and for profiles.

use std::cell::Cell;
use std::panic::Location;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use ferry_boot::stack::CallSite;
use ferry_core::datatype::gpu;
use ferry_core::runtime::Face;
use ferry_core::tools::{Frontend, Tools};
use ferry_core::{Comm, Process};

/// A call in progress, until it is dropped. The calls that it makes itself count as part of it.
#[must_use]
pub struct ActiveCall {
    is_outermost: bool,
}

/// `#[watched]` starts methods with this.
#[inline]
#[track_caller]
pub fn enter(name: &'static str) -> ActiveCall {
    let is_outermost = CURRENT.get().is_none();
    if is_outermost {
        resume((name, Location::caller()));
    }
    ActiveCall { is_outermost }
}

/// Runs the user's code in the middle of a call.
#[inline]
pub fn aside<R>(body: impl FnOnce() -> R) -> R {
    let call = CURRENT.get();
    if let Some(tools) = observer().filter(|_| call.is_some()) {
        tools.leave_call(0);
    }
    CURRENT.set(None);
    let outcome = body();
    call.into_iter().for_each(resume);
    outcome
}

/// Lets the core's tools see the user's calls and communicators.
pub const FACE: Face = Face {
    frontend: &RustFrontend,
    communicators: || COMMUNICATORS.lock().unwrap().iter().filter_map(Weak::upgrade).collect(),
};

pub fn attach(process: &Arc<Process>) {
    if process.tools().profiler.is_some() {
        observe(process);
    }
}

/// From now on each call is shown to the profiler, if there is one, and ends with a look for a GPU's error.
pub fn observe(process: &Arc<Process>) {
    OBSERVED.get_or_init(|| process.clone());
}

/// Makes a communicator known to reports.
pub fn listed(comm: Arc<Comm>) -> Arc<Comm> {
    ferry_core::push_pruning(&mut COMMUNICATORS.lock().unwrap(), Arc::downgrade(&comm), |it| it.strong_count() > 0);
    comm
}

impl Drop for ActiveCall {
    #[inline]
    fn drop(&mut self) {
        if self.is_outermost {
            observer().into_iter().for_each(leave);
            CURRENT.set(None);
        }
    }
}

type NamedCall = (&'static str, &'static Location<'static>);

struct RustFrontend;

impl Frontend for RustFrontend {
    fn current_call(&self) -> Option<&'static str> {
        CURRENT.get().map(|(name, _)| name)
    }

    /// A destructor and the exit handler are not told who calls them, and name themselves.
    fn call_site(&self) -> CallSite {
        let caller = CURRENT.get().filter(|(name, _)| !name.ends_with("::drop") && *name != EXIT);
        caller.map_or(CallSite::Unknown, |(_, at)| CallSite::Source(at))
    }
}

/// What a rank that leaves the job is in.
pub const EXIT: &str = "process::exit";

static OBSERVED: OnceLock<Arc<Process>> = OnceLock::new();
static COMMUNICATORS: Mutex<Vec<Weak<Comm>>> = Mutex::new(Vec::new());

thread_local! {
    static CURRENT: Cell<Option<NamedCall>> = const { Cell::new(None) };
}

#[inline(never)]
fn leave(tools: &Tools) {
    if let Some(error) = gpu::take_error() {
        tools.fail_call(&error);
    }
    tools.leave_call(1);
}

#[inline]
fn resume(call: NamedCall) {
    CURRENT.set(Some(call));
    if let Some(tools) = observer() {
        tools.enter_call(call.0);
    }
}

#[inline]
fn observer() -> Option<&'static Tools> {
    OBSERVED.get().map(|process| process.tools())
}
