//! What MPI means, a module a chapter.

mod checkpoint;
pub mod coll;
pub mod comm;
pub mod datatype;
pub mod dynamic;
mod engine;
pub mod error;
pub mod group;
pub mod info;
pub mod io;
pub mod network;
pub mod op;
pub mod ordered_map;
pub mod p2p;
pub mod partitioned;
pub mod process;
pub mod request;
pub mod resilience;
pub mod rma;
pub mod simulation;
mod status;
pub mod tools;
pub mod topology;

pub use comm::Comm;
pub use engine::{ANY_PEER, Envelope, Key, Request, Sink};
pub use error::{Class, Error, Result};
pub use group::PROC_NULL;
pub use p2p::Message;
pub use process::Process;
pub use status::Status;

pub const ANY_SOURCE: i32 = -1;
pub const ANY_TAG: i32 = -2;

pub const ROOT: i32 = -4;
