//! A host's ranks, and the control block in which each shows itself to the others.

use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, AtomicU64};
use std::{io, slice};

use ferry_system::topology::Locality;
use ferry_system::{MemoryFile, RemoteMemory, numa};

use super::LANES;
use super::channel::CachePadded;
use super::event_count::EventCount;
use super::heap::{Heap, HeapRegion};
use super::layout::LaneMemory;
use super::queue::MOST_SENDERS;
use crate::Peer;

/// Ranks are numbered here by their place among this host's.
pub struct Segment {
    heap: Arc<Heap>,
    control_blocks: HeapRegion,
    /// In ascending order.
    peers: Box<[Peer]>,
    /// Subtracted from a peer's number to give its rank. If the peers are not consecutive it is huge, so that the result
    /// is out of range and a search follows.
    pub(super) first_peer: usize,
    me: usize,
    pub(super) lanes: Vec<LaneMemory>,
}

/// What a sleeping rank may wait for another to do.
#[derive(Clone, Copy)]
pub enum Deed {
    /// Arrive, take frames, or release notices.
    MakeRoom,
    /// Arrive, or publish a notice.
    Publish,
}

/// What a rank shows to the others. For each [`Deed`] a bit for each of them follows it, set by those that wait.
#[repr(C, align(128))]
pub struct ControlBlock {
    pub wakeup: EventCount,
    has_waiters: [AtomicBool; 2],
    threaded: AtomicBool,
    /// 0 until the rank has arrived.
    pid: AtomicI32,
    /// Where the rank maps this block, for others to test that single copies reach it.
    address: AtomicU64,
    locality: [AtomicU32; 3],
    /// One more than the NUMA node where the rank wants what it reads, or 0.
    node: AtomicU32,
    is_paused: CachePadded<AtomicBool>,
}

impl ControlBlock {
    /// Runs `pause`, and tells the other ranks not to spin for this one meanwhile.
    pub fn while_paused(&self, pause: impl FnOnce()) {
        self.is_paused.0.store(true, Relaxed);
        pause();
        self.is_paused.0.store(false, Relaxed);
    }

    /// False if the rank is within MPI but does not poll.
    pub fn is_running(&self) -> bool {
        !self.is_paused.0.load(Relaxed)
    }

    pub fn has_arrived(&self) -> bool {
        self.pid.load(Acquire) != 0
    }

    /// Whether the rank runs `MPI_THREAD_MULTIPLE`; `None` until it has arrived.
    pub fn is_threaded(&self) -> Option<bool> {
        self.has_arrived().then(|| self.threaded.load(Relaxed))
    }

    pub(super) fn locality(&self) -> Option<Locality> {
        self.has_arrived().then(|| bytemuck::cast(self.locality.each_ref().map(|word| word.load(Relaxed))))
    }

    pub(super) fn node(&self) -> Option<u32> {
        self.node.load(Relaxed).checked_sub(1)
    }

    pub(super) fn has_waiters(&self, deed: Deed) -> bool {
        self.has_waiters[deed as usize].load(Relaxed)
    }
}

impl Segment {
    /// Maps `file`, which starts empty, for `me` among this host's `peers`.
    pub fn open(
        file: MemoryFile,
        me: Peer,
        peers: Box<[Peer]>,
        threaded: bool,
        locality: Locality,
    ) -> io::Result<Self> {
        assert!(peers.is_sorted());
        let (ranks, me) = (peers.len(), peers.binary_search(&me).expect("a rank is on its own host"));
        if ranks > MOST_SENDERS {
            return Err(failure!("a host may have at most {MOST_SENDERS} ranks of a job, not {ranks}"));
        }
        let (heap, node) = (Heap::open(file)?, numa::home_node());
        let control_blocks = heap.well_known(LANES, ranks * control_stride(ranks))?;
        let lanes = (0..if threaded { LANES } else { 1 }).map(|lane| LaneMemory::open(&heap, lane, ranks));
        let lanes = lanes.collect::<io::Result<Vec<_>>>()?;
        if let Some(node) = node {
            lanes.iter().for_each(|lane| lane.place_rank(me, node));
        }
        let consecutive = peers[ranks - 1].0 - peers[0].0 < ranks as u32;
        let first_peer = if consecutive { peers[0].0 as usize } else { usize::MAX / 2 };
        let segment = Self { heap, control_blocks, peers, first_peer, me, lanes };

        let own = segment.control_block(me);
        own.threaded.store(threaded, Relaxed);
        own.node.store(node.map_or(0, |node| node + 1), Relaxed);
        own.locality.iter().zip(bytemuck::cast::<_, [u32; 3]>(locality)).for_each(|(word, it)| word.store(it, Relaxed));
        own.address.store(ptr::from_ref(own).addr() as u64, Relaxed);
        own.pid.store(std::process::id() as i32, Release);
        [Deed::MakeRoom, Deed::Publish].into_iter().for_each(|deed| segment.wake_waiters(deed));
        Ok(segment)
    }

    pub fn heap(&self) -> &Arc<Heap> {
        &self.heap
    }

    pub fn me(&self) -> usize {
        self.me
    }

    pub fn ranks(&self) -> usize {
        self.peers.len()
    }

    pub fn peer(&self, rank: usize) -> Peer {
        self.peers[rank]
    }

    #[inline]
    pub fn rank_of(&self, peer: Peer) -> Option<usize> {
        match (peer.0 as usize).wrapping_sub(self.first_peer) {
            rank if rank < self.peers.len() => Some(rank),
            _ if self.first_peer == self.peers[0].0 as usize => None,
            _ => self.peers.binary_search(&peer).ok(),
        }
    }

    pub fn control_block(&self, rank: usize) -> &ControlBlock {
        assert!(rank < self.ranks());
        // SAFETY: inside the region, aligned, and valid when zeroed.
        unsafe { &*self.control_blocks.as_ptr().add(rank * control_stride(self.ranks())).cast() }
    }

    /// Single copies (CMA) to and from `rank`, if they are allowed.
    pub fn remote_memory(&self, rank: usize) -> Option<RemoteMemory> {
        let control_block = self.control_block(rank);
        let pid = control_block.pid.load(Acquire);
        let address = control_block.address.load(Relaxed);
        // In another PID namespace the pid means some other process, which does not have this block at that address.
        let mut seen = 0_u64;
        let memory = RemoteMemory::of(pid);
        let field = address + std::mem::offset_of!(ControlBlock, address) as u64;
        // SAFETY: `seen` has room for the eight bytes.
        let read = unsafe { memory.read(field, (&raw mut seen).cast(), size_of_val(&seen)) };
        let own_twin = rank != self.me && pid == std::process::id() as i32;
        (read.is_ok() && seen == address && !own_twin).then_some(memory)
    }

    /// Has `rank` wake this one when it next does that. Says whether it had not been asked yet.
    ///
    /// It checks with no fence, and so may miss a request made at that very moment. The first sleep must be short.
    pub(super) fn ask_to_be_woken(&self, rank: usize, deed: Deed) -> bool {
        let bit = 1 << (self.me % 64);
        let is_new = self.waiters(rank, deed)[self.me / 64].fetch_or(bit, Relaxed) & bit == 0;
        // Release: pairs with the swap in `wake_all_waiters`.
        self.control_block(rank).has_waiters[deed as usize].store(true, Release);
        is_new
    }

    #[inline]
    pub(super) fn wake_waiters(&self, deed: Deed) {
        if self.has_waiters(deed) {
            self.wake_all_waiters(deed);
        }
    }

    #[inline]
    pub(super) fn has_waiters(&self, deed: Deed) -> bool {
        self.control_block(self.me).has_waiters(deed)
    }

    /// Wakes up to `most` of the waiters, from rank `first` on and round. Returns the rank to go on from.
    pub(super) fn wake_some_waiters(&self, deed: Deed, first: usize, most: usize) -> usize {
        let (words, mut next) = (self.waiters(self.me, deed), first);
        let is_waiting = |&rank: &usize| words[rank / 64].load(Relaxed) & 1 << (rank % 64) != 0;
        for rank in (first..self.ranks()).chain(0..first).filter(is_waiting).take(most) {
            words[rank / 64].fetch_and(!(1 << (rank % 64)), Relaxed);
            self.control_block(rank).wakeup.notify();
            next = rank + 1;
        }
        next
    }

    #[cold]
    pub(super) fn wake_all_waiters(&self, deed: Deed) {
        self.control_block(self.me).has_waiters[deed as usize].swap(false, Acquire);
        for (index, word) in self.waiters(self.me, deed).iter().enumerate() {
            let mut waiters = word.swap(0, Relaxed);
            while waiters != 0 {
                self.control_block(64 * index + waiters.trailing_zeros() as usize).wakeup.notify();
                waiters &= waiters - 1;
            }
        }
    }

    fn waiters(&self, rank: usize, deed: Deed) -> &[AtomicU64] {
        assert!(rank < self.ranks());
        let offset = rank * control_stride(self.ranks()) + size_of::<ControlBlock>();
        let words = self.ranks().div_ceil(64);
        // SAFETY: the words follow the control block, within its stride.
        unsafe {
            slice::from_raw_parts(
                self.control_blocks.as_ptr().add(offset).cast::<AtomicU64>().add(deed as usize * words),
                words,
            )
        }
    }
}

fn control_stride(ranks: usize) -> usize {
    size_of::<ControlBlock>()
        + (2 * size_of::<AtomicU64>() * ranks.div_ceil(64)).next_multiple_of(align_of::<ControlBlock>())
}
