//! What deaths and revocations mean for the operations of a communicator.

use ferry_engine::{Members, sender_failed};
use ferry_transport::Peer;

use super::Comm;
use crate::traffic::Traffic;
use crate::{Error, Key, Request, Result, Status};

impl Comm {
    /// The error that operations fail with, if this process knows the communicator to be revoked.
    #[cold]
    pub(crate) fn revocation(&self) -> Option<Error> {
        self.obstacle(None)
    }

    /// Fails once a death has revoked the [private communicator](crate::ulfm::private_comm) of a window or a file.
    pub(crate) fn check_intact(&self) -> Result<()> {
        if self.process.is_resilient() { self.revocation().map_or(Ok(()), Err) } else { Ok(()) }
    }

    /// Whether the launcher has reported this member's death. Takes no lock of the engine's.
    pub(crate) fn has_died(&self, rank: usize) -> bool {
        self.process.peers.has_died(self.group.peer(rank))
    }

    /// Revokes it in this process only. Returns the error that operations fail with from now on.
    pub(crate) fn note_revoked(&self) -> Error {
        self.engine().revoke(self.lane, self.context)
    }

    /// A failed request in place of a send or receive that has no chance. `peer` is `None` for `PROC_NULL`.
    #[cold]
    pub(crate) fn refusal(&self, peer: Option<Peer>) -> Option<Request> {
        Some(self.engine().finished(self.lane, self.owner(), Status::failed(self.obstacle(peer)?)))
    }

    /// Why a probe is to give up. One for any source does so only if it `has_looked` in vain.
    #[cold]
    pub(crate) fn check_probe(&self, key: Key, has_looked: bool) -> Result<()> {
        self.obstacle(Some(key.peer)).map_or(Ok(()), Err)?;
        if has_looked && self.engine().stalls(self.lane, key) { Err(sender_failed()) } else { Ok(()) }
    }

    /// The partners, in the form that the engine keeps.
    pub(crate) fn partner_set(&self) -> Members {
        let partners = self.partners.clone();
        Box::new(move |peer| partners.contains(peer))
    }

    fn obstacle(&self, peer: Option<Peer>) -> Option<Error> {
        let key =
            Key { context: self.context.of(Traffic::PointToPoint), peer: peer.unwrap_or(self.process.me()), tag: 0 };
        self.engine().obstacle(self.lane, key, || self.partner_set())
    }
}
