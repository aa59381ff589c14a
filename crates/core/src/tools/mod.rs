//! Counting, timing and checking what a rank does.
//!
//! While no tool is on, all of this costs an operation one predictable branch.

mod monitor;
mod prof_file;
mod profiler;
mod stack;
pub mod type_check;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use ferry_boot::Job;
use ferry_boot::inspection::{CodeAddress, RankReport};
use ferry_params::Params;

pub use self::monitor::{CollPattern, CommRecord, Monitor, TrafficClass, TrafficCount};
pub use self::profiler::Profiler;
use self::type_check::TypeCheck;
use crate::Context;

pub struct Tools {
    job: Arc<Job>,
    /// Two counts of subscribers in one word, one for each [`Interest`], so that a single load tests for any.
    interest: AtomicU64,
    pub monitor: Monitor,
    pub profiler: Option<Profiler>,
    pub(crate) types: TypeCheck,
    /// How many nonblocking collectives `--check` is still comparing between ranks.
    pub(crate) open_comparisons: AtomicU32,
    pub(crate) frontend: &'static dyn Frontend,
}

/// What only the language binding knows.
pub trait Frontend: Sync {
    /// The procedure that this thread is in.
    fn current_call(&self) -> Option<&'static str>;
    /// Where the program made that call.
    fn callers(&self) -> Vec<CodeAddress> {
        stack::callers()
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
        let (monitor, profiler) = (Monitor::new(params, &job), Profiler::new(params));
        let (interest, types, open_comparisons) = Default::default();
        let tools = Self { job, interest, monitor, profiler, types, open_comparisons, frontend };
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

    /// Ends the job over a mistake that `--check` has found.
    pub fn fail_check(&self, call: &str, complaint: &str) -> ! {
        self.abort(1, &format!("{call} failed a check\n  {complaint}"))
    }

    /// Ends the job, once the launcher knows where this thread is and has the profile.
    pub fn abort(&self, code: i32, reason: &str) -> ! {
        // A panic may have left the profile's locks held.
        if !std::thread::panicking() {
            self.send_profile(true);
            self.job.report(RankReport::Failing(self.frontend.callers()));
        }
        self.job.abort(code, &format!("{}: {reason}", self.job.speaker()))
    }
}
