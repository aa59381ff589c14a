//! Buffered sends.
//!
//! The user's buffer only sets how much may be outstanding. The copies live on the heap, so they never fragment it, and
//! a message that leaves at once is not copied at all.

use std::collections::{BTreeSet, VecDeque};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use super::SELF_SUFFICIENT;
use crate::datatype::Buffer;
use crate::engine::Envelope;
use crate::process::Runner;
use crate::{Comm, Process, Request, Result, Status, ensure, error};

/// The buffer of a communicator, a session or the process.
#[derive(Default)]
pub struct SendBuffer {
    /// One more than the room attached, or 0 for none, so that a send can look without the lock.
    room: AtomicUsize,
    attachment: Mutex<Option<Attachment>>,
    ledger: OnceLock<Arc<Mutex<Ledger>>>,
}

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Attachment {
    Automatic,
    Memory { address: usize, len: usize },
}

/// The copies that have not left yet.
#[derive(Default)]
struct Ledger {
    used: usize,
    /// Messages are numbered in order.
    next: u64,
    outstanding: BTreeSet<u64>,
    /// Requests that complete once no message before some number is outstanding.
    flushes: VecDeque<(u64, Request)>,
}

impl SendBuffer {
    pub fn attach(&self, attachment: Attachment) -> Result<()> {
        let mut attached = self.attachment.lock().unwrap();
        ensure!(attached.is_none(), Buffer, "a buffer is already attached");
        *attached = Some(attachment);
        self.room.store(if let Attachment::Memory { len, .. } = attachment { len + 1 } else { usize::MAX }, Relaxed);
        Ok(())
    }

    /// Waits for the buffered messages to leave, and returns what was attached.
    pub fn detach(&self, process: &Arc<Process>) -> Result<Option<Attachment>> {
        self.drain(process)?;
        self.room.store(0, Relaxed);
        Ok(self.attachment.lock().unwrap().take())
    }

    /// Waits for the buffered messages to leave.
    pub fn drain(&self, process: &Arc<Process>) -> Result<()> {
        process.wait(self.flush(process)).into_result().map(drop)
    }

    /// A request that completes when the messages buffered so far have left.
    pub fn flush(&self, process: &Arc<Process>) -> Request {
        let Some(mut ledger) = self.ledger.get().map(|ledger| ledger.lock().unwrap()) else { return Request::DONE };
        let (flush, next) = (process.engine(0).slots().allocate(0).0, ledger.next);
        ledger.flushes.push_back((next, flush));
        ledger.complete_flushes(process);
        flush
    }

    fn enqueue(&self, comm: &Comm, envelope: Envelope, buffer: &Buffer, room: usize) -> Result<()> {
        let (process, len) = (comm.process().clone(), buffer.len());
        let ledger = self.ledger.get_or_init(Arc::default).clone();
        // The messages that take up the room may be leaving on any lane.
        while ledger.lock().unwrap().used + len > room && process.poll_all(Runner::User) {}
        let number = ledger.lock().unwrap().enter(len, room)?;
        let copy = buffer.to_vec();
        // SAFETY: the task keeps the copy until the send is over.
        let send = process.send_on(comm.lane(), envelope, &unsafe { Buffer::of(&copy) });
        let task = comm.process().spawn(comm.lane(), 0, Runner::Helper, async move {
            let status = process.completion(send).await;
            let mut ledger = ledger.lock().unwrap();
            ledger.used -= copy.len();
            ledger.outstanding.remove(&number);
            ledger.complete_flushes(&process);
            Ok(status)
        });
        comm.process().free_request(task)
    }
}

impl Ledger {
    fn enter(&mut self, len: usize, room: usize) -> Result<u64> {
        let (used, number) = (self.used, self.next);
        ensure!(
            used + len <= room,
            Buffer,
            "{len} bytes do not fit the attached buffer of {room}, {used} of them in use"
        );
        (self.used, self.next) = (used + len, number + 1);
        self.outstanding.insert(number);
        Ok(number)
    }

    fn complete_flushes(&mut self, process: &Process) {
        let oldest = self.outstanding.first().copied().unwrap_or(self.next);
        while let Some((_, flush)) = self.flushes.pop_front_if(|(before, _)| *before <= oldest) {
            process.engine(0).slots().finish(flush, Status::EMPTY);
        }
    }
}

impl Comm {
    pub fn send_buffer(&self) -> &SendBuffer {
        &self.send_buffer
    }

    #[inline(always)]
    pub(super) fn send_buffered(&self, envelope: Envelope, buffer: &Buffer) -> Result<()> {
        let candidates = [Some(&self.send_buffer), self.session_buffer.as_deref(), Some(self.process().send_buffer())];
        let attached =
            candidates.into_iter().flatten().find_map(|it| Some((it, it.room.load(Relaxed).checked_sub(1)?)));
        let (pool, room) = match attached {
            // Open MPI sends a short message without a look at the buffer, and programs attach too little unawares.
            _ if buffer.len() <= SELF_SUFFICIENT && !self.process().is_strict() => {
                (attached.map_or(self.process().send_buffer(), |(pool, _)| pool), usize::MAX)
            }
            Some(attached) => attached,
            None => return Err(error!(Buffer, "no buffer is attached; call MPI_Buffer_attach first")),
        };
        if buffer
            .as_bytes()
            .is_some_and(|bytes| bytes.len() <= room && self.process().send_now(self.lane(), envelope, bytes, true))
        {
            return Ok(());
        }
        pool.enqueue(self, envelope, buffer, room)
    }
}
