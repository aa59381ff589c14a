//! Measures whether the two ends of a channel share a cache.
//!
//! The topology does not say so in a virtual machine, whose host may even move the cores. Where lines travel slowly, as
//! between sockets or chiplets, it pays to spend instructions on saving trips, and elsewhere it does not.

use std::ptr::NonNull;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::channel::CachePadded;

/// A line takes about half as long within a chiplet, and twice as long or more between two.
const FAR: Duration = Duration::from_nanos(60);
/// The frames between two measurements, at first and in the end.
const PERIODS: [u32; 2] = [4, 512];

/// Each end writes its own now and then, so that the other has a cache miss to time.
pub type Beacons = [CachePadded<AtomicU32>; 2];

pub struct Distance {
    pub is_far: bool,
    frames_left: u32,
    period: u32,
    beacons: NonNull<Beacons>,
    side: usize,
    seen: u32,
}

impl Distance {
    /// # Safety
    /// The beacons outlive this.
    pub unsafe fn new(beacons: NonNull<Beacons>, side: usize) -> Self {
        Self { is_far: true, frames_left: PERIODS[0], period: PERIODS[0], beacons, side, seen: 0 }
    }

    #[inline(always)]
    pub fn count_frame(&mut self) {
        self.frames_left -= 1;
        if self.frames_left == 0 {
            self.measure();
        }
    }

    #[cold]
    #[inline(never)]
    fn measure(&mut self) {
        // SAFETY: the contract of `new`.
        let [own, theirs] = [self.side, self.side ^ 1].map(|side| unsafe { &self.beacons.as_ref()[side].0 });
        let (idle, start) = (Instant::now(), Instant::now());
        let (signal, end) = (theirs.load(Relaxed), Instant::now());
        if std::mem::replace(&mut self.seen, signal) != signal {
            self.is_far = end - start > start - idle + FAR;
        }
        own.store(own.load(Relaxed).wrapping_add(1), Relaxed);
        self.period = PERIODS[1].min(2 * self.period);
        self.frames_left = self.period;
    }
}
