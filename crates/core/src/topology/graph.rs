//! Graphs, held whole by every process or each process's own edges only.

use super::WeightedGraph;
use crate::{PROC_NULL, Result, ensure, error};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Graph {
    /// Where each node's neighbours end in `edges`.
    index: Vec<i32>,
    edges: Vec<i32>,
}

/// The edges that end and start at one process.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DistGraph {
    pub incoming: Edges,
    pub outgoing: Edges,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Edges {
    pub ranks: Vec<i32>,
    pub weights: Option<Vec<i32>>,
}

impl Graph {
    /// A graph of at most `available` nodes. An edge may lead to [`PROC_NULL`].
    pub fn new(index: &[i32], edges: &[i32], available: usize) -> Result<Self> {
        let (nodes, fits) = (index.len(), index.len() <= available);
        ensure!(fits, Arg, "a graph of {nodes} nodes needs more than the communicator's {available} ranks");
        let count = Self::edge_count(index)?;
        ensure!(count <= edges.len(), Arg, "the index counts {count} edges of {}", edges.len());
        check_ranks(&edges[..count], nodes)?;
        Ok(Self { index: index.to_vec(), edges: edges[..count].to_vec() })
    }

    /// How many edges go with an index.
    pub fn edge_count(index: &[i32]) -> Result<usize> {
        let count = index.iter().enumerate().try_fold(0, |start, (node, &end)| {
            ensure!(end >= start, Arg, "the index falls from {start} to {end} at node {node}");
            Ok(end)
        });
        count.map(|count| count as usize)
    }

    pub fn index(&self) -> &[i32] {
        &self.index
    }

    pub fn edges(&self) -> &[i32] {
        &self.edges
    }

    pub fn neighbours(&self, node: usize) -> &[i32] {
        let start = node.checked_sub(1).map_or(0, |before| self.index[before]);
        &self.edges[start as usize..self.index[node] as usize]
    }

    /// An edge weighs as much as the number of times that it is listed.
    pub(crate) fn weighted(&self) -> WeightedGraph {
        let edges = |node| self.neighbours(node).iter().map(move |&other| [node as i32, other, 1]);
        WeightedGraph::new(self.index.len(), (0..self.index.len()).flat_map(edges))
    }
}

impl DistGraph {
    pub fn is_weighted(&self) -> bool {
        self.incoming.weights.is_some() || self.outgoing.weights.is_some()
    }
}

impl Edges {
    /// Edges to or from ranks below `size`, or [`PROC_NULL`].
    pub fn new(ranks: &[i32], weights: Option<&[i32]>, size: usize) -> Result<Self> {
        check_ranks(ranks, size)?;
        if let Some(weights) = weights {
            ensure!(weights.len() == ranks.len(), Arg, "{} edges have {} weights", ranks.len(), weights.len());
        }
        Ok(Self { ranks: ranks.to_vec(), weights: weights.map(<[i32]>::to_vec) })
    }

    /// Drops the edges that have [`PROC_NULL`] at either end. The two lists hold the ends of the same edges.
    pub fn drop_loose(sources: &mut Self, destinations: &mut Self) {
        let ends = sources.ranks.iter().zip(&destinations.ranks);
        let are_whole = Vec::from_iter(ends.map(|(&from, &to)| from != PROC_NULL && to != PROC_NULL));
        for Self { ranks, weights } in [sources, destinations] {
            for list in [Some(ranks), weights.as_mut()].into_iter().flatten() {
                let mut are_whole = are_whole.iter();
                list.retain(|_| are_whole.next() == Some(&true));
            }
        }
    }
}

fn check_ranks(ranks: &[i32], size: usize) -> Result<()> {
    let outside = ranks.iter().find(|&&rank| rank as usize >= size && rank != PROC_NULL);
    outside.map_or(Ok(()), |rank| Err(error!(Rank, "an edge names rank {rank} in a graph of {size}")))
}
