//! Point-to-point communication.

use std::sync::Arc;

use ferry_core::datatype::Buffer;
use ferry_core::p2p::{Attachment, Mode, SendBuffer};
use ferry_core::request::Ended;
use ferry_core::{Comm, Message, Process, Request, Result, Status};

use crate::constants::MESSAGE_NULL;
use crate::convert::AnyHandle;
use crate::world::Session;
use crate::{Address, Failure, Out, Outcome, Statuses};

#[inline(always)]
pub fn send(comm: &Comm, buf: Buffer, dest: i32, tag: i32) -> Result<()> {
    comm.send(&buf, dest, tag, Mode::Standard)
}

#[inline(always)]
pub fn ssend(comm: &Comm, buf: Buffer, dest: i32, tag: i32) -> Result<()> {
    comm.send(&buf, dest, tag, Mode::Synchronous)
}

#[inline(always)]
pub fn bsend(comm: &Comm, buf: Buffer, dest: i32, tag: i32) -> Result<()> {
    comm.send(&buf, dest, tag, Mode::Buffered)
}

pub fn rsend(comm: &Comm, buf: Buffer, dest: i32, tag: i32) -> Result<()> {
    send(comm, buf, dest, tag)
}

#[inline(always)]
pub fn isend(comm: &Comm, buf: Buffer, dest: i32, tag: i32) -> Result<Request> {
    comm.isend(&buf, dest, tag, Mode::Standard)
}

pub fn issend(comm: &Comm, buf: Buffer, dest: i32, tag: i32) -> Result<Request> {
    comm.isend(&buf, dest, tag, Mode::Synchronous)
}

pub fn ibsend(comm: &Comm, buf: Buffer, dest: i32, tag: i32) -> Result<Request> {
    comm.isend(&buf, dest, tag, Mode::Buffered)
}

pub fn irsend(comm: &Comm, buf: Buffer, dest: i32, tag: i32) -> Result<Request> {
    isend(comm, buf, dest, tag)
}

pub fn send_init(comm: &Arc<Comm>, buf: Buffer, dest: i32, tag: i32) -> Result<Request> {
    comm.send_init(buf, dest, tag, Mode::Standard)
}

pub fn ssend_init(comm: &Arc<Comm>, buf: Buffer, dest: i32, tag: i32) -> Result<Request> {
    comm.send_init(buf, dest, tag, Mode::Synchronous)
}

pub fn bsend_init(comm: &Arc<Comm>, buf: Buffer, dest: i32, tag: i32) -> Result<Request> {
    comm.send_init(buf, dest, tag, Mode::Buffered)
}

pub fn rsend_init(comm: &Arc<Comm>, buf: Buffer, dest: i32, tag: i32) -> Result<Request> {
    send_init(comm, buf, dest, tag)
}

#[inline(always)]
pub fn recv(comm: &Comm, buf: Buffer, source: i32, tag: i32) -> Result<Status> {
    comm.recv(buf, source, tag)
}

#[inline(always)]
pub fn irecv(comm: &Comm, buf: Buffer, source: i32, tag: i32) -> Result<Request> {
    comm.irecv(buf, source, tag)
}

pub fn recv_init(comm: &Arc<Comm>, buf: Buffer, source: i32, tag: i32) -> Result<Request> {
    comm.recv_init(buf, source, tag)
}

#[inline(always)]
pub fn sendrecv(
    comm: &Comm,
    sendbuf: Buffer,
    dest: i32,
    sendtag: i32,
    recvbuf: Buffer,
    source: i32,
    recvtag: i32,
) -> Result<Status> {
    comm.sendrecv(&sendbuf, (dest, sendtag), recvbuf, (source, recvtag))
}

pub fn isendrecv(
    comm: &Comm,
    sendbuf: Buffer,
    dest: i32,
    sendtag: i32,
    recvbuf: Buffer,
    source: i32,
    recvtag: i32,
) -> Result<Request> {
    comm.isendrecv(Some(sendbuf), (dest, sendtag), recvbuf, (source, recvtag))
}

pub fn sendrecv_replace(
    comm: &Comm,
    buf: Buffer,
    dest: i32,
    sendtag: i32,
    source: i32,
    recvtag: i32,
) -> Result<Status> {
    Ok(comm.process().wait(isendrecv_replace(comm, buf, dest, sendtag, source, recvtag)?))
}

pub fn isendrecv_replace(
    comm: &Comm,
    buf: Buffer,
    dest: i32,
    sendtag: i32,
    source: i32,
    recvtag: i32,
) -> Result<Request> {
    comm.isendrecv(None, (dest, sendtag), buf, (source, recvtag))
}

#[inline(always)]
pub fn probe(comm: &Comm, source: i32, tag: i32) -> Result<Option<Status>> {
    comm.probe(source, tag, true)
}

#[inline(always)]
pub fn iprobe(comm: &Comm, source: i32, tag: i32) -> Result<(bool, Option<Status>)> {
    comm.probe(source, tag, false).map(|status| (status.is_some(), status))
}

#[inline(always)]
pub fn mprobe(comm: &Comm, source: i32, tag: i32) -> Result<(Option<Message>, Status)> {
    comm.matched_probe(source, tag, true).map(Option::unwrap_or_default)
}

pub fn improbe(
    comm: &Comm,
    source: i32,
    tag: i32,
    message: Out<Option<Message>>,
    _message: Out<AnyHandle>,
) -> Result<(bool, Option<Status>)> {
    match comm.matched_probe(source, tag, false)? {
        Some((found, status)) => message.set(found).map(|()| (true, Some(status))),
        None => _message.set(AnyHandle(MESSAGE_NULL)).map(|()| (false, None)),
    }
}

#[inline(always)]
pub fn mrecv(
    process: &Arc<Process>,
    buf: Buffer,
    message: Option<Message>,
    _message: Out<AnyHandle>,
    status: Statuses,
) -> Outcome {
    if let Some(outcome) = message.and_then(|message| process.receive_message_now(message, &buf)) {
        status.set(0, &outcome);
        return Ok(_message.set(AnyHandle(MESSAGE_NULL))?);
    }
    let Ended { status: outcome, owner, .. } = process.finish(imrecv(process, buf, message, _message)?)?;
    status.set(0, &outcome);
    outcome.error.map_or(Ok(()), |error| Err(Failure::from(error).on(owner)))
}

#[inline(always)]
pub fn imrecv(
    process: &Arc<Process>,
    buf: Buffer,
    message: Option<Message>,
    _message: Out<AnyHandle>,
) -> Result<Request> {
    let receive = match message {
        Some(message) => process.receive_message(message, buf)?,
        None => process.finished(0, 0, Status::FROM_NOBODY),
    };
    _message.set(AnyHandle(MESSAGE_NULL)).map(|()| receive)
}

pub fn buffer_attach(process: &Arc<Process>, buffer: Option<Address>, size: usize) -> Result<()> {
    attach(process.send_buffer(), buffer, size)
}

pub fn comm_attach_buffer(comm: &Comm, buffer: Option<Address>, size: usize) -> Result<()> {
    attach(comm.send_buffer(), buffer, size)
}

pub fn session_attach_buffer(session: &Session, buffer: Option<Address>, size: usize) -> Result<()> {
    attach(&session.send_buffer, buffer, size)
}

pub fn buffer_detach(process: &Arc<Process>) -> Result<(Option<Address>, usize)> {
    detach(process.send_buffer(), process)
}

pub fn comm_detach_buffer(comm: &Comm) -> Result<(Option<Address>, usize)> {
    detach(comm.send_buffer(), comm.process())
}

pub fn session_detach_buffer(process: &Arc<Process>, session: &Session) -> Result<(Option<Address>, usize)> {
    detach(&session.send_buffer, process)
}

pub fn buffer_iflush(process: &Arc<Process>) -> Result<Request> {
    Ok(process.send_buffer().flush(process))
}

pub fn comm_iflush_buffer(comm: &Comm) -> Result<Request> {
    Ok(comm.send_buffer().flush(comm.process()))
}

pub fn session_iflush_buffer(process: &Arc<Process>, session: &Session) -> Result<Request> {
    Ok(session.send_buffer.flush(process))
}

pub fn buffer_flush(process: &Arc<Process>) -> Result<()> {
    process.send_buffer().drain(process)
}

pub fn comm_flush_buffer(comm: &Comm) -> Result<()> {
    comm.send_buffer().drain(comm.process())
}

pub fn session_flush_buffer(process: &Arc<Process>, session: &Session) -> Result<()> {
    session.send_buffer.drain(process)
}

fn attach(to: &SendBuffer, buffer: Option<Address>, len: usize) -> Result<()> {
    to.attach(buffer.map_or(Attachment::Automatic, |address| Attachment::Memory { address: address as usize, len }))
}

fn detach(from: &SendBuffer, process: &Arc<Process>) -> Result<(Option<Address>, usize)> {
    Ok(match from.detach(process)? {
        Some(Attachment::Memory { address, len }) => (Some(address as Address), len),
        Some(Attachment::Automatic) => (None, 0),
        None => (Some(Address::default()), 0),
    })
}
