//! Oversubscription: whether other threads want this rank's processor, and how it gives way to them.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use ferry_system::{sched, topology};

/// Polls before a wait first reads the clock.
pub const SPINS: u32 = 128;
/// A yield that takes longer than this has let another thread run.
const CONTEXT_SWITCH: Duration = Duration::from_nanos(1500);
/// One that takes longer than this has lost a whole time slice to a thread that does not yield back.
const TIME_SLICE: Duration = Duration::from_millis(1);
/// Unless many ranks share the processor. Each of those may take this long for its turn in a collective.
const TURN: Duration = Duration::from_micros(400);
/// After such a yield, this many are skipped: a wait sleeps instead, and a loop of tests polls on.
const YIELDS_SKIPPED: u32 = 64;
/// A rank moves to its own processor at one yield in so many. One that mostly computes stays where the kernel has put it.
const MIGRATION_PERIOD: u32 = 64;
/// Where ranks are known to outnumber processors, one yield in so many is timed. A clock is slow to read after a switch.
const TIMING_PERIOD: u32 = 8;

pub struct Oversubscription {
    /// Where ranks outnumber processors, this one's place among its host's, and their number.
    place_among_ranks: Option<(usize, usize)>,
    /// The longest that a yield takes if all other threads yield too.
    round: Duration,
    /// The polls before a wait backs off: 0 while other threads are ready to run here.
    spins: AtomicU32,
    yields: AtomicU32,
    yields_to_skip: AtomicU32,
}

impl Oversubscription {
    pub fn new(place_among_ranks: Option<(usize, usize)>) -> Self {
        let spins = if place_among_ranks.is_some() { 0 } else { SPINS };
        let ranks_per_cpu = |(_, ranks)| Some(ranks / topology::affinity(None).ok()?.len());
        let round = TIME_SLICE.max(TURN * place_among_ranks.and_then(ranks_per_cpu).unwrap_or(1) as u32);
        Self { place_among_ranks, round, spins: spins.into(), yields: 0.into(), yields_to_skip: 0.into() }
    }

    #[inline]
    pub fn spins(&self) -> u32 {
        self.spins.load(Relaxed)
    }

    /// How long a wait yields before it sleeps. Waking a rank costs more than several turns on the processor do.
    pub fn yield_time(&self) -> Duration {
        if self.place_among_ranks.is_some() { 2 * self.round } else { self.round }
    }

    pub fn round(&self) -> Duration {
        self.round
    }

    pub fn patience(&self) -> Duration {
        8 * self.round
    }

    pub fn is_yielding_worthwhile(&self) -> bool {
        self.yields_to_skip.load(Relaxed) == 0
    }

    /// Counts a yield that is due, and says whether it had better be skipped.
    pub fn skip_yield(&self) -> bool {
        let Some(left) = self.yields_to_skip.load(Relaxed).checked_sub(1) else { return false };
        self.yields_to_skip.store(left, Relaxed);
        true
    }

    #[inline]
    pub fn yield_processor(&self) {
        let yields = self.yields.load(Relaxed).wrapping_add(1);
        self.yields.store(yields, Relaxed);
        if self.place_among_ranks.is_none() || yields.is_multiple_of(TIMING_PERIOD) {
            return self.yield_and_learn(yields);
        }
        thread::yield_now();
    }

    #[inline(never)]
    fn yield_and_learn(&self, yields: u32) {
        let start = Instant::now();
        thread::yield_now();
        let away = start.elapsed();
        if away > self.round {
            // The next yield is timed too.
            self.yields.store(TIMING_PERIOD - 1, Relaxed);
            self.yields_to_skip.store(YIELDS_SKIPPED, Relaxed);
        } else if let Some((place, ranks)) = self.place_among_ranks.filter(|_| yields.is_multiple_of(MIGRATION_PERIOD))
        {
            let _ = sched::migrate_round_robin(place, ranks);
        }
        let contested = self.place_among_ranks.is_some() || (CONTEXT_SWITCH..self.round).contains(&away);
        self.spins.store(if contested { 0 } else { SPINS }, Relaxed);
    }
}
