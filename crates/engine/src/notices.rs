//! Notices on the [boards](ferry_transport::Boards) of a host, which is how its collectives move data.
//!
//! Every call here needs [`Engine::board_capacity`] to be there. None blocks: where it would, it returns a request that
//! completes when the call is worth making again. A notice that finds no room is sent as a message instead, with the key
//! that its reader names.

use std::time::Instant;

use ferry_datatype::Buffer;
use ferry_system::topology::Locality;
use ferry_transport::{Notice, NoticeId, Peer, Room};

use crate::{Engine, Envelope, Key, Request, Reservation, Sighting};

impl Engine {
    /// How many bytes this rank's notices may have together. `None` if it has no board.
    pub fn board_capacity(&self) -> Option<usize> {
        self.board_capacity
    }

    /// Where the key's peer runs, or else a request that completes when it has started.
    pub fn locality(&self, lane: usize, key: Key) -> Result<Locality, Request> {
        self.lane(lane).locality(key)
    }

    /// Sets room aside for a notice. The key is that of a message in its place, for any peer.
    #[inline]
    pub fn reserve(&self, lane: usize, key: Key, room: Room) -> Reservation {
        self.lane(lane).reserve(key, room, self.patience())
    }

    /// Fills such room with the packed bytes of `data` from `offset` on.
    #[inline]
    pub fn fill_notice(&self, room: &Buffer, data: &Buffer, offset: usize) {
        room.fill_with(0..room.len(), |room| self.board_stores.pack(data, offset, room));
    }

    /// Shows a notice that has been reserved and filled. The envelope is that of a message in its place, for any peer.
    #[inline]
    pub fn publish(&self, lane: usize, id: NoticeId, envelope: Envelope, readers: &[Peer]) {
        self.lane(lane).publish(id, envelope, readers);
        self.notify();
    }

    /// Looks for a notice at most once more than `spins` times.
    #[inline]
    pub fn look(&self, lane: usize, writer: Peer, id: NoticeId, spins: u32) -> Option<Notice> {
        let mut lane = self.lane(lane);
        let boards = lane.boards();
        for _ in 0..spins {
            if let Some(notice) = boards.look(writer, id) {
                return Some(notice);
            }
            std::hint::spin_loop();
        }
        boards.look(writer, id)
    }

    /// Looks for a notice from the key's peer, and for a message in its place.
    pub fn seek(&self, lane: usize, key: Key, id: NoticeId, deadline: Option<Instant>) -> Sighting {
        self.lane(lane).seek(key, id, deadline)
    }

    #[inline]
    pub fn release(&self, lane: usize, notices: &[(Peer, NoticeId)]) {
        self.lane(lane).boards().release(notices);
    }

    /// A hint that these notices will be looked for next.
    pub fn prefetch(&self, lane: usize, writers: &[Peer], id: NoticeId) {
        self.lane(lane).boards().prefetch(writers, id);
    }

    /// See [`Boards::note_read`](ferry_transport::Boards::note_read).
    pub fn note_read(&self, lane: usize, writer: Peer, id: NoticeId, part: std::ops::Range<usize>) {
        self.lane(lane).boards().note_read(writer, id, part);
    }

    /// For each notice and each reader that has not released it: the lane, and the envelope of a message in its place.
    pub fn unread_notices(&self) -> Vec<(usize, Envelope)> {
        self.lanes().flat_map(|lane| self.lane(lane).unread_notices().into_iter().map(move |it| (lane, it))).collect()
    }
}
