//! The channel of a busy pair: when it opens and closes, and how frames keep their order between it and the queues.
//!
//! The lower rank opens it, once the pair has a good share of the frames in that rank's queue traffic. Each direction then
//! moves in and out of the channel by itself:
//!
//! - [`RESUME`], through the queue, says that the frames after it are in the channel.
//! - [`PAUSE`], in the channel, says that the frames after it go through the queue, as one that is too long must. So a
//!   receiver that finds a frame in its queue first reads the sender's channel up to that mark.
//! - [`CLOSE`], through the queue, says that no `RESUME` will follow. The second end to have both sent and received one
//!   gives the memory back.

use std::ptr::NonNull;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{Ordering, compiler_fence};
use std::time::{Duration, Instant};

use super::Shm;
use super::channel::Channel;
use super::distance::Distance;
use super::layout::{FEW_RANKS, LaneMemory, MOST_CHANNELS};
use super::segment::{ControlBlock, Deed, Segment};
use crate::{Frame, Header, Peer};

/// The kinds of the transport's own frames, above those of its user. The first word is the channel's number, and the
/// second is 1 in the `RESUME` that opens it.
pub const RESUME: u8 = 128;
const CLOSE: u8 = 129;
const PAUSE: u8 = 130;

/// Frames through the queues between two reviews of the links.
pub const REVIEW_PERIOD: u32 = 1024;
/// A pair is busy once this many of them were its own, and short enough for a channel.
const BUSY: usize = 64;
/// A paused direction resumes after this many short frames in a row.
const SHORT_RUN: u32 = 8;
/// A channel that has carried this many frames is worth all of its memory.
const WELL_USED: u32 = 256;
/// This delays the rank by some tens of microseconds.
const FAULTED_IN_AT_ONCE: usize = 64 << 10;
/// A link that has carried nothing for this long is closed. Opening one again costs some page faults.
pub const IDLE: Duration = Duration::from_millis(50);

pub struct Link {
    channel: Channel,
    distance: Distance,
    /// How many bytes of the channel have been mapped ahead of their use.
    faulted_in: usize,
    /// Payloads shorter than this go through the channel. It is 0 while that direction is paused.
    pub(super) send_limit: usize,
    pub(super) is_receiving: bool,
    peer: Peer,
    own: NonNull<ControlBlock>,
    theirs: NonNull<ControlBlock>,
    segment: NonNull<Segment>,
    number: usize,
    short_run: u32,
    /// The channel's count of frames at the latest review, and since when it has stood there.
    last_use: (u32, Instant),
    has_sent_close: bool,
    has_received_close: bool,
}

// SAFETY: the pointers lead into the segment, which the `Shm` that owns the link keeps.
unsafe impl Send for Link {}

impl Link {
    /// Offers the next frame to `take`, and consumes it if `take` returns true. `None` means that there is no frame.
    #[inline(always)]
    pub fn receive(&mut self, take: impl FnOnce(Frame) -> bool) -> Option<bool> {
        if !self.is_receiving {
            return None;
        }
        let (from, is_receiving) = (self.peer, &mut self.is_receiving);
        let taken = self.channel.receive(
            #[inline(always)]
            |header, payload| {
                if header.kind == PAUSE {
                    std::hint::cold_path();
                    *is_receiving = false;
                    return true;
                }
                take(Frame { from, header, payload })
            },
        )?;
        // SAFETY: the segment outlives the link.
        unsafe {
            if taken && self.own.as_ref().has_waiters(Deed::MakeRoom) {
                self.segment.as_ref().wake_all_waiters(Deed::MakeRoom);
            }
        }
        Some(taken)
    }

    /// Sends a frame whose payload `fill` writes, or returns false when full. See `Channel::send` for `latency_hint`.
    #[inline(always)]
    pub(super) fn send(
        &mut self,
        header: Header,
        len: usize,
        latency_hint: bool,
        fill: impl FnOnce(&mut [u8]),
    ) -> bool {
        if !self.channel.send(header, len, latency_hint && self.distance.is_far, fill) {
            return false;
        }
        // A real fence here would stall every send. Without one, this may miss a peer that prepares to sleep at this
        // very moment, so the first sleep is always short.
        compiler_fence(Ordering::SeqCst);
        // SAFETY: the segment outlives the link.
        unsafe { self.theirs.as_ref() }.wakeup.notify_unfenced();
        self.distance.count_frame();
        true
    }

    /// Whether a cache line takes long to cross between the two ends.
    #[inline(always)]
    pub fn is_far(&self) -> bool {
        self.distance.is_far
    }

    /// Whether most of such a payload would go into memory that is in this end's cache.
    pub fn has_cached_room(&self, len: usize) -> bool {
        len < self.send_limit && len - len / 4 <= self.channel.cached_room()
    }

    pub(super) fn fault_in_some(&mut self, memory: &LaneMemory) -> bool {
        let bytes = self.faulted_in..self.faulted_in + FAULTED_IN_AT_ONCE;
        let has_more = self.channel.frames() >= WELL_USED && memory.fault_in(self.number, bytes.clone());
        self.faulted_in = if has_more { bytes.end } else { bytes.start };
        has_more
    }

    #[inline(always)]
    pub(super) fn has_frame(&self) -> bool {
        self.channel.has_frame()
    }

    pub(super) fn read_ahead(&self) {
        self.channel.read_ahead();
    }

    pub(super) fn prefetch_next(&self) {
        self.channel.prefetch_next();
    }

    /// Makes the next frames go through the queue, or returns false when the channel is too full to say so.
    pub(super) fn pause(&mut self) -> bool {
        if self.send_limit > 0 && self.send(Header { kind: PAUSE, words: [0; 2] }, 0, false, |_| ()) {
            self.send_limit = 0;
        }
        self.short_run = 0;
        self.send_limit == 0
    }
}

impl Shm {
    /// Counts a frame that goes through a queue, to or from `rank`, and opens a channel if the pair has become busy.
    #[inline]
    pub(super) fn count_queued(&mut self, rank: usize, len: usize) {
        self.frames_to_review -= 1;
        if self.frames_to_review == 0 {
            self.frames_to_review = REVIEW_PERIOD;
            self.neighbours.iter_mut().for_each(|neighbour| neighbour.short_frames = 0);
            self.close_idle_links();
        }
        if len <= self.memory().sizes.channel_payload() {
            let frames = &mut self.neighbours[rank].short_frames;
            *frames += 1;
            // Among few ranks a channel takes nothing from other pairs, and so need not be earned for long.
            if usize::from(*frames) == BUSY.min((self.links.len() - 1).pow(2)) && rank > self.segment.me() {
                self.open_link(rank);
            }
        }
    }

    /// Notes a frame for `rank` that its channel could carry, and resumes that direction if it is time to.
    pub(super) fn consider_resuming(&mut self, rank: usize) {
        let Some(link) = self.links[rank].as_mut().filter(|link| !link.has_sent_close && !link.has_received_close)
        else {
            return;
        };
        link.short_run += 1;
        let number = link.number;
        if link.short_run >= SHORT_RUN && self.send_own(rank, RESUME, [number, 0]) {
            self.start_sending(rank);
        }
    }

    /// Acts on a `RESUME` or a `CLOSE` from `rank`.
    #[cold]
    pub(super) fn accept_own(&mut self, rank: usize, header: Header) {
        if header.words[1] == 1 {
            self.join(rank, header.words[0] as usize);
        }
        if self.neighbours[rank].is_dead {
            return self.leave(rank);
        }
        let Some(link) = &mut self.links[rank] else { return };
        match header.kind {
            RESUME => link.is_receiving = true,
            _ => {
                link.has_received_close = true;
                self.close(rank);
            }
        }
    }

    /// Closes the links that have been idle for long. Call it now and then.
    #[cold]
    pub fn close_idle_links(&mut self) {
        if self.links.len() <= FEW_RANKS {
            return;
        }
        for rank in self.linked.clone() {
            let Some(link) = &mut self.links[rank] else { continue };
            if link.has_received_close
                || link.last_use.0 == link.channel.frames() && link.last_use.1.elapsed() >= self.idle_limit
            {
                self.close(rank);
            } else if link.last_use.0 != link.channel.frames() {
                link.last_use = (link.channel.frames(), Instant::now());
            }
        }
    }

    /// Gives up this end of a link. The channel is free once the other end has too.
    pub(super) fn leave(&mut self, rank: usize) {
        let Some(link) = self.links[rank].take() else { return };
        self.linked.retain(|&other| other != rank);
        let (memory, users) = (self.memory(), self.memory().channel_users(link.number));
        // The count stays above 0 until the memory is zero again.
        let is_last = users.fetch_sub(1, AcqRel) == 2;
        // A dead peer never leaves. Its pages go back, but no other pair gets a channel that it might still write to.
        let is_zero = (is_last || self.neighbours[rank].is_dead) && memory.discard_channel(link.number).is_ok();
        if is_last && is_zero {
            users.store(0, Release);
        }
        memory.mailbox(self.segment.me()).channels.fetch_sub(1, Relaxed);
    }

    #[cold]
    fn open_link(&mut self, rank: usize) {
        if self.links[rank].is_some() || self.neighbours[rank].is_dead {
            return;
        }
        let Some(number) = self.allocate_channel(rank) else { return };
        if self.send_own(rank, RESUME, [number, 1]) {
            self.join(rank, number);
            return self.start_sending(rank);
        }
        // Nothing has touched the channel. The pair's next short frame tries again.
        self.memory().channel_users(number).store(0, Release);
        self.ends(rank).into_iter().for_each(|end| _ = self.memory().mailbox(end).channels.fetch_sub(1, Relaxed));
        self.neighbours[rank].short_frames -= 1;
    }

    /// Takes a free channel, unless either end has as many as it may.
    fn allocate_channel(&self, rank: usize) -> Option<usize> {
        let (memory, counts) = (self.memory(), self.ends(rank).map(|end| &self.memory().mailbox(end).channels));
        let fullest = counts.map(|count| count.fetch_add(1, Relaxed) as usize).into_iter().max()?;
        // One user for each end, and one for whichever of them zeroes the memory.
        let take = |&number: &usize| memory.channel_users(number).compare_exchange(0, 3, Acquire, Relaxed).is_ok();
        let own = self.segment.me() * memory.channel_count() / self.links.len();
        let number = (own..memory.channel_count()).chain(0..own).filter(|_| fullest < MOST_CHANNELS).find(take);
        let Some(number) = number else {
            counts.into_iter().for_each(|count| _ = count.fetch_sub(1, Relaxed));
            return None;
        };
        for (side, end) in self.ends(rank).into_iter().enumerate() {
            if let Some(node) = self.segment.control_block(end).node() {
                memory.place_channel(number, side, node);
            }
        }
        Some(number)
    }

    fn join(&mut self, rank: usize, number: usize) {
        let (segment, me) = (&*self.segment, self.segment.me());
        let (memory, side) = (self.memory(), usize::from(me > rank));
        // SAFETY: the lower rank has taken the channel for this pair, and `self` keeps the segment.
        let (channel, distance) =
            unsafe { (memory.channel(number, side), Distance::new(memory.beacons(number), side)) };
        memory.fault_in_slots(number);
        self.links[rank] = Some(Box::new(Link {
            channel,
            distance,
            faulted_in: 0,
            send_limit: 0,
            is_receiving: false,
            peer: segment.peer(rank),
            own: segment.control_block(me).into(),
            theirs: segment.control_block(rank).into(),
            segment: segment.into(),
            number,
            short_run: SHORT_RUN,
            last_use: (0, Instant::now()),
            has_sent_close: false,
            has_received_close: false,
        }));
        self.linked.push(rank);
    }

    fn start_sending(&mut self, rank: usize) {
        let longest = self.memory().sizes.channel_payload();
        self.links[rank].iter_mut().for_each(|link| link.send_limit = longest + 1);
    }

    /// Goes as far as there is room for. The next review tries again.
    fn close(&mut self, rank: usize) {
        let Some(link) = &mut self.links[rank] else { return };
        let (number, has_received_close) = (link.number, link.has_received_close);
        let has_sent_close = link.has_sent_close || link.pause() && self.send_own(rank, CLOSE, [number, 0]);
        if !has_sent_close {
            return;
        }
        self.links[rank].iter_mut().for_each(|link| link.has_sent_close = true);
        if has_received_close {
            self.leave(rank);
        }
    }

    fn send_own(&mut self, rank: usize, kind: u8, words: [usize; 2]) -> bool {
        self.enqueue(rank, Header { kind, words: words.map(|word| word as u64) }, 0, &mut |_| ())
    }

    fn ends(&self, higher: usize) -> [usize; 2] {
        [self.segment.me(), higher]
    }
}
