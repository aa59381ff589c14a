//! What a process shares with the other ranks on its host.

use std::sync::Arc;

use ferry_system::RemoteMemory;
use ferry_transport::Peer;
use ferry_transport::shm::{EventCount, Segment, Shm};

/// The default is for a process that shares memory with nobody.
#[derive(Default)]
pub struct Host {
    /// The segment, and the ranks that map it in ascending order.
    shared: Option<(Arc<Segment>, Arc<[Peer]>)>,
    /// Whether messages go through the segment too. Without that it serves only shared regions and wake-ups.
    carries_messages: bool,
    private_wakeup: EventCount,
}

impl Host {
    pub fn new(segment: Segment, peers: Arc<[Peer]>, carries_messages: bool) -> Self {
        Self { shared: Some((Arc::new(segment), peers)), carries_messages, private_wakeup: EventCount::default() }
    }

    pub fn segment(&self) -> Option<&Arc<Segment>> {
        self.shared.as_ref().map(|(segment, _)| segment)
    }

    /// Whether `peer` maps the segment, whatever carries its messages.
    pub fn has(&self, peer: Peer) -> bool {
        self.find(peer).is_some()
    }

    /// Whether messages to `peer` go through the segment.
    pub fn reaches(&self, peer: Peer) -> bool {
        self.carries_messages && self.has(peer)
    }

    /// Whether `peer` has more lanes than the first. `None` until it has started.
    pub fn has_lanes(&self, peer: Peer) -> Option<bool> {
        self.find(peer)
            .filter(|_| self.carries_messages)
            .map_or(Some(false), |(segment, rank)| segment.is_threaded(rank))
    }

    /// Single copies (CMA) to and from a peer that has been heard from. This costs a system call, so keep the result.
    pub fn remote_memory(&self, peer: Peer) -> Option<RemoteMemory> {
        let (segment, rank) = self.find(peer).filter(|_| self.carries_messages)?;
        segment.remote_memory(rank)
    }

    /// Wakes the threads of a peer, or of this process, that sleep in a wait. Store what they wait for first.
    pub fn wake(&self, peer: Peer) {
        self.find(peer).map_or(self.wakeup(), |(segment, rank)| &segment.control_block(rank).wakeup).notify();
    }

    pub(crate) fn open_lane(&self, lane: usize) -> Option<Shm> {
        let (segment, peers) = self.shared.as_ref().filter(|_| self.carries_messages)?;
        Some(Shm::new(segment.clone(), lane, peers.clone()))
    }

    /// What this process's threads sleep on.
    pub(crate) fn wakeup(&self) -> &EventCount {
        self.shared.as_ref().map_or(&self.private_wakeup, |(segment, _)| &segment.control_block(segment.me()).wakeup)
    }

    /// Runs `leave`, which gives up the processor, and tells the other ranks not to spin for this one meanwhile.
    pub(crate) fn while_yielding(&self, leave: impl FnOnce()) {
        match self.segment() {
            Some(segment) => segment.control_block(segment.me()).while_yielding(leave),
            None => leave(),
        }
    }

    fn find(&self, peer: Peer) -> Option<(&Segment, usize)> {
        let (segment, peers) = self.shared.as_ref()?;
        Some((segment, peers.binary_search(&peer).ok()?))
    }
}
