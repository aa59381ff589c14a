//! Owns an object of libfabric's.

use std::{io, ptr};

use super::provider::Provider;
use super::sys;

/// An open object, which starts with a [`sys::Fid`].
pub struct OwnedFid<T>(pub *mut T);

// SAFETY: under `FI_THREAD_DOMAIN` any thread may call in, one at a time, and all objects have the one owner.
unsafe impl<T> Send for OwnedFid<T> {}

impl<T> OwnedFid<T> {
    /// # Safety
    /// `call` must store an open object when it succeeds.
    pub unsafe fn open(provider: &Provider, name: &str, call: impl FnOnce(*mut *mut T) -> i32) -> io::Result<Self> {
        let mut object = ptr::null_mut();
        provider.check(name, call(&mut object) as isize).map(|_| Self(object))
    }

    pub fn get(&self) -> &T {
        // SAFETY: it is open.
        unsafe { &*self.0 }
    }

    pub fn bind<U>(&self, other: &OwnedFid<U>, flags: u64) -> isize {
        // SAFETY: both are open.
        unsafe { (self.ops().bind)(self.0.cast(), other.0.cast(), flags) as isize }
    }

    pub fn enable(&self) -> isize {
        // SAFETY: it is open, and this command takes no argument.
        unsafe { (self.ops().control)(self.0.cast(), sys::ENABLE, ptr::null_mut()) as isize }
    }

    fn ops(&self) -> &'static sys::FidOps {
        // SAFETY: it is open.
        unsafe { (*self.0.cast::<sys::Fid>()).ops }
    }
}

impl<T> Drop for OwnedFid<T> {
    fn drop(&mut self) {
        // SAFETY: it is open, and not used again.
        unsafe { (self.ops().close)(self.0.cast()) };
    }
}
