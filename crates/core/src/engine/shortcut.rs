//! Short messages that need no request: sent on the spot, or taken straight from the channel that they arrive on.

use ferry_transport::Frame;

use super::inbox::Body;
use super::links::SHORT;
use super::wire::{Kind, Offer};
use super::{ANY_PEER, Delivery, Engine, Envelope, Key, Request, Role, Sink};
use crate::datatype::copy_bytes;

impl Engine {
    /// Sends a short message, if there is room for it. `prompt` says that the caller blocks for the answer, if there
    /// is one.
    #[inline(always)]
    pub fn send_now(&mut self, envelope: Envelope, bytes: &[u8], prompt: bool) -> bool {
        let (to, len) = (envelope.key.peer, bytes.len());
        let header = envelope.header(Kind::Whole);
        if self.outbox.holds_for(to) || len > SHORT || !self.inbox.holds.allows(len) {
            false
        } else if len <= size_of::<u64>() {
            self.links.send_paced(
                to,
                header,
                len,
                prompt,
                #[inline(always)]
                move |room| copy_bytes(bytes, room),
            )
        } else {
            self.links.send(
                to,
                header,
                len,
                #[inline(always)]
                move |room| room.copy_from_slice(bytes),
            )
        }
    }

    /// Receives a short message that is here already, or is the very next thing to happen within `spins` looks.
    #[inline(always)]
    pub fn receive_now(&mut self, key: Key, sink: &Sink, spins: u32) -> Option<Delivery> {
        if !self.inbox.unexpected.is_empty() {
            return self.receive_stored(key, sink);
        }
        let (mut delivery, mut offered) = (None, None);
        self.intercept(
            key,
            spins,
            #[inline(always)]
            |envelope, frame| {
                let mut bytes = frame.payload;
                if frame.header.kind != Kind::Whole as u8 {
                    std::hint::cold_path();
                    let Some((send, enclosed)) = enclosed_in(frame) else { return false };
                    (offered, bytes) = (Some((frame.from, send)), enclosed);
                }
                sink.put(0, bytes);
                delivery = Some(Delivery::new(envelope, bytes.len()));
                true
            },
        );
        if let Some(((peer, send), delivery)) = offered.zip(delivery) {
            self.tell(peer, Kind::Taken.header(send, delivery.len as u64));
        }
        delivery
    }

    /// [`Self::set_aside`], for a short message that is the very next thing to happen within `spins` looks.
    #[inline(always)]
    pub fn set_aside_now(&mut self, key: Key, owner: u32, spins: u32) -> Option<(Request, Delivery)> {
        let mut message = None;
        self.inbox.unexpected.is_empty().then_some(())?;
        self.intercept(
            key,
            spins,
            #[inline(always)]
            |envelope, frame| {
                if frame.header.kind == Kind::Whole as u8 {
                    message = Some((envelope, frame.payload.len(), Body::of(frame.payload)));
                }
                message.is_some()
            },
        );
        let (envelope, len, body) = message?;
        Some(self.hold_aside(envelope, len, body, owner))
    }

    /// Receives a message that was set aside, if all of it is here and fits.
    #[inline(always)]
    pub fn receive_set_aside_now(&mut self, message: Request, sink: &Sink) -> Option<Delivery> {
        let slot = self.inbox.slots.find(message).filter(|slot| slot.len <= sink.buffer.len())?;
        let Role::Message(body) = &slot.role else { return None };
        sink.put(0, body.bytes(slot.len)?);
        let delivery = slot.delivery();
        self.inbox.slots.release(message);
        Some(delivery)
    }

    /// Offers `take` the next frame on this host if its header fits `key`, unless a posted receive may come first.
    #[inline(always)]
    #[expect(clippy::redundant_closure, reason = "called by name, a closure is not inlined")]
    fn intercept(&mut self, key: Key, spins: u32, mut take: impl FnMut(Envelope, Frame) -> bool) {
        let is_undisturbed = self.outbox.is_empty() && self.links.is_host_only();
        let Some(shm) = self.links.shm.as_mut().filter(|_| self.inbox.posted.is_empty()) else { return };
        let mut look = inlined(
            #[inline(always)]
            |frame| {
                let envelope = Envelope::read(frame.from, frame.header);
                key.matches(envelope.key) && take(envelope, frame)
            },
        );
        if key.peer == ANY_PEER {
            if is_undisturbed {
                self.pace.spin(spins, || shm.look_at_any(&mut look));
            }
        } else if let Some(link) = shm.link(key.peer) {
            self.pace.spin(
                if is_undisturbed { spins } else { 0 },
                #[inline(always)]
                || {
                    link.receive(
                        #[inline(always)]
                        |frame| look(frame),
                    )
                    .is_some()
                },
            );
        }
    }

    #[inline(always)]
    fn receive_stored(&mut self, key: Key, sink: &Sink) -> Option<Delivery> {
        let position = self.inbox.unexpected.find_message(key)?;
        let (key, arrival) = self.inbox.unexpected.get(position);
        let delivery = Delivery { source: arrival.source, tag: key.tag, len: arrival.len };
        sink.put(0, arrival.body.bytes(arrival.len)?);
        self.withdraw(position);
        Some(delivery)
    }
}

/// The send and the message of an offer that encloses all of it.
fn enclosed_in(frame: Frame<'_>) -> Option<(u64, &[u8])> {
    let (offer, bytes) = (frame.header.kind == Kind::Offer as u8).then(|| Offer::split(frame.payload))?;
    (bytes.len() as u64 == offer.len).then_some((offer.send, bytes))
}

/// Stable Rust takes an attribute on a closure only where it is an argument.
#[inline(always)]
fn inlined<F: FnMut(Frame) -> bool>(closure: F) -> F {
    closure
}
