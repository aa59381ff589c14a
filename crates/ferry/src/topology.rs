//! Grids and graphs of ranks, and collectives along their edges.

use std::ops::Deref;

use ferry_core::coll::{Blocks, Collective};
use ferry_core::topology::{Cartesian, DistGraph, Edges, Topology, dims_create};
use ferry_core::{Class, construct, error};
use ferry_derive::watched;

use crate::collective::{blocks, readable};
use crate::comm::{int, ints};
use crate::data::source;
use crate::{Comm, Data, Result};

/// A communicator whose ranks form a grid of `N` dimensions, numbered with the last one running fastest.
///
/// ```
/// ferry::testing::on_ranks(6, |world| {
///     let grid = world.grid(ferry::balanced_dimensions(6)?, [true, false])?;
///     let [row, _] = grid.coordinates();
///     let down = grid.shift(0, 1)?;
///     let mut above = [0];
///     grid.send_receive(&[row], down.to, &mut above, down.from, 0)?;
///     assert_eq!(above, [(row + 2) % 3]);
///     Ok(())
/// });
/// ```
#[derive(Debug)]
pub struct Grid<const N: usize>(Comm);

/// This rank's partners when all ranks pass data along one dimension. There is none beyond an edge.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shift {
    /// The rank to receive from.
    pub from: Option<usize>,
    /// The rank to send to.
    pub to: Option<usize>,
}

/// The most even way to arrange so many ranks in `N` dimensions, the longest first.
pub fn balanced_dimensions<const N: usize>(ranks: usize) -> Result<[usize; N]> {
    let mut dimensions = [0; N];
    dims_create(int(ranks, Class::Dims)?, &mut dimensions)?;
    Ok(dimensions.map(|length| length as usize))
}

/// Topologies.
#[watched]
impl Comm {
    /// Collective. Arranges all ranks in a grid, whose `periodic` dimensions wrap around.
    pub fn grid<const N: usize>(&self, dimensions: [usize; N], periodic: [bool; N]) -> Result<Grid<N>> {
        let cartesian = Cartesian::new(&ints(&dimensions, Class::Dims)?, periodic, self.size())?;
        if cartesian.size() != self.size() {
            return Err(error!(Dims, "a grid of {dimensions:?} has no room for all {} ranks", self.size()));
        }
        self.with_topology(Topology::Cartesian(cartesian)).map(Grid)
    }

    /// Collective. The same ranks in a graph, where this one hears from `sources` and speaks to `destinations`.
    pub fn graph(&self, sources: &[usize], destinations: &[usize]) -> Result<Self> {
        let edges = |ranks| Edges::new(&ints(ranks, Class::Rank)?, None, self.size());
        self.with_topology(Topology::DistGraph(DistGraph { incoming: edges(sources)?, outgoing: edges(destinations)? }))
    }

    /// Collective. The same grid or graph, with the processes renumbered so that neighbours run close together. The
    /// process that becomes rank N gets the neighbours that rank N has here.
    pub fn reordered(&self) -> Result<Self> {
        let topology =
            self.raw.topology().ok_or_else(|| error!(Topology, "only a grid or a graph can be reordered"))?;
        let raw = construct::with_reordered_topology(&self.raw, Topology::clone(topology))?;
        Ok(self.offspring(raw.expect("the topology has room for every rank")))
    }

    /// Collective. Sends `own` to every neighbour, and receives equally many values from each.
    ///
    /// A graph's neighbours are in the order given. A grid has two for each dimension, the lower one first; the part
    /// for one that lies beyond an edge stays as it is.
    pub fn neighbour_all_gather<T: Data>(&self, own: &[T], incoming: &mut [T]) -> Result<()> {
        let sources = self.raw.neighbours()?.sources.len();
        // SAFETY: the call blocks.
        let (first, output) = unsafe { (source(own), blocks(incoming, sources, own.len())?) };
        self.run(&Collective::Neighbours { input: Blocks::Regular { first, stride: 0 }, output })
    }

    /// Like [`neighbour_all_gather`](Self::neighbour_all_gather), with one of equal parts of `outgoing` for each.
    pub fn neighbour_all_to_all<T: Data>(&self, outgoing: &[T], incoming: &mut [T]) -> Result<()> {
        let neighbours = self.raw.neighbours()?;
        // SAFETY: the call blocks, and only reads its input.
        let cut = |values: *mut [T], count: usize| unsafe { blocks(values, count, values.len() / count.max(1)) };
        let input = cut(readable(outgoing), neighbours.destinations.len())?;
        self.run(&Collective::Neighbours { input, output: cut(incoming, neighbours.sources.len())? })
    }

    fn with_topology(&self, topology: Topology) -> Result<Self> {
        let raw = construct::with_topology(&self.raw, topology)?;
        Ok(self.offspring(raw.expect("the topology has room for every rank")))
    }
}

impl<const N: usize> Grid<N> {
    /// The number of ranks along each dimension.
    pub fn dimensions(&self) -> [usize; N] {
        array_of(self.cartesian().dims())
    }

    /// This rank's place.
    pub fn coordinates(&self) -> [usize; N] {
        array_of(self.cartesian().coords(self.rank()))
    }

    /// The rank at a place.
    pub fn rank_at(&self, coordinates: [usize; N]) -> Result<usize> {
        self.cartesian().rank(&ints(&coordinates, Class::Arg)?)
    }

    /// This rank's partners `distance` away along a dimension.
    pub fn shift(&self, dimension: usize, distance: i32) -> Result<Shift> {
        let partners = self.cartesian().shift(self.rank(), int(dimension, Class::Dims)?, distance)?;
        let [from, to] = partners.map(|rank| rank.try_into().ok());
        Ok(Shift { from, to })
    }

    /// Collective. The row, column or plane through this rank that spans the marked dimensions.
    pub fn slice(&self, spans: [bool; N]) -> Result<Comm> {
        Ok(self.offspring(construct::subgrid(&self.raw, &spans)?))
    }

    /// Collective. As [`Comm::reordered`]: each host, and each of its caches, gets a compact block.
    pub fn reordered(&self) -> Result<Self> {
        self.0.reordered().map(Self)
    }

    fn cartesian(&self) -> &Cartesian {
        self.raw.cartesian().expect("a grid is Cartesian")
    }
}

impl<const N: usize> Deref for Grid<N> {
    type Target = Comm;

    fn deref(&self) -> &Comm {
        &self.0
    }
}

fn array_of<const N: usize>(mut numbers: impl Iterator<Item = i32>) -> [usize; N] {
    [(); N].map(|()| numbers.next().expect("a number for each dimension") as usize)
}
