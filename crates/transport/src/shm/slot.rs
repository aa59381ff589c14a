//! How a frame is written into shared memory: a body, and then a stamp that announces it.

use super::sync::{AtomicU64, Ordering, UnsafeCell};

pub const EXPRESS_PAYLOAD: usize = 8;
pub const SLOT_PAYLOAD: usize = 40;
/// Frames are numbered modulo this, which is more than a channel holds.
pub const SEQUENCE: u32 = 1 << 12;

#[repr(C)]
pub struct Stamped<Body> {
    pub stamp: AtomicU64,
    pub body: UnsafeCell<Body>,
}

/// A whole cache line: the header's words, and a short payload.
pub type RingSlot = Stamped<([u64; 2], [u8; SLOT_PAYLOAD])>;
/// A quarter of a cache line. It has no room for the header, which the stamp names in the [`HeaderCache`].
pub type ExpressSlot = Stamped<[u8; EXPRESS_PAYLOAD]>;

/// From the low end: phase (1 bit), sequence number (12), ack (3), kind (8), aux (8), and a number (32).
///
/// In a [`RingSlot`] the number is the payload's length, and aux is 0, a shuttle's number, or an order to cache the
/// header or to wrap. In an [`ExpressSlot`] the number is the part of the header that the [`HeaderCache`] leaves out, and aux
/// holds the cache's index and the length.
#[derive(Clone, Copy)]
pub struct Stamp(u64);

/// Recent headers, without the low half of their second word. Sender and receiver keep equal copies, so that an express
/// frame can name its header in four bits.
#[derive(Default)]
pub struct HeaderCache([(u64, u32); Self::COUNT]);

impl<Body> Stamped<Body> {
    /// # Safety
    /// The slot is free, so that the reader looks only at its stamp.
    #[inline(always)]
    pub unsafe fn publish(&self, stamp: Stamp, write: impl FnOnce(&mut Body)) {
        self.body.with_mut(
            #[inline(always)]
            // SAFETY: the caller's promise.
            |body| write(unsafe { &mut *body }),
        );
        // Release: pairs with the load in `read`.
        self.stamp.store(stamp.0, Ordering::Release);
    }

    /// The frame with this sequence number, if it has arrived. Its body may be read until the slot is freed.
    pub fn read(&self, sequence: u32, phase: bool) -> Option<(Stamp, *const Body)> {
        let stamp = self.stamp.load(Ordering::Acquire);
        (stamp as u32 % (2 * SEQUENCE) == Stamp::place(sequence, phase))
            .then(|| (Stamp(stamp), self.body.with(|it| it)))
    }
}

impl Stamp {
    /// `phase` flips each time the ring wraps, and so tells a new frame from the one that had the slot before. `ack` is
    /// below 8.
    pub fn new(sequence: u32, phase: bool, ack: u32, kind: u8, aux: u8, number: u32) -> Self {
        let low = Self::place(sequence, phase) | ack << 13 | u32::from(kind) << 16 | u32::from(aux) << 24;
        Self(u64::from(low) | u64::from(number) << 32)
    }

    pub fn ack(self) -> u32 {
        (self.0 as u16 >> 13).into()
    }

    pub fn kind(self) -> u8 {
        (self.0 >> 16) as u8
    }

    pub fn aux(self) -> u8 {
        (self.0 >> 24) as u8
    }

    pub fn number(self) -> u32 {
        (self.0 >> 32) as u32
    }

    fn place(sequence: u32, phase: bool) -> u32 {
        sequence % SEQUENCE * 2 + u32::from(phase)
    }
}

impl HeaderCache {
    pub const COUNT: usize = 16;

    /// The index of these words in the cache, which is direct-mapped.
    pub fn place([first, second]: [u64; 2]) -> u8 {
        ((first ^ second >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - Self::COUNT.ilog2())) as u8
    }

    pub fn contains(&self, words: [u64; 2]) -> bool {
        self.0[usize::from(Self::place(words))] == (words[0], (words[1] >> 32) as u32)
    }

    pub fn insert(&mut self, words: [u64; 2]) {
        self.0[usize::from(Self::place(words))] = (words[0], (words[1] >> 32) as u32);
    }

    pub fn words(&self, place: u8, rest: u32) -> [u64; 2] {
        let (first, high) = self.0[usize::from(place) % Self::COUNT];
        [first, u64::from(high) << 32 | u64::from(rest)]
    }
}
