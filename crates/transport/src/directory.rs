//! The names, keys and addresses of the processes that a network may reach.

use std::collections::HashMap;
use std::sync::Mutex;
use std::{fmt, io};

use ferry_system::locked;
use hmac::{Hmac, Mac};
use sha2::Sha256;

use crate::Peer;

/// A process's name, which is the same in every job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name {
    pub job: u64,
    pub rank: u32,
}

/// What a peer must know to connect to one process. It follows from the job's secret, and does not reveal it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct AuthKey(pub [u8; 16]);

/// All that it takes to reach a process.
#[derive(Clone)]
pub struct Contact {
    pub key: AuthKey,
    pub address: String,
}

/// Finds the address that a rank of this job has published. It may wait for that rank to publish.
pub type Lookup = Box<dyn Fn(u32) -> io::Result<String> + Send + Sync>;

/// Numbers processes: this job's by rank, and those of other jobs (foreign peers) in the order met.
pub struct Directory {
    me: Name,
    size: u32,
    secret: Vec<u8>,
    lookup: Lookup,
    foreign: Mutex<ForeignPeers>,
}

impl Directory {
    pub fn new(me: Name, size: u32, secret: &[u8], lookup: Lookup) -> Self {
        Self { me, size, secret: secret.to_vec(), lookup, foreign: Mutex::default() }
    }

    pub fn me(&self) -> Name {
        self.me
    }

    /// How many ranks this job has.
    pub fn size(&self) -> u32 {
        self.size
    }

    /// The key of a rank of this job.
    pub fn key(&self, rank: u32) -> AuthKey {
        AuthKey::derive(&self.secret, &rank.to_le_bytes())
    }

    /// The number of a process, given now if it has none. A rank past the end of this job has no number.
    pub fn peer(&self, name: Name) -> Option<Peer> {
        if name.job == self.me.job {
            return (name.rank < self.size).then_some(Peer(name.rank));
        }
        let ForeignPeers { names, numbers, .. } = &mut *locked(&self.foreign);
        Some(*numbers.entry(name).or_insert_with(|| {
            names.push(name);
            Peer(self.size + names.len() as u32 - 1)
        }))
    }

    pub fn name(&self, peer: Peer) -> Name {
        match peer.0.checked_sub(self.size) {
            Some(index) => locked(&self.foreign).names[index as usize],
            None => Name { job: self.me.job, rank: peer.0 },
        }
    }

    /// Records how to reach a process, in place of looking it up.
    pub fn insert_contact(&self, peer: Peer, contact: Contact) {
        locked(&self.foreign).contacts.insert(peer, contact);
    }

    /// How to reach a process. Waits for a rank of this job that has not started yet.
    pub fn contact(&self, peer: Peer) -> io::Result<Contact> {
        if let Some(contact) = locked(&self.foreign).contacts.get(&peer) {
            return Ok(contact.clone());
        }
        if peer.0 >= self.size {
            return Err(failure!("its job has not been connected to this one"));
        }
        Ok(Contact { key: self.key(peer.0), address: (self.lookup)(peer.0)? })
    }
}

impl Name {
    pub const BYTES: usize = 12;

    pub fn to_bytes(self) -> [u8; Self::BYTES] {
        bytemuck::cast([self.job as u32, (self.job >> 32) as u32, self.rank].map(u32::to_le))
    }

    pub fn from_bytes(bytes: [u8; Self::BYTES]) -> Self {
        let [low, high, rank] = bytemuck::cast::<_, [u32; 3]>(bytes).map(u32::from_le);
        Self { job: u64::from(high) << 32 | u64::from(low), rank }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "rank {} of job {:x}", self.rank, self.job)
    }
}

impl AuthKey {
    pub(crate) const PROOF_BYTES: usize = 32;

    pub fn random() -> Self {
        Self(ferry_system::random())
    }

    pub fn derive(secret: &[u8], purpose: &[u8]) -> Self {
        Self(bytemuck::pod_read_unaligned(&mac(secret, purpose).finalize().into_bytes()[..16]))
    }

    pub(crate) fn prove(&self, text: &[u8]) -> [u8; Self::PROOF_BYTES] {
        mac(&self.0, text).finalize().into_bytes().into()
    }

    /// Whether `signed` is a text followed by its proof.
    pub(crate) fn signed(&self, signed: &[u8]) -> bool {
        let parts = signed.split_last_chunk::<{ Self::PROOF_BYTES }>();
        parts.is_some_and(|(text, proof)| mac(&self.0, text).verify_slice(proof).is_ok())
    }
}

#[derive(Default)]
struct ForeignPeers {
    names: Vec<Name>,
    numbers: HashMap<Name, Peer>,
    contacts: HashMap<Peer, Contact>,
}

fn mac(key: &[u8], text: &[u8]) -> Hmac<Sha256> {
    Hmac::new_from_slice(key).expect("HMAC takes a key of any length").chain_update(text)
}
