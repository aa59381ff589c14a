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
pub mod sanitizers;
pub mod sched;
mod thread;
pub mod topology;
mod unmaps;
pub mod valgrind;

pub use cma::RemoteMemory;
pub use delegate::{Delegate, process_start};
pub use event::{EventFd, EventQueue, Timer, poll};
pub use libraries::{Library, symbol};
pub use mapping::{SharedMapping, Snapshot};
pub use memfd::MemoryFile;
pub use pages::Pages;
pub use thread::{
    BlockingPool, Stop, Worker, adopting_threads, is_library_task, is_library_thread, is_own_thread, locked, spawn,
    without_signals,
};
pub use unmaps::UnmapWatch;
