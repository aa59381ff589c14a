//! A lane: matching queues, protocols and a request table, over one set of channels.
//!
//! A lane never blocks and runs none of the user's code. An engine has one, or several so that threads need not share.

mod copy_method;
mod failures;
mod fast_path;
mod flow_control;
mod frame_counts;
mod freshness;
mod gpu;
mod inbox;
mod mapped;
mod match_queue;
mod notices;
mod outbox;
mod rdma;
mod rendezvous;
mod request_table;
mod sink;
mod staging;
#[cfg(test)]
mod tests;
mod transports;
mod wire;

use std::time::Instant;

use ferry_datatype::Buffer;
use ferry_error::{Result, error};
use ferry_params::Params;
use ferry_transport::shm::{Shm, Ticket};
use ferry_transport::{Boards, Peer};

use self::copy_method::CopyTuner;
pub use self::failures::{Lifetime, Members};
pub use self::frame_counts::FrameCount;
use self::inbox::{Body, Inbox};
use self::mapped::OfferBackoff;
pub use self::mapped::SHORTEST_SHARED_COPY;
use self::notices::Notices;
pub use self::notices::{Reservation, Sighting};
use self::outbox::{Outbox, QueuedSend};
use self::rendezvous::Part;
pub use self::request_table::{Request, RequestKind, RequestRecord, RequestTable, SendMode, State, no_such_request};
pub use self::sink::Sink;
pub use self::staging::LONGEST_EAGER_FROM_GPU;
use self::transports::LONGEST_FRAGMENTED;
pub use self::transports::{SHORT, Transports};
use self::wire::FrameKind;
pub use self::wire::HeapCopy;
use crate::{Delivery, Envelope, Key, Message, Receipt, Status};

/// After this many fruitless polls a receiver copies the parts that it has asked its senders for.
const POLLS_BEFORE_TAKE_OVER: u32 = 2048;

pub struct Lane {
    pub transports: Transports,
    pub inbox: Inbox,
    outbox: Outbox,
    notices: Notices,
    /// Parts that senders have been asked for, and may not have started on.
    delegated: Vec<(Ticket, Part)>,
    /// When none of their senders was last found running.
    no_sender_ran: Option<Instant>,
    /// `None` if single copies (CMA) are not to be used.
    single_copy_min: Option<usize>,
    copy_tuner: CopyTuner,
    offer_backoff: OfferBackoff,
    /// Counts the sends that have needed a request.
    pub sends_started: u64,
    /// How many deaths and revocations the pending requests have been checked against.
    swept: usize,
    /// The requests started since the last such check, if there has been one.
    unswept: Vec<Request>,
    /// Polls since anything last moved.
    pub idle_polls: u32,
    /// What the latest probe looked for.
    pub probed: Option<Key>,
}

impl Lane {
    pub fn new(number: usize, mut transports: Transports, boards: Option<Box<dyn Boards>>, params: &Params) -> Self {
        (transports.gpu_ipc, transports.gpu_ipc_cache) = (params.gpu_ipc, params.gpu_ipc_cache);
        Self {
            transports,
            inbox: Inbox::new(number, params.unexpected_limit),
            outbox: Outbox::default(),
            notices: Notices::new(boards),
            delegated: Vec::new(),
            no_sender_ran: None,
            single_copy_min: params.single_copy.then_some(params.single_copy_min),
            copy_tuner: CopyTuner::default(),
            offer_backoff: OfferBackoff::default(),
            sends_started: 0,
            swept: 0,
            unswept: Vec::new(),
            idle_polls: 0,
            probed: None,
        }
    }

    pub fn requests(&mut self) -> &mut RequestTable {
        &mut self.inbox.requests
    }

    pub fn send(&mut self, envelope: Envelope, buffer: &Buffer, mode: SendMode, owner: u32) -> Request {
        if mode != SendMode::Synchronous && buffer.contiguous().is_none() && self.pack_inline(envelope, buffer, SHORT) {
            return Request::DONE;
        }
        // A poll takes only so many answers, so the more sends await one, the sooner the next poll is due.
        if !self.inbox.throttles.allows(buffer.len().min(LONGEST_FRAGMENTED) + 64 * self.inbox.requests.sending) {
            self.poll();
        }
        let mode = match mode {
            SendMode::Standard if !self.inbox.posted.is_empty() => SendMode::Exchange,
            mode => mode,
        };
        let (send, record) = self.inbox.requests.allocate(owner);
        (record.kind, record.envelope, record.sink) = (RequestKind::Send(mode), envelope, buffer.clone().into());
        (record.len, record.remaining) = (buffer.len(), buffer.len());
        self.inbox.requests.sending += 1;
        self.sends_started += 1;
        self.post(QueuedSend::Message(send));
        self.note_start(send);
        send
    }

    #[inline(always)]
    pub fn receive(&mut self, key: Key, sink: Sink, owner: u32) -> Request {
        let (receive, record) = self.inbox.requests.allocate(owner);
        (record.envelope.key, record.sink) = (key, sink);
        match self.inbox.unexpected.find_message(key) {
            None => self.inbox.posted.push(key, receive),
            Some(position) => self.receive_unexpected(receive, position),
        }
        self.note_start(receive);
        receive
    }

    #[inline]
    pub fn probe(&mut self, key: Key) -> Option<Delivery> {
        self.probed = Some(key);
        let position = self.inbox.unexpected.find_message(key)?;
        let (key, message) = self.inbox.unexpected.get(position);
        Some(Delivery { source: message.source, tag: key.tag, len: message.len })
    }

    /// Takes a message out of matching, for [`Self::receive_matched`].
    #[inline(always)]
    pub fn matched_probe(&mut self, key: Key, owner: u32) -> Option<(Message, Delivery)> {
        self.probed = Some(key);
        let position = self.inbox.unexpected.find_message(key)?;
        let (envelope, len, body) = self.withdraw(position);
        Some(self.keep_matched(envelope, len, body, owner))
    }

    /// Turns the message into a receive.
    pub fn receive_matched(&mut self, message: Request, sink: Sink) -> Result<()> {
        let record = self.inbox.requests.find(message).filter(|record| matches!(record.kind, RequestKind::Message(_)));
        let record =
            record.ok_or_else(|| error!(Request, "the message is not one that a matched probe has set aside"))?;
        record.sink = sink;
        let (envelope, len) = (record.envelope, record.len);
        if let RequestKind::Message(body) = std::mem::replace(&mut record.kind, RequestKind::Receive) {
            self.deliver(message, envelope, len, body);
        }
        self.note_start(message);
        Ok(())
    }

    /// Cancels a pending send or receive, unless it has matched.
    pub fn cancel(&mut self, request: Request) {
        if self.take_back(request) {
            return self.inbox.requests.finish(request, Status::CANCELLED);
        }
        self.request_cancel(request, None);
        // A send to this very process is settled on the spot.
        while self.transports.has_loopback() && self.poll() {}
    }

    /// Asks the receivers to give up those sends to these peers that nothing has matched. The outbox is empty.
    pub fn cancel_sends(&mut self, to: impl Fn(Peer) -> bool) {
        self.pending_messages(|key| to(key.peer)).into_iter().for_each(|request| self.request_cancel(request, None));
    }

    /// Like [`Self::poll`], but one peer that keeps this rank busy cannot keep the others' frames waiting.
    pub fn poll_thoroughly(&mut self) -> bool {
        self.inbox.takes_all = true;
        let moved = self.poll();
        self.inbox.takes_all = false;
        self.transports.shm.iter_mut().for_each(Shm::close_idle_links);
        moved
    }

    /// Moves whatever can move, and says whether anything did.
    #[inline(always)]
    pub fn poll(&mut self) -> bool {
        self.inbox.completed_before = self.inbox.requests.completed;
        let mut moved = self.transports.poll(&mut self.inbox);
        self.inbox.throttles.note_poll();
        while !self.inbox.actions.is_empty() {
            self.run_actions();
        }
        if !self.outbox.is_empty() {
            moved |= self.outbox.flush(&mut self.transports, &mut self.inbox);
        }
        if self.notices.has_waits() {
            moved |= self.poll_notices();
        }
        if moved && self.copy_tuner.is_timing() {
            self.copy_tuner.observe(&mut self.inbox.requests);
        }
        self.idle_polls = if moved { 0 } else { self.idle_polls.wrapping_add(1) };
        moved || (!self.delegated.is_empty() && self.idle_polls > POLLS_BEFORE_TAKE_OVER && self.take_over())
    }

    /// Whether a poll would find nothing to do. This takes a fraction of the time of one.
    #[inline(always)]
    pub fn is_idle(&self) -> bool {
        let Inbox { requests, actions, has_failure_news, .. } = &self.inbox;
        let has_work = !requests.woken.is_empty() | !actions.is_empty() | has_failure_news | self.has_backlog();
        !(has_work | self.notices.has_waits() | !self.delegated.is_empty())
            && self.transports.is_host_only()
            && !self.transports.shm.as_ref().is_some_and(Shm::may_have_frame)
    }

    /// Whether the one thing that is waited for must come from a rank that has a processor at this moment.
    pub fn awaits_running_rank(&self) -> bool {
        let awaited = self.notices.only_awaited().or_else(|| Some(self.inbox.posted.only_key()?.peer));
        awaited.zip(self.transports.shm.as_ref()).is_some_and(|(peer, shm)| shm.is_running(peer))
    }

    /// Asks the ranks of this host that are waited for, for room or for a notice, to wake this one. Says whether the
    /// sleep must be short, since one of them may have missed that.
    pub fn ask_to_be_woken(&mut self) -> bool {
        let ask = |peer| self.transports.shm.as_ref().is_some_and(|shm| shm.ask_for_room(peer));
        self.outbox.peers().fold(false, |is_short, peer| is_short | ask(peer)) | self.notices.before_sleep()
    }

    /// Whether anything waits for room, such as the answer to a synchronous send.
    pub fn has_backlog(&self) -> bool {
        !self.outbox.is_empty()
    }

    /// Whether all has left this process that can leave before a receive matches it.
    pub fn is_flushed(&self) -> bool {
        self.outbox.is_empty() && !self.transports.has_unsent()
    }

    /// Whether all that this process has sent has left it.
    pub fn is_drained(&self) -> bool {
        self.inbox.requests.sending == 0 && self.is_flushed()
    }

    /// The sends and receives with such a key that have yet to complete. This walks the whole table.
    pub fn pending_messages(&self, wanted: impl Fn(Key) -> bool) -> Vec<Request> {
        let is_wanted = |record: &RequestRecord| record.is_message() && wanted(record.envelope.key);
        self.inbox.requests.pending().filter(|(_, record)| is_wanted(record)).map(|(request, _)| request).collect()
    }

    /// Whether a peer could come to wait for this lane to be polled.
    pub fn is_needed(&self) -> bool {
        !self.is_drained()
            || self.transports.wants_polls()
            || !self.inbox.posted.is_empty()
            || self.inbox.requests.any_under_way()
            || !self.inbox.requests.woken.is_empty()
    }

    /// A send that has no message, and completes once `len` bytes have been moved by other means.
    fn start_transfer(&mut self, key: Key, buffer: Buffer, len: usize) -> Request {
        let (request, record) = self.inbox.requests.allocate(0);
        (record.kind, record.envelope) = (RequestKind::Send(SendMode::Standard), Envelope { key, source: 0 });
        (record.sink, record.len, record.remaining) = (buffer.into(), len, len);
        self.inbox.requests.sending += 1;
        request
    }

    /// Takes back a receive that has not matched, or a send of which nothing has left.
    fn take_back(&mut self, request: Request) -> bool {
        let record = &self.inbox.requests[request];
        let (peer, posted) = (record.envelope.key.peer, &mut self.inbox.posted);
        match record.kind {
            RequestKind::Send(_) => self.outbox.recall(peer, request),
            RequestKind::Board => true,
            _ => posted.find_request(peer, request.word()).map(|position| posted.remove(position)).is_some(),
        }
    }

    /// If this is a send, asks its receiver, once, to give it up unless it has matched.
    fn request_cancel(&mut self, request: Request, revoked_context: Option<u64>) {
        let record = &mut self.inbox.requests[request];
        if let RequestKind::Send(mode) = &mut record.kind
            && std::mem::replace(mode, SendMode::Cancelling) != SendMode::Cancelling
        {
            let peer = record.envelope.key.peer;
            self.send_control(peer, FrameKind::Cancel.header(request.word(), revoked_context.unwrap_or(0)));
        }
    }

    #[inline(always)]
    fn withdraw(&mut self, position: usize) -> (Envelope, usize, Body) {
        let message = self.inbox.withdraw(position);
        self.review_throttles();
        message
    }

    #[inline(always)]
    fn keep_matched(&mut self, envelope: Envelope, len: usize, body: Body, owner: u32) -> (Message, Delivery) {
        let (message, record) = self.inbox.requests.allocate(owner);
        (record.kind, record.envelope, record.len) = (RequestKind::Message(body), envelope, len);
        (Message(message), record.delivery())
    }

    #[inline(never)]
    fn receive_unexpected(&mut self, receive: Request, position: usize) {
        let (envelope, len, body) = self.withdraw(position);
        self.deliver(receive, envelope, len, body);
    }

    #[inline(always)]
    fn deliver(&mut self, receive: Request, envelope: Envelope, len: usize, body: Body) {
        self.inbox.deliver(receive, envelope, len, body);
        while !self.inbox.actions.is_empty() {
            self.run_actions();
        }
    }

    fn post(&mut self, send_step: QueuedSend) {
        self.outbox.post(send_step, &mut self.transports, &mut self.inbox);
    }
}

impl RequestRecord {
    pub fn is_message(&self) -> bool {
        matches!(self.kind, RequestKind::Send(_) | RequestKind::Receive | RequestKind::Board)
    }

    pub fn delivery(&self) -> Delivery {
        Delivery::new(self.envelope, self.len)
    }

    /// `receive` is this record's own number.
    pub fn receipt(&self, receive: Request) -> Receipt {
        Receipt { receive, sender: self.envelope.key.peer, delivery: self.delivery(), capacity: self.sink.buffer.len() }
    }

    /// The same, if this is a receive that is complete and needs nothing but its status.
    pub fn plain_receipt(&self, receive: Request) -> Option<Receipt> {
        let has_arrived = self.state == State::Complete && matches!(self.kind, RequestKind::Receive);
        Some(self.receipt(receive)).filter(|receipt| has_arrived && receipt.is_plain())
    }
}
