//! Descriptors that a thread can sleep on: eventfd, timerfd and epoll.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{io, mem};

use rustix::event::{EventfdFlags, PollFd, epoll};
use rustix::time::{self, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};

use crate::locked;

/// Sleeps until a descriptor is ready or the time is up, and says which are ready. A signal ends it early.
pub fn poll(fds: &mut [PollFd], limit: Duration) -> Vec<bool> {
    _ = rustix::event::poll(fds, Timespec::try_from(limit).ok().as_ref());
    fds.iter().map(|fd| !fd.revents().is_empty()).collect()
}

/// A descriptor that is readable while any of those added to it is.
pub struct EventSet(OwnedFd);

impl EventSet {
    pub fn new() -> io::Result<Self> {
        Ok(Self(epoll::create(epoll::CreateFlags::CLOEXEC)?))
    }

    /// Does nothing for one that is there already.
    pub fn add(&self, fd: BorrowedFd) {
        _ = epoll::add(&self.0, fd, epoll::EventData::new_u64(0), epoll::EventFlags::IN);
    }
}

impl AsFd for EventSet {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// A descriptor that is readable from when it is set until it is cleared.
pub struct EventFd(OwnedFd);

impl EventFd {
    pub fn new() -> io::Result<Self> {
        Ok(Self(rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?))
    }

    pub fn set(&self) {
        _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }

    pub fn clear(&self) {
        _ = rustix::io::read(&self.0, &mut [0; 8]);
    }
}

impl AsFd for EventFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Events from other threads. Finding it empty costs one load; as a descriptor it is readable while it holds any.
pub struct EventQueue<T> {
    events: Mutex<Vec<T>>,
    has_events: AtomicBool,
    ready: EventFd,
}

impl<T> EventQueue<T> {
    pub fn new() -> io::Result<Self> {
        Ok(Self { events: Mutex::default(), has_events: AtomicBool::new(false), ready: EventFd::new()? })
    }

    pub fn post(&self, event: T) {
        let mut events = locked(&self.events);
        events.push(event);
        self.has_events.store(true, Ordering::Relaxed);
        self.ready.set();
    }

    pub fn has_events(&self) -> bool {
        self.has_events.load(Ordering::Relaxed)
    }

    pub fn drain(&self) -> Vec<T> {
        let mut events = locked(&self.events);
        self.has_events.store(false, Ordering::Relaxed);
        self.ready.clear();
        mem::take(&mut events)
    }
}

impl<T> AsFd for EventQueue<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.ready.as_fd()
    }
}

/// A descriptor that is readable from when its time is up until that is taken, or it is armed again.
pub struct Timer(pub OwnedFd);

impl Timer {
    pub fn new() -> io::Result<Self> {
        Ok(Self(time::timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK)?))
    }

    /// Makes the timer expire once, after `delay`, and says whether it could. A delay of zero disarms it.
    pub fn arm(&self, delay: Duration) -> bool {
        let Ok(it_value) = delay.try_into() else { return false };
        let setting = Itimerspec { it_interval: Timespec::default(), it_value };
        time::timerfd_settime(&self.0, TimerfdTimerFlags::empty(), &setting).is_ok()
    }

    /// Says whether the timer has expired since it was last armed or asked.
    pub fn take_expiry(&self) -> bool {
        rustix::io::read(&self.0, &mut [0; 8]).is_ok()
    }
}
