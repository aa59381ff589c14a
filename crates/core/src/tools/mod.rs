//! Seeing inside a rank: what it sends, where its time goes, and what it waits for.
//!
//! While nobody looks, all of this costs an operation one predictable branch.

mod comparison;
pub mod marks;
mod monitor;
mod prof_file;
mod profiler;
mod prospects;
mod signature;
mod stack;
mod survey;
mod vigil;
mod wakers;

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use ferry_boot::inspection::{CodeAddress, Sign};
use ferry_params::Params;
use ferry_transport::Peer;
use rustc_hash::FxHashMap;

use self::marks::Marks;
pub use self::monitor::{CommRecord, Monitor, Pattern, Route, Tally};
pub use self::profiler::Profiler;
pub use self::prospects::Awaited;
pub use self::signature::Signature;
pub(crate) use self::vigil::Vigil;
use self::vigil::Watchman;
use crate::coll::{Collective, Sequence};
use crate::comm::{Context, Traffic};
use crate::datatype::Buffer;
use crate::p2p::Mode;
use crate::{Comm, Envelope, Key, Process};

/// False only in the build against which `bench/overhead` measures what diagnosis costs.
pub const DIAGNOSES: bool = option_env!("BUILD_WITHOUT_DIAGNOSIS").is_none();

pub struct Tools {
    /// The sum of the [`Interest`]s of all parties.
    audience: AtomicU64,
    pub monitor: Monitor,
    pub profiler: Option<Profiler>,
    watchman: Watchman,
    marks: Marks,
    /// The comparisons of nonblocking collectives that are under way.
    comparisons: AtomicU32,
    frontend: OnceLock<&'static dyn Frontend>,
}

/// What only the language binding knows.
pub trait Frontend: Sync {
    /// The procedure that this thread is in.
    fn current_call(&self) -> Option<&'static str>;
    /// Where the program made that call.
    fn callers(&self) -> Vec<CodeAddress> {
        stack::callers()
    }
    /// The communicators that the user holds.
    fn communicators(&self) -> Vec<Arc<Comm>>;
    /// Called on the user's thread, with no lock held.
    fn raise(&self, _comm: &Comm, _event: Event) {}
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
pub enum Event {
    Send { to: Peer, tag: i32, bytes: usize },
    Collective { bytes: usize },
}

/// The communicators that the user holds, by their contexts.
struct Comms(FxHashMap<u64, Arc<Comm>>);

impl Comms {
    fn find(&self, key: Key) -> Option<&Arc<Comm>> {
        self.0.get(&Context::within(key.context).0)
    }
}

impl Tools {
    pub(crate) fn new(params: &Params, ranks: u32) -> Self {
        let tools = Self {
            audience: 0.into(),
            monitor: Monitor::new(params, ranks),
            profiler: Profiler::new(params),
            watchman: Watchman::default(),
            marks: Marks::default(),
            comparisons: 0.into(),
            frontend: OnceLock::new(),
        };
        if params.check || params.mpi_ft_enable {
            tools.subscribe(Interest::Operations);
        } else if params.pml_monitoring_enable > 0 || tools.profiler.is_some() {
            tools.subscribe(Interest::Counts);
        }
        tools
    }

    pub fn set_frontend(&self, frontend: &'static dyn Frontend) {
        self.frontend.get_or_init(|| frontend);
    }

    /// Lasts until the matching [`Self::unsubscribe`].
    pub fn subscribe(&self, interest: Interest) {
        self.monitor.prepare();
        self.audience.fetch_add(interest as u64, Relaxed);
    }

    pub fn unsubscribe(&self, interest: Interest) {
        self.audience.fetch_sub(interest as u64, Relaxed);
    }

    #[inline(always)]
    pub fn is_on(&self) -> bool {
        self.audience.load(Relaxed) != 0
    }

    fn callers(&self) -> Vec<CodeAddress> {
        self.frontend.get().map(|frontend| frontend.callers()).unwrap_or_default()
    }

    fn communicators(&self) -> Vec<Arc<Comm>> {
        self.frontend.get().map(|frontend| frontend.communicators()).unwrap_or_default()
    }

    fn communicators_by_context(&self) -> Comms {
        Comms(self.communicators().into_iter().map(|comm| (comm.context().0, comm)).collect())
    }

    #[inline(always)]
    fn only_counts(&self) -> bool {
        self.audience.load(Relaxed) < Interest::Operations as u64
    }

    #[inline(never)]
    fn raise(&self, comm: &Comm, event: Event) {
        if let Some(frontend) = self.frontend.get() {
            frontend.raise(comm, event);
        }
    }
}

impl Comm {
    /// A send of the user's is about to take the long way. Returns the envelope to send it in.
    #[inline(always)]
    pub(crate) fn observe_send(&self, envelope: Envelope, buffer: &Buffer, mode: Mode) -> Envelope {
        if !self.process().tools.is_on() {
            return envelope;
        }
        Envelope {
            source: envelope.source | self.record_send(envelope.key.peer, envelope.key.tag, buffer, mode),
            ..envelope
        }
    }

    /// The user has called a collective that is not persistent.
    #[inline(always)]
    pub fn observe_collective(self: &Arc<Self>, collective: &Collective, sequence: Sequence) {
        let tools = &self.process().tools;
        if tools.is_on() {
            std::hint::cold_path();
            let bytes = self.record_collective(collective);
            if !tools.only_counts() {
                self.check_collective(collective, sequence);
                tools.raise(self, Event::Collective { bytes });
            }
        }
    }

    /// Returns the message's [mark](marks).
    #[inline(never)]
    fn record_send(&self, to: Peer, tag: i32, buffer: &Buffer, mode: Mode) -> u32 {
        let (process, bytes) = (self.process(), buffer.len());
        let was_attempted = mode == Mode::Standard && buffer.as_bytes().is_some();
        if !was_attempted {
            process.count_message(Route::External, to, bytes);
        }
        if process.tools.only_counts() {
            return 0;
        }
        let mark = process.mark_declared(self.lane(), to);
        process.tools.raise(self, Event::Send { to, tag, bytes });
        mark
    }
}

impl Process {
    /// A standard send of contiguous data is counted as it tries to leave on the spot, whether or not it can.
    /// Says whether it may, which it may not if somebody wants more than a count.
    #[inline(always)]
    pub(crate) fn observe_attempt(&self, to: Peer, bytes: usize) -> bool {
        !self.tools.is_on() || {
            std::hint::cold_path();
            self.count_message(Route::External, to, bytes);
            self.tools.only_counts()
        }
    }

    /// The library is about to send something of its own, or a buffered message that has been counted already.
    #[inline(always)]
    pub(crate) fn observe_internal(&self, context: u64, to: Peer, bytes: usize) {
        if self.tools.is_on() && Traffic::within(context) != Traffic::PointToPoint {
            self.count_internal(to, bytes);
        }
    }

    /// Ends the job over a mistake that `--check` has found.
    pub fn fail_check(&self, call: &str, complaint: &str) -> ! {
        self.last_words();
        self.job().abort(1, &format!("{}: {call} failed a check\n  {complaint}", self.job().speaker()))
    }

    /// Tells the launcher where this thread is and hands in the profile, for a job that it is about to abort.
    pub fn last_words(&self) {
        self.send_last_profile();
        self.job().signal(Sign::Failing(self.tools.callers()));
    }

    /// Hands in all that has been gathered, before the process may exit.
    pub(crate) fn close_tools(&self) {
        self.write_prof_at_finalize();
        self.send_last_profile();
        let frames = self.network_frames();
        if !frames.is_empty() {
            self.job().signal(Sign::Leaving(frames));
        }
    }
}
