//! A libfabric endpoint: packets out, packets in, and reads and writes of remote memory.

use std::collections::VecDeque;
use std::ffi::c_void;
use std::io;
use std::ptr::{self, NonNull};

use super::channel::FabricAddress;
use super::copies::RmaOperation;
use super::object::OwnedFid;
use super::provider::Provider;
use super::slots::{BounceBuffer, BounceBuffers, PACKET, PostedOp, RECEIVES, SLOTS};
use super::sys;
use crate::{AuthKey, CopyDirection, Peer, RemoteCopy, RemoteKey};

/// How an operation ended.
pub enum OfiCompletion<'a> {
    Packet(&'a [u8]),
    Ended(Peer, PostedOp, io::Result<()>),
}

/// Registered memory. It must be dropped before its endpoint.
pub struct RegisteredMemory {
    mr: OwnedFid<sys::Mr>,
    pub rkey: RemoteKey,
}

/// The fields are in the order in which they must be closed.
pub struct Endpoint {
    ep: OwnedFid<sys::Ep>,
    pub slots: BounceBuffers,
    cq: OwnedFid<sys::Cq>,
    av: OwnedFid<sys::Av>,
    domain: OwnedFid<sys::Domain>,
    _fabric: OwnedFid<sys::Fabric>,
    pub provider: Provider,
    pub max_packet: usize,
    unposted: VecDeque<usize>,
}

// SAFETY: under `FI_THREAD_DOMAIN` any thread may call in, one at a time, which `&mut` ensures.
unsafe impl Send for Endpoint {}

impl Endpoint {
    pub fn open(provider: Provider) -> io::Result<Self> {
        let (info, open_fabric, none) = (provider.info, provider.library.fabric, ptr::null_mut());
        // SAFETY: the calls are those of fi_fabric(3), fi_domain(3), fi_av(3), fi_cq(3) and fi_endpoint(3), each on
        // objects that the calls before it have opened.
        let (_fabric, domain, av, cq, ep) = unsafe {
            let fabric = OwnedFid::open(&provider, "fi_fabric", |out| open_fabric((*info).fabric_attr, out, none))?;
            let open_domain = fabric.get().ops.domain;
            let domain = OwnedFid::open(&provider, "fi_domain", |out| open_domain(fabric.0, info, out, none))?;
            let ops = domain.get().ops;
            let mut attr = sys::AvAttr { kind: provider.entry().domain_attr.av_type, ..Default::default() };
            let av = OwnedFid::open(&provider, "fi_av_open", |out| (ops.av_open)(domain.0, &mut attr, out, none))?;
            let mut attr = sys::CqAttr { size: 4 * SLOTS, format: sys::CQ_FORMAT_MSG, ..Default::default() };
            let cq = OwnedFid::open(&provider, "fi_cq_open", |out| (ops.cq_open)(domain.0, &mut attr, out, none))?;
            let ep = OwnedFid::open(&provider, "fi_endpoint", |out| (ops.endpoint)(domain.0, info, out, none))?;
            provider.check("fi_ep_bind", ep.bind(&av, 0))?;
            provider.check("fi_ep_bind", ep.bind(&cq, sys::SEND | sys::RECV))?;
            provider.check("fi_enable", ep.enable())?;
            (fabric, domain, av, cq, ep)
        };
        let unposted = RECEIVES.take(provider.entry().rx_attr.size.max(1)).collect();
        let (slots, max_packet) = (BounceBuffers::new(), PACKET.min(provider.max_message()));
        let mut endpoint = Self { ep, slots, cq, av, domain, _fabric, provider, max_packet, unposted };
        endpoint.post_receives().map(|()| endpoint)
    }

    pub fn name(&self) -> io::Result<Vec<u8>> {
        let (mut name, mut len) = (vec![0; 256], 256);
        // SAFETY: it writes at most `len` bytes.
        let code = unsafe { (self.ep.get().cm.getname)(self.ep.0, name.as_mut_ptr(), &mut len) };
        name.truncate(len);
        self.provider.check("fi_getname", code as isize).map(|_| name)
    }

    /// Turns another endpoint's name into an address to send to.
    pub fn resolve(&mut self, mut name: Vec<u8>) -> io::Result<u64> {
        // The provider takes the length for granted.
        name.resize(name.len().max(256), 0);
        let mut address = sys::ADDR_UNSPEC;
        // SAFETY: it reads one name and writes one address.
        match unsafe { (self.av.get().ops.insert)(self.av.0, name.as_ptr(), 1, &mut address, 0, ptr::null_mut()) } {
            1 => Ok(address),
            _ => Err(failure!("the {} provider cannot use its address", self.provider.name())),
        }
    }

    /// Registers memory for this side of an operation, if the provider wants that.
    pub fn register_local(&mut self, memory: NonNull<[u8]>, access: u64) -> io::Result<Option<RegisteredMemory>> {
        self.provider.needs(sys::MR_LOCAL).then(|| self.register(memory, access)).transpose()
    }

    /// A free slot and `len` bytes of its bounce buffer, to put a packet together in.
    pub fn reserve(&mut self, len: usize) -> io::Result<Option<(usize, &mut [u8])>> {
        let Some(slot) = self.slots.next_free(len) else { return Ok(None) };
        Ok(Some((slot, &mut self.buffer(slot)?.bytes[..len])))
    }

    /// Sends the packet just [reserved](Self::reserve) and then `zero_copy`, or returns false if it must be tried again.
    ///
    /// # Safety
    /// `zero_copy` is empty, unless the provider [gathers](Provider::gathers), and stays valid until the
    /// [`OfiCompletion::Ended`].
    pub unsafe fn send(&mut self, to: &FabricAddress, slot: usize, len: usize, zero_copy: &[u8]) -> io::Result<bool> {
        let ((start, desc), context, msg) = (self.buffer(slot)?.place(), self.slots.context(slot), self.ep.get().msg);
        let parts = [(start, len), (zero_copy.as_ptr().cast_mut(), zero_copy.len())];
        let parts = parts.map(|(start, iov_len)| libc::iovec { iov_base: start.cast(), iov_len });
        // SAFETY: the slot is left alone until its completion; the rest is the caller's promise.
        let code = unsafe {
            match zero_copy {
                [] => (msg.send)(self.ep.0, start, len, desc, to.address, context),
                _ => (msg.sendv)(self.ep.0, parts.as_ptr(), [desc; 2].as_mut_ptr(), 2, to.address, context),
            }
        };
        self.started("fi_send", code, slot, to.peer, PostedOp::Send(!zero_copy.is_empty()))
    }

    /// Starts the next piece of a copy, and returns its length, or 0 if it must be tried again.
    ///
    /// # Safety
    /// The copy has bytes left. Its memory must stay valid, and `op` alive, until the [`OfiCompletion::Ended`].
    pub unsafe fn copy(&mut self, address: u64, op: &RmaOperation, number: u64) -> io::Result<usize> {
        let RmaOperation { copy: RemoteCopy { peer, direction, remote, local, .. }, ref region, started, .. } = *op;
        let is_staged = region.is_none() && self.provider.needs(sys::MR_LOCAL);
        let len = (local.len() - started).min(if is_staged { self.max_packet } else { self.provider.max_message() });
        let Some(slot) = self.slots.next_free(if is_staged { len } else { 0 }) else { return Ok(0) };
        // SAFETY: the copy has more bytes than have been started.
        let local = NonNull::slice_from_raw_parts(unsafe { local.cast::<u8>().add(started) }, len);
        let (start, mut desc) =
            if is_staged { self.buffer(slot)?.place() } else { (local.as_ptr().cast(), descriptor(region)) };
        if is_staged && direction == CopyDirection::Write {
            // SAFETY: the caller's promise; the slot is free and large enough.
            unsafe { start.copy_from_nonoverlapping(local.as_ptr().cast(), len) };
        }
        let here = libc::iovec { iov_base: start.cast(), iov_len: len };
        let there = sys::RemoteRange { address: remote.skip(started).address, len, key: remote.key };
        let message = sys::RmaMessage {
            local: &here,
            desc: &mut desc,
            local_count: 1,
            peer: address,
            remote: &there,
            remote_count: 1,
            context: self.slots.context(slot),
            data: 0,
        };
        let rma = self.ep.get().rma;
        let (name, call, flags, copy_to) = match direction {
            CopyDirection::Read => ("fi_readmsg", rma.readmsg, 0, is_staged.then_some(local)),
            // Any weaker completion could come before the target can see the bytes.
            CopyDirection::Write => ("fi_writemsg", rma.writemsg, sys::DELIVERY_COMPLETE, None),
        };
        // SAFETY: the caller's promise. The provider keeps no pointer to the message itself.
        let code = unsafe { call(self.ep.0, &message, flags | sys::COMPLETION) };
        Ok(if self.started(name, code, slot, peer, PostedOp::Copy(number, copy_to))? { len } else { 0 })
    }

    /// Drives the provider, reports what has ended, and says whether anything has.
    pub fn poll(&mut self, mut report: impl FnMut(OfiCompletion)) -> io::Result<bool> {
        self.post_receives()?;
        let mut entries = [sys::CqEntry::default(); 16];
        // SAFETY: it writes at most that many entries.
        let count = unsafe { (self.cq.get().ops.read)(self.cq.0, entries.as_mut_ptr(), entries.len()) };
        if count == -sys::EAVAIL {
            let mut error = sys::CqError::default();
            // SAFETY: it writes one entry.
            if unsafe { (self.cq.get().ops.readerr)(self.cq.0, &mut error, 0) } == 1 {
                let why = self.provider.library.explain(error.err as isize);
                self.complete(error.entry, Err(failure!("{why}")), &mut report);
            }
            return Ok(true);
        }
        let some = self.provider.check("fi_cq_read", count)?;
        for &entry in &entries[..count.max(0) as usize] {
            self.complete(entry, Ok(()), &mut report);
        }
        Ok(some)
    }

    fn complete(&mut self, entry: sys::CqEntry, outcome: io::Result<()>, report: &mut impl FnMut(OfiCompletion)) {
        // A provider may report a failure that belongs to no operation.
        let Some(slot) = self.slots.of_context(entry.context) else { return };
        if RECEIVES.contains(&slot) {
            if let (Ok(()), Some(packet)) = (outcome, self.slots.bytes(slot).get(..entry.len)) {
                report(OfiCompletion::Packet(packet));
            }
            return self.unposted.push_back(slot);
        }
        let Some((peer, operation)) = self.slots.vacate(slot) else { return };
        if let (Ok(()), PostedOp::Copy(_, Some(mut place))) = (&outcome, operation) {
            // SAFETY: the memory of a copy is valid until this event.
            unsafe { place.as_mut() }.copy_from_slice(&self.slots.bytes(slot)[..place.len()]);
        }
        report(OfiCompletion::Ended(peer, operation, outcome));
    }

    fn post_receives(&mut self) -> io::Result<()> {
        while let Some(&slot) = self.unposted.front() {
            let ((start, desc), context) = (self.buffer(slot)?.place(), self.slots.context(slot));
            let (recv, len) = (self.ep.get().msg.recv, self.max_packet);
            // SAFETY: the slot is left alone until its completion.
            let code = unsafe { recv(self.ep.0, start, len, desc, sys::ADDR_UNSPEC, context) };
            if !self.provider.check("fi_recv", code)? {
                break;
            }
            self.unposted.pop_front();
        }
        Ok(())
    }

    fn buffer(&mut self, slot: usize) -> io::Result<&mut BounceBuffer> {
        if self.slots.buffers[slot].is_none() {
            let mut bytes = vec![0; BounceBuffers::capacity(slot)];
            let access = sys::SEND | sys::RECV | sys::READ | sys::WRITE;
            let region = self.register_local(bytes.as_mut_slice().into(), access)?;
            self.slots.buffers[slot] = Some(BounceBuffer { region, bytes });
        }
        Ok(self.slots.buffers[slot].as_mut().expect("it has been made"))
    }

    fn started(&mut self, call: &str, code: isize, slot: usize, peer: Peer, purpose: PostedOp) -> io::Result<bool> {
        let started = self.provider.check(call, code)?;
        if started {
            self.slots.occupy(slot, peer, purpose);
        }
        Ok(started)
    }

    pub fn register(&mut self, memory: NonNull<[u8]>, access: u64) -> io::Result<RegisteredMemory> {
        // A key is all that an outsider would need, so where the choice is ours it is random.
        let bits = 8 * self.provider.entry().domain_attr.mr_key_size.clamp(1, 8);
        let key = u128::from_le_bytes(AuthKey::random().0) as u64 >> (64 - bits);
        let (reg, start, len) = (self.domain.get().mr.reg, memory.as_ptr().cast::<u8>(), memory.len());
        // SAFETY: the call is that of fi_mr(3). Registering does not touch the memory's contents.
        let mr = unsafe {
            let call = |out| reg(self.domain.0, start, len, access, 0, key, 0, out, ptr::null_mut());
            OwnedFid::open(&self.provider, "fi_mr_reg", call)
        };
        let mr = mr.map_err(|why| failure!("{why} ({len} bytes; see `ulimit -l`)"))?;
        if self.provider.needs(sys::MR_ENDPOINT) {
            self.provider.check("fi_mr_bind", mr.bind(&self.ep, 0))?;
            self.provider.check("fi_mr_enable", mr.enable())?;
        }
        let address = if self.provider.needs(sys::MR_VIRT_ADDR) { start as u64 } else { 0 };
        Ok(RegisteredMemory { rkey: RemoteKey { address, key: mr.get().key }, mr })
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        // A region that is bound to the endpoint would keep it from closing.
        if self.provider.needs(sys::MR_ENDPOINT) {
            self.slots.buffers.iter_mut().flatten().for_each(|buffer| buffer.region = None);
        }
    }
}

impl BounceBuffer {
    /// The buffer's start and its memory descriptor.
    fn place(&mut self) -> (*mut u8, *mut c_void) {
        (self.bytes.as_mut_ptr(), descriptor(&self.region))
    }
}

fn descriptor(region: &Option<RegisteredMemory>) -> *mut c_void {
    region.as_ref().map_or(ptr::null_mut(), |region| region.mr.get().desc)
}
