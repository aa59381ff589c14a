//! What a process shares with the other ranks on its host.

use std::sync::{Arc, OnceLock};

use ferry_boot::Job;
use ferry_params::Params;
use ferry_transport::Peer;
use ferry_transport::shm::{Bell, Region, RemoteMemory, Segment, Shm};
use rustix::fs::{MemfdFlags, memfd_create};

use super::Process;
use crate::resilience::Tenancy;
use crate::{Comm, Result, ensure, error};

#[derive(Default)]
pub struct Host {
    /// The segment and the ranks that map it, unless this process shares memory with nobody.
    shared: Option<(Arc<Segment>, Arc<[Peer]>)>,
    /// Whether messages go through the segment too. Without that it serves only shared windows and wake-ups.
    carries_messages: bool,
    private: OnceLock<Arc<Segment>>,
    private_bell: Bell,
}

/// Zeroed memory that all ranks of a communicator map. Drop it only once no rank uses it any more.
pub struct SharedRegion {
    region: Region,
    is_owner: bool,
    tenancy: Option<Tenancy>,
}

impl Host {
    pub fn join(job: &Job, params: &Params, threaded: bool) -> Result<Self> {
        let Some(me) = job.local_index(job.rank()).filter(|_| job.local_size() > 1) else {
            return Ok(Self::default());
        };
        let file = job.shared_memory().map_err(|cause| error!(Other, "{cause}"))?;
        let segment = Segment::open(file, me as usize, job.local_size() as usize, threaded)
            .map_err(|cause| error!(Other, "cannot set up the memory shared by this host's ranks: {cause}"))?;
        let peers = (0..job.local_size()).map(|index| Peer(job.local_rank(index))).collect();
        Ok(Self { shared: Some((Arc::new(segment), peers)), carries_messages: params.btl.shm, ..Self::default() })
    }

    pub fn open_lane(&self, lane: usize) -> Option<Shm> {
        let (segment, peers) = self.shared.as_ref().filter(|_| self.carries_messages)?;
        Some(Shm::new(segment.clone(), lane, peers.clone()))
    }

    /// What this process's threads sleep on.
    #[inline]
    pub fn bell(&self) -> &Bell {
        self.shared.as_ref().map_or(&self.private_bell, |(segment, _)| &segment.desk(segment.me()).bell)
    }

    /// Gives up the processor, and lets the other ranks know.
    pub fn step_away(&self, leave: impl FnOnce()) {
        match &self.shared {
            Some((segment, _)) => segment.desk(segment.me()).while_away(leave),
            None => leave(),
        }
    }

    fn find(&self, peer: Peer) -> Option<(&Segment, usize)> {
        let (segment, peers) = self.shared.as_ref()?;
        Some((segment, peers.binary_search(&peer).ok()?))
    }

    /// The same, for a peer whose messages go through the segment.
    fn find_linked(&self, peer: Peer) -> Option<(&Segment, usize)> {
        self.find(peer).filter(|_| self.carries_messages)
    }

    fn heap(&self) -> std::io::Result<&Arc<Segment>> {
        if let Some(segment) = self.shared.as_ref().map(|(segment, _)| segment).or(self.private.get()) {
            return Ok(segment);
        }
        let segment = Segment::open(memfd_create("ferry-heap", MemfdFlags::CLOEXEC)?, 0, 1, false)?;
        Ok(self.private.get_or_init(|| Arc::new(segment)))
    }
}

impl Process {
    /// Whether `peer` is this process, or one that can map the same memory, whatever carries their messages.
    pub fn shares_memory_with(&self, peer: Peer) -> bool {
        peer == self.me() || self.host.find(peer).is_some()
    }

    /// Whether `peer` is this process, or one whose messages go through shared memory.
    pub fn uses_shm_with(&self, peer: Peer) -> bool {
        peer == self.me() || self.host.find_linked(peer).is_some()
    }

    /// Kernel copies to and from a peer on this host that has been heard from. This costs a system call, so keep it.
    pub fn remote_memory(&self, peer: Peer) -> Option<RemoteMemory> {
        let (segment, rank) = self.host.find_linked(peer).filter(|_| self.params.single_copy)?;
        segment.remote_memory(rank)
    }

    /// Wakes a peer on this host that sleeps in [`Self::wait_until`], after a store to memory shared with it.
    pub fn rouse(&self, peer: Peer) {
        self.host.find(peer).map_or(self.host.bell(), |(segment, rank)| &segment.desk(rank).bell).ring();
    }

    /// Whether `peer` is reached through shared memory and started at `MPI_THREAD_MULTIPLE`. Waits for it to start.
    pub(crate) fn started_threaded(&self, peer: Peer) -> bool {
        self.host.find_linked(peer).is_some_and(|(segment, rank)| self.wait_until(0, || segment.is_threaded(rank)))
    }
}

impl Comm {
    /// Collective. Every rank gives the same length, and gets the same outcome.
    pub fn shared_region(&self, len: usize) -> Result<SharedRegion> {
        ensure!(self.shares_memory(), RmaShared, "the ranks of {} do not all share memory", self.describe());
        let heap = self.process().host.heap();
        let (is_owner, (tenancy, len)) = (self.rank() == 0, Tenancy::begin(self, len));
        // No region lies at offset 0, which therefore stands for failure.
        let mut offset =
            [heap.as_ref().ok().filter(|_| is_owner).and_then(|heap| heap.allocate(len).ok()).unwrap_or(0)];
        self.broadcast_values(&mut offset, 0)?;
        let region = heap.ok().filter(|_| offset[0] != 0).and_then(|heap| heap.map(offset[0], len).ok());
        let everywhere = self.all_agree(region.is_some())?;
        let region =
            region.filter(|_| everywhere).ok_or_else(|| error!(NoMem, "cannot map {len} bytes of shared memory"))?;
        Ok(SharedRegion { region, is_owner, tenancy })
    }
}

impl SharedRegion {
    /// Aligned to a page.
    #[inline]
    pub fn as_ptr(&self) -> *mut u8 {
        self.region.as_ptr()
    }
}

impl Drop for SharedRegion {
    fn drop(&mut self) {
        // SAFETY: it is the region's own tenancy.
        if self.tenancy.as_ref().map_or(self.is_owner, |tenancy| unsafe { tenancy.end(self.as_ptr()) }) {
            self.region.discard();
        }
    }
}
