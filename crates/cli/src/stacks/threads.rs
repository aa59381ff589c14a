//! Stops other processes' threads with `ptrace`, just long enough to read their stacks.
//!
//! Unlike a signal, this does not cut a sleep or a read short.

use std::time::{Duration, Instant};
use std::{fs, io, mem, ptr, thread};

use ferry_boot::crash::Registers;
use ferry_system::procfs::numbers_in;

use super::Subject;
use crate::process::comes_true;

/// Besides the main one.
const MOST_THREADS: usize = 4;
/// A thread that waits for a disk or a file server stops only afterwards.
const PATIENCE: Duration = Duration::from_secs(1);

pub struct StoppedThread {
    pub id: i32,
    pub registers: Registers,
    /// One that it was about to get, or 0.
    signal: i32,
}

/// Calls `read` with the stopped threads of each process in turn.
pub fn while_stopped<T: Send>(
    subjects: &[Subject],
    mut read: impl FnMut(&Subject, &[StoppedThread]) -> io::Result<T> + Send,
) -> Vec<io::Result<T>> {
    let trace = move || {
        let interrupted = Vec::from_iter(subjects.iter().map(interrupt_threads));
        let deadline = Instant::now() + PATIENCE;
        let stop_and_read = |(subject, threads): (_, io::Result<Vec<i32>>)| {
            let threads = threads?.into_iter().map(|id| StoppedThread::await_stop(id, deadline));
            read(subject, &threads.collect::<io::Result<Vec<_>>>()?)
        };
        subjects.iter().zip(interrupted).map(stop_and_read).collect()
    };
    // A thread that has not stopped cannot be detached, but the end of its tracer lets it go.
    thread::scope(|scope| scope.spawn(trace).join().expect("a panic ends the process"))
}

fn interrupt_threads(subject: &Subject) -> io::Result<Vec<i32>> {
    let (tasks, main) = (format!("/proc/{}/task", subject.pid), subject.python.map_or(subject.pid, |(id, _)| id));
    let is_at_work = |id: &i32| {
        let (task, is_running) = (format!("{tasks}/{id}"), |stat: Vec<u8>| stat.windows(4).any(|it| it == b") R "));
        *id != main
            && fs::read(format!("{task}/stat")).is_ok_and(is_running)
            && !ferry_system::is_library_task(task.as_ref())
    };
    let mut threads = Vec::new();
    if !subject.is_waiting {
        threads.push(interrupt(main)?);
    }
    let others = numbers_in(&tasks).into_iter().filter(is_at_work).filter_map(|id| interrupt(id).ok());
    threads.extend(others.take(MOST_THREADS));
    Ok(threads)
}

fn interrupt(thread: i32) -> io::Result<i32> {
    // SAFETY: neither request touches memory.
    let failed = |request| unsafe { libc::ptrace(request, thread, 0_usize, 0_usize) } == -1;
    if !failed(libc::PTRACE_SEIZE) && !failed(libc::PTRACE_INTERRUPT) {
        return Ok(thread);
    }
    Err(match io::Error::last_os_error().raw_os_error() {
        Some(libc::ESRCH) => io::Error::other("it has just ended"),
        _ => io::Error::other("a debugger has it, or this host does not allow ptrace"),
    })
}

impl StoppedThread {
    fn await_stop(id: i32, deadline: Instant) -> io::Result<Self> {
        // SAFETY: the structure is plain data, and the call fills it.
        let mut info: libc::siginfo_t = unsafe { mem::zeroed() };
        // An exit is left for the node to collect.
        let options = libc::WSTOPPED | libc::WEXITED | libc::WNOHANG | libc::WNOWAIT | libc::__WALL;
        // SAFETY: as above.
        let has_news = || unsafe { libc::waitid(libc::P_PID, id as _, &mut info, options) != 0 || info.si_pid() != 0 };
        if !comes_true(deadline.saturating_duration_since(Instant::now()), has_news) {
            return Err(io::Error::other("it is stuck in the kernel, perhaps on a file system"));
        }
        let registers = registers_of(id).ok_or_else(|| io::Error::other("it has just ended"))?;
        // SAFETY: `waitid` has reported a stop. One of ptrace's own has an event in the higher bits.
        let signal = Some(unsafe { info.si_status() }).filter(|status| status >> 8 == 0).unwrap_or(0);
        Ok(Self { id, registers, signal })
    }
}

impl Drop for StoppedThread {
    fn drop(&mut self) {
        // SAFETY: the request touches no memory.
        unsafe { libc::ptrace(libc::PTRACE_DETACH, self.id, 0_usize, self.signal as usize) };
    }
}

fn registers_of(thread: i32) -> Option<Registers> {
    // SAFETY: the structure is plain data, and the kernel writes no more than its size.
    let all = unsafe {
        let mut all: libc::user_regs_struct = mem::zeroed();
        let mut room = libc::iovec { iov_base: ptr::from_mut(&mut all).cast(), iov_len: size_of_val(&all) };
        (libc::ptrace(libc::PTRACE_GETREGSET, thread, libc::NT_PRSTATUS as usize, &raw mut room) == 0).then_some(all)
    }?;
    #[cfg(target_arch = "x86_64")]
    return Some(Registers { pc: all.rip, sp: all.rsp, fp: all.rbp, lr: 0 });
    #[cfg(target_arch = "aarch64")]
    return Some(Registers { pc: all.pc, sp: all.sp, fp: all.regs[29], lr: all.regs[30] });
}
