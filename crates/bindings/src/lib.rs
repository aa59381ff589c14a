//! MPI's C and Fortran entry points, for the standard, Open MPI and MPICH ABIs.
//!
//! The entry points are generated from the table in `ferry-api`. Each checks and converts its arguments and calls a
//! plain Rust function, its *glue*: [`calls`] shows how to write one. This crate is built once, as a static library;
//! `cargo xtask install` links it three times, under the names that each ABI exports.

pub mod abi;
pub mod attributes;
pub mod call;
pub mod callback;
pub mod calls;
mod check;
pub mod convert;
mod cxx;
pub mod failure;
pub mod fortran;
pub mod handlers;
pub mod handles;
pub mod objects;
pub mod watch;
pub mod world;

pub use abi::{Abi, Caller};
pub use callback::Callback;
pub use convert::{Address, Array, Freed, InOut, Lazy, Out, Statuses};
pub use failure::{Failure, Outcome};
pub use handles::{Entry, Handle, Object};

/// The standard ABI's constants without their `MPI_`. Glue sees these values whatever the caller's ABI.
pub mod constants {
    include!(concat!(env!("OUT_DIR"), "/constants.rs"));
}

/// Which form of a collective was called.
pub enum Form {
    Blocking,
    Nonblocking,
    Persistent(ferry_core::info::Info),
}

#[allow(clippy::all, clippy::undocumented_unsafe_blocks, unsafe_op_in_unsafe_fn, unused)]
mod generated {
    use ferry_core::Class;

    use crate::abi::{Abi, Binding, Caller, Family, Kind};
    use crate::call::{Call, Errors, NONE, Param, Procedure, Rule, Width, Word, enter, enter_inline};
    use crate::fortran::report;
    use crate::fortran::sections::{self, Gaps};
    use crate::{Outcome, calls};

    include!(concat!(env!("OUT_DIR"), "/entries.rs"));
}
