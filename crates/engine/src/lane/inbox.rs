//! What happens to a frame that arrives: matching, and the unexpected queue.

use std::ptr::NonNull;

use bytemuck::pod_read_unaligned;
use ferry_datatype::Buffer;
use ferry_transport::{Frame, Header, Peer, Receiver, RemoteKey};
use rustc_hash::FxHashMap;

use super::failures::FailureState;
use super::flow_control::{Budget, Throttles};
use super::freshness::{Freshness, Probe};
use super::match_queue::{Cancellable, MatchQueue};
use super::rendezvous::Action;
use super::request_table::{Request, RequestKind, RequestTable};
use super::staging::{Pipelines, unreadable};
use super::wire::{FrameKind, LentPiece, Rts, STARTED};
use crate::{Context, Envelope, Key, Status};

pub const PROTOCOL_ERROR: &str = "it sent a frame that makes no sense";

/// All of the lane that a frame can touch. It cannot send, so it leaves its answers as [`Action`]s.
pub struct Inbox {
    pub requests: RequestTable,
    pub posted: MatchQueue<Request>,
    pub unexpected: MatchQueue<UnexpectedMessage>,
    pub actions: Vec<Action>,
    /// `requests.completed` when this poll began.
    pub completed_before: u32,
    /// Whether this poll takes every frame, even those that a later receive might have taken without a copy.
    pub takes_all: bool,
    /// The peers lost since the process last looked, and why.
    pub lost: Vec<(Peer, String)>,
    /// Whether a peer has been lost or a context revoked since then.
    pub has_failure_news: bool,
    pub failures: Box<FailureState>,
    /// Where each peer's fragmented message is going.
    started: FxHashMap<Peer, Request>,
    pub budget: Budget,
    pub throttles: Throttles,
    pub freshness: Freshness,
    pub pipelines: Pipelines,
}

/// A message that came before its receive.
pub struct UnexpectedMessage {
    pub source: u32,
    pub len: usize,
    pub body: Body,
}

pub enum Body {
    Short([u64; 2]),
    Stored(Box<[u8]>),
    /// Collected by a request whose kind is [`RequestKind::Unexpected`].
    Fragmented(Request),
    /// The payload of the RTS.
    Rendezvous(Box<[u8]>),
}

impl Inbox {
    pub fn new(lane: usize, unexpected_limit: usize) -> Self {
        Self {
            requests: RequestTable::new(lane),
            posted: MatchQueue::default(),
            unexpected: MatchQueue::default(),
            actions: Vec::new(),
            completed_before: 0,
            takes_all: false,
            lost: Vec::new(),
            has_failure_news: false,
            failures: Box::default(),
            started: FxHashMap::default(),
            budget: Budget::new(unexpected_limit),
            throttles: Throttles::default(),
            freshness: Freshness::default(),
            pipelines: Pipelines::default(),
        }
    }

    /// Removes the unexpected message at a position.
    #[inline(always)]
    pub fn withdraw(&mut self, position: usize) -> (Envelope, usize, Body) {
        let (key, message) = self.unexpected.remove(position);
        self.budget.used -= message.footprint();
        (Envelope { key, source: message.source }, message.len, message.body)
    }

    /// Gives a withdrawn message to a receive.
    #[inline(always)]
    pub fn deliver(&mut self, receive: Request, envelope: Envelope, len: usize, body: Body) {
        match body {
            Body::Short(words) => self.deliver_eager(receive, envelope, &bytemuck::bytes_of(&words)[..len]),
            Body::Stored(bytes) => self.deliver_eager(receive, envelope, &bytes),
            Body::Rendezvous(payload) => self.deliver_rts(receive, envelope, &payload),
            Body::Fragmented(collector) => self.deliver_fragmented(receive, envelope, len, collector),
        }
    }

    /// Drops the unexpected messages from a peer.
    pub fn drop_messages_from(&mut self, peer: Peer) {
        for message in self.unexpected.extract(|key| key.peer == peer) {
            self.budget.used -= message.footprint();
            if let Body::Fragmented(collector) = message.body {
                self.collected(collector);
            }
        }
    }

    pub fn note_revoked(&mut self, context: Context) {
        self.failures.revoked.insert(context);
        self.has_failure_news = true;
    }

    fn deliver_fragmented(&mut self, receive: Request, envelope: Envelope, len: usize, collector: Request) {
        self.begin(receive, envelope, len);
        let Some(bytes) = self.collected(collector) else { return self.requests.finish(receive, unreadable()) };
        if bytes.len() < len {
            self.started.insert(envelope.key.peer, receive);
        }
        self.deliver_fragment(receive, 0, &bytes);
    }

    /// Frees the request that collects a fragmented message, and returns what has come so far. `None` if it has failed.
    fn collected(&mut self, collector: Request) -> Option<Vec<u8>> {
        self.requests.set_under_way(collector, false);
        if let RequestKind::Unexpected(bytes) = self.requests.release(collector) { Some(bytes) } else { None }
    }

    #[inline(always)]
    fn take_posted(&mut self, message: Key) -> Option<Request> {
        let position = self.posted.find_receive(message)?;
        Some(self.posted.remove(position).1)
    }

    fn begin(&mut self, receive: Request, envelope: Envelope, len: usize) {
        let record = &mut self.requests[receive];
        (record.envelope, record.len, record.remaining) = (envelope, len, len);
        self.requests.set_under_way(receive, true);
    }

    #[inline(always)]
    fn deliver_eager(&mut self, receive: Request, envelope: Envelope, bytes: &[u8]) {
        let record = &mut self.requests[receive];
        (record.envelope, record.len) = (envelope, bytes.len());
        record.sink.put(0, bytes);
        self.requests.complete(receive);
    }

    fn deliver_fragment(&mut self, receive: Request, offset: usize, bytes: &[u8]) {
        let record = &mut self.requests[receive];
        match &mut record.kind {
            RequestKind::Unexpected(collected) => collected.extend_from_slice(bytes),
            _ if record.sink.buffer.device().is_some() => {
                return self.pipelines.deliver(&mut self.requests, receive, offset, bytes);
            }
            _ => record.sink.put(offset, bytes),
        }
        self.requests.advance(receive, bytes.len());
    }

    fn deliver_rts(&mut self, receive: Request, envelope: Envelope, payload: &[u8]) {
        if let Some((rts, bytes)) = Rts::enclosed(payload) {
            self.actions.push(Action::SendControl(envelope.key.peer, rts.fin(bytes.len())));
            return self.deliver_eager(receive, envelope, bytes);
        }
        let (rts, bytes) = Rts::split(payload);
        self.begin(receive, envelope, rts.len as usize);
        self.actions.push(match bytes {
            [] => Action::Rendezvous { receive, rts },
            _ => Action::Read { receive, rts, rkey: RemoteKey(bytes.into()) },
        });
    }

    /// Whether to leave a message that has no receive with the transport, for now.
    fn declines(&self) -> bool {
        // A request has completed in this poll, or is about to. Its waiter may then post the receive that spares this a copy.
        let has_match = || matches!(self.actions.last(), Some(Action::Rendezvous { .. }));
        (self.requests.completed != self.completed_before || has_match()) && !self.takes_all
    }

    #[inline(always)]
    fn keep(&mut self, envelope: Envelope, len: usize, body: Body) {
        let message = UnexpectedMessage { source: envelope.source, len, body };
        self.spend(envelope.key.peer, message.footprint());
        self.unexpected.push(envelope.key, message);
    }

    fn spend(&mut self, sender: Peer, bytes: usize) {
        if self.budget.spend(sender, bytes) {
            std::hint::cold_path();
            self.actions.push(Action::SendControl(sender, FrameKind::Throttle.header(1, 0)));
        }
    }

    /// The first frame of a fragmented or rendezvous message.
    fn accept_first_frame(&mut self, envelope: Envelope, kind: FrameKind, payload: &[u8]) -> bool {
        let is_rts = kind != FrameKind::EagerStart;
        let len = if is_rts { Rts::split(payload).0.len } else { pod_read_unaligned(payload) } as usize;
        match self.take_posted(envelope.key) {
            Some(receive) if is_rts => self.deliver_rts(receive, envelope, payload),
            Some(receive) => self.open(receive, envelope, len),
            None if self.declines() => return false,
            None if is_rts => {
                self.keep(envelope, len, Body::Rendezvous(payload.into()));
                if kind == FrameKind::EagerReference {
                    self.actions.push(Action::TakeCopy(envelope.key.peer, Rts::split(payload).0));
                }
            }
            None => {
                let (collector, record) = self.requests.allocate(0);
                (record.kind, record.sink) = (RequestKind::Unexpected(Vec::with_capacity(len)), Buffer::EMPTY.into());
                self.open(collector, envelope, len);
                self.keep(envelope, len, Body::Fragmented(collector));
            }
        }
        true
    }

    fn open(&mut self, receive: Request, envelope: Envelope, len: usize) {
        self.begin(receive, envelope, len);
        self.started.insert(envelope.key.peer, receive);
    }

    #[inline(never)]
    fn accept_other(&mut self, from: Peer, kind: u8, (first, second): (u64, u64), payload: &[u8]) -> Option<bool> {
        let header = Header { kind, words: [first, second] };
        match FrameKind::of(header).filter(|kind| kind.fits(payload))? {
            FrameKind::Eager => return None,
            kind @ (FrameKind::EagerStart | FrameKind::Rts | FrameKind::EagerReference) => {
                return Some(self.accept_first_frame(Envelope::read(from, header), kind, payload));
            }
            FrameKind::Data => {
                let receive = self.target(from, first, payload.len()).filter(|&it| self.takes_data(it))?;
                self.deliver_fragment(receive, second as usize, payload);
            }
            FrameKind::Lent => {
                let piece: LentPiece = pod_read_unaligned(payload);
                let receive = self.target(from, first, piece.len as usize).filter(|&it| self.takes_data(it))?;
                self.actions.push(Action::Borrow { peer: from, receive, send: second, piece });
            }
            FrameKind::Unreadable => {
                let receive = self.target(from, first, 0).filter(|&it| self.takes_data(it))?;
                self.actions.push(Action::FailUnreadable(from, receive));
            }
            FrameKind::Written | FrameKind::Fin => {
                let request = self.target(from, first, second as usize)?;
                if let Some((probe, start)) = Probe::from_word(first >> 32).zip(self.requests[request].sink.address()) {
                    self.freshness.note(start.addr(), self.requests[request].len, probe);
                }
                self.requests.advance(request, second as usize);
            }
            FrameKind::Cts => {
                let (send, cts) = (Request::from_bits(first as u32), pod_read_unaligned(payload));
                self.actions.push(Action::AnswerCts { peer: from, send, receive: second, cts });
            }
            FrameKind::Throttle if first == 1 => self.throttles.begin(from),
            FrameKind::Throttle => self.actions.push(Action::LateData(from, self.throttles.end(from))),
            FrameKind::LateData => {
                self.accept_late_data(from, first, payload, FrameKind::Fin.header(first, payload.len() as u64))?
            }
            FrameKind::Cancel => self.request_cancel(from, first, second),
            FrameKind::Cancelled => {
                let send = self.target(from, first, 0)?;
                let revocation = (second != 0).then(|| self.failures.revocation(Context::within(second)));
                self.requests.finish(send, revocation.map_or(Status::CANCELLED, Status::failed));
            }
            FrameKind::Revoke => self.note_revoked(Context(first)),
            FrameKind::OfferCopy => {
                self.actions.push(Action::HelpToCopy {
                    peer: from,
                    request: first,
                    ticket: second,
                    copy: pod_read_unaligned(payload),
                });
            }
        }
        Some(true)
    }

    /// The request that a frame names, if it still expects `len` bytes to or from that peer.
    fn target(&mut self, peer: Peer, word: u64, len: usize) -> Option<Request> {
        let request = if word == STARTED { *self.started.get(&peer)? } else { Request::from_bits(word as u32) };
        let record = self.requests.find_pending(request)?;
        (record.envelope.key.peer == peer && len <= record.remaining).then_some(request)
    }

    fn takes_data(&self, request: Request) -> bool {
        matches!(self.requests[request].kind, RequestKind::Receive | RequestKind::Unexpected(_))
    }

    fn request_cancel(&mut self, from: Peer, send: u64, revoked: u64) {
        // The revocation counts from here on, so that no receive takes a later message in this one's place.
        if revoked != 0 {
            self.note_revoked(Context::within(revoked));
        }
        if let Some(position) = self.unexpected.find_request(from, send) {
            self.withdraw(position);
            self.actions.push(Action::SendControl(from, FrameKind::Cancelled.header(send, revoked)));
            self.actions.push(Action::ReviewThrottles);
        }
    }

    /// A message that has matched meanwhile goes on with its rendezvous, and this copy of its data is dropped.
    pub fn accept_late_data(&mut self, from: Peer, send: u64, bytes: &[u8], fin: Header) -> Option<()> {
        let Some(position) = self.unexpected.find_request(from, send) else { return Some(()) };
        let message = self.unexpected.get_mut(position);
        if message.len != bytes.len() {
            return None;
        }
        self.budget.used -= message.footprint();
        message.body = Body::of(bytes);
        let footprint = message.footprint();
        self.spend(from, footprint);
        self.actions.push(Action::SendControl(from, fin));
        Some(())
    }
}

impl Receiver for Inbox {
    #[inline(always)]
    fn accept(&mut self, frame: Frame) -> bool {
        let Header { kind, words: [first, second] } = frame.header;
        if kind != FrameKind::Eager as u8 {
            return self.accept_other(frame.from, kind, (first, second), frame.payload).unwrap_or_else(|| {
                self.lost(frame.from, PROTOCOL_ERROR);
                true
            });
        }
        let envelope = Envelope::read(frame.from, frame.header);
        match self.take_posted(envelope.key) {
            Some(receive) => self.deliver_eager(receive, envelope, frame.payload),
            None if self.declines() => return false,
            None => self.keep(envelope, frame.payload.len(), Body::of(frame.payload)),
        }
        true
    }

    fn is_satisfied(&self) -> bool {
        self.posted.is_empty() && self.declines()
    }

    fn direct_buffer(&mut self, from: Peer, header: Header, len: usize) -> Option<NonNull<u8>> {
        let [target, offset] = header.words;
        let receive = (FrameKind::of(header)? == FrameKind::Data)
            .then(|| self.target(from, target, len))?
            .filter(|&it| self.takes_data(it))?;
        NonNull::new(self.requests[receive].sink.direct_buffer(offset as usize, len)?)
    }

    fn received_directly(&mut self, from: Peer, header: Header, len: usize) {
        if let Some(receive) = self.target(from, header.words[0], len) {
            self.requests[receive].sink.received_directly(header.words[1] as usize, len);
            self.requests.advance(receive, len);
        }
    }

    fn transferred(&mut self, peer: Peer, label: [u64; 2]) {
        self.actions.push(Action::EndRdma(peer, label));
    }

    #[cold]
    fn lost(&mut self, peer: Peer, why: &str) {
        self.lost.push((peer, why.into()));
        self.has_failure_news = true;
    }
}

impl Body {
    /// The message, which has `len` bytes, if all of it is here.
    pub fn bytes(&self, len: usize) -> Option<&[u8]> {
        match self {
            Self::Short(words) => Some(&bytemuck::bytes_of(words)[..len]),
            Self::Stored(bytes) => Some(bytes),
            Self::Fragmented(_) | Self::Rendezvous(_) => None,
        }
    }

    #[inline(always)]
    pub fn of(payload: &[u8]) -> Self {
        match payload.len() {
            // Words, since reading back what `memcpy` has just written in smaller fragments would stall.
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

impl Cancellable for UnexpectedMessage {
    fn request(&self) -> Option<u64> {
        if let Body::Rendezvous(payload) = &self.body { Some(Rts::split(payload).0.send) } else { None }
    }
}

impl UnexpectedMessage {
    fn footprint(&self) -> usize {
        size_of::<(Key, Self)>()
            + match &self.body {
                Body::Short(_) => 0,
                Body::Stored(bytes) | Body::Rendezvous(bytes) => bytes.len(),
                Body::Fragmented(_) => self.len,
            }
    }
}
