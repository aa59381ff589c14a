//! The schedule of one collective call: the send, receive and reduce steps that algorithms are written in.
//!
//! Unlike MPICH's and libnbc's, it is no list built beforehand: a step is posted when the algorithm reaches it. Steps
//! return no error. The first error is kept for the end while the algorithm runs on, so that no other rank hangs and no
//! buffer is freed while a peer may still copy into it.

mod copies;
mod mismatch;

use std::future::poll_fn;
use std::mem::ManuallyDrop;
use std::task::{Context, Poll, ready};

use ferry_engine::{Envelope, Key, SendHints, Sink};
use ferry_params::{FastPath, ReductionOrder};
use ferry_transport::NoticeId;
use smallvec::SmallVec;

pub use self::mismatch::LengthRule;
use super::temp::{TempBuffers, store};
use super::{Blocks, CallSignature, Collective, Participants, Subgroup, number_for};
use crate::comm::{Hosts, Sequence, SequenceNumber};
use crate::datatype::Buffer;
use crate::op::Reducer;
use crate::traffic::Traffic;
use crate::{Comm, Error, Request, Result};

/// From one phase's ids of notices to the next's. It is random but for its lowest six bits, which pick the slot.
const PHASE_STEP: u64 = 0xd6e8_feb8_6659_fd9d;

pub struct Schedule<'a> {
    pub comm: &'a Comm,
    pub ranks: Subgroup<'a>,
    pub temp: TempBuffers,
    pub length_rule: LengthRule,
    /// Which hosts and domains the levels follow.
    pub order: ReductionOrder,
    /// Whether empty messages are left out, at both ends, so that a rank with nothing to move need not make the call.
    pub omits_empty: bool,
    /// The length of the latest message that was longer or shorter than its receive buffer.
    sent_len: Option<usize>,
    /// Whether a message has failed to come, or has come from another call, so that its length says nothing.
    is_message_lost: bool,
    /// How many algorithms of this call have used boards.
    board_phases: u16,
    number: SequenceNumber,
    signature: CallSignature,
    /// How often a receive polls for its message before it is posted to the matching queue.
    pub spins: u32,
    /// Whether the call has its thread to itself until it ends.
    pub is_blocking: bool,
    /// The posted steps that are not complete, each receive with its source.
    pending: SmallVec<[(Request, u32); 8]>,
    error: Option<Error>,
}

impl<'a> Schedule<'a> {
    /// Runs an algorithm to its end on the caller's stack.
    #[inline(never)]
    pub fn run(
        comm: &'a Comm,
        signature: CallSignature,
        participants: Participants,
        algorithm: impl AsyncFnOnce(&mut Self),
    ) -> Result<()> {
        let number = number_for(comm, signature, participants, Sequence::Blocking);
        let mut sched = Self::new(comm, number, signature, participants, true);
        comm.engine().block_on(comm.lane(), algorithm(&mut sched));
        comm.engine().be_fair(comm.lane());
        sched.error.take().map_or(Ok(()), Err)
    }

    /// Runs a collective within a task. Dropping the future halfway leaks the temporary buffers, which posted steps
    /// may still use.
    pub async fn perform(comm: &'a Comm, collective: &Collective, number: SequenceNumber) -> Result<()> {
        let participants = collective.participants(comm);
        let mut sched = ManuallyDrop::new(Self::new(comm, number, collective.signature(), participants, false));
        collective.perform(&mut sched, participants).await;
        ManuallyDrop::into_inner(sched).error.map_or(Ok(()), Err)
    }

    #[inline(always)]
    fn new(
        comm: &'a Comm,
        number: SequenceNumber,
        signature: CallSignature,
        participants: Participants,
        is_blocking: bool,
    ) -> Self {
        let signature = if comm.is_inter() { signature.without_root() } else { signature };
        let error = if comm.engine().is_checked() { comm.revocation() } else { None };
        Self {
            comm,
            ranks: Subgroup::of(comm.group(), comm.rank()),
            // SAFETY: a schedule is dropped only after its algorithm has returned, and an algorithm waits for all its
            // steps and keeps no buffer.
            temp: unsafe { TempBuffers::new() },
            length_rule: LengthRule::Exact,
            order: ReductionOrder::Placement,
            board_phases: 0,
            omits_empty: participants == Participants::NonEmpty,
            sent_len: None,
            is_message_lost: false,
            number,
            signature: if error.is_some() { CallSignature::REVOKED } else { signature },
            spins: if is_blocking { comm.engine().spins() } else { 0 },
            is_blocking,
            pending: SmallVec::new(),
            error,
        }
    }

    pub fn has_failed(&self) -> bool {
        self.error.is_some()
    }

    pub fn rank(&self) -> usize {
        self.ranks.rank
    }

    pub fn size(&self) -> usize {
        self.ranks.size
    }

    /// The rank `distance` after this one, around the ring.
    pub fn after(&self, distance: usize) -> usize {
        let rank = self.rank() + distance;
        if rank >= self.size() { rank - self.size() } else { rank }
    }

    pub fn before(&self, distance: usize) -> usize {
        self.after(self.size() - distance)
    }

    /// For an algorithm in levels, which is chosen only if there are any.
    pub fn hosts(&self) -> &'a Hosts {
        self.comm.hosts(self.order).expect("levels are chosen only across hosts")
    }

    /// Whether the ranks of this host can use their boards for this call. They all give the same answer.
    ///
    /// Where ranks may die they do not, since a notice stays until each of its readers has released it.
    pub fn has_boards(&self) -> bool {
        self.comm.engine().board_capacity().is_some()
            && self.number.serial().is_some()
            && !self.comm.process().is_resilient()
    }

    /// The id of the first notice of the next algorithm that uses boards.
    pub fn next_board_phase(&mut self) -> NoticeId {
        let phase = u64::from(self.board_phases).wrapping_mul(PHASE_STEP);
        self.board_phases = self.board_phases.wrapping_add(1);
        NoticeId(self.comm.context().0).after(self.number.serial().unwrap_or(0)).after(phase)
    }

    /// Starts a send, which [`Self::wait_all`] waits for.
    #[inline(never)]
    pub fn post_send(&mut self, to: usize, buffer: &Buffer) {
        if buffer.is_empty() && self.omits_empty {
            return;
        }
        let is_exchange = self.signature.is_exchange();
        // Low latency pays where the reader spins for this one message: in a blocking call, or a rooted one of any form.
        let low_latency = self.spins > 0 || (!is_exchange && self.comm.engine().spins() > 0);
        let hints = SendHints { is_exchange, low_latency };
        match self.comm.process().send(self.comm.lane(), self.envelope(to), buffer, hints) {
            Request::DONE => {}
            send => self.pending.push((send, 0)),
        }
    }

    /// Starts a receive, which [`Self::wait_all`] waits for.
    pub fn post_receive(&mut self, from: usize, sink: impl Into<Sink>) {
        self.post_receive_within(from, &sink.into(), 0);
    }

    /// The same, but a blocking call first polls briefly for the message, which spares a short one its request.
    pub fn post_receive_soon(&mut self, from: usize, sink: impl Into<Sink>) {
        self.post_receive_within(from, &sink.into(), self.spins);
    }

    /// Starts a send to every other rank.
    #[inline(always)]
    pub fn post_to_all(&mut self, block_for: impl Fn(usize) -> Buffer) {
        for distance in 1..self.size() {
            self.post_send(self.after(distance), &block_for(self.after(distance)));
        }
    }

    /// Receives a block from every other rank, and waits for all posted steps.
    #[inline(always)]
    pub fn receive_from_all(&mut self, blocks: &Blocks) -> impl Future<Output = ()> {
        self.receive_from(1..self.size(), blocks)
    }

    /// Receives a block from the ranks at these distances before this one, and waits for all posted steps.
    #[inline(always)]
    pub fn receive_from(&mut self, distances: std::ops::Range<usize>, blocks: &Blocks) -> impl Future<Output = ()> {
        for distance in distances {
            let from = self.before(distance);
            self.post_receive_soon(from, blocks.get(from));
        }
        self.wait_all()
    }

    /// Waits for everything posted.
    pub fn wait_all(&mut self) -> impl Future<Output = ()> {
        poll_fn(|context| if self.pending.is_empty() { Poll::Ready(()) } else { self.poll_pending(context) })
    }

    /// Sends, and waits for all posted steps.
    pub fn send(&mut self, to: usize, buffer: &Buffer) -> impl Future<Output = ()> {
        self.post_send(to, buffer);
        self.wait_all()
    }

    /// Receives, and waits for all posted steps.
    #[inline]
    pub fn receive(&mut self, from: usize, sink: impl Into<Sink>) -> impl Future<Output = ()> {
        self.post_receive_soon(from, sink);
        self.wait_all()
    }

    /// Receives a message that may be shorter than the buffer, waits for all posted steps, and returns the length that
    /// was sent. Returns `None` if a failure has kept the message from coming.
    pub async fn receive_up_to(&mut self, from: usize, buffer: &Buffer) -> Option<usize> {
        let rule = std::mem::replace(&mut self.length_rule, LengthRule::Any);
        (self.sent_len, self.is_message_lost) = (None, false);
        self.receive(from, buffer.clone()).await;
        self.length_rule = rule;
        (!self.is_message_lost).then(|| self.sent_len.unwrap_or(buffer.len()))
    }

    /// The same, but it waits for no other step, which may need this rank to go on first.
    pub async fn receive_alone(&mut self, from: usize, buffer: &Buffer) -> Option<usize> {
        let posted = std::mem::take(&mut self.pending);
        let len = self.receive_up_to(from, buffer).await;
        self.pending = posted;
        len
    }

    /// Reduces what `from` sends with `own` into `out`, the lower rank's on the left, and waits for all posted steps.
    /// Both buffers are contiguous. They may be the same, and may be what a posted send reads.
    pub async fn receive_reduce(&mut self, from: usize, reducer: &Reducer, own: &Buffer, out: &Buffer) {
        if self.post_reducing_receive(from, reducer, own, out) {
            return self.wait_all().await;
        }
        let mark = self.temp.mark();
        let theirs = self.temp.alloc(own.len());
        self.receive(from, theirs.clone()).await;
        let (left, right) = if from < self.rank() { (&theirs, own) } else { (own, &theirs) };
        self.combine(reducer, left, right, out);
        self.temp.rewind(mark);
    }

    /// `out = left op right`, all contiguous.
    pub fn combine(&self, reducer: &Reducer, left: &Buffer, right: &Buffer, out: &Buffer) {
        let [Some(left_at), Some(right_at), Some(out_at)] = [left, right, out].map(Buffer::contiguous) else {
            unreachable!("reductions work on packed bytes")
        };
        assert!(left.len() == out.len() && right.len() == out.len());
        if self.error.is_none() && !out.is_empty() {
            // SAFETY: all three hold that many bytes.
            unsafe { reducer.combine(left_at, right_at, out_at, out.len()) }
        }
    }

    /// Combines contiguous operands of one length along the aligned binary tree. `out` may be one of them.
    pub fn combine_all(&self, reducer: &Reducer, operands: &[Buffer], out: &Buffer) {
        if let [only] = operands {
            return store(only, out);
        }
        let address = |buffer: &Buffer| {
            buffer.contiguous().filter(|_| buffer.len() == out.len()).expect("reductions work on packed bytes")
        };
        let operands: SmallVec<[_; 64]> = operands.iter().map(|operand| address(operand).cast_const()).collect();
        if self.error.is_none() && !out.is_empty() {
            // SAFETY: all hold that many bytes.
            unsafe { reducer.combine_all(&operands, address(out), out.len()) }
        }
    }

    /// Waits for a request that is not among the posted steps, and says whether it has succeeded.
    pub async fn wait(&mut self, request: Request) -> bool {
        self.comm.engine().until_complete(request).await;
        self.comm.engine().collect(request).map_err(|error| self.fail(error)).is_ok()
    }

    /// That of this call's messages to a rank.
    #[inline]
    pub fn envelope(&self, to: usize) -> Envelope {
        Envelope { key: self.key(to), source: self.signature.0 }
    }

    /// Posts a receive that reduces the data as it arrives, with no temporary copy. Returns false, having done nothing,
    /// if the operation or the buffers do not allow that.
    #[inline]
    fn post_reducing_receive(&mut self, from: usize, reducer: &Reducer, own: &Buffer, out: &Buffer) -> bool {
        let is_safe = FastPath::ReduceOnArrival.is_on() && (own.contiguous() != out.contiguous() || self.all_done());
        let Some(kernel) = reducer.kernel().filter(|_| is_safe) else { return false };
        let Some(sink) = Sink::folding(kernel, own, out, from < self.rank()) else { return false };
        self.post_receive_within(from, &sink, self.spins);
        true
    }

    #[inline(never)]
    fn post_receive_within(&mut self, from: usize, sink: &Sink, spins: u32) {
        let (process, key, expected) = (self.comm.process(), self.key(from), sink.buffer.len());
        if expected == 0 && self.omits_empty {
            return;
        }
        match process.engine().receive_direct(self.comm.lane(), key, sink, spins) {
            Some(delivery) => self.check(from, delivery, expected),
            None => self.pending.push((process.engine().receive(self.comm.lane(), key, sink.clone()), from as u32)),
        }
    }

    #[inline(never)]
    fn poll_pending(&mut self, context: &Context) -> Poll<()> {
        while let Some(&(request, from)) = self.pending.last() {
            ready!(self.comm.engine().poll_request(request, context));
            self.pending.pop();
            self.collect(request, from as usize);
        }
        Poll::Ready(())
    }

    fn all_done(&self) -> bool {
        self.pending.iter().all(|&(request, _)| !self.comm.engine().is_pending(request))
    }

    fn collect(&mut self, request: Request, from: usize) {
        match self.comm.engine().collect(request) {
            Ok(Some(receipt)) => self.check(from, receipt.delivery, receipt.capacity),
            Ok(None) => {}
            Err(error) => {
                self.is_message_lost = true;
                self.fail(error);
            }
        }
    }

    pub fn key(&self, rank: usize) -> Key {
        Key { context: self.comm.context().of(Traffic::Collective), peer: self.ranks.peer(rank), tag: self.number.tag }
    }
}
