//! The conversation with one peer: packets of numbered frames, and receipts for them.
//!
//! Every packet says how many of the peer's frames have been delivered. That one count bounds what a slow receiver must
//! keep, and confirms a farewell. Order is restored here, so none is asked of the provider.

use std::collections::{BTreeMap, VecDeque};

use super::copies::Copies;
use super::endpoint::Endpoint;
use super::slots::SMALL_PACKET;
use crate::{Frame, Header, Key, Peer, Receiver, RemoteCopy, wire};

/// How many frames may await their receipt.
const WINDOW: u64 = 256;
/// How many of the endpoint's slots one peer may tie up. Frames that find none then share a packet.
const SENDS: usize = 8;

/// What comes before the frames in a packet. A packet with nothing after it is a receipt.
#[derive(Clone, Copy)]
pub struct Envelope {
    pub rank: u64,
    /// Of the first frame.
    number: u64,
    delivered: u64,
}

/// Starts every packet, and shows that its sender knows the receiver's key.
pub type Token = [u8; 16];

impl Envelope {
    const BYTES: usize = size_of::<Token>() + size_of::<Self>();

    /// `None` for a packet without the token, which is a stranger's: nothing else in it is read.
    pub fn open(packet: &[u8], token: Token) -> Option<(Self, &[u8])> {
        let (shown, rest) = packet.split_first_chunk()?;
        // As one number, so that the time taken says nothing of where they differ.
        let (bytes, frames) =
            (u128::from_le_bytes(*shown) == u128::from_le_bytes(token)).then_some(rest)?.split_first_chunk()?;
        let [rank, number, delivered] = bytemuck::cast::<[u8; 24], [u64; 3]>(*bytes).map(u64::from_le);
        Some((Self { rank, number, delivered }, frames))
    }

    pub fn token_for(receiver: Key) -> Token {
        Key::derive(&receiver.0, b"libfabric 2").0
    }

    /// Returns the rest of the packet.
    fn write(self, token: Token, packet: &mut [u8]) -> &mut [u8] {
        let words = [self.rank, self.number, self.delivered].map(u64::to_le);
        append(append(packet, &token), bytemuck::bytes_of(&words))
    }
}

#[derive(Clone, Copy)]
pub struct Route {
    pub address: u64,
    pub token: Token,
    pub me: u32,
}

/// A frame that has yet to be written.
pub struct Draft<'a> {
    pub header: Header,
    pub payload: Payload<'a>,
}

pub enum Payload<'a> {
    /// A length, and what writes so many bytes.
    Filled(usize, &'a mut dyn FnMut(&mut [u8])),
    /// Stays valid while the channel has loans. Only for a provider that gathers.
    Lent(&'a [u8]),
}

#[derive(Default)]
pub struct Channel {
    /// Known once the peer has been looked up.
    pub route: Option<Route>,
    pub host: String,
    /// Why the channel broke, until that is reported.
    failure: Option<String>,
    /// Whether the peer is gone.
    ended: bool,
    /// Whether the peer's last frame was a farewell.
    parted: bool,
    pub listed: bool,
    pub sends: usize,
    /// How many of the sends read memory that was lent.
    pub loans: usize,
    pub copies: Copies,

    /// Frames taken that the provider has not. The first has the number `posted`.
    backlog: VecDeque<Vec<u8>>,
    backlog_bytes: usize,
    posted: u64,
    /// How many frames had been taken with the last of the core's. Any further one is a farewell.
    owed: u64,
    confirmed: u64,

    /// Frames that came out of order, or were refused.
    early: BTreeMap<u64, (Header, Vec<u8>)>,
    delivered: u64,
    told: u64,
    /// Whether the peer is waiting to be told.
    owes_receipt: bool,
}

impl Channel {
    pub fn has_room(&self, len: usize) -> bool {
        self.ended || (self.taken() - self.confirmed < WINDOW && self.backlog_bytes <= len.max(16 * SMALL_PACKET))
    }

    pub fn borrows(&self) -> bool {
        self.loans > 0 && !self.ended
    }

    /// Whether something has yet to happen that only further polls bring about.
    pub fn has_unsent(&self) -> bool {
        !self.ended
            && (self.posted < self.owed
                || !self.copies.is_empty()
                || (!self.parted && (self.owes_receipt || self.sends > 0)))
    }

    pub fn needs_service(&self) -> bool {
        self.is_sending() || self.failure.is_some() || !self.copies.is_empty() || !self.early.is_empty()
    }

    /// Says farewell, unless that is done, and says whether the peer is known to need nothing more.
    pub fn leave(&mut self, endpoint: &mut Endpoint, to: Peer) -> bool {
        if self.taken() == self.owed && !self.ended {
            self.keep(wire::encode(wire::FAREWELL, 0).into());
            self.flush(endpoint, to);
        }
        self.ended || self.confirmed == self.taken() || (self.parted && !self.has_unsent())
    }

    /// Whether a packet has yet to leave this host.
    pub fn is_sending(&self) -> bool {
        !self.ended && (self.sends > 0 || self.owes_receipt || !self.backlog.is_empty())
    }

    /// Takes a frame, and sends it at once if it can, unless `more_follows`.
    pub fn push(&mut self, endpoint: &mut Endpoint, to: Peer, draft: Draft, more_follows: bool) {
        let fits = Envelope::BYTES + self.backlog_bytes + draft.bytes() <= endpoint.max_packet;
        let mut draft = Some(draft);
        if fits && !more_follows {
            self.post(endpoint, to, &mut draft);
        }
        if let Some(draft) = draft {
            let mut frame = vec![0; draft.bytes() - draft.loan().len()];
            let loan = draft.loan();
            draft.write(&mut frame);
            frame.extend(loan);
            self.keep(frame);
        }
        self.owed = self.taken();
        if !fits {
            self.flush(endpoint, to);
        }
    }

    pub fn copy(&mut self, endpoint: &mut Endpoint, copy: RemoteCopy) {
        if !self.ended {
            self.copies.add(endpoint, copy);
            self.start_copies(endpoint);
        }
    }

    pub fn receive(&mut self, from: Peer, envelope: Envelope, mut frames: &[u8], receiver: &mut dyn Receiver) {
        self.confirmed = self.confirmed.max(envelope.delivered.min(self.posted));
        let mut number = envelope.number;
        while !frames.is_empty() && !self.ended && (self.delivered..=self.delivered + WINDOW).contains(&number) {
            let Some((header, payload)) = self.attempt(split_frame(&mut frames)) else { return };
            if number > self.delivered || !self.deliver(Frame { from, header, payload }, receiver) {
                self.early.insert(number, (header, payload.into()));
            }
            number += 1;
        }
    }

    /// Records a failure. The next service reports it.
    pub fn attempt<T>(&mut self, outcome: Result<T, String>) -> Option<T> {
        outcome.map_err(|why| self.failure.get_or_insert(why)).ok()
    }

    /// Does whatever is waiting, and says whether there was any.
    pub fn service(&mut self, endpoint: &mut Endpoint, peer: Peer, receiver: &mut dyn Receiver) -> bool {
        let before = (self.delivered, self.posted, self.told, self.ended);
        while let Some((header, payload)) = self.early.remove(&self.delivered) {
            if !self.deliver(Frame { from: peer, header, payload: &payload }, receiver) {
                self.early.insert(self.delivered, (header, payload));
                break;
            }
        }
        self.flush(endpoint, peer);
        self.start_copies(endpoint);
        let copied = self.failure.is_none() && self.copies.retire(receiver);
        // The receiver may free a copy's memory as soon as it hears of the loss, so the provider must let go first.
        if let Some(why) = self.failure.take_if(|_| self.copies.pieces == 0) {
            let is_harmless = self.ended || (self.parted && self.copies.is_empty());
            if !is_harmless {
                receiver.lost(peer, &format!("cannot reach {}: {why}", self.host));
            }
            *self = Self { ended: true, sends: self.sends, loans: self.loans, listed: self.listed, ..Self::default() };
        }
        copied || before != (self.delivered, self.posted, self.told, self.ended)
    }

    fn taken(&self) -> u64 {
        self.posted + self.backlog.len() as u64
    }

    fn keep(&mut self, frame: Vec<u8>) {
        if !self.ended {
            self.backlog_bytes += frame.len();
            self.backlog.push_back(frame);
        }
    }

    fn flush(&mut self, endpoint: &mut Endpoint, to: Peer) {
        while (self.owes_receipt || !self.backlog.is_empty()) && self.post(endpoint, to, &mut None) {}
    }

    /// Sends one packet: as much of the backlog as fits, and then the draft, for which there must be room behind all of
    /// it. A draft that is taken and cannot leave joins the backlog.
    fn post(&mut self, endpoint: &mut Endpoint, to: Peer, draft: &mut Option<Draft>) -> bool {
        let Some(route) = self.route.filter(|_| self.sends < SENDS && self.failure.is_none()) else { return false };
        let (mut count, mut old) = (0, 0);
        while let Some(frame) = self.backlog.get(count)
            && Envelope::BYTES + old + frame.len() <= endpoint.max_packet
        {
            (count, old) = (count + 1, old + frame.len());
        }
        let loan = draft.as_ref().map_or(&[][..], Draft::loan);
        let new = draft.as_ref().map_or(0, Draft::bytes) - loan.len();
        let len = Envelope::BYTES + old + new;
        let Some((slot, packet)) = self.attempt(endpoint.reserve(len)).flatten() else { return false };
        let envelope = Envelope { rank: route.me.into(), number: self.posted, delivered: self.delivered };
        let room = envelope.write(route.token, packet);
        let room = self.backlog.range(..count).fold(room, |room, frame| append(room, frame));
        draft.take().into_iter().for_each(|draft| draft.write(room));

        // SAFETY: a loan is valid for as long as it is counted.
        let sent = self.attempt(unsafe { endpoint.send(to, route.address, slot, len, loan) }) == Some(true);
        if sent {
            self.loans += usize::from(!loan.is_empty());
            self.backlog.drain(..count);
            (self.backlog_bytes, self.posted) =
                (self.backlog_bytes - old, self.posted + count as u64 + u64::from(new > 0));
            (self.sends, self.told, self.owes_receipt) = (self.sends + 1, self.delivered, false);
        } else if new > 0 {
            self.keep([&endpoint.slots.bytes(slot)[len - new..len], loan].concat());
        }
        sent
    }

    fn start_copies(&mut self, endpoint: &mut Endpoint) {
        if let Some(route) = self.route.filter(|_| self.failure.is_none()) {
            let outcome = self.copies.start(endpoint, route.address);
            self.attempt(outcome);
        }
    }

    /// Delivers the next frame, unless it is refused.
    fn deliver(&mut self, frame: Frame, receiver: &mut dyn Receiver) -> bool {
        self.parted = frame.header == wire::FAREWELL;
        let taken = self.parted || receiver.accept(frame);
        self.delivered += u64::from(taken);
        self.owes_receipt |= self.parted || self.delivered - self.told >= WINDOW / 2;
        taken
    }
}

impl<'a> Draft<'a> {
    pub fn payload_len(&self) -> usize {
        match self.payload {
            Payload::Filled(len, _) => len,
            Payload::Lent(loan) => loan.len(),
        }
    }

    fn bytes(&self) -> usize {
        wire::PREFIX + self.payload_len()
    }

    fn loan(&self) -> &'a [u8] {
        if let Payload::Lent(loan) = self.payload { loan } else { &[] }
    }

    /// Writes all but the loan.
    fn write(self, room: &mut [u8]) {
        let room = append(room, &wire::encode(self.header, self.payload_len()));
        if let Payload::Filled(_, fill) = self.payload {
            fill(room);
        }
    }
}

/// Returns the room that is left.
fn append<'a>(room: &'a mut [u8], bytes: &[u8]) -> &'a mut [u8] {
    let (front, rest) = room.split_at_mut(bytes.len());
    front.copy_from_slice(bytes);
    rest
}

fn split_frame<'a>(frames: &mut &'a [u8]) -> Result<(Header, &'a [u8]), String> {
    let damaged = || "it sent a damaged packet".to_owned();
    let (prefix, rest) = frames.split_first_chunk().ok_or_else(damaged)?;
    let (header, len) = wire::decode(prefix);
    let payload;
    (payload, *frames) = rest.split_at_checked(len).ok_or_else(damaged)?;
    Ok((header, payload))
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Counter(u64);

    impl Receiver for Counter {
        fn accept(&mut self, _: Frame) -> bool {
            self.0 += 1;
            true
        }

        fn lost(&mut self, _: Peer, _: &str) {}
    }

    #[test]
    fn fuzz_packets() {
        const TOKEN: Token = [7; _];
        let frame = [&wire::encode(Header::default(), 3)[..], b"abc"].concat();
        let mut envelope = [0; Envelope::BYTES];
        Envelope { rank: 1, number: 0, delivered: 0 }.write(TOKEN, &mut envelope);
        ferry_fuzz::fuzz(&[[&envelope[..], &frame, &frame].concat()], |packet| {
            let Some((envelope, frames)) = Envelope::open(packet, TOKEN) else { return false };
            let (mut channel, mut counter) = (Channel::default(), Counter(0));
            channel.receive(Peer(1), envelope, frames, &mut counter);
            assert!(
                counter.0 <= channel.delivered && channel.early.len() as u64 <= WINDOW + 1 && channel.confirmed == 0
            );
            counter.0 == 2
        });
    }
}
