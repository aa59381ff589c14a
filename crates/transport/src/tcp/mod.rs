//! Frames over TCP, one connection to a peer, made on first use.
//!
//! The few peers heard from lately are *hot*: each poll reads their sockets directly, which is one system call less
//! than asking epoll first. Epoll watches the rest, and all of them while the rank sleeps.

mod address;
mod alarm;
mod closing;
mod dial;
mod door;
mod handshake;
mod inbox;
mod link;
mod outbox;
mod socket;
mod switchboard;
#[cfg(test)]
mod tests;

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use rustix::event::{Timespec, epoll};

pub(crate) use self::address::this_host;
pub use self::address::{Address, Settings};
use self::alarm::Alarm;
pub use self::dial::Dialer;
pub use self::door::{Door, Resident};
use self::inbox::End;
use self::link::{Link, State};
use self::outbox::Outbox;
use self::switchboard::{News, Switchboard};
use crate::{Closable, Directory, Header, Network, Peer, Receiver, wire};

const MAX_PAYLOAD: usize = 1 << 20;

/// A payload this large goes to the kernel from where it lies.
const UNCOPIED: usize = 8 << 10;

const HOT_PEERS: usize = 4;

/// A peer stays hot through this many polls without traffic.
const HOT_POLLS: u64 = 1024;

/// While the hot peers are few, epoll is asked about the others once in this many polls.
const COLD_POLLS: u64 = 8;

/// What epoll calls the switchboard's bell.
const BELL: u64 = u64::MAX;

pub struct Tcp {
    /// `None` while the network is closed.
    door: Option<Door>,
    settings: Settings,
    switchboard: Arc<Switchboard>,
    epoll: OwnedFd,
    alarm: Alarm,
    links: FxHashMap<Peer, Link>,
    hot: Vec<Peer>,
    /// The peers with frames in their outbox.
    unsent: Vec<Peer>,
    /// How many links are open.
    open: usize,
    /// How many polls there have been.
    turn: u64,
    more_follows: bool,
}

impl Tcp {
    /// Starts to listen. Peers find this process once its [address](Network::address) is published.
    pub fn open(directory: Arc<Directory>, settings: &Settings) -> io::Result<Self> {
        let switchboard = Switchboard::new(directory, settings.timeout)?;
        let (door, settings) = (Some(switchboard.open_door(settings)?), settings.clone());
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        epoll::add(&epoll, &switchboard.news.bell, epoll::EventData::new_u64(BELL), epoll::EventFlags::IN)?;
        let (alarm, links, hot, unsent) = Default::default();
        Ok(Self {
            door,
            settings,
            switchboard,
            epoll,
            alarm,
            links,
            hot,
            unsent,
            open: 0,
            turn: 0,
            more_follows: false,
        })
    }
}

impl Network for Tcp {
    fn address(&self) -> String {
        self.door.as_ref().map(|door| door.address().to_string()).unwrap_or_default()
    }

    fn max_payload(&self) -> usize {
        MAX_PAYLOAD
    }

    fn send_with(&mut self, to: Peer, header: Header, len: usize, fill: &mut dyn FnMut(&mut [u8])) -> bool {
        self.take(to, |outbox| fill(outbox.push(header, len)))
    }

    fn send(&mut self, to: Peer, header: Header, payload: &[u8]) -> bool {
        // SAFETY: whatever the kernel leaves is copied before this returns.
        let taken = unsafe { self.lend(to, header, payload) };
        if taken && payload.len() >= UNCOPIED {
            self.links.entry(to).and_modify(|link| link.outbox().repay());
        }
        taken
    }

    unsafe fn lend(&mut self, to: Peer, header: Header, payload: &[u8]) -> bool {
        self.take(to, |outbox| match payload.len() {
            len @ ..UNCOPIED => outbox.push(header, len).copy_from_slice(payload),
            // SAFETY: the caller makes the same promise.
            _ => unsafe { outbox.push_loan(header, payload) },
        })
    }

    fn expect_more(&mut self) {
        self.more_follows = true;
    }

    fn borrows(&self, to: Peer) -> bool {
        self.links.get(&to).is_some_and(|link| link.outbox().borrows())
    }

    fn poll(&mut self, receiver: &mut dyn Receiver) -> bool {
        self.turn += 1;
        let mut moved = self.switchboard.news.has_mail() && self.read_news(receiver);
        if !self.unsent.is_empty() {
            moved |= self.flush();
        }
        let crowded = !(1..HOT_PEERS).contains(&self.hot.len());
        for at in (0..self.hot.len()).rev() {
            moved |= self.attend(self.hot[at], receiver);
        }
        if self.open > self.hot.len() && (crowded || self.turn.is_multiple_of(COLD_POLLS)) {
            moved |= self.attend_cold(receiver);
        }
        moved
    }

    fn cut(&mut self, peer: Peer) {
        self.end(peer);
    }

    fn has_unsent(&self) -> bool {
        !self.unsent.is_empty()
    }

    fn before_sleep(&mut self) -> Option<BorrowedFd<'_>> {
        if self.flush() || self.hot.iter().any(|peer| self.links[peer].inbox.is_refused()) {
            return None;
        }
        for peer in self.hot.drain(..).chain(self.unsent.iter().copied()) {
            watch(self.links.get_mut(&peer)?, true, &self.epoll, &self.switchboard);
        }
        Some(self.epoll.as_fd())
    }

    fn leave(&mut self) -> bool {
        let is_due = |link: &&Link| !link.has_left && !matches!(link.state, State::Ended);
        for peer in self.links.values().filter(is_due).map(|link| link.peer).collect::<Vec<_>>() {
            if self.send(peer, wire::FAREWELL, &[]) {
                self.links.entry(peer).and_modify(|link| link.has_left = true);
            }
        }
        // An exit with unread input resets a connection, and throws away whatever the peer has not acknowledged.
        let is_safe = |link: &Link| match &link.state {
            State::Connecting => false,
            State::Open(stream, _) => link.has_left && socket::unacknowledged(stream) == 0,
            State::Ended => true,
        };
        self.unsent.is_empty() && self.switchboard.is_quiet() && self.links.values().all(is_safe)
    }

    fn suspend(&mut self) {
        self.door.iter_mut().for_each(Door::suspend);
        self.alarm.suspend();
    }

    fn resume(&mut self) -> io::Result<()> {
        self.door.iter_mut().try_for_each(Door::resume)
    }

    fn closable(&mut self) -> Option<&mut dyn Closable> {
        Some(self)
    }
}

impl Tcp {
    /// Has `push` add a frame to the peer's outbox, unless that is full.
    #[inline]
    fn take(&mut self, to: Peer, push: impl FnOnce(&mut Outbox)) -> bool {
        let more_follows = std::mem::take(&mut self.more_follows);
        let link = self.links.entry(to).or_insert_with(|| {
            self.switchboard.call(to);
            Link::new(to)
        });
        if matches!(link.state, State::Ended) {
            // The core has been told of a loss, or the peer has finalized and wants nothing more.
            push(&mut Outbox::default());
            return true;
        }
        let listed = link.is_unsent;
        let taken = link.take(push, more_follows, self.turn, &mut self.alarm);
        match (listed, !link.is_unsent) {
            (false, false) => self.unsent.push(to),
            (true, true) => self.unsent.retain(|&peer| peer != to),
            _ => {}
        }
        taken
    }

    /// Writes what was held back. A jammed link that is cold waits for epoll to say that it has room.
    fn flush(&mut self) -> bool {
        let mut moved = false;
        self.unsent.retain(|peer| {
            let Some(link) = self.links.get_mut(peer) else { return false };
            let hot = self.hot.contains(peer);
            if (hot || !link.jammed) && link.flush() {
                (moved, link.last_active) = (true, self.turn);
            }
            watch(link, !hot, &self.epoll, &self.switchboard);
            link.is_unsent
        });
        moved
    }

    fn attend_cold(&mut self, receiver: &mut dyn Receiver) -> bool {
        let mut events = [MaybeUninit::uninit(); 64];
        let Ok((events, _)) = epoll::wait(&self.epoll, &mut events, Some(&Timespec::default())) else { return false };
        let mut moved = false;
        for event in events.iter().filter(|event| event.data.u64() != BELL) {
            let peer = Peer(event.data.u64() as u32);
            if let Some(link) = self.links.get_mut(&peer).filter(|link| link.is_unsent) {
                moved |= link.flush();
                self.unsent.retain(|&other| other != peer || link.is_unsent);
            }
            moved |= self.attend(peer, receiver);
        }
        moved
    }

    /// Reads from one peer, and settles whether it is hot.
    fn attend(&mut self, peer: Peer, receiver: &mut dyn Receiver) -> bool {
        let Some(link) = self.links.get_mut(&peer) else { return false };
        let State::Open(stream, place) = &link.state else { return false };
        let moved = match link.inbox.poll(stream, peer, receiver) {
            Ok(moved) => moved,
            Err(end) => {
                if let End::Fault(what) = end {
                    receiver.lost(peer, &format!("the connection to {place} {what}"));
                }
                self.end(peer);
                return true;
            }
        };
        if moved {
            link.last_active = self.turn;
        }
        let was_hot = self.hot.contains(&peer);
        let lively = self.turn - link.last_active < HOT_POLLS && (was_hot || self.hot.len() < HOT_PEERS);
        // Epoll knows nothing of a refused frame, so only a hot peer has it offered again.
        let hot = lively || link.inbox.is_refused();
        if hot && !was_hot {
            self.hot.push(peer);
        } else if !hot {
            self.hot.retain(|&other| other != peer);
            link.inbox.shrink();
            link.outbox().shrink();
        }
        watch(link, !hot, &self.epoll, &self.switchboard);
        moved
    }

    #[cold]
    fn read_news(&mut self, receiver: &mut dyn Receiver) -> bool {
        for news in self.switchboard.news.collect() {
            match news {
                News::Connected(peer, stream, place) => {
                    let link = self.links.entry(peer).or_insert_with(|| Link::new(peer));
                    if matches!(link.state, State::Connecting) {
                        (link.state, link.last_active) = (State::Open(stream, place), self.turn);
                        self.open += 1;
                        self.attend(peer, receiver);
                    }
                }
                News::Lost(peer, why) => {
                    self.end(peer);
                    receiver.lost(peer, &why);
                }
            }
        }
        true
    }

    fn end(&mut self, peer: Peer) {
        let link = self.links.entry(peer).or_insert_with(|| Link::new(peer));
        self.open -= usize::from(matches!(link.state, State::Open(..)));
        link.end(&self.epoll);
        self.hot.retain(|&other| other != peer);
        self.unsent.retain(|&other| other != peer);
    }
}

#[inline]
fn watch(link: &mut Link, on: bool, epoll: &OwnedFd, switchboard: &Switchboard) {
    if let Err(error) = link.watch(epoll, on) {
        switchboard.news.post(News::Lost(link.peer, format!("epoll cannot watch its connection: {error}")));
    }
}
