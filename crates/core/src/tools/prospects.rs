//! Whom a waiting rank depends on, so that the launcher can find a deadlock among some ranks while others work.
//!
//! All of it errs on the side of hope: a need that is left out only keeps a deadlock from being found.

use std::ops::Range;

use ferry_boot::inspection::{Need, Prospects};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Comms;
use crate::coll::Turn;
use crate::comm::Traffic;
use crate::engine::{Role, Slot};
use crate::request::active_round;
use crate::{ANY_PEER, Key, Process, Request};

/// What ends a wait.
#[derive(Clone, Copy, PartialEq)]
pub enum Awaited {
    Request(Request),
    /// One of several requests.
    AnyRequest,
    /// The message that a probe looks for.
    Message,
    Other,
}

/// A send or a receive that has not completed.
struct Pending {
    request: Request,
    key: Key,
    /// The task that is suspended until it has.
    task: Option<Request>,
}

impl Process {
    pub(super) fn prospects(&self, awaited: Awaited, comms: &Comms) -> Prospects {
        if self.is_resilient() {
            // The ranks that work may yet die, or revoke a communicator.
            return Prospects::default();
        }
        let pending = self.pending_messages();
        // A need does not depend on the tag, and that of a wildcard lists a whole communicator.
        let distinct: FxHashSet<_> = pending.iter().map(|it| Key { tag: 0, ..it.key }).collect();
        let need = |key: &Key| self.need(*key, comms);
        let needs = match awaited {
            Awaited::Request(request) => {
                let round = active_round(self.engine(request.lane()).slots(), request).ok().flatten().map(|it| it.0);
                let own = pending.iter().filter(|it| Some(it.request) == round).map(|it| &it.key);
                own.chain(round.iter().flat_map(|&task| collective_steps(&pending, Some(task)))).map(need).collect()
            }
            Awaited::AnyRequest => Vec::from_iter(either(distinct.iter().map(need))),
            Awaited::Message => {
                Vec::from_iter(either(self.lanes().filter_map(|lane| self.engine(lane).sought).map(|key| need(&key))))
            }
            Awaited::Other => collective_steps(&pending, None).map(need).collect(),
        };
        let librarys = distinct.iter().map(need).filter(|need| !need.takes_a_call);
        Prospects {
            needs,
            prompters: either(librarys).map(|need| need.ranks).unwrap_or_default(),
            is_finalizing: collective_steps(&pending, None).any(|key| Turn(key.tag) == Turn::LAST),
        }
    }

    fn pending_messages(&self) -> Vec<Pending> {
        let message = |(request, slot): (Request, &Slot)| {
            let is_message = matches!(slot.role, Role::Send(_) | Role::Receive);
            is_message.then_some(Pending { request, key: slot.envelope.key, task: slot.awaited_by })
        };
        let in_lane = |lane| self.engine(lane).inbox.slots.pending().filter_map(message).collect::<Vec<_>>();
        self.lanes().flat_map(in_lane).collect()
    }

    fn need(&self, key: Key, comms: &Comms) -> Need {
        let users = comms.find(key).filter(|_| Traffic::within(key.context) == Traffic::PointToPoint);
        let ranks = match (key.peer, users) {
            (ANY_PEER, Some(comm)) => merged(comm.partners().iter().map(|peer| peer.0..peer.0 + 1)),
            (ANY_PEER, None) => merged(Some(0..self.job().size())),
            (peer, _) => merged(Some(peer.0..peer.0 + 1)),
        };
        Need { ranks, takes_a_call: users.is_some() }
    }
}

/// The messages of the collective that a task, or else the blocking call, is in. It needs them all.
fn collective_steps(pending: &[Pending], task: Option<Request>) -> impl Iterator<Item = &Key> {
    let steps = pending.iter().filter(|it| Traffic::within(it.key.context) == Traffic::Collective);
    let tasks: FxHashMap<_, _> =
        steps.clone().filter_map(|it| Some(((it.key.context, it.key.tag), it.task?))).collect();
    steps.map(|it| &it.key).filter(move |key| tasks.get(&(key.context, key.tag)).copied() == task)
}

/// The need that meeting any one of these meets.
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
