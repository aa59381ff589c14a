//! How a vector is shared out among ranks, so that each reduces or forwards one slice of it.

use std::ops::Range;

/// The slices of one vector, for any range of members. They are whole elements, and whole cache lines if possible.
#[derive(Clone, Copy)]
pub struct Slicing {
    len: usize,
    unit: usize,
}

/// A slice shorter than this is not worth a rank's attention, so the last ranks may get none.
const SHORTEST: usize = 256;

/// Where a member's slice overlaps a range of the vector.
pub struct Overlap {
    pub member: usize,
    pub slice: Range<usize>,
    pub range: Range<usize>,
}

impl Slicing {
    pub fn new(len: usize, unit: usize) -> Self {
        Self { len, unit: Self::grain(unit) }
    }

    /// What a vector of such elements is cut at multiples of.
    pub fn grain(unit: usize) -> usize {
        if unit.is_power_of_two() { unit.max(64) } else { unit }
    }

    /// It is empty for a rank that is no member.
    pub fn slice(self, members: &Range<usize>, member: usize) -> Range<usize> {
        if members.contains(&member) { self.nth(member - members.start, self.step(members)) } else { 0..0 }
    }

    /// The members whose slices hold some of `range`, in order.
    pub fn overlaps(self, members: Range<usize>, range: Range<usize>) -> impl Iterator<Item = Overlap> + Clone {
        let step = self.step(&members);
        let indexes = if range.is_empty() { 0..0 } else { range.start / step..range.end.div_ceil(step) };
        indexes.map(move |index| {
            let slice = self.nth(index, step);
            Overlap { member: members.start + index, range: intersection(&slice, &range), slice }
        })
    }

    fn step(self, members: &Range<usize>) -> usize {
        self.len.div_ceil(members.len()).max(SHORTEST).next_multiple_of(self.unit)
    }

    fn nth(self, index: usize, step: usize) -> Range<usize> {
        self.len.min(index * step)..self.len.min((index + 1) * step)
    }
}

/// It is empty, but still within `outer`, if they do not overlap.
pub fn intersection(outer: &Range<usize>, other: &Range<usize>) -> Range<usize> {
    other.start.clamp(outer.start, outer.end)..other.end.clamp(outer.start, outer.end)
}

/// The part of `range` that lies in `outer`, counted from the start of that.
pub fn within(outer: &Range<usize>, range: &Range<usize>) -> Range<usize> {
    let Range { start, end } = intersection(outer, range);
    start - outer.start..end - outer.start
}

/// Cuts `len` bytes into at least one segment of whole units, all but the last of at least `step` bytes.
pub fn segments(len: usize, step: usize, unit: usize) -> impl Iterator<Item = Range<usize>> + use<> {
    let step = if len <= step { step } else { step.next_multiple_of(unit) };
    std::iter::successors(Some(0), move |start| Some(start + step).filter(|&next| next < len))
        .map(move |start| start..len.min(start + step))
}

/// The same, as few as can be with no more than about `longest` bytes, and all of one length. Each then finds the
/// transport's memory in the cache where the one before has left it.
pub fn even_segments(len: usize, longest: usize, unit: usize) -> impl Iterator<Item = Range<usize>> + use<> {
    segments(len, len.div_ceil(len.div_ceil(longest).max(1)).max(1), unit)
}

/// Where each of these lengths starts when they are laid end to end, and where the last ends.
pub fn bounds(lens: impl IntoIterator<Item = usize>) -> Vec<usize> {
    let mut bounds = vec![0];
    lens.into_iter().for_each(|len| bounds.push(bounds[bounds.len() - 1] + len));
    bounds
}
