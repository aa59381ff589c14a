//! What a process has learnt about who else wants its processor, and how it gives way to them.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use ferry_boot::Job;
use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

/// Looks at a channel, or polls, before a wait first reads the clock.
pub const SPINS: u32 = 128;
/// A yield that takes longer than this has let another thread run.
const CONTEXT_SWITCH: Duration = Duration::from_nanos(1500);
/// One that takes longer than this has lost a whole time slice to a thread that does not yield back.
const TIME_SLICE: Duration = Duration::from_millis(1);
/// Long waits that go straight to sleep after that.
const YIELDS_SKIPPED: u32 = 64;
/// A rank goes home at one yield in so many. One that mostly computes thus stays where the kernel has put it.
const HOMING: u32 = 64;

pub struct Sharing {
    /// Where ranks outnumber processors, this one's place among its host's, and their number.
    crowd: Option<(usize, usize)>,
    /// 0 while other threads are ready to run here.
    spins: AtomicU32,
    yields: AtomicU32,
    yields_to_skip: AtomicU32,
}

impl Sharing {
    pub fn new(job: &Job) -> Self {
        let crowd = job.local_index(job.rank()).filter(|_| job.is_crowded());
        let crowd = crowd.map(|place| (place as usize, job.local_size() as usize));
        let spins = if crowd.is_some() { 0 } else { SPINS };
        Self { crowd, spins: spins.into(), yields: 0.into(), yields_to_skip: 0.into() }
    }

    /// How often it is worth looking for a message before doing anything slower.
    #[inline(always)]
    pub fn spins(&self) -> u32 {
        self.spins.load(Relaxed)
    }

    pub fn is_yielding_worthwhile(&self) -> bool {
        self.yields_to_skip.load(Relaxed) == 0
    }

    /// Says whether this wait had better sleep than yield.
    pub fn skip_yield(&self) -> bool {
        let left = self.yields_to_skip.load(Relaxed).checked_sub(1);
        left.inspect(|&left| self.yields_to_skip.store(left, Relaxed)).is_some()
    }

    pub fn yield_processor(&self, now: Instant) {
        thread::yield_now();
        let away = now.elapsed();
        let yields = if away > TIME_SLICE { 1 } else { self.yields.load(Relaxed).wrapping_add(1) };
        self.yields.store(yields, Relaxed);
        if away > TIME_SLICE {
            self.yields_to_skip.store(YIELDS_SKIPPED, Relaxed);
        } else if let Some((place, ranks)) = self.crowd.filter(|_| yields.is_multiple_of(HOMING)) {
            let _ = go_home(place, ranks);
        }
        let contested = self.crowd.is_some() || (CONTEXT_SWITCH..TIME_SLICE).contains(&away);
        self.spins.store(if contested { 0 } else { SPINS }, Relaxed);
    }
}

/// Deals the ranks round the processors, and binds none. The kernel is slow to even out threads that only ever yield,
/// and each step of the job takes as long as the longest queue.
#[cold]
fn go_home(place: usize, ranks: usize) -> rustix::io::Result<()> {
    let allowed = sched_getaffinity(None)?;
    let count = allowed.count() as usize;
    let home = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).nth(place % count);
    let Some(home) = home.filter(|&home| ranks > count && home != sched_getcpu()) else { return Ok(()) };
    let mut only_home = CpuSet::new();
    only_home.set(home);
    sched_setaffinity(None, &only_home)?;
    sched_setaffinity(None, &allowed)
}
