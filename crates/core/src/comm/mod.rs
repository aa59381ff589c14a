//! Communicators: a context that keeps messages apart, and the group or two that use it.

mod domains;
mod failures;
mod hints;
mod hosts;
mod internal;
mod sequence;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex, OnceLock};

use ferry_engine::{Engine, Starter};
use ferry_params::FastPath;
use ferry_transport::Peer;
use ferry_transport::shm::LANES;

pub(crate) use self::domains::{Domain, DomainTree};
use self::hosts::Placement;
pub(crate) use self::hosts::{DomainTrees, Hosts};
use self::sequence::Counters;
pub use self::sequence::{Sequence, SequenceNumber};
use crate::group::{Group, Likeness};
use crate::info::Info;
use crate::peers::Connection;
use crate::process::{Repeats, SendBuffer};
use crate::tools::{CommRecord, check::types};
use crate::topology::{Cartesian, DistGraph, Graph, Neighbours, Topology};
use crate::{Context, Error, Process, Request, Result, ensure, error, network};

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
    collectives: Counters,
    /// Counts the communicators, windows and files made from this one so far.
    creations: AtomicU64,
    pub(crate) agreements: AtomicU64,
    pub(crate) repeats: Repeats,
    topology: Option<Arc<Topology>>,
    neighbours: OnceLock<Neighbours>,
    record: OnceLock<Arc<CommRecord>>,
    hints: Mutex<Info>,
    send_buffer: SendBuffer,
    /// That of the session which this communicator comes from.
    pub session_buffer: Option<Arc<SendBuffer>>,
    name: Mutex<String>,
    uses_shm: OnceLock<bool>,
    placement: OnceLock<Arc<Placement>>,
    has_lanes: OnceLock<bool>,
    _connection: Option<Arc<Connection>>,
}

impl Comm {
    /// A communicator over `group`, which holds this process, and `remote` if it is an inter-communicator.
    pub fn new(process: &Arc<Process>, context: Context, group: Group, remote: Option<Group>) -> Self {
        Self {
            process: process.clone(),
            context,
            lane: 0,
            rank: group.rank_of(process.me()).expect("a communicator's group holds this process"),
            _connection: process.peers.connect(&group, remote.as_ref()),
            is_inter: remote.is_some(),
            partners: remote.unwrap_or_else(|| group.clone()),
            group,
            owner: 0.into(),
            collectives: Default::default(),
            creations: 0.into(),
            agreements: 0.into(),
            repeats: Repeats::default(),
            topology: None,
            neighbours: OnceLock::new(),
            placement: OnceLock::new(),
            record: OnceLock::new(),
            hints: Mutex::default(),
            send_buffer: SendBuffer::default(),
            session_buffer: None,
            name: Mutex::default(),
            uses_shm: OnceLock::new(),
            has_lanes: OnceLock::new(),
        }
    }

    /// The next communicator made from this one, of some of its members. `creation` is from [`Self::next_creation`].
    ///
    /// Where all ranks run several threads, siblings take turns among the lanes, so that threads seldom share one.
    pub fn child(&self, creation: u64, group: Group, remote: Option<Group>) -> Self {
        let has_lanes = FastPath::Lanes.is_on() && self.engine().is_threaded() && self.has_lanes();
        let lane = if has_lanes { (self.lane + 1 + creation as usize % LANES) % LANES } else { 0 };
        let session_buffer = self.session_buffer.clone();
        let placement = if group == self.group { self.placement().clone().into() } else { OnceLock::new() };
        Self {
            lane,
            session_buffer,
            placement,
            has_lanes: if has_lanes { true.into() } else { OnceLock::new() },
            ..Self::new(&self.process, self.context.derive(creation), group, remote)
        }
    }

    /// Numbers a collective call that makes something from this communicator. Every member takes one, at the call.
    pub fn next_creation(&self) -> u64 {
        let creation = self.creations.load(Relaxed);
        self.creations.store(creation + 1, Relaxed);
        creation
    }

    pub fn process(&self) -> &Arc<Process> {
        &self.process
    }

    pub fn engine(&self) -> &Engine {
        self.process.engine()
    }

    pub fn context(&self) -> Context {
        self.context
    }

    pub fn lane(&self) -> usize {
        self.lane
    }

    pub fn rank(&self) -> usize {
        self.rank
    }

    pub fn size(&self) -> usize {
        self.group.size()
    }

    pub fn group(&self) -> &Group {
        &self.group
    }

    pub fn remote_group(&self) -> Option<&Group> {
        self.is_inter.then_some(&self.partners)
    }

    /// The remote group of an inter-communicator, and otherwise the only one.
    pub fn partners(&self) -> &Group {
        &self.partners
    }

    pub fn is_inter(&self) -> bool {
        self.is_inter
    }

    pub fn topology(&self) -> Option<&Arc<Topology>> {
        self.topology.as_ref()
    }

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
        if let Some(record) = self.record.get() {
            record.rename(name);
        }
    }

    /// The name, or else what will do for one in a message.
    pub fn describe(&self) -> String {
        Some(self.name()).filter(|name| !name.is_empty()).unwrap_or_else(|| "the communicator".into())
    }

    pub fn compare(&self, other: &Self) -> Likeness {
        match () {
            _ if std::ptr::eq(self, other) => Likeness::Identical,
            _ if self.is_inter != other.is_inter => Likeness::Unequal,
            _ => self.group.compare(&other.group).max(self.partners.compare(&other.partners)).max(Likeness::Congruent),
        }
    }

    pub fn check_intra(&self) -> Result<()> {
        ensure!(!self.is_inter, Comm, "{} is an inter-communicator, which this call does not take", self.describe());
        Ok(())
    }

    pub fn require_remote(&self) -> Result<&Group> {
        self.remote_group().ok_or_else(|| error!(Comm, "{} is not an inter-communicator", self.describe()))
    }

    pub fn cartesian(&self) -> Result<&Cartesian> {
        if let Some(Topology::Cartesian(grid)) = self.topology.as_deref() {
            Ok(grid)
        } else {
            Err(self.lacks("Cartesian "))
        }
    }

    pub fn graph(&self) -> Result<&Graph> {
        if let Some(Topology::Graph(graph)) = self.topology.as_deref() { Ok(graph) } else { Err(self.lacks("graph ")) }
    }

    pub fn dist_graph(&self) -> Result<&DistGraph> {
        let Some(Topology::DistGraph(graph)) = self.topology.as_deref() else {
            return Err(self.lacks("distributed graph "));
        };
        Ok(graph)
    }

    pub fn neighbours(&self) -> Result<&Neighbours> {
        let topology = self.topology().ok_or_else(|| self.lacks(""))?;
        Ok(self.neighbours.get_or_init(|| topology.neighbours(self.rank)))
    }

    pub fn send_buffer(&self) -> &SendBuffer {
        &self.send_buffer
    }

    /// Where its collectives are counted.
    pub fn record(&self) -> &Arc<CommRecord> {
        let monitor = &self.process.tools().monitor;
        self.record.get_or_init(|| monitor.new_record(self.name(), self.group.clone(), self.partners.clone()))
    }

    /// An inactive persistent request on this communicator.
    pub(crate) fn persistent(&self, start: Starter) -> Result<Request> {
        let start = if self.process.is_checking() { types::keeping_declaration(start) } else { start };
        self.engine().persistent(self.lane, self.owner(), start, None)
    }

    /// Those of both groups.
    pub(crate) fn members(&self) -> impl Iterator<Item = Peer> {
        self.group.iter().chain(self.remote_group().into_iter().flat_map(Group::iter))
    }

    pub(crate) fn with_topology(self, topology: Option<Arc<Topology>>) -> Self {
        Self { topology, ..self }
    }

    /// Gives a communicator that is no [child](Self::child) of `parent` the buffer of its session.
    pub(crate) fn in_session_of(self, parent: &Self) -> Self {
        Self { session_buffer: parent.session_buffer.clone(), ..self }
    }

    /// Whether every member has several lanes. Waits for those that have not started.
    fn has_lanes(&self) -> bool {
        let (process, engine) = (&self.process, self.engine());
        let on_host = |peer| engine.wait_until(0, || engine.host().has_lanes(peer));
        let on_network = |peer| process.peers.is_in_job(peer) && network::has_lanes(process.job(), peer);
        *self.has_lanes.get_or_init(|| match self.uses_shm() {
            true => self.members().all(on_host),
            false => engine.has_network_lanes() && self.members().all(on_network),
        })
    }

    fn lacks(&self, kind: &str) -> Error {
        error!(Topology, "{} has no {kind}topology", self.describe())
    }
}
