//! Frames over libfabric, which is loaded at run time: InfiniBand, EFA, Slingshot and whatever else it drives.
//!
//! A small frame is one packet. A large one is read by its receiver straight from the sender's memory.

mod channel;
mod endpoint;
mod provider;
mod sys;

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use rustix::time::{self, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};

use self::channel::{Channel, Envelope, INLINE, Payload, Route};
use self::endpoint::{Endpoint, Event, PACKET};
pub use self::provider::Choice;
use self::provider::Provider;
use crate::background::{self, Errands, Mailbox};
use crate::{Contact, Directory, Header, Name, Network, Peer, Receiver, wire};

const MAX_PAYLOAD: usize = 4 << 20;

/// Whether this host has an adapter that makes loading libfabric worth its time.
pub fn has_adapter() -> bool {
    let is_used = |class| std::fs::read_dir(format!("/sys/class/{class}")).is_ok_and(|mut list| list.next().is_some());
    ["infiniband", "cxi"].into_iter().any(is_used)
}

/// Reaches the ranks of this job only.
pub struct Ofi {
    /// Before the endpoint, since its regions must be closed first.
    channels: Channels,
    endpoint: Endpoint,
    address: String,
    token: u64,
    /// Where a small frame is put together.
    frame: Box<[u8]>,
    timer: OwnedFd,
    /// When the present spell without traffic was first noticed.
    idle_since: Option<Instant>,
    leaving_since: Option<Instant>,
    timeout: Duration,
}

impl Ofi {
    /// `timeout` bounds how long leaving waits for peers to confirm its farewell.
    pub fn open(directory: Arc<Directory>, choice: &Choice, timeout: Duration) -> Result<Self, String> {
        let endpoint = background::without_signals(|| Endpoint::open(Provider::find(choice)?))?;
        let (provider, name) = (endpoint.provider.name(), hex::encode(endpoint.name()?));
        if endpoint.provider.max_message() < PACKET {
            return Err(format!("the {provider} provider cannot carry a packet of {PACKET} bytes"));
        }
        let found = Arc::new(Mailbox::new().map_err(|error| error.to_string())?);
        let timer = time::timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC);
        Ok(Self {
            address: format!("{provider}/{name}/{}", crate::tcp::this_host()),
            token: Envelope::token_for(directory.key(directory.me().rank)),
            channels: Channels {
                all: FxHashMap::default(),
                busy: Vec::new(),
                directory,
                errands: Errands::default(),
                found,
            },
            frame: vec![0; wire::PREFIX + INLINE].into(),
            timer: timer.map_err(|error| error.to_string())?,
            idle_since: None,
            leaving_since: None,
            endpoint,
            timeout,
        })
    }
}

impl Network for Ofi {
    fn address(&self) -> String {
        self.address.clone()
    }

    fn max_payload(&self) -> usize {
        MAX_PAYLOAD.min(self.endpoint.provider.max_message())
    }

    fn send_with(&mut self, to: Peer, header: Header, len: usize, fill: &mut dyn FnMut(&mut [u8])) -> bool {
        self.channels.with_room(to, len, |channel| {
            if len <= INLINE {
                let frame = &mut self.frame[..wire::PREFIX + len];
                frame[..wire::PREFIX].copy_from_slice(&wire::encode(header, len));
                fill(&mut frame[wire::PREFIX..]);
                channel.push(&mut self.endpoint, to, frame);
            } else {
                let mut copy = vec![0; len];
                fill(&mut copy);
                channel.push_loan(&mut self.endpoint, to, header, Payload::Owned(copy));
            }
        })
    }

    unsafe fn lend(&mut self, to: Peer, header: Header, payload: &[u8]) -> bool {
        if payload.len() <= INLINE {
            return self.send(to, header, payload);
        }
        let lend = |channel: &mut Channel| channel.push_loan(&mut self.endpoint, to, header, Payload::Lent(payload));
        self.channels.with_room(to, payload.len(), lend)
    }

    fn borrows(&self, to: Peer) -> bool {
        self.channels.all.get(&to).is_some_and(Channel::borrows)
    }

    fn poll(&mut self, receiver: &mut dyn Receiver) -> bool {
        let mut moved = self.channels.found.has_mail() && self.resolve();
        match self.endpoint.poll(|event| self.channels.dispatch(event, self.token, receiver)) {
            Ok(any) => moved |= any,
            Err(why) => self.channels.fail_all(&why),
        }
        let Channels { all, busy, .. } = &mut self.channels;
        busy.retain(|&peer| {
            all.get_mut(&peer).is_some_and(|channel| {
                moved |= channel.service(&mut self.endpoint, peer, receiver);
                channel.listed = channel.needs_service();
                channel.listed
            })
        });
        self.idle_since = self.idle_since.filter(|_| !moved);
        moved
    }

    fn has_unsent(&self) -> bool {
        self.channels.busy.iter().any(|peer| self.channels.all[peer].has_unsent())
    }

    /// EFA has no wait objects, and other providers need polls to connect, so a sleep is a timed nap.
    fn before_sleep(&mut self) -> Option<BorrowedFd<'_>> {
        let nap = Itimerspec { it_interval: Timespec::default(), it_value: self.nap().try_into().ok()? };
        time::timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &nap).ok()?;
        Some(self.timer.as_fd())
    }

    fn leave(&mut self) -> bool {
        if self.has_unsent() {
            return false;
        }
        let waited = self.leaving_since.get_or_insert_with(Instant::now).elapsed();
        let (mut confirmed, mut sending) = (true, false);
        for (&peer, channel) in &mut self.channels.all {
            confirmed &= channel.leave(&mut self.endpoint, peer);
            sending |= channel.is_sending();
            list(&mut self.channels.busy, peer, channel);
        }
        // The last receipts get only a moment, since their peers may be gone and the provider may try for ever.
        let done = waited > self.timeout || (confirmed && (!sending || waited > self.timeout / 300));
        self.leaving_since = self.leaving_since.filter(|_| !done);
        done
    }
}

impl Ofi {
    /// Enters the addresses that have been looked up.
    #[cold]
    fn resolve(&mut self) -> bool {
        for (peer, contact) in self.channels.found.collect() {
            let me = self.channels.directory.me().rank;
            self.channels.with(peer, |channel| {
                let route = contact.and_then(|Contact { key, address }| {
                    let damaged = || format!("{address:?} is not a libfabric address");
                    let [provider, name, host] = address.splitn(3, '/').collect::<Vec<_>>()[..] else {
                        return Err(damaged());
                    };
                    channel.host = format!("host {host}");
                    let own = self.endpoint.provider.name();
                    if provider != own {
                        return Err(format!(
                            "it uses the {provider} provider and this host uses {own}; set FI_PROVIDER"
                        ));
                    }
                    let address = self.endpoint.resolve(hex::decode(name).map_err(|_| damaged())?)?;
                    Ok(Route { address, token: Envelope::token_for(key), me })
                });
                channel.route = channel.attempt(route);
            });
        }
        true
    }

    /// The longer the silence, the longer the nap, so that it adds little to the wait.
    fn nap(&mut self) -> Duration {
        let idle = self.idle_since.get_or_insert_with(Instant::now).elapsed();
        (idle / 8).clamp(Duration::from_micros(10), Duration::from_millis(1))
    }
}

struct Channels {
    all: FxHashMap<Peer, Channel>,
    /// Those that need service.
    busy: Vec<Peer>,
    directory: Arc<Directory>,
    errands: Errands,
    found: Arc<Mailbox<(Peer, Result<Contact, String>)>>,
}

impl Channels {
    /// Acts on a peer's channel. The first use starts to look the peer up.
    fn with<T>(&mut self, peer: Peer, act: impl FnOnce(&mut Channel) -> T) -> T {
        let channel = self.all.entry(peer).or_insert_with(|| {
            let (directory, found) = (self.directory.clone(), self.found.clone());
            let started = self.errands.run(move || found.post((peer, directory.contact(peer))));
            let mut channel = Channel::default();
            channel.host = "its host".into();
            channel.attempt(started.map_err(|error| format!("cannot start a thread: {error}")));
            channel
        });
        let outcome = act(channel);
        list(&mut self.busy, peer, channel);
        outcome
    }

    fn with_room(&mut self, peer: Peer, len: usize, push: impl FnOnce(&mut Channel)) -> bool {
        self.with(peer, |channel| channel.has_room(len).then(|| push(channel)).is_some())
    }

    fn dispatch(&mut self, event: Event, token: u64, receiver: &mut dyn Receiver) {
        match event {
            Event::Packet(packet) => {
                // A packet without the token is a stranger's, and nothing else in it is read.
                if let Some((envelope, frame)) = Envelope::open(packet).filter(|(envelope, _)| envelope.token == token)
                    && let Some(from) = self.directory.peer(Name { rank: envelope.rank as u32, ..self.directory.me() })
                {
                    self.with(from, |channel| channel.receive(from, envelope, frame, receiver));
                }
            }
            Event::Sent(peer, outcome) => self.with(peer, |channel| {
                channel.sends -= 1;
                channel.attempt(outcome);
            }),
            Event::Read(peer, outcome) => self.with(peer, |channel| channel.pulled(outcome)),
        }
    }

    fn fail_all(&mut self, why: &str) {
        for (&peer, channel) in &mut self.all {
            channel.pulled(Err(why.into()));
            list(&mut self.busy, peer, channel);
        }
    }
}

fn list(busy: &mut Vec<Peer>, peer: Peer, channel: &mut Channel) {
    if !channel.listed && channel.needs_service() {
        channel.listed = true;
        busy.push(peer);
    }
}
