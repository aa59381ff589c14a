//! What other parts of the process may define.

use std::ffi::CStr;
use std::mem;

/// # Safety
/// `T` is the type of a pointer to the symbol, and what defines that is never unloaded.
pub unsafe fn symbol<T: Copy>(name: &CStr) -> Option<T> {
    const { assert!(size_of::<T>() == size_of::<usize>()) };
    // SAFETY: the name is a C string, and the rest is the caller's promise.
    unsafe {
        let address = libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr());
        // A failure must not be left for the program's next `dlerror`.
        libc::dlerror();
        (!address.is_null()).then(|| mem::transmute_copy(&address))
    }
}
