//! The only place where the library starts threads.

use std::cell::Cell;
use std::collections::VecDeque;
use std::ffi::CStr;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{fs, io, mem, ptr};

use rustix::event::{PollFd, PollFlags};

use crate::event::{EventFd, poll};
use crate::sanitizers;

/// A thread of the library's. It takes none of the user's signals, and is stopped and joined when this is dropped.
pub struct Worker<T = ()> {
    stop: Arc<Stop>,
    thread: Option<JoinHandle<T>>,
}

/// How a [`Worker`] learns that it is to end. As a descriptor it is readable from then on, and the thread is unparked.
pub struct Stop {
    is_requested: AtomicBool,
    event: EventFd,
}

impl<T: Send + 'static> Worker<T> {
    pub fn start(name: &str, work: impl FnOnce(&Stop) -> T + Send + 'static) -> io::Result<Self> {
        let stop = Arc::new(Stop { is_requested: false.into(), event: EventFd::new()? });
        let seen = stop.clone();
        Ok(Self { stop, thread: Some(spawn(name, move || work(&seen))?) })
    }
}

impl<T> Worker<T> {
    pub fn unpark(&self) {
        if let Some(thread) = &self.thread {
            thread.thread().unpark();
        }
    }

    /// Asks the thread to end, without waiting for it.
    pub fn request_stop(&self) {
        self.stop.is_requested.store(true, Ordering::Release);
        self.stop.event.set();
        self.unpark();
    }

    /// Ends the thread, and returns what its work returned.
    pub fn stop(&mut self) -> Option<T> {
        self.request_stop();
        // A thread cannot join itself, and a worker may be the one to drop the last reference to its owner.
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
        poll(&mut [PollFd::new(self, PollFlags::IN)], time);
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
        self.event.as_fd()
    }
}

/// Starts a thread that takes no signals.
pub fn spawn<T: Send + 'static>(name: &str, work: impl FnOnce() -> T + Send + 'static) -> io::Result<JoinHandle<T>> {
    let run = || {
        IS_OWN.set(true);
        sanitizers::enter_library();
        let outcome = work();
        sanitizers::leave_library();
        outcome
    };
    without_signals(|| thread::Builder::new().name(name.into()).spawn(run))
}

thread_local! {
    static IS_OWN: Cell<bool> = const { Cell::new(false) };
}

/// Whether [`spawn`] has started the calling thread.
pub fn is_own_thread() -> bool {
    IS_OWN.get()
}

/// Whether the calling thread is one of the library's, and not the user's.
pub fn is_library_thread() -> bool {
    is_library_task(Path::new("/proc/thread-self"))
}

/// The library's threads are named `ferry-*`. The user's inherit the program's name, which may also start so.
pub fn is_library_task(task: &Path) -> bool {
    let name = |task: &Path| fs::read(task.join("comm")).ok();
    name(task).is_some_and(|it| it.starts_with(b"ferry-") && Some(it) != name(&task.join("../..")))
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
    // SAFETY: `before` is a whole signal set.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut()) };
    outcome
}

/// Runs a call into another library, whose threads are then like this library's own: they take no signals, and bear a name by
/// which the diagnosis of hangs tells them from the user's.
pub fn adopting_threads<T>(work: impl FnOnce() -> T) -> T {
    const NAME: &CStr = c"ferry-driver";
    let threads =
        || Vec::from_iter(fs::read_dir("/proc/self/task").into_iter().flatten().flatten().map(|it| it.path()));
    let (before, own_name) = (threads(), rustix::thread::name());
    // A new thread inherits its creator's name.
    _ = rustix::thread::set_name(NAME);
    let outcome = without_signals(work);
    own_name.iter().for_each(|name| _ = rustix::thread::set_name(name));
    // UCX names its one thread itself.
    let names = threads().into_iter().filter(|thread| !before.contains(thread)).map(|thread| thread.join("comm"));
    names
        .filter(|it| fs::read(it).is_ok_and(|name| name == b"async\n"))
        .for_each(|it| _ = fs::write(it, NAME.to_bytes()));
    outcome
}

/// Runs blocking work on a few threads, which take none of the user's signals and last only while there is work.
#[derive(Default)]
pub struct BlockingPool(Arc<Mutex<PoolQueue>>);

#[derive(Default)]
struct PoolQueue {
    waiting: VecDeque<Box<dyn FnOnce() + Send>>,
    threads: usize,
}

impl BlockingPool {
    const THREADS: usize = 16;

    pub fn run(&self, task: impl FnOnce() + Send + 'static) -> io::Result<()> {
        let mut queue = locked(&self.0);
        if queue.threads < Self::THREADS {
            let shared = self.0.clone();
            match spawn("ferry-blocking", move || Self::work(&shared)) {
                Ok(_) => queue.threads += 1,
                Err(error) if queue.threads == 0 => return Err(error),
                Err(_) => {}
            }
        }
        queue.waiting.push_back(Box::new(task));
        Ok(())
    }

    pub fn is_running(&self) -> bool {
        locked(&self.0).threads > 0
    }

    fn work(shared: &Mutex<PoolQueue>) {
        loop {
            let mut queue = locked(shared);
            let Some(task) = queue.waiting.pop_front() else { return queue.threads -= 1 };
            drop(queue);
            task();
        }
    }
}

/// Locks a mutex and ignores poisoning, since a panic ends the job anyway.
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
