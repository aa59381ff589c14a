//! The memory that a rank exposes, and the locks that go with it.

use std::ops::Range;
use std::ptr::with_exposed_provenance_mut;
use std::slice;
use std::sync::{Arc, Mutex, MutexGuard};

use ferry_params::FastPath;

use super::attached::Attached;
use super::fence::{FenceControl, MOST_RANKS};
use super::locks::{EpochLock, Locks};
use crate::datatype::{Buffer, Layout};
use crate::shared_region::SharedRegion;
use crate::{Result, error};

pub const PAGE: usize = 4096;

#[repr(align(4096))]
pub struct AlignedPage(#[expect(dead_code, reason = "only the user reads it")] [u8; PAGE]);

/// One rank's memory in a window.
#[derive(Clone, Copy, Debug)]
pub struct WindowSegment {
    /// An address in this process if the memory is shared, and otherwise in its owner.
    pub base: usize,
    pub size: usize,
    /// The displacement unit, in bytes.
    pub unit: usize,
}

/// A target's segment as this process sees it. It hands out buffers only if it is mapped here, and only within bounds.
#[derive(Clone, Copy)]
pub struct TargetSegment {
    bounds: WindowSegment,
    is_mapped: bool,
}

pub struct WindowMemory {
    /// This rank's segment, with a unit of one byte.
    own: TargetSegment,
    /// Every rank's locks, then their fence slots, and then their segments if the window allocates them.
    region: Option<SharedRegion>,
    /// How many ranks have room for their locks in the region: all or none. Only those of this host use it.
    shared_locks: usize,
    /// Whether all ranks share the region. If not, epochs are opened by messages.
    is_on_one_host: bool,
    own_locks: Locks,
    /// This rank's segment, if the window allocates it and it is not in the region.
    _private: Vec<AlignedPage>,
    /// Only a dynamic window has these.
    attached: Option<Mutex<Attached>>,
}

impl WindowSegment {
    /// The one bounds check: the offset in bytes of a displacement, if data with this span around it lies in the segment.
    pub(super) fn locate(&self, displacement: isize, span: Range<isize>) -> Option<isize> {
        let offset = displacement.checked_mul(self.unit as isize)?;
        // If the start is not negative, the end lies between 0 and twice `isize::MAX`, so this sum is exact.
        let end = (offset as usize).wrapping_add_signed(span.end);
        (offset.checked_add(span.start)? >= 0 && end <= self.size).then_some(offset)
    }

    pub(super) fn address(&self, offset: isize) -> *mut u8 {
        with_exposed_provenance_mut(self.base.wrapping_add_signed(offset))
    }
}

impl TargetSegment {
    /// # Safety
    /// If `is_mapped`, the memory stays valid for as long as a buffer made from it is used.
    pub unsafe fn new(bounds: WindowSegment, is_mapped: bool) -> Self {
        Self { bounds, is_mapped }
    }

    pub fn bounds(&self) -> &WindowSegment {
        &self.bounds
    }

    /// Whether operations use loads and stores.
    pub fn is_mapped(&self) -> bool {
        self.is_mapped
    }

    fn address(&self, displacement: isize, span: Range<isize>) -> Option<*mut u8> {
        if self.is_mapped { Some(self.bounds.address(self.bounds.locate(displacement, span)?)) } else { None }
    }

    pub fn bytes(&self, displacement: isize, len: usize) -> Option<Buffer> {
        let address = self.address(displacement, 0..len as isize)?;
        // SAFETY: the bytes lie in the segment.
        Some(unsafe { Buffer::from_raw(address, len) })
    }

    pub fn elements(&self, displacement: isize, count: usize, layout: &Arc<Layout>) -> Option<Result<Buffer>> {
        let address = self.address(displacement, layout.span(count)?)?;
        // SAFETY: the elements lie in the segment.
        Some(unsafe { Buffer::with_layout(address, count, layout) })
    }
}

impl WindowMemory {
    /// The room that the locks and fence slots of so many ranks take at the start of a region.
    pub fn preamble_len(ranks: usize) -> usize {
        (ranks * size_of::<Locks>() + ranks.min(MOST_RANKS) * size_of::<FenceControl>()).next_multiple_of(PAGE)
    }

    /// The region starts with a zeroed preamble for `shared_locks` ranks.
    pub fn new(
        own: TargetSegment,
        region: Option<SharedRegion>,
        shared_locks: usize,
        is_on_one_host: bool,
        private: Vec<AlignedPage>,
        is_dynamic: bool,
    ) -> Self {
        let attached = is_dynamic.then(Mutex::default);
        Self { own, region, shared_locks, is_on_one_host, own_locks: Locks::default(), _private: private, attached }
    }

    /// The locks of any rank of this host, where they share their locks.
    pub fn shared_locks(&self, rank: usize) -> Option<&Locks> {
        let region = self.region.as_ref().filter(|_| rank < self.shared_locks)?;
        // SAFETY: the region has room for them, is aligned to a page, and zeros are valid locks.
        Some(unsafe { &*region.as_ptr().cast::<Locks>().add(rank) })
    }

    /// The lock of `MPI_Win_lock`, if it lies in shared memory.
    pub fn epoch_lock(&self, rank: usize) -> Option<&EpochLock> {
        self.shared_locks(rank).filter(|_| self.is_on_one_host).map(|locks| &locks.epoch)
    }

    /// The locks of a rank whose memory this process touches. Unless locks are shared, that is only this rank.
    pub fn locks(&self, rank: usize) -> &Locks {
        self.shared_locks(rank).unwrap_or(&self.own_locks)
    }

    /// One for each rank, if the ranks fence in shared memory.
    pub fn fence_controls(&self) -> Option<&[FenceControl]> {
        let is_shared =
            FastPath::SharedFence.is_on() && self.is_on_one_host && (1..=MOST_RANKS).contains(&self.shared_locks);
        let region = self.region.as_ref().filter(|_| is_shared)?;
        let first = region.as_ptr().cast::<Locks>().wrapping_add(self.shared_locks).cast();
        // SAFETY: they follow the locks, with the same alignment, and zeros are valid for them.
        Some(unsafe { slice::from_raw_parts(first, self.shared_locks) })
    }

    pub fn attached(&self) -> Result<MutexGuard<'_, Attached>> {
        let attached = self.attached.as_ref().ok_or_else(|| error!(RmaFlavor, "the window is not dynamic"))?;
        Ok(attached.lock().unwrap())
    }

    /// What another rank asks for at `offset` in this one's segment: `count` elements of a layout, or else bytes.
    /// `None` if they reach outside the segment, or outside what is attached to a dynamic window.
    pub fn buffer(&self, offset: isize, count: usize, layout: Option<Arc<Layout>>) -> Option<Buffer> {
        let (buffer, span) = match layout {
            Some(layout) => (self.own.elements(offset, count, &layout)?.ok()?, layout.span(count)?),
            None => (self.own.bytes(offset, count)?, 0..count.try_into().ok()?),
        };
        let at = |displacement| self.own.bounds.address(offset + displacement).addr();
        let holds = |attached: &Mutex<Attached>| attached.lock().unwrap().holds(&buffer, at(span.start)..at(span.end));
        self.attached.as_ref().is_none_or(holds).then(|| buffer.located())
    }
}
