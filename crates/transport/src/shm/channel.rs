//! Ordered frames in both directions between two processes, through memory that both map.
//!
//! A frame takes a slot, and its sequence number restores the order between two kinds of slot:
//!
//! - An *express* line holds a short slot for each direction, so that a reply leaves on the cache line that brought the
//!   question. Such a slot is free again once the peer has echoed its toggle bit.
//! - A ring of slots, a line each, takes all other frames.
//!
//! A payload that does not fit its slot lies in one of two places:
//!
//! - A *shuttle* is a buffer that changes hands with the frame. The receiver writes its own next payload over the one
//!   that it has just read, which is in its cache, so the lines cross between the cores once and not twice.
//! - A ring of bytes serves a sender that has no shuttle left.

use std::ptr::NonNull;
use std::slice;

use super::sync::{AtomicU64, Ordering, UnsafeCell, prefetch_for_read, prefetch_for_write};
use crate::Header;

pub const LINE: usize = 64;
const PAGE: u64 = 4096;
const EXPRESS_LINES: usize = 2;
const ALL_LINES: u32 = 0b11;
const EXPRESS_PAYLOAD: usize = 8;
const SLOT_PAYLOAD: usize = 40;
/// How much of a shuttle the receiver fetches at once, before it has even matched it.
const FETCHED_ON_ARRIVAL: usize = 4 << 10;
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

/// Where a pair's shuttles lie, one after the other. There are at most [`Self::MOST`].
#[derive(Clone, Copy)]
pub struct Shuttles {
    pub first: NonNull<u8>,
    pub count: u8,
    pub len: usize,
}

/// One end of a channel.
pub struct Channel {
    outgoing: Direction,
    incoming: Direction,
    shuttles: Shuttles,
    /// A stack of the shuttles that are ours, a byte for each, numbered from 1.
    held: u128,
    /// The peer's `incoming.toggles`, as last heard.
    echoed: u32,
    /// How far `outgoing` may go before we must look at [`Freed`] again.
    slot_limit: u64,
    byte_limit: u64,
}

struct Direction {
    express: [NonNull<Slot<EXPRESS_PAYLOAD>>; EXPRESS_LINES],
    freed: NonNull<Freed>,
    rings: Rings,
    sequence: u16,
    /// For each express line, the toggle bit of the last frame through it.
    toggles: u32,
    slot: u64,
    byte: u64,
}

// SAFETY: the pointers lead to shared memory that is not tied to a thread.
unsafe impl Send for Channel {}

impl Channel {
    /// # Safety
    /// The memory starts zeroed and outlives the channel. One other end uses it, with the other `side` (0 or 1).
    pub unsafe fn new(common: &Common, rings: [Rings; 2], shuttles: Shuttles, side: usize) -> Self {
        let [outgoing, incoming] = [side, side ^ 1].map(|from| Direction {
            express: common.express.each_ref().map(|line| NonNull::from(&line.0[from])),
            freed: NonNull::from(&common.freed[from].0),
            rings: rings[from],
            sequence: 0,
            toggles: 0,
            slot: 0,
            byte: 0,
        });
        let held = (1..=shuttles.count).skip(side).step_by(2).fold(0, |held, shuttle| held << 8 | u128::from(shuttle));
        Self { outgoing, incoming, shuttles, held, echoed: 0, slot_limit: 0, byte_limit: 0 }
    }

    /// Sends a frame whose payload `fill` writes, or returns false when full. `len` is at most a quarter of the byte ring,
    /// and fits a shuttle.
    ///
    /// `prompt` says that the caller goes from frame to frame with little in between. Otherwise the peer's polling would
    /// take an express line away again before it is used, and the ring does better.
    #[inline(always)]
    pub fn send(&mut self, header: Header, len: usize, prompt: bool, fill: impl FnOnce(&mut [u8])) -> bool {
        let (mut apart, mut shuttle) = (None, 0);
        let express = prompt && len <= EXPRESS_PAYLOAD && self.outgoing.toggles ^ self.echoed != ALL_LINES;
        if !express && self.outgoing.slot == self.slot_limit && !self.make_room(0) {
            return false;
        }
        if len > SLOT_PAYLOAD && self.held as u8 != 0 {
            (shuttle, self.held) = (self.held as u8, self.held >> 8);
            apart = Some(self.shuttles.start_of(shuttle));
        } else if len > SLOT_PAYLOAD {
            let (start, end) = self.outgoing.place(len);
            if end > self.byte_limit && !self.make_room(end) {
                return false;
            }
            (apart, self.outgoing.byte) = (Some(self.outgoing.byte_at(start)), end);
        }
        let out = &mut self.outgoing;
        let stamp = Stamp::new(header.kind, len, out.sequence, self.incoming.toggles, shuttle);
        out.sequence = out.sequence.wrapping_add(1);
        if express {
            let line = (out.toggles ^ self.echoed) & 1;
            out.toggles ^= 1 << line;
            out.express_slot(line).publish(stamp.toggled(out.toggles >> line & 1), header, apart, fill);
        } else {
            let position = out.slot;
            out.slot += 1;

            if len <= SLOT_PAYLOAD {
                // Not the very next slot, which the reader is polling.
                prefetch_for_write(out.slot_at(position + 4));
            }
            if len == 0 {
                // A bare notice is often followed at once by a message. prefetch_for_write(out.slot_at(position + 1));
            }
            out.slot_at(position).publish(stamp.toggled(out.lap(position)), header, apart, fill);
        }
        true
    }

    /// Offers the next frame to `take`, and passes it if `take` returns true. `None` means that there is no frame.
    #[inline(always)]
    pub fn receive(&mut self, take: impl FnOnce(Header, &[u8]) -> bool) -> Option<bool> {
        let incoming = &mut self.incoming;
        let (toggle, (stamp, words, mut payload)) = incoming.next_slot()?;
        // An answer is likely, and fetching its line now overlaps that with the caller's work.
        if toggle != 0 {
            // When both sides send at once, that is the other express line.
            prefetch_for_write(incoming.express_slot(toggle & 1));
        } else if stamp.len() <= SLOT_PAYLOAD {
            prefetch_for_write(self.outgoing.slot_at(self.outgoing.slot));
        }
        let mut end = incoming.byte;
        if stamp.shuttle() != 0 {
            payload = self.shuttles.start_of(stamp.shuttle());
            let lines = (0..stamp.len().min(FETCHED_ON_ARRIVAL)).step_by(LINE);
            lines.for_each(|at| prefetch_for_write(payload.wrapping_add(at)));
        } else if stamp.len() > SLOT_PAYLOAD {
            let start;
            (start, end) = incoming.place(stamp.len());
            payload = incoming.byte_at(start);
        }
        // SAFETY: the sender wrote the payload before the stamp, and leaves it alone until we free it below.
        if !take(Header { kind: stamp.kind(), words }, unsafe { slice::from_raw_parts(payload, stamp.len()) }) {
            return Some(false);
        }
        self.echoed = stamp.echo();
        incoming.sequence = incoming.sequence.wrapping_add(1);
        incoming.toggles ^= toggle;
        if toggle == 0 {
            incoming.free_up_to(incoming.slot + 1, end);
            if stamp.shuttle() != 0 {
                self.held = self.held << 8 | u128::from(stamp.shuttle());
            }
        }
        Some(true)
    }

    /// Fetches what follows the next frame, for a reader that has fallen behind the sender.
    #[inline(always)]
    pub fn read_ahead(&self) {
        prefetch_for_read(self.incoming.slot_at(self.incoming.slot + READ_AHEAD));
    }

    /// Fetches the slots of the next frames in both directions.
    #[inline(always)]
    pub fn look_ahead(&self) {
        prefetch_for_read(self.incoming.slot_at(self.incoming.slot));
        prefetch_for_read(self.incoming.slot_at(self.incoming.slot + 1));
        prefetch_for_read(self.incoming.express_slot(0));
        prefetch_for_write(self.outgoing.slot_at(self.outgoing.slot));
    }

    #[cold]
    fn make_room(&mut self, end: u64) -> bool {
        let (freed, rings) = (self.outgoing.freed(), self.outgoing.rings);
        // Acquire: pairs with the stores in `free_up_to`.
        (self.slot_limit, self.byte_limit) = (
            freed.slots.load(Ordering::Acquire) + rings.slot_count,
            freed.bytes.load(Ordering::Acquire) + rings.byte_count,
        );
        self.outgoing.slot < self.slot_limit && end <= self.byte_limit
    }
}

impl Shuttles {
    pub const MOST: usize = size_of::<u128>();

    #[inline(always)]
    fn start_of(&self, shuttle: u8) -> *mut u8 {
        self.first.as_ptr().wrapping_add(usize::from(shuttle - 1) * self.len)
    }
}

/// A slot's stamp, header words and payload.
type Contents = (Stamp, [u64; 2], *const u8);

impl Direction {
    /// The slot of the next frame, and the bit of its express line if it has one.
    #[inline(always)]
    fn next_slot(&self) -> Option<(u32, Contents)> {
        for line in 0..EXPRESS_LINES as u32 {
            if let Some(contents) = self.express_slot(line).read(self.sequence, !self.toggles >> line & 1) {
                return Some((1 << line, contents));
            }
        }
        Some((0, self.slot_at(self.slot).read(self.sequence, self.lap(self.slot))?))
    }

    /// Tells the sender in batches, since one that is short of room keeps reading that line.
    #[inline(always)]
    fn free_up_to(&mut self, slot: u64, byte: u64) {
        if self.slot ^ slot > self.rings.slot_count / BATCHES || self.byte ^ byte > self.rings.byte_count / BATCHES {
            // Release: our reads are over before `make_room` lets the sender write there again.
            self.freed().bytes.store(byte, Ordering::Release);
            self.freed().slots.store(slot, Ordering::Release);
        }
        (self.slot, self.byte) = (slot, byte);
    }

    /// The span of the byte ring for the next payload: whole lines that do not wrap. Both ends work it out alike.
    #[inline(always)]
    fn place(&self, len: usize) -> (u64, u64) {
        let (len, size) = (((len + LINE - 1) & !(LINE - 1)) as u64, self.rings.byte_count);
        // The speed of a long copy swings by half with its ends' offsets in their pages.
        let start = if len < PAGE { self.byte } else { (self.byte + PAGE - 1) & !(PAGE - 1) };
        let left = size - (start & (size - 1));
        let start = if len <= left { start } else { start + left };
        (start, start + len)
    }

    /// The toggle bit of a lap around the slots, which tells a new frame from the last lap's.
    #[inline(always)]
    fn lap(&self, position: u64) -> u32 {
        (position & self.rings.slot_count == 0).into()
    }

    #[inline(always)]
    fn express_slot(&self, line: u32) -> &Slot<EXPRESS_PAYLOAD> {
        // SAFETY: the contract of `Channel::new`.
        unsafe { self.express[line as usize].as_ref() }
    }

    #[inline(always)]
    fn freed(&self) -> &Freed {
        // SAFETY: as above.
        unsafe { self.freed.as_ref() }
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
    fn read(&self, sequence: u16, toggle: u32) -> Option<Contents> {
        let stamp = Stamp(self.stamp.load(Ordering::Acquire));
        // SAFETY: the stamp shows that the sender has finished with the body.
        stamp
            .announces(sequence, toggle)
            .then(|| self.body.with(|body| unsafe { (stamp, (*body).0, (*body).1.as_ptr()) }))
    }
}

/// From the low end: toggle (1 bit), sequence number (16), echoed toggles (2), shuttle or 0 (5), kind (8), length (32).
#[derive(Clone, Copy)]
struct Stamp(u64);

impl Stamp {
    #[inline(always)]
    fn new(kind: u8, len: usize, sequence: u16, echo: u32, shuttle: u8) -> Self {
        let route = u64::from(sequence) << 1 | u64::from(echo) << 17 | u64::from(shuttle) << 19;
        Self(route | u64::from(kind) << 24 | (len as u64) << 32)
    }

    #[inline(always)]
    fn toggled(self, toggle: u32) -> Self {
        Self(self.0 | u64::from(toggle))
    }

    #[inline(always)]
    fn announces(self, sequence: u16, toggle: u32) -> bool {
        self.0 as u32 & 0x1_ffff == u32::from(sequence) * 2 + toggle
    }

    #[inline(always)]
    fn echo(self) -> u32 {
        (self.0 >> 17) as u32 & ALL_LINES
    }

    #[inline(always)]
    fn shuttle(self) -> u8 {
        (self.0 >> 19) as u8 & 0b1_1111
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
