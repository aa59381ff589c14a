//! Temporary memory for an algorithm.

use std::mem::ManuallyDrop;

use smallvec::SmallVec;

use crate::datatype::Buffer;
use crate::datatype::gpu::Pinned;

/// The temporary memory of one collective call. None of it is freed before the call ends, so a buffer that an algorithm
/// has cloned, or posted and not yet waited for, cannot dangle.
pub struct TempBuffers {
    blocks: ManuallyDrop<SmallVec<[Block; 1]>>,
    /// The blocks before this one are in use.
    next: usize,
}

enum Block {
    Plain(Vec<u8>),
    /// With its length.
    Pinned(Box<(Pinned, usize)>),
}

/// How much of a [`TempBuffers`] was in use at some point.
#[derive(Clone, Copy)]
pub struct Watermark(usize);

impl TempBuffers {
    /// # Safety
    /// The buffers that it hands out are not used after it is dropped, and by one thread at a time.
    pub unsafe fn new() -> Self {
        Self { blocks: ManuallyDrop::default(), next: 0 }
    }

    /// A contiguous buffer with arbitrary contents.
    pub fn alloc(&mut self, len: usize) -> Buffer {
        if len == 0 {
            return Buffer::EMPTY;
        }
        match self.blocks[self.next..].iter_mut().position(|block| block.memory().1 >= len) {
            Some(spare) => self.blocks.swap(self.next, self.next + spare),
            None => self.blocks.insert(self.next, Block::Plain(Vec::with_capacity(len))),
        }
        self.next += 1;
        // SAFETY: a block's memory stays where it is, and lasts as `new` requires.
        unsafe { Buffer::from_raw(self.blocks[self.next - 1].memory().0, len) }
    }

    pub fn zeroed(&mut self, len: usize) -> Buffer {
        let buffer = self.alloc(len);
        buffer.fill_with(0..len, |bytes| bytes.fill(0));
        buffer
    }

    /// The buffer itself if it is contiguous, and otherwise a temporary one to [`store`] in it at the end.
    pub fn writing(&mut self, buffer: &Buffer) -> Buffer {
        if buffer.contiguous().is_some() { buffer.clone() } else { self.room_for(buffer) }
    }

    pub fn mark(&self) -> Watermark {
        Watermark(self.next)
    }

    /// Makes what was allocated after the mark available again, so that a loop over segments needs the memory of only
    /// one.
    pub fn rewind(&mut self, mark: Watermark) {
        self.next = mark.0;
    }

    #[inline(never)]
    fn room_for(&mut self, buffer: &Buffer) -> Buffer {
        if let Some(pinned) = buffer.device().and_then(|device| Pinned::new(device, buffer.len())) {
            self.blocks.insert(self.next, Block::Pinned(Box::new((pinned, buffer.len()))));
        }
        self.alloc(buffer.len())
    }
}

/// Most calls have no block, and should not pay for the loop.
impl Drop for TempBuffers {
    #[inline]
    fn drop(&mut self) {
        #[inline(never)]
        fn free(_: SmallVec<[Block; 1]>) {}
        if !self.blocks.is_empty() {
            free(std::mem::take(&mut self.blocks));
        }
    }
}

impl Block {
    fn memory(&mut self) -> (*mut u8, usize) {
        match self {
            Self::Plain(bytes) => (bytes.as_mut_ptr(), bytes.capacity()),
            Self::Pinned(block) => (block.0.start(), block.1),
        }
    }
}

/// Copies a result to the user's buffer, unless it is there already.
#[inline(always)]
pub fn store(result: &Buffer, buffer: &Buffer) {
    if result.contiguous().is_none() || result.contiguous() != buffer.contiguous() {
        buffer.copy_from(result);
    }
}
