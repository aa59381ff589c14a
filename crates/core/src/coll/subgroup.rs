//! The ranks that one stage of an algorithm runs among.
//!
//! Hierarchical collectives, as in Open MPI's coll/han and MPICH's SMP algorithms, run within each host and then among
//! the node leaders, so data crosses the network once for a host. Each level is a subgroup, and needs no communicator.

use ferry_transport::Peer;

use crate::comm::Hosts;
use crate::group::Group;

/// `size` members of a group, `stride` apart, and numbered from 0.
#[derive(Clone, Copy)]
pub struct Subgroup<'a> {
    group: &'a Group,
    first: usize,
    stride: usize,
    pub size: usize,
    /// This process's number among them.
    pub rank: usize,
}

impl<'a> Subgroup<'a> {
    pub fn of(group: &'a Group, rank: usize) -> Self {
        Self { group, first: 0, stride: 1, size: group.size(), rank }
    }

    /// The ranks on this host, of which the first is the node leader.
    pub fn node(hosts: &'a Hosts) -> Self {
        Self::of(&hosts.here, hosts.local_rank)
    }

    /// The node leaders, if this rank is one.
    pub fn node_leaders(hosts: &'a Hosts) -> Option<Self> {
        (hosts.local_rank == 0).then(|| Self::of(&hosts.leaders, hosts.own))
    }

    /// This rank's aligned block of `len` ranks.
    pub fn block(self, len: usize) -> Self {
        let start = self.rank / len * len;
        Self { first: self.member(start), size: len.min(self.size - start), rank: self.rank - start, ..self }
    }

    /// The first rank of each aligned block of `len` ranks. This rank must be one of them.
    pub fn block_leaders(self, len: usize) -> Self {
        Self { stride: self.stride * len, size: self.size.div_ceil(len), rank: self.rank / len, ..self }
    }

    pub fn peer(&self, rank: usize) -> Peer {
        self.group.peer(self.member(rank))
    }

    fn member(&self, rank: usize) -> usize {
        self.first + rank * self.stride
    }
}
