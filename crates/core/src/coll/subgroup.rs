//! The ranks that one level of an algorithm runs among.
//!
//! Hierarchical collectives, as in Open MPI's coll/han and MPICH's SMP algorithms, run within each host and then among
//! leaders, so data crosses the network once for a host. Each level is a subgroup, and needs no communicator.

use ferry_transport::Peer;

use crate::Comm;
use crate::comm::{DomainTrees, Hosts};
use crate::group::Group;

#[derive(Clone, Copy)]
pub struct Subgroup<'a> {
    group: &'a Group,
    /// A rank that is played by another process than the group's.
    stand_in: (u32, Peer),
    pub size: usize,
    /// This process's number among them.
    pub rank: usize,
    pub level: Level<'a>,
}

#[derive(Clone, Copy)]
pub enum Level<'a> {
    /// A communicator's whole group.
    Whole,
    Host(&'a DomainTrees),
    /// One rank on each host.
    Leaders,
}

impl<'a> Subgroup<'a> {
    pub fn of(group: &'a Group, rank: usize) -> Self {
        Self { group, stand_in: (u32::MAX, Peer(0)), size: group.size(), rank, level: Level::Whole }
    }

    /// The ranks on this host, of which the first is its leader.
    pub fn host(hosts: &'a Hosts) -> Self {
        Self { level: Level::Host(&hosts.trees), ..Self::of(&hosts.here, hosts.local_rank) }
    }

    /// This rank and its counterparts on the other hosts, if it is among the first `leaders` of its own.
    pub fn leaders(hosts: &'a Hosts, leaders: usize) -> Option<Self> {
        (hosts.local_rank < leaders).then(|| Self { level: Level::Leaders, ..Self::of(&hosts.counterparts, hosts.own) })
    }

    /// The levels of a call that has a root, which leads its own host: this host's ranks, and the leaders if this rank is
    /// one. Each comes with its root.
    pub fn rooted(comm: &Comm, hosts: &'a Hosts, root: usize) -> ((Self, usize), Option<(Self, usize)>) {
        let (root_peer, root_host) = (comm.group().peer(root), hosts.of_rank(root));
        let local_root = if root_host == hosts.own { hosts.here.rank_of(root_peer).unwrap_or(0) } else { 0 };
        let leaders = Self::of(&hosts.leaders, hosts.own);
        let leaders = Self { stand_in: (root_host as u32, root_peer), level: Level::Leaders, ..leaders };
        ((Self::host(hosts), local_root), (hosts.local_rank == local_root).then_some((leaders, root_host)))
    }

    #[inline]
    pub fn peer(&self, rank: usize) -> Peer {
        if rank as u32 == self.stand_in.0 { self.stand_in.1 } else { self.group.peer(rank) }
    }
}
