//! The table of a lane's requests.

use std::collections::VecDeque;
use std::num::NonZeroU32;
use std::ops::{Index, IndexMut};

use ferry_datatype::Buffer;
use ferry_error::{Error, Result, ensure, error};
use ferry_transport::Peer;
use rustc_hash::FxHashSet;

use super::inbox::Body;
use super::match_queue::Cancellable;
use super::sink::Sink;
use crate::request::{Generalized, Persistent};
use crate::task::Task;
use crate::{ANY_PEER, Envelope, Key, Status};

const INDEX_BITS: u32 = 22;
const LANE_BITS: u32 = ferry_transport::shm::LANES.ilog2();
const GENERATION: u32 = 1 << (INDEX_BITS + LANE_BITS);
const ID_MASK: u32 = (1 << 30) - 1;
/// The most requests that the user may hold; the rest of the table is for the lane's own.
const USER_LIMIT: usize = 4_000_000;
/// A record that has used up its 64 generations is not reused until this many others have, so that a stale handle is noticed.
const QUARANTINE: usize = 1024;

/// An operation under way: 30 bits of generation, lane and record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Request(NonZeroU32);

pub struct RequestTable {
    requests: Vec<RequestRecord>,
    free: Vec<u32>,
    quarantined: VecDeque<u32>,
    lane: u32,
    /// Tasks to poll, since a request that they await has completed, and partitioned requests to remind.
    pub woken: VecDeque<Request>,
    /// Counts completions.
    pub completed: u32,
    /// Sends that have not completed.
    pub sending: usize,
    /// Tasks, and receives whose data is on its way.
    under_way: usize,
    /// Receives from any source that a failure has interrupted, unless they have matched since.
    pub stalled: FxHashSet<Request>,
}

pub struct RequestRecord {
    id: Request,
    pub state: State,
    is_under_way: bool,
    pub kind: RequestKind,
    /// The caller's number for the object whose error handler answers for this request.
    pub owner: u32,
    pub awaited_by: Option<Request>,
    /// A receive's has its wildcards until it matches, and then is the message's.
    pub envelope: Envelope,
    /// The buffer, of a send too.
    pub sink: Sink,
    /// The length of the message.
    pub len: usize,
    /// Bytes still to move.
    pub remaining: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    Free,
    Pending,
    /// Pending, and nobody will ask for the outcome.
    Abandoned,
    Complete,
}

pub enum RequestKind {
    Receive,
    Send(SendMode),
    /// Waits for a notice on a board, or for room there.
    Board,
    /// Waits for the layer above to signal it.
    Event,
    /// Collects a fragmented message that no receive has matched.
    Unexpected(Vec<u8>),
    /// A message that a matched probe has set aside.
    Message(Body),
    Task(Task),
    Generalized(std::sync::Arc<dyn Generalized>),
    Persistent(Persistent),
    /// Ended with nothing to report.
    Done,
    /// Ended with this outcome.
    Finished(Box<Status>),
}

#[derive(Clone, Copy, PartialEq)]
pub enum SendMode {
    Standard,
    /// The peer is probably busy sending too, so it gains nothing from early fragments.
    Exchange,
    /// Completes only once a receive has matched it.
    Synchronous,
    /// A standard send that flow control has turned into a rendezvous.
    Throttled,
    /// The receiver has been asked to give the message up.
    Cancelling,
}

impl Request {
    /// An operation that completed as it started, and needs no record.
    pub const DONE: Self = Self(NonZeroU32::new(GENERATION).unwrap());

    pub fn to_bits(self) -> u32 {
        self.0.get()
    }

    pub fn from_bits(bits: u32) -> Self {
        // Zero becomes another number with index 0, which no look-up finds.
        Self(NonZeroU32::new(bits).unwrap_or(NonZeroU32::new(2 * GENERATION).unwrap()))
    }

    pub fn lane(self) -> usize {
        (self.0.get() >> INDEX_BITS) as usize % (1 << LANE_BITS)
    }

    pub(crate) fn word(self) -> u64 {
        self.0.get().into()
    }

    fn index(self) -> usize {
        self.0.get() as usize % (1 << INDEX_BITS)
    }
}

impl RequestTable {
    pub fn new(lane: usize) -> Self {
        let lane = lane as u32;
        let mut requests = Self {
            requests: Vec::new(),
            free: Vec::new(),
            quarantined: VecDeque::new(),
            lane,
            woken: VecDeque::new(),
            completed: 0,
            sending: 0,
            under_way: 0,
            stalled: FxHashSet::default(),
        };
        // The first record is that of `Request::DONE`: complete for ever, and found by no look-up.
        requests.grow();
        let done = &mut requests.requests[0];
        (done.id, done.state, done.kind) = (Request(NonZeroU32::MAX), State::Complete, RequestKind::Done);
        requests
    }

    #[inline]
    pub fn check_room(&self) -> Result<()> {
        ensure!(
            !self.free.is_empty() || self.requests.len() < USER_LIMIT + QUARANTINE,
            NoMem,
            "{USER_LIMIT} requests are outstanding"
        );
        Ok(())
    }

    /// Returns a pending record whose kind is `Receive`.
    #[inline(always)]
    pub fn allocate(&mut self, owner: u32) -> (Request, &mut RequestRecord) {
        let index = self.free.pop().unwrap_or_else(|| self.grow());
        let record = &mut self.requests[index as usize];
        (record.state, record.owner, record.awaited_by) = (State::Pending, owner, None);
        (record.id, record)
    }

    /// Checks a request that comes from the user or from the wire.
    pub fn find(&mut self, request: Request) -> Option<&mut RequestRecord> {
        self.requests.get_mut(request.index()).filter(|record| record.id == request && record.state != State::Free)
    }

    pub fn complete(&mut self, request: Request) {
        self.completed = self.completed.wrapping_add(1);
        let record = &mut self.requests[request.index()];
        self.sending -= usize::from(matches!(record.kind, RequestKind::Send { .. }));
        if let Some(task) = record.awaited_by {
            std::hint::cold_path();
            self.woken.push_back(task);
        }
        if std::mem::replace(&mut record.state, State::Complete) == State::Abandoned {
            self.discard(request);
        }
    }

    /// Completes a request with an outcome other than a delivered message.
    pub fn finish(&mut self, request: Request, status: Status) {
        let ended = if status.is_empty() { RequestKind::Done } else { RequestKind::Finished(Box::new(status)) };
        let kind = std::mem::replace(&mut self[request].kind, ended);
        self.sending -= usize::from(matches!(kind, RequestKind::Send { .. }));
        self.set_under_way(request, false);
        self.complete(request);
    }

    /// Counts `len` more bytes as moved.
    pub fn advance(&mut self, request: Request, len: usize) {
        let record = &mut self[request];
        record.remaining -= len;
        if record.remaining == 0 {
            self.set_under_way(request, false);
            self.complete(request);
        }
    }

    /// Marks a task, or a receive whose data has begun to come. [`Self::finish`] and [`Self::advance`] unmark it.
    pub fn set_under_way(&mut self, request: Request, is_under_way: bool) {
        let was_under_way = std::mem::replace(&mut self[request].is_under_way, is_under_way);
        self.under_way = self.under_way + usize::from(is_under_way) - usize::from(was_under_way);
    }

    pub fn any_under_way(&self) -> bool {
        self.under_way > 0
    }

    /// The record of a request that may have completed, or been freed, since it was noted down.
    pub fn find_pending(&mut self, request: Request) -> Option<&mut RequestRecord> {
        self.find(request).filter(|record| record.state != State::Complete)
    }

    /// Whether this is a pending request of this lane that is not persistent. In checked mode it may be stalled.
    #[inline(always)]
    pub fn is_plainly_pending(&self, request: Request) -> bool {
        self.requests.get(request.index()).is_some_and(|record| {
            record.id == request && record.state == State::Pending && !matches!(record.kind, RequestKind::Persistent(_))
        })
    }

    /// Whether this is still a send to `peer` that waits only because of flow control.
    pub fn is_throttled(&mut self, send: Request, peer: Peer) -> bool {
        let is_it = |record: &mut RequestRecord| {
            matches!(record.kind, RequestKind::Send(SendMode::Throttled)) && record.envelope.key.peer == peer
        };
        self.find_pending(send).is_some_and(is_it)
    }

    /// Frees the record. Drop the kind that it had outside the lock, if that may run the user's code.
    #[inline(always)]
    pub fn release(&mut self, request: Request) -> RequestKind {
        self.release_receive(request);
        std::mem::replace(&mut self[request].kind, RequestKind::Receive)
    }

    /// The same for a record whose kind is `Receive` already.
    #[inline(always)]
    pub fn release_receive(&mut self, request: Request) {
        let next = if request.to_bits() <= ID_MASK - GENERATION {
            self.free.push(request.index() as u32);
            Request(request.0.saturating_add(GENERATION))
        } else {
            self.rest(request)
        };
        let record = &mut self[request];
        record.id = next;
        record.state = State::Free;
        if record.sink.buffer.contiguous().is_none() {
            record.sink.buffer = Buffer::EMPTY;
        }
    }

    pub fn owners(&self) -> impl Iterator<Item = u32> {
        self.requests.iter().map(|record| if record.state == State::Free { 0 } else { record.owner })
    }

    pub fn is_stalled(&self, request: Request) -> bool {
        !self.stalled.is_empty() && {
            std::hint::cold_path();
            let record = &self[request];
            self.stalled.contains(&request) && record.state == State::Pending && record.envelope.key.peer == ANY_PEER
        }
    }

    pub fn pending(&self) -> impl Iterator<Item = (Request, &RequestRecord)> {
        self.requests
            .iter()
            .filter(|record| matches!(record.state, State::Pending | State::Abandoned))
            .map(|record| (record.id, record))
    }

    #[cold]
    fn discard(&mut self, request: Request) {
        self.release(request);
    }

    /// Trades a record for the one that has been longest in quarantine, and returns its first generation.
    #[cold]
    #[inline(never)]
    fn rest(&mut self, last: Request) -> Request {
        self.quarantined.push_back(last.index() as u32);
        if self.quarantined.len() > QUARANTINE {
            self.free.extend(self.quarantined.pop_front());
        }
        Request::from_bits(last.to_bits() % GENERATION)
    }

    #[cold]
    fn grow(&mut self) -> u32 {
        let index = self.requests.len() as u32;
        assert!(index < 1 << INDEX_BITS, "the table of requests is full");
        self.requests.push(RequestRecord {
            id: Request::from_bits(self.lane << INDEX_BITS | index),
            state: State::Free,
            is_under_way: false,
            kind: RequestKind::Receive,
            owner: 0,
            awaited_by: None,
            envelope: Envelope { key: Key { context: 0, peer: ANY_PEER, tag: 0 }, source: 0 },
            sink: Sink::default(),
            len: 0,
            remaining: 0,
        });
        index
    }
}

impl Cancellable for Request {
    fn request(&self) -> Option<u64> {
        Some(self.word())
    }
}

#[cold]
pub fn no_such_request(request: Request) -> Error {
    error!(Request, "{:#x} is not a request, or one that has been freed", request.to_bits())
}

impl Index<Request> for RequestTable {
    type Output = RequestRecord;

    fn index(&self, request: Request) -> &RequestRecord {
        &self.requests[request.index()]
    }
}

impl IndexMut<Request> for RequestTable {
    fn index_mut(&mut self, request: Request) -> &mut RequestRecord {
        &mut self.requests[request.index()]
    }
}
