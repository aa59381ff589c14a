//! Learns whether to write to shared memory through the caches or past them.
//!
//! An ordinary store must first take its line from the core that read it last. Between some chiplets and sockets that takes
//! three times as long as a non-temporal store, and the reader gets the data as fast from main memory. Between cores that
//! share a cache it is the other way round. So the writer times a copy now and then, and if that is slow tries the other way.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use bytemuck::{Pod, Zeroable};
use ferry_params::{FastPath, copies};

use crate::{Buffer, long_copy};

/// In bytes per second. Main memory is not enough faster than this to be worth a try.
const FAST_ENOUGH: f32 = 14e9;
/// How many times as fast non-temporal stores must be, since a near reader loses by them.
const MARGIN: f32 = 1.4;
/// The copies between two timings. It doubles each time that they agree, so one that was disturbed costs little.
const SHORTEST_SPELL: u8 = 4;

/// For the memory that one reader, or one group of them, reads.
#[derive(Default)]
pub struct StoreTuner(AtomicU64);

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Record {
    /// That of the last copy if its ordinary stores were slow, and otherwise 0.
    speed_to_beat: f32,
    is_non_temporal: u16,
    spell: u8,
    untimed: u8,
}

impl StoreTuner {
    /// A shorter copy is not worth the fence that follows non-temporal stores.
    pub const SHORTEST: usize = 8 << 10;

    /// Like [`Buffer::pack`].
    #[inline]
    pub fn pack(&self, buffer: &Buffer, offset: usize, into: &mut [u8]) {
        match buffer.as_bytes().filter(|_| into.len() >= Self::SHORTEST && FastPath::NonTemporal.is_on()) {
            Some(bytes) => self.copy(buffer, bytes, offset, into),
            None => buffer.pack(offset, into),
        }
    }

    #[inline(never)]
    fn copy(&self, buffer: &Buffer, bytes: &[u8], offset: usize, to: &mut [u8]) {
        let (mut record, len): (Record, _) = (bytemuck::cast(self.0.load(Relaxed)), to.len());
        let (is_non_temporal, is_timed) = record.next();
        let start = is_timed.then(Instant::now);
        if is_non_temporal {
            copies::count(len);
            long_copy::non_temporal(&bytes[offset..][..len], to);
        } else {
            buffer.pack(offset, to);
        }
        if let Some(start) = start {
            record.note(len as f32 / start.elapsed().as_secs_f32());
        }
        self.0.store(bytemuck::cast(record), Relaxed);
    }
}

impl Record {
    /// Whether the next copy is non-temporal, and whether it is timed.
    fn next(&mut self) -> (bool, bool) {
        let Some(fewer) = self.untimed.checked_sub(1) else { return (self.speed_to_beat > 0.0, true) };
        self.untimed = fewer;
        (self.is_non_temporal != 0, false)
    }

    fn note(&mut self, speed: f32) {
        let is_trial = self.speed_to_beat > 0.0;
        if !is_trial && speed < FAST_ENOUGH {
            self.speed_to_beat = speed;
            return;
        }
        let is_non_temporal = u16::from(is_trial && speed > MARGIN * self.speed_to_beat);
        let spell = if is_non_temporal == self.is_non_temporal { self.spell.saturating_mul(2) } else { 0 };
        let spell = spell.max(SHORTEST_SPELL);
        *self = Self { speed_to_beat: 0.0, is_non_temporal, spell, untimed: spell };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_comes_near_the_faster_way_and_follows_a_change() {
        let mut record = Record::default();
        for (speeds, best) in
            [([40e9, 18e9], 0), ([7e9, 20e9], 1), ([9e9, 10e9], 0), ([5e9, 9e9], 1), ([40e9, 18e9], 0)]
        {
            let copy = |_: &u32| {
                let (is_non_temporal, is_timed) = record.next();
                if is_timed {
                    record.note(speeds[usize::from(is_non_temporal)]);
                }
                usize::from(is_non_temporal) == best
            };
            assert!((0..10_000).filter(copy).count() > 9_650, "{speeds:?}");
        }
    }
}
