//! Buffered sends.
//!
//! The user's buffer only sets how much may be outstanding. The copies live on the heap, so they never fragment it, and
//! a message that leaves at once is not copied at all.

use std::collections::{BTreeSet, VecDeque};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};

use ferry_engine::{Runner, SendHints};

use super::Process;
use crate::datatype::Buffer;
use crate::{Envelope, Request, Result, Status, ensure};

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
        process.engine().wait(self.flush(process)).into_result().map(drop)
    }

    /// A request that completes when the messages buffered so far have left.
    pub fn flush(&self, process: &Arc<Process>) -> Request {
        let Some(mut ledger) = self.ledger.get().map(|ledger| ledger.lock().unwrap()) else { return Request::DONE };
        let (flush, next) = (process.engine().event(0, 0), ledger.next);
        ledger.flushes.push_back((next, flush));
        ledger.complete_flushes(process);
        flush
    }

    /// The bytes that may be outstanding. `None` if nothing is attached.
    pub(crate) fn room(&self) -> Option<usize> {
        self.room.load(Relaxed).checked_sub(1)
    }

    /// The bytes of the copies that have not left.
    pub(crate) fn used(&self) -> usize {
        self.ledger.get().map_or(0, |ledger| ledger.lock().unwrap().used)
    }

    /// Sends a copy of a message, if that fits in `room` beside the copies that have not left.
    pub(crate) fn enqueue(
        &self,
        process: &Arc<Process>,
        lane: usize,
        envelope: Envelope,
        buffer: &Buffer,
        room: usize,
    ) -> Result<()> {
        let (engine, owner, len) = (process.engine(), process.clone(), buffer.len());
        let ledger = self.ledger.get_or_init(Arc::default).clone();
        // The messages that take up the room may be leaving on any lane.
        while ledger.lock().unwrap().used + len > room && engine.poll_once() {}
        let copy = buffer.to_vec()?;
        let number = ledger.lock().unwrap().enter(len, room)?;
        // SAFETY: the task keeps the copy until the send is over.
        let send = engine.send(lane, envelope, &unsafe { Buffer::of(&copy) }, SendHints::default());
        let task = engine.spawn(lane, 0, Runner::ProgressThread, async move {
            let status = owner.engine().completion(send).await;
            let mut ledger = ledger.lock().unwrap();
            ledger.used -= copy.len();
            ledger.outstanding.remove(&number);
            ledger.complete_flushes(&owner);
            Ok(status)
        });
        engine.free_request(task)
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
            process.engine().signal(flush, Status::EMPTY);
        }
    }
}
