//! RDMA: rendezvous by a read of the sender's memory, and plain reads and writes.
//!
//! The sender of a large message registers it and encloses the rkey in its RTS. The receiver reads it straight into
//! place, and sends a FIN. Scattered data, and memory that cannot be registered, is streamed.

use std::ptr::NonNull;

use ferry_datatype::Buffer;
use ferry_transport::{MemoryRegion, Peer, RemoteKey, Transfer, TransferKind};

use super::gpu::for_adapter;
use super::request_table::{Request, RequestKind, RequestTable};
use super::wire::{FrameKind, Rts};
use super::{Lane, Transports};
use crate::Key;

/// The most sends that keep memory pinned while they wait for their receives.
const MOST_REGISTRATIONS: usize = 128;

/// The sends whose buffers are registered.
#[derive(Default)]
pub struct Registrations {
    all: Vec<(Request, MemoryRegion)>,
    /// `RequestTable::completed` at the last look for those that have ended.
    completed: u32,
}

impl Transports {
    /// Registers the buffer of a send, if that is worth trying and can be done.
    pub fn register(&mut self, to: Peer, send: Request, requests: &RequestTable) -> Option<RemoteKey> {
        self.remote_access(to)?;
        // An RTS that found the network full comes here again, and an earlier send with this number may still be registered.
        self.deregister_where(|it| it == send);
        let buffer = Some(&requests[send].sink.buffer).filter(|_| self.registrations.all.len() < MOST_REGISTRATIONS)?;
        let network = self.remote_access(to)?;
        // SAFETY: only the receiver learns the rkey, and the send stays pending until it has finished reading.
        let (region, rkey) = unsafe {
            match for_adapter(buffer, buffer.len()) {
                Some((memory, gpu)) => buffer.device()?.in_context(|| network.register_on_gpu(memory, gpu)),
                None => network.register(row(buffer.contiguous()?, buffer.len())?, false),
            }
        }?;
        self.registrations.all.push((send, region));
        Some(rkey)
    }

    pub fn end_registrations(&mut self, requests: &mut RequestTable) {
        if !self.registrations.all.is_empty()
            && std::mem::replace(&mut self.registrations.completed, requests.completed) != requests.completed
        {
            self.deregister_where(|send| requests.find_pending(send).is_none());
        }
    }

    fn deregister_where(&mut self, mut has_ended: impl FnMut(Request) -> bool) {
        let mut registrations = std::mem::take(&mut self.registrations.all);
        for (_, region) in registrations.extract_if(.., |registration| has_ended(registration.0)) {
            self.fabric().into_iter().for_each(|fabric| fabric.deregister(region));
        }
        self.registrations.all = registrations;
    }
}

impl Lane {
    /// See [`Engine::start_rdma`](crate::Engine::start_rdma). The peer may be on this host, or be this process.
    pub fn start_rdma(
        &mut self,
        key: Key,
        kind: TransferKind,
        (remote, offset): (&RemoteKey, usize),
        buffer: &Buffer,
    ) -> Option<Request> {
        let local = NonNull::slice_from_raw_parts(
            NonNull::new(buffer.contiguous()?).unwrap_or(NonNull::dangling()),
            buffer.len(),
        );
        self.transports.fabric().filter(|fabric| fabric.is_current(remote))?;
        // Even an atomic transfer that fetches nothing must have something left to do.
        let request = self.start_transfer(key, buffer.clone(), buffer.len().max(1));
        let transfer =
            Transfer { peer: key.peer, kind, key: remote.clone(), offset, local, label: [request.word(), 0] };
        // SAFETY: a buffer is valid until its request completes.
        unsafe { self.transports.fabric()?.start(transfer) };
        Some(request)
    }

    /// Reads a matched message whose RTS came with an rkey, if all of it has a place to land.
    pub fn read_by_rdma(&mut self, receive: Request, rts: Rts, key: RemoteKey) {
        let record = &self.inbox.requests[receive];
        let (peer, label) = (record.envelope.key.peer, [receive.word(), rts.send]);
        let start = || {
            let network = self.transports.remote_access(peer).filter(|it| it.is_current(&key))?;
            let read = |local| Transfer { peer, kind: TransferKind::Read, key, offset: 0, local, label };
            // SAFETY: a buffer is valid until its request completes.
            unsafe {
                if let Some((local, gpu)) = for_adapter(&record.sink.buffer, record.len) {
                    return record
                        .sink
                        .buffer
                        .device()?
                        .in_context(|| network.start_on_gpu(read(local), gpu).then_some(()));
                }
                network.start(read(row(record.sink.direct_buffer(0, record.len)?, record.len)?));
            }
            Some(())
        };
        if start().is_none() {
            self.start_rendezvous(receive, rts);
        }
    }

    /// The label holds our request, and the peer's send if there is one.
    pub fn end_rdma(&mut self, peer: Peer, [request, send]: [u64; 2]) {
        let request = Request::from_bits(request as u32);
        let record = &self.inbox.requests[request];
        let len = record.len;
        if matches!(record.kind, RequestKind::Receive) {
            self.send_control(peer, FrameKind::Fin.header(send, len as u64));
            self.inbox.requests[request].sink.received_directly(0, len);
        }
        self.inbox.requests.advance(request, len);
    }
}

fn row(start: *mut u8, len: usize) -> Option<NonNull<[u8]>> {
    Some(NonNull::slice_from_raw_parts(NonNull::new(start).filter(|_| len > 0)?, len))
}
