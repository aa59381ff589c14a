//! Private memory in whole pages, for buffers that share no page with the allocator's.

use std::io;
use std::ops::Range;
use std::ptr::{self, NonNull};

use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};

/// Zeroed, and allocated as it is touched.
pub struct Pages(NonNull<[u8]>);

// SAFETY: a mapping belongs to the process, and this type only hands out its address.
unsafe impl Send for Pages {}
// SAFETY: as for `Send`.
unsafe impl Sync for Pages {}

impl Pages {
    pub fn new(len: usize) -> io::Result<Self> {
        let (len, access) = (len.next_multiple_of(rustix::param::page_size()), ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: the kernel picks an unused address.
        let start = unsafe { mmap_anonymous(ptr::null_mut(), len, access, MapFlags::PRIVATE) }?;
        Ok(Self(NonNull::slice_from_raw_parts(NonNull::new(start.cast()).ok_or(io::ErrorKind::OutOfMemory)?, len)))
    }

    pub fn bytes(&self) -> NonNull<[u8]> {
        self.0
    }

    pub fn addresses(&self) -> Range<usize> {
        self.0.addr().get()..self.0.addr().get() + self.0.len()
    }

    /// As many pieces of this size as fit.
    pub fn chunks(&self, size: usize) -> impl Iterator<Item = NonNull<[u8]>> {
        // SAFETY: each piece lies in the mapping.
        let start = move |index| unsafe { self.0.cast::<u8>().add(index * size) };
        (0..self.0.len() / size).map(move |index| NonNull::slice_from_raw_parts(start(index), size))
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: this range was mapped for us, and only raw pointers into it were handed out.
        _ = unsafe { munmap(self.0.as_ptr().cast(), self.0.len()) };
    }
}
