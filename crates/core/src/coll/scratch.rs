//! Temporary memory for an algorithm.

use std::ops::Deref;

use crate::datatype::Buffer;

/// A contiguous buffer, and the memory behind it if that is not the user's. Keep it until its messages have settled.
pub struct Scratch {
    buffer: Buffer,
    memory: Vec<u8>,
}

impl Scratch {
    /// With arbitrary contents.
    #[inline]
    pub fn new(len: usize) -> Self {
        let mut memory = Vec::with_capacity(len);
        // SAFETY: the vector's memory stays where it is, and lives as long as the buffer.
        Self { buffer: unsafe { Buffer::from_raw(memory.as_mut_ptr(), len) }, memory }
    }

    pub fn copy_of(buffer: &Buffer) -> Self {
        let scratch = Self::new(buffer.len());
        scratch.copy_from(buffer);
        scratch
    }

    /// The buffer itself if it is contiguous, and otherwise a packed copy.
    #[inline]
    pub fn reading(buffer: &Buffer) -> Self {
        Self::same_as(buffer).unwrap_or_else(|| Self::copy_of(buffer))
    }

    /// The buffer itself if it is contiguous, and otherwise a stand-in to [`store_in`](Self::store_in) it at the end.
    #[inline]
    pub fn writing(buffer: &Buffer) -> Self {
        Self::same_as(buffer).unwrap_or_else(|| Self::new(buffer.len()))
    }

    #[inline]
    pub fn store_in(&self, buffer: &Buffer) {
        if self.memory.capacity() > 0 {
            buffer.copy_from(self);
        }
    }

    #[inline]
    fn same_as(buffer: &Buffer) -> Option<Self> {
        buffer.contiguous().map(|_| Self { buffer: buffer.clone(), memory: Vec::new() })
    }
}

impl Deref for Scratch {
    type Target = Buffer;

    #[inline]
    fn deref(&self) -> &Buffer {
        &self.buffer
    }
}
