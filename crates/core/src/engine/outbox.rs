//! What waits for room in a transport.

use std::collections::VecDeque;
use std::ops::Range;

use bytemuck::bytes_of;
use ferry_transport::{Header, Peer};

use super::inbox::Inbox;
use super::links::{Limits, Links, SHORT};
use super::queue::{Cancellable, Queue};
use super::slots::{Manner, Request, Role, Slot};
use super::wire::{Fetch, Kind, OPENED, Offer};

/// Pieces of one message sent before the engine looks at what has arrived.
const PIECES_PER_TURN: usize = 4;

/// What waits, for each peer that has anything waiting.
#[derive(Default)]
pub struct Outbox(Vec<Backlog>);

/// Both queues are in order. Control frames go first, so that no answer is stuck behind a long message.
struct Backlog {
    to: Peer,
    controls: VecDeque<Control>,
    parcels: Queue<Parcel>,
}

/// A frame that carries none of the user's data.
pub struct Control(pub Header, pub Option<Fetch>);

pub enum Parcel {
    /// A send that has put nothing on the wire.
    Message(Request),
    /// The bytes `unsent` of a send, which end a run of `len`, for the receive that the peer calls `target`.
    Stream { send: Request, target: u64, unsent: Range<usize>, len: usize },
    /// The data of a send that flow control has held, unless the send has ended meanwhile.
    Supply(Request),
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
            self.0.iter().any(|backlog| backlog.to == peer)
        }
    }

    /// Sends what it can of a parcel, and keeps the rest.
    pub fn post(&mut self, mut parcel: Parcel, links: &mut Links, inbox: &mut Inbox) {
        let (Parcel::Message(send) | Parcel::Stream { send, .. } | Parcel::Supply(send)) = parcel;
        let key = inbox.slots[send].envelope.key;
        if self.holds_for(key.peer) || !parcel.send(key.peer, links, inbox, &mut false) {
            self.backlog(key.peer).parcels.push(key, parcel);
        }
    }

    /// Sends a control frame, or keeps it.
    pub fn post_control(&mut self, to: Peer, control: Control, links: &mut Links) {
        let must_queue = self.0.iter().any(|backlog| backlog.to == to && !backlog.controls.is_empty());
        if must_queue || !control.send(to, links) {
            self.backlog(to).controls.push_back(control);
        }
    }

    /// Says whether anything moved.
    pub fn flush(&mut self, links: &mut Links, inbox: &mut Inbox) -> bool {
        let mut moved = false;
        self.0.retain_mut(|Backlog { to, controls, parcels }| {
            while controls.pop_front_if(|control| control.send(*to, links)).is_some() {
                moved = true;
            }
            if !controls.is_empty() {
                return true;
            }
            while parcels.pop_if(|parcel| parcel.send(*to, links, inbox, &mut moved)).is_some() {}
            !parcels.is_empty()
        });
        moved
    }

    /// Drops what waits for these peers, and says whether anything did.
    pub fn forget(&mut self, peers: &[Peer]) -> bool {
        self.0.extract_if(.., |backlog| peers.contains(&backlog.to)).count() > 0
    }

    /// Takes back a send of which nothing has left.
    pub fn recall(&mut self, to: Peer, send: Request) -> bool {
        let Some(Backlog { parcels, .. }) = self.0.iter_mut().find(|backlog| backlog.to == to) else { return false };
        parcels.find_request(to, send.word()).map(|position| parcels.remove(position)).is_some()
    }

    fn backlog(&mut self, to: Peer) -> &mut Backlog {
        match self.0.iter().position(|backlog| backlog.to == to) {
            Some(position) => &mut self.0[position],
            None => self.0.push_mut(Backlog { to, controls: VecDeque::new(), parcels: Queue::default() }),
        }
    }
}

impl Control {
    fn send(&self, to: Peer, links: &mut Links) -> bool {
        let payload = self.1.as_ref().map_or(&[][..], bytes_of);
        links.send(to, self.0, payload.len(), |room| room.copy_from_slice(payload))
    }
}

impl Cancellable for Parcel {
    fn request(&self) -> Option<u64> {
        if let Self::Message(send) = self { send.request() } else { None }
    }
}

impl Parcel {
    /// Says whether all of the parcel has gone, and sets `moved` if any has.
    fn send(&mut self, to: Peer, links: &mut Links, inbox: &mut Inbox, moved: &mut bool) -> bool {
        let slots = &mut inbox.slots;
        let gone = match self {
            &mut Self::Message(send) => match announce(send, links, inbox) {
                Announced::No => false,
                Announced::Fully => true,
                Announced::Opening(len) => {
                    (*self, *moved) = (Self::Stream { send, target: OPENED, unsent: 0..len, len }, true);
                    self.send(to, links, inbox, moved)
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
            &mut Self::Supply(send) if !slots.is_held(send, to) => true,
            &mut Self::Supply(send) if inbox.holds.is_held_by(to) => {
                inbox.holds.defer(to, send, slots);
                true
            }
            &mut Self::Supply(send) => {
                let buffer = &slots[send].sink.buffer;
                links.send(to, Kind::Supply.header(send.word(), 0), buffer.len(), |room| buffer.pack_for_peer(0, room))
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
fn announce(send: Request, links: &mut Links, Inbox { slots, holds, .. }: &mut Inbox) -> Announced {
    let slot = &slots[send];
    let (envelope, buffer, len) = (slot.envelope, &slot.sink.buffer, slot.len);
    let (to, limits) = (envelope.key.peer, limits(slot, links));
    let (is_synchronous, is_held) = (matches!(slot.role, Role::Send(Manner::Synchronous)), holds.is_held_by(to));
    if len > limits.pushed || is_synchronous || is_held {
        let address = buffer.contiguous().map_or(0, |start| start.expose_provenance() as u64);
        let offer = Offer { send: send.word(), len: len as u64, address };
        let enclosed = if len <= SHORT && !is_held { len } else { 0 };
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
            if !is_synchronous && len <= limits.whole {
                slots[send].role = Role::Send(Manner::Held);
                holds.defer(to, send, slots);
            }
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
