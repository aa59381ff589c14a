//! What happens to a frame that arrives: matching, and the messages that nobody has asked for yet.

use std::ptr::NonNull;

use bytemuck::pod_read_unaligned;
use ferry_transport::{Frame, Header, Peer, Receiver};
use rustc_hash::FxHashMap;

use super::flow_control::{Budget, Holds};
use super::queue::{Cancellable, Queue};
use super::ruins::Ruins;
use super::slots::{Request, Role, Slots};
use super::transfer::Chore;
use super::wire::{Envelope, Key, Kind, OPENED, Offer};
use crate::Status;
use crate::comm::Context;
use crate::datatype::Buffer;

pub const NONSENSE: &str = "it sent a frame that makes no sense";

/// All of the engine that a frame can touch. It cannot send, so it leaves its answers as [`Chore`]s.
pub struct Inbox {
    pub slots: Slots,
    pub posted: Queue<Request>,
    pub unexpected: Queue<Arrival>,
    pub chores: Vec<Chore>,
    /// `slots.completed` when this poll began.
    pub completed_before: u32,
    /// Whether this poll takes every frame, even those that a later receive might have taken without a copy.
    pub takes_all: bool,
    /// The peers lost since the process last looked, and why.
    pub lost: Vec<(Peer, String)>,
    /// Whether a peer has been lost or a context revoked since then.
    pub has_bad_news: bool,
    pub ruins: Box<Ruins>,
    /// Where each peer's pushed message is going.
    opened: FxHashMap<Peer, Request>,
    pub budget: Budget,
    pub holds: Holds,
}

/// A message that came before its receive.
pub struct Arrival {
    pub source: u32,
    pub len: usize,
    pub body: Body,
}

pub enum Body {
    Short([u64; 2]),
    Stored(Box<[u8]>),
    /// Collected by a request whose role is [`Role::Early`].
    Pushed(Request),
    /// The payload of the offer's frame.
    Offered(Box<[u8]>),
}

impl Inbox {
    pub fn new(lane: usize, unexpected_limit: usize) -> Self {
        Self {
            slots: Slots::new(lane),
            posted: Queue::default(),
            unexpected: Queue::default(),
            chores: Vec::new(),
            completed_before: 0,
            takes_all: false,
            lost: Vec::new(),
            has_bad_news: false,
            ruins: Box::default(),
            opened: FxHashMap::default(),
            budget: Budget::new(unexpected_limit),
            holds: Holds::default(),
        }
    }

    /// Removes the unexpected message at a position.
    #[inline(always)]
    pub fn withdraw(&mut self, position: usize) -> (Envelope, usize, Body) {
        let (key, arrival) = self.unexpected.remove(position);
        self.budget.used -= arrival.footprint();
        (Envelope { key, source: arrival.source }, arrival.len, arrival.body)
    }

    /// Gives a withdrawn message to a receive.
    #[inline(always)]
    pub fn deliver(&mut self, receive: Request, envelope: Envelope, len: usize, body: Body) {
        match body {
            Body::Short(words) => self.deliver_whole(receive, envelope, &bytemuck::bytes_of(&words)[..len]),
            Body::Stored(bytes) => self.deliver_whole(receive, envelope, &bytes),
            Body::Offered(payload) => self.deliver_offer(receive, envelope, &payload),
            Body::Pushed(early) => self.deliver_pushed(receive, envelope, len, early),
        }
    }

    /// Drops the unexpected messages from a peer.
    pub fn drop_messages_from(&mut self, peer: Peer) {
        for arrival in self.unexpected.extract(|key| key.peer == peer) {
            self.budget.used -= arrival.footprint();
            if let Body::Pushed(early) = arrival.body {
                self.collected(early);
            }
        }
    }

    pub fn note_revoked(&mut self, context: Context) {
        self.ruins.revoked.insert(context);
        self.has_bad_news = true;
    }

    fn deliver_pushed(&mut self, receive: Request, envelope: Envelope, len: usize, early: Request) {
        let bytes = self.collected(early);
        self.begin(receive, envelope, len);
        if bytes.len() < len {
            self.opened.insert(envelope.key.peer, receive);
        }
        self.deliver_piece(receive, 0, &bytes);
    }

    /// Frees the request that collects a pushed message, and returns what has come so far.
    fn collected(&mut self, early: Request) -> Vec<u8> {
        self.slots.set_under_way(early, false);
        let Role::Early(bytes) = self.slots.release(early) else { unreachable!("a pushed message's collector") };
        bytes
    }

    #[inline(always)]
    fn take_posted(&mut self, message: Key) -> Option<Request> {
        let position = self.posted.find_receive(message)?;
        Some(self.posted.remove(position).1)
    }

    #[inline(always)]
    fn begin(&mut self, receive: Request, envelope: Envelope, len: usize) {
        let slot = &mut self.slots[receive];
        (slot.envelope, slot.len, slot.remaining) = (envelope, len, len);
        self.slots.set_under_way(receive, true);
    }

    #[inline(always)]
    fn deliver_whole(&mut self, receive: Request, envelope: Envelope, bytes: &[u8]) {
        let slot = &mut self.slots[receive];
        (slot.envelope, slot.len) = (envelope, bytes.len());
        slot.sink.put(0, bytes);
        self.slots.complete(receive);
    }

    fn deliver_piece(&mut self, receive: Request, offset: usize, bytes: &[u8]) {
        let slot = &mut self.slots[receive];
        match &mut slot.role {
            Role::Early(collected) => collected.extend_from_slice(bytes),
            _ => slot.sink.put(offset, bytes),
        }
        self.slots.advance(receive, bytes.len());
    }

    fn deliver_offer(&mut self, receive: Request, envelope: Envelope, payload: &[u8]) {
        let (offer, bytes) = Offer::split(payload);
        let peer = envelope.key.peer;
        if bytes.len() as u64 == offer.len {
            self.chores.push(Chore::Tell(peer, Kind::Taken.header(offer.send, offer.len)));
            return self.deliver_whole(receive, envelope, bytes);
        }
        self.begin(receive, envelope, offer.len as usize);
        self.chores.push(match bytemuck::try_pod_read_unaligned(bytes) {
            Ok(grant) => Chore::Read { receive, offer, grant },
            Err(_) => Chore::Obtain { receive, offer },
        });
    }

    /// Whether to leave a message that has no receive with the transport, for now.
    #[inline(always)]
    fn declines(&self) -> bool {
        // Whoever waits may be content already, and about to post the receive that spares a copy.
        self.slots.completed != self.completed_before && !self.takes_all
    }

    #[inline(always)]
    fn keep(&mut self, envelope: Envelope, len: usize, body: Body) {
        let arrival = Arrival { source: envelope.source, len, body };
        self.spend(envelope.key.peer, arrival.footprint());
        self.unexpected.push(envelope.key, arrival);
    }

    #[inline(always)]
    fn spend(&mut self, sender: Peer, bytes: usize) {
        if self.budget.spend(sender, bytes) {
            std::hint::cold_path();
            self.chores.push(Chore::Tell(sender, Kind::Hold.header(1, 0)));
        }
    }

    /// The first frame of a pushed or offered message.
    fn accept_announcement(&mut self, envelope: Envelope, is_offer: bool, payload: &[u8]) -> bool {
        let len = if is_offer { Offer::split(payload).0.len } else { pod_read_unaligned(payload) } as usize;
        match self.take_posted(envelope.key) {
            Some(receive) if is_offer => self.deliver_offer(receive, envelope, payload),
            Some(receive) => self.open(receive, envelope, len),
            None if self.declines() => return false,
            None if is_offer => self.keep(envelope, len, Body::Offered(payload.into())),
            None => {
                let (early, slot) = self.slots.allocate(0);
                (slot.role, slot.sink) = (Role::Early(Vec::with_capacity(len)), Buffer::EMPTY.into());
                self.open(early, envelope, len);
                self.keep(envelope, len, Body::Pushed(early));
            }
        }
        true
    }

    fn open(&mut self, receive: Request, envelope: Envelope, len: usize) {
        self.begin(receive, envelope, len);
        self.opened.insert(envelope.key.peer, receive);
    }

    #[inline(never)]
    fn accept_other(&mut self, from: Peer, kind: u8, (first, second): (u64, u64), payload: &[u8]) -> Option<bool> {
        let header = Header { kind, words: [first, second] };
        match Kind::of(header).filter(|kind| kind.fits(payload))? {
            Kind::Whole => return None,
            kind @ (Kind::Opening | Kind::Offer) => {
                return Some(self.accept_announcement(Envelope::read(from, header), kind == Kind::Offer, payload));
            }
            Kind::Data => {
                let receive = self.target(from, first, payload.len()).filter(|&it| self.takes_data(it))?;
                self.deliver_piece(receive, second as usize, payload);
            }
            Kind::Placed | Kind::Taken => {
                let request = self.target(from, first, second as usize)?;
                self.slots.advance(request, second as usize);
            }
            Kind::Fetch => {
                let (send, fetch) = (Request::from_bits(first as u32), pod_read_unaligned(payload));
                self.chores.push(Chore::Serve { peer: from, send, receive: second, fetch });
            }
            Kind::Hold if first == 1 => self.holds.begin(from),
            Kind::Hold => self.chores.push(Chore::Supply(from, self.holds.end(from))),
            Kind::Supply => self.accept_supply(from, first, payload)?,
            Kind::Retract => self.retract(from, first, second),
            Kind::Retracted => {
                let send = self.target(from, first, 0)?;
                let revocation = (second != 0).then(|| self.ruins.revocation(Context::within(second)));
                self.slots.finish(send, revocation.map_or(Status::CANCELLED, Status::failed));
            }
            Kind::Revoke => self.note_revoked(Context(first)),
        }
        Some(true)
    }

    /// The request that a frame names, if it still expects `len` bytes to or from that peer.
    fn target(&mut self, peer: Peer, word: u64, len: usize) -> Option<Request> {
        let request = if word == OPENED { *self.opened.get(&peer)? } else { Request::from_bits(word as u32) };
        let slot = self.slots.find_pending(request)?;
        (slot.envelope.key.peer == peer && len <= slot.remaining).then_some(request)
    }

    fn takes_data(&self, request: Request) -> bool {
        matches!(self.slots[request].role, Role::Receive | Role::Early(_))
    }

    fn retract(&mut self, from: Peer, send: u64, revoked: u64) {
        // Known from here on, so that no receive takes a later message in this one's place.
        if revoked != 0 {
            self.note_revoked(Context::within(revoked));
        }
        if let Some(position) = self.unexpected.find_request(from, send) {
            self.withdraw(position);
            self.chores.push(Chore::Tell(from, Kind::Retracted.header(send, revoked)));
            self.chores.push(Chore::ReviewHolds);
        }
    }

    /// A message that has matched meanwhile is fetched in the usual way, and this copy of its data is dropped.
    fn accept_supply(&mut self, from: Peer, send: u64, bytes: &[u8]) -> Option<()> {
        let Some(position) = self.unexpected.find_request(from, send) else { return Some(()) };
        let arrival = self.unexpected.get_mut(position);
        if arrival.len != bytes.len() {
            return None;
        }
        self.budget.used -= arrival.footprint();
        arrival.body = Body::of(bytes);
        let footprint = arrival.footprint();
        self.spend(from, footprint);
        self.chores.push(Chore::Tell(from, Kind::Taken.header(send, bytes.len() as u64)));
        Some(())
    }
}

impl Receiver for Inbox {
    #[inline(always)]
    fn accept(&mut self, frame: Frame) -> bool {
        let Header { kind, words: [first, second] } = frame.header;
        if kind != Kind::Whole as u8 {
            return self.accept_other(frame.from, kind, (first, second), frame.payload).unwrap_or_else(|| {
                self.lost(frame.from, NONSENSE);
                true
            });
        }
        let envelope = Envelope::read(frame.from, frame.header);
        match self.take_posted(envelope.key) {
            Some(receive) => self.deliver_whole(receive, envelope, frame.payload),
            None if self.declines() => return false,
            None => self.keep(envelope, frame.payload.len(), Body::of(frame.payload)),
        }
        true
    }

    #[inline(always)]
    fn is_content(&self) -> bool {
        self.posted.is_empty() && self.declines()
    }

    fn landing(&mut self, from: Peer, header: Header, len: usize) -> Option<NonNull<u8>> {
        let [target, offset] = header.words;
        let receive = (Kind::of(header)? == Kind::Data)
            .then(|| self.target(from, target, len))?
            .filter(|&it| self.takes_data(it))?;
        NonNull::new(self.slots[receive].sink.landing(offset as usize, len)?)
    }

    fn landed(&mut self, from: Peer, header: Header, len: usize) {
        if let Some(receive) = self.target(from, header.words[0], len) {
            self.slots[receive].sink.landed(header.words[1] as usize, len);
            self.slots.advance(receive, len);
        }
    }

    fn copied(&mut self, peer: Peer, label: [u64; 2]) {
        self.chores.push(Chore::EndCopy(peer, label));
    }

    #[cold]
    fn lost(&mut self, peer: Peer, why: &str) {
        self.lost.push((peer, why.into()));
        self.has_bad_news = true;
    }
}

impl Body {
    /// The message, which has `len` bytes, if all of it is here.
    #[inline(always)]
    pub fn bytes(&self, len: usize) -> Option<&[u8]> {
        match self {
            Self::Short(words) => Some(&bytemuck::bytes_of(words)[..len]),
            Self::Stored(bytes) => Some(bytes),
            Self::Pushed(_) | Self::Offered(_) => None,
        }
    }

    #[inline(always)]
    pub fn of(payload: &[u8]) -> Self {
        match payload.len() {
            // Words, since reading back what `memcpy` has just written in smaller pieces would stall.
            8 => Self::Short([pod_read_unaligned(payload), 0]),
            ..=16 => {
                let mut words = [0; 2];
                bytemuck::bytes_of_mut(&mut words)[..payload.len()].copy_from_slice(payload);
                Self::Short(words)
            }
            _ => Self::Stored(payload.into()),
        }
    }
}

impl Cancellable for Arrival {
    fn request(&self) -> Option<u64> {
        if let Body::Offered(payload) = &self.body { Some(Offer::split(payload).0.send) } else { None }
    }
}

impl Arrival {
    #[inline(always)]
    fn footprint(&self) -> usize {
        size_of::<(Key, Self)>()
            + match &self.body {
                Body::Short(_) => 0,
                Body::Stored(bytes) | Body::Offered(bytes) => bytes.len(),
                Body::Pushed(_) => self.len,
            }
    }
}
