//! Reading and writing another host's memory, on a network that can.

use std::ptr::NonNull;

use bytemuck::{Pod, Zeroable};

use crate::Peer;

/// What a [`Network`](crate::Network) may offer beside frames. Copies keep no order with frames or with each other.
///
/// Memory is registered for one exposure or one copy and no longer, so nothing is remembered that could go stale.
pub trait RemoteAccess {
    /// The most bytes that frames carry faster than a read does, which takes a registration and a further trip.
    fn break_even(&self) -> usize;

    /// Lets whoever learns the grant read `memory`, and write it if `is_writable`. `None` if it cannot be registered.
    ///
    /// # Safety
    /// The memory must be valid whenever a peer uses the grant.
    unsafe fn expose(&mut self, memory: NonNull<[u8]>, is_writable: bool) -> Option<(Exposure, Grant)>;

    fn withdraw(&mut self, exposure: Exposure);

    /// Starts a copy. [`Receiver::copied`](crate::Receiver::copied) is called once the bytes are in place, at
    /// whichever end; if that cannot be, the peer is lost.
    ///
    /// # Safety
    /// The local memory must stay valid until then.
    unsafe fn copy(&mut self, copy: RemoteCopy);
}

/// Names exposed memory to its owner.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Exposure(pub(crate) u64);

/// Names exposed memory to a peer.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Grant {
    pub(crate) address: u64,
    pub(crate) key: u64,
}

#[derive(Clone, Copy)]
pub struct RemoteCopy {
    pub peer: Peer,
    pub direction: Direction,
    pub remote: Grant,
    /// Not empty.
    pub local: NonNull<[u8]>,
    /// Given back when the copy is done.
    pub label: [u64; 2],
}

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    Read,
    Write,
}

impl Grant {
    /// The same memory, from `offset` on.
    pub fn skip(self, offset: usize) -> Self {
        Self { address: self.address.wrapping_add(offset as u64), ..self }
    }
}
