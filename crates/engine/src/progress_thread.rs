//! The progress thread, which drives the lanes while the user computes.
//!
//! It starts when an operation first outlives its call, and then wakes at intervals. It enters only if the user has not
//! polled since it last woke and is not in a wait, and leaves as soon as the user is back.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, Weak};
use std::thread;
use std::time::{Duration, Instant};

use ferry_system::{Stop, Worker, membarrier};

use crate::lane::Lane;
use crate::lock::Guard;
use crate::progress::Backoff;
use crate::{Engine, Runner, Supervisor};

/// The time between wake-ups, which doubles while they find that the user polls. It grows further only where so many ranks
/// share a processor that one turn of each takes longer.
const INTERVAL: std::ops::RangeInclusive<Duration> = Duration::from_millis(1)..=Duration::from_millis(16);
/// How long the thread polls for the next frame of a transfer before it sleeps.
const SPIN_TIME: Duration = Duration::from_micros(50);

#[derive(Default)]
pub struct ProgressThread {
    is_allowed: bool,
    /// Whether the thread will wake without being called.
    is_active: AtomicBool,
    user_has_polled: AtomicBool,
    /// Held by whichever thread other than the user's is inside the lanes.
    entry: Mutex<()>,
    worker: Mutex<Option<Worker>>,
}

impl ProgressThread {
    pub fn new(is_allowed: bool) -> Self {
        Self { is_allowed, ..Self::default() }
    }

    pub fn note_users_poll(&self) {
        if !self.user_has_polled.load(Relaxed) {
            self.user_has_polled.store(true, Relaxed);
        }
    }
}

impl Engine {
    /// Makes sure that what has been started advances even if the user stays out of MPI.
    pub fn ensure_progress(&self) {
        if !self.progress_thread.is_active.load(Relaxed) {
            self.activate_progress_thread();
        }
    }

    /// Sends the progress thread out of the lanes, and keeps it out.
    pub(crate) fn displace_progress_thread(&self) -> MutexGuard<'_, ()> {
        loop {
            if let Ok(entry) = self.progress_thread.entry.try_lock() {
                return entry;
            }
            self.progress_thread.note_users_poll();
            self.host().wakeup().notify();
            thread::yield_now();
        }
    }

    /// Lets a thread that is not the user's have all lanes to itself, or tells it why it cannot.
    pub(crate) fn seize_lanes(&self, work: impl FnOnce(Result<&mut [Guard<Lane>], String>)) {
        let _entry = self.displace_progress_thread();
        if !self.is_threaded() && membarrier::register().is_err() {
            return work(Err("its kernel refuses the membarrier system call".into()));
        }
        self.as_second_thread(|| work(Ok(&mut Vec::from_iter(self.lanes().map(|lane| self.lane(lane))))));
    }

    /// The next operation that needs the thread starts another.
    pub(crate) fn stop_progress_thread(&self) {
        let entry = self.displace_progress_thread();
        let worker = self.progress_thread.worker.lock().unwrap().take();
        worker.iter().for_each(Worker::request_stop);
        drop(entry);
        drop(worker);
        self.progress_thread.is_active.store(false, Relaxed);
    }

    #[cold]
    fn activate_progress_thread(&self) {
        self.progress_thread.is_active.store(true, Relaxed);
        let mut worker = self.progress_thread.worker.lock().unwrap();
        if worker.is_none() && self.progress_thread.is_allowed {
            // Registering is instant while the process has one thread, and takes milliseconds afterwards.
            if membarrier::register().is_err() {
                self.allow_threads();
            }
            let supervisor = self.weak_supervisor().clone();
            *worker = Worker::start("ferry-progress", move |stop| run(&supervisor, stop)).ok();
        }
        worker.iter().for_each(Worker::unpark);
    }

    /// Drives the lanes until the user is back or nothing is left to do.
    fn drive(&self) {
        let (mut backoff, mut last_moved) = (Backoff::default(), Instant::now());
        while !self.progress_thread.user_has_polled.load(Relaxed) {
            if self.poll_all(Runner::ProgressThread) {
                (backoff, last_moved) = (Backoff::default(), Instant::now());
            } else if last_moved.elapsed() < SPIN_TIME {
                std::hint::spin_loop();
            } else if self.deactivate_if_idle() {
                break;
            } else {
                self.sleep(&mut backoff, Runner::ProgressThread);
            }
        }
    }

    /// Shares the first lane's lock for the time of `work`. The caller holds [`ProgressThread::entry`].
    fn as_second_thread(&self, work: impl FnOnce()) {
        if !self.is_threaded() {
            self.first_lane.share(membarrier::fence_all_threads);
        }
        work();
        if !self.is_threaded() {
            // SAFETY: this thread is done, which leaves only the user's.
            unsafe { self.first_lane.make_private() };
        }
    }

    /// The flag is cleared before the lanes are examined, so that an operation which starts meanwhile sets it again.
    fn deactivate_if_idle(&self) -> bool {
        self.progress_thread.is_active.store(false, Relaxed);
        let is_needed = self.lanes().any(|lane| self.lane(lane).is_needed());
        if is_needed {
            self.progress_thread.is_active.store(true, Relaxed);
        }
        !is_needed
    }
}

fn run(supervisor: &Weak<dyn Supervisor>, stop: &Stop) {
    let mut interval = *INTERVAL.start();
    while stop.sleep(interval)
        && let Some(supervisor) = supervisor.upgrade()
    {
        let engine = supervisor.engine();
        if engine.progress_thread.user_has_polled.swap(false, Relaxed) || engine.host().is_paused() {
            interval = (2 * interval).min(engine.oversubscription.round().max(*INTERVAL.end()));
            continue;
        }
        let entry = engine.progress_thread.entry.lock().unwrap();
        if !stop.is_requested() {
            engine.as_second_thread(|| engine.drive());
        }
        drop(entry);
        interval = *INTERVAL.start();
        if !engine.progress_thread.is_active.load(Relaxed) {
            drop(supervisor);
            thread::park();
        }
    }
}
