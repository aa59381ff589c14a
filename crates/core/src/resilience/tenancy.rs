//! Who gives shared memory back, where ranks may die.
//!
//! Its owner cannot: after a death no barrier tells it that the others have finished, and it may be the one to die.

use std::slice;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crate::group::Group;
use crate::{Comm, Process};

/// A rank's use of a shared region, which ends in a flag for each rank that has left.
pub struct Tenancy {
    process: Arc<Process>,
    tenants: Group,
    rank: usize,
    /// Where the flags start.
    offset: usize,
}

impl Tenancy {
    /// For a region with `len` bytes of data. Also returns the length that the region must have.
    pub fn begin(comm: &Comm, len: usize) -> (Option<Self>, usize) {
        if !comm.process().is_resilient() {
            return (None, len);
        }
        let (process, tenants) = (comm.process().clone(), comm.group().clone());
        (Some(Self { process, tenants, rank: comm.rank(), offset: len }), len.saturating_add(comm.size()))
    }

    /// Says whether every other rank has left or died.
    ///
    /// # Safety
    /// `region` is the start of the mapped region.
    pub unsafe fn end(&self, region: *mut u8) -> bool {
        // SAFETY: the region has room for the flags, which start as zeros.
        let flags = unsafe { slice::from_raw_parts(region.add(self.offset).cast::<AtomicBool>(), self.tenants.size()) };
        flags[self.rank].store(true, SeqCst);
        self.tenants.iter().zip(flags).all(|(peer, has_left)| has_left.load(SeqCst) || self.process.has_died(peer))
    }
}
