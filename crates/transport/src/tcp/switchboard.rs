//! Makes exactly one connection to each peer, and watches over it, off the rank's own thread.

use std::collections::HashMap;
use std::io;
use std::net::TcpStream;
use std::sync::{Arc, Condvar, Mutex, Weak};
use std::time::Duration;

use super::door::{Door, Resident};
use super::{Address, Dialer, Settings, socket};
use crate::background::{Errands, Mailbox};
use crate::directory::locked;
use crate::{Directory, Name, Peer};

pub enum News {
    /// With the peer's host and IP address, for messages.
    Connected(Peer, Arc<TcpStream>, String),
    Lost(Peer, String),
}

pub struct Switchboard {
    pub news: Mailbox<News>,
    directory: Arc<Directory>,
    timeout: Duration,
    errands: Errands,
    /// The peers whose connection is settled, and whether the news of it is posted.
    claimed: Mutex<HashMap<Peer, bool>>,
    claim_made: Condvar,
    watched: Mutex<Vec<(Peer, Weak<TcpStream>, String)>>,
}

impl Switchboard {
    pub fn new(directory: Arc<Directory>, timeout: Duration) -> io::Result<Arc<Self>> {
        let (errands, claimed, claim_made, watched) = Default::default();
        Ok(Arc::new(Self { news: Mailbox::new()?, directory, timeout, errands, claimed, claim_made, watched }))
    }

    /// Starts to listen for peers.
    pub fn open_door(self: &Arc<Self>, settings: &Settings) -> io::Result<Door> {
        Door::open(settings, self.directory.key(self.directory.me().rank), Arc::new(Reception(self.clone())))
    }

    pub fn is_calling(&self) -> bool {
        self.errands.are_running()
    }

    /// Lets each peer be connected anew.
    pub fn forget_connections(&self) {
        locked(&self.claimed).clear();
    }

    /// Starts to connect to `peer`. The outcome arrives as news.
    pub fn call(self: &Arc<Self>, peer: Peer) {
        let this = self.clone();
        let errand = move || this.connect(peer).unwrap_or_else(|why| this.conclude(peer, News::Lost(peer, why)));
        if let Err(error) = self.errands.run(errand) {
            self.news.post(News::Lost(peer, format!("cannot start a thread to connect: {error}")));
        }
    }

    /// Whether the rank has collected every connection that is settled, so that none misses its farewell.
    pub fn is_quiet(&self) -> bool {
        locked(&self.claimed).values().all(|&handed_over| handed_over) && !self.news.has_mail()
    }

    /// When both ends call at once, the one with the lower name decides: it keeps the first connection proved to it.
    fn connect(&self, peer: Peer) -> Result<(), String> {
        if locked(&self.claimed).contains_key(&peer) {
            return Ok(());
        }
        let contact = self.directory.contact(peer).map_err(|why| format!("its address is unknown: {why}"))?;
        let (me, address) = (self.directory.me(), contact.address.parse::<Address>()?);
        let (timeout, callers) = (self.timeout, self.directory.size());
        let dialer = Dialer { me, key: contact.key, timeout, patience: Duration::MAX, callers };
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
                Ok(None) if chosen => return Err(format!("host {} declined a connection", address.host)),
                Ok(None) if self.await_claim(peer) => return Ok(()),
                // The peer is stopped in the middle of its own call, or gone. Calling again tells which.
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
        let waited =
            self.claim_made.wait_timeout_while(locked(&self.claimed), self.timeout, |set| !set.contains_key(&peer));
        waited.is_ok_and(|(claimed, _)| claimed.contains_key(&peer))
    }

    fn hand_over(&self, peer: Peer, host: &str, stream: TcpStream) {
        // Only a connection that is already broken can refuse, and its first read will say how.
        _ = socket::tune(&stream, self.timeout);
        let ip = stream.peer_addr().map_or_else(|error| error.to_string(), |it| it.ip().to_canonical().to_string());
        let (stream, place) = (Arc::new(stream), format!("host {host} ({ip})"));
        locked(&self.watched).push((peer, Arc::downgrade(&stream), place.clone()));
        self.conclude(peer, News::Connected(peer, stream, place));
    }

    fn conclude(&self, peer: Peer, news: News) {
        self.news.post(news);
        locked(&self.claimed).insert(peer, true);
    }
}

/// The switchboard as its door sees it.
struct Reception(Arc<Switchboard>);

impl Resident for Reception {
    fn wants(&self, caller: Name) -> bool {
        self.0.directory.peer(caller).is_some_and(|peer| self.0.claim(peer))
    }

    fn welcome(&self, caller: Name, host: &str, stream: TcpStream) {
        if let Some(peer) = self.0.directory.peer(caller) {
            self.0.hand_over(peer, host, stream);
        }
    }

    fn tick(&self) {
        let timeout = self.0.timeout;
        locked(&self.0.watched).retain(|(peer, stream, place)| {
            let Some(stream) = stream.upgrade() else { return false };
            let alive = socket::silence(&stream) < timeout;
            if !alive {
                let what = format!("{place} has been silent for {timeout:?}: it is down, or the link is cut");
                self.0.news.post(News::Lost(*peer, what));
            }
            alive
        });
    }
}
