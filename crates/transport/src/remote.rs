//! Reading and changing another host's memory, on a network that can.

use std::ptr::NonNull;
use std::sync::Arc;

use crate::Peer;

/// What a [`Network`](crate::Network) may offer beside frames.
///
/// Transfers keep no order with frames or with each other, except that the atomic ones on one peer take effect in order.
pub trait RemoteAccess {
    /// The longest message that is faster in frames than by a remote read, which costs a further round trip.
    fn rendezvous_threshold(&self) -> usize;

    /// Whether [`TransferKind::FetchAdd`] and [`TransferKind::CompareSwap`] may be used. They are atomic with respect to each
    /// other, and not to a processor's accesses.
    fn has_atomics(&self) -> bool;

    /// Lets whoever learns the key read `memory`, and change it if `is_writable`. `None` if it cannot be registered.
    ///
    /// # Safety
    /// The memory must be valid whenever a peer uses the key.
    unsafe fn register(&mut self, memory: NonNull<[u8]>, is_writable: bool) -> Option<(MemoryRegion, RemoteKey)>;

    fn deregister(&mut self, id: MemoryRegion);

    /// Whether a peer's key still names its memory. A checkpoint voids all keys.
    fn is_current(&self, key: &RemoteKey) -> bool;

    /// Starts a transfer with a current key. [`Receiver::transferred`](crate::Receiver::transferred) is called once the bytes
    /// are in place, at whichever end; if that cannot be, the peer is lost.
    ///
    /// # Safety
    /// The local memory must stay valid until then.
    unsafe fn start(&mut self, transfer: Transfer);

    /// As [`Self::register`], for a GPU's memory that is only to be read. `None` also if the adapter cannot reach it.
    ///
    /// # Safety
    /// The same.
    unsafe fn register_on_gpu(&mut self, memory: NonNull<[u8]>, gpu: Gpu) -> Option<(MemoryRegion, RemoteKey)>;

    /// As [`Self::start`], where the local memory is a GPU's. Says whether it could.
    ///
    /// # Safety
    /// The same.
    unsafe fn start_on_gpu(&mut self, transfer: Transfer, gpu: Gpu) -> bool;
}

/// With its number among its vendor's devices.
#[derive(Clone, Copy, PartialEq)]
pub enum Gpu {
    Cuda(i32),
    Rocm(i32),
}

/// Names registered memory to its owner.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct MemoryRegion(pub(crate) u64);

/// Names registered memory to a peer. Its length is up to the network.
#[derive(Clone, PartialEq)]
pub struct RemoteKey(pub Arc<[u8]>);

pub struct Transfer {
    pub peer: Peer,
    pub kind: TransferKind,
    pub key: RemoteKey,
    /// From the start of the memory that the key names.
    pub offset: usize,
    /// Not empty, except for an atomic transfer. That stores the word's former value here, if there is room.
    pub local: NonNull<[u8]>,
    /// Passed to [`Receiver::transferred`](crate::Receiver::transferred).
    pub label: [u64; 2],
}

/// The atomic ones act on an aligned word of eight bytes.
#[derive(Clone, Copy, PartialEq)]
pub enum TransferKind {
    Read,
    Write,
    FetchAdd(u64),
    CompareSwap { expected: u64, new: u64 },
}

impl TransferKind {
    pub fn is_atomic(self) -> bool {
        !matches!(self, Self::Read | Self::Write)
    }
}

impl RemoteKey {
    /// `generation` counts the owner's checkpoints, and `address` is what its driver calls the memory's first byte.
    pub(crate) fn new(generation: u32, address: u64, packed: &[u8]) -> Self {
        Self([&generation.to_le_bytes()[..], &address.to_le_bytes(), packed].concat().into())
    }

    /// What [`Self::new`] was given.
    pub(crate) fn parts(&self) -> Option<(u32, u64, &[u8])> {
        let (generation, rest) = self.0.split_first_chunk()?;
        let (address, packed) = rest.split_first_chunk()?;
        Some((u32::from_le_bytes(*generation), u64::from_le_bytes(*address), packed))
    }
}
