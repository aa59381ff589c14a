//! What waits for room in a transport.

use std::collections::VecDeque;
use std::ops::Range;

use bytemuck::bytes_of;
use ferry_params::FastPath;
use ferry_transport::{Header, Peer};

use super::inbox::Inbox;
use super::match_queue::{Cancellable, MatchQueue};
use super::request_table::{Request, RequestKind, RequestRecord, SendMode};
use super::staging::Streaming;
use super::transports::{Limits, SHORT, Transports};
use super::wire::{Cts, FrameKind, Place, Rts, STARTED};

/// Fragments of one message sent before the lane looks at what has arrived.
const FRAGMENTS_PER_POLL: usize = 4;

/// What waits, for each peer that has anything waiting.
#[derive(Default)]
pub struct Outbox(Vec<Backlog>);

/// Both queues are in order. Control frames go first, so that no answer is stuck behind a long message.
struct Backlog {
    to: Peer,
    controls: VecDeque<Control>,
    sends: MatchQueue<QueuedSend>,
}

/// A frame that carries none of the user's data.
pub struct Control(pub Header, pub Option<Cts>);

pub enum QueuedSend {
    /// A send that has put nothing on the wire.
    Message(Request),
    /// The `unsent` end of a run of `len` bytes, which goes as data frames to the receive that the peer calls `target`.
    Stream { send: Request, target: u64, unsent: Range<usize>, len: usize },
    /// The data of a send that flow control has throttled, unless the send has ended meanwhile.
    LateData(Request),
}

impl Outbox {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The peers that have frames queued.
    pub fn peers(&self) -> impl Iterator<Item = Peer> {
        self.0.iter().map(|backlog| backlog.to)
    }

    /// Whether a new message for `peer` would overtake an older one.
    #[inline]
    pub fn has_backlog_for(&self, peer: Peer) -> bool {
        !self.is_empty() && {
            std::hint::cold_path();
            self.0.iter().any(|backlog| backlog.to == peer)
        }
    }

    /// Sends what it can of a send, and keeps the rest.
    pub fn post(&mut self, mut step: QueuedSend, transports: &mut Transports, inbox: &mut Inbox) {
        let (QueuedSend::Message(send) | QueuedSend::Stream { send, .. } | QueuedSend::LateData(send)) = step;
        let key = inbox.requests[send].envelope.key;
        if self.has_backlog_for(key.peer) || !step.send(key.peer, transports, inbox, &mut false) {
            self.backlog(key.peer).sends.push(key, step);
        }
    }

    /// Sends a control frame, or keeps it.
    pub fn post_control(&mut self, to: Peer, control: Control, transports: &mut Transports) {
        let must_queue = self.0.iter().any(|backlog| backlog.to == to && !backlog.controls.is_empty());
        if must_queue || !control.send(to, transports) {
            self.backlog(to).controls.push_back(control);
        }
    }

    /// Says whether anything moved.
    pub fn flush(&mut self, transports: &mut Transports, inbox: &mut Inbox) -> bool {
        let mut moved = false;
        self.0.retain_mut(|Backlog { to, controls, sends }| {
            while controls.pop_front_if(|control| control.send(*to, transports)).is_some() {
                moved = true;
            }
            if !controls.is_empty() {
                return true;
            }
            while sends.pop_if(|step| step.send(*to, transports, inbox, &mut moved)).is_some() {}
            !sends.is_empty()
        });
        moved
    }

    /// Drops what waits for these peers, and says whether anything did.
    pub fn forget(&mut self, peers: &[Peer]) -> bool {
        self.0.extract_if(.., |backlog| peers.contains(&backlog.to)).count() > 0
    }

    /// Takes back a send of which nothing has left.
    pub fn recall(&mut self, to: Peer, send: Request) -> bool {
        let Some(Backlog { sends, .. }) = self.0.iter_mut().find(|backlog| backlog.to == to) else { return false };
        sends.find_request(to, send.word()).map(|position| sends.remove(position)).is_some()
    }

    fn backlog(&mut self, to: Peer) -> &mut Backlog {
        match self.0.iter().position(|backlog| backlog.to == to) {
            Some(position) => &mut self.0[position],
            None => self.0.push_mut(Backlog { to, controls: VecDeque::new(), sends: MatchQueue::default() }),
        }
    }
}

impl Control {
    fn send(&self, to: Peer, transports: &mut Transports) -> bool {
        let payload = self.1.as_ref().map_or(&[][..], bytes_of);
        transports.send(to, self.0, payload.len(), |room| room.copy_from_slice(payload))
    }
}

impl Cancellable for QueuedSend {
    fn request(&self) -> Option<u64> {
        if let Self::Message(send) = self { send.request() } else { None }
    }
}

impl QueuedSend {
    /// Says whether all of the step has gone, and sets `moved` if any has.
    fn send(&mut self, to: Peer, transports: &mut Transports, inbox: &mut Inbox, moved: &mut bool) -> bool {
        let requests = &mut inbox.requests;
        let gone = match self {
            &mut Self::Message(send) => match send_first_frame(send, transports, inbox) {
                FirstFrame::No => false,
                FirstFrame::Fully => true,
                FirstFrame::EagerStart(len) => {
                    (*self, *moved) = (Self::Stream { send, target: STARTED, unsent: 0..len, len }, true);
                    self.send(to, transports, inbox, moved)
                }
            },
            Self::Stream { send, target, unsent, len } => {
                let (buffer, fragment) = (&requests[*send].sink.buffer, limits(&requests[*send], transports).fragment);
                if buffer.device().is_some() {
                    let before = unsent.start;
                    let streaming = Streaming { send: *send, target: *target, unsent, len: *len, fragment };
                    let gone = streaming.step(to, transports, inbox);
                    *moved |= gone || unsent.start != before;
                    return gone;
                }
                for _ in 0..FRAGMENTS_PER_POLL {
                    let (offset, len) = (unsent.start, fragment.min(unsent.len()));
                    let header = FrameKind::Data.header(*target, offset as u64);
                    if len == 0 || !transports.send_zero_copy(to, header, buffer, offset, len) {
                        break;
                    }
                    (unsent.start, *moved) = (offset + len, true);
                }
                let gone = unsent.start == unsent.end && !transports.zero_copy_pending(to);
                if gone {
                    requests.advance(*send, *len);
                }
                gone
            }
            &mut Self::LateData(send) if !requests.is_throttled(send, to) => true,
            &mut Self::LateData(send) if inbox.throttles.is_throttled_by(to) => {
                inbox.throttles.defer(to, send, requests);
                true
            }
            &mut Self::LateData(send) => {
                let buffer = &requests[send].sink.buffer;
                transports.send_packed(to, FrameKind::LateData.header(send.word(), 0), buffer, 0, buffer.len())
            }
        };
        *moved |= gone;
        gone
    }
}

#[inline]
fn limits(send: &RequestRecord, transports: &mut Transports) -> Limits {
    transports.limits(
        send.envelope.key.peer,
        &send.sink.buffer,
        matches!(send.kind, RequestKind::Send(SendMode::Exchange)),
    )
}

enum FirstFrame {
    No,
    Fully,
    EagerStart(usize),
}

/// Chooses a message's protocol (eager, fragmented eager or rendezvous), and sends its first frame.
fn send_first_frame(
    send: Request,
    transports: &mut Transports,
    Inbox { requests, throttles, freshness, .. }: &mut Inbox,
) -> FirstFrame {
    let record = &requests[send];
    let (envelope, buffer, len) = (record.envelope, &record.sink.buffer, record.len);
    let (to, limits) = (envelope.key.peer, limits(record, transports));
    let (is_synchronous, is_throttled) =
        (matches!(record.kind, RequestKind::Send(SendMode::Synchronous)), throttles.is_throttled_by(to));
    let in_heap = if len > transports.longest_copied_twice { transports.heap_address(to, buffer) } else { None };
    let in_heap = in_heap.filter(|_| freshness.sends_by_reference(len));
    if len > limits.fragmented || is_synchronous || is_throttled || in_heap.is_some() {
        let place = in_heap.map(Place::in_heap).or(buffer.contiguous().map(Place::private));
        let mut rts = Rts { send: send.word(), len: len as u64, place: place.unwrap_or(Place::NOWHERE) };
        let is_eager = len <= limits.fragmented && !is_synchronous && !is_throttled;
        let kind = if is_eager { FrameKind::EagerReference } else { FrameKind::Rts };
        let enclosed =
            if len <= SHORT.min(limits.eager) && !is_throttled && FastPath::DataInRts.is_on() { len } else { 0 };
        let rkey = if len <= limits.fragmented {
            None
        } else if let Some(export) = transports.export(to, buffer) {
            rts.place = Place::ON_GPU;
            Some(export)
        } else {
            transports.register(to, send, requests)
        };
        let enclosed = rkey.as_ref().map_or(enclosed, |rkey| rkey.0.len());
        let fill = |room: &mut [u8]| {
            let (front, rest) = room.split_at_mut(size_of::<Rts>());
            front.copy_from_slice(bytes_of(&rts));
            match &rkey {
                Some(rkey) => rest.copy_from_slice(&rkey.0),
                None => buffer.pack(0, rest),
            }
        };
        if transports.send(to, envelope.header(kind), size_of::<Rts>() + enclosed, fill) {
            // Late data has no way to say that a GPU could not be read.
            let is_in_host_memory = requests[send].sink.buffer.device().is_none();
            if is_throttled && !is_synchronous && len <= limits.eager.max(SHORT) && is_in_host_memory {
                requests[send].kind = RequestKind::Send(SendMode::Throttled);
                throttles.defer(to, send, requests);
            }
            return FirstFrame::Fully;
        }
    } else if len > limits.eager {
        transports.expect_more(to);
        if transports.send(to, envelope.header(FrameKind::EagerStart), 8, |room| {
            room.copy_from_slice(&(len as u64).to_ne_bytes())
        }) {
            return FirstFrame::EagerStart(len);
        }
    } else if transports.send_packed(to, envelope.header(FrameKind::Eager), buffer, 0, len) {
        requests.complete(send);
        return FirstFrame::Fully;
    }
    FirstFrame::No
}
