//! Where in the program a thread is. The launcher turns addresses into source lines if it ever needs them.

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::panic::Location;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::{env, ptr, slice};

use serde::{Deserialize, Serialize};

use crate::python::{self, Activation, PythonThread};

/// Frames, innermost first.
pub type Stack = Vec<StackFrame>;

/// The library's own frames are no more than this.
const OWN_DEPTH: usize = 32;
/// Enough for another library's frames, and a few of the program's.
const DEPTH: usize = 16;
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
    /// Return addresses, from the first outside this library, and the Python functions that led there.
    Unwound(Vec<usize>, Vec<Activation>),
}

impl CallSite {
    pub fn unwind() -> Self {
        let mut returns = [ptr::null_mut(); OWN_DEPTH + DEPTH];
        // SAFETY: it writes at most that many addresses.
        let depth = unsafe { libc::backtrace(returns.as_mut_ptr(), returns.len() as i32) };
        let python = PythonThread::current().map(|thread| thread.activations(&python::OwnMemory, PYTHON_DEPTH));
        let returns = returns[..depth as usize].iter().map(|address| address.addr());
        let outside =
            returns.skip_while(|address| OWN_CODE.as_ref().is_some_and(|own| own.addresses.contains(address)));
        Self::Unwound(outside.take(DEPTH).collect(), python.unwrap_or_default())
    }

    /// The calls that led into this library. Ask the thread that made them, before they return.
    pub fn stack(&self) -> Stack {
        let (returns, activations) = match self {
            Self::Unknown => return Stack::new(),
            Self::Source(at) => return vec![StackFrame::new(at.file().into(), Position::Line(at.line()))],
            Self::Unwound(returns, activations) => (returns, activations),
        };
        // A return address belongs to the line after the call.
        let native = returns.iter().filter_map(|address| Segment::frame_at(address - 1)).collect();
        let Some(thread) = PythonThread::current() else { return native };
        let interpreter = Segment::holding(thread.interpreter as usize).map(|segment| segment.file);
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

/// A part of a program or a library that the loader has mapped.
pub(crate) struct Segment {
    pub file: PathBuf,
    addresses: Range<usize>,
    /// What the loader has added to the linker's addresses.
    bias: usize,
}

pub(crate) static OWN_CODE: LazyLock<Option<Segment>> =
    LazyLock::new(|| Segment::holding((CallSite::unwind as *const ()).addr()));

impl Segment {
    fn frame_at(address: usize) -> Option<StackFrame> {
        Self::holding(address)
            .map(|it| StackFrame::new(it.file, Position::Offset(address.wrapping_sub(it.bias) as u64)))
    }

    /// `dladdr` would search the file's symbols too, which takes a thousand times as long.
    fn holding(address: usize) -> Option<Self> {
        type Search = (usize, Option<Segment>);
        unsafe extern "C" fn visit(module: *mut libc::dl_phdr_info, _: usize, search: *mut c_void) -> c_int {
            // SAFETY: the loader describes a file that it keeps loaded meanwhile, and hands back what it was given.
            unsafe {
                let (module, (address, found)) = (&*module, &mut *search.cast::<Search>());
                let (bias, headers) =
                    (module.dlpi_addr as usize, slice::from_raw_parts(module.dlpi_phdr, module.dlpi_phnum.into()));
                let loaded = headers.iter().filter(|header| header.p_type == libc::PT_LOAD);
                let mut ranges = loaded
                    .map(|it| (bias.wrapping_add(it.p_vaddr as usize), it.p_memsz as usize))
                    .map(|(start, len)| start..start + len);
                *found = ranges.find(|addresses| addresses.contains(address)).map(|addresses| Segment {
                    file: OsStr::from_bytes(CStr::from_ptr(module.dlpi_name).to_bytes()).into(),
                    addresses,
                    bias,
                });
                found.is_some().into()
            }
        }
        let mut search: Search = (address, None);
        // SAFETY: `visit` takes the argument for a `Search`.
        unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut search).cast()) };
        let segment = search.1?;
        let file =
            if segment.file.as_os_str().is_empty() { env::current_exe() } else { std::path::absolute(&segment.file) };
        Some(Self { file: file.ok()?, ..segment })
    }
}
