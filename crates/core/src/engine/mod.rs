//! Messages over frames: matching, the protocols, and the requests that track them.
//!
//! An engine never blocks and runs none of the user's code. A process has one for each lane.

mod flow_control;
mod frames;
mod inbox;
mod links;
mod outbox;
mod pace;
mod queue;
mod remote;
mod routes;
mod ruins;
mod shortcut;
mod sink;
mod slots;
#[cfg(test)]
mod tests;
mod transfer;
mod wire;

use ferry_params::Params;
use ferry_transport::Peer;
use ferry_transport::shm::Ticket;

use self::inbox::{Body, Inbox};
use self::links::LONGEST_PUSHED;
pub use self::links::Links;
use self::outbox::{Outbox, Parcel};
use self::pace::Pace;
use self::routes::Routes;
pub use self::sink::Sink;
pub use self::slots::{Manner, Request, Role, Slot, Slots, State, no_such_request};
use self::transfer::Share;
use self::wire::Kind;
pub use self::wire::{ANY_PEER, Envelope, Key};
use crate::datatype::Buffer;
use crate::{Result, Status, error};

/// Fruitless polls after which a receiver stops counting on its senders.
const PATIENCE: u32 = 2048;

pub struct Engine {
    pub links: Links,
    pub inbox: Inbox,
    outbox: Outbox,
    /// Shares that senders have been asked for, and may not have started on.
    delegated: Vec<(Ticket, Share)>,
    /// `None` if kernel copies are not to be used.
    single_copy_min: Option<usize>,
    routes: Routes,
    pace: Pace,
    sends_started: u64,
    /// How many deaths and revocations the pending requests have been checked against.
    swept: usize,
    /// The requests started since the last such check, if there has been one.
    unswept: Vec<Request>,
    /// Polls since anything last moved.
    pub idle_polls: u32,
    /// What the latest probe looked for.
    pub sought: Option<Key>,
}

/// A message that has been received, or found by a probe.
#[derive(Clone, Copy)]
pub struct Delivery {
    pub source: u32,
    pub tag: i32,
    /// As sent, which may be more than the buffer holds.
    pub len: usize,
}

impl Engine {
    pub fn new(lane: usize, links: Links, params: &Params) -> Self {
        Self {
            links,
            inbox: Inbox::new(lane, params.unexpected_limit),
            outbox: Outbox::default(),
            delegated: Vec::new(),
            single_copy_min: params.single_copy.then_some(params.single_copy_min),
            routes: Routes::default(),
            pace: Pace::default(),
            sends_started: 0,
            swept: 0,
            unswept: Vec::new(),
            idle_polls: 0,
            sought: None,
        }
    }

    #[inline(always)]
    pub fn slots(&mut self) -> &mut Slots {
        &mut self.inbox.slots
    }

    /// Sends a message to several peers on this host at once, in place of the envelope's. Returns how many of the first
    /// have got it.
    pub fn multicast(&mut self, peers: &[Peer], envelope: Envelope, buffer: &Buffer) -> usize {
        let is_clear = peers.iter().all(|&peer| !self.outbox.holds_for(peer)) && self.inbox.holds.allows(buffer.len());
        let Some(shm) = self.links.shm.as_mut().filter(|_| is_clear) else { return 0 };
        let sent =
            shm.multicast(peers, envelope.header(Kind::Whole), buffer.len(), |room| buffer.pack_for_peer(0, room));
        self.links.frames.sent_on_host += sent as u64;
        sent
    }

    pub fn send(&mut self, envelope: Envelope, buffer: &Buffer, manner: Manner, owner: u32) -> Request {
        if !self.inbox.holds.allows(buffer.len().min(LONGEST_PUSHED)) {
            self.poll();
        }
        let manner = match manner {
            Manner::Plain if !self.inbox.posted.is_empty() => Manner::Crossing,
            manner => manner,
        };
        let (send, slot) = self.inbox.slots.allocate(owner);
        (slot.role, slot.envelope, slot.sink) = (Role::Send(manner), envelope, buffer.clone().into());
        (slot.len, slot.remaining) = (buffer.len(), buffer.len());
        self.inbox.slots.sending += 1;
        self.sends_started += 1;
        self.post(Parcel::Message(send));
        self.note_start(send);
        send
    }

    #[inline(always)]
    pub fn receive(&mut self, key: Key, sink: Sink, owner: u32) -> Request {
        let (receive, slot) = self.inbox.slots.allocate(owner);
        (slot.envelope.key, slot.sink) = (key, sink);
        match self.inbox.unexpected.find_message(key) {
            None => self.inbox.posted.push(key, receive),
            Some(position) => self.receive_unexpected(receive, position),
        }
        self.note_start(receive);
        receive
    }

    #[inline]
    pub fn probe(&mut self, key: Key) -> Option<Delivery> {
        self.sought = Some(key);
        let position = self.inbox.unexpected.find_message(key)?;
        let (key, arrival) = self.inbox.unexpected.get(position);
        Some(Delivery { source: arrival.source, tag: key.tag, len: arrival.len })
    }

    /// Takes a message out of matching, for [`Self::receive_set_aside`].
    #[inline(always)]
    pub fn set_aside(&mut self, key: Key, owner: u32) -> Option<(Request, Delivery)> {
        self.sought = Some(key);
        let position = self.inbox.unexpected.find_message(key)?;
        let (envelope, len, body) = self.withdraw(position);
        Some(self.hold_aside(envelope, len, body, owner))
    }

    /// Turns the message into a receive.
    #[inline(always)]
    pub fn receive_set_aside(&mut self, message: Request, sink: Sink) -> Result<()> {
        let slot = self.inbox.slots.find(message).filter(|slot| matches!(slot.role, Role::Message(_)));
        let slot = slot.ok_or_else(|| error!(Request, "the message is not one that a matched probe has set aside"))?;
        slot.sink = sink;
        let (envelope, len) = (slot.envelope, slot.len);
        if let Role::Message(body) = std::mem::replace(&mut slot.role, Role::Receive) {
            self.deliver(message, envelope, len, body);
        }
        self.note_start(message);
        Ok(())
    }

    /// Cancels a pending send or receive, unless it has matched.
    pub fn cancel(&mut self, request: Request) {
        if self.take_back(request) {
            return self.inbox.slots.finish(request, Status::CANCELLED);
        }
        self.retract(request, None);
        // A send to this very process is settled on the spot.
        while self.links.has_loopback() && self.poll() {}
    }

    /// Asks the receivers to give up those sends to these peers that nothing has matched. The outbox is empty.
    pub fn retract_sends(&mut self, to: impl Fn(Peer) -> bool) {
        self.pending_messages(|key| to(key.peer)).into_iter().for_each(|request| self.retract(request, None));
    }

    /// Like [`Self::poll`], but one peer that keeps this rank busy cannot keep the others' frames waiting.
    pub fn poll_thoroughly(&mut self) -> bool {
        self.inbox.takes_all = true;
        let moved = self.poll();
        self.inbox.takes_all = false;
        moved
    }

    /// Moves whatever can move, and says whether anything did.
    #[inline(always)]
    pub fn poll(&mut self) -> bool {
        self.inbox.completed_before = self.inbox.slots.completed;
        let mut moved = self.links.poll(&mut self.inbox);
        self.inbox.holds.note_poll();
        if !self.inbox.chores.is_empty() {
            self.do_chores();
        }
        if !self.outbox.is_empty() {
            moved |= self.outbox.flush(&mut self.links, &mut self.inbox);
        }
        if moved && self.routes.is_timing() {
            self.routes.observe(&mut self.inbox.slots);
        }
        self.idle_polls = if moved { 0 } else { self.idle_polls.wrapping_add(1) };
        moved || (!self.delegated.is_empty() && self.idle_polls > PATIENCE && self.take_over())
    }

    /// Whether the one receive that is posted waits for a rank that has a processor at this moment.
    #[inline]
    pub fn awaits_running_rank(&mut self) -> bool {
        self.inbox
            .posted
            .only_key()
            .and_then(|key| self.links.on_host(key.peer))
            .is_some_and(|link| link.peer_is_running())
    }

    /// Does what would otherwise be left to peers, before the thread gives up its processor.
    #[inline]
    pub fn lose_patience(&mut self) -> bool {
        !self.delegated.is_empty() && self.take_over()
    }

    /// Whether anything waits for room, such as the answer to a synchronous send.
    #[inline(always)]
    pub fn has_backlog(&self) -> bool {
        !self.outbox.is_empty()
    }

    /// Counts the sends that have needed a request.
    pub fn sends_started(&self) -> u64 {
        self.sends_started
    }

    /// Whether all has left this process that can leave before a receive matches it.
    pub fn is_flushed(&self) -> bool {
        self.outbox.is_empty() && !self.links.has_unsent()
    }

    /// Whether all that this process has sent has left it.
    pub fn is_drained(&self) -> bool {
        self.inbox.slots.sending == 0 && self.is_flushed()
    }

    /// The sends and receives with such a key that have yet to complete. This walks the whole table.
    pub fn pending_messages(&self, wanted: impl Fn(Key) -> bool) -> Vec<Request> {
        let is_wanted = |slot: &Slot| matches!(slot.role, Role::Send(_) | Role::Receive) && wanted(slot.envelope.key);
        self.inbox.slots.pending().filter(|(_, slot)| is_wanted(slot)).map(|(request, _)| request).collect()
    }

    /// Whether a peer could come to wait for this engine to be polled.
    pub fn is_needed(&self) -> bool {
        !self.is_drained() || !self.inbox.posted.is_empty() || self.inbox.slots.any_under_way()
    }

    /// Takes back a receive that has not matched, or a send of which nothing has left.
    fn take_back(&mut self, request: Request) -> bool {
        let slot = &self.inbox.slots[request];
        let (peer, posted) = (slot.envelope.key.peer, &mut self.inbox.posted);
        match slot.role {
            Role::Send(_) => self.outbox.recall(peer, request),
            _ => posted.find_request(peer, request.word()).map(|position| posted.remove(position)).is_some(),
        }
    }

    /// If this is a send, asks its receiver, once, to give it up unless it has matched.
    fn retract(&mut self, request: Request, revoked_context: Option<u64>) {
        let slot = &mut self.inbox.slots[request];
        if let Role::Send(manner) = &mut slot.role
            && std::mem::replace(manner, Manner::Retracted) != Manner::Retracted
        {
            let peer = slot.envelope.key.peer;
            self.tell(peer, Kind::Retract.header(request.word(), revoked_context.unwrap_or(0)));
        }
    }

    #[inline(always)]
    fn withdraw(&mut self, position: usize) -> (Envelope, usize, Body) {
        let message = self.inbox.withdraw(position);
        self.review_holds();
        message
    }

    #[inline(always)]
    fn hold_aside(&mut self, envelope: Envelope, len: usize, body: Body, owner: u32) -> (Request, Delivery) {
        let (message, slot) = self.inbox.slots.allocate(owner);
        (slot.role, slot.envelope, slot.len) = (Role::Message(body), envelope, len);
        (message, slot.delivery())
    }

    #[inline(never)]
    fn receive_unexpected(&mut self, receive: Request, position: usize) {
        let (envelope, len, body) = self.withdraw(position);
        self.deliver(receive, envelope, len, body);
    }

    #[inline(always)]
    fn deliver(&mut self, receive: Request, envelope: Envelope, len: usize, body: Body) {
        self.inbox.deliver(receive, envelope, len, body);
        if !self.inbox.chores.is_empty() {
            self.do_chores();
        }
    }

    fn post(&mut self, parcel: Parcel) {
        self.outbox.post(parcel, &mut self.links, &mut self.inbox);
    }
}

impl Delivery {
    #[inline(always)]
    fn new(envelope: Envelope, len: usize) -> Self {
        Self { source: envelope.source, tag: envelope.key.tag, len }
    }
}

impl Slot {
    #[inline(always)]
    pub fn delivery(&self) -> Delivery {
        Delivery::new(self.envelope, self.len)
    }
}
