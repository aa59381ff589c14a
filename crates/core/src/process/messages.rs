//! Sends and receives by envelope, which all chapters share.

use super::Process;
use crate::Request;
use crate::datatype::Buffer;
use crate::engine::{Envelope, Key, Manner, Sink};

impl Process {
    /// Starts a send outside any communicator's point-to-point traffic.
    pub fn send_on(&self, lane: usize, envelope: Envelope, buffer: &Buffer) -> Request {
        self.send_in_manner(lane, envelope, buffer, Manner::Plain, false)
    }

    #[inline(always)]
    pub(crate) fn send_in_manner(
        &self,
        lane: usize,
        envelope: Envelope,
        buffer: &Buffer,
        manner: Manner,
        prompt: bool,
    ) -> Request {
        self.observe_internal(envelope.key.context, envelope.key.peer, buffer.len());
        if buffer.as_bytes().is_some_and(
            #[inline(always)]
            |bytes| self.send_now(lane, envelope, bytes, prompt),
        ) {
            return Request::DONE;
        }
        // Rebuilt, so that the envelope need not be in memory on the path above.
        let send = self.engine(lane).send(Envelope { ..envelope }, buffer, manner, 0);
        self.after_sending();
        send
    }

    /// Starts a receive outside any communicator's point-to-point traffic.
    #[inline]
    pub fn receive_on(&self, lane: usize, key: Key, sink: impl Into<Sink>) -> Request {
        let receive = self.engine(lane).receive(key, sink.into(), 0);
        self.notify();
        receive
    }

    /// [`Engine::send_now`](crate::engine::Engine::send_now), under the lane's lock.
    #[inline(always)]
    pub(crate) fn send_now(&self, lane: usize, envelope: Envelope, bytes: &[u8], prompt: bool) -> bool {
        let mut engine = self.engine(lane);
        let sent = engine.send_now(envelope, bytes, prompt);
        if !engine.links.is_host_only() {
            drop(engine);
            self.after_sending();
        }
        sent
    }

    /// What was sent may still need polls to leave, or be meant for another thread of this process.
    #[inline(never)]
    pub(crate) fn after_sending(&self) {
        self.attend();
        self.notify();
    }
}
