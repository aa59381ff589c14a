//! The monotonic clock, read in about half the usual time.
//!
//! This reads the processor's cycle counter, and extrapolates from a reading of the real clock that is less than a
//! millisecond old.

use std::cell::Cell;
use std::sync::LazyLock;

use rustix::time::{ClockId, clock_gettime};

/// How far a reading is extrapolated, in cycles.
const REACH: u64 = 1 << 20;
/// The counter's rate is taken over at least so many cycles, which makes it good to a few parts in 100,000.
const BASELINE: u64 = 1 << 22;
/// A reading that has taken more cycles than this was interrupted, and says nothing about the counter.
const LONGEST_READING: u64 = 500;

#[derive(Clone, Copy)]
struct Reading {
    cycles: u64,
    seconds: f64,
}

struct Extrapolation {
    latest: Cell<Reading>,
    /// [`REACH`], or 0 while there is nothing to extrapolate from.
    reach: Cell<u64>,
    seconds_per_cycle: Cell<f64>,
    baseline_start: Cell<Option<Reading>>,
    last_answer: Cell<f64>,
}

thread_local! {
    static CLOCK: Extrapolation = const {
        let latest = Cell::new(Reading { cycles: 0, seconds: 0.0 });
        Extrapolation { latest, reach: Cell::new(0), seconds_per_cycle: Cell::new(0.0), baseline_start: Cell::new(None), last_answer: Cell::new(0.0) }
    };
}

/// Seconds since about the first call. A thread never sees them decrease.
#[inline]
pub fn seconds() -> f64 {
    CLOCK.with(|clock| {
        let (latest, now) = (clock.latest.get(), cycles());
        clock.last_answer.set(match now.wrapping_sub(latest.cycles) {
            elapsed if elapsed < clock.reach.get() => {
                latest.seconds + elapsed as i64 as f64 * clock.seconds_per_cycle.get()
            }
            _ => clock.read(now),
        });
        clock.last_answer.get()
    })
}

impl Extrapolation {
    #[inline(never)]
    fn read(&self, before: u64) -> f64 {
        /// Counting from the first call keeps nanoseconds within a double's precision.
        static FIRST_SECOND: LazyLock<i64> = LazyLock::new(|| clock_gettime(ClockId::Monotonic).tv_sec);
        let (first, now, after) = (*FIRST_SECOND, clock_gettime(ClockId::Monotonic), cycles());
        let now = Reading { cycles: after, seconds: (now.tv_sec - first) as f64 + now.tv_nsec as f64 * 1e-9 };
        let is_sharp = (1..LONGEST_READING).contains(&after.wrapping_sub(before));
        if is_sharp {
            self.calibrate(now);
        }
        self.reach.set(if is_sharp && self.seconds_per_cycle.get() > 0.0 { REACH } else { 0 });
        self.latest.set(Reading { seconds: now.seconds.max(self.last_answer.get()), ..now });
        self.latest.get().seconds
    }

    /// A counter that jumps, as in a suspend or a migration, gives a rate that no processor has, and none is used.
    fn calibrate(&self, now: Reading) {
        let start = self.baseline_start.get().unwrap_or(now);
        let cycles = now.cycles.wrapping_sub(start.cycles);
        if cycles >= BASELINE {
            let (rate, earlier) = ((now.seconds - start.seconds) / cycles as f64, self.seconds_per_cycle.get());
            let is_steady = (1e-10..1e-8).contains(&rate) && (earlier == 0.0 || (rate / earlier - 1.0).abs() < 1e-3);
            self.seconds_per_cycle.set(if is_steady { rate } else { 0.0 });
        }
        self.baseline_start.set(Some(if cycles >= BASELINE { now } else { start }));
    }
}

/// Always 0 on other processors, where every call then reads the real clock.
#[inline]
fn cycles() -> u64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every such processor has both. Without the fence, the time could be from before the end of an earlier wait.
    return unsafe {
        std::arch::x86_64::_mm_lfence();
        std::arch::x86_64::_rdtsc()
    };
    #[cfg(not(target_arch = "x86_64"))]
    0
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::*;

    #[test]
    fn never_decreases_and_stays_within_a_microsecond_of_the_real_clock() {
        let (start, first, lag) = (Instant::now(), seconds(), Instant::now());
        let mut last = first;
        while last < first + 0.05 {
            let (least, now, most) = (lag.elapsed().as_secs_f64(), seconds(), start.elapsed().as_secs_f64());
            assert!(now >= last && (least - 1e-6..most + 1e-6).contains(&(now - first)), "{least} {now} {most}");
            last = now;
        }
    }
}
