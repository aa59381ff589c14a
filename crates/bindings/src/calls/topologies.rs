//! Virtual topologies.

use std::sync::Arc;

use ferry_core::info::Info;
use ferry_core::topology::{self, Cartesian, DistGraph, Edges, Graph, Topology};
use ferry_core::{Comm, PROC_NULL, Result, construct, ensure, ensure_strict};

use super::communicators::{NewComm, with_hints};
use crate::{Array, Checks, Lazy};

/// `None` for `MPI_UNWEIGHTED`.
type Weights = Option<Array<i32>>;

pub fn topo_test(comm: &Comm) -> Result<Option<i32>> {
    Ok(comm.topology().map(|topology| topology.kind()))
}

pub fn dims_create(nnodes: i32, ndims: i32, dims: Lazy<Array<i32>>) -> Result<()> {
    let (count, dims) = (dimensions(ndims)?, dims.get()?);
    let mut lengths = dims.take(count)?;
    let filled = topology::dims_create(nnodes, &mut lengths);
    // If all dimensions are given and their product divides `nnodes`, they are accepted unchanged.
    let is_fraction = nnodes > 0 && grid_size(&lengths).is_some_and(|size| (nnodes as usize).is_multiple_of(size));
    if is_fraction { Checks.or(filled, ()) } else { filled }?;
    dims.fill(lengths)
}

pub fn cart_create(
    comm_old: &Comm,
    ndims: i32,
    dims: Lazy<Vec<i32>>,
    periods: Lazy<Vec<bool>>,
    reorder: bool,
) -> Result<NewComm> {
    let grid = grid(ndims, dims, periods, comm_old.size())?;
    Ok(create(comm_old, Topology::Cartesian(grid), reorder)?.map(Arc::new))
}

pub fn cart_map(comm: &Comm, ndims: i32, dims: Lazy<Vec<i32>>, periods: Lazy<Vec<bool>>) -> Result<Option<usize>> {
    let (grid, size) = (grid(ndims, dims, periods, i32::MAX as usize)?, comm.size());
    ensure_strict!(Checks, grid.size() <= size, Arg, "the grid has {} places, and there are {size} ranks", grid.size());
    construct::map_rank(comm, &Topology::Cartesian(grid))
}

pub fn cart_sub(comm: &Comm, remain_dims: Array<bool>) -> Result<Arc<Comm>> {
    construct::subgrid(comm, &remain_dims.take(comm.cartesian()?.ndims())?).map(Arc::new)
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

pub fn graph_create(comm_old: &Comm, index: &[i32], edges: Array<i32>, reorder: bool) -> Result<NewComm> {
    Ok(create(comm_old, Topology::Graph(graph(comm_old, index, edges)?), reorder)?.map(Arc::new))
}

pub fn graph_map(comm: &Comm, index: &[i32], edges: Array<i32>) -> Result<Option<usize>> {
    // Bad edges are tolerated, and count as none.
    let edgeless = Graph::new(&vec![0; index.len()], &[], comm.size())?;
    construct::map_rank(comm, &Topology::Graph(Checks.or(graph(comm, index, edges), edgeless)?))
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
    reorder: bool,
) -> Result<NewComm> {
    let (incoming, outgoing) = (edges(comm_old, sources, sourceweights)?, edges(comm_old, destinations, destweights)?);
    with_dist_graph(comm_old, DistGraph { incoming, outgoing }, &info, reorder)
}

pub fn dist_graph_create(
    comm_old: &Comm,
    sources: &[i32],
    degrees: &[usize],
    destinations: Array<i32>,
    weights: Weights,
    info: Info,
    reorder: bool,
) -> Result<NewComm> {
    let mut destinations = edges(comm_old, &destinations.take(degrees.iter().sum())?, weights)?;
    let sources: Vec<_> =
        sources.iter().zip(degrees).flat_map(|(&rank, &degree)| std::iter::repeat_n(rank, degree)).collect();
    let mut sources = edges(comm_old, &sources, None)?;
    Edges::drop_loose(&mut sources, &mut destinations);
    with_dist_graph(comm_old, construct::distribute_edges(comm_old, &sources, &destinations)?, &info, reorder)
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

/// A dimension of length 0 leaves every rank out.
fn grid(ndims: i32, dims: Lazy<Vec<i32>>, periods: Lazy<Vec<bool>>, available: usize) -> Result<Cartesian> {
    dimensions(ndims)?;
    let dims = dims.get()?;
    let grid = Cartesian::new(&dims, periods.get()?, available);
    if dims.iter().min() == Some(&0) { Checks.or(grid, Cartesian::empty()) } else { grid }
}

/// `None` unless every length is positive.
fn grid_size(lengths: &[i32]) -> Option<usize> {
    lengths.iter().try_fold(1_usize, |size, &length| size.checked_mul(length as usize).filter(|_| length > 0))
}

fn graph(comm: &Comm, index: &[i32], edges: Array<i32>) -> Result<Graph> {
    let edges = edges.take(Graph::edge_count(index)?)?;
    check_ends(&edges)?;
    Graph::new(index, &edges, comm.size())
}

fn edges(comm: &Comm, ranks: &[i32], weights: Weights) -> Result<Edges> {
    check_ends(ranks)?;
    Edges::new(ranks, weights.map(|weights| weights.take(ranks.len())).transpose()?.as_deref(), comm.size())
}

fn check_ends(ranks: &[i32]) -> Result<()> {
    ensure_strict!(Checks, !ranks.contains(&PROC_NULL), Rank, "an edge names MPI_PROC_NULL");
    Ok(())
}

fn with_dist_graph(comm: &Comm, graph: DistGraph, hints: &Info, reorder: bool) -> Result<NewComm> {
    Ok(create(comm, Topology::DistGraph(graph), reorder)?.map(|new| with_hints(new, hints)))
}

fn create(comm: &Comm, topology: Topology, reorder: bool) -> Result<Option<Comm>> {
    if reorder { construct::with_reordered_topology(comm, topology) } else { construct::with_topology(comm, topology) }
}
