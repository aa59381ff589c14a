//! The contract of boards, on which a rank writes data once for several others of its host to read in place.
//!
//! Each rank has one board, whatever the number of communicators, and only it writes there. A *notice* on it is a flag
//! with data. Nothing is matched or queued: the writer and its readers each work out the notice's id, and so its slot.

use std::ptr::NonNull;

use ferry_system::topology::Locality;

use crate::Peer;

pub const NOTICE_SLOTS: usize = u64::BITS as usize;

/// Tells a notice from all others of its writer. It is never 0, and its lowest bits are the notice's slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct NoticeId(pub u64);

/// The room that a notice needs on its writer's board.
#[derive(Clone, Copy)]
pub struct Room {
    pub id: NoticeId,
    pub len: usize,
    /// Where the data must start, for a writer that plans its board so that it cannot fragment. A multiple of 64.
    pub offset: Option<usize>,
}

/// A notice as a reader finds it. The data stays as it is until the reader [releases](Boards::release) it.
#[derive(Clone, Copy)]
pub struct Notice {
    /// The writer's own word about it.
    pub label: u32,
    /// `None` if the notice is not meant for this rank, which must then not release it either.
    pub data: Option<NonNull<[u8]>>,
}

/// One rank's view of its host's boards. No method blocks, and every peer named is on this host or is this rank.
pub trait Boards: Send {
    /// How many bytes the notices on a board may have together.
    fn capacity(&self) -> usize;

    /// `None` until that rank has started.
    fn locality(&self, peer: Peer) -> Option<Locality>;

    /// Sets the room aside, unless there are [obstacles](Self::obstacles).
    fn reserve(&mut self, room: Room) -> Option<NonNull<u8>>;

    /// `None` if the room is free. Otherwise a bit for the slot of each notice that may be in its way.
    fn obstacles(&mut self, room: Room) -> Option<u64>;

    /// Shows a notice that has been reserved and filled. It stays until each of the distinct `readers` has released it.
    fn publish(&mut self, id: NoticeId, label: u32, readers: &[Peer]);

    fn look(&mut self, writer: Peer, id: NoticeId) -> Option<Notice>;

    fn release(&mut self, notices: &[(Peer, NoticeId)]);

    /// Each slot of this rank's board with a notice that is not released, as a bit, for each reader that has any.
    fn unreleased(&mut self) -> Vec<(Peer, u64)>;

    /// A hint that these notices will be looked for next.
    fn prefetch(&self, _writers: &[Peer], _id: NoticeId) {}

    /// Has `writer` wake this rank when it starts, or next publishes. Says whether it had not been asked yet.
    fn ask_for_notice(&mut self, _writer: Peer) -> bool {
        false
    }

    /// Has this rank woken when its readers release notices.
    fn ask_for_room(&mut self) {}

    /// Tells a simulated board which bytes of a notice this rank reads.
    fn note_read(&mut self, _writer: Peer, _id: NoticeId, _part: std::ops::Range<usize>) {}
}

impl NoticeId {
    /// The id of the notice that is `step` after this one. Consecutive steps have consecutive slots.
    pub fn after(self, step: u64) -> Self {
        Self(self.0.wrapping_add(step) | 1 << 63)
    }

    pub fn slot(self) -> usize {
        self.0 as usize % NOTICE_SLOTS
    }
}
