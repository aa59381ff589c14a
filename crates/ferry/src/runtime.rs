//! Joining the job, and leaving it.

use std::ffi::{c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::{process, ptr, thread};

use ferry_core::{Process, ensure, error};
use ferry_params::Params;
use rustix::thread::{Pid, gettid};

use crate::{Comm, Result, watch};

/// Joins the job, and returns the communicator of all its ranks. A process does so once.
///
/// The rank leaves the job when its process exits with status 0. Any other status ends the whole job, so `main` can
/// return an error without leaving the other ranks to wait.
pub fn init() -> Result<Comm> {
    start(false)
}

/// Like [`init`], for ranks that will use [`Comm::for_thread`]. If all start this way, their threads get separate
/// queues and seldom wait for each other.
///
/// ```
/// let world = ferry::init_threaded().unwrap();
/// let own = world.for_thread();
/// let ranks = std::thread::spawn(move || own.open().all_reduce_value(1, ferry::op::Sum));
/// assert_eq!(ranks.join().unwrap().unwrap(), world.size());
/// ```
pub fn init_threaded() -> Result<Comm> {
    start(true)
}

/// This process's membership of the job. Every communicator holds it.
pub(crate) struct Membership {
    core: Arc<ferry_core::Runtime>,
    /// The process and the thread that joined.
    joiner: (u32, Pid),
    pub parent: Mutex<Option<Arc<ferry_core::Comm>>>,
}

impl Membership {
    pub fn abort(&self, code: i32, reason: &str) -> ! {
        self.core.process().tools().abort(code, reason)
    }

    /// Unwinding would free buffers that other ranks still use, and leave those ranks waiting.
    pub fn abort_if_panicking(&self) {
        if thread::panicking() {
            self.abort(PANIC_STATUS, "the program panicked");
        }
    }
}

/// What any Rust program exits with after a panic.
const PANIC_STATUS: i32 = 101;

/// Runs the user's code where unwinding would free buffers that other ranks may be using.
#[inline]
pub(crate) fn without_unwinding<R>(process: &Process, body: impl FnOnce() -> R) -> R {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|_| process.tools().abort(PANIC_STATUS, "the program panicked"))
}

static RUNTIME: OnceLock<Arc<Membership>> = OnceLock::new();

unsafe extern "C" {
    /// Like `atexit`, but tells the exit status.
    safe fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

fn start(threaded: bool) -> Result<Comm> {
    static STARTED: AtomicBool = AtomicBool::new(false);
    ensure!(!STARTED.swap(true, Ordering::Relaxed), Other, "this process has already called ferry::init");
    let params = Params::load().map_err(|cause| error!(Other, "{cause}"))?;
    // SAFETY: communicators and requests stay on their thread, and `Comm::for_thread` allows threads before it makes one
    // for another.
    let core = unsafe { ferry_core::Runtime::start(params, threaded, watch::FACE) }?;
    watch::attach(core.process());
    let parent = Mutex::new(core.meet_parent()?.map(watch::listed));
    ensure!(on_exit(leave, ptr::null_mut()) == 0, NoMem, "there is no room for an exit handler");
    let runtime = RUNTIME.get_or_init(|| Arc::new(Membership { core, joiner: (process::id(), gettid()), parent }));
    Ok(Comm::new(watch::listed(runtime.core.world().clone()), runtime.clone()))
}

/// A destructor could not do this: it cannot tell a rank that has finished from one that gives up.
extern "C" fn leave(status: c_int, _: *mut c_void) {
    let Some(runtime) = RUNTIME.get() else { return };
    let Membership { core, joiner, .. } = &**runtime;
    // While communicators remain, another thread may be inside the core without a lock.
    let may_enter = joiner.0 == process::id() && (joiner.1 == gettid() || Arc::strong_count(runtime) == 1);
    if status == 0
        && may_enter
        && let Err(error) = finalize(core)
    {
        runtime.abort(1, &format!("cannot leave the job: {error}"));
    }
}

fn finalize(core: &ferry_core::Runtime) -> Result<()> {
    let (call, mut stray) = (watch::enter(watch::EXIT), None);
    core.finalize_barrier(false, || stray = core.inspect().unmatched_collective())?;
    drop(call);
    core.process().tools().checker.take_deferred()?;
    stray.map_or(Ok(()), |(_, error)| Err(error)).map(|()| core.finalize())
}
