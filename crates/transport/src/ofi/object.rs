//! Owns an object of libfabric's.

use std::ptr;

use super::sys;

/// An open object, which starts with a [`sys::Fid`].
pub struct Object<T>(pub *mut T);

// SAFETY: under `FI_THREAD_DOMAIN` any thread may call in, one at a time, and all objects have the one owner.
unsafe impl<T> Send for Object<T> {}

impl<T> Object<T> {
    /// # Safety
    /// `call` must store an open object when it succeeds.
    pub unsafe fn open(call: impl FnOnce(*mut *mut T) -> Result<(), String>) -> Result<Self, String> {
        let mut object = ptr::null_mut();
        call(&mut object).map(|()| Self(object))
    }

    pub fn get(&self) -> &T {
        // SAFETY: it is open.
        unsafe { &*self.0 }
    }

    pub fn bind<U>(&self, other: &Object<U>, flags: u64) -> i32 {
        // SAFETY: both are open.
        unsafe { (self.ops().bind)(self.0.cast(), other.0.cast(), flags) }
    }

    pub fn enable(&self) -> i32 {
        // SAFETY: it is open, and this command takes no argument.
        unsafe { (self.ops().control)(self.0.cast(), sys::ENABLE, ptr::null_mut()) }
    }

    fn ops(&self) -> &'static sys::FidOps {
        // SAFETY: it is open.
        unsafe { (*self.0.cast::<sys::Fid>()).ops }
    }
}

impl<T> Drop for Object<T> {
    fn drop(&mut self) {
        // SAFETY: it is open, and not used again.
        unsafe { (self.ops().close)(self.0.cast()) };
    }
}
