//! Threads that do blocking work, and how they report back.

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{io, mem, ptr};

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec};

use crate::directory::locked;

/// A thread of the library's. It takes none of the user's signals, and is stopped and joined when this is dropped.
pub struct Worker<T = ()> {
    stop: Arc<Stop>,
    thread: Option<JoinHandle<T>>,
}

/// How a [`Worker`] learns that it is to end. As a descriptor it is readable from then on, and the thread is unparked.
pub struct Stop {
    is_requested: AtomicBool,
    bell: Bell,
}

impl<T: Send + 'static> Worker<T> {
    pub fn start(name: &str, work: impl FnOnce(&Stop) -> T + Send + 'static) -> io::Result<Self> {
        let stop = Arc::new(Stop { is_requested: false.into(), bell: Bell::new()? });
        let seen = stop.clone();
        Ok(Self { stop, thread: Some(spawn(name, move || work(&seen))?) })
    }
}

impl<T> Worker<T> {
    pub fn unpark(&self) {
        self.thread.iter().for_each(|thread| thread.thread().unpark());
    }

    /// Does not wait for the thread.
    pub fn request_stop(&self) {
        self.stop.is_requested.store(true, Ordering::Release);
        self.stop.bell.ring();
        self.unpark();
    }

    /// Ends the thread, and returns what its work returned.
    pub fn stop(&mut self) -> Option<T> {
        self.request_stop();
        // A worker may come to drop the last reference to what owns it.
        self.thread.take().filter(|thread| thread.thread().id() != thread::current().id())?.join().ok()
    }
}

impl<T> Drop for Worker<T> {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Stop {
    pub fn is_requested(&self) -> bool {
        self.is_requested.load(Ordering::Acquire)
    }

    /// Sleeps for a time, and says whether to go on.
    pub fn sleep(&self, time: Duration) -> bool {
        wait(&mut [PollFd::new(self, PollFlags::IN)], time);
        !self.is_requested()
    }

    /// Sleeps until there is something to read, and says whether to go on.
    pub fn await_input(&self, from: impl AsFd) -> bool {
        let mut fds = [PollFd::new(self, PollFlags::IN), PollFd::new(&from, PollFlags::IN)];
        _ = rustix::io::retry_on_intr(|| rustix::event::poll(&mut fds, None));
        !self.is_requested()
    }
}

impl AsFd for Stop {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }
}

fn spawn<T: Send + 'static>(name: &str, work: impl FnOnce() -> T + Send + 'static) -> io::Result<JoinHandle<T>> {
    without_signals(|| thread::Builder::new().name(name.into()).spawn(work))
}

/// Runs `work` with all signals blocked, which any thread that it starts inherits.
pub fn without_signals<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: a signal set is plain bits, and both calls get pointers to whole sets.
    let before = unsafe {
        let (mut all, mut before) = (mem::zeroed(), mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        before
    };
    let outcome = work();
    // SAFETY: as above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut()) };
    outcome
}

/// Sleeps until a descriptor is ready or the time is up, and says which are ready. A signal ends it early.
pub fn wait(fds: &mut [PollFd], limit: Duration) -> Vec<bool> {
    _ = rustix::event::poll(fds, Timespec::try_from(limit).ok().as_ref());
    fds.iter().map(|fd| !fd.revents().is_empty()).collect()
}

/// A descriptor that is readable from when it is rung until it is quieted.
pub struct Bell(OwnedFd);

impl Bell {
    pub fn new() -> io::Result<Self> {
        Ok(Self(rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?))
    }

    pub fn ring(&self) {
        _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }

    fn quiet(&self) {
        _ = rustix::io::read(&self.0, &mut [0; 8]);
    }
}

impl AsFd for Bell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Letters from other threads. Finding it empty costs one load; its bell wakes a sleeper.
pub struct Mailbox<T> {
    letters: Mutex<Vec<T>>,
    flag: AtomicBool,
    pub bell: Bell,
}

impl<T> Mailbox<T> {
    pub fn new() -> io::Result<Self> {
        Ok(Self { letters: Mutex::default(), flag: AtomicBool::new(false), bell: Bell::new()? })
    }

    pub fn post(&self, letter: T) {
        let mut letters = locked(&self.letters);
        letters.push(letter);
        self.flag.store(true, Ordering::Relaxed);
        self.bell.ring();
    }

    #[inline]
    pub fn has_mail(&self) -> bool {
        self.flag.load(Ordering::Relaxed)
    }

    pub fn collect(&self) -> Vec<T> {
        let mut letters = locked(&self.letters);
        self.flag.store(false, Ordering::Relaxed);
        self.bell.quiet();
        mem::take(&mut letters)
    }
}

/// Runs blocking errands on a few threads, which last only while there is work.
#[derive(Default)]
pub struct Errands(Arc<Mutex<Queue>>);

#[derive(Default)]
struct Queue {
    waiting: VecDeque<Box<dyn FnOnce() + Send>>,
    threads: usize,
}

impl Errands {
    const THREADS: usize = 16;

    pub fn run(&self, errand: impl FnOnce() + Send + 'static) -> io::Result<()> {
        let mut queue = locked(&self.0);
        if queue.threads < Self::THREADS {
            let shared = self.0.clone();
            match spawn("ferry-errand", move || Self::work(&shared)) {
                Ok(_) => queue.threads += 1,
                Err(error) if queue.threads == 0 => return Err(error),
                Err(_) => {}
            }
        }
        queue.waiting.push_back(Box::new(errand));
        Ok(())
    }

    pub fn are_running(&self) -> bool {
        locked(&self.0).threads > 0
    }

    fn work(shared: &Mutex<Queue>) {
        loop {
            let mut queue = locked(shared);
            let Some(errand) = queue.waiting.pop_front() else { return queue.threads -= 1 };
            drop(queue);
            errand();
        }
    }
}
