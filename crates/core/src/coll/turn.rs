//! The order of a communicator's collective calls, which gives their messages a tag.

use std::sync::atomic::Ordering::Relaxed;

use crate::Comm;

const NUMBER_BITS: u32 = 29;

/// A call's sequence, and its place in that.
#[derive(Clone, Copy, PartialEq)]
pub struct Turn(pub(crate) i32);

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

impl Turn {
    /// The barrier of `MPI_Finalize`.
    pub const LAST: Self = Self(i32::MAX);

    /// Counted from 0.
    pub(crate) fn number(self) -> u32 {
        self.0 as u32 % (1 << NUMBER_BITS)
    }

    pub(crate) fn sequence(self) -> Option<Sequence> {
        [Sequence::Blocking, Sequence::Nonblocking, Sequence::Check].get(self.0 as usize >> NUMBER_BITS).copied()
    }
}

impl Comm {
    /// Every rank takes its turns in the same order, at the call.
    #[inline]
    pub fn next_turn(&self) -> Turn {
        self.next_turn_in(Sequence::Blocking)
    }

    #[inline(always)]
    pub(crate) fn next_turn_in(&self, sequence: Sequence) -> Turn {
        let count = &self.collectives[sequence as usize];
        let number = count.load(Relaxed);
        count.store((number + 1) % (1 << NUMBER_BITS), Relaxed);
        Turn(((sequence as u32) << NUMBER_BITS | number) as i32)
    }

    /// Whether this rank has come as far as that collective.
    pub(crate) fn has_taken(&self, turn: Turn) -> bool {
        turn.sequence().is_some_and(|sequence| turn.number() < self.collectives[sequence as usize].load(Relaxed))
    }
}
