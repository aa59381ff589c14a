//! A payload that a rank writes once for several others to read.

use std::sync::atomic::{AtomicU32, Ordering};

use bytemuck::{Pod, Zeroable};
use ferry_system::SharedMapping;

use super::channel::CachePadded;

/// The longest payload in a broadcast buffer.
pub const BROADCAST_CHUNK: usize = 256 << 10;
pub const BROADCAST_CHUNKS: usize = 8;

/// One rank's chunks, followed by a count for each of the readers that have yet to release it.
pub(super) struct BroadcastBuffer(pub SharedMapping);

/// Where a payload is in its writer's broadcast buffer. Frames carry this in place of the payload.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct ChunkRef {
    chunk: u32,
    len: u32,
}

impl BroadcastBuffer {
    pub const LEN: usize = BROADCAST_CHUNKS * (BROADCAST_CHUNK + size_of::<CachePadded<AtomicU32>>());

    /// Has `fill` write a chunk for so many readers. `None` if all chunks are being read. The first free one is taken,
    /// since it is likeliest to be in a cache.
    pub fn write(&self, len: usize, readers: u32, fill: impl FnOnce(&mut [u8])) -> Option<ChunkRef> {
        assert!(len <= BROADCAST_CHUNK);
        // Acquire: pairs with `release`.
        let chunk = (0..BROADCAST_CHUNKS as u32).find(|&chunk| self.readers(chunk).load(Ordering::Acquire) == 0)?;
        self.readers(chunk).store(readers, Ordering::Relaxed);
        // SAFETY: nobody reads the chunk until a frame announces it.
        fill(unsafe { std::slice::from_raw_parts_mut(self.start_of(chunk), len) });
        Some(ChunkRef { chunk, len: len as u32 })
    }

    /// # Safety
    /// The caller is one of the chunk's readers, and is done with the bytes when it calls [`Self::release`].
    pub unsafe fn read<'a>(&self, ChunkRef { chunk, len }: ChunkRef) -> &'a [u8] {
        // SAFETY: the writer leaves the chunk alone until every reader has released it.
        unsafe { std::slice::from_raw_parts(self.start_of(chunk), BROADCAST_CHUNK.min(len as usize)) }
    }

    pub fn release(&self, chunk_ref: ChunkRef) {
        self.readers(chunk_ref.chunk).fetch_sub(1, Ordering::Release);
    }

    fn start_of(&self, chunk: u32) -> *mut u8 {
        self.0.start().as_ptr().wrapping_add(chunk as usize % BROADCAST_CHUNKS * BROADCAST_CHUNK)
    }

    fn readers(&self, chunk: u32) -> &AtomicU32 {
        let counts = self.0.start().as_ptr().wrapping_add(BROADCAST_CHUNKS * BROADCAST_CHUNK);
        // SAFETY: the counts lie within the mapping, aligned, and are valid when zeroed.
        unsafe { &(*counts.cast::<CachePadded<AtomicU32>>().add(chunk as usize % BROADCAST_CHUNKS)).0 }
    }
}
