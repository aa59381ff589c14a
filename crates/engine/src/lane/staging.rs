//! Messages from and to a GPU, on their way through pinned host memory.
//!
//! They are always streamed, so that a sender whose device fails has sent nothing wrong, and can say so. On a host a long one
//! is *lent*: the sender's device writes it to shared memory a piece at a time, and the receiver's reads it from there.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use bytemuck::bytes_of;
use ferry_datatype::gpu::{Device, Stream, keep_error};
use ferry_datatype::{Buffer, Download, Upload};
use ferry_error::{Error, Result, error};
use ferry_transport::Peer;
use ferry_transport::shm::{Heap, HeapRegion};
use rustc_hash::FxHashMap;

use super::inbox::Inbox;
use super::request_table::{Request, RequestTable, State};
use super::wire::{FrameKind, LentPiece, STARTED};
use super::{Lane, Transports};
use crate::Status;

/// On a host, a longer message from a GPU goes by rendezvous.
pub const LONGEST_EAGER_FROM_GPU: usize = 16 << 10;
/// Of each kind. Any further message copies a fragment at a time, so that pinned memory does not grow with the job.
const MOST_PIPELINES: usize = 8;
/// The shared memory of one lent message, which its pieces go round.
const AREA: usize = 4 << 20;
const PIECES_AHEAD: usize = 3;

/// The messages that are in mid-flight.
#[derive(Default)]
pub struct Pipelines {
    downloads: Vec<(Request, Download)>,
    uploads: Vec<(Request, Upload)>,
    loans: Vec<(Request, LentMessage)>,
    /// For each receive of a lent message, the latest piece, whose copy may be under way.
    borrowed: Vec<(Request, Borrowed)>,
    /// Each with the latest send that has used it.
    own_areas: Vec<(Request, Area)>,
    others_areas: FxHashMap<u64, Area>,
    /// What will fail, once its peer has nothing more to do with it.
    failures: Vec<(Request, Failure)>,
}

/// The state of [`QueuedSend::Stream`](super::outbox::QueuedSend::Stream).
pub struct Streaming<'a> {
    pub send: Request,
    pub target: u64,
    pub unsent: &'a mut Range<usize>,
    pub len: usize,
    pub fragment: usize,
}

/// A driver is never told to unpin it, so it stays mapped for good.
#[derive(Clone, Copy)]
struct Area(&'static HeapRegion);

struct LentMessage {
    area: Area,
    /// The pieces that the device has been asked for, and the receiver not yet told of.
    pieces: VecDeque<(Stream, Range<usize>)>,
}

struct Failure {
    error: Error,
    /// Of a send: whether its receiver knows.
    is_announced: bool,
}

struct Borrowed {
    stream: Stream,
    send: u64,
    len: usize,
}

impl Streaming<'_> {
    /// Sends some more of a buffer on a device, and says whether all has gone.
    #[cold]
    pub fn step(mut self, to: Peer, transports: &mut Transports, inbox: &mut Inbox) -> bool {
        let (Inbox { pipelines, requests, .. }, send) = (inbox, self.send);
        let is_first = self.target != STARTED && self.unsent.len() == self.len;
        if let Some(shm) = transports.on_host(to).filter(|_| is_first && !pipelines.is_streaming(send))
            && let Some(area) = pipelines.free_area(send, shm.heap(), requests)
        {
            pipelines.loans.push((send, LentMessage { area, pieces: VecDeque::new() }));
        }
        let (loan, record) = (pipelines.loans.iter_mut().find(|it| it.0 == send), &requests[send]);
        let (is_lent, buffer) = (loan.is_some(), &record.sink.buffer);
        if pipelines.failures.iter().all(|it| it.0 != send) {
            let reading = match loan {
                Some((_, loan)) => self.lend(to, transports, loan, buffer, record.remaining),
                None => self.copy(to, transports, &mut pipelines.downloads, buffer),
            };
            pipelines.note(send, reading);
        }
        // What has been lent is counted as the receiver gives it back.
        let uncounted = if is_lent { self.unsent.len() } else { self.len };
        let is_over = match pipelines.failures.iter_mut().find(|it| it.0 == send) {
            None => self.unsent.start == self.unsent.end,
            Some((_, Failure { is_announced, .. })) => {
                let header = FrameKind::Unreadable.header(self.target, 0);
                *is_announced = *is_announced || transports.send(to, header, 0, |_| ());
                *is_announced && record.remaining == uncounted
            }
        };
        if is_over {
            pipelines.advance(requests, send, uncounted);
            pipelines.abandon(send);
        }
        is_over
    }

    /// Sends the fragments of one chunk.
    fn copy(
        &mut self,
        to: Peer,
        transports: &mut Transports,
        all: &mut Vec<(Request, Download)>,
        buffer: &Buffer,
    ) -> Result<()> {
        let (Range { start, end }, mut single) = (self.unsent.clone(), None);
        let download = find_or_add(all, self.send, || Download::new(buffer, end))
            .unwrap_or_else(|| single.insert(Download::new(buffer, end.min(start + self.fragment))));
        for bytes in download.bytes_from(start)?.chunks(self.fragment) {
            let header = FrameKind::Data.header(self.target, self.unsent.start as u64);
            if !transports.send(to, header, bytes.len(), |room| room.copy_from_slice(bytes)) {
                break;
            }
            self.unsent.start += bytes.len();
        }
        Ok(())
    }

    /// Lends one piece, unless the area is full. The receiver has yet to take `remaining` bytes.
    fn lend(
        &mut self,
        to: Peer,
        transports: &mut Transports,
        loan: &mut LentMessage,
        buffer: &Buffer,
        remaining: usize,
    ) -> Result<()> {
        let (device, first) = (buffer.device().expect("it is on a device"), self.unsent.end - self.len);
        let (piece_len, place) = (piece_len(self.len), |offset: usize| (offset - first) % AREA);
        let end = self.unsent.end.min(self.unsent.end.saturating_sub(remaining).max(first) + AREA);
        let mut next = loan.pieces.back().map_or(self.unsent.start, |(_, range)| range.end);
        while next < end && loan.pieces.len() < PIECES_AHEAD {
            let (stream, range) = loan.pieces.push_back_mut((Stream::new(device), next..end.min(next + piece_len)));
            // SAFETY: the receiver has given this part of the area back, and hears of it only after the wait.
            unsafe { buffer.start_packing(stream, range.clone(), loan.area.pinned(device) + place(next)) };
            next = range.end;
        }
        let Some((stream, range)) = loan.pieces.front_mut() else { return Ok(()) };
        stream.finish()?;
        let [place, offset, len] = [place(range.start), range.start, range.len()].map(|it| it as u64);
        let piece = LentPiece { area: loan.area.0.address(), place, offset, len };
        let header = FrameKind::Lent.header(self.target, self.send.word());
        if transports.send(to, header, size_of_val(&piece), |room| room.copy_from_slice(bytes_of(&piece))) {
            self.unsent.start = range.end;
            loan.pieces.pop_front();
        }
        Ok(())
    }
}

/// Each piece costs microseconds, and the last one's second copy overlaps nothing, so their number goes with the square root of the length.
fn piece_len(len: usize) -> usize {
    (256 * len.isqrt()).next_power_of_two().clamp(128 << 10, AREA / 4)
}

impl Pipelines {
    /// Takes a fragment for a receive on a device. With the last, all of them are in place.
    #[cold]
    pub fn deliver(&mut self, requests: &mut RequestTable, receive: Request, offset: usize, bytes: &[u8]) {
        let (record, mut single) = (&requests[receive], None);
        let new = || Upload::new(&record.sink.buffer);
        find_or_add(&mut self.uploads, receive, new).unwrap_or_else(|| single.insert(new())).put(offset, bytes);
        let is_last = record.remaining == bytes.len();
        if let Some(upload) = single.or_else(|| is_last.then(|| take(&mut self.uploads, receive))?) {
            self.note(receive, upload.finish());
        }
        self.advance(requests, receive, bytes.len());
    }

    /// Has a request fail at its end if a copy for it has.
    pub fn note(&mut self, request: Request, copy: Result<()>) {
        if let Err(error) = copy
            && self.failures.iter().all(|it| it.0 != request)
        {
            self.failures.push((request, Failure { error, is_announced: false }));
        }
    }

    fn advance(&mut self, requests: &mut RequestTable, request: Request, len: usize) {
        match (requests[request].remaining == len).then(|| take(&mut self.failures, request)).flatten() {
            Some(Failure { error, .. }) => {
                if requests[request].state == State::Abandoned {
                    keep_error(error.clone());
                }
                requests.finish(request, Status::failed(error));
            }
            None => requests.advance(request, len),
        }
    }

    /// Waits for the copies of a request, and forgets it.
    pub fn abandon(&mut self, request: Request) {
        self.downloads.retain(|it| it.0 != request);
        self.uploads.retain(|it| it.0 != request);
        self.loans.retain(|it| it.0 != request);
        self.borrowed.retain(|it| it.0 != request);
        self.failures.retain(|it| it.0 != request);
    }

    fn is_streaming(&self, send: Request) -> bool {
        self.loans.iter().any(|it| it.0 == send) || self.downloads.iter().any(|it| it.0 == send)
    }

    fn free_area(&mut self, send: Request, heap: &Arc<Heap>, requests: &mut RequestTable) -> Option<Area> {
        if let Some((user, area)) = self.own_areas.iter_mut().find(|it| requests.find_pending(it.0).is_none()) {
            *user = send;
            return Some(*area);
        }
        let region = (self.own_areas.len() < MOST_PIPELINES).then(|| heap.allocate(AREA).ok())??;
        Some(self.own_areas.push_mut((send, Area::of(region))).1)
    }

    fn others_area(&mut self, heap: &Arc<Heap>, address: u64) -> Option<Area> {
        let known = self.others_areas.get(&address).copied();
        known.or_else(|| Some(*self.others_areas.entry(address).or_insert(Area::of(heap.map(address, AREA).ok()?))))
    }
}

impl Area {
    fn of(region: HeapRegion) -> Self {
        Self(Box::leak(Box::new(region)))
    }

    /// Its address, for that device's copies.
    fn pinned(self, device: &Device) -> usize {
        let start = self.0.as_ptr().expose_provenance();
        // SAFETY: it is never unmapped.
        unsafe { device.pin(start..start + AREA) };
        start
    }
}

impl Lane {
    /// Starts to copy a lent piece, and gives back the one before it.
    pub fn borrow(&mut self, peer: Peer, receive: Request, send: u64, piece: LentPiece) {
        let [place, offset, len] = [piece.place, piece.offset, piece.len].map(|it| it as usize);
        let (record, pipelines) = (&self.inbox.requests[receive], &mut self.inbox.pipelines);
        let (sink, end) = (&record.sink, record.len.min(record.sink.buffer.len()));
        let shm = self.transports.on_host(peer).filter(|_| place + len <= AREA && offset + len <= end);
        let Some(area) = shm.and_then(|shm| pipelines.others_area(shm.heap(), piece.area)) else {
            return ferry_transport::Receiver::lost(
                &mut self.inbox,
                peer,
                "its memory for a GPU's data cannot be mapped",
            );
        };
        let Some(device) = sink.buffer.device() else {
            // SAFETY: the piece lies in the area, and is ours until the FIN.
            sink.put(offset, unsafe { std::slice::from_raw_parts(area.0.as_ptr().add(place), len) });
            return self.acknowledge(peer, receive, send, len);
        };
        let mut stream = Stream::new(device);
        // SAFETY: as above, and the FIN follows a wait.
        unsafe { sink.buffer.start_unpacking(&mut stream, offset..offset + len, area.pinned(device) + place) };
        self.give_back(peer, receive);
        self.inbox.pipelines.borrowed.push((receive, Borrowed { stream, send, len }));
        if offset + len == end {
            self.give_back(peer, receive);
        }
    }

    /// Fails a receive, or the collector of an unexpected message, of which no more will come.
    pub fn fail_unreadable(&mut self, peer: Peer, receive: Request) {
        self.give_back(peer, receive);
        self.inbox.pipelines.abandon(receive);
        self.inbox.requests.finish(receive, unreadable());
    }

    fn give_back(&mut self, peer: Peer, receive: Request) {
        if let Some(Borrowed { mut stream, send, len }) = take(&mut self.inbox.pipelines.borrowed, receive) {
            self.inbox.pipelines.note(receive, stream.finish());
            self.acknowledge(peer, receive, send, len);
        }
    }

    pub(super) fn acknowledge(&mut self, peer: Peer, receive: Request, send: u64, len: usize) {
        self.send_control(peer, FrameKind::Fin.header(send, len as u64));
        self.inbox.pipelines.advance(&mut self.inbox.requests, receive, len);
    }
}

pub fn unreadable() -> Status {
    Status::failed(error!(Other, "the sender's GPU has failed, and its message could not be read"))
}

fn take<T>(all: &mut Vec<(Request, T)>, request: Request) -> Option<T> {
    Some(all.remove(all.iter().position(|it| it.0 == request)?).1)
}

fn find_or_add<T>(all: &mut Vec<(Request, T)>, request: Request, new: impl FnOnce() -> T) -> Option<&mut T> {
    match all.iter().position(|it| it.0 == request) {
        Some(place) => Some(&mut all[place].1),
        None => (all.len() < MOST_PIPELINES).then(|| &mut all.push_mut((request, new())).1),
    }
}
