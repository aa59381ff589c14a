//! Buffered sends.
//!
//! The user's buffer only sets how much may be outstanding. The copies live on the heap, so they never fragment it, and
//! a message that leaves at once is not copied at all.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use crate::datatype::Buffer;
use crate::engine::Envelope;
use crate::process::Runner;
use crate::request::Progress;
use crate::{Comm, Process, Request, Result, Status, ensure, error};

/// The buffer of a communicator, a session or the process.
#[derive(Default)]
pub struct SendBuffer {
    /// One more than the room attached, or 0 for none, so that a send can look without the lock.
    room: AtomicUsize,
    state: Mutex<State>,
}

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Attachment {
    Automatic,
    Memory { address: usize, len: usize },
}

#[derive(Default)]
struct State {
    attachment: Option<Attachment>,
    /// Tasks that each own the copy of a message, with its length.
    outstanding: Vec<(Request, usize)>,
    used: usize,
    /// The length of `outstanding` at which it is next worth sifting.
    sift_at: usize,
}

impl SendBuffer {
    pub fn attach(&self, attachment: Attachment) -> Result<()> {
        let mut state = self.state.lock().unwrap();
        ensure!(state.attachment.is_none(), Buffer, "a buffer is already attached");
        state.attachment = Some(attachment);
        self.room.store(if let Attachment::Memory { len, .. } = attachment { len + 1 } else { usize::MAX }, Relaxed);
        Ok(())
    }

    /// Waits for the buffered messages to leave, and returns what was attached.
    pub fn detach(&self, process: &Arc<Process>) -> Result<Option<Attachment>> {
        self.drain(process)?;
        self.room.store(0, Relaxed);
        Ok(self.state.lock().unwrap().attachment.take())
    }

    /// Waits for the buffered messages to leave.
    pub fn drain(&self, process: &Arc<Process>) -> Result<()> {
        process.wait(self.flush(process)).into_result().map(drop)
    }

    /// A request that completes when the messages buffered so far have left.
    pub fn flush(&self, process: &Arc<Process>) -> Request {
        let mut state = self.state.lock().unwrap();
        let (outstanding, owner) = (std::mem::take(&mut state.outstanding), process.clone());
        (state.used, state.sift_at) = (0, 0);
        drop(state);
        process.spawn(0, 0, Runner::Helper, async move {
            let mut outcome = Ok(Status::EMPTY);
            for (send, _) in outstanding {
                outcome = outcome.and(owner.completion(send).await.into_result());
            }
            outcome
        })
    }

    fn enqueue(&self, comm: &Comm, envelope: Envelope, buffer: &Buffer, room: usize) -> Result<()> {
        let (process, len) = (comm.process(), buffer.len());
        let mut state = self.state.lock().unwrap();
        if state.used + len > room || state.outstanding.len() >= state.sift_at {
            drop(state);
            process.progress(comm.lane());
            state = self.state.lock().unwrap();
            state.sift(process);
        }
        let used = state.used;
        ensure!(
            used + len <= room,
            Buffer,
            "{len} bytes do not fit the attached buffer of {room}, {used} of them in use"
        );
        let mut copy = buffer.to_vec();
        // SAFETY: the task keeps the copy until the send is over.
        let send = process.send_on(comm.lane(), envelope, &unsafe { Buffer::from_raw(copy.as_mut_ptr(), len) });
        let owner = process.clone();
        let task = process.spawn(comm.lane(), 0, Runner::Helper, async move {
            let status = owner.completion(send).await;
            drop(copy);
            Ok(status)
        });
        state.outstanding.push((task, len));
        state.used += len;
        Ok(())
    }
}

impl State {
    fn sift(&mut self, process: &Process) {
        let left = |(send, _): &mut (Request, usize)| matches!(process.progress_of(*send), Ok(Progress::Complete));
        for (send, len) in self.outstanding.extract_if(.., left) {
            process.wait(send);
            self.used -= len;
        }
        self.sift_at = 2 * self.outstanding.len() + 8;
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
        let (pool, room) =
            attached.ok_or_else(|| error!(Buffer, "no buffer is attached; call MPI_Buffer_attach first"))?;
        if buffer
            .as_bytes()
            .is_some_and(|bytes| bytes.len() <= room && self.process().send_now(self.lane(), envelope, bytes))
        {
            return Ok(());
        }
        pool.enqueue(self, envelope, buffer, room)
    }
}
