//! How a communicator lies on the hosts.

use ferry_transport::Peer;
use rustc_hash::FxHashMap;

use super::Comm;
use crate::group::Group;

/// The hosts of a group as one rank sees them, numbered in the order of their first ranks.
pub struct Hosts {
    /// The ranks on this host. The first is its leader.
    pub here: Group,
    /// This rank's among them.
    pub local_rank: usize,
    pub leaders: Group,
    /// This host's number.
    pub own: usize,
    /// The largest power of two such that no aligned block of that many ranks spans hosts.
    pub block_len: usize,
    /// From the job's numbers for the hosts to ours.
    numbers: FxHashMap<u32, usize>,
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

    /// `None` unless the group spans hosts and some host has several of its ranks. Also `None` if some ranks belong to
    /// another job, whose hosts only that job knows.
    pub(crate) fn hosts(&self) -> Option<&Hosts> {
        self.hosts.get_or_init(|| Hosts::of(self).map(Box::new)).as_deref()
    }
}

impl Hosts {
    /// The number of a rank's host.
    pub fn of_rank(&self, comm: &Comm, rank: usize) -> usize {
        self.numbers[&comm.process.job().host_of(comm.group.peer(rank).0)]
    }

    fn of(comm: &Comm) -> Option<Self> {
        let (job, group, me) = (comm.process.job(), &comm.group, comm.process.me());
        if [1, job.size()].contains(&job.host_count()) || !comm.process.peers.are_in_job(group) {
            return None;
        }
        let (mut numbers, mut leaders, host_of) = (FxHashMap::default(), Vec::new(), |peer: Peer| job.host_of(peer.0));
        for peer in group.iter() {
            numbers.entry(host_of(peer)).or_insert_with(|| {
                leaders.push(peer);
                leaders.len() - 1
            });
        }
        if !(2..group.size()).contains(&leaders.len()) {
            return None;
        }
        let borders = (1..group.size()).filter(|&rank| host_of(group.peer(rank)) != host_of(group.peer(rank - 1)));
        let block_len = borders.map(|rank| 1 << rank.trailing_zeros()).min()?;
        let here = Group::from_peers(group.iter().filter(|&peer| host_of(peer) == host_of(me)));
        let (local_rank, own) = (here.rank_of(me)?, numbers[&host_of(me)]);
        Some(Self { here, local_rank, leaders: Group::from_peers(leaders), own, block_len, numbers })
    }
}
