//! The Python part of a thread's stack.
//!
//! It is read from the interpreter's memory, since the thread may have crashed, belong to another process, or have given up
//! the interpreter's lock. Every read is checked, so that the worst outcome is a shorter stack.

mod exception;
mod layout;
mod lines;

use std::ffi::{CStr, c_char, c_void};
use std::fs::File;
use std::iter;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::OnceLock;

use ferry_system::{RemoteMemory, symbol};
use serde::{Deserialize, Serialize};

pub use self::exception::{has_uncaught_exception, watch_for_uncaught_exception};
use self::layout::{Instruction, Layout};
use crate::stack::{Position, Stack, StackFrame};

/// Where a string or a `bytes` has its length.
const LENGTH: u64 = 16;
/// Where a `bytes` has its bytes, and a string the bits that say how its characters are stored.
const CONTENT: u64 = 32;
const LONGEST_NAME: u64 = 4096;
const LONGEST_LINE_TABLE: u64 = 16 << 20;

/// A process's memory.
pub trait Memory {
    fn fill(&self, address: u64, bytes: &mut [u8]) -> Option<()>;

    fn word(&self, address: u64) -> Option<u64> {
        let mut bytes = [0; _];
        self.fill(address, &mut bytes).map(|()| u64::from_ne_bytes(bytes))
    }
}

pub struct OwnMemory;

/// A thread that runs Python code.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct PythonThread {
    minor_version: u8,
    /// The address of its `PyThreadState`.
    state: u64,
    /// An address in the interpreter's own code.
    pub interpreter: u64,
}

/// A function that is running: the address of its code object, and the byte of its present instruction.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Activation {
    code: u64,
    byte: u64,
}

struct Interpreter {
    minor_version: u8,
    this_threads_state: extern "C" fn() -> *mut c_void,
}

static INTERPRETER: OnceLock<Interpreter> = OnceLock::new();

/// Looks for an interpreter in this process. One that is loaded later is not seen.
pub fn find_interpreter() {
    let find = || {
        // SAFETY: those are the types of the functions, and the version is a static string.
        let (version, this_threads_state) = unsafe {
            let version = symbol::<extern "C" fn() -> *const c_char>(c"Py_GetVersion")?();
            (CStr::from_ptr(version).to_str().ok()?, symbol(c"PyGILState_GetThisThreadState")?)
        };
        let minor = version.strip_prefix("3.").filter(|_| !version.contains("free-threading"))?.split('.').next()?;
        Some(Interpreter { minor_version: minor.parse().ok()?, this_threads_state })
    };
    find().map(|interpreter| INTERPRETER.set(interpreter));
}

impl PythonThread {
    /// Safe in a signal handler.
    pub fn current() -> Option<Self> {
        let &Interpreter { minor_version, this_threads_state } = INTERPRETER.get()?;
        let (state, interpreter) = (this_threads_state().addr() as u64, this_threads_state as usize as u64);
        (state != 0).then_some(Self { minor_version, state, interpreter })
    }

    /// The innermost few.
    pub fn activations(self, memory: &impl Memory, most: usize) -> Vec<Activation> {
        let Some(layout) = Layout::of(self.minor_version) else { return Vec::new() };
        let follow = |from: u64, offset: &u64| memory.word(from.wrapping_add(*offset)).filter(|&to| to != 0);
        let innermost = layout.current_frame.iter().try_fold(self.state, follow);
        let frames = iter::successors(innermost, |&frame| follow(frame, &layout.previous)).take(4 * most);
        frames.filter_map(|frame| layout.activation(memory, frame)).take(most).collect()
    }

    pub fn frames(self, memory: &impl Memory, activations: &[Activation]) -> Stack {
        activations.iter().filter_map(|&it| Layout::of(self.minor_version)?.frame(memory, it)).collect()
    }
}

/// Puts Python's frames in place of the interpreter's own, and leaves out mpi4py's.
pub fn splice(mut native: Stack, interpreter: Option<&Path>, python: Stack) -> Stack {
    if !python.is_empty() {
        native.truncate(native.iter().take_while(|frame| Some(&*frame.file) != interpreter).count());
        native.extend(python);
        native.retain(|frame| !frame.file.ancestors().skip(1).take(2).any(|folder| folder.ends_with("mpi4py")));
    }
    native
}

impl Layout {
    fn activation(&self, memory: &impl Memory, frame: u64) -> Option<Activation> {
        let (Instruction::Index { at, .. } | Instruction::Pointer { at, .. }) = self.instruction;
        let fields = read_run(memory, frame, at.max(self.owner.unwrap_or(0)) + 8)?;
        let word = |at: u64| fields[at as usize..].first_chunk().map(|&bytes| u64::from_ne_bytes(bytes));
        if self.owner.is_some_and(|at| fields[at as usize] >= 3) {
            return None;
        }
        // The lowest bits say whether the reference is counted.
        let code = word(self.code)? & !7;
        let byte = match self.instruction {
            Instruction::Index { unit, .. } => (word(at)? as i32).max(0) as u64 * unit,
            Instruction::Pointer { first, .. } => word(at)?.saturating_sub(code.wrapping_add(first)),
        };
        Some(Activation { code, byte })
    }

    fn frame(&self, memory: &impl Memory, Activation { code, byte }: Activation) -> Option<StackFrame> {
        let field = |offset| memory.word(code.wrapping_add(offset));
        let table = field(self.co_linetable)?;
        let len = memory.word(table.wrapping_add(LENGTH))?.min(LONGEST_LINE_TABLE);
        let table = read_run(memory, table.wrapping_add(CONTENT), len)?;
        let line = i64::from(field(self.co_firstlineno)? as i32) + self.line_format.line_of(&table, byte);
        Some(StackFrame {
            file: self.string(memory, field(self.co_filename)?)?.into(),
            position: Position::Line(line.try_into().ok()?),
            function: self.string(memory, field(self.co_name)?)?,
        })
    }

    fn string(&self, memory: &impl Memory, string: u64) -> Option<String> {
        let field = |offset| memory.word(string.wrapping_add(offset));
        let (len, state) = (field(LENGTH)?.min(LONGEST_NAME), field(CONTENT)?);
        let (width, is_ascii) = (Some(state >> 2 & 7).filter(|width| width.is_power_of_two())?, state & 64 != 0);
        let bytes = read_run(memory, string.wrapping_add(self.characters[usize::from(!is_ascii)]), len * width)?;
        let number = |unit: &[u8]| unit.iter().rev().fold(0, |number, &byte| number << 8 | u32::from(byte));
        let character = |unit| char::from_u32(number(unit)).unwrap_or(char::REPLACEMENT_CHARACTER);
        Some(bytes.chunks(width as usize).map(character).collect())
    }
}

impl Memory for OwnMemory {
    fn fill(&self, address: u64, bytes: &mut [u8]) -> Option<()> {
        // SAFETY: the slice is writable.
        unsafe { RemoteMemory::of(std::process::id() as i32).read(address, bytes.as_mut_ptr(), bytes.len()) }.ok()
    }
}

/// `/proc/PID/mem`.
impl Memory for File {
    fn fill(&self, address: u64, bytes: &mut [u8]) -> Option<()> {
        self.read_exact_at(bytes, address).ok()
    }
}

fn read_run(memory: &impl Memory, address: u64, len: u64) -> Option<Vec<u8>> {
    let mut bytes = vec![0; len as usize];
    memory.fill(address, &mut bytes).map(|()| bytes)
}
