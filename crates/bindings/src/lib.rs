//! MPI's C and Fortran entry points, for the standard, Open MPI and MPICH ABIs.
//!
//! The entry points are generated from the table in `ferry-api`. Each checks and converts its arguments and calls a
//! plain Rust function, its *glue*: [`calls`] shows how to write one. This crate is built once, as a static library;
//! `cargo xtask install` links it three times, under the names that each ABI exports.

mod abi;
mod allocator;
mod attributes;
mod call;
mod callback;
mod calls;
mod check;
mod convert;
mod cxx;
mod entry;
mod failure;
mod ffi;
mod fortran;
mod gate;
mod gpu;
mod handlers;
mod handles;
mod keyvals;
mod mixing;
mod objects;
mod procedure;
mod watch;
mod world;

use abi::{Abi, Caller};
use callback::Callback;
use check::Checks;
use convert::{Address, Array, Freed, InOut, Lazy, Out, Statuses};
use failure::{Failure, Outcome};
use ferry_core::coll::CallForm as Form;
use handles::{Entry, Handle, Object};

/// The standard ABI's constants without their `MPI_`. Glue sees these values whatever the caller's ABI.
#[allow(dead_code, reason = "it holds them all")]
mod constants {
    include!(concat!(env!("OUT_DIR"), "/constants.rs"));
}

#[allow(clippy::all, clippy::undocumented_unsafe_blocks, unsafe_op_in_unsafe_fn, unused)]
mod generated {
    use std::ffi::{c_char, c_int, c_void};

    use ferry_core::Class;

    use crate::abi::{Abi, Caller, ConstantFamily, LanguageBinding, ObjectKind};
    use crate::call::{Call, Passed, Word};
    use crate::convert::{FromCall, fit};
    use crate::entry::{enter, enter_inline};
    use crate::ffi::{self, FunctionPointer};
    use crate::fortran::report;
    use crate::fortran::sections::{self, Gaps};
    use crate::procedure::{ArgWidth, Errors, NONE, Param, Procedure, RequestUse, Rule};
    use crate::{Form, Outcome, calls};

    include!(concat!(env!("OUT_DIR"), "/entries.rs"));
}
