//! Point-to-point communication.

mod buffered;
mod probe;

use std::sync::Arc;

use ferry_transport::Peer;

pub use self::buffered::{Attachment, SendBuffer};
pub use self::probe::Message;
use crate::comm::Traffic;
use crate::datatype::Buffer;
use crate::engine::{ANY_PEER, Delivery, Envelope, Key, Manner, Role, Sink};
use crate::process::Runner;

use crate::{ANY_SOURCE, ANY_TAG, Comm, Error, PROC_NULL, Request, Result, Status, ensure_strict, error};

pub const TAG_UB: i32 = i32::MAX;

/// A message up to this size is eager on every transport. Its receive is worth no thread.
const SELF_SUFFICIENT: usize = 4 << 10;

/// A ready send is a standard one.
#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Standard,
    Synchronous,
    Buffered,
}

impl Comm {
    #[inline(always)]
    pub fn send(&self, buffer: &Buffer, dest: i32, tag: i32, mode: Mode) -> Result<()> {
        match self.isend(buffer, dest, tag, mode)? {
            Request::DONE => Ok(()),
            send => self.process().wait(send).into_result().map(drop),
        }
    }

    #[inline(always)]
    pub fn isend(&self, buffer: &Buffer, dest: i32, tag: i32, mode: Mode) -> Result<Request> {
        match buffer.as_bytes() {
            Some(bytes) if mode == Mode::Standard && self.send_now(bytes, dest, tag) => Ok(Request::DONE),
            // A clone, so that the buffer need not be in memory on the path above.
            _ => self.start_send(&buffer.clone(), dest, tag, mode),
        }
    }

    pub fn send_init(self: &Arc<Self>, buffer: Buffer, dest: i32, tag: i32, mode: Mode) -> Result<Request> {
        self.envelope(dest, tag)?;
        let comm = self.clone();
        self.process().persistent(self.lane(), self.owner(), Box::new(move || comm.isend(&buffer, dest, tag, mode)))
    }

    /// A truncated message is an error in the status.
    #[inline(always)]
    pub fn recv(&self, buffer: Buffer, source: i32, tag: i32) -> Result<Status> {
        match buffer.contiguous().and_then(|start| self.receive_now(start, buffer.len(), source, tag)) {
            Some(delivery) => Ok(Status::received(delivery, buffer.len())),
            None => Ok(self.process().wait(self.start_receive(&buffer.clone(), source, tag)?)),
        }
    }

    #[inline(always)]
    pub fn irecv(&self, buffer: Buffer, source: i32, tag: i32) -> Result<Request> {
        let receive = self.start_receive(&buffer, source, tag)?;
        if buffer.len() > SELF_SUFFICIENT {
            self.process().attend();
        }
        Ok(receive)
    }

    pub fn recv_init(self: &Arc<Self>, buffer: Buffer, source: i32, tag: i32) -> Result<Request> {
        self.key(source, tag)?;
        let comm = self.clone();
        self.process().persistent(self.lane(), self.owner(), Box::new(move || comm.irecv(buffer.clone(), source, tag)))
    }

    #[inline]
    pub fn sendrecv(&self, outgoing: &Buffer, to: (i32, i32), incoming: Buffer, from: (i32, i32)) -> Result<Status> {
        self.key(from.0, from.1)?;
        if outgoing.starts_with(&incoming) {
            std::hint::cold_path();
            return Ok(self.process().wait(self.isendrecv(Some(outgoing.clone()), to, incoming, from)?));
        }
        let send = self.isend(outgoing, to.0, to.1, Mode::Standard)?;
        let status = self.recv(incoming, from.0, from.1);
        self.process().wait(send).into_result().and(status)
    }

    /// `outgoing` is `None` to send the present contents of `incoming`.
    pub fn isendrecv(
        &self,
        outgoing: Option<Buffer>,
        to: (i32, i32),
        incoming: Buffer,
        from: (i32, i32),
    ) -> Result<Request> {
        self.key(from.0, from.1)?;
        let is_aliased = outgoing.as_ref().is_some_and(|outgoing| outgoing.starts_with(&incoming));
        let is_harmless = to.0 == PROC_NULL || from.0 == PROC_NULL;
        ensure_strict!(self.process(), !is_aliased || is_harmless, Buffer, "sendbuf and recvbuf are the same");
        let (outgoing, copy) = match outgoing {
            Some(outgoing) if !is_aliased => (outgoing, Vec::new()),
            outgoing => {
                let copy = outgoing.as_ref().unwrap_or(&incoming).to_vec();
                // SAFETY: the task below keeps the copy until the send is over.
                (unsafe { Buffer::of(&copy) }, copy)
            }
        };
        self.process().engine(self.lane()).slots().check_room()?;
        let send = self.isend(&outgoing, to.0, to.1, Mode::Standard)?;
        let (receive, process) = (self.irecv(incoming, from.0, from.1), self.process().clone());
        let parts = [send, receive.as_ref().copied().unwrap_or(Request::DONE)];
        let both = self.process().spawn(self.lane(), self.owner(), Runner::Helper, async move {
            let sent = process.completion(send).await.into_result();
            drop(copy);
            sent.and(Ok(process.completion(receive?).await))
        });
        if let Role::Task(task) = &mut self.process().engine(self.lane()).slots()[both].role {
            task.parts = parts;
        }
        Ok(both)
    }

    // The next few are out of line and take only scalars, so that nothing on their way passes through memory: a store
    // to the ring may take long to retire, and every later load that cannot be forwarded would wait behind it.

    /// Says whether the message has gone. Errors are for `start_send` to report.
    #[inline(never)]
    fn send_now(&self, bytes: &[u8], dest: i32, tag: i32) -> bool {
        let (context, source) = (self.context().of(Traffic::PointToPoint), self.rank() as u32);
        tag >= 0 && (dest as usize) < self.partners().size() && {
            let key = Key { context, peer: self.partners().peer(dest as usize), tag };
            self.process().observe_attempt(key.peer, bytes.len())
                && self.process().send_now(self.lane(), Envelope { key, source }, bytes, true)
        }
    }

    #[inline(never)]
    fn start_send(&self, buffer: &Buffer, dest: i32, tag: i32, mode: Mode) -> Result<Request> {
        let envelope = self.envelope(dest, tag)?;
        if self.process().is_wary()
            && let Some(refusal) = self.refusal(envelope.map(|it| it.key.peer))
        {
            return Ok(refusal);
        }
        let Some(envelope) = envelope else { return Ok(Request::DONE) };
        let envelope = self.observe_send(envelope, buffer, mode);
        if mode == Mode::Buffered {
            return self.send_buffered(envelope, buffer).map(|()| Request::DONE);
        }
        let mut engine = self.process().engine(self.lane());
        engine.slots().check_room()?;
        let manner = if mode == Mode::Synchronous { Manner::Synchronous } else { Manner::Plain };
        let send = engine.send(envelope, buffer, manner, self.owner());
        drop(engine);
        self.process().after_sending();
        self.process().be_fair(self.lane());
        Ok(send)
    }

    #[inline(never)]
    fn receive_now(&self, start: *mut u8, len: usize, source: i32, tag: i32) -> Option<Delivery> {
        let (process, key) = (self.process(), self.key(source, tag).ok()??);
        if process.is_wary() {
            return None;
        }
        process.be_fair(self.lane());
        // SAFETY: they are the parts of a buffer that the caller holds.
        let sink = Sink::from(unsafe { Buffer::from_raw(start, len) });
        let mut engine = process.engine(self.lane());
        let delivery = engine.receive_now(key, &sink, process.spins());
        if engine.has_backlog() {
            drop(engine);
            process.after_sending();
        }
        delivery
    }

    #[inline(never)]
    fn start_receive(&self, buffer: &Buffer, source: i32, tag: i32) -> Result<Request> {
        let (process, key) = (self.process(), self.key(source, tag)?);
        if process.is_wary() {
            return self.start_receive_warily(buffer, key);
        }
        self.post_receive(buffer, key)
    }

    #[cold]
    #[inline(never)]
    fn start_receive_warily(&self, buffer: &Buffer, key: Option<Key>) -> Result<Request> {
        let receive = self.refusal(key.map(|key| key.peer)).map_or_else(|| self.post_receive(buffer, key), Ok)?;
        self.process().expect_declared(receive);
        Ok(receive)
    }

    #[inline(always)]
    fn post_receive(&self, buffer: &Buffer, key: Option<Key>) -> Result<Request> {
        let process = self.process();
        let Some(key) = key else {
            return Ok(process.finished(self.lane(), self.owner(), Status::FROM_NOBODY));
        };
        let mut engine = process.engine(self.lane());
        engine.slots().check_room()?;
        let receive = engine.receive(key, buffer.clone().into(), self.owner());
        drop(engine);
        process.notify();
        Ok(receive)
    }

    /// `None` for `PROC_NULL`.
    #[inline(always)]
    fn envelope(&self, dest: i32, tag: i32) -> Result<Option<Envelope>> {
        if tag < 0 {
            return Err(bad_tag(tag));
        }
        let (context, source) = (self.context().of(Traffic::PointToPoint), self.rank() as u32);
        Ok(self.partner(dest)?.map(|peer| Envelope { key: Key { context, peer, tag }, source }))
    }

    /// `None` for `PROC_NULL`.
    #[inline(always)]
    fn key(&self, source: i32, tag: i32) -> Result<Option<Key>> {
        if tag < 0 && tag != ANY_TAG {
            return Err(bad_tag(tag));
        }
        let peer = if source == ANY_SOURCE { Some(ANY_PEER) } else { self.partner(source)? };
        Ok(peer.map(|peer| Key { context: self.context().of(Traffic::PointToPoint), peer, tag }))
    }

    #[inline(always)]
    fn partner(&self, rank: i32) -> Result<Option<Peer>> {
        match rank {
            _ if (rank as usize) < self.partners().size() => Ok(Some(self.partners().peer(rank as usize))),
            PROC_NULL => Ok(None),
            _ => Err(self.bad_rank(rank)),
        }
    }

    #[cold]
    fn bad_rank(&self, rank: i32) -> Error {
        let (side, last) = (if self.is_inter() { "remote " } else { "" }, self.partners().size() - 1);
        error!(Rank, "there is no rank {rank}: {} has {side}ranks 0 to {last}", self.describe())
    }
}

#[cold]
fn bad_tag(tag: i32) -> Error {
    error!(Tag, "the tag is {tag}; tags run from 0 to {TAG_UB}")
}
