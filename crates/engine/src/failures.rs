//! How the engine hears of deaths and revocations, and what it can say about them.
//!
//! Each lane keeps its own state of failures, and reads the supervisor's notices for itself.

use std::time::{Duration, Instant};

use ferry_error::{Error, error};
use ferry_transport::Peer;

use crate::{ANY_PEER, Context, Engine, Key, Lifetime, Members, Request};

/// What it means when a network loses a peer.
#[derive(Clone, Copy, PartialEq)]
pub enum OnFailure {
    /// The job ends.
    Abort,
    /// The peer is dead.
    Continue,
    /// A broken connection proves no death, and agreement needs proof. So a notice must confirm the death within this
    /// time, or the job ends.
    AwaitNotice(Duration),
}

pub enum FailureNotice {
    /// `None` for a process that this one cannot name.
    Failed(Option<Peer>),
    Revoked(Context),
}

impl Engine {
    /// The peers known to have failed, in the order of discovery.
    pub fn failed_peers(&self, lane: usize) -> Vec<Peer> {
        self.catch_up(lane);
        self.lane(lane).inbox.failures.dead.clone()
    }

    /// Takes note of a death that the caller has learnt of by other means.
    pub fn mark_failed(&self, lane: usize, peer: Peer) {
        self.lane(lane).mark_failed(peer);
    }

    /// Acknowledges the first `count` deaths among a context's senders, and returns how many are acknowledged by now. A
    /// death that is not stalls the context's receives from any source.
    pub fn acknowledge(&self, lane: usize, context: Context, senders: impl FnOnce() -> Members, count: usize) -> usize {
        let mut lane = self.lane(lane);
        let acknowledged = lane.inbox.failures.acknowledged(context, senders);
        let count = count.max(*acknowledged);
        *acknowledged = count;
        lane.review_stalls();
        count
    }

    /// Why no message with this key will ever pass. If the key has `ANY_PEER`, `senders` says who that could be.
    pub fn obstacle(&self, lane: usize, key: Key, senders: impl FnOnce() -> Members) -> Option<Error> {
        self.catch_up(lane);
        let failures = &mut self.lane(lane).inbox.failures;
        if key.peer == ANY_PEER {
            failures.acknowledged(Context::within(key.context), senders);
        }
        failures.obstacle(key)
    }

    /// Whether this is the key of a receive from any source, one of which has died unacknowledged.
    pub fn stalls(&self, lane: usize, key: Key) -> bool {
        self.lane(lane).inbox.failures.stalls(key)
    }

    /// Whether this is such a receive, which stays pending until the user acknowledges the failure.
    pub fn is_stalled(&self, request: Request) -> bool {
        self.lane(request.lane()).requests().is_stalled(request)
    }

    /// Ends a context's operations in this process, present and future. Returns the error that they fail with.
    pub fn revoke(&self, lane: usize, context: Context) -> Error {
        self.enter_checked_mode();
        let mut lane = self.lane(lane);
        lane.inbox.note_revoked(context);
        lane.sweep();
        let error = lane.inbox.failures.revocation(context);
        drop(lane);
        self.notify();
        error
    }

    /// Tells `peers` to revoke `context`.
    pub fn send_revocation(&self, lane: usize, peers: impl Iterator<Item = Peer>, context: Context) {
        peers.for_each(|peer| self.lane(lane).send_revocation(peer, context));
        self.ensure_progress();
    }

    /// Has the death of any member revoke a context.
    pub fn revoke_on_failure(&self, lane: usize, context: Context, members: Members, lifetime: Lifetime) {
        self.lane(lane).inbox.failures.revoke_on_failure(context, members, lifetime);
    }

    /// Has the revocation of `parent` revoke `child` too.
    pub fn add_child_context(&self, lane: usize, child: Context, parent: Context, lifetime: Lifetime) {
        self.lane(lane).inbox.failures.add_child_context(child, parent, lifetime);
    }

    /// Follows each poll of a lane in checked mode or after news of a failure. Says whether any wait may have ended.
    #[cold]
    pub(crate) fn review_failures(&self, number: usize) -> bool {
        let mut lane = self.lane(number);
        let is_revoked = std::mem::take(&mut lane.inbox.has_failure_news) && !lane.inbox.failures.revoked.is_empty();
        let (mut lost, mut moved) = (std::mem::take(&mut lane.inbox.lost), false);
        match self.on_failure {
            OnFailure::Abort => {}
            OnFailure::Continue => {
                moved = !lost.is_empty();
                lost.drain(..).for_each(|(peer, _)| lane.mark_failed(peer));
            }
            OnFailure::AwaitNotice(patience) => {
                let me = lane.transports.me();
                let failures = &mut lane.inbox.failures;
                failures.missing.extend(lost.drain(..).map(|(peer, why)| (peer, why, Instant::now())));
                failures.forget_explained(me, patience);
                let overdue = failures.missing.extract_if(.., |(.., since)| since.elapsed() > patience);
                lost.extend(overdue.map(|(peer, why, _)| (peer, why)));
            }
        }
        drop(lane);
        if is_revoked {
            self.enter_checked_mode();
        }
        if !lost.is_empty() {
            self.supervisor().peers_lost(lost);
        }
        moved | self.read_notices(number) | self.lane(number).sweep_if_due()
    }

    fn catch_up(&self, lane: usize) {
        if self.read_notices(lane) {
            self.notify();
        }
    }

    /// Applies the launcher's new notices of deaths and revocations to a lane, and says whether there were any.
    fn read_notices(&self, lane: usize) -> bool {
        if self.on_failure == OnFailure::Abort {
            return false;
        }
        let (supervisor, first) = (self.supervisor(), self.lane(lane).inbox.failures.notices);
        let mut next = first;
        while let Some(notice) = supervisor.failure_notice(next) {
            let mut lane = self.lane(lane);
            match notice {
                FailureNotice::Failed(Some(peer)) => lane.mark_failed(peer),
                FailureNotice::Failed(None) => {}
                FailureNotice::Revoked(context) => _ = lane.inbox.failures.revoked.insert(context),
            }
            next += 1;
            lane.inbox.failures.notices = next;
        }
        next != first
    }
}

/// What a blocking receive or probe from any source fails with when it has stalled.
pub fn sender_failed() -> Error {
    error!(ProcFailed, "a possible sender has failed; MPIX_Comm_ack_failed lets MPI_ANY_SOURCE be used again")
}
