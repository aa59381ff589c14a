//! Frames between processes, and no MPI.
//!
//! A transport sends a frame or says that it is full, and delivers frames from one peer in the order sent.

mod frame;

pub use frame::{Frame, Header, Network, Peer, Receiver};
