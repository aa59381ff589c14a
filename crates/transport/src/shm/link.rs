//! A channel to one rank on this host, with the flags that say when that rank must be woken.

use std::cell::OnceCell;
use std::num::NonZeroU32;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering, compiler_fence};

use ferry_system::{RemoteMemory, SharedMapping};

use super::Segment;
use super::broadcast::{BroadcastBuffer, ChunkRef};
use super::channel::{CachePadded, Channel, ChannelHeader};
use crate::{Frame, Header, Peer};

/// In a frame's kind: the payload is a [`ChunkRef`].
const IN_BROADCAST: u8 = 128;
const TICKETS: usize = 32;

pub struct Link {
    channel: Channel,
    mine: NonNull<Flags>,
    theirs: NonNull<Flags>,
    /// The word of the peer's doorbells that has this rank's bit.
    doorbell: NonNull<AtomicU64>,
    peer: Peer,
    rank: usize,
    lane: usize,
    last_ticket: u32,
    was_full: bool,
    remote_memory: OnceCell<Option<RemoteMemory>>,
    /// The peer's broadcast buffer, mapped on first use.
    broadcast: OnceCell<BroadcastBuffer>,
    segment: Arc<Segment>,
    _mapping: SharedMapping,
}

/// The right to do a piece of work, such as half of a split CMA copy, that either end could do. It goes to whichever
/// redeems it first.
#[derive(Clone, Copy)]
pub struct Ticket(pub NonZeroU32);

#[repr(C)]
struct PairHeader {
    common: ChannelHeader,
    flags: [Flags; 2],
}

/// What one end says to the other.
#[repr(C)]
struct Flags {
    /// "I poll this channel, so you need not ring the doorbell."
    watching: AtomicBool,
    /// "I am going to sleep with more to send."
    wants_room: AtomicBool,
    tickets: CachePadded<[AtomicU32; TICKETS]>,
}

// SAFETY: the pointers lead into the link's own mapping, or its segment.
unsafe impl Send for Link {}

impl Link {
    pub(super) fn open(segment: &Arc<Segment>, lane: usize, rank: usize, peer: Peer) -> std::io::Result<Self> {
        let (mapping, header, rings, shuttles) = segment.map_pair::<PairHeader>(rank, lane)?;
        let side = usize::from(segment.me() > rank);
        // SAFETY: the area starts zeroed, is ours and `rank`'s alone, and stays mapped as long as the link.
        let (header, channel) =
            unsafe { (header.as_ref(), Channel::new(&header.as_ref().common, rings, shuttles, side)) };
        Ok(Self {
            channel,
            mine: NonNull::from(&header.flags[side]),
            theirs: NonNull::from(&header.flags[side ^ 1]),
            doorbell: NonNull::from(&segment.doorbells(rank, lane)[segment.me() / 64]),
            peer,
            rank,
            lane,
            last_ticket: 0,
            was_full: false,
            remote_memory: OnceCell::new(),
            broadcast: OnceCell::new(),
            segment: segment.clone(),
            _mapping: mapping,
        })
    }

    /// Sends a frame whose payload `fill` writes, or returns false when full. See `Channel::send` for `latency_hint`.
    #[inline(always)]
    pub fn send(&mut self, header: Header, len: usize, latency_hint: bool, fill: impl FnOnce(&mut [u8])) -> bool {
        if !self.channel.send(header, len, latency_hint, fill) {
            self.was_full = true;
            return false;
        }
        // A real fence here would stall every send. Without one, this may miss a peer that stops watching at this very
        // moment, so that peer looks again a little later: see `Shm::before_sleep`.
        compiler_fence(Ordering::SeqCst);
        if !self.theirs().watching.load(Ordering::Relaxed) {
            self.ring_doorbell();
        }
        true
    }

    /// Sends a frame whose payload is in this rank's broadcast buffer, or returns false when full.
    pub(super) fn send_chunk_ref(&mut self, header: Header, chunk_ref: ChunkRef) -> bool {
        let header = Header { kind: header.kind | IN_BROADCAST, ..header };
        self.send(header, size_of::<ChunkRef>(), false, |room| room.copy_from_slice(bytemuck::bytes_of(&chunk_ref)))
    }

    /// Offers the next frame to `take`, and consumes it if `take` returns true. `None` means that there is no frame.
    #[inline(always)]
    pub fn receive(&mut self, take: impl FnOnce(Frame) -> bool) -> Option<bool> {
        let (from, broadcast, segment, rank, lane) = (self.peer, &self.broadcast, &self.segment, self.rank, self.lane);
        let taken = self.channel.receive(
            #[inline(always)]
            |mut header, mut payload| {
                let mut shared = None;
                if header.kind & IN_BROADCAST != 0 {
                    std::hint::cold_path();
                    let (broadcast, chunk_ref) = (
                        broadcast.get_or_init(|| segment.map_broadcast(rank, lane)),
                        bytemuck::pod_read_unaligned(payload),
                    );
                    // SAFETY: the frame makes us a reader, until the release below.
                    (header.kind, payload, shared) = (
                        header.kind & !IN_BROADCAST,
                        unsafe { broadcast.read(chunk_ref) },
                        Some((broadcast, chunk_ref)),
                    );
                }
                let taken = take(Frame { from, header, payload });
                if let Some((broadcast, chunk_ref)) = shared.filter(|_| taken) {
                    broadcast.release(chunk_ref);
                }
                taken
            },
        )?;
        if taken && self.theirs().wants_room.load(Ordering::Relaxed) {
            self.report_room();
        }
        Some(taken)
    }

    pub(super) fn read_ahead(&self) {
        self.channel.read_ahead();
    }

    pub(super) fn prefetch_next(&self) {
        self.channel.prefetch_next();
    }

    /// False if the peer has given up its processor to wait.
    pub fn peer_is_running(&self) -> bool {
        !self.segment.control_block(self.rank).is_yielding.0.load(Ordering::Relaxed)
    }

    /// Single copies to and from the peer, if they are allowed. Ask only once a frame has come from it: the answer is
    /// kept.
    pub fn remote_memory(&self) -> Option<RemoteMemory> {
        *self.remote_memory.get_or_init(|| self.segment.remote_memory(self.rank))
    }

    pub fn forget_remote_memory(&mut self) {
        self.remote_memory = OnceCell::from(None);
    }

    /// `None` when too many are outstanding.
    pub fn issue_ticket(&mut self) -> Option<Ticket> {
        self.last_ticket = self.last_ticket.wrapping_add(1);
        let ticket = Ticket(NonZeroU32::new(self.last_ticket)?);
        let word = self.mine().ticket(ticket);
        if word.load(Ordering::Relaxed) != 0 {
            return None;
        }
        word.store(ticket.0.get(), Ordering::Relaxed);
        Some(ticket)
    }

    /// Redeems a ticket that this end issued.
    pub fn redeem_own(&self, ticket: Ticket) -> bool {
        self.mine().redeem(ticket)
    }

    /// Redeems a ticket that the peer issued.
    pub fn redeem(&self, ticket: Ticket) -> bool {
        self.theirs().redeem(ticket)
    }

    pub(super) fn is_watched(&self) -> bool {
        self.mine().watching.load(Ordering::Relaxed)
    }

    pub(super) fn set_watched(&self, watching: bool) {
        self.mine().watching.store(watching, Ordering::Relaxed);
    }

    pub(super) fn ask_for_room_if_full(&mut self) {
        if std::mem::take(&mut self.was_full) {
            self.mine().wants_room.store(true, Ordering::Relaxed);
        }
    }

    #[cold]
    fn ring_doorbell(&self) {
        // SAFETY: the link keeps its segment mapped. Release: whoever sees the bit sees this rank's frames.
        unsafe { self.doorbell.as_ref() }.fetch_or(1 << (self.segment.me() % 64), Ordering::Release);
        self.segment.control_block(self.rank).wakeup.notify();
    }

    #[cold]
    fn report_room(&self) {
        self.theirs().wants_room.store(false, Ordering::Relaxed);
        self.segment.control_block(self.rank).wakeup.notify();
    }

    fn mine(&self) -> &Flags {
        // SAFETY: it lies in our mapping, and holds only atomics.
        unsafe { self.mine.as_ref() }
    }

    fn theirs(&self) -> &Flags {
        // SAFETY: as for `mine`.
        unsafe { self.theirs.as_ref() }
    }
}

impl Flags {
    fn ticket(&self, ticket: Ticket) -> &AtomicU32 {
        &self.tickets.0[ticket.0.get() as usize % TICKETS]
    }

    fn redeem(&self, ticket: Ticket) -> bool {
        self.ticket(ticket).compare_exchange(ticket.0.get(), 0, Ordering::Relaxed, Ordering::Relaxed).is_ok()
    }
}
