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
pub type Slot = Stamped<([u64; 2], [u8; SLOT_PAYLOAD])>;
/// A quarter of a line. Its stamp stands for the header.
pub type ExpressSlot = Stamped<[u8; EXPRESS_PAYLOAD]>;

/// From the low end: lap (1 bit), sequence number (12), echo (3), kind (8), note (8), and a number (32).
///
/// In a [`Slot`] the number is the payload's length. In an [`ExpressSlot`] it is the part of the header that its
/// [`Topics`] leave out.
#[derive(Clone, Copy)]
pub struct Stamp(u64);

/// The headers that a direction has seen lately, but for the low half of their second word. Few others ever occur.
#[derive(Default)]
pub struct Topics([(u64, u32); Self::COUNT]);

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

    /// The body may be read until the slot is given back.
    #[inline(always)]
    pub fn read(&self, sequence: u32, lap: bool) -> Option<(Stamp, *const Body)> {
        let stamp = self.stamp.load(Ordering::Acquire);
        (stamp as u32 % (2 * SEQUENCE) == Stamp::place(sequence, lap)).then(|| (Stamp(stamp), self.body.with(|it| it)))
    }
}

impl Stamp {
    /// `lap` tells a new frame from the one that had the slot before. `echo` is below 8.
    #[inline(always)]
    pub fn new(sequence: u32, lap: bool, echo: u32, kind: u8, note: u8, number: u32) -> Self {
        let low = Self::place(sequence, lap) | echo << 13 | u32::from(kind) << 16 | u32::from(note) << 24;
        Self(u64::from(low) | u64::from(number) << 32)
    }

    #[inline(always)]
    pub fn echo(self) -> u32 {
        (self.0 as u16 >> 13).into()
    }

    #[inline(always)]
    pub fn kind(self) -> u8 {
        (self.0 >> 16) as u8
    }

    #[inline(always)]
    pub fn note(self) -> u8 {
        (self.0 >> 24) as u8
    }

    #[inline(always)]
    pub fn number(self) -> u32 {
        (self.0 >> 32) as u32
    }

    #[inline(always)]
    fn place(sequence: u32, lap: bool) -> u32 {
        sequence % SEQUENCE * 2 + u32::from(lap)
    }
}

impl Topics {
    pub const COUNT: usize = 16;

    /// The one place that these words can have.
    #[inline(always)]
    pub fn place([first, second]: [u64; 2]) -> u8 {
        ((first ^ second >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - Self::COUNT.ilog2())) as u8
    }

    #[inline(always)]
    pub fn knows(&self, words: [u64; 2]) -> bool {
        self.0[usize::from(Self::place(words))] == (words[0], (words[1] >> 32) as u32)
    }

    #[inline(always)]
    pub fn learn(&mut self, words: [u64; 2]) {
        self.0[usize::from(Self::place(words))] = (words[0], (words[1] >> 32) as u32);
    }

    #[inline(always)]
    pub fn words(&self, place: u8, rest: u32) -> [u64; 2] {
        let (first, high) = self.0[usize::from(place) % Self::COUNT];
        [first, u64::from(high) << 32 | u64::from(rest)]
    }
}
