//! The ranks of one collective call, and the sends and receives that algorithms are written in.
//!
//! These never fail. The first error is kept for the end, and the algorithm runs on, so that no other rank is stranded
//! and no buffer is let go while a peer may still copy into it.

use std::future::poll_fn;
use std::task::{Context, Poll, ready};

use ferry_params::Algorithm;
use smallvec::SmallVec;

use super::scratch::{Scratch, store};
use super::{Blocks, Digest, Turn};
use crate::comm::Traffic;
use crate::datatype::Buffer;
use crate::engine::{Delivery, Envelope, Key, Manner, Role, Sink, State};
use crate::group::Group;
use crate::op::Reducer;
use crate::tools::DIAGNOSES;
use crate::{Class, Comm, Error, Request, Result, error};

/// Up to this many ranks, everyone may as well talk to everyone.
const FEW: usize = 4;
/// The same where ranks take turns on processors, and a round of messages costs a turn of each.
const FEW_IF_CROWDED: usize = 16;
/// A message this long is worth its own latency.
const WORTHWHILE: usize = 8 << 10;

/// The most that a hub takes from one rank, and from all.
const HUB: (usize, usize) = (64 << 10, 2 << 20);

/// The lengths that are better written once for all than into each rank's ring.
const MULTICAST: std::ops::RangeInclusive<usize> = 512..=ferry_transport::shm::SHEET;

pub struct Team<'a> {
    pub comm: &'a Comm,
    pub view: View<'a>,
    pub scratch: Scratch,
    pub fit: Fit,
    /// Whether empty messages are left out, at both ends, so that a rank with nothing to move need not make the call.
    pub omits_empty: bool,
    /// The length of the latest message that did not fit its buffer exactly.
    misfit: Option<usize>,
    /// Whether a message has failed to come, or has come from another call, so that its length says nothing.
    has_lost: bool,
    turn: Turn,
    digest: Digest,
    spins: u32,
    /// With the rank that each receive is from.
    pending: SmallVec<[(Request, u32); 8]>,
    error: Option<Error>,
}

/// The ranks that an algorithm sees: `size` members of a group, `stride` apart.
#[derive(Clone, Copy)]
pub struct View<'a> {
    group: &'a Group,
    first: usize,
    stride: usize,
    size: usize,
    rank: usize,
}

/// How a message may be shorter than the buffer that receives it.
#[derive(Clone, Copy, PartialEq)]
pub enum Fit {
    /// Not at all: the algorithm has worked out what must come.
    Exact,
    /// The buffer is the user's, and programs give more room than is needed. `--check` refuses that.
    UsersRoom,
    /// The buffer is scratch memory, for a message whose length only its sender knows.
    Any,
}

/// The three families of algorithms.
#[derive(Clone, Copy, PartialEq)]
pub enum Method {
    /// Every message goes straight to the rank that needs it.
    Direct,
    /// A logarithmic number of rounds.
    Tree,
    /// The data is cut up so that every rank carries an equal share.
    Sliced,
}

impl<'a> Team<'a> {
    /// # Safety
    /// No buffer from its `scratch` is used after it is dropped. An algorithm sees to that by settling before it returns.
    #[inline]
    pub unsafe fn new(comm: &'a Comm, turn: Turn, digest: Digest, spins: u32) -> Self {
        let digest = if comm.is_inter() { digest.without_root() } else { digest };
        let view = View::of(comm.group(), comm.rank());
        let error = if comm.process().is_wary() { comm.revocation() } else { None };
        let digest = if error.is_some() { Digest::REVOKED } else { digest };
        // SAFETY: the caller's promise.
        let scratch = unsafe { Scratch::new() };
        let (fit, omits_empty, pending) = (Fit::Exact, false, SmallVec::new());
        Self {
            comm,
            view,
            scratch,
            fit,
            omits_empty,
            misfit: None,
            has_lost: false,
            turn,
            digest,
            spins,
            pending,
            error,
        }
    }

    #[inline]
    pub fn outcome(&mut self) -> Result<()> {
        self.error.take().map_or(Ok(()), Err)
    }

    #[inline]
    pub fn has_failed(&self) -> bool {
        self.error.is_some()
    }

    #[inline(always)]
    pub fn rank(&self) -> usize {
        self.view.rank
    }

    #[inline(always)]
    pub fn size(&self) -> usize {
        self.view.size
    }

    /// The rank `distance` after this one, around the ring.
    #[inline(always)]
    pub fn after(&self, distance: usize) -> usize {
        let rank = self.rank() + distance;
        if rank >= self.size() { rank - self.size() } else { rank }
    }

    #[inline(always)]
    pub fn before(&self, distance: usize) -> usize {
        self.after(self.size() - distance)
    }

    /// Chooses for a vector of `len` bytes that every rank needs or contributes to.
    #[inline]
    pub fn method(&self, len: usize) -> Method {
        self.forced().unwrap_or_else(|| match self.size() {
            // Two ranks have nobody to share the work with.
            ..=2 => Method::Direct,
            size if len >= size * WORTHWHILE => Method::Sliced,
            size if size <= FEW || (size <= FEW_IF_CROWDED && self.is_crowded()) => Method::Direct,
            _ => Method::Tree,
        })
    }

    /// Whether rank 0 had best collect `len` bytes from each rank and hand out the result. Where ranks take turns on
    /// processors, that takes one turn of each and the fewest messages.
    #[inline]
    pub fn prefers_hub(&self, len: usize) -> bool {
        self.size() > FEW && len <= HUB.0 && len * self.size() <= HUB.1 && self.forced().is_none() && self.is_crowded()
    }

    /// `None` if the choice is ours.
    #[inline]
    pub fn is_forced_to(&self, method: Method) -> Option<bool> {
        self.forced().map(|forced| forced == method)
    }

    /// The same on every rank.
    fn is_crowded(&self) -> bool {
        self.comm.process().job().is_crowded() && self.comm.uses_shm()
    }

    /// Starts a send, which [`Self::settle`] waits for.
    #[inline(never)]
    pub fn post_send(&mut self, to: usize, buffer: &Buffer) {
        if buffer.is_empty() && self.omits_empty {
            return;
        }
        let envelope = Envelope { key: self.key(to), source: self.digest.0 };
        let manner = if self.digest.is_exchange() { Manner::Crossing } else { Manner::Plain };
        match self.comm.process().send_in_manner(self.comm.lane(), envelope, buffer, manner, self.spins > 0) {
            Request::DONE => {}
            send => self.pending.push((send, 0)),
        }
    }

    /// Starts a receive, which [`Self::settle`] waits for.
    #[inline]
    pub fn post_receive(&mut self, from: usize, sink: impl Into<Sink>) {
        self.post_receive_within(from, &sink.into(), 0);
    }

    /// Starts a send to every other rank.
    #[inline(always)]
    pub fn post_to_all(&mut self, block_for: impl Fn(usize) -> Buffer) {
        for distance in 1..self.size() {
            self.post_send(self.after(distance), &block_for(self.after(distance)));
        }
    }

    /// Starts a send of one buffer to every other rank.
    #[inline(always)]
    pub fn post_copies(&mut self, buffer: &Buffer) {
        if self.can_multicast(buffer.len()) {
            self.post_copies_except(buffer, self.rank())
        } else {
            self.post_to_all(|_| buffer.clone())
        }
    }

    #[inline(never)]
    pub fn post_copies_except(&mut self, buffer: &Buffer, excepted: usize) {
        let (me, size) = (self.rank(), self.size());
        let ranks = (me + 1..size).chain(0..me).filter(move |&rank| rank != excepted);
        let served = if self.can_multicast(buffer.len()) { self.multicast(ranks.clone(), buffer) } else { 0 };
        ranks.skip(served).for_each(|rank| self.post_send(rank, buffer));
    }

    /// Whether [`Self::post_copies`] would write that many bytes just once. The same on every rank.
    #[inline(always)]
    pub fn can_multicast(&self, len: usize) -> bool {
        self.size() > 2 && MULTICAST.contains(&len) && self.comm.uses_shm()
    }

    /// Receives a block from every other rank, and settles.
    #[inline(always)]
    pub fn receive_from_all(&mut self, blocks: &Blocks) -> impl Future<Output = ()> {
        self.receive_from(1..self.size(), blocks)
    }

    /// Receives a block from the ranks at these distances before this one, and settles.
    #[inline(always)]
    pub fn receive_from(&mut self, distances: std::ops::Range<usize>, blocks: &Blocks) -> impl Future<Output = ()> {
        for distance in distances {
            let from = self.before(distance);
            self.post_receive_within(from, &blocks.get(from).into(), self.spins);
        }
        self.settle()
    }

    /// Waits for everything posted.
    #[inline(always)]
    pub fn settle(&mut self) -> impl Future<Output = ()> {
        poll_fn(
            #[inline(always)]
            |context| if self.pending.is_empty() { Poll::Ready(()) } else { self.poll_pending(context) },
        )
    }

    /// Sends, and settles.
    #[inline(always)]
    pub fn send(&mut self, to: usize, buffer: &Buffer) -> impl Future<Output = ()> {
        self.post_send(to, buffer);
        self.settle()
    }

    /// Receives, and settles.
    #[inline(always)]
    pub fn receive(&mut self, from: usize, sink: impl Into<Sink>) -> impl Future<Output = ()> {
        self.post_receive_within(from, &sink.into(), self.spins);
        self.settle()
    }

    /// Receives a message that may be shorter than the buffer, settles, and returns the length that was sent. Returns
    /// `None` if a failure has kept the message from coming.
    #[inline(always)]
    pub async fn receive_up_to(&mut self, from: usize, buffer: &Buffer) -> Option<usize> {
        let fit = std::mem::replace(&mut self.fit, Fit::Any);
        (self.misfit, self.has_lost) = (None, false);
        self.receive(from, buffer.clone()).await;
        self.fit = fit;
        (!self.has_lost).then(|| self.misfit.unwrap_or(buffer.len()))
    }

    /// Combines what `from` sends with `own` into `out`, the lower rank's on the left, and settles.
    /// Both buffers are contiguous. They may be the same, and may be what a posted send reads.
    #[inline(always)]
    pub async fn receive_combined(&mut self, from: usize, reducer: &Reducer, own: &Buffer, out: &Buffer) {
        if self.post_folding_receive(from, reducer, own, out) {
            return self.settle().await;
        }
        let mark = self.scratch.mark();
        let theirs = self.scratch.take(own.len());
        self.receive(from, theirs.clone()).await;
        let (left, right) = if from < self.rank() { (&theirs, own) } else { (own, &theirs) };
        self.combine(reducer, left, right, out);
        self.scratch.rewind(mark);
    }

    /// `out = left op right`, all contiguous.
    #[inline]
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

    /// This rank's message to itself.
    #[inline(always)]
    pub fn copy(&mut self, from: &Buffer, to: &Buffer) {
        if from.len() > to.len() {
            self.disagree(self.rank(), self.digest, from.len(), to.len());
        }
        store(from, to);
    }

    /// Stores what `sender` has sent, and this rank has received elsewhere, in the buffer that the user gave for it.
    pub fn deliver(&mut self, sender: usize, data: &Buffer, buffer: &Buffer) {
        self.check_users_room(sender, data.len(), buffer);
        store(data, buffer);
    }

    #[inline(always)]
    pub fn check_users_room(&mut self, sender: usize, sent: usize, buffer: &Buffer) {
        if sent != buffer.len() {
            let fit = std::mem::replace(&mut self.fit, Fit::UsersRoom);
            self.disagree(sender, self.digest, sent, buffer.len());
            self.fit = fit;
        }
    }

    /// Says whether the operands can be combined as they arrive, and otherwise does nothing.
    #[inline(always)]
    fn post_folding_receive(&mut self, from: usize, reducer: &Reducer, own: &Buffer, out: &Buffer) -> bool {
        let Some(kernel) = reducer.kernel().filter(|_| own.contiguous() != out.contiguous() || self.all_done()) else {
            return false;
        };
        Sink::folding(kernel, own, out, from < self.rank())
            .inspect(|sink| self.post_receive_within(from, sink, self.spins))
            .is_some()
    }

    #[inline(never)]
    fn post_receive_within(&mut self, from: usize, sink: &Sink, spins: u32) {
        let (process, key, expected) = (self.comm.process(), self.key(from), sink.buffer.len());
        if expected == 0 && self.omits_empty {
            return;
        }
        let received = process.engine(self.comm.lane()).receive_now(key, sink, spins);
        match received {
            Some(delivery) => self.check(from, delivery, expected),
            None => self.pending.push((process.receive_on(self.comm.lane(), key, sink.clone()), from as u32)),
        }
    }

    #[inline(always)]
    fn forced(&self) -> Option<Method> {
        match self.comm.process().params().coll_algorithm {
            Algorithm::Auto => None,
            Algorithm::Direct => Some(Method::Direct),
            Algorithm::Tree => Some(Method::Tree),
            Algorithm::Pipeline => Some(Method::Sliced),
        }
    }

    #[inline(never)]
    fn poll_pending(&mut self, context: &Context) -> Poll<()> {
        while let Some(&(request, from)) = self.pending.last() {
            ready!(self.comm.process().poll_request(request, context));
            self.pending.pop();
            self.collect(request, from as usize);
        }
        Poll::Ready(())
    }

    fn multicast(&self, ranks: impl Iterator<Item = usize>, buffer: &Buffer) -> usize {
        let (process, envelope) = (self.comm.process(), Envelope { key: self.key(self.rank()), source: self.digest.0 });
        let peers: SmallVec<[_; 32]> = ranks.map(|rank| self.key(rank).peer).collect();
        let served = process.engine(self.comm.lane()).multicast(&peers, envelope, buffer);
        peers[..served].iter().for_each(|&peer| process.observe_internal(envelope.key.context, peer, buffer.len()));
        served
    }

    fn all_done(&self) -> bool {
        self.pending
            .iter()
            .all(|(request, _)| self.comm.process().engine(request.lane()).slots()[*request].state == State::Complete)
    }

    fn collect(&mut self, request: Request, from: usize) {
        let mut engine = self.comm.process().engine(request.lane());
        let slot = &engine.slots()[request];
        let (delivery, expected) = (slot.delivery(), slot.sink.buffer.len());
        let role = engine.slots().release(request);
        drop(engine);
        match role {
            Role::Receive => self.check(from, delivery, expected),
            Role::Finished(status) => {
                self.has_lost = true;
                status.error.into_iter().for_each(|error| self.suffer(error));
            }
            _ => {}
        }
    }

    #[inline(always)]
    fn check(&mut self, from: usize, delivery: Delivery, expected: usize) {
        if (DIAGNOSES && delivery.source != self.digest.0) || delivery.len != expected {
            self.disagree(from, Digest(delivery.source), delivery.len, expected);
        }
    }

    /// After a failure all that this rank sends says so, lest others take wrong data for a result.
    #[cold]
    fn suffer(&mut self, error: Error) {
        match error.class() {
            Class::ProcFailed => self.digest = Digest::FAILED,
            Class::Revoked => self.digest = Digest::REVOKED,
            Class::Truncate if !self.digest.is_spoilt() => self.digest = Digest::TRUNCATED,
            _ => {}
        }
        self.error.get_or_insert(error);
    }

    #[cold]
    fn disagree(&mut self, from: usize, theirs: Digest, sent: usize, expected: usize) {
        self.misfit = Some(sent);
        let accepts_less = self.fit == Fit::Any || (self.fit == Fit::UsersRoom && !self.comm.process().is_strict());
        if theirs == self.digest && sent < expected && accepts_less {
            return;
        } else if theirs == Digest::REVOKED {
            return self.suffer(self.comm.note_revoked());
        } else if theirs == Digest::FAILED {
            return self.suffer(error!(ProcFailed, "a member of {} has failed", self.comm.describe()));
        }
        let (peer, groups) = (self.key(from).peer, [self.comm.group(), self.comm.partners()]);
        let other = groups.iter().find_map(|group| group.rank_of(peer)).unwrap_or(from);
        let (me, ours) = (self.comm.rank(), self.digest);
        let sizes = format_args!("in {ours}, rank {other} sends {sent} bytes where rank {me} expects {expected}");
        self.suffer(match theirs {
            Digest::TRUNCATED => error!(Truncate, "in {ours}, rank {other} passes on data that has been truncated"),
            _ if theirs != ours => error!(NotSame, "rank {me} called {ours} where rank {other} called {theirs}"),
            _ if sent > expected => error!(Truncate, "{sizes}"),
            _ => error!(NotSame, "{sizes}"),
        });
        self.has_lost |= theirs != ours && !theirs.is_spoilt() && !ours.is_spoilt();
    }

    #[inline(always)]
    fn key(&self, rank: usize) -> Key {
        let peer = self.view.group.peer(self.view.member(rank));
        Key { context: self.comm.context().of(Traffic::Collective), peer, tag: self.turn.0 }
    }
}

impl<'a> View<'a> {
    #[inline]
    pub fn of(group: &'a Group, rank: usize) -> Self {
        Self { group, first: 0, stride: 1, size: group.size(), rank }
    }

    /// This rank's aligned block of `len` ranks.
    pub fn block(self, len: usize) -> Self {
        let start = self.rank / len * len;
        Self { first: self.member(start), size: len.min(self.size - start), rank: self.rank - start, ..self }
    }

    /// The first rank of each such block, as one of them sees it.
    pub fn leaders(self, len: usize) -> Self {
        Self { stride: self.stride * len, size: self.size.div_ceil(len), rank: self.rank / len, ..self }
    }

    #[inline(always)]
    fn member(&self, rank: usize) -> usize {
        self.first + rank * self.stride
    }
}
