//! What processes are called, and how those of other jobs are reached.
//!
//! A [`Peer`]'s number means something only in this process. Its [`Name`] is the same in every job.

use std::sync::{Arc, Mutex, OnceLock, Weak};

use bytemuck::{Pod, Zeroable};
use ferry_boot::Job;
use ferry_boot::notices::Notice;
use ferry_engine::Engine;
use ferry_transport::tcp::{Settings, Tcp, TcpAddress};
use ferry_transport::{AuthKey, Contact, Directory, Name, Network, Peer};

use crate::group::Group;
use crate::network::NetworkKind;
use crate::{Context, Result, error, network};

pub struct Peers {
    job: Arc<Job>,
    tcp: Settings,
    /// Other jobs are always reached by TCP, through a listener that is opened when the first is met.
    listener: OnceLock<(Arc<Directory>, ProcessAddress)>,
    opening: Mutex<()>,
    connections: Mutex<Vec<Weak<Connection>>>,
}

/// Held by a communicator for as long as it connects its two groups, in the standard's sense.
pub struct Connection([Group; 2]);

/// What lets a process of any job reach this one.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct ProcessAddress {
    name: [u8; Name::BYTES],
    key: [u8; 16],
    /// Padded with blanks.
    address: [u8; 256],
}

impl Peers {
    pub fn new(job: Arc<Job>, tcp: Settings) -> Self {
        Self { job, tcp, listener: OnceLock::new(), opening: Mutex::default(), connections: Mutex::default() }
    }

    pub fn name_of(&self, peer: Peer) -> Name {
        let own = Name { job: self.job.id(), rank: peer.0 };
        self.listener.get().map_or(own, |(directory, _)| directory.name(peer))
    }

    /// The peer with this name, even if this process has not connected to it yet.
    pub fn named(&self, engine: &Engine, name: Name) -> Option<Peer> {
        if name.job == self.job.id() { Some(Peer(name.rank)) } else { self.listener(engine).ok()?.0.peer(name) }
    }

    /// For a message to the user.
    pub fn describe(&self, peer: Peer) -> String {
        if self.is_in_job(peer) { format!("rank {}", peer.0) } else { self.name_of(peer).to_string() }
    }

    /// A number for `peer` that every process agrees on, and that tells it from all others.
    pub fn identity(&self, peer: Peer) -> u64 {
        let Name { job, rank } = self.name_of(peer);
        Context(job).derive(rank.into()).0
    }

    pub fn is_in_job(&self, peer: Peer) -> bool {
        peer.0 < self.job.size()
    }

    pub fn are_in_job(&self, group: &Group) -> bool {
        group.iter().all(|peer| self.is_in_job(peer))
    }

    pub fn has_met_another_job(&self) -> bool {
        self.listener.get().is_some()
    }

    /// Whether the launcher has reported this process's death. Takes no lock of the engine's.
    pub fn has_died(&self, peer: Peer) -> bool {
        let Name { job, rank } = self.name_of(peer);
        let mut notices = (0..).map_while(|index| self.job.notice(index));
        notices.any(|notice| matches!(notice, Notice::Failed(member) if member == (job, rank)))
    }

    /// Records that a communicator connects these groups. `None` in a process that has connected to no other job.
    pub fn connect(&self, group: &Group, remote: Option<&Group>) -> Option<Arc<Connection>> {
        self.listener.get()?;
        let connection = Arc::new(Connection([group.clone(), remote.cloned().unwrap_or(Group::EMPTY)]));
        crate::push_pruning(&mut self.connections.lock().unwrap(), Arc::downgrade(&connection), |it| {
            it.strong_count() > 0
        });
        Some(connection)
    }

    /// Whether the end of `peer` concerns this process: it is of this job, or shares a communicator with it.
    pub fn is_connected(&self, peer: Peer) -> bool {
        let includes = |connection: Arc<Connection>| connection.0.iter().any(|group| group.contains(peer));
        self.is_in_job(peer) || self.connections.lock().unwrap().iter().filter_map(Weak::upgrade).any(includes)
    }

    pub fn own_address(&self, engine: &Engine) -> Result<ProcessAddress> {
        self.listener(engine).map(|(_, address)| *address)
    }

    /// Records how to reach the processes at these addresses, and returns their group.
    pub fn admit(&self, engine: &Engine, addresses: &[ProcessAddress]) -> Result<Group> {
        let (directory, _) = self.listener(engine)?;
        let admit = |theirs: &ProcessAddress| {
            let name = Name::from_bytes(theirs.name);
            let peer = directory.peer(name).ok_or_else(|| error!(Other, "there is no {name}"))?;
            let address = String::from_utf8_lossy(theirs.address.trim_ascii()).into();
            directory.insert_contact(peer, Contact { key: AuthKey(theirs.key), address });
            Ok(peer)
        };
        addresses.iter().map(admit).collect::<Result<Vec<_>>>().map(Group::from_peers)
    }

    fn listener(&self, engine: &Engine) -> Result<&(Arc<Directory>, ProcessAddress)> {
        let _one_at_a_time = self.opening.lock().unwrap();
        if let Some(listener) = self.listener.get() {
            return Ok(listener);
        }
        let directory = network::directory(&self.job, NetworkKind::Tcp, 0);
        let tcp = Tcp::open(directory.clone(), &self.tcp);
        let tcp = Box::new(tcp.map_err(|cause| error!(Other, "cannot listen for TCP connections: {cause}"))?);
        let (name, key) = (directory.me().to_bytes(), directory.key(self.job.rank()).0);
        let mut address = ProcessAddress { name, key, address: [b' '; _] };
        let listening = tcp.address().parse::<TcpAddress>().map_err(|why| error!(Intern, "{why}"))?;
        let text = listening.abridged(address.address.len());
        address.address[..text.len()].copy_from_slice(text.as_bytes());
        let listener = self.listener.get_or_init(|| (directory, address));
        engine.add_connected_network(tcp, Peer(self.job.size()));
        Ok(listener)
    }
}
