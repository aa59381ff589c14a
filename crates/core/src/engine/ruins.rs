//! Ends the requests that a dead peer or a revoked context would leave waiting for ever.
//!
//! No send or receive looks for trouble as it starts. A sweep of the pending ones finds it, whenever the engine is idle.
//! A request is failed only when no living peer can touch its buffer, so a transfer that has begun runs to its end.

use std::any::Any;
use std::sync::{Arc, Weak};
use std::time::Instant;

use ferry_transport::Peer;
use rustc_hash::{FxHashMap, FxHashSet};

use super::inbox::Body;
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
    brittle: Vec<(Context, Group, Weak<Comm>)>,
    /// The private contexts that are revoked with a communicator's, for as long as their owners live.
    offshoots: FxHashMap<Context, (Context, Weak<dyn Any + Send + Sync>)>,
    /// Sends whose receivers have been asked to give them up.
    retracting: Vec<Request>,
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
        match self.brittle.iter().any(|(brittle, ..)| *brittle == context) {
            true => error!(ProcFailed, "a process that shares this window or file has failed"),
            false => error!(Revoked, "a member has revoked the communicator"),
        }
    }

    pub fn add_offshoot(&mut self, offshoot: Context, stem: Context, owner: Weak<dyn Any + Send + Sync>) {
        if self.offshoots.len() == self.offshoots.capacity() {
            self.offshoots.retain(|_, (_, owner)| owner.strong_count() > 0);
        }
        self.offshoots.insert(offshoot, (stem, owner));
    }

    pub fn make_brittle(&mut self, comm: &Arc<Comm>) {
        self.brittle.retain(|(.., comm)| comm.strong_count() > 0);
        self.brittle.push((comm.context(), comm.group().clone(), Arc::downgrade(comm)));
        self.revoke_brittle();
    }

    /// Whether this is a receive from any source, one of which has died unacknowledged.
    pub fn stalls(&self, key: Key) -> bool {
        let audience = self.audiences.get(&Context(key.context)).filter(|_| key.peer == ANY_PEER);
        audience.is_some_and(|(senders, acknowledged)| self.dead_of(senders).count() > *acknowledged)
    }

    fn revoke_brittle(&mut self) {
        let bereaved = self.brittle.iter().filter(|(_, group, _)| self.dead.iter().any(|&peer| group.contains(peer)));
        self.revoked.extend(bereaved.map(|(context, ..)| *context));
    }
}

impl Engine {
    /// Takes note that a process is gone. All that it sent and no receive has taken is dropped, so that none overtakes.
    pub fn bury(&mut self, peer: Peer) {
        if self.inbox.ruins.dead.contains(&peer) {
            return;
        }
        self.inbox.ruins.dead.push(peer);
        self.inbox.ruins.revoke_brittle();
        self.links.cut(peer);
        self.inbox.restraint.set_held(peer, false);
        self.delegated.retain(|(_, share)| share.peer != peer);
        while let Some(position) = self.inbox.unexpected.position(|key, _| key.peer == peer) {
            if let (_, _, Body::Pushed(collector)) = self.inbox.withdraw(position) {
                self.inbox.slots.release(collector);
            }
        }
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
        is_due && !(ruins.dead.is_empty() && ruins.revoked.is_empty()) && self.sweep()
    }

    /// Says whether any wait has ended.
    pub fn sweep(&mut self) -> bool {
        let (ruins, slots) = (&mut self.inbox.ruins, &mut self.inbox.slots);
        let (before, mut doomed, mut stalled) = (slots.completed, Vec::new(), Vec::new());
        for (request, slot) in slots.pending().filter(|(_, slot)| matches!(slot.role, Role::Send(_) | Role::Receive)) {
            match ruins.obstacle(slot.envelope.key) {
                Some(error) => doomed.push((request, error)),
                None => stalled.extend(ruins.stalls(slot.envelope.key).then_some(request)),
            }
        }
        if stalled.iter().any(|request| !slots.stalled.contains(request)) {
            // Whoever waits for one of many requests looks again when this count changes.
            slots.completed = slots.completed.wrapping_add(1);
        }
        slots.stalled = stalled;
        ruins.retracting.retain(|&send| slots.find(send).is_some());
        let dropped = self.outbox.forget(&ruins.dead);
        doomed.into_iter().for_each(|(request, error)| self.fail(request, error));
        dropped || self.inbox.slots.completed != before
    }

    fn fail(&mut self, request: Request, error: Error) {
        let slot = &self.inbox.slots[request];
        let (key, is_send) = (slot.envelope.key, matches!(slot.role, Role::Send(_)));
        let posted = self.inbox.posted.position(|_, posted| *posted == request);
        let was_unmatched = posted.map(|position| self.inbox.posted.remove(position)).is_some();
        if was_unmatched || self.inbox.ruins.dead.contains(&key.peer) || self.outbox.recall(request) {
            self.inbox.slots.finish(request, Status::failed(error));
        } else if is_send && !self.inbox.ruins.retracting.contains(&request) {
            self.inbox.ruins.retracting.push(request);
            self.tell(key.peer, Kind::Retract.header(request.word(), key.context));
        }
    }
}
