//! The protocol with one peer: packets of numbered frames, and acks for them.
//!
//! Every packet says how much of the peer's has been delivered. That one count opens the window again, and acknowledges a
//! close frame.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use super::driver::{Driver, Posted};
use super::endpoint::Endpoint;
use super::inbound::{Inbound, WINDOW};
use super::packet::{Frames, HEADROOM, PacketHeader, QUERY, RECEIPT, Token, append, credits};
use super::rails::Link;
use super::registry::Registration;
use super::slots::Purpose;
use super::transfers::Transfers;
use crate::{Frame, Header, Peer, Receiver, Transfer, wire};

/// The bytes of frames that may wait for the driver, unless one frame is longer.
const BACKLOG: usize = 64 << 10;

pub enum Route<D: Driver> {
    Unknown,
    /// The peer's address is being looked up.
    Sought,
    Known {
        link: Link<D::Link>,
        token: Token,
    },
}

/// A frame that has yet to be written.
pub struct OutgoingFrame<'a> {
    pub header: Header,
    /// How many bytes of the payload `fill` writes.
    pub len: usize,
    pub fill: &'a mut dyn FnMut(&mut [u8]),
    /// All of the payload instead, which stays valid while the channel has [tails](Channel::has_tails).
    pub tail: &'a [u8],
}

pub struct Channel<D: Driver> {
    peer: Peer,
    me: u32,
    pub route: Route<D>,
    pub host: String,
    /// Why the channel broke, until that is reported.
    pub failure: Option<io::Error>,
    /// Whether the peer is gone.
    ended: bool,
    /// Whether it is among those that each poll serves.
    pub is_listed: bool,
    pub inbound: Inbound,
    pub transfers: Transfers<D>,

    /// The packets that the driver has yet to report on, and how many of them have a tail.
    sends: usize,
    tails: usize,
    /// The number of a poll, and the packets injected since.
    injected: (u64, usize),
    /// Frames that the driver has yet to take.
    backlog: VecDeque<Vec<u8>>,
    backlog_bytes: usize,
    /// In credits, what has been acknowledged, given to the driver, and taken.
    acked: u64,
    posted: u64,
    taken: u64,
    /// What had been taken up to the last data frame. Any further one is a close frame.
    owed: u64,

    /// For a checkpoint: how much has been asked about in a [`QUERY`], and how much is known to have arrived.
    queried: u64,
    arrived: u64,
    /// The peer's query, until it is answered.
    query: Option<u64>,
}

impl<D: Driver> Channel<D> {
    pub fn new(peer: Peer, me: u32) -> Self {
        let (failure, ended, is_listed, inbound, transfers, injected, backlog, query) = Default::default();
        let ([sends, tails, backlog_bytes], [acked, posted, taken, owed, queried, arrived]) = Default::default();
        Self {
            peer,
            me,
            route: Route::Unknown,
            host: "its host".into(),
            failure,
            ended,
            is_listed,
            inbound,
            transfers,
            sends,
            tails,
            injected,
            backlog,
            backlog_bytes,
            acked,
            posted,
            taken,
            owed,
            queried,
            arrived,
            query,
        }
    }

    pub fn has_tails(&self) -> bool {
        self.tails > 0 && !self.ended
    }

    /// Whether something has yet to happen that only further polls bring about.
    pub fn has_unsent(&self) -> bool {
        let is_awaited = !self.inbound.is_closed && (self.inbound.owes_ack || self.sends > 0);
        !self.ended && (self.posted < self.owed || !self.transfers.is_empty() || is_awaited)
    }

    /// Whether a packet has yet to leave this host.
    pub fn is_sending(&self) -> bool {
        !self.ended && (self.sends > 0 || self.inbound.owes_ack || !self.backlog.is_empty() || self.query.is_some())
    }

    pub fn needs_service(&self) -> bool {
        self.is_sending()
            || (!self.ended && (self.must_report() || !self.transfers.is_empty() || self.inbound.has_stored()))
    }

    /// Sends the close frame, unless that is done, and says whether the peer is known to need nothing more.
    pub fn announce_exit(&mut self, endpoint: &mut Endpoint<D>) -> bool {
        if self.taken == self.owed && !self.is_unused() {
            self.keep(wire::encode(wire::CLOSE, 0).into());
            self.flush(endpoint);
        }
        self.ended || self.acked == self.taken || (self.inbound.is_closed && !self.has_unsent())
    }

    /// Takes a frame, or returns false when full. It is sent at once if it can be, unless `more_follows`.
    pub fn push(&mut self, endpoint: &mut Endpoint<D>, mut frame: OutgoingFrame, more_follows: bool) -> bool {
        let len = frame.len + frame.tail.len();
        if !self.ended && (self.taken - self.acked >= WINDOW || self.backlog_bytes > len.max(BACKLOG)) {
            return false;
        }
        let room = if frame.tail.is_empty() { endpoint.properties.max_packet - len } else { HEADROOM };
        let fits = |this: &Self| PacketHeader::BYTES + this.backlog_bytes + wire::PREFIX <= room;
        if !fits(self) {
            self.flush(endpoint);
        }
        if !(fits(self) && !more_follows && self.post(endpoint, Some(&mut frame))) {
            // To keep a tail would take a copy, which it is meant to spare.
            if !frame.tail.is_empty() && !self.ended {
                return false;
            }
            let mut bytes = vec![0; wire::PREFIX + frame.len];
            frame.write(&mut bytes);
            self.keep(bytes);
        }
        self.owed = self.taken;
        true
    }

    pub fn transfer(
        &mut self,
        endpoint: &mut Endpoint<D>,
        transfer: Transfer,
        registration: Option<Arc<Registration<D>>>,
    ) {
        if !self.ended {
            self.transfers.add(endpoint, transfer, registration);
            self.start_transfers(endpoint);
        }
    }

    pub fn receive(&mut self, head: PacketHeader, frames: Frames, receiver: &mut dyn Receiver) {
        self.acked = self.acked.max(head.delivered(self.acked).min(self.posted));
        let mut number = head.number(self.inbound.delivered);
        for frame in frames {
            let Some((header, payload)) = self.record_failure(frame).filter(|_| !self.ended) else { return };
            match header.kind {
                QUERY => self.query = self.query.max(Some(header.words[0])),
                RECEIPT => self.arrived = self.arrived.max(header.words[0]),
                _ if self.inbound.take(number, Frame { from: self.peer, header, payload }, receiver) => {
                    number += credits(payload.len());
                }
                _ => return,
            }
        }
    }

    /// The driver has finished with a slot of this channel's.
    pub fn end_operation(&mut self, purpose: Purpose, outcome: io::Result<()>) {
        match purpose {
            Purpose::Send { has_tail } => {
                (self.sends, self.tails) = (self.sends - 1, self.tails - usize::from(has_tail))
            }
            Purpose::Piece(number, _) => self.transfers.end_piece(number),
        }
        self.record_failure(outcome);
    }

    /// Records a failure. The next service reports it.
    pub fn record_failure<T>(&mut self, outcome: io::Result<T>) -> Option<T> {
        outcome.map_err(|why| self.failure.get_or_insert(why)).ok()
    }

    /// Does whatever is waiting, and says whether there was any.
    pub fn service(&mut self, endpoint: &mut Endpoint<D>, receiver: &mut dyn Receiver) -> bool {
        let before = (self.inbound.delivered, self.posted, self.inbound.owes_ack, self.ended);
        self.inbound.deliver_stored(self.peer, receiver);
        self.flush(endpoint);
        self.answer_query(endpoint);
        self.start_transfers(endpoint);
        let transferred = self.failure.is_none() && self.transfers.retire(receiver);
        if let Some(why) = self.failure.as_ref().filter(|_| !self.ended && self.must_report()) {
            if !(self.inbound.is_closed && self.transfers.is_empty()) {
                receiver.lost(self.peer, &format!("cannot reach {}: {why}", self.host));
            }
            self.end(endpoint);
        }
        transferred || before != (self.inbound.delivered, self.posted, self.inbound.owes_ack, self.ended)
    }

    /// Gives the peer up. Its transfers stay, since the driver may still have pieces of them.
    pub fn end(&mut self, endpoint: &mut Endpoint<D>) {
        endpoint.slots.abandon(self.peer);
        (self.ended, self.inbound, self.backlog, self.backlog_bytes) = (true, Inbound::default(), VecDeque::new(), 0);
    }

    /// Sends no more frames, and says whether all that it has sent has arrived and all its transfers are over.
    pub fn quiesce(&mut self, endpoint: &mut Endpoint<D>) -> bool {
        self.answer_query(endpoint);
        self.start_transfers(endpoint);
        if self.queried < self.posted && self.post_control(endpoint, QUERY, self.posted) {
            self.queried = self.posted;
        }
        self.ended || (self.arrived >= self.posted && self.sends == 0 && self.transfers.are_over())
    }

    /// Forgets the driver, which is about to close.
    pub fn detach(&mut self) {
        (self.route, self.failure, self.sends, self.query) = (Route::Unknown, None, 0, None);
        self.transfers.forget_key();
    }

    /// Whether no frame has passed, and no transfer waits. The peer then does not know of this rank, and says no goodbye.
    fn is_unused(&self) -> bool {
        self.taken == 0 && self.inbound.delivered == 0 && self.transfers.is_empty()
    }

    fn must_report(&self) -> bool {
        self.failure.is_some() && !self.is_unused()
    }

    fn keep(&mut self, frame: Vec<u8>) {
        if !self.ended {
            self.taken += credits(frame.len() - wire::PREFIX);
            self.backlog_bytes += frame.len();
            self.backlog.push_back(frame);
        }
    }

    fn flush(&mut self, endpoint: &mut Endpoint<D>) {
        while (self.inbound.owes_ack || !self.backlog.is_empty()) && self.post(endpoint, None) {}
    }

    /// Sends one packet: as much of the backlog as fits, and then `frame`, for which there must be room behind all of it.
    fn post(&mut self, endpoint: &mut Endpoint<D>, frame: Option<&mut OutgoingFrame>) -> bool {
        let (mut count, mut old, mut spent) = (0, 0, 0);
        while let Some(frame) = self.backlog.get(count)
            && PacketHeader::BYTES + old + frame.len() <= endpoint.properties.max_packet
        {
            (count, old, spent) = (count + 1, old + frame.len(), spent + credits(frame.len() - wire::PREFIX));
        }
        let (new, tail) = frame.as_ref().map_or((0, &[][..]), |it| (wire::PREFIX + it.len, it.tail));
        let fresh = frame.as_ref().map_or(0, |it| credits(it.len + tail.len()));
        // Only a completion shows that an ack or a close frame has left, and whose failure is harmless.
        let may_inject = frame.is_some() && self.inbound.delivered + self.posted > 0 && !self.inbound.is_closed;
        let backlog = std::mem::take(&mut self.backlog);
        let sent = self.send(endpoint, old + new, tail, may_inject, |room| {
            let room = backlog.range(..count).fold(room, |room, frame| append(room, frame));
            frame.into_iter().for_each(|frame| frame.write(room));
        });
        self.backlog = backlog;
        if sent {
            self.backlog.drain(..count);
            (self.backlog_bytes, self.posted, self.taken) =
                (self.backlog_bytes - old, self.posted + spent + fresh, self.taken + fresh);
        }
        sent
    }

    fn answer_query(&mut self, endpoint: &mut Endpoint<D>) {
        if let Some(number) = self.query.filter(|&number| self.inbound.received() >= number)
            && self.post_control(endpoint, RECEIPT, number)
        {
            self.query = None;
        }
    }

    fn post_control(&mut self, endpoint: &mut Endpoint<D>, kind: u8, number: u64) -> bool {
        let frame = wire::encode(Header { kind, words: [number, 0] }, 0);
        self.send(endpoint, frame.len(), &[], false, |room| room.copy_from_slice(&frame))
    }

    /// Sends a packet with `len` bytes that `fill` writes after the header, and then the tail. False means try again.
    fn send(
        &mut self,
        endpoint: &mut Endpoint<D>,
        len: usize,
        tail: &[u8],
        may_inject: bool,
        fill: impl FnOnce(&mut [u8]),
    ) -> bool {
        let Endpoint { driver, slots, properties, polls, has_injected, .. } = endpoint;
        let injected = if self.injected.0 == *polls { self.injected.1 } else { 0 };
        let is_open = self.sends + injected < properties.burst && self.failure.is_none() && !self.ended;
        let (&Route::Known { link, token }, true) = (&self.route, is_open) else { return false };
        let len = PacketHeader::BYTES + len;
        let Some(slot) = slots.next_free(driver, len) else { return false };
        let head = PacketHeader::new(token, self.me, self.posted, self.inbound.delivered);
        fill(append(slots.bytes(slot, len), bytemuck::bytes_of(&head)));

        // SAFETY: the slot is left alone until it has ended, and a tail is valid for as long as `tails` counts it.
        match self.record_failure(unsafe { driver.send(link, (slots.buffer(slot, len), tail), may_inject, slot) }) {
            Some(Posted::Gone) => (self.injected, *has_injected) = ((*polls, injected + 1), true),
            Some(Posted::Pending) => {
                slots.occupy(slot, self.peer, Purpose::Send { has_tail: !tail.is_empty() });
                (self.sends, self.tails) = (self.sends + 1, self.tails + usize::from(!tail.is_empty()));
            }
            Some(Posted::Refused) | None => return false,
        }
        self.inbound.note_ack();
        true
    }

    fn start_transfers(&mut self, endpoint: &mut Endpoint<D>) {
        if let (&Route::Known { link, .. }, None, false) = (&self.route, &self.failure, self.ended) {
            let outcome = self.transfers.start(endpoint, link);
            self.record_failure(outcome);
        }
    }
}

impl OutgoingFrame<'_> {
    /// Writes the frame, except for a tail.
    fn write(&mut self, room: &mut [u8]) {
        let room = append(room, &wire::encode(self.header, self.len + self.tail.len()));
        (self.fill)(room);
    }
}
