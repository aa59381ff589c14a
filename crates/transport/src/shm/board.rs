//! A payload that a rank writes once for several others to read.

use std::sync::atomic::{AtomicU32, Ordering};

use bytemuck::{Pod, Zeroable};

use super::channel::Apart;
use super::segment::Mapping;

/// The longest payload on a board.
pub const SHEET: usize = 256 << 10;
pub const SHEETS: usize = 8;

/// One rank's sheets, and then for each a count of the readers that it still waits for.
pub(super) struct Board(pub Mapping);

/// Where a payload is on its writer's board. Frames carry this in its place.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Posting {
    sheet: u32,
    len: u32,
}

impl Board {
    pub const LEN: usize = SHEETS * (SHEET + size_of::<Apart<AtomicU32>>());

    /// `None` if all sheets are being read. The first free one is taken, since it is likeliest to be in a cache.
    pub fn post(&self, len: usize, readers: u32, fill: impl FnOnce(&mut [u8])) -> Option<Posting> {
        assert!(len <= SHEET);
        // Acquire: pairs with `release`.
        let sheet = (0..SHEETS as u32).find(|&sheet| self.readers(sheet).load(Ordering::Acquire) == 0)?;
        self.readers(sheet).store(readers, Ordering::Relaxed);
        // SAFETY: nobody reads the sheet until a frame announces it.
        fill(unsafe { std::slice::from_raw_parts_mut(self.start_of(sheet), len) });
        Some(Posting { sheet, len: len as u32 })
    }

    /// # Safety
    /// The caller is one of the posting's readers, and is done with the bytes when it calls [`Self::release`].
    pub unsafe fn read<'a>(&self, posting: Posting) -> &'a [u8] {
        // SAFETY: the writer leaves the sheet alone until then.
        unsafe { std::slice::from_raw_parts(self.start_of(posting.sheet), SHEET.min(posting.len as usize)) }
    }

    pub fn release(&self, posting: Posting) {
        self.readers(posting.sheet).fetch_sub(1, Ordering::Release);
    }

    fn start_of(&self, sheet: u32) -> *mut u8 {
        self.0.start().wrapping_add(sheet as usize % SHEETS * SHEET)
    }

    fn readers(&self, sheet: u32) -> &AtomicU32 {
        // SAFETY: the counts lie within the mapping, aligned, and are valid when zeroed.
        unsafe { &(*self.0.start().add(SHEETS * SHEET).cast::<Apart<AtomicU32>>().add(sheet as usize % SHEETS)).0 }
    }
}
