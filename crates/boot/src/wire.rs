//! Messages on a byte stream, and the Unix sockets that carry them between the processes of a host.

use std::io::{self, ErrorKind, IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};

use ferry_system::MemoryFile;
use rustix::fs::Mode;
use rustix::io::retry_on_intr;
use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
};
use rustix::process::{Pid, geteuid};
use serde::Serialize;
use serde::de::DeserializeOwned;

const LENGTH_BYTES: usize = 4;
const MESSAGE_LIMIT: usize = 64 << 20;
const DESCRIPTOR_SPACE: usize = rustix::cmsg_space!(ScmRights(2));

/// A length, the message, and a newline, which pushes it through relays that wait for whole lines, as `srun` does.
pub fn encode(message: &impl Serialize) -> Vec<u8> {
    let mut frame = postcard::to_extend(message, vec![0; LENGTH_BYTES]).expect("messages are plain data");
    frame.push(0);
    seal(&mut frame);
    frame
}

/// Reads exactly one message.
pub fn read<T: DeserializeOwned>(stream: &mut impl Read) -> io::Result<T> {
    let mut length = [0; LENGTH_BYTES];
    stream.read_exact(&mut length)?;
    let mut body = vec![0; body_length(length)?];
    stream.read_exact(&mut body)?;
    postcard::from_bytes(&body).map_err(|error| io::Error::new(ErrorKind::InvalidData, error.to_string()))
}

/// Removes the first message from the bytes received so far, if all of it is there.
pub fn take<T: DeserializeOwned>(received: &mut Vec<u8>) -> io::Result<Option<T>> {
    let Some(&length) = received.first_chunk() else { return Ok(None) };
    let end = LENGTH_BYTES + body_length(length)?;
    if received.len() < end {
        return Ok(None);
    }
    read(&mut received.drain(..end).as_slice()).map(Some)
}

/// Sends a message and up to two descriptors. A closed socket is an error, never a `SIGPIPE`.
pub fn send(socket: &UnixStream, message: &impl Serialize, descriptors: &[BorrowedFd]) -> io::Result<()> {
    send_frame(socket, &encode(message), descriptors)
}

/// The same without the heap, for a signal handler.
pub fn send_short(socket: &UnixStream, message: &impl Serialize, descriptors: &[BorrowedFd]) -> io::Result<()> {
    let mut frame = [0; 256];
    let body = postcard::to_slice(message, &mut frame[LENGTH_BYTES..255]).map_err(|_| ErrorKind::InvalidInput)?.len();
    send_frame(socket, seal(&mut frame[..LENGTH_BYTES + body + 1]), descriptors)
}

/// Writes a frame's length and its last byte.
fn seal(frame: &mut [u8]) -> &[u8] {
    let length = (frame.len() - LENGTH_BYTES) as u32;
    frame[..LENGTH_BYTES].copy_from_slice(&length.to_le_bytes());
    frame[frame.len() - 1] = b'\n';
    frame
}

fn send_frame(socket: &UnixStream, frame: &[u8], descriptors: &[BorrowedFd]) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); DESCRIPTOR_SPACE];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !descriptors.is_empty() {
        control.push(SendAncillaryMessage::ScmRights(descriptors));
    }
    let sent = retry_on_intr(|| net::sendmsg(socket, &[IoSlice::new(frame)], &mut control, SendFlags::NOSIGNAL))?;
    send_bytes(socket, &frame[sent..])
}

pub fn send_bytes(socket: &impl AsFd, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        bytes = &bytes[retry_on_intr(|| net::send(socket, bytes, SendFlags::NOSIGNAL))?..];
    }
    Ok(())
}

/// Waits for a message and the descriptors that came with it.
pub fn receive<T: DeserializeOwned>(socket: &UnixStream) -> io::Result<(T, Vec<OwnedFd>)> {
    let mut start = [0; LENGTH_BYTES];
    let (len, descriptors) = receive_bytes(socket, &mut start, RecvFlags::empty())?;
    Ok((read(&mut start[..len].chain(socket))?, descriptors))
}

/// Returns how many bytes have come, and the descriptors with them.
pub fn receive_bytes(socket: &UnixStream, into: &mut [u8], flags: RecvFlags) -> io::Result<(usize, Vec<OwnedFd>)> {
    let mut space = [MaybeUninit::uninit(); DESCRIPTOR_SPACE];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let flags = flags | RecvFlags::CMSG_CLOEXEC;
    let received = retry_on_intr(|| net::recvmsg(socket, &mut [IoSliceMut::new(into)], &mut control, flags))?;
    let mut descriptors = Vec::new();
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(rights) = message {
            descriptors.extend(rights);
        }
    }
    Ok((received.bytes, descriptors))
}

/// Listens in the abstract name space, which leaves nothing in the file system.
pub fn listen(name: &str) -> io::Result<UnixListener> {
    UnixListener::bind_addr(&SocketAddr::from_abstract_name(name)?)
}

pub fn connect(name: &str) -> io::Result<UnixStream> {
    let socket = UnixStream::connect_addr(&SocketAddr::from_abstract_name(name)?)?;
    trusted_peer(&socket)?;
    Ok(socket)
}

/// The process at the other end, which must be this user's: abstract sockets have no permissions of their own.
/// It has no id here if it lives outside our PID namespace.
pub fn trusted_peer(socket: &UnixStream) -> io::Result<Option<Pid>> {
    let mut peer = libc::ucred { pid: 0, uid: !0, gid: !0 };
    let mut length = size_of_val(&peer) as libc::socklen_t;
    let socket = std::os::fd::AsRawFd::as_raw_fd(socket);
    // SAFETY: `peer` has the type and the length that this option writes.
    unsafe { libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_PEERCRED, (&raw mut peer).cast(), &mut length) };
    if peer.uid != geteuid().as_raw() {
        return Err(io::Error::new(ErrorKind::PermissionDenied, "the other end belongs to another user"));
    }
    Ok(Pid::from_raw(peer.pid))
}

/// Empty memory without a name, for the ranks of one host.
pub fn new_shared_memory() -> io::Result<OwnedFd> {
    let MemoryFile(memory) = MemoryFile::new("ferry")?;
    rustix::fs::fchmod(&memory, Mode::RUSR | Mode::WUSR)?;
    Ok(memory)
}

fn body_length(bytes: [u8; LENGTH_BYTES]) -> io::Result<usize> {
    match u32::from_le_bytes(bytes) as usize {
        length @ ..=MESSAGE_LIMIT => Ok(length),
        length => Err(io::Error::new(ErrorKind::InvalidData, format!("a message of {length} bytes is too long"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::RankMap;
    use crate::protocol::{App, Description, Identity, RankRequest, Reply};

    #[test]
    fn fuzz_messages_between_ranks_and_launchers() {
        let app = App { program: "a.out".into(), arguments: vec!["-v".into()], ranks: 2, ..App::default() };
        let requests =
            [RankRequest::Hello { version: 1, slot: 2 }, RankRequest::Spawn { apps: vec![app], parent: vec![7; 9] }];
        ferry_fuzz::fuzz(&[requests.iter().flat_map(encode).collect::<Vec<_>>()], takes_all::<RankRequest>);

        let job = Description { id: 1, secret: [2; _], layout: RankMap::uniform(5, 2), universe_size: 5, parent: None };
        let welcome = Reply::Welcome(Identity {
            job,
            rank: 3,
            app_number: 0,
            oversubscribed: false,
            bindings: "0-1\n".into(),
            ancestor: Some(1),
        });
        ferry_fuzz::fuzz(&[encode(&welcome), encode(&Reply::Refused("no".into()))], takes_all::<Reply>);
    }

    fn takes_all<T: DeserializeOwned>(bytes: &[u8]) -> bool {
        let mut received = bytes.to_vec();
        while let Ok(Some(_)) = take::<T>(&mut received) {}
        received.is_empty()
    }
}
