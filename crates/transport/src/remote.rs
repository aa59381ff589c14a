//! Reading and writing another host's memory, on a network that can.

use std::ptr::NonNull;

use bytemuck::{Pod, Zeroable};

use crate::Peer;

/// What a [`Network`](crate::Network) may offer beside frames. Copies keep no order with frames or with each other.
///
/// Memory is registered for one use and no longer, so there is no registration cache that could go stale.
pub trait RemoteAccess {
    /// The longest message that is faster in frames than by a remote read, which costs a registration and a round trip.
    fn rendezvous_threshold(&self) -> usize;

    /// Lets whoever learns the key read `memory`, and write it if `is_writable`. `None` if it cannot be registered.
    ///
    /// # Safety
    /// The memory must be valid whenever a peer uses the key.
    unsafe fn register(&mut self, memory: NonNull<[u8]>, is_writable: bool) -> Option<(MemoryRegion, RemoteKey)>;

    fn deregister(&mut self, id: MemoryRegion);

    /// Starts a copy. [`Receiver::copied`](crate::Receiver::copied) is called once the bytes are in place, at
    /// whichever end; if that cannot be, the peer is lost.
    ///
    /// # Safety
    /// The local memory must stay valid until then.
    unsafe fn copy(&mut self, copy: RemoteCopy);
}

/// Names registered memory to its owner.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct MemoryRegion(pub(crate) u64);

/// Names registered memory to a peer: its address and rkey.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct RemoteKey {
    pub(crate) address: u64,
    pub(crate) key: u64,
}

#[derive(Clone, Copy)]
pub struct RemoteCopy {
    pub peer: Peer,
    pub direction: CopyDirection,
    pub remote: RemoteKey,
    /// Not empty.
    pub local: NonNull<[u8]>,
    /// Passed to [`Receiver::copied`](crate::Receiver::copied) when the copy is done.
    pub label: [u64; 2],
}

#[derive(Clone, Copy, PartialEq)]
pub enum CopyDirection {
    Read,
    Write,
}

impl RemoteKey {
    /// The same memory, from `offset` on.
    pub fn skip(self, offset: usize) -> Self {
        Self { address: self.address.wrapping_add(offset as u64), ..self }
    }
}
