//! The transport between ranks on one host.
//!
//! Each rank has one receive queue that all others write to, and a pair has a channel of its own only while it is busy.
//! So memory, mappings and the cost of a poll do not grow with the pairs. Collectives use [boards](crate::Boards) instead.

mod allocator;
mod board;
mod channel;
mod distance;
mod event_count;
mod heap;
mod host_boards;
mod layout;
mod link;
mod queue;
mod segment;
mod slot;
mod sync;
#[cfg(test)]
mod tests;
mod tickets;

use std::sync::Arc;
use std::sync::atomic::{Ordering, compiler_fence};
use std::time::{Duration, Instant};

pub use allocator::free_block;
pub use event_count::{EventCount, WaitToken};
use ferry_system::RemoteMemory;
pub use heap::{Heap, HeapRegion};
pub use host_boards::HostBoards;
use layout::LaneMemory;
pub(crate) use layout::board_capacity;
pub use link::Link;
use queue::QueueReader;
use segment::Deed;
pub use segment::Segment;
pub use tickets::{Ticket, Tickets};

use crate::{Frame, Header, Peer, Receiver};

/// Independent sets of queues, channels and boards, so that threads need not share one.
pub const LANES: usize = 4;

/// Frames taken from one channel, or from the queue, before the others get their turn.
const BURST: usize = 64;
/// Of the senders that sleep on a full queue, each time that it has more room.
const WOKEN_AT_ONCE: usize = 2;
/// How long frames are held back for a rank that has yet to start, and so to put its queue on its own NUMA node.
const ARRIVAL_PATIENCE: Duration = Duration::from_secs(1);

/// One rank's end of one lane.
pub struct Shm {
    segment: Arc<Segment>,
    lane: usize,
    /// The segment's, kept here for the short paths.
    first_peer: usize,
    inbox: QueueReader,
    /// By rank.
    links: Box<[Option<Box<Link>>]>,
    /// The ranks that have one.
    linked: Vec<usize>,
    neighbours: Box<[Neighbour]>,
    /// How far the queue was freed when senders were last woken, and the rank whose turn is next.
    last_wake: (u64, usize),
    frames_to_review: u32,
    idle_limit: Duration,
    /// Set on a host with several NUMA nodes.
    awaits_arrivals_until: Option<Instant>,
}

/// What a rank keeps about every other.
#[derive(Clone, Default)]
struct Neighbour {
    /// Those through the queues since the latest review that a channel could have carried.
    short_frames: u16,
    is_dead: bool,
    /// `None` until it has been tried.
    remote_memory: Option<Option<RemoteMemory>>,
}

impl Shm {
    /// # Safety
    /// This is called once for each lane of a segment.
    pub unsafe fn new(segment: Arc<Segment>, lane: usize) -> Self {
        let (me, ranks) = (segment.me(), segment.ranks());
        Self {
            lane,
            first_peer: segment.first_peer,
            // SAFETY: the caller's promise, and we keep the segment.
            inbox: unsafe { QueueReader::new(segment.lanes[lane].queue(me)) },
            links: (0..ranks).map(|_| None).collect(),
            linked: Vec::new(),
            neighbours: vec![Neighbour::default(); ranks].into(),
            last_wake: (0, 0),
            frames_to_review: link::REVIEW_PERIOD,
            idle_limit: link::IDLE,
            awaits_arrivals_until: segment.control_block(me).node().map(|_| Instant::now() + ARRIVAL_PATIENCE),
            segment,
        }
    }

    pub fn max_payload(&self) -> usize {
        self.memory().sizes.queue_payload()
    }

    pub fn heap(&self) -> &Arc<Heap> {
        self.segment.heap()
    }

    /// False for this rank itself, and for ranks on other hosts.
    #[inline]
    pub fn reaches(&self, peer: Peer) -> bool {
        self.rank_of(peer).is_some()
    }

    /// Sends a frame whose payload `fill` writes, and says whether there was room. `None` unless it [reaches](Self::reaches)
    /// the peer. See `Channel::send` for `latency_hint`.
    #[inline(always)]
    pub fn send(
        &mut self,
        to: Peer,
        header: Header,
        len: usize,
        latency_hint: bool,
        fill: impl FnOnce(&mut [u8]) + Copy,
    ) -> Option<bool> {
        match self.links.get_mut((to.0 as usize).wrapping_sub(self.first_peer)) {
            Some(Some(link)) if len < link.send_limit => Some(link.send(header, len, latency_hint, fill)),
            _ => self.send_by_any_route(to, header.kind, header.words.into(), len, &mut move |room| fill(room)),
        }
    }

    /// The link on which the next frame from `peer` will come, unless that will come through the queue.
    #[inline(always)]
    pub fn link(&mut self, peer: Peer) -> Option<&mut Link> {
        let mut rank = (peer.0 as usize).wrapping_sub(self.first_peer);
        if rank >= self.links.len() {
            std::hint::cold_path();
            rank = self.segment.rank_of(peer)?;
        }
        self.links.get_mut(rank)?.as_deref_mut().filter(|link| link.is_receiving)
    }

    /// False only if a poll would find nothing.
    #[inline(always)]
    pub fn may_have_frame(&self) -> bool {
        for &rank in &self.linked {
            if self.links.get(rank).is_some_and(|link| link.as_ref().is_some_and(|link| link.has_frame())) {
                return true;
            }
        }
        self.inbox.next_sender().is_some()
    }

    /// Delivers what has arrived, and says whether anything had.
    #[inline(always)]
    pub fn poll(&mut self, receiver: &mut (impl Receiver + ?Sized)) -> bool {
        let mut moved = false;
        for &rank in &self.linked {
            if let Some(link) = &mut self.links[rank] {
                moved |= drain(link, receiver);
            }
        }
        if self.inbox.next_sender().is_some() {
            moved |= self.drain_queue(receiver);
        }
        moved
    }

    /// Offers `take` the next frame of the queue, and consumes it if `take` returns true. `None` means that there is no frame.
    #[inline(never)]
    pub fn receive_queued(&mut self, take: &mut dyn FnMut(Frame) -> bool) -> Option<bool> {
        let rank = self.inbox.next_sender()?;
        if let Some(link) = self.links[rank].as_mut().filter(|link| link.is_receiving) {
            // The sender has paused the channel, and what it sent before that comes first.
            return link.receive(take);
        }
        let (from, is_dead, mut seen) = (self.segment.peer(rank), self.neighbours[rank].is_dead, Default::default());
        let taken = self.inbox.receive(|header, payload| {
            seen = (header, payload.len());
            is_dead || header.kind >= link::RESUME || take(Frame { from, header, payload })
        })?;
        if taken {
            if self.inbox.next_sender().is_none() {
                self.inbox.rewind();
            }
            if self.segment.has_waiters(Deed::MakeRoom) {
                self.wake_senders();
            }
            match seen {
                (header, _) if header.kind >= link::RESUME => self.accept_own(rank, header),
                _ if is_dead => {}
                (_, len) => self.count_queued(rank, len),
            }
        }
        Some(taken)
    }

    /// Offers `take` a frame from any peer, and says whether there was one.
    #[inline(never)]
    pub fn receive_any(&mut self, mut take: impl FnMut(Frame) -> bool) -> bool {
        if self.inbox.next_sender().is_some() {
            return self.receive_queued(&mut take).is_some();
        }
        let mut offer = |&rank: &usize| self.links[rank].as_mut().and_then(|link| link.receive(&mut take)).is_some();
        let Some(place) = self.linked.iter().position(&mut offer) else { return false };
        // For fairness, the other links come first next time.
        self.linked.rotate_left(place + 1);
        true
    }

    /// Prefetches all the slots that a poll reads, so that their cache misses overlap.
    pub fn prefetch_next(&self) {
        self.inbox.prefetch_next();
        self.linked.iter().filter_map(|&rank| self.links[rank].as_deref()).for_each(Link::prefetch_next);
    }

    /// Maps a few more pages of the channels that are in use, for a rank that has nothing else to do. The first long
    /// messages would otherwise take several times as long as later ones. Says whether any were left.
    pub fn fault_in_some(&mut self) -> bool {
        let (memory, links) = (&self.segment.lanes[self.lane], &mut self.links);
        self.linked.iter().any(|&rank| links[rank].as_mut().is_some_and(|link| link.fault_in_some(memory)))
    }

    /// Has `peer` wake this rank when it has made room. Says whether it had not been asked yet.
    pub fn ask_for_room(&self, peer: Peer) -> bool {
        self.rank_of(peer).is_some_and(|rank| self.segment.ask_to_be_woken(rank, Deed::MakeRoom))
    }

    /// Whether `peer` is on this host, and has not given up its processor to wait.
    pub fn is_running(&self, peer: Peer) -> bool {
        self.rank_of(peer).is_some_and(|rank| self.segment.control_block(rank).is_running())
    }

    /// Single copies to and from a peer, if they are allowed. Ask only once a frame has come from it: the answer is kept.
    pub fn remote_memory(&mut self, peer: Peer) -> Option<RemoteMemory> {
        let rank = self.rank_of(peer)?;
        *self.neighbours[rank].remote_memory.get_or_insert_with(|| self.segment.remote_memory(rank))
    }

    pub fn forget_remote_memory(&mut self, peer: Peer) {
        if let Some(rank) = self.rank_of(peer) {
            self.neighbours[rank].remote_memory = Some(None);
        }
    }

    /// Those that a rank of this host has issued, this one included.
    pub fn tickets(&self, issuer: Peer) -> Option<&Tickets> {
        Some(&self.memory().mailbox(self.segment.rank_of(issuer)?).tickets)
    }

    /// Gives up a peer that has died: nothing more arrives from it, and frames for it are dropped.
    pub fn disconnect(&mut self, peer: Peer) {
        if let Some(rank) = self.rank_of(peer) {
            self.neighbours[rank] = Neighbour { short_frames: 0, is_dead: true, remote_memory: Some(None) };
            self.leave(rank);
        }
    }

    /// Unblocks the queue if a peer that has been [disconnected](Self::disconnect) died while writing to it.
    pub fn skip_abandoned(&mut self) -> bool {
        let memory = &self.segment.lanes[self.lane];
        let living = (0..self.neighbours.len()).filter(|&rank| !self.neighbours[rank].is_dead);
        let skipped = self.inbox.skip_abandoned(living.map(|rank| &memory.mailbox(rank).writing_to.0));
        if skipped {
            self.segment.wake_waiters(Deed::MakeRoom);
        }
        skipped
    }

    /// Room comes a few frames at a time, and senders that find none only take the processor from this rank. So they are
    /// woken a few at a time, and all only once the queue is empty.
    #[cold]
    fn wake_senders(&mut self) {
        let (freed, (freed_before, next)) = (self.inbox.freed(), self.last_wake);
        if self.inbox.next_sender().is_none() {
            self.segment.wake_all_waiters(Deed::MakeRoom);
        } else if freed != freed_before {
            self.last_wake = (freed, self.segment.wake_some_waiters(Deed::MakeRoom, next, WOKEN_AT_ONCE));
        }
    }

    #[inline(never)]
    fn send_by_any_route(
        &mut self,
        to: Peer,
        kind: u8,
        words: (u64, u64),
        len: usize,
        fill: &mut dyn FnMut(&mut [u8]),
    ) -> Option<bool> {
        let (rank, header) = (self.rank_of(to)?, Header { kind, words: words.into() });
        assert!(kind < link::RESUME, "the kind {kind} is the transport's own");
        let is_short = len <= self.memory().sizes.channel_payload();
        if is_short && self.links[rank].as_ref().is_some_and(|link| link.send_limit == 0) {
            self.consider_resuming(rank);
        }
        if self.neighbours[rank].is_dead {
            return Some(true);
        } else if let Some(link) = &mut self.links[rank] {
            if len < link.send_limit {
                return Some(link.send(header, len, true, fill));
            } else if !is_short && !link.pause() {
                return Some(false);
            }
        }
        let has_gone = self.enqueue(rank, header, len, fill);
        if has_gone {
            self.count_queued(rank, len);
        }
        Some(has_gone)
    }

    fn enqueue(&mut self, rank: usize, header: Header, len: usize, fill: &mut dyn FnMut(&mut [u8])) -> bool {
        let (memory, me, theirs) = (self.memory(), self.segment.me(), self.segment.control_block(rank));
        if self.awaits_arrivals_until.is_some_and(|deadline| !theirs.has_arrived() && Instant::now() < deadline) {
            return false;
        }
        // SAFETY: we keep the segment.
        let has_gone = unsafe { memory.queue(rank) }.send(me, &memory.mailbox(me).writing_to.0, header, len, fill);
        if has_gone {
            // As for a channel, the receiver's first sleep is short in case this misses it.
            compiler_fence(Ordering::SeqCst);
            theirs.wakeup.notify_unfenced();
        }
        has_gone
    }

    #[inline(never)]
    fn drain_queue(&mut self, receiver: &mut (impl Receiver + ?Sized)) -> bool {
        for taken in 0..BURST {
            match self.receive_queued(&mut |frame| receiver.accept(frame)) {
                Some(true) if receiver.is_satisfied() => break,
                Some(true) => {}
                _ => return taken > 0,
            }
        }
        true
    }

    #[inline]
    fn rank_of(&self, peer: Peer) -> Option<usize> {
        self.segment.rank_of(peer).filter(|&rank| rank != self.segment.me())
    }

    #[inline]
    fn memory(&self) -> &LaneMemory {
        &self.segment.lanes[self.lane]
    }
}

/// Says whether there was any frame that the receiver took.
#[inline(always)]
fn drain(link: &mut Link, receiver: &mut (impl Receiver + ?Sized)) -> bool {
    for taken in 0..BURST {
        match link.receive(
            #[inline(always)]
            |frame| receiver.accept(frame),
        ) {
            Some(true) if receiver.is_satisfied() => break,
            Some(true) if taken >= 2 => link.read_ahead(),
            Some(true) => {}
            _ => return taken > 0,
        }
    }
    true
}
