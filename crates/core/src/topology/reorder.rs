//! Giving out a topology's nodes so that neighbours run close together.
//!
//! The nodes are divided among the hosts, each host's among its packages, and so on down. A division replaces the one
//! that the ranks' order gives only if it cuts less weight of edges, so the first level that changes gets better.

use std::collections::BTreeMap;

/// Numbers the host, package, NUMA node and L3 cache of a rank.
pub type Place = [u64; 4];

/// Who talks to whom.
pub trait Pattern {
    /// A node's neighbours, each with the weight of the edge. An edge is seen from both of its ends.
    fn edges(&self, node: usize) -> impl Iterator<Item = (usize, i64)>;

    /// Good ways to divide some nodes, given in rising order, into parts of these sizes. Each lists one part after
    /// another.
    fn divisions(&self, nodes: &[usize], sizes: &[usize]) -> Vec<Vec<usize>>;
}

/// The node that each rank takes.
pub fn assign(pattern: &impl Pattern, places: &[Place]) -> Vec<usize> {
    let all = Vec::from_iter(0..places.len());
    let mut node_of = all.clone();
    let mut pending = vec![(0, all.clone(), all)];
    while let Some((level, ranks, nodes)) = pending.pop() {
        if level == Place::default().len() || ranks.len() < 3 {
            ranks.into_iter().zip(nodes).for_each(|(rank, node)| node_of[rank] = node);
            continue;
        }
        let groups = group_by(ranks.iter().map(|&rank| places[rank][level]));
        let sizes = Vec::from_iter(groups.iter().map(Vec::len));
        let mut best = Vec::from_iter(groups.iter().flatten().map(|&index| nodes[index]));
        if (2..ranks.len()).contains(&groups.len()) {
            let all = [best].into_iter().chain(pattern.divisions(&nodes, &sizes));
            best = all.min_by_key(|division| cut(pattern, division, &sizes)).unwrap_or_default();
        }
        let mut rest = best.into_iter();
        for group in groups {
            let mut part = Vec::from_iter(rest.by_ref().take(group.len()));
            part.sort_unstable();
            pending.push((level + 1, group.into_iter().map(|index| ranks[index]).collect(), part));
        }
    }
    node_of
}

/// Divides nodes into parts of these sizes by halving. `bisect` moves so many of the nodes to the front, as one side.
pub fn by_bisection(nodes: &mut [usize], sizes: &[usize], bisect: &impl Fn(&mut [usize], usize)) {
    if sizes.len() > 1 {
        let (first_sizes, other_sizes) = sizes.split_at(sizes.len() / 2);
        let count = first_sizes.iter().sum();
        bisect(nodes, count);
        let (first, others) = nodes.split_at_mut(count);
        by_bisection(first, first_sizes, bisect);
        by_bisection(others, other_sizes, bisect);
    }
}

/// The positions of equal keys, with the groups in order of first appearance.
fn group_by(keys: impl Iterator<Item = u64>) -> Vec<Vec<usize>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    keys.enumerate().for_each(|(index, key)| groups.entry(key).or_default().push(index));
    let mut groups = Vec::from_iter(groups.into_values());
    groups.sort_unstable();
    groups
}

/// Twice the weight of the edges between the parts of a division.
fn cut(pattern: &impl Pattern, division: &[usize], sizes: &[usize]) -> i64 {
    let parts = sizes.iter().enumerate().flat_map(|(part, &size)| std::iter::repeat_n(part, size));
    let part_of: rustc_hash::FxHashMap<_, _> = division.iter().copied().zip(parts).collect();
    let leaves = |node, other| part_of.get(&other).is_some_and(|&part| part != part_of[&node]);
    let crossing = division.iter().flat_map(|&node| pattern.edges(node).filter(move |&(other, _)| leaves(node, other)));
    crossing.map(|(_, weight)| weight).sum()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::topology::{Cartesian, WeightedGraph};

    /// The weight of the edges that leave a host, a package, a NUMA node and an L3 cache.
    fn cuts(pattern: &impl Pattern, places: &[Place], node_of: &[usize]) -> [i64; 4] {
        let place_of: BTreeMap<_, _> = node_of.iter().copied().zip(places).collect();
        assert!(place_of.keys().copied().eq(0..places.len()), "{node_of:?} is no permutation");
        let edges = || node_of.iter().flat_map(|&node| pattern.edges(node).map(move |edge| (node, edge)));
        let is_cut = |a, b, level: usize| place_of[&a][..=level] != place_of[&b][..=level];
        [0, 1, 2, 3]
            .map(|level| edges().filter(|&(a, (b, _))| is_cut(a, b, level)).map(|(_, edge)| edge.1).sum::<i64>() / 2)
    }

    fn reordered_cuts(pattern: &impl Pattern, places: &[Place]) -> [i64; 4] {
        cuts(pattern, places, &assign(pattern, places))
    }

    /// Ranks in order, with so many in a host, a package, a NUMA node and an L3 cache.
    fn in_order(ranks: u64, sizes: [u64; 4]) -> Vec<Place> {
        (0..ranks).map(|rank| sizes.map(|size| rank / size)).collect()
    }

    fn grid(dims: &[i32], periodic: bool) -> Cartesian {
        Cartesian::new(dims, std::iter::repeat(periodic), usize::MAX).unwrap()
    }

    fn improves_or_keeps(pattern: &impl Pattern, places: &[Place]) -> bool {
        let (given, node_of) = (Vec::from_iter(0..places.len()), assign(pattern, places));
        node_of == given || cuts(pattern, places, &node_of) < cuts(pattern, places, &given)
    }

    #[test]
    fn grids_are_cut_into_the_best_blocks() {
        assert_eq!(reordered_cuts(&grid(&[12, 12], false), &in_order(144, [16, 16, 4, 4])), [48, 48, 120, 120]);
        assert_eq!(reordered_cuts(&grid(&[8, 8, 8], true), &in_order(512, [64, 8, 8, 8])), [384, 768, 768, 768]);
    }

    #[test]
    fn a_grid_that_no_block_tiles_well_gets_compact_parts() {
        // The given strips cut 16 × 16 edges, and squares of 16 would cut about 110.
        assert!(reordered_cuts(&grid(&[17, 16], false), &in_order(272, [16; 4]))[0] < 135);
    }

    #[test]
    fn a_shuffled_mesh_is_put_together_again() {
        let (mesh, shuffled) = (grid(&[32, 32], false), |node| node * 389 % 1024);
        let edges = (0..1024).flat_map(|a| mesh.edges(a).map(move |(b, _)| (a, b))).filter(|(a, b)| a < b);
        let graph = WeightedGraph::new(1024, edges.map(|(a, b)| [shuffled(a) as i32, shuffled(b) as i32, 1]));
        // Squares cut 192 of the 1,984 edges.
        let cut = reordered_cuts(&graph, &in_order(1024, [64; 4]))[0];
        assert!(cut < 270, "{cut}");
    }

    #[test]
    fn heavy_edges_stay_within_a_host() {
        let edges = (0..24).flat_map(|node| [[node, (node + 1) % 24, 1], [node, (node + 12) % 24, 1000]]);
        assert!(reordered_cuts(&WeightedGraph::new(24, edges), &in_order(24, [6; 4]))[0] <= 12);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(16), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_grid_changes_its_order_only_for_the_better(
            dims in prop::collection::vec(1..6, 0..4),
            periodic: bool,
            scattered in prop::collection::vec([0..3_u64, 0..2, 0..2, 0..2], 125),
            sizes in [1..30_u64, 1..10, 1..6, 1..4],
        ) {
            let grid = grid(&dims, periodic);
            assert!(improves_or_keeps(&grid, &scattered[..grid.size()]));
            assert!(improves_or_keeps(&grid, &in_order(grid.size() as u64, sizes)));
        }

        #[test]
        fn a_graph_changes_its_order_only_for_the_better(
            edges in prop::collection::vec([-1..40, -1..40, -1..50], 0..120),
            places in prop::collection::vec([0..3_u64, 0..2, 0..2, 0..2], 40),
        ) {
            let graph = WeightedGraph::new(40, edges);
            assert!(improves_or_keeps(&graph, &places));
            assert!(assign(&graph, &[places[0]; 40]).into_iter().eq(0..40));
        }

        #[test]
        fn a_hosts_nodes_do_not_depend_on_the_inside_of_other_hosts(
            places in prop::collection::vec([0..3_u64, 0..2, 0..2, 0..2], 42),
        ) {
            let seen_from_first = Vec::from_iter(places.iter().map(|&it| if it[0] == 0 { it } else { [it[0], 9, 9, 9] }));
            let [whole, partial] = [&places, &seen_from_first].map(|places| assign(&grid(&[6, 7], true), places));
            assert!((0..42).all(|rank| places[rank][0] != 0 || whole[rank] == partial[rank]));
        }
    }
}
