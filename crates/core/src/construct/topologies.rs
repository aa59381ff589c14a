//! Communicators that have a topology.

use std::sync::Arc;

use crate::group::Group;
use crate::topology::{DistGraph, Edges, Topology};
use crate::{Comm, Result, coll};

/// Collective. The ranks keep their order, and those that the topology has no room for get nothing.
pub fn with_topology(comm: &Comm, topology: Topology) -> Result<Option<Comm>> {
    comm.check_intra()?;
    let (creation, size) = (comm.next_creation(), topology.size().unwrap_or(comm.size()));
    let group =
        if size == comm.size() { comm.group().clone() } else { Group::from_peers(comm.group().iter().take(size)) };
    super::synchronised(comm, (comm.rank() < size).then(|| with_members(comm, creation, group, topology)))
}

/// Collective. The part of the grid through this rank that keeps the dimensions for which `keep` is true.
pub fn subgrid(comm: &Comm, keep: &[bool]) -> Result<Comm> {
    let (grid, ranks) = comm.cartesian()?.sub(comm.rank(), keep);
    let group = Group::from_peers(ranks.into_iter().map(|rank| comm.group().peer(rank)));
    super::synchronised(comm, with_members(comm, comm.next_creation(), group, Topology::Cartesian(grid)))
}

pub(super) fn with_members(parent: &Comm, creation: u64, members: Group, topology: Topology) -> Comm {
    parent.child(creation, members, None).with_topology(Some(Arc::new(topology)))
}

/// Collective. Takes any edges from each rank, as their sources and destinations, and returns this rank's own.
pub fn distribute_edges(comm: &Comm, sources: &Edges, destinations: &Edges) -> Result<DistGraph> {
    comm.check_intra()?;
    let mut outgoing = vec![Vec::new(); comm.size()];
    for (index, (&source, &destination)) in sources.ranks.iter().zip(&destinations.ranks).enumerate() {
        let edge = [source, destination, destinations.weights.as_ref().map_or(0, |weights| weights[index])];
        outgoing[source as usize].push(edge);
        if destination != source {
            outgoing[destination as usize].push(edge);
        }
    }
    let incoming = coll::alltoallv_values(comm, outgoing)?;

    let with_my_end = |mine: usize| {
        let edges = incoming.iter().flatten().filter(|edge| edge[mine] == comm.rank() as i32);
        let (ranks, weights) = edges.map(|edge| (edge[1 - mine], edge[2])).unzip();
        Edges { ranks, weights: destinations.weights.as_ref().and(Some(weights)) }
    };
    Ok(DistGraph { outgoing: with_my_end(0), incoming: with_my_end(1) })
}
