//! A rank's part in the diagnosis of hangs.
//!
//! Once nothing has moved for half a second it tells the launcher what it waits for, and tells it again when the lull
//! ends. When ranks seem stuck, the launcher calls the roll. A rank answers only after it has polled again and found its
//! condition still false, so whatever another rank did to shared memory before it fell silent has been seen by then.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use ferry_boot::inspection::Sign;

use super::{Awaited, DIAGNOSES, Profiler};
use crate::Process;

const LONG: Duration = Duration::from_millis(500);
/// A little less than a nap.
const BETWEEN_LOOKS: Duration = Duration::from_millis(200);
/// Going to sleep takes two turns of the wait loop, of which only one polls everything.
const LOOKS_BEFORE_ANSWER: u32 = 2;
/// Fruitless polls between two looks at a loop of tests.
const POLLS: u32 = 1024;
/// A loop that takes longer over that many polls is doing other work as well.
const TIGHT_LOOP: Duration = Duration::from_millis(250);
const BETWEEN_REMINDERS: Duration = Duration::from_secs(1);

/// Lasts as long as one thread's lull, and costs nothing until that is long or the rank is being profiled.
#[derive(Default)]
pub struct Vigil(Option<Box<Kept>>);

#[derive(Default)]
pub(super) struct Watchman {
    /// One thread at a time speaks for the rank.
    has_speaker: AtomicBool,
    polling: Mutex<Option<Polling>>,
}

struct Kept {
    process: Arc<Process>,
    since: Instant,
    next_look: Instant,
    activity: Option<u64>,
    has_told: bool,
    /// What it last told the launcher might wake it, and when to see whether that still holds.
    doubt: Option<(String, Instant)>,
    /// The roll call to answer, and the looks since it came.
    roll_call: Option<(u64, u32)>,
}

struct Polling {
    activity: Option<u64>,
    last_seen: Instant,
    next_word: Instant,
}

impl Vigil {
    /// Call this at each turn of a wait in which nothing has moved for `waited`.
    #[inline]
    pub fn keep(&mut self, process: &Process, awaited: Awaited, now: Instant, waited: Duration) {
        if (DIAGNOSES && waited >= LONG - BETWEEN_LOOKS) || process.tools.profiler.is_some() {
            self.0.get_or_insert_with(|| Kept::new(process, now - waited)).turn(awaited, now);
        }
    }
}

impl Process {
    /// A call that does not block has found nothing, for this many times in a row.
    #[inline]
    pub(crate) fn polled_in_vain(&self, polls: u32) {
        if DIAGNOSES && polls.is_multiple_of(POLLS) && polls > 0 {
            self.watch_polling();
        }
    }

    #[cold]
    fn watch_polling(&self) {
        let Ok(mut polling) = self.tools.watchman.polling.try_lock() else { return };
        let now = Instant::now();
        let Some(state) = polling.as_mut().filter(|state| now - state.last_seen < TIGHT_LOOP) else {
            return *polling = Some(Polling { activity: None, last_seen: now, next_word: now + LONG });
        };
        state.last_seen = now;
        if now < state.next_word || self.tools.watchman.has_speaker.load(Relaxed) {
            return;
        }
        let activity = self.activity();
        if activity.is_some() && activity == state.activity {
            self.job().signal(Sign::Waiting(self.survey(None).into()));
        }
        (state.activity, state.next_word) = (activity, now + BETWEEN_REMINDERS);
    }
}

impl Kept {
    #[cold]
    fn new(process: &Process, since: Instant) -> Box<Self> {
        let (process, next_look) = (process.this(), since + LONG - BETWEEN_LOOKS);
        Box::new(Self { process, since, next_look, activity: None, has_told: false, doubt: None, roll_call: None })
    }

    #[inline(never)]
    fn turn(&mut self, awaited: Awaited, now: Instant) {
        if now < self.next_look || !self.process.job().has_our_launcher() {
            return;
        }
        self.next_look = now + BETWEEN_LOOKS;
        // The helper, or another of the user's threads, may have moved things behind this one's back.
        let activity = self.process.activity();
        if std::mem::replace(&mut self.activity, activity) != activity || activity.is_none() {
            self.take_back();
        } else if self.has_told {
            if self.doubt.as_ref().is_some_and(|(_, review)| now >= *review) {
                self.review_doubt();
            }
            self.answer_roll_call();
        } else if !self.process.tools.watchman.has_speaker.swap(true, Relaxed) {
            let wait = self.process.survey(Some(awaited));
            (self.has_told, self.doubt) = (true, wait.doubt.clone().map(|doubt| (doubt, now + BETWEEN_REMINDERS)));
            self.process.job().signal(Sign::Waiting(wait.into()));
        }
    }

    /// Children exit and timers run out while a rank waits, and a signal's handler may start new ones.
    fn review_doubt(&mut self) {
        let doubt = self.process.doubt().map(String::from);
        if doubt.as_ref() != self.doubt.as_ref().map(|(told, _)| told) {
            self.process.job().signal(Sign::Doubt(doubt.clone()));
        }
        let review = Instant::now() + BETWEEN_REMINDERS.max(self.since.elapsed() / 8);
        self.doubt = doubt.map(|doubt| (doubt, review));
    }

    fn answer_roll_call(&mut self) {
        let earlier = self.roll_call.map(|(number, looks)| (number, looks + 1));
        self.roll_call = self.process.job().roll_call().map(|number| (number, 0)).or(earlier);
        if let Some((roll_call, _)) = self.roll_call.take_if(|(_, looks)| *looks >= LOOKS_BEFORE_ANSWER) {
            // A new doubt calls the roll off before the answer arrives.
            self.review_doubt();
            self.process.job().signal(Sign::StillWaiting { roll_call });
        }
    }

    fn take_back(&mut self) {
        self.roll_call = None;
        if std::mem::take(&mut self.has_told) {
            self.process.job().signal(Sign::Awake);
            self.process.tools.watchman.has_speaker.store(false, Relaxed);
        }
    }
}

impl Drop for Kept {
    #[inline(never)]
    fn drop(&mut self) {
        Profiler::add_waiting(self.since.elapsed());
        self.take_back();
    }
}
