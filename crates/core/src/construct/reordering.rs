//! Topologies whose ranks may be reordered: learning where the ranks run, and giving each its node.

use ferry_system::topology::Locality;

use super::topologies::{with_members, with_topology};
use crate::group::Group;
use crate::topology::{DistGraph, Edges, Place, Topology, WeightedGraph, assign};
use crate::{Comm, Context, Result, coll};

/// Collective. Like [`with_topology`], with the ranks in an order that keeps neighbours close together.
pub fn with_reordered_topology(comm: &Comm, topology: Topology) -> Result<Option<Comm>> {
    comm.check_intra()?;
    if !comm.process().params().topo_reorder {
        return with_topology(comm, topology);
    }
    let (creation, job) = (comm.next_creation(), comm.process().job());
    let is_one_job = comm.process().peers.are_in_job(comm.group());
    let host = if is_one_job { job.host_of(job.rank()).into() } else { Context::of_name(job.host_name()).0 };
    let mut places = coll::allgather_values(comm, &[place(host, job.locality())])?;
    places.truncate(topology.size().unwrap_or(comm.size()));

    let (node_of, topology) = match topology {
        _ if places.iter().all(|&place| place == places[0]) => ((0..places.len()).collect(), topology),
        Topology::Cartesian(ref grid) => (assign(grid, &places), topology),
        Topology::Graph(ref graph) => (assign(&graph.weighted(), &places), topology),
        Topology::DistGraph(own) => reorder_dist_graph(comm, own, &places)?,
    };
    let mut ranks = Vec::from_iter(0..node_of.len());
    ranks.sort_by_key(|&rank| node_of[rank]);
    let members = || Group::from_peers(ranks.iter().map(|&rank| comm.group().peer(rank)));
    Ok((comm.rank() < ranks.len()).then(|| with_members(comm, creation, members(), topology)))
}

/// Local. The node of a grid or a graph that this rank would take, if any.
///
/// A rank knows every rank's host, and how the launcher bound those of its own. That is enough, since the order within
/// a host depends on no other. Nothing is known of other jobs' ranks, so with any of those the order stays.
pub fn map_rank(comm: &Comm, topology: &Topology) -> Result<Option<usize>> {
    comm.check_intra()?;
    let (process, size) = (comm.process(), topology.size().unwrap_or(comm.size()));
    if !process.params().topo_reorder || size > comm.size() || !process.peers.are_in_job(comm.group()) {
        return Ok((comm.rank() < size).then_some(comm.rank()));
    }
    let (job, localities) = (process.job(), process.job().initial_localities());
    let locality = |rank| job.local_index(rank).map_or(Locality::ANYWHERE, |index| localities[index as usize]);
    let members = comm.group().iter().take(size);
    let places = Vec::from_iter(members.map(|peer| place(job.host_of(peer.0).into(), locality(peer.0))));
    let node_of = match topology {
        Topology::Cartesian(grid) => assign(grid, &places),
        Topology::Graph(graph) => assign(&graph.weighted(), &places),
        Topology::DistGraph(_) => (0..size).collect(),
    };
    Ok(node_of.get(comm.rank()).copied())
}

fn place(host: u64, Locality { package, numa, l3 }: Locality) -> Place {
    [host, package.into(), numa.into(), l3.into()]
}

/// Collective. Rank 0 gathers the edges and decides. The graph stays as it was given, so the process that becomes rank
/// N gets the edges that the old rank N had, in their order.
fn reorder_dist_graph(comm: &Comm, own: DistGraph, places: &[Place]) -> Result<(Vec<usize>, Topology)> {
    let weight = |index| own.outgoing.weights.as_ref().map_or(1, |weights: &Vec<i32>| weights[index]);
    let edges = own.outgoing.ranks.iter().enumerate().map(|(index, &to)| [comm.rank() as i32, to, weight(index)]);
    let all_edges = send_to(comm, 0, edges.collect())?;
    let mut node_of = vec![0; comm.size()];
    if comm.rank() == 0 {
        node_of = assign(&WeightedGraph::new(comm.size(), all_edges), places);
    }
    coll::broadcast_values(comm, &mut node_of, 0)?;
    if node_of.is_sorted() {
        return Ok((node_of, Topology::DistGraph(own)));
    }

    let heir = node_of.iter().position(|&node| node == comm.rank()).expect("every node is taken");
    let mut words = send_to(comm, heir, [&own.incoming, &own.outgoing].map(encode).concat())?.into_iter();
    let (incoming, outgoing) = (decode(&mut words), decode(&mut words));
    Ok((node_of, Topology::DistGraph(DistGraph { incoming, outgoing })))
}

/// Collective. Each rank sends to one other, and gets all that was sent to it.
fn send_to<T: bytemuck::Pod>(comm: &Comm, rank: usize, values: Vec<T>) -> Result<Vec<T>> {
    let mut outgoing = vec![Vec::new(); comm.size()];
    outgoing[rank] = values;
    Ok(coll::alltoallv_values(comm, outgoing)?.concat())
}

/// The number of edges, whether they have weights, their ranks and their weights.
fn encode(Edges { ranks, weights }: &Edges) -> Vec<i32> {
    [&[ranks.len() as i32, weights.is_some().into()], &ranks[..], weights.as_deref().unwrap_or_default()].concat()
}

fn decode(words: &mut impl Iterator<Item = i32>) -> Edges {
    let (count, has_weights) = (words.next().unwrap_or(0) as usize, words.next() == Some(1));
    Edges { ranks: words.take(count).collect(), weights: has_weights.then(|| words.take(count).collect()) }
}
