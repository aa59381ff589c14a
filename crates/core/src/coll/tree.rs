//! The binomial tree that rooted collectives and reductions run along.

use std::ops::Range;

pub enum Edge {
    /// With the ranks that it speaks for.
    Child(usize, Range<usize>),
    Parent(usize),
}

/// A rank's edges in the aligned binary tree over ranks, from the leaves up. Each aligned block of ranks is led by the
/// root if it holds the root, and otherwise by its first rank.
#[inline]
pub fn edges(rank: usize, size: usize, root: usize) -> impl DoubleEndedIterator<Item = Edge> {
    let leader = move |block: usize, level: u32| if root >> level == block { root } else { block << level };
    (0..size.next_power_of_two().ilog2()).filter_map(move |level| {
        let (own, sibling) = (rank >> level, (rank >> level) ^ 1);
        if leader(own, level) != rank || sibling << level >= size {
            return None;
        }
        Some(match leader(own >> 1, level + 1) == rank {
            true => Edge::Child(leader(sibling, level), sibling << level..size.min((sibling + 1) << level)),
            false => Edge::Parent(leader(sibling, level)),
        })
    })
}
