//! Point-to-point communication.

mod probe;

use std::sync::Arc;

use ferry_boot::inspection::Hold;
use ferry_engine::{ANY_PEER, Delivery, Plain, Runner, SHORT, Sink, Starter};
use ferry_transport::Peer;

pub use self::probe::{matched_probe, probe};
use crate::datatype::Buffer;
use crate::tools::{ToolEvent, TrafficClass};
use crate::traffic::Traffic;
use crate::{
    ANY_SOURCE, ANY_TAG, Comm, Envelope, Error, Key, PROC_NULL, Process, Request, Result, Status, ensure_strict, error,
};

pub const TAG_UB: i32 = i32::MAX;
/// No transport buffers a longer message.
const LONGEST_HELD: usize = 1 << 20;

/// A ready send is a standard one.
#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Standard,
    Synchronous,
    Buffered,
}

#[inline(always)]
pub fn send(comm: &Comm, buffer: &Buffer, dest: i32, tag: i32, mode: Mode) -> Result<()> {
    match isend(comm, buffer, dest, tag, mode)? {
        Request::DONE => Ok(()),
        send => comm.engine().wait(send).into_result().map(drop),
    }
}

#[inline(always)]
pub fn isend(comm: &Comm, buffer: &Buffer, dest: i32, tag: i32, mode: Mode) -> Result<Request> {
    match buffer.as_bytes() {
        Some(bytes) if mode == Mode::Standard && send_inline(comm, bytes, dest, tag) => Ok(Request::DONE),
        // A clone, so that the buffer need not be in memory on the path above.
        _ => start_send(comm, &buffer.clone(), dest, tag, mode),
    }
}

pub fn send_init(comm: &Arc<Comm>, buffer: Buffer, dest: i32, tag: i32, mode: Mode) -> Result<Request> {
    // A message to this very process needs more than the fast path does.
    let envelope = envelope(comm, dest, tag)?.filter(|it| mode == Mode::Standard && it.key.peer != comm.process().me());
    let (owner, plain) = (comm.clone(), envelope.map(|envelope| Plain::Send(envelope, buffer.clone())));
    persistent(comm, Box::new(move || isend(&owner, &buffer, dest, tag, mode)), plain)
}

/// A truncated message is an error in the status.
#[inline(always)]
pub fn recv(comm: &Comm, buffer: Buffer, source: i32, tag: i32) -> Result<Status> {
    let delivery = match buffer.contiguous() {
        Some(start) => receive_contiguous(comm, start, buffer.len(), source, tag),
        None => receive_scattered(comm, buffer.clone(), source, tag),
    };
    match delivery {
        Some(delivery) => Ok(Status::received(delivery, buffer.len())),
        None => Ok(comm.engine().wait(start_receive(comm, &buffer.clone(), source, tag)?)),
    }
}

#[inline(always)]
pub fn irecv(comm: &Comm, buffer: Buffer, source: i32, tag: i32) -> Result<Request> {
    let receive = start_receive(comm, &buffer, source, tag)?;
    comm.engine().ensure_progress_of_receive(buffer.len());
    Ok(receive)
}

pub fn recv_init(comm: &Arc<Comm>, buffer: Buffer, source: i32, tag: i32) -> Result<Request> {
    let (owner, plain) = (comm.clone(), key(comm, source, tag)?.map(|key| Plain::Receive(key, buffer.clone())));
    persistent(comm, Box::new(move || irecv(&owner, buffer.clone(), source, tag)), plain)
}

/// Starts a round of any persistent request.
#[inline]
pub fn start(process: &Process, request: Request) -> Result<()> {
    if !process.tools().is_on() && process.engine().start_plainly(request) {
        return Ok(());
    }
    process.engine().start_request(request, &|mistake| process.tolerate(|| mistake))
}

/// `to` and `from` are each a rank and a tag.
#[inline]
pub fn sendrecv(comm: &Comm, outgoing: &Buffer, to: (i32, i32), incoming: Buffer, from: (i32, i32)) -> Result<Status> {
    key(comm, from.0, from.1)?;
    if outgoing.starts_with(&incoming) {
        std::hint::cold_path();
        return Ok(comm.engine().wait(isendrecv(comm, Some(outgoing.clone()), to, incoming, from)?));
    }
    let send = isend(comm, outgoing, to.0, to.1, Mode::Standard)?;
    let status = recv(comm, incoming, from.0, from.1);
    if send != Request::DONE {
        comm.engine().wait(send).into_result()?;
    }
    status
}

/// Data that leaves at once needs no copy.
pub fn sendrecv_replace(comm: &Comm, buffer: Buffer, to: (i32, i32), from: (i32, i32)) -> Result<Status> {
    key(comm, from.0, from.1)?;
    let (engine, is_plain) = (comm.engine(), !comm.engine().is_checked() && !comm.process().tools().is_on());
    if is_plain && valid_envelope(comm, to.0, to.1).is_some_and(|it| engine.send_at_once(comm.lane(), it, &buffer)) {
        return recv(comm, buffer, from.0, from.1);
    }
    Ok(engine.wait(isendrecv(comm, None, to, buffer, from)?))
}

/// `outgoing` is `None` to send the present contents of `incoming`.
pub fn isendrecv(
    comm: &Comm,
    outgoing: Option<Buffer>,
    to: (i32, i32),
    incoming: Buffer,
    from: (i32, i32),
) -> Result<Request> {
    key(comm, from.0, from.1)?;
    let is_aliased = outgoing.as_ref().is_some_and(|outgoing| outgoing.starts_with(&incoming));
    let is_harmless = to.0 == PROC_NULL || from.0 == PROC_NULL;
    ensure_strict!(comm.process(), !is_aliased || is_harmless, Buffer, "sendbuf and recvbuf are the same");
    let (outgoing, copy) = match outgoing {
        Some(outgoing) if !is_aliased => (outgoing, Vec::new()),
        outgoing => {
            let copy = outgoing.as_ref().unwrap_or(&incoming).to_vec()?;
            // SAFETY: the task below keeps the copy until the send is over.
            (unsafe { Buffer::of(&copy) }, copy)
        }
    };
    comm.engine().check_room(comm.lane())?;
    let send = isend(comm, &outgoing, to.0, to.1, Mode::Standard)?;
    let (receive, process) = (irecv(comm, incoming, from.0, from.1), comm.process().clone());
    let parts = [send, receive.as_ref().copied().unwrap_or(Request::DONE)];
    let both = comm.engine().spawn(comm.lane(), comm.owner(), Runner::ProgressThread, async move {
        let sent = process.engine().completion(send).await.into_result();
        drop(copy);
        sent.and(Ok(process.engine().completion(receive?).await))
    });
    comm.engine().cancel_with(both, parts);
    Ok(both)
}

fn persistent(comm: &Comm, start: Starter, plain: Option<Plain>) -> Result<Request> {
    let request = comm.persistent(start)?;
    plain.map_or(Ok(()), |plain| comm.engine().set_plain(request, plain)).map(|()| request)
}

// The next few are out of line and take only scalars, so that nothing on their way passes through memory: a store
// to the ring may take long to retire, and every later load that cannot be forwarded would wait behind it.

/// Says whether the message has gone. Errors are for `start_send` to report.
#[inline(never)]
fn send_inline(comm: &Comm, bytes: &[u8], dest: i32, tag: i32) -> bool {
    let Some(envelope) = valid_envelope(comm, dest, tag) else { return false };
    let process = comm.process();
    if process.tools().is_on() {
        std::hint::cold_path();
        // The message is counted here even if it then takes the slow path.
        process.count_message(TrafficClass::External, envelope.key.peer, bytes.len());
        if process.tools().wants_operations() {
            return false;
        }
    }
    process.engine().send_inline(comm.lane(), envelope, bytes, true)
}

#[inline(never)]
fn start_send(comm: &Comm, buffer: &Buffer, dest: i32, tag: i32, mode: Mode) -> Result<Request> {
    let envelope = envelope(comm, dest, tag)?;
    if comm.engine().is_checked()
        && let Some(refusal) = comm.refusal(envelope.map(|it| it.key.peer))
    {
        return Ok(refusal);
    }
    let Some(mut envelope) = envelope else { return Ok(Request::DONE) };
    if comm.process().tools().is_on() {
        envelope = envelope.annotated(observe_send(comm, buffer, dest, tag, mode));
        if mode == Mode::Standard
            && comm.process().is_checking()
            && let Some(held) = hold_send(comm, envelope, buffer)?
        {
            return Ok(held);
        }
    }
    if mode == Mode::Buffered {
        return send_buffered(comm, envelope, buffer).map(|()| Request::DONE);
    }
    comm.engine().start_send(comm.lane(), envelope, buffer, mode == Mode::Synchronous, comm.owner())
}

#[inline(never)]
fn receive_contiguous(comm: &Comm, start: *mut u8, len: usize, source: i32, tag: i32) -> Option<Delivery> {
    // SAFETY: they are the parts of a buffer that the caller holds.
    receive_direct(comm, unsafe { Buffer::from_raw(start, len) }, source, tag)
}

#[cold]
#[inline(never)]
fn receive_scattered(comm: &Comm, buffer: Buffer, source: i32, tag: i32) -> Option<Delivery> {
    receive_direct(comm, buffer, source, tag)
}

#[inline(always)]
fn receive_direct(comm: &Comm, buffer: Buffer, source: i32, tag: i32) -> Option<Delivery> {
    let (engine, key) = (comm.engine(), key(comm, source, tag).ok()??);
    if engine.is_checked() {
        return None;
    }
    engine.be_fair(comm.lane());
    engine.receive_direct(comm.lane(), key, &Sink::from(buffer), engine.spins())
}

#[inline(never)]
fn start_receive(comm: &Comm, buffer: &Buffer, source: i32, tag: i32) -> Result<Request> {
    let key = key(comm, source, tag)?;
    if comm.engine().is_checked() { start_checked_receive(comm, buffer, key) } else { post_receive(comm, buffer, key) }
}

#[cold]
#[inline(never)]
fn start_checked_receive(comm: &Comm, buffer: &Buffer, key: Option<Key>) -> Result<Request> {
    let receive = comm.refusal(key.map(|key| key.peer)).map_or_else(|| post_receive(comm, buffer, key), Ok)?;
    if comm.process().is_checking() {
        comm.process().tools().expect_declared(receive);
    }
    Ok(receive)
}

#[inline(always)]
fn post_receive(comm: &Comm, buffer: &Buffer, key: Option<Key>) -> Result<Request> {
    match key {
        Some(key) => comm.engine().start_receive(comm.lane(), key, buffer, comm.owner()),
        None => Ok(comm.engine().finished(comm.lane(), comm.owner(), Status::FROM_NOBODY)),
    }
}

#[inline(always)]
fn send_buffered(comm: &Comm, envelope: Envelope, buffer: &Buffer) -> Result<()> {
    let process = comm.process();
    let candidates = [Some(comm.send_buffer()), comm.session_buffer.as_deref(), Some(process.send_buffer())];
    let attached = candidates.into_iter().flatten().find_map(|it| Some((it, it.room()?)));
    let (pool, room) = match attached {
        // Open MPI sends a short message without a look at the buffer, and programs attach too little unawares.
        _ if buffer.len() <= SHORT => {
            let len = buffer.len();
            let fits = !process.is_checking() || attached.is_some_and(|(pool, room)| pool.used() + len <= room);
            ensure_strict!(
                process,
                fits,
                Buffer,
                "too little buffer is attached for {len} bytes; see MPI_Buffer_attach"
            );
            (attached.map_or(process.send_buffer(), |(pool, _)| pool), usize::MAX)
        }
        Some(attached) => attached,
        None => return Err(error!(Buffer, "no buffer is attached; call MPI_Buffer_attach first")),
    };
    if let Some(bytes) = buffer.as_bytes().filter(|bytes| bytes.len() <= room)
        && process.engine().send_inline(comm.lane(), envelope, bytes, true)
    {
        return Ok(());
    }
    pool.enqueue(process, comm.lane(), envelope, buffer, room)
}

/// Under `--check`, has a standard send wait for its receive. It sends a copy, so that it can be released at any time.
#[cold]
fn hold_send(comm: &Comm, envelope: Envelope, buffer: &Buffer) -> Result<Option<Request>> {
    let (process, engine, site) = (comm.process(), comm.engine(), comm.process().tools().site());
    if buffer.len() > LONGEST_HELD || !process.may_hold(&site) {
        return Ok(None);
    }
    let (copy, owner) = (buffer.to_vec()?, process.clone());
    // SAFETY: the work below keeps the copy until the send is over.
    let send = engine.start_send(comm.lane(), envelope, &unsafe { Buffer::of(&copy) }, true, comm.owner())?;
    let hold = Hold::Send { to: envelope.key.peer.0, tag: envelope.key.tag };
    let held = process.hold(comm.lane(), comm.owner(), hold, site, async move {
        let status = owner.engine().completion(send).await;
        drop(copy);
        status
    });
    engine.cancel_with(held, [send, Request::DONE]);
    Ok(Some(held))
}

/// Tells the tools of a send that takes the slow path. Returns the annotation for its envelope.
#[inline(never)]
fn observe_send(comm: &Comm, buffer: &Buffer, dest: i32, tag: i32, mode: Mode) -> u8 {
    let (process, to, bytes) = (comm.process(), comm.partners().peer(dest as usize), buffer.len());
    let was_counted = mode == Mode::Standard && buffer.as_bytes().is_some();
    if !was_counted {
        process.count_message(TrafficClass::External, to, bytes);
    }
    if !process.tools().wants_operations() {
        return 0;
    }
    let annotation = process.tools().checker.types.number_declared(process.engine(), comm.lane(), to);
    process.tools().frontend.raise(comm.context(), ToolEvent::Send { dest, tag, bytes });
    annotation
}

/// The envelope of a send. `None` for `PROC_NULL`.
fn envelope(comm: &Comm, dest: i32, tag: i32) -> Result<Option<Envelope>> {
    match valid_envelope(comm, dest, tag) {
        None if tag < 0 => Err(bad_tag(tag)),
        None if dest != PROC_NULL => Err(bad_rank(comm, dest)),
        envelope => Ok(envelope),
    }
}

fn valid_envelope(comm: &Comm, dest: i32, tag: i32) -> Option<Envelope> {
    let peer = partner(comm, dest).filter(|_| tag >= 0)?;
    Some(Envelope {
        key: Key { context: comm.context().of(Traffic::PointToPoint), peer, tag },
        source: comm.rank() as u32,
    })
}

/// The key of a receive. `None` for `PROC_NULL`.
fn key(comm: &Comm, source: i32, tag: i32) -> Result<Option<Key>> {
    if tag < 0 && tag != ANY_TAG {
        return Err(bad_tag(tag));
    }
    let peer = match partner(comm, source) {
        Some(peer) => peer,
        None if source == ANY_SOURCE => ANY_PEER,
        None if source == PROC_NULL => return Ok(None),
        None => return Err(bad_rank(comm, source)),
    };
    Ok(Some(Key { context: comm.context().of(Traffic::PointToPoint), peer, tag }))
}

fn partner(comm: &Comm, rank: i32) -> Option<Peer> {
    if (rank as usize) < comm.partners().size() { Some(comm.partners().peer(rank as usize)) } else { None }
}

#[cold]
fn bad_rank(comm: &Comm, rank: i32) -> Error {
    let (side, last) = (if comm.is_inter() { "remote " } else { "" }, comm.partners().size() - 1);
    error!(Rank, "there is no rank {rank}: {} has {side}ranks 0 to {last}", comm.describe())
}

#[cold]
fn bad_tag(tag: i32) -> Error {
    error!(Tag, "the tag is {tag}; tags run from 0 to {TAG_UB}")
}
