//! Where in the program a thread is. The launcher turns the addresses into source lines if it ever needs them.

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::{env, ptr, slice};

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

/// `dladdr` would search the file's symbols too, which takes a thousand times as long.
fn locate(address: *const c_void) -> Option<CodeAddress> {
    type Search = (u64, Option<(PathBuf, u64)>);
    unsafe extern "C" fn visit(module: *mut libc::dl_phdr_info, _: usize, search: *mut c_void) -> c_int {
        // SAFETY: the loader describes a file that it keeps loaded meanwhile, and hands back what `locate` gave it.
        unsafe {
            let (module, (address, found)) = (&*module, &mut *search.cast::<Search>());
            let offset = address.wrapping_sub(module.dlpi_addr);
            let mut segments = slice::from_raw_parts(module.dlpi_phdr, module.dlpi_phnum.into()).iter();
            if segments.any(|it| it.p_type == libc::PT_LOAD && offset.wrapping_sub(it.p_vaddr) < it.p_memsz) {
                *found = Some((OsStr::from_bytes(CStr::from_ptr(module.dlpi_name).to_bytes()).into(), offset));
            }
            found.is_some().into()
        }
    }
    let mut search: Search = (address.addr() as u64, None);
    // SAFETY: `visit` takes the argument for a `Search`.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut search).cast()) };
    let (name, offset) = search.1?;
    let file = if name.as_os_str().is_empty() { env::current_exe() } else { std::path::absolute(name) };
    Some(CodeAddress { file: file.ok()?, position: Position::Offset(offset) })
}
