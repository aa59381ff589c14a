//! The libraries that the program has loaded, and a way to notice another that costs one load from memory.
//!
//! The loader keeps its libraries in a list, and adds to the end. So the last one's link stays null until there is news.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::mem;
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::loaded;

/// An empty part of glibc, which is loaded only to be last. Any other library might be unloaded, and its link freed.
const MARKER: &CStr = c"libanl.so.1";

/// A reference to a library, which keeps it loaded.
pub struct Library(NonNull<c_void>);

// SAFETY: a handle belongs to the process.
unsafe impl Send for Library {}

/// The start of the loader's `struct link_map`, which `<link.h>` makes public.
#[repr(C)]
struct LinkMap {
    _address: usize,
    _name: *const c_char,
    _dynamic: usize,
    next: AtomicUsize,
}

impl Library {
    /// The library whose file's name starts like this, if the process has loaded one.
    pub fn loaded(name_start: &str) -> Option<Self> {
        let is_it = |path: &&CString| {
            path.to_bytes().rsplit(|&byte| byte == b'/').next().is_some_and(|it| it.starts_with(name_start.as_bytes()))
        };
        paths().iter().filter(is_it).find_map(|path| Self::open(path, libc::RTLD_NOLOAD))
    }

    /// One that is last in the loader's list, unless another thread is loading too.
    pub fn last() -> Option<Self> {
        let marker = Self::open(MARKER, 0).filter(|marker| marker.next().load(Relaxed) == 0);
        marker.or_else(|| Self::open(paths().last()?, libc::RTLD_NOLOAD))
    }

    /// The address of the next library's record, or 0.
    pub fn next(&self) -> &AtomicUsize {
        let mut map = ptr::null::<LinkMap>();
        // SAFETY: the handle is valid, and the record lasts as long as the library.
        unsafe {
            libc::dlinfo(self.0.as_ptr(), libc::RTLD_DI_LINKMAP, (&raw mut map).cast());
            &(*map).next
        }
    }

    /// # Safety
    /// `T` is the type of a pointer to the symbol, and is not used once the library is unloaded.
    pub unsafe fn symbol<T: Copy>(&self, name: &CStr) -> Option<T> {
        // SAFETY: the caller's promise.
        unsafe { look_up(self.0.as_ptr(), name) }
    }

    fn open(name: &CStr, flags: c_int) -> Option<Self> {
        // SAFETY: the name is a C string, and either the library is loaded already or it is the marker, which runs no code.
        let handle = unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | flags) };
        NonNull::new(handle).or_else(forget_error).map(Self)
    }
}

impl Drop for Library {
    fn drop(&mut self) {
        // SAFETY: this gives up only our own reference.
        unsafe { libc::dlclose(self.0.as_ptr()) };
    }
}

/// What any part of the process defines under this name.
///
/// # Safety
/// `T` is the type of a pointer to the symbol, and what defines that is never unloaded.
pub unsafe fn symbol<T: Copy>(name: &CStr) -> Option<T> {
    // SAFETY: the caller's promise.
    unsafe { look_up(libc::RTLD_DEFAULT, name) }
}

unsafe fn look_up<T: Copy>(scope: *mut c_void, name: &CStr) -> Option<T> {
    const { assert!(size_of::<T>() == size_of::<usize>()) };
    // SAFETY: the name is a C string, and the rest is the caller's promise.
    unsafe { NonNull::new(libc::dlsym(scope, name.as_ptr())).or_else(forget_error).map(|it| mem::transmute_copy(&it)) }
}

/// A failure must not be left for the program's next `dlerror`.
fn forget_error() -> Option<NonNull<c_void>> {
    // SAFETY: it has no preconditions.
    unsafe { libc::dlerror() };
    None
}

/// In the order of the loader's list.
fn paths() -> Vec<CString> {
    let mut paths = Vec::new();
    loaded::for_each_object(|object| paths.push(object.name().into()));
    paths
}
