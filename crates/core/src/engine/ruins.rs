//! Ends the requests that a dead peer or a revoked context would leave waiting for ever.
//!
//! No send or receive looks for trouble as it starts. A sweep finds it: of all pending requests after each death or
//! revocation, and otherwise only of those started since the last sweep.
//! A request is failed only when no living peer can touch its buffer, so a transfer that has begun runs to its end.

use std::any::Any;
use std::sync::{Arc, Weak};
use std::time::Instant;

use ferry_transport::Peer;
use rustc_hash::{FxHashMap, FxHashSet};

use super::wire::Kind;
use super::{ANY_PEER, Engine, Key, Request, Role};
use crate::comm::Context;
use crate::group::Group;
use crate::{Comm, Error, Status, error};

/// A busy engine sweeps once in this many polls.
const SWEEP_PERIOD: u32 = 256;

/// What one lane knows to be broken.
#[derive(Default)]
pub struct Ruins {
    /// In the order of discovery.
    pub dead: Vec<Peer>,
    pub revoked: FxHashSet<Context>,
    /// Peers that a network has lost, with why and since when, until the launcher says that they are dead.
    pub missing: Vec<(Peer, String, Instant)>,
    /// How many of the launcher's notices are accounted for.
    pub notices: usize,
    /// For the contexts that receive from any source: the possible senders, and how many deaths the user has acknowledged.
    audiences: FxHashMap<Context, (Group, usize)>,
    /// The communicators of windows and files, which the death of any member revokes.
    brittle: FxHashMap<Context, (Group, Weak<Comm>)>,
    /// The private contexts that are revoked with a communicator's, for as long as their owners live.
    offshoots: FxHashMap<Context, (Context, Weak<dyn Any + Send + Sync>)>,
    polls: u32,
}

impl Ruins {
    pub fn dead_of<'a>(&'a self, group: &'a Group) -> impl Iterator<Item = Peer> + 'a {
        self.dead.iter().copied().filter(|&peer| group.contains(peer))
    }

    /// How many deaths among `senders` are acknowledged. From now on the others stall receives from any source.
    pub fn acknowledged(&mut self, context: Context, senders: &Group) -> &mut usize {
        &mut self.audiences.entry(context).or_insert_with(|| (senders.clone(), 0)).1
    }

    /// Why no message with this key will ever pass.
    pub fn obstacle(&self, key: Key) -> Option<Error> {
        let context = Context::within(key.context);
        let stem = self.offshoots.get(&context).map(|(stem, _)| stem);
        if self.revoked.contains(&context) || stem.is_some_and(|stem| self.revoked.contains(stem)) {
            return Some(self.revocation(context));
        }
        self.dead.contains(&key.peer).then(|| error!(ProcFailed, "the process at the other end has failed"))
    }

    /// What operations in a revoked context fail with.
    pub fn revocation(&self, context: Context) -> Error {
        match self.brittle.contains_key(&context) {
            true => error!(ProcFailed, "a process that shares this window or file has failed"),
            false => error!(Revoked, "a member has revoked the communicator"),
        }
    }

    pub fn add_offshoot(&mut self, offshoot: Context, stem: Context, owner: Weak<dyn Any + Send + Sync>) {
        prune(&mut self.offshoots);
        self.offshoots.insert(offshoot, (stem, owner));
    }

    pub fn make_brittle(&mut self, comm: &Arc<Comm>) {
        prune(&mut self.brittle);
        self.brittle.insert(comm.context(), (comm.group().clone(), Arc::downgrade(comm)));
        if self.dead_of(comm.group()).next().is_some() {
            self.revoked.insert(comm.context());
        }
    }

    /// Whether this is a receive from any source, one of which has died unacknowledged.
    pub fn stalls(&self, key: Key) -> bool {
        let audience = self.audiences.get(&Context(key.context)).filter(|_| key.peer == ANY_PEER);
        audience.is_some_and(|(senders, acknowledged)| self.dead_of(senders).count() > *acknowledged)
    }

    fn note_death(&mut self, peer: Peer) {
        self.dead.push(peer);
        let bereaved = self.brittle.iter().filter(|(_, (group, _))| group.contains(peer));
        self.revoked.extend(bereaved.map(|(context, _)| *context));
    }

    fn count(&self) -> usize {
        self.dead.len() + self.revoked.len()
    }
}

/// Drops the entries whose owners are gone, seldom enough to cost each insertion a constant.
fn prune<V, T: ?Sized>(map: &mut FxHashMap<Context, (V, Weak<T>)>) {
    if map.len() == map.capacity() {
        map.retain(|_, (_, owner)| owner.strong_count() > 0);
        map.reserve(map.len());
    }
}

impl Engine {
    /// Takes note that a process is gone. All that it sent and no receive has taken is dropped, so that none overtakes.
    pub fn bury(&mut self, peer: Peer) {
        if self.inbox.ruins.dead.contains(&peer) {
            return;
        }
        self.inbox.ruins.note_death(peer);
        self.links.cut(peer);
        self.inbox.holds.end(peer);
        self.delegated.retain(|(_, share)| share.peer != peer);
        self.inbox.drop_messages_from(peer);
        self.review_holds();
        self.sweep();
    }

    pub fn tell_of_revocation(&mut self, peer: Peer, context: Context) {
        self.tell(peer, Kind::Revoke.header(context.0, 0));
    }

    /// Sweeps if it is time to, and says whether that ended a wait.
    pub fn tidy(&mut self) -> bool {
        let ruins = &mut self.inbox.ruins;
        ruins.polls = ruins.polls.wrapping_add(1);
        let is_due = self.idle_polls > 0 || ruins.polls.is_multiple_of(SWEEP_PERIOD);
        is_due && ruins.count() > 0 && self.sweep()
    }

    /// Says whether any wait has ended.
    pub fn sweep(&mut self) -> bool {
        let (before, ruins) = (self.inbox.slots.completed, self.inbox.ruins.count());
        let mut suspects = std::mem::take(&mut self.unswept);
        if std::mem::replace(&mut self.swept, ruins) != ruins {
            suspects = self.pending_messages(|_| true);
        }
        let dropped = self.outbox.forget(&self.inbox.ruins.dead);
        suspects.into_iter().for_each(|request| self.examine(request));
        dropped || self.inbox.slots.completed != before
    }

    /// Lets receives from any source go on once the user has acknowledged the deaths that stalled them.
    pub fn review_stalls(&mut self) {
        let (ruins, slots) = (&self.inbox.ruins, &mut self.inbox.slots);
        let mut stalled = std::mem::take(&mut slots.stalled);
        stalled.retain(|&receive| slots.find_pending(receive).is_some_and(|slot| ruins.stalls(slot.envelope.key)));
        slots.stalled = stalled;
    }

    /// Has the next sweep look at a request that has just been started.
    #[inline(always)]
    pub(super) fn note_start(&mut self, request: Request) {
        if self.swept > 0 {
            self.note_unswept(request);
        }
    }

    #[cold]
    fn note_unswept(&mut self, request: Request) {
        // The number may once have been that of a stalled receive.
        self.inbox.slots.stalled.remove(&request);
        if self.inbox.slots.find_pending(request).is_some() {
            self.unswept.push(request);
        }
    }

    fn examine(&mut self, request: Request) {
        let (ruins, slots) = (&self.inbox.ruins, &mut self.inbox.slots);
        let slot = slots.find_pending(request).filter(|slot| matches!(slot.role, Role::Send(_) | Role::Receive));
        let Some(key) = slot.map(|slot| slot.envelope.key) else { return };
        if let Some(error) = ruins.obstacle(key) {
            self.fail(request, key, error);
        } else if ruins.stalls(key) && slots.stalled.insert(request) {
            // Whoever waits for one of many requests looks again when this count changes.
            slots.completed = slots.completed.wrapping_add(1);
        }
    }

    fn fail(&mut self, request: Request, key: Key, error: Error) {
        if self.take_back(request) || self.inbox.ruins.dead.contains(&key.peer) {
            self.inbox.slots.finish(request, Status::failed(error));
        } else {
            self.retract(request, Some(key.context));
        }
    }
}
