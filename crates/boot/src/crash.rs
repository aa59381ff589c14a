//! The handler of fatal signals.
//!
//! The heap and the stack may be ruined, so it does next to nothing itself. It sends its registers and a descriptor of its
//! memory to another process, waits while that one reads the stack, and then dies of the signal. That process is the
//! launcher's node, or under another launcher `ferry backtrace`.

use std::ffi::{CString, c_int, c_void};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::net::UnixStream;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{mem, process, ptr, thread};

use ferry_system::Pages;
use rustix::fs::{Mode, OFlags, open};
use rustix::io::{FdFlags, fcntl_setfd, retry_on_intr};
use serde::{Deserialize, Serialize};

use crate::launcher::ferry_command;
use crate::protocol::RankRequest;
use crate::python::PythonThread;
use crate::{debugger, wire};

const SIGNALS: [c_int; 5] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGABRT];
/// For the handler, when the thread's own stack is what has run out. Only the pages that are used count.
const SIGNAL_STACK: usize = 256 << 10;
/// How long the rank waits for its stack to be read.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Fault {
    pub signal: i32,
    /// `si_code`.
    pub code: i32,
    pub address: u64,
    pub registers: Registers,
    pub python: Option<PythonThread>,
}

/// Those from which a stack is unwound.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Registers {
    pub pc: u64,
    pub sp: u64,
    pub fp: u64,
    /// The link register, where there is one.
    pub lr: u64,
}

/// Who reads the stack.
pub(crate) enum Reader {
    Node {
        socket_name: String,
        slot: u32,
    },
    /// The words of a command, but for the descriptor that follows them.
    Command([CString; 3]),
}

struct Plan {
    /// Tells the rank from its forks.
    process: u32,
    reader: Reader,
    awaits_debugger: bool,
}

static PLAN: OnceLock<Plan> = OnceLock::new();

impl Reader {
    /// `speaker` begins the report.
    pub fn command(speaker: String) -> Option<Self> {
        let [program, speaker] = [ferry_command().into_os_string().into_vec(), speaker.into()].map(CString::new);
        Some(Self::Command([program.ok()?, c"backtrace".into(), speaker.ok()?]))
    }

    fn connect(&self) -> Option<(UnixStream, u32)> {
        let words = match self {
            Self::Node { socket_name, slot } => return Some((wire::connect(socket_name).ok()?, *slot)),
            Self::Command(words) => words,
        };
        let (ours, theirs) = UnixStream::pair().ok()?;
        fcntl_setfd(&theirs, FdFlags::empty()).ok()?;
        let mut number = [0; 12];
        std::io::Write::write_fmt(&mut &mut number[..], format_args!("{}", theirs.as_raw_fd())).ok()?;
        let arguments = [words[0].as_ptr(), words[1].as_ptr(), words[2].as_ptr(), number.as_ptr().cast(), ptr::null()];
        let (arguments, environment) = (arguments.as_ptr().cast(), [ptr::null_mut()]);
        // SAFETY: both lists end in a null pointer. Without actions and attributes, the call allocates nothing.
        let failure = unsafe {
            libc::posix_spawnp(&mut 0, words[0].as_ptr(), ptr::null(), ptr::null(), arguments, environment.as_ptr())
        };
        (failure == 0).then_some((ours, 0))
    }
}

/// Takes only the signals that have their default action.
pub(crate) fn catch(reader: Reader, awaits_debugger: bool) {
    if PLAN.set(Plan { process: process::id(), reader, awaits_debugger }).is_err() {
        return;
    }
    provide_signal_stack();
    for signal in SIGNALS {
        // SAFETY: an action is plain data, and the handler has the type that `SA_SIGINFO` asks for.
        unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            if libc::sigaction(signal, ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_DFL {
                action.sa_sigaction = handle as *const () as usize;
                action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
                libc::sigaction(signal, &action, ptr::null_mut());
            }
        }
    }
}

fn provide_signal_stack() {
    // SAFETY: the description is plain data, and the pages are never unmapped.
    unsafe {
        let mut stack: libc::stack_t = mem::zeroed();
        if libc::sigaltstack(ptr::null(), &mut stack) == 0
            && stack.ss_flags & libc::SS_DISABLE != 0
            && let Ok(pages) = Pages::new(SIGNAL_STACK).map(mem::ManuallyDrop::new)
        {
            let stack = libc::stack_t { ss_sp: pages.bytes().as_ptr().cast(), ss_flags: 0, ss_size: SIGNAL_STACK };
            libc::sigaltstack(&stack, ptr::null_mut());
        }
    }
}

extern "C" fn handle(signal: c_int, info: &libc::siginfo_t, context: &libc::ucontext_t) {
    static IS_TAKEN: AtomicBool = AtomicBool::new(false);
    if let Some(plan) = PLAN.get().filter(|plan| plan.process == process::id()) {
        if IS_TAKEN.swap(true, Relaxed) {
            // Another thread has crashed first, and will end the process.
            thread::sleep(if plan.awaits_debugger { Duration::MAX } else { PATIENCE });
        } else {
            // SAFETY: every `siginfo_t` has room for an address.
            let address = unsafe { info.si_addr() }.addr() as u64;
            let (registers, python) = (Registers::of(context), PythonThread::current());
            report(&plan.reader, Fault { signal, code: info.si_code, address, registers, python });
            if plan.awaits_debugger {
                debugger::await_debugger();
            }
        }
    }
    // SAFETY: plain system calls. The signal is blocked until the return, so a core file shows the fault and not this.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        let (thread, info) = (rustix::thread::gettid().as_raw_pid(), ptr::from_ref(info).cast::<c_void>());
        if libc::syscall(libc::SYS_rt_tgsigqueueinfo, process::id(), thread, signal, info) != 0 {
            libc::raise(signal);
        }
    }
}

fn report(reader: &Reader, fault: Fault) -> Option<()> {
    // Opened here, it can be read by a process that would not be allowed to trace this one.
    let memory: OwnedFd = open(c"/proc/self/mem", OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty()).ok()?;
    let (socket, slot) = reader.connect()?;
    wire::send_short(&socket, &RankRequest::Crashed { slot, fault }, &[memory.as_fd()]).ok()?;
    socket.set_read_timeout(Some(PATIENCE)).ok()?;
    retry_on_intr(|| rustix::io::read(&socket, &mut [0])).ok().map(drop)
}

impl Registers {
    #[cfg(target_arch = "x86_64")]
    fn of(context: &libc::ucontext_t) -> Self {
        let [pc, sp, fp] =
            [libc::REG_RIP, libc::REG_RSP, libc::REG_RBP].map(|it| context.uc_mcontext.gregs[it as usize] as u64);
        Self { pc, sp, fp, lr: 0 }
    }

    #[cfg(target_arch = "aarch64")]
    fn of(context: &libc::ucontext_t) -> Self {
        let libc::mcontext_t { pc, sp, regs, .. } = context.uc_mcontext;
        Self { pc, sp, fp: regs[29], lr: regs[30] }
    }
}
