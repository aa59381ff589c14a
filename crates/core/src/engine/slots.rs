//! The table of a lane's requests.

use std::collections::VecDeque;
use std::num::NonZeroU32;
use std::ops::{Index, IndexMut};

use ferry_transport::Peer;
use rustc_hash::FxHashSet;

use super::inbox::Body;
use super::queue::Cancellable;
use super::sink::Sink;
use super::wire::{ANY_PEER, Envelope, Key};
use crate::datatype::Buffer;
use crate::process::Task;
use crate::request::{Generalized, Persistent};
use crate::{Error, Result, Status, ensure, error};

const INDEX_BITS: u32 = 22;
const LANE_BITS: u32 = ferry_transport::shm::LANES.ilog2();
const GENERATION: u32 = 1 << (INDEX_BITS + LANE_BITS);
const ID_MASK: u32 = (1 << 30) - 1;
/// The most requests that the user may hold; the rest of the table is for the engine's own.
const USER_LIMIT: usize = 4_000_000;
/// A slot that has been through its 64 generations waits behind this many others, so that a stale request stays stale.
const RESTING: usize = 1024;

/// An operation under way: 30 bits of generation, lane and slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Request(NonZeroU32);

pub struct Slots {
    slots: Vec<Slot>,
    free: Vec<u32>,
    resting: VecDeque<u32>,
    lane: u32,
    /// Tasks to poll, since a request that they await has completed.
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

pub struct Slot {
    id: Request,
    pub state: State,
    is_under_way: bool,
    pub role: Role,
    /// What the bindings know the request's communicator, window or file by.
    pub owner: u32,
    pub awaited_by: Option<Request>,
    /// A receive's is its pattern until it matches.
    pub envelope: Envelope,
    /// For a send, just its buffer.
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

pub enum Role {
    Receive,
    Send(Manner),
    /// Collects a pushed message that no receive has matched.
    Early(Vec<u8>),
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
pub enum Manner {
    Plain,
    /// The peer is probably busy sending too, so it gains nothing from early pieces.
    Crossing,
    /// Completes only once a receive has matched it.
    Synchronous,
    /// A plain send that flow control has turned into a rendezvous.
    Held,
    /// The receiver has been asked to give the message up.
    Retracted,
}

impl Request {
    /// An operation that completed as it started, and needs no slot.
    pub const DONE: Self = Self(NonZeroU32::new(GENERATION).unwrap());

    #[inline(always)]
    pub fn to_bits(self) -> u32 {
        self.0.get()
    }

    #[inline(always)]
    pub fn from_bits(bits: u32) -> Self {
        // No slot has index 0, so a look-up refuses the stand-in.
        Self(NonZeroU32::new(bits).unwrap_or(NonZeroU32::new(2 * GENERATION).unwrap()))
    }

    #[inline(always)]
    pub fn lane(self) -> usize {
        (self.0.get() >> INDEX_BITS) as usize % (1 << LANE_BITS)
    }

    #[inline(always)]
    pub(crate) fn word(self) -> u64 {
        self.0.get().into()
    }

    #[inline(always)]
    fn index(self) -> usize {
        self.0.get() as usize % (1 << INDEX_BITS)
    }
}

impl Slots {
    pub fn new(lane: usize) -> Self {
        let lane = lane as u32;
        let mut slots = Self {
            slots: Vec::new(),
            free: Vec::new(),
            resting: VecDeque::new(),
            lane,
            woken: VecDeque::new(),
            completed: 0,
            sending: 0,
            under_way: 0,
            stalled: FxHashSet::default(),
        };
        // The first slot is that of `Request::DONE`: complete for ever, and found by no look-up.
        slots.grow();
        let done = &mut slots.slots[0];
        (done.id, done.state, done.role) = (Request(NonZeroU32::MAX), State::Complete, Role::Done);
        slots
    }

    #[inline(always)]
    pub fn check_room(&self) -> Result<()> {
        ensure!(
            self.slots.len() < USER_LIMIT + RESTING || !self.free.is_empty(),
            NoMem,
            "{USER_LIMIT} requests are outstanding"
        );
        Ok(())
    }

    /// Returns a pending slot whose role is `Receive`.
    #[inline(always)]
    pub fn allocate(&mut self, owner: u32) -> (Request, &mut Slot) {
        let index = self.free.pop().unwrap_or_else(|| self.grow());
        let slot = &mut self.slots[index as usize];
        (slot.state, slot.owner, slot.awaited_by) = (State::Pending, owner, None);
        (slot.id, slot)
    }

    /// Checks a request that comes from the user or from the wire.
    #[inline(always)]
    pub fn find(&mut self, request: Request) -> Option<&mut Slot> {
        self.slots.get_mut(request.index()).filter(|slot| slot.id == request && slot.state != State::Free)
    }

    #[inline(always)]
    pub fn complete(&mut self, request: Request) {
        self.completed = self.completed.wrapping_add(1);
        let slot = &mut self.slots[request.index()];
        self.sending -= usize::from(matches!(slot.role, Role::Send { .. }));
        if let Some(task) = slot.awaited_by {
            std::hint::cold_path();
            self.woken.push_back(task);
        }
        if std::mem::replace(&mut slot.state, State::Complete) == State::Abandoned {
            self.discard(request);
        }
    }

    /// Completes a request with an outcome other than a delivered message.
    pub fn finish(&mut self, request: Request, status: Status) {
        let ended = if status.is_empty() { Role::Done } else { Role::Finished(Box::new(status)) };
        let role = std::mem::replace(&mut self[request].role, ended);
        self.sending -= usize::from(matches!(role, Role::Send { .. }));
        self.set_under_way(request, false);
        self.complete(request);
    }

    /// Counts `len` more bytes as moved.
    #[inline]
    pub fn advance(&mut self, request: Request, len: usize) {
        let slot = &mut self[request];
        slot.remaining -= len;
        if slot.remaining == 0 {
            self.set_under_way(request, false);
            self.complete(request);
        }
    }

    /// Marks a task, or a receive whose data has begun to come. [`Self::finish`] and [`Self::advance`] unmark it.
    #[inline]
    pub fn set_under_way(&mut self, request: Request, is_under_way: bool) {
        let was_under_way = std::mem::replace(&mut self[request].is_under_way, is_under_way);
        self.under_way = self.under_way + usize::from(is_under_way) - usize::from(was_under_way);
    }

    pub fn any_under_way(&self) -> bool {
        self.under_way > 0
    }

    /// The slot of a request that may have completed, or been freed, since it was noted down.
    pub fn find_pending(&mut self, request: Request) -> Option<&mut Slot> {
        self.find(request).filter(|slot| slot.state != State::Complete)
    }

    /// Whether this is still a send to `peer` that waits only because of flow control.
    pub fn is_held(&mut self, send: Request, peer: Peer) -> bool {
        let is_it = |slot: &mut Slot| matches!(slot.role, Role::Send(Manner::Held)) && slot.envelope.key.peer == peer;
        self.find_pending(send).is_some_and(is_it)
    }

    /// Frees the slot. Drop the role that it had outside the lock, if that may run the user's code.
    #[inline(always)]
    pub fn release(&mut self, request: Request) -> Role {
        self.release_receive(request);
        std::mem::replace(&mut self[request].role, Role::Receive)
    }

    /// The same for a slot whose role is `Receive` already.
    #[inline(always)]
    pub fn release_receive(&mut self, request: Request) {
        let next = if request.to_bits() <= ID_MASK - GENERATION {
            self.free.push(request.index() as u32);
            Request(request.0.saturating_add(GENERATION))
        } else {
            self.rest(request)
        };
        let slot = &mut self[request];
        slot.id = next;
        slot.state = State::Free;
        if slot.sink.buffer.contiguous().is_none() {
            slot.sink.buffer = Buffer::EMPTY;
        }
    }

    pub fn owners(&self) -> impl Iterator<Item = u32> {
        self.slots.iter().map(|slot| if slot.state == State::Free { 0 } else { slot.owner })
    }

    #[inline(always)]
    pub fn is_stalled(&self, request: Request) -> bool {
        !self.stalled.is_empty() && {
            std::hint::cold_path();
            let slot = &self[request];
            self.stalled.contains(&request) && slot.state == State::Pending && slot.envelope.key.peer == ANY_PEER
        }
    }

    pub fn pending(&self) -> impl Iterator<Item = (Request, &Slot)> {
        self.slots
            .iter()
            .filter(|slot| matches!(slot.state, State::Pending | State::Abandoned))
            .map(|slot| (slot.id, slot))
    }

    #[cold]
    fn discard(&mut self, request: Request) {
        self.release(request);
    }

    /// Trades a slot for the one that has rested longest, and returns its first generation.
    #[cold]
    #[inline(never)]
    fn rest(&mut self, last: Request) -> Request {
        self.resting.push_back(last.index() as u32);
        if self.resting.len() > RESTING {
            self.free.extend(self.resting.pop_front());
        }
        Request::from_bits(last.to_bits() % GENERATION)
    }

    #[cold]
    fn grow(&mut self) -> u32 {
        let index = self.slots.len() as u32;
        assert!(index < 1 << INDEX_BITS, "the table of requests is full");
        self.slots.push(Slot {
            id: Request::from_bits(self.lane << INDEX_BITS | index),
            state: State::Free,
            is_under_way: false,
            role: Role::Receive,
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

impl Index<Request> for Slots {
    type Output = Slot;

    #[inline(always)]
    fn index(&self, request: Request) -> &Slot {
        &self.slots[request.index()]
    }
}

impl IndexMut<Request> for Slots {
    #[inline(always)]
    fn index_mut(&mut self, request: Request) -> &mut Slot {
        &mut self.slots[request.index()]
    }
}
