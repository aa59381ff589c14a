//! Where in the program a thread is. The launcher turns addresses into source lines if it ever needs them.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::panic::Location;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::{env, ptr};

use ferry_system::loaded;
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
        let segment = loaded::find_map(|object| {
            let addresses = object.segment_holding(address)?;
            Some(Self { file: OsStr::from_bytes(object.name().to_bytes()).into(), addresses, bias: object.bias() })
        })?;
        let file =
            if segment.file.as_os_str().is_empty() { env::current_exe() } else { std::path::absolute(&segment.file) };
        Some(Self { file: file.ok()?, ..segment })
    }
}
