//! Which host each rank is on.

use std::collections::HashMap;
use std::hash::Hash;

use serde::{Deserialize, Serialize};

/// A pattern of blocks that repeats until every rank is placed. Filling hosts in turn and dealing ranks round the
/// hosts both take one block, whatever the job's size.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RankMap {
    size: u32,
    host_count: u32,
    /// The ranks in one round of the pattern.
    period: u32,
    blocks: Vec<MapBlock>,
}

/// Consecutive ranks on consecutive hosts, the same number on each.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct MapBlock {
    first_rank: u32,
    first_host: u32,
    hosts: u32,
    each: u32,
}

impl RankMap {
    /// Fills one host after another.
    pub fn uniform(size: u32, ranks_per_host: u32) -> Self {
        let (hosts, each) = (size.div_ceil(ranks_per_host), ranks_per_host.min(size));
        let blocks = vec![MapBlock { first_rank: 0, first_host: 0, hosts, each }];
        Self { size, host_count: hosts, period: size, blocks }
    }

    /// From anything that tells the host of each rank. Hosts are numbered in the order of their first ranks.
    pub fn from_names<T: Hash + Eq>(names: impl IntoIterator<Item = T>) -> Self {
        let mut numbers = HashMap::new();
        let number = |name| {
            let next = numbers.len() as u32;
            *numbers.entry(name).or_insert(next)
        };
        Self::from_hosts(&names.into_iter().map(number).collect::<Vec<_>>())
    }

    /// From the host of each rank. Hosts are numbered from 0, with no gaps.
    fn from_hosts(hosts: &[u32]) -> Self {
        let back_at_first = (1..hosts.len()).find(|&rank| hosts[rank] == hosts[0] && hosts[rank - 1] != hosts[0]);
        let period = back_at_first.filter(|&period| hosts.starts_with(&hosts[period..])).unwrap_or(hosts.len());
        let (mut blocks, mut first_rank) = (Vec::<MapBlock>::new(), 0);
        for run in hosts[..period].chunk_by(|a, b| a == b) {
            let (host, each) = (run[0], run.len() as u32);
            match blocks.last_mut() {
                Some(last) if last.each == each && last.first_host + last.hosts == host => last.hosts += 1,
                _ => blocks.push(MapBlock { first_rank, first_host: host, hosts: 1, each }),
            }
            first_rank += each;
        }
        let host_count = hosts.iter().max().map_or(0, |last| last + 1);
        Self { size: hosts.len() as u32, host_count, period: period as u32, blocks }
    }

    pub fn size(&self) -> u32 {
        self.size
    }

    pub fn host_count(&self) -> u32 {
        self.host_count
    }

    pub fn host_of(&self, rank: u32) -> u32 {
        let place = rank % self.period;
        let block = self.blocks[self.blocks.partition_point(|block| block.first_rank <= place) - 1];
        block.first_host + (place - block.first_rank) / block.each
    }

    /// In rising order.
    pub fn ranks_on(&self, host: u32) -> Vec<u32> {
        let mut ranks = Vec::new();
        for round in (0..self.size).step_by(self.period as usize) {
            for block in self.blocks.iter().filter(|block| host.wrapping_sub(block.first_host) < block.hosts) {
                let first = round + block.first_rank + (host - block.first_host) * block.each;
                ranks.extend(first..self.size.min(first + block.each));
            }
        }
        ranks
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn regular_maps_take_one_block() {
        for host_of in [|rank: u32| rank / 8, |rank: u32| rank % 100, |rank: u32| rank / 4 % 10] {
            assert_eq!(RankMap::from_hosts(&(0..8000).map(host_of).collect::<Vec<u32>>()).blocks.len(), 1);
        }
        assert_eq!(RankMap::uniform(7, 3).ranks_on(2), [6]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_map_is_kept(pattern in prop::collection::vec(0..4u32, 1..9), size in 1..30usize) {
            let hosts: Vec<u32> = pattern.into_iter().cycle().take(size).collect();
            let layout = RankMap::from_hosts(&hosts);
            prop_assert_eq!(&(0..layout.size()).map(|rank| layout.host_of(rank)).collect::<Vec<_>>(), &hosts);
            for host in 0..layout.host_count() {
                let expected: Vec<u32> = (0..layout.size()).filter(|&rank| hosts[rank as usize] == host).collect();
                prop_assert_eq!(layout.ranks_on(host), expected);
            }
        }
    }
}
