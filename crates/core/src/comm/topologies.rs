//! Communicators that have a topology. Ranks keep their order.

use std::sync::Arc;

use super::Comm;
use crate::coll::{Blocks, Collective};
use crate::datatype::Buffer;
use crate::group::Group;
use crate::topology::{Cartesian, DistGraph, Edges, Graph, Topology};
use crate::{Error, Result, error};

impl Comm {
    /// Collective. The ranks that the topology has no room for get nothing.
    pub fn with_topology(&self, topology: Topology) -> Result<Option<Self>> {
        self.check_intra()?;
        let size = match &topology {
            Topology::Cartesian(grid) => grid.size(),
            Topology::Graph(graph) => graph.index().len(),
            Topology::DistGraph(_) => self.size(),
        };
        let creation = self.next_creation();
        let group =
            if size == self.size() { self.group.clone() } else { Group::from_peers(self.group.iter().take(size)) };
        let topology = Some(Arc::new(topology));
        self.synchronised((self.rank < size).then(|| Self { topology, ..self.child(creation, group, None) }))
    }

    /// Collective. The part of the grid through this rank that keeps the marked dimensions.
    pub fn subgrid(&self, keep: &[bool]) -> Result<Self> {
        let (grid, ranks) = self.cartesian()?.sub(self.rank, keep);
        let group = Group::from_peers(ranks.into_iter().map(|rank| self.group.peer(rank)));
        self.synchronised(Self {
            topology: Some(Arc::new(Topology::Cartesian(grid))),
            ..self.child(self.next_creation(), group, None)
        })
    }

    /// Collective. Takes any edges from each rank, as their sources and destinations, and returns this rank's own.
    pub fn distribute_edges(&self, sources: &Edges, destinations: &Edges) -> Result<DistGraph> {
        self.check_intra()?;
        let mut outgoing = vec![Vec::new(); self.size()];
        for (index, (&source, &destination)) in sources.ranks.iter().zip(&destinations.ranks).enumerate() {
            let edge = [source, destination, destinations.weights.as_ref().map_or(0, |weights| weights[index])];
            outgoing[source as usize].push(edge);
            if destination != source {
                outgoing[destination as usize].push(edge);
            }
        }
        let mut counts: Vec<_> = outgoing.iter().map(|edges| vec![edges.len()]).collect();
        let mut incoming_counts = counts.clone();
        self.exchange_lists(&mut counts, &mut incoming_counts)?;
        let mut incoming: Vec<_> = incoming_counts.iter().map(|count| vec![[0; 3]; count[0]]).collect();
        self.exchange_lists(&mut outgoing, &mut incoming)?;

        let with_my_end = |mine: usize| {
            let edges = incoming.iter().flatten().filter(|edge| edge[mine] == self.rank as i32);
            let (ranks, weights) = edges.map(|edge| (edge[1 - mine], edge[2])).unzip();
            Edges { ranks, weights: destinations.weights.as_ref().and(Some(weights)) }
        };
        Ok(DistGraph { outgoing: with_my_end(0), incoming: with_my_end(1) })
    }

    pub fn cartesian(&self) -> Result<&Cartesian> {
        let Some(Topology::Cartesian(grid)) = self.topology.as_deref() else { return Err(self.lacks("Cartesian")) };
        Ok(grid)
    }

    pub fn graph(&self) -> Result<&Graph> {
        let Some(Topology::Graph(graph)) = self.topology.as_deref() else { return Err(self.lacks("graph")) };
        Ok(graph)
    }

    pub fn dist_graph(&self) -> Result<&DistGraph> {
        let Some(Topology::DistGraph(graph)) = self.topology.as_deref() else {
            return Err(self.lacks("distributed graph"));
        };
        Ok(graph)
    }

    fn lacks(&self, kind: &str) -> Error {
        error!(Topology, "{} has no {kind} topology", self.describe())
    }

    fn exchange_lists<T: bytemuck::Pod>(&self, outgoing: &mut [Vec<T>], incoming: &mut [Vec<T>]) -> Result<()> {
        // SAFETY: the call blocks, so the borrows cover the buffers' use.
        let block = |list: &mut Vec<T>| unsafe { Buffer::of_mut(list) };
        let [input, output] = [outgoing, incoming].map(|lists| Blocks::Listed(lists.iter_mut().map(block).collect()));
        self.run(&Collective::Alltoall { input: Some(input), output })
    }
}
