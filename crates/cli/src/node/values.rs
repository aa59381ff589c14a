//! What a node keeps of the values that ranks publish, so that not every pair of ranks costs `mpirun` a request.
//!
//! It fetches a block of ranks' values at a time, for all of its own ranks.

use std::collections::HashMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::RankId;

const BLOCK: u32 = 256;

/// The values that some consecutive ranks of a job have published under one key, in one run.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Block {
    pub job: u32,
    pub run: u32,
    pub key: String,
    number: u32,
}

/// By rank.
pub type Values = HashMap<u32, Vec<u8>>;

#[derive(Default)]
pub struct ValueCache {
    blocks: HashMap<Block, Values>,
    /// For each block that is being fetched, who has asked for which rank's value meanwhile.
    held: HashMap<Block, Vec<(RankId, u32)>>,
}

pub enum Lookup {
    Found(Vec<u8>),
    /// The asker is held until this block has been [stored](ValueCache::store).
    Fetch(Block),
    /// The same, and the block is on its way.
    Held,
}

impl Block {
    pub fn ranks(&self) -> Range<u32> {
        self.number * BLOCK..(self.number * BLOCK).saturating_add(BLOCK)
    }
}

impl ValueCache {
    pub fn look_up(&mut self, asker: RankId, run: u32, rank: u32, key: String) -> Lookup {
        let block = Block { job: asker.job, run, key, number: rank / BLOCK };
        if let Some(value) = self.blocks.get(&block).and_then(|values| values.get(&rank)) {
            return Lookup::Found(value.clone());
        }
        let held = self.held.entry(block.clone()).or_default();
        held.push((asker, rank));
        if held.len() == 1 { Lookup::Fetch(block) } else { Lookup::Held }
    }

    /// Returns those that were held, each with the rank that it asks about and that rank's value, if it has published one.
    pub fn store(&mut self, block: Block, values: Values) -> Vec<(RankId, u32, Option<Vec<u8>>)> {
        let held = self.held.remove(&block).into_iter().flatten();
        let answers = held.map(|(asker, rank)| (asker, rank, values.get(&rank).cloned())).collect();
        self.blocks.insert(block, values);
        answers
    }

    pub fn retain(&mut self, is_kept: impl Fn(&Block) -> bool) {
        self.blocks.retain(|block, _| is_kept(block));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hosts_ranks_find_ten_thousand_others_with_forty_requests() {
        let (mut cache, mut requests, mut answered) = (ValueCache::default(), 0, 0);
        for rank in 0..10_000_u32 {
            let ask = |asker| cache.look_up(RankId { job: 0, rank: asker }, 0, rank, "network".into());
            for lookup in Vec::from_iter((0..8).map(ask)) {
                let answers = match lookup {
                    Lookup::Found(value) => vec![Some(value)],
                    Lookup::Held => Vec::new(),
                    Lookup::Fetch(block) => {
                        let values = block.ranks().map(|rank| (rank, rank.to_le_bytes().into())).collect();
                        requests += 1;
                        cache.store(block, values).into_iter().map(|(.., value)| value).collect()
                    }
                };
                answered += answers.iter().filter(|&value| *value == Some(rank.to_le_bytes().into())).count();
            }
        }
        assert_eq!((requests, answered), (40, 80_000));
    }
}
