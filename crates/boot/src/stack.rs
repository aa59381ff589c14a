//! Where in the program a thread is. The launcher turns addresses into source lines if it ever needs them.

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::panic::Location;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::{env, ptr, slice};

use serde::{Deserialize, Serialize};

use crate::python::{self, Activation, PythonThread};

/// Frames, innermost first.
pub type Stack = Vec<StackFrame>;

/// Enough for the library's own frames, another library's, and a few of the program's.
const DEPTH: usize = 40;
const PYTHON_DEPTH: usize = 6;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct StackFrame {
    pub file: PathBuf,
    pub position: Position,
    /// Empty if it is not known, or not yet.
    pub function: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Position {
    /// In a program or a library.
    Offset(u64),
    /// In a source file.
    Line(u32),
}

/// Where a call of MPI was made, in a form that is quick to take and to compare.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum CallSite {
    Unknown,
    Source(&'static Location<'static>),
    /// Return addresses, from within this library outwards, and the Python functions that led there.
    Unwound(Vec<usize>, Vec<Activation>),
}

impl CallSite {
    pub fn unwind() -> Self {
        let mut returns = [ptr::null_mut(); DEPTH];
        // SAFETY: it writes at most that many addresses.
        let depth = unsafe { libc::backtrace(returns.as_mut_ptr(), DEPTH as i32) };
        let python = PythonThread::current().map(|thread| thread.activations(&python::OwnMemory, PYTHON_DEPTH));
        Self::Unwound(returns[..depth as usize].iter().map(|it| it.addr()).collect(), python.unwrap_or_default())
    }

    /// The calls that led into this library. Ask the thread that made them, before they return.
    pub fn stack(&self) -> Stack {
        let (returns, activations) = match self {
            Self::Unknown => return Stack::new(),
            Self::Source(at) => return vec![StackFrame::new(at.file().into(), Position::Line(at.line()))],
            Self::Unwound(returns, activations) => (returns, activations),
        };
        // A return address belongs to the line after the call.
        let frames = returns.iter().filter_map(|address| locate(address - 1));
        let native = frames.skip_while(|frame| Some(&frame.file) == OWN_FILE.as_ref()).collect();
        let Some(thread) = PythonThread::current() else { return native };
        let interpreter = locate(thread.interpreter as usize).map(|frame| frame.file);
        python::splice(native, interpreter.as_deref(), thread.frames(&python::OwnMemory, activations))
    }
}

impl StackFrame {
    pub fn new(file: PathBuf, position: Position) -> Self {
        Self { file, position, function: String::new() }
    }

    pub fn has_line(&self) -> bool {
        matches!(self.position, Position::Line(_))
    }
}

/// The library or the program that holds this code.
pub(crate) static OWN_FILE: LazyLock<Option<PathBuf>> =
    LazyLock::new(|| locate((locate as *const ()).addr()).map(|frame| frame.file));

/// `dladdr` would search the file's symbols too, which takes a thousand times as long.
fn locate(address: usize) -> Option<StackFrame> {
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
    let mut search: Search = (address as u64, None);
    // SAFETY: `visit` takes the argument for a `Search`.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut search).cast()) };
    let (name, offset) = search.1?;
    let file = if name.as_os_str().is_empty() { env::current_exe() } else { std::path::absolute(name) };
    Some(StackFrame::new(file.ok()?, Position::Offset(offset)))
}
