//! The transport between ranks on one host.
//!
//! Each pair of ranks gets a [`Link`] when it first talks. A rank polls only a few links, which it *watches*; a sender
//! on any other link *knocks*, by setting its flag on the receiver's desk. So a poll stays cheap on a host of any size.

mod bell;
mod board;
mod channel;
mod link;
mod remote;
mod segment;
mod slot;
mod sync;

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

pub use bell::{Bell, Listening};
use board::Board;
pub use board::{SHEET, SHEETS};
pub use link::{Link, Ticket};
pub use remote::RemoteMemory;
pub use segment::{Region, Segment};

use crate::{Frame, Header, Peer, Receiver};

/// Independent sets of links, so that threads need not share one.
pub const LANES: usize = 4;

const MOST_WATCHED: usize = 16;
/// Polls between two reviews of which links deserve watching.
const REVIEW_PERIOD: u32 = 4096;
/// Frames taken from one link before the others get their turn.
const BURST: usize = 64;

/// One rank's end of one lane.
pub struct Shm {
    segment: Arc<Segment>,
    lane: usize,
    /// This host's ranks, in ascending order.
    peers: Arc<[Peer]>,
    /// What to take from a peer's number to index `links`. Out of all range unless the ranks are consecutive.
    first_peer: usize,
    links: Box<[Option<Box<Link>>]>,
    board: Option<Board>,
    watched: Vec<usize>,
    /// A bit for each rank.
    knocks: NonNull<[AtomicU64]>,
    polls_to_review: u32,
}

// SAFETY: `knocks` points into `segment`.
unsafe impl Send for Shm {}

impl Shm {
    pub fn new(segment: Arc<Segment>, lane: usize, peers: Arc<[Peer]>) -> Self {
        assert!(peers.len() == segment.ranks() && peers.is_sorted() && lane < LANES);
        let consecutive = peers[peers.len() - 1].0 - peers[0].0 < peers.len() as u32;
        let first_peer = if consecutive { peers[0].0 as usize } else { usize::MAX / 2 };
        Self {
            knocks: NonNull::from(segment.knocks(segment.me(), lane)),
            links: peers.iter().map(|_| None).collect(),
            board: None,
            watched: Vec::new(),
            polls_to_review: REVIEW_PERIOD,
            segment,
            lane,
            peers,
            first_peer,
        }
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

    /// Sends one frame of up to [`SHEET`] bytes to several peers, and writes its payload once. Goes through them in order
    /// while there is room, and returns how many have got it.
    pub fn multicast(&mut self, peers: &[Peer], header: Header, len: usize, fill: impl FnOnce(&mut [u8])) -> usize {
        let board = self.board.take().unwrap_or_else(|| self.segment.map_board(self.segment.me(), self.lane));
        let sent = board.post(len, peers.len() as u32, fill).map_or(0, |posting| {
            let sent = peers
                .iter()
                .take_while(|&&peer| self.link(peer).is_some_and(|link| link.send_posted(header, posting)))
                .count();
            (sent..peers.len()).for_each(|_| board.release(posting));
            sent
        });
        self.board = Some(board);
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
        if self.anyone_knocked() {
            moved |= self.answer_knocks(receiver);
        }
        moved
    }

    /// Offers `take` a frame from any link. Says whether there was one, or else somebody has knocked.
    #[inline(never)]
    pub fn look_at_any(&mut self, mut take: impl FnMut(Frame) -> bool) -> bool {
        self.anyone_knocked() || {
            let mut offer =
                |&rank: &usize| self.links[rank].as_mut().and_then(|link| link.receive(&mut take)).is_some();
            // The others come first next time.
            self.watched.iter().position(&mut offer).map(|place| self.watched.rotate_left(place + 1)).is_some()
        }
    }

    /// Fetches what has come on all links at once, where a poll would wait for one after the other.
    pub fn look_ahead(&self) {
        self.watched_links().for_each(Link::look_ahead);
    }

    /// Whether any sender has been told not to knock.
    pub fn is_watching(&self) -> bool {
        self.watched_links().any(Link::is_watched)
    }

    /// Makes senders knock, which rings this rank's bell. Poll once more afterwards.
    ///
    /// A frame sent at this very moment may come without a knock. Its link is still polled, so it is enough that the
    /// first sleep after this call is short.
    pub fn before_sleep(&mut self) {
        self.links.iter_mut().flatten().for_each(|link| link.ask_for_room_if_full());
        self.stop_watching();
    }

    #[inline]
    fn anyone_knocked(&self) -> bool {
        self.knocks().iter().any(|word| word.load(Ordering::Relaxed) != 0)
    }

    #[inline(never)]
    fn answer_knocks(&mut self, receiver: &mut (impl Receiver + ?Sized)) -> bool {
        let mut moved = false;
        for word in 0..self.knocks().len() {
            // Acquire: pairs with `Segment::knock`.
            let mut senders = self.knocks()[word].swap(0, Ordering::Acquire);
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
            self.segment.knock(self.segment.me(), self.lane, rank);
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

    /// Drops the links that have not knocked since the last review, and puts the rest to the same test.
    fn review(&mut self) {
        self.polls_to_review = REVIEW_PERIOD;
        for rank in std::mem::take(&mut self.watched) {
            match self.open(rank).is_watched() {
                true => self.watched.push(rank),
                false => self.segment.knock(self.segment.me(), self.lane, rank), // for a last look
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

    #[inline(always)]
    fn knocks(&self) -> &[AtomicU64] {
        // SAFETY: `self.segment` keeps them mapped.
        unsafe { self.knocks.as_ref() }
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
            Some(true) if receiver.is_content() => break,
            Some(true) if taken >= 2 => link.read_ahead(),
            Some(true) => {}
            outcome => return Drained { any: taken > 0, all: outcome.is_none() },
        }
    }
    Drained { any: true, all: false }
}
