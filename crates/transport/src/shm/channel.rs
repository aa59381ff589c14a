//! Ordered frames in both directions between two processes, through memory that both map.
//!
//! A frame takes a slot, and its sequence number restores the order between two kinds of slot:
//!
//! - The *express* line holds two short slots for each direction, so that a reply leaves on the cache line that brought
//!   the question. Such a slot is free again once the peer has echoed a count that includes it.
//! - A ring of slots, a line each, takes all other frames.
//!
//! A payload that does not fit its slot lies in one of two places:
//!
//! - A *shuttle* is a buffer that changes hands with the frame. The receiver writes its own next payload over the one
//!   that it has just read, which is in its cache, so the lines cross between the cores once and not twice.
//! - A ring of bytes serves a sender that has no shuttle left.

use std::ptr::NonNull;
use std::slice;

use super::slot::{EXPRESS_PAYLOAD, ExpressSlot, SEQUENCE, SLOT_PAYLOAD, Slot, Stamp, Topics};
use super::sync::{AtomicU64, Ordering, prefetch_for_read, prefetch_for_write};
use crate::Header;

pub const LINE: usize = 64;
const PAGE: u64 = 4096;
const EXPRESS_SLOTS: u32 = 2;
/// Express frames are counted modulo this.
const ECHO: u32 = 4 * EXPRESS_SLOTS;
/// A ring slot's note, where it is not 0 or a shuttle's number: both ends learn the frame's topic.
const NEW_TOPIC: u8 = u8::MAX;
/// How much of a shuttle the receiver fetches at once, before it has even matched it.
const FETCHED_ON_ARRIVAL: usize = 4 << 10;
/// Slots between the one being read and the one being fetched.
const READ_AHEAD: u64 = 6;

/// A ring is freed in about this many parts.
const BATCHES: u64 = 16;

/// The part of a channel whose size is fixed. All zeros is its initial state.
#[repr(C)]
pub struct Common {
    pub express: Apart<[[ExpressSlot; EXPRESS_SLOTS as usize]; 2]>,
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
    /// The peer's `incoming.expressed`, as last heard.
    echoed: u32,
    /// How far `outgoing` may go before we must look at [`Freed`] again.
    slot_limit: u64,
    byte_limit: u64,
}

struct Direction {
    express: NonNull<[ExpressSlot; EXPRESS_SLOTS as usize]>,
    freed: NonNull<Freed>,
    rings: Rings,
    sequence: u32,
    /// Counts the frames on the express line.
    expressed: u32,
    slot: u64,
    byte: u64,
    topics: Topics,
}

// SAFETY: the pointers lead to shared memory that is not tied to a thread.
unsafe impl Send for Channel {}

impl Channel {
    /// # Safety
    /// The memory starts zeroed and outlives the channel. One other end uses it, with the other `side` (0 or 1).
    pub unsafe fn new(common: &Common, rings: [Rings; 2], shuttles: Shuttles, side: usize) -> Self {
        assert!(rings.iter().all(|rings| rings.slot_count < u64::from(SEQUENCE - EXPRESS_SLOTS)));
        assert!(rings.iter().all(|rings| shuttles.len as u64 <= rings.byte_count / 4));
        let [outgoing, incoming] = [side, side ^ 1].map(|from| Direction {
            express: NonNull::from(&common.express.0[from]),
            freed: NonNull::from(&common.freed[from].0),
            rings: rings[from],
            sequence: 0,
            expressed: 0,
            slot: 0,
            byte: 0,
            topics: Topics::default(),
        });
        let held = (1..=shuttles.count).skip(side).step_by(2).fold(0, |held, shuttle| held << 8 | u128::from(shuttle));
        Self { outgoing, incoming, shuttles, held, echoed: 0, slot_limit: 0, byte_limit: 0 }
    }

    /// Sends a frame whose payload `fill` writes, or returns false when full. Panics if `len` is more than a shuttle holds.
    ///
    /// `prompt` says that the caller goes from frame to frame with little in between. Otherwise the peer's polling would
    /// take the express line away again before it is used, and the ring does better.
    #[inline(always)]
    pub fn send(&mut self, header: Header, len: usize, prompt: bool, fill: impl FnOnce(&mut [u8])) -> bool {
        let (out, echo) = (&mut self.outgoing, self.incoming.expressed % ECHO);
        let mut note = 0;
        if prompt && len <= EXPRESS_PAYLOAD && out.expressed.wrapping_sub(self.echoed) % ECHO < EXPRESS_SLOTS {
            if out.topics.knows(header.words) {
                let (slot, lap) = out.express_slot();
                let note = Topics::place(header.words) | (len as u8) << 4;
                let stamp = Stamp::new(out.sequence, lap, echo, header.kind, note, header.words[1] as u32);
                // SAFETY: the echo shows that the slot is free.
                unsafe {
                    slot.publish(
                        stamp,
                        #[inline(always)]
                        |body| fill(&mut body[..len]),
                    )
                };
                (out.sequence, out.expressed) = (out.sequence.wrapping_add(1), out.expressed.wrapping_add(1));
                return true;
            }
            note = NEW_TOPIC;
        }
        if out.slot == self.slot_limit && !self.make_room(0) {
            return false;
        }
        let mut apart = None;
        if note == NEW_TOPIC {
            self.outgoing.topics.learn(header.words);
        } else if len <= SLOT_PAYLOAD {
            // Not the very next slot, which the reader is polling, unless this is a bare notice: a message often follows one.
            prefetch_for_write(self.outgoing.slot_at(self.outgoing.slot + 4));
            if len == 0 {
                prefetch_for_write(self.outgoing.slot_at(self.outgoing.slot + 1));
            }
        } else if len > self.shuttles.len {
            too_long(len);
        } else if self.held as u8 != 0 {
            (note, self.held) = (self.held as u8, self.held >> 8);
            apart = Some(self.shuttles.start_of(note));
        } else {
            let (start, end) = self.outgoing.place(len);
            if end > self.byte_limit && !self.make_room(end) {
                return false;
            }
            (apart, self.outgoing.byte) = (Some(self.outgoing.byte_at(start)), end);
        }
        let (out, [first, second]) = (&mut self.outgoing, header.words);
        let stamp = Stamp::new(out.sequence, out.lap(), echo, header.kind, note, len as u32);
        // SAFETY: the slot is within the limit, and so is the place apart, unless it is a shuttle that we held.
        unsafe {
            out.slot_at(out.slot).publish(
                stamp,
                #[inline(always)]
                |(words, payload)| {
                    fill(slice::from_raw_parts_mut(apart.unwrap_or(payload.as_mut_ptr()), len));
                    (words[0], words[1]) = (first, second);
                },
            );
        }
        (out.sequence, out.slot) = (out.sequence.wrapping_add(1), out.slot + 1);
        true
    }

    /// Offers the next frame to `take`, and passes it if `take` returns true. `None` means that there is no frame.
    #[inline(always)]
    pub fn receive(&mut self, take: impl FnOnce(Header, &[u8]) -> bool) -> Option<bool> {
        let incoming = &mut self.incoming;
        let ((express, lap), mut end) = (incoming.express_slot(), incoming.byte);
        let expressed = express.read(incoming.sequence, lap);
        // An answer is likely, and fetching its line now overlaps that with the caller's work.
        let (stamp, words, payload, len) = if let Some((stamp, body)) = expressed {
            prefetch_for_write(body);
            (stamp, incoming.topics.words(stamp.note(), stamp.number()), body.cast(), usize::from(stamp.note() >> 4))
        } else {
            let (stamp, body) = incoming.slot_at(incoming.slot).read(incoming.sequence, incoming.lap())?;
            // SAFETY: the stamp shows that the sender has finished with the body.
            let ((words, within), len) = (unsafe { &*body }, stamp.number() as usize);
            let payload = if len <= SLOT_PAYLOAD {
                prefetch_for_write(self.outgoing.slot_at(self.outgoing.slot));
                within.as_ptr()
            } else if stamp.note() == 0 {
                let start;
                (start, end) = incoming.place(len);
                incoming.byte_at(start)
            } else {
                if len > FETCHED_ON_ARRIVAL {
                    // It may be a piece, with the next one on its way.
                    prefetch_for_read(incoming.slot_at(incoming.slot + 1));
                }
                let shuttle = self.shuttles.start_of(stamp.note());
                (0..len.min(FETCHED_ON_ARRIVAL))
                    .step_by(LINE)
                    .for_each(|at| prefetch_for_write(shuttle.wrapping_add(at)));
                shuttle
            };
            (stamp, [words[0], words[1]], payload, len)
        };
        // SAFETY: the sender wrote the payload before the stamp, and leaves it alone until we free it below.
        if !take(Header { kind: stamp.kind(), words }, unsafe { slice::from_raw_parts(payload, len) }) {
            return Some(false);
        }
        (self.echoed, incoming.sequence) = (stamp.echo(), incoming.sequence.wrapping_add(1));
        if expressed.is_some() {
            incoming.expressed = incoming.expressed.wrapping_add(1);
            return Some(true);
        }
        match stamp.note() {
            0 => {}
            NEW_TOPIC => incoming.topics.learn(words),
            shuttle => self.held = self.held << 8 | u128::from(shuttle),
        }
        incoming.free_up_to(incoming.slot + 1, end);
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
        prefetch_for_read(self.incoming.express.as_ptr());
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

#[cold]
fn too_long(len: usize) -> ! {
    panic!("a payload of {len} bytes is too long for a frame")
}

impl Direction {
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

    /// That of the ring's next slot.
    #[inline(always)]
    fn lap(&self) -> bool {
        self.slot & self.rings.slot_count == 0
    }

    /// The next one, and its lap.
    #[inline(always)]
    fn express_slot(&self) -> (&ExpressSlot, bool) {
        // SAFETY: the contract of `Channel::new`.
        let slots = unsafe { self.express.as_ref() };
        (&slots[(self.expressed % EXPRESS_SLOTS) as usize], self.expressed & EXPRESS_SLOTS == 0)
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
