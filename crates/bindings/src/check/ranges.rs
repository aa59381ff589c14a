//! Finds which of very many buffers overlaps another.

use std::collections::BTreeSet;
use std::ops::Range;

/// Ranges of addresses, each with the bits of the request that uses it.
///
/// They are sorted by the magnitude of their length first. Within one magnitude, only those that start shortly before a
/// range can reach into it.
#[derive(Default)]
pub struct Ranges(BTreeSet<UsedRange>);

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct UsedRange {
    magnitude: u32,
    start: usize,
    end: usize,
    request: u32,
}

impl Ranges {
    pub const fn new() -> Self {
        Self(BTreeSet::new())
    }

    pub fn insert(&mut self, range: Range<usize>, request: u32) {
        self.0.extend(UsedRange::new(range, request));
    }

    pub fn remove(&mut self, range: Range<usize>, request: u32) {
        if let Some(entry) = UsedRange::new(range, request) {
            self.0.remove(&entry);
        }
    }

    /// A pending request whose range overlaps this one. Those found not to be pending are forgotten.
    pub fn find_overlap(&mut self, range: Range<usize>, is_pending: impl Fn(u32) -> bool) -> Option<u32> {
        let mut cursor = UsedRange::default();
        while !range.is_empty() {
            let entry @ UsedRange { magnitude, start, end, request } = *self.0.range(cursor..).next()?;
            let earliest = range.start.saturating_sub(2 << magnitude);
            if start < earliest {
                cursor = UsedRange { magnitude, start: earliest, ..UsedRange::default() };
            } else if start >= range.end {
                cursor = UsedRange { magnitude: magnitude + 1, ..UsedRange::default() };
            } else if end <= range.start {
                cursor = UsedRange { end: range.start + 1, request: 0, ..entry };
            } else if is_pending(request) {
                return Some(request);
            } else {
                self.0.remove(&entry);
            }
        }
        None
    }
}

impl UsedRange {
    /// An empty range overlaps nothing.
    fn new(range: Range<usize>, request: u32) -> Option<Self> {
        Some(Self { magnitude: range.len().checked_ilog2()?, start: range.start, end: range.end, request })
    }
}
