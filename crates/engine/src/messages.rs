//! Sends, receives and probes, by envelope.

use ferry_datatype::Buffer;
use ferry_error::Result;

use crate::lane::{HeapCopy, SHORT, SendMode};
use crate::{Awaited, Delivery, Engine, Envelope, Key, Request, Sink, Status};

/// What the caller knows about a standard send of the library's own.
#[derive(Clone, Copy, Default)]
pub struct SendHints {
    /// The peer is sending to this rank at the same time.
    pub is_exchange: bool,
    /// The caller will block for an answer.
    pub low_latency: bool,
}

/// A message that a matched probe has taken out of matching.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Message(pub(crate) Request);

impl Engine {
    /// Sends a short message with no request, if there is room for it, and says whether it has gone.
    #[inline(always)]
    pub fn send_inline(&self, lane: usize, envelope: Envelope, bytes: &[u8], low_latency: bool) -> bool {
        let mut lane = self.lane(lane);
        let sent = lane.send_inline(envelope, bytes, low_latency);
        if !lane.transports.is_host_only() {
            drop(lane);
            self.after_sending();
        }
        sent
    }

    /// The same for any message that fits one frame, to a peer that is sending too.
    pub fn send_at_once(&self, lane: usize, envelope: Envelope, buffer: &Buffer) -> bool {
        if let Some(bytes) = buffer.as_bytes().filter(|bytes| bytes.len() <= SHORT) {
            return self.send_inline(lane, envelope, bytes, true);
        }
        let mut lane = self.lane(lane);
        let longest = lane.transports.on_host(envelope.key.peer).map_or(0, |shm| shm.max_payload());
        longest > 0 && lane.pack_inline(envelope, buffer, longest)
    }

    /// Starts a send of the library's own.
    #[inline(always)]
    pub fn send(&self, lane: usize, envelope: Envelope, buffer: &Buffer, hints: SendHints) -> Request {
        if let Some(bytes) = buffer.as_bytes()
            && self.send_inline(lane, envelope, bytes, hints.low_latency)
        {
            return Request::DONE;
        }
        let mode = if hints.is_exchange { SendMode::Exchange } else { SendMode::Standard };
        // Rebuilt, so that the envelope need not be in memory on the path above.
        let send = self.lane(lane).send(Envelope { ..envelope }, buffer, mode, 0);
        self.after_sending();
        send
    }

    /// Starts a send of the user's, unless the user has too many requests.
    pub fn start_send(
        &self,
        lane: usize,
        envelope: Envelope,
        buffer: &Buffer,
        is_synchronous: bool,
        owner: u32,
    ) -> Result<Request> {
        let mode = if is_synchronous { SendMode::Synchronous } else { SendMode::Standard };
        let mut guard = self.lane(lane);
        guard.requests().check_room()?;
        let send = guard.send(envelope, buffer, mode, owner);
        let has_left = send == Request::DONE && guard.transports.is_host_only();
        drop(guard);
        if !has_left {
            self.after_sending();
        }
        self.be_fair(lane);
        Ok(send)
    }

    /// Receives a short message with no request, if it is here already or is the next to come within `spins` polls.
    #[inline(always)]
    pub fn receive_direct(&self, lane: usize, key: Key, sink: &Sink, spins: u32) -> Option<Delivery> {
        let mut lane = self.lane(lane);
        let delivery = lane.receive_direct(key, sink, spins);
        if lane.has_backlog() {
            drop(lane);
            self.after_sending();
        }
        delivery
    }

    /// Starts a receive of the library's own.
    pub fn receive(&self, lane: usize, key: Key, sink: impl Into<Sink>) -> Request {
        let receive = self.lane(lane).receive(key, sink.into(), 0);
        self.notify();
        receive
    }

    /// Starts a receive of the user's, unless the user has too many requests.
    #[inline(always)]
    pub fn start_receive(&self, lane: usize, key: Key, buffer: &Buffer, owner: u32) -> Result<Request> {
        let mut lane = self.lane(lane);
        lane.requests().check_room()?;
        let receive = lane.receive(key, buffer.clone().into(), owner);
        drop(lane);
        self.notify();
        Ok(receive)
    }

    /// Has a receive into such a buffer advance while the user computes. A short one is not worth the thread.
    #[inline]
    pub fn ensure_progress_of_receive(&self, buffer_len: usize) {
        if buffer_len > SHORT {
            self.ensure_progress();
        }
    }

    /// Copies between contiguous buffers of one length, which lie at these `[from, to]` addresses of the host's heap. The
    /// key's peer copies half if it is waiting in MPI.
    pub fn copy_with_peer(&self, lane: usize, key: Key, from: &Buffer, to: &Buffer, addresses: [u64; 2]) {
        let (len, middle) = (from.len(), from.len() / 2 / 64 * 64);
        let copy = |range: std::ops::Range<usize>| to.part(range.clone()).copy_from(&from.part(range));
        let [from, to] = addresses.map(|address| address + middle as u64);
        let offer = self.lane(lane).offer_copy(key, HeapCopy { from, to, len: (len - middle) as u64 });
        let Some((ticket, request)) = offer else { return copy(0..len) };
        copy(0..middle);
        if self.lane(lane).withdraw_offer(ticket, request) {
            copy(middle..len);
        }
        self.wait(request);
    }

    /// Looks in the unexpected queue, and drives nothing.
    #[inline]
    pub fn probe(&self, lane: usize, key: Key) -> Option<Delivery> {
        self.lane(lane).probe(key)
    }

    /// Whether a probe and its progress poll would be in vain, as they mostly are in a loop. If so, they count as made.
    #[inline(always)]
    pub fn skips_probe(&self, lane: usize, key: Key) -> bool {
        let mut lane = self.lane(lane);
        lane.probed = Some(key);
        lane.inbox.unexpected.find_message(key).is_none() && self.skips_poll(&mut lane)
    }

    /// Like [`Self::probe`], but takes the message out of matching.
    #[inline(always)]
    pub fn matched_probe(&self, lane: usize, key: Key, owner: u32) -> Option<(Message, Delivery)> {
        self.lane(lane).matched_probe(key, owner)
    }

    /// [`Self::matched_probe`], for a short message that is the next to come within a brief spin.
    #[inline(always)]
    pub fn matched_probe_direct(&self, lane: usize, key: Key, owner: u32) -> Option<(Message, Delivery)> {
        self.lane(lane).matched_probe_direct(key, owner, self.spins())
    }

    /// Repeats a probe until it finds something, or unless it `blocks` for one progress poll.
    #[inline(always)]
    pub fn repeat_probe<T>(&self, lane: usize, blocks: bool, mut probe: impl FnMut() -> Option<T>) -> Option<T> {
        if blocks {
            return Some(self.wait_for(lane, Awaited::Message, probe));
        }
        probe().or_else(|| self.progress(lane).then(probe)?)
    }

    /// Starts to receive a message from a matched probe.
    pub fn receive_matched(&self, Message(receive): Message, buffer: Buffer) -> Result<Request> {
        let len = buffer.len();
        self.lane(receive.lane()).receive_matched(receive, buffer.into())?;
        self.ensure_progress_of_receive(len);
        Ok(receive)
    }

    /// Receives a message from a matched probe, if that takes no waiting and nothing is amiss.
    #[inline(always)]
    pub fn receive_matched_direct(&self, Message(message): Message, buffer: &Buffer) -> Option<Status> {
        if self.is_checked() {
            return None;
        }
        let delivery = self.lane(message.lane()).receive_matched_direct(message, &buffer.clone().into())?;
        Some(Status::received(delivery, buffer.len()))
    }

    /// What was sent may still need polls to leave, or be meant for another thread of this process.
    #[inline(never)]
    pub(crate) fn after_sending(&self) {
        self.ensure_progress();
        self.notify();
    }
}

impl Message {
    pub fn to_bits(self) -> u32 {
        self.0.to_bits()
    }

    pub fn from_bits(bits: u32) -> Self {
        Self(Request::from_bits(bits))
    }
}
