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
pub struct Inbox {
    /// `bytes[start..end]` has been read and not delivered.
    bytes: Vec<u8>,
    start: usize,
    end: usize,
    landing: Option<Landing>,
    /// Whether the receiver has refused the frame at `start`.
    refused: bool,
    /// Whether the last frame was a farewell.
    parted: bool,
}

/// Why nothing more will come.
pub enum End {
    Farewell,
    Fault(String),
}

struct Landing {
    header: Header,
    len: usize,
    unfilled: NonNull<[u8]>,
}

// SAFETY: the receiver keeps a landing valid for whichever thread polls.
unsafe impl Send for Inbox {}

impl Inbox {
    /// Reads what has come and delivers it. Says whether anything moved.
    pub fn poll(&mut self, stream: &TcpStream, from: Peer, receiver: &mut dyn Receiver) -> Result<bool, End> {
        if std::mem::take(&mut self.refused) {
            return self.deliver(stream, from, receiver);
        }
        for turn in 0..READS {
            let Some(more) = self.read(stream)? else { return Ok(turn > 0) };
            self.deliver(stream, from, receiver)?;
            if !more || self.refused {
                break;
            }
        }
        Ok(true)
    }

    pub fn is_refused(&self) -> bool {
        self.refused
    }

    /// Takes bytes that were read elsewhere. The next poll delivers them, as it would a refused frame.
    pub fn stock(&mut self, mut arrived: &[u8]) {
        if let Some(landing) = &mut self.landing {
            // SAFETY: as in `read`.
            let place = unsafe { landing.unfilled.as_mut() };
            let (filled, unfilled) = place.split_at_mut(arrived.len().min(place.len()));
            filled.copy_from_slice(&arrived[..filled.len()]);
            (landing.unfilled, arrived) = (unfilled.into(), &arrived[filled.len()..]);
        }
        self.bytes.truncate(self.end);
        self.bytes.extend_from_slice(arrived);
        (self.end, self.refused) = (self.bytes.len(), true);
    }

    /// Gives back the memory of an inbox that is not in use.
    pub fn shrink(&mut self) {
        if self.start == self.end {
            *self = Self { landing: self.landing.take(), parted: self.parted, ..Self::default() };
        }
    }

    /// Returns `None` if there was nothing to read, or else whether there may be more.
    fn read(&mut self, stream: &TcpStream) -> Result<Option<bool>, End> {
        if self.start > 0 {
            self.bytes.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        let wanted = self.next_frame().map_or(0, |(_, len)| wire::PREFIX + len).max(READ_AHEAD);
        if self.bytes.len() < wanted {
            self.bytes.resize(wanted, 0);
        }
        let own = &mut self.bytes[self.end..wanted];
        // SAFETY: the receiver keeps the place valid, and ours alone, until it hears that the payload has landed.
        let place = self.landing.as_mut().map_or(&mut [][..], |landing| unsafe { landing.unfilled.as_mut() });
        let room = place.len() + own.len();
        let outcome = if place.is_empty() {
            net::recv(stream, own, RecvFlags::DONTWAIT).map(|(read, _)| read)
        } else {
            let parts = &mut [IoSliceMut::new(place), IoSliceMut::new(own)];
            net::recvmsg(stream, parts, &mut RecvAncillaryBuffer::default(), RecvFlags::DONTWAIT).map(|got| got.bytes)
        };
        let read = match outcome {
            Err(Errno::AGAIN | Errno::INTR) => return Ok(None),
            Ok(0) | Err(_) if self.parted => return Err(End::Farewell),
            Ok(0) => return Err(End::Fault("was closed before the process finalized".into())),
            Ok(read) => read,
            Err(error) => return Err(End::Fault(format!("failed: {error}"))),
        };
        let landed = read.min(place.len());
        if let Some(landing) = &mut self.landing {
            landing.unfilled = (&mut place[landed..]).into();
        }
        self.end += read - landed;
        Ok(Some(read == room))
    }

    /// Delivers every whole frame, and says whether there was one.
    fn deliver(&mut self, stream: &TcpStream, from: Peer, receiver: &mut dyn Receiver) -> Result<bool, End> {
        let mut delivered = false;
        if let Some(Landing { header, len, .. }) = self.landing.take_if(|landing| landing.unfilled.is_empty()) {
            receiver.landed(from, header, len);
            delivered = true;
        }
        while let Some((header, len)) = self.next_frame() {
            self.parted = header == wire::FAREWELL;
            if self.parted {
                // Its sender waits for the kernel's acknowledgement, which would otherwise be delayed.
                _ = net::sockopt::set_tcp_quickack(stream, true);
                self.start += wire::PREFIX;
                continue;
            }
            if len > MAX_PAYLOAD || header.kind >= wire::FAREWELL.kind {
                let kind = header.kind;
                return Err(End::Fault(format!("carried a frame of kind {kind} and {len} bytes, which cannot be")));
            }
            let arrived = &self.bytes[self.start + wire::PREFIX..self.end];
            let Some(payload) = arrived.get(..len) else {
                if len - arrived.len() >= READ_AHEAD
                    && let Some(place) = receiver.landing(from, header, len)
                {
                    // SAFETY: the receiver has given `len` bytes there.
                    let place = unsafe { NonNull::slice_from_raw_parts(place, len).as_mut() };
                    let (filled, unfilled) = place.split_at_mut(arrived.len());
                    filled.copy_from_slice(arrived);
                    self.landing = Some(Landing { header, len, unfilled: unfilled.into() });
                    self.start = self.end;
                }
                break;
            };
            self.refused = !receiver.accept(Frame { from, header, payload });
            if self.refused {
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
    use super::*;

    use std::io::Write;
    use std::os::fd::OwnedFd;
    use std::os::unix::net::UnixStream;

    /// Refuses every other offer of a frame, and has a place for long ones.
    #[derive(Default)]
    struct Choosy {
        refuses: bool,
        place: Vec<u8>,
        frames: usize,
    }

    impl Receiver for Choosy {
        fn accept(&mut self, frame: Frame) -> bool {
            assert!(frame.payload.len() <= MAX_PAYLOAD && frame.header.kind < wire::FAREWELL.kind);
            self.refuses ^= true;
            self.frames += usize::from(!self.refuses);
            !self.refuses
        }

        fn landing(&mut self, _: Peer, _: Header, len: usize) -> Option<NonNull<u8>> {
            self.place = vec![0; len];
            NonNull::new(self.place.as_mut_ptr())
        }

        fn landed(&mut self, _: Peer, _: Header, len: usize) {
            assert_eq!(len, self.place.len());
            self.frames += 1;
        }

        fn lost(&mut self, _: Peer, _: &str) {}
    }

    #[test]
    fn fuzz_streams_of_frames() {
        let prefix = |len| wire::encode(Header { kind: 1, words: [2, 3] }, len).to_vec();
        let short = [prefix(0), prefix(5), vec![9; 5], wire::encode(wire::FAREWELL, 0).into(), prefix(3 * READ_AHEAD)];
        ferry_fuzz::fuzz(&[short.concat()], |start| {
            let (ours, mut theirs) = UnixStream::pair().unwrap();
            theirs.set_nonblocking(true).unwrap();
            let _as_much_as_fits = theirs.write(&[start, &[0; 3 * READ_AHEAD]].concat());
            drop(theirs);
            let (stream, mut inbox, mut receiver) = (OwnedFd::from(ours).into(), Inbox::default(), Choosy::default());
            while inbox.poll(&stream, Peer(0), &mut receiver).is_ok() {}
            receiver.frames == 3
        });
    }
}
