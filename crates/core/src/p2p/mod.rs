//! Point-to-point communication.

mod buffered;

use std::sync::Arc;

use ferry_transport::Peer;

pub use self::buffered::{Attachment, SendBuffer};
use crate::comm::Traffic;
use crate::datatype::Buffer;
use crate::engine::{ANY_PEER, Delivery, Envelope, Key, Manner, Role, Sink};
use crate::process::Runner;
use crate::tools::Awaited;
use crate::{ANY_SOURCE, ANY_TAG, Comm, Error, PROC_NULL, Process, Request, Result, Status, error};

pub const TAG_UB: i32 = i32::MAX;

/// A receive up to this size is worth no thread: its sender never waits for it.
const SELF_SUFFICIENT: usize = 4 << 10;

/// A ready send is a standard one.
#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Standard,
    Synchronous,
    Buffered,
}

/// A message that a matched probe has taken out of matching.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Message(Request);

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
        let mut copy = if outgoing.is_none() { incoming.to_vec() } else { Vec::new() };
        // SAFETY: the task below keeps the copy until the send is over.
        let outgoing = outgoing.unwrap_or_else(|| unsafe { Buffer::from_raw(copy.as_mut_ptr(), copy.len()) });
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

    /// With `block` false, gives up after one turn of progress.
    pub fn probe(&self, source: i32, tag: i32, block: bool) -> Result<Option<Status>> {
        let Some(key) = self.key(source, tag)? else { return Ok(Some(Status::FROM_NOBODY)) };
        let found = self.look(key, block, || self.process().engine(self.lane()).probe(key))?;
        Ok(found.map(|delivery| Status::received(delivery, usize::MAX)))
    }

    /// Like [`Self::probe`]. There is no message when the source is `PROC_NULL`.
    pub fn matched_probe(&self, source: i32, tag: i32, block: bool) -> Result<Option<(Option<Message>, Status)>> {
        let Some(key) = self.key(source, tag)? else { return Ok(Some((None, Status::FROM_NOBODY))) };
        let (process, owner) = (self.process(), self.owner());
        let prompt = block && !process.is_wary();
        let found =
            match prompt.then(|| process.engine(self.lane()).set_aside_now(key, owner, process.spins())).flatten() {
                None => self.look(
                    key,
                    block,
                    #[inline(always)]
                    || process.engine(self.lane()).set_aside(key, owner),
                )?,
                found => found,
            };
        Ok(found.map(|(message, delivery)| (Some(Message(message)), Status::received(delivery, usize::MAX))))
    }

    // The next few are out of line and take only scalars, so that nothing on their way passes through memory: a store
    // to the ring may take long to retire, and every later load that cannot be forwarded would wait behind it.

    /// Says whether the message has gone. Errors are for `start_send` to report.
    #[inline(never)]
    fn send_now(&self, bytes: &[u8], dest: i32, tag: i32) -> bool {
        let (context, source) = (self.context().of(Traffic::PointToPoint), self.rank() as u32);
        tag >= 0 && (dest as usize) < self.partners().size() && {
            let key = Key { context, peer: self.partners().peer(dest as usize), tag };
            if self.process().tools.is_on() {
                return self.send_now_observed(key.peer, tag, bytes);
            }
            self.process().send_now(self.lane(), Envelope { key, source }, bytes, true)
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
        let envelope = self.observe_send(envelope, buffer.len());
        if mode == Mode::Buffered {
            return self.send_buffered(envelope, buffer).map(|()| Request::DONE);
        }
        let mut engine = self.process().engine(self.lane());
        engine.slots().check_room()?;
        let manner = if mode == Mode::Synchronous { Manner::Synchronous } else { Manner::Plain };
        let send = engine.send(envelope, buffer, manner, self.owner());
        drop(engine);
        self.process().after_sending();
        Ok(send)
    }

    #[inline(never)]
    fn receive_now(&self, start: *mut u8, len: usize, source: i32, tag: i32) -> Option<Delivery> {
        let (process, key) = (self.process(), self.key(source, tag).ok()??);
        if process.is_wary() {
            return None;
        }
        // SAFETY: they are the parts of a buffer that the caller holds.
        let sink = Sink::from(unsafe { Buffer::from_raw(start, len) });
        process.engine(self.lane()).receive_now(key, &sink, process.spins())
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

    #[inline(always)]
    fn look<T>(&self, key: Key, block: bool, mut find: impl FnMut() -> Option<T>) -> Result<Option<T>> {
        if !self.process().is_wary() {
            return Ok(self.search(block, find));
        }
        self.check_probe(key, false)?;
        self.search(block, || find().map(Ok).or_else(|| self.check_probe(key, true).err().map(Err))).transpose()
    }

    #[inline(always)]
    fn search<T>(&self, block: bool, mut find: impl FnMut() -> Option<T>) -> Option<T> {
        if block {
            return Some(self.process().wait_for(self.lane(), Awaited::Message, find));
        }
        find().or_else(|| self.process().progress(self.lane()).then(find)?)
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

impl Process {
    /// Starts to receive a message from a matched probe.
    pub fn receive_message(&self, Message(receive): Message, buffer: Buffer) -> Result<Request> {
        let large = buffer.len() > SELF_SUFFICIENT;
        self.engine(receive.lane()).receive_set_aside(receive, buffer.into())?;
        if large {
            self.attend();
        }
        Ok(receive)
    }

    /// Receives a message from a matched probe, if that takes no waiting and nothing is amiss.
    #[inline(always)]
    pub fn receive_message_now(&self, Message(message): Message, buffer: &Buffer) -> Option<Status> {
        let delivery = self.engine(message.lane()).receive_set_aside_now(message, &buffer.clone().into())?;
        Some(Status::received(delivery, buffer.len()))
    }

    /// Starts a send outside any communicator's point-to-point traffic.
    pub fn send_on(&self, lane: usize, envelope: Envelope, buffer: &Buffer) -> Request {
        self.send_in_manner(lane, envelope, buffer, Manner::Plain, false)
    }

    #[inline(always)]
    pub(crate) fn send_in_manner(
        &self,
        lane: usize,
        envelope: Envelope,
        buffer: &Buffer,
        manner: Manner,
        prompt: bool,
    ) -> Request {
        self.observe_internal(envelope.key.context, envelope.key.peer, buffer.len());
        if buffer.as_bytes().is_some_and(
            #[inline(always)]
            |bytes| self.send_now(lane, envelope, bytes, prompt),
        ) {
            return Request::DONE;
        }
        let send = self.engine(lane).send(Envelope { ..envelope }, buffer, manner, 0);
        self.after_sending();
        send
    }

    /// Starts a receive outside any communicator's point-to-point traffic.
    #[inline]
    pub fn receive_on(&self, lane: usize, key: Key, sink: impl Into<Sink>) -> Request {
        let receive = self.engine(lane).receive(key, sink.into(), 0);
        self.notify();
        receive
    }

    #[inline(always)]
    pub(crate) fn send_now(&self, lane: usize, envelope: Envelope, bytes: &[u8], prompt: bool) -> bool {
        let mut engine = self.engine(lane);
        let sent = engine.send_now(envelope, bytes, prompt);
        if !engine.links.is_host_only() {
            drop(engine);
            self.after_sending();
        }
        sent
    }

    /// What was sent may still need polls to leave, or be meant for another thread of this process.
    #[inline(never)]
    fn after_sending(&self) {
        self.attend();
        self.notify();
    }
}

impl Message {
    pub fn to_bits(self) -> u32 {
        self.0.to_bits()
    }

    pub fn from_bits(bits: u32) -> Self {
        Self(Request::from_bits(bits))
    }
}

#[cold]
fn bad_tag(tag: i32) -> Error {
    error!(Tag, "the tag is {tag}; tags run from 0 to {TAG_UB}")
}
