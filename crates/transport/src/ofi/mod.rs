//! Frames over libfabric, which is loaded at run time: InfiniBand, EFA, Slingshot and whatever else it drives.
//!
//! Frames travel in packets. What is too large for that is exposed, for peers to read or write in place.

mod channel;
mod copies;
mod endpoint;
mod object;
mod provider;
mod slots;
mod sys;
#[cfg(test)]
mod tests;

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use rustix::time::{self, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};

use self::channel::{Channel, Draft, Envelope, Payload, Route, Token};
use self::endpoint::{Endpoint, Event, Region};
pub use self::provider::Choice;
use self::provider::Provider;
use crate::background::{self, Errands, Mailbox};
use crate::{Contact, Directory, Exposure, Grant, Header, Name, Network, Peer, Receiver, RemoteAccess, RemoteCopy};

/// The smallest packet that is worth having.
const LEAST_PACKET: usize = 8 << 10;
/// A payload this large is sent from where it lies, unless it would have to be registered for that.
const UNCOPIED: usize = 16 << 10;
/// Room in a packet for its envelope, a frame's prefix, and a short frame before that one.
const HEADROOM: usize = 256;

/// Whether this host has an adapter that makes loading libfabric worth its time.
pub fn has_adapter() -> bool {
    let is_used = |class| std::fs::read_dir(format!("/sys/class/{class}")).is_ok_and(|mut list| list.next().is_some());
    ["infiniband", "cxi"].into_iter().any(is_used)
}

/// Reaches the ranks of this job only.
pub struct Ofi {
    /// Before the endpoint, since their regions must be closed first.
    channels: Channels,
    exposed: FxHashMap<Exposure, Region>,
    exposures: u64,
    endpoint: Endpoint,
    address: String,
    token: Token,
    more_follows: bool,
    break_even: usize,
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
        if endpoint.max_packet < LEAST_PACKET {
            return Err(format!("the {provider} provider cannot carry a packet of {LEAST_PACKET} bytes"));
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
            exposed: FxHashMap::default(),
            // RxM cuts a long packet into pieces of 16 KiB, and copies each.
            break_even: if provider.ends_with("ofi_rxm") { 64 << 10 } else { 512 << 10 },
            exposures: 0,
            more_follows: false,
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
        self.endpoint.max_packet - HEADROOM
    }

    fn send_with(&mut self, to: Peer, header: Header, len: usize, fill: &mut dyn FnMut(&mut [u8])) -> bool {
        self.take(to, Draft { header, payload: Payload::Filled(len, fill) })
    }

    unsafe fn lend(&mut self, to: Peer, header: Header, payload: &[u8]) -> bool {
        if payload.len() < UNCOPIED || !self.endpoint.provider.gathers() {
            return self.send(to, header, payload);
        }
        self.take(to, Draft { header, payload: Payload::Lent(payload) })
    }

    fn borrows(&self, to: Peer) -> bool {
        self.channels.all.get(&to).is_some_and(Channel::borrows)
    }

    fn expect_more(&mut self) {
        self.more_follows = true;
    }

    fn remote_access(&mut self) -> Option<&mut dyn RemoteAccess> {
        Some(self)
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

impl RemoteAccess for Ofi {
    fn break_even(&self) -> usize {
        self.break_even
    }

    unsafe fn expose(&mut self, memory: NonNull<[u8]>, is_writable: bool) -> Option<(Exposure, Grant)> {
        let access = if is_writable { sys::REMOTE_READ | sys::REMOTE_WRITE } else { sys::REMOTE_READ };
        let region = self.endpoint.register(memory, access).ok()?;
        self.exposures += 1;
        let (exposure, grant) = (Exposure(self.exposures), region.grant);
        self.exposed.insert(exposure, region);
        Some((exposure, grant))
    }

    fn withdraw(&mut self, exposure: Exposure) {
        self.exposed.remove(&exposure);
    }

    unsafe fn copy(&mut self, copy: RemoteCopy) {
        self.channels.with(copy.peer, |channel| channel.copy(&mut self.endpoint, copy));
    }
}

impl Ofi {
    fn take(&mut self, to: Peer, draft: Draft) -> bool {
        let more_follows = std::mem::take(&mut self.more_follows);
        self.channels.with(to, |channel| {
            let has_room = channel.has_room(draft.payload_len());
            if has_room {
                channel.push(&mut self.endpoint, to, draft, more_follows);
            }
            has_room
        })
    }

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

    fn dispatch(&mut self, event: Event, token: Token, receiver: &mut dyn Receiver) {
        match event {
            Event::Packet(packet) => {
                if let Some((envelope, frames)) = Envelope::open(packet, token)
                    && let Some(from) = self.directory.peer(Name { rank: envelope.rank as u32, ..self.directory.me() })
                {
                    self.with(from, |channel| channel.receive(from, envelope, frames, receiver));
                }
            }
            Event::Sent(peer, had_loan, outcome) => self.with(peer, |channel| {
                (channel.sends, channel.loans) = (channel.sends - 1, channel.loans - usize::from(had_loan));
                channel.attempt(outcome);
            }),
            Event::Copied(peer, number, outcome) => self.with(peer, |channel| {
                channel.copies.end_piece(number);
                channel.attempt(outcome);
            }),
        }
    }

    /// The provider itself has failed, so no piece of a copy will ever end.
    fn fail_all(&mut self, why: &str) {
        for (&peer, channel) in &mut self.all {
            channel.copies.abandon();
            channel.attempt::<()>(Err(why.into()));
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
