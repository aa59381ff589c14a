//! Partitioned communication.
//!
//! The nth send with some destination and tag pairs with the nth such receive, so both ends can derive a context of
//! their own. Each run of ready partitions travels on it as a [`RunHeader`] and then the data, in one message if that is
//! short. A short run waits for its neighbours, but only until the next progress poll. A run that the sender's GPU fails to
//! deliver travels without its data, which fails both ends.

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};

use bytemuck::{Pod, Zeroable};
use ferry_engine::{Partitions, Runner};

use crate::datatype::Buffer;
use crate::{Comm, Error, PROC_NULL, Process, Request, Result, Status, ensure, error};

const HEADER: i32 = 0;
const DATA: i32 = 1;
/// Adjacent ready partitions are sent once they reach this many bytes, without waiting for more.
const LONG_RUN: usize = 128 << 10;
/// With this many runs that could not leave at once, a round starts to forget those that have.
const MANY_SENDS: usize = 1024;
/// The most data that shares a message with its header.
const ENCLOSED: usize = 512;

/// One end of a partitioned transfer.
struct Partitioned {
    /// An inter-communicator whose remote group is the other end; `None` for `PROC_NULL`.
    pair: Option<Comm>,
    side: Side,
    buffer: Buffer,
    partitions: usize,
    partition_len: usize,
    round: Mutex<Round>,
}

#[derive(Clone, Copy, PartialEq, Hash)]
pub enum Side {
    Send,
    Receive,
}

#[derive(Default)]
struct Round {
    /// For each partition, 1 until it is ready to send, or the bytes that have yet to arrive.
    missing: Vec<usize>,
    /// The partitions that are not ready.
    unready: usize,
    /// Ready, but not sent.
    held: Range<usize>,
    /// The event that ends the round of a send.
    end: Option<Request>,
    /// Whether the next poll will send what is held.
    has_reminder: bool,
    /// Why a run has gone without its data.
    failure: Option<Error>,
    /// Each with the packed bytes that it reads, unless it reads the user's buffer.
    sends: Vec<(Request, Vec<u8>)>,
    /// How many of them were left when the complete ones were last freed.
    sends_left_pending: usize,
}

/// Announces some of the sender's partitions.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct RunHeader {
    first: usize,
    count: usize,
    partitions: usize,
    partition_len: usize,
}

/// An inactive persistent request for a buffer of equally long partitions.
pub fn init(comm: &Comm, side: Side, buffer: Buffer, partitions: usize, rank: i32, tag: i32) -> Result<Request> {
    ensure!(tag >= 0, Tag, "the tag is {tag}; partitioned calls take no wildcard");
    let pair = (rank != PROC_NULL).then(|| pair_with(comm, side, rank, tag)).transpose()?;
    let partition_len = buffer.len().checked_div(partitions).unwrap_or(0);
    let end = Arc::new(Partitioned { pair, side, buffer, partitions, partition_len, round: Mutex::default() });
    if let Some(pair) = &end.pair {
        let owner = Arc::downgrade(&end);
        comm.engine().add_child_context(comm.lane(), pair.context(), comm.context(), owner);
    }
    let (process, lane, owner, this) = (comm.process().clone(), comm.lane(), comm.owner(), end.clone());
    let start = move || {
        let mut round = this.begin_round();
        if side == Side::Receive {
            drop(round);
            let status = Status { source: rank, tag, ..Status::EMPTY };
            return Ok(process.engine().spawn(lane, owner, Runner::ProgressThread, this.clone().receive(status)));
        }
        let end = *round.end.insert(process.engine().event(lane, owner));
        if this.partitions == 0 {
            this.end_round(&process, round);
        }
        Ok(end)
    };
    comm.engine().persistent(lane, owner, Box::new(start), Some(end))
}

fn pair_with(comm: &Comm, side: Side, rank: i32, tag: i32) -> Result<Comm> {
    let (me, other) = (comm.process().me(), comm.partners().peer(comm.partners().check_rank(rank)?));
    let sender = comm.process().peers.identity(if side == Side::Send { me } else { other });
    let stream = comm.context().derive(sender).derive_from(tag);
    let nth = comm.repeats.count(stream.derive_from(side).derive_from(rank));
    Ok(comm.private_line(stream.derive(nth), other))
}

/// Sends some partitions of an active request.
#[inline]
pub fn ready(process: &Process, request: Request, partitions: Range<i64>) -> Result<()> {
    with_end(process, request, Side::Send, |end, is_active| {
        ensure!(is_active, Request, "the request has not been started");
        let (partitions, mut round) = (end.check(partitions)?, end.round());
        if let Some(again) = partitions.clone().find(|&partition| round.missing[partition] == 0) {
            return Err(error!(Arg, "partition {again} is already marked ready"));
        }
        if round.sends.len() >= MANY_SENDS {
            end.retire_sends(&mut round)?;
        }
        end.mark_ready(&mut round, partitions);
        if round.unready == 0 {
            end.end_round(process, round);
        } else if !round.held.is_empty() && !std::mem::replace(&mut round.has_reminder, true) {
            process.engine().remind_at_next_poll(request);
        }
        Ok(())
    })
}

/// Every partition of an inactive request counts as arrived.
pub fn arrived(process: &Process, request: Request, partition: i64) -> Result<bool> {
    with_end(process, request, Side::Receive, |end, _| {
        let partition = end.check(partition..partition + 1)?.start;
        let has_arrived = || end.round().missing.get(partition).is_none_or(|&bytes| bytes == 0);
        Ok(has_arrived() || process.engine().test(request)? || has_arrived())
    })
}

/// `work` is also told whether the request is active.
#[inline]
fn with_end<T>(
    process: &Process,
    request: Request,
    side: Side,
    work: impl FnOnce(&Partitioned, bool) -> Result<T>,
) -> Result<T> {
    let outcome = process.engine().with_partitions(request, |end, is_active| {
        end.downcast_ref::<Partitioned>().filter(|end| end.side == side).map(|end| work(end, is_active))
    });
    let call = if side == Side::Send { "MPI_Psend_init" } else { "MPI_Precv_init" };
    outcome.unwrap_or_else(|| Err(error!(Request, "the request is not from {call}")))
}

impl Partitioned {
    fn round(&self) -> MutexGuard<'_, Round> {
        self.round.lock().unwrap()
    }

    fn check(&self, Range { start, end }: Range<i64>) -> Result<Range<usize>> {
        let (last, count) = (end - 1, self.partitions);
        let outside = if start < 0 { start } else { last };
        ensure!(start >= 0 && end <= count as i64, Arg, "there is no partition {outside} among {count}");
        ensure!(start < end, Arg, "the range of partitions runs backwards, from {start} to {last}");
        Ok(start as usize..end as usize)
    }

    fn begin_round(&self) -> MutexGuard<'_, Round> {
        let mut round = self.round();
        // An empty partition arrives with the end of the round.
        let missing = if self.side == Side::Send { 1 } else { self.partition_len.max(1) };
        round.missing.clear();
        round.missing.resize(self.partitions, missing);
        (round.unready, round.has_reminder, round.sends_left_pending) = (self.partitions, false, 0);
        round
    }

    #[inline]
    fn mark_ready(&self, round: &mut Round, partitions: Range<usize>) {
        round.unready -= partitions.len();
        round.missing[partitions.clone()].fill(0);
        if round.held.end != partitions.start {
            self.send_held(round);
            round.held.start = partitions.start;
        }
        round.held.end = partitions.end;
        if round.held.len() * self.partition_len >= LONG_RUN {
            self.send_held(round);
        }
    }

    /// Frees the complete sends, each time that the list has doubled. Fails if there is no room for more.
    #[cold]
    fn retire_sends(&self, round: &mut Round) -> Result<()> {
        let Some(pair) = &self.pair else { return Ok(()) };
        if round.sends.len() >= 2 * round.sends_left_pending {
            for (send, _bytes) in round.sends.extract_if(.., |(send, _)| !pair.engine().is_pending(*send)) {
                round.failure = round.failure.take().or(pair.engine().collect(send).err());
            }
            round.sends_left_pending = round.sends.len();
        }
        pair.engine().check_room(pair.lane())
    }

    /// Sends what is left. The round ends once all has gone, which takes a task only if some of it must wait.
    fn end_round(&self, process: &Process, mut round: MutexGuard<Round>) {
        self.send_held(&mut round);
        let Some(end) = round.end.take() else { return };
        let (sends, mut outcome) = (std::mem::take(&mut round.sends), Status::EMPTY);
        outcome.error = round.failure.take();
        // Another thread may free this transfer as soon as the round has ended.
        drop(round);
        let Some(pair) = self.pair.as_ref().filter(|_| !sends.is_empty()) else {
            return process.engine().signal(end, outcome);
        };
        let owner = pair.process().clone();
        let task = process.engine().spawn(pair.lane(), 0, Runner::ProgressThread, async move {
            for (send, _bytes) in sends {
                outcome.error = outcome.error.or(owner.engine().completion(send).await.error);
            }
            owner.engine().signal(end, outcome);
            Ok(Status::EMPTY)
        });
        _ = process.engine().free_request(task);
    }

    /// Without any partition, the one header says so.
    fn send_held(&self, round: &mut Round) {
        let (first, count) = (round.held.start, round.held.len());
        round.held.start = round.held.end;
        let Some(pair) = self.pair.as_ref().filter(|_| count > 0 || self.partitions == 0) else { return };
        let header = RunHeader { first, count, partitions: self.partitions, partition_len: self.partition_len };
        let bytes = header.bytes();
        let mut send = |tag, data: Buffer, packed: Vec<u8>| match pair.send_internal(0, tag, &data) {
            Request::DONE => {}
            send => round.sends.push((send, packed)),
        };
        let mut pack = |into: &mut [u8]| match self.buffer.try_pack(bytes.start, into) {
            Ok(()) => into.len(),
            Err(error) => {
                round.failure.get_or_insert(error);
                0
            }
        };
        let mut message = [0; size_of::<RunHeader>() + ENCLOSED];
        let (front, rest) = message.split_at_mut(size_of::<RunHeader>());
        front.copy_from_slice(bytemuck::bytes_of(&header));
        let enclosed = rest.get_mut(..bytes.len()).map(&mut pack);
        let message = &mut message[..size_of::<RunHeader>() + enclosed.unwrap_or(0)];
        if !pair.send_internal_at_once(0, HEADER, message) {
            let message = message.to_vec();
            // SAFETY: the round keeps the vector until its send is over.
            send(HEADER, unsafe { Buffer::of(&message) }, message);
        }
        if enclosed.is_some() {
            return;
        } else if self.buffer.contiguous().is_some() {
            return send(DATA, self.buffer.part(bytes), Vec::new());
        }
        let mut packed = vec![0; bytes.len()];
        let len = pack(&mut packed);
        // SAFETY: as above.
        send(DATA, unsafe { Buffer::of(&packed[..len]) }, packed);
    }

    async fn receive(self: Arc<Self>, status: Status) -> Result<Status> {
        let Some(pair) = &self.pair else { return Ok(Status::FROM_NOBODY) };
        let (mut message, mut announced, room) = ([0; size_of::<RunHeader>() + ENCLOSED], 0, self.buffer.len());
        let mut is_whole = true;
        loop {
            let len = pair.receive_bytes(Some(0), HEADER, &mut message).await?.bytes as usize;
            let (header, enclosed) = message[..len].split_at(size_of::<RunHeader>());
            let header: RunHeader = bytemuck::pod_read_unaligned(header);
            // Too long a message is reported once all of it has come.
            let (start, end) = (header.bytes().start.min(room), header.bytes().end.min(room));
            if header.bytes().len() > ENCLOSED {
                is_whole &= self.receive_run(pair, start..end).await?;
            } else if let Some(data) = enclosed.get(..end - start) {
                self.buffer.unpack(start, data);
            } else {
                is_whole = false;
            }
            if is_whole {
                self.note_arrival(start..end);
            }
            announced += header.count;
            if announced == header.partitions {
                let (sent, source) = (header.partitions * header.partition_len, status.source);
                ensure!(sent <= room, Truncate, "rank {source} sends {sent} bytes; the partitions hold {room}");
                ensure!(is_whole, Other, "rank {source}'s GPU has failed, and a partition could not be read");
                return Ok(Status { bytes: sent as u64, ..status });
            }
        }
    }

    /// Says whether it has come with its data.
    async fn receive_run(&self, pair: &Comm, bytes: Range<usize>) -> Result<bool> {
        let mut packed = self.buffer.contiguous().is_none().then(|| vec![0; bytes.len()]);
        // SAFETY: the receive is awaited at once.
        let room = packed.as_mut().map_or_else(|| self.buffer.part(bytes.clone()), |it| unsafe { Buffer::of_mut(it) });
        let received = pair.process().engine().completion(pair.receive_internal(Some(0), DATA, room)).await;
        received.error.filter(|error| error.class() != crate::Class::Truncate).map_or(Ok(()), Err)?;
        let has_data = received.bytes as usize >= bytes.len();
        if let Some(packed) = packed.filter(|_| has_data) {
            self.buffer.unpack(bytes.start, &packed);
        }
        Ok(has_data)
    }

    fn note_arrival(&self, mut bytes: Range<usize>) {
        let mut round = self.round();
        while !bytes.is_empty() {
            let partition = bytes.start / self.partition_len;
            let end = bytes.end.min((partition + 1) * self.partition_len);
            round.missing[partition] -= end - bytes.start;
            bytes.start = end;
        }
    }
}

impl Partitions for Partitioned {
    fn remind(&self) {
        let mut round = self.round();
        round.has_reminder = false;
        if !round.held.is_empty() {
            self.send_held(&mut round);
        }
    }
}

impl RunHeader {
    fn bytes(&self) -> Range<usize> {
        self.first * self.partition_len..(self.first + self.count) * self.partition_len
    }
}
