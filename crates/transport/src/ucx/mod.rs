//! The driver for UCX, which is loaded at run time. A packet is an active message.

mod sys;
mod worker;

use std::cell::{Cell, RefCell};
use std::ffi::c_void;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{env, io, mem, slice};

use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use self::worker::{Key, Region, Worker, allows_adapter};
use crate::fabric::driver::{Access, Driver, Event, Packet, Piece, Posted, Properties, Registered};
use crate::fabric::{Adapter, Fabric, Settings};
use crate::{Directory, Network, Peer, TransferKind};

const ACTIVE_MESSAGE: u32 = 0;
/// UCX's TCP transport receives this much at a time.
const SOCKET_PACKET: usize = 60 << 10;
/// Every adapter reads and writes this much in one piece.
const MAX_TRANSFER: usize = 1 << 30;
const CLOSING_TIME: Duration = Duration::from_secs(1);

pub fn open(directory: Arc<Directory>, settings: Settings) -> io::Result<Box<dyn Network>> {
    Fabric::<Ucx>::open(directory, settings)
}

struct Ucx {
    worker: Arc<Worker>,
    /// After the worker, which has its address.
    callbacks: Box<Callbacks>,
    peers: FxHashMap<Endpoint, Peer>,
    operations: Vec<Operation>,
    /// The writes that no flush covers yet. Only a flush tells when they have arrived, and one serves for many.
    unflushed: Vec<(Endpoint, SmallVec<[usize; 4]>)>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Endpoint(sys::ucp_ep_h);

/// What a call has returned, and the slots that end with it.
struct Operation {
    request: sys::ucs_status_ptr_t,
    what: &'static str,
    slots: SmallVec<[usize; 4]>,
}

type Report<'a> = &'a mut dyn FnMut(Event);

/// Where UCX's callbacks leave what they are told.
#[derive(Default)]
struct Callbacks {
    /// The `Report` of the poll that is under way.
    report: Cell<Option<NonNull<c_void>>>,
    /// The packets that have come outside a poll, as those to the worker itself do.
    packets: RefCell<Vec<Vec<u8>>>,
    failures: RefCell<Vec<(Endpoint, sys::ucs_status_t)>>,
}

// SAFETY: the worker is serialized: any thread may call in, one at a time, which `&mut` ensures.
unsafe impl Send for Ucx {}
// SAFETY: as for the driver, through which alone it is used.
unsafe impl Send for Endpoint {}

impl Driver for Ucx {
    type Link = Endpoint;
    type Region = Region;
    type Key = Key;

    fn open(settings: &Settings, adapter: Option<&Adapter>) -> io::Result<(Self, Properties)> {
        let adapter = adapter.filter(|_| env::var("UCX_TLS").map_or(true, |list| allows_adapter(&list)));
        let (worker, callbacks) = (Worker::open(settings, adapter)?, Box::<Callbacks>::default());
        let fields = sys::UCP_AM_HANDLER_PARAM_FIELD_ID | sys::UCP_AM_HANDLER_PARAM_FIELD_FLAGS;
        let handler = sys::ucp_am_handler_param {
            field_mask: (fields | sys::UCP_AM_HANDLER_PARAM_FIELD_CB | sys::UCP_AM_HANDLER_PARAM_FIELD_ARG).into(),
            id: ACTIVE_MESSAGE,
            flags: sys::UCP_AM_FLAG_WHOLE_MSG,
            cb: Some(on_packet),
            arg: ptr::from_ref(&*callbacks).cast_mut().cast(),
        };
        // SAFETY: the callbacks outlive the worker's last poll.
        worker.check("its handler", unsafe { worker.api.ucp_worker_set_am_recv_handler(worker.handle, &handler) })?;
        let (name, segment) = worker.describe()?;
        let properties = Properties {
            protocol: "UCX".into(),
            device: env::var("UCX_NET_DEVICES").ok().or(adapter.map(Adapter::with_port)),
            name,
            // An adapter's datagrams are shorter, but carry only connections' first messages.
            max_packet: if adapter.is_some() { segment.max(8 << 10) } else { SOCKET_PACKET },
            max_transfer: MAX_TRANSFER,
            burst: if adapter.is_some() { 32 } else { 8 },
            rendezvous_threshold: adapter.map(|_| 32 << 10),
            pins: adapter.is_some(),
            gathers: adapter.is_none(),
            has_atomics: adapter.is_some_and(|adapter| worker.has_atomics(adapter)),
            reports_lost_peers: adapter.is_none(),
        };
        let (peers, operations, unflushed) = Default::default();
        Ok((Self { worker, callbacks, peers, operations, unflushed }, properties))
    }

    fn connect(&mut self, peer: Peer, name: &[u8]) -> io::Result<Endpoint> {
        let fields = sys::UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | sys::UCP_EP_PARAM_FIELD_ERR_HANDLER;
        let params = sys::ucp_ep_params {
            field_mask: (fields | sys::UCP_EP_PARAM_FIELD_REMOTE_ADDRESS).into(),
            address: name.as_ptr().cast(),
            // In the other mode, a failure may abort the process or leave an operation pending for ever.
            err_mode: sys::UCP_ERR_HANDLING_MODE_PEER,
            err_handler: sys::ucp_err_handler {
                cb: Some(on_failure),
                arg: ptr::from_ref(&*self.callbacks).cast_mut().cast(),
            },
            ..Default::default()
        };
        let (Worker { api, handle, .. }, mut endpoint) = (&*self.worker, Endpoint(ptr::null_mut()));
        // SAFETY: a rank of this job has published the address.
        self.worker.check("ucp_ep_create", unsafe { api.ucp_ep_create(*handle, &params, &mut endpoint.0) })?;
        self.peers.insert(endpoint, peer);
        Ok(endpoint)
    }

    fn register(&mut self, memory: NonNull<[u8]>, access: Access) -> io::Result<Registered<Region>> {
        self.worker.register(memory, access)
    }

    fn import(&mut self, link: Endpoint, packed: &[u8]) -> io::Result<Key> {
        self.worker.import(link.0, packed)
    }

    unsafe fn send(&mut self, to: Endpoint, packet: Packet<Self>, slot: usize) -> io::Result<Posted> {
        let Packet { front, tail, .. } = packet;
        let mut params = parameters(front.region);
        (params.op_attr_mask, params.flags) =
            (params.op_attr_mask | sys::UCP_OP_ATTR_FIELD_FLAGS, sys::UCP_AM_SEND_FLAG_EAGER);
        let (header, data) =
            if tail.is_empty() { (tail.into(), front.bytes) } else { (front.bytes, NonNull::from(tail)) };
        // SAFETY: the caller's promise.
        let request = unsafe {
            let ([header_start, start], api) = ([header, data].map(|it| it.as_ptr().cast()), &self.worker.api);
            api.ucp_am_send_nbx(to.0, ACTIVE_MESSAGE, header_start, header.len(), start, data.len(), &params)
        };
        if request.is_null() {
            return Ok(Posted::Gone);
        }
        self.operations.push(Operation { request, what: "a send", slots: smallvec![slot] });
        Ok(Posted::Pending)
    }

    unsafe fn transfer(&mut self, to: Endpoint, piece: Piece<Self>, slot: usize) -> io::Result<bool> {
        let Piece { kind, local, address, key: &Key { handle: key, .. } } = piece;
        let (api, start, len) = (&self.worker.api, local.bytes.as_ptr().cast::<c_void>(), local.bytes.len());
        // The reply's buffer also holds what a swap stores.
        let atomic = |operation, words: [u64; 2]| {
            let op_attr_mask = sys::UCP_OP_ATTR_FIELD_DATATYPE | sys::UCP_OP_ATTR_FIELD_REPLY_BUFFER;
            let datatype = (size_of::<u64>() as u64) << sys::UCP_DATATYPE_SHIFT | u64::from(sys::UCP_DATATYPE_CONTIG);
            let params = sys::ucp_request_param_t { op_attr_mask, datatype, reply_buffer: start, ..Default::default() };
            // SAFETY: the caller's promise, and an atomic piece has room for the words.
            unsafe {
                start.cast::<[u64; 2]>().write(words);
                api.ucp_atomic_op_nbx(to.0, operation, start.cast::<u64>().add(1).cast(), 1, address, key, &params)
            }
        };
        // SAFETY: the caller's promise.
        let (request, what) = unsafe {
            match kind {
                TransferKind::Read => {
                    (api.ucp_get_nbx(to.0, start, len, address, key, &parameters(local.region)), "a read")
                }
                TransferKind::Write => {
                    (api.ucp_put_nbx(to.0, start, len, address, key, &parameters(local.region)), "a write")
                }
                TransferKind::FetchAdd(addend) => (atomic(sys::UCP_ATOMIC_OP_ADD, [0, addend]), "a fetch-and-add"),
                TransferKind::CompareSwap { expected, new } => {
                    (atomic(sys::UCP_ATOMIC_OP_CSWAP, [new, expected]), "a swap")
                }
            }
        };
        if kind != TransferKind::Write {
            self.operations.push(Operation { request, what, slots: smallvec![slot] });
            return Ok(true);
        }
        // A write that fails later fails its endpoint, and so its flush.
        self.outcome(&Operation { request, what, slots: SmallVec::new() }, true).transpose()?;
        match self.unflushed.iter_mut().find(|(endpoint, _)| *endpoint == to) {
            Some((_, slots)) => slots.push(slot),
            None => self.unflushed.push((to, smallvec![slot])),
        }
        Ok(true)
    }

    fn poll(&mut self, mut report: Report) -> bool {
        let Worker { api, handle, .. } = &*self.worker;
        for (endpoint, slots) in self.unflushed.drain(..) {
            // SAFETY: the endpoint is open.
            let request = unsafe { api.ucp_ep_flush_nbx(endpoint.0, &Default::default()) };
            self.operations.push(Operation { request, what: "a write", slots });
        }
        self.callbacks.packets.take().iter().for_each(|packet| report(Event::Packet(packet, &[])));
        self.callbacks.report.set(Some(NonNull::from(&mut report).cast()));
        // SAFETY: the worker is open, and nothing else uses `report` meanwhile.
        let has_moved = unsafe { api.ucp_worker_progress(*handle) } > 0;
        self.callbacks.report.set(None);

        let (before, mut operations) = (self.operations.len(), mem::take(&mut self.operations));
        operations.retain(|operation| {
            let Some(outcome) = self.outcome(operation, false) else { return true };
            let copy = || outcome.as_ref().map(drop).map_err(|why| failure!("{why}"));
            operation.slots.iter().for_each(|&slot| report(Event::Ended(slot, copy())));
            false
        });
        self.operations = operations;
        for (endpoint, status) in self.callbacks.failures.take() {
            if let (Some(&peer), Err(why)) = (self.peers.get(&endpoint), self.worker.check("the connection", status)) {
                report(Event::LinkFailed(peer, why));
            }
        }
        has_moved || self.operations.len() < before
    }
}

impl Ucx {
    /// Says whether they have all ended in time.
    fn finish_operations(&mut self) -> bool {
        let start = Instant::now();
        while !(self.operations.is_empty() && self.unflushed.is_empty()) && start.elapsed() < CLOSING_TIME {
            self.poll(&mut |_| {});
        }
        self.operations.is_empty()
    }

    /// `None` while it is under way. Its request is freed once it has ended, or at once if it is to be `detached`.
    fn outcome(&self, &Operation { request, what, .. }: &Operation, detached: bool) -> Option<io::Result<()>> {
        if let Ok(status @ ..=sys::UCS_OK) = sys::ucs_status_t::try_from(request as isize) {
            return Some(self.worker.check(what, status));
        }
        // SAFETY: what is no status is a request, which the caller does not use once it has been freed.
        unsafe {
            let status =
                Some(self.worker.api.ucp_request_check_status(request)).filter(|&it| it != sys::UCS_INPROGRESS);
            if status.is_some() || detached {
                self.worker.api.ucp_request_free(request);
            }
            status.map(|status| self.worker.check(what, status))
        }
    }
}

impl Drop for Ucx {
    fn drop(&mut self) {
        // UCX may abort if an endpoint is closed while it still connects. A worker that is never polled again does no harm.
        if !self.finish_operations() {
            return mem::forget(self.worker.clone());
        }
        let (op_attr_mask, flags) = (sys::UCP_OP_ATTR_FIELD_FLAGS, sys::UCP_EP_CLOSE_FLAG_FORCE);
        let params = sys::ucp_request_param_t { op_attr_mask, flags, ..Default::default() };
        for (endpoint, _) in self.peers.drain() {
            // SAFETY: the endpoint is open, and not used again.
            let request = unsafe { self.worker.api.ucp_ep_close_nbx(endpoint.0, &params) };
            self.operations.push(Operation { request, what: "closing", slots: SmallVec::new() });
        }
        self.finish_operations();
    }
}

fn parameters(region: Option<&Region>) -> sys::ucp_request_param_t {
    let Some(&Region { handle: memh, memory_type, .. }) = region else { return Default::default() };
    let op_attr_mask = sys::UCP_OP_ATTR_FIELD_MEMH | sys::UCP_OP_ATTR_FIELD_MEMORY_TYPE;
    sys::ucp_request_param_t { op_attr_mask, memh, memory_type, ..Default::default() }
}

unsafe extern "C" fn on_packet(
    callbacks: *mut c_void,
    header: *const c_void,
    header_len: usize,
    data: *mut c_void,
    len: usize,
    attributes: *const sys::ucp_am_recv_param,
) -> sys::ucs_status_t {
    // SAFETY: UCX hands back the argument that it was given, and the bytes of an eager message for the time of this call.
    unsafe {
        // No rank sends by rendezvous, and the data of such a message is not here.
        if (*attributes).recv_attr & u64::from(sys::UCP_AM_RECV_ATTR_FLAG_RNDV) != 0 {
            return sys::UCS_OK;
        }
        let bytes =
            |start: *const c_void, len| if len == 0 { &[][..] } else { slice::from_raw_parts(start.cast(), len) };
        let (callbacks, header, data) = (&*callbacks.cast::<Callbacks>(), bytes(header, header_len), bytes(data, len));
        let (front, tail) = if header.is_empty() { (data, header) } else { (header, data) };
        match callbacks.report.get() {
            Some(report) => report.cast::<Report>().as_mut()(Event::Packet(front, tail)),
            None => callbacks.packets.borrow_mut().push([front, tail].concat()),
        }
    }
    sys::UCS_OK
}

unsafe extern "C" fn on_failure(callbacks: *mut c_void, endpoint: sys::ucp_ep_h, status: sys::ucs_status_t) {
    // SAFETY: UCX hands back the argument that it was given.
    unsafe { &*callbacks.cast::<Callbacks>() }.failures.borrow_mut().push((Endpoint(endpoint), status));
}
