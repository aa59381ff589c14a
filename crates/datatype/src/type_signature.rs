//! Type signatures in a form that can be sent and compared, for `--check`.

use std::fmt;

use bytemuck::{Pod, Zeroable};

use crate::named::Scalar;
use crate::{Datatype, Named};

const MOST_RUNS: usize = 64;
/// Bounds the work on one signature, and on one comparison.
const MOST_STEPS: usize = 4096;

/// What is known of the basic types in any number of elements of a datatype. Past that, anything matches.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct TypeSignature {
    runs: [Run; MOST_RUNS],
    len: u32,
    /// 1 if the runs are a whole element, and so start over.
    repeats: u32,
}

/// The first place at which two signatures differ.
#[derive(Debug, PartialEq)]
pub struct Mismatch {
    /// Counts basic elements from 0.
    pub element: usize,
    pub sent: Named,
    pub expected: Named,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
struct Run {
    basic: u32,
    count: u32,
}

impl TypeSignature {
    /// Whether every byte is part of a number. Characters often stand for raw bytes, and a `long double` has padding.
    pub fn is_all_numbers(&self) -> bool {
        let is_number = |run: &Run| {
            Named::from_value(run.basic).is_some_and(|it| it.size() > 1 && it.scalar() != Scalar::LongDouble)
        };
        self.repeats == 1 && self.runs[..self.len as usize].iter().all(is_number)
    }

    /// The signature ends at the first `MPI_BYTE` or `MPI_PACKED`, which programs commonly use for anything.
    pub fn of(datatype: &Datatype) -> Self {
        let (mut signature, mut steps) = (Self::default(), 0..MOST_STEPS);
        let whole = datatype.signature(1, |basic, count| {
            let is_typed = !matches!(basic, Named::Byte | Named::Packed);
            steps.next().filter(|_| is_typed).and_then(|_| signature.push(basic, count)).ok_or(())
        });
        signature.repeats = whole.is_ok().into();
        if whole.is_ok() && signature.len == 1 {
            // All types that consist of one basic type are alike.
            signature.runs[0].count = u32::MAX;
        }
        signature
    }

    /// Compares the first `len` bytes of data that was sent as `self`.
    pub fn mismatch(&self, expected: &Self, mut len: usize) -> Option<Mismatch> {
        let (mut sent_runs, mut expected_runs) = (self.runs(), expected.runs());
        let (mut sent, mut expected, mut element) = (sent_runs.next()?, expected_runs.next()?, 0);
        for _ in 0..MOST_STEPS {
            if len == 0 {
                break;
            } else if sent.0 != expected.0 {
                return Some(Mismatch { element, sent: sent.0, expected: expected.0 });
            }
            let alike = sent.1.min(expected.1);
            (element, len) = (element + alike, len.saturating_sub(alike * sent.0.size()));
            sent = if sent.1 > alike { (sent.0, sent.1 - alike) } else { sent_runs.next()? };
            expected = if expected.1 > alike { (expected.0, expected.1 - alike) } else { expected_runs.next()? };
        }
        None
    }

    /// `None` if there is no room.
    fn push(&mut self, basic: Named, count: usize) -> Option<()> {
        let (basic, len) = (basic as u32, self.len as usize);
        let at = len - usize::from(self.runs[..len].last().is_some_and(|last| last.basic == basic));
        let run = self.runs.get_mut(at)?;
        let exact = u32::try_from(count).ok().and_then(|count| count.checked_add(run.count));
        (*run, self.len) = (Run { basic, count: exact.unwrap_or(u32::MAX) }, at as u32 + 1);
        exact.map(drop)
    }

    fn runs(&self) -> impl Iterator<Item = (Named, usize)> {
        let known = &self.runs[..MOST_RUNS.min(self.len as usize)];
        let runs = known.iter().cycle().take(if self.repeats == 1 { usize::MAX } else { known.len() });
        runs.map_while(|run| Some((Named::from_value(run.basic)?, run.count as usize)))
    }
}

impl Default for TypeSignature {
    fn default() -> Self {
        Self::zeroed()
    }
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "has {} as element {}, where {} is expected", self.sent.name(), self.element, self.expected.name())
    }
}
