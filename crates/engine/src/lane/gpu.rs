//! Long messages from and to a GPU in one copy, by IPC or by the adapter.

use std::ptr::{NonNull, without_provenance_mut};

use bytemuck::{bytes_of, try_pod_read_unaligned};
use ferry_datatype::Buffer;
use ferry_datatype::gpu::{Place, Stream};
use ferry_transport::{Gpu, Peer, RemoteKey};

use super::request_table::Request;
use super::wire::Rts;
use super::{Lane, Transports};

/// The first `len` bytes of a buffer, if they are in a row on a GPU and of a kind that an adapter may reach.
pub fn for_adapter(buffer: &Buffer, len: usize) -> Option<(NonNull<[u8]>, Gpu)> {
    let (device, start) = buffer.device_run().filter(|_| len <= buffer.len())?;
    let gpu = match device.place_of(start)? {
        Place::Cuda(ordinal) => Gpu::Cuda(ordinal),
        Place::Hip(ordinal) => Gpu::Rocm(ordinal),
    };
    Some((NonNull::slice_from_raw_parts(NonNull::new(without_provenance_mut(start))?, len), gpu))
}

impl Transports {
    /// What the receiver needs to map a send's buffer.
    pub fn export(&mut self, to: Peer, buffer: &Buffer) -> Option<RemoteKey> {
        let (device, start) = buffer.device_run().filter(|_| self.gpu_ipc && self.on_host(to).is_some())?;
        Some(RemoteKey(bytes_of(&device.export(start, buffer.len())?).into()))
    }
}

impl Lane {
    /// Reads a matched message whose RTS came with an export, or else has it streamed.
    pub fn read_by_ipc(&mut self, receive: Request, rts: Rts, key: RemoteKey) {
        let record = &self.inbox.requests[receive];
        let (peer, len, target) = (record.envelope.key.peer, record.len, &record.sink.buffer);
        let copy = || {
            let device = target.device()?;
            let import = device.import(
                peer.0.into(),
                try_pod_read_unaligned(&key.0).ok()?,
                len,
                self.transports.gpu_ipc_cache,
            )?;
            let mut stream = Stream::new(device);
            // SAFETY: the send stays pending until the FIN, and the import outlasts the copy.
            unsafe { target.start_unpacking(&mut stream, 0..len.min(target.len()), import.address) };
            Some(stream.finish())
        };
        let Some(outcome) = copy() else { return self.start_rendezvous(receive, rts) };
        self.inbox.pipelines.note(receive, outcome);
        self.acknowledge(peer, receive, rts.send, len);
    }
}
