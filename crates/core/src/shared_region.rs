//! Memory that all ranks of a communicator map.

use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::SeqCst;

use ferry_system::MemoryFile;
use ferry_transport::shm::{Heap, HeapRegion};

use crate::group::Group;
use crate::{Comm, Process, Result, coll, ensure, error};

/// Zeroed shared memory. Drop it only once no rank uses it any more.
pub struct SharedRegion {
    /// There until this is dropped.
    region: Option<HeapRegion>,
    process: Arc<Process>,
    users: Group,
    rank: usize,
    /// The mapped length. Where ranks may die, it ends with a count of the users that have dropped the region, and a flag for
    /// each of them.
    words: usize,
}

/// Collective. Every rank gives the same length, and gets the same outcome.
pub fn allocate(comm: &Comm, len: usize) -> Result<SharedRegion> {
    ensure!(comm.shares_memory(), RmaShared, "the ranks of {} do not all share memory", comm.describe());
    let (process, rank) = (comm.process(), comm.rank());
    let words = len.div_ceil(size_of::<AtomicI64>()) + if process.is_resilient() { 1 + comm.size() } else { 0 };
    let (heap, mapped) = (heap(process).ok(), words.saturating_mul(size_of::<AtomicI64>()));
    let allocated = heap.filter(|_| rank == 0).and_then(|heap| heap.allocate(mapped).ok());
    // No region has the address 0, which therefore stands for failure.
    let mut address = [allocated.as_ref().map_or(0, HeapRegion::address)];
    let announced = coll::broadcast_values(comm, &mut address, 0);
    let region =
        allocated.or_else(|| heap.filter(|_| announced.is_ok() && address[0] != 0)?.map(address[0], mapped).ok());
    match announced.and_then(|()| coll::all_agree(comm, region.is_some())) {
        Ok(true) => Ok(SharedRegion { region, process: process.clone(), users: comm.group().clone(), rank, words }),
        Ok(false) => {
            region.into_iter().filter(|_| rank == 0).for_each(HeapRegion::free);
            Err(error!(NoMem, "cannot map {len} bytes of shared memory; see `ulimit -v` and `sysctl vm.max_map_count`"))
        }
        // Other ranks may have heard of no failure, and use the region.
        Err(error) => Err(error),
    }
}

impl SharedRegion {
    /// Aligned to a page.
    pub fn as_ptr(&self) -> *mut u8 {
        self.region.as_ref().map_or(std::ptr::null_mut(), HeapRegion::as_ptr)
    }

    /// In the host's heap.
    pub fn address(&self) -> u64 {
        self.region.as_ref().map_or(0, HeapRegion::address)
    }

    pub fn word(&self, index: usize) -> &AtomicI64 {
        assert!(index < self.words);
        // SAFETY: the word is aligned, and mapped for as long as `self` lives.
        unsafe { AtomicI64::from_ptr(self.as_ptr().cast::<i64>().add(index)) }
    }

    /// Says whether this rank is the last to leave, where ranks may die. After a death nobody may be, and then the
    /// survivors that see all others gone give the pages back, but leave the address unused.
    fn leave(&self, region: &HeapRegion) -> bool {
        let (size, peers) = (self.users.size(), &self.process.peers);
        let has_left = |rank| self.word(self.words - size + rank);
        has_left(self.rank).store(1, SeqCst);
        let is_gone = |(rank, peer)| has_left(rank).load(SeqCst) == 1 || peers.has_died(peer);
        if self.users.iter().any(|peer| peers.has_died(peer)) && self.users.iter().enumerate().all(is_gone) {
            _ = region.discard();
            return false;
        }
        self.word(self.words - size - 1).fetch_add(1, SeqCst) as usize == size - 1
    }
}

/// Rank 0 frees the region, unless ranks may die: then no barrier tells it that the others have finished.
impl Drop for SharedRegion {
    fn drop(&mut self) {
        let is_last = |region| if self.process.is_resilient() { self.leave(region) } else { self.rank == 0 };
        if self.region.as_ref().is_some_and(is_last) {
            self.region.take().into_iter().for_each(HeapRegion::free);
        }
    }
}

fn heap(process: &Process) -> std::io::Result<&Arc<Heap>> {
    if let Some(heap) = process.engine().host().heap().or(process.private_heap.get()) {
        return Ok(heap);
    }
    let heap = Heap::open(MemoryFile::new("ferry-heap")?)?;
    Ok(process.private_heap.get_or_init(|| heap))
}
