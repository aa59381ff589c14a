//! How large the parts of a lane's shared memory are, and where they lie.
//!
//! All of it grows with the number of ranks, and a page costs memory only once it is touched. Parts of one kind lie
//! together, so that short messages to or from all ranks need few page tables. In order:
//!
//! | Part | For | Holds |
//! |---|---|---|
//! | [`Mailbox`] | each rank | the positions of its receive queue, and its tickets |
//! | Users | each channel | how many ends have yet to leave it |
//! | Flags | each rank | the slots of its receive queue, its board's notices, and its releases of others' notices |
//! | Data | each rank | the payloads in its receive queue, and its board's data |
//! | Channel | each busy pair | a half for each direction, and the shuttles |

use std::io;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::board::{BoardMemory, NoticeSlot};
use super::channel::{CachePadded, Channel, ChannelHeader, LINE, Rings, Shuttles};
use super::distance::Beacons;
use super::heap::{Heap, HeapRegion, whole_pages};
use super::queue::{Queue, QueueHeader, WritingTo};
use super::tickets::Tickets;
use crate::NOTICE_SLOTS;

/// The most channels that one rank has, and polls.
pub const MOST_CHANNELS: usize = 12;
/// Up to this many ranks, a pair keeps its channel, and that takes frames of any length.
pub const FEW_RANKS: usize = 4;
const QUEUE_SLOTS: usize = 256;
/// Half a page at the start of each half of a channel, so that long payloads start mid-page. Long buffers start near a
/// page's start, and a copy is slow where its two ends are at about the same offset.
const CHANNEL_HEADER: usize = 2048;

/// In bytes. From 33 to 2,048 ranks a lane takes less than 1 MiB a rank, even if all of it is touched.
#[derive(Clone, Copy)]
pub struct Sizes {
    pub queue: usize,
    pub channel: usize,
    pub board: usize,
}

pub fn board_capacity(ranks: usize) -> usize {
    Sizes::for_ranks(ranks).board
}

impl Sizes {
    fn for_ranks(ranks: usize) -> Self {
        let (queue, channel, board) = match ranks {
            ..=FEW_RANKS => (512, 512, 2048),
            _ if ranks <= 8 => (512, 64, 2048),
            _ if ranks <= 32 => (512, 32, 1024),
            _ => (256, 8, 480),
        };
        Self { queue: queue << 10, channel: channel << 10, board: board << 10 }
    }

    pub fn queue_payload(self) -> usize {
        self.queue / 4
    }

    pub fn channel_payload(self) -> usize {
        self.channel / 4
    }

    fn channel_slots(self) -> usize {
        (self.channel / (8 * LINE)).clamp(64, 512)
    }

    fn shuttles(self) -> usize {
        (self.channel >> 15).clamp(2, Shuttles::MOST)
    }

    fn channel_half(self) -> usize {
        whole_pages(CHANNEL_HEADER + self.channel_slots() * LINE + self.channel)
    }
}

#[repr(C)]
pub struct Mailbox {
    queue: QueueHeader,
    pub writing_to: CachePadded<WritingTo>,
    /// How many channels this rank has, or has been promised.
    pub channels: AtomicU32,
    pub tickets: Tickets,
}

pub struct LaneMemory {
    region: HeapRegion,
    pub sizes: Sizes,
    mailboxes: Array,
    users: Array,
    flags: Array,
    data: Array,
    channels: Array,
}

/// Items of one length, one after the other.
#[derive(Clone, Copy)]
struct Array {
    start: usize,
    stride: usize,
    count: usize,
}

impl LaneMemory {
    pub fn open(heap: &Arc<Heap>, lane: usize, ranks: usize) -> io::Result<Self> {
        const { assert!(size_of::<ChannelHeader>() + size_of::<Beacons>() <= CHANNEL_HEADER) };
        let (sizes, pairs) = (Sizes::for_ranks(ranks), ranks * MOST_CHANNELS.min(ranks - 1) / 2);
        let flags = QUEUE_SLOTS * LINE + NOTICE_SLOTS * size_of::<NoticeSlot>() + ranks * size_of::<AtomicU64>();
        let channel =
            2 * sizes.channel_half() + whole_pages(sizes.shuttles() * sizes.channel_payload() + CHANNEL_HEADER);
        let mailboxes = Array { start: 0, stride: size_of::<Mailbox>(), count: ranks };
        let users = Array { start: mailboxes.end(), stride: size_of::<AtomicU32>(), count: pairs };
        let flags = Array { start: whole_pages(users.end()), stride: whole_pages(flags), count: ranks };
        let data = Array { start: flags.end(), stride: whole_pages(sizes.queue + sizes.board), count: ranks };
        let channels = Array { start: data.end(), stride: channel, count: pairs };
        Ok(Self { region: heap.well_known(lane, channels.end())?, sizes, mailboxes, users, flags, data, channels })
    }

    /// Puts a rank's queue and board on its NUMA node. It reads the one, and is the only writer of the other.
    pub fn place_rank(&self, rank: usize, node: u32) {
        self.region.mapping.prefer_node(self.flags.item(rank), node);
        self.region.mapping.prefer_node(self.data.item(rank), node);
    }

    /// Puts the half of a channel that `side` reads on that side's NUMA node.
    pub fn place_channel(&self, channel: usize, side: usize, node: u32) {
        let start = self.channels.item(channel).start + (side ^ 1) * self.sizes.channel_half();
        self.region.mapping.prefer_node(start..start + self.sizes.channel_half(), node);
    }

    pub fn mailbox(&self, rank: usize) -> &Mailbox {
        // SAFETY: it is aligned, and valid when zeroed.
        unsafe { self.at(self.mailboxes.item(rank).start).as_ref() }
    }

    /// # Safety
    /// The queue is not used after this is dropped.
    #[inline]
    pub unsafe fn queue(&self, rank: usize) -> Queue {
        let (slots, bytes) = (self.at(self.flags.item(rank).start), self.at(self.data.item(rank).start));
        let rings = Rings { slots, slot_count: QUEUE_SLOTS as u64, bytes, byte_count: self.sizes.queue as u64 };
        // SAFETY: the memory starts zeroed, and is that queue's alone.
        unsafe { Queue::new(&self.mailbox(rank).queue, rings, rank) }
    }

    pub fn boards(&self) -> BoardMemory {
        let notices = self.flags.start + QUEUE_SLOTS * LINE;
        BoardMemory {
            notices: self.at(notices),
            releases: self.at(notices + NOTICE_SLOTS * size_of::<NoticeSlot>()),
            flag_stride: self.flags.stride,
            data: self.at(self.data.start + self.sizes.queue),
            data_stride: self.data.stride,
            capacity: self.sizes.board,
            ranks: self.flags.count,
        }
    }

    pub fn channel_count(&self) -> usize {
        self.channels.count
    }

    pub fn channel_users(&self, channel: usize) -> &AtomicU32 {
        // SAFETY: it is aligned, and valid when zeroed.
        unsafe { self.at(self.users.item(channel).start).as_ref() }
    }

    /// # Safety
    /// The channel is this end's, and one other's with the other `side`. It is not used after this is dropped.
    pub unsafe fn channel(&self, channel: usize, side: usize) -> Channel {
        let (start, sizes) = (self.channels.item(channel).start, self.sizes);
        let rings = [0, 1].map(|from| {
            let (slots, slot_count) = (start + from * sizes.channel_half() + CHANNEL_HEADER, sizes.channel_slots());
            let bytes = self.at(slots + slot_count * LINE);
            Rings { slots: self.at(slots), slot_count: slot_count as u64, bytes, byte_count: sizes.channel as u64 }
        });
        let first = self.at(start + 2 * sizes.channel_half() + CHANNEL_HEADER);
        let shuttles = Shuttles { first, count: sizes.shuttles() as u8, len: sizes.channel_payload() };
        // SAFETY: a channel's memory is zero while it is free; the rest is the caller's promise.
        unsafe { Channel::new(self.at(start).as_ref(), rings, shuttles, side) }
    }

    pub fn beacons(&self, channel: usize) -> NonNull<Beacons> {
        self.at(self.channels.item(channel).start + size_of::<ChannelHeader>())
    }

    /// Maps some bytes of a channel, and says whether it has any there.
    pub fn fault_in(&self, channel: usize, bytes: Range<usize>) -> bool {
        let Range { start, end } = self.channels.item(channel);
        self.region.mapping.fault_in(end.min(start + bytes.start)..end.min(start + bytes.end));
        start + bytes.start < end
    }

    /// Maps both rings of slots, so that the first trip round them takes no page faults.
    pub fn fault_in_slots(&self, channel: usize) {
        for half in [0, self.sizes.channel_half()] {
            self.fault_in(channel, half..half + CHANNEL_HEADER + self.sizes.channel_slots() * LINE);
        }
    }

    /// Gives a channel's pages back to the system, which zeroes them.
    pub fn discard_channel(&self, channel: usize) -> io::Result<()> {
        self.region.mapping.discard(self.channels.item(channel))
    }

    fn at<T>(&self, offset: usize) -> NonNull<T> {
        // SAFETY: every offset comes from one of the arrays, which all lie in the region.
        unsafe { self.region.mapping.start().add(offset).cast() }
    }
}

impl Array {
    #[inline]
    fn item(self, index: usize) -> Range<usize> {
        assert!(index < self.count);
        self.start + index * self.stride..self.start + (index + 1) * self.stride
    }

    fn end(self) -> usize {
        self.start + self.count * self.stride
    }
}
