//! The memory that is attached to a dynamic window.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry;
use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::datatype::Buffer;

/// Regions may overlap, and a byte stays attached until the last region that has it is detached.
#[derive(Default)]
pub struct Attached {
    /// For each start, the ends of the regions that have it, oldest first.
    regions: FxHashMap<usize, Vec<usize>>,
    /// How many regions cover the bytes from each address up to the next. Neighbouring entries differ.
    depths: BTreeMap<usize, usize>,
}

impl Attached {
    pub fn insert(&mut self, region: Range<usize>) {
        self.regions.entry(region.start).or_default().push(region.end);
        self.change_depths(region, |depth| depth + 1);
    }

    /// Removes the newest region with this start, and says whether there was one.
    pub fn remove(&mut self, start: usize) -> bool {
        let Entry::Occupied(mut ends) = self.regions.entry(start) else { return false };
        let end = ends.get_mut().pop().expect("a start is kept only while it has an end");
        if ends.get().is_empty() {
            ends.remove();
        }
        self.change_depths(start..end, |depth| depth - 1);
        true
    }

    pub fn overlaps(&self, range: Range<usize>) -> bool {
        self.depths_in(range).any(|depth| depth > 0)
    }

    /// Whether all of a buffer that spans these addresses is attached. The gaps in its datatype need not be.
    pub fn holds(&self, buffer: &Buffer, span: Range<usize>) -> bool {
        if self.covers(span) {
            return true;
        }
        let mut covered = true;
        buffer.ranges(|run| covered &= self.covers(run));
        covered
    }

    fn covers(&self, range: Range<usize>) -> bool {
        self.depths_in(range).all(|depth| depth > 0)
    }

    fn depths_in(&self, range: Range<usize>) -> impl Iterator<Item = usize> {
        let within = |range: Range<usize>| {
            std::iter::once(self.depth_at(range.start)).chain(self.depths.range(range).map(|(_, &depth)| depth))
        };
        Some(range).filter(|range| !range.is_empty()).into_iter().flat_map(within)
    }

    fn depth_at(&self, address: usize) -> usize {
        self.depths.range(..=address).next_back().map_or(0, |(_, &depth)| depth)
    }

    fn change_depths(&mut self, region: Range<usize>, change: fn(usize) -> usize) {
        let edges = [region.start, region.end];
        for edge in edges {
            self.depths.insert(edge, self.depth_at(edge));
        }
        self.depths.range_mut(region).for_each(|(_, depth)| *depth = change(*depth));
        for edge in edges {
            if self.depth_at(edge) == edge.checked_sub(1).map_or(0, |before| self.depth_at(before)) {
                self.depths.remove(&edge);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), ..Config::default() })]

        #[test]
        fn agrees_with_a_plain_list(steps in prop::collection::vec((0..3_u8, 0..24_usize, 0..6_usize), 0..200)) {
            let (mut attached, mut list) = (Attached::default(), Vec::<Range<usize>>::new());
            for (op_type, start, len) in steps {
                let range = start..start + len;
                let is_attached = |byte| list.iter().any(|region| region.contains(&byte));
                prop_assert_eq!(attached.covers(range.clone()), range.clone().all(is_attached));
                prop_assert_eq!(attached.overlaps(range.clone()), range.clone().any(is_attached));
                if op_type == 0 {
                    attached.insert(range.clone());
                    list.push(range);
                } else {
                    let removed = list.iter().rposition(|region| region.start == start).map(|at| list.remove(at));
                    prop_assert_eq!(attached.remove(start), removed.is_some());
                }
                prop_assert!(attached.depths.len() <= 2 * list.len());
            }
        }
    }
}
