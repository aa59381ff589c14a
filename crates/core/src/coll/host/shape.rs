//! Which tree a host's ranks form for an algorithm.

use ferry_params::ReductionOrder;
use ferry_system::topology::Locality;

use crate::coll::Schedule;
use crate::comm::DomainTree;

/// The most flags that a rank reads at one level. Their cache misses overlap, so that costs less than another level.
const WIDEST: usize = 16;
/// The same with more ranks than processors, where another level costs each of them a turn on the processor.
const WIDEST_IF_OVERSUBSCRIBED: usize = 64;

/// The last two combine operands in the same order.
#[derive(Clone, Copy)]
pub enum TreeShape {
    /// Sockets, NUMA nodes and L3 caches.
    Hardware,
    /// Aligned blocks of ranks.
    Blocks,
    /// One domain of all ranks.
    Flat,
}

impl TreeShape {
    /// Ranks that outnumber the processors are not bound to any, and should take as few turns as they can.
    #[inline]
    pub fn for_short_data(sched: &Schedule) -> Self {
        if is_oversubscribed(sched) { Self::Flat } else { Self::for_long_data(sched) }
    }

    #[inline]
    pub fn for_long_data(sched: &Schedule) -> Self {
        if is_oversubscribed(sched) || sched.order == ReductionOrder::Ranks { Self::Blocks } else { Self::Hardware }
    }

    pub async fn build(self, sched: &mut Schedule<'_>) -> Box<DomainTree> {
        let (comm, mut localities) = (sched.comm, vec![Locality::ANYWHERE; sched.size()]);
        for rank in (0..sched.size()).filter(|_| matches!(self, Self::Hardware)) {
            loop {
                match comm.engine().locality(comm.lane(), sched.key(rank)) {
                    Ok(locality) => break localities[rank] = locality,
                    // Even if the communicator is revoked, others with its group may use the tree, so it must be right.
                    Err(arrival) => _ = sched.wait(arrival).await,
                }
            }
        }
        let widest = match self {
            Self::Flat => usize::MAX,
            _ if is_oversubscribed(sched) => WIDEST_IF_OVERSUBSCRIBED,
            _ => WIDEST,
        };
        Box::new(DomainTree::of_host(&localities, sched.rank(), widest))
    }
}

#[inline]
pub fn is_oversubscribed(sched: &Schedule) -> bool {
    sched.comm.process().job().is_oversubscribed()
}
