//! `MPI_Alloc_mem`: blocks of the [`Heap`] for the program, which the other ranks of its host reach by loads and stores.
//!
//! A block behaves like memory from `malloc`. It outlasts MPI, and the child of a `fork` gets a copy of its own.

use std::cell::Cell;
use std::collections::{BTreeMap, VecDeque};
use std::mem::ManuallyDrop;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Once, RwLock, RwLockWriteGuard};

use ferry_system::Snapshot;
use rustix::param::page_size;

use super::heap::{Heap, HeapRegion, whole_pages};

/// Each block is a mapping, and the kernel allows a process 65,530.
const MOST_BLOCKS: usize = 4096;
/// Each also takes whole pages, so a short one is made only while there are few.
const SHORT: usize = 16 << 10;
const MOST_BLOCKS_IF_SHORT: usize = 256;
/// There may be more blocks than this, or more bytes, but not both: those that the program gives to `free` are never seen again.
const MANY: (usize, usize) = (16, 128 << 20);
/// Freed blocks are kept for reuse, up to so many and so many bytes, since every rank that uses a new one pays page faults.
const MOST_IDLE: (usize, usize) = (32, 32 << 20);

struct Blocks {
    /// By the address that the program has.
    live: BTreeMap<usize, HeapRegion>,
    /// From the oldest on.
    idle: VecDeque<HeapRegion>,
    /// In the child of a fork, whose own forks the kernel handles.
    are_private: bool,
}

/// The lock, and a copy of each live block.
type Fork = (RwLockWriteGuard<'static, Blocks>, Vec<std::io::Result<Snapshot>>);

static BLOCKS: RwLock<Blocks> =
    RwLock::new(Blocks { live: BTreeMap::new(), idle: VecDeque::new(), are_private: false });
/// Spares most programs the lock.
static IS_USED: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// It has no destructor, since that would run before the handlers of `atexit`, which may fork.
    static FORK: Cell<Option<ManuallyDrop<Fork>>> = const { Cell::new(None) };
}

impl Heap {
    /// `alignment` is a power of two, and at least 16. After `None` the program is better served by `malloc`.
    pub fn allocate_block(self: &Arc<Self>, len: usize, alignment: usize) -> Option<*mut u8> {
        static WATCHES_FORKS: Once = Once::new();
        // SAFETY: the handlers are functions of this library, and the C library forgets them if that is unloaded.
        let watch_forks = || _ = unsafe { libc::pthread_atfork(Some(prepare_fork), Some(end_fork), Some(unshare)) };
        WATCHES_FORKS.call_once(watch_forks);
        let mut blocks = BLOCKS.write().unwrap();
        let most = if len < SHORT { MOST_BLOCKS_IF_SHORT } else { MOST_BLOCKS };
        let bytes: usize = blocks.live.values().map(|region| region.mapping.size()).sum();
        let is_full = blocks.live.len() >= most || (blocks.live.len() >= MANY.0 && bytes >= MANY.1);
        if alignment > page_size() || !(1..isize::MAX as usize).contains(&len) || is_full {
            return None;
        }
        let size = whole_pages(alignment + len);
        let fits = |idle: &HeapRegion| {
            Arc::ptr_eq(&idle.heap, self) && (size..=size + size / 4).contains(&idle.mapping.size())
        };
        let region = match blocks.idle.iter().rposition(fits) {
            Some(place) => blocks.idle.remove(place)?,
            None => self.allocate(size).ok()?,
        };
        if self.view(region.address(), size).is_none() {
            region.free();
            return None;
        }
        let start = region.as_ptr().wrapping_add(alignment);
        // SAFETY: the region has `alignment` bytes before the block.
        unsafe { disarm_free(start, len) };
        blocks.live.insert(start.addr(), region);
        IS_USED.store(true, Relaxed);
        Some(start)
    }

    /// The address in this heap of bytes that lie in one of this process's blocks.
    #[inline]
    pub fn address_of(&self, start: *const u8, len: usize) -> Option<u64> {
        if !IS_USED.load(Relaxed) {
            return None;
        }
        let blocks = BLOCKS.read().unwrap();
        let (_, region) = blocks.live.range(..=start.addr()).next_back()?;
        let offset = start.addr() - region.as_ptr().addr();
        (std::ptr::eq(&*region.heap, self) && offset.checked_add(len)? <= region.mapping.size())
            .then(|| region.address() + offset as u64)
    }
}

/// Says whether a block starts there.
///
/// # Safety
/// Nothing uses the block any more.
pub unsafe fn free_block(start: *mut u8) -> bool {
    let Blocks { live, idle, .. } = &mut *BLOCKS.write().unwrap();
    match live.remove(&start.addr()) {
        None => return false,
        Some(region) if region.mapping.size() > MOST_IDLE.1 => region.free(),
        Some(region) => idle.push_back(region),
    }
    while idle.len() > MOST_IDLE.0 || idle.iter().map(|region| region.mapping.size()).sum::<usize>() > MOST_IDLE.1 {
        idle.pop_front().into_iter().for_each(HeapRegion::free);
    }
    true
}

/// Other MPIs take this memory from `malloc`, and some programs give it to `free` or `realloc`. To glibc, this header
/// describes a chunk whose mapping starts at an address that no system call accepts. So it copies the block, or leaves it be.
unsafe fn disarm_free(start: *mut u8, len: usize) {
    const IS_MAPPED: usize = 2;
    let header = start.cast::<[usize; 2]>().wrapping_sub(1);
    let size = whole_pages(start.addr() + len) - header.addr();
    // SAFETY: the caller has room for the header.
    unsafe { header.write([header.addr() + page_size(), size | IS_MAPPED]) };
}

extern "C" fn prepare_fork() {
    let blocks = BLOCKS.write().unwrap();
    if !blocks.are_private {
        let snapshots = blocks.live.values().map(HeapRegion::snapshot).collect();
        FORK.set(Some(ManuallyDrop::new((blocks, snapshots))));
    }
}

extern "C" fn end_fork() {
    drop(FORK.take().map(ManuallyDrop::into_inner));
}

/// In the child. A block that could not be copied is unmapped, so that the child cannot change the parent's.
extern "C" fn unshare() {
    let Some((mut blocks, snapshots)) = FORK.take().map(ManuallyDrop::into_inner) else { return };
    let mut snapshots = snapshots.into_iter();
    blocks.live.retain(|_, region| {
        snapshots.next().is_some_and(|it| it.and_then(|it| region.mapping.replace_with(it)).is_ok())
    });
    blocks.idle.clear();
    blocks.are_private = true;
}
