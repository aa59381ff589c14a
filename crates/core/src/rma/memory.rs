//! The memory that a rank exposes, and the locks that go with it.

use std::ops::Range;
use std::slice;
use std::sync::{Mutex, MutexGuard};

use super::attached::Attached;
use super::fence::{Board, MOST_RANKS};
use super::locks::Locks;
use crate::datatype::Buffer;
use crate::process::SharedRegion;
use crate::{Result, error};

pub const PAGE: usize = 4096;

#[repr(align(4096))]
pub struct Page(#[expect(dead_code, reason = "only the user reads it")] [u8; PAGE]);

pub struct Memory {
    /// Every rank's locks, then their boards, and then their shares if the window allocates them.
    region: Option<SharedRegion>,
    /// How many ranks have their locks in the region: all or none.
    shared_locks: usize,
    own_locks: Locks,
    /// This rank's share, if the window allocates it and it is not in the region.
    _private: Vec<Page>,
    /// Only a dynamic window has these.
    attached: Option<Mutex<Attached>>,
}

impl Memory {
    /// The room that the locks and boards of so many ranks take at the start of a region.
    pub fn preamble_len(ranks: usize) -> usize {
        (ranks * size_of::<Locks>() + ranks.min(MOST_RANKS) * size_of::<Board>()).next_multiple_of(PAGE)
    }

    /// The region starts with a zeroed preamble for `shared_locks` ranks.
    pub fn new(region: Option<SharedRegion>, shared_locks: usize, private: Vec<Page>, is_dynamic: bool) -> Self {
        let attached = is_dynamic.then(Mutex::default);
        Self { region, shared_locks, own_locks: Locks::default(), _private: private, attached }
    }

    /// The locks of any rank, where the ranks share their locks.
    #[inline(always)]
    pub fn shared_locks(&self, rank: usize) -> Option<&Locks> {
        let region = self.region.as_ref().filter(|_| rank < self.shared_locks)?;
        // SAFETY: the region has room for them, is aligned to a page, and zeros are valid locks.
        Some(unsafe { &*region.as_ptr().cast::<Locks>().add(rank) })
    }

    /// The locks of a rank whose memory this process touches. Unless locks are shared, that is only this rank.
    #[inline(always)]
    pub fn locks(&self, rank: usize) -> &Locks {
        self.shared_locks(rank).unwrap_or(&self.own_locks)
    }

    /// One for each rank, if the ranks fence in shared memory.
    #[inline]
    pub fn boards(&self) -> Option<&[Board]> {
        let region = self.region.as_ref().filter(|_| (1..=MOST_RANKS).contains(&self.shared_locks))?;
        // SAFETY: they follow the locks, with the same alignment, and zeros are valid boards.
        Some(unsafe {
            slice::from_raw_parts(region.as_ptr().cast::<Locks>().add(self.shared_locks).cast(), self.shared_locks)
        })
    }

    pub fn attached(&self) -> Result<MutexGuard<'_, Attached>> {
        let attached = self.attached.as_ref().ok_or_else(|| error!(RmaFlavor, "the window is not dynamic"))?;
        Ok(attached.lock().unwrap())
    }

    /// Whether a buffer that spans these addresses keeps to attached memory, where that is called for.
    pub fn admits(&self, buffer: &Buffer, span: Range<usize>) -> bool {
        self.attached.as_ref().is_none_or(|attached| attached.lock().unwrap().holds(buffer, span))
    }
}
