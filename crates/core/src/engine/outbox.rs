//! What waits for room in a transport.

use std::collections::VecDeque;
use std::ops::Range;

use bytemuck::bytes_of;
use ferry_transport::{Header, Peer};

use super::links::{Limits, Links, SHORT};
use super::slots::{Manner, Request, Role, Slot, Slots};
use super::wire::{Fetch, Kind, OPENED, Offer};

/// Pieces of one message sent before the engine looks at what has arrived.
const PIECES_PER_TURN: usize = 4;

/// For each peer that has any, the parcels that wait, in order.
#[derive(Default)]
pub struct Outbox(Vec<(Peer, VecDeque<Parcel>)>);

pub enum Parcel {
    /// A send that has put nothing on the wire.
    Message(Request),
    /// The bytes `unsent` of a send, which end a run of `len`, for the receive that the peer calls `target`.
    Stream {
        send: Request,
        target: u64,
        unsent: Range<usize>,
        len: usize,
    },
    Control(Header, Option<Fetch>),
}

impl Outbox {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether a new message for `peer` would overtake an older one.
    #[inline(always)]
    pub fn holds_for(&self, peer: Peer) -> bool {
        !self.is_empty() && {
            std::hint::cold_path();
            self.0.iter().any(|(to, _)| *to == peer)
        }
    }

    /// Sends what it can of a parcel, and keeps the rest. Control frames go ahead of all but each other.
    pub fn post(&mut self, to: Peer, mut parcel: Parcel, links: &mut Links, slots: &mut Slots) {
        let queue = self.0.iter_mut().find(|(peer, _)| *peer == to).map(|(_, queue)| queue);
        let is_control = |parcel: &Parcel| matches!(parcel, Parcel::Control(..));
        let place = queue.as_ref().map_or(0, |queue| match is_control(&parcel) {
            true => queue.iter().take_while(|parcel| is_control(parcel)).count(),
            false => queue.len(),
        });
        if place == 0 && parcel.send(to, links, slots, &mut false) {
            return;
        }
        match queue {
            Some(queue) => queue.insert(place, parcel),
            None => self.0.push((to, [parcel].into())),
        }
    }

    /// Says whether anything moved.
    pub fn flush(&mut self, links: &mut Links, slots: &mut Slots) -> bool {
        let mut moved = false;
        self.0.retain_mut(|(to, queue)| {
            while queue.pop_front_if(|parcel| parcel.send(*to, links, slots, &mut moved)).is_some() {}
            !queue.is_empty()
        });
        moved
    }

    /// Drops what waits for these peers, and says whether anything did.
    pub fn forget(&mut self, peers: &[Peer]) -> bool {
        self.0.extract_if(.., |(to, _)| peers.contains(to)).count() > 0
    }

    /// Takes back a send of which nothing has left.
    pub fn recall(&mut self, send: Request) -> bool {
        self.0.iter_mut().any(|(_, queue)| {
            let position = queue.iter().position(|parcel| matches!(parcel, Parcel::Message(it) if *it == send));
            position.and_then(|position| queue.remove(position)).is_some()
        })
    }
}

impl Parcel {
    /// Says whether all of the parcel has gone, and sets `moved` if any has.
    fn send(&mut self, to: Peer, links: &mut Links, slots: &mut Slots, moved: &mut bool) -> bool {
        let gone = match self {
            Self::Control(header, fetch) => {
                let payload = fetch.as_ref().map_or(&[][..], bytes_of);
                links.send(to, *header, payload.len(), |room| room.copy_from_slice(payload))
            }
            &mut Self::Message(send) => match announce(send, links, slots) {
                Announced::No => false,
                Announced::Fully => true,
                Announced::Opening(len) => {
                    (*self, *moved) = (Self::Stream { send, target: OPENED, unsent: 0..len, len }, true);
                    self.send(to, links, slots, moved)
                }
            },
            Self::Stream { send, target, unsent, len } => {
                let (buffer, piece) = (&slots[*send].sink.buffer, limits(&slots[*send], links).piece);
                for offset in unsent.clone().step_by(piece).take(PIECES_PER_TURN) {
                    let piece = piece.min(unsent.end - offset);
                    if !links.lend(to, Kind::Data.header(*target, offset as u64), buffer, offset, piece) {
                        break;
                    }
                    (unsent.start, *moved) = (offset + piece, true);
                }
                let gone = unsent.start == unsent.end && !links.borrows(to);
                if gone {
                    slots.advance(*send, *len);
                }
                gone
            }
        };
        *moved |= gone;
        gone
    }
}

#[inline]
fn limits(send: &Slot, links: &mut Links) -> Limits {
    links.limits(send.envelope.key.peer, &send.sink.buffer, matches!(send.role, Role::Send(Manner::Crossing)))
}

enum Announced {
    No,
    Fully,
    Opening(usize),
}

/// Sends the first frame of a message.
fn announce(send: Request, links: &mut Links, slots: &mut Slots) -> Announced {
    let slot = &slots[send];
    let (envelope, buffer, len) = (slot.envelope, &slot.sink.buffer, slot.len);
    let (to, limits) = (envelope.key.peer, limits(slot, links));
    if len > limits.pushed || matches!(slot.role, Role::Send(Manner::Synchronous | Manner::Held)) {
        let address = buffer.contiguous().map_or(0, |start| start.expose_provenance() as u64);
        let offer = Offer { send: send.word(), len: len as u64, address };
        let enclosed = if len <= SHORT && matches!(slot.role, Role::Send(Manner::Synchronous)) { len } else { 0 };
        let grant = if len > limits.pushed { links.grant(to, send, slots) } else { None };
        let enclosed = grant.as_ref().map_or(enclosed, size_of_val);
        let fill = |room: &mut [u8]| {
            let (front, rest) = room.split_at_mut(size_of::<Offer>());
            front.copy_from_slice(bytes_of(&offer));
            match &grant {
                Some(grant) => rest.copy_from_slice(bytes_of(grant)),
                None => buffer.pack(0, rest),
            }
        };
        if links.send(to, envelope.header(Kind::Offer), size_of::<Offer>() + enclosed, fill) {
            return Announced::Fully;
        }
    } else if len > limits.whole {
        links.expect_more(to);
        if links.send(to, envelope.header(Kind::Opening), 8, |room| room.copy_from_slice(&(len as u64).to_ne_bytes())) {
            return Announced::Opening(len);
        }
    } else if links.send(to, envelope.header(Kind::Whole), len, |room| buffer.pack_for_peer(0, room)) {
        slots.complete(send);
        return Announced::Fully;
    }
    Announced::No
}
