//! A thread that makes calls for others, so that all come with the same credentials.
//!
//! Linux lets a thread write to an RDMA device only with the very credentials that opened it. A new thread shares those of
//! its creator, but CRIU gives each thread that it restores a copy of its own.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, mpsc};
use std::thread::{self, ThreadId};
use std::time::Duration;
use std::{fs, io, mem};

use crate::thread::{is_library_thread, locked, spawn};

type Call = Box<dyn FnOnce() + Send>;

static IS_WANTED: AtomicBool = AtomicBool::new(false);
static WANTED_BY: Mutex<Option<mpsc::Sender<io::Result<Delegate>>>> = Mutex::new(None);

pub struct Delegate {
    /// It has the delegate's credentials, and so makes its own calls.
    creator: ThreadId,
    calls: mpsc::Sender<Call>,
}

impl Delegate {
    /// The delegate of the first of the user's threads to [volunteer](Self::volunteer) in time, or else of this one.
    pub fn recruit(patience: Duration) -> io::Result<Self> {
        let (sender, receiver) = mpsc::channel();
        *locked(&WANTED_BY) = Some(sender);
        IS_WANTED.store(true, Relaxed);
        let recruited = receiver.recv_timeout(patience);
        IS_WANTED.store(false, Relaxed);
        recruited.unwrap_or_else(|_| Self::new())
    }

    /// For a thread that has nothing else to do.
    pub fn volunteer() {
        if IS_WANTED.load(Relaxed)
            && !is_library_thread()
            && let Some(recruiter) = locked(&WANTED_BY).take()
        {
            _ = recruiter.send(Self::new());
        }
    }

    pub fn is_needed_by_this_thread(&self) -> bool {
        thread::current().id() != self.creator
    }

    /// Has the delegate make the call, and waits for it.
    ///
    /// # Safety
    /// All that the call uses may be used on another thread meanwhile.
    pub unsafe fn run(&self, call: &mut dyn FnMut()) {
        let (is_running, has_ended) = mpsc::channel::<()>();
        let call: Box<dyn FnOnce()> = Box::new(move || {
            call();
            drop(is_running);
        });
        // SAFETY: the caller's promise, and this function returns only once the call is over.
        _ = self.calls.send(unsafe { mem::transmute::<Box<dyn FnOnce()>, Call>(call) });
        _ = has_ended.recv();
    }

    fn new() -> io::Result<Self> {
        let (calls, queue) = mpsc::channel::<Call>();
        spawn("ferry-delegate", move || queue.into_iter().for_each(|call| call()))?;
        Ok(Self { creator: thread::current().id(), calls })
    }
}

/// When the kernel made this process, which is later once it has been restored.
pub fn process_start() -> Option<u64> {
    const FIELDS_AFTER_NAME: usize = 19;
    fs::read_to_string("/proc/self/stat").ok()?.rsplit(") ").next()?.split(' ').nth(FIELDS_AFTER_NAME)?.parse().ok()
}
