//! Fast paths for short messages, which need no request: sent inline, or taken straight from the channel that they arrive on.

use std::hint::spin_loop;

use ferry_datatype::{Buffer, copy_bytes};
use ferry_params::FastPath;
use ferry_transport::{Frame, Peer};

use super::inbox::Body;
use super::transports::SHORT;
use super::wire::{FrameKind, Rts};
use super::{Lane, Request, RequestKind, Sink};
use crate::{ANY_PEER, Delivery, Envelope, Key, Message};

/// A pause can take as long as a near peer's answer does, so the first looks for that make none.
const LOOKS_WITHOUT_PAUSE: u32 = 16;

impl Lane {
    /// Sends a short message, if there is room for it. `low_latency` hints that the caller will block for an answer.
    #[inline(always)]
    pub fn send_inline(&mut self, envelope: Envelope, bytes: &[u8], low_latency: bool) -> bool {
        let (to, len) = (envelope.key.peer, bytes.len());
        let header = envelope.header(FrameKind::Eager);
        if !self.may_send_inline(to, len, SHORT) {
            false
        } else if len <= size_of::<u64>() {
            self.transports.send_with_hint(
                to,
                header,
                len,
                low_latency,
                #[inline(always)]
                move |room| copy_bytes(bytes, room),
            )
        } else {
            self.transports.send(to, header, len, move |room| copy_bytes(bytes, room))
        }
    }

    /// The same for any data of the host's up to the `longest` that fits a frame to that peer.
    pub fn pack_inline(&mut self, envelope: Envelope, buffer: &Buffer, longest: usize) -> bool {
        let (to, header) = (envelope.key.peer, envelope.header(FrameKind::Eager));
        self.may_send_inline(to, buffer.len(), longest)
            && buffer.device().is_none()
            && self.transports.send_packed(to, header, buffer, 0, buffer.len())
    }

    /// Receives a short message that is here already, or is the next frame to arrive within `spins` polls of its channel.
    #[inline(always)]
    pub fn receive_direct(&mut self, key: Key, sink: &Sink, spins: u32) -> Option<Delivery> {
        if !FastPath::DirectReceive.is_on() {
            return None;
        } else if !self.inbox.unexpected.is_empty() {
            return self.receive_stored(key, sink);
        }
        let (mut delivery, mut synchronous) = (None, None);
        self.intercept(
            key,
            spins,
            #[inline(always)]
            |envelope, frame| {
                let mut bytes = frame.payload;
                if frame.header.kind != FrameKind::Eager as u8 {
                    std::hint::cold_path();
                    let is_rts = frame.header.kind == FrameKind::Rts as u8;
                    let Some((rts, enclosed)) = is_rts.then(|| Rts::enclosed(bytes)).flatten() else { return false };
                    (synchronous, bytes) = (Some((frame.from, rts.fin(enclosed.len()))), enclosed);
                }
                sink.put(0, bytes);
                delivery = Some(Delivery::new(envelope, bytes.len()));
                true
            },
        );
        if let Some((peer, fin)) = synchronous {
            self.send_control(peer, fin);
        }
        delivery
    }

    /// [`Self::matched_probe`], for a short message that is the next frame to arrive within `spins` polls of its channel.
    #[inline(always)]
    pub fn matched_probe_direct(&mut self, key: Key, owner: u32, spins: u32) -> Option<(Message, Delivery)> {
        if !FastPath::DirectMatchedProbe.is_on() || !self.inbox.unexpected.is_empty() {
            return None;
        }
        let mut message = None;
        self.intercept(
            key,
            spins,
            #[inline(always)]
            |envelope, frame| {
                if frame.header.kind == FrameKind::Eager as u8 {
                    message = Some((envelope, frame.payload.len(), Body::of(frame.payload)));
                }
                message.is_some()
            },
        );
        let (envelope, len, body) = message?;
        Some(self.keep_matched(envelope, len, body, owner))
    }

    /// Receives a message from a matched probe, if all of it is here and fits.
    #[inline(always)]
    pub fn receive_matched_direct(&mut self, message: Request, sink: &Sink) -> Option<Delivery> {
        let record = self.requests().find(message).filter(|record| record.len <= sink.buffer.len());
        let record = record.filter(|_| FastPath::DirectMatchedProbe.is_on())?;
        let RequestKind::Message(body) = &record.kind else { return None };
        sink.put(0, body.bytes(record.len)?);
        let delivery = record.delivery();
        self.inbox.requests.release(message);
        Some(delivery)
    }

    #[inline(always)]
    fn may_send_inline(&mut self, to: Peer, len: usize, longest: usize) -> bool {
        FastPath::InlineSend.is_on()
            && !self.outbox.has_backlog_for(to)
            && len <= longest
            && self.inbox.throttles.allows(len)
    }

    /// Offers `take` the next frame on this host if its header fits `key`, unless a posted receive may come first.
    #[inline(always)]
    #[expect(clippy::redundant_closure, reason = "called by name, a closure is not inlined")]
    fn intercept(&mut self, key: Key, spins: u32, mut take: impl FnMut(Envelope, Frame) -> bool) {
        let is_undisturbed = self.outbox.is_empty() && self.transports.is_host_only();
        let Some(shm) = self.transports.shm.as_mut().filter(|_| self.inbox.posted.is_empty()) else { return };
        let mut look = inlined(
            #[inline(always)]
            |frame| {
                let envelope = Envelope::read(frame.from, frame.header);
                key.matches(envelope.key) && take(envelope, frame)
            },
        );
        if key.peer == ANY_PEER {
            if is_undisturbed {
                spin(spins, false, || shm.receive_any(&mut look));
            }
        } else if let Some(link) = shm.link(key.peer) {
            spin(
                if is_undisturbed { spins } else { 0 },
                link.is_far(),
                #[inline(always)]
                || {
                    link.receive(
                        #[inline(always)]
                        |frame| look(frame),
                    )
                    .is_some()
                },
            );
        } else if shm.reaches(key.peer) {
            spin(if is_undisturbed { spins } else { 0 }, false, || shm.receive_queued(&mut look).is_some());
        }
    }

    #[inline(always)]
    fn receive_stored(&mut self, key: Key, sink: &Sink) -> Option<Delivery> {
        let position = self.inbox.unexpected.find_message(key)?;
        let (key, message) = self.inbox.unexpected.get(position);
        let delivery = Delivery { source: message.source, tag: key.tag, len: message.len };
        sink.put(0, message.body.bytes(message.len)?);
        self.withdraw(position);
        Some(delivery)
    }
}

/// Looks until `look` returns true, at most once more than `spins` times. Each look takes the cache line away from a peer
/// that may be about to answer on it, which costs more than a longer pause if that peer is far.
#[inline(always)]
fn spin(spins: u32, is_far: bool, mut look: impl FnMut() -> bool) {
    let mut turn = 0;
    while !look() && turn < spins {
        turn += 1;
        if is_far {
            spin_loop();
            spin_loop();
        } else if turn > LOOKS_WITHOUT_PAUSE {
            spin_loop();
        }
    }
}

/// Stable Rust takes an attribute on a closure only where it is an argument.
fn inlined<F: FnMut(Frame) -> bool>(closure: F) -> F {
    closure
}
