//! Safe MPI, straight on Ferry's core: no C library, header or bindgen.
//!
//! ```
//! use ferry::op::Sum;
//!
//! fn main() -> ferry::Result<()> {
//!     let world = ferry::init()?;
//!     let total = world.all_reduce_value(world.rank() + 1, Sum)?;
//!     assert_eq!(total, (1..=world.size()).sum());
//!     Ok(())
//! }
//! ```
//!
//! Start such a program with `mpirun` or `srun`, or by itself as a job of one rank.
//!
//! | To | See |
//! |---|---|
//! | send, receive, and take part in collectives | [`Comm`] |
//! | send your own structs | [`Data`] |
//! | reduce, with a closure too | [`op`] |
//! | overlap communication with work | [`Comm::scope`] |
//! | repeat an operation, or send a message in parts | [`Persistent`], [`PartitionedSend`] |
//! | join two groups, or start more ranks | [`Comm::join`], [`Comm::spawn`] |
//! | communicate from several threads | [`Comm::for_thread`] |
//! | arrange ranks in a grid or a graph | [`Grid`], [`Comm::graph`] |
//! | reach into other ranks' memory | [`Window`] |
//! | read and write one file together | [`File`] |
//! | run a `#[test]` on several ranks | [`testing::on_ranks`] |
//!
//! # Errors
//!
//! A call that fails returns an [`Error`], with the standard's [`Class`] and a sentence that names the values at
//! fault. A panic ends the whole job, since the other ranks would wait for this one for ever.

#![warn(missing_docs)]

mod collective;
mod comm;
mod data;
mod file;
mod gpu;
mod inter;
pub mod op;
mod p2p;
mod partitioned;
mod persistent;
mod runtime;
mod scope;
pub mod testing;
mod topology;
mod watch;
mod window;

pub use ferry_core::io::AccessMode as Mode;
pub use ferry_core::rma::LockKind;
pub use ferry_core::{Class, Error, Result};
pub use ferry_derive::Data;

pub use crate::collective::{Here, Root};
pub use crate::comm::{Comm, ThreadComm};
pub use crate::data::{Data, Integer, Number, Shape};
pub use crate::file::File;
pub use crate::gpu::OnGpu;
pub use crate::p2p::{Any, Destination, Source, Status, Tag};
pub use crate::partitioned::{Arrivals, Partition, PartitionedReceive, PartitionedSend};
pub use crate::persistent::Persistent;
pub use crate::runtime::{init, init_threaded};
pub use crate::scope::{Request, Scope, wait_any};
pub use crate::topology::{Grid, Shift, balanced_dimensions};
pub use crate::window::{Epoch, Locked, Window};

#[cfg(doctest)]
#[doc = include_str!("../../../docs/rust.md")]
struct ManualPage;
