//! A libfabric endpoint: packets out, packets in, and reads and writes of remote memory.

use std::collections::VecDeque;
use std::ffi::c_void;
use std::ptr::{self, NonNull};

use super::object::Object;
use super::provider::Provider;
use super::slots::{PACKET, RECEIVES, Room, SLOTS, Slots, Use};
use super::sys;
use crate::{Direction, Grant, Key, Peer, RemoteCopy};

/// How an operation ended.
pub enum Event<'a> {
    Packet(&'a [u8]),
    /// With whether it had a loan.
    Sent(Peer, bool, Result<(), String>),
    /// A piece of the copy of this number.
    Copied(Peer, u64, Result<(), String>),
}

/// Registered memory. It must be dropped before its endpoint.
pub struct Region {
    mr: Object<sys::Mr>,
    pub grant: Grant,
}

/// The fields are in the order in which they must be closed.
pub struct Endpoint {
    ep: Object<sys::Ep>,
    pub slots: Slots,
    cq: Object<sys::Cq>,
    av: Object<sys::Av>,
    domain: Object<sys::Domain>,
    _fabric: Object<sys::Fabric>,
    pub provider: Provider,
    pub max_packet: usize,
    unposted: VecDeque<usize>,
}

// SAFETY: under `FI_THREAD_DOMAIN` any thread may call in, one at a time, which `&mut` ensures.
unsafe impl Send for Endpoint {}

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
            unposted: RECEIVES.take(provider.max_receives().max(1)).collect(),
            max_packet: PACKET.min(provider.max_message()),
            slots: Slots::new(),
            _fabric: fabric,
            ep,
            cq,
            av,
            domain,
            provider,
        };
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

    /// Registers memory for this side of an operation, if the provider wants that.
    pub fn register_local(&mut self, memory: NonNull<[u8]>, access: u64) -> Result<Option<Region>, String> {
        self.provider.needs(sys::MR_LOCAL).then(|| self.register(memory, access)).transpose()
    }

    /// A free slot and `len` bytes of its room, to put a packet together in.
    pub fn reserve(&mut self, len: usize) -> Result<Option<(usize, &mut [u8])>, String> {
        let Some(slot) = self.slots.next_free(len) else { return Ok(None) };
        Ok(Some((slot, &mut self.room(slot)?.bytes[..len])))
    }

    /// Sends the packet just [reserved](Self::reserve) and then `loan`, or returns false if it must be tried again.
    ///
    /// # Safety
    /// The loan is empty, unless the provider [gathers](Provider::gathers), and stays valid until the [`Event::Sent`].
    pub unsafe fn send(
        &mut self,
        to: Peer,
        address: u64,
        slot: usize,
        len: usize,
        loan: &[u8],
    ) -> Result<bool, String> {
        let ((start, desc), context, msg) = (self.room(slot)?.place(), self.slots.context(slot), self.ep.get().msg);
        let parts = [(start, len), (loan.as_ptr().cast_mut(), loan.len())];
        let parts = parts.map(|(start, iov_len)| libc::iovec { iov_base: start.cast(), iov_len });
        // SAFETY: the slot is left alone until its completion; the rest is the caller's promise.
        let code = unsafe {
            match loan {
                [] => (msg.send)(self.ep.0, start, len, desc, address, context),
                _ => (msg.sendv)(self.ep.0, parts.as_ptr(), [desc; 2].as_mut_ptr(), 2, address, context),
            }
        };
        self.started("fi_send", code, slot, to, Use::Send(!loan.is_empty()))
    }

    /// Starts the first piece of a copy, and returns its length, or 0 if it must be tried again.
    ///
    /// # Safety
    /// The local memory must stay valid, and `region` alive, until the [`Event::Copied`].
    pub unsafe fn copy(
        &mut self,
        address: u64,
        RemoteCopy { peer, direction, remote, local, .. }: RemoteCopy,
        region: &Option<Region>,
        number: u64,
    ) -> Result<usize, String> {
        let is_staged = region.is_none() && self.provider.needs(sys::MR_LOCAL);
        let len = local.len().min(if is_staged { self.max_packet } else { self.provider.max_message() });
        let Some(slot) = self.slots.next_free(if is_staged { len } else { 0 }) else { return Ok(0) };
        let local = NonNull::slice_from_raw_parts(local.cast::<u8>(), len);
        let (start, mut desc) =
            if is_staged { self.room(slot)?.place() } else { (local.as_ptr().cast(), descriptor(region)) };
        if is_staged && direction == Direction::Write {
            // SAFETY: the caller's promise; the slot is free and large enough.
            unsafe { start.copy_from_nonoverlapping(local.as_ptr().cast(), len) };
        }
        let here = libc::iovec { iov_base: start.cast(), iov_len: len };
        let there = sys::RemoteRange { address: remote.address, len, key: remote.key };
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
        let (name, call, flags, destination) = match direction {
            Direction::Read => ("fi_readmsg", rma.readmsg, 0, is_staged.then_some(local)),
            // Any weaker completion could come before the target can see the bytes.
            Direction::Write => ("fi_writemsg", rma.writemsg, sys::DELIVERY_COMPLETE, None),
        };
        // SAFETY: the caller's promise. The provider keeps no pointer to the message itself.
        let code = unsafe { call(self.ep.0, &message, flags | sys::COMPLETION) };
        Ok(if self.started(name, code, slot, peer, Use::Copy(number, destination))? { len } else { 0 })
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
        if RECEIVES.contains(&slot) {
            if let (Ok(()), Some(packet)) = (outcome, self.slots.bytes(slot).get(..entry.len)) {
                report(Event::Packet(packet));
            }
            return self.unposted.push_back(slot);
        }
        match self.slots.vacate(slot) {
            Some((peer, Use::Send(has_loan))) => report(Event::Sent(peer, has_loan, outcome)),
            Some((peer, Use::Copy(number, destination))) => {
                if let Some(mut place) = destination.filter(|_| outcome.is_ok()) {
                    // SAFETY: the memory of a copy is valid until this event.
                    unsafe { place.as_mut() }.copy_from_slice(&self.slots.bytes(slot)[..place.len()]);
                }
                report(Event::Copied(peer, number, outcome));
            }
            None => {}
        }
    }

    fn post_receives(&mut self) -> Result<(), String> {
        while let Some(&slot) = self.unposted.front() {
            let ((start, desc), context) = (self.room(slot)?.place(), self.slots.context(slot));
            let (recv, len) = (self.ep.get().msg.recv, self.max_packet);
            // SAFETY: the slot is left alone until its completion.
            let code = unsafe { recv(self.ep.0, start, len, desc, sys::ADDR_UNSPEC, context) };
            if !checked(&self.provider, "fi_recv", code)? {
                break;
            }
            self.unposted.pop_front();
        }
        Ok(())
    }

    fn room(&mut self, slot: usize) -> Result<&mut Room, String> {
        if self.slots.rooms[slot].is_none() {
            let mut bytes = vec![0; Slots::capacity(slot)];
            let access = sys::SEND | sys::RECV | sys::READ | sys::WRITE;
            let region = self.register_local(bytes.as_mut_slice().into(), access)?;
            self.slots.rooms[slot] = Some(Room { region, bytes });
        }
        Ok(self.slots.rooms[slot].as_mut().expect("it has been made"))
    }

    fn started(&mut self, call: &str, code: isize, slot: usize, peer: Peer, purpose: Use) -> Result<bool, String> {
        let started = checked(&self.provider, call, code)?;
        if started {
            self.slots.occupy(slot, peer, purpose);
        }
        Ok(started)
    }

    pub fn register(&mut self, memory: NonNull<[u8]>, access: u64) -> Result<Region, String> {
        // A key is all that a stranger would need, so where the choice is ours it is random.
        let bits = 8 * self.provider.domain_attr().mr_key_size.clamp(1, 8);
        let (key, start) = (u128::from_le_bytes(Key::random().0) as u64 >> (64 - bits), memory.as_ptr().cast::<u8>());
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
        Ok(Region { grant: Grant { address, key: mr.get().key }, mr })
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        // A region that is bound to the endpoint would keep it from closing.
        if self.provider.needs(sys::MR_ENDPOINT) {
            self.slots.rooms.iter_mut().flatten().for_each(|room| room.region = None);
        }
    }
}

impl Room {
    /// Its start and its descriptor.
    fn place(&mut self) -> (*mut u8, *mut c_void) {
        (self.bytes.as_mut_ptr(), descriptor(&self.region))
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
