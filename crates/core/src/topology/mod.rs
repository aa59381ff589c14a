//! Virtual topologies: data and arithmetic, with no communication.

mod blocks;
mod cartesian;
mod dims;
mod graph;
mod partition;
mod reorder;

pub use cartesian::Cartesian;
pub use dims::dims_create;
pub use graph::{DistGraph, Edges, Graph};
pub(crate) use partition::WeightedGraph;
pub(crate) use reorder::{Place, assign};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Topology {
    Cartesian(Cartesian),
    Graph(Graph),
    DistGraph(DistGraph),
}

/// The ranks that a neighbourhood collective receives from and sends to, in the order of its buffers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Neighbours {
    pub sources: Vec<i32>,
    pub destinations: Vec<i32>,
}

impl Topology {
    /// The number of nodes. A distributed graph has one for every rank, and does not know how many that is.
    pub fn size(&self) -> Option<usize> {
        match self {
            Self::Cartesian(grid) => Some(grid.size()),
            Self::Graph(graph) => Some(graph.index().len()),
            Self::DistGraph(_) => None,
        }
    }

    /// A distributed graph knows only the neighbours of the process that holds it, so `rank` must be that one's.
    pub fn neighbours(&self, rank: usize) -> Neighbours {
        let symmetric = |ranks: Vec<i32>| Neighbours { sources: ranks.clone(), destinations: ranks };
        match self {
            Self::Cartesian(grid) => symmetric(grid.neighbours(rank)),
            Self::Graph(graph) => symmetric(graph.neighbours(rank).to_vec()),
            Self::DistGraph(graph) => {
                Neighbours { sources: graph.incoming.ranks.clone(), destinations: graph.outgoing.ranks.clone() }
            }
        }
    }

    /// `MPI_CART`, `MPI_GRAPH` or `MPI_DIST_GRAPH`, in the standard ABI.
    pub fn kind(&self) -> i32 {
        match self {
            Self::Cartesian(_) => 211,
            Self::Graph(_) => 212,
            Self::DistGraph(_) => 213,
        }
    }
}
