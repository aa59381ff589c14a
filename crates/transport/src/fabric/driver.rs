//! What a [`Fabric`](super::Fabric) needs of libfabric or UCX.

use std::ffi::{CStr, c_char};
use std::ptr::{self, NonNull};
use std::{env, io};

use super::{Adapter, Settings};
use crate::{Gpu, Peer, TransferKind};

/// Reliable packets in any order, and access to registered memory. No method blocks.
///
/// An operation is known by the number of a [slot](super::slots), which is not used again until it has [ended](Event::Ended).
pub trait Driver: Send + Sized + 'static {
    /// The way to one peer.
    type Link: Copy + Send;
    /// Registered memory, until this is dropped. It may outlive the driver.
    type Region: Send + Sync;
    /// A peer's key, ready for use. It may outlive the driver.
    type Key: Send + Sync;

    fn open(settings: &Settings, adapter: Option<&Adapter>) -> io::Result<(Self, Properties)>;

    /// `name` is from the peer's [`Properties`].
    fn connect(&mut self, peer: Peer, name: &[u8]) -> io::Result<Self::Link>;

    fn register(&mut self, memory: NonNull<[u8]>, access: Access) -> io::Result<Registered<Self::Region>>;

    /// `packed` is from the peer's [`Registered`].
    fn import(&mut self, link: Self::Link, packed: &[u8]) -> io::Result<Self::Key>;

    /// # Safety
    /// Unless the packet has [gone](Posted::Gone), its memory stays valid until the slot's operation has ended.
    unsafe fn send(&mut self, link: Self::Link, packet: Packet<Self>, slot: usize) -> io::Result<Posted>;

    /// Says whether it has started, or must be tried again. It ends only once the bytes are in place.
    ///
    /// # Safety
    /// The local memory, its region and the key stay valid until the slot's operation has ended.
    unsafe fn transfer(&mut self, link: Self::Link, piece: Piece<Self>, slot: usize) -> io::Result<bool>;

    /// Moves what can move, reports what has ended, and says whether anything has.
    fn poll(&mut self, report: &mut dyn FnMut(Event)) -> bool;

    /// Gives up what the library keeps of the adapters once no driver is open, since no checkpoint can hold that.
    fn release_adapters(_settings: &Settings) {}
}

pub struct Properties {
    /// Peers must have the same, such as `libfabric's efa provider`.
    pub protocol: String,
    /// The adapter or the interface, if the driver knows it.
    pub device: Option<String>,
    /// What peers connect to.
    pub name: Vec<u8>,
    pub max_packet: usize,
    pub max_transfer: usize,
    /// How many packets for one peer may be under way, or be sent between two polls. Further frames then share a packet.
    pub burst: usize,
    /// `None` if remote access is only an imitation, and slower than packets.
    pub rendezvous_threshold: Option<usize>,
    /// Whether local memory must be registered too, which pins it and takes a system call.
    pub pins: bool,
    /// Whether a packet may have a tail.
    pub gathers: bool,
    pub has_atomics: bool,
    /// Whether a link fails as soon as its peer is gone. Other drivers may try to reach it for minutes, or for ever.
    pub reports_lost_peers: bool,
}

/// What memory is registered for.
#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    /// To be read, here or by a peer. It may be read-only.
    Source,
    /// The same, and to be written by this process's own operations.
    Buffer,
    /// The same, and to be changed by peers.
    Window,
    /// Like a `Buffer`, on a device. A driver that cannot reach it refuses.
    OnGpu(Gpu),
}

pub struct Registered<R> {
    pub region: R,
    /// What peers must call the first byte.
    pub address: u64,
    pub packed_key: Vec<u8>,
}

/// Memory of this process, with its region if the driver [pins](Properties::pins).
pub struct Local<'a, R> {
    pub bytes: NonNull<[u8]>,
    pub region: Option<&'a R>,
}

pub struct Packet<'a, D: Driver> {
    /// No more than a few headers if there is a tail.
    pub front: Local<'a, D::Region>,
    pub tail: &'a [u8],
    /// Whether the driver may send it with no completion, if it is short enough.
    pub may_inject: bool,
}

/// A part of a transfer. An atomic one's local memory is three words for the driver's use, the first of which gets the result.
pub struct Piece<'a, D: Driver> {
    pub kind: TransferKind,
    pub local: Local<'a, D::Region>,
    pub address: u64,
    pub key: &'a D::Key,
}

#[derive(PartialEq)]
pub enum Posted {
    /// The driver has a copy, and no event will follow.
    Gone,
    Pending,
    /// The driver is full.
    Refused,
}

pub enum Event<'a> {
    /// The front and the tail, or else all of it and nothing.
    Packet(&'a [u8], &'a [u8]),
    Ended(usize, io::Result<()>),
    LinkFailed(Peer, io::Error),
    /// A failure that the driver cannot lay to a peer, such as that of a receive.
    Failed(io::Error),
}

/// Loads a driver's library with these defaults for its variables, and keeps it from taking over signals as it loads.
pub fn load_library(name: &str, variables: &[(&str, &str)]) -> io::Result<libloading::Library> {
    use libc::{SIGABRT, SIGBUS, SIGFPE, SIGHUP, SIGILL, SIGINT, SIGSEGV, SIGTERM};
    // SAFETY: setting variables races only with C code that reads them while MPI starts, which no MPI allows. Each signal's
    // action is plain data, and is put back as it was.
    unsafe {
        variables.iter().filter(|(name, _)| env::var_os(name).is_none()).for_each(|(name, it)| env::set_var(name, it));
        let actions = [SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGHUP, SIGINT, SIGTERM].map(|signal| {
            let mut action = std::mem::zeroed();
            libc::sigaction(signal, ptr::null(), &mut action);
            (signal, action)
        });
        let loaded = libloading::Library::new(name);
        actions.iter().for_each(|(signal, action)| _ = libc::sigaction(*signal, action, ptr::null_mut()));
        loaded.map_err(io::Error::other)
    }
}

/// # Safety
/// The pointer is null or points to a C string.
pub unsafe fn text(string: *const c_char) -> String {
    // SAFETY: the caller's promise.
    if string.is_null() { String::new() } else { unsafe { CStr::from_ptr(string) }.to_string_lossy().into() }
}
