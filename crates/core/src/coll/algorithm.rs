//! Algorithm selection: what Open MPI's coll/tuned decision functions and MPICH's selection file do.
//!
//! [`choose`] is the one table. It is asked again at each level of a collective that spans hosts, and its choice rests
//! only on what all ranks of that level agree on.

use ferry_params::{AlgorithmFamily, ReductionOrder};

use self::Algorithm::*;
use super::Schedule;
use super::signature::CallKind::{self, *};
use super::subgroup::Level;

const KIB: usize = 1 << 10;

/// Each collective's file says what a name means for it.
#[derive(Clone, Copy, PartialEq)]
pub enum Algorithm {
    /// One round of messages, each straight to the rank that needs it.
    Direct,
    /// A logarithmic number of rounds of messages: binomial tree, recursive doubling, Bruck or dissemination.
    Tree,
    /// The fewest bytes in messages: a reduce-scatter and an allgather, a scatter and an allgather, or a chain.
    Pipeline,
    /// Within each host, and between the hosts' leaders.
    Levels,
    /// Every rank reads from the board of the rank that has the data.
    BoardDirect,
    /// Short data goes up and down the tree of a host's domains.
    BoardTree,
    /// Long data goes through the boards a chunk at a time.
    BoardPipeline,
}

/// What lies between the ranks.
#[derive(Clone, Copy)]
enum Span {
    /// Several hosts, some of which have several of them.
    Hosts,
    /// One host, where each has a core and a board.
    Cores,
    /// The same with more ranks than processors, so that each round waits for every rank to be scheduled.
    Oversubscribed,
    /// Only messages.
    Network,
}

/// The first row that fits applies. `bytes` is a block of an alltoall, and otherwise all that a rank gets or gives.
/// `each` is a rank's part of that: an allgather's block, or what a chain of ranks can pipeline of a scan.
///
/// A broadcast's, gather's or scatter's receivers may pass a larger count than is sent. For those only the sender's choice
/// between short and long data counts, and it tells the others.
#[rustfmt::skip]
fn choose(call: CallKind, span: Span, ranks: usize, bytes: usize) -> Algorithm {
    use Span::*;
    let each = bytes / ranks;
    match (span, call) {
        (Hosts, Alltoall) if ranks <= 16 || bytes > 256                                    => Direct,
        (Hosts, Alltoall) if ranks > 8192                                                  => Tree,
        (Hosts, Gather | Scatter) if ranks <= 16                                           => Direct,
        (Hosts, Scan) if each >= 4 * KIB                                                   => Pipeline,
        (Hosts, _)                                                                         => Levels,

        (Cores | Oversubscribed, Barrier)                                                  => BoardTree,
        (Cores | Oversubscribed, Gather | Scatter | Alltoall)                              => BoardDirect,
        (Cores | Oversubscribed, Allgather) if ranks > 16 && each <= 64                    => BoardTree,
        (Cores | Oversubscribed, Allgather) if each <= 2 * KIB                             => BoardDirect,
        (Cores | Oversubscribed, Bcast) if bytes <= 8 * KIB                                => BoardTree,
        (Cores | Oversubscribed, Scan) if each <= KIB                                      => BoardTree,
        (Cores, Reduce | Allreduce | ReduceScatter) if bytes * ranks.min(16) <= 12 * KIB   => BoardTree,
        (Oversubscribed, Reduce | Allreduce | ReduceScatter) if bytes <= 32 * KIB          => BoardTree,
        (Cores | Oversubscribed, _)                                                        => BoardPipeline,

        (Network, Barrier) if ranks <= 4                                                   => Direct,
        (Network, Gather | Scatter) if ranks <= 32                                         => Direct,
        (Network, Alltoall) if ranks <= 32 || bytes > 256                                  => Direct,
        (Network, Allgather) if ranks <= 4 || each >= 8 * KIB                              => Direct,
        (Network, Allreduce | ReduceScatter) if ranks <= 4 && each < 8 * KIB               => Direct,
        // A tree of few ranks is low, so the bytes that a pipeline saves pay later for its further rounds.
        (Network, Bcast) if ranks <= 16 && bytes < 192 * KIB                               => Tree,
        (Network, Reduce | Allreduce) if ranks <= 16 && bytes < 96 * KIB                   => Tree,
        (Network, Bcast | Reduce | Allreduce | ReduceScatter) if bytes >= 32 * KIB         => Pipeline,
        (Network, Scan) if each >= 4 * KIB                                                 => Pipeline,
        (Network, _)                                                                       => Tree,
    }
}

/// The same for one or two ranks, which have no use for levels or boards.
#[inline]
fn choose_for_pair(call: CallKind, bytes: usize, is_on_network: impl FnOnce() -> bool) -> Algorithm {
    match call {
        // A link is full duplex, so even two ranks gain by reducing half each.
        Allreduce if bytes > 256 * KIB && is_on_network() => Pipeline,
        Reduce | Scan => Tree,
        _ => Direct,
    }
}

impl Schedule<'_> {
    /// The algorithm for the ranks that the schedule runs among at present.
    #[inline]
    pub fn algorithm(&self, call: CallKind, bytes: usize) -> Algorithm {
        if self.chooses_for_pair() {
            return choose_for_pair(call, bytes, || !self.comm.uses_shm());
        }
        self.algorithm_of(self.comm.process().params().coll_algorithm, call, bytes)
    }

    /// Whether the choice is that of [`choose_for_pair`].
    #[inline]
    pub fn chooses_for_pair(&self) -> bool {
        self.size() <= 2 && self.comm.process().params().coll_algorithm == AlgorithmFamily::Auto
    }

    /// A forced family takes the table's rows for the shortest data among many ranks, or for the longest.
    #[inline(never)]
    fn algorithm_of(&self, family: AlgorithmFamily, call: CallKind, bytes: usize) -> Algorithm {
        match family {
            _ if self.size() == 1 => choose_for_pair(call, 0, || false),
            // Only recursive doubling takes a scan's operands in an order that depends on nothing but the rank.
            _ if matches!(call, Scan) && self.comm.process().params().reduction_order == ReductionOrder::Ranks => Tree,
            AlgorithmFamily::Auto => choose(call, self.span(call), self.size(), bytes),
            AlgorithmFamily::Direct if matches!(call, Scan) => Tree,
            AlgorithmFamily::Direct => Direct,
            AlgorithmFamily::Tree => choose(call, self.span(call), 1 << 10, 0),
            AlgorithmFamily::Pipeline => choose(call, self.span(call), self.size(), 1 << 30),
        }
    }

    fn span(&self, call: CallKind) -> Span {
        let is_on_one_host = match self.ranks.level {
            Level::Whole => match self.comm.hosts(self.order) {
                Some(hosts) if hosts.are_consecutive() || !matches!(call, Scan) => return Span::Hosts,
                _ => self.comm.placement().is_on_one_host,
            },
            Level::Host(_) => true,
            Level::Leaders => false,
        };
        match is_on_one_host && self.has_boards() {
            true if self.comm.process().job().is_oversubscribed() => Span::Oversubscribed,
            true => Span::Cores,
            false => Span::Network,
        }
    }
}
