//! Chooses the ranks that are to relent, when `--check` has held them into a deadlock.

use std::collections::BTreeSet;

use ferry_boot::inspection::{Hold, Leeway, Relent, Wait};

use super::proctable::ProcTable;
use crate::node::RankId;

/// Those of the `stuck` ranks that are to relent. Empty if the deadlock is the program's own.
///
/// A rank that only waits behind a cycle is not to blame. Nor is one in a collective, if a send could end the deadlock.
pub fn ranks_to_relent(proctable: &ProcTable, stuck: &BTreeSet<RankId>) -> Vec<(RankId, Relent)> {
    let blamed = |is_suspect: fn(Hold) -> bool| {
        let suspects = leeways(proctable, stuck).filter(|(_, leeway)| leeway.awaited.is_some_and(is_suspect));
        let culprits = suspects.filter(|(id, _)| is_on_cycle(proctable, stuck, *id));
        Vec::from_iter(culprits.map(|(id, Leeway { number, .. })| (id, Relent { number, is_to_blame: true })))
    };
    let kinds: [fn(Hold) -> bool; 2] = [|hold| matches!(hold, Hold::Send { .. }), |hold| hold == Hold::EarlyReturn];
    kinds.into_iter().map(blamed).find(|ranks| !ranks.is_empty()).unwrap_or_else(|| without_blame(proctable, stuck))
}

/// All of these ranks that hold anything.
pub fn without_blame(proctable: &ProcTable, ranks: &BTreeSet<RankId>) -> Vec<(RankId, Relent)> {
    leeways(proctable, ranks).map(|(id, Leeway { number, .. })| (id, Relent { number, is_to_blame: false })).collect()
}

fn leeways(proctable: &ProcTable, ranks: &BTreeSet<RankId>) -> impl Iterator<Item = (RankId, Leeway)> {
    ranks.iter().filter_map(|&id| Some((id, wait_of(proctable, id)?.leeway?)))
}

fn is_on_cycle(proctable: &ProcTable, stuck: &BTreeSet<RankId>, start: RankId) -> bool {
    let (mut unreached, mut frontier) = (stuck.clone(), vec![start]);
    while let Some((id, wait)) = frontier.pop().and_then(|id| Some((id, wait_of(proctable, id)?))) {
        let awaited = match &wait.wait_for.needs[..] {
            needs @ [_, ..] if !wait.wait_for.is_finalizing => {
                needs.iter().flat_map(|need| need.ranks.clone()).collect()
            }
            _ => vec![0..id.rank, id.rank + 1..u32::MAX],
        };
        for ranks in awaited {
            frontier.extend(
                unreached.extract_if(RankId { rank: ranks.start, ..id }..RankId { rank: ranks.end, ..id }, |_| true),
            );
        }
    }
    !unreached.contains(&start)
}

fn wait_of(proctable: &ProcTable, id: RankId) -> Option<&Wait> {
    proctable.ranks.get(&id)?.wait().map(|(wait, _)| wait)
}
