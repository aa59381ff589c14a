//! The transport between ranks on one host.
//!
//! Each pair of ranks gets a [`Link`] when it first talks. A rank polls only a few links, which it *watches*; a sender
//! on any other link rings its *doorbell*, a bit in the receiver's control block. So a poll stays cheap on a host of
//! any size.

mod broadcast;
mod channel;
mod event_count;
mod link;
mod segment;
mod slot;
mod sync;

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use broadcast::BroadcastBuffer;
pub use broadcast::{BROADCAST_CHUNK, BROADCAST_CHUNKS};
pub use event_count::{EventCount, WaitToken};
pub use link::{Link, Ticket};
pub use segment::{HeapRegion, Segment};

use crate::{Frame, Header, Peer, Receiver};

/// Independent sets of links, so that threads need not share one.
pub const LANES: usize = 4;

const MOST_WATCHED: usize = 16;
/// How many doorbells of unwatched links are answered between two reviews of which links deserve watching.
const REVIEW_PERIOD: u32 = 4096;
/// Frames taken from one link before the others get their turn.
const BURST: usize = 64;

/// One rank's end of one lane.
pub struct Shm {
    segment: Arc<Segment>,
    lane: usize,
    /// This host's ranks, in ascending order.
    peers: Arc<[Peer]>,
    /// Subtracted from a peer's number to index `links`. If the ranks are not consecutive it is huge, so that the
    /// lookup misses and falls back to a search.
    first_peer: usize,
    links: Box<[Option<Box<Link>>]>,
    broadcast: Option<BroadcastBuffer>,
    watched: Vec<usize>,
    /// This rank's doorbells: a bit for each sender.
    doorbells: NonNull<[AtomicU64]>,
    polls_to_review: u32,
}

// SAFETY: `doorbells` points into `segment`.
unsafe impl Send for Shm {}

impl Shm {
    pub fn new(segment: Arc<Segment>, lane: usize, peers: Arc<[Peer]>) -> Self {
        assert!(peers.len() == segment.ranks && peers.is_sorted() && lane < LANES);
        let consecutive = peers[peers.len() - 1].0 - peers[0].0 < peers.len() as u32;
        let first_peer = if consecutive { peers[0].0 as usize } else { usize::MAX / 2 };
        let doorbells = NonNull::from(segment.doorbells(segment.me(), lane));
        let (links, watched, polls_to_review) = (peers.iter().map(|_| None).collect(), Vec::new(), REVIEW_PERIOD);
        Self { segment, lane, peers, first_peer, links, broadcast: None, watched, doorbells, polls_to_review }
    }

    pub fn max_payload(&self) -> usize {
        self.segment.max_payload()
    }

    /// `None` for this rank itself and for ranks on other hosts.
    #[inline(always)]
    pub fn link(&mut self, peer: Peer) -> Option<&mut Link> {
        let rank = (peer.0 as usize).wrapping_sub(self.first_peer);
        if matches!(self.links.get(rank), Some(Some(_))) { self.links[rank].as_deref_mut() } else { self.find(peer) }
    }

    /// Sends one frame of up to [`BROADCAST_CHUNK`] bytes to several peers, and writes its payload once. Goes through them in order
    /// while there is room, and returns how many have got it.
    pub fn multicast(&mut self, peers: &[Peer], header: Header, len: usize, fill: impl FnOnce(&mut [u8])) -> usize {
        let broadcast =
            self.broadcast.take().unwrap_or_else(|| self.segment.map_broadcast(self.segment.me(), self.lane));
        let sent = broadcast.write(len, peers.len() as u32, fill).map_or(0, |chunk_ref| {
            let send = |&&peer: &&Peer| self.link(peer).is_some_and(|link| link.send_chunk_ref(header, chunk_ref));
            let sent = peers.iter().take_while(send).count();
            (sent..peers.len()).for_each(|_| broadcast.release(chunk_ref));
            sent
        });
        self.broadcast = Some(broadcast);
        sent
    }

    /// Delivers what has arrived, and says whether anything had.
    #[inline(always)]
    pub fn poll(&mut self, receiver: &mut (impl Receiver + ?Sized)) -> bool {
        let mut moved = false;
        for &rank in &self.watched {
            if let Some(link) = &mut self.links[rank] {
                moved |= drain(link, receiver).any;
            }
        }
        if self.any_doorbell_rang() {
            moved |= self.answer_doorbells(receiver);
        }
        moved
    }

    /// Offers `take` a frame from any watched link. True if there was one, or if a doorbell has rung and needs a poll.
    #[inline(never)]
    pub fn receive_any(&mut self, mut take: impl FnMut(Frame) -> bool) -> bool {
        self.any_doorbell_rang() || {
            let mut offer =
                |&rank: &usize| self.links[rank].as_mut().and_then(|link| link.receive(&mut take)).is_some();
            let Some(place) = self.watched.iter().position(&mut offer) else { return false };
            // For fairness, the other links come first next time.
            self.watched.rotate_left(place + 1);
            true
        }
    }

    /// Prefetches the next slots of all watched links, so that their cache misses overlap.
    pub fn prefetch_next(&self) {
        self.watched_links().for_each(Link::prefetch_next);
    }

    /// Whether any sender has been told that it need not ring the doorbell.
    pub fn is_watching(&self) -> bool {
        self.watched_links().any(Link::is_watched)
    }

    /// Makes senders ring the doorbell, which wakes this rank. Poll once more afterwards.
    ///
    /// A frame sent at this very moment may come without a doorbell. Its link is still polled, so it is enough that the
    /// first sleep after this call is short.
    pub fn before_sleep(&mut self) {
        self.links.iter_mut().flatten().for_each(|link| link.ask_for_room_if_full());
        self.stop_watching();
    }

    #[inline]
    fn any_doorbell_rang(&self) -> bool {
        self.doorbells().iter().any(|word| word.load(Ordering::Relaxed) != 0)
    }

    #[inline(never)]
    fn answer_doorbells(&mut self, receiver: &mut (impl Receiver + ?Sized)) -> bool {
        let mut moved = false;
        for word in 0..self.doorbells().len() {
            // Acquire: pairs with `Link::ring_doorbell`.
            let mut senders = self.doorbells()[word].swap(0, Ordering::Acquire);
            while senders != 0 {
                moved |= self.answer(64 * word + senders.trailing_zeros() as usize, receiver);
                senders &= senders - 1;
            }
        }
        moved
    }

    fn answer(&mut self, rank: usize, receiver: &mut (impl Receiver + ?Sized)) -> bool {
        let watched = self.try_to_watch(rank);
        let link = self.open(rank);
        link.set_watched(watched);
        let drained = drain(link, receiver);
        if !watched && !drained.all {
            self.ring_own_doorbell(rank);
        }
        drained.any
    }

    fn try_to_watch(&mut self, rank: usize) -> bool {
        if self.watched.contains(&rank) {
            return true;
        }
        if self.watched.len() < MOST_WATCHED {
            self.watched.push(rank);
            return true;
        }
        self.polls_to_review -= 1;
        if self.polls_to_review == 0 {
            self.review();
        }
        false
    }

    /// Stops polling the links that have been silent since the last review. The rest must ring again to survive the
    /// next.
    fn review(&mut self) {
        self.polls_to_review = REVIEW_PERIOD;
        for rank in std::mem::take(&mut self.watched) {
            match self.open(rank).is_watched() {
                true => self.watched.push(rank),
                false => self.ring_own_doorbell(rank), // for a last look
            }
        }
        self.stop_watching();
    }

    fn stop_watching(&self) {
        self.watched_links().for_each(|link| link.set_watched(false));
    }

    fn watched_links(&self) -> impl Iterator<Item = &Link> {
        self.watched.iter().filter_map(|&rank| self.links[rank].as_deref())
    }

    #[cold]
    fn find(&mut self, peer: Peer) -> Option<&mut Link> {
        let rank = self.peers.binary_search(&peer).ok().filter(|&rank| rank != self.segment.me())?;
        Some(self.open(rank))
    }

    fn open(&mut self, rank: usize) -> &mut Link {
        self.links[rank].get_or_insert_with(|| {
            let peer = self.peers[rank];
            let link = Link::open(&self.segment, self.lane, rank, peer);
            Box::new(link.unwrap_or_else(|error| panic!("cannot map the memory shared with rank {}: {error}", peer.0)))
        })
    }

    /// Makes the next poll look at the link from `sender`.
    fn ring_own_doorbell(&self, sender: usize) {
        self.doorbells()[sender / 64].fetch_or(1 << (sender % 64), Ordering::Relaxed);
    }

    fn doorbells(&self) -> &[AtomicU64] {
        // SAFETY: `self.segment` keeps them mapped.
        unsafe { self.doorbells.as_ref() }
    }
}

struct Drained {
    any: bool,
    all: bool,
}

#[inline(always)]
fn drain(link: &mut Link, receiver: &mut (impl Receiver + ?Sized)) -> Drained {
    for taken in 0..BURST {
        match link.receive(
            #[inline(always)]
            |frame| receiver.accept(frame),
        ) {
            Some(true) if receiver.is_satisfied() => break,
            Some(true) if taken >= 2 => link.read_ahead(),
            Some(true) => {}
            outcome => return Drained { any: taken > 0, all: outcome.is_none() },
        }
    }
    Drained { any: true, all: false }
}
