//! Picks the transport that reaches a peer.

use std::collections::VecDeque;
use std::os::fd::BorrowedFd;

use ferry_datatype::{Buffer, StoreTuner};
use ferry_params::FastPath;
use ferry_transport::shm::{Shm, Ticket};
use ferry_transport::{Closable, Frame, Header, Network, Peer, Receiver, RemoteAccess};
use rustc_hash::FxHashMap;

use super::frame_counts::{Counting, FrameCounts};
use super::inbox::Inbox;
use super::rdma::Registrations;
use super::sink::FRAGMENT_ALIGNMENT;
use super::staging::LONGEST_EAGER_FROM_GPU;

/// The largest message that is eager on every transport.
pub const SHORT: usize = 4 << 10;
/// The rendezvous threshold: the longest fragmented eager message. A network with RDMA sets its own.
pub const LONGEST_FRAGMENTED: usize = 256 << 10;
/// The highest eager limit that such a network may set. A receiver refuses to keep a longer unexpected message.
pub const LONGEST_ACCEPTED: usize = 1 << 20;
/// Frames that a process may have waiting for itself.
const LOOPBACK_FRAMES: usize = 16;

pub struct Transports {
    pub shm: Option<Shm>,
    pub frame_counts: FrameCounts,
    pub registrations: Registrations,
    pub gpu_ipc: bool,
    pub gpu_ipc_cache: usize,
    /// A longer message is read in place, if it lies in the host's heap.
    pub longest_copied_twice: usize,
    /// For the peers on this host that have been sent long payloads.
    pub store_tuners: FxHashMap<Peer, StoreTuner>,
    /// The job's own, and one for the processes of other jobs.
    networks: [Option<Box<dyn Network>>; 2],
    has_network: bool,
    first_connected: Peer,
    me: Peer,
    loopback: VecDeque<(Header, Vec<u8>)>,
}

/// The longest eager message, the longest fragmented one, and the length of a fragment.
#[derive(Clone, Copy)]
pub struct Limits {
    pub eager: usize,
    pub fragmented: usize,
    pub fragment: usize,
}

impl Transports {
    pub fn new(me: Peer, shm: Option<Shm>, network: Option<Box<dyn Network>>, is_oversubscribed: bool) -> Self {
        let (has_network, first_connected) = (network.is_some(), Peer(u32::MAX));
        Self {
            shm,
            frame_counts: FrameCounts::default(),
            registrations: Registrations::default(),
            // The sender then waits for the receiver, which is dear if that has no processor.
            longest_copied_twice: if is_oversubscribed { LONGEST_FRAGMENTED } else { SHORT },
            gpu_ipc: false,
            gpu_ipc_cache: 0,
            store_tuners: FxHashMap::default(),
            networks: [network, None],
            has_network,
            first_connected,
            me,
            loopback: VecDeque::new(),
        }
    }

    pub fn add_connected_network(&mut self, network: Box<dyn Network>, first_connected: Peer) {
        (self.networks[1], self.has_network, self.first_connected) = (Some(network), true, first_connected);
    }

    pub fn me(&self) -> Peer {
        self.me
    }

    /// The shared memory, if that is the way to `peer`.
    #[inline]
    pub fn on_host(&mut self, peer: Peer) -> Option<&mut Shm> {
        self.shm.as_mut().filter(|shm| shm.reaches(peer))
    }

    /// Where a buffer lies in the heap that this process shares with `peer`, if it does.
    #[inline]
    pub fn heap_address(&mut self, peer: Peer, buffer: &Buffer) -> Option<u64> {
        self.on_host(peer)
            .filter(|_| FastPath::MappedCopy.is_on())?
            .heap()
            .address_of(buffer.contiguous()?, buffer.len())
    }

    /// `None` when too many are outstanding.
    pub fn issue_ticket(&self) -> Option<Ticket> {
        self.shm.as_ref()?.tickets(self.me)?.issue()
    }

    pub fn redeem(&self, issuer: Peer, ticket: Ticket) -> bool {
        self.shm.as_ref().and_then(|shm| shm.tickets(issuer)).is_some_and(|tickets| tickets.redeem(ticket))
    }

    pub fn redeem_own(&self, ticket: Ticket) -> bool {
        self.redeem(self.me, ticket)
    }

    /// On a host a message is cut so that the two sides' copies overlap, and finer if it is slow to pack or the peer is near. But each fragment
    /// costs a trip between the cores, so their number goes with the square root of the length, and in an exchange it would find the peer busy with its own.
    #[inline]
    pub fn limits(&mut self, peer: Peer, buffer: &Buffer, is_exchange: bool) -> Limits {
        if let Some(shm) = self.on_host(peer) {
            let (len, longest) = (buffer.len(), shm.max_payload());
            let fineness = if shm.link(peer).is_some_and(|link| !link.is_far()) { 2 } else { 1 };
            let (eager, fragments) = match buffer.contiguous() {
                None if buffer.device().is_some() => {
                    return Limits { eager: 0, fragmented: LONGEST_EAGER_FROM_GPU, fragment: longest };
                }
                _ if is_exchange => (longest, 1),
                Some(_) => (longest.min(8 * SHORT / fineness), (len / (4 * SHORT)).isqrt().max(2) * fineness),
                None => (2 * SHORT, 4 * fineness),
            };
            let fragment = len.div_ceil(len.div_ceil(longest).max(fragments)).next_multiple_of(SHORT).max(2 * SHORT);
            return Limits { eager, fragmented: LONGEST_FRAGMENTED.min(4 * longest), fragment };
        }
        let network = self.network(peer);
        let fragment =
            network.map_or(64 << 10, |network| network.max_payload()) / FRAGMENT_ALIGNMENT * FRAGMENT_ALIGNMENT;
        let fragmented = self
            .remote_access(peer)
            .map_or(LONGEST_FRAGMENTED, |network| network.rendezvous_threshold().min(LONGEST_ACCEPTED));
        Limits { eager: if buffer.device().is_some() { 0 } else { fragment.min(16 << 10) }, fragmented, fragment }
    }

    /// Sends a frame whose payload `fill` writes, or returns false when full.
    #[inline(always)]
    pub fn send(&mut self, to: Peer, header: Header, len: usize, fill: impl Fn(&mut [u8]) + Copy) -> bool {
        self.send_with_hint(to, header, len, false, fill)
    }

    /// The same, with a hint whether the caller will block for an answer.
    #[inline(always)]
    pub fn send_with_hint(
        &mut self,
        to: Peer,
        header: Header,
        len: usize,
        low_latency: bool,
        fill: impl Fn(&mut [u8]) + Copy,
    ) -> bool {
        if let Some(shm) = &mut self.shm
            && let Some(gone) = shm.send(
                to,
                header,
                len,
                low_latency,
                // Called by name, `fill` goes through a shim that is not inlined.
                #[inline(always)]
                move |room| fill(room),
            )
        {
            return self.frame_counts.sent_in_shm(gone);
        }
        self.send_elsewhere(to, header.kind, (header.words[0], header.words[1]), len, &mut { fill })
    }

    /// Sends `len` bytes of `buffer` from `offset` on, which must stay as they are while [`Self::zero_copy_pending`].
    pub fn send_zero_copy(&mut self, to: Peer, header: Header, buffer: &Buffer, offset: usize, len: usize) -> bool {
        if self.on_host(to).is_none()
            && let (Some(network), Some(start)) = (self.network(to), buffer.contiguous())
        {
            // SAFETY: the range lies in the buffer, whose send stays pending until the network is done with it.
            let gone =
                unsafe { network.send_zero_copy(to, header, std::slice::from_raw_parts(start.add(offset), len)) };
            return self.frame_counts.sent(to, gone);
        }
        self.send_packed(to, header, buffer, offset, len)
    }

    /// Sends a copy of `len` bytes of `buffer` from `offset` on, or returns false when full.
    #[inline(never)]
    pub fn send_packed(&mut self, to: Peer, header: Header, buffer: &Buffer, offset: usize, len: usize) -> bool {
        if len >= StoreTuner::SHORTEST
            && let Some(shm) = self.shm.as_mut().filter(|shm| shm.reaches(to))
            && !shm.link(to).is_some_and(|link| link.has_cached_room(len))
        {
            let tuner = &*self.store_tuners.entry(to).or_default();
            let gone = shm.send(to, header, len, false, |room| tuner.pack(buffer, offset, room)) == Some(true);
            return self.frame_counts.sent_in_shm(gone);
        }
        self.send(to, header, len, |room| buffer.pack(offset, room))
    }

    /// False only for a rank of this host that has given up its processor, or is busy within MPI.
    pub fn is_running(&self, peer: Peer) -> bool {
        self.shm.as_ref().filter(|shm| shm.reaches(peer)).is_none_or(|shm| shm.is_running(peer))
    }

    pub fn zero_copy_pending(&mut self, peer: Peer) -> bool {
        self.on_host(peer).is_none() && self.network(peer).is_some_and(|network| network.zero_copy_pending(peer))
    }

    /// A hint that the next frame for `peer` is followed at once by another.
    pub fn expect_more(&mut self, peer: Peer) {
        if self.on_host(peer).is_none()
            && let Some(network) = self.network(peer)
        {
            network.expect_more();
        }
    }

    #[inline(always)]
    pub fn poll(&mut self, receiver: &mut Inbox) -> bool {
        let moved = self.shm.as_mut().is_some_and(|shm| shm.poll(receiver));
        moved | (!self.is_host_only() && self.poll_elsewhere(receiver))
    }

    pub fn has_loopback(&self) -> bool {
        !self.loopback.is_empty()
    }

    /// Whether nothing can arrive but through shared memory.
    pub fn is_host_only(&self) -> bool {
        !self.has_network && self.loopback.is_empty()
    }

    pub fn has_unsent(&self) -> bool {
        self.networks.iter().flatten().any(|network| network.has_unsent())
    }

    /// See [`Network::wants_polls`].
    pub fn wants_polls(&self) -> bool {
        self.networks.iter().flatten().any(|network| network.wants_polls())
    }

    pub fn has_network(&self) -> bool {
        self.has_network
    }

    /// Whether a network has work that no count of frames shows.
    pub fn is_held_up(&self) -> bool {
        self.frame_counts.is_held_up || self.has_unsent()
    }

    /// Returns descriptors that the networks' frames make readable. `None` means that a network has work now.
    pub fn before_sleep(&mut self) -> Option<Vec<BorrowedFd<'_>>> {
        self.networks.iter_mut().flatten().map(|network| network.before_sleep()).collect()
    }

    /// See [`Network::disconnect`].
    pub fn disconnect(&mut self, peer: Peer) {
        if let Some(shm) = self.on_host(peer) {
            shm.disconnect(peer);
        } else if let Some(network) = self.network(peer) {
            network.disconnect(peer);
        }
    }

    /// See [`Network::announce_exit`].
    pub fn announce_exit(&mut self) -> bool {
        self.networks.iter_mut().flatten().all(|network| network.announce_exit())
    }

    /// See [`Network::suspend`].
    pub fn suspend(&mut self) {
        self.networks.iter_mut().flatten().for_each(|network| network.suspend());
    }

    pub fn resume(&mut self) -> std::io::Result<()> {
        self.networks.iter_mut().flatten().try_for_each(|network| network.resume())
    }

    /// The job's network, if it reaches other hosts' memory.
    pub fn fabric(&mut self) -> Option<&mut dyn RemoteAccess> {
        self.networks[0].as_mut()?.remote_access()
    }

    /// RDMA on the network that reaches `peer`.
    pub fn remote_access(&mut self, peer: Peer) -> Option<&mut dyn RemoteAccess> {
        if self.on_host(peer).is_some() { None } else { self.network(peer)?.remote_access() }
    }

    /// The job's network, or why it cannot be closed for a checkpoint.
    pub fn closable(&mut self) -> Result<&mut dyn Closable, String> {
        let [Some(network), None] = &mut self.networks else { return Err("it has met another job".into()) };
        network.closable().ok_or_else(|| "its network cannot be closed".into())
    }

    /// The network for a peer that is not on this host.
    fn network(&mut self, peer: Peer) -> Option<&mut Box<dyn Network>> {
        self.networks[usize::from(peer >= self.first_connected)].as_mut().filter(|_| peer != self.me)
    }

    #[cold]
    fn send_elsewhere(
        &mut self,
        to: Peer,
        kind: u8,
        words: (u64, u64),
        len: usize,
        fill: &mut dyn FnMut(&mut [u8]),
    ) -> bool {
        let header = Header { kind, words: words.into() };
        if to != self.me {
            let gone = self.network(to).expect("a network reaches other hosts").send_with(to, header, len, fill);
            return self.frame_counts.sent(to, gone);
        }
        if self.loopback.len() == LOOPBACK_FRAMES {
            return false;
        }
        let mut payload = vec![0; len];
        fill(&mut payload);
        self.loopback.push_back((header, payload));
        true
    }

    #[inline(never)]
    fn poll_elsewhere(&mut self, receiver: &mut Inbox) -> bool {
        self.end_registrations(&mut receiver.requests);
        let (mut moved, from) = (false, self.me);
        while self
            .loopback
            .pop_front_if(|(header, payload)| receiver.accept(Frame { from, header: *header, payload }))
            .is_some()
        {
            moved = true;
        }
        let receiver = &mut Counting(receiver, &mut self.frame_counts);
        self.networks.iter_mut().flatten().fold(moved, |moved, network| moved | network.poll(receiver))
    }
}
