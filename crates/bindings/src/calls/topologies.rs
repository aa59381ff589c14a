//! Virtual topologies.

use std::sync::Arc;

use ferry_core::info::Info;
use ferry_core::topology::{self, Cartesian, DistGraph, Edges, Graph, Topology};
use ferry_core::{Comm, Result, ensure};

use super::communicators::{NewComm, with_hints};
use crate::{Array, Lazy};

/// Nothing for `MPI_UNWEIGHTED`.
type Weights = Option<Array<i32>>;

pub fn topo_test(comm: &Comm) -> Result<Option<i32>> {
    Ok(comm.topology().map(|topology| topology.kind()))
}

pub fn dims_create(nnodes: i32, ndims: i32, dims: Lazy<Array<i32>>) -> Result<()> {
    let (count, dims) = (dimensions(ndims)?, dims.get()?);
    let mut lengths = dims.take(count)?;
    topology::dims_create(nnodes, &mut lengths)?;
    dims.fill(lengths)
}

pub fn cart_create(comm_old: &Comm, ndims: i32, dims: Lazy<Vec<i32>>, periods: Lazy<Vec<bool>>) -> Result<NewComm> {
    Ok(comm_old.with_topology(Topology::Cartesian(grid(comm_old, ndims, dims, periods)?))?.map(Arc::new))
}

pub fn cart_map(comm: &Comm, ndims: i32, dims: Lazy<Vec<i32>>, periods: Lazy<Vec<bool>>) -> Result<Option<usize>> {
    rank_among(comm, grid(comm, ndims, dims, periods)?.size())
}

pub fn cart_sub(comm: &Comm, remain_dims: Array<bool>) -> Result<Arc<Comm>> {
    comm.subgrid(&remain_dims.take(comm.cartesian()?.ndims())?).map(Arc::new)
}

pub fn cartdim_get(comm: &Comm) -> Result<usize> {
    Ok(comm.cartesian()?.ndims())
}

pub fn cart_get(comm: &Comm) -> Result<(Vec<i32>, Vec<bool>, Vec<i32>)> {
    let grid = comm.cartesian()?;
    Ok((grid.dims().collect(), grid.periods().collect(), grid.coords(comm.rank()).collect()))
}

pub fn cart_rank(comm: &Comm, coords: Array<i32>) -> Result<usize> {
    let grid = comm.cartesian()?;
    grid.rank(&coords.take(grid.ndims())?)
}

pub fn cart_coords(comm: &Comm, rank: i32) -> Result<Vec<i32>> {
    Ok(comm.cartesian()?.coords(comm.group().check_rank(rank)?).collect())
}

pub fn cart_shift(comm: &Comm, direction: i32, disp: i32) -> Result<(i32, i32)> {
    comm.cartesian()?.shift(comm.rank(), direction, disp).map(Into::into)
}

pub fn graph_create(comm_old: &Comm, index: &[i32], edges: Array<i32>) -> Result<NewComm> {
    Ok(comm_old.with_topology(Topology::Graph(graph(comm_old, index, edges)?))?.map(Arc::new))
}

pub fn graph_map(comm: &Comm, index: &[i32], edges: Array<i32>) -> Result<Option<usize>> {
    rank_among(comm, graph(comm, index, edges)?.index().len())
}

pub fn graphdims_get(comm: &Comm) -> Result<(usize, usize)> {
    comm.graph().map(|graph| (graph.index().len(), graph.edges().len()))
}

pub fn graph_get(comm: &Comm) -> Result<(Vec<i32>, Vec<i32>)> {
    comm.graph().map(|graph| (graph.index().to_vec(), graph.edges().to_vec()))
}

pub fn graph_neighbors(comm: &Comm, rank: i32) -> Result<Vec<i32>> {
    Ok(comm.graph()?.neighbours(comm.group().check_rank(rank)?).to_vec())
}

pub fn graph_neighbors_count(comm: &Comm, rank: i32) -> Result<usize> {
    graph_neighbors(comm, rank).map(|neighbours| neighbours.len())
}

pub fn dist_graph_create_adjacent(
    comm_old: &Comm,
    sources: &[i32],
    sourceweights: Weights,
    destinations: &[i32],
    destweights: Weights,
    info: Info,
) -> Result<NewComm> {
    let (incoming, outgoing) = (edges(comm_old, sources, sourceweights)?, edges(comm_old, destinations, destweights)?);
    with_dist_graph(comm_old, DistGraph { incoming, outgoing }, &info)
}

pub fn dist_graph_create(
    comm_old: &Comm,
    sources: &[i32],
    degrees: &[usize],
    destinations: Array<i32>,
    weights: Weights,
    info: Info,
) -> Result<NewComm> {
    let destinations = edges(comm_old, &destinations.take(degrees.iter().sum())?, weights)?;
    let sources: Vec<_> =
        sources.iter().zip(degrees).flat_map(|(&rank, &degree)| std::iter::repeat_n(rank, degree)).collect();
    with_dist_graph(comm_old, comm_old.distribute_edges(&edges(comm_old, &sources, None)?, &destinations)?, &info)
}

pub fn dist_graph_neighbors_count(comm: &Comm) -> Result<(usize, usize, bool)> {
    comm.dist_graph().map(|graph| (graph.incoming.ranks.len(), graph.outgoing.ranks.len(), graph.is_weighted()))
}

#[expect(clippy::type_complexity, reason = "the procedure's four arrays")]
pub fn dist_graph_neighbors(comm: &Comm) -> Result<(Vec<i32>, Vec<i32>, Vec<i32>, Vec<i32>)> {
    let DistGraph { incoming, outgoing } = comm.dist_graph()?.clone();
    Ok((incoming.ranks, incoming.weights.unwrap_or_default(), outgoing.ranks, outgoing.weights.unwrap_or_default()))
}

fn dimensions(ndims: i32) -> Result<usize> {
    ensure!(ndims >= 0, Dims, "ndims is {ndims}, which is negative");
    Ok(ndims as usize)
}

fn grid(comm: &Comm, ndims: i32, dims: Lazy<Vec<i32>>, periods: Lazy<Vec<bool>>) -> Result<Cartesian> {
    dimensions(ndims)?;
    Cartesian::new(&dims.get()?, periods.get()?, comm.size())
}

fn graph(comm: &Comm, index: &[i32], edges: Array<i32>) -> Result<Graph> {
    Graph::new(index, &edges.take(Graph::edge_count(index)?)?, comm.size())
}

fn edges(comm: &Comm, ranks: &[i32], weights: Weights) -> Result<Edges> {
    Edges::new(ranks, weights.map(|weights| weights.take(ranks.len())).transpose()?.as_deref(), comm.size())
}

fn with_dist_graph(comm: &Comm, graph: DistGraph, hints: &Info) -> Result<NewComm> {
    Ok(comm.with_topology(Topology::DistGraph(graph))?.map(|new| with_hints(new, hints)))
}

/// Ranks keep their places in a topology.
fn rank_among(comm: &Comm, size: usize) -> Result<Option<usize>> {
    comm.check_intra()?;
    Ok((comm.rank() < size).then_some(comm.rank()))
}
