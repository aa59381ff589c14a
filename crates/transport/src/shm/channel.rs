//! Ordered frames in both directions between two processes, through memory that both map.
//!
//! A frame takes a slot, and its sequence number restores the order between two kinds of slot:
//!
//! - The *express* line holds two short slots for each direction, so that a reply leaves on the cache line that brought
//!   the question. Such a slot is free again once the peer has acknowledged it, in the stamp of any frame.
//! - A ring of slots, a cache line each, takes all other frames.
//!
//! A payload that does not fit its slot lies in one of two places:
//!
//! - A *shuttle* is a buffer that changes hands with the frame. The receiver writes its own next payload over the one
//!   that it has just read, which is in its cache, so the lines cross between the cores once and not twice.
//! - A ring of bytes serves a sender that has no shuttle left.

use std::hint::black_box;
use std::ptr::NonNull;
use std::slice;

use ferry_params::FastPath;

use super::slot::{EXPRESS_PAYLOAD, ExpressSlot, HeaderCache, RingSlot, SEQUENCE, SLOT_PAYLOAD, Stamp};
use super::sync::{AtomicU64, Ordering, prefetch_for_read, prefetch_for_write};
use crate::Header;

pub const LINE: usize = 64;
const PAGE: u64 = 4096;
const EXPRESS_SLOTS: u32 = 2;
/// Express frames are counted modulo this.
const ACK_MODULUS: u32 = 4 * EXPRESS_SLOTS;
/// In a ring slot's aux byte: both ends cache this frame's header, so that the next one like it can go by express.
const CACHE_HEADER: u8 = u8::MAX;
/// In the same byte: the payload lies at the start of the ring of bytes, though it would fit further on.
const WRAP: u8 = u8::MAX - 1;
/// In its first laps a sender may wrap after each such part of the ring, so that a short run touches few pages. Later it
/// uses all, since lines that the reader has only just read are slower to write.
const SHORT_LAP: u64 = 8;
const SHORT_LAPS: u64 = 64;
/// How much of a shuttle the receiver prefetches before the message is matched.
const FETCHED_ON_ARRIVAL: usize = 4 << 10;
/// How many slots ahead of the one being read a reader prefetches.
const READ_AHEAD: u64 = 6;

/// The reader reports its progress about this many times per trip round a ring.
pub const BATCHES: u64 = 16;

/// The part of a channel whose size is fixed. All zeros is its initial state.
#[repr(C)]
pub struct ChannelHeader {
    pub express: CachePadded<[[ExpressSlot; EXPRESS_SLOTS as usize]; 2]>,
    pub freed: [CachePadded<FreedSpace>; 2],
}

/// Keeps a value off its neighbours' cache lines, which processors fetch in pairs.
#[repr(C, align(128))]
pub struct CachePadded<T>(pub T);

/// How far the reader of a direction has come in its two rings.
#[derive(Default)]
#[repr(C)]
pub struct FreedSpace {
    slots: AtomicU64,
    bytes: AtomicU64,
}

/// Where one direction's rings lie. Both lengths are powers of two.
#[derive(Clone, Copy)]
pub struct Rings {
    pub slots: NonNull<RingSlot>,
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
    outgoing: HalfChannel,
    incoming: HalfChannel,
    shuttles: Shuttles,
    /// A stack of the shuttles that are ours, a byte for each, numbered from 1.
    held: u64,
    /// By a shuttle's number, how much of it this end has read since it last sent a long payload in it.
    cached: [u32; Shuttles::MOST + 1],
    /// How many of our express frames the peer has acknowledged, modulo [`ACK_MODULUS`].
    acked: u32,
    /// How far `outgoing` may go before we must look at [`FreedSpace`] again.
    slot_limit: u64,
    byte_limit: u64,
}

struct HalfChannel {
    express: NonNull<[ExpressSlot; EXPRESS_SLOTS as usize]>,
    freed: NonNull<FreedSpace>,
    rings: Rings,
    sequence: u32,
    /// Counts the frames on the express line.
    express_count: u32,
    slot: u64,
    byte: u64,
    headers: HeaderCache,
}

// SAFETY: the pointers lead to shared memory that is not tied to a thread.
unsafe impl Send for Channel {}

impl Channel {
    /// # Safety
    /// The memory starts zeroed and outlives the channel. One other end uses it, with the other `side` (0 or 1).
    pub unsafe fn new(common: &ChannelHeader, rings: [Rings; 2], shuttles: Shuttles, side: usize) -> Self {
        assert!(rings.iter().all(|rings| rings.slot_count < u64::from(SEQUENCE - EXPRESS_SLOTS)));
        assert!(rings.iter().all(|rings| shuttles.len as u64 <= rings.byte_count / 4));
        let [outgoing, incoming] = [side, side ^ 1].map(|from| HalfChannel {
            express: NonNull::from(&common.express.0[from]),
            freed: NonNull::from(&common.freed[from].0),
            rings: rings[from],
            sequence: 0,
            express_count: 0,
            slot: 0,
            byte: 0,
            headers: HeaderCache::default(),
        });
        let count = if FastPath::Shuttles.is_on() { shuttles.count } else { 0 };
        let held = (1..=count).skip(side).step_by(2).fold(0, |held, shuttle| held << 8 | u64::from(shuttle));
        Self { outgoing, incoming, shuttles, held, cached: [0; _], acked: 0, slot_limit: 0, byte_limit: 0 }
    }

    /// Sends a frame whose payload `fill` writes, or returns false when full. Panics if `len` is more than a shuttle holds.
    ///
    /// `latency_hint` says that the caller goes from frame to frame with little in between. Otherwise the peer's
    /// polling would take the express line out of our cache before it is used, and the ring does better.
    #[inline(always)]
    pub fn send(&mut self, header: Header, len: usize, latency_hint: bool, fill: impl FnOnce(&mut [u8])) -> bool {
        let (out, ack) = (&mut self.outgoing, self.incoming.express_count % ACK_MODULUS);
        let mut aux = 0;
        let wants_express = FastPath::ExpressLine.is_on() && latency_hint;
        if wants_express
            && len <= EXPRESS_PAYLOAD
            && out.express_count.wrapping_sub(self.acked) % ACK_MODULUS < EXPRESS_SLOTS
        {
            if out.headers.contains(header.words) {
                let (slot, phase) = out.express_slot();
                let aux = HeaderCache::place(header.words) | (len as u8) << 4;
                let stamp = Stamp::new(out.sequence, phase, ack, header.kind, aux, header.words[1] as u32);
                // SAFETY: the peer's acknowledgement shows that the slot is free.
                unsafe {
                    slot.publish(
                        stamp,
                        #[inline(always)]
                        |body| fill(&mut body[..len]),
                    )
                };
                (out.sequence, out.express_count) = (out.sequence.wrapping_add(1), out.express_count.wrapping_add(1));
                return true;
            }
            aux = CACHE_HEADER;
        }
        if out.slot == self.slot_limit && !self.make_room(0) {
            return false;
        }
        let mut external = None;
        if aux == CACHE_HEADER {
            self.outgoing.headers.insert(header.words);
        } else if len <= SLOT_PAYLOAD {
            // Prefetch a later slot: taking the next one would fight the reader, which polls it. An empty frame is the
            // exception, since a message often follows it at once.
            prefetch_for_write(self.outgoing.rings.slot_at(self.outgoing.slot + 4));
            if len == 0 {
                prefetch_for_write(self.outgoing.rings.slot_at(self.outgoing.slot + 1));
            }
        } else if len > self.shuttles.len {
            too_long(len);
        } else if self.held as u8 != 0 {
            (aux, self.held) = (self.held as u8, self.held >> 8);
            external = Some(self.shuttles.start_of(aux));
            if len > FETCHED_ON_ARRIVAL {
                self.cached[usize::from(aux)] = 0;
            }
        } else {
            let (mut start, mut end) = self.outgoing.rings.place(self.outgoing.byte, len);
            if self.outgoing.byte ^ end >= self.outgoing.rings.byte_count / SHORT_LAP && self.may_wrap(len) {
                (aux, (start, end)) = (WRAP, self.outgoing.rings.place(self.outgoing.wrapped(), len));
            }
            if end > self.byte_limit && !self.make_room(end) {
                return false;
            }
            (external, self.outgoing.byte) = (Some(self.outgoing.rings.byte_at(start)), end);
        }
        let (out, [first, second]) = (&mut self.outgoing, header.words);
        let stamp = Stamp::new(out.sequence, out.phase(), ack, header.kind, aux, len as u32);
        // SAFETY: the slot is within the limit. An external payload is within the byte limit, or in a shuttle that we
        // held.
        unsafe {
            out.rings.slot_at(out.slot).publish(
                stamp,
                #[inline(always)]
                |(words, payload)| {
                    fill(slice::from_raw_parts_mut(external.unwrap_or(payload.as_mut_ptr()), len));
                    (words[0], words[1]) = (first, second);
                },
            );
        }
        (out.sequence, out.slot) = (out.sequence.wrapping_add(1), out.slot + 1);
        true
    }

    /// Offers the next frame to `take`, and consumes it if `take` returns true. `None` means that there is no frame.
    #[inline(always)]
    pub fn receive(&mut self, take: impl FnOnce(Header, &[u8]) -> bool) -> Option<bool> {
        let incoming = &mut self.incoming;
        let ((express, phase), mut end) = (incoming.express_slot(), incoming.byte);
        let on_express = express.read(incoming.sequence, phase);
        // Short frames prefetch the line that a reply would be written to, to overlap that miss with the caller's
        // work.
        let (stamp, words, payload, len) = if let Some((stamp, body)) = on_express {
            prefetch_for_write(body);
            (stamp, incoming.headers.words(stamp.aux(), stamp.number()), body.cast(), usize::from(stamp.aux() >> 4))
        } else {
            let (stamp, body) = incoming.rings.slot_at(incoming.slot).read(incoming.sequence, incoming.phase())?;
            // SAFETY: the stamp shows that the sender has finished with the body.
            let ((words, within), len) = (unsafe { &*body }, stamp.number() as usize);
            let payload = if len <= SLOT_PAYLOAD {
                prefetch_for_write(self.outgoing.rings.slot_at(self.outgoing.slot));
                within.as_ptr()
            } else if matches!(stamp.aux(), 0 | WRAP) {
                let start;
                (start, end) =
                    incoming.rings.place(if stamp.aux() == WRAP { incoming.wrapped() } else { incoming.byte }, len);
                incoming.rings.byte_at(start)
            } else {
                let shuttle = self.shuttles.start_of(stamp.aux());
                (0..len.min(FETCHED_ON_ARRIVAL))
                    .step_by(LINE)
                    .for_each(|at| prefetch_for_write(shuttle.wrapping_add(at)));
                if len > FETCHED_ON_ARRIVAL {
                    let cached = &mut self.cached[usize::from(stamp.aux())];
                    *cached = stamp.number().max(*cached);
                    // A long payload may be a fragment, with the next one on its way.
                    prefetch_for_read(incoming.rings.slot_at(incoming.slot + 1));
                } else {
                    // SAFETY: the sender wrote the payload before the stamp.
                    let zero = u64::from(unsafe { shuttle.add(len - 1).read() }) & black_box(0);
                    // Adding that holds the prefetch back until the payload has come. Any sooner, and the polling peer
                    // would take the line again before the reply is written.
                    prefetch_for_write(self.outgoing.rings.slot_at(self.outgoing.slot + zero));
                }
                shuttle
            };
            (stamp, [words[0], words[1]], payload, len)
        };
        // SAFETY: the sender wrote the payload before the stamp, and leaves it alone until we free it below.
        if !take(Header { kind: stamp.kind(), words }, unsafe { slice::from_raw_parts(payload, len) }) {
            return Some(false);
        }
        (self.acked, incoming.sequence) = (stamp.ack(), incoming.sequence.wrapping_add(1));
        if on_express.is_some() {
            incoming.express_count = incoming.express_count.wrapping_add(1);
            return Some(true);
        }
        match stamp.aux() {
            0 | WRAP => {}
            CACHE_HEADER => incoming.headers.insert(words),
            shuttle => self.held = self.held << 8 | u64::from(shuttle),
        }
        incoming.free_up_to(incoming.slot + 1, end);
        Some(true)
    }

    #[inline(always)]
    pub fn has_frame(&self) -> bool {
        let (incoming, (express, phase)) = (&self.incoming, self.incoming.express_slot());
        express.read(incoming.sequence, phase).is_some()
            || incoming.rings.slot_at(incoming.slot).read(incoming.sequence, incoming.phase()).is_some()
    }

    /// How much of the next payload would go into memory that this end has read last, and so has in its cache.
    pub fn cached_room(&self) -> usize {
        self.cached[usize::from(self.held as u8)] as usize
    }

    /// Counts the frames in both directions, and wraps.
    pub fn frames(&self) -> u32 {
        self.outgoing.sequence.wrapping_add(self.incoming.sequence)
    }

    /// Prefetches a later slot, for a reader that has fallen behind the sender.
    pub fn read_ahead(&self) {
        prefetch_for_read(self.incoming.rings.slot_at(self.incoming.slot + READ_AHEAD));
    }

    /// Prefetches the slots of the next frames in both directions.
    pub fn prefetch_next(&self) {
        prefetch_for_read(self.incoming.rings.slot_at(self.incoming.slot));
        prefetch_for_read(self.incoming.rings.slot_at(self.incoming.slot + 1));
        prefetch_for_read(self.incoming.express.as_ptr());
        prefetch_for_write(self.outgoing.rings.slot_at(self.outgoing.slot));
    }

    /// Whether the reader has freed half of this lap, and room for several such payloads.
    #[cold]
    fn may_wrap(&mut self, len: usize) -> bool {
        if self.outgoing.byte / self.outgoing.rings.byte_count >= SHORT_LAPS {
            return false;
        }
        self.make_room(0);
        let (used, room) = (
            self.outgoing.byte & (self.outgoing.rings.byte_count - 1),
            self.byte_limit.saturating_sub(self.outgoing.wrapped()),
        );
        2 * room >= used && room >= 4 * len as u64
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

impl Rings {
    /// The span of the byte ring for a payload that follows position `byte`: whole lines that do not wrap.
    pub fn place(&self, byte: u64, len: usize) -> (u64, u64) {
        let (len, size) = (((len + LINE - 1) & !(LINE - 1)) as u64, self.byte_count);
        // Long payloads start on a page boundary, since a copy's speed varies by half with its ends' offsets in their
        // pages.
        let start = if len < PAGE { byte } else { (byte + PAGE - 1) & !(PAGE - 1) };
        let left = size - (start & (size - 1));
        let start = if len <= left { start } else { start + left };
        (start, start + len)
    }

    pub fn slot_at(&self, position: u64) -> &RingSlot {
        // SAFETY: the index is masked to the ring's length, and whoever made a channel or queue of it keeps it mapped.
        unsafe { self.slots.add((position & (self.slot_count - 1)) as usize).as_ref() }
    }

    pub fn byte_at(&self, position: u64) -> *mut u8 {
        self.bytes.as_ptr().wrapping_add((position & (self.byte_count - 1)) as usize)
    }
}

impl Shuttles {
    pub const MOST: usize = size_of::<u64>();

    fn start_of(&self, shuttle: u8) -> *mut u8 {
        self.first.as_ptr().wrapping_add(usize::from(shuttle - 1) * self.len)
    }
}

#[cold]
fn too_long(len: usize) -> ! {
    panic!("a payload of {len} bytes is too long for a frame")
}

impl HalfChannel {
    /// Frees the rings up to these positions. The sender is told in batches, since one that is short of room keeps
    /// reading that cache line.
    #[inline]
    fn free_up_to(&mut self, slot: u64, byte: u64) {
        if self.slot ^ slot > self.rings.slot_count / BATCHES || self.byte ^ byte > self.rings.byte_count / BATCHES {
            // Release: our reads are over before `make_room` lets the sender write there again.
            self.freed().bytes.store(byte, Ordering::Release);
            self.freed().slots.store(slot, Ordering::Release);
        }
        (self.slot, self.byte) = (slot, byte);
    }

    /// The position at which the ring of bytes next starts again.
    fn wrapped(&self) -> u64 {
        (self.byte + self.rings.byte_count - 1) & !(self.rings.byte_count - 1)
    }

    /// The phase bit of the ring's next slot. It flips each time the ring wraps.
    fn phase(&self) -> bool {
        self.slot & self.rings.slot_count == 0
    }

    /// The next express slot, and its phase bit.
    fn express_slot(&self) -> (&ExpressSlot, bool) {
        // SAFETY: the contract of `Channel::new`.
        let slots = unsafe { self.express.as_ref() };
        (&slots[(self.express_count % EXPRESS_SLOTS) as usize], self.express_count & EXPRESS_SLOTS == 0)
    }

    fn freed(&self) -> &FreedSpace {
        // SAFETY: the contract of `Channel::new`.
        unsafe { self.freed.as_ref() }
    }
}
