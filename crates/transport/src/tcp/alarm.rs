//! Sends the frames of a burst if the user goes away while they are held.
//!
//! A timer is kept a little ahead of the latest frame. While bursts go on it is only ever put back, at the cost of a
//! system call now and then, so its thread wakes only once they have stopped.

use std::io;
use std::net::TcpStream;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use rustix::time::{self, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};

use super::outbox::Outbox;
use crate::background::{Stop, Worker};
use crate::directory::locked;

/// The longest that a frame is held. A virtual machine may take 15 µs to set a timer, so less would slow bursts down.
const LIMIT: Duration = Duration::from_micros(400);

#[derive(Default)]
pub struct Alarm {
    /// Made by the first burst. The inner `None` means that it could not be.
    watch: Option<Option<Arc<Watch>>>,
    thread: Option<Worker>,
    set_at: Option<Instant>,
}

struct Watch {
    timer: OwnedFd,
    links: Mutex<Vec<Watched>>,
}

type Watched = (Weak<Mutex<Outbox>>, Weak<TcpStream>);

impl Alarm {
    /// Sees to it that what is held `now`, under its outbox's lock, is sent within the limit. Says whether it could.
    #[inline]
    pub fn set(&mut self, now: Instant) -> bool {
        self.set_at.is_some_and(|then| now - then < LIMIT * 7 / 8) || self.put_back(now)
    }

    /// Call it after [`Self::set`] has succeeded, before the outbox's lock is released.
    pub fn watch(&self, outbox: &Arc<Mutex<Outbox>>, stream: &Arc<TcpStream>) {
        if let Some(Some(watch)) = &self.watch {
            locked(&watch.links).push((Arc::downgrade(outbox), Arc::downgrade(stream)));
            // The timer may have rung while the link was not yet on the list.
            watch.ring_in(LIMIT);
        }
    }

    /// Ends the thread until the next burst. No frame is held.
    pub fn suspend(&mut self) {
        (self.thread, self.set_at) = (None, None);
    }

    #[cold]
    fn put_back(&mut self, now: Instant) -> bool {
        let Some(watch) = self.watch.get_or_insert_with(|| Watch::new().ok()) else { return false };
        if self.thread.is_none() {
            let watch = watch.clone();
            self.thread = Worker::start("ferry-alarm", move |stop| watch.keep(stop)).ok();
        }
        self.set_at = (self.thread.is_some() && watch.ring_in(LIMIT)).then_some(now);
        self.set_at.is_some()
    }
}

impl Watch {
    fn new() -> io::Result<Arc<Self>> {
        let timer = time::timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK)?;
        Ok(Arc::new(Self { timer, links: Mutex::default() }))
    }

    fn ring_in(&self, delay: Duration) -> bool {
        let it_value = Timespec { tv_sec: 0, tv_nsec: delay.subsec_nanos().into() };
        let setting = Itimerspec { it_interval: Timespec::default(), it_value };
        time::timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &setting).is_ok()
    }

    fn keep(&self, stop: &Stop) {
        ask_for_short_slices();
        while stop.await_input(&self.timer) {
            // The rank may have put the timer back since it rang.
            if rustix::io::read(&self.timer, &mut [0; 8]).is_err() {
                continue;
            }
            // A copy, since the rank takes the two locks in the other order.
            let links = locked(&self.links).clone();
            for (outbox, stream) in links.iter().filter_map(|(outbox, stream)| outbox.upgrade().zip(stream.upgrade())) {
                let mut outbox = locked(&outbox);
                if outbox.is_held {
                    outbox.flush(&stream);
                }
            }
        }
    }
}

/// The rank may be computing on the only core that this thread can use. Since Linux 6.12 a thread that asks for
/// shorter time slices goes first when it wakes; earlier versions ignore the request.
fn ask_for_short_slices() {
    // SAFETY: the structure is plain data, which the first call fills and the second reads.
    unsafe {
        let mut attributes: libc::sched_attr = std::mem::zeroed();
        if libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, size_of_val(&attributes), 0) == 0 {
            attributes.sched_runtime = 100_000;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0);
        }
    }
}
