//! Finds ranks that can never go on, whatever the others do.
//!
//! It first takes every rank that has waited long to be *stuck* in its call, and *silent* in it too. Then it lets off,
//! over and over, each rank that depends on one that is not. Those that remain depend only on each other.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use ferry_boot::inspection::{Need, Prospects};

use super::board::Board;
use crate::node::RankId;

/// Ranks that are about to wait as well make for a better report, and get this long to do so.
const PATIENCE: Duration = Duration::from_secs(3);

/// The ranks are all of one job. The finding holds only if what they have said still does.
pub fn find(board: &Board) -> Option<BTreeSet<RankId>> {
    let mut suspects: Vec<_> = (board.ranks.iter())
        .filter_map(|(&id, rank)| Some((id, rank.wait()?)))
        .filter(|(_, (wait, length))| wait.doubt.is_none() && *length >= PATIENCE)
        .map(|(id, (wait, _))| (id, &wait.prospects))
        .collect();
    let exited = board.ranks.iter().filter(|(_, rank)| rank.has_exited).map(|(&id, _)| id);
    let mut stuck: BTreeSet<_> = suspects.iter().map(|(id, _)| *id).chain(exited).collect();
    let mut silent = stuck.clone();
    loop {
        let before = stuck.len() + silent.len();
        let keeping_finalize_waiting: BTreeSet<_> =
            suspects.iter().filter(|(_, it)| !it.is_finalizing).map(|(id, _)| id.job).collect();
        suspects.retain(|&(id, Prospects { needs, prompters, is_finalizing })| {
            let is_hopeless = |need: &Need| all_in(if need.takes_a_call { &stuck } else { &silent }, id, &need.ranks);
            let is_stuck =
                needs.iter().any(is_hopeless) || (*is_finalizing && keeping_finalize_waiting.contains(&id.job));
            if !is_stuck {
                stuck.remove(&id);
            }
            if !is_stuck || !all_in(&silent, id, prompters) {
                silent.remove(&id);
            }
            is_stuck
        });
        if stuck.len() + silent.len() == before {
            break;
        }
        // A chain in either direction then unravels in one pass.
        suspects.reverse();
    }
    let job = suspects.first()?.0.job;
    let knot = suspects.iter().map(|(id, _)| *id).filter(|id| id.job == job).collect();
    board.frames_have_arrived(|id| id.job == job && stuck.contains(&id)).then_some(knot)
}

/// Whether the set holds these ranks of the same job as `id`.
fn all_in(set: &BTreeSet<RankId>, id: RankId, ranks: &[Range<u32>]) -> bool {
    ranks.iter().flat_map(Range::clone).all(|rank| set.contains(&RankId { rank, ..id }))
}
