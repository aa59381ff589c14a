//! Starting processes quickly, and making sure that they end.

use std::ffi::{CString, OsStr, OsString, c_char, c_int, c_void};
use std::fs::File;
use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::{env, mem, ptr};

use ferry_system::MemoryFile;
use rustix::fs::{OFlags, fcntl_setfl};
use rustix::process::{Pid, WaitOptions, getpid, getppid, test_kill_process_group, waitpid};
use rustix::thread::CpuSet;

pub struct ChildCommand<'a> {
    /// Looked for in `PATH` if it has no slash.
    pub program: &'a OsStr,
    /// From the program's name on.
    pub arguments: &'a [CString],
    pub environment: &'a [&'a CString],
    pub directory: Option<&'a Path>,
    pub stdio: [BorrowedFd<'a>; 3],
    /// A further descriptor that stays open, under its number.
    pub passed: Option<BorrowedFd<'a>>,
    pub cpus: Option<CpuSet>,
}

/// The leader of a process group, all of which dies when this is dropped or the launcher dies.
pub struct ProcessGroup {
    pub leader: Pid,
    lifeline: Lifeline,
}

/// A pipe that is never written. When our end closes, for whatever reason, the kernel signals the owner of the
/// other end, and the signal is `SIGKILL`. That reaches further than `PR_SET_PDEATHSIG`, which children do not inherit,
/// and unlike `kill` it cannot hit an unrelated process that has been given the owner's id.
pub struct Lifeline {
    /// Declared first so that it is dropped first: the kernel sends the signal only while the other end is open.
    _our_end: PipeWriter,
    owners_end: PipeReader,
}

impl ChildCommand<'_> {
    /// Borrows this process's memory until the `exec`, as `posix_spawn` does; that cannot set a child's CPUs
    /// or its parent-death signal.
    pub fn spawn(&self) -> io::Result<ProcessGroup> {
        let (owners_end, our_end) = io::pipe()?;
        let mut child = Child {
            command: self,
            program: c_string(self.program)?,
            directory: self.directory.map(|path| c_string(path.as_os_str())).transpose()?,
            arguments: pointers(self.arguments.iter()),
            environment: pointers(self.environment.iter().copied()),
            lifeline: owners_end.as_raw_fd(),
            parent: getpid(),
            error: None,
        };
        // `execvpe` copies the argument list to the stack to run a script that names no interpreter.
        let mut stack = Vec::<u128>::with_capacity(4096 + self.arguments.len());
        let (top, flags) = (stack.spare_capacity_mut().as_mut_ptr_range().end, libc::CLONE_VM | libc::CLONE_VFORK);
        // SAFETY: this thread sleeps until the child has left its stack and `child`; no signal has a handler to run.
        let pid = unsafe { libc::clone(Child::main, top.cast(), flags | libc::SIGCHLD, (&raw mut child).cast()) };
        let leader = Pid::from_raw(pid.max(0)).ok_or_else(io::Error::last_os_error)?;
        if let Some(error) = child.error {
            let _ = waitpid(Some(leader), WaitOptions::empty());
            return Err(error);
        }
        Ok(ProcessGroup { leader, lifeline: Lifeline::armed(our_end, owners_end, -pid) })
    }
}

type LoggedProcess = (ProcessGroup, File);

/// Starts a helper such as `ssh` or CRIU, in this process's environment. Also returns the file in memory that takes
/// the standard streams after those given.
pub fn spawn_logged(words: &[OsString], given: &[BorrowedFd], cpus: Option<CpuSet>) -> io::Result<LoggedProcess> {
    let log = File::from(MemoryFile::new("ferry-log")?.0);
    let arguments = &words.iter().map(|word| c_string(word)).collect::<io::Result<Vec<_>>>()?;
    let variables = env::vars_os().map(|(name, value)| variable(name, value)).collect::<io::Result<Vec<_>>>()?;
    let (environment, stdio) =
        (&Vec::from_iter(&variables), [0, 1, 2].map(|at| *given.get(at).unwrap_or(&log.as_fd())));
    Ok((
        ChildCommand { program: &words[0], arguments, environment, directory: None, stdio, passed: None, cpus }
            .spawn()?,
        log,
    ))
}

impl ProcessGroup {
    /// A group that this process did not spawn.
    pub fn adopt(leader: Pid, lifeline: Lifeline) -> Self {
        lifeline.aim_at(-leader.as_raw_pid());
        Self { leader, lifeline }
    }

    pub fn signal(&self, signal: i32) {
        send_signal(-self.leader.as_raw_pid(), signal);
    }

    pub fn is_empty(&self) -> bool {
        test_kill_process_group(self.leader).is_err()
    }

    /// Lets the group live on.
    pub fn release(self) {
        let _ = fcntl_setfl(&self.lifeline.owners_end, OFlags::empty());
    }
}

impl Lifeline {
    /// Also returns the end that the process must be given, and keep open.
    pub fn to(process: Pid) -> io::Result<(Self, PipeReader)> {
        let (owners_end, our_end) = io::pipe()?;
        Ok((Self::armed(our_end, owners_end.try_clone()?, process.as_raw_pid()), owners_end))
    }

    fn armed(our_end: PipeWriter, owners_end: PipeReader, owner: i32) -> Self {
        let lifeline = Self { _our_end: our_end, owners_end };
        lifeline.aim_at(owner);
        lifeline
    }

    /// A negative owner is a process group.
    fn aim_at(&self, owner: i32) {
        const F_SETSIG: c_int = 10;
        for (request, value) in [(libc::F_SETOWN, owner), (F_SETSIG, libc::SIGKILL), (libc::F_SETFL, libc::O_ASYNC)] {
            // SAFETY: each request takes an integer.
            unsafe { libc::fcntl(self.owners_end.as_raw_fd(), request, value) };
        }
    }
}

/// A negative target is a process group. One that is already gone needs no signal.
pub fn send_signal(target: i32, signal: i32) {
    // SAFETY: no memory is involved.
    unsafe { libc::kill(target, signal) };
}

pub fn c_string(text: &OsStr) -> io::Result<CString> {
    Ok(CString::new(text.as_bytes())?)
}

/// `NAME=value`, as `exec` takes it.
pub fn variable(name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> io::Result<CString> {
    Ok(CString::new([name.as_ref().as_bytes(), b"=", value.as_ref().as_bytes()].concat())?)
}

/// Everything that the child needs, made beforehand because it may not allocate.
struct Child<'a> {
    command: &'a ChildCommand<'a>,
    program: CString,
    directory: Option<CString>,
    arguments: Vec<*const c_char>,
    environment: Vec<*const c_char>,
    lifeline: c_int,
    parent: Pid,
    error: Option<io::Error>,
}

impl Child<'_> {
    extern "C" fn main(this: *mut c_void) -> c_int {
        // SAFETY: `spawn` passed its `Child`, and does not touch it until we are gone.
        let this = unsafe { &mut *this.cast::<Self>() };
        this.error = this.exec().err();
        127
    }

    fn exec(&self) -> io::Result<()> {
        let check = |result| if result == -1 { Err(io::Error::last_os_error()) } else { Ok(()) };
        if let Some(cpus) = &self.command.cpus {
            rustix::thread::sched_setaffinity(None, cpus)?;
        }
        // SAFETY: plain system calls, on strings and null-ended lists that outlive them; a zeroed set is empty.
        unsafe {
            check(libc::setpgid(0, 0))?;
            check(libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL))?;
            if getppid() != Some(self.parent) {
                return Ok(());
            }
            for (number, stream) in (0..).zip(self.command.stdio) {
                check(libc::dup2(stream.as_raw_fd(), number))?;
            }
            for kept in self.command.passed.iter().map(AsRawFd::as_raw_fd).chain([self.lifeline]) {
                check(libc::fcntl(kept, libc::F_SETFD, 0))?;
            }
            if let Some(directory) = &self.directory {
                check(libc::chdir(directory.as_ptr()))?;
            }
            libc::signal(libc::SIGPIPE, libc::SIG_DFL);
            libc::sigprocmask(libc::SIG_SETMASK, &mem::zeroed(), ptr::null_mut());
            check(libc::execvpe(self.program.as_ptr(), self.arguments.as_ptr(), self.environment.as_ptr()))
        }
    }
}

fn pointers<'a>(strings: impl Iterator<Item = &'a CString>) -> Vec<*const c_char> {
    strings.map(|string| string.as_ptr()).chain([ptr::null()]).collect()
}
