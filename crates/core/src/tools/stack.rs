//! Where in the program a thread is. The launcher turns the addresses into source lines if it ever needs them.

use std::ffi::{CStr, OsStr, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::{env, ptr};

use ferry_boot::inspection::{CodeAddress, Position};

const MAX_DEPTH: usize = 64;
const CALLERS_KEPT: usize = 3;

/// The calls that led into this library, innermost first.
pub fn callers() -> Vec<CodeAddress> {
    let mut returns = [ptr::null_mut(); MAX_DEPTH];
    // SAFETY: it writes at most that many addresses.
    let depth = unsafe { libc::backtrace(returns.as_mut_ptr(), MAX_DEPTH as i32) };
    // A return address belongs to the line after the call.
    let frames = returns[..depth as usize].iter().filter_map(|address| locate(address.wrapping_byte_sub(1)));
    let ours = locate(callers as *const c_void).map(|address| address.file);
    frames.skip_while(|frame| Some(&frame.file) == ours.as_ref()).take(CALLERS_KEPT).collect()
}

fn locate(address: *const c_void) -> Option<CodeAddress> {
    /// The start of the loader's `struct link_map`.
    #[repr(C)]
    struct Module {
        bias: usize,
        name: *const c_char,
    }
    const RTLD_DL_LINKMAP: i32 = 2;
    let mut module: *mut c_void = ptr::null_mut();
    // SAFETY: on success `module` is the loader's record of a file that stays loaded while it is on our stack.
    let (bias, name) = unsafe {
        let mut symbol: libc::Dl_info = std::mem::zeroed();
        libc::dladdr1(address, &mut symbol, &mut module, RTLD_DL_LINKMAP);
        let module = module.cast::<Module>().as_ref()?;
        (module.bias, OsStr::from_bytes(CStr::from_ptr(module.name).to_bytes()))
    };
    let file = if name.is_empty() { env::current_exe() } else { std::path::absolute(name) };
    Some(CodeAddress { file: file.ok()?, position: Position::Offset(address.addr().wrapping_sub(bias) as u64) })
}
