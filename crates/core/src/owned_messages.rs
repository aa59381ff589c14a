//! Internal messages that own their bytes. Each is posted at once, and leaks them if it is dropped before its end.

use std::mem::ManuallyDrop;

use ferry_transport::Peer;

use crate::datatype::Buffer;
use crate::traffic::Traffic;
use crate::{Comm, Context, Envelope, Key, Request, Result};

/// Messages with one tag in one context, on a communicator's lane.
#[derive(Clone, Copy)]
pub struct OwnedMessages<'a> {
    pub comm: &'a Comm,
    pub context: Context,
    pub tag: i32,
}

impl OwnedMessages<'_> {
    /// Sends the same bytes to each peer. Ends when all sends have, with the first error.
    pub fn send(self, peers: Vec<Peer>, bytes: Vec<u8>) -> impl Future<Output = Result<()>> {
        let (comm, bytes) = (self.comm, ManuallyDrop::new(bytes));
        // SAFETY: the bytes are only read, and are not freed before every send is complete.
        let buffer = unsafe { Buffer::of(&bytes) };
        let envelopes = peers.into_iter().map(|peer| Envelope { key: self.key(peer), source: comm.rank() as u32 });
        let sends = Vec::from_iter(envelopes.map(|to| comm.process().send(comm.lane(), to, &buffer, <_>::default())));
        async move {
            let mut outcome = Ok(());
            for send in sends.into_iter().filter(|&send| send != Request::DONE) {
                outcome = outcome.and(comm.engine().completion(send).await.into_result().map(drop));
            }
            drop(ManuallyDrop::into_inner(bytes));
            outcome
        }
    }

    pub fn receive(self, peer: Peer, len: usize) -> impl Future<Output = Result<Vec<u8>>> {
        let (engine, mut bytes) = (self.comm.engine(), ManuallyDrop::new(vec![0; len]));
        // SAFETY: the bytes are neither touched nor freed before the receive is complete.
        let receive = engine.receive(self.comm.lane(), self.key(peer), unsafe { Buffer::of_mut(&mut bytes) });
        async move {
            let (status, bytes) = (engine.completion(receive).await, ManuallyDrop::into_inner(bytes));
            status.into_result().map(|_| bytes)
        }
    }

    fn key(self, peer: Peer) -> Key {
        Key { context: self.context.of(Traffic::Internal), peer, tag: self.tag }
    }
}
