//! Frames over TCP, one connection to a peer, made on first use.
//!
//! The few peers heard from lately are *hot*: each poll reads their sockets directly, which is one system call less
//! than asking epoll first. Epoll watches the rest, and all of them while the rank sleeps.

mod address;
mod checkpoint;
mod connection;
mod dial;
mod flush_timer;
mod handshake;
mod listener;
mod manager;
mod recv_buffer;
mod send_queue;
mod socket;
#[cfg(test)]
mod tests;

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use ferry_params::FastPath;
use rustc_hash::FxHashMap;
use rustix::event::{Timespec, epoll};

pub(crate) use self::address::subnet_of;
pub use self::address::{Settings, TcpAddress};
use self::connection::{ConnectionState, TcpConnection};
pub use self::dial::Dialer;
use self::flush_timer::FlushTimer;
pub use self::listener::{AcceptHandler, Listener};
use self::manager::{ConnectionEvent, ConnectionManager};
use self::recv_buffer::StreamEnd;
use self::send_queue::SendQueue;
use crate::{Closable, Directory, Header, Network, Peer, Receiver, wire};

const MAX_PAYLOAD: usize = 1 << 20;

/// A payload this large goes to the kernel from where it lies.
const ZERO_COPY_MIN: usize = 8 << 10;

const HOT_PEERS: usize = 4;

/// A peer stays hot through this many polls without traffic.
const HOT_POLLS: u64 = 1024;

/// While the hot peers are few, epoll is asked about the others once in this many polls.
const COLD_POLLS: u64 = 8;

/// The epoll token of the connection manager's event queue. All others are peers' numbers.
const MANAGER_EVENTS: u64 = u64::MAX;

pub struct Tcp {
    /// `None` while the network is closed.
    listener: Option<Listener>,
    manager: Arc<ConnectionManager>,
    epoll: OwnedFd,
    flush_timer: FlushTimer,
    connections: FxHashMap<Peer, TcpConnection>,
    hot: Vec<Peer>,
    /// The peers with frames in their send queue.
    unsent: Vec<Peer>,
    /// How many connections are open.
    open: usize,
    /// How many polls there have been.
    poll_count: u64,
    more_follows: bool,
}

impl Tcp {
    /// Starts to listen. Peers find this process once its [address](Network::address) is published.
    pub fn open(directory: Arc<Directory>, settings: &Settings) -> io::Result<Self> {
        let manager = ConnectionManager::new(directory, settings.clone())?;
        let listener = Some(manager.listen()?);
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        epoll::add(&epoll, &manager.events, epoll::EventData::new_u64(MANAGER_EVENTS), epoll::EventFlags::IN)?;
        let (flush_timer, connections, hot, unsent, open, poll_count, more_follows) = Default::default();
        Ok(Self { listener, manager, epoll, flush_timer, connections, hot, unsent, open, poll_count, more_follows })
    }
}

impl Network for Tcp {
    fn address(&self) -> String {
        self.listener.as_ref().map(|listener| listener.address().to_string()).unwrap_or_default()
    }

    fn describe(&self) -> String {
        let fastest = self.listener.as_ref().and_then(|listener| listener.address().ips.first());
        fastest.map_or("TCP on loopback".into(), |ip| format!("TCP, at {ip} by preference"))
    }

    fn max_payload(&self) -> usize {
        MAX_PAYLOAD
    }

    fn send_with(&mut self, to: Peer, header: Header, len: usize, fill: &mut dyn FnMut(&mut [u8])) -> bool {
        self.take(to, |send_queue| fill(send_queue.push(header, len)))
    }

    fn send(&mut self, to: Peer, header: Header, payload: &[u8]) -> bool {
        // SAFETY: whatever the kernel leaves is copied before this returns.
        let taken = unsafe { self.send_zero_copy(to, header, payload) };
        if taken && payload.len() >= ZERO_COPY_MIN {
            self.connections.entry(to).and_modify(|connection| connection.send_queue().copy_remainder());
        }
        taken
    }

    unsafe fn send_zero_copy(&mut self, to: Peer, header: Header, payload: &[u8]) -> bool {
        self.take(to, |send_queue| match payload.len() {
            len @ ..ZERO_COPY_MIN => send_queue.push(header, len).copy_from_slice(payload),
            // SAFETY: the caller makes the same promise.
            _ => unsafe { send_queue.push_zero_copy(header, payload) },
        })
    }

    fn expect_more(&mut self) {
        self.more_follows = true;
    }

    fn zero_copy_pending(&self, to: Peer) -> bool {
        self.connections.get(&to).is_some_and(|connection| connection.send_queue().zero_copy_pending())
    }

    fn poll(&mut self, receiver: &mut dyn Receiver) -> bool {
        self.poll_count += 1;
        let mut moved = self.manager.events.has_events() && self.handle_events(receiver);
        if !self.unsent.is_empty() {
            moved |= self.flush();
        }
        let needs_epoll = !(1..HOT_PEERS).contains(&self.hot.len());
        for at in (0..self.hot.len()).rev() {
            moved |= self.read_peer(self.hot[at], receiver);
        }
        if self.open > self.hot.len() && (needs_epoll || self.poll_count.is_multiple_of(COLD_POLLS)) {
            moved |= self.poll_cold(receiver);
        }
        moved
    }

    fn disconnect(&mut self, peer: Peer) {
        self.end(peer);
    }

    fn has_unsent(&self) -> bool {
        !self.unsent.is_empty()
    }

    fn before_sleep(&mut self) -> Option<BorrowedFd<'_>> {
        if self.flush() || self.hot.iter().any(|peer| self.connections[peer].recv_buffer.is_refused) {
            return None;
        }
        for peer in self.hot.drain(..).chain(self.unsent.iter().copied()) {
            watch(self.connections.get_mut(&peer)?, true, &self.epoll, &self.manager);
        }
        Some(self.epoll.as_fd())
    }

    fn announce_exit(&mut self) -> bool {
        let is_due = |it: &&TcpConnection| !it.sent_close && !matches!(it.state, ConnectionState::Ended);
        for peer in self.connections.values().filter(is_due).map(|connection| connection.peer).collect::<Vec<_>>() {
            if self.send(peer, wire::CLOSE, &[]) {
                self.connections.entry(peer).and_modify(|connection| connection.sent_close = true);
            }
        }
        // An exit with unread input resets a connection, and throws away whatever the peer has not acknowledged.
        let is_safe = |connection: &TcpConnection| match &connection.state {
            ConnectionState::Connecting => false,
            ConnectionState::Open(stream, _) => connection.sent_close && socket::unacknowledged(stream) == 0,
            ConnectionState::Ended => true,
        };
        self.unsent.is_empty() && self.manager.is_drained() && self.connections.values().all(is_safe)
    }

    fn suspend(&mut self) {
        self.listener.iter_mut().for_each(Listener::suspend);
        self.flush_timer.suspend();
    }

    fn resume(&mut self) -> io::Result<()> {
        self.listener.iter_mut().try_for_each(Listener::resume)
    }

    fn closable(&mut self) -> Option<&mut dyn Closable> {
        Some(self)
    }
}

impl Tcp {
    /// Has `push` add a frame to the peer's send queue, unless that is full.
    fn take(&mut self, to: Peer, push: impl FnOnce(&mut SendQueue)) -> bool {
        let more_follows = std::mem::take(&mut self.more_follows);
        let connection = self.connections.entry(to).or_insert_with(|| {
            self.manager.connect_to(to);
            TcpConnection::new(to)
        });
        if matches!(connection.state, ConnectionState::Ended) {
            // The core has been told of a loss, or the peer has finalized and wants nothing more.
            push(&mut SendQueue::default());
            return true;
        }
        let listed = connection.is_unsent;
        let taken = connection.take(push, more_follows, self.poll_count, &mut self.flush_timer);
        match (listed, !connection.is_unsent) {
            (false, false) => self.unsent.push(to),
            (true, true) => self.unsent.retain(|&peer| peer != to),
            _ => {}
        }
        taken
    }

    /// Writes what the send queues hold. A cold connection whose socket is full waits until epoll reports room.
    fn flush(&mut self) -> bool {
        let mut moved = false;
        self.unsent.retain(|peer| {
            let Some(connection) = self.connections.get_mut(peer) else { return false };
            let hot = self.hot.contains(peer);
            if (hot || !connection.is_blocked) && connection.flush() {
                (moved, connection.last_active) = (true, self.poll_count);
            }
            watch(connection, !hot, &self.epoll, &self.manager);
            connection.is_unsent
        });
        moved
    }

    fn poll_cold(&mut self, receiver: &mut dyn Receiver) -> bool {
        let mut events = [MaybeUninit::uninit(); 64];
        let Ok((events, _)) = epoll::wait(&self.epoll, &mut events, Some(&Timespec::default())) else { return false };
        let mut moved = false;
        for event in events.iter().filter(|event| event.data.u64() != MANAGER_EVENTS) {
            let peer = Peer(event.data.u64() as u32);
            if let Some(connection) = self.connections.get_mut(&peer).filter(|connection| connection.is_unsent) {
                moved |= connection.flush();
                self.unsent.retain(|&other| other != peer || connection.is_unsent);
            }
            moved |= self.read_peer(peer, receiver);
        }
        moved
    }

    /// Reads from one peer, and decides whether it is hot.
    fn read_peer(&mut self, peer: Peer, receiver: &mut dyn Receiver) -> bool {
        let Some(connection) = self.connections.get_mut(&peer) else { return false };
        let ConnectionState::Open(stream, place) = &connection.state else { return false };
        let moved = match connection.recv_buffer.poll(stream, peer, receiver) {
            Ok(moved) => moved,
            Err(end) => {
                if let StreamEnd::Fault(what) = end {
                    receiver.lost(peer, &format!("the connection to {place} {what}"));
                }
                self.end(peer);
                return true;
            }
        };
        if moved {
            connection.last_active = self.poll_count;
        }
        let was_hot = self.hot.contains(&peer);
        let is_active = self.poll_count - connection.last_active < HOT_POLLS && (was_hot || self.hot.len() < HOT_PEERS);
        // Epoll knows nothing of a refused frame, so only a hot peer has it offered again.
        let hot = (FastPath::HotPeers.is_on() && is_active) || connection.recv_buffer.is_refused;
        if hot && !was_hot {
            self.hot.push(peer);
        } else if !hot {
            self.hot.retain(|&other| other != peer);
            connection.recv_buffer.shrink();
            connection.send_queue().shrink();
        }
        watch(connection, !hot, &self.epoll, &self.manager);
        moved
    }

    #[cold]
    fn handle_events(&mut self, receiver: &mut dyn Receiver) -> bool {
        for event in self.manager.events.drain() {
            match event {
                ConnectionEvent::Connected(peer, stream, place) => {
                    let connection = self.connections.entry(peer).or_insert_with(|| TcpConnection::new(peer));
                    if matches!(connection.state, ConnectionState::Connecting) {
                        connection.state = ConnectionState::Open(stream, place);
                        connection.last_active = self.poll_count;
                        self.open += 1;
                        self.read_peer(peer, receiver);
                    }
                }
                ConnectionEvent::Lost(peer, why) => {
                    self.end(peer);
                    receiver.lost(peer, &why);
                }
            }
        }
        true
    }

    fn end(&mut self, peer: Peer) {
        let connection = self.connections.entry(peer).or_insert_with(|| TcpConnection::new(peer));
        self.open -= usize::from(matches!(connection.state, ConnectionState::Open(..)));
        connection.end(&self.epoll);
        self.hot.retain(|&other| other != peer);
        self.unsent.retain(|&other| other != peer);
    }
}

fn watch(connection: &mut TcpConnection, on: bool, epoll: &OwnedFd, manager: &ConnectionManager) {
    if let Err(error) = connection.watch(epoll, on) {
        let why = format!("epoll cannot watch its connection: {error}");
        manager.events.post(ConnectionEvent::Lost(connection.peer, why));
    }
}
