//! [`Boards`] over a host's shared memory: peers become ranks, and sleepers are woken.

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{Ordering, compiler_fence};

use ferry_system::topology::Locality;

use super::board::Board;
use super::segment::{Deed, Segment};
use crate::{Boards, Notice, NoticeId, Peer, Room};

pub struct HostBoards {
    board: Board,
    segment: Arc<Segment>,
}

impl HostBoards {
    /// # Safety
    /// This is called once for each lane of a segment.
    pub unsafe fn new(segment: Arc<Segment>, lane: usize) -> Self {
        // SAFETY: the caller's promise, and we keep the segment.
        Self { board: unsafe { Board::new(segment.lanes[lane].boards(), segment.me()) }, segment }
    }

    fn wake_waiters(&self, deed: Deed) {
        compiler_fence(Ordering::SeqCst);
        self.segment.wake_waiters(deed);
    }
}

impl Boards for HostBoards {
    fn capacity(&self) -> usize {
        self.board.capacity()
    }

    fn locality(&self, peer: Peer) -> Option<Locality> {
        self.segment.control_block(rank_of(&self.segment, peer)).locality()
    }

    fn reserve(&mut self, room: Room) -> Option<NonNull<u8>> {
        self.board.reserve(room)
    }

    fn obstacles(&mut self, room: Room) -> Option<u64> {
        self.board.obstacles(room)
    }

    fn publish(&mut self, id: NoticeId, label: u32, readers: &[Peer]) {
        self.board.publish(id, label, readers.iter().map(|&reader| rank_of(&self.segment, reader)));
        self.wake_waiters(Deed::Publish);
    }

    fn look(&mut self, writer: Peer, id: NoticeId) -> Option<Notice> {
        self.board.look(rank_of(&self.segment, writer), id)
    }

    fn release(&mut self, notices: &[(Peer, NoticeId)]) {
        notices.iter().for_each(|&(writer, id)| self.board.release(rank_of(&self.segment, writer), id));
        self.wake_waiters(Deed::MakeRoom);
    }

    fn unreleased(&mut self) -> Vec<(Peer, u64)> {
        self.board.unreleased().map(|(rank, slots)| (self.segment.peer(rank), slots)).collect()
    }

    fn prefetch(&self, writers: &[Peer], id: NoticeId) {
        writers.iter().for_each(|&writer| self.board.prefetch(rank_of(&self.segment, writer), id));
    }

    fn ask_for_notice(&mut self, writer: Peer) -> bool {
        self.segment.ask_to_be_woken(rank_of(&self.segment, writer), Deed::Publish)
    }

    fn ask_for_room(&mut self) {
        // Room comes only when the last of a notice's readers has released it, so one of each is enough to ask.
        let mut covered = 0;
        for (reader, slots) in self.board.unreleased() {
            if slots & !covered != 0 {
                self.segment.ask_to_be_woken(reader, Deed::MakeRoom);
            }
            covered |= slots;
        }
    }
}

#[inline]
fn rank_of(segment: &Segment, peer: Peer) -> usize {
    segment.rank_of(peer).expect("boards serve the ranks of one host")
}
