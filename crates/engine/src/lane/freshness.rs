//! Learns whether messages in the host's heap are worth reading in place.
//!
//! They are if the data has not changed since the last time, and so is still in the reader's cache. Otherwise the sender's
//! program must win every line back from the reader before it can write there again, and that costs more than two copies
//! do. So the reader times a few loads, and the sender sends no references for a while if those keep missing.

use std::hint::black_box;
use std::time::{Duration, Instant};

use ferry_params::FastPath;

use super::rendezvous::PAGE;

/// Chains of loads, each of which waits for the one before, as places in 16ths of the message. Their order defeats the
/// prefetchers. One chain that hits is enough, since a few lines may have been evicted.
const CHAINS: [[usize; 5]; 3] = [[10, 1, 13, 7, 4], [5, 14, 2, 11, 8], [12, 3, 15, 6, 9]];
/// A load takes about 4 ns from a core's own cache, 12 ns from the shared one, and 25 ns or more from another core's.
const SLOWEST_HIT: Duration = Duration::from_nanos(20);
/// After a hit, so many reads go without a probe.
const UNPROBED_READS: u8 = 3;

/// The first read of any buffer misses, so a miss counts for little, and for more if that very buffer has missed before.
const REPEATED_MISS: u8 = 16;
const MOST_MISSES: u8 = 2 * REPEATED_MISS;
/// How many messages then go without a reference. It doubles each time.
const PAUSES: [u16; 2] = [256, 4096];
/// Longer messages leave the caches before the program writes them again.
const LONGEST_CACHED: usize = 16 << 20;

#[derive(Default)]
pub struct Freshness {
    /// The sender's, by the logarithm of the length.
    records: [Record; LONGEST_CACHED.ilog2() as usize],
    /// The reader's.
    reads_until_probe: u8,
    probes: u8,
}

#[derive(Default)]
struct Record {
    /// The address of the first buffer that has missed since the last hit.
    watched: Option<usize>,
    misses: u8,
    pause: u16,
    to_skip: u16,
}

/// What the receiver says of a read in place.
#[derive(Clone, Copy, PartialEq)]
pub enum Probe {
    Hit = 1,
    Miss,
}

impl Freshness {
    /// Says whether this message should go by reference.
    pub fn sends_by_reference(&mut self, len: usize) -> bool {
        let Some(record) = self.of(len).filter(|record| record.to_skip > 0) else { return true };
        record.to_skip -= 1;
        false
    }

    /// Call this before the bytes are read.
    pub fn probe(&mut self, bytes: &[u8]) -> Option<Probe> {
        if !FastPath::Freshness.is_on() {
            return None;
        } else if let Some(fewer) = self.reads_until_probe.checked_sub(1) {
            self.reads_until_probe = fewer;
            return None;
        }
        self.probes = self.probes.wrapping_add(1);
        let detour = PAGE / 2 + usize::from(self.probes % 13) * 64;
        let is_hit = CHAINS.iter().any(|chain| are_cached(bytes, chain.map(|place| bytes.len() / 16 * place), detour));
        self.reads_until_probe = if is_hit { UNPROBED_READS } else { 0 };
        Some(if is_hit { Probe::Hit } else { Probe::Miss })
    }

    pub fn note(&mut self, address: usize, len: usize, probe: Probe) {
        let Some(record) = self.of(len).filter(|record| record.to_skip == 0) else { return };
        record.misses += if record.watched == Some(address) { REPEATED_MISS } else { 1 };
        record.watched.get_or_insert(address);
        if probe == Probe::Hit {
            *record = Record::default();
        } else if record.misses >= MOST_MISSES {
            let pause = (2 * record.pause).clamp(PAUSES[0], PAUSES[1]);
            *record = Record { pause, to_skip: pause, ..Record::default() };
        }
    }

    fn of(&mut self, len: usize) -> Option<&mut Record> {
        self.records.get_mut(len.checked_ilog2()? as usize)
    }
}

impl Probe {
    pub fn from_word(word: u64) -> Option<Self> {
        [Self::Hit, Self::Miss].into_iter().find(|&probe| probe as u64 == word)
    }
}

fn are_cached<const LOADS: usize>(bytes: &[u8], places: [usize; LOADS], detour: usize) -> bool {
    let (zero, load) = (black_box(0), |at: usize| bytes.get(at).copied().unwrap_or(0));
    // Another line of each page first, so that no miss in the TLB is timed. A prefetcher would learn a fixed one.
    let base = bytes.as_ptr().addr();
    black_box(places.map(|at| load(((base + at) ^ detour).wrapping_sub(base))));
    let (idle, start) = (Instant::now(), Instant::now());
    black_box(places.into_iter().fold(0, |last, at| load(at + usize::from(last & zero))));
    start.elapsed() < start - idle + SLOWEST_HIT * LOADS as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fresh_data_is_seldom_read_in_place_and_unchanged_data_soon_is_again() {
        let mut freshness = Freshness::default();
        let mut offered = |probe, messages, buffers: usize| {
            let mut send =
                |at| freshness.sends_by_reference(50_000).then(|| freshness.note(at, 50_000, probe)).is_some();
            (0..messages).filter(|message: &usize| send(message % buffers)).count()
        };
        assert!(offered(Probe::Miss, 10_000, 1) < 30);
        assert!(offered(Probe::Miss, 10_000, 10_000) < 130);
        assert!(offered(Probe::Hit, 10_000, 1) > 5_900);
        assert_eq!(offered(Probe::Miss, 20, 20) + offered(Probe::Hit, 20, 20), 40);
    }
}
