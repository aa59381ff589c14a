//! The watchdog, which tells the launcher of long waits.
//!
//! After half a second without progress, a rank sends the launcher its queue dump, and withdraws it on any progress.
//! Before the launcher declares a deadlock it asks every rank to confirm (a recheck). A rank confirms only after
//! polling again in vain, so it has seen whatever another rank wrote to shared memory before that one blocked.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use ferry_boot::inspection::RankReport;
use ferry_engine::{Awaited, Watch};
use ferry_system::wakeups::Depth;
use ferry_transport::Peer;

use super::queue_dump::doubt;
use super::{Communicators, Inspection};
use crate::Process;
use crate::tools::Profiler;

/// How often a wait is checked for progress. A little less than a blocked thread sleeps at a time.
const CHECK_INTERVAL: Duration = Duration::from_millis(200);
/// When a wait is first checked. It is reported at the next check, if nothing has moved in between.
pub const LONG_WAIT: Duration = Duration::from_millis(300);
/// The wait loop runs twice between sleeps, and only one of the two passes polls every transport.
const CHECKS_BEFORE_ANSWER: u32 = 2;
/// A loop of tests that takes longer than this over a thousand polls is doing other work as well.
const TIGHT_LOOP: Duration = Duration::from_millis(250);
const REPORT_INTERVAL: Duration = Duration::from_secs(1);

pub struct Watchdog {
    process: Arc<Process>,
    communicators: Communicators,
    /// Only one waiting thread at a time reports for the rank.
    is_reporting: AtomicBool,
    polling: Mutex<Option<PollingLoop>>,
    waiters: Mutex<Waiters>,
}

/// The threads that have waited long.
#[derive(Default)]
struct Waiters {
    /// For each one's id, how often it has found that nothing has moved.
    checks: BTreeMap<u32, u32>,
    /// How often one has come or gone.
    changes: u64,
}

/// Lasts as long as one thread's wait goes without progress.
struct LongWait {
    watchdog: Arc<Watchdog>,
    since: Instant,
    next_check: Instant,
    activity: Option<u64>,
    is_reported: bool,
    /// The possible wake-up source that the launcher was last told of, and when to check it again.
    doubt: Option<(String, Instant)>,
    /// The launcher's recheck to answer, and the waiters' checks when it came.
    recheck: Option<(u64, BTreeMap<u32, u32>)>,
    /// Its thread's id, once that is among the waiters.
    thread: Option<u32>,
    /// For a profile: whom it waits for, once that has been looked up.
    peer: Option<Option<Peer>>,
}

struct PollingLoop {
    activity: Option<u64>,
    last_seen: Instant,
    next_report: Instant,
}

impl Watchdog {
    pub fn new(process: Arc<Process>, communicators: Communicators) -> Self {
        Self {
            process,
            communicators,
            is_reporting: false.into(),
            polling: Mutex::default(),
            waiters: Mutex::default(),
        }
    }

    pub fn inspect(&self) -> Inspection<'_> {
        Inspection::new(&self.process, self.communicators)
    }

    pub fn watch(self: &Arc<Self>, since: Instant) -> Box<dyn Watch> {
        let (watchdog, next_check) = (self.clone(), since + self.at_hosts_pace(LONG_WAIT));
        let (activity, is_reported, doubt, recheck, thread, peer) = Default::default();
        Box::new(LongWait { watchdog, since, next_check, activity, is_reported, doubt, recheck, thread, peer })
    }

    /// Called each time that a loop of `MPI_Test` or the like has found nothing for about a thousand polls.
    pub fn watch_polling(&self) {
        let Ok(mut polling) = self.polling.try_lock() else { return };
        let now = Instant::now();
        let Some(state) = polling.as_mut().filter(|state| now - state.last_seen < TIGHT_LOOP) else {
            let next_report = now + LONG_WAIT + CHECK_INTERVAL;
            return *polling = Some(PollingLoop { activity: None, last_seen: now, next_report });
        };
        state.last_seen = now;
        if now < state.next_report || self.is_reporting.load(Relaxed) {
            return;
        }
        self.process.relent_if_asked();
        let activity = self.process.engine().activity();
        if activity.is_some() && activity == state.activity {
            self.report(RankReport::Waiting(self.inspect().queue_dump(None, &[]).into()));
        }
        (state.activity, state.next_report) = (activity, now + REPORT_INTERVAL);
    }

    /// Where hundreds of ranks share a processor, every wait is long, and reports of them would slow the job further.
    fn at_hosts_pace(&self, interval: Duration) -> Duration {
        interval.max(self.process.engine().patience())
    }

    /// Counts a thread's check. Returns a number that changes with all that the rank does.
    fn note_check(&self, thread: u32) -> Option<u64> {
        let mut waiters = self.waiters.lock().unwrap();
        let checks = waiters.checks.entry(thread).or_default();
        *checks += 1;
        waiters.changes += u64::from(*checks == 1);
        self.process.engine().activity().map(|activity| activity.wrapping_add(waiters.changes))
    }

    fn waiters(&self) -> Vec<u32> {
        self.waiters.lock().unwrap().checks.keys().copied().collect()
    }

    fn report(&self, report: RankReport) {
        self.process.job().report(report);
    }
}

impl Watch for LongWait {
    fn still_waiting(&mut self, awaited: Awaited, now: Instant) {
        if let (None, Awaited::Request(request)) = (self.peer, awaited) {
            self.peer = Some(self.watchdog.process.engine().peer_of(request));
        }
        if now < self.next_check || !self.watchdog.process.job().has_our_launcher() {
            return;
        }
        self.next_check = now + self.watchdog.at_hosts_pace(CHECK_INTERVAL);
        self.watchdog.process.relent_if_asked();
        // The progress thread, or another of the user's, may have moved things that this one has not seen.
        let thread = *self.thread.get_or_insert_with(|| rustix::thread::gettid().as_raw_pid() as u32);
        let activity = self.watchdog.note_check(thread);
        if std::mem::replace(&mut self.activity, activity) != activity || activity.is_none() {
            self.withdraw_report();
        } else if self.is_reported {
            if self.doubt.as_ref().is_some_and(|(_, review)| now >= *review) {
                self.review_doubt();
            }
            self.answer_recheck();
        } else if !self.watchdog.is_reporting.swap(true, Relaxed) {
            let wait = self.watchdog.inspect().queue_dump(Some(awaited), &self.watchdog.waiters());
            (self.is_reported, self.doubt) = (true, wait.doubt.clone().map(|doubt| (doubt, now + REPORT_INTERVAL)));
            self.watchdog.report(RankReport::Waiting(wait.into()));
        }
    }
}

impl LongWait {
    /// Tells the launcher if the wake-up source has changed: children exit, timers expire, and handlers start new ones.
    fn review_doubt(&mut self) {
        let doubt = doubt(&self.watchdog.process, Depth::Orphans, &self.watchdog.waiters()).map(String::from);
        if doubt.as_ref() != self.doubt.as_ref().map(|(told, _)| told) {
            self.watchdog.report(RankReport::Doubt(doubt.clone()));
        }
        let review = Instant::now() + REPORT_INTERVAL.max(self.since.elapsed() / 8);
        self.doubt = doubt.map(|doubt| (doubt, review));
    }

    fn answer_recheck(&mut self) {
        let checks = self.watchdog.waiters.lock().unwrap().checks.clone();
        self.recheck =
            self.watchdog.process.job().recheck().map(|number| (number, checks.clone())).or(self.recheck.take());
        let has_polled = |(thread, before): (&u32, &u32)| checks.get(thread) >= Some(&(before + CHECKS_BEFORE_ANSWER));
        if let Some((recheck, _)) = self.recheck.take_if(|(_, before)| before.iter().all(has_polled)) {
            // A new wake-up source must reach the launcher before the answer, since it rules out a deadlock.
            self.review_doubt();
            // A thread may have woken another, and left MPI or gone to sleep, while the others were looked at.
            if self.thread.and_then(|thread| self.watchdog.note_check(thread)) != self.activity {
                return self.withdraw_report();
            }
            self.watchdog.report(RankReport::StillWaiting { recheck });
        }
    }

    fn withdraw_report(&mut self) {
        self.recheck = None;
        if std::mem::take(&mut self.is_reported) {
            self.watchdog.report(RankReport::Awake);
            self.watchdog.is_reporting.store(false, Relaxed);
        }
    }
}

impl Drop for LongWait {
    fn drop(&mut self) {
        Profiler::add_waiting(self.since.elapsed(), self.peer.flatten());
        if self.is_reported {
            self.watchdog.process.relent_if_asked();
        }
        if let Some(thread) = self.thread {
            let mut waiters = self.watchdog.waiters.lock().unwrap();
            waiters.checks.remove(&thread);
            waiters.changes += 1;
        }
        self.withdraw_report();
    }
}
