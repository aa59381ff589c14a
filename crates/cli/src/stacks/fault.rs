//! The report of a crash, and `ferry backtrace`, which makes it for a rank of another launcher.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{FromRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::parent_id;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use ferry_boot::crash::Fault;
use ferry_boot::protocol::RankRequest;
use ferry_boot::stack::Stack;
use ferry_boot::wire;
use libc::{SIGBUS, SIGFPE, SIGSEGV};

use super::{StackReader, text};
use crate::process::describe_signal;

/// A bad address this close to the stack pointer was meant to be on the stack.
const NEAR_THE_STACK: u64 = 1 << 20;

/// Says what has happened to the process, and where.
pub fn describe_fault(reader: &mut StackReader, pid: i32, memory: &File, fault: Fault) -> (String, Stack) {
    let Fault { signal, code, address, registers, python } = fault;
    let cause = match (signal, code) {
        (SIGSEGV, 1 | 2) if address.abs_diff(registers.sp) < NEAR_THE_STACK => {
            ": it has run out of stack; see `ulimit -s`, or OMP_STACKSIZE".into()
        }
        (SIGSEGV, 1) => format!(": nothing is mapped at {address:#x}"),
        (SIGSEGV, 2) => format!(": the memory at {address:#x} does not allow the access"),
        (SIGBUS, 2) => format!(": the file that is mapped at {address:#x} is too short, or has no room"),
        (SIGFPE, 1..=7) => format!(": {}", ARITHMETIC_FAULTS[code as usize - 1]),
        _ => String::new(),
    };
    (format!("process {pid} got {}{cause}", describe_signal(signal)), reader.of_fault(pid, memory, registers, python))
}

/// By `si_code`, from 1.
const ARITHMETIC_FAULTS: [&str; 7] = [
    "an integer was divided by zero",
    "an integer overflowed",
    "a number was divided by zero",
    "a number overflowed",
    "a number underflowed",
    "a result was inexact",
    "an operation was invalid",
];

/// The process that has crashed is this one's parent, and waits at the other end of `socket`.
pub fn backtrace(speaker: &str, socket: RawFd) -> Result<ExitCode> {
    // SAFETY: the descriptor was left open for this command.
    let socket = unsafe { UnixStream::from_raw_fd(socket) };
    let (RankRequest::Crashed { fault, .. }, mut memory) = wire::receive(&socket)? else {
        bail!("this command and the MPI library are of different versions");
    };
    let memory = memory.pop().context("the process has not sent its memory")?.into();
    let (cause, stack) = describe_fault(&mut StackReader::default(), parent_id() as i32, &memory, fault);
    let lines: String = text::lines(&stack).iter().map(|line| format!("  {line}\n")).collect();
    io::stderr().write_all(format!("{speaker}: {cause}\n{lines}").as_bytes())?;
    Ok(ExitCode::SUCCESS)
}
