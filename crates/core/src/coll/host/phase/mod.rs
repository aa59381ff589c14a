//! The steps that a host's algorithms are written in: reserve, publish, fetch and release.
//!
//! A notice is named by its writer and a step number. It may be [spilt](spill), and messages have no step number, so a
//! reader must fetch from any one writer in the order of publication.

mod spill;

use std::mem::ManuallyDrop;
use std::ops::Range;
use std::time::{Duration, Instant};

use ferry_engine::{Reservation, Sighting};
use ferry_params::IS_INSTRUMENTED;
use ferry_system::cache::prefetch_for_read;
use ferry_transport::{Notice, NoticeId, Peer, Room};
use smallvec::SmallVec;

use self::spill::Spills;
use super::shape::TreeShape;
use crate::coll::subgroup::Level;
use crate::coll::{LengthRule, Schedule};
use crate::comm::DomainTree;
use crate::datatype::Buffer;
use crate::error;

/// How often a blocking call yields for a notice before it makes a request of it, and so polls for other work too.
const TURNS: usize = 4;

/// Algorithms fetch several notices before they read any, so prefetching the start of each overlaps their cache misses.
const PREFETCHED_LINES: usize = 16;

/// How long a rank waits for notices once it has found that the ranks disagree. Their algorithms may differ, so some may
/// never come, but a notice that comes and is not fetched keeps its room for good.
const PATIENCE_IN_DISPUTE: Duration = Duration::from_secs(1);

/// One algorithm's use of the boards. It must end with [`Self::finish`].
pub struct BoardPhase<'s, 'a> {
    pub sched: &'s mut Schedule<'a>,
    pub tree: &'a DomainTree,
    first: NoticeId,
    /// Where the next notice's data goes, if the algorithm plans the board. Those after it follow in a row.
    pub offset: Option<usize>,
    /// The notices that have been fetched and not released.
    held: SmallVec<[(Peer, NoticeId); 16]>,
    /// Leaked if the phase is dropped halfway, since a message may still use its memory.
    spills: Option<ManuallyDrop<Box<Spills>>>,
}

/// What a reader takes of a notice.
#[derive(Clone)]
pub enum Part {
    /// One of so many equal shares, of whatever length the writer has chosen.
    Share { index: usize, count: usize },
    /// A range of a notice that must be `len` bytes long.
    Exact { len: usize, range: Range<usize> },
}

impl Part {
    pub const WHOLE: Self = Self::Share { index: 0, count: 1 };

    pub fn all_of(len: usize) -> Self {
        Self::Exact { len, range: 0..len }
    }

    fn within(&self, len: usize) -> Range<usize> {
        match *self {
            Self::Share { count: 1, .. } => 0..len,
            Self::Share { index, count } => len / count * index..len / count * (index + 1),
            Self::Exact { ref range, .. } => range.clone(),
        }
    }
}

impl<'s, 'a> BoardPhase<'s, 'a> {
    /// The first phase of a group waits for all its ranks to start, since its tree depends on where they run.
    pub async fn start(sched: &'s mut Schedule<'a>, shape: impl FnOnce(&Schedule) -> TreeShape) -> Self {
        let shape = shape(sched);
        let trees = if let Level::Host(trees) = sched.ranks.level { trees } else { &sched.comm.placement().trees };
        let tree = match trees[shape as usize].get() {
            Some(tree) => tree,
            None => {
                let tree = Box::pin(shape.build(sched)).await;
                trees[shape as usize].get_or_init(|| tree)
            }
        };
        Self { first: sched.next_board_phase(), sched, tree, offset: None, held: SmallVec::new(), spills: None }
    }

    /// How many bytes a rank's notices may have together.
    pub fn capacity(&self) -> usize {
        self.sched.comm.engine().board_capacity().unwrap_or(0)
    }

    /// Room for a notice. Fill it, and publish it before the next is reserved.
    #[inline]
    pub async fn reserve(&mut self, step: usize, len: usize) -> Buffer {
        let (comm, key) = (self.sched.comm, self.sched.key(self.sched.rank()));
        let room = Room { id: self.id(step), len, offset: self.offset };
        self.offset = self.offset.map(|offset| offset + len.next_multiple_of(64));
        loop {
            let wait = match comm.engine().reserve(comm.lane(), key, room) {
                // SAFETY: the room is this rank's alone until it is published, and the buffer is not used after that.
                Reservation::At(start) => return unsafe { Buffer::from_raw(start.as_ptr(), len) },
                Reservation::Later(wait) => Some(wait),
                Reservation::Refused => None,
            };
            if !matches!(wait, Some(wait) if self.sched.wait(wait).await) {
                return Box::pin(self.reserve_spill(len)).await;
            }
        }
    }

    /// Fills reserved room with the packed bytes of `data` from `offset` on.
    #[inline]
    pub fn fill(&mut self, room: &Buffer, data: &Buffer, offset: usize) {
        if data.device().is_some() {
            return self.sched.download(data, offset, room);
        }
        self.sched.comm.engine().fill_notice(room, data, offset);
    }

    /// Shows the reserved notice to distinct ranks, each of which will fetch the given range of it.
    #[inline]
    pub fn publish(&mut self, step: usize, readers: impl Iterator<Item = (usize, Range<usize>)>) {
        if let Some(bytes) = self.spills.as_mut().and_then(|spills| spills.reserved.take()) {
            return self.spill(bytes, &mut { readers });
        }
        let (comm, ranks) = (self.sched.comm, self.sched.ranks);
        let (process, mut peers) = (comm.process(), SmallVec::<[Peer; 128]>::new());
        let is_counted = process.tools().is_on();
        for (rank, part) in readers {
            peers.push(ranks.peer(rank));
            if is_counted && rank != ranks.rank {
                process.count_internal(ranks.peer(rank), part.len());
            }
        }
        comm.engine().publish(comm.lane(), self.id(step), self.sched.envelope(ranks.rank), &peers);
    }

    /// Publishes a copy of `data`, all of which each reader will fetch.
    #[inline]
    pub async fn post(&mut self, step: usize, data: &Buffer, readers: impl Iterator<Item = usize>) {
        self.post_part(step, data, 0..data.len(), readers).await;
    }

    /// The same for a range of its packed bytes.
    #[inline]
    pub async fn post_part(
        &mut self,
        step: usize,
        data: &Buffer,
        range: Range<usize>,
        readers: impl Iterator<Item = usize>,
    ) {
        let room = self.reserve(step, range.len()).await;
        self.fill(&room, data, range.start);
        self.publish(step, readers.map(|reader| (reader, 0..range.len())));
    }

    /// A hint that these ranks' notices will be fetched next, so that their cache misses can overlap.
    pub fn expect(&self, step: usize, writers: impl Iterator<Item = usize>) {
        let writers: SmallVec<[Peer; 128]> = writers.map(|rank| self.sched.ranks.peer(rank)).collect();
        self.sched.comm.engine().prefetch(self.sched.comm.lane(), &writers, self.id(step));
    }

    /// Waits for a notice, and returns a part of it in place, to be read until the next [`Self::release`]. After an error
    /// that part is zeros, or empty if it is a share.
    #[inline]
    pub async fn fetch(&mut self, from: usize, step: usize, part: Part) -> Buffer {
        let fetched = self.try_fetch(from, step, &part).await;
        fetched.unwrap_or_else(|| self.hold_private(part.within(0).len()))
    }

    /// The same, but with `None` after an error.
    #[inline]
    pub async fn try_fetch(&mut self, from: usize, step: usize, part: &Part) -> Option<Buffer> {
        if let Some(notice) = self.look_briefly(from, step) {
            return self.open(from, step, notice, part);
        }
        Box::pin(self.fetch_later(from, step, part)).await
    }

    /// Waits briefly, with no request: by spinning, or by giving the other ranks a turn or two.
    #[inline]
    fn look_briefly(&self, from: usize, step: usize) -> Option<Notice> {
        let (comm, writer) = (self.sched.comm, self.sched.ranks.peer(from));
        let mut turns = if self.sched.is_blocking { TURNS } else { 0 };
        loop {
            if let Some(notice) = comm.engine().look(comm.lane(), writer, self.id(step), self.sched.spins) {
                return Some(notice);
            }
            turns = turns.checked_sub(1).filter(|_| comm.engine().give_way())?;
        }
    }

    async fn fetch_later(&mut self, from: usize, step: usize, part: &Part) -> Option<Buffer> {
        let comm = self.sched.comm;
        loop {
            let deadline = self.deadline();
            let wait = match comm.engine().seek(comm.lane(), self.sched.key(from), self.id(step), deadline) {
                Sighting::Notice(notice) => return self.open(from, step, notice, part),
                Sighting::Message(len) => Err(len),
                Sighting::Later(wait) => Ok(wait),
                Sighting::Overdue => return None,
            };
            match wait {
                Ok(wait) if self.sched.wait(wait).await => {}
                Ok(_) => return None,
                Err(len) => return self.receive_spill(from, len, part).await,
            }
        }
    }

    fn deadline(&mut self) -> Option<Instant> {
        let is_disputed = self.sched.is_disputed();
        is_disputed.then(|| *self.spills().deadline.get_or_insert_with(|| Instant::now() + PATIENCE_IN_DISPUTE))
    }

    /// Lets the writers of all that has been fetched use their room again.
    #[inline]
    pub fn release(&mut self) {
        if !self.held.is_empty() {
            self.sched.comm.engine().release(self.sched.comm.lane(), &self.held);
            self.held.clear();
        }
        self.spills.iter_mut().for_each(|spills| spills.received.clear());
    }

    #[inline]
    pub async fn finish(&mut self) {
        self.release();
        if self.sched.is_disputed() {
            self.announce_dispute();
        }
        if self.spills.is_some() {
            Box::pin(self.wait_for_spills(None)).await;
            drop(self.spills.take().map(ManuallyDrop::into_inner));
        }
    }

    #[inline]
    fn id(&self, step: usize) -> NoticeId {
        self.first.after(step as u64)
    }

    #[inline]
    fn open(&mut self, from: usize, step: usize, notice: Notice, part: &Part) -> Option<Buffer> {
        let (comm, writer) = (self.sched.comm, self.sched.ranks.peer(from));
        let is_this_call = self.sched.check_signature(from, notice.label);
        let Some(data) = notice.data else {
            self.sched.fail(error!(NotSame, "the ranks of {} pass different counts to a collective", comm.describe()));
            return None;
        };
        self.held.push((writer, self.id(step)));
        if !is_this_call || !self.has_len(from, data.len(), part) {
            return None;
        }
        let range = part.within(data.len());
        if IS_INSTRUMENTED {
            comm.engine().note_read(comm.lane(), writer, self.id(step), range.clone());
        }
        // SAFETY: the writer leaves the data as it is until it is released, and algorithms only read it until then.
        let part = unsafe { Buffer::from_raw(data.cast().as_ptr(), data.len()) }.part(range);
        let lines = part.as_bytes().unwrap_or_default().chunks(64);
        lines.take(PREFETCHED_LINES).for_each(|line| prefetch_for_read(line.as_ptr()));
        Some(part)
    }

    #[inline]
    fn has_len(&mut self, from: usize, sent: usize, part: &Part) -> bool {
        let &Part::Exact { len, .. } = part else { return true };
        self.sched.check_len(from, sent, len, LengthRule::Exact);
        sent == len
    }
}
