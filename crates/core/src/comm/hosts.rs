//! How a communicator lies on the hosts.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use ferry_params::ReductionOrder;
use ferry_transport::Peer;
use rustc_hash::FxHashMap;

use super::{Comm, DomainTree};
use crate::group::Group;

/// All that collectives work out from a group. Communicators with the same group share it.
pub struct Placement {
    /// Whether all members are ranks of this job on this host.
    pub is_on_one_host: bool,
    /// Those of the whole group, if it is on one host.
    pub trees: DomainTrees,
    /// By [`ReductionOrder`].
    hosts: [OnceLock<Option<Box<Hosts>>>; 2],
}

/// One for each shape that collectives use.
pub type DomainTrees = [OnceLock<Box<DomainTree>>; 3];

/// The hosts of a group as one rank sees them, numbered in the order of their first ranks.
///
/// For [`ReductionOrder::Ranks`] each "host" is an aligned block of ranks, of the largest power of two for which no
/// block spans hosts.
pub struct Hosts {
    /// The ranks on this host. The first is its leader.
    pub here: Group,
    /// This rank's among them.
    pub local_rank: usize,
    /// This host's number.
    pub own: usize,
    /// The first rank of each host.
    pub leaders: Group,
    /// The ranks with this one's local rank, by host. It is empty unless every host has one.
    pub counterparts: Group,
    /// How many ranks the smallest and the largest host have.
    pub sizes: std::ops::RangeInclusive<usize>,
    pub trees: DomainTrees,
    /// A rank's *position* is its place when the ranks are sorted by host. These are each host's first, and the end.
    starts: Box<[u32]>,
    /// By position, unless each host's ranks are consecutive.
    scattered: Option<Scattered>,
}

struct Scattered {
    ranks: Box<[u32]>,
    hosts_by_rank: Box<[u32]>,
}

impl Comm {
    /// Whether all members, remote ones too, can map the same memory. They all give the same answer.
    pub fn shares_memory(&self) -> bool {
        self.members().all(|peer| self.shares_memory_with(peer))
    }

    pub(crate) fn shares_memory_with(&self, peer: Peer) -> bool {
        peer == self.process.me() || self.engine().host().has(peer)
    }

    /// Whether their messages all go through it.
    pub fn uses_shm(&self) -> bool {
        let is_near = |peer| peer == self.process.me() || self.engine().host().reaches(peer);
        *self.uses_shm.get_or_init(|| self.members().all(is_near))
    }

    #[inline]
    pub(crate) fn placement(&self) -> &Arc<Placement> {
        self.placement.get_or_init(|| {
            let job = self.process.job();
            let is_here = |peer: Peer| job.host_of(peer.0) == job.host_of(job.rank());
            let is_on_one_host = self.process.peers.are_in_job(&self.group) && self.group.iter().all(is_here);
            Arc::new(Placement { is_on_one_host, trees: Default::default(), hosts: Default::default() })
        })
    }

    /// `None` unless the group spans hosts and some host has several of its ranks. Also `None` if some ranks belong to
    /// another job, whose hosts only that job knows.
    #[inline]
    pub(crate) fn hosts(&self, order: ReductionOrder) -> Option<&Hosts> {
        self.placement().hosts[order as usize].get_or_init(|| Hosts::of(self, order).map(Box::new)).as_deref()
    }
}

impl Hosts {
    pub fn count(&self) -> usize {
        self.starts.len() - 1
    }

    pub fn are_consecutive(&self) -> bool {
        self.scattered.is_none()
    }

    /// The positions of these hosts' ranks.
    pub fn positions(&self, hosts: Range<usize>) -> Range<usize> {
        self.starts[hosts.start] as usize..self.starts[hosts.end] as usize
    }

    pub fn rank_at(&self, position: usize) -> usize {
        self.scattered.as_ref().map_or(position, |scattered| scattered.ranks[position] as usize)
    }

    /// The number of a rank's host.
    pub fn of_rank(&self, rank: usize) -> usize {
        match &self.scattered {
            Some(scattered) => scattered.hosts_by_rank[rank] as usize,
            None => self.starts.partition_point(|&start| start as usize <= rank) - 1,
        }
    }

    fn of(comm: &Comm, order: ReductionOrder) -> Option<Self> {
        let (job, group) = (comm.process.job(), &comm.group);
        if [1, job.size()].contains(&job.host_count()) || !comm.process.peers.are_in_job(group) {
            return None;
        }
        let mut numbers = FxHashMap::default();
        let number = |peer: Peer| {
            let next = numbers.len() as u32;
            *numbers.entry(job.host_of(peer.0)).or_insert(next)
        };
        let mut hosts_by_rank: Box<[u32]> = group.iter().map(number).collect();
        if order == ReductionOrder::Ranks {
            let borders = (1..group.size()).filter(|&rank| hosts_by_rank[rank] != hosts_by_rank[rank - 1]);
            let block_bits = borders.map(usize::trailing_zeros).min()?;
            hosts_by_rank = (0..group.size() as u32).map(|rank| rank >> block_bits).collect();
        }
        let mut ranks: Box<[u32]> = (0..group.size() as u32).collect();
        ranks.sort_by_key(|&rank| hosts_by_rank[rank as usize]);
        let is_same_host = |&one: &u32, &next: &u32| hosts_by_rank[one as usize] == hosts_by_rank[next as usize];
        let by_host: Vec<_> = ranks.chunk_by(is_same_host).collect();
        if !(2..group.size()).contains(&by_host.len()) {
            return None;
        }
        let (own, peer) = (hosts_by_rank[comm.rank] as usize, |&rank: &u32| group.peer(rank as usize));
        let local_rank = by_host[own].binary_search(&(comm.rank as u32)).ok()?;
        let sizes = by_host.iter().map(|host| host.len());
        let counterparts: Option<Vec<_>> = by_host.iter().map(|host| host.get(local_rank).map(peer)).collect();
        let ends = sizes.clone().scan(0, |end, size| {
            *end += size as u32;
            Some(*end)
        });
        Some(Self {
            here: Group::from_peers(by_host[own].iter().map(peer)),
            local_rank,
            own,
            leaders: Group::from_peers(by_host.iter().map(|host| peer(&host[0]))),
            counterparts: Group::from_peers(counterparts.unwrap_or_default()),
            sizes: sizes.clone().min()?..=sizes.max()?,
            trees: Default::default(),
            starts: [0].into_iter().chain(ends).collect(),
            scattered: (!ranks.is_sorted()).then_some(Scattered { ranks, hosts_by_rank }),
        })
    }
}
