//! The driver for libfabric, which is loaded at run time: EFA, Slingshot, Omni-Path, verbs and whatever else it has.

mod domain;
mod library;
mod object;
mod provider;
mod sys;

use std::collections::VecDeque;
use std::ffi::c_void;
use std::io;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use ferry_system::Pages;

use self::domain::{Domain, Key, Region, descriptor};
use self::library::Library;
use self::object::call;
use self::provider::Provider;
use crate::fabric::driver::{Access, Driver, Event, Packet, Piece, Posted, Properties, Registered, text};
use crate::fabric::{Adapter, Fabric, Settings};
use crate::{Directory, Network, Peer, TransferKind};

const ANY_SOURCE: sys::fi_addr_t = sys::fi_addr_t::MAX;
/// Reading the event queue takes a lock, so only one in so many polls that find nothing does it.
const EVENT_INTERVAL: u32 = 256;

pub fn open(directory: Arc<Directory>, settings: Settings) -> io::Result<Box<dyn Network>> {
    Fabric::<Ofi>::open(directory, settings)
}

/// The endpoint closes before the memory that it receives into goes, since the fields drop in this order.
struct Ofi {
    domain: Domain,
    receive_region: Option<Region>,
    receive_buffers: Vec<NonNull<[u8]>>,
    _receive_pages: Pages,
    /// The receive buffers that the provider has yet to be given.
    unposted: VecDeque<usize>,
    /// For each receive buffer, and then for each slot.
    #[expect(clippy::vec_box, reason = "the provider has their addresses")]
    contexts: Vec<Box<Context>>,
    inject_size: usize,
    empty_polls: u32,
}

/// What a provider may use until an operation ends. Under `FI_ASYNC_IOV` that includes the lists of its parts.
#[derive(Default)]
#[repr(C)]
struct Context {
    providers: sys::fi_context2,
    index: usize,
    parts: [sys::iovec; 2],
    descriptors: Descriptors,
    remote: sys::fi_rma_iov,
}

struct Descriptors([*mut c_void; 2]);

impl Default for Descriptors {
    fn default() -> Self {
        Self([ptr::null_mut(); 2])
    }
}

// SAFETY: under `FI_THREAD_DOMAIN` any thread may call in, one at a time, which `&mut` ensures.
unsafe impl Send for Ofi {}

impl Driver for Ofi {
    type Link = sys::fi_addr_t;
    type Region = Region;
    type Key = Key;

    fn open(settings: &Settings, adapter: Option<&Adapter>) -> io::Result<(Self, Properties)> {
        let domain = Domain::open(Provider::find(settings, adapter)?, settings.ranks)?;
        let (provider, tuning) = (&domain.provider, domain.provider.tuning());
        let ((_, endpoint, transmit, receive), pins) = (provider.attributes(), provider.needs(sys::FI_MR_LOCAL));
        let properties = Properties {
            protocol: format!("libfabric's {} provider", provider.name()),
            device: Some(provider.domain_name()),
            name: domain.name()?,
            max_packet: tuning.packet.min(endpoint.max_msg_size),
            max_transfer: endpoint.max_msg_size,
            burst: tuning.burst,
            rendezvous_threshold: tuning.rendezvous_threshold.filter(|_| !domain.imitates_reads()),
            pins,
            gathers: !pins && transmit.iov_limit >= 2,
            has_atomics: provider.entry().caps & u64::from(sys::FI_ATOMIC) != 0,
            reports_lost_peers: false,
        };
        let (receives, inject_size) = (tuning.receives.min(receive.size.max(1)), transmit.inject_size);
        let pages = Pages::new(receives * properties.max_packet)?;
        let region = pins.then(|| domain.register(pages.bytes(), Access::Buffer)).transpose()?;
        let mut driver = Self {
            domain,
            receive_region: region.map(|registered| registered.region),
            receive_buffers: pages.chunks(properties.max_packet).take(receives).collect(),
            _receive_pages: pages,
            unposted: (0..receives).collect(),
            contexts: Vec::new(),
            inject_size,
            empty_polls: 0,
        };
        driver.post_receives().map(|()| (driver, properties))
    }

    fn connect(&mut self, _: Peer, name: &[u8]) -> io::Result<Self::Link> {
        self.domain.resolve(name)
    }

    fn register(&mut self, memory: NonNull<[u8]>, access: Access) -> io::Result<Registered<Region>> {
        self.domain.register(memory, access)
    }

    fn import(&mut self, _: Self::Link, packed: &[u8]) -> io::Result<Key> {
        self.domain.import(packed)
    }

    unsafe fn send(&mut self, to: Self::Link, packet: Packet<Self>, slot: usize) -> io::Result<Posted> {
        let Packet { front, tail, may_inject } = packet;
        let (start, len, region) = (front.bytes.as_ptr().cast(), front.bytes.len(), descriptor(front.region));
        let is_injected = may_inject && tail.is_empty() && len <= self.inject_size;
        let (context, endpoint) = (self.context(self.receive_buffers.len() + slot), &self.domain.endpoint);
        // SAFETY: the slot's context is free until its completion; the rest is the caller's promise.
        let code = unsafe {
            match tail {
                _ if is_injected => call!(endpoint, msg.inject(start, len, to)),
                [] => call!(endpoint, msg.send(start, len, region, to, context.cast())),
                _ => {
                    let Context { parts, descriptors, .. } = &mut *context;
                    *parts = [front.bytes, tail.into()].map(part);
                    descriptors.0 = [region; 2];
                    call!(endpoint, msg.sendv(parts.as_ptr(), descriptors.0.as_mut_ptr(), 2, to, context.cast()))
                }
            }
        };
        Ok(match self.domain.provider.check("fi_send", code)? {
            true if is_injected => Posted::Gone,
            true => Posted::Pending,
            false => Posted::Refused,
        })
    }

    unsafe fn transfer(&mut self, to: Self::Link, piece: Piece<Self>, slot: usize) -> io::Result<bool> {
        let Piece { kind, local, address, key: &Key { value: key, .. } } = piece;
        let (context, endpoint) = (self.context(self.receive_buffers.len() + slot), &self.domain.endpoint);
        let (region, result) = (descriptor(local.region), local.bytes.as_ptr().cast::<u64>());
        // SAFETY: the slot's context is free until its completion; the rest is the caller's promise.
        let (name, code) = unsafe {
            let Context { parts, descriptors, remote, .. } = &mut *context;
            (parts[0], descriptors.0[0]) = (part(local.bytes), region);
            *remote = sys::fi_rma_iov { addr: address, len: local.bytes.len(), key };
            let (msg_iov, desc, context) = (parts.as_ptr(), descriptors.0.as_mut_ptr(), context.cast());
            let message = sys::fi_msg_rma {
                msg_iov,
                desc,
                iov_count: 1,
                addr: to,
                rma_iov: remote,
                rma_iov_count: 1,
                context,
                data: 0,
            };
            let operand = |index, value| {
                result.add(index).write(value);
                result.add(index).cast()
            };
            let (reported, word, result) = (u64::from(sys::FI_COMPLETION), sys::FI_UINT64, result.cast());
            // Any weaker completion of a write could come before the target can see the bytes.
            let delivered = reported | u64::from(sys::FI_DELIVERY_COMPLETE);
            match kind {
                TransferKind::Read => ("fi_read", call!(endpoint, rma.readmsg(&message, reported))),
                TransferKind::Write => ("fi_write", call!(endpoint, rma.writemsg(&message, delivered))),
                TransferKind::FetchAdd(addend) => {
                    let (addend, sum) = (operand(1, addend), sys::FI_SUM);
                    let code = call!(
                        endpoint,
                        atomic.readwrite(addend, 1, region, result, region, to, address, key, word, sum, context)
                    );
                    ("fi_fetch_atomic", code)
                }
                TransferKind::CompareSwap { expected, new } => {
                    let (new, old, swap) = (operand(1, new), operand(2, expected), sys::FI_CSWAP);
                    let code = call!(
                        endpoint,
                        atomic.compwrite(
                            new, 1, region, old, region, result, region, to, address, key, word, swap, context
                        )
                    );
                    ("fi_compare_atomic", code)
                }
            }
        };
        self.domain.provider.check(name, code)
    }

    fn poll(&mut self, report: &mut dyn FnMut(Event)) -> bool {
        self.read_completions(report).unwrap_or_else(|why| {
            report(Event::Failed(why));
            false
        })
    }

    fn release_adapters(settings: &Settings) {
        Library::release_adapters(&settings.library);
    }
}

impl Ofi {
    fn read_completions(&mut self, report: &mut dyn FnMut(Event)) -> io::Result<bool> {
        self.post_receives()?;
        let mut entries = [sys::fi_cq_msg_entry::default(); 16];
        // SAFETY: it writes at most that many entries.
        let count = unsafe { call!(self.domain.completions, ops.read(entries.as_mut_ptr().cast(), entries.len())) };
        if count == -(sys::FI_EAVAIL as isize) {
            return self.read_error(report);
        }
        if !self.domain.provider.check("fi_cq_read", count)? {
            self.empty_polls = (self.empty_polls + 1) % EVENT_INTERVAL;
            return if self.empty_polls == 0 { self.read_event() } else { Ok(false) };
        }
        entries[..count as usize].iter().for_each(|it| self.complete(it.op_context, Ok(it.len), report));
        Ok(true)
    }

    /// Every event is an error.
    #[cold]
    fn read_event(&self) -> io::Result<bool> {
        let (Some(events), mut error) = (&self.domain.events, sys::fi_eq_err_entry::default()) else {
            return Ok(false);
        };
        // SAFETY: it writes one entry.
        match self.domain.provider.check("fi_eq_readerr", unsafe { call!(events, ops.readerr(&mut error, 0)) })? {
            // SAFETY: there need be no data.
            true => Err(unsafe { self.explain(error.err, error.prov_errno, ptr::null()) }),
            false => Ok(false),
        }
    }

    #[cold]
    fn read_error(&mut self, report: &mut dyn FnMut(Event)) -> io::Result<bool> {
        let (Domain { provider, completions, .. }, mut error) = (&self.domain, sys::fi_cq_err_entry::default());
        // SAFETY: it writes one entry.
        if !provider.check("fi_cq_readerr", unsafe { call!(completions, ops.readerr(&mut error, 0)) })? {
            return Ok(false);
        }
        // SAFETY: the data is valid until the next read.
        let why = unsafe { self.explain(error.err, error.prov_errno, error.err_data) };
        self.complete(error.op_context, Err(why), report);
        Ok(true)
    }

    /// `number` is the provider's own, for which only the completion queue has words.
    ///
    /// # Safety
    /// The data is null, or that of the last error read from that queue.
    unsafe fn explain(&self, code: i32, number: i32, data: *const c_void) -> io::Error {
        let (Domain { provider, completions, .. }, mut room) = (&self.domain, [0; 256]);
        // SAFETY: the caller's promise, and the answer is a string, in `room` or static.
        let detail = unsafe { text(call!(completions, ops.strerror(number, data, room.as_mut_ptr(), room.len() - 1))) };
        let (name, cause) = (provider.name(), provider.library.explain(code as isize));
        failure!("the {name} provider reports: {cause} (its error {number}: {detail})")
    }

    fn complete(&mut self, context: *mut c_void, outcome: io::Result<usize>, report: &mut dyn FnMut(Event)) {
        // SAFETY: a context is one of ours. A packet that was injected has none, and is heard of only if it fails.
        let Some(&Context { index, .. }) = (unsafe { context.cast::<Context>().as_ref() }) else {
            return outcome.err().into_iter().for_each(|why| report(Event::Failed(why)));
        };
        let Some(buffer) = self.receive_buffers.get(index) else {
            return report(Event::Ended(index - self.receive_buffers.len(), outcome.map(drop)));
        };
        match outcome {
            // SAFETY: the provider has finished with the buffer.
            Ok(len) => report(Event::Packet(unsafe { buffer.as_ref() }.get(..len).unwrap_or_default(), &[])),
            Err(why) => report(Event::Failed(failure!("a receive has failed; {why}"))),
        }
        self.unposted.push_back(index);
    }

    fn post_receives(&mut self) -> io::Result<()> {
        while let Some(&index) = self.unposted.front() {
            let (context, buffer) = (self.context(index).cast(), self.receive_buffers[index]);
            let (start, region) = (buffer.as_ptr().cast(), descriptor(self.receive_region.as_ref()));
            // SAFETY: the buffer and its context are left alone until their completion.
            let code =
                unsafe { call!(self.domain.endpoint, msg.recv(start, buffer.len(), region, ANY_SOURCE, context)) };
            if !self.domain.provider.check("fi_recv", code)? {
                break;
            }
            self.unposted.pop_front();
        }
        Ok(())
    }

    fn context(&mut self, index: usize) -> *mut Context {
        let new = (self.contexts.len()..=index).map(|index| Box::new(Context { index, ..Context::default() }));
        self.contexts.extend(new);
        &raw mut *self.contexts[index]
    }
}

impl Drop for Ofi {
    /// RxM crashes if it is closed with messages that it has yet to handle.
    fn drop(&mut self) {
        while self.read_completions(&mut |_| {}).unwrap_or(false) {}
    }
}

fn part(bytes: NonNull<[u8]>) -> sys::iovec {
    sys::iovec { iov_base: bytes.as_ptr().cast(), iov_len: bytes.len() }
}
