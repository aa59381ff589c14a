//! Counts of what this rank sends to each other, by the rules of Open MPI's monitoring component.

use std::ops::Add;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{self, AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, OnceLock};

use bytemuck::Zeroable;
use ferry_boot::Job;
use ferry_params::Params;
use ferry_transport::Peer;

use crate::group::Group;

/// Bucket `k` counts the messages whose size has `k` binary digits.
pub(super) const BUCKETS: usize = 66;

pub struct Monitor {
    ranks: u32,
    pub(super) me: Peer,
    /// A record for each rank, allocated as zero pages, so that only those of the peers in use take up memory.
    peers: OnceLock<Box<[PeerRecord]>>,
    pub(super) comms: Mutex<Vec<Arc<CommRecord>>>,
    /// Whether a `.prof` file may be written, which lists freed communicators too.
    pub(super) keeps_freed: AtomicBool,
    /// The communicators with uniform calls that the peers' counts do not include yet. Reading a count adds them.
    deferred: Mutex<Vec<Arc<CommRecord>>>,
    /// Whether the library's own messages are shown apart from the user's.
    pub(super) separates: bool,
    /// As `pml_monitoring_enable_output` and `pml_monitoring_filename`, which a tool may change.
    pub(super) output: Mutex<(u32, String)>,
}

/// The ways in which bytes count as going to a peer.
#[derive(Clone, Copy, PartialEq)]
pub enum TrafficClass {
    External,
    Internal,
    OneSidedSent,
    OneSidedReceived,
    /// What a collective means, whatever messages its algorithm sends.
    Collective,
}

#[derive(Clone, Copy)]
pub enum CollPattern {
    OneToAll,
    AllToOne,
    AllToAll,
}

#[derive(Clone, Copy, Default)]
pub struct TrafficCount {
    pub messages: u64,
    pub bytes: u64,
}

/// The collectives of a communicator, which may outlast it.
pub struct CommRecord {
    pub(super) name: Mutex<String>,
    pub(super) group: Group,
    partners: Group,
    me: Peer,
    /// For each pattern, the calls that mean equally many bytes for every other partner, with the bytes for one.
    uniform: [AtomicCount; 3],
    /// The other calls, with all their bytes. These also count in each peer's own record.
    uneven: [AtomicCount; 3],
    /// How much of all the uniform calls each other partner has been credited with.
    credited: AtomicCount,
    is_deferred: AtomicBool,
}

/// What has gone to one peer, by [`TrafficClass`]. External and internal messages are counted in `sizes` instead of in
/// their counter, which has only their bytes.
#[derive(Zeroable)]
#[repr(C)]
struct PeerRecord {
    counters: [AtomicCount; 5],
    /// The peer's part of the collectives in [`CommRecord::uniform`], which is added when a count is read.
    credited: AtomicCount,
    sizes: [[AtomicU64; BUCKETS]; 2],
}

#[derive(Default, Zeroable)]
struct AtomicCount {
    messages: AtomicU64,
    bytes: AtomicU64,
}

impl Monitor {
    pub(super) fn new(params: &Params, job: &Job) -> Self {
        let output = if params.pml_monitoring_enable > 0 { params.pml_monitoring_enable_output } else { 0 };
        let keeps_freed = (output > 0 || !params.pml_monitoring_filename.is_empty()).into();
        let output = Mutex::new((output, params.pml_monitoring_filename.clone()));
        let (separates, (peers, comms, deferred)) = (params.pml_monitoring_enable > 1, Default::default());
        Self { ranks: job.size(), me: Peer(job.rank()), peers, comms, keeps_freed, deferred, separates, output }
    }

    /// Counts one message. The adds are atomic only if other threads may count at the same time.
    pub(crate) fn count_message(&self, class: TrafficClass, peer: Peer, bytes: usize, is_threaded: bool) {
        let Some(record) = self.find(peer) else { return };
        let counter = &record.counters[class as usize];
        let bucket = (usize::BITS - bytes.leading_zeros()) as usize;
        let messages = record.sizes.get(class as usize).map_or(&counter.messages, |sizes| &sizes[bucket]);
        if is_threaded {
            messages.fetch_add(1, Relaxed);
            counter.bytes.fetch_add(bytes as u64, Relaxed);
        } else {
            add(messages, 1);
            add(&counter.bytes, bytes as u64);
        }
    }

    /// Counts a collective that means `bytes` for every other partner. This costs the same however many there are.
    pub(crate) fn count_uniform(&self, comm: &Arc<CommRecord>, pattern: CollPattern, bytes: usize, is_threaded: bool) {
        comm.uniform[pattern as usize].count(bytes);
        if is_threaded {
            atomic::fence(SeqCst);
        }
        if !comm.is_deferred.load(Relaxed) {
            self.defer(comm);
        }
    }

    pub(crate) fn new_record(&self, name: String, group: Group, partners: Group) -> Arc<CommRecord> {
        self.forget_freed();
        let (uniform, uneven, credited, is_deferred) = Default::default();
        let record =
            CommRecord { name: name.into(), group, partners, me: self.me, uniform, uneven, credited, is_deferred };
        self.comms.lock().unwrap().push_mut(Arc::new(record)).clone()
    }

    pub fn tally(&self, class: TrafficClass, peer: Peer) -> TrafficCount {
        let Some(record) = self.find(peer) else { return TrafficCount::default() };
        let mut tally = record.counters[class as usize].read();
        tally.messages +=
            record.sizes.get(class as usize).into_iter().flatten().map(|it| it.load(Relaxed)).sum::<u64>();
        if class == TrafficClass::Collective {
            self.credit_deferred();
            tally = tally + record.credited.read();
        }
        tally
    }

    /// The count that tools and `.prof` files show, in which external traffic includes internal unless
    /// `pml_monitoring_enable` is 2 or more.
    pub fn shown(&self, class: TrafficClass, peer: Peer) -> TrafficCount {
        let tally = |class| self.tally(class, peer);
        match class {
            TrafficClass::External if !self.separates => tally(class) + tally(TrafficClass::Internal),
            TrafficClass::Internal if !self.separates => TrafficCount::default(),
            _ => tally(class),
        }
    }

    pub fn reset(&self) {
        let _no_crediting = self.deferred.lock().unwrap();
        for record in self.peers.get().into_iter().flatten() {
            record.counters.iter().chain([&record.credited]).for_each(AtomicCount::reset);
            record.sizes.iter().flatten().for_each(clear);
        }
        for record in self.comms.lock().unwrap().iter() {
            record.uniform.iter().chain(&record.uneven).chain([&record.credited]).for_each(AtomicCount::reset);
        }
    }

    pub(super) fn prepare(&self) {
        self.peers.get_or_init(|| bytemuck::zeroed_slice_box(self.ranks as usize));
    }

    pub(super) fn peers(&self) -> impl Iterator<Item = Peer> + use<> {
        (0..self.ranks).map(Peer)
    }

    pub(super) fn bucket(&self, class: TrafficClass, peer: Peer, bucket: usize) -> u64 {
        self.find(peer).map_or(0, |record| record.sizes[class as usize][bucket].load(Relaxed))
    }

    /// Drops the records of freed communicators whenever the list is full, which costs each a constant time.
    fn forget_freed(&self) {
        let is_full = self.comms.lock().unwrap().spare_capacity_mut().is_empty();
        if is_full && !self.keeps_freed.load(Relaxed) {
            self.credit_deferred();
            let mut comms = self.comms.lock().unwrap();
            comms.retain(|record| Arc::strong_count(record) > 1);
            let in_use = comms.len();
            comms.reserve(in_use);
        }
    }

    /// Credits the peers with the uniform calls made since the last reading.
    fn credit_deferred(&self) {
        for comm in self.deferred.lock().unwrap().drain(..) {
            comm.is_deferred.store(false, Relaxed);
            // Pairs with the fence in `count_uniform`: this sees a call, or else the call lists its communicator again.
            atomic::fence(SeqCst);
            let all = comm.uniform.iter().map(AtomicCount::read).fold(TrafficCount::default(), Add::add);
            let TrafficCount { messages, bytes } = comm.credited.read();
            let (messages, bytes) = (all.messages.saturating_sub(messages), all.bytes.saturating_sub(bytes));
            let new = TrafficCount { messages, bytes };
            comm.credited.add(new);
            for record in comm.partners.iter().filter(|&peer| peer != comm.me).filter_map(|peer| self.find(peer)) {
                record.credited.add(new);
            }
        }
    }

    #[cold]
    fn defer(&self, comm: &Arc<CommRecord>) {
        let mut deferred = self.deferred.lock().unwrap();
        comm.is_deferred.store(true, Relaxed);
        deferred.push(comm.clone());
    }

    /// `None` for a process of another job.
    fn find(&self, peer: Peer) -> Option<&PeerRecord> {
        self.peers.get()?.get(peer.0 as usize)
    }
}

impl CommRecord {
    pub(crate) fn rename(&self, name: &str) {
        name.clone_into(&mut self.name.lock().unwrap());
    }

    /// Counts a collective whose bytes have been counted for each peer apart.
    pub(crate) fn count_uneven(&self, pattern: CollPattern, total: usize) {
        self.uneven[pattern as usize].count(total);
    }

    pub fn tally(&self, pattern: CollPattern) -> TrafficCount {
        let TrafficCount { messages, bytes } = self.uniform[pattern as usize].read();
        let others = self.partners.size() - usize::from(self.partners.contains(self.me));
        TrafficCount { messages, bytes: bytes * others as u64 } + self.uneven[pattern as usize].read()
    }
}

impl Add for TrafficCount {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { messages: self.messages + other.messages, bytes: self.bytes + other.bytes }
    }
}

impl AtomicCount {
    /// Counts one call. Not atomic, since a communicator's collectives are called one at a time.
    fn count(&self, bytes: usize) {
        self.add(TrafficCount { messages: 1, bytes: bytes as u64 });
    }

    fn add(&self, tally: TrafficCount) {
        add(&self.messages, tally.messages);
        add(&self.bytes, tally.bytes);
    }

    fn read(&self) -> TrafficCount {
        TrafficCount { messages: self.messages.load(Relaxed), bytes: self.bytes.load(Relaxed) }
    }

    fn reset(&self) {
        clear(&self.messages);
        clear(&self.bytes);
    }
}

/// Adds without a locked instruction, for a counter that has only one writer at a time.
fn add(counter: &AtomicU64, amount: u64) {
    counter.store(counter.load(Relaxed).wrapping_add(amount), Relaxed);
}

/// Writes only to a counter that is not zero, so that untouched pages stay unallocated.
fn clear(counter: &AtomicU64) {
    if counter.load(Relaxed) != 0 {
        counter.store(0, Relaxed);
    }
}
