//! What MPI means, a module a chapter, over the [engine].
//!
//! The modules stand here in layers, from the bottom up. Each uses only those before it, and a test holds them to that.

pub use ferry_datatype::{self as datatype, op};
pub use ferry_engine as engine;
pub use ferry_engine::{ANY_SOURCE, ANY_TAG, Context, Envelope, Key, Message, PROC_NULL, Request, Status};
pub use ferry_error::{Class, Error, Result, ensure, ensure_strict, error};
pub use ferry_system::{Library, clock, host_name, loaded, locked, push_pruning, sanitizers, valgrind};

// Values that need no process.
pub mod group;
pub mod ordered_map;
mod traffic;

pub mod info;
pub mod topology;

// The parts of a process.
mod network;

mod peers;
mod port;
pub mod tools;

pub mod process;

pub mod comm;

// Communication.
pub mod coll;
pub mod memory;
mod owned_messages;
pub mod p2p;
pub mod partitioned;

// What takes collectives to make or to end.
mod shared_region;
pub mod ulfm;

pub mod dynamic;

pub mod construct;

pub mod io;
pub mod rma;

// A process's whole life.
pub mod diagnosis;

pub mod runtime;

pub mod simulation;

pub use comm::Comm;
pub use process::Process;
pub use runtime::Runtime;

pub const ROOT: i32 = -4;
