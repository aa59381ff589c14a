//! Memory that several processes can map, with no name in the file system.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::ptr::{self, NonNull};

use rustix::fs::{FallocateFlags, MemfdFlags, fallocate, memfd_create};
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

/// A memfd. It is sparse: a page costs memory only once it is touched.
pub struct MemoryFile(pub OwnedFd);

impl MemoryFile {
    /// An empty file. The name shows only in `/proc`.
    pub fn new(name: &str) -> io::Result<Self> {
        Ok(Self(memfd_create(name, MemfdFlags::CLOEXEC)?))
    }

    /// Makes the file at least `len` bytes long. Unlike `ftruncate`, this never undoes another process's growth.
    pub fn grow_to(&self, len: u64) -> io::Result<()> {
        let Some(last) = len.checked_sub(1) else { return Ok(()) };
        Ok(rustix::io::retry_on_intr(|| fallocate(&self.0, FallocateFlags::empty(), last, 1))?)
    }

    /// Gives a range's pages back to the system. It reads as zeros afterwards.
    pub fn punch_hole(&self, offset: u64, len: u64) -> io::Result<()> {
        Ok(fallocate(&self.0, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, offset, len)?)
    }

    pub fn map(&self, offset: u64, len: usize) -> io::Result<SharedMapping> {
        SharedMapping::new(&self.0, offset, len)
    }
}

/// A readable and writable `MAP_SHARED` mapping, which is unmapped when this is dropped.
pub struct SharedMapping(NonNull<[u8]>);

// SAFETY: a mapping belongs to the process, and this type only hands out its address.
unsafe impl Send for SharedMapping {}
// SAFETY: as for `Send`.
unsafe impl Sync for SharedMapping {}

impl SharedMapping {
    /// `offset` is a multiple of the page size.
    pub fn new(file: impl AsFd, offset: u64, len: usize) -> io::Result<Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel picks an unused address.
        let start = unsafe { mmap(ptr::null_mut(), len, access, MapFlags::SHARED, file, offset) }?;
        Ok(Self(NonNull::slice_from_raw_parts(NonNull::new(start.cast()).ok_or(io::ErrorKind::OutOfMemory)?, len)))
    }

    pub fn start(&self) -> NonNull<u8> {
        self.0.cast()
    }

    pub fn size(&self) -> usize {
        self.0.len()
    }
}

impl Drop for SharedMapping {
    fn drop(&mut self) {
        // SAFETY: `new` mapped this range, and only raw pointers into it were handed out.
        _ = unsafe { munmap(self.0.as_ptr().cast(), self.0.len()) };
    }
}
