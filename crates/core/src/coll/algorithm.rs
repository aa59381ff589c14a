//! Algorithm selection: what Open MPI's coll/tuned decision functions and MPICH's selection file do.
//!
//! The numbers of ranks and bytes pick an [`AlgorithmFamily`], unless the parameter `coll_algorithm` forces one.
//! Each collective's file says which algorithm that means for it. The choice rests only on what all ranks agree on.

use ferry_params::Algorithm;

use self::AlgorithmFamily::*;
use super::Schedule;

/// Up to this many ranks, a message to every other rank is cheaper than several rounds.
const MAX_DIRECT_RANKS: usize = 4;
/// With more ranks than processors, each round waits for every rank to be scheduled, so rounds cost more.
const MAX_DIRECT_RANKS_OVERSUBSCRIBED: usize = 16;
/// Data is cut into a slice for each rank only if the slices are this long, so that bandwidth outweighs latency.
const MIN_SLICE: usize = 8 << 10;
/// The most bytes that the root of a linear allreduce takes from one rank, and from all together.
const MAX_LINEAR: (usize, usize) = (64 << 10, 2 << 20);

#[derive(Clone, Copy, PartialEq)]
pub enum AlgorithmFamily {
    /// One round, in which every message goes straight to the rank that needs it.
    Direct,
    /// A logarithmic number of rounds: binomial tree, recursive doubling, Bruck or dissemination.
    Tree,
    /// Every rank carries an equal slice: Rabenseifner's reductions, or a scatter-allgather broadcast.
    ScatterGather,
}

impl Schedule<'_> {
    /// The family for a vector of `len` bytes that every rank needs or contributes to.
    #[inline]
    pub fn family(&self, len: usize) -> AlgorithmFamily {
        self.forced().unwrap_or_else(|| match self.size() {
            ..=2 => Direct,
            size if len >= size * MIN_SLICE => ScatterGather,
            size if size <= MAX_DIRECT_RANKS => Direct,
            size if size <= MAX_DIRECT_RANKS_OVERSUBSCRIBED && self.is_oversubscribed() => Direct,
            _ => Tree,
        })
    }

    /// Whether rank 0 should gather `len` bytes from each rank and send all of them the result. On an oversubscribed
    /// host that takes the fewest context switches and messages.
    #[inline]
    pub fn prefers_linear(&self, len: usize) -> bool {
        self.size() > MAX_DIRECT_RANKS
            && len <= MAX_LINEAR.0
            && len * self.size() <= MAX_LINEAR.1
            && self.forced().is_none()
            && self.is_oversubscribed()
    }

    /// The family that `coll_algorithm` names, unless that is `auto`.
    pub fn forced(&self) -> Option<AlgorithmFamily> {
        match self.comm.process().params().coll_algorithm {
            Algorithm::Auto => None,
            Algorithm::Direct => Some(Direct),
            Algorithm::Tree => Some(Tree),
            Algorithm::Pipeline => Some(ScatterGather),
        }
    }

    /// Only a communicator within one host counts as oversubscribed, so that all its ranks give the same answer.
    fn is_oversubscribed(&self) -> bool {
        self.comm.process().job().is_oversubscribed() && self.comm.uses_shm()
    }
}
