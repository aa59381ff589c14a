//! Frames between processes, and no MPI.
//!
//! A transport sends a frame or says that it is full, and delivers frames from one peer in the order sent.

/// Transports fail with [`std::io::Error`]. This makes one that has only a message.
macro_rules! failure {
    ($($message:tt)+) => { std::io::Error::other(format!($($message)+)) };
}

mod boards;
#[cfg(test)]
mod conformance;
mod directory;
pub mod fabric;
mod frame;
pub mod ofi;
mod remote;
pub mod shm;
pub mod sim;
pub mod tcp;
pub mod ucx;
mod wire;

pub use boards::{Boards, NOTICE_SLOTS, Notice, NoticeId, Room};
pub use directory::{AuthKey, Contact, Directory, Lookup, Name};
pub use frame::{Closable, Frame, Header, Network, Peer, Receiver};
pub use remote::{Gpu, MemoryRegion, RemoteAccess, RemoteKey, Transfer, TransferKind};
