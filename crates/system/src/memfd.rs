//! Memory that several processes can map, with no name in the file system.

use std::io;
use std::ops::Range;
use std::os::fd::OwnedFd;

use rustix::fs::{FallocateFlags, MemfdFlags, SeekFrom, fallocate, memfd_create, seek};
use rustix::process::{Resource, getrlimit};

/// A memfd. It is sparse: a page costs memory only once it is touched.
pub struct MemoryFile(pub OwnedFd);

impl MemoryFile {
    /// An empty file. The name shows only in `/proc`.
    pub fn new(name: &str) -> io::Result<Self> {
        Ok(Self(memfd_create(name, MemfdFlags::CLOEXEC)?))
    }

    /// Makes the file at least `len` bytes long. Unlike `ftruncate`, this never undoes another process's growth.
    /// Past `ulimit -f` it fails with [`io::ErrorKind::FileTooLarge`], and raises no `SIGXFSZ`.
    pub fn grow_to(&self, len: u64) -> io::Result<()> {
        if getrlimit(Resource::Fsize).current.is_some_and(|limit| len > limit) {
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, "ulimit -f is too low"));
        }
        let Some(last) = len.checked_sub(1) else { return Ok(()) };
        Ok(rustix::io::retry_on_intr(|| fallocate(&self.0, FallocateFlags::empty(), last, 1))?)
    }

    /// The parts of a range that have been touched, in order. The rest reads as zeros.
    pub fn touched(&self, mut range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        std::iter::from_fn(move || {
            let start = seek(&self.0, SeekFrom::Data(range.start)).ok().filter(|&start| start < range.end)?;
            range.start = seek(&self.0, SeekFrom::Hole(start)).map_or(range.end, |end| end.min(range.end));
            Some(start..range.start)
        })
    }
}
