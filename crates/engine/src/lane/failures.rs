//! Ends the requests that a dead peer or a revoked context would leave waiting for ever.
//!
//! No send or receive looks for trouble as it starts. A sweep finds it: of all pending requests after each death or
//! revocation, and otherwise only of those started since the last sweep.
//! A request is failed only when no living peer can touch its buffer, so a transfer that has begun runs to its end.

use std::any::Any;
use std::sync::Weak;
use std::time::{Duration, Instant};

use ferry_error::{Error, error};
use ferry_transport::Peer;
use ferry_transport::shm::Shm;
use rustc_hash::{FxHashMap, FxHashSet};

use super::wire::FrameKind;
use super::{Lane, Request};
use crate::{ANY_PEER, Context, Key, Status};

/// Says whether a peer belongs to a set.
pub type Members = Box<dyn Fn(Peer) -> bool + Send>;

/// An entry about a context is dropped some time after this has died.
pub type Lifetime = Weak<dyn Any + Send + Sync>;

/// A busy lane sweeps once in this many polls.
const SWEEP_PERIOD: u32 = 256;

/// What one lane knows to be broken.
#[derive(Default)]
pub struct FailureState {
    /// In the order of discovery.
    pub dead: Vec<Peer>,
    pub revoked: FxHashSet<Context>,
    /// Peers that a network has lost, with why and since when, until the launcher says that they are dead.
    pub missing: Vec<(Peer, String, Instant)>,
    latest_death: Option<Instant>,
    /// How many of the launcher's notices are accounted for.
    pub notices: usize,
    /// For the contexts that receive from any source: the possible senders, and how many deaths the user has acknowledged.
    audiences: FxHashMap<Context, (Members, usize)>,
    /// The contexts that the death of any member revokes.
    revoke_on_failure: FxHashMap<Context, (Members, Lifetime)>,
    /// The contexts that are revoked along with a parent.
    child_contexts: FxHashMap<Context, (Context, Lifetime)>,
    polls: u32,
}

impl FailureState {
    pub fn dead_of<'a>(&'a self, members: &'a Members) -> impl Iterator<Item = Peer> + 'a {
        self.dead.iter().copied().filter(|&peer| members(peer))
    }

    /// How many deaths among `senders` are acknowledged. From now on the others stall receives from any source.
    pub fn acknowledged(&mut self, context: Context, senders: impl FnOnce() -> Members) -> &mut usize {
        &mut self.audiences.entry(context).or_insert_with(|| (senders(), 0)).1
    }

    /// Why no message with this key will ever pass.
    pub fn obstacle(&self, key: Key) -> Option<Error> {
        let context = Context::within(key.context);
        let parent = self.child_contexts.get(&context).map(|(parent, _)| parent);
        if self.revoked.contains(&context) || parent.is_some_and(|parent| self.revoked.contains(parent)) {
            return Some(self.revocation(context));
        }
        self.dead.contains(&key.peer).then(|| error!(ProcFailed, "the process at the other end has failed"))
    }

    /// What operations in a revoked context fail with.
    pub fn revocation(&self, context: Context) -> Error {
        match self.revoke_on_failure.contains_key(&context) {
            true => error!(ProcFailed, "a process that shares this window or file has failed"),
            false => error!(Revoked, "a member has revoked the communicator"),
        }
    }

    pub fn add_child_context(&mut self, child: Context, parent: Context, owner: Lifetime) {
        prune(&mut self.child_contexts);
        self.child_contexts.insert(child, (parent, owner));
    }

    pub fn revoke_on_failure(&mut self, context: Context, members: Members, owner: Lifetime) {
        if self.dead_of(&members).next().is_some() {
            self.revoked.insert(context);
        }
        prune(&mut self.revoke_on_failure);
        self.revoke_on_failure.insert(context, (members, owner));
    }

    /// Whether this is a receive from any source, one of which has died unacknowledged.
    pub fn stalls(&self, key: Key) -> bool {
        let audience = self.audiences.get(&Context(key.context)).filter(|_| key.peer == ANY_PEER);
        audience.is_some_and(|(senders, acknowledged)| self.dead_of(senders).count() > *acknowledged)
    }

    /// Forgets the missing peers that have turned out dead. If the network has failed for no peer in particular, and so has
    /// lost `me`, any death at about that time is taken to be the cause.
    pub fn forget_explained(&mut self, me: Peer, patience: Duration) {
        let is_explained = |since: Instant| self.latest_death.is_some_and(|death| death + patience > since);
        self.missing.retain(|&(peer, _, since)| !(self.dead.contains(&peer) || peer == me && is_explained(since)));
    }

    fn note_death(&mut self, peer: Peer) {
        self.latest_death = Some(Instant::now());
        self.dead.push(peer);
        let bereaved = self.revoke_on_failure.iter().filter(|(_, (members, _))| members(peer));
        self.revoked.extend(bereaved.map(|(context, _)| *context));
    }

    fn count(&self) -> usize {
        self.dead.len() + self.revoked.len()
    }
}

/// Drops the entries whose owners are gone, seldom enough to cost each insertion a constant.
fn prune<V>(map: &mut FxHashMap<Context, (V, Lifetime)>) {
    if map.len() == map.capacity() {
        map.retain(|_, (_, owner)| owner.strong_count() > 0);
        map.reserve(map.len());
    }
}

impl Lane {
    /// Takes note that a process is gone. All that it sent and no receive has taken is dropped, so that none overtakes.
    pub fn mark_failed(&mut self, peer: Peer) {
        if self.inbox.failures.dead.contains(&peer) {
            return;
        }
        self.inbox.failures.note_death(peer);
        self.transports.disconnect(peer);
        self.inbox.throttles.end(peer);
        for (ticket, _) in self.delegated.extract_if(.., |(_, part)| part.peer == peer) {
            self.transports.redeem_own(ticket);
        }
        self.inbox.drop_messages_from(peer);
        self.review_throttles();
        self.sweep();
    }

    pub fn send_revocation(&mut self, peer: Peer, context: Context) {
        self.send_control(peer, FrameKind::Revoke.header(context.0, 0));
    }

    /// Sweeps if it is time to, and says whether that ended a wait.
    pub fn sweep_if_due(&mut self) -> bool {
        let failures = &mut self.inbox.failures;
        failures.polls = failures.polls.wrapping_add(1);
        let is_due = self.idle_polls > 0 || failures.polls.is_multiple_of(SWEEP_PERIOD);
        is_due && failures.count() > 0 && (self.sweep() | self.transports.shm.as_mut().is_some_and(Shm::skip_abandoned))
    }

    /// Says whether any wait has ended.
    pub fn sweep(&mut self) -> bool {
        let (before, failures) = (self.inbox.requests.completed, self.inbox.failures.count());
        let mut suspects = std::mem::take(&mut self.unswept);
        if std::mem::replace(&mut self.swept, failures) != failures {
            suspects = self.pending_messages(|_| true);
        }
        let dropped = self.outbox.forget(&self.inbox.failures.dead);
        suspects.into_iter().for_each(|request| self.examine(request));
        dropped || self.inbox.requests.completed != before
    }

    /// Lets receives from any source go on once the user has acknowledged the deaths that stalled them.
    pub fn review_stalls(&mut self) {
        let (failures, requests) = (&self.inbox.failures, &mut self.inbox.requests);
        let mut stalled = std::mem::take(&mut requests.stalled);
        stalled.retain(|&receive| {
            requests.find_pending(receive).is_some_and(|record| failures.stalls(record.envelope.key))
        });
        requests.stalled = stalled;
    }

    /// Has the next sweep look at a request that has just been started.
    #[inline]
    pub fn note_start(&mut self, request: Request) {
        if self.swept > 0 {
            self.note_unswept(request);
        }
    }

    #[cold]
    fn note_unswept(&mut self, request: Request) {
        // The number may once have been that of a stalled receive.
        self.inbox.requests.stalled.remove(&request);
        if self.inbox.requests.find_pending(request).is_some() {
            self.unswept.push(request);
        }
    }

    fn examine(&mut self, request: Request) {
        let (failures, requests) = (&self.inbox.failures, &mut self.inbox.requests);
        let record = requests.find_pending(request).filter(|record| record.is_message());
        let Some(key) = record.map(|record| record.envelope.key) else { return };
        if let Some(error) = failures.obstacle(key) {
            self.fail(request, key, error);
        } else if failures.stalls(key) && requests.stalled.insert(request) {
            // Whoever waits for one of many requests looks again when this count changes.
            requests.completed = requests.completed.wrapping_add(1);
        }
    }

    fn fail(&mut self, request: Request, key: Key, error: Error) {
        if self.take_back(request) || self.inbox.failures.dead.contains(&key.peer) {
            self.inbox.pipelines.abandon(request);
            self.inbox.requests.finish(request, Status::failed(error));
        } else {
            self.request_cancel(request, Some(key.context));
        }
    }
}
