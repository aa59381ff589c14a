//! A rank's receive queue, which every other rank of its host may write to.
//!
//! It is a ring of slots, and a ring of bytes for the payloads that do not fit a slot. A sender claims its place in both
//! with one compare-and-swap of the tail, writes the frame, and then the slot's stamp. The reader polls only its next slot.

use std::ptr::NonNull;
use std::slice;

use super::channel::{BATCHES, CachePadded, LINE, Rings};
use super::slot::{SEQUENCE, SLOT_PAYLOAD, Stamp};
use super::sync::{AtomicU32, AtomicU64, Ordering, prefetch_for_read};
use crate::Header;

/// The number in a stamp holds the payload's length in this many bits, and the sender in the rest.
const LEN_BITS: u32 = 18;
pub const MOST_SENDERS: usize = 1 << (u32::BITS - LEN_BITS);

/// Rewinding takes the tail's cache line from the senders, so it waits until this much of the ring has been used.
const REWOUND_FROM: u32 = 32 << 10;

/// Two [`Position`]s. All zeros is its initial state.
#[repr(C)]
pub struct QueueHeader {
    /// How far senders have claimed.
    pub tail: CachePadded<AtomicU64>,
    /// How far the reader has said that it has come.
    pub freed: CachePadded<AtomicU64>,
}

/// While a sender is between its claim and its stamp: one more than the rank that the queue belongs to. Otherwise 0.
#[derive(Default)]
#[repr(transparent)]
pub struct WritingTo(AtomicU32);

/// A queue, as a sender sees it.
#[derive(Clone, Copy)]
pub struct Queue {
    header: NonNull<QueueHeader>,
    rings: Rings,
    owner: u32,
}

/// The one reader of a queue.
pub struct QueueReader {
    queue: Queue,
    head: Position,
}

/// Counts of slots and bytes, which wrap.
#[derive(Clone, Copy, Default)]
struct Position {
    slot: u32,
    byte: u32,
}

// SAFETY: the pointers lead to shared memory that is not tied to a thread.
unsafe impl Send for Queue {}

impl Queue {
    /// # Safety
    /// The memory starts zeroed, is used for nothing else, and outlives the queue and its reader.
    pub unsafe fn new(header: &QueueHeader, rings: Rings, owner: usize) -> Self {
        debug_assert!(rings.slot_count < SEQUENCE.into() && rings.byte_count / 4 < 1 << LEN_BITS);
        Self { header: header.into(), rings, owner: owner as u32 }
    }

    /// Sends a frame whose payload `fill` writes, or returns false when full. Panics if `len` is more than a quarter of
    /// the ring of bytes.
    #[inline]
    pub fn send(
        &self,
        from: usize,
        writing_to: &WritingTo,
        header: Header,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> bool {
        assert!(len as u64 <= self.rings.byte_count / 4 && from < MOST_SENDERS);
        let Some((slot, start)) = self.claim(writing_to, len) else {
            writing_to.set(0);
            return false;
        };
        let stamp = Stamp::new(slot, true, 0, header.kind, 0, (from as u32) << LEN_BITS | len as u32);
        // SAFETY: the slot and the bytes are ours by the claim, and the reader has freed them.
        unsafe {
            self.rings.slot_at(slot.into()).publish(stamp, |(words, within)| {
                *words = header.words;
                if len <= SLOT_PAYLOAD {
                    return fill(&mut within[..len]);
                }
                within[..size_of::<u32>()].copy_from_slice(&start.to_ne_bytes());
                fill(slice::from_raw_parts_mut(self.rings.byte_at(start.into()), len));
            });
        }
        writing_to.set(0);
        true
    }

    /// Returns the slot, and where a payload that does not fit it starts.
    pub fn claim(&self, writing_to: &WritingTo, len: usize) -> Option<(u32, u32)> {
        // Acquire: pairs with the store in `advance`. It is read before the tail, and so is never ahead of that.
        let freed = Position::from_bits(self.header().freed.0.load(Ordering::Acquire));
        let mut tail = self.header().tail.0.load(Ordering::Relaxed);
        loop {
            let Position { slot, byte } = Position::from_bits(tail);
            let (start, end) = if len <= SLOT_PAYLOAD { (0, byte.into()) } else { self.rings.place(byte.into(), len) };
            let next = Position { slot: slot.wrapping_add(1), byte: end as u32 };
            if u64::from(next.slot.wrapping_sub(freed.slot)) > self.rings.slot_count
                || u64::from(next.byte.wrapping_sub(freed.byte)) > self.rings.byte_count
            {
                return None;
            }
            // Only now, or senders that keep trying a full queue would keep its reader from passing an abandoned slot.
            writing_to.set(self.owner + 1);
            // Release: whoever sees the claim sees that too. See `skip_abandoned`.
            match self.header().tail.0.compare_exchange(tail, next.to_bits(), Ordering::Release, Ordering::Relaxed) {
                Ok(_) => return Some((slot, start as u32)),
                Err(newer) => tail = newer,
            }
        }
    }

    fn header(&self) -> &QueueHeader {
        // SAFETY: the contract of `new`.
        unsafe { self.header.as_ref() }
    }
}

impl QueueReader {
    /// # Safety
    /// The queue has no other reader, and has had none.
    pub unsafe fn new(queue: Queue) -> Self {
        Self { queue, head: Position::default() }
    }

    /// The sender of the next frame, if that has arrived.
    #[inline]
    pub fn next_sender(&self) -> Option<usize> {
        let (stamp, _) = self.queue.rings.slot_at(self.head.slot.into()).read(self.head.slot, true)?;
        Some((stamp.number() >> LEN_BITS) as usize)
    }

    /// Offers the next frame to `take`, and consumes it if `take` returns true. `None` means that there is no frame.
    #[inline(always)]
    pub fn receive(&mut self, take: impl FnOnce(Header, &[u8]) -> bool) -> Option<bool> {
        let (rings, Position { slot, mut byte }) = (&self.queue.rings, self.head);
        let (stamp, body) = rings.slot_at(slot.into()).read(slot, true)?;
        // SAFETY: the stamp shows that the sender has finished with the body.
        let ((words, within), len) = (unsafe { &*body }, stamp.number() % (1 << LEN_BITS));
        let mut payload = within.as_ptr();
        if len as usize > SLOT_PAYLOAD {
            let start: u32 = bytemuck::pod_read_unaligned(&within[..size_of::<u32>()]);
            (payload, byte) = (rings.byte_at(start.into()), start.wrapping_add(len.next_multiple_of(LINE as u32)));
        }
        // SAFETY: the sender wrote the payload before the stamp, and none writes there until we free it below.
        let payload = unsafe { slice::from_raw_parts(payload, len as usize) };
        let taken = take(Header { kind: stamp.kind(), words: *words }, payload);
        if taken {
            self.advance(Position { slot: slot.wrapping_add(1), byte });
        }
        Some(taken)
    }

    /// Starts the ring of bytes afresh if the queue is empty, so that light traffic keeps to a few warm pages.
    pub fn rewind(&mut self) {
        let (head, size) = (self.head, self.queue.rings.byte_count as u32);
        if head.byte % size < REWOUND_FROM {
            return;
        }
        let start = Position { byte: (head.byte | (size - 1)).wrapping_add(1), ..head };
        let tail = &self.queue.header().tail.0;
        if tail.compare_exchange(head.to_bits(), start.to_bits(), Ordering::Relaxed, Ordering::Relaxed).is_ok() {
            self.head = start;
            self.queue.header().freed.0.store(start.to_bits(), Ordering::Release);
        }
    }

    /// Changes whenever the senders are told of more room.
    pub fn freed(&self) -> u64 {
        self.queue.header().freed.0.load(Ordering::Relaxed)
    }

    pub fn prefetch_next(&self) {
        prefetch_for_read(self.queue.rings.slot_at(self.head.slot.into()));
    }

    /// Passes over the next slot if a sender has claimed it and died, and says whether that made room.
    pub fn skip_abandoned<'a>(&mut self, mut living: impl Iterator<Item = &'a WritingTo>) -> bool {
        let (head, tail) = (self.head, Position::from_bits(self.queue.header().tail.0.load(Ordering::Acquire)));
        if tail.slot == head.slot {
            // An abandoned slot does not say where its payload ends. A later payload does, or else the tail.
            self.advance(tail);
            return tail.byte != head.byte;
        }
        if living.any(|sender| sender.0.load(Ordering::Acquire) == self.queue.owner + 1) || self.next_sender().is_some()
        {
            return false;
        }
        self.advance(Position { slot: head.slot.wrapping_add(1), ..head });
        true
    }

    /// Senders are told in batches, since each of them reads that cache line for every frame.
    #[inline]
    fn advance(&mut self, to: Position) {
        let (from, rings) = (std::mem::replace(&mut self.head, to), &self.queue.rings);
        if u64::from(from.slot ^ to.slot) >= rings.slot_count / BATCHES
            || u64::from(from.byte ^ to.byte) >= rings.byte_count / BATCHES
        {
            // Release: our reads are over before a sender writes there again.
            self.queue.header().freed.0.store(to.to_bits(), Ordering::Release);
        }
    }
}

impl WritingTo {
    #[inline]
    fn set(&self, value: u32) {
        // Release: whichever value `skip_abandoned` finds, it sees the stamps of the sender's earlier frames.
        self.0.store(value, Ordering::Release);
    }
}

impl Position {
    fn from_bits(bits: u64) -> Self {
        Self { slot: bits as u32, byte: (bits >> 32) as u32 }
    }

    fn to_bits(self) -> u64 {
        u64::from(self.slot) | u64::from(self.byte) << 32
    }
}
