//! The order of a communicator's collective calls, which gives their messages a tag.

use std::sync::atomic::Ordering::Relaxed;

use super::Digest;
use super::attendance::Attendance;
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

    /// A call that some ranks may skip must leave the count as it is, so it shares the next call's turn. Messages between
    /// two ranks stay in order, which keeps apart the calls that do not overlap.
    #[inline(always)]
    pub(super) fn turn_for(&self, digest: Digest, attendance: Attendance, sequence: Sequence) -> Turn {
        match (attendance, sequence) {
            (Attendance::All, _) | (Attendance::Partners | Attendance::Filled, Sequence::Nonblocking) => {
                self.next_turn_in(sequence)
            }
            _ => {
                self.uncounted_calls.store(self.uncounted_calls.load(Relaxed) | digest.call_bit(), Relaxed);
                Turn(((sequence as u32) << NUMBER_BITS | self.collectives[sequence as usize].load(Relaxed)) as i32)
            }
        }
    }

    /// Whether a collective's message that is left over at the end shows that the ranks disagreed on a call. If not,
    /// its sender has only begun one more call than this rank.
    pub(crate) fn has_missed(&self, turn: Turn, digest: Digest) -> bool {
        let is_blocking = matches!(turn.sequence(), Some(Sequence::Blocking));
        self.has_taken(turn) || (is_blocking && self.uncounted_calls.load(Relaxed) & digest.call_bit() != 0)
    }

    /// Whether this rank has come as far as that collective.
    pub(crate) fn has_taken(&self, turn: Turn) -> bool {
        turn.sequence().is_some_and(|sequence| turn.number() < self.collectives[sequence as usize].load(Relaxed))
    }
}
