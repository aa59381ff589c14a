//! One peer's connection, and the choice between sending a frame now and coalescing it with the next.

use std::net::{Shutdown, TcpStream};
use std::ops::RangeInclusive;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use ferry_system::locked;
use rustix::event::epoll::{self, EventData, EventFlags};

use super::flush_timer::FlushTimer;
use super::recv_buffer::RecvBuffer;
use super::send_queue::SendQueue;
use crate::Peer;

/// Frames that follow each other this closely are a burst. It is about what a write costs.
const BURST_GAP: Duration = Duration::from_micros(3);

/// Once frames are held, and the flush timer is set for them, the clock is read for only one in this many.
const STRIDE: u32 = 8;

/// A frame held this long shows that the user went away to compute.
const LATE: Duration = Duration::from_micros(100);

/// How many frames are sent uncoalesced after a late one: at first, and at most when that keeps happening.
const PENALTY: RangeInclusive<u32> = 64..=1 << 20;

#[derive(Default)]
pub struct TcpConnection {
    pub peer: Peer,
    pub state: ConnectionState,
    pub recv_buffer: RecvBuffer,
    /// Shared with the flush timer.
    send_queue: Arc<Mutex<SendQueue>>,
    /// Whether the send queue held anything when the rank last touched it.
    pub is_unsent: bool,
    /// Whether the kernel's buffer was full at the last write.
    pub is_blocked: bool,
    /// The poll in which it last moved anything.
    pub last_active: u64,
    /// Whether the last frame queued was a close frame.
    pub sent_close: bool,
    coalescer: Coalescer,
    /// What epoll watches it for.
    watched: Option<EventFlags>,
}

/// Decides which frames may wait for those that follow.
#[derive(Default)]
struct Coalescer {
    /// The poll count and the time at which the last frame was queued.
    last_frame: Option<(u64, Instant)>,
    /// How many frames are held.
    held: u32,
    /// Whether the flush timer knows of this connection.
    is_watched: bool,
    /// How many more frames must be sent at once, since holding one has lately delayed it.
    uncoalesced: u32,
    penalty: u32,
}

#[derive(Default)]
pub enum ConnectionState {
    #[default]
    Connecting,
    /// With the peer's host and IP address, for messages.
    Open(Arc<TcpStream>, String),
    Ended,
}

impl TcpConnection {
    pub fn new(peer: Peer) -> Self {
        Self { peer, ..Self::default() }
    }

    pub fn send_queue(&self) -> MutexGuard<'_, SendQueue> {
        locked(&self.send_queue)
    }

    /// Has `push` add a frame, unless the send queue is full, and sends it, unless `more` follows or it
    /// continues a burst.
    pub fn take(&mut self, push: impl FnOnce(&mut SendQueue), more: bool, poll: u64, timer: &mut FlushTimer) -> bool {
        let mut send_queue = locked(&self.send_queue);
        if send_queue.is_full() {
            return false;
        }
        push(&mut send_queue);
        (self.is_unsent, self.sent_close) = (true, false);
        let ConnectionState::Open(stream, _) = &self.state else { return true };
        let may_wait = !send_queue.is_full();
        if self.is_blocked || (more && may_wait) {
            return true;
        }
        if may_wait && send_queue.is_held && !self.coalescer.held.is_multiple_of(STRIDE) {
            self.coalescer.held += 1;
            return true;
        }
        if may_wait
            && let Some(now) = self.coalescer.continues(poll)
            && timer.set(now)
        {
            if !std::mem::replace(&mut self.coalescer.is_watched, true) {
                timer.watch(&self.send_queue, stream);
            }
            (self.coalescer.last_frame, send_queue.is_held) = (Some((poll, now)), true);
            self.coalescer.held += 1;
            return true;
        }
        drop(send_queue);
        self.flush();
        self.coalescer.last_frame = Some((poll, Instant::now()));
        true
    }

    /// Writes what the send queue holds, and says whether any of it went.
    pub fn flush(&mut self) -> bool {
        let ConnectionState::Open(stream, _) = &self.state else { return false };
        let mut send_queue = locked(&self.send_queue);
        let moved = !send_queue.is_empty() && send_queue.flush(stream);
        (self.is_blocked, self.is_unsent) = (!send_queue.is_empty(), !send_queue.is_empty());
        self.coalescer.release();
        moved
    }

    /// Has epoll watch the socket, or stop. A watched socket costs its sender a little on every packet.
    pub fn watch(&mut self, epoll: &OwnedFd, on: bool) -> rustix::io::Result<()> {
        let ConnectionState::Open(stream, _) = &self.state else { return Ok(()) };
        let events = on.then_some(if self.is_blocked { EventFlags::IN | EventFlags::OUT } else { EventFlags::IN });
        let data = EventData::new_u64(self.peer.0.into());
        match (std::mem::replace(&mut self.watched, events), events) {
            (before, after) if before == after => Ok(()),
            (_, None) => epoll::delete(epoll, stream),
            (None, Some(events)) => epoll::add(epoll, stream, data, events),
            (Some(_), Some(events)) => epoll::modify(epoll, stream, data, events),
        }
    }

    /// Gives up an open socket, for a later one to go on with what the send queue holds.
    pub fn detach(&mut self) -> Option<Arc<TcpStream>> {
        let ConnectionState::Open(stream, _) = &self.state else { return None };
        let stream = stream.clone();
        // From here on the flush timer leaves the send queue alone.
        self.send_queue().is_held = false;
        (self.state, self.is_blocked, self.coalescer) = (ConnectionState::Connecting, false, Coalescer::default());
        Some(stream)
    }

    pub fn end(&mut self, epoll: &OwnedFd) {
        _ = self.watch(epoll, false);
        if let ConnectionState::Open(stream, _) = &self.state {
            // A child that the user has forked may hold the descriptor too.
            _ = stream.shutdown(Shutdown::Write);
        }
        // The flush timer must not go on reading a zero-copy payload.
        *self.send_queue() = SendQueue::default();
        *self = Self { state: ConnectionState::Ended, ..Self::new(self.peer) };
    }
}

impl Coalescer {
    /// The present time, if a frame queued now continues a burst and so may be held.
    fn continues(&mut self, poll: u64) -> Option<Instant> {
        let (_, at) = self.last_frame.filter(|&(then, _)| then == poll)?;
        let now = Some(Instant::now()).filter(|&now| now - at < BURST_GAP * self.held.clamp(1, STRIDE))?;
        if self.uncoalesced > 0 {
            self.uncoalesced -= 1;
            return None;
        }
        Some(now)
    }

    /// Call it when the held frames are sent. If they waited too long, coalescing pauses.
    fn release(&mut self) {
        if std::mem::take(&mut self.held) == 0 {
            return;
        }
        if self.last_frame.is_some_and(|(_, at)| at.elapsed() > LATE) {
            self.penalty = (8 * self.penalty).clamp(*PENALTY.start(), *PENALTY.end());
            self.uncoalesced = self.penalty;
        } else {
            self.penalty /= 2;
        }
    }
}
