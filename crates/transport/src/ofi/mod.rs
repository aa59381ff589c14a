//! Frames over libfabric, which is loaded at run time: InfiniBand, EFA, Slingshot and whatever else it drives.
//!
//! Frames travel in packets. What is too large for that is registered, for peers to read or write in place.

mod channel;
mod copies;
mod endpoint;
mod object;
mod provider;
mod slots;
mod sys;
#[cfg(test)]
mod tests;

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ferry_system::{BlockingPool, EventQueue, Timer, without_signals};
use rustc_hash::FxHashMap;

use self::channel::{FabricAddress, OfiChannel, OutgoingFrame, PacketHeader, Token};
use self::endpoint::{Endpoint, OfiCompletion, RegisteredMemory};
use self::provider::Provider;
pub use self::provider::ProviderFilter;
use self::slots::PostedOp;
use crate::{
    Contact, Directory, Header, MemoryRegion, Name, Network, Peer, Receiver, RemoteAccess, RemoteCopy, RemoteKey,
};

/// The smallest packet that is worth having.
const LEAST_PACKET: usize = 8 << 10;
/// A payload this large is sent from where it lies, unless it would have to be registered for that.
const ZERO_COPY_MIN: usize = 16 << 10;
/// Room in a packet for its header, a frame's prefix, and a short frame before that one.
const HEADROOM: usize = 256;

/// Whether this host has an adapter that makes loading libfabric worth its time.
pub fn has_adapter() -> bool {
    let is_used = |class| std::fs::read_dir(format!("/sys/class/{class}")).is_ok_and(|mut list| list.next().is_some());
    ["infiniband", "cxi"].into_iter().any(is_used)
}

/// Reaches the ranks of this job only.
pub struct Ofi {
    /// Before the endpoint, since their regions must be closed first.
    channels: OfiChannels,
    registered: FxHashMap<MemoryRegion, RegisteredMemory>,
    registrations: u64,
    endpoint: Endpoint,
    address: String,
    token: Token,
    more_follows: bool,
    rendezvous_threshold: usize,
    timer: Timer,
    /// When the present spell without traffic was first noticed.
    idle_since: Option<Instant>,
    closing_since: Option<Instant>,
    timeout: Duration,
}

impl Ofi {
    /// `timeout` bounds how long [`Network::announce_exit`] waits for peers to acknowledge the close frame.
    pub fn open(directory: Arc<Directory>, choice: &ProviderFilter, timeout: Duration) -> io::Result<Self> {
        let endpoint = without_signals(|| Endpoint::open(Provider::find(choice)?))?;
        let (provider, name) = (endpoint.provider.name(), hex::encode(endpoint.name()?));
        if endpoint.max_packet < LEAST_PACKET {
            return Err(failure!("the {provider} provider cannot carry a packet of {LEAST_PACKET} bytes"));
        }
        let (found, pool) = (Arc::new(EventQueue::new()?), BlockingPool::default());
        Ok(Self {
            address: format!("{provider}/{name}/{}", crate::tcp::this_host()),
            token: PacketHeader::token_for(directory.key(directory.me().rank)),
            channels: OfiChannels { all: FxHashMap::default(), busy: Vec::new(), directory, pool, found },
            registered: FxHashMap::default(),
            // RxM cuts a long packet into pieces of 16 KiB, and copies each.
            rendezvous_threshold: if provider.ends_with("ofi_rxm") { 64 << 10 } else { 512 << 10 },
            registrations: 0,
            more_follows: false,
            timer: Timer::new()?,
            idle_since: None,
            closing_since: None,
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
        self.take(to, OutgoingFrame { header, len, fill, zero_copy: &[] })
    }

    unsafe fn send_zero_copy(&mut self, to: Peer, header: Header, payload: &[u8]) -> bool {
        if payload.len() < ZERO_COPY_MIN || !self.endpoint.provider.gathers() {
            return self.send(to, header, payload);
        }
        self.take(to, OutgoingFrame { header, len: 0, fill: &mut |_| {}, zero_copy: payload })
    }

    fn zero_copy_pending(&self, to: Peer) -> bool {
        self.channels.all.get(&to).is_some_and(OfiChannel::zero_copy_pending)
    }

    fn expect_more(&mut self) {
        self.more_follows = true;
    }

    fn remote_access(&mut self) -> Option<&mut dyn RemoteAccess> {
        Some(self)
    }

    fn poll(&mut self, receiver: &mut dyn Receiver) -> bool {
        let mut moved = self.channels.found.has_events() && self.resolve();
        match self.endpoint.poll(|event| self.channels.dispatch(event, self.token, receiver)) {
            Ok(any) => moved |= any,
            Err(why) => self.channels.fail_all(&why),
        }
        let OfiChannels { all, busy, .. } = &mut self.channels;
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

    /// EFA has no wait objects, and other providers need polls to connect, so a sleep always ends on a timer.
    fn before_sleep(&mut self) -> Option<BorrowedFd<'_>> {
        // A fraction of the idle time so far adds little to the wait.
        let idle = self.idle_since.get_or_insert_with(Instant::now).elapsed();
        let backoff = (idle / 8).clamp(Duration::from_micros(10), Duration::from_millis(1));
        self.timer.arm(backoff).then(|| self.timer.0.as_fd())
    }

    fn announce_exit(&mut self) -> bool {
        if self.has_unsent() {
            return false;
        }
        let waited = self.closing_since.get_or_insert_with(Instant::now).elapsed();
        let (mut acked, mut sending) = (true, false);
        for (&peer, channel) in &mut self.channels.all {
            acked &= channel.announce_exit(&mut self.endpoint);
            sending |= channel.is_sending();
            list(&mut self.channels.busy, peer, channel);
        }
        // The last acks get only a moment, since their peers may be gone and the provider may try for ever.
        let done = waited > self.timeout || (acked && (!sending || waited > self.timeout / 300));
        self.closing_since = self.closing_since.filter(|_| !done);
        done
    }
}

impl RemoteAccess for Ofi {
    fn rendezvous_threshold(&self) -> usize {
        self.rendezvous_threshold
    }

    unsafe fn register(&mut self, memory: NonNull<[u8]>, is_writable: bool) -> Option<(MemoryRegion, RemoteKey)> {
        let access = if is_writable { sys::REMOTE_READ | sys::REMOTE_WRITE } else { sys::REMOTE_READ };
        let region = self.endpoint.register(memory, access).ok()?;
        self.registrations += 1;
        let (id, rkey) = (MemoryRegion(self.registrations), region.rkey);
        self.registered.insert(id, region);
        Some((id, rkey))
    }

    fn deregister(&mut self, id: MemoryRegion) {
        self.registered.remove(&id);
    }

    unsafe fn copy(&mut self, copy: RemoteCopy) {
        self.channels.with(copy.peer, |channel| channel.copy(&mut self.endpoint, copy));
    }
}

impl Ofi {
    fn take(&mut self, to: Peer, outgoing: OutgoingFrame) -> bool {
        let more_follows = std::mem::take(&mut self.more_follows);
        self.channels.with(to, |channel| channel.push(&mut self.endpoint, outgoing, more_follows))
    }

    /// Inserts the addresses that have been looked up into the address vector.
    #[cold]
    fn resolve(&mut self) -> bool {
        let (me, own) = (self.channels.directory.me().rank, self.endpoint.provider.name());
        let mut locate = |peer, Contact { key, address }, channel: &mut OfiChannel| {
            let damaged = || failure!("{address:?} is not a libfabric address");
            let [provider, name, host] = address.splitn(3, '/').collect::<Vec<_>>()[..] else { return Err(damaged()) };
            channel.host = format!("host {host}");
            if provider != own {
                return Err(failure!("it uses the {provider} provider and this host uses {own}; set FI_PROVIDER"));
            }
            let address = self.endpoint.resolve(hex::decode(name).map_err(|_| damaged())?)?;
            Ok(FabricAddress { peer, address, token: PacketHeader::token_for(key), me })
        };
        for (peer, contact) in self.channels.found.drain() {
            self.channels.with(peer, |channel| {
                let target = contact.and_then(|contact| locate(peer, contact, channel));
                channel.target = channel.record_failure(target);
            });
        }
        true
    }
}

struct OfiChannels {
    all: FxHashMap<Peer, OfiChannel>,
    /// The peers whose channels have work for a poll.
    busy: Vec<Peer>,
    directory: Arc<Directory>,
    pool: BlockingPool,
    found: Arc<EventQueue<(Peer, io::Result<Contact>)>>,
}

impl OfiChannels {
    /// Acts on a peer's channel. The first use starts to look the peer up.
    fn with<T>(&mut self, peer: Peer, act: impl FnOnce(&mut OfiChannel) -> T) -> T {
        let channel = self.all.entry(peer).or_insert_with(|| {
            let (directory, found) = (self.directory.clone(), self.found.clone());
            let started = self.pool.run(move || found.post((peer, directory.contact(peer))));
            let mut channel = OfiChannel::default();
            channel.host = "its host".into();
            channel.record_failure(started.map_err(|error| failure!("cannot start a thread: {error}")));
            channel
        });
        let outcome = act(channel);
        list(&mut self.busy, peer, channel);
        outcome
    }

    fn dispatch(&mut self, event: OfiCompletion, token: Token, receiver: &mut dyn Receiver) {
        match event {
            OfiCompletion::Packet(packet) => {
                if let Some((head, frames)) = PacketHeader::open(packet, token)
                    && let Some(from) = self.directory.peer(Name { rank: head.rank as u32, ..self.directory.me() })
                {
                    self.with(from, |channel| channel.receive(from, head, frames, receiver));
                }
            }
            OfiCompletion::Ended(peer, operation, outcome) => self.with(peer, |channel| {
                match operation {
                    PostedOp::Send(was_zero_copy) => {
                        channel.sends -= 1;
                        channel.zero_copies -= usize::from(was_zero_copy);
                    }
                    PostedOp::Copy(number, _) => channel.copies.end_piece(number),
                }
                channel.record_failure(outcome);
            }),
        }
    }

    /// The provider itself has failed, so no piece of a copy will ever end.
    fn fail_all(&mut self, why: &io::Error) {
        for (&peer, channel) in &mut self.all {
            channel.copies.abandon();
            channel.record_failure::<()>(Err(failure!("{why}")));
            list(&mut self.busy, peer, channel);
        }
    }
}

fn list(busy: &mut Vec<Peer>, peer: Peer, channel: &mut OfiChannel) {
    if !channel.listed && channel.needs_service() {
        channel.listed = true;
        busy.push(peer);
    }
}
