//! One process's engine: its lanes, and how threads share them.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use ferry_datatype::StoreTuner;
use ferry_params::{FastPath, Params};
use ferry_transport::shm::LANES;
use ferry_transport::{Network, Peer};

use crate::lane::{Lane, Transports};
use crate::lock::{Guard, Lock};
use crate::oversubscription::Oversubscription;
use crate::progress::{Fairness, NetworkWatcher};
use crate::progress_thread::ProgressThread;
use crate::{Awaited, FailureNotice, Host, OnFailure, Receipt};

pub struct Engine {
    pub(crate) first_lane: Lock<Lane>,
    /// There only if the process started at `MPI_THREAD_MULTIPLE`, and has others on its host or a network for each.
    other_lanes: Box<[Lock<Lane>]>,
    is_threaded: AtomicBool,
    is_checked: AtomicBool,
    pub(crate) on_failure: OnFailure,
    pub(crate) watch_after: Duration,
    pub(crate) fairness: Fairness,
    pub(crate) oversubscription: Oversubscription,
    pub(crate) network_watcher: NetworkWatcher,
    pub(crate) progress_thread: ProgressThread,
    pub(crate) board_capacity: Option<usize>,
    pub(crate) board_stores: StoreTuner,
    host: Host,
    supervisor: OnceLock<Weak<dyn Supervisor>>,
}

pub struct EngineSettings<'a> {
    pub params: &'a Params,
    pub me: Peer,
    pub is_threaded: bool,
    /// False for an engine that must never start a thread.
    pub has_progress_thread: bool,
    /// Where a host's ranks outnumber its processors: this one's index among them, and their number.
    pub oversubscribed: Option<(usize, usize)>,
    pub on_failure: OnFailure,
    /// How long a wait must go without progress before it is [watched](Supervisor::watch).
    pub watch_after: Duration,
}

/// The layer above, which owns the engine. It is called with no lock held.
pub trait Supervisor: Send + Sync {
    fn engine(&self) -> &Engine;

    /// A thread has waited without progress since then. The watch is dropped when something moves.
    fn watch(&self, since: Instant) -> Box<dyn Watch>;

    /// A loop of tests has found nothing for another thousand polls or so.
    fn polled_in_vain(&self);

    /// The launcher's notices of deaths and revocations, in order.
    fn failure_notice(&self, index: usize) -> Option<FailureNotice>;

    /// A network has lost these peers, for these reasons, and the job cannot go on if it needs any of them.
    fn peers_lost(&self, peers: Vec<(Peer, String)>);

    fn entered_checked_mode(&self);

    /// A receive has completed with a message whose envelope was [annotated](crate::Envelope::annotated).
    fn received_annotated(&self, receipt: Receipt);
}

pub trait Watch {
    /// Called at each iteration of the wait loop.
    fn still_waiting(&mut self, awaited: Awaited, now: Instant);
}

impl Engine {
    /// There is no network, one for the first lane, or one for each.
    ///
    /// # Safety
    /// The caller keeps MPI's rules for threads, on which the locks rely. Unless the engine `is_threaded`, or has been told
    /// to [`allow_threads`](Self::allow_threads), one thread at a time calls it. No two threads use one request at once.
    pub unsafe fn new(settings: EngineSettings, host: Host, networks: Vec<Box<dyn Network>>) -> Self {
        let EngineSettings { params, me, is_threaded, on_failure, watch_after, .. } = settings;
        let is_threaded = is_threaded || !FastPath::PrivateLock.is_on();
        let lane = |number, shm, boards, network| {
            let lane =
                Lane::new(number, Transports::new(me, shm, network, settings.oversubscribed.is_some()), boards, params);
            // SAFETY: the caller's promise, and the progress thread shares the lock before it enters.
            unsafe { Lock::new(lane, is_threaded) }
        };
        // SAFETY: each number is opened once below.
        let open = |number| unsafe { host.open_lane(number) };
        let mut networks = networks.into_iter();
        let mut network = networks.next();
        // A peer may use a lane before this process does, so all are polled from the start.
        let other_lanes = (1..if settings.is_threaded { LANES } else { 1 }).filter_map(|number| {
            let ((shm, boards), network) = (open(number).unzip(), networks.next());
            (shm.is_some() || network.is_some()).then(|| lane(number, shm, boards, network))
        });
        let (shm, boards) = open(0).unzip();
        let boards = boards.or_else(|| network.as_mut()?.simulated_boards());
        Self {
            board_capacity: boards.as_ref().map(|boards| boards.capacity()),
            board_stores: StoreTuner::default(),
            other_lanes: other_lanes.collect(),
            first_lane: lane(0, shm, boards, network),
            is_threaded: is_threaded.into(),
            is_checked: false.into(),
            on_failure,
            watch_after,
            fairness: Fairness::default(),
            oversubscription: Oversubscription::new(settings.oversubscribed),
            network_watcher: NetworkWatcher::default(),
            progress_thread: ProgressThread::new(settings.has_progress_thread),
            host,
            supervisor: OnceLock::new(),
        }
    }

    /// Call this once, before anything else.
    pub fn set_supervisor(&self, supervisor: Weak<dyn Supervisor>) {
        assert!(self.supervisor.set(supervisor).is_ok(), "an engine has one supervisor");
    }

    pub fn host(&self) -> &Host {
        &self.host
    }

    #[inline]
    pub fn is_threaded(&self) -> bool {
        self.is_threaded.load(Relaxed)
    }

    /// Raises the level to `MPI_THREAD_MULTIPLE`.
    pub fn allow_threads(&self) {
        let _kept_out = self.displace_progress_thread();
        if !self.is_threaded.swap(true, Relaxed) {
            self.first_lane.share(|| ());
        }
    }

    /// Whether operations take the slow path, on which they look for failures and are checked.
    #[inline]
    pub fn is_checked(&self) -> bool {
        self.is_checked.load(Relaxed)
    }

    /// Checked mode never ends.
    pub fn enter_checked_mode(&self) {
        if !self.is_checked.swap(true, Relaxed) {
            self.supervisor().entered_checked_mode();
        }
    }

    /// Runs a few instructions with the progress thread kept out, for less than a locked instruction would cost.
    /// The user's other threads, if it has any, are not kept out.
    pub fn without_progress_thread(&self, work: impl FnOnce()) {
        let _guard = (!self.is_threaded()).then(|| self.lane(0));
        work();
    }

    #[inline(always)]
    pub(crate) fn lane(&self, number: usize) -> Guard<'_, Lane> {
        match number.checked_sub(1) {
            None => &self.first_lane,
            Some(other) => &self.other_lanes[other],
        }
        .lock()
    }

    pub(crate) fn lanes(&self) -> std::ops::Range<usize> {
        0..1 + self.other_lanes.len()
    }

    pub(crate) fn weak_supervisor(&self) -> &Weak<dyn Supervisor> {
        self.supervisor.get().expect("an engine is given its supervisor at once")
    }

    pub(crate) fn supervisor(&self) -> Arc<dyn Supervisor> {
        self.weak_supervisor().upgrade().expect("a supervisor outlives the use of its engine")
    }
}
