//! Communicators: a context that keeps messages apart, and the group or two that use it.

mod create;
mod hints;
mod inter;
mod internal;
mod names;
mod resources;
mod topologies;

use std::sync::atomic::{AtomicU16, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use ferry_transport::shm::LANES;

pub(crate) use self::create::Repeats;
pub use self::resources::{PROCESS_SETS, SHARED_MEMORY, hardware_info};
use crate::Process;
use crate::coll::Hosts;
use crate::dynamic::Tie;
use crate::group::Group;
use crate::info::Info;
use crate::p2p::SendBuffer;
use crate::tools::CommRecord;
use crate::topology::{Neighbours, Topology};

pub struct Comm {
    process: Arc<Process>,
    context: Context,
    lane: usize,
    rank: usize,
    group: Group,
    /// The group that ranks in point-to-point calls refer to: the remote one, or else `group`.
    partners: Group,
    is_inter: bool,
    owner: AtomicU32,
    /// Counts the collective calls so far in each [`Sequence`](crate::coll::Sequence).
    pub(crate) collectives: [AtomicU32; 3],
    /// A bit for each kind of collective that has been called without being counted there.
    pub(crate) uncounted_calls: AtomicU16,
    /// Counts the communicators, windows and files made from this one so far.
    creations: AtomicU64,
    pub(crate) agreements: AtomicU64,
    pub(crate) repeats: Repeats,
    pub(crate) topology: Option<Arc<Topology>>,
    pub(crate) neighbours: OnceLock<Neighbours>,
    pub(crate) record: OnceLock<Arc<CommRecord>>,
    pub hints: Mutex<Info>,
    pub(crate) send_buffer: SendBuffer,
    /// That of the session which this communicator comes from.
    pub session_buffer: Option<Arc<SendBuffer>>,
    name: Mutex<String>,
    uses_shm: OnceLock<bool>,
    host_block: OnceLock<usize>,
    hosts: OnceLock<Option<Box<Hosts>>>,
    all_threaded: OnceLock<bool>,
    _tie: Option<Arc<Tie>>,
}

/// Keeps one communicator's messages from another's.
///
/// Each member works a new context out by itself, as a hash of the parent's and of what tells the child from its
/// siblings, so agreeing on one takes no message and there is no limit to their number. Two of the 2⁶² values are as
/// unlikely to collide as two random ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Context(pub u64);

/// The kinds of traffic within a context.
#[derive(Clone, Copy, PartialEq)]
pub enum Traffic {
    PointToPoint,
    Collective,
    /// Whatever else the communicator's own machinery sends.
    Internal,
}

impl Context {
    #[inline]
    pub fn derive(self, distinction: u64) -> Self {
        Self(mix(mix(self.0) ^ distinction) & !3)
    }

    #[inline(always)]
    pub fn of(self, traffic: Traffic) -> u64 {
        self.0 | traffic as u64
    }

    /// Undoes [`Self::of`].
    pub fn within(word: u64) -> Self {
        Self(word & !3)
    }
}

impl Traffic {
    /// Undoes [`Context::of`].
    #[inline(always)]
    pub fn within(word: u64) -> Self {
        match word & 3 {
            0 => Self::PointToPoint,
            1 => Self::Collective,
            _ => Self::Internal,
        }
    }
}

impl Comm {
    /// A communicator over `group`, which holds this process, and `remote` if it is an inter-communicator.
    pub fn new(process: &Arc<Process>, context: Context, group: Group, remote: Option<Group>) -> Self {
        Self {
            process: process.clone(),
            context,
            lane: 0,
            rank: group.rank_of(process.me()).expect("a communicator's group holds this process"),
            _tie: process.guests.tie(&group, remote.as_ref()),
            is_inter: remote.is_some(),
            partners: remote.unwrap_or_else(|| group.clone()),
            group,
            owner: 0.into(),
            collectives: Default::default(),
            uncounted_calls: 0.into(),
            creations: 0.into(),
            agreements: 0.into(),
            repeats: Repeats::default(),
            topology: None,
            neighbours: OnceLock::new(),
            host_block: OnceLock::new(),
            hosts: OnceLock::new(),
            record: OnceLock::new(),
            hints: Mutex::default(),
            send_buffer: SendBuffer::default(),
            session_buffer: None,
            name: Mutex::default(),
            uses_shm: OnceLock::new(),
            all_threaded: OnceLock::new(),
        }
    }

    /// The next communicator made from this one, of some of its members. `creation` is from [`Self::next_creation`].
    ///
    /// Where all ranks run several threads, siblings take turns among the lanes, so that threads seldom share one.
    pub fn child(&self, creation: u64, group: Group, remote: Option<Group>) -> Self {
        let all_threaded = self.process.is_threaded() && self.all_threaded();
        let lane = if all_threaded { (self.lane + 1 + creation as usize % LANES) % LANES } else { 0 };
        let session_buffer = self.session_buffer.clone();
        Self { lane, session_buffer, ..Self::new(&self.process, self.context.derive(creation), group, remote) }
    }

    /// Numbers a collective call that makes something from this communicator. Every member takes one, at the call.
    pub fn next_creation(&self) -> u64 {
        let creation = self.creations.load(Relaxed);
        self.creations.store(creation + 1, Relaxed);
        creation
    }

    #[inline(always)]
    pub fn process(&self) -> &Arc<Process> {
        &self.process
    }

    #[inline(always)]
    pub fn context(&self) -> Context {
        self.context
    }

    #[inline(always)]
    pub fn lane(&self) -> usize {
        self.lane
    }

    #[inline(always)]
    pub fn rank(&self) -> usize {
        self.rank
    }

    #[inline(always)]
    pub fn size(&self) -> usize {
        self.group.size()
    }

    #[inline(always)]
    pub fn group(&self) -> &Group {
        &self.group
    }

    #[inline(always)]
    pub fn remote_group(&self) -> Option<&Group> {
        self.is_inter.then_some(&self.partners)
    }

    /// The remote group of an inter-communicator, and otherwise the only one.
    #[inline(always)]
    pub fn partners(&self) -> &Group {
        &self.partners
    }

    #[inline(always)]
    pub fn is_inter(&self) -> bool {
        self.is_inter
    }

    pub fn topology(&self) -> Option<&Arc<Topology>> {
        self.topology.as_ref()
    }

    #[inline(always)]
    pub fn owner(&self) -> u32 {
        self.owner.load(Relaxed)
    }

    /// Sets the number that this communicator's requests remember it by.
    pub fn set_owner(&self, owner: u32) {
        self.owner.store(owner, Relaxed);
    }

    pub fn name(&self) -> String {
        self.name.lock().unwrap().clone()
    }

    pub fn set_name(&self, name: &str) {
        name.clone_into(&mut self.name.lock().unwrap());
    }

    /// The name, or else what will do for one in a message.
    pub fn describe(&self) -> String {
        Some(self.name()).filter(|name| !name.is_empty()).unwrap_or_else(|| "the communicator".into())
    }

    /// Whether all members, remote ones too, can map the same memory. They all give the same answer.
    pub fn shares_memory(&self) -> bool {
        self.members().all(|peer| self.process.shares_memory_with(peer))
    }

    /// Whether their messages all go through it.
    #[inline]
    pub fn uses_shm(&self) -> bool {
        *self.uses_shm.get_or_init(|| self.members().all(|peer| self.process.uses_shm_with(peer)))
    }

    /// `None` unless the group spans hosts, and some host has several of its ranks.
    #[inline]
    pub(crate) fn hosts(&self) -> Option<&Hosts> {
        self.hosts.get_or_init(|| Hosts::of(self).map(Box::new)).as_deref()
    }

    /// The largest power of two such that no aligned block of that many ranks spans hosts; 1 where all share memory, or
    /// where some belong to another job, whose hosts only that job knows.
    pub(crate) fn ranks_in_a_host_block(&self) -> usize {
        *self.host_block.get_or_init(|| {
            let job = self.process.job();
            if job.host_count() == 1 || self.group.iter().any(|peer| peer.0 >= job.size()) {
                return 1;
            }
            let host = |rank| job.host_of(self.group.peer(rank).0);
            let borders = (1..self.size()).filter(|&rank| host(rank) != host(rank - 1));
            borders.map(|rank| 1 << rank.trailing_zeros()).min().unwrap_or(1)
        })
    }

    pub(crate) fn predefined(process: &Arc<Process>) -> [Arc<Self>; 2] {
        let job = process.job();
        let root = Context(job.id());
        [(0, "MPI_COMM_WORLD", 0, job.size()), (1, "MPI_COMM_SELF", job.rank(), 1)].map(
            |(number, name, first, size)| {
                let comm = Self::new(process, root.derive(number), Group::range(first, size as usize), None);
                comm.set_name(name);
                Arc::new(comm)
            },
        )
    }

    fn all_threaded(&self) -> bool {
        *self.all_threaded.get_or_init(|| self.members().all(|peer| self.process.started_threaded(peer)))
    }

    pub(crate) fn members(&self) -> impl Iterator<Item = ferry_transport::Peer> {
        self.group.iter().chain(self.remote_group().into_iter().flat_map(Group::iter))
    }
}

/// A bijection that spreads every bit over all the others.
#[inline]
fn mix(mut value: u64) -> u64 {
    for multiplier in [0xbf58_476d_1ce4_e5b9, 0x94d0_49bb_1331_11eb] {
        value = (value ^ value >> 31).wrapping_add(0x9e37_79b9_7f4a_7c15).wrapping_mul(multiplier);
    }
    value ^ value >> 31
}
