//! Dividing a graph: recursive bisection, each by greedy growing and then the moves of Fiduccia and Mattheyses.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::reorder::{Pattern, by_bisection};

/// The most passes that refine a bisection.
const PASSES: usize = 8;
/// A pass ends after so many exchanges that find no better cut.
const PATIENCE: usize = 64;

/// An undirected graph, as each node's neighbours with their weights.
pub struct WeightedGraph(Vec<Vec<(usize, i64)>>);

/// Two sides of a graph, while nodes move between them.
struct Bisection<'a> {
    graph: &'a WeightedGraph,
    /// 0 or 1 for each node.
    sides: Vec<usize>,
    /// By how much the cut would fall if a node changed sides.
    gains: Vec<i64>,
    cut: i64,
    /// For each side, the nodes that may move: the greatest gain first, then the earliest entry. An entry is void once
    /// its node is locked or has another gain.
    queues: [BinaryHeap<(i64, Reverse<usize>, usize)>; 2],
    entries: usize,
    locked: Vec<bool>,
}

impl WeightedGraph {
    /// Takes each edge's source, destination and weight. Loops, weights below 1 and edges to no rank count for nothing.
    pub fn new(nodes: usize, edges: impl IntoIterator<Item = [i32; 3]>) -> Self {
        let mut neighbours = vec![Vec::new(); nodes];
        for [from, to, weight] in edges {
            if from != to && from.min(to) >= 0 && weight > 0 {
                neighbours[from as usize].push((to as usize, weight.into()));
                neighbours[to as usize].push((from as usize, weight.into()));
            }
        }
        Self(neighbours)
    }

    /// Refines both the given order and a side grown from the graph's rim, and takes the better.
    fn bisect(&self, nodes: &mut [usize], count: usize) {
        nodes.sort_unstable();
        let graph = self.induced(nodes);
        let mut given = Bisection::new(&graph);
        (0..count).for_each(|node| given.flip(node));
        let [given, grown] = [given, Bisection::grown(&graph, count)].map(Bisection::refined);
        let sides = if grown.cut < given.cut { grown.sides } else { given.sides };
        let mut sorted = Vec::from_iter(sides.into_iter().zip(nodes.iter().copied()));
        sorted.sort_unstable();
        nodes.iter_mut().zip(sorted).for_each(|(place, (_, node))| *place = node);
    }

    /// The graph among some nodes, given in rising order and numbered by that order.
    fn induced(&self, nodes: &[usize]) -> Self {
        let within = |(other, weight)| Some((nodes.binary_search(&other).ok()?, weight));
        Self(nodes.iter().map(|&node| self.edges(node).filter_map(within).collect()).collect())
    }

    /// The last node that a breadth-first search reaches.
    fn farthest_from(&self, start: usize) -> usize {
        let (mut order, mut seen, mut next) = (vec![start], vec![false; self.0.len()], 0);
        seen[start] = true;
        while let Some(&node) = order.get(next) {
            order.extend(self.edges(node).map(|edge| edge.0).filter(|&it| !std::mem::replace(&mut seen[it], true)));
            next += 1;
        }
        order[next - 1]
    }
}

impl Pattern for WeightedGraph {
    fn edges(&self, node: usize) -> impl Iterator<Item = (usize, i64)> {
        self.0[node].iter().copied()
    }

    fn divisions(&self, nodes: &[usize], sizes: &[usize]) -> Vec<Vec<usize>> {
        let mut division = nodes.to_vec();
        by_bisection(&mut division, sizes, &|nodes, count| self.bisect(nodes, count));
        vec![division]
    }
}

impl<'a> Bisection<'a> {
    /// Every node starts on side 1.
    fn new(graph: &'a WeightedGraph) -> Self {
        let nodes = graph.0.len();
        let gains = (0..nodes).map(|node| -graph.edges(node).map(|(_, weight)| weight).sum::<i64>()).collect();
        let (sides, locked) = (vec![1; nodes], vec![false; nodes]);
        Self { graph, sides, gains, cut: 0, queues: Default::default(), entries: 0, locked }
    }

    /// Grows side 0 to `count` nodes, each time by the neighbour that gains most.
    fn grown(graph: &'a WeightedGraph, count: usize) -> Self {
        let mut bisection = Self::new(graph);
        let mut seeds = [graph.farthest_from(0)].into_iter().chain(0..graph.0.len());
        for _ in 0..count {
            let node = bisection.best_on(1).or_else(|| seeds.find(|&seed| !bisection.locked[seed]));
            bisection.flip(node.expect("the other side has a node"));
        }
        bisection
    }

    fn refined(mut self) -> Self {
        for _ in 0..PASSES {
            let before = self.cut;
            self.exchange_nodes();
            if self.cut == before {
                break;
            }
        }
        self
    }

    /// Exchanges the best nodes of the two sides, even at a loss, and then goes back to the least cut on the way.
    fn exchange_nodes(&mut self) {
        self.locked.fill(false);
        self.queues.iter_mut().for_each(BinaryHeap::clear);
        (0..self.sides.len()).for_each(|node| self.enqueue(node));
        let (mut least, mut moved_since) = (self.cut, Vec::new());
        while moved_since.len() < 2 * PATIENCE
            && let Some(node) = self.best_on(moved_since.len() % 2)
        {
            self.flip(node);
            moved_since.push(node);
            if moved_since.len().is_multiple_of(2) && self.cut < least {
                least = self.cut;
                moved_since.clear();
            }
        }
        moved_since.into_iter().for_each(|node| self.flip(node));
    }

    /// Moves a node to the other side, and locks it there.
    fn flip(&mut self, node: usize) {
        self.cut -= self.gains[node];
        (self.sides[node], self.gains[node], self.locked[node]) = (1 - self.sides[node], -self.gains[node], true);
        for (other, weight) in self.graph.edges(node) {
            self.gains[other] += if self.sides[other] == self.sides[node] { -2 * weight } else { 2 * weight };
            self.enqueue(other);
        }
    }

    fn enqueue(&mut self, node: usize) {
        self.entries += 1;
        self.queues[self.sides[node]].push((self.gains[node], Reverse(self.entries), node));
    }

    fn best_on(&mut self, side: usize) -> Option<usize> {
        let mut entries = std::iter::from_fn(|| self.queues[side].pop());
        entries.find(|&(gain, _, node)| !self.locked[node] && gain == self.gains[node]).map(|(.., node)| node)
    }
}
