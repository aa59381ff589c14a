//! The C types in the signatures of the entry points.

use std::ffi::c_void;

pub type Aint = isize;
pub type Count = i64;
pub type Offset = i64;

/// A handle in the ABIs where it is a pointer. It is never dereferenced.
pub type PointerHandle = *mut c_void;

/// A callback. [`Callback`](crate::Callback) gives it its parameters, which depend on the caller's ABI and language.
pub type FunctionPointer = Option<unsafe extern "C" fn()>;

/// `MPI_Status`, whose layout depends on the ABI.
#[repr(C)]
pub struct OpaqueStatus([i32; 0]);
