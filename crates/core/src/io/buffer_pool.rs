//! Staging memory for reads and writes. It is kept between them, since fresh pages cost more than a copy does.

use std::sync::Mutex;

#[derive(Default)]
pub(super) struct BufferPool(Mutex<Vec<Vec<u8>>>);

/// Takes memory from its pool when first used, and gives it back when dropped.
pub(super) struct PooledBuffer<'a> {
    pool: &'a BufferPool,
    bytes: Vec<u8>,
}

impl BufferPool {
    pub fn take(&self) -> PooledBuffer<'_> {
        PooledBuffer { pool: self, bytes: Vec::new() }
    }
}

impl PooledBuffer<'_> {
    /// `len` bytes, with whatever their last user left in them.
    pub fn get(&mut self, len: usize) -> &mut [u8] {
        if len > 0 && self.bytes.is_empty() {
            self.bytes = self.pool.0.lock().unwrap().pop().unwrap_or_default();
        }
        self.bytes.resize(len.max(self.bytes.len()), 0);
        &mut self.bytes[..len]
    }
}

impl Drop for PooledBuffer<'_> {
    fn drop(&mut self) {
        if !self.bytes.is_empty() {
            self.pool.0.lock().unwrap().push(std::mem::take(&mut self.bytes));
        }
    }
}
