//! One peer's connection, and the choice between sending a frame now and sending it with the next.

use std::net::{Shutdown, TcpStream};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::epoll::{self, EventData, EventFlags};

use super::inbox::Inbox;
use super::outbox::Outbox;
use crate::Peer;

/// Frames that follow each other this closely are a burst. It is about what a write costs.
const BURST_GAP: Duration = Duration::from_micros(3);

pub struct Link {
    pub peer: Peer,
    pub state: State,
    pub inbox: Inbox,
    pub outbox: Outbox,
    /// Whether the kernel's buffer was full at the last write.
    pub jammed: bool,
    /// The poll in which it last moved anything.
    pub last_active: u64,
    /// The poll after which it last took a frame, and when.
    last_frame: Option<(u64, Instant)>,
    /// What epoll watches it for.
    watched: EventFlags,
}

pub enum State {
    Connecting,
    /// With the peer's host and IP address, for messages.
    Open(Arc<TcpStream>, String),
    Ended,
}

impl Link {
    pub fn new(peer: Peer) -> Self {
        let (inbox, outbox, watched) = (Inbox::default(), Outbox::default(), EventFlags::empty());
        Self { peer, state: State::Connecting, inbox, outbox, jammed: false, last_active: 0, last_frame: None, watched }
    }

    /// Sends the frame just taken, unless it continues a burst. `turn` counts polls.
    pub fn flush_or_hold(&mut self, turn: u64) {
        let recent = self.last_frame.filter(|&(then, _)| then == turn).map(|(_, at)| (at, Instant::now()));
        let at = match recent {
            Some((at, now)) if now - at < BURST_GAP && !self.outbox.is_full() => now,
            _ if self.jammed => return,
            _ => {
                self.flush();
                Instant::now()
            }
        };
        self.last_frame = Some((turn, at));
    }

    /// Writes what the outbox holds, and says whether any of it went.
    pub fn flush(&mut self) -> bool {
        let State::Open(stream, _) = &self.state else { return false };
        let moved = !self.outbox.is_empty() && self.outbox.flush(stream);
        self.jammed = !self.outbox.is_empty();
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

    pub fn end(&mut self, epoll: &OwnedFd) {
        _ = self.watch(epoll, false);
        if let State::Open(stream, _) = &self.state {
            // A child that the user has forked may hold the descriptor too.
            _ = stream.shutdown(Shutdown::Write);
        }
        *self = Self { state: State::Ended, ..Self::new(self.peer) };
    }
}
