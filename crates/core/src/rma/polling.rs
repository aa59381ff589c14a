//! Progress from the calls that need no message themselves.
//!
//! Programs wait for each other in loops of flushes, locks or `MPI_Win_sync`. Such a loop must advance the rank's other
//! communication, but a poll costs more than a put and its flush, so only one call in many makes one.

use std::cell::Cell;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use super::Window;

pub const CALLS_PER_POLL: u32 = 64;

/// How many more calls may skip the poll. It stays at 0 wherever a call has more to do than to count.
#[derive(Default)]
pub struct PollCountdown(AtomicU32);

thread_local! {
    /// Threads count apart, or they would contend for the window's cache line.
    static THREAD_CALLS: Cell<u32> = const { Cell::new(0) };
}

impl PollCountdown {
    /// Counts a call, unless the count has run out.
    #[inline]
    pub fn tick(&self) -> bool {
        let Some(left) = self.0.load(Relaxed).checked_sub(1) else { return false };
        self.0.store(left, Relaxed);
        true
    }
}

impl Window {
    pub(super) fn poll_now_and_then(&self) {
        if !self.calls_until_poll.tick() {
            self.poll_if_due();
        }
    }

    #[inline(never)]
    fn poll_if_due(&self) {
        let process = self.comm.process();
        let engine = process.engine();
        // Every call polls if others may be waiting for our handler, or if a death may end the epoch.
        if self.handler.is_some() || process.is_resilient() {
            engine.progress(self.comm.lane());
            return;
        } else if !engine.is_threaded() {
            self.calls_until_poll.0.store(CALLS_PER_POLL - 1, Relaxed);
        } else if THREAD_CALLS.replace((THREAD_CALLS.get() + 1) % CALLS_PER_POLL) > 0 {
            return;
        }
        self.poll_or_give_way();
    }

    /// So many calls take about as long as a context switch, so neither a wait nor a loop at work loses much.
    #[inline(never)]
    fn poll_or_give_way(&self) {
        let engine = self.comm.engine();
        if !engine.progress(self.comm.lane()) {
            engine.give_way();
        }
    }
}
