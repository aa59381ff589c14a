//! Long messages from and to a GPU: a pipeline through the host, or one copy, by IPC or by the adapter.

use std::ptr::{NonNull, without_provenance_mut};

use bytemuck::{bytes_of, try_pod_read_unaligned};
use ferry_datatype::gpu::Place;
use ferry_datatype::{Buffer, Download, Upload};
use ferry_transport::{Gpu, Peer, RemoteKey};

use super::request_table::{Request, RequestTable};
use super::wire::Rts;
use super::{Lane, Transports};

/// In each direction. Any further message copies a fragment at a time, so that pinned memory does not grow with the job.
const MOST_PIPELINES: usize = 8;

/// The messages that are in mid-flight.
#[derive(Default)]
pub struct Pipelines {
    downloads: Vec<(Request, Download)>,
    uploads: Vec<(Request, Upload)>,
}

impl Pipelines {
    /// The next fragment of a send from a device: at `most` so many bytes from `start` on. `None` if it has no pipeline.
    #[cold]
    pub fn fragment(&mut self, send: Request, buffer: &Buffer, start: usize, most: usize) -> Option<&[u8]> {
        let download = find_or_add(&mut self.downloads, send, || Download::new(buffer, buffer.len()))?;
        let bytes = download.bytes_from(start);
        Some(&bytes[..bytes.len().min(most)])
    }

    #[cold]
    pub fn end_send(&mut self, send: Request) {
        self.downloads.retain(|it| it.0 != send);
    }

    /// Takes a fragment for a receive on a device. With the last, all of them are in place.
    #[cold]
    pub fn deliver(&mut self, requests: &RequestTable, receive: Request, offset: usize, bytes: &[u8]) {
        let record = &requests[receive];
        match find_or_add(&mut self.uploads, receive, || Upload::new(&record.sink.buffer)) {
            Some(upload) => upload.put(offset, bytes),
            None => record.sink.put(offset, bytes),
        }
        if record.remaining == bytes.len() {
            self.uploads.retain(|it| it.0 != receive);
        }
    }

    /// Waits for the copies of a request that is given up.
    pub fn abandon(&mut self, request: Request) {
        self.end_send(request);
        self.uploads.retain(|it| it.0 != request);
    }
}

fn find_or_add<T>(all: &mut Vec<(Request, T)>, request: Request, new: impl FnOnce() -> T) -> Option<&mut T> {
    match all.iter().position(|it| it.0 == request) {
        Some(place) => Some(&mut all[place].1),
        None => (all.len() < MOST_PIPELINES).then(|| &mut all.push_mut((request, new())).1),
    }
}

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
            let import = device.import(peer.0.into(), try_pod_read_unaligned(&key.0).ok()?)?;
            // SAFETY: the send stays pending until the FIN, and the import outlasts the copy.
            target.copy_from(&unsafe { Buffer::on_device(device, import.address, len) });
            Some(())
        };
        if copy().is_none() {
            return self.start_rendezvous(receive, rts);
        }
        self.send_control(peer, rts.fin(len));
        self.inbox.requests.advance(receive, len);
    }
}
