//! Writes of many short runs.
//!
//! A system call for each run is slow. Data sieving, which reads the whole range and writes it back, would undo
//! anybody's write to the gaps meanwhile unless every writer took a lock. So the runs are stored straight into the page
//! cache, through a mapping that lasts for one call. The kernel does the storing: where the disk is full or the file has
//! shrunk, it returns an error instead of raising `SIGBUS`.

use std::ffi::c_void;
use std::io;
use std::ops::Range;
use std::os::fd::BorrowedFd;

use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

use super::storage::Storage;
use crate::Result;

/// Fewer runs do not pay for a mapping.
const FEWEST_RUNS: usize = 16;
/// A page fault costs about as much as two system calls, so runs must be closer than this on average.
const WIDEST_PITCH: usize = 2048;

/// Part of a file, mapped for writing.
struct Mapping {
    start: *mut c_void,
    len: usize,
    /// The position in the file of its first byte.
    position: u64,
}

/// Writes `packed` to `runs`, which count from the position `origin`, and changes no other byte. They must ascend.
pub(super) fn write(
    storage: &Storage,
    origin: u64,
    runs: impl Iterator<Item = Range<usize>> + Clone,
    packed: &[u8],
) -> Result<()> {
    let (count, last) = runs.clone().fold((0, 0..0), |(count, _), run| (count + 1, run));
    let first = runs.clone().next().map_or(0, |run| run.start);
    let is_dense = count >= FEWEST_RUNS && (last.end - first) / count < WIDEST_PITCH;
    if let Some(file) = storage.mappable().filter(|_| is_dense) {
        // A mapping cannot extend a file, but this write does.
        storage.write(origin + last.start as u64, &packed[packed.len() - last.len()..])?;
        let mapping = Mapping::new(file, origin + first as u64..origin + last.end as u64);
        if mapping.is_ok_and(|mapping| mapping.store(origin, runs.clone(), packed)) {
            return Ok(());
        }
    }
    // This also tells why a store has failed.
    write_each(storage, origin, runs, packed)
}

/// The same with a system call for each run, in any order.
pub(super) fn write_each(
    storage: &Storage,
    origin: u64,
    mut runs: impl Iterator<Item = Range<usize>>,
    mut packed: &[u8],
) -> Result<()> {
    runs.try_for_each(|run| {
        storage.write(origin + run.start as u64, packed.split_off(..run.len()).expect("the runs add up"))
    })
}

impl Mapping {
    fn new(file: BorrowedFd, range: Range<u64>) -> io::Result<Self> {
        let position = range.start - range.start % rustix::param::page_size() as u64;
        let len = (range.end - position) as usize;
        // SAFETY: the kernel chooses the address.
        let start = unsafe { mmap(std::ptr::null_mut(), len, ProtFlags::WRITE, MapFlags::SHARED, file, position) }?;
        Ok(Self { start, len, position })
    }

    /// Says whether all was stored.
    fn store(&self, origin: u64, mut runs: impl Iterator<Item = Range<usize>>, mut packed: &[u8]) -> bool {
        let (process, mut targets) = (std::process::id() as libc::pid_t, Vec::new());
        let target = |run: Range<usize>| {
            let offset = (origin + run.start as u64 - self.position) as usize;
            assert!(offset + run.len() <= self.len);
            libc::iovec { iov_base: self.start.wrapping_byte_add(offset), iov_len: run.len() }
        };
        while !packed.is_empty() {
            targets.clear();
            targets.extend(runs.by_ref().take(libc::UIO_MAXIOV as usize).map(target));
            let len = targets.iter().map(|target| target.iov_len).sum();
            let bytes = packed.split_off(..len).filter(|_| len > 0).expect("the runs add up");
            let source = libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: len };
            // SAFETY: the targets lie in the mapping, and the source is only read.
            let stored =
                unsafe { libc::process_vm_readv(process, targets.as_ptr(), targets.len() as _, &source, 1, 0) };
            if stored != len as isize {
                return false;
            }
        }
        true
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: nothing refers to the mapping.
        let _ = unsafe { munmap(self.start, self.len) };
    }
}
