//! Partitioned communication.
//!
//! The nth send with some destination and tag pairs with the nth such receive, so both ends can derive a context of
//! their own. Each run of ready partitions travels on it as a [`Notice`] and then the data, in one message if that is
//! short. A short run waits for its neighbours, but only until the next turn of progress.

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};

use bytemuck::{Pod, Zeroable};

use crate::datatype::Buffer;
use crate::process::Runner;
use crate::request::Progress;
use crate::{Comm, PROC_NULL, Process, Request, Result, Status, ensure, error};

const NOTICE: i32 = 0;
const DATA: i32 = 1;
/// A run of this many bytes is worth messages of its own.
const LONG_RUN: usize = 128 << 10;
/// The most data that shares a message with its notice.
const ENCLOSED: usize = 512;

/// One end of a partitioned transfer.
pub(crate) struct Partitioned {
    /// An inter-communicator whose remote group is the other end; `None` for `PROC_NULL`.
    line: Option<Comm>,
    direction: Direction,
    buffer: Buffer,
    partitions: usize,
    partition_len: usize,
    round: Mutex<Round>,
}

#[derive(Clone, Copy, PartialEq, Hash)]
pub enum Direction {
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
    /// Completed to wake the sending task, when partitions are held or all are ready.
    alarm: Option<Request>,
    /// Each with the packed bytes that it reads, unless it reads the user's buffer.
    sends: Vec<(Request, Vec<u8>)>,
}

/// Announces some of the sender's partitions.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Notice {
    first: usize,
    count: usize,
    partitions: usize,
    partition_len: usize,
}

impl Comm {
    /// An inactive persistent request for a buffer of equally long partitions.
    pub fn partitioned(
        &self,
        direction: Direction,
        buffer: Buffer,
        partitions: usize,
        rank: i32,
        tag: i32,
    ) -> Result<Request> {
        ensure!(tag >= 0, Tag, "the tag is {tag}; partitioned calls take no wildcard");
        let line = (rank != PROC_NULL).then(|| self.line_to(direction, rank, tag)).transpose()?;
        let partition_len = buffer.len().checked_div(partitions).unwrap_or(0);
        let end = Arc::new(Partitioned { line, direction, buffer, partitions, partition_len, round: Mutex::default() });
        if let Some(line) = &end.line {
            let owner = Arc::downgrade(&end);
            self.process().engine(self.lane()).inbox.ruins.add_offshoot(line.context(), self.context(), owner);
        }
        let (process, lane, owner, this) = (self.process().clone(), self.lane(), self.owner(), end.clone());
        let start = move || {
            let (end, status) = (this.clone(), Status { source: rank, tag, ..Status::EMPTY });
            end.begin_round();
            Ok(match direction {
                Direction::Send => process.spawn(lane, owner, Runner::Helper, end.send(process.clone(), lane)),
                Direction::Receive => process.spawn(lane, owner, Runner::Helper, end.receive(status)),
            })
        };
        let request = self.process().persistent(lane, owner, Box::new(start))?;
        self.process().with_persistent(request, |persistent| persistent.partitioned = Some(end)).map(|()| request)
    }

    fn line_to(&self, direction: Direction, rank: i32, tag: i32) -> Result<Self> {
        let (me, other) = (self.process().me(), self.partners().peer(self.partners().check_rank(rank)?));
        let sender = self.process().identity(if direction == Direction::Send { me } else { other });
        let stream = self.context().derive(sender).derive_from(tag);
        let nth = self.repeats.count(stream.derive_from(direction).derive_from(rank));
        Ok(self.private_line(stream.derive(nth), other))
    }
}

impl Process {
    /// Sends some partitions of an active request.
    pub fn partitions_ready(&self, request: Request, partitions: Range<i64>) -> Result<()> {
        let end = self.partitioned_end(request, Direction::Send)?;
        ensure!(self.progress_of(request)? != Progress::Inactive, Request, "the request has not been started");
        let partitions = end.check(partitions)?;
        let mut round = end.round();
        if let Some(again) = partitions.clone().find(|&partition| round.missing[partition] == 0) {
            return Err(error!(Arg, "partition {again} is already marked ready"));
        }
        round.missing[partitions.clone()].fill(0);
        end.mark_ready(self, &mut round, partitions);
        Ok(())
    }

    /// Every partition of an inactive request counts as arrived.
    pub fn partition_arrived(&self, request: Request, partition: i64) -> Result<bool> {
        let end = self.partitioned_end(request, Direction::Receive)?;
        let partition = end.check(partition..partition + 1)?.start;
        let has_arrived = || end.round().missing.get(partition).is_none_or(|&bytes| bytes == 0);
        Ok(has_arrived() || self.test(request)? || has_arrived())
    }

    fn partitioned_end(&self, request: Request, direction: Direction) -> Result<Arc<Partitioned>> {
        let end = self.with_persistent(request, |persistent| persistent.partitioned.clone()).ok().flatten();
        let call = if direction == Direction::Send { "MPI_Psend_init" } else { "MPI_Precv_init" };
        end.filter(|end| end.direction == direction).ok_or_else(|| error!(Request, "the request is not from {call}"))
    }
}

impl Partitioned {
    fn round(&self) -> MutexGuard<'_, Round> {
        self.round.lock().unwrap()
    }

    fn check(&self, Range { start, end }: Range<i64>) -> Result<Range<usize>> {
        let (last, count) = (end - 1, self.partitions);
        ensure!(
            start >= 0 && end <= count as i64,
            Arg,
            "there is no partition {} among {count}",
            if start < 0 { start } else { last }
        );
        ensure!(start < end, Arg, "the range of partitions runs backwards, from {start} to {last}");
        Ok(start as usize..end as usize)
    }

    fn begin_round(&self) {
        let mut round = self.round();
        // An empty partition arrives with the end of the round.
        let missing = if self.direction == Direction::Send { 1 } else { self.partition_len.max(1) };
        round.missing.clear();
        round.missing.resize(self.partitions, missing);
        round.unready = self.partitions;
    }

    fn mark_ready(&self, process: &Process, round: &mut Round, partitions: Range<usize>) {
        round.unready -= partitions.len();
        if round.held.end != partitions.start {
            self.send_held(round);
            round.held.start = partitions.start;
        }
        round.held.end = partitions.end;
        if round.unready == 0 || round.held.len() * self.partition_len >= LONG_RUN {
            self.send_held(round);
        }
        if let Some(alarm) = round.alarm.take_if(|_| round.unready == 0 || !round.held.is_empty()) {
            process.engine(alarm.lane()).slots().finish(alarm, Status::EMPTY);
            process.notify_with_helper();
        }
    }

    /// Without any partition, the one notice says so.
    fn send_held(&self, round: &mut Round) {
        let (first, count) = (round.held.start, round.held.len());
        round.held.start = round.held.end;
        if let Some(line) = self.line.as_ref().filter(|_| count > 0 || self.partitions == 0) {
            let notice = Notice { first, count, partitions: self.partitions, partition_len: self.partition_len };
            let bytes = notice.bytes();
            let mut send = |tag, data: Buffer, packed: Vec<u8>| match line.send_internal(0, tag, &data) {
                Request::DONE => {}
                send => round.sends.push((send, packed)),
            };
            let enclosed = if bytes.len() <= ENCLOSED { bytes.len() } else { 0 };
            let mut message = vec![0; size_of::<Notice>() + enclosed];
            let (front, rest) = message.split_at_mut(size_of::<Notice>());
            front.copy_from_slice(bytemuck::bytes_of(&notice));
            self.buffer.pack(bytes.start, rest);
            // SAFETY: the round keeps the vector until its send is over.
            send(NOTICE, unsafe { Buffer::of(&message) }, message);
            if enclosed == bytes.len() {
                return;
            } else if self.buffer.contiguous().is_some() {
                return send(DATA, self.buffer.part(bytes), Vec::new());
            }
            let mut packed = vec![0; bytes.len()];
            self.buffer.pack(bytes.start, &mut packed);
            // SAFETY: as above.
            send(DATA, unsafe { Buffer::of(&packed) }, packed);
        }
    }

    async fn send(self: Arc<Self>, process: Arc<Process>, lane: usize) -> Result<Status> {
        let next_alarm = || {
            let mut round = self.round();
            self.send_held(&mut round);
            round.alarm = (round.unready > 0).then(|| process.engine(lane).slots().allocate(0).0);
            round.alarm
        };
        while let Some(alarm) = next_alarm() {
            process.completion(alarm).await;
        }
        let mut outcome = Status::EMPTY;
        let sends = std::mem::take(&mut self.round().sends);
        for (send, _bytes) in sends {
            outcome.error = outcome.error.or(process.completion(send).await.error);
        }
        Ok(outcome)
    }

    async fn receive(self: Arc<Self>, status: Status) -> Result<Status> {
        let Some(line) = &self.line else { return Ok(Status::FROM_NOBODY) };
        let (mut message, mut announced, room) = ([0; size_of::<Notice>() + ENCLOSED], 0, self.buffer.len());
        loop {
            line.receive_bytes(Some(0), NOTICE, &mut message).await?;
            let (notice, enclosed) = message.split_at(size_of::<Notice>());
            let notice: Notice = bytemuck::pod_read_unaligned(notice);
            // Too long a message is reported once all of it has come.
            let (start, end) = (notice.bytes().start.min(room), notice.bytes().end.min(room));
            if notice.bytes().len() <= ENCLOSED {
                self.buffer.unpack(start, &enclosed[..end - start]);
            } else {
                self.receive_run(line, start..end).await?;
            }
            self.note_arrival(start..end);
            announced += notice.count;
            if announced == notice.partitions {
                let sent = notice.partitions * notice.partition_len;
                ensure!(
                    sent <= room,
                    Truncate,
                    "rank {} sends {sent} bytes; the partitions hold {room}",
                    status.source
                );
                return Ok(Status { bytes: sent as u64, ..status });
            }
        }
    }

    async fn receive_run(&self, line: &Comm, bytes: Range<usize>) -> Result<()> {
        let mut packed = self.buffer.contiguous().is_none().then(|| vec![0; bytes.len()]);
        // SAFETY: the receive is awaited at once.
        let room = packed.as_mut().map_or_else(|| self.buffer.part(bytes.clone()), |it| unsafe { Buffer::of_mut(it) });
        let received = line.process().completion(line.receive_internal(Some(0), DATA, room)).await;
        received.error.filter(|error| error.class() != crate::Class::Truncate).map_or(Ok(()), Err)?;
        if let Some(packed) = packed {
            self.buffer.unpack(bytes.start, &packed);
        }
        Ok(())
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

impl Notice {
    fn bytes(&self) -> Range<usize> {
        self.first * self.partition_len..(self.first + self.count) * self.partition_len
    }
}
