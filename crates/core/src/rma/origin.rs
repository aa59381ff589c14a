//! The origin's side of active messages: sends them, and tracks every operation until it is complete.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, fence};
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use bytemuck::bytes_of;
use ferry_engine::{Progress, Runner};
use rustc_hash::FxHashSet;

use super::active_message::{AmHeader, AmType, tag};
use super::operation::Operation;
use crate::datatype::{Buffer, Layout};
use crate::{Comm, Error, Process, Request, Result, Status, ensure, error};

/// With this many operations pending, the next one waits for half of them.
const MOST_PENDING: usize = 128;
/// The longest error text that the reply to a flush carries.
pub const ERROR_TEXT_LEN: usize = 160;

pub struct OriginQueue {
    comm: Arc<Comm>,
    /// The room for an error text in the reply to a flush. Only a dynamic window's target can refuse an operation.
    error_text_len: usize,
    pending: Mutex<PendingOps>,
    /// False while there is nothing to wait for or report, which spares a flush the lock.
    is_busy: AtomicBool,
}

#[derive(Default)]
struct PendingOps {
    operations: Vec<PendingOp>,
    /// The number of the latest operation.
    serial: u64,
    /// The targets that need a flush message, since no awaited reply will show that they have done everything sent.
    unflushed: FxHashSet<usize>,
    /// The first error that has not been reported yet.
    failure: Option<Error>,
    /// The allocation in which the next active message is assembled.
    spare: Vec<u8>,
}

type PendingGuard<'a> = MutexGuard<'a, PendingOps>;

struct PendingOp {
    rank: usize,
    serial: u64,
    is_rdma: bool,
    tracker: OpTracker,
}

enum OpTracker {
    Here(OpMessages),
    /// The task behind the user's request owns the messages, and drops this token when they are complete.
    Task(Weak<()>),
}

/// The sends and the receive of one operation, and the bytes that they use.
struct OpMessages {
    rank: usize,
    /// The active message, and the layout and the operand if they are not inline.
    sends: [Request; 3],
    reply: Request,
    /// The offset and the length of the data to fetch. A target that refuses the operation sends less.
    fetch: (isize, usize),
    is_dynamic: bool,
    /// Room for the reply to a flush.
    error_text: Vec<u8>,
    active_message: Vec<u8>,
    layout: Vec<u8>,
}

impl OriginQueue {
    pub fn new(comm: Arc<Comm>, is_dynamic: bool) -> Self {
        let error_text_len = if is_dynamic { ERROR_TEXT_LEN } else { 0 };
        Self { comm, error_text_len, pending: Mutex::default(), is_busy: false.into() }
    }

    /// `layout` is the target's, unless that is contiguous. With a `request_owner`, the operation gets a request.
    pub fn send(
        &self,
        rank: usize,
        mut header: AmHeader,
        layout: Option<&Layout>,
        operation: Operation,
        request_owner: Option<u32>,
    ) -> Result<Request> {
        let mut messages = OpMessages::new(rank);
        if let Some(layout) = layout {
            layout.encode(&mut messages.layout);
            header.layout_len = messages.layout.len();
        }
        let mut pending = self.busy();
        let (layout_len, operand_len) = header.inline_lens();
        assemble(&mut pending.spare, &header, &messages.layout[..layout_len]);
        let operand_start = pending.spare.len();
        pending.spare.resize(operand_start + operand_len, 0);
        operation.operand.try_pack(0, &mut pending.spare[operand_start..])?;
        if header.fetches {
            messages.reply = self.comm.receive_internal(Some(rank), tag::REPLY, operation.result.clone());
            messages.is_dynamic = self.error_text_len > 0;
            messages.fetch = (header.offset, header.count * layout.map_or(1, Layout::size));
        }
        // The reply to a fetch shows that all earlier operations are done too, but only that to a flush carries their
        // errors.
        if !header.fetches {
            pending.unflushed.insert(rank);
        } else if self.error_text_len == 0 {
            pending.unflushed.remove(&rank);
        }
        // Nothing waits for it until a flush or the end of the epoch, whose message can then share its packet.
        if !header.fetches && request_owner.is_none() && !self.comm.uses_shm() {
            self.comm.engine().expect_more(self.comm.lane(), self.comm.group().peer(rank));
        }
        messages.start(&self.comm, &mut pending.spare);
        if layout_len < header.layout_len {
            // SAFETY: `OpMessages` keeps the vector for as long as its send lasts.
            messages.sends[1] = self.comm.send_internal(rank, tag::PAYLOAD, &unsafe { Buffer::of(&messages.layout) });
        }
        if operand_len < header.operand_len {
            messages.sends[2] = self.comm.send_internal(rank, tag::PAYLOAD, operation.operand);
        }
        self.track(pending, messages, false, request_owner)
    }

    /// Tracks an RDMA operation, which is complete at its target once `copy` is.
    pub fn track_rdma(&self, rank: usize, copy: Request, request_owner: Option<u32>) -> Result<Request> {
        let messages = OpMessages { sends: [copy, Request::DONE, Request::DONE], ..OpMessages::new(rank) };
        self.track(self.busy(), messages, true, request_owner)
    }

    /// Locks the list in order to add to it.
    fn busy(&self) -> PendingGuard<'_> {
        let pending = self.pending.lock().unwrap();
        self.is_busy.store(true, Relaxed);
        pending
    }

    fn track(
        &self,
        mut pending: PendingGuard,
        messages: OpMessages,
        is_rdma: bool,
        owner: Option<u32>,
    ) -> Result<Request> {
        let (process, rank, mut request) = (self.comm.process(), messages.rank, Request::DONE);
        let tracker = match owner {
            _ if messages.requests().all(|request| request == Request::DONE) => return Ok(request),
            None => OpTracker::Here(messages),
            Some(owner) => {
                let token = Arc::new(());
                let tracker = OpTracker::Task(Arc::downgrade(&token));
                let task = messages.outcome(process.clone(), token);
                request = process.engine().spawn(self.comm.lane(), owner, Runner::ProgressThread, task);
                tracker
            }
        };
        pending.track(rank, is_rdma, tracker);
        if pending.operations.len() >= MOST_PENDING {
            drop(pending);
            self.wait_until(|pending| (pending.operations.len() <= MOST_PENDING / 2).then_some(()));
        }
        Ok(request)
    }

    /// Sends a control message, which moves no data. [`Self::finish`] waits for its reply.
    pub fn send_control(&self, rank: usize, kind: AmType) {
        self.start_control(&mut self.pending.lock().unwrap(), rank, kind);
    }

    /// Completes, at their targets too, the operations so far on one rank or on all.
    pub fn flush(&self, rank: Option<usize>) -> Result<()> {
        if self.is_busy.load(Acquire) { self.flush_pending(rank) } else { Ok(()) }
    }

    /// Completes locally the operations so far on one rank or on all.
    pub fn finish(&self, rank: Option<usize>) -> Result<()> {
        if !self.is_busy.load(Acquire) {
            return Ok(());
        }
        let mut last = None;
        self.wait_until(|pending| {
            let last = *last.get_or_insert(pending.serial);
            let is_awaited = |it: &PendingOp| it.serial <= last && rank.is_none_or(|rank| it.rank == rank);
            (!pending.operations.iter().any(is_awaited)).then(|| pending.failure.take().map_or(Ok(()), Err))
        })
    }

    /// Whether CMA or RDMA to `rank` could overtake an active message.
    pub fn has_active_messages(&self, rank: usize) -> bool {
        if !self.is_busy.load(Acquire) {
            return false;
        }
        let pending = self.pending.lock().unwrap();
        let is_under_way = |it: &PendingOp| it.rank == rank && !it.is_rdma && !it.tracker.is_finished_task();
        pending.unflushed.contains(&rank) || pending.operations.iter().rev().any(is_under_way)
    }

    fn flush_pending(&self, rank: Option<usize>) -> Result<()> {
        let mut pending = self.pending.lock().unwrap();
        match rank {
            Some(rank) if pending.unflushed.contains(&rank) => self.start_control(&mut pending, rank, AmType::Flush),
            Some(_) => {}
            None => {
                let mut ranks = std::mem::take(&mut pending.unflushed);
                ranks.drain().for_each(|rank| self.start_control(&mut pending, rank, AmType::Flush));
                pending.unflushed = ranks;
            }
        }
        drop(pending);
        self.finish(rank)
    }

    fn start_control(&self, pending: &mut PendingOps, rank: usize, kind: AmType) {
        self.is_busy.store(true, Relaxed);
        let mut messages = OpMessages::new(rank);
        match kind {
            AmType::Flush | AmType::Unlock => {
                messages.error_text = vec![0; self.error_text_len];
                // SAFETY: `OpMessages` keeps the text until the reply is in.
                let buffer = unsafe { Buffer::of_mut(&mut messages.error_text) };
                messages.reply = self.comm.receive_internal(Some(rank), tag::REPLY, buffer);
                pending.unflushed.remove(&rank);
            }
            AmType::LockShared | AmType::LockExclusive => {
                messages.reply = self.comm.receive_internal(Some(rank), tag::LOCK_GRANTED, Buffer::EMPTY);
            }
            _ => {}
        }
        assemble(&mut pending.spare, &AmHeader::control(kind), &[]);
        messages.start(&self.comm, &mut pending.spare);
        pending.track(rank, false, OpTracker::Here(messages));
    }

    fn wait_until<T>(&self, mut ready: impl FnMut(&mut PendingOps) -> Option<T>) -> T {
        let process = self.comm.process();
        process.engine().wait_until(self.comm.lane(), || {
            let mut pending = self.pending.lock().unwrap();
            pending.retire(process);
            let outcome = ready(&mut pending);
            let is_idle = pending.operations.is_empty() && pending.unflushed.is_empty() && pending.failure.is_none();
            self.is_busy.store(!is_idle, Release);
            outcome
        })
    }
}

impl PendingOps {
    fn track(&mut self, rank: usize, is_rdma: bool, tracker: OpTracker) {
        self.serial += 1;
        self.operations.push(PendingOp { rank, serial: self.serial, is_rdma, tracker });
    }

    fn retire(&mut self, process: &Process) {
        self.operations.retain(|it| match &it.tracker {
            OpTracker::Task(_) => !it.tracker.is_finished_task(),
            OpTracker::Here(messages) => {
                let is_pending = |request| matches!(process.engine().progress_of(request), Ok(Progress::Pending));
                if messages.requests().any(is_pending) {
                    return true;
                }
                self.failure = self.failure.take().or(messages.collect(process).err());
                false
            }
        });
    }
}

impl OpTracker {
    fn is_finished_task(&self) -> bool {
        let is_finished = matches!(self, Self::Task(token) if token.strong_count() == 0);
        // The count is read without ordering, and another thread may have stored the task's data.
        fence(Acquire);
        is_finished
    }
}

impl OpMessages {
    fn new(rank: usize) -> Self {
        let (fetch, is_dynamic, error_text, active_message, layout) = Default::default();
        Self {
            rank,
            sends: [Request::DONE; 3],
            reply: Request::DONE,
            fetch,
            is_dynamic,
            error_text,
            active_message,
            layout,
        }
    }

    /// Sends the active message in `spare`, and takes that allocation only if the send is not complete at once.
    fn start(&mut self, comm: &Comm, spare: &mut Vec<u8>) {
        // SAFETY: `OpMessages` keeps the vector for as long as its send lasts.
        self.sends[0] = comm.send_internal(self.rank, tag::HEADER, &unsafe { Buffer::of(spare) });
        if self.sends[0] != Request::DONE {
            self.active_message = std::mem::take(spare);
        }
    }

    fn requests(&self) -> impl Iterator<Item = Request> + use<> {
        [self.reply].into_iter().chain(self.sends)
    }

    async fn outcome(self, process: Arc<Process>, _token: Arc<()>) -> Result<Status> {
        for request in self.requests() {
            process.engine().until_complete(request).await;
        }
        self.collect(&process).map(|()| Status::EMPTY)
    }

    /// Frees the requests, which are all complete.
    fn collect(&self, process: &Process) -> Result<()> {
        let sent = self.sends.map(|send| process.engine().wait(send).error);
        let received = process.engine().wait(self.reply).into_result()?.bytes as usize;
        sent.into_iter().flatten().next().map_or(Ok(()), Err)?;
        let (offset, len) = self.fetch;
        if received < len {
            let failed = || error!(Other, "a GPU has failed, and rank {}'s window could not be read", self.rank);
            return Err(if self.is_dynamic { unattached(self.rank, offset, len) } else { failed() });
        }
        let text = self.error_text.get(..received).unwrap_or_default();
        ensure!(text.is_empty(), RmaRange, "{}", String::from_utf8_lossy(text));
        Ok(())
    }
}

fn assemble(message: &mut Vec<u8>, header: &AmHeader, layout: &[u8]) {
    message.clear();
    message.extend_from_slice(bytes_of(header));
    message.extend_from_slice(layout);
}

pub fn unattached(rank: usize, address: isize, len: usize) -> Error {
    error!(RmaRange, "an access to {len} bytes at {address:#x} falls outside the memory that rank {rank} has attached")
}
