//! Ordered frames in both directions between two processes, through memory that both map.
//!
//! A frame's header takes a slot, and its sequence number restores the order between two kinds of slot:
//!
//! - An *express* line holds one slot for each direction, so that a reply leaves on the cache line that brought the
//!   question. Such a slot is free again once the peer has echoed its toggle bit.
//! - A ring of slots, a line each, serves when the express slots are busy.
//!
//! A payload lies in its slot if it fits, and otherwise in a ring of bytes.

use std::ptr::NonNull;
use std::slice;

use super::sync::{AtomicU64, Ordering, UnsafeCell, prefetch_for_read, prefetch_for_write};
use crate::Header;

pub const LINE: usize = 64;
const EXPRESS_LINES: usize = 2;
const EXPRESS_PAYLOAD: usize = 8;
const SLOT_PAYLOAD: usize = 40;
/// After a payload up to this long, the sender fetches the lines for another like it.
const PREFETCHED: usize = 2 << 10;
/// Slots between the one being read and the one being fetched.
const READ_AHEAD: u64 = 6;
/// A ring is freed in about this many parts.
const BATCHES: u64 = 16;

/// The part of a channel whose size is fixed. All zeros is its initial state.
#[repr(C)]
pub struct Common {
    pub express: [Apart<[Slot<EXPRESS_PAYLOAD>; 2]>; EXPRESS_LINES],
    pub freed: [Apart<Freed>; 2],
}

/// Keeps a value off its neighbours' cache lines, which processors fetch in pairs.
#[repr(C, align(128))]
pub struct Apart<T>(pub T);

/// How far the reader of a direction has come in its two rings.
#[derive(Default)]
#[repr(C)]
pub struct Freed {
    slots: AtomicU64,
    bytes: AtomicU64,
}

#[repr(C)]
pub struct Slot<const PAYLOAD: usize = SLOT_PAYLOAD> {
    pub stamp: AtomicU64,
    pub body: UnsafeCell<([u64; 2], [u8; PAYLOAD])>,
}

/// Where one direction's rings lie. Both lengths are powers of two.
#[derive(Clone, Copy)]
pub struct Rings {
    pub slots: NonNull<Slot>,
    pub slot_count: u64,
    pub bytes: NonNull<u8>,
    pub byte_count: u64,
}

/// One end of a channel.
pub struct Channel {
    common: NonNull<Common>,
    side: usize,
    outgoing: Direction,
    incoming: Direction,
    /// The peer's `incoming.toggles`, as last heard.
    echoed: u8,
    /// How far `outgoing` may go before we must look at [`Freed`] again.
    slot_limit: u64,
    byte_limit: u64,
}

struct Direction {
    rings: Rings,
    sequence: u16,
    /// For each express line, the toggle bit of the last frame through it.
    toggles: u8,
    slot: u64,
    byte: u64,
}

// SAFETY: the pointers lead to shared memory that is not tied to a thread.
unsafe impl Send for Channel {}

impl Channel {
    /// # Safety
    /// The memory starts zeroed and outlives the channel. One other end uses it, with the other `side` (0 or 1).
    pub unsafe fn new(common: NonNull<Common>, rings: [Rings; 2], side: usize) -> Self {
        let direction = |rings| Direction { rings, sequence: 0, toggles: 0, slot: 0, byte: 0 };
        let (outgoing, incoming) = (direction(rings[side]), direction(rings[side ^ 1]));
        Self { common, side, outgoing, incoming, echoed: 0, slot_limit: 0, byte_limit: 0 }
    }

    /// Sends a frame whose payload `fill` writes, or returns false when full. `len` is at most a quarter of the byte ring.
    #[inline(always)]
    pub fn send(&mut self, header: Header, len: usize, fill: impl FnOnce(&mut [u8])) -> bool {
        let line = (!(self.outgoing.toggles ^ self.echoed)).trailing_zeros() as usize;
        let express = line < EXPRESS_LINES && !(EXPRESS_PAYLOAD + 1..=SLOT_PAYLOAD).contains(&len);
        let (start, end) = self.outgoing.place(len);
        if (self.outgoing.slot == self.slot_limit || end > self.byte_limit) && !self.make_room(end) {
            return false;
        }
        let stamp = Stamp::new(header.kind, len, self.outgoing.sequence, self.incoming.toggles);
        let (common, out) = (self.common(), &mut self.outgoing);
        let apart = (len > SLOT_PAYLOAD).then(|| out.byte_at(start));
        if express {
            out.toggles ^= 1 << line;
            let stamp = stamp.toggled(out.toggles >> line & 1 == 1);
            common.express[line].0[self.side & 1].publish(stamp, header, apart, fill);
        } else {
            out.slot_at(out.slot).publish(stamp.toggled(out.lap()), header, apart, fill);
            // Not the very next slot, which the reader is polling.
            prefetch_for_write(out.slot_at(out.slot + 4));
            out.slot += 1;
        }
        if apart.is_some() && len <= PREFETCHED {
            (end..end + len as u64).step_by(LINE).for_each(|position| prefetch_for_write(out.byte_at(position)));
        }
        (out.sequence, out.byte) = (out.sequence.wrapping_add(1), end);
        true
    }

    /// Offers the next frame to `take`, and passes it if `take` returns true. `None` means that there is no frame.
    #[inline(always)]
    pub fn receive(&mut self, take: impl FnOnce(Header, &[u8]) -> bool) -> Option<bool> {
        let (line, (stamp, words, inline)) = self.next_slot()?;
        let (start, end) = self.incoming.place(stamp.len());
        let payload = if stamp.len() <= SLOT_PAYLOAD { inline } else { self.incoming.byte_at(start) };
        // SAFETY: the sender wrote the payload before the stamp, and leaves it alone until we free it below.
        if !take(Header { kind: stamp.kind(), words }, unsafe { slice::from_raw_parts(payload, stamp.len()) }) {
            return Some(false);
        }
        self.echoed = stamp.echo();
        let (common, incoming) = (self.common(), &mut self.incoming);
        let before = (incoming.slot, incoming.byte);
        (incoming.sequence, incoming.byte) = (incoming.sequence.wrapping_add(1), end);
        match line {
            Some(line) => incoming.toggles ^= 1 << line,
            None => incoming.slot += 1,
        }
        // In batches, since a sender that is short of room keeps reading this line.
        let rings = incoming.rings;
        if before.0 ^ incoming.slot > rings.slot_count / BATCHES || before.1 ^ end > rings.byte_count / BATCHES {
            // Release: our reads are over before `make_room` lets the sender write there again.
            let freed = &common.freed[self.side & 1 ^ 1].0;
            freed.bytes.store(end, Ordering::Release);
            freed.slots.store(incoming.slot, Ordering::Release);
        }
        Some(true)
    }

    /// Fetches what follows the next frame, for a reader that has fallen behind the sender.
    #[inline(always)]
    pub fn read_ahead(&self) {
        prefetch_for_read(self.incoming.slot_at(self.incoming.slot + READ_AHEAD));
    }

    #[cold]
    fn make_room(&mut self, end: u64) -> bool {
        let (freed, rings) = (&self.common().freed[self.side].0, self.outgoing.rings);
        // Acquire: pairs with the stores in `receive`.
        (self.slot_limit, self.byte_limit) = (
            freed.slots.load(Ordering::Acquire) + rings.slot_count,
            freed.bytes.load(Ordering::Acquire) + rings.byte_count,
        );
        self.outgoing.slot < self.slot_limit && end <= self.byte_limit
    }

    /// The slot of the next frame, and its express line if it has one.
    #[inline(always)]
    fn next_slot(&self) -> Option<(Option<usize>, Contents)> {
        let incoming = &self.incoming;
        for (line, slots) in self.common().express.iter().enumerate() {
            let toggle = incoming.toggles >> line & 1 == 0;
            if let Some(contents) = slots.0[self.side & 1 ^ 1].read(incoming.sequence, toggle) {
                return Some((Some(line), contents));
            }
        }
        Some((None, incoming.slot_at(incoming.slot).read(incoming.sequence, incoming.lap())?))
    }

    #[inline(always)]
    fn common<'a>(&self) -> &'a Common {
        // SAFETY: the contract of `new`.
        unsafe { self.common.as_ref() }
    }
}

/// A slot's stamp, header words and payload.
type Contents = (Stamp, [u64; 2], *const u8);

impl Direction {
    /// The span of the byte ring for the next payload: whole lines that do not wrap. Both ends work it out alike.
    #[inline(always)]
    fn place(&self, len: usize) -> (u64, u64) {
        if len <= SLOT_PAYLOAD {
            return (self.byte, self.byte);
        }
        let (len, size) = (len.next_multiple_of(LINE) as u64, self.rings.byte_count);
        let left = size - (self.byte & (size - 1));
        let start = if len <= left { self.byte } else { self.byte + left };
        (start, start + len)
    }

    /// The toggle bit of this lap around the slots, which tells a new frame from the last lap's.
    #[inline(always)]
    fn lap(&self) -> bool {
        self.slot & self.rings.slot_count == 0
    }

    #[inline(always)]
    fn slot_at(&self, position: u64) -> &Slot {
        // SAFETY: the index is masked to the ring's length.
        unsafe { self.rings.slots.add((position & (self.rings.slot_count - 1)) as usize).as_ref() }
    }

    #[inline(always)]
    fn byte_at(&self, position: u64) -> *mut u8 {
        self.rings.bytes.as_ptr().wrapping_add((position & (self.rings.byte_count - 1)) as usize)
    }
}

impl<const PAYLOAD: usize> Slot<PAYLOAD> {
    /// `apart` is where the payload goes if not into the slot.
    #[inline(always)]
    fn publish(&self, stamp: Stamp, header: Header, apart: Option<*mut u8>, fill: impl FnOnce(&mut [u8])) {
        let [first, second] = header.words;
        self.body.with_mut(
            #[inline(always)]
            |body| {
                // SAFETY: the slot is free, so the reader looks only at its stamp. So is the place apart.
                unsafe {
                    fill(slice::from_raw_parts_mut(apart.unwrap_or((&raw mut (*body).1).cast()), stamp.len()));
                    ((*body).0[0], (*body).0[1]) = (first, second);
                }
            },
        );
        // Release: pairs with the load in `read`.
        self.stamp.store(stamp.0, Ordering::Release);
    }

    #[inline(always)]
    fn read(&self, sequence: u16, toggle: bool) -> Option<Contents> {
        let stamp = Stamp(self.stamp.load(Ordering::Acquire));
        // SAFETY: the stamp shows that the sender has finished with the body.
        stamp
            .announces(sequence, toggle)
            .then(|| self.body.with(|body| unsafe { (stamp, (*body).0, (*body).1.as_ptr()) }))
    }
}

/// From the low end: toggle (1 bit), sequence number (16), echoed toggles (7), kind (8), length (32).
#[derive(Clone, Copy)]
struct Stamp(u64);

impl Stamp {
    #[inline(always)]
    fn new(kind: u8, len: usize, sequence: u16, echo: u8) -> Self {
        Self(u64::from(sequence) << 1 | u64::from(echo) << 17 | u64::from(kind) << 24 | (len as u64) << 32)
    }

    #[inline(always)]
    fn toggled(self, toggle: bool) -> Self {
        Self(self.0 | u64::from(toggle))
    }

    #[inline(always)]
    fn announces(self, sequence: u16, toggle: bool) -> bool {
        self.0 & 0x1_ffff == u64::from(sequence) << 1 | u64::from(toggle)
    }

    #[inline(always)]
    fn echo(self) -> u8 {
        (self.0 >> 17) as u8 & 0x7f
    }

    #[inline(always)]
    fn kind(self) -> u8 {
        (self.0 >> 24) as u8
    }

    #[inline(always)]
    fn len(self) -> usize {
        (self.0 >> 32) as usize
    }
}
