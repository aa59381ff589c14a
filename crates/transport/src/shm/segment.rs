//! The one nameless file that a host's ranks share, and where everything lies in it.
//!
//! The file is sparse: a page costs memory only once it is touched. In order, it holds a header, a desk for each rank,
//! an area for each lane of each pair of ranks, a board for each lane of each rank, and a heap of regions.

use std::io;
use std::os::fd::OwnedFd;
use std::ptr::{self, NonNull};
use std::slice;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64, Ordering};

use rustix::fs::{FallocateFlags, fallocate};
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

use super::bell::Bell;
use super::board::Board;
use super::channel::{Apart, LINE, Rings, Shuttles};
use super::{LANES, RemoteMemory};

/// What one rank's outgoing byte rings may add up to, until each is as small as it can be.
const RING_BUDGET: usize = 2 << 20;
const RING_BYTES: std::ops::RangeInclusive<usize> = 32 << 10..=512 << 10;
/// A multiple of every page size in use.
const PAGE: usize = 64 << 10;
/// Half a page, so that long payloads start mid-page. Long buffers start near a page's start, and a copy is slow where
/// its two ends are at about the same offset.
const PAIR_HEADER: usize = 2048;

pub struct Segment {
    file: OwnedFd,
    front: Mapping,
    ranks: usize,
    me: usize,
    ring_bytes: usize,
}

/// What a rank shows to the others.
#[repr(C, align(128))]
pub struct Desk {
    pub bell: Bell,
    /// 0 until the rank has arrived.
    pid: AtomicI32,
    /// Where the rank maps this desk.
    address: AtomicU64,
    threaded: AtomicBool,
    pub(super) is_away: Apart<AtomicBool>,
}

impl Desk {
    /// Tells the other ranks not to spin for this one meanwhile.
    pub fn while_away(&self, leave: impl FnOnce()) {
        self.is_away.0.store(true, Ordering::Relaxed);
        leave();
        self.is_away.0.store(false, Ordering::Relaxed);
    }
}

/// Zeroed memory that several ranks map. It lasts until one of them calls [`Region::discard`].
pub struct Region {
    segment: Arc<Segment>,
    mapping: Mapping,
    offset: u64,
}

impl Segment {
    /// Maps `file`, which starts empty, as rank `me` of the `ranks` on this host.
    pub fn open(file: OwnedFd, me: usize, ranks: usize, threaded: bool) -> io::Result<Self> {
        let ring_bytes = (RING_BUDGET / ranks.next_power_of_two()).clamp(*RING_BYTES.start(), *RING_BYTES.end());
        let front = (size_of::<Desk>() + ranks * Self::desk_stride(ranks)).next_multiple_of(PAGE);
        let segment = Self { front: Mapping::new(&file, 0, front)?, file, ranks, me, ring_bytes };
        segment.grow_to(segment.heap_start())?;
        let desk = segment.desk(me);
        desk.threaded.store(threaded, Ordering::Relaxed);
        desk.address.store(ptr::from_ref(desk).addr() as u64, Ordering::Relaxed);
        desk.pid.store(std::process::id() as i32, Ordering::Release);
        Ok(segment)
    }

    pub fn ranks(&self) -> usize {
        self.ranks
    }

    pub fn me(&self) -> usize {
        self.me
    }

    pub fn desk(&self, rank: usize) -> &Desk {
        assert!(rank < self.ranks);
        // SAFETY: inside the front mapping, aligned, and valid when zeroed.
        unsafe { self.front.start.add(size_of::<Desk>() + rank * Self::desk_stride(self.ranks)).cast().as_ref() }
    }

    /// Whether `rank` runs `MPI_THREAD_MULTIPLE`; `None` until it has arrived.
    pub fn is_threaded(&self, rank: usize) -> Option<bool> {
        let desk = self.desk(rank);
        (desk.pid.load(Ordering::Acquire) != 0).then(|| desk.threaded.load(Ordering::Relaxed))
    }

    /// Kernel copies to and from `rank`, if they are allowed.
    pub fn remote_memory(&self, rank: usize) -> Option<RemoteMemory> {
        let desk = self.desk(rank);
        let pid = desk.pid.load(Ordering::Acquire);
        let address = desk.address.load(Ordering::Relaxed);
        // In another PID namespace the number means some other process, which does not have this desk there.
        let mut seen = 0_u64;
        let memory = RemoteMemory::of(pid);
        let field = address + std::mem::offset_of!(Desk, address) as u64;
        // SAFETY: `seen` has room for the eight bytes.
        let read = unsafe { memory.read(field, (&raw mut seen).cast(), size_of_val(&seen)) };
        let own_twin = rank != self.me && pid == std::process::id() as i32;
        (read.is_ok() && seen == address && !own_twin).then_some(memory)
    }

    /// Sets aside `len` bytes of the heap, and returns the offset by which any rank can [`map`](Self::map) them.
    pub fn allocate(&self, len: usize) -> io::Result<u64> {
        // A private mapping answers to the kernel's overcommit policy, which a sparse file escapes.
        Vec::<u8>::new().try_reserve_exact(len).map_err(|_| io::ErrorKind::OutOfMemory)?;
        // SAFETY: the header's first word.
        let used: &AtomicU64 = unsafe { self.front.start.cast().as_ref() };
        let len = len.max(1).next_multiple_of(PAGE) as u64;
        let offset = self.heap_start() + used.fetch_add(len, Ordering::Relaxed);
        self.grow_to(offset + len)?;
        Ok(offset)
    }

    pub fn map(self: &Arc<Self>, offset: u64, len: usize) -> io::Result<Region> {
        Ok(Region { segment: self.clone(), mapping: Mapping::new(&self.file, offset, len.max(1))?, offset })
    }

    /// One bit for each sender that may want the attention of `rank` in `lane`.
    pub(super) fn knocks(&self, rank: usize, lane: usize) -> &[AtomicU64] {
        assert!(lane < LANES);
        // SAFETY: the words follow the desk, within its stride.
        unsafe {
            let first = ptr::from_ref(self.desk(rank)).add(1).byte_add(lane * Self::knocks_len(self.ranks));
            slice::from_raw_parts(first.cast(), self.ranks.div_ceil(64))
        }
    }

    pub(super) fn knock(&self, rank: usize, lane: usize, sender: usize) {
        // Release: whoever sees the knock sees the sender's frames.
        self.knocks(rank, lane)[sender / 64].fetch_or(1 << (sender % 64), Ordering::Release);
    }

    pub(super) fn max_payload(&self) -> usize {
        self.ring_bytes / 4
    }

    /// Maps the area shared with `rank`: a header of type `T`, the rings from the lower rank and from the higher,
    /// and the shuttles.
    pub(super) fn map_pair<T>(
        &self,
        rank: usize,
        lane: usize,
    ) -> io::Result<(Mapping, NonNull<T>, [Rings; 2], Shuttles)> {
        const { assert!(size_of::<T>() <= PAIR_HEADER) };
        let (low, high) = (rank.min(self.me), rank.max(self.me));
        let index = (high * (high - 1) / 2 + low) * LANES + lane;
        let mapping = Mapping::new(&self.file, (self.front.len + index * self.pair_len()) as u64, self.pair_len())?;
        let rings = [0, 1].map(|side| {
            // SAFETY: `pair_len` leaves room for both.
            let slots = unsafe { mapping.start.add(PAIR_HEADER + side * (self.slot_bytes() + self.ring_bytes)) };
            Rings {
                slots: slots.cast(),
                slot_count: (self.slot_bytes() / LINE) as u64,
                // SAFETY: as above.
                bytes: unsafe { slots.add(self.slot_bytes()) },
                byte_count: self.ring_bytes as u64,
            }
        });
        let header = mapping.start.cast();
        // SAFETY: as above.
        let first = unsafe { mapping.start.add(self.shuttles_start()) };
        Ok((mapping, header, rings, Shuttles { first, count: self.shuttle_count() as u8, len: self.max_payload() }))
    }

    pub(super) fn map_board(&self, rank: usize, lane: usize) -> Board {
        let mapping = Mapping::new(&self.file, self.board_start(rank, lane), Board::LEN);
        Board(mapping.unwrap_or_else(|error| panic!("cannot map the memory shared by this host's ranks: {error}")))
    }

    /// Unlike `ftruncate`, this never undoes another rank's growth.
    fn grow_to(&self, len: u64) -> io::Result<()> {
        Ok(rustix::io::retry_on_intr(|| fallocate(&self.file, FallocateFlags::empty(), len - 1, 1))?)
    }

    fn knocks_len(ranks: usize) -> usize {
        ranks.div_ceil(8).next_multiple_of(size_of::<Apart<u8>>())
    }

    fn desk_stride(ranks: usize) -> usize {
        size_of::<Desk>() + LANES * Self::knocks_len(ranks)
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

    fn board_start(&self, rank: usize, lane: usize) -> u64 {
        let pairs = self.ranks * (self.ranks - 1) / 2 * LANES * self.pair_len();
        (self.front.len + pairs + (rank * LANES + lane) * Board::LEN.next_multiple_of(PAGE)) as u64
    }

    fn heap_start(&self) -> u64 {
        self.board_start(self.ranks, 0)
    }
}

impl Region {
    #[inline]
    pub fn as_ptr(&self) -> *mut u8 {
        self.mapping.start.as_ptr()
    }

    /// Gives the pages back to the system. Call it once no rank uses the region any more.
    pub fn discard(&self) {
        let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        let _ = fallocate(&self.segment.file, flags, self.offset, self.mapping.len.next_multiple_of(PAGE) as u64);
    }
}

pub(super) struct Mapping {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: a mapping belongs to the process, and this type only hands out its address.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    pub(super) fn start(&self) -> *mut u8 {
        self.start.as_ptr()
    }
    fn new(file: &OwnedFd, offset: u64, len: usize) -> io::Result<Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel picks an unused address.
        let start = unsafe { mmap(ptr::null_mut(), len, access, MapFlags::SHARED, file, offset) }?;
        Ok(Self { start: NonNull::new(start.cast()).ok_or(io::ErrorKind::OutOfMemory)?, len })
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: we mapped it, and whatever points into it is dropped with its owner.
        let _ = unsafe { munmap(self.start.as_ptr().cast(), self.len) };
    }
}
