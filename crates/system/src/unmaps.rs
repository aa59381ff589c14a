//! Tells when memory gets other pages, as by `munmap` or `madvise`, with no hook in the allocator.
//!
//! The mappings are marked for userfaultfd's write protection, which is never turned on. All that the mark does is make the
//! kernel report such a change, and hold up the thread that makes it until the report is read. A mapping can bear only one
//! mark, so a process has one reader, which keeps a log for any number of [`UnmapWatch`]es.

use std::ops::Range;
use std::os::fd::{BorrowedFd, IntoRawFd};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicUsize};
use std::sync::{Arc, Barrier, Mutex, Once, Weak};
use std::{io, mem};

use linux_raw_sys::general::{
    self as kernel, uffd_msg, uffdio_api, uffdio_range, uffdio_register, uffdio_writeprotect,
};
use linux_raw_sys::ioctl::{UFFDIO_API, UFFDIO_REGISTER, UFFDIO_WRITEPROTECT};
use rustix::mm::{UserfaultfdFlags, userfaultfd};

use crate::procfs::{Mapping, mappings};
use crate::{Pages, Stop, Worker, locked};

const EVERYTHING: Range<usize> = 0..usize::MAX;
/// A watch that is further behind than this takes all memory to have changed.
const LOGGED: usize = 64;

static READER: Mutex<Weak<Reader>> = Mutex::new(Weak::new());
/// The reader's userfaultfd, or -1.
static DESCRIPTOR: AtomicI32 = AtomicI32::new(-1);

pub struct UnmapWatch {
    reader: Arc<Reader>,
    /// How many changes this watch has seen.
    seen: usize,
    /// Mappings that it has marked whole.
    marked: Vec<Range<usize>>,
}

struct Reader {
    _thread: Worker,
    log: Arc<Log>,
    /// A marked page, on which to ask the kernel whether a change is under way.
    probe: Pages,
}

/// The reader may not allocate: the thread that it holds up may have the allocator's lock.
struct Log {
    /// Locked from before a report is read, and so before the call that caused it returns.
    latest: Mutex<[[usize; 2]; LOGGED]>,
    count: AtomicUsize,
}

impl UnmapWatch {
    /// Fails before Linux 5.11, and where a container or a site forbids userfaultfd.
    pub fn new() -> io::Result<Self> {
        let mut shared = locked(&READER);
        let reader = shared.upgrade().map_or_else(|| Reader::start().map(Arc::new), Ok)?;
        *shared = Arc::downgrade(&reader);
        Ok(Self { seen: reader.log.count.load(Relaxed), reader, marked: Vec::new() })
    }

    /// Watches whole pages from now on, and says whether it can. It cannot for those of a file, or that are read-only.
    pub fn add(&mut self, pages: Range<usize>) -> bool {
        // To mark a part of a mapping would split it, and the program's `mremap` of it would then fail.
        if !self.marked.iter().any(|mapping| mapping.start <= pages.start && pages.end <= mapping.end) {
            let Some(mappings) = writable_mappings_around(&pages).filter(|it| mark(it).is_ok()) else { return false };
            self.marked.push(mappings);
        }
        // Another thread may have changed the mappings while they were listed.
        mark(&pages).is_ok()
    }

    /// Cheap, and may lag.
    pub fn has_news(&self) -> bool {
        self.reader.log.count.load(Relaxed) != self.seen
    }

    /// Names every watched range that has changed since the last call, and maybe more.
    pub fn catch_up(&mut self, mut on_change: impl FnMut(&Range<usize>)) {
        // The kernel reports an `munmap` only afterwards, when another thread may already have mapped the address anew.
        let is_settled = self.reader.is_settled();
        let (latest, count) = {
            let latest = locked(&self.reader.log.latest);
            (*latest, self.reader.log.count.load(Relaxed))
        };
        let unseen = mem::replace(&mut self.seen, count)..count;
        let mut report = |changed: Range<usize>| {
            self.marked.retain(|mapping| mapping.end <= changed.start || changed.end <= mapping.start);
            on_change(&changed);
        };
        if !is_settled || unseen.len() > LOGGED {
            return report(EVERYTHING);
        }
        unseen.map(|number| latest[number % LOGGED]).for_each(|[start, end]| report(start..end));
    }
}

impl Reader {
    fn start() -> io::Result<Self> {
        static AT_FORK: Once = Once::new();
        // SAFETY: the handler only closes a descriptor. A child's copy would keep the marks alive with nobody to read.
        AT_FORK.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(close)) });
        let flags = UserfaultfdFlags::from_bits_retain(kernel::UFFD_USER_MODE_ONLY);
        // SAFETY: no page is ever protected, so no access to memory behaves differently.
        let descriptor = unsafe { userfaultfd(flags | UserfaultfdFlags::CLOEXEC | UserfaultfdFlags::NONBLOCK) }?;
        let log = Arc::new(Log { latest: [[0; 2]; LOGGED].into(), count: 0.into() });
        let (probe, started) = (Pages::new(1)?, Arc::new(Barrier::new(2)));
        let (written, has_started) = (log.clone(), started.clone());
        let _thread = Worker::start("ferry-unmaps", move |stop| {
            let descriptor = descriptor.into_raw_fd();
            DESCRIPTOR.store(descriptor, Relaxed);
            let events = kernel::UFFD_FEATURE_EVENT_UNMAP | kernel::UFFD_FEATURE_EVENT_REMOVE;
            let features = (events | kernel::UFFD_FEATURE_EVENT_REMAP).into();
            let is_on = control(UFFDIO_API, uffdio_api { api: kernel::UFFD_API.into(), features, ioctls: 0 }).is_ok();
            has_started.wait();
            if is_on {
                // SAFETY: it is open until the next statement.
                written.fill(unsafe { BorrowedFd::borrow_raw(descriptor) }, stop);
            }
            // The marks must go before the thread frees anything, or it would wait for itself.
            close();
        })?;
        started.wait();
        mark(&probe.addresses()).map(|()| Self { _thread, log, probe })
    }

    /// The kernel refuses to change a protection from the start of a change until its report has been read.
    fn is_settled(&self) -> bool {
        control(UFFDIO_WRITEPROTECT, uffdio_writeprotect { range: range_of(&self.probe.addresses()), mode: 0 }).is_ok()
    }
}

impl Log {
    fn fill(&self, descriptor: BorrowedFd, stop: &Stop) {
        while stop.await_input(descriptor) {
            let (mut latest, mut bytes) = (locked(&self.latest), [0; size_of::<uffd_msg>()]);
            if rustix::io::read(descriptor, &mut bytes).is_err() {
                continue;
            }
            // SAFETY: the message is plain data, whose kind says which field is set.
            let changed = unsafe {
                let uffd_msg { event, arg, .. } = mem::transmute::<[u8; _], uffd_msg>(bytes);
                match u32::from(event) {
                    kernel::UFFD_EVENT_REMAP => [arg.remap.from, arg.remap.from + arg.remap.len],
                    _ => [arg.remove.start, arg.remove.end],
                }
            };
            latest[self.count.fetch_add(1, Relaxed) % LOGGED] = changed.map(|address| address as usize);
        }
    }
}

extern "C" fn close() {
    // SAFETY: the descriptor was the reader's own, and nothing uses it afterwards.
    unsafe { libc::close(DESCRIPTOR.swap(-1, Relaxed)) };
}

fn mark(pages: &Range<usize>) -> io::Result<()> {
    let mode = kernel::UFFDIO_REGISTER_MODE_WP.into();
    control(UFFDIO_REGISTER, uffdio_register { range: range_of(pages), mode, ioctls: 0 })
}

fn control<T>(request: u32, mut argument: T) -> io::Result<()> {
    // SAFETY: each caller in this file passes the structure that its request takes.
    match unsafe { libc::ioctl(DESCRIPTOR.load(Relaxed), request.into(), &raw mut argument) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

fn range_of(pages: &Range<usize>) -> uffdio_range {
    uffdio_range { start: pages.start as u64, len: pages.len() as u64 }
}

/// The span of the mappings that hold these pages. `None` for System V memory too, whose `shmdt` is not reported.
fn writable_mappings_around(pages: &Range<usize>) -> Option<Range<usize>> {
    let mut span = pages.clone();
    for Mapping { addresses: Range { start, end }, permissions, name, .. } in mappings("self").ok()? {
        if start < pages.end && pages.start < end {
            if !permissions.starts_with(b"rw") || name.to_string_lossy().starts_with("/SYSV") {
                return None;
            }
            span = span.start.min(start)..span.end.max(end);
        }
    }
    Some(span)
}

#[cfg(test)]
mod tests {
    use rustix::mm::{Advice, MremapFlags, madvise, mremap};

    use super::*;

    fn has_changed(watch: &mut UnmapWatch, page: usize) -> bool {
        let mut is_named = false;
        watch.catch_up(|range| is_named |= range.contains(&page));
        is_named
    }

    #[test]
    fn every_way_to_lose_a_page_is_reported_to_every_watch() {
        let mut watches = [(); 2].map(|()| UnmapWatch::new().unwrap());
        for way in ["munmap", "madvise", "mremap"] {
            let memory = Pages::new(1 << 20).unwrap();
            let (start, page) = (memory.bytes().as_ptr().cast(), memory.addresses().start + (64 << 10));
            assert!(watches.iter_mut().all(|watch| watch.add(page..page + (64 << 10)) && !has_changed(watch, page)));
            // SAFETY: the memory is this test's, and is not used again.
            unsafe {
                match way {
                    "munmap" => drop(memory),
                    "madvise" => madvise(start, 1 << 20, Advice::LinuxDontNeed).map(|()| mem::forget(memory)).unwrap(),
                    _ => mremap(start, 1 << 20, 1 << 30, MremapFlags::MAYMOVE).map(|_| mem::forget(memory)).unwrap(),
                }
            }
            assert!(watches.iter_mut().all(|watch| has_changed(watch, page)), "{way}");
        }
        let code = has_changed as *const () as usize & !0xffff;
        assert!(!watches[0].add(code..code + 0x10000));
    }
}
