//! Counting, timing and checking what a rank does.
//!
//! While no tool is on, all of this costs an operation one predictable branch.

pub mod check;
mod monitor;
mod prof_file;
mod profiler;
mod sites;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use ferry_boot::inspection::RankReport;
use ferry_boot::stack::CallSite;
use ferry_boot::{Job, debugger};
use ferry_params::{DebuggerWait, Params};

use self::check::Checker;
pub use self::monitor::{CollPattern, CommRecord, Monitor, TrafficClass, TrafficCount};
pub use self::profiler::Profiler;
pub use self::sites::Site;
use self::sites::Sites;
use crate::{Context, Error};

pub struct Tools {
    job: Arc<Job>,
    awaits_debugger: bool,
    /// Two counts of subscribers in one word, one for each [`Interest`], so that a single load tests for any.
    interest: AtomicU64,
    pub monitor: Monitor,
    pub profiler: Option<Profiler>,
    pub checker: Checker,
    sites: Sites,
    pub(crate) frontend: &'static dyn Frontend,
}

/// What only the language binding knows.
pub trait Frontend: Sync {
    /// The procedure that this thread is in.
    fn current_call(&self) -> Option<&'static str>;
    /// Where the program made that call.
    fn call_site(&self) -> CallSite {
        CallSite::unwind()
    }
    /// Reports an event on the communicator with this context. Called on the user's thread, with no lock held.
    fn raise(&self, _context: Context, _event: ToolEvent) {}
}

#[derive(Clone, Copy)]
#[repr(u64)]
pub enum Interest {
    /// Operations are to be counted.
    Counts = 1,
    /// They are also to be checked, and raised as events.
    Operations = 1 << 32,
}

#[derive(Clone, Copy)]
pub enum ToolEvent {
    Send { dest: i32, tag: i32, bytes: usize },
    Collective { bytes: usize },
}

impl Tools {
    pub(crate) fn new(job: Arc<Job>, params: &Params, frontend: &'static dyn Frontend) -> Self {
        let (monitor, profiler) = (Monitor::new(params, &job), Profiler::new(params, &job));
        let (checker, (interest, sites)) = (Checker::new(params), Default::default());
        let awaits_debugger = params.wait_for_debugger == DebuggerWait::Error;
        let tools = Self { job, awaits_debugger, interest, monitor, profiler, checker, sites, frontend };
        if params.pml_monitoring_enable > 0 || tools.profiler.is_some() {
            tools.subscribe(Interest::Counts);
        }
        tools
    }

    /// Lasts until the matching [`Self::unsubscribe`].
    pub fn subscribe(&self, interest: Interest) {
        self.monitor.prepare();
        self.interest.fetch_add(interest as u64, Relaxed);
    }

    pub fn unsubscribe(&self, interest: Interest) {
        self.interest.fetch_sub(interest as u64, Relaxed);
    }

    #[inline]
    pub fn is_on(&self) -> bool {
        self.interest.load(Relaxed) != 0
    }

    /// Whether anybody wants more than counts.
    pub(crate) fn wants_operations(&self) -> bool {
        self.interest.load(Relaxed) >= Interest::Operations as u64
    }

    pub fn current_call(&self) -> &'static str {
        self.frontend.current_call().unwrap_or("a call of MPI")
    }

    /// Ends the job, once the launcher knows where this thread is and has the profile.
    pub fn abort(&self, code: i32, reason: &str) -> ! {
        let message = format!("{}: {reason}", self.job.speaker());
        // A panic may have left the profile's locks held.
        if !std::thread::panicking() {
            self.send_profile(true);
            self.job.report(RankReport::Failing(message.clone(), self.frontend.call_site().stack()));
        }
        if self.awaits_debugger {
            if !self.job.has_our_launcher() {
                eprintln!("{message}\n  it waits for a debugger: gdb -p {}", std::process::id());
            }
            debugger::break_here();
        }
        self.job.abort(code, &message)
    }

    /// Ends the job for an error of the current call that no handler can be given.
    pub fn fail_call(&self, error: &Error) -> ! {
        self.abort(error.class() as i32, &format!("{} failed with {error}", self.current_call()))
    }
}
