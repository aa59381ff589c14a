//! Frames and remote memory over a fabric: InfiniBand, RoCE, EFA, Slingshot or Omni-Path, through libfabric or UCX.
//!
//! Frames travel in packets. What is too long for that is registered, for peers to read or write in place. All of that is
//! here, once; a [`Driver`] only speaks to its library.

mod adapter;
mod channel;
mod channels;
mod checkpoint;
mod delegation;
pub(crate) mod driver;
mod endpoint;
mod inbound;
mod packet;
mod rails;
mod registry;
mod slots;
#[cfg(test)]
mod tests;
mod transfers;

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ferry_system::Timer;
use rustc_hash::FxHashMap;

pub use self::adapter::{Adapter, AdapterChoice, Family};
use self::channel::{Channel, OutgoingFrame};
use self::channels::Channels;
use self::driver::{Access, Driver};
use self::endpoint::Endpoint;
use self::packet::HEADROOM;
use self::registry::Registration;
use crate::{
    Closable, Directory, Gpu, Header, MemoryRegion, Network, Peer, Receiver, RemoteAccess, RemoteKey, Transfer,
};

/// A payload this large is sent from where it lies, unless it would have to be registered for that.
const ZERO_COPY_MIN: usize = 16 << 10;
/// After so long without traffic, a driver has got rid of the packets that were injected.
const INJECTION_TIME: Duration = Duration::from_millis(100);

/// Tells the user of something that makes the job slower.
pub type Warn = Arc<dyn Fn(String) + Send + Sync>;

#[derive(Clone)]
pub struct Settings {
    /// The library to load.
    pub library: String,
    pub adapter: AdapterChoice,
    /// Whether to fail rather than carry the packets over sockets.
    pub needs_adapter: bool,
    /// The only provider of libfabric's to consider. `FI_PROVIDER` narrows the field too.
    pub provider: Option<String>,
    /// The interfaces to prefer where there is no adapter.
    pub interfaces: Vec<String>,
    pub spans_hosts: bool,
    /// Where peers may die, no adapter is given the program's memory, since it cannot be made to let go in time.
    pub peers_may_die: bool,
    /// Whether to give the adapter a GPU's memory, where it takes that.
    pub gpu_direct: bool,
    /// How many ranks the job has.
    pub ranks: usize,
    /// How long [`Network::announce_exit`] waits for peers to acknowledge the close frame, if it cannot tell that they are gone.
    pub timeout: Duration,
    pub warn: Warn,
}

/// Reaches the ranks of this job only.
pub(crate) struct Fabric<D: Driver> {
    /// `None` while it is closed for a checkpoint.
    endpoint: Option<Endpoint<D>>,
    channels: Channels<D>,
    settings: Settings,
    registrations: FxHashMap<MemoryRegion, Arc<Registration<D>>>,
    regions_made: u64,
    /// How many times it has been closed, which is the same on all ranks.
    generation: u32,
    /// Tells whether the process has since been restored.
    process_start: Option<u64>,
    more_follows: bool,
    has_announced_exit: bool,
    timer: Timer,
    /// When the present spell without traffic was first noticed.
    idle_since: Option<Instant>,
    closing_since: Option<Instant>,
}

impl<D: Driver> Fabric<D> {
    pub fn open(directory: Arc<Directory>, settings: Settings) -> io::Result<Box<dyn Network>> {
        let (endpoint, channels, timer) =
            (Some(Endpoint::open(&settings, None)?), Channels::new(directory)?, Timer::new()?);
        let (registrations, regions_made, generation, more_follows, has_announced_exit, idle_since, closing_since) =
            Default::default();
        Ok(Box::new(Self {
            endpoint,
            channels,
            settings,
            registrations,
            regions_made,
            generation,
            process_start: ferry_system::process_start(),
            more_follows,
            has_announced_exit,
            timer,
            idle_since,
            closing_since,
        }))
    }

    fn endpoint(&self) -> &Endpoint<D> {
        self.endpoint.as_ref().expect("nothing uses a closed network")
    }

    fn take(&mut self, to: Peer, frame: OutgoingFrame) -> bool {
        let more_follows = std::mem::take(&mut self.more_follows);
        (self.has_announced_exit, self.idle_since) = (false, None);
        self.channels.with(to, |channel| channel.push(open(&mut self.endpoint), frame, more_follows))
    }

    /// Nobody can tell whose packet such a failure has cost, so it is this rank that is lost.
    #[cold]
    fn report_failures(&mut self, receiver: &mut dyn Receiver) {
        // Once ranks exit, the driver may fail what it was doing for them.
        let is_ending = self.has_announced_exit || self.channels.all.values().any(|it| it.inbound.is_closed);
        for why in self.channels.failures.drain(..).filter(|_| !is_ending) {
            receiver.lost(Peer(self.channels.directory.me().rank), &why.to_string());
        }
    }
}

impl<D: Driver> Network for Fabric<D> {
    fn address(&self) -> String {
        channels::address_of(&self.endpoint().properties)
    }

    fn describe(&self) -> String {
        let properties = &self.endpoint().properties;
        let device = properties.device.as_ref().map_or(String::new(), |device| format!(" on {device}"));
        format!("{}{device}", properties.protocol)
    }

    fn max_payload(&self) -> usize {
        self.endpoint().properties.max_packet - HEADROOM
    }

    fn send_with(&mut self, to: Peer, header: Header, len: usize, fill: &mut dyn FnMut(&mut [u8])) -> bool {
        self.take(to, OutgoingFrame { header, len, fill, tail: &[] })
    }

    unsafe fn send_zero_copy(&mut self, to: Peer, header: Header, payload: &[u8]) -> bool {
        if payload.len() < ZERO_COPY_MIN || !self.endpoint().properties.gathers || self.settings.peers_may_die {
            return self.send(to, header, payload);
        }
        self.take(to, OutgoingFrame { header, len: 0, fill: &mut |_| {}, tail: payload })
    }

    fn zero_copy_pending(&self, to: Peer) -> bool {
        self.channels.all.get(&to).is_some_and(Channel::has_tails)
    }

    fn expect_more(&mut self) {
        self.more_follows = true;
    }

    fn remote_access(&mut self) -> Option<&mut dyn RemoteAccess> {
        let is_offered = self.endpoint().properties.rendezvous_threshold.is_some() && !self.settings.peers_may_die;
        is_offered.then_some(self)
    }

    fn poll(&mut self, receiver: &mut dyn Receiver) -> bool {
        let endpoint = open(&mut self.endpoint);
        let moved = self.channels.poll(endpoint, receiver) | self.channels.service(endpoint, receiver);
        if moved {
            self.idle_since = None;
        } else {
            endpoint.registry.tidy();
        }
        if !self.channels.failures.is_empty() {
            self.report_failures(receiver);
        }
        moved
    }

    fn disconnect(&mut self, peer: Peer) {
        let me = self.channels.directory.me().rank;
        self.channels.all.entry(peer).or_insert_with(|| Channel::new(peer, me)).end(open(&mut self.endpoint));
    }

    fn has_unsent(&self) -> bool {
        self.channels.busy.iter().any(|peer| self.channels.all[peer].has_unsent())
    }

    fn wants_polls(&self) -> bool {
        self.endpoint().has_injected
    }

    /// EFA has no wait objects, and other drivers need polls to connect, so a sleep always ends on a timer.
    fn before_sleep(&mut self) -> Option<BorrowedFd<'_>> {
        let idle = self.idle_since.get_or_insert_with(Instant::now).elapsed();
        open(&mut self.endpoint).has_injected &= idle < INJECTION_TIME;
        // A fraction of the idle time so far adds little to the wait.
        let backoff = (idle / 8).clamp(Duration::from_micros(10), Duration::from_millis(1));
        self.timer.arm(backoff).then(|| self.timer.0.as_fd())
    }

    fn announce_exit(&mut self) -> bool {
        if self.has_unsent() {
            return false;
        }
        let (waited, timeout) = (self.closing_since.get_or_insert_with(Instant::now).elapsed(), self.settings.timeout);
        let (mut acked, mut sending) = (true, false);
        for peer in self.channels.peers() {
            self.channels.with(peer, |channel| {
                acked &= channel.announce_exit(open(&mut self.endpoint));
                sending |= channel.is_sending();
            });
        }
        // The last acks get only a moment, since their peers may be gone and the driver may try for ever.
        let gives_up = waited > timeout && !self.endpoint().properties.reports_lost_peers;
        let done = gives_up || (acked && (!sending || waited > timeout / 300));
        (self.closing_since, self.has_announced_exit) = (self.closing_since.filter(|_| !done), true);
        done
    }

    fn suspend(&mut self) {
        open(&mut self.endpoint).registry.clear();
    }

    fn resume(&mut self) -> io::Result<()> {
        self.has_announced_exit = false;
        Ok(())
    }

    fn closable(&mut self) -> Option<&mut dyn Closable> {
        Some(self)
    }
}

impl<D: Driver> RemoteAccess for Fabric<D> {
    fn rendezvous_threshold(&self) -> usize {
        self.endpoint().properties.rendezvous_threshold.unwrap_or(usize::MAX)
    }

    fn has_atomics(&self) -> bool {
        self.endpoint().properties.has_atomics
    }

    unsafe fn register(&mut self, memory: NonNull<[u8]>, is_writable: bool) -> Option<(MemoryRegion, RemoteKey)> {
        let Endpoint { driver, registry, .. } = open(&mut self.endpoint);
        let registration =
            registry.register(driver, memory, if is_writable { Access::Window } else { Access::Source })?;
        Some(self.keep(registration, memory))
    }

    fn deregister(&mut self, id: MemoryRegion) {
        self.registrations.remove(&id);
    }

    fn is_current(&self, key: &RemoteKey) -> bool {
        key.parts().is_some_and(|(generation, ..)| generation == self.generation)
    }

    unsafe fn start(&mut self, transfer: Transfer) {
        self.channels.with(transfer.peer, |channel| channel.transfer(open(&mut self.endpoint), transfer, None));
    }

    unsafe fn register_on_gpu(&mut self, memory: NonNull<[u8]>, gpu: Gpu) -> Option<(MemoryRegion, RemoteKey)> {
        self.registration_on_gpu(memory, gpu).map(|registration| self.keep(registration, memory))
    }

    unsafe fn start_on_gpu(&mut self, transfer: Transfer, gpu: Gpu) -> bool {
        let registration @ Some(_) = self.registration_on_gpu(transfer.local, gpu) else { return false };
        self.channels.with(transfer.peer, |channel| channel.transfer(open(&mut self.endpoint), transfer, registration));
        true
    }
}

impl<D: Driver> Fabric<D> {
    fn keep(&mut self, registration: Arc<Registration<D>>, memory: NonNull<[u8]>) -> (MemoryRegion, RemoteKey) {
        self.regions_made += 1;
        let (id, key) = (MemoryRegion(self.regions_made), registration.key_for(memory, self.generation));
        self.registrations.insert(id, registration);
        (id, key)
    }

    fn registration_on_gpu(&mut self, memory: NonNull<[u8]>, gpu: Gpu) -> Option<Arc<Registration<D>>> {
        let Endpoint { driver, registry, .. } = open(&mut self.endpoint);
        self.settings.gpu_direct.then(|| registry.create(driver, memory, Access::OnGpu(gpu)).ok())?
    }
}

impl<D: Driver> Drop for Fabric<D> {
    /// UCX wants a key destroyed before its link. Those of unfinished transfers must stay until the driver has closed.
    fn drop(&mut self) {
        self.channels.all.values_mut().for_each(|channel| channel.transfers.forget_key());
    }
}

fn open<D: Driver>(endpoint: &mut Option<Endpoint<D>>) -> &mut Endpoint<D> {
    endpoint.as_mut().expect("nothing uses a closed network")
}
