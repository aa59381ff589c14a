//! The stacks of other processes on this host: stopping a thread, unwinding it, and finding its source lines.

mod fault;
mod symbols;
pub mod text;
mod threads;
mod unwind;

use std::fs::File;

use ferry_boot::crash::Registers;
use ferry_boot::python::{self, PythonThread};
use ferry_boot::stack::Stack;

pub use self::fault::{backtrace, describe_fault};
pub use self::symbols::Symbols;
use self::threads::StoppedThread;
use self::unwind::{AddressSpace, UnwindTables};

const PYTHON_DEPTH: usize = 32;

/// Keeps what it has read of each program and library.
#[derive(Default)]
pub struct StackReader {
    tables: UnwindTables,
    pub symbols: Symbols,
}

/// A process to look at.
pub struct Subject {
    pub pid: i32,
    /// The thread that has started MPI from Python.
    pub python: Option<(i32, PythonThread)>,
    /// Whether only the threads that are running matter.
    pub is_waiting: bool,
}

/// The stacks of a process's threads, or why they cannot be had.
pub type Sample = Result<Vec<Stack>, String>;

impl StackReader {
    /// Stops the processes for a moment. The first stack of each is that of its main thread, unless it `is_waiting`.
    pub fn sample(&mut self, subjects: &[Subject]) -> Vec<Sample> {
        let tables = &mut self.tables;
        let samples = threads::while_stopped(subjects, |subject, threads| {
            let memory = File::open(format!("/proc/{}/mem", subject.pid))?;
            let mut space = AddressSpace::of(subject.pid, &memory, tables)?;
            let stack = |thread: &StoppedThread| {
                let python = subject.python.filter(|(id, _)| *id == thread.id).map(|(_, python)| python);
                stack_of(&mut space, thread.registers, python)
            };
            Ok(Vec::from_iter(threads.iter().map(stack)))
        });
        let resolve = |(subject, sample): (&Subject, std::io::Result<Vec<Stack>>)| {
            let stacks = sample.map_err(|cause| cause.to_string())?;
            let mut stacks = Vec::from_iter(stacks.iter().map(|stack| self.symbols.resolve(stack, Some(subject.pid))));
            stacks.dedup();
            Ok(stacks)
        };
        subjects.iter().zip(samples).map(resolve).collect()
    }

    /// The stack of a thread that waits in the handler of a signal.
    fn of_fault(&mut self, pid: i32, memory: &File, registers: Registers, python: Option<PythonThread>) -> Stack {
        let space = AddressSpace::of(pid, memory, &mut self.tables);
        let stack = space.map(|mut space| stack_of(&mut space, registers, python)).unwrap_or_default();
        self.symbols.resolve(&stack, Some(pid))
    }
}

fn stack_of(space: &mut AddressSpace, registers: Registers, python: Option<PythonThread>) -> Stack {
    let native = space.unwind(registers);
    let Some(thread) = python else { return native };
    let frames = thread.frames(space.memory, &thread.activations(space.memory, PYTHON_DEPTH));
    python::splice(native, space.locate(thread.interpreter).map(|frame| frame.file).as_deref(), frames)
}
