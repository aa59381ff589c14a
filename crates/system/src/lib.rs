//! What Ferry needs from Linux, once: threads, futexes, events, shared memory, single copies, CPUs and scheduling.

pub mod cache;
pub mod clock;
mod cma;
mod event;
pub mod futex;
mod mapping;
pub mod membarrier;
mod memfd;
pub mod numa;
pub mod sched;
mod thread;
pub mod topology;

pub use cma::RemoteMemory;
pub use event::{EventFd, EventQueue, Timer, poll};
pub use mapping::{SharedMapping, Snapshot};
pub use memfd::MemoryFile;
pub use thread::{BlockingPool, Stop, Worker, locked, spawn, without_signals};
