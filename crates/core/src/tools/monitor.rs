//! Counts of what this rank sends to each other, by the rules of Open MPI's monitoring component.

use std::ops::Add;
use std::sync::atomic::{self, AtomicBool, AtomicU64, Ordering::Relaxed, Ordering::SeqCst};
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
    /// Zero pages, of which only those of the peers in use ever take up memory.
    peers: OnceLock<Box<[PeerRecord]>>,
    pub(super) comms: Mutex<Vec<Arc<CommRecord>>>,
    /// Those whose even calls may not all have been credited to the peers. A reading need visit no others.
    unsettled: Mutex<Vec<Arc<CommRecord>>>,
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
    partners: Group,
    me: Peer,
    /// For each pattern, the calls that mean equally many bytes for every other partner, with the bytes for one.
    even: [Counter; 3],
    /// The other calls, with all their bytes. These also count in each peer's own record.
    uneven: [Counter; 3],
    /// How much of all the even calls each other partner has been credited with.
    settled: Counter,
    is_unsettled: AtomicBool,
}

/// For each route, the bytes; and the messages, by size where the route is external or internal.
#[repr(C)]
struct PeerRecord {
    counters: [Counter; 5],
    /// Its share of the communicators' even calls. Only a reader writes it.
    settled: Counter,
    sizes: [[AtomicU64; BUCKETS]; 2],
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
            unsettled: Mutex::default(),
            separates: params.pml_monitoring_enable > 1,
            output: Mutex::new((output, params.pml_monitoring_filename.clone())),
        }
    }

    pub fn tally(&self, route: Route, peer: Peer) -> Tally {
        let Some(record) = self.find(peer) else { return Tally::default() };
        let mut tally = record.counters[route as usize].read();
        tally.messages +=
            record.sizes.get(route as usize).into_iter().flatten().map(|it| it.load(Relaxed)).sum::<u64>();
        if route == Route::Collective {
            self.settle();
            tally = tally + record.settled.read();
        }
        tally
    }

    /// The same, but the external route takes in the internal one unless the parameters separate them.
    pub fn shown(&self, route: Route, peer: Peer) -> Tally {
        match route {
            Route::External if !self.separates => self.tally(route, peer) + self.tally(Route::Internal, peer),
            Route::Internal if !self.separates => Tally::default(),
            _ => self.tally(route, peer),
        }
    }

    pub fn reset(&self) {
        let _no_settling = self.unsettled.lock().unwrap();
        for record in self.peers.get().into_iter().flatten() {
            record.counters.iter().chain([&record.settled]).for_each(Counter::reset);
            record.sizes.iter().flatten().for_each(clear);
        }
        let comms = self.comms.lock().unwrap();
        for record in comms.iter() {
            record.even.iter().chain(&record.uneven).chain([&record.settled]).for_each(Counter::reset);
        }
    }

    pub(super) fn prepare(&self) {
        // SAFETY: a record consists of counters, which start as zeros.
        self.peers.get_or_init(|| unsafe { Box::new_zeroed_slice(self.ranks as usize).assume_init() });
    }

    pub(super) fn peers(&self) -> impl Iterator<Item = Peer> + use<> {
        (0..self.ranks).map(Peer)
    }

    pub(super) fn bucket(&self, route: Route, peer: Peer, bucket: usize) -> u64 {
        self.find(peer).map_or(0, |record| record.sizes[route as usize][bucket].load(Relaxed))
    }

    /// Credits the peers with the even calls made since the last reading.
    fn settle(&self) {
        for comm in self.unsettled.lock().unwrap().drain(..) {
            comm.is_unsettled.store(false, Relaxed);
            // Pairs with the fence in `count_evenly`: this sees a call, or else the call lists its communicator again.
            atomic::fence(SeqCst);
            let (all, before) =
                (comm.even.iter().map(Counter::read).fold(Tally::default(), Add::add), comm.settled.read());
            let new = Tally {
                messages: all.messages.saturating_sub(before.messages),
                bytes: all.bytes.saturating_sub(before.bytes),
            };
            comm.settled.add(new);
            for record in comm.partners.iter().filter(|&peer| peer != comm.me).filter_map(|peer| self.find(peer)) {
                record.settled.add(new);
            }
        }
    }

    #[cold]
    fn unsettle(&self, comm: &Arc<CommRecord>) {
        let mut unsettled = self.unsettled.lock().unwrap();
        comm.is_unsettled.store(true, Relaxed);
        unsettled.push(comm.clone());
    }

    /// `None` for a process of another job.
    #[inline(always)]
    fn find(&self, peer: Peer) -> Option<&PeerRecord> {
        self.peers.get()?.get(peer.0 as usize)
    }
}

impl CommRecord {
    pub fn tally(&self, pattern: Pattern) -> Tally {
        let Tally { messages, bytes } = self.even[pattern as usize].read();
        let others = self.partners.size() - usize::from(self.partners.contains(self.me));
        Tally { messages, bytes: bytes * others as u64 } + self.uneven[pattern as usize].read()
    }
}

impl Process {
    /// Two plain adds, unless the user has threads.
    #[inline(always)]
    pub(crate) fn count_message(&self, route: Route, peer: Peer, bytes: usize) {
        let Some(record) = self.tools.monitor.find(peer) else { return };
        let counter = &record.counters[route as usize];
        let bucket = (usize::BITS - bytes.leading_zeros()) as usize;
        let messages = record.sizes.get(route as usize).map_or(&counter.messages, |sizes| &sizes[bucket]);
        if self.is_threaded() {
            messages.fetch_add(1, Relaxed);
            counter.bytes.fetch_add(bytes as u64, Relaxed);
        } else {
            add(messages, 1);
            add(&counter.bytes, bytes as u64);
        }
    }

    /// The helper sends such messages too. The engine's lock keeps it out for less than a locked add would cost.
    #[inline(never)]
    pub(super) fn count_internal(&self, peer: Peer, bytes: usize) {
        let _turn = (!self.is_threaded()).then(|| self.engine(0));
        self.count_message(Route::Internal, peer, bytes);
    }
}

impl Comm {
    #[inline]
    pub fn record(&self) -> &Arc<CommRecord> {
        self.record.get_or_init(|| {
            let record = Arc::new(CommRecord {
                name: self.name().into(),
                group: self.group().clone(),
                partners: self.partners().clone(),
                me: self.process().me(),
                even: Default::default(),
                uneven: Default::default(),
                settled: Counter::default(),
                is_unsettled: false.into(),
            });
            self.process().tools.monitor.comms.lock().unwrap().push(record.clone());
            record
        })
    }

    /// Returns the bytes counted. A rooted collective counts only at its root.
    #[inline(never)]
    pub(super) fn record_collective(&self, collective: &Collective) -> usize {
        use Pattern::*;
        let is_root = |root: i32| root == if self.is_inter() { ROOT } else { self.rank() as i32 };
        match collective {
            Collective::Barrier => self.count_evenly(AllToAll, 0),
            Collective::Broadcast { buffer, root } if is_root(*root) => self.count_evenly(OneToAll, buffer.len()),
            Collective::Scatter { input, root, .. } if is_root(*root) => self.count_blocks(OneToAll, input),
            Collective::Gather { output, root, .. } if is_root(*root) => self.count_blocks(AllToOne, output),
            Collective::Reduce { reduction, root } if is_root(*root) => {
                self.count_evenly(AllToOne, reduction.output.len())
            }
            Collective::Allgather { input, output } => {
                self.count_evenly(AllToAll, input.as_ref().map_or_else(|| block_len(output, self.rank()), Buffer::len))
            }
            Collective::Alltoall { input, output } => self.count_blocks(AllToAll, input.as_ref().unwrap_or(output)),
            Collective::Allreduce(reduction) => self.count_evenly(AllToAll, reduction.output.len()),
            Collective::ReduceScatter { lens, .. } => {
                self.count_shares(AllToAll, self.others().map(|rank| (rank, lens.get(rank).copied().unwrap_or(0))))
            }
            Collective::Scan { reduction, .. } => {
                let len = reduction.input.as_ref().unwrap_or(&reduction.output).len();
                self.count_shares(AllToAll, (self.rank() + 1..self.size()).map(|rank| (rank, len)))
            }
            Collective::Neighbours { input, .. } => {
                let destinations = self.neighbours().into_iter().flat_map(|it| it.destinations.iter().enumerate());
                let real = destinations.filter(|(_, to)| **to >= 0);
                self.count_shares(AllToAll, real.map(|(index, &to)| (to as usize, block_len(input, index))))
            }
            _ => 0,
        }
    }

    /// Costs the same however many ranks there are.
    #[inline(always)]
    fn count_evenly(&self, pattern: Pattern, len: usize) -> usize {
        let (process, record) = (self.process(), self.record());
        record.even[pattern as usize].count(len);
        if process.is_threaded() {
            atomic::fence(SeqCst);
        }
        if !record.is_unsettled.load(Relaxed) {
            process.tools.monitor.unsettle(record);
        }
        len * (self.partners().size() - usize::from(!self.is_inter()))
    }

    #[inline(always)]
    fn count_blocks(&self, pattern: Pattern, blocks: &Blocks) -> usize {
        match blocks {
            Blocks::Listed(_) => self.count_shares(pattern, self.others().map(|rank| (rank, block_len(blocks, rank)))),
            _ => self.count_evenly(pattern, block_len(blocks, 0)),
        }
    }

    #[inline(never)]
    fn count_shares(&self, pattern: Pattern, shares: impl Iterator<Item = (usize, usize)>) -> usize {
        let mut total = 0;
        for (rank, bytes) in shares {
            self.process().count_message(Route::Collective, self.partners().peer(rank), bytes);
            total += bytes;
        }
        self.record().uneven[pattern as usize].count(total);
        total
    }

    fn others(&self) -> impl Iterator<Item = usize> {
        (0..self.partners().size()).filter(|&rank| self.is_inter() || rank != self.rank())
    }
}

impl Add for Tally {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { messages: self.messages + other.messages, bytes: self.bytes + other.bytes }
    }
}

impl Counter {
    /// For a communicator's counter, since its collectives are called one at a time.
    #[inline(always)]
    fn count(&self, bytes: usize) {
        self.add(Tally { messages: 1, bytes: bytes as u64 });
    }

    #[inline(always)]
    fn add(&self, tally: Tally) {
        add(&self.messages, tally.messages);
        add(&self.bytes, tally.bytes);
    }

    fn read(&self) -> Tally {
        Tally { messages: self.messages.load(Relaxed), bytes: self.bytes.load(Relaxed) }
    }

    fn reset(&self) {
        clear(&self.messages);
        clear(&self.bytes);
    }
}

/// A lone writer spares itself the locked instruction.
#[inline(always)]
fn add(counter: &AtomicU64, amount: u64) {
    counter.store(counter.load(Relaxed).wrapping_add(amount), Relaxed);
}

/// Leaves a page that was never written as it is.
fn clear(counter: &AtomicU64) {
    if counter.load(Relaxed) != 0 {
        counter.store(0, Relaxed);
    }
}

#[inline(always)]
pub(super) fn block_len(blocks: &Blocks, rank: usize) -> usize {
    match blocks {
        Blocks::Listed(buffers) => buffers.get(rank).map_or(0, Buffer::len),
        _ => blocks.common_len().unwrap_or(0),
    }
}
