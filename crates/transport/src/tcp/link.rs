//! One peer's connection, and the choice between sending a frame now and sending it with the next.

use std::net::{Shutdown, TcpStream};
use std::ops::RangeInclusive;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use rustix::event::epoll::{self, EventData, EventFlags};

use super::alarm::Alarm;
use super::inbox::Inbox;
use super::outbox::Outbox;
use crate::Peer;
use crate::directory::locked;

/// Frames that follow each other this closely are a burst. It is about what a write costs.
const BURST_GAP: Duration = Duration::from_micros(3);

/// Once frames are held, and the alarm is set for them, the clock is read for only one in this many.
const STRIDE: u32 = 8;

/// A frame held this long shows that the user went away to compute.
const LATE: Duration = Duration::from_micros(100);

/// How many frames go at once after a late one: at first, and at most when that keeps happening.
const PENALTY: RangeInclusive<u32> = 64..=1 << 20;

pub struct Link {
    pub peer: Peer,
    pub state: State,
    pub inbox: Inbox,
    /// Shared with the alarm.
    outbox: Arc<Mutex<Outbox>>,
    /// Whether the outbox held anything when the rank last touched it.
    pub is_unsent: bool,
    /// Whether the kernel's buffer was full at the last write.
    pub jammed: bool,
    /// The poll in which it last moved anything.
    pub last_active: u64,
    /// Whether the last frame taken was a farewell.
    pub has_left: bool,
    burst: Burst,
    /// What epoll watches it for.
    watched: EventFlags,
}

/// Decides which frames may wait for those that follow.
#[derive(Default)]
struct Burst {
    /// The poll after which the last frame was taken, and when.
    last_frame: Option<(u64, Instant)>,
    /// How many frames are held.
    held: u32,
    /// Whether the alarm knows of the link.
    is_watched: bool,
    /// How many more frames of bursts go at once.
    distrust: u32,
    penalty: u32,
}

pub enum State {
    Connecting,
    /// With the peer's host and IP address, for messages.
    Open(Arc<TcpStream>, String),
    Ended,
}

impl Link {
    pub fn new(peer: Peer) -> Self {
        let (inbox, outbox, watched) = (Inbox::default(), Arc::default(), EventFlags::empty());
        Self {
            peer,
            state: State::Connecting,
            inbox,
            outbox,
            is_unsent: false,
            jammed: false,
            last_active: 0,
            has_left: false,
            burst: Burst::default(),
            watched,
        }
    }

    pub fn outbox(&self) -> MutexGuard<'_, Outbox> {
        locked(&self.outbox)
    }

    /// Has `push` add a frame, unless the outbox is full, and sends it, unless it continues a burst. `turn` counts polls.
    #[inline]
    pub fn take(&mut self, push: impl FnOnce(&mut Outbox), more_follows: bool, turn: u64, alarm: &mut Alarm) -> bool {
        let mut outbox = locked(&self.outbox);
        if outbox.is_full() {
            return false;
        }
        push(&mut outbox);
        (self.is_unsent, self.has_left) = (true, false);
        let State::Open(stream, _) = &self.state else { return true };
        if self.jammed || (more_follows && !outbox.is_full()) {
            return true;
        }
        if outbox.is_held && !outbox.is_full() && !self.burst.held.is_multiple_of(STRIDE) {
            self.burst.held += 1;
            return true;
        }
        if !outbox.is_full()
            && let Some(now) = self.burst.continues(turn)
            && alarm.set(now)
        {
            if !std::mem::replace(&mut self.burst.is_watched, true) {
                alarm.watch(&self.outbox, stream);
            }
            (self.burst.last_frame, outbox.is_held) = (Some((turn, now)), true);
            self.burst.held += 1;
            return true;
        }
        drop(outbox);
        self.flush();
        self.burst.last_frame = Some((turn, Instant::now()));
        true
    }

    /// Writes what the outbox holds, and says whether any of it went.
    pub fn flush(&mut self) -> bool {
        let State::Open(stream, _) = &self.state else { return false };
        let mut outbox = locked(&self.outbox);
        let moved = !outbox.is_empty() && outbox.flush(stream);
        (self.jammed, self.is_unsent) = (!outbox.is_empty(), !outbox.is_empty());
        self.burst.release();
        moved
    }

    /// Has epoll watch the socket, or stop. A watched socket costs its sender a little on every packet.
    pub fn watch(&mut self, epoll: &OwnedFd, on: bool) -> rustix::io::Result<()> {
        let State::Open(stream, _) = &self.state else { return Ok(()) };
        let mut events = EventFlags::empty();
        events.set(EventFlags::IN, on);
        events.set(EventFlags::OUT, on && self.jammed);
        let data = EventData::new_u64(self.peer.0.into());
        match std::mem::replace(&mut self.watched, events) {
            before if before == events => Ok(()),
            before if before.is_empty() => epoll::add(epoll, stream, data, events),
            _ if events.is_empty() => epoll::delete(epoll, stream),
            _ => epoll::modify(epoll, stream, data, events),
        }
    }

    /// Gives up an open connection, for a later one to go on with what the outbox holds.
    pub fn break_off(&mut self) -> Option<Arc<TcpStream>> {
        let State::Open(stream, _) = &self.state else { return None };
        let stream = stream.clone();
        // From here on the alarm leaves the outbox alone.
        self.outbox().is_held = false;
        (self.state, self.jammed, self.burst) = (State::Connecting, false, Burst::default());
        Some(stream)
    }

    pub fn end(&mut self, epoll: &OwnedFd) {
        _ = self.watch(epoll, false);
        if let State::Open(stream, _) = &self.state {
            // A child that the user has forked may hold the descriptor too.
            _ = stream.shutdown(Shutdown::Write);
        }
        // The alarm must not send from memory that was lent.
        *self.outbox() = Outbox::default();
        *self = Self { state: State::Ended, ..Self::new(self.peer) };
    }
}

impl Burst {
    /// The time, if a frame taken now may wait.
    fn continues(&mut self, turn: u64) -> Option<Instant> {
        let (_, at) = self.last_frame.filter(|&(then, _)| then == turn)?;
        let now = Some(Instant::now()).filter(|&now| now - at < BURST_GAP * self.held.clamp(1, STRIDE))?;
        if self.distrust > 0 {
            self.distrust -= 1;
            return None;
        }
        Some(now)
    }

    /// Learns from how long the held frames have waited.
    fn release(&mut self) {
        if std::mem::take(&mut self.held) == 0 {
            return;
        }
        if self.last_frame.is_some_and(|(_, at)| at.elapsed() > LATE) {
            self.penalty = (8 * self.penalty).clamp(*PENALTY.start(), *PENALTY.end());
            self.distrust = self.penalty;
        } else {
            self.penalty /= 2;
        }
    }
}
