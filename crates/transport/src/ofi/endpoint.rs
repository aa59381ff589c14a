//! A libfabric endpoint with its buffers: packets out, packets in, and reads of remote memory.

use std::collections::VecDeque;
use std::ffi::c_void;
use std::ptr::{self, NonNull};

use super::provider::Provider;
use super::sys;
use crate::Peer;

/// The largest packet: what RxM sends in one piece by default.
pub const PACKET: usize = 16 << 10;

const RECEIVES: usize = 64;
const SLOTS: usize = RECEIVES + 256;

/// How an operation ended.
pub enum Event<'a> {
    Packet(&'a [u8]),
    Sent(Peer, Result<(), String>),
    Read(Peer, Result<(), String>),
}

/// Where a peer's memory may be read.
#[derive(Clone, Copy)]
pub struct Source {
    pub address: u64,
    pub key: u64,
}

/// Registered memory. It must be dropped before its endpoint.
pub struct Region {
    mr: Object<sys::Mr>,
    pub source: Source,
}

/// The fields are in the order in which they must be closed.
pub struct Endpoint {
    ep: Object<sys::Ep>,
    slots_region: Option<Region>,
    cq: Object<sys::Cq>,
    av: Object<sys::Av>,
    domain: Object<sys::Domain>,
    _fabric: Object<sys::Fabric>,
    pub provider: Provider,
    slots: Slots,
    /// What each slot past the receives is doing, and for whom.
    uses: Vec<Option<(Use, Peer)>>,
    free: Vec<usize>,
    unposted: VecDeque<usize>,
    next_key: u64,
}

// SAFETY: under `FI_THREAD_DOMAIN` any thread may call in, one at a time, which `&mut` ensures.
unsafe impl Send for Endpoint {}
// SAFETY: as above; a region stays with its endpoint's owner.
unsafe impl Send for Region {}

impl Endpoint {
    pub fn open(provider: Provider) -> Result<Self, String> {
        let (info, none) = (provider.info, ptr::null_mut());
        let check = |call: &str, code: i32| checked(&provider, call, code as isize).map(drop);
        // SAFETY: the calls are those of fi_fabric(3), fi_domain(3), fi_av(3), fi_cq(3) and fi_endpoint(3), each on
        // objects that the calls before it have opened.
        let (fabric, domain, av, cq, ep) = unsafe {
            let fabric =
                Object::open(|out| check("fi_fabric", (provider.library.fabric)((*info).fabric_attr, out, none)))?;
            let domain = Object::open(|out| check("fi_domain", (fabric.get().ops.domain)(fabric.0, info, out, none)))?;
            let ops = domain.get().ops;
            let mut attr = sys::AvAttr { kind: provider.domain_attr().av_type, ..Default::default() };
            let av = Object::open(|out| check("fi_av_open", (ops.av_open)(domain.0, &mut attr, out, none)))?;
            let mut attr = sys::CqAttr { size: 4 * SLOTS, format: sys::CQ_FORMAT_MSG, ..Default::default() };
            let cq = Object::open(|out| check("fi_cq_open", (ops.cq_open)(domain.0, &mut attr, out, none)))?;
            let ep = Object::open(|out| check("fi_endpoint", (ops.endpoint)(domain.0, info, out, none)))?;
            check("fi_ep_bind", ep.bind(&av, 0))?;
            check("fi_ep_bind", ep.bind(&cq, sys::SEND | sys::RECV))?;
            check("fi_enable", ep.enable())?;
            (fabric, domain, av, cq, ep)
        };
        let mut endpoint = Self {
            unposted: (0..RECEIVES.min(provider.max_receives().max(1))).collect(),
            free: (RECEIVES..SLOTS).rev().collect(),
            uses: vec![None; SLOTS],
            slots: Slots::new(),
            slots_region: None,
            next_key: 0,
            _fabric: fabric,
            ep,
            cq,
            av,
            domain,
            provider,
        };
        endpoint.slots_region = endpoint.register_local(endpoint.slots.bytes, sys::SEND | sys::RECV)?;
        endpoint.post_receives()?;
        Ok(endpoint)
    }

    pub fn name(&self) -> Result<Vec<u8>, String> {
        let (mut name, mut len) = (vec![0; 256], 256);
        // SAFETY: it writes at most `len` bytes.
        let code = unsafe { (self.ep.get().cm.getname)(self.ep.0, name.as_mut_ptr(), &mut len) };
        name.truncate(len);
        checked(&self.provider, "fi_getname", code as isize).map(|_| name)
    }

    /// Turns another endpoint's name into an address to send to.
    pub fn resolve(&mut self, mut name: Vec<u8>) -> Result<u64, String> {
        // The provider takes the length for granted.
        name.resize(name.len().max(256), 0);
        let mut address = sys::ADDR_UNSPEC;
        // SAFETY: it reads one name and writes one address.
        match unsafe { (self.av.get().ops.insert)(self.av.0, name.as_ptr(), 1, &mut address, 0, ptr::null_mut()) } {
            1 => Ok(address),
            _ => Err(format!("the {} provider cannot use its address", self.provider.name())),
        }
    }

    /// Lets peers read memory for as long as the region lives.
    pub fn expose(&mut self, memory: &[u8]) -> Result<Region, String> {
        self.register(memory.into(), sys::REMOTE_READ)
    }

    /// Registers memory for this side of an operation, if the provider wants that.
    pub fn register_local(&mut self, memory: NonNull<[u8]>, access: u64) -> Result<Option<Region>, String> {
        self.provider.needs(sys::MR_LOCAL).then(|| self.register(memory, access)).transpose()
    }

    /// Sends the parts as one packet, or returns false if it must be tried again.
    pub fn send(&mut self, to: Peer, address: u64, parts: [&[u8]; 2]) -> Result<bool, String> {
        let Some(&slot) = self.free.last() else { return Ok(false) };
        // SAFETY: the provider is not using a free slot.
        let packet = unsafe { &mut self.slots.packet(slot).as_mut()[..parts[0].len() + parts[1].len()] };
        let (first, second) = packet.split_at_mut(parts[0].len());
        first.copy_from_slice(parts[0]);
        second.copy_from_slice(parts[1]);
        let (desc, context) = (descriptor(&self.slots_region), self.slots.context(slot));
        // SAFETY: the slot is left alone until its completion.
        let code =
            unsafe { (self.ep.get().msg.send)(self.ep.0, packet.as_mut_ptr(), packet.len(), desc, address, context) };
        self.started("fi_send", code, Use::Send, to)
    }

    /// Starts to read a peer's memory, or returns false if it must be tried again.
    ///
    /// # Safety
    /// `place` must stay valid, and `region` alive, until the [`Event::Read`].
    pub unsafe fn read(
        &mut self,
        (from, address): (Peer, u64),
        source: Source,
        place: NonNull<[u8]>,
        region: &Option<Region>,
    ) -> Result<bool, String> {
        let Some(&slot) = self.free.last() else { return Ok(false) };
        let (read, start, context) = (self.ep.get().rma.read, place.as_ptr().cast(), self.slots.context(slot));
        // SAFETY: the caller's promise.
        let code = unsafe {
            read(self.ep.0, start, place.len(), descriptor(region), address, source.address, source.key, context)
        };
        self.started("fi_read", code, Use::Read, from)
    }

    /// Drives the provider, reports what has ended, and says whether anything has.
    pub fn poll(&mut self, mut report: impl FnMut(Event)) -> Result<bool, String> {
        self.post_receives()?;
        let mut entries = [sys::CqEntry::default(); 16];
        // SAFETY: it writes at most that many entries.
        let count = unsafe { (self.cq.get().ops.read)(self.cq.0, entries.as_mut_ptr(), entries.len()) };
        if count == -sys::EAVAIL {
            let mut error = sys::CqError::default();
            // SAFETY: it writes one entry.
            if unsafe { (self.cq.get().ops.readerr)(self.cq.0, &mut error, 0) } == 1 {
                self.complete(error.entry, Err(self.provider.library.explain(error.err as isize)), &mut report);
            }
            return Ok(true);
        }
        let some = checked(&self.provider, "fi_cq_read", count)?;
        for &entry in &entries[..count.max(0) as usize] {
            self.complete(entry, Ok(()), &mut report);
        }
        Ok(some)
    }

    fn complete(&mut self, entry: sys::CqEntry, outcome: Result<(), String>, report: &mut impl FnMut(Event)) {
        // A provider may report a failure that belongs to no operation.
        let Some(slot) = self.slots.of_context(entry.context) else { return };
        if slot < RECEIVES {
            if outcome.is_ok() {
                // SAFETY: the provider has finished with the slot.
                report(Event::Packet(unsafe { &self.slots.packet(slot).as_ref()[..entry.len.min(PACKET)] }));
            }
            self.unposted.push_back(slot);
        } else if let Some((purpose, peer)) = self.uses[slot].take() {
            self.free.push(slot);
            report(if purpose == Use::Send { Event::Sent(peer, outcome) } else { Event::Read(peer, outcome) });
        }
    }

    fn post_receives(&mut self) -> Result<(), String> {
        while let Some(&slot) = self.unposted.front() {
            let (start, context) = (self.slots.packet(slot).as_ptr().cast(), self.slots.context(slot));
            let desc = descriptor(&self.slots_region);
            // SAFETY: the slot is left alone until its completion.
            let code = unsafe { (self.ep.get().msg.recv)(self.ep.0, start, PACKET, desc, sys::ADDR_UNSPEC, context) };
            if !checked(&self.provider, "fi_recv", code)? {
                break;
            }
            self.unposted.pop_front();
        }
        Ok(())
    }

    fn started(&mut self, call: &str, code: isize, purpose: Use, peer: Peer) -> Result<bool, String> {
        let started = checked(&self.provider, call, code)?;
        if let Some(slot) = self.free.pop_if(|_| started) {
            self.uses[slot] = Some((purpose, peer));
        }
        Ok(started)
    }

    fn register(&mut self, memory: NonNull<[u8]>, access: u64) -> Result<Region, String> {
        // Where the application chooses keys, they must be unique and fit the provider's size.
        self.next_key += 1;
        let bits = 8 * self.provider.domain_attr().mr_key_size.clamp(1, 8);
        let (key, start) = (self.next_key & (u64::MAX >> (64 - bits)), memory.as_ptr().cast::<u8>());
        let check = |call: &str, code: i32| checked(&self.provider, call, code as isize).map(drop);
        let reg = self.domain.get().mr.reg;
        // SAFETY: the calls are those of fi_mr(3). Registering does not touch the memory's contents.
        let mr = unsafe {
            let mr = Object::open(|out| {
                let code = reg(self.domain.0, start, memory.len(), access, 0, key, 0, out, ptr::null_mut());
                check("fi_mr_reg", code).map_err(|why| format!("{why} ({} bytes; see `ulimit -l`)", memory.len()))
            })?;
            if self.provider.needs(sys::MR_ENDPOINT) {
                check("fi_mr_bind", mr.bind(&self.ep, 0))?;
                check("fi_mr_enable", mr.enable())?;
            }
            mr
        };
        let address = if self.provider.needs(sys::MR_VIRT_ADDR) { start as u64 } else { 0 };
        Ok(Region { source: Source { address, key: mr.get().key }, mr })
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        // A region that is bound to the endpoint would keep it from closing.
        if self.provider.needs(sys::MR_ENDPOINT) {
            self.slots_region = None;
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Use {
    Send,
    Read,
}

/// For each operation, a packet's worth of memory and the scratch space that providers may ask for.
struct Slots {
    bytes: NonNull<[u8]>,
    contexts: NonNull<[Context]>,
}

type Context = [usize; 8];

impl Slots {
    fn new() -> Self {
        Self { bytes: vec![0; SLOTS * PACKET].leak().into(), contexts: vec![[0; 8]; SLOTS].leak().into() }
    }

    fn packet(&self, slot: usize) -> NonNull<[u8]> {
        assert!(slot < SLOTS);
        // SAFETY: that is within the allocation.
        NonNull::slice_from_raw_parts(unsafe { self.bytes.cast().add(slot * PACKET) }, PACKET)
    }

    fn context(&self, slot: usize) -> *mut c_void {
        self.contexts.cast::<Context>().as_ptr().wrapping_add(slot).cast()
    }

    fn of_context(&self, context: usize) -> Option<usize> {
        Some(context.checked_sub(self.contexts.addr().get())? / size_of::<Context>()).filter(|&slot| slot < SLOTS)
    }
}

impl Drop for Slots {
    fn drop(&mut self) {
        // SAFETY: both were leaked from vectors with no spare capacity, and the endpoint is closed.
        drop(unsafe { (Box::from_raw(self.bytes.as_ptr()), Box::from_raw(self.contexts.as_ptr())) });
    }
}

/// An open libfabric object, which starts with a [`sys::Fid`].
struct Object<T>(*mut T);

impl<T> Object<T> {
    /// # Safety
    /// `call` must store an open object when it succeeds.
    unsafe fn open(call: impl FnOnce(*mut *mut T) -> Result<(), String>) -> Result<Self, String> {
        let mut object = ptr::null_mut();
        call(&mut object).map(|()| Self(object))
    }

    fn get(&self) -> &T {
        // SAFETY: it is open.
        unsafe { &*self.0 }
    }

    fn bind<U>(&self, other: &Object<U>, flags: u64) -> i32 {
        // SAFETY: both are open.
        unsafe { (self.ops().bind)(self.0.cast(), other.0.cast(), flags) }
    }

    fn enable(&self) -> i32 {
        // SAFETY: it is open, and this command takes no argument.
        unsafe { (self.ops().control)(self.0.cast(), sys::ENABLE, ptr::null_mut()) }
    }

    fn ops(&self) -> &'static sys::FidOps {
        // SAFETY: it is open.
        unsafe { (*self.0.cast::<sys::Fid>()).ops }
    }
}

impl<T> Drop for Object<T> {
    fn drop(&mut self) {
        // SAFETY: it is open, and not used again.
        unsafe { (self.ops().close)(self.0.cast()) };
    }
}

fn descriptor(region: &Option<Region>) -> *mut c_void {
    region.as_ref().map_or(ptr::null_mut(), |region| region.mr.get().desc)
}

/// Whether a call succeeded (true) or must be tried again (false).
fn checked(provider: &Provider, call: &str, code: isize) -> Result<bool, String> {
    if code >= 0 || code == -sys::EAGAIN {
        return Ok(code >= 0);
    }
    Err(format!("{call} failed on the {} provider: {}", provider.name(), provider.library.explain(code)))
}
