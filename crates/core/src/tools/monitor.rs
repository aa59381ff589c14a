//! Counts of what this rank sends to each other, by the rules of Open MPI's monitoring component.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use ferry_params::Params;
use ferry_transport::Peer;

use crate::coll::{Blocks, Collective};
use crate::datatype::Buffer;
use crate::group::Group;
use crate::{Comm, Process, ROOT};

/// Bucket `k` counts the messages whose size has `k` binary digits.
pub(super) const BUCKETS: usize = 66;

pub struct Monitor {
    ranks: u32,
    peers: OnceLock<Box<[OnceLock<Box<PeerRecord>>]>>,
    pub(super) comms: Mutex<Vec<Arc<CommRecord>>>,
    /// Whether the library's own messages are shown apart from the user's.
    pub(super) separates: bool,
    /// As `pml_monitoring_enable_output` and `pml_monitoring_filename`, which a tool may change.
    pub(super) output: Mutex<(u32, String)>,
}

/// The ways in which bytes count as going to a peer.
#[derive(Clone, Copy, PartialEq)]
pub enum Route {
    External,
    Internal,
    OneSidedSent,
    OneSidedReceived,
    /// What a collective means, whatever messages its algorithm sends.
    Collective,
}

#[derive(Clone, Copy)]
pub enum Pattern {
    OneToAll,
    AllToOne,
    AllToAll,
}

#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub messages: u64,
    pub bytes: u64,
}

/// The collectives of a communicator, which outlast it.
pub struct CommRecord {
    pub(super) name: Mutex<String>,
    pub(super) group: Group,
    counters: [Counter; 3],
}

#[derive(Default)]
struct PeerRecord {
    counters: [Counter; 5],
    /// For the external and the internal route.
    sizes: [OnceLock<Box<[AtomicU64; BUCKETS]>>; 2],
}

#[derive(Default)]
struct Counter {
    messages: AtomicU64,
    bytes: AtomicU64,
}

impl Monitor {
    pub(super) fn new(params: &Params, ranks: u32) -> Self {
        let output = if params.pml_monitoring_enable > 0 { params.pml_monitoring_enable_output } else { 0 };
        Self {
            ranks,
            peers: OnceLock::new(),
            comms: Mutex::default(),
            separates: params.pml_monitoring_enable > 1,
            output: Mutex::new((output, params.pml_monitoring_filename.clone())),
        }
    }

    pub fn tally(&self, route: Route, peer: Peer) -> Tally {
        self.find(peer).map(|record| record.counters[route as usize].read()).unwrap_or_default()
    }

    /// The same, but the external route takes in the internal one unless the parameters separate them.
    pub fn shown(&self, route: Route, peer: Peer) -> Tally {
        let (own, internal) = (self.tally(route, peer), self.tally(Route::Internal, peer));
        match route {
            Route::External if !self.separates => {
                Tally { messages: own.messages + internal.messages, bytes: own.bytes + internal.bytes }
            }
            Route::Internal if !self.separates => Tally::default(),
            _ => own,
        }
    }

    pub fn reset(&self) {
        for record in self.peers().filter_map(|peer| self.find(peer)) {
            record.counters.iter().for_each(Counter::reset);
            let buckets = record.sizes.iter().filter_map(OnceLock::get).flat_map(|sizes| sizes.iter());
            buckets.for_each(|bucket| bucket.store(0, Relaxed));
        }
        self.comms.lock().unwrap().iter().flat_map(|record| &record.counters).for_each(Counter::reset);
    }

    /// Those that anything has gone to.
    pub(super) fn peers(&self) -> impl Iterator<Item = Peer> {
        (0..self.ranks).map(Peer).filter(|&peer| self.find(peer).is_some())
    }

    pub(super) fn bucket(&self, route: Route, peer: Peer, bucket: usize) -> u64 {
        let sizes = self.find(peer).and_then(|record| record.sizes[route as usize].get());
        sizes.map_or(0, |sizes| sizes[bucket].load(Relaxed))
    }

    fn find(&self, peer: Peer) -> Option<&PeerRecord> {
        Some(self.peers.get()?.get(peer.0 as usize)?.get()?)
    }

    /// `None` for a process of another job.
    #[inline]
    fn record(&self, peer: Peer) -> Option<&PeerRecord> {
        let peers = self.peers.get_or_init(|| (0..self.ranks).map(|_| OnceLock::new()).collect());
        Some(peers.get(peer.0 as usize)?.get_or_init(Box::default))
    }
}

impl CommRecord {
    pub fn tally(&self, pattern: Pattern) -> Tally {
        self.counters[pattern as usize].read()
    }
}

impl Process {
    #[inline(never)]
    pub(crate) fn count_message(&self, route: Route, peer: Peer, bytes: usize) {
        let Some(record) = self.tools.monitor.record(peer) else { return };
        let contested = self.is_threaded() || (route == Route::Internal && self.is_attended());
        record.counters[route as usize].count(bytes, contested);
        if let Some(sizes) = record.sizes.get(route as usize) {
            let sizes = sizes.get_or_init(|| Box::new([const { AtomicU64::new(0) }; BUCKETS]));
            add(&sizes[(usize::BITS - bytes.leading_zeros()) as usize], 1, contested);
        }
    }
}

impl Comm {
    pub fn record(&self) -> &Arc<CommRecord> {
        self.record.get_or_init(|| {
            let record = CommRecord { name: self.name().into(), group: self.group().clone(), counters: <_>::default() };
            let record = Arc::new(record);
            self.process().tools.monitor.comms.lock().unwrap().push(record.clone());
            record
        })
    }

    /// Returns the bytes counted. A rooted collective counts only at its root.
    #[cold]
    #[inline(never)]
    pub(super) fn record_collective(&self, collective: &Collective) -> usize {
        use Pattern::*;
        let is_root = |root: i32| root == if self.is_inter() { ROOT } else { self.rank() as i32 };
        let others = || (0..self.partners().size()).filter(|&rank| self.is_inter() || rank != self.rank());
        let evenly = |len: usize| others().map(move |rank| (rank, len));
        match collective {
            Collective::Barrier => self.count_shares(AllToAll, evenly(0)),
            Collective::Broadcast { buffer, root } if is_root(*root) => {
                self.count_shares(OneToAll, evenly(buffer.len()))
            }
            Collective::Scatter { input, root, .. } if is_root(*root) => {
                self.count_shares(OneToAll, others().map(|rank| (rank, block_len(input, rank))))
            }
            Collective::Gather { output, root, .. } if is_root(*root) => {
                self.count_shares(AllToOne, others().map(|rank| (rank, block_len(output, rank))))
            }
            Collective::Reduce { reduction, root } if is_root(*root) => {
                self.count_shares(AllToOne, evenly(reduction.output.len()))
            }
            Collective::Allgather { input, output } => {
                let own = input.as_ref().map_or_else(|| block_len(output, self.rank()), Buffer::len);
                self.count_shares(AllToAll, evenly(own))
            }
            Collective::Alltoall { input, output } => {
                let blocks = input.as_ref().unwrap_or(output);
                self.count_shares(AllToAll, others().map(|rank| (rank, block_len(blocks, rank))))
            }
            Collective::Allreduce(reduction) => self.count_shares(AllToAll, evenly(reduction.output.len())),
            Collective::ReduceScatter { lens, .. } => {
                self.count_shares(AllToAll, others().map(|rank| (rank, lens.get(rank).copied().unwrap_or(0))))
            }
            Collective::Scan { reduction, .. } => {
                let len = reduction.input.as_ref().unwrap_or(&reduction.output).len();
                self.count_shares(AllToAll, evenly(len).filter(|&(rank, _)| rank > self.rank()))
            }
            Collective::Neighbours { input, .. } => {
                let destinations = self.neighbours().into_iter().flat_map(|it| it.destinations.iter().enumerate());
                let real = destinations.filter(|(_, to)| **to >= 0);
                self.count_shares(AllToAll, real.map(|(index, &to)| (to as usize, block_len(input, index))))
            }
            _ => 0,
        }
    }

    fn count_shares(&self, pattern: Pattern, shares: impl Iterator<Item = (usize, usize)>) -> usize {
        let mut total = 0;
        for (rank, bytes) in shares {
            self.process().count_message(Route::Collective, self.partners().peer(rank), bytes);
            total += bytes;
        }
        self.record().counters[pattern as usize].count(total, false);
        total
    }
}

impl Counter {
    #[inline]
    fn count(&self, bytes: usize, contested: bool) {
        add(&self.messages, 1, contested);
        add(&self.bytes, bytes as u64, contested);
    }

    fn read(&self) -> Tally {
        Tally { messages: self.messages.load(Relaxed), bytes: self.bytes.load(Relaxed) }
    }

    fn reset(&self) {
        self.messages.store(0, Relaxed);
        self.bytes.store(0, Relaxed);
    }
}

/// A lone writer spares itself the locked instruction.
#[inline]
fn add(counter: &AtomicU64, amount: u64, contested: bool) {
    if contested {
        counter.fetch_add(amount, Relaxed);
    } else {
        counter.store(counter.load(Relaxed).wrapping_add(amount), Relaxed);
    }
}

fn block_len(blocks: &Blocks, rank: usize) -> usize {
    match blocks {
        Blocks::Listed(buffers) => buffers.get(rank).map_or(0, Buffer::len),
        _ => blocks.common_len().unwrap_or(0),
    }
}
