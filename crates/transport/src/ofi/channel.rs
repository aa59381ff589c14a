//! The protocol with one peer: packets of numbered frames, and acks for them.
//!
//! Every packet says how many of the peer's frames have been delivered. That one count bounds what a slow receiver must
//! keep, and acknowledges a close frame. Order is restored here, so none is asked of the provider.

use std::collections::{BTreeMap, VecDeque};
use std::io;

use super::copies::RmaQueue;
use super::endpoint::Endpoint;
use super::slots::SMALL_PACKET;
use crate::{AuthKey, Frame, Header, Peer, Receiver, RemoteCopy, wire};

/// How many frames may be unacknowledged.
const WINDOW: u64 = 256;
/// How many of the endpoint's slots one peer may tie up. Frames that find none then share a packet.
const SENDS: usize = 8;

/// What comes before the frames in a packet. A packet with nothing after it is a bare ack.
#[derive(Clone, Copy)]
pub struct PacketHeader {
    pub rank: u64,
    /// The sequence number of the first frame.
    number: u64,
    delivered: u64,
}

/// Starts every packet, and shows that its sender knows the receiver's key.
pub type Token = [u8; 16];

impl PacketHeader {
    const BYTES: usize = size_of::<Token>() + size_of::<Self>();

    /// `None` for a packet without the token, which is unauthenticated: nothing else in it is read.
    pub fn open(packet: &[u8], token: Token) -> Option<(Self, &[u8])> {
        let (shown, rest) = packet.split_first_chunk()?;
        // Compared as one number, so that the time taken says nothing of where the tokens differ.
        if u128::from_le_bytes(*shown) != u128::from_le_bytes(token) {
            return None;
        }
        let (bytes, frames) = rest.split_first_chunk()?;
        let [rank, number, delivered] = bytemuck::cast::<[u8; 24], [u64; 3]>(*bytes).map(u64::from_le);
        Some((Self { rank, number, delivered }, frames))
    }

    pub fn token_for(receiver: AuthKey) -> Token {
        AuthKey::derive(&receiver.0, b"libfabric 2").0
    }

    /// Returns the rest of the packet.
    fn write(self, token: Token, packet: &mut [u8]) -> &mut [u8] {
        let words = [self.rank, self.number, self.delivered].map(u64::to_le);
        append(append(packet, &token), bytemuck::bytes_of(&words))
    }
}

#[derive(Clone, Copy)]
pub struct FabricAddress {
    pub peer: Peer,
    pub address: u64,
    pub token: Token,
    pub me: u32,
}

/// A frame that has yet to be written.
pub struct OutgoingFrame<'a> {
    pub header: Header,
    /// How many bytes of the payload `fill` writes.
    pub len: usize,
    pub fill: &'a mut dyn FnMut(&mut [u8]),
    /// The rest, which stays valid while the channel has zero-copy sends. Only for a provider that gathers.
    pub zero_copy: &'a [u8],
}

#[derive(Default)]
pub struct OfiChannel {
    /// Known once the peer has been looked up.
    pub target: Option<FabricAddress>,
    pub host: String,
    /// Why the channel broke, until that is reported.
    failure: Option<io::Error>,
    /// Whether the peer is gone.
    ended: bool,
    /// Whether the peer's last frame was a close frame.
    peer_closed: bool,
    pub listed: bool,
    pub sends: usize,
    /// How many of the sends read a zero-copy payload.
    pub zero_copies: usize,
    pub copies: RmaQueue,

    /// Frames that the provider has yet to take. The first has the number `posted`.
    backlog: VecDeque<Vec<u8>>,
    backlog_bytes: usize,
    posted: u64,
    /// How many frames had been taken up to the last data frame. Any further one is a close frame.
    owed: u64,
    acked: u64,

    /// Frames that came out of order, or were refused.
    out_of_order: BTreeMap<u64, (Header, Vec<u8>)>,
    delivered: u64,
    ack_sent: u64,
    /// Whether the peer is waiting for an ack.
    owes_ack: bool,
}

impl OfiChannel {
    pub fn zero_copy_pending(&self) -> bool {
        self.zero_copies > 0 && !self.ended
    }

    /// Whether something has yet to happen that only further polls bring about.
    pub fn has_unsent(&self) -> bool {
        !self.ended
            && (self.posted < self.owed
                || !self.copies.is_empty()
                || (!self.peer_closed && (self.owes_ack || self.sends > 0)))
    }

    pub fn needs_service(&self) -> bool {
        self.is_sending() || self.failure.is_some() || !self.copies.is_empty() || !self.out_of_order.is_empty()
    }

    /// Sends the close frame, unless that is done, and says whether the peer is known to need nothing more.
    pub fn announce_exit(&mut self, endpoint: &mut Endpoint) -> bool {
        if self.taken() == self.owed && !self.ended {
            self.keep(wire::encode(wire::CLOSE, 0).into());
            self.flush(endpoint);
        }
        self.ended || self.acked == self.taken() || (self.peer_closed && !self.has_unsent())
    }

    /// Whether a packet has yet to leave this host.
    pub fn is_sending(&self) -> bool {
        !self.ended && (self.sends > 0 || self.owes_ack || !self.backlog.is_empty())
    }

    /// Takes a frame, or returns false when full. It is sent at once if it can be, unless `more_follows`.
    pub fn push(&mut self, endpoint: &mut Endpoint, outgoing: OutgoingFrame, more_follows: bool) -> bool {
        let len = outgoing.payload_len();
        if !self.ended && (self.taken() - self.acked >= WINDOW || self.backlog_bytes > len.max(16 * SMALL_PACKET)) {
            return false;
        }
        let fits = PacketHeader::BYTES + self.backlog_bytes + wire::PREFIX + len <= endpoint.max_packet;
        let mut outgoing = Some(outgoing);
        if fits && !more_follows {
            self.post(endpoint, &mut outgoing);
        }
        if let Some(mut outgoing) = outgoing {
            let mut frame = vec![0; wire::PREFIX + outgoing.len];
            outgoing.write(&mut frame);
            frame.extend(outgoing.zero_copy);
            self.keep(frame);
        }
        self.owed = self.taken();
        if !fits {
            self.flush(endpoint);
        }
        true
    }

    pub fn copy(&mut self, endpoint: &mut Endpoint, copy: RemoteCopy) {
        if !self.ended {
            self.copies.add(endpoint, copy);
            self.start_copies(endpoint);
        }
    }

    pub fn receive(&mut self, from: Peer, head: PacketHeader, mut frames: &[u8], receiver: &mut dyn Receiver) {
        self.acked = self.acked.max(head.delivered.min(self.posted));
        let mut number = head.number;
        while !frames.is_empty() && !self.ended && (self.delivered..=self.delivered + WINDOW).contains(&number) {
            let Some((header, payload)) = self.record_failure(split_frame(&mut frames)) else { return };
            if number > self.delivered || !self.deliver(Frame { from, header, payload }, receiver) {
                self.out_of_order.insert(number, (header, payload.into()));
            }
            number += 1;
        }
    }

    /// Records a failure. The next service reports it.
    pub fn record_failure<T>(&mut self, outcome: io::Result<T>) -> Option<T> {
        outcome.map_err(|why| self.failure.get_or_insert(why)).ok()
    }

    /// Does whatever is waiting, and says whether there was any.
    pub fn service(&mut self, endpoint: &mut Endpoint, peer: Peer, receiver: &mut dyn Receiver) -> bool {
        let before = (self.delivered, self.posted, self.ack_sent, self.ended);
        while let Some((header, payload)) = self.out_of_order.remove(&self.delivered) {
            if !self.deliver(Frame { from: peer, header, payload: &payload }, receiver) {
                self.out_of_order.insert(self.delivered, (header, payload));
                break;
            }
        }
        self.flush(endpoint);
        self.start_copies(endpoint);
        let copied = self.failure.is_none() && self.copies.retire(receiver);
        // The receiver may free a copy's memory as soon as it hears of the loss, so the provider must let go first.
        if let Some(why) = self.failure.take_if(|_| self.copies.pieces == 0) {
            let is_harmless = self.ended || (self.peer_closed && self.copies.is_empty());
            if !is_harmless {
                receiver.lost(peer, &format!("cannot reach {}: {why}", self.host));
            }
            let Self { sends, zero_copies, listed, .. } = *self;
            *self = Self { ended: true, sends, zero_copies, listed, ..Self::default() };
        }
        copied || before != (self.delivered, self.posted, self.ack_sent, self.ended)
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

    fn flush(&mut self, endpoint: &mut Endpoint) {
        while (self.owes_ack || !self.backlog.is_empty()) && self.post(endpoint, &mut None) {}
    }

    /// Sends one packet: as much of the backlog as fits, and then `outgoing`, for which there must be room behind all
    /// of it. If `outgoing` is taken and cannot be sent, it joins the backlog.
    fn post(&mut self, endpoint: &mut Endpoint, outgoing: &mut Option<OutgoingFrame>) -> bool {
        let Some(target) = self.target.filter(|_| self.sends < SENDS && self.failure.is_none()) else { return false };
        let (mut count, mut old) = (0, 0);
        while let Some(frame) = self.backlog.get(count)
            && PacketHeader::BYTES + old + frame.len() <= endpoint.max_packet
        {
            (count, old) = (count + 1, old + frame.len());
        }
        let (new, zero_copy) = outgoing.as_ref().map_or((0, &[][..]), |it| (wire::PREFIX + it.len, it.zero_copy));
        let len = PacketHeader::BYTES + old + new;
        let Some((slot, packet)) = self.record_failure(endpoint.reserve(len)).flatten() else { return false };
        let head = PacketHeader { rank: target.me.into(), number: self.posted, delivered: self.delivered };
        let room = head.write(target.token, packet);
        let room = self.backlog.range(..count).fold(room, |room, frame| append(room, frame));
        if let Some(mut outgoing) = outgoing.take() {
            outgoing.write(room);
        }

        // SAFETY: a zero-copy payload is valid for as long as `zero_copies` counts it.
        let sent = self.record_failure(unsafe { endpoint.send(&target, slot, len, zero_copy) }) == Some(true);
        if sent {
            self.zero_copies += usize::from(!zero_copy.is_empty());
            self.backlog.drain(..count);
            (self.backlog_bytes, self.posted) =
                (self.backlog_bytes - old, self.posted + count as u64 + u64::from(new > 0));
            (self.sends, self.ack_sent, self.owes_ack) = (self.sends + 1, self.delivered, false);
        } else if new > 0 {
            self.keep([&endpoint.slots.bytes(slot)[len - new..len], zero_copy].concat());
        }
        sent
    }

    fn start_copies(&mut self, endpoint: &mut Endpoint) {
        if let Some(target) = self.target.filter(|_| self.failure.is_none()) {
            let outcome = self.copies.start(endpoint, target.address);
            self.record_failure(outcome);
        }
    }

    /// Delivers the next frame, unless it is refused.
    fn deliver(&mut self, frame: Frame, receiver: &mut dyn Receiver) -> bool {
        self.peer_closed = frame.header == wire::CLOSE;
        let taken = self.peer_closed || receiver.accept(frame);
        self.delivered += u64::from(taken);
        self.owes_ack |= self.peer_closed || self.delivered - self.ack_sent >= WINDOW / 2;
        taken
    }
}

impl OutgoingFrame<'_> {
    fn payload_len(&self) -> usize {
        self.len + self.zero_copy.len()
    }

    /// Writes the frame, except for a zero-copy payload.
    fn write(&mut self, room: &mut [u8]) {
        let room = append(room, &wire::encode(self.header, self.payload_len()));
        (self.fill)(room);
    }
}

/// Returns the room that is left.
fn append<'a>(room: &'a mut [u8], bytes: &[u8]) -> &'a mut [u8] {
    let (front, rest) = room.split_at_mut(bytes.len());
    front.copy_from_slice(bytes);
    rest
}

fn split_frame<'a>(frames: &mut &'a [u8]) -> io::Result<(Header, &'a [u8])> {
    let damaged = || failure!("it sent a damaged packet");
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
        let mut head = [0; PacketHeader::BYTES];
        PacketHeader { rank: 1, number: 0, delivered: 0 }.write(TOKEN, &mut head);
        ferry_fuzz::fuzz(&[[&head[..], &frame, &frame].concat()], |packet| {
            let Some((head, frames)) = PacketHeader::open(packet, TOKEN) else { return false };
            let (mut channel, mut counter) = (OfiChannel::default(), Counter(0));
            channel.receive(Peer(1), head, frames, &mut counter);
            assert!(counter.0 <= channel.delivered && channel.acked == 0);
            assert!(channel.out_of_order.len() as u64 <= WINDOW + 1);
            counter.0 == 2
        });
    }
}
