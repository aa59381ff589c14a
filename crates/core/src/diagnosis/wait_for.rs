//! A blocked rank's edges in the AND-OR wait-for graph, from which the launcher finds a deadlock among some ranks while
//! others work. The rank waits for all of its `Need`s, and any one rank of a `Need` can meet it.
//!
//! An uncertain edge is left out, which may hide a deadlock but never invents one.

use std::ops::Range;

use ferry_boot::inspection::{Hold, Leeway, Need, WaitForSet};
use ferry_engine::{ANY_PEER, Awaited, PendingMessage};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Inspection;
use crate::comm::SequenceNumber;
use crate::traffic::Traffic;
use crate::{Key, Request};

impl Inspection<'_> {
    pub(super) fn wait_for_set(
        &self,
        awaited: Awaited,
        leeway: Option<Leeway>,
        pending: &[PendingMessage],
    ) -> WaitForSet {
        let engine = self.process.engine();
        if self.process.is_resilient() {
            // The ranks that work may yet die, or revoke a communicator.
            return WaitForSet::default();
        }
        // Keys that differ only in the tag give the same edge, and a wildcard's lists a whole communicator, so keep
        // one.
        let distinct: FxHashSet<_> = pending.iter().map(|it| Key { tag: 0, ..it.key }).collect();
        let need = |key: &Key| self.need(*key);
        let needs = match awaited {
            _ if let Some(Hold::Send { to, .. }) = leeway.and_then(|it| it.awaited) => {
                vec![Need { ranks: merged(Some(to..to + 1)), takes_a_call: true }]
            }
            Awaited::Request(request) => {
                let round = engine.round_of(request);
                let own = pending.iter().filter(|it| Some(it.request) == round).map(|it| &it.key);
                own.chain(round.iter().flat_map(|&task| collective_steps(pending, Some(task)))).map(need).collect()
            }
            Awaited::AnyRequest => Vec::from_iter(either(distinct.iter().map(need))),
            Awaited::Message => Vec::from_iter(either(engine.probed_keys().iter().map(need))),
            Awaited::Other => collective_steps(pending, None).map(need).collect(),
        };
        let internal = distinct.iter().map(need).filter(|need| !need.takes_a_call);
        WaitForSet {
            needs,
            triggers: either(internal).map(|need| need.ranks).unwrap_or_default(),
            is_finalizing: collective_steps(pending, None).any(|key| key.tag == SequenceNumber::LAST.tag),
        }
    }

    fn need(&self, key: Key) -> Need {
        let users = self.comm_of(key).filter(|_| Traffic::within(key.context) == Traffic::PointToPoint);
        let ranks = match (key.peer, users) {
            (ANY_PEER, Some(comm)) => merged(comm.partners().iter().map(|peer| peer.0..peer.0 + 1)),
            (ANY_PEER, None) => merged(Some(0..self.process.job().size())),
            (peer, _) => merged(Some(peer.0..peer.0 + 1)),
        };
        Need { ranks, takes_a_call: users.is_some() }
    }
}

/// The pending messages of the collective that `task` runs, or of the blocking collective if `task` is `None`.
fn collective_steps(pending: &[PendingMessage], task: Option<Request>) -> impl Iterator<Item = &Key> {
    let steps = pending.iter().filter(|it| Traffic::within(it.key.context) == Traffic::Collective);
    let tasks: FxHashMap<_, _> =
        steps.clone().filter_map(|it| Some(((it.key.context, it.key.tag), it.task?))).collect();
    steps.map(|it| &it.key).filter(move |key| tasks.get(&(key.context, key.tag)).copied() == task)
}

/// The OR of several needs.
fn either(needs: impl Iterator<Item = Need>) -> Option<Need> {
    let needs: Vec<_> = needs.collect();
    let takes_a_call = needs.iter().all(|need| need.takes_a_call);
    (!needs.is_empty()).then(|| Need { ranks: merged(needs.into_iter().flat_map(|need| need.ranks)), takes_a_call })
}

fn merged(ranges: impl IntoIterator<Item = Range<u32>>) -> Vec<Range<u32>> {
    let mut ranges: Vec<_> = ranges.into_iter().collect();
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|next, last| {
        let touches = next.start <= last.end;
        if touches {
            last.end = last.end.max(next.end);
        }
        touches
    });
    ranges
}
