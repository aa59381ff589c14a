//! The receiving half of a connection: cuts the stream into frames, and reads large payloads straight to their place.

use std::io::IoSliceMut;
use std::net::TcpStream;
use std::ptr::NonNull;

use rustix::io::Errno;
use rustix::net::{self, RecvAncillaryBuffer, RecvFlags};

use super::MAX_PAYLOAD;
use crate::{Frame, Header, Peer, Receiver, wire};

/// How much is read on the chance that it holds whole frames. Of a large payload, this much at most is copied.
const READ_AHEAD: usize = 8 << 10;

/// How many reads a peer gets in one poll, so that it cannot starve the others.
const READS: usize = 8;

#[derive(Default)]
pub struct RecvBuffer {
    /// `bytes[start..end]` has been read and not delivered.
    bytes: Vec<u8>,
    start: usize,
    end: usize,
    direct: Option<DirectReceive>,
    /// Whether the receiver has refused the frame at `start`.
    pub is_refused: bool,
    /// Whether the last frame was a close frame.
    peer_closed: bool,
}

/// Why nothing more will come.
pub enum StreamEnd {
    Closed,
    Fault(String),
}

struct DirectReceive {
    header: Header,
    len: usize,
    unfilled: NonNull<[u8]>,
}

// SAFETY: the receiver keeps a direct buffer valid for whichever thread polls.
unsafe impl Send for RecvBuffer {}

impl RecvBuffer {
    /// Reads what has come and delivers it. Says whether anything moved.
    pub fn poll(&mut self, stream: &TcpStream, from: Peer, receiver: &mut dyn Receiver) -> Result<bool, StreamEnd> {
        if std::mem::take(&mut self.is_refused) {
            return self.deliver(stream, from, receiver);
        }
        for count in 0..READS {
            let Some(more) = self.read(stream)? else { return Ok(count > 0) };
            self.deliver(stream, from, receiver)?;
            if !more || self.is_refused {
                break;
            }
        }
        Ok(true)
    }

    /// Takes bytes that were read elsewhere. The next poll delivers them, as it would a refused frame.
    pub fn feed(&mut self, mut arrived: &[u8]) {
        if let Some(direct) = &mut self.direct {
            // SAFETY: as in `read`.
            let place = unsafe { direct.unfilled.as_mut() };
            let (filled, unfilled) = place.split_at_mut(arrived.len().min(place.len()));
            filled.copy_from_slice(&arrived[..filled.len()]);
            (direct.unfilled, arrived) = (unfilled.into(), &arrived[filled.len()..]);
        }
        self.bytes.truncate(self.end);
        self.bytes.extend_from_slice(arrived);
        (self.end, self.is_refused) = (self.bytes.len(), true);
    }

    /// Frees the buffer's memory if it is empty.
    pub fn shrink(&mut self) {
        if self.start == self.end {
            *self = Self { direct: self.direct.take(), peer_closed: self.peer_closed, ..Self::default() };
        }
    }

    /// Returns `None` if there was nothing to read, or else whether there may be more.
    fn read(&mut self, stream: &TcpStream) -> Result<Option<bool>, StreamEnd> {
        if self.start > 0 {
            self.bytes.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        let wanted = self.next_frame().map_or(0, |(_, len)| wire::PREFIX + len).max(READ_AHEAD);
        if self.bytes.len() < wanted {
            self.bytes.resize(wanted, 0);
        }
        let own = &mut self.bytes[self.end..wanted];
        // SAFETY: the receiver keeps the direct buffer valid, and ours alone, until it hears that the payload is there.
        let place = self.direct.as_mut().map_or(&mut [][..], |direct| unsafe { direct.unfilled.as_mut() });
        let room = place.len() + own.len();
        let outcome = if place.is_empty() {
            net::recv(stream, own, RecvFlags::DONTWAIT).map(|(read, _)| read)
        } else {
            let parts = &mut [IoSliceMut::new(place), IoSliceMut::new(own)];
            net::recvmsg(stream, parts, &mut RecvAncillaryBuffer::default(), RecvFlags::DONTWAIT).map(|got| got.bytes)
        };
        let read = match outcome {
            Err(Errno::AGAIN | Errno::INTR) => return Ok(None),
            Ok(0) | Err(_) if self.peer_closed => return Err(StreamEnd::Closed),
            Ok(0) => return Err(StreamEnd::Fault("was closed before the process finalized".into())),
            Ok(read) => read,
            Err(error) => return Err(StreamEnd::Fault(format!("failed: {error}"))),
        };
        let filled = read.min(place.len());
        if let Some(direct) = &mut self.direct {
            direct.unfilled = (&mut place[filled..]).into();
        }
        self.end += read - filled;
        Ok(Some(read == room))
    }

    /// Delivers every whole frame, and says whether there was one.
    fn deliver(&mut self, stream: &TcpStream, from: Peer, receiver: &mut dyn Receiver) -> Result<bool, StreamEnd> {
        let mut delivered = false;
        if let Some(DirectReceive { header, len, .. }) = self.direct.take_if(|direct| direct.unfilled.is_empty()) {
            receiver.received_directly(from, header, len);
            delivered = true;
        }
        while let Some((header, len)) = self.next_frame() {
            self.peer_closed = header == wire::CLOSE;
            if self.peer_closed {
                // The closing peer waits for TCP's acknowledgement, which would otherwise be delayed.
                _ = net::sockopt::set_tcp_quickack(stream, true);
                self.start += wire::PREFIX;
                continue;
            }
            if len > MAX_PAYLOAD || header.kind >= wire::CLOSE.kind {
                let what = format!("carried a frame of kind {} and {len} bytes, which cannot be", header.kind);
                return Err(StreamEnd::Fault(what));
            }
            let arrived = &self.bytes[self.start + wire::PREFIX..self.end];
            let Some(payload) = arrived.get(..len) else {
                if len - arrived.len() >= READ_AHEAD
                    && let Some(place) = receiver.direct_buffer(from, header, len)
                {
                    // SAFETY: the receiver has given `len` bytes there.
                    let place = unsafe { NonNull::slice_from_raw_parts(place, len).as_mut() };
                    let (filled, unfilled) = place.split_at_mut(arrived.len());
                    filled.copy_from_slice(arrived);
                    self.direct = Some(DirectReceive { header, len, unfilled: unfilled.into() });
                    self.start = self.end;
                }
                break;
            };
            self.is_refused = !receiver.accept(Frame { from, header, payload });
            if self.is_refused {
                break;
            }
            self.start += wire::PREFIX + len;
            delivered = true;
        }
        Ok(delivered)
    }

    fn next_frame(&self) -> Option<(Header, usize)> {
        self.bytes[self.start..self.end].first_chunk().map(wire::decode)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::fd::OwnedFd;
    use std::os::unix::net::UnixStream;

    use super::*;

    /// Refuses every other offer of a frame, and has a place for long ones.
    #[derive(Default)]
    struct Choosy {
        refuses: bool,
        place: Vec<u8>,
        frames: usize,
    }

    impl Receiver for Choosy {
        fn accept(&mut self, frame: Frame) -> bool {
            assert!(frame.payload.len() <= MAX_PAYLOAD && frame.header.kind < wire::CLOSE.kind);
            self.refuses ^= true;
            self.frames += usize::from(!self.refuses);
            !self.refuses
        }

        fn direct_buffer(&mut self, _: Peer, _: Header, len: usize) -> Option<NonNull<u8>> {
            self.place = vec![0; len];
            NonNull::new(self.place.as_mut_ptr())
        }

        fn received_directly(&mut self, _: Peer, _: Header, len: usize) {
            assert_eq!(len, self.place.len());
            self.frames += 1;
        }

        fn lost(&mut self, _: Peer, _: &str) {}
    }

    #[test]
    fn fuzz_streams_of_frames() {
        let prefix = |len| wire::encode(Header { kind: 1, words: [2, 3] }, len).to_vec();
        let short = [prefix(0), prefix(5), vec![9; 5], wire::encode(wire::CLOSE, 0).into(), prefix(3 * READ_AHEAD)];
        ferry_fuzz::fuzz(&[short.concat()], |start| {
            let (ours, mut theirs) = UnixStream::pair().unwrap();
            theirs.set_nonblocking(true).unwrap();
            let _as_much_as_fits = theirs.write(&[start, &[0; 3 * READ_AHEAD]].concat());
            drop(theirs);
            let stream = OwnedFd::from(ours).into();
            let (mut recv_buffer, mut receiver) = (RecvBuffer::default(), Choosy::default());
            while recv_buffer.poll(&stream, Peer(0), &mut receiver).is_ok() {}
            receiver.frames == 3
        });
    }
}
