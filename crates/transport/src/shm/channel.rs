//! Ordered frames in both directions between two processes, through memory that both map.
//!
//! A frame takes one of three routes, and its sequence number restores the order:
//!
//! - Up to 8 bytes, an *express* line that holds a slot for each direction, so that a reply leaves on the cache line
//!   that brought the question. An express slot is free again once the peer has echoed its toggle bit.
//! - Up to 40 bytes, the next slot of a ring.
//! - Otherwise a slot of that ring, which points into a ring of bytes.

use std::ptr::NonNull;
use std::slice;

use super::sync::{AtomicU64, Ordering, UnsafeCell, prefetch_for_write};
use crate::Header;

pub const LINE: usize = 64;
const EXPRESS_LINES: usize = 2;
const EXPRESS_PAYLOAD: usize = 8;
const SLOT_PAYLOAD: usize = 40;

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

    /// Sends a frame whose payload `fill` writes, or returns false when full. `len` is at most half the byte ring.
    #[inline(always)]
    pub fn send(&mut self, header: Header, len: usize, fill: impl FnOnce(&mut [u8])) -> bool {
        let stamp = Stamp::new(header.kind, len, self.outgoing.sequence, self.incoming.toggles);
        let line = (!(self.outgoing.toggles ^ self.echoed)).trailing_zeros() as usize;
        if len <= EXPRESS_PAYLOAD && line < EXPRESS_LINES {
            self.outgoing.toggles ^= 1 << line;
            let stamp = stamp.toggled(self.outgoing.toggles >> line & 1 == 1);
            self.common().express[line].0[self.side & 1].publish(
                stamp,
                header,
                #[inline(always)]
                |room| fill(&mut room[..len]),
            );
        } else if !self.send_by_ring(stamp, header, len, fill) {
            return false;
        }
        self.outgoing.sequence = self.outgoing.sequence.wrapping_add(1);
        true
    }

    /// Offers the next frame to `take`, and passes it if `take` returns true. `None` means that there is no frame.
    #[inline(always)]
    pub fn receive(&mut self, take: impl FnOnce(Header, &[u8]) -> bool) -> Option<bool> {
        let (route, stamp, words, payload) = self.next_frame()?;
        // SAFETY: the sender wrote the payload before the stamp, and leaves it alone until we free it below.
        let payload = unsafe { slice::from_raw_parts(payload, stamp.len()) };
        if !take(Header { kind: stamp.kind(), words }, payload) {
            return Some(false);
        }
        self.echoed = stamp.echo();
        self.incoming.sequence = self.incoming.sequence.wrapping_add(1);
        match route {
            Route::Express(line) => self.incoming.toggles ^= 1 << line,
            Route::Ring { byte } => {
                (self.incoming.slot, self.incoming.byte) = (self.incoming.slot + 1, byte);
                // Release: our reads are over before `make_room` lets the sender write there again.
                let freed = &self.common().freed[self.side & 1 ^ 1].0;
                freed.bytes.store(byte, Ordering::Release);
                freed.slots.store(self.incoming.slot, Ordering::Release);
            }
        }
        Some(true)
    }

    #[inline(always)]
    fn send_by_ring(&mut self, stamp: Stamp, header: Header, len: usize, fill: impl FnOnce(&mut [u8])) -> bool {
        let (start, end) = self.outgoing.place(len);
        if (self.outgoing.slot == self.slot_limit || end > self.byte_limit) && !self.make_room(end) {
            return false;
        }
        let out = &self.outgoing;
        out.slot_at(out.slot).publish(
            stamp.toggled(out.lap()),
            header,
            #[inline(always)]
            |inline| {
                fill(match inline.get_mut(..len) {
                    Some(room) => room,
                    // SAFETY: `place` keeps the payload inside the ring, and the reader has freed it up to `end`.
                    None => unsafe { slice::from_raw_parts_mut(out.byte_at(start), len) },
                })
            },
        );
        // Not the very next slot, which the reader is polling.
        prefetch_for_write(out.slot_at(out.slot + 4));
        (self.outgoing.slot, self.outgoing.byte) = (out.slot + 1, end);
        true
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

    #[inline(always)]
    fn next_frame(&self) -> Option<(Route, Stamp, [u64; 2], *const u8)> {
        let incoming = &self.incoming;
        for (line, slots) in self.common().express.iter().enumerate() {
            let toggle = incoming.toggles >> line & 1 == 0;
            if let Some((stamp, words, payload)) = slots.0[self.side & 1 ^ 1].read(incoming.sequence, toggle) {
                return Some((Route::Express(line), stamp, words, payload));
            }
        }
        let (stamp, words, inline) = incoming.slot_at(incoming.slot).read(incoming.sequence, incoming.lap())?;
        let (start, byte) = incoming.place(stamp.len());
        let payload = if stamp.len() <= SLOT_PAYLOAD { inline } else { incoming.byte_at(start) };
        Some((Route::Ring { byte }, stamp, words, payload))
    }

    #[inline(always)]
    fn common(&self) -> &Common {
        // SAFETY: the contract of `new`.
        unsafe { self.common.as_ref() }
    }
}

enum Route {
    Express(usize),
    Ring { byte: u64 },
}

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
    #[inline(always)]
    fn publish(&self, stamp: Stamp, header: Header, fill: impl FnOnce(&mut [u8; PAYLOAD])) {
        self.body.with_mut(
            #[inline(always)]
            |body| {
                // SAFETY: the slot is free, so the reader looks only at its stamp.
                let (words, payload) = unsafe { &mut *body };
                fill(payload);
                *words = header.words;
            },
        );
        // Release: pairs with the load in `read`.
        self.stamp.store(stamp.0, Ordering::Release);
    }

    #[inline(always)]
    fn read(&self, sequence: u16, toggle: bool) -> Option<(Stamp, [u64; 2], *const u8)> {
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
