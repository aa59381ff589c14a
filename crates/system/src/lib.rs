//! What Ferry needs from Linux, once: threads, futexes, events, shared memory, single copies, CPUs and scheduling.

pub mod cache;
pub mod clock;
mod cma;
mod delegate;
mod event;
pub mod futex;
mod libraries;
pub mod limits;
pub mod loaded;
mod mapping;
pub mod membarrier;
mod memfd;
pub mod numa;
mod pages;
pub mod procfs;
pub mod sanitizers;
pub mod sched;
mod thread;
pub mod topology;
mod unmaps;
pub mod valgrind;
pub mod wakeups;

pub use cma::RemoteMemory;
pub use delegate::{Delegate, process_start};
pub use event::{EventFd, EventQueue, EventSet, Timer, poll};
pub use libraries::{Library, symbol};
pub use mapping::{SharedMapping, Snapshot};
pub use memfd::MemoryFile;
pub use pages::Pages;
pub use thread::{
    BlockingPool, Stop, Worker, adopting_threads, is_library_task, is_library_thread, is_own_thread, locked, spawn,
    without_signals,
};
pub use unmaps::UnmapWatch;

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
}

/// At most 256 bytes, which the kernel delivers whole.
pub fn random<const N: usize>() -> [u8; N] {
    let (mut bytes, flags) = ([0; N], rustix::rand::GetRandomFlags::empty());
    rustix::io::retry_on_intr(|| rustix::rand::getrandom(&mut bytes, flags)).expect("Linux has getrandom");
    bytes
}

/// Adds to a list whose entries go stale. It drops those only when it is full, which costs each push a constant.
pub fn push_pruning<T>(list: &mut Vec<T>, entry: T, is_wanted: impl FnMut(&T) -> bool) {
    if list.len() == list.capacity() {
        list.retain(is_wanted);
        list.reserve(list.len());
    }
    list.push(entry);
}
