//! The connection manager: makes exactly one connection to each peer, and notices silent hosts, on other threads.

use std::collections::HashMap;
use std::io;
use std::net::TcpStream;
use std::sync::{Arc, Condvar, Mutex, Weak};
use std::time::Duration;

use ferry_system::{BlockingPool, EventQueue, locked};

use super::listener::{AcceptHandler, Listener};
use super::{Dialer, Settings, TcpAddress, socket};
use crate::{Directory, Name, Peer};

pub enum ConnectionEvent {
    /// With the peer's host and IP address, for messages.
    Connected(Peer, Arc<TcpStream>, String),
    Lost(Peer, String),
}

pub struct ConnectionManager {
    pub events: EventQueue<ConnectionEvent>,
    directory: Arc<Directory>,
    pub settings: Settings,
    /// Runs while a connection is being made.
    pub pool: BlockingPool,
    /// The peers whose connection has been chosen, each with whether its event has been posted.
    claimed: Mutex<HashMap<Peer, bool>>,
    claim_made: Condvar,
    watched: Mutex<Vec<(Peer, Weak<TcpStream>, String)>>,
}

impl ConnectionManager {
    pub fn new(directory: Arc<Directory>, settings: Settings) -> io::Result<Arc<Self>> {
        let (pool, claimed, claim_made, watched) = Default::default();
        Ok(Arc::new(Self { events: EventQueue::new()?, directory, settings, pool, claimed, claim_made, watched }))
    }

    /// Starts to listen for peers.
    pub fn listen(self: &Arc<Self>) -> io::Result<Listener> {
        Listener::open(&self.settings, self.directory.key(self.directory.me().rank), self.clone())
    }

    /// Lets each peer be connected anew.
    pub fn forget_connections(&self) {
        locked(&self.claimed).clear();
    }

    /// Starts to connect to `peer`. The outcome arrives as an event.
    pub fn connect_to(self: &Arc<Self>, peer: Peer) {
        let this = self.clone();
        let lose = move |why: io::Error| ConnectionEvent::Lost(peer, why.to_string());
        let task = move || this.connect(peer).unwrap_or_else(|why| this.conclude(peer, lose(why)));
        if let Err(error) = self.pool.run(task) {
            self.events.post(ConnectionEvent::Lost(peer, format!("cannot start a thread to connect: {error}")));
        }
    }

    /// Whether the rank has collected every connection that has been chosen, so that none misses its close frame.
    pub fn is_drained(&self) -> bool {
        locked(&self.claimed).values().all(|&handed_over| handed_over) && !self.events.has_events()
    }

    /// When both ends connect at once, the one with the lower name decides: it keeps the first to authenticate.
    fn connect(&self, peer: Peer) -> io::Result<()> {
        if locked(&self.claimed).contains_key(&peer) {
            return Ok(());
        }
        let contact = self.directory.contact(peer).map_err(|why| failure!("its address is unknown: {why}"))?;
        let (me, address) = (self.directory.me(), contact.address.parse::<TcpAddress>()?);
        let (timeout, callers) = (self.settings.timeout, self.directory.size());
        let dialer = Dialer { me, key: contact.key, timeout, handshake_timeout: Duration::MAX, callers };
        let (decides, mut chosen) = (me < self.directory.name(peer), false);
        loop {
            let outcome = dialer.dial(&address, || {
                chosen = chosen || (decides && self.claim(peer));
                chosen || !decides
            });
            match outcome {
                Ok(Some(stream)) => {
                    self.claim(peer);
                    self.hand_over(peer, &address.host, stream);
                    return Ok(());
                }
                Err(_) if !chosen && locked(&self.claimed).contains_key(&peer) => return Ok(()),
                Err(why) => return Err(why),
                Ok(None) if chosen => return Err(failure!("host {} declined a connection", address.host)),
                Ok(None) if self.await_claim(peer) => return Ok(()),
                // The peer is stopped in the middle of connecting to us, or gone. Another attempt tells which.
                Ok(None) => {}
            }
        }
    }

    fn claim(&self, peer: Peer) -> bool {
        let mut claimed = locked(&self.claimed);
        let first = !claimed.contains_key(&peer);
        claimed.entry(peer).or_insert(false);
        self.claim_made.notify_all();
        first
    }

    fn await_claim(&self, peer: Peer) -> bool {
        let (claimed, timeout) = (locked(&self.claimed), self.settings.timeout);
        let waited = self.claim_made.wait_timeout_while(claimed, timeout, |claimed| !claimed.contains_key(&peer));
        waited.is_ok_and(|(claimed, _)| claimed.contains_key(&peer))
    }

    fn hand_over(&self, peer: Peer, host: &str, stream: TcpStream) {
        // Only a connection that is already broken can refuse, and its first read will say how.
        _ = socket::tune(&stream, self.settings.timeout);
        let ip = stream.peer_addr().map_or_else(|error| error.to_string(), |it| it.ip().to_canonical().to_string());
        let (stream, place) = (Arc::new(stream), format!("host {host} ({ip})"));
        locked(&self.watched).push((peer, Arc::downgrade(&stream), place.clone()));
        self.conclude(peer, ConnectionEvent::Connected(peer, stream, place));
    }

    fn conclude(&self, peer: Peer, event: ConnectionEvent) {
        self.events.post(event);
        locked(&self.claimed).insert(peer, true);
    }
}

impl AcceptHandler for ConnectionManager {
    fn wants(&self, caller: Name) -> bool {
        self.directory.peer(caller).is_some_and(|peer| self.claim(peer))
    }

    fn on_connection(&self, caller: Name, host: &str, stream: TcpStream) {
        if let Some(peer) = self.directory.peer(caller) {
            self.hand_over(peer, host, stream);
        }
    }

    fn tick(&self) {
        let timeout = self.settings.timeout;
        locked(&self.watched).retain(|(peer, stream, place)| {
            let Some(stream) = stream.upgrade() else { return false };
            let alive = socket::silence(&stream) < timeout;
            if !alive {
                let what = format!("{place} has been silent for {timeout:?}: it is down, or the link is cut");
                self.events.post(ConnectionEvent::Lost(*peer, what));
            }
            alive
        });
    }
}
