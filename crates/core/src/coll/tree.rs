//! The binomial tree that rooted collectives and reductions run along.

use std::ops::Range;

pub enum TreeEdge {
    /// A child, and the ranks of its subtree.
    Child(usize, Range<usize>),
    Parent(usize),
}

/// A rank's edges in the binomial tree, from the leaves up. Each aligned block of 2, 4, 8... ranks is led by the root
/// if it holds the root, and otherwise by its first rank. MPICH rotates the ranks to put the root first; here they stay
/// in place, so that a reduction's order does not depend on its root.
pub fn edges(rank: usize, size: usize, root: usize) -> impl DoubleEndedIterator<Item = TreeEdge> {
    let leader = move |block: usize, level: u32| if root >> level == block { root } else { block << level };
    (0..size.next_power_of_two().ilog2()).filter_map(move |level| {
        let (own, sibling) = (rank >> level, (rank >> level) ^ 1);
        if leader(own, level) != rank || sibling << level >= size {
            return None;
        }
        Some(match leader(own >> 1, level + 1) == rank {
            true => TreeEdge::Child(leader(sibling, level), sibling << level..size.min((sibling + 1) << level)),
            false => TreeEdge::Parent(leader(sibling, level)),
        })
    })
}

/// 1, 2, 4 and so on, below `limit`.
pub fn doublings(limit: usize) -> impl Iterator<Item = usize> {
    (0..limit.next_power_of_two().ilog2()).map(|level| 1 << level)
}
