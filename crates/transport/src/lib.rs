//! Frames between processes, and no MPI.
//!
//! A transport sends a frame or says that it is full, and delivers frames from one peer in the order sent.

mod background;
#[cfg(test)]
mod conformance;
mod directory;
mod frame;
pub mod ofi;
mod remote;
pub mod shm;
pub mod sim;
pub mod tcp;
mod wire;

pub use background::{Stop, Worker};
pub use directory::{Contact, Directory, Key, Lookup, Name};
pub use frame::{Closable, Frame, Header, Network, Peer, Receiver};
pub use remote::{Direction, Exposure, Grant, RemoteAccess, RemoteCopy};
