//! The flush timer: sends coalesced frames if the user leaves MPI while they are held.
//!
//! The timer is kept a little ahead of the latest frame. While bursts go on it is only ever postponed, at the cost of a
//! system call now and then, so its thread wakes only once they have stopped.

use std::net::TcpStream;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use ferry_system::{Stop, Timer, Worker, locked, sched};

use super::send_queue::SendQueue;

/// The longest that a frame is held. A virtual machine may take 15 µs to set a timer, so less would slow bursts down.
const LIMIT: Duration = Duration::from_micros(400);

#[derive(Default)]
pub struct FlushTimer {
    /// Created by the first burst. The inner `None` means that this failed.
    shared: Option<Option<Arc<TimedQueues>>>,
    thread: Option<Worker>,
    set_at: Option<Instant>,
}

struct TimedQueues {
    timer: Timer,
    queues: Mutex<Vec<Watched>>,
}

type Watched = (Weak<Mutex<SendQueue>>, Weak<TcpStream>);

impl FlushTimer {
    /// Makes sure that a frame held `now` is sent within the limit, and says whether it could. The caller has locked
    /// the frame's send queue.
    pub fn set(&mut self, now: Instant) -> bool {
        self.set_at.is_some_and(|then| now - then < LIMIT * 7 / 8) || self.rearm(now)
    }

    /// Adds a queue to those that the timer flushes. Call it after [`Self::set`] has succeeded, before the queue is
    /// unlocked.
    pub fn watch(&self, queue: &Arc<Mutex<SendQueue>>, stream: &Arc<TcpStream>) {
        if let Some(Some(shared)) = &self.shared {
            locked(&shared.queues).push((Arc::downgrade(queue), Arc::downgrade(stream)));
            // The timer may have expired while the queue was not yet on the list.
            shared.timer.arm(LIMIT);
        }
    }

    /// Ends the thread until the next burst. No frame is held.
    pub fn suspend(&mut self) {
        (self.thread, self.set_at) = (None, None);
    }

    #[cold]
    fn rearm(&mut self, now: Instant) -> bool {
        let create = || Some(Arc::new(TimedQueues { timer: Timer::new().ok()?, queues: Mutex::default() }));
        let Some(shared) = self.shared.get_or_insert_with(create) else { return false };
        if self.thread.is_none() {
            let shared = shared.clone();
            self.thread = Worker::start("ferry-flush", move |stop| shared.run(stop)).ok();
        }
        self.set_at = (self.thread.is_some() && shared.timer.arm(LIMIT)).then_some(now);
        self.set_at.is_some()
    }
}

impl TimedQueues {
    fn run(&self, stop: &Stop) {
        // The rank may be computing on the only core that this thread can use.
        sched::request_short_slices();
        while stop.await_input(&self.timer.0) {
            // The rank may have postponed the timer since it expired.
            if !self.timer.take_expiry() {
                continue;
            }
            // A copy, since the rank takes the two locks in the other order.
            let queues = locked(&self.queues).clone();
            for (queue, stream) in queues.iter().filter_map(|(queue, stream)| queue.upgrade().zip(stream.upgrade())) {
                let mut queue = locked(&queue);
                if queue.is_held {
                    queue.flush(&stream);
                }
            }
        }
    }
}
