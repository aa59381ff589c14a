//! The processes of other jobs: how they are reached, and which of them this process is still connected to.

use std::sync::{Arc, Mutex, OnceLock, Weak};

use bytemuck::{Pod, Zeroable};
use ferry_transport::tcp::Address;
use ferry_transport::{Contact, Directory, Key, Name, Network, Peer};

use crate::group::Group;
use crate::{Process, Result, error, network};

/// Other jobs are always reached by TCP, through a listener that is opened when the first is met.
#[derive(Default)]
pub struct Guests {
    reception: OnceLock<(Arc<Directory>, Card)>,
    opening: Mutex<()>,
    ties: Mutex<Vec<Weak<Tie>>>,
}

/// Held by a communicator for as long as it connects its members.
pub struct Tie([Group; 2]);

/// What lets a process of any job reach this one.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Card {
    name: [u8; Name::BYTES],
    key: [u8; 16],
    /// Padded with blanks.
    address: [u8; 256],
}

impl Guests {
    pub fn any_met(&self) -> bool {
        self.reception.get().is_some()
    }

    /// `None` in a process that has met no other job.
    #[inline]
    pub fn tie(&self, group: &Group, remote: Option<&Group>) -> Option<Arc<Tie>> {
        self.reception.get()?;
        let tie = Arc::new(Tie([group.clone(), remote.cloned().unwrap_or(Group::EMPTY)]));
        let mut ties = self.ties.lock().unwrap();
        if ties.len() == ties.capacity() {
            ties.retain(|tie| tie.strong_count() > 0);
            // Or a list that is nearly full of living ties would be swept at every call.
            let living = ties.len();
            ties.reserve(living);
        }
        ties.push(Arc::downgrade(&tie));
        Some(tie)
    }
}

impl Process {
    /// What every job calls a process.
    pub fn name_of(&self, peer: Peer) -> Name {
        let own = Name { job: self.job().id(), rank: peer.0 };
        self.guests.reception.get().map_or(own, |(directory, _)| directory.name(peer))
    }

    /// What this process calls a process, even one that it has yet to meet.
    pub(crate) fn peer_named(&self, name: Name) -> Option<Peer> {
        if name.job == self.job().id() { Some(Peer(name.rank)) } else { self.reception().ok()?.0.peer(name) }
    }

    /// Whether the end of `peer` concerns this process: it is of this job, or shares a communicator with it.
    pub(crate) fn is_connected_to(&self, peer: Peer) -> bool {
        let includes = |tie: Arc<Tie>| tie.0.iter().any(|group| group.contains(peer));
        peer.0 < self.job().size() || self.guests.ties.lock().unwrap().iter().filter_map(Weak::upgrade).any(includes)
    }

    pub(super) fn card(&self) -> Result<Card> {
        self.reception().map(|(_, card)| *card)
    }

    /// The group of the processes whose cards these are.
    pub(super) fn admit(&self, cards: &[Card]) -> Result<Group> {
        let (directory, _) = self.reception()?;
        let admit = |card: &Card| {
            let name = Name::from_bytes(card.name);
            let peer = directory.peer(name).ok_or_else(|| error!(Other, "there is no {name}"))?;
            let address = String::from_utf8_lossy(card.address.trim_ascii()).into();
            directory.introduce(peer, Contact { key: Key(card.key), address });
            Ok(peer)
        };
        cards.iter().map(admit).collect::<Result<Vec<_>>>().map(Group::from_peers)
    }

    fn reception(&self) -> Result<&(Arc<Directory>, Card)> {
        let _alone = self.guests.opening.lock().unwrap();
        if let Some(reception) = self.guests.reception.get() {
            return Ok(reception);
        }
        let directory = network::directory(self.job(), "tcp");
        let tcp = network::open_tcp(directory.clone(), self.params())?;
        let card = Card::new(directory.me(), directory.key(self.job().rank()), &*tcp)?;
        let reception = self.guests.reception.get_or_init(|| (directory, card));
        self.engine(0).links.add_guests(tcp, Peer(self.job().size()));
        // A thread that sleeps must come to watch the new network too.
        self.notify();
        Ok(reception)
    }
}

impl Card {
    fn new(name: Name, key: Key, network: &dyn Network) -> Result<Self> {
        let mut card = Self { name: name.to_bytes(), key: key.0, address: [b' '; _] };
        let address = network.address().parse::<Address>().map_err(|why| error!(Intern, "{why}"))?;
        let text = address.abridged(card.address.len());
        card.address[..text.len()].copy_from_slice(text.as_bytes());
        Ok(card)
    }
}
