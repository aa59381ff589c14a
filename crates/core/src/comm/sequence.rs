//! The sequence numbers of a communicator's collective calls, which are the tags of their messages.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU16, AtomicU32};

use super::Comm;

const NUMBER_BITS: u32 = 29;

/// A call's sequence, and its place in that.
#[derive(Clone, Copy, PartialEq)]
pub struct SequenceNumber(pub(crate) i32);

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
    calls: [AtomicU32; 3],
    /// A bit for each kind of collective that has been called without being counted.
    uncounted: AtomicU16,
}

impl SequenceNumber {
    /// That of the reductions in `MPI_Finalize`.
    pub const LAST: Self = Self(i32::MAX);

    /// Counted from 0.
    pub(crate) fn place(self) -> u32 {
        self.0 as u32 % (1 << NUMBER_BITS)
    }

    pub(crate) fn sequence(self) -> Option<Sequence> {
        [Sequence::Blocking, Sequence::Nonblocking, Sequence::Check].get(self.0 as usize >> NUMBER_BITS).copied()
    }

    fn new(sequence: Sequence, place: u32) -> Self {
        Self(((sequence as u32) << NUMBER_BITS | place) as i32)
    }
}

impl Comm {
    /// Every rank takes its numbers in the same order, at the call.
    pub fn next_number(&self, sequence: Sequence) -> SequenceNumber {
        let count = &self.collectives.calls[sequence as usize];
        let place = count.load(Relaxed);
        count.store((place + 1) % (1 << NUMBER_BITS), Relaxed);
        SequenceNumber::new(sequence, place)
    }

    /// The number that the next call will get too, for a call that some ranks may skip and that must so leave the count as
    /// it is. Messages between two ranks stay in order, which keeps apart calls that do not overlap.
    pub(crate) fn shared_number(&self, sequence: Sequence, call_bit: u16) -> SequenceNumber {
        let Counters { calls, uncounted } = &self.collectives;
        uncounted.store(uncounted.load(Relaxed) | call_bit, Relaxed);
        SequenceNumber::new(sequence, calls[sequence as usize].load(Relaxed))
    }

    /// Whether a collective's message that is left over at the end shows that the ranks disagreed on a call. If not,
    /// its sender has only begun one more call than this rank.
    pub(crate) fn has_missed(&self, number: SequenceNumber, call_bit: u16) -> bool {
        let is_blocking = matches!(number.sequence(), Some(Sequence::Blocking));
        self.has_reached(number) || (is_blocking && self.collectives.uncounted.load(Relaxed) & call_bit != 0)
    }

    /// Whether this rank has come as far as that collective.
    pub(crate) fn has_reached(&self, number: SequenceNumber) -> bool {
        number
            .sequence()
            .is_some_and(|sequence| number.place() < self.collectives.calls[sequence as usize].load(Relaxed))
    }
}
