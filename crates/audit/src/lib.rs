//! An `LD_AUDIT` library (see rtld-audit(7)) that answers a search for an MPI library with Ferry's.
//!
//! Unlike `LD_LIBRARY_PATH` it beats `DT_RPATH`. Unlike `LD_PRELOAD` it need not know the program's ABI, and leaves
//! PMPI tools in front. It uses no libc, so nothing here may panic or call `memcpy`.

#![no_std]
#![no_builtins]

use core::ffi::{c_int, c_uint};
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU8, AtomicUsize};

/// The loader is asking about the name as the program wrote it, before any search.
const LA_SER_ORIG: c_uint = 1;

/// The library directory, followed by the rest of the latest answer. The loader's lock orders every use.
static PATH: [AtomicU8; 4096] = [const { AtomicU8::new(0) }; _];
static DIRECTORY_LENGTH: AtomicUsize = AtomicUsize::new(0);

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: unsafe extern "C" fn(c_int, *const *const u8, *const *const u8) = find_directory;

#[unsafe(no_mangle)]
pub extern "C" fn la_version(_newest: c_uint) -> c_uint {
    1
}

/// # Safety
/// `name` is a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn la_objsearch(name: *const u8, _cookie: *mut usize, stage: c_uint) -> *const u8 {
    let start = DIRECTORY_LENGTH.load(Relaxed);
    if stage != LA_SER_ORIG || start == 0 {
        return name;
    }
    // SAFETY: the caller's promise.
    let path = unsafe { bytes(name) };
    let file = path.rsplit(|&byte| byte == b'/').next().unwrap_or(path);
    for (directory, libraries) in ferry_abi::STAND_INS {
        let mut libraries = libraries.as_bytes().split(|&byte| byte == b' ');
        if libraries.any(|library| strip(library, file).is_some_and(<[u8]>::is_empty)) {
            let end = put(put(put(put(start, directory.as_bytes()), b"/"), file), b"\0");
            return if end <= PATH.len() { PATH.as_ptr().cast() } else { name };
        }
    }
    name
}

/// glibc passes every constructor the arguments and the environment.
unsafe extern "C" fn find_directory(_: c_int, _: *const *const u8, mut environment: *const *const u8) {
    // SAFETY: the environment is a list of C strings that ends with a null pointer.
    unsafe {
        while !(*environment).is_null() {
            if let Some([b'=', directory @ ..]) = strip(ferry_abi::DIRECTORY_VARIABLE.as_bytes(), bytes(*environment)) {
                DIRECTORY_LENGTH.store(put(0, directory), Relaxed);
            }
            environment = environment.add(1);
        }
    }
}

/// Writes as much as fits into [`PATH`], and returns where the text would end.
fn put(at: usize, text: &[u8]) -> usize {
    for (slot, &byte) in PATH.iter().skip(at).zip(text) {
        slot.store(byte, Relaxed);
    }
    at.saturating_add(text.len())
}

fn strip<'a>(prefix: &[u8], text: &'a [u8]) -> Option<&'a [u8]> {
    let (start, rest) = text.split_at_checked(prefix.len())?;
    start.iter().zip(prefix).all(|(a, b)| a == b).then_some(rest)
}

unsafe fn bytes<'a>(string: *const u8) -> &'a [u8] {
    let mut length = 0;
    // SAFETY: a C string is readable up to its terminator.
    unsafe {
        while *string.add(length) != 0 {
            length += 1;
        }
        core::slice::from_raw_parts(string, length)
    }
}

#[cfg(not(test))]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    unsafe extern "C" {
        /// Defined nowhere: the library links only if no path leads here.
        safe fn the_auditor_must_not_panic() -> !;
    }
    the_auditor_must_not_panic()
}
