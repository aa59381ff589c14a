//! The sequence numbers of a communicator's collective calls, which are the tags of their messages.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU16, AtomicU64};

use super::Comm;

const NUMBER_BITS: u32 = 29;

/// What a call's serial advances by from one call, sequence and round to the next. They are random but for their lowest
/// six bits, which keep the notices of calls that may overlap in slots well apart.
const SERIAL_STEPS: [u64; 3] = [0x9e37_79b9_7f4a_7c0d, 0xbf58_476d_1ce4_e5a0, 0x94d0_49bb_1331_11cd];

/// A call's sequence, and its place in that.
#[derive(Clone, Copy)]
pub struct SequenceNumber {
    pub(crate) tag: i32,
    /// Tells the call from all others on its communicator, as the ids of notices must. 0 if it may share its number.
    serial: u64,
}

/// The standard has all ranks call all collectives in one order. Open MPI and MPICH keep the blocking ones apart from
/// the rest, and programs have come to rely on that, so only `--check` insists on it.
#[derive(Clone, Copy)]
pub enum Sequence {
    Blocking,
    /// Persistent ones too.
    Nonblocking,
    /// The comparison that `--check` makes for each call of either kind.
    Check,
}

#[derive(Default)]
pub struct Counters {
    /// For each [`Sequence`].
    calls: [AtomicU64; 3],
    /// A bit for each kind of collective that has been called without being counted.
    uncounted: AtomicU16,
    /// Whether `--check` has found the ranks in different calls, and so can compare no further ones.
    has_diverged: AtomicBool,
}

impl SequenceNumber {
    /// That of the reductions in `MPI_Finalize`.
    pub const LAST: Self = Self::of_tag(i32::MAX);

    /// A number that several collectives may use, one after the other. They exchange only messages, which stay in order.
    pub(crate) const fn of_tag(tag: i32) -> Self {
        Self { tag, serial: 0 }
    }

    /// That of a persistent collective's next round.
    pub(crate) fn next_round(self) -> Self {
        Self { serial: self.serial().map_or(0, |serial| serial.wrapping_add(SERIAL_STEPS[2]) | 1 << 63), ..self }
    }

    pub(crate) fn serial(self) -> Option<u64> {
        (self.serial != 0).then_some(self.serial)
    }

    /// Counted from 0.
    pub(crate) fn place(self) -> u32 {
        self.tag as u32 % (1 << NUMBER_BITS)
    }

    pub(crate) fn sequence(self) -> Option<Sequence> {
        [Sequence::Blocking, Sequence::Nonblocking, Sequence::Check].get(self.tag as usize >> NUMBER_BITS).copied()
    }

    fn new(sequence: Sequence, count: u64) -> Self {
        let tag = (sequence as u32) << NUMBER_BITS | (count as u32 % (1 << NUMBER_BITS));
        let serial = count.wrapping_mul(SERIAL_STEPS[0]).wrapping_add((sequence as u64).wrapping_mul(SERIAL_STEPS[1]));
        Self { tag: tag as i32, serial: serial | 1 << 63 }
    }
}

impl Comm {
    /// Every rank takes its numbers in the same order, at the call.
    pub fn next_number(&self, sequence: Sequence) -> SequenceNumber {
        let count = &self.collectives.calls[sequence as usize];
        let place = count.load(Relaxed);
        count.store(place + 1, Relaxed);
        SequenceNumber::new(sequence, place)
    }

    /// The number that the next call will get too, for a call that some ranks may skip and that must so leave the count as
    /// it is. Messages between two ranks stay in order, which keeps apart calls that do not overlap.
    pub(crate) fn shared_number(&self, sequence: Sequence, call_bit: u16) -> SequenceNumber {
        let Counters { calls, uncounted, .. } = &self.collectives;
        uncounted.store(uncounted.load(Relaxed) | call_bit, Relaxed);
        SequenceNumber::of_tag(SequenceNumber::new(sequence, calls[sequence as usize].load(Relaxed)).tag)
    }

    /// Whether a collective's message that is left over at the end shows that the ranks disagreed on a call. If not,
    /// its sender has only begun one more call than this rank.
    pub(crate) fn has_missed(&self, number: SequenceNumber, call_bit: u16) -> bool {
        let is_blocking = matches!(number.sequence(), Some(Sequence::Blocking));
        self.has_reached(number) || (is_blocking && self.collectives.uncounted.load(Relaxed) & call_bit != 0)
    }

    pub(crate) fn has_diverged(&self) -> &AtomicBool {
        &self.collectives.has_diverged
    }

    /// Whether this rank has come as far as that collective.
    pub(crate) fn has_reached(&self, number: SequenceNumber) -> bool {
        let next = |sequence| SequenceNumber::new(sequence, self.collectives.calls[sequence as usize].load(Relaxed));
        number.sequence().is_some_and(|sequence| number.place() < next(sequence).place())
    }
}
