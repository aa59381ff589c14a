//! A board in shared memory. Every word of it has one writer, and nothing here is a locked instruction.
//!
//! A notice's slot holds its id, which is written last and is the flag, and beside that up to [`INLINE`] bytes of data.
//! Longer data lies in the board's own area. A reader releases a notice by flipping the slot's bit in a word that it keeps
//! for that writer. The writer reads those words only when it runs out of room.

use std::ops::Range;
use std::ptr::NonNull;

use super::channel::LINE;
use super::sync::{AtomicU64, Ordering, UnsafeCell, prefetch_for_read};
use crate::{NOTICE_SLOTS, Notice, NoticeId, Room};

pub const INLINE: usize = 96;
/// Data may take this much of the area before the writer looks for what has been released. Looking costs a cache miss
/// for each reader, and not looking costs colder memory.
const WARM: usize = 32 << 10;

#[repr(C, align(128))]
pub struct NoticeSlot {
    pub id: AtomicU64,
    pub body: UnsafeCell<NoticeBody>,
}

#[repr(C)]
pub struct NoticeBody {
    /// A bit for each reader's rank modulo 64. Ranks that disagree on a call may find a notice that is not for them.
    pub readers: u64,
    pub label: u32,
    pub len: u32,
    /// Where the data starts in the area, if it is not inline.
    pub offset: u64,
    pub inline: [u8; INLINE],
}

/// Where the first rank's board lies, and how far apart the ranks' boards are.
#[derive(Clone, Copy)]
pub struct BoardMemory {
    pub notices: NonNull<NoticeSlot>,
    /// A word for each writer.
    pub releases: NonNull<AtomicU64>,
    pub flag_stride: usize,
    pub data: NonNull<u8>,
    pub data_stride: usize,
    pub capacity: usize,
    pub ranks: usize,
}

/// One rank as the writer of its own board, and as a reader of all.
pub struct Board {
    memory: BoardMemory,
    me: usize,
    /// The slots that are reserved and not yet published.
    reserved: u64,
    /// Those, and the slots that some reader had not released when we last looked.
    busy: u64,
    /// The data of the busy slots, in the order of its place in the area.
    extents: Vec<(Range<usize>, usize)>,
    /// By rank.
    readers: Box<[Reader]>,
}

/// A reader's word of releases: as it will be once it has released all, and as we last saw it.
#[derive(Clone, Copy, Default)]
struct Reader {
    expected: u64,
    seen: u64,
}

// SAFETY: the pointers lead to shared memory that is not tied to a thread.
unsafe impl Send for Board {}

impl Board {
    /// # Safety
    /// The memory starts zeroed, is used for nothing else, and outlives the board. No other has the rank `me`.
    pub unsafe fn new(memory: BoardMemory, me: usize) -> Self {
        let readers = vec![Reader::default(); memory.ranks].into();
        Self { memory, me, reserved: 0, busy: 0, extents: Vec::new(), readers }
    }

    pub fn capacity(&self) -> usize {
        self.memory.capacity
    }

    #[inline]
    pub fn reserve(&mut self, room: Room) -> Option<NonNull<u8>> {
        let (Room { id, len, .. }, (place, offset)) = (room, self.find(room)?);
        (self.reserved, self.busy) = (self.reserved | 1 << id.slot(), self.busy | 1 << id.slot());
        if len > INLINE {
            self.extents.insert(place, (offset..offset + len.next_multiple_of(LINE), id.slot()));
        }
        self.slot(self.me, id).body.with_mut(|body| {
            // SAFETY: every reader of the slot's last notice has released it.
            let body = unsafe { &mut *body };
            (body.len, body.offset) = (len as u32, offset as u64);
            Some(if len > INLINE { self.data(self.me, offset) } else { NonNull::from(&mut body.inline).cast() })
        })
    }

    pub fn obstacles(&mut self, room: Room) -> Option<u64> {
        if self.find(room).is_some() {
            return None;
        } else if self.busy & 1 << room.id.slot() != 0 {
            return Some(1 << room.id.slot());
        }
        let wanted = room.offset.map_or(0..usize::MAX, |offset| offset..offset + room.len);
        let in_the_way =
            self.extents.iter().filter(|(extent, _)| extent.start < wanted.end && wanted.start < extent.end);
        Some(in_the_way.map(|(_, slot)| 1 << slot).sum())
    }

    #[inline]
    pub fn publish(&mut self, id: NoticeId, label: u32, readers: impl Iterator<Item = usize>) {
        assert!(self.reserved & 1 << id.slot() != 0);
        self.reserved ^= 1 << id.slot();
        let mut filter = 0;
        for reader in readers {
            self.readers[reader].expected ^= 1 << id.slot();
            filter |= 1 << (reader % 64);
        }
        let slot = self.slot(self.me, id);
        // SAFETY: the slot is reserved, so nobody reads its body.
        slot.body.with_mut(|body| unsafe { ((*body).readers, (*body).label) = (filter, label) });
        // Release: pairs with the load in `look`.
        slot.id.store(id.0, Ordering::Release);
    }

    #[inline]
    pub fn look(&self, writer: usize, id: NoticeId) -> Option<Notice> {
        let slot = self.slot(writer, id);
        if slot.id.load(Ordering::Acquire) != id.0 {
            return None;
        }
        // SAFETY: the id shows that the writer has finished with the body, which it leaves alone until we release it.
        let body = slot.body.with(|body| unsafe { &*body });
        let (len, offset) = (body.len as usize, body.offset as usize);
        let start = if len > INLINE { self.data(writer, offset) } else { NonNull::from(&body.inline).cast() };
        let is_for_us = body.readers & 1 << (self.me % 64) != 0 && offset + len <= self.memory.capacity;
        Some(Notice { label: body.label, data: is_for_us.then(|| NonNull::slice_from_raw_parts(start, len)) })
    }

    #[inline]
    pub fn release(&mut self, writer: usize, id: NoticeId) {
        let word = self.releases(self.me, writer);
        // Release: our reads are over before `collect_releases` lets the writer use the room again.
        word.store(word.load(Ordering::Relaxed) ^ 1 << id.slot(), Ordering::Release);
    }

    pub fn prefetch(&self, writer: usize, id: NoticeId) {
        prefetch_for_read(self.slot(writer, id));
    }

    /// The readers that have yet to release some slots, and those slots.
    pub fn unreleased(&mut self) -> impl Iterator<Item = (usize, u64)> {
        self.collect_releases::<true>();
        self.readers.iter().map(|reader| reader.expected ^ reader.seen).enumerate().filter(|&(_, slots)| slots != 0)
    }

    /// The index among the extents, and the offset in the area.
    #[inline]
    fn find(&mut self, room: Room) -> Option<(usize, usize)> {
        self.find_within(room, WARM.min(self.memory.capacity)).or_else(|| {
            self.collect_releases::<false>();
            self.find_within(room, self.memory.capacity)
        })
    }

    /// Takes the first gap that will do.
    #[inline]
    fn find_within(&self, Room { id, len, offset }: Room, limit: usize) -> Option<(usize, usize)> {
        if self.busy & 1 << id.slot() != 0 {
            return None;
        } else if len <= INLINE {
            return Some((0, 0));
        }
        let (starts, ends) = (self.extents.iter().map(|it| it.0.end), self.extents.iter().map(|it| it.0.start));
        let gaps = [0].into_iter().chain(starts).zip(ends.chain([limit]));
        gaps.enumerate().find_map(|(place, (gap, end))| {
            let start = offset.unwrap_or(gap);
            (gap <= start && start + len <= end.min(limit)).then_some((place, start))
        })
    }

    /// One reader is enough to keep a slot busy, so the others are looked at only if `OF_ALL`.
    #[inline(never)]
    fn collect_releases<const OF_ALL: bool>(&mut self) {
        let mut busy = self.reserved;
        for rank in 0..self.readers.len() {
            let Reader { expected, seen } = self.readers[rank];
            if (expected ^ seen) & if OF_ALL { !0 } else { !busy } != 0 {
                self.readers[rank].seen = self.releases(rank, self.me).load(Ordering::Acquire);
                busy |= expected ^ self.readers[rank].seen;
            }
        }
        self.busy = busy;
        self.extents.retain(|(_, slot)| busy & 1 << slot != 0);
    }

    #[inline]
    fn slot(&self, writer: usize, id: NoticeId) -> &NoticeSlot {
        assert!(writer < self.memory.ranks && id.slot() < NOTICE_SLOTS);
        // SAFETY: the contract of `new`.
        unsafe { self.memory.notices.byte_add(writer * self.memory.flag_stride).add(id.slot()).as_ref() }
    }

    #[inline]
    fn releases(&self, reader: usize, writer: usize) -> &AtomicU64 {
        assert!(reader < self.memory.ranks && writer < self.memory.ranks);
        // SAFETY: the contract of `new`.
        unsafe { self.memory.releases.byte_add(reader * self.memory.flag_stride).add(writer).as_ref() }
    }

    fn data(&self, writer: usize, offset: usize) -> NonNull<u8> {
        self.memory.data.map_addr(|first| first.saturating_add(writer * self.memory.data_stride + offset))
    }
}
