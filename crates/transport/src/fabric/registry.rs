//! Registers memory, and caches the registrations of message buffers for as long as their pages stay the same.

use std::io;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use ferry_params::FastPath;
use ferry_system::{UnmapWatch, limits};

use super::Warn;
use super::driver::{Access, Driver, Registered};
use super::rails::{Rails, Region};
use crate::RemoteKey;

const MOST_CACHED: usize = 256;

/// The bytes that all of this process's registries have pinned.
static PINNED: AtomicUsize = AtomicUsize::new(0);

pub struct Registry<D: Driver> {
    /// The latest used comes last.
    cached: Vec<Arc<Registration<D>>>,
    /// Started at the first use. `Some(None)` means that there is no cache.
    watch: Option<Option<UnmapWatch>>,
    pins: bool,
    /// What `ulimit -l` allows, where it matters.
    limit: Option<usize>,
    warn: Option<Warn>,
}

pub struct Registration<D: Driver> {
    pub registered: Registered<Region<D>>,
    memory: Range<usize>,
    pinned: usize,
}

impl<D: Driver> Registry<D> {
    pub fn new(pins: bool, warn: Warn) -> Self {
        let limit = limits::lockable_memory().filter(|_| pins);
        Self {
            cached: Vec::new(),
            watch: (!pins || !FastPath::RegistrationCache.is_on()).then_some(None),
            pins,
            limit,
            warn: Some(warn),
        }
    }

    /// A registration that covers the memory. Without one the caller must copy through memory that has one.
    pub fn register(
        &mut self,
        driver: &mut Rails<D>,
        memory: NonNull<[u8]>,
        access: Access,
    ) -> Option<Arc<Registration<D>>> {
        if let Some(cached) = (access != Access::Window).then(|| self.through_cache(driver, memory)).flatten() {
            return Some(cached);
        }
        let registration = self.create(driver, memory, access);
        if let Err(cause) = &registration
            && let Some(warn) = self.warn.take_if(|_| self.pins)
        {
            let limit =
                self.limit.map_or("unlimited".into(), |limit| format!("{} KiB, and should be unlimited", limit >> 10));
            warn(format!(
                "long messages and windows are slower, since they are copied: {cause}\n  `ulimit -l` is {limit}"
            ));
        }
        registration.ok()
    }

    /// Lets go of pages that the program has given back.
    pub fn tidy(&mut self) {
        if self.watch.as_ref().is_some_and(|watch| watch.as_ref().is_some_and(UnmapWatch::has_news)) {
            self.forget_changed();
        }
    }

    /// Empties the cache, and ends its thread until the next use.
    pub fn clear(&mut self) {
        self.cached.clear();
        self.watch.take_if(|watch| watch.is_some());
    }

    fn through_cache(&mut self, driver: &mut Rails<D>, memory: NonNull<[u8]>) -> Option<Arc<Registration<D>>> {
        self.watch.get_or_insert_with(|| UnmapWatch::new().ok()).as_ref()?;
        self.forget_changed();
        let (start, end) = (memory.addr().get(), memory.addr().get() + memory.len());
        let registration = match self.cached.iter().rposition(|it| it.memory.start <= start && end <= it.memory.end) {
            Some(place) => self.cached.remove(place),
            None => {
                let page = rustix::param::page_size();
                let pages = start / page * page..end.next_multiple_of(page);
                let first = memory.cast::<u8>().with_addr(pages.start.try_into().ok()?);
                if !self.watch.as_mut()?.as_mut()?.add(pages.clone()) {
                    return None;
                }
                // Pinned for reading only, a page that was never written would be replaced unnoticed when it is.
                self.create(driver, NonNull::slice_from_raw_parts(first, pages.len()), Access::Buffer).ok()?
            }
        };
        if self.cached.len() == MOST_CACHED {
            self.cached.remove(0);
        }
        Some(self.cached.push_mut(registration).clone())
    }

    fn forget_changed(&mut self) {
        let Some(Some(watch)) = &mut self.watch else { return };
        watch.catch_up(|gone| self.cached.retain(|it| it.memory.end <= gone.start || gone.end <= it.memory.start));
    }

    /// One that is not cached, as a GPU's must be: nothing tells when its memory is freed.
    pub fn create(
        &mut self,
        driver: &mut Rails<D>,
        memory: NonNull<[u8]>,
        access: Access,
    ) -> io::Result<Arc<Registration<D>>> {
        // The driver needs the other half for the connections that it has yet to make.
        let room = self.limit.map_or(usize::MAX, |limit| limit / 2);
        let pinned = if self.pins { memory.len() * driver.count() } else { 0 };
        while PINNED.load(Relaxed) + pinned > room {
            if self.cached.is_empty() || pinned > room {
                return Err(failure!("there is no room to register a buffer"));
            }
            self.cached.remove(0);
        }
        let (registered, start) = (driver.register(memory, access)?, memory.addr().get());
        PINNED.fetch_add(pinned, Relaxed);
        Ok(Arc::new(Registration { registered, memory: start..start + memory.len(), pinned }))
    }
}

impl<D: Driver> Registration<D> {
    /// The key to a part of the memory.
    pub fn key_for(&self, memory: NonNull<[u8]>, generation: u32) -> RemoteKey {
        let offset = (memory.addr().get() - self.memory.start) as u64;
        RemoteKey::new(generation, self.registered.address + offset, &self.registered.packed_key)
    }
}

impl<D: Driver> Drop for Registration<D> {
    fn drop(&mut self) {
        PINNED.fetch_sub(self.pinned, Relaxed);
    }
}
