//! User-level failure mitigation: what a program needs to go on when ranks die.
//!
//! The launcher reports deaths and revocations, and each engine then fails the requests that they doom. A collective
//! that misses a contribution runs on, and marks all that it sends as spoilt.
//!
//! A job without fault tolerance pays for none of this until one of its communicators is revoked.

mod agreement;
mod news;
mod tenancy;

use std::sync::Arc;

use ferry_transport::Peer;

pub use self::agreement::Agreement;
pub(crate) use self::news::Resilience;
pub(crate) use self::tenancy::Tenancy;
use crate::comm::Traffic;
use crate::engine::{ANY_PEER, Engine, Key};
use crate::group::Group;
use crate::{Class, Comm, Error, Process, Request, Result, Status, error};

impl Comm {
    /// Ends every member's operations on this communicator, present and future, apart from agreeing and shrinking.
    pub fn revoke(&self) -> Result<()> {
        if !self.is_revoked() && self.members().any(|peer| peer != self.process().me()) {
            self.spread_revocation()?;
        }
        self.note_revoked();
        Ok(())
    }

    pub fn is_revoked(&self) -> bool {
        // Without fault tolerance the news comes as a frame, which a loop of these calls must see.
        self.process().progress(self.lane());
        self.with_latest_news(|engine| engine.inbox.ruins.revoked.contains(&self.context()))
    }

    /// The partners known to have failed. A later answer starts with the earlier one.
    pub fn failed(&self) -> Group {
        self.with_latest_news(|engine| Group::from_peers(engine.inbox.ruins.dead_of(self.partners())))
    }

    /// Acknowledges up to `count` of the first [failed](Self::failed) partners, and returns all that are acknowledged.
    pub fn acknowledge(&self, count: usize) -> Group {
        self.with_latest_news(|engine| {
            let dead: Vec<_> = engine.inbox.ruins.dead_of(self.partners()).collect();
            let acknowledged = engine.inbox.ruins.acknowledged(self.context(), self.partners());
            *acknowledged = count.clamp(*acknowledged, dead.len());
            let group = Group::from_peers(dead[..*acknowledged].iter().copied());
            engine.review_stalls();
            group
        })
    }

    /// Collective. The communicator of a window or a file, which any member's death revokes for all: these have locks
    /// and rounds in which ranks wait for living ones that a death has thrown out of step.
    pub(crate) fn brittle_child(&self) -> Result<Arc<Self>> {
        let child = Arc::new(self.child(self.next_creation(), self.group().clone(), None));
        if self.process().is_resilient() {
            self.process().engine(child.lane()).inbox.ruins.make_brittle(&child);
        }
        // A member that has seen this communicator revoked may never come, and only a wait on it hears of that.
        match self.barrier() {
            Err(error) if error.class() == Class::Revoked => child.revoke().and(Err(error)),
            met => met.map(|()| child),
        }
    }

    /// Fails once a death has revoked a [brittle](Self::brittle_child) communicator.
    #[inline(always)]
    pub(crate) fn check_intact(&self) -> Result<()> {
        if self.process().is_resilient() { self.revocation().map_or(Ok(()), Err) } else { Ok(()) }
    }

    /// Whether the launcher has reported this member's death. Takes no engine's lock.
    pub(crate) fn has_died(&self, rank: usize) -> bool {
        self.process().has_died(self.group().peer(rank))
    }

    /// Returns the error that operations fail with from now on.
    pub(crate) fn note_revoked(&self) -> Error {
        self.process().grow_wary();
        let mut engine = self.process().engine(self.lane());
        engine.inbox.note_revoked(self.context());
        engine.sweep();
        let error = engine.inbox.ruins.revocation(self.context());
        drop(engine);
        self.process().notify();
        error
    }

    #[cold]
    pub(crate) fn revocation(&self) -> Option<Error> {
        self.obstacle(None)
    }

    /// A failed request in place of a send or receive that has no chance. `peer` is `None` for `PROC_NULL`.
    #[cold]
    pub(crate) fn refusal(&self, peer: Option<Peer>) -> Option<Request> {
        let error = self.obstacle(peer)?;
        Some(self.process().finished(self.lane(), self.owner(), Status::failed(error)))
    }

    /// Why a probe is to give up. One for any source does so only if it `has_looked` in vain.
    #[cold]
    pub(crate) fn check_probe(&self, key: Key, has_looked: bool) -> Result<()> {
        self.obstacle(Some(key.peer)).map_or(Ok(()), Err)?;
        let is_stalled = has_looked && self.process().engine(self.lane()).inbox.ruins.stalls(key);
        if is_stalled { Err(sender_failed()) } else { Ok(()) }
    }

    /// A rank that may die halfway through telling the others leaves that to the launcher.
    fn spread_revocation(&self) -> Result<()> {
        let process = self.process();
        if process.is_resilient() && process.job().has_our_launcher() {
            let members = self.members().map(|peer| process.name_of(peer)).map(|name| (name.job, name.rank)).collect();
            let spread = process.job().revoke(self.context().0, members);
            return spread.map_err(|cause| error!(Other, "cannot revoke {}: {cause}", self.describe()));
        }
        for peer in self.members().filter(|&peer| peer != process.me()) {
            process.engine(self.lane()).tell_of_revocation(peer, self.context());
        }
        process.attend();
        Ok(())
    }

    fn obstacle(&self, peer: Option<Peer>) -> Option<Error> {
        let (context, peer) = (self.context().of(Traffic::PointToPoint), peer.unwrap_or(self.process().me()));
        self.with_latest_news(|engine| {
            if peer == ANY_PEER {
                engine.inbox.ruins.acknowledged(self.context(), self.partners());
            }
            engine.inbox.ruins.obstacle(Key { context, peer, tag: 0 })
        })
    }

    fn with_latest_news<T>(&self, look: impl FnOnce(&mut Engine) -> T) -> T {
        let process = self.process();
        if process.read_notices(self.lane()) {
            process.notify();
        }
        look(&mut process.engine(self.lane()))
    }
}

impl Process {
    /// Whether the job goes on when a rank dies.
    #[inline(always)]
    pub fn is_resilient(&self) -> bool {
        self.params().mpi_ft_enable
    }

    /// Whether this is a receive from any source that stays pending until the user acknowledges a failure.
    pub fn is_stalled(&self, request: Request) -> bool {
        self.engine(request.lane()).slots().is_stalled(request)
    }

    /// Ends a stalled receive whose caller has no request to come back with.
    #[cold]
    pub(crate) fn give_up(&self, receive: Request) -> Status {
        let status = self.cancel(receive).map_or_else(Status::failed, |()| self.wait(receive));
        if status.cancelled { Status::failed(sender_failed()) } else { status }
    }
}

/// What a wait for a stalled receive reports.
#[cold]
pub(crate) fn stalled() -> Status {
    Status::failed(error!(ProcFailedPending, "a possible sender has failed; the receive is still pending"))
}

fn sender_failed() -> Error {
    error!(ProcFailed, "a possible sender has failed; MPIX_Comm_ack_failed lets MPI_ANY_SOURCE be used again")
}
