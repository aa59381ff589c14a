//! Finds ranks that can never go on, whatever the others do.
//!
//! It first takes every rank that has waited long to be *stuck* (it makes no new call) and *silent* (it sends nothing).
//! Then it removes, until nothing changes, each rank that depends on one that is not. Those that remain depend only on
//! each other.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use ferry_boot::inspection::{Need, WaitForSet};

use super::proctable::ProcTable;
use crate::node::RankId;

/// A rank is suspected only after waiting this long, so that the report includes those about to be blocked by it.
const LEAST_WAIT: Duration = Duration::from_secs(3);

/// The ranks found are all of one job. Their reports may be stale, so the caller must have them recheck.
pub fn find(proctable: &ProcTable) -> Option<BTreeSet<RankId>> {
    let mut suspects: Vec<_> = (proctable.ranks.iter())
        .filter_map(|(&id, rank)| Some((id, rank.wait()?)))
        .filter(|(_, (wait, length))| wait.doubt.is_none() && *length >= LEAST_WAIT)
        .map(|(id, (wait, _))| (id, &wait.wait_for))
        .collect();
    let exited = proctable.ranks.iter().filter(|(_, rank)| rank.has_exited).map(|(&id, _)| id);
    let mut stuck: BTreeSet<_> = suspects.iter().map(|(id, _)| *id).chain(exited).collect();
    let mut silent = stuck.clone();
    loop {
        let before = stuck.len() + silent.len();
        let keeping_finalize_waiting: BTreeSet<_> =
            suspects.iter().filter(|(_, it)| !it.is_finalizing).map(|(id, _)| id.job).collect();
        suspects.retain(|&(id, WaitForSet { needs, triggers, is_finalizing })| {
            let is_unmeetable = |need: &Need| all_in(if need.takes_a_call { &stuck } else { &silent }, id, &need.ranks);
            let is_stuck =
                needs.iter().any(is_unmeetable) || (*is_finalizing && keeping_finalize_waiting.contains(&id.job));
            if !is_stuck {
                stuck.remove(&id);
            }
            if !is_stuck || !all_in(&silent, id, triggers) {
                silent.remove(&id);
            }
            is_stuck
        });
        if stuck.len() + silent.len() == before {
            break;
        }
        // Alternating the order lets a chain of dependencies in either direction be removed in one pass.
        suspects.reverse();
    }
    let job = suspects.first()?.0.job;
    let deadlock_set = suspects.iter().map(|(id, _)| *id).filter(|id| id.job == job).collect();
    proctable.frames_have_arrived(|id| id.job == job && stuck.contains(&id)).then_some(deadlock_set)
}

/// Whether the set holds these ranks of the same job as `id`.
fn all_in(set: &BTreeSet<RankId>, id: RankId, ranks: &[Range<u32>]) -> bool {
    ranks.iter().flat_map(Range::clone).all(|rank| set.contains(&RankId { rank, ..id }))
}
