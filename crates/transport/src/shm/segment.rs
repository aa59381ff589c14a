//! The one nameless file that a host's ranks share, and where everything lies in it.
//!
//! The file is sparse: a page costs memory only once it is touched. In order, it holds a header, a control block for
//! each rank, an area for each lane of each pair of ranks, a broadcast buffer for each lane of each rank, and a heap.

use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64, Ordering};
use std::{io, slice};

use ferry_system::{MemoryFile, RemoteMemory, SharedMapping};

use super::LANES;
use super::broadcast::BroadcastBuffer;
use super::channel::{CachePadded, LINE, Rings, Shuttles};
use super::event_count::EventCount;

/// What one rank's outgoing byte rings may add up to, until each is as small as it can be.
const RING_BUDGET: usize = 2 << 20;
const RING_BYTES: std::ops::RangeInclusive<usize> = 32 << 10..=512 << 10;
/// A multiple of every page size in use.
const PAGE: usize = 64 << 10;
/// Half a page, so that long payloads start mid-page. Long buffers start near a page's start, and a copy is slow where
/// its two ends are at about the same offset.
const PAIR_HEADER: usize = 2048;

pub struct Segment {
    file: MemoryFile,
    front: SharedMapping,
    pub(super) ranks: usize,
    me: usize,
    ring_bytes: usize,
}

/// What a rank shows to the others.
#[repr(C, align(128))]
pub struct ControlBlock {
    pub wakeup: EventCount,
    /// 0 until the rank has arrived.
    pid: AtomicI32,
    /// Where the rank maps this block, for others to test that single copies reach it.
    address: AtomicU64,
    threaded: AtomicBool,
    pub(super) is_yielding: CachePadded<AtomicBool>,
}

impl ControlBlock {
    /// Runs `wait`, and tells the other ranks not to spin for this one meanwhile.
    pub fn while_yielding(&self, wait: impl FnOnce()) {
        self.is_yielding.0.store(true, Ordering::Relaxed);
        wait();
        self.is_yielding.0.store(false, Ordering::Relaxed);
    }
}

/// Zeroed memory that several ranks map. It lasts until one of them calls [`HeapRegion::discard`].
pub struct HeapRegion {
    segment: Arc<Segment>,
    mapping: SharedMapping,
    offset: u64,
}

/// A mapping, its header, the rings from the lower rank and from the higher, and the shuttles.
type PairArea<T> = (SharedMapping, NonNull<T>, [Rings; 2], Shuttles);

impl Segment {
    /// Maps `file`, which starts empty, as rank `me` of the `ranks` on this host.
    pub fn open(file: MemoryFile, me: usize, ranks: usize, threaded: bool) -> io::Result<Self> {
        let ring_bytes = (RING_BUDGET / ranks.next_power_of_two()).clamp(*RING_BYTES.start(), *RING_BYTES.end());
        let front = (size_of::<ControlBlock>() + ranks * Self::control_stride(ranks)).next_multiple_of(PAGE);
        let segment = Self { front: file.map(0, front)?, file, ranks, me, ring_bytes };
        segment.file.grow_to(segment.heap_start())?;
        let control_block = segment.control_block(me);
        control_block.threaded.store(threaded, Ordering::Relaxed);
        control_block.address.store(ptr::from_ref(control_block).addr() as u64, Ordering::Relaxed);
        control_block.pid.store(std::process::id() as i32, Ordering::Release);
        Ok(segment)
    }

    pub fn me(&self) -> usize {
        self.me
    }

    pub fn control_block(&self, rank: usize) -> &ControlBlock {
        assert!(rank < self.ranks);
        let offset = size_of::<ControlBlock>() + rank * Self::control_stride(self.ranks);
        // SAFETY: inside the front mapping, aligned, and valid when zeroed.
        unsafe { self.front.start().add(offset).cast().as_ref() }
    }

    /// Whether `rank` runs `MPI_THREAD_MULTIPLE`; `None` until it has arrived.
    pub fn is_threaded(&self, rank: usize) -> Option<bool> {
        let control_block = self.control_block(rank);
        (control_block.pid.load(Ordering::Acquire) != 0).then(|| control_block.threaded.load(Ordering::Relaxed))
    }

    /// Single copies (CMA) to and from `rank`, if they are allowed.
    pub fn remote_memory(&self, rank: usize) -> Option<RemoteMemory> {
        let control_block = self.control_block(rank);
        let pid = control_block.pid.load(Ordering::Acquire);
        let address = control_block.address.load(Ordering::Relaxed);
        // In another PID namespace the pid means some other process, which does not have this block at that address.
        let mut seen = 0_u64;
        let memory = RemoteMemory::of(pid);
        let field = address + std::mem::offset_of!(ControlBlock, address) as u64;
        // SAFETY: `seen` has room for the eight bytes.
        let read = unsafe { memory.read(field, (&raw mut seen).cast(), size_of_val(&seen)) };
        let own_twin = rank != self.me && pid == std::process::id() as i32;
        (read.is_ok() && seen == address && !own_twin).then_some(memory)
    }

    /// Sets aside `len` bytes of the heap, and returns the offset by which any rank can [`map`](Self::map) them.
    pub fn allocate(&self, len: usize) -> io::Result<u64> {
        // A trial allocation applies the kernel's overcommit policy, which a sparse file escapes.
        Vec::<u8>::new().try_reserve_exact(len).map_err(|_| io::ErrorKind::OutOfMemory)?;
        // SAFETY: the header's first word is mapped, aligned, and used for nothing else.
        let used: &AtomicU64 = unsafe { self.front.start().cast().as_ref() };
        let len = len.max(1).next_multiple_of(PAGE) as u64;
        let offset = self.heap_start() + used.fetch_add(len, Ordering::Relaxed);
        self.file.grow_to(offset + len)?;
        Ok(offset)
    }

    pub fn map(self: &Arc<Self>, offset: u64, len: usize) -> io::Result<HeapRegion> {
        Ok(HeapRegion { segment: self.clone(), mapping: self.file.map(offset, len.max(1))?, offset })
    }

    /// The doorbells of `rank` in `lane`: a bit for each sender, which sets it when it may have frames waiting.
    pub(super) fn doorbells(&self, rank: usize, lane: usize) -> &[AtomicU64] {
        assert!(lane < LANES);
        // SAFETY: the words follow the control block, within its stride.
        unsafe {
            let first = ptr::from_ref(self.control_block(rank)).add(1).byte_add(lane * Self::doorbells_len(self.ranks));
            slice::from_raw_parts(first.cast(), self.ranks.div_ceil(64))
        }
    }

    pub(super) fn max_payload(&self) -> usize {
        self.ring_bytes / 4
    }

    /// Maps the area shared with `rank`.
    pub(super) fn map_pair<T>(&self, rank: usize, lane: usize) -> io::Result<PairArea<T>> {
        const { assert!(size_of::<T>() <= PAIR_HEADER) };
        let (low, high) = (rank.min(self.me), rank.max(self.me));
        let index = (high * (high - 1) / 2 + low) * LANES + lane;
        let mapping = self.file.map((self.front.size() + index * self.pair_len()) as u64, self.pair_len())?;
        let rings = [0, 1].map(|side| {
            // SAFETY: `pair_len` leaves room for both.
            let slots = unsafe { mapping.start().add(PAIR_HEADER + side * (self.slot_bytes() + self.ring_bytes)) };
            Rings {
                slots: slots.cast(),
                slot_count: (self.slot_bytes() / LINE) as u64,
                // SAFETY: `pair_len` leaves room for the byte rings.
                bytes: unsafe { slots.add(self.slot_bytes()) },
                byte_count: self.ring_bytes as u64,
            }
        });
        let header = mapping.start().cast();
        // SAFETY: `pair_len` leaves room for the shuttles.
        let first = unsafe { mapping.start().add(self.shuttles_start()) };
        Ok((mapping, header, rings, Shuttles { first, count: self.shuttle_count() as u8, len: self.max_payload() }))
    }

    pub(super) fn map_broadcast(&self, rank: usize, lane: usize) -> BroadcastBuffer {
        let mapping = self.file.map(self.broadcast_start(rank, lane), BroadcastBuffer::LEN);
        let cannot_map = |error| panic!("cannot map the memory shared by this host's ranks: {error}");
        mapping.map_or_else(cannot_map, BroadcastBuffer)
    }

    fn doorbells_len(ranks: usize) -> usize {
        ranks.div_ceil(8).next_multiple_of(size_of::<CachePadded<u8>>())
    }

    fn control_stride(ranks: usize) -> usize {
        size_of::<ControlBlock>() + LANES * Self::doorbells_len(ranks)
    }

    fn slot_bytes(&self) -> usize {
        self.ring_bytes / 8
    }

    fn shuttle_count(&self) -> usize {
        (Shuttles::MOST * self.ring_bytes / RING_BYTES.end()).max(2)
    }

    fn shuttles_start(&self) -> usize {
        PAIR_HEADER + 2 * (self.slot_bytes() + self.ring_bytes)
    }

    fn pair_len(&self) -> usize {
        (self.shuttles_start() + self.shuttle_count() * self.max_payload()).next_multiple_of(PAGE)
    }

    fn broadcast_start(&self, rank: usize, lane: usize) -> u64 {
        let pairs = self.ranks * (self.ranks - 1) / 2 * LANES * self.pair_len();
        (self.front.size() + pairs + (rank * LANES + lane) * BroadcastBuffer::LEN.next_multiple_of(PAGE)) as u64
    }

    fn heap_start(&self) -> u64 {
        self.broadcast_start(self.ranks, 0)
    }
}

impl HeapRegion {
    pub fn as_ptr(&self) -> *mut u8 {
        self.mapping.start().as_ptr()
    }

    /// Gives the pages back to the system. Call it once no rank uses the region any more.
    pub fn discard(&self) {
        _ = self.segment.file.punch_hole(self.offset, self.mapping.size().next_multiple_of(PAGE) as u64);
    }
}
