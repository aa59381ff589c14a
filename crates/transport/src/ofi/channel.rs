//! The conversation with one peer: numbered packets, receipts for them, and large payloads that the receiver pulls.
//!
//! Every packet says how many of the peer's have been delivered. That one count bounds what a slow receiver must
//! keep, returns lent memory, and confirms a farewell. Order is restored here, so none is asked of the provider.

use std::collections::{BTreeMap, VecDeque};
use std::ptr::NonNull;

use super::endpoint::{Endpoint, PACKET, Region, Source};
use super::{MAX_PAYLOAD, sys};
use crate::{Frame, Header, Key, Peer, Receiver, wire};

/// The largest payload that travels inside a packet.
pub const INLINE: usize = PACKET - Envelope::BYTES - wire::PREFIX;

/// How many packets may await their receipt.
const WINDOW: u64 = 256;
const LOANS: usize = 4;
/// How many of the endpoint's slots one peer may tie up.
const SENDS: usize = 32;

/// Its words are a [`Source`], and its payload is the prefix of the frame that lies there.
const PULL: u8 = 129;

/// What comes before the frame in a packet. A packet with nothing after it is a receipt.
#[derive(Clone, Copy)]
pub struct Envelope {
    /// Shows that the sender knows the receiver's key.
    pub token: u64,
    pub rank: u64,
    number: u64,
    delivered: u64,
}

impl Envelope {
    const BYTES: usize = 32;

    pub fn open(packet: &[u8]) -> Option<(Self, &[u8])> {
        let (bytes, frame) = packet.split_first_chunk::<{ Self::BYTES }>()?;
        let [token, rank, number, delivered] = bytemuck::cast::<_, [u64; 4]>(*bytes).map(u64::from_le);
        Some((Self { token, rank, number, delivered }, frame))
    }

    pub fn token_for(receiver: Key) -> u64 {
        u128::from_le_bytes(Key::derive(&receiver.0, b"libfabric 1").0) as u64
    }

    fn to_bytes(self) -> [u8; Self::BYTES] {
        bytemuck::cast([self.token, self.rank, self.number, self.delivered].map(u64::to_le))
    }
}

#[derive(Clone, Copy)]
pub struct Route {
    pub address: u64,
    pub token: u64,
    pub me: u32,
}

#[derive(Default)]
pub struct Channel {
    /// Known once the peer has been looked up.
    pub route: Option<Route>,
    pub host: String,
    /// Why the channel broke, until that is reported.
    pub failure: Option<String>,
    /// Whether the peer is gone.
    ended: bool,
    /// Whether the peer's last frame was a farewell.
    parted: bool,
    pub listed: bool,
    pub sends: usize,

    /// Frames taken that the provider has not. The first has the number `posted`.
    backlog: VecDeque<Vec<u8>>,
    posted: u64,
    /// How many frames had been taken with the last of the core's. Any further one is a farewell.
    owed: u64,
    confirmed: u64,
    loans: VecDeque<Loan>,

    /// Frames that came out of order, were refused, or wait behind a pull.
    early: BTreeMap<u64, Vec<u8>>,
    delivered: u64,
    told: u64,
    /// Whether the peer is waiting to be told.
    owes_receipt: bool,
    pull: Option<Pull>,
}

// SAFETY: a landing is valid for whichever thread polls.
unsafe impl Send for Channel {}

/// A payload that stays exposed until the packet that announced it is confirmed.
struct Loan {
    number: u64,
    _region: Region,
    copy: Option<Vec<u8>>,
}

struct Pull {
    header: Header,
    source: Source,
    place: NonNull<[u8]>,
    region: Option<Region>,
    /// Holds the payload if the receiver offered no landing.
    copy: Option<Vec<u8>>,
    stage: Stage,
}

#[derive(PartialEq)]
enum Stage {
    Waiting,
    Reading,
    Done,
}

impl Channel {
    pub fn has_room(&self, len: usize) -> bool {
        self.ended || (self.taken() - self.confirmed < WINDOW && (len <= INLINE || self.loans.len() < LOANS))
    }

    pub fn borrows(&self) -> bool {
        self.loans.iter().any(|loan| loan.copy.is_none())
    }

    /// Whether the peer lacks something that only further polls can bring it.
    pub fn has_unsent(&self) -> bool {
        !self.ended
            && (self.posted < self.owed
                || !self.loans.is_empty()
                || (!self.parted && (self.owes_receipt || self.sends > 0)))
    }

    pub fn needs_service(&self) -> bool {
        let outgoing = !self.backlog.is_empty() || !self.loans.is_empty() || self.sends > 0 || self.owes_receipt;
        outgoing || self.failure.is_some() || self.pull.is_some() || !self.early.is_empty()
    }

    /// Says farewell, unless that is done, and says whether the peer is known to need nothing more.
    pub fn leave(&mut self, endpoint: &mut Endpoint, to: Peer) -> bool {
        if self.taken() == self.owed && !self.ended {
            self.enqueue(endpoint, to, &wire::encode(wire::FAREWELL, 0));
        }
        self.ended || self.confirmed == self.taken() || (self.parted && !self.has_unsent())
    }

    /// Whether a packet has yet to leave this host.
    pub fn is_sending(&self) -> bool {
        !self.ended && (self.sends > 0 || self.owes_receipt || !self.backlog.is_empty())
    }

    /// Takes a frame (prefix and payload) that fits a packet.
    pub fn push(&mut self, endpoint: &mut Endpoint, to: Peer, frame: &[u8]) {
        if !self.ended {
            self.enqueue(endpoint, to, frame);
            self.owed = self.taken();
        }
    }

    fn enqueue(&mut self, endpoint: &mut Endpoint, to: Peer, frame: &[u8]) {
        if self.backlog.is_empty() && self.post(endpoint, to, frame) {
            self.posted += 1;
        } else {
            self.backlog.push_back(frame.into());
        }
    }

    /// Announces a payload for the peer to pull.
    pub fn push_loan(&mut self, endpoint: &mut Endpoint, to: Peer, header: Header, payload: Payload) {
        if self.ended {
            return;
        }
        let (len, exposed, copy) = match payload {
            Payload::Lent(payload) => (payload.len(), endpoint.expose(payload), None),
            Payload::Owned(copy) => (copy.len(), endpoint.expose(&copy), Some(copy)),
        };
        let Some(region) = self.attempt(exposed) else { return };
        let pull = Header { kind: PULL, words: [region.source.address, region.source.key] };
        self.loans.push_back(Loan { number: self.taken(), _region: region, copy });
        self.push(endpoint, to, [wire::encode(pull, wire::PREFIX), wire::encode(header, len)].as_flattened());
    }

    pub fn receive(&mut self, from: Peer, envelope: Envelope, frame: &[u8], receiver: &mut dyn Receiver) {
        self.confirmed = self.confirmed.max(envelope.delivered.min(self.posted));
        while self.loans.pop_front_if(|loan| loan.number < self.confirmed).is_some() {}
        if frame.is_empty() || self.ended || !(self.delivered..=self.delivered + WINDOW).contains(&envelope.number) {
            return;
        }
        if envelope.number > self.delivered || !self.deliver_inline(from, frame, receiver) {
            self.early.insert(envelope.number, frame.into());
        }
    }

    pub fn pulled(&mut self, outcome: Result<(), String>) {
        self.pull.iter_mut().for_each(|pull| pull.stage = Stage::Done);
        self.attempt(outcome);
    }

    /// Records a failure. The next service reports it.
    pub fn attempt<T>(&mut self, outcome: Result<T, String>) -> Option<T> {
        outcome.map_err(|why| self.failure.get_or_insert(why)).ok()
    }

    /// Does whatever is waiting, and says whether there was any.
    pub fn service(&mut self, endpoint: &mut Endpoint, peer: Peer, receiver: &mut dyn Receiver) -> bool {
        let before = (self.delivered, self.posted, self.told, self.ended);
        while self.failure.is_none() && self.deliver_next(endpoint, peer, receiver) {}
        while let Some(frame) = self.backlog.pop_front() {
            if !self.post(endpoint, peer, &frame) {
                self.backlog.push_front(frame);
                break;
            }
            self.posted += 1;
        }
        if self.owes_receipt {
            self.post(endpoint, peer, &[]);
        }
        // The receiver may free a landing as soon as it hears of the loss, so a read under way must end first.
        if self.pull.as_ref().is_none_or(|pull| pull.stage != Stage::Reading)
            && let Some(why) = self.failure.take()
        {
            if !self.ended && !self.parted {
                receiver.lost(peer, &format!("cannot reach {}: {why}", self.host));
            }
            self.end();
            self.owes_receipt = false;
        }
        before != (self.delivered, self.posted, self.told, self.ended)
    }

    fn taken(&self) -> u64 {
        self.posted + self.backlog.len() as u64
    }

    fn post(&mut self, endpoint: &mut Endpoint, to: Peer, frame: &[u8]) -> bool {
        let Some(route) = self.route.filter(|_| self.sends < SENDS && self.failure.is_none()) else { return false };
        let envelope =
            Envelope { token: route.token, rank: route.me.into(), number: self.posted, delivered: self.delivered };
        let outcome = endpoint.send(to, route.address, [&envelope.to_bytes(), frame]);
        let sent = self.attempt(outcome) == Some(true);
        if sent {
            (self.sends, self.told, self.owes_receipt) = (self.sends + 1, self.delivered, false);
        }
        sent
    }

    /// Delivers the next frame, unless it is to be pulled or is refused.
    fn deliver_inline(&mut self, from: Peer, frame: &[u8], receiver: &mut dyn Receiver) -> bool {
        let Some((header, payload)) = self.parse(frame) else { return true };
        self.parted = header == wire::FAREWELL;
        if header.kind == PULL || !(self.parted || receiver.accept(Frame { from, header, payload })) {
            return false;
        }
        self.delivered += 1;
        self.owes_receipt |= self.parted || self.delivered - self.told >= WINDOW / 2;
        true
    }

    fn deliver_next(&mut self, endpoint: &mut Endpoint, from: Peer, receiver: &mut dyn Receiver) -> bool {
        if self.pull.is_some() {
            return self.advance_pull(endpoint, from, receiver);
        }
        let Some(frame) = self.early.remove(&self.delivered) else { return false };
        if let Some((Header { kind: PULL, words: [address, key] }, prefix)) = self.parse(&frame) {
            let pull = Pull::new(endpoint, from, Source { address, key }, prefix, receiver);
            (self.pull, self.parted) = (self.attempt(pull), false);
        } else if !self.deliver_inline(from, &frame, receiver) {
            self.early.insert(self.delivered, frame);
            return false;
        }
        true
    }

    fn advance_pull(&mut self, endpoint: &mut Endpoint, from: Peer, receiver: &mut dyn Receiver) -> bool {
        let (Some(pull), Some(route)) = (&mut self.pull, self.route) else { return false };
        if pull.stage == Stage::Waiting {
            // SAFETY: the pull, with its place and region, is kept until the read has ended.
            match unsafe { endpoint.read((from, route.address), pull.source, pull.place, &pull.region) } {
                Ok(true) => pull.stage = Stage::Reading,
                Ok(false) => {}
                Err(why) => self.failure = Some(why),
            }
        }
        if pull.stage != Stage::Done {
            return false;
        }
        pull.region = None;
        match &pull.copy {
            None => receiver.landed(from, pull.header, pull.place.len()),
            Some(payload) if receiver.accept(Frame { from, header: pull.header, payload }) => {}
            Some(_) => return false,
        }
        (self.pull, self.delivered, self.owes_receipt) = (None, self.delivered + 1, true);
        true
    }

    fn parse<'a>(&mut self, frame: &'a [u8]) -> Option<(Header, &'a [u8])> {
        let parsed = frame.split_first_chunk().map(|(prefix, payload)| (wire::decode(prefix), payload));
        let whole =
            parsed.filter(|((_, len), payload)| *len == payload.len()).map(|((header, _), rest)| (header, rest));
        self.attempt(whole.ok_or_else(|| format!("it sent a damaged packet of {} bytes", frame.len())))
    }

    fn end(&mut self) {
        (self.ended, self.pull) = (true, None);
        self.backlog.clear();
        self.loans.clear();
        self.early.clear();
    }
}

pub enum Payload<'a> {
    /// Stays valid while the channel borrows.
    Lent(&'a [u8]),
    Owned(Vec<u8>),
}

impl Pull {
    fn new(
        endpoint: &mut Endpoint,
        from: Peer,
        source: Source,
        prefix: &[u8],
        receiver: &mut dyn Receiver,
    ) -> Result<Self, String> {
        let announced = prefix.try_into().ok().map(wire::decode).filter(|&(_, len)| len <= MAX_PAYLOAD);
        let (header, len) = announced.ok_or("it announced a frame that cannot be")?;
        let mut copy = None;
        let place = match receiver.landing(from, header, len) {
            Some(start) => NonNull::slice_from_raw_parts(start, len),
            None => copy.insert(vec![0; len]).as_mut_slice().into(),
        };
        let region = endpoint.register_local(place, sys::READ)?;
        Ok(Self { header, source, place, region, copy, stage: Stage::Waiting })
    }
}
