//! Owns an object of libfabric's.

use std::ffi::c_void;
use std::sync::Arc;
use std::{io, ptr};

use super::provider::Provider;
use super::sys;

/// Calls a function from one of an object's tables, as libfabric's inline functions do.
macro_rules! call {
    ($object:expr, $table:ident.$function:ident($($argument:expr),*)) => {
        (*(*$object.pointer).$table).$function.expect("a provider fills its tables")($object.pointer.cast(), $($argument),*)
    };
}
pub(super) use call;

/// An open object, which starts with a `fid`.
pub struct Object<T> {
    pub pointer: *mut T,
    /// What must stay open for as long as this one does.
    _parents: Vec<Arc<dyn Send + Sync>>,
}

// SAFETY: under `FI_THREAD_DOMAIN` any thread may call in, one at a time, and all of a domain's objects have one owner.
unsafe impl<T> Send for Object<T> {}
// SAFETY: as for `Send`.
unsafe impl<T> Sync for Object<T> {}

impl<T> Object<T> {
    /// # Safety
    /// `call` must store an open object when it succeeds.
    pub unsafe fn open(
        provider: &Provider,
        name: &str,
        parents: Vec<Arc<dyn Send + Sync>>,
        call: impl FnOnce(*mut *mut T) -> i32,
    ) -> io::Result<Self> {
        let mut pointer = ptr::null_mut();
        provider.check(name, call(&mut pointer) as isize).map(|_| Self { pointer, _parents: parents })
    }

    pub fn bind<U>(&self, other: &Object<U>, flags: u32) -> isize {
        // SAFETY: both are open.
        unsafe { call!(self.fid(), ops.bind(other.pointer.cast(), flags.into())) as isize }
    }

    /// # Safety
    /// The argument is what the command takes.
    pub unsafe fn control<A>(&self, command: u32, argument: *mut A) -> isize {
        // SAFETY: the caller's promise.
        unsafe { call!(self.fid(), ops.control(command as i32, argument.cast())) as isize }
    }

    pub fn enable(&self) -> isize {
        // SAFETY: this command takes no argument.
        unsafe { self.control(sys::FI_ENABLE, ptr::null_mut::<c_void>()) }
    }

    fn fid(&self) -> Fid {
        Fid { pointer: self.pointer.cast() }
    }
}

struct Fid {
    pointer: *mut sys::fid,
}

impl<T> Drop for Object<T> {
    fn drop(&mut self) {
        // SAFETY: it is open, and not used again.
        unsafe { call!(self.fid(), ops.close()) };
    }
}
