//! The process's one instance of the core, which the world model and all sessions share.

use std::borrow::Cow;
use std::mem;
use std::sync::atomic::{AtomicU8, AtomicU32, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::{self, Thread};

use ferry_core::io::File;
use ferry_core::rma::Window;
use ferry_core::{Comm, Process, Result, Runtime, ensure, error, locked};
use ferry_params::Params;

use crate::constants::{COMM_SELF, COMM_WORLD, THREAD_MULTIPLE};
use crate::handles::{self, Entry, Object};
use crate::{Outcome, calls, check, watch};

/// How far the world model has come.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum WorldStage {
    Unborn,
    Running,
    Finalized,
}

/// An `MPI_Session`, or the world model's implicit one. The process stays in its job while any is open.
pub struct Session {
    pub thread_level: i32,
    /// The handle, and not only the id, so that valgrind finds the memory behind it.
    pub main_thread: Thread,
    /// The kinds of memory that `MPI_Session_init` was asked to support.
    pub requested_memory: Option<String>,
    pub send_buffer: Arc<ferry_core::process::SendBuffer>,
}

pub fn stage() -> WorldStage {
    [WorldStage::Unborn, WorldStage::Running, WorldStage::Finalized][usize::from(STAGE.load(Ordering::Acquire))]
}

pub fn process() -> Result<&'static Arc<Process>> {
    PROCESS.get().ok_or_else(|| error!(Other, "neither MPI_Init nor MPI_Session_init has been called"))
}

pub fn running() -> Option<&'static Arc<Process>> {
    PROCESS.get()
}

pub fn runtime() -> Result<&'static Arc<Runtime>> {
    process().map(|_| RUNTIME.get().expect("it is set first"))
}

/// The runtime, between `MPI_Init` and `MPI_Finalize`.
pub fn world_model() -> Result<&'static Arc<Runtime>> {
    ensure!(stage() != WorldStage::Unborn, Other, "MPI_Init has not been called");
    ensure!(stage() != WorldStage::Finalized, Other, "MPI_Finalize has already been called");
    runtime()
}

/// The world model's session, once there is one.
pub fn world_session() -> Option<&'static Session> {
    WORLD_SESSION.get()
}

pub fn init(thread_level: i32) -> Result<()> {
    let has_ended = stage() == WorldStage::Finalized;
    ensure!(!has_ended, Other, "MPI cannot be initialised again after MPI_Finalize; use a session");
    ensure!(stage() != WorldStage::Running, Other, "MPI_Init has already been called");
    let session = Session::open(thread_level)?;
    WORLD_SESSION.get_or_init(|| session);
    STAGE.store(WorldStage::Running as u8, Ordering::Release);
    Ok(())
}

pub fn finalize() -> Outcome {
    let runtime = world_model()?;
    runtime.end_job_after_exception();
    // Their delete functions may still use all of MPI.
    for comm in [COMM_SELF, COMM_WORLD].into_iter().filter_map(Entry::<Arc<Comm>>::find) {
        comm.object.delete_attributes()?;
    }
    let epochs = calls::windows::end_leftover_epochs();
    let has_sessions = has_sessions();
    runtime.finalize_barrier(has_sessions, || watch::at_finalize(runtime))?;
    Session::close()?;
    if has_sessions {
        close_sessions_at_exit();
    }
    STAGE.store(WorldStage::Finalized as u8, Ordering::Release);
    retire_objects(0);
    Ok(epochs.and(runtime.process().tools().checker.take_deferred())?)
}

/// Whether a session is open beside that of the running world model.
pub fn has_sessions() -> bool {
    *locked(&OPEN_SESSIONS) > 1
}

/// Makes later calls fail on whatever could still communicate for a finalized session, or with 0 for the world model.
pub fn retire_objects(session: u32) {
    // SAFETY: the standard forbids using them while their session is being finalized, or after.
    unsafe {
        handles::take_derived::<Arc<Comm>>(session).for_each(drop);
        // Taking these apart is collective, and the program may go on reading a window's memory.
        handles::take_derived::<Window>(session).for_each(mem::forget);
        handles::take_derived::<File>(session).for_each(mem::forget);
    }
}

/// The parameters, also before there is a process. Starting one reports those that are bad.
pub fn params() -> Cow<'static, Params> {
    running().map_or_else(|| Cow::Owned(Params::load().unwrap_or_default()), |process| Cow::Borrowed(process.params()))
}

/// Ends the job, with a report that says who and where we are.
pub fn abort(code: i32, report: &str) -> ! {
    if let Some(process) = PROCESS.get() {
        process.tools().abort(code, report)
    }
    eprintln!("ferry: {report}");
    std::process::exit(code.clamp(1, 255))
}

impl Session {
    pub fn open(thread_level: i32) -> Result<Self> {
        let mut open = locked(&OPEN_SESSIONS);
        let threads = thread_level == THREAD_MULTIPLE;
        if threads {
            watch::by_thread();
        }
        match RUNTIME.get() {
            None => start(threads)?,
            Some(runtime) => {
                if *open == 0 {
                    runtime.resume()?;
                }
                if threads {
                    runtime.process().engine().allow_threads();
                }
            }
        }
        *open += 1;
        let main_thread = thread::current();
        Ok(Self { thread_level, main_thread, requested_memory: None, send_buffer: Arc::default() })
    }

    /// The open session that an object is, or derives from.
    pub fn of(object: &Object) -> Option<&'static Entry<Self>> {
        Entry::find(object.id).or_else(|| Entry::find(object.session.load(Ordering::Relaxed)))
    }

    /// Closing the last session lets the process exit.
    pub fn close() -> Result<()> {
        let mut open = locked(&OPEN_SESSIONS);
        *open -= 1;
        if *open == 0 { runtime().map(|runtime| runtime.finalize()) } else { Ok(()) }
    }
}

static RUNTIME: OnceLock<Arc<Runtime>> = OnceLock::new();
/// The runtime's process, which short paths reach with one load fewer from here.
static PROCESS: OnceLock<Arc<Process>> = OnceLock::new();
static STAGE: AtomicU8 = AtomicU8::new(WorldStage::Unborn as u8);
static WORLD_SESSION: OnceLock<Session> = OnceLock::new();
static OPEN_SESSIONS: Mutex<usize> = Mutex::new(0);

/// MPICH lets a program that has called `MPI_Finalize` leave its sessions open.
fn close_sessions_at_exit() {
    extern "C" fn close() {
        // A forked child inherits the handler.
        if STARTER.load(Ordering::Relaxed) == std::process::id()
            && mem::take(&mut *locked(&OPEN_SESSIONS)) > 0
            && let Some(runtime) = RUNTIME.get()
        {
            let mistake = || error!(Session, "a session is still open when the program exits");
            runtime.process().tolerate(mistake).unwrap_or_else(|error| abort(1, error.detail()));
            runtime.finalize();
        }
    }
    // SAFETY: this library is never unloaded.
    unsafe { libc::atexit(close) };
}

/// The id of the process that started MPI, which tells it from its forks.
static STARTER: AtomicU32 = AtomicU32::new(0);

/// Runs after the program's exit handlers and destructors, which may yet call `MPI_Finalize`.
#[used]
#[unsafe(link_section = ".fini_array")]
static AT_EXIT: extern "C" fn() = flush_if_unfinalized;

extern "C" fn flush_if_unfinalized() {
    if stage() == WorldStage::Running && STARTER.load(Ordering::Relaxed) == std::process::id() {
        RUNTIME.get().into_iter().for_each(|runtime| runtime.flush_before_exit());
    }
}

fn start(threads: bool) -> Result<()> {
    std::panic::set_hook(Box::new(|panic| {
        let call = watch::current().unwrap_or("the background");
        abort(1, &format!("a bug in Ferry, in {call}\n  {}", panic.to_string().replace('\n', " ")))
    }));
    crate::mixing::check()?;
    crate::convert::sentinels::publish();
    let params = calls::tools::load_params().map_err(|cause| error!(Other, "{cause}"))?;
    // SAFETY: the standard requires it of the program.
    let runtime = unsafe { Runtime::start(params, threads, watch::FACE) }?;
    watch::attach(runtime.process());
    STARTER.store(std::process::id(), Ordering::Relaxed);
    calls::dynamic::meet_parent(&runtime)?;
    check::judge_early_mistakes(PROCESS.get_or_init(|| RUNTIME.get_or_init(|| runtime).process().clone()));
    Ok(())
}
