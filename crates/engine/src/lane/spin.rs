//! How often a waiting rank looks at a channel.
//!
//! Each look takes the cache line away from a peer that may be about to answer on it. That costs more than a longer
//! pause where lines travel slowly, as between sockets or chiplets, and less where the cores share a cache.

use std::hint::spin_loop;
use std::time::{Duration, Instant};

/// No wait between cores that part a cache takes this long, unless the peer is busy and the pace does not matter.
const SLOW: Duration = Duration::from_nanos(170);

#[derive(Default)]
pub struct SpinPacer {
    is_slow: bool,
    /// One wait is timed whenever this wraps.
    waits: u8,
}

impl SpinPacer {
    /// Looks until `look` returns true, at most once more than `spins` times.
    #[inline(always)]
    pub fn spin(&mut self, spins: u32, mut look: impl FnMut() -> bool) {
        let (mut turn, mut start) = (0, None);
        while !look() && turn < spins {
            if turn == 0 {
                self.waits = self.waits.wrapping_add(1);
                start = (self.waits == 0).then(Instant::now);
            }
            turn += 1;
            spin_loop();
            if self.is_slow {
                spin_loop();
            }
        }
        if let Some(start) = start {
            self.is_slow = start.elapsed() > SLOW;
        }
    }
}
