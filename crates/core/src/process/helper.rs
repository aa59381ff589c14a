//! The thread that drives the engines while the user computes.
//!
//! It starts when an operation first outlives its call, and then looks in now and again. It enters only when the user
//! has not polled since its last look, and leaves as soon as the user is back.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, Weak};
use std::thread;
use std::time::{Duration, Instant};

use ferry_transport::{Stop, Worker};
use rustix::thread::{MembarrierCommand, membarrier};

use super::wait::Lull;
use super::{Process, Runner};
use crate::engine::Engine;

/// The time between looks, which doubles while they find the user at work.
const INTERVAL: std::ops::RangeInclusive<Duration> = Duration::from_millis(1)..=Duration::from_millis(16);
/// How long the helper polls for the next frame of a transfer before it sleeps.
const SPIN_TIME: Duration = Duration::from_micros(50);

#[derive(Default)]
pub struct Helper {
    /// Whether the helper will look in without being called.
    on_duty: AtomicBool,
    visited: AtomicBool,
    /// Held while the helper is inside the engines.
    turn: Mutex<()>,
    is_dismissed: AtomicBool,
    thread: Mutex<Option<Worker>>,
}

impl Helper {
    #[inline(always)]
    pub fn note_visit(&self) {
        if !self.visited.load(Relaxed) {
            self.visited.store(true, Relaxed);
        }
    }

    pub fn dismiss(&self) {
        self.is_dismissed.store(true, Relaxed);
    }
}

impl Process {
    /// Makes sure that an operation advances even if the user stays out of MPI. Call it after releasing the engine.
    #[inline(always)]
    pub(crate) fn attend(&self) {
        if !self.helper.on_duty.load(Relaxed) {
            self.call_helper();
        }
    }

    /// Sends the helper out of the engines, and keeps it out.
    pub(super) fn displace_helper(&self) -> MutexGuard<'_, ()> {
        loop {
            if let Ok(turn) = self.helper.turn.try_lock() {
                return turn;
            }
            self.helper.note_visit();
            self.host.bell().ring();
            thread::yield_now();
        }
    }

    /// Lets a thread that is not the user's have the first engine to itself, or tells it why it cannot.
    pub(crate) fn seize_engine(&self, work: impl FnOnce(Result<&mut Engine, String>)) {
        let _turn = self.displace_helper();
        if !self.is_threaded() && membarrier(MembarrierCommand::RegisterPrivateExpedited).is_err() {
            return work(Err("its kernel refuses the membarrier system call".into()));
        }
        self.as_second_thread(|| work(Ok(&mut self.engine(0))));
    }

    #[cold]
    fn call_helper(&self) {
        self.helper.on_duty.store(true, Relaxed);
        let mut thread = self.helper.thread.lock().unwrap();
        if thread.is_none() && !self.helper.is_dismissed.load(Relaxed) {
            // Registering is instant while the process has one thread, and takes milliseconds afterwards.
            if membarrier(MembarrierCommand::RegisterPrivateExpedited).is_err() {
                self.allow_threads();
            }
            let process = self.this.clone();
            *thread = Worker::start("ferry-progress", move |stop| serve(&process, stop)).ok();
        }
        thread.iter().for_each(Worker::unpark);
    }

    /// The next operation that needs a helper starts another.
    pub(super) fn stop_helper(&self) {
        let turn = self.displace_helper();
        let thread = self.helper.thread.lock().unwrap().take();
        thread.iter().for_each(Worker::request_stop);
        drop(turn);
        drop(thread);
        self.helper.on_duty.store(false, Relaxed);
    }

    /// Drives the engines until the user is back or nothing is left to do.
    fn stand_in(&self, stop: &Stop) {
        let _turn = self.helper.turn.lock().unwrap();
        if !stop.is_requested() {
            self.as_second_thread(|| self.drive());
        }
    }

    fn drive(&self) {
        let (mut lull, mut last_moved) = (Lull::default(), Instant::now());
        while !self.helper.visited.load(Relaxed) {
            if self.poll_all(Runner::Helper) {
                (lull, last_moved) = (Lull::default(), Instant::now());
            } else if last_moved.elapsed() < SPIN_TIME {
                std::hint::spin_loop();
            } else if self.go_off_duty() {
                break;
            } else {
                self.doze(&mut lull, Runner::Helper);
            }
        }
    }

    /// The caller has the helper's turn.
    fn as_second_thread(&self, work: impl FnOnce()) {
        if !self.is_threaded() {
            self.first_lane.share(|| membarrier(MembarrierCommand::PrivateExpedited).expect("it is registered"));
        }
        work();
        if !self.is_threaded() {
            // SAFETY: we leave the engine to the user's thread.
            unsafe { self.first_lane.make_private() };
        }
    }

    /// The flag falls first: an operation that starts later than our look at its engine then calls us back.
    fn go_off_duty(&self) -> bool {
        self.helper.on_duty.store(false, Relaxed);
        let needed = self.lanes().any(|lane| self.engine(lane).is_needed());
        if needed {
            self.helper.on_duty.store(true, Relaxed);
        }
        !needed
    }
}

fn serve(process: &Weak<Process>, stop: &Stop) {
    let mut interval = *INTERVAL.start();
    while stop.sleep(interval) {
        let Some(process) = process.upgrade() else { return };
        if process.helper.visited.swap(false, Relaxed) {
            interval = (2 * interval).min(*INTERVAL.end());
            continue;
        }
        process.stand_in(stop);
        interval = *INTERVAL.start();
        if !process.helper.on_duty.load(Relaxed) {
            drop(process);
            thread::park();
        }
    }
}
