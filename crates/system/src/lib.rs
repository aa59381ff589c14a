//! What Ferry needs from Linux, once: threads, futexes, events, shared memory, single copies, CPUs and scheduling.

pub mod cache;
pub mod clock;
mod cma;
mod event;
pub mod futex;
pub mod limits;
mod mapping;
pub mod membarrier;
mod memfd;
pub mod numa;
mod pages;
pub mod sched;
mod thread;
pub mod topology;
mod unmaps;

pub use cma::RemoteMemory;
pub use event::{EventFd, EventQueue, Timer, poll};
pub use mapping::{SharedMapping, Snapshot};
pub use memfd::MemoryFile;
pub use pages::Pages;
pub use thread::{BlockingPool, Stop, Worker, adopting_threads, locked, spawn, without_signals};
pub use unmaps::UnmapWatch;
