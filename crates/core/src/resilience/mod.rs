//! User-level failure mitigation: what a program needs to go on when ranks die.
//!
//! The launcher reports deaths and revocations, and each engine then fails the requests that they doom. A collective
//! that misses a contribution runs on, and marks all that it sends as spoilt.

mod agreement;
mod news;

use std::sync::Arc;

use ferry_transport::Peer;

pub use self::agreement::Agreement;
pub(crate) use self::news::{Indispensable, Resilience};
use crate::comm::Traffic;
use crate::engine::{ANY_PEER, Engine, Key, revoked};
use crate::group::Group;
use crate::{Comm, Error, Process, Request, Result, Status, ensure, error};

impl Comm {
    /// Ends every member's operations on this communicator, present and future, apart from agreeing and shrinking.
    pub fn revoke(&self) -> Result<()> {
        let process = self.process();
        process.require_resilience()?;
        if !self.is_revoked()? && self.members().any(|peer| peer != process.me()) {
            let members = self.members().map(|peer| process.name_of(peer)).map(|name| (name.job, name.rank)).collect();
            let spread = process.job().revoke(self.context().0, members);
            spread.map_err(|cause| error!(Other, "cannot revoke {}: {cause}", self.describe()))?;
        }
        self.note_revoked();
        Ok(())
    }

    pub fn is_revoked(&self) -> Result<bool> {
        self.with_latest_news(|engine| engine.inbox.ruins.revoked.contains(&self.context()))
    }

    /// The partners known to have failed. A later answer starts with the earlier one.
    pub fn failed(&self) -> Result<Group> {
        self.with_latest_news(|engine| Group::from_peers(engine.inbox.ruins.dead_of(self.partners())))
    }

    /// Acknowledges up to `count` of the first [failed](Self::failed) partners, and returns all that are acknowledged.
    pub fn acknowledge(&self, count: usize) -> Result<Group> {
        self.with_latest_news(|engine| {
            let dead: Vec<_> = engine.inbox.ruins.dead_of(self.partners()).collect();
            let acknowledged = engine.inbox.ruins.acknowledged(self.context(), self.partners());
            *acknowledged = count.clamp(*acknowledged, dead.len());
            let group = Group::from_peers(dead[..*acknowledged].iter().copied());
            engine.sweep();
            group
        })
    }

    /// For the communicator of a window or file, which cannot recover: while it lives, this rank's death ends the job.
    /// Collective, and fails everywhere if a member has died already.
    pub(crate) fn indispensable(mut self) -> Result<Self> {
        if self.process().is_resilient() {
            self.indispensable = Some(self.process().indispensable());
            self.barrier()?;
        }
        Ok(self)
    }

    pub(crate) fn note_revoked(&self) {
        let mut engine = self.process().engine(self.lane());
        engine.inbox.ruins.revoked.insert(self.context());
        engine.sweep();
        drop(engine);
        self.process().notify();
    }

    #[cold]
    pub(crate) fn revocation(&self) -> Option<Error> {
        self.is_revoked().is_ok_and(|is_revoked| is_revoked).then(revoked)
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

    fn obstacle(&self, peer: Option<Peer>) -> Option<Error> {
        let (context, peer) = (self.context().of(Traffic::PointToPoint), peer.unwrap_or(self.process().me()));
        let obstacle = self.with_latest_news(|engine| {
            if peer == ANY_PEER {
                engine.inbox.ruins.acknowledged(self.context(), self.partners());
            }
            engine.inbox.ruins.obstacle(Key { context, peer, tag: 0 })
        });
        obstacle.unwrap_or_else(Some)
    }

    fn with_latest_news<T>(&self, look: impl FnOnce(&mut Engine) -> T) -> Result<T> {
        let process = self.process();
        if process.read_notices(self.lane()) {
            process.notify();
        }
        Ok(look(&mut process.engine(self.lane())))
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

    /// Returns once every rank of the job has called this or died, whatever has been revoked.
    pub(crate) fn await_survivors(&self) -> Result<()> {
        let world = self.world();
        let everyone = Comm::new(world.process(), world.context().derive_from("finalize"), world.group().clone(), None);
        self.block_on(0, Arc::new(everyone).agreement()?.on_survivors()).map(drop)
    }

    fn require_resilience(&self) -> Result<()> {
        ensure!(self.is_resilient(), UnsupportedOperation, "fault tolerance is off; run with mpirun --with-ft ulfm");
        Ok(())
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
