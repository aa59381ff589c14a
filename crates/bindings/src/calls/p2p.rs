//! Point-to-point communication.

use std::sync::Arc;

use ferry_core::datatype::Buffer;
use ferry_core::engine::Ended;
use ferry_core::p2p::Mode;
use ferry_core::process::{Attachment, SendBuffer};
use ferry_core::{Comm, Message, Process, Request, Result, Status, p2p};

use crate::abi::ObjectKind;
use crate::call::{Arg, Call};
use crate::constants::MESSAGE_NULL;
use crate::convert::{AnyHandle, FromArg, FromCall};
use crate::procedure::Rule;
use crate::world::{self, Session};
use crate::{Address, Failure, Form, Out, Outcome, Statuses};

/// A rank, and the tag that follows it.
type RankAndTag = (i32, i32);
/// `None` for `MPI_MESSAGE_NO_PROC`.
type Matched = Option<Message>;

#[inline(always)]
pub fn send(comm: &Comm, buf: Buffer, dest: i32, tag: i32) -> Result<()> {
    p2p::send(comm, &buf, dest, tag, Mode::Standard)
}

pub fn ssend(comm: &Comm, buf: Buffer, dest: i32, tag: i32) -> Result<()> {
    p2p::send(comm, &buf, dest, tag, Mode::Synchronous)
}

pub fn bsend(comm: &Comm, buf: Buffer, dest: i32, tag: i32) -> Result<()> {
    p2p::send(comm, &buf, dest, tag, Mode::Buffered)
}

#[inline(always)]
pub fn isend(comm: &Comm, buf: Buffer, dest: i32, tag: i32) -> Result<Request> {
    p2p::isend(comm, &buf, dest, tag, Mode::Standard)
}

pub fn issend(comm: &Comm, buf: Buffer, dest: i32, tag: i32) -> Result<Request> {
    p2p::isend(comm, &buf, dest, tag, Mode::Synchronous)
}

pub fn ibsend(comm: &Comm, buf: Buffer, dest: i32, tag: i32) -> Result<Request> {
    p2p::isend(comm, &buf, dest, tag, Mode::Buffered)
}

pub fn send_init(comm: &Arc<Comm>, buf: Buffer, dest: i32, tag: i32) -> Result<Request> {
    p2p::send_init(comm, buf, dest, tag, Mode::Standard)
}

pub fn ssend_init(comm: &Arc<Comm>, buf: Buffer, dest: i32, tag: i32) -> Result<Request> {
    p2p::send_init(comm, buf, dest, tag, Mode::Synchronous)
}

pub fn bsend_init(comm: &Arc<Comm>, buf: Buffer, dest: i32, tag: i32) -> Result<Request> {
    p2p::send_init(comm, buf, dest, tag, Mode::Buffered)
}

#[inline(always)]
pub fn recv(comm: &Comm, buf: Buffer, source: i32, tag: i32) -> Result<Status> {
    p2p::recv(comm, buf, source, tag)
}

pub fn irecv(comm: &Comm, buf: Buffer, source: i32, tag: i32) -> Result<Request> {
    p2p::irecv(comm, buf, source, tag)
}

pub fn recv_init(comm: &Arc<Comm>, buf: Buffer, source: i32, tag: i32) -> Result<Request> {
    p2p::recv_init(comm, buf, source, tag)
}

#[inline(always)]
pub fn sendrecv(comm: &Comm, sendbuf: Buffer, dest: RankAndTag, recvbuf: Buffer, source: RankAndTag) -> Result<Status> {
    p2p::sendrecv(comm, &sendbuf, dest, recvbuf, source)
}

pub fn isendrecv(
    comm: &Comm,
    sendbuf: Buffer,
    dest: RankAndTag,
    recvbuf: Buffer,
    source: RankAndTag,
) -> Result<Request> {
    p2p::isendrecv(comm, Some(sendbuf), dest, recvbuf, source)
}

pub fn sendrecv_replace(comm: &Comm, buf: Buffer, dest: RankAndTag, source: RankAndTag) -> Result<Status> {
    p2p::sendrecv_replace(comm, buf, dest, source)
}

pub fn isendrecv_replace(comm: &Comm, buf: Buffer, dest: RankAndTag, source: RankAndTag) -> Result<Request> {
    p2p::isendrecv(comm, None, dest, buf, source)
}

pub fn probe(comm: &Comm, source: i32, tag: i32) -> Result<Option<Status>> {
    p2p::probe(comm, source, tag, true)
}

#[inline(always)]
pub fn iprobe(comm: &Comm, source: i32, tag: i32) -> Result<(bool, Option<Status>)> {
    p2p::probe(comm, source, tag, false).map(|status| (status.is_some(), status))
}

pub fn mprobe(comm: &Comm, source: i32, tag: i32) -> Result<(Option<Message>, Status)> {
    p2p::matched_probe(comm, source, tag, true).map(Option::unwrap_or_default)
}

pub fn improbe(
    comm: &Comm,
    source: i32,
    tag: i32,
    message: Out<Matched>,
    handle: Out<AnyHandle>,
) -> Result<(bool, Option<Status>)> {
    match p2p::matched_probe(comm, source, tag, false)? {
        Some((found, status)) => message.set(found).map(|()| (true, Some(status))),
        None => handle.set(AnyHandle(MESSAGE_NULL)).map(|()| (false, None)),
    }
}

#[inline(always)]
pub fn mrecv(process: &Process, buf: Buffer, message: Matched, handle: Out<AnyHandle>, status: Statuses) -> Outcome {
    if let Some(outcome) = message.and_then(|message| process.engine().receive_matched_direct(message, &buf)) {
        status.set(0, &outcome);
        return Ok(handle.set(AnyHandle(MESSAGE_NULL))?);
    }
    let Ended { status: outcome, owner, .. } = process.engine().finish(imrecv(process, buf, message, handle)?)?;
    status.set(0, &outcome);
    outcome.error.map_or(Ok(()), |error| Err(Failure::from(error).on(owner)))
}

#[inline(always)]
pub fn imrecv(process: &Process, buf: Buffer, message: Matched, handle: Out<AnyHandle>) -> Result<Request> {
    let receive = match message {
        Some(message) => process.engine().receive_matched(message, buf)?,
        None => process.engine().finished(0, 0, Status::FROM_NOBODY),
    };
    handle.set(AnyHandle(MESSAGE_NULL)).map(|()| receive)
}

pub fn buffer_attach(owner: BufferOwner, buffer: Option<Address>, size: usize) -> Result<()> {
    // Buffered messages wait in the host's memory, so it makes no difference whose memory the buffer is.
    let memory = buffer.map(|address| Attachment::Memory { address: address as usize, len: size });
    owner.buffer.attach(memory.unwrap_or(Attachment::Automatic))
}

pub fn buffer_detach(owner: BufferOwner) -> Result<(Option<Address>, usize)> {
    Ok(match owner.buffer.detach(owner.process)? {
        Some(Attachment::Memory { address, len }) => (Some(address as Address), len),
        Some(Attachment::Automatic) => (None, 0),
        None => (Some(Address::default()), 0),
    })
}

pub fn buffer_iflush(owner: BufferOwner) -> Result<Request> {
    Ok(owner.buffer.flush(owner.process))
}

pub fn buffer_flush(owner: BufferOwner) -> Result<()> {
    owner.buffer.drain(owner.process)
}

/// Whose buffer for buffered sends a call means: the communicator's or session's that it names, or else the process's.
pub struct BufferOwner {
    buffer: &'static SendBuffer,
    process: &'static Arc<Process>,
}

impl FromCall for BufferOwner {
    fn from_call(call: &Call, _: Form) -> Result<Self> {
        let buffer: &SendBuffer = match call.args().next().map(|arg| (arg, arg.param().rule)) {
            Some((comm, Rule::Handle(ObjectKind::Comm))) => <&Comm>::from_arg(comm)?.send_buffer(),
            Some((session, Rule::Handle(ObjectKind::Session))) => &<&Session>::from_arg(session)?.send_buffer,
            _ => world::process()?.send_buffer(),
        };
        Ok(Self { buffer, process: world::process()? })
    }
}

impl FromArg for RankAndTag {
    #[inline(always)]
    fn from_arg(arg: Arg) -> Result<Self> {
        Ok((i32::from_arg(arg)?, i32::from_arg(arg.later(1))?))
    }
}
