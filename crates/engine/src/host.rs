//! What a process shares with the other ranks on its host.

use std::sync::Arc;

use ferry_system::RemoteMemory;
use ferry_transport::shm::{EventCount, Heap, HostBoards, Segment, Shm};
use ferry_transport::{Boards, Peer};

/// The default is for a process that shares memory with nobody.
#[derive(Default)]
pub struct Host {
    segment: Option<Arc<Segment>>,
    /// Whether messages go through the segment too. Without that it serves only shared regions and wake-ups.
    carries_messages: bool,
    private_wakeup: EventCount,
    /// Where the ranks outnumber their processors, how many those are. All ranks have the same figure.
    pub shared_processors: Option<usize>,
}

impl Host {
    pub fn new(segment: Segment, carries_messages: bool, shared_processors: Option<usize>) -> Self {
        let shared_processors = shared_processors.map(|own| segment.heap().agree_on_processors(own));
        Self {
            segment: Some(Arc::new(segment)),
            carries_messages,
            private_wakeup: EventCount::default(),
            shared_processors,
        }
    }

    pub fn heap(&self) -> Option<&Arc<Heap>> {
        self.segment.as_ref().map(|segment| segment.heap())
    }

    /// The host's heap, if messages go through shared memory to any other rank.
    pub fn shared_heap(&self) -> Option<&Arc<Heap>> {
        self.segment.as_ref().filter(|segment| self.carries_messages && segment.ranks() > 1).map(|it| it.heap())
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
            .map_or(Some(false), |(segment, rank)| segment.control_block(rank).is_threaded())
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

    /// # Safety
    /// This is called once for each lane.
    pub(crate) unsafe fn open_lane(&self, lane: usize) -> Option<(Shm, Box<dyn Boards>)> {
        let segment = self.segment.as_ref().filter(|_| self.carries_messages)?;
        // SAFETY: the caller's promise, and no other host has this segment.
        Some(unsafe { (Shm::new(segment.clone(), lane), Box::new(HostBoards::new(segment.clone(), lane))) })
    }

    /// What this process's threads sleep on.
    pub(crate) fn wakeup(&self) -> &EventCount {
        self.segment.as_ref().map_or(&self.private_wakeup, |segment| &segment.control_block(segment.me()).wakeup)
    }

    /// Runs `pause`, which yields, sleeps or copies at length, and tells the other ranks not to spin for this one meanwhile.
    pub fn while_paused(&self, pause: impl FnOnce()) {
        match &self.segment {
            Some(segment) => segment.control_block(segment.me()).while_paused(pause),
            None => pause(),
        }
    }

    /// Whether a thread of this process is inside [`Self::while_paused`].
    pub(crate) fn is_paused(&self) -> bool {
        self.segment.as_ref().is_some_and(|segment| !segment.control_block(segment.me()).is_running())
    }

    fn find(&self, peer: Peer) -> Option<(&Segment, usize)> {
        let segment = self.segment.as_ref()?;
        Some((segment, segment.rank_of(peer)?))
    }
}
