//! Seeing inside a rank: what it sends, where its time goes, and what it waits for.
//!
//! While nobody looks, all of this costs an operation one predictable branch.

pub mod marks;
mod monitor;
mod prof_file;
mod profiler;
mod stack;
mod survey;
mod vigil;

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use ferry_boot::inspection::Sign;
use ferry_params::Params;
use ferry_transport::Peer;

pub use self::monitor::{CommRecord, Monitor, Pattern, Route, Tally};
pub use self::profiler::Profiler;
pub(crate) use self::vigil::Vigil;
use self::vigil::Watchman;
use crate::coll::Collective;
use crate::comm::Traffic;
use crate::{Comm, Envelope, Key, Process};

pub struct Tools {
    /// How many parties want to hear of every operation.
    audience: AtomicU32,
    pub monitor: Monitor,
    pub profiler: Option<Profiler>,
    watchman: Watchman,
    frontend: OnceLock<&'static dyn Frontend>,
}

/// What only the language binding knows.
pub trait Frontend: Sync {
    /// The procedure that this thread is in.
    fn current_call(&self) -> Option<&'static str>;
    /// The communicators that the user holds.
    fn communicators(&self) -> Vec<Arc<Comm>>;
    /// Called on the user's thread, with no lock held.
    fn raise(&self, comm: &Comm, event: Event);
}

#[derive(Clone, Copy)]
pub enum Event {
    Send { to: Peer, tag: i32, bytes: usize },
    Collective { bytes: usize },
}

impl Tools {
    pub(crate) fn new(params: &Params, ranks: u32) -> Self {
        let profiler = Profiler::new(params);
        let is_wanted = params.pml_monitoring_enable > 0 || params.check || profiler.is_some() || params.mpi_ft_enable;
        Self {
            audience: u32::from(is_wanted).into(),
            monitor: Monitor::new(params, ranks),
            profiler,
            watchman: Watchman::default(),
            frontend: OnceLock::new(),
        }
    }

    pub fn set_frontend(&self, frontend: &'static dyn Frontend) {
        self.frontend.get_or_init(|| frontend);
    }

    /// Has operations counted and events raised, until the matching [`Self::unsubscribe`].
    pub fn subscribe(&self) {
        self.audience.fetch_add(1, Relaxed);
    }

    pub fn unsubscribe(&self) {
        self.audience.fetch_sub(1, Relaxed);
    }

    #[inline(always)]
    pub fn is_on(&self) -> bool {
        self.audience.load(Relaxed) != 0
    }

    fn communicators(&self) -> Vec<Arc<Comm>> {
        self.frontend.get().map(|frontend| frontend.communicators()).unwrap_or_default()
    }

    #[inline]
    fn raise(&self, comm: &Comm, event: Event) {
        if let Some(frontend) = self.frontend.get() {
            frontend.raise(comm, event);
        }
    }
}

impl Comm {
    /// A send of the user's is about to start. Returns the envelope to send it in.
    #[inline(always)]
    pub(crate) fn observe_send(&self, envelope: Envelope, bytes: usize) -> Envelope {
        if !self.process().tools.is_on() {
            return envelope;
        }
        Envelope { source: envelope.source | self.record_send(envelope.key.peer, envelope.key.tag, bytes), ..envelope }
    }

    /// Sends a short message on the spot, and only then counts it. Checks and fault tolerance decline, for the long way.
    #[cold]
    #[inline(never)]
    pub(crate) fn send_now_observed(&self, peer: Peer, tag: i32, bytes: &[u8]) -> bool {
        let (process, key) = (self.process(), Key { context: self.context().of(Traffic::PointToPoint), peer, tag });
        let envelope = Envelope { key, source: self.rank() as u32 };
        let sent =
            !process.params().check && !process.is_resilient() && process.send_now(self.lane(), envelope, bytes, true);
        if sent {
            self.record_send(peer, tag, bytes.len());
        }
        sent
    }

    /// The user has called a collective.
    #[inline(always)]
    pub fn observe_collective(&self, collective: &Collective) {
        if self.process().tools.is_on() {
            let bytes = self.record_collective(collective);
            self.process().tools.raise(self, Event::Collective { bytes });
        }
    }

    /// Returns the message's [mark](marks).
    #[inline(never)]
    fn record_send(&self, to: Peer, tag: i32, bytes: usize) -> u32 {
        let process = self.process();
        process.count_message(Route::External, to, bytes);
        process.tools.raise(self, Event::Send { to, tag, bytes });
        if process.params().check { marks::outgoing() } else { 0 }
    }
}

impl Process {
    /// The library is about to send something of its own, or a buffered message that has been counted already.
    #[inline(always)]
    pub(crate) fn observe_internal(&self, context: u64, to: Peer, bytes: usize) {
        if self.tools.is_on() && traffic_of(context) != Traffic::PointToPoint {
            self.count_message(Route::Internal, to, bytes);
        }
    }

    /// Tells the launcher where this thread is and hands in the profile, for a job that it is about to abort.
    pub fn last_words(&self) {
        self.send_last_profile();
        self.job().signal(Sign::Failing(stack::callers()));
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

#[inline(always)]
fn traffic_of(context: u64) -> Traffic {
    match context & 3 {
        0 => Traffic::PointToPoint,
        1 => Traffic::Collective,
        _ => Traffic::Internal,
    }
}
