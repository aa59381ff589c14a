//! One thread's count and time for each procedure. Only that thread writes them, so they take no lock.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, OnceLock};

/// More than there are procedures.
const SLOTS: usize = 1024;
/// Parts of the names of the calls that no other rank waits for, and that programs make in the midst of their work.
const LOCAL_CALLS: &str = "Wtime Wtick _rank Comm_size _coords _shift _get_ Get_count Get_address Get_elements Type_ Pack Unpack \
    Group_ Info_ Initialized Finalized Status_ _c2f _f2c";

/// A word that one thread writes and others may read.
#[derive(Default)]
pub struct Counter(AtomicU64);

/// Times are in nanoseconds.
pub struct ThreadLog {
    is_taken: AtomicBool,
    pub thread: Counter,
    /// The slot of the call in progress, plus 1.
    pub inside: Counter,
    pub entered: Counter,
    /// When the latest call that was not local ended.
    pub left: Counter,
    /// How long the call in progress has waited, from when until when, and for which peer plus 1.
    pub waited: Counter,
    pub wait: [Counter; 3],
    /// 1 while the thread's calls are timed by the coarse clock.
    pub is_coarse: Counter,
    /// The calls that are left of the present batch, and when that began.
    pub batch: [Counter; 2],
    pub slots: [Slot; SLOTS],
}

#[derive(Default)]
pub struct Slot {
    /// The address of the name.
    key: Counter,
    pub name: OnceLock<&'static str>,
    pub is_local: Counter,
    pub count: Counter,
    pub time: Counter,
    pub waiting: Counter,
    /// The parts of those two that have been charged to call sites.
    pub charged: [Counter; 2],
}

/// A thread that has ended leaves its log to the next.
static LOGS: Mutex<Vec<&'static ThreadLog>> = Mutex::new(Vec::new());

struct Tenancy;

thread_local! {
    static OWN: Cell<Option<&'static ThreadLog>> = const { Cell::new(None) };
    static TENANCY: Tenancy = const { Tenancy };
}

impl Counter {
    #[inline]
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    #[inline]
    pub fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    #[inline]
    pub fn add(&self, amount: u64) {
        self.set(self.get() + amount);
    }

    pub fn replace(&self, value: u64) -> u64 {
        let former = self.get();
        self.set(value);
        former
    }
}

impl ThreadLog {
    #[inline]
    pub fn own() -> Option<&'static Self> {
        OWN.get()
    }

    #[cold]
    pub fn take() -> &'static Self {
        let mut logs = LOGS.lock().unwrap();
        let spare = logs.iter().copied().find(|log| !log.is_taken.swap(true, Acquire));
        let log = spare.unwrap_or_else(|| *logs.push_mut(Box::leak(Box::new(Self::new()))));
        log.thread.set(rustix::thread::gettid().as_raw_pid() as u64);
        let _ = TENANCY.try_with(|_| ());
        OWN.set(Some(log));
        log
    }

    pub fn all() -> Vec<&'static Self> {
        LOGS.lock().unwrap().clone()
    }

    #[inline]
    pub fn index_of(&self, name: &'static str) -> usize {
        let key = name.as_ptr().addr() as u64;
        let index = (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - SLOTS.ilog2())) as usize;
        if self.slots[index].key.get() == key { index } else { self.search(name, index) }
    }

    pub fn current(&self) -> Option<&Slot> {
        self.slots.get((self.inside.get() as usize).wrapping_sub(1))
    }

    #[inline(never)]
    fn search(&self, name: &'static str, from: usize) -> usize {
        let key = name.as_ptr().addr() as u64;
        let is_usable = |&index: &usize| [0, key].contains(&self.slots[index].key.get());
        let index = (from..SLOTS).chain(0..from).find(is_usable).unwrap_or(from);
        let slot = &self.slots[index];
        if slot.name.set(name).is_ok() {
            slot.is_local.set(LOCAL_CALLS.split(' ').any(|part| name.contains(part)).into());
            slot.key.set(key);
        }
        index
    }

    fn new() -> Self {
        let (thread, inside, entered, left, waited, wait, is_coarse, batch) = Default::default();
        let slots = std::array::from_fn(|_| Slot::default());
        Self { is_taken: true.into(), thread, inside, entered, left, waited, wait, is_coarse, batch, slots }
    }
}

impl Drop for Tenancy {
    fn drop(&mut self) {
        OWN.take().into_iter().for_each(|log| log.is_taken.store(false, Release));
    }
}
