//! What Ferry needs from Linux, once: threads, futexes, events, shared memory, single copies, CPUs and scheduling.

mod cma;
mod event;
pub mod futex;
pub mod membarrier;
mod memfd;
pub mod sched;
mod thread;
pub mod topology;

pub use cma::RemoteMemory;
pub use event::{EventFd, EventQueue, Timer, poll};
pub use memfd::{MemoryFile, SharedMapping};
pub use thread::{BlockingPool, Stop, Worker, locked, spawn, without_signals};
