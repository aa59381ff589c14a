//! Memory that all ranks of a communicator map.

use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::SeqCst;

use ferry_system::MemoryFile;
use ferry_transport::shm::{HeapRegion, Segment};

use crate::group::Group;
use crate::{Comm, Process, Result, coll, ensure, error};

/// Zeroed shared memory. Drop it only once no rank uses it any more.
pub struct SharedRegion {
    region: HeapRegion,
    process: Arc<Process>,
    users: Group,
    rank: usize,
    /// The mapped length. Where ranks may die, it ends with a word for each user, set when that one drops the region.
    words: usize,
}

/// Collective. Every rank gives the same length, and gets the same outcome.
pub fn allocate(comm: &Comm, len: usize) -> Result<SharedRegion> {
    ensure!(comm.shares_memory(), RmaShared, "the ranks of {} do not all share memory", comm.describe());
    let (process, rank) = (comm.process(), comm.rank());
    let words = len.div_ceil(size_of::<AtomicI64>()) + if process.is_resilient() { comm.size() } else { 0 };
    let (heap, mapped) = (heap(process).ok(), words.saturating_mul(size_of::<AtomicI64>()));
    // No region lies at offset 0, which therefore stands for failure.
    let mut offset = [heap.filter(|_| rank == 0).and_then(|heap| heap.allocate(mapped).ok()).unwrap_or(0)];
    coll::broadcast_values(comm, &mut offset, 0)?;
    let region = heap.filter(|_| offset[0] != 0).and_then(|heap| heap.map(offset[0], mapped).ok());
    let everywhere = coll::all_agree(comm, region.is_some())?;
    let region =
        region.filter(|_| everywhere).ok_or_else(|| error!(NoMem, "cannot map {len} bytes of shared memory"))?;
    Ok(SharedRegion { region, process: process.clone(), users: comm.group().clone(), rank, words })
}

impl SharedRegion {
    /// Aligned to a page.
    pub fn as_ptr(&self) -> *mut u8 {
        self.region.as_ptr()
    }

    pub fn word(&self, index: usize) -> &AtomicI64 {
        assert!(index < self.words);
        // SAFETY: the word is aligned, and mapped for as long as `self` lives.
        unsafe { AtomicI64::from_ptr(self.as_ptr().cast::<i64>().add(index)) }
    }

    /// Rank 0 gives the memory back, unless ranks may die: after a death no barrier tells it that the others have
    /// finished, and it may be the one to die. Then that falls to whichever survivor is last.
    fn is_last_user(&self) -> bool {
        if !self.process.is_resilient() {
            return self.rank == 0;
        }
        let has_left = |rank| self.word(self.words - self.users.size() + rank);
        has_left(self.rank).store(1, SeqCst);
        let is_gone = |(rank, peer)| has_left(rank).load(SeqCst) == 1 || self.process.peers.has_died(peer);
        self.users.iter().enumerate().all(is_gone)
    }
}

impl Drop for SharedRegion {
    fn drop(&mut self) {
        if self.is_last_user() {
            self.region.discard();
        }
    }
}

fn heap(process: &Process) -> std::io::Result<&Arc<Segment>> {
    if let Some(segment) = process.engine().host().segment().or(process.private_heap.get()) {
        return Ok(segment);
    }
    let segment = Segment::open(MemoryFile::new("ferry-heap")?, 0, 1, false)?;
    Ok(process.private_heap.get_or_init(|| Arc::new(segment)))
}
