//! Where all of a host's shared memory comes from: one nameless, sparse file that its ranks have open.
//!
//! What would take the file past `ulimit -f` is a System V segment instead. A freed range of the file is used again by
//! the process that freed it.

use std::collections::BTreeMap;
use std::io;
use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use ferry_system::{MemoryFile, SharedMapping, Snapshot, locked};
use rustix::param::page_size;
use rustix::process::{Resource, getrlimit};

use super::LANES;
use super::event_count::EventCount;

/// In an address: the rest is the id of a System V segment, and not an offset in the file.
const SYSTEM_V: u64 = 1 << 63;
/// In place of a well-known address, while the first rank to need the region allocates it.
const ALLOCATING: u64 = 1;

pub struct Heap {
    file: MemoryFile,
    header: SharedMapping,
    /// The ranges that this process has freed, from start to end. No two touch.
    free: Mutex<BTreeMap<u64, u64>>,
    /// Each maps the first 2^index bytes of the file.
    views: [OnceLock<Option<SharedMapping>>; 48],
}

/// Zeroed memory that several ranks map. It lasts until one of them calls [`HeapRegion::free`].
pub struct HeapRegion {
    pub(super) heap: Arc<Heap>,
    pub(super) mapping: SharedMapping,
    address: u64,
}

#[repr(C)]
struct HeapHeader {
    /// The bytes after the header's page that have ever been handed out.
    used: AtomicU64,
    well_known: [AtomicU64; 1 + LANES],
    allocated: EventCount,
    processors: AtomicU64,
}

impl Heap {
    /// `file` starts empty.
    pub fn open(file: MemoryFile) -> io::Result<Arc<Self>> {
        file.grow_to(size_of::<HeapHeader>() as u64)?;
        let header = SharedMapping::of_file(&file.0, 0, size_of::<HeapHeader>())?;
        Ok(Arc::new(Self { file, header, free: Mutex::default(), views: [const { OnceLock::new() }; _] }))
    }

    /// Any rank can [`map`](Self::map) the region by its [address](HeapRegion::address).
    pub fn allocate(self: &Arc<Self>, len: usize) -> io::Result<HeapRegion> {
        // A trial allocation applies the kernel's overcommit policy, which sparse memory escapes.
        Vec::<u8>::new().try_reserve_exact(len).map_err(|_| io::ErrorKind::OutOfMemory)?;
        self.allocate_sparse(len)
    }

    pub fn map(self: &Arc<Self>, address: u64, len: usize) -> io::Result<HeapRegion> {
        let mapping = match address & SYSTEM_V {
            0 => SharedMapping::of_file(&self.file.0, address, whole_pages(len)),
            _ => SharedMapping::of_system_v(address as i32, whole_pages(len)),
        };
        Ok(HeapRegion { heap: self.clone(), mapping: mapping?, address })
    }

    /// Where this process finds bytes of any rank's region, for as long as it has the heap. It maps the file whole, so
    /// there is no cache of mappings to go stale. `None` under `ulimit -v`, whose room is the program's.
    pub fn view(&self, address: u64, len: usize) -> Option<NonNull<u8>> {
        const SMALLEST: u64 = 64 << 20;
        let size = address.checked_add(len as u64)?.max(SMALLEST).checked_next_power_of_two()?;
        let view = self.views.get(size.ilog2() as usize)?.get_or_init(|| {
            let has_room = getrlimit(Resource::As).current.is_none() && self.file.grow_to(size).is_ok();
            let view = has_room.then(|| SharedMapping::of_file(&self.file.0, 0, size as usize))?.ok()?;
            view.exclude_from_core_dumps();
            Some(view)
        });
        // SAFETY: the address lies in the view.
        Some(unsafe { view.as_ref()?.start().add(address as usize) })
    }

    /// The number of the host's processors as the first rank to say so has counted them, so that all ranks have the same.
    pub fn agree_on_processors(&self, own: usize) -> usize {
        self.header()
            .processors
            .compare_exchange(0, own as u64, Relaxed, Relaxed)
            .map_or_else(|first| first as usize, |_| own)
    }

    /// Maps a region that all ranks know by its number, and that the first of them allocates.
    pub(super) fn well_known(self: &Arc<Self>, number: usize, len: usize) -> io::Result<HeapRegion> {
        let HeapHeader { well_known, allocated, .. } = self.header();
        loop {
            let token = allocated.prepare_wait();
            match well_known[number].compare_exchange(0, ALLOCATING, Acquire, Acquire) {
                Ok(_) => {
                    let region = self.allocate_sparse(len);
                    well_known[number].store(region.as_ref().map_or(0, HeapRegion::address), Release);
                    allocated.notify();
                    return region;
                }
                Err(ALLOCATING) => allocated.wait(token, Duration::MAX),
                Err(address) => return self.map(address, len),
            }
        }
    }

    fn allocate_sparse(self: &Arc<Self>, len: usize) -> io::Result<HeapRegion> {
        let size = whole_pages(len) as u64;
        let offset = self.take_range(size);
        let region = self.file.grow_to(offset + size).and_then(|()| self.map(offset, len));
        let Err(cause) = region else { return region };
        self.give_range(offset, offset + size);
        if cause.kind() != io::ErrorKind::FileTooLarge {
            return Err(cause);
        }
        let (mapping, id) = SharedMapping::new_system_v(size as usize)?;
        Ok(HeapRegion { heap: self.clone(), mapping, address: SYSTEM_V | id as u64 })
    }

    fn take_range(&self, size: u64) -> u64 {
        let mut free = locked(&self.free);
        let Some((&start, &end)) = free.iter().find(|&(start, end)| end - start >= size) else {
            return page_size() as u64 + self.header().used.fetch_add(size, Relaxed);
        };
        free.remove(&start);
        if start + size < end {
            free.insert(start + size, end);
        }
        start
    }

    fn give_range(&self, mut start: u64, end: u64) {
        let mut free = locked(&self.free);
        let end = free.remove(&end).unwrap_or(end);
        if let Some((&earlier, _)) = free.range(..start).next_back().filter(|&(_, &end)| end == start) {
            free.remove(&earlier);
            start = earlier;
        }
        // The last range goes back to all ranks, so that ever larger regions do not leave a trail of smaller ones.
        let [used_after, used_before] = [start, end].map(|offset| offset - page_size() as u64);
        if self.header().used.compare_exchange(used_before, used_after, Relaxed, Relaxed).is_err() {
            free.insert(start, end);
        }
    }

    fn header(&self) -> &HeapHeader {
        // SAFETY: it is mapped, aligned, and valid when zeroed.
        unsafe { self.header.start().cast().as_ref() }
    }
}

impl HeapRegion {
    /// Aligned to a page.
    pub fn as_ptr(&self) -> *mut u8 {
        self.mapping.start().as_ptr()
    }

    /// Never 0.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// For a region that has a [view](Heap::view). Only pages that have been touched are copied.
    pub(super) fn snapshot(&self) -> io::Result<Snapshot> {
        let touched = self.heap.file.touched(self.address..self.address + self.mapping.size() as u64);
        self.mapping
            .snapshot(touched.map(|part| (part.start - self.address) as usize..(part.end - self.address) as usize))
    }

    /// Gives the pages back to the system.
    pub fn discard(&self) -> io::Result<()> {
        self.mapping.discard(0..self.mapping.size())
    }

    /// Gives the address back too. Only one rank calls this, once no rank uses the region any more.
    pub fn free(self) {
        if self.discard().is_ok() && self.address & SYSTEM_V == 0 {
            self.heap.give_range(self.address, self.address + self.mapping.size() as u64);
        }
    }
}

pub(super) fn whole_pages(len: usize) -> usize {
    len.max(1).next_multiple_of(page_size())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn freed_regions_come_back_zeroed_and_none_overlap() {
        let (heap, mut random) = (Heap::open(MemoryFile::new("heap").unwrap()).unwrap(), fastrand::Rng::with_seed(1));
        let mut live: Vec<HeapRegion> = Vec::new();
        for _ in 0..2000 {
            if live.len() == 8 {
                live.swap_remove(random.usize(..8)).free();
            }
            let region = heap.allocate(random.usize(..10 * page_size())).unwrap();
            for offset in (0..region.mapping.size()).step_by(page_size()) {
                // SAFETY: the byte lies in the region.
                assert_eq!(unsafe { region.as_ptr().add(offset).replace(1) }, 0);
            }
            assert!(region.address() < 160 * page_size() as u64, "the file keeps growing");
            live.push(region);
        }
        live.into_iter().for_each(HeapRegion::free);
        assert_eq!(heap.header().used.load(Relaxed), 0);
    }
}
