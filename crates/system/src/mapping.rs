//! A mapping of memory that other processes map too.

use std::io;
use std::ops::Range;
use std::os::fd::AsFd;
use std::ptr::{self, NonNull};
use std::sync::LazyLock;

use rustix::mm::{Advice, MapFlags, MremapFlags, ProtFlags, madvise, mmap, mmap_anonymous, mremap_fixed, munmap};

use crate::numa;

/// A readable and writable `MAP_SHARED` mapping, which is unmapped when this is dropped.
pub struct SharedMapping(NonNull<[u8]>);

/// A private copy of a [`SharedMapping`].
pub struct Snapshot(SharedMapping);

// SAFETY: a mapping belongs to the process, and this type only hands out its address.
unsafe impl Send for SharedMapping {}
// SAFETY: as for `Send`.
unsafe impl Sync for SharedMapping {}

impl SharedMapping {
    /// Has the kernel copy `packed` to these runs of the mapping, which raises no signal. Says whether all was stored.
    pub fn store(&self, mut runs: impl Iterator<Item = std::ops::Range<usize>>, mut packed: &[u8]) -> bool {
        let (process, mut targets) = (crate::RemoteMemory::of(std::process::id() as i32), Vec::new());
        let target = |run: std::ops::Range<usize>| {
            assert!(run.end <= self.size());
            libc::iovec { iov_base: self.start().as_ptr().wrapping_add(run.start).cast(), iov_len: run.len() }
        };
        while !packed.is_empty() {
            targets.clear();
            targets.extend(runs.by_ref().take(libc::UIO_MAXIOV as usize).map(target));
            let len = targets.iter().map(|target| target.iov_len).sum();
            let bytes = packed.split_off(..len).filter(|_| len > 0).expect("the runs add up");
            // SAFETY: the targets lie in the mapping.
            if !unsafe { process.read_vectored(bytes.as_ptr() as u64, &targets, len) } {
                return false;
            }
        }
        true
    }

    /// `offset` is a multiple of the page size.
    pub fn of_file(file: impl AsFd, offset: u64, len: usize) -> io::Result<Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel picks an unused address.
        Self::at(unsafe { mmap(ptr::null_mut(), len, access, MapFlags::SHARED, file, offset) }?, len)
    }

    /// Creates a sparse System V segment, and returns its id too. Unlike a file it does not count against `ulimit -f`.
    /// It has no key, and goes with its last mapping.
    pub fn new_system_v(len: usize) -> io::Result<(Self, i32)> {
        // SAFETY: no pointer is passed.
        let id = unsafe { libc::shmget(libc::IPC_PRIVATE, len, libc::SHM_NORESERVE | 0o600) };
        if id < 0 {
            return Err(io::Error::last_os_error());
        }
        let mapping = Self::of_system_v(id, len);
        // SAFETY: this command takes no buffer. Linux still lets other processes attach the segment.
        unsafe { libc::shmctl(id, libc::IPC_RMID, ptr::null_mut()) };
        Ok((mapping?, id))
    }

    /// Attaches the System V segment that another process has created with this length.
    pub fn of_system_v(id: i32, len: usize) -> io::Result<Self> {
        // SAFETY: the structure is plain data for the first call to fill, and the kernel picks an unused address.
        unsafe {
            let mut status: libc::shmid_ds = std::mem::zeroed();
            if libc::shmctl(id, libc::IPC_STAT, &raw mut status) != 0 || status.shm_segsz != len {
                return Err(io::Error::other(
                    "its System V segment is gone with the rank that made it, or is in another IPC namespace",
                ));
            }
            match libc::shmat(id, ptr::null(), 0) {
                libc::MAP_FAILED => Err(io::Error::last_os_error()),
                start => Self::at(start, len),
            }
        }
    }

    pub fn start(&self) -> NonNull<u8> {
        self.0.cast()
    }

    pub fn size(&self) -> usize {
        self.0.len()
    }

    /// Gives whole pages back to the system. They read as zeros afterwards, in every process.
    pub fn discard(&self, pages: Range<usize>) -> io::Result<()> {
        static IS_HEEDED: LazyLock<bool> = LazyLock::new(|| SharedMapping::is_removal_heeded().unwrap_or(true));
        // SAFETY: the pages lie in this mapping, into which only raw pointers were handed out.
        unsafe {
            if !*IS_HEEDED {
                self.address_of(&pages).write_bytes(0, pages.len());
            }
            Ok(madvise(self.address_of(&pages), pages.len(), Advice::LinuxRemove)?)
        }
    }

    /// Has these bytes, which start a page, allocated and mapped, as a first use would. That changes no contents.
    pub fn fault_in(&self, bytes: Range<usize>) {
        for offset in bytes.step_by(rustix::param::page_size()) {
            // SAFETY: the byte lies in this mapping, and its value is not used.
            unsafe { self.address_of(&(offset..offset + 1)).cast::<u8>().read_volatile() };
        }
    }

    pub fn exclude_from_core_dumps(&self) {
        // SAFETY: this advice changes no contents.
        _ = unsafe { madvise(self.start().as_ptr().cast(), self.size(), Advice::LinuxDontDump) };
    }

    /// Copies these parts, and has zeros for the rest.
    pub fn snapshot(&self, parts: impl Iterator<Item = Range<usize>>) -> io::Result<Snapshot> {
        let (access, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | MapFlags::NORESERVE);
        // SAFETY: the kernel picks an unused address.
        let copy = Self::at(unsafe { mmap_anonymous(ptr::null_mut(), self.size(), access, flags) }?, self.size())?;
        // SAFETY: each part lies in both mappings.
        parts.for_each(|part| unsafe {
            copy.address_of(&part).copy_from_nonoverlapping(self.address_of(&part), part.len())
        });
        Ok(Snapshot(copy))
    }

    /// Puts a snapshot of this mapping in its place, so that it is no longer shared.
    pub fn replace_with(&self, Snapshot(copy): Snapshot) -> io::Result<()> {
        let (from, to, len) = (copy.start().as_ptr().cast(), self.address_of(&(0..copy.size())), copy.size());
        // SAFETY: both ranges are ours, and the one that is replaced stays mapped.
        unsafe { mremap_fixed(from, len, len, MremapFlags::MAYMOVE, to) }?;
        std::mem::forget(copy);
        Ok(())
    }

    /// Has whole pages allocated on a NUMA node, whichever process touches them first.
    pub fn prefer_node(&self, pages: Range<usize>, node: u32) {
        numa::prefer(self.address_of(&pages), pages.len(), node);
    }

    /// QEMU's user-mode emulation, which runs containers of another architecture, ignores the advice and reports success.
    fn is_removal_heeded() -> io::Result<bool> {
        // SAFETY: the kernel picks an unused address, and the page is this function's own.
        unsafe {
            let page =
                Self::at(mmap_anonymous(ptr::null_mut(), 1, ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED)?, 1)?;
            page.start().write_volatile(1);
            madvise(page.start().as_ptr().cast(), 1, Advice::LinuxRemove)?;
            Ok(page.start().read_volatile() == 0)
        }
    }

    fn at(start: *mut libc::c_void, len: usize) -> io::Result<Self> {
        Ok(Self(NonNull::slice_from_raw_parts(NonNull::new(start.cast()).ok_or(io::ErrorKind::OutOfMemory)?, len)))
    }

    fn address_of(&self, range: &Range<usize>) -> *mut libc::c_void {
        assert!(range.start <= range.end && range.end <= self.size());
        self.start().as_ptr().wrapping_add(range.start).cast()
    }
}

impl Drop for SharedMapping {
    fn drop(&mut self) {
        // SAFETY: this range was mapped for us, and only raw pointers into it were handed out.
        _ = unsafe { munmap(self.0.as_ptr().cast(), self.0.len()) };
    }
}
