//! The one wait loop: poll, spin for about the cost of a wake-up, yield, and then sleep.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use ferry_transport::shm::{LANES, Listening, Shm};
use ferry_transport::{Peer, Worker};
use rustix::event::epoll;

use super::sharing::SPINS;
use super::{Process, Runner};
use crate::engine::Engine;
use crate::tools::{Awaited, Vigil};

const SPIN_TIME: Duration = Duration::from_micros(100);
/// Where processors are contested, a rank spins only for one that is running, and for no longer than this.
const BRIEF_SPIN: Duration = Duration::from_micros(3);
const YIELD_TIME: Duration = Duration::from_millis(1);
/// The first sleep is short for the reason given at `Shm::before_sleep`.
const NAPS: [Duration; 2] = [Duration::from_millis(1), Duration::from_millis(250)];
const LAUNCHER_FIRST: Duration = Duration::from_secs(1);

/// How many calls or polls may go well on one lane before everything else gets a poll.
const FAIRNESS_PERIOD: u32 = 1024;
/// The same after such a poll has found work.
const FAIRNESS_PERIOD_IF_NEEDED: u32 = 16;

/// For each lane, the calls and polls that are left of its period.
#[derive(Default)]
pub(super) struct Fairness([Countdown; LANES]);

#[derive(Default)]
#[repr(align(128))]
struct Countdown(AtomicU32);

/// The thread that [`Process::watch`] starts, and what it waits for.
pub(super) type NetworkWatcher = Mutex<Option<(Worker, Arc<OwnedFd>)>>;

/// How long one wait has gone without anything moving.
#[derive(Default)]
pub(super) struct Lull {
    polls: u32,
    since: Option<Instant>,
    listening: Option<Listening>,
    naps: usize,
    vigil: Vigil,
}

impl Process {
    /// Drives the engines, that of `lane` most of all, until `ready` gives a value.
    #[inline(always)]
    pub fn wait_until<T>(&self, lane: usize, ready: impl FnMut() -> Option<T>) -> T {
        self.wait_for(lane, Awaited::Other, ready)
    }

    /// The same, for a caller that can tell diagnosis what `ready` depends on.
    #[inline(always)]
    pub fn wait_for<T>(&self, lane: usize, awaited: Awaited, mut ready: impl FnMut() -> Option<T>) -> T {
        let mut lull = Lull::default();
        loop {
            if let Some(value) = ready() {
                return value;
            }
            self.await_news(lane, awaited, &mut lull);
        }
    }

    /// One turn of progress, for a call that does not block. Says whether anything moved.
    pub fn progress(&self, lane: usize) -> bool {
        if self.poll_lane(lane, Runner::User) {
            self.be_fair(lane);
            return true;
        }
        // A loop of such calls is a wait too, and must not starve other lanes or other ranks.
        let idle_polls = self.engine(lane).idle_polls;
        self.polled_in_vain(idle_polls);
        let period = if self.spins() == 0 { 4 } else { 1024 };
        if idle_polls.is_multiple_of(period) && self.sharing.is_yielding_worthwhile() {
            self.sharing.yield_processor(Instant::now());
        }
        self.is_threaded() && idle_polls.is_multiple_of(4) && self.poll_all(Runner::User)
    }

    /// Polls everything once in a while. For a user's call that has got what it wanted on `lane`, and so has had no
    /// reason to look at other lanes and peers: a loop of such calls must not starve them. Hold no lock.
    #[inline(always)]
    pub(crate) fn be_fair(&self, lane: usize) {
        let left = &self.fairness.0[lane % LANES].0;
        match left.load(Relaxed).checked_sub(1) {
            Some(fewer) => left.store(fewer, Relaxed),
            None => self.poll_fairly(lane),
        }
    }

    #[cold]
    fn poll_fairly(&self, busy_lane: usize) {
        let mut period = FAIRNESS_PERIOD;
        for lane in self.lanes() {
            if self.poll_lane_by(Engine::poll_thoroughly, lane, Runner::User) && lane != busy_lane {
                period = FAIRNESS_PERIOD_IF_NEEDED;
            }
        }
        self.fairness.0[busy_lane].0.store(period, Relaxed);
    }

    /// Moves all that can move now, for a caller that waits for something other than the engines.
    pub(crate) fn keep_up(&self) {
        while self.poll_all(Runner::User) {}
    }

    /// How often it is worth looking for a message before doing anything slower.
    #[inline(always)]
    pub(crate) fn spins(&self) -> u32 {
        self.sharing.spins()
    }

    /// Wakes this process's other threads, after something that one of them may be waiting for.
    #[inline(always)]
    pub(crate) fn notify(&self) {
        if self.is_threaded() {
            self.host.bell().ring_unfenced();
        }
    }

    /// The same, for work that the helper must not sleep through.
    pub(crate) fn notify_with_helper(&self) {
        self.host.bell().ring_unfenced();
    }

    pub(crate) fn poll_all(&self, runner: Runner) -> bool {
        self.lanes().fold(false, |moved, lane| moved | self.poll_lane(lane, runner))
    }

    /// Goes to sleep in two calls, so that the caller looks for news once more between them.
    pub(super) fn doze(&self, lull: &mut Lull, runner: Runner) {
        let bell = self.host.bell();
        if let Some(listening) = lull.listening.take() {
            self.host.step_away(|| bell.sleep(listening, NAPS[lull.naps.min(1)]));
            lull.naps += 1;
            return;
        }
        for lane in self.lanes() {
            let mut engine = self.engine(lane);
            if engine.links.shm.as_ref().is_some_and(|shm| shm.is_watching()) {
                lull.naps = 0;
            }
            let Some(networks) = engine.links.before_sleep() else { return };
            for network in networks {
                lull.listening.get_or_insert_with(|| bell.listen());
                self.watch(network);
            }
        }
        lull.listening.get_or_insert_with(|| bell.listen());
        if self.poll_all(runner) {
            *lull = Lull::default();
        }
    }

    #[inline(always)]
    fn poll_lane(&self, lane: usize, runner: Runner) -> bool {
        self.poll_lane_by(
            #[inline(always)]
            |engine| engine.poll(),
            lane,
            runner,
        )
    }

    #[inline(always)]
    fn poll_lane_by(&self, poll: impl FnOnce(&mut Engine) -> bool, lane: usize, runner: Runner) -> bool {
        let mut engine = self.engine(lane);
        let mut moved = poll(&mut engine);
        if runner == Runner::User {
            self.helper.note_visit();
        }
        if self.is_wary() || engine.inbox.has_bad_news {
            drop(engine);
            moved |= self.face_failures(lane);
            engine = self.engine(lane);
        }
        let (woken, has_backlog) = (engine.slots().woken.len(), engine.has_backlog());
        drop(engine);
        if has_backlog && runner == Runner::User {
            self.attend();
        }
        if woken > 0 {
            moved |= self.run_woken(lane, woken, runner);
        }
        match runner {
            _ if !moved => {}
            Runner::User => self.notify(),
            Runner::Helper => self.host.bell().ring(),
        }
        moved
    }

    /// Returns when something has moved, or it is time to look at the condition again anyway.
    #[inline(never)]
    fn await_news(&self, lane: usize, awaited: Awaited, lull: &mut Lull) {
        if self.poll_lane(lane, Runner::User) {
            *lull = Lull::default();
            self.be_fair(lane);
        } else if lull.polls < self.spins() {
            lull.polls += 1;
        } else {
            self.linger(lane, awaited, lull);
        }
    }

    #[inline(never)]
    fn linger(&self, lane: usize, awaited: Awaited, lull: &mut Lull) {
        let now = Instant::now();
        let waited = now - *lull.since.get_or_insert(now);
        lull.vigil.keep(self, awaited, now, waited);
        let spinning = waited < SPIN_TIME && self.spins() > 0;
        if (self.is_threaded() && self.poll_all(Runner::User))
            || (waited > SPIN_TIME && self.engine(lane).lose_patience())
        {
            *lull = Lull::default();
            self.notify();
        } else if spinning {
            lull.polls = SPINS - 64;
            std::hint::spin_loop();
        } else if waited > YIELD_TIME || lull.naps > 0 || lull.listening.is_some() || self.sharing.skip_yield() {
            self.doze(lull, Runner::User);
        } else if waited > BRIEF_SPIN || !self.engine(lane).awaits_running_rank() {
            self.host.step_away(|| self.sharing.yield_processor(now));
            self.engine(lane).links.shm.iter().for_each(Shm::look_ahead);
        }
    }

    /// Has a thread ring the bell once the network has news, since no system call waits for a futex and a socket.
    fn watch(&self, network: BorrowedFd) {
        let mut watcher = self.network_watcher.lock().unwrap();
        let (watcher, watched) = watcher.get_or_insert_with(|| {
            let watched = Arc::new(epoll::create(epoll::CreateFlags::CLOEXEC).expect("a spare descriptor"));
            let (networks, process) = (watched.clone(), self.this.clone());
            let watcher = Worker::start("ferry-network", move |stop| {
                thread::park();
                while stop.await_input(&networks)
                    && let Some(process) = process.upgrade()
                {
                    process.host.bell().ring();
                    drop(process);
                    thread::park();
                }
            });
            (watcher.expect("a thread to watch the network"), watched)
        });
        // This fails for a network that is there already.
        let _ = epoll::add(&*watched, network, epoll::EventData::new_u64(0), epoll::EventFlags::IN);
        watcher.unpark();
    }

    /// Ends the job, unless the peers lost are all of jobs that it has disconnected from.
    #[cold]
    pub(crate) fn face_losses(&self, losses: &mut Vec<(Peer, String)>) {
        // If the peer has ended, the launcher says how, and decides whether the job goes on.
        let is_unexplained = |peer: Peer| self.is_connected_to(peer) && !self.job.sees_end_of(peer.0, LAUNCHER_FIRST);
        let Some((peer, why)) = losses.drain(..).find(|(peer, _)| is_unexplained(*peer)) else { return };
        let lost = if peer.0 < self.job.size() { format!("rank {}", peer.0) } else { self.name_of(peer).to_string() };
        self.job.abort(1, &format!("{} has lost {lost}\n  {why}", self.job().speaker()))
    }
}
