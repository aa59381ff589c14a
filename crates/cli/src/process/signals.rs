//! Signals as data: blocked, and read from a descriptor.

use std::ffi::CStr;
use std::os::fd::{FromRawFd, OwnedFd};
use std::{io, mem, ptr};

use libc::{SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2};

/// The signals that end a job.
pub const INTERRUPTIONS: [i32; 4] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM];

pub struct Signals(pub OwnedFd);

impl Signals {
    pub fn take() -> io::Result<Self> {
        // SAFETY: the sets and actions are plain data, valid when zeroed; the new descriptor has no other owner.
        unsafe {
            libc::signal(SIGCHLD, libc::SIG_DFL);
            let mut set = mem::zeroed();
            for signal in [SIGCHLD, SIGCONT, SIGTSTP, SIGUSR1, SIGUSR2].into_iter().chain(INTERRUPTIONS) {
                let mut action: libc::sigaction = mem::zeroed();
                libc::sigaction(signal, ptr::null(), &mut action);
                // What `nohup` or a shell has set to be ignored stays so.
                if action.sa_sigaction != libc::SIG_IGN {
                    libc::sigaddset(&mut set, signal);
                }
            }
            libc::sigprocmask(libc::SIG_BLOCK, &set, ptr::null_mut());
            match libc::signalfd(-1, &set, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) {
                -1 => Err(io::Error::last_os_error()),
                descriptor => Ok(Self(OwnedFd::from_raw_fd(descriptor))),
            }
        }
    }

    pub fn pending(&self) -> Vec<i32> {
        const RECORD: usize = size_of::<libc::signalfd_siginfo>();
        let mut records = [0; 16 * RECORD];
        let length = rustix::io::read(&self.0, &mut records).unwrap_or(0);
        // A record starts with its signal's number.
        let numbers = records[..length].chunks(RECORD).filter_map(<[u8]>::first_chunk);
        numbers.map(|&number| i32::from_ne_bytes(number)).collect()
    }
}

pub fn interruption_is_pending() -> bool {
    // SAFETY: the set is plain data, valid when zeroed.
    unsafe {
        let mut pending = mem::zeroed();
        libc::sigpending(&mut pending);
        INTERRUPTIONS.into_iter().any(|signal| libc::sigismember(&pending, signal) == 1)
    }
}

/// As in `SIGSEGV (segmentation fault)`.
pub fn describe_signal(signal: i32) -> String {
    macro_rules! names {
        ($($name:ident)+) => { [$((libc::$name, stringify!($name))),+] };
    }
    let names = names!(SIGHUP SIGINT SIGQUIT SIGILL SIGTRAP SIGABRT SIGBUS SIGFPE SIGKILL SIGUSR1 SIGSEGV SIGUSR2
        SIGPIPE SIGALRM SIGTERM SIGXCPU SIGXFSZ SIGSYS);
    // SAFETY: `strsignal` returns a C string for any number, and it is copied before another call.
    let meaning = unsafe { CStr::from_ptr(libc::strsignal(signal)) }.to_string_lossy().to_lowercase();
    match names.iter().find(|(number, _)| *number == signal) {
        Some((_, name)) => format!("{name} ({meaning})"),
        None => format!("signal {signal} ({meaning})"),
    }
}
