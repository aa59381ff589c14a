//! Progress, and the one wait loop with its backoff: poll, spin for about the cost of a wake-up, yield, and then sleep.

use std::os::fd::BorrowedFd;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use ferry_params::{DIAGNOSES, FastPath};
use ferry_system::{EventSet, Worker};
use ferry_transport::shm::{LANES, Shm, WaitToken};

use crate::lane::Lane;
use crate::oversubscription::SPINS;
use crate::{Engine, Request, Runner, Watch};

const SPIN_TIME: Duration = Duration::from_micros(100);
/// Where processors are contested, a rank spins only for one that is running, and for no longer than this.
const BRIEF_SPIN: Duration = Duration::from_micros(3);
/// The first sleep is short, since what a peer writes just as this rank asks to be woken comes with no wake-up.
const SLEEPS: [Duration; 2] = [Duration::from_millis(1), Duration::from_millis(250)];
/// Fruitless polls of a loop of tests between two reports to the supervisor.
const POLLS_PER_REPORT: u32 = 1024;

/// What ends a wait.
#[derive(Clone, Copy, PartialEq)]
pub enum Awaited {
    Request(Request),
    /// One of several requests.
    AnyRequest,
    /// The message that a probe looks for.
    Message,
    Other,
}

/// How many calls or polls may go well on one lane before everything else gets a poll.
const FAIRNESS_PERIOD: u32 = 1024;
/// The period once such a poll has found work.
const FAIRNESS_PERIOD_IF_NEEDED: u32 = 16;

/// For each lane, the calls and polls that are left of its period.
#[derive(Default)]
pub(crate) struct Fairness([Countdown; LANES]);

#[derive(Default)]
#[repr(align(128))]
struct Countdown(AtomicU32);

/// The thread that [`Engine::watch_network`] starts, and what it waits for.
pub(crate) type NetworkWatcher = Mutex<Option<(Worker, Arc<EventSet>)>>;

/// How long one wait has gone without anything moving.
#[derive(Default)]
pub(crate) struct Backoff {
    polls: u32,
    since: Option<Instant>,
    wait_token: Option<WaitToken>,
    /// The token of the latest sleep. A different one shows that a wake-up has had to be asked for again.
    last_token: Option<WaitToken>,
    sleeps: usize,
    watch: Option<Box<dyn Watch>>,
}

impl Engine {
    /// Polls the lanes, `lane` most of all, until `ready` gives a value.
    #[inline]
    pub fn wait_until<T>(&self, lane: usize, ready: impl FnMut() -> Option<T>) -> T {
        self.wait_for(lane, Awaited::Other, ready)
    }

    /// The same, for a caller that can tell the supervisor what `ready` depends on.
    #[inline(always)]
    pub fn wait_for<T>(&self, lane: usize, awaited: Awaited, mut ready: impl FnMut() -> Option<T>) -> T {
        // Most waits are over at once, and should not pay to set one up.
        let mut backoff = None;
        loop {
            if let Some(value) = ready() {
                return value;
            }
            self.await_progress(lane, awaited, &mut backoff);
        }
    }

    /// One progress poll, for a call that does not block. Says whether anything moved.
    #[inline(always)]
    pub fn progress(&self, lane: usize) -> bool {
        let is_idle = self.skips_poll(&mut self.lane(lane));
        !is_idle && self.progress_fully(lane)
    }

    /// Counts a poll without making it, if it would find nothing and none of its periodic duties is due.
    #[inline(always)]
    pub(crate) fn skips_poll(&self, lane: &mut Lane) -> bool {
        let period = if self.spins() == 0 || self.is_threaded() { 4 } else { POLLS_PER_REPORT };
        let idle_polls = lane.idle_polls.wrapping_add(1);
        let skips =
            FastPath::IdlePoll.is_on() && idle_polls & (period - 1) != 0 && !self.is_checked() && lane.is_idle();
        if skips {
            lane.idle_polls = idle_polls;
            self.progress_thread.note_users_poll();
        }
        skips
    }

    #[inline(never)]
    pub(crate) fn progress_fully(&self, lane: usize) -> bool {
        let mut idle_polls = 0;
        let poll = |guard: &mut Lane| {
            let moved = guard.poll();
            idle_polls = guard.idle_polls;
            moved
        };
        if self.poll_lane_by(poll, lane, Runner::User) {
            self.be_fair(lane);
            return true;
        }
        // A loop of such calls is a wait too, and must not starve other lanes or other ranks.
        if DIAGNOSES && idle_polls.is_multiple_of(POLLS_PER_REPORT) && idle_polls > 0 {
            self.report_polling();
        }
        let period = if self.spins() == 0 { 4 } else { 1024 };
        if idle_polls.is_multiple_of(period) && !self.oversubscription.skip_yield() {
            self.oversubscription.yield_processor();
        }
        self.is_threaded() && idle_polls.is_multiple_of(4) && self.poll_all(Runner::User)
    }

    /// Polls everything once in a while. For a user's call that has got what it wanted on `lane`, and so has had no
    /// reason to look at other lanes and peers: a loop of such calls must not starve them. Hold no lock.
    #[inline]
    pub fn be_fair(&self, lane: usize) {
        let left = &self.fairness.0[lane % LANES].0;
        match left.load(Relaxed).checked_sub(1) {
            Some(fewer) => left.store(fewer, Relaxed),
            None => self.poll_fairly(lane),
        }
    }

    #[cold]
    fn report_polling(&self) {
        self.supervisor().polled_in_vain();
    }

    #[cold]
    fn poll_fairly(&self, busy_lane: usize) {
        let mut period = FAIRNESS_PERIOD;
        for lane in self.lanes() {
            if self.poll_lane_by(Lane::poll_thoroughly, lane, Runner::User) && lane != busy_lane {
                period = FAIRNESS_PERIOD_IF_NEEDED;
            }
        }
        self.fairness.0[busy_lane].0.store(period, Relaxed);
    }

    /// Moves all that can move now, for a caller that waits for something outside the engine.
    pub fn keep_up(&self) {
        while self.poll_all(Runner::User) {}
    }

    /// How often it is worth polling for a message before doing anything slower.
    #[inline]
    pub fn spins(&self) -> u32 {
        self.oversubscription.spins()
    }

    /// How long a rank that is in MPI may take to get round to something, several times over.
    pub fn patience(&self) -> Duration {
        self.oversubscription.patience()
    }

    /// Lets the other threads on this processor have a turn, if any want one and will give it back. Says whether it did.
    #[inline]
    pub fn give_way(&self) -> bool {
        let is_worthwhile = self.spins() == 0 && self.oversubscription.is_yielding_worthwhile();
        if is_worthwhile {
            self.host().while_paused(|| self.oversubscription.yield_processor());
        }
        is_worthwhile
    }

    /// Wakes this process's other threads, after something that one of them may be waiting for.
    #[inline]
    pub(crate) fn notify(&self) {
        if self.is_threaded() {
            self.host().wakeup().notify_unfenced();
        }
    }

    /// Polls every lane once, and says whether anything moved.
    pub fn poll_once(&self) -> bool {
        self.poll_all(Runner::User)
    }

    pub(crate) fn poll_all(&self, runner: Runner) -> bool {
        self.lanes().fold(false, |moved, lane| moved | self.poll_lane(lane, runner))
    }

    /// Goes to sleep in two calls, so that the caller looks for frames once more between them.
    pub(crate) fn sleep(&self, backoff: &mut Backoff, runner: Runner) {
        let wakeup = self.host().wakeup();
        if let Some(wait_token) = backoff.wait_token.take() {
            if backoff.last_token.replace(wait_token) != Some(wait_token) {
                backoff.sleeps = 0;
            }
            self.host().while_paused(|| wakeup.wait(wait_token, SLEEPS[backoff.sleeps.min(1)]));
            backoff.sleeps += 1;
            return;
        }
        for lane in self.lanes() {
            let mut guard = self.lane(lane);
            if guard.ask_to_be_woken() {
                backoff.sleeps = 0;
            }
            let Some(networks) = guard.transports.before_sleep() else { return };
            for network in networks {
                backoff.wait_token.get_or_insert_with(|| wakeup.prepare_wait());
                self.watch_network(network);
            }
        }
        backoff.wait_token.get_or_insert_with(|| wakeup.prepare_wait());
        if self.poll_all(runner) {
            *backoff = Backoff::default();
        }
    }

    #[inline(always)]
    fn poll_lane(&self, lane: usize, runner: Runner) -> bool {
        self.poll_lane_by(
            #[inline(always)]
            |guard| guard.poll(),
            lane,
            runner,
        )
    }

    #[inline(always)]
    fn poll_lane_by(&self, poll: impl FnOnce(&mut Lane) -> bool, lane: usize, runner: Runner) -> bool {
        let mut guard = self.lane(lane);
        let mut moved = poll(&mut guard);
        if runner == Runner::User {
            self.progress_thread.note_users_poll();
        }
        if self.is_checked() || guard.inbox.has_failure_news {
            drop(guard);
            moved |= self.review_failures(lane);
            guard = self.lane(lane);
        }
        let (woken, has_backlog) = (guard.requests().woken.len(), guard.has_backlog());
        drop(guard);
        if has_backlog && runner == Runner::User {
            self.ensure_progress();
        }
        if woken > 0 {
            moved |= self.run_woken(lane, woken, runner);
        }
        match runner {
            _ if !moved => {}
            Runner::User => self.notify(),
            Runner::ProgressThread => self.host().wakeup().notify(),
        }
        moved
    }

    /// Returns when something has moved, or it is time to look at the condition again anyway.
    #[inline(never)]
    fn await_progress(&self, lane: usize, awaited: Awaited, backoff: &mut Option<Backoff>) {
        if self.poll_lane(lane, Runner::User) {
            *backoff = None;
            return self.be_fair(lane);
        }
        let backoff = backoff.get_or_insert_default();
        if backoff.polls < self.spins() {
            backoff.polls += 1;
        } else {
            self.back_off(lane, awaited, backoff);
        }
    }

    #[inline(never)]
    fn back_off(&self, lane: usize, awaited: Awaited, backoff: &mut Backoff) {
        let now = Instant::now();
        let waited = now - *backoff.since.get_or_insert(now);
        if waited >= self.watch_after {
            backoff.watch.get_or_insert_with(|| self.supervisor().watch(now - waited)).still_waiting(awaited, now);
        }
        let spinning = waited < SPIN_TIME && self.spins() > 0;
        if (self.is_threaded() && self.poll_all(Runner::User)) || (waited > SPIN_TIME && self.lane(lane).take_over()) {
            *backoff = Backoff::default();
            self.notify();
        } else if spinning {
            backoff.polls = SPINS - 64;
            std::hint::spin_loop();
        } else if self.spins() > 0
            && backoff.wait_token.is_none()
            && self.lane(lane).transports.shm.as_mut().is_some_and(Shm::fault_in_some)
        {
            backoff.polls = SPINS - 1;
        } else if waited > self.oversubscription.yield_time()
            || backoff.sleeps > 0
            || backoff.wait_token.is_some()
            || self.oversubscription.skip_yield()
        {
            self.sleep(backoff, Runner::User);
        } else if waited > BRIEF_SPIN || !self.lane(lane).awaits_running_rank() {
            self.host().while_paused(|| self.oversubscription.yield_processor());
            self.lane(lane).transports.shm.iter().for_each(Shm::prefetch_next);
        }
    }

    /// Has a thread wake this process once the network has frames, since no system call waits for a futex and a socket.
    fn watch_network(&self, network: BorrowedFd) {
        let mut watcher = self.network_watcher.lock().unwrap();
        let (watcher, watched) = watcher.get_or_insert_with(|| {
            let watched = Arc::new(EventSet::new().expect("a spare descriptor"));
            let (networks, supervisor) = (watched.clone(), self.weak_supervisor().clone());
            let watcher = Worker::start("ferry-network", move |stop| {
                thread::park();
                while stop.await_input(&networks)
                    && let Some(supervisor) = supervisor.upgrade()
                {
                    supervisor.engine().host().wakeup().notify();
                    drop(supervisor);
                    thread::park();
                }
            });
            (watcher.expect("a thread to watch the network"), watched)
        });
        watched.add(network);
        watcher.unpark();
    }
}
