//! The sending half of a connection: frames taken from the core that the kernel has yet to take.

use std::io::IoSlice;
use std::net::TcpStream;
use std::ptr::NonNull;

use rustix::io::Errno;
use rustix::net::{self, SendAncillaryBuffer, SendFlags};

use crate::{Header, wire};

/// A queue that holds this much takes no more frames.
const LIMIT: usize = 64 << 10;

#[derive(Default)]
pub struct SendQueue {
    /// `bytes[start..end]` is unsent. The rest is kept initialised, so that making room costs nothing.
    bytes: Vec<u8>,
    start: usize,
    end: usize,
    /// The unsent end of a payload that is still in the user's buffer. It goes after the bytes.
    zero_copy: Option<NonNull<[u8]>>,
    /// Whether frames are held here to be coalesced, and not for lack of room in the kernel.
    pub is_held: bool,
}

// SAFETY: the contract of `push_zero_copy` holds for whichever thread sends the payload.
unsafe impl Send for SendQueue {}

impl SendQueue {
    pub fn is_empty(&self) -> bool {
        self.start == self.end && self.zero_copy.is_none()
    }

    pub fn is_full(&self) -> bool {
        self.end >= LIMIT || self.zero_copy_pending()
    }

    pub fn zero_copy_pending(&self) -> bool {
        self.zero_copy.is_some()
    }

    /// Appends a frame, and returns the room for its payload.
    pub fn push(&mut self, header: Header, len: usize) -> &mut [u8] {
        let (prefix, room) = self.extend(wire::PREFIX + len).split_at_mut(wire::PREFIX);
        prefix.copy_from_slice(&wire::encode(header, len));
        room
    }

    /// Appends a frame without copying its payload.
    ///
    /// # Safety
    /// The payload must stay valid as long as [`Self::zero_copy_pending`] is true.
    pub unsafe fn push_zero_copy(&mut self, header: Header, payload: &[u8]) {
        self.extend(wire::PREFIX).copy_from_slice(&wire::encode(header, payload.len()));
        self.zero_copy = Some(payload.into());
    }

    /// Copies what is left of a zero-copy payload, so that its owner may reuse the buffer.
    pub fn copy_remainder(&mut self) {
        if let Some(zero_copy) = self.zero_copy.take() {
            // SAFETY: the contract of `push_zero_copy`.
            self.extend(zero_copy.len()).copy_from_slice(unsafe { zero_copy.as_ref() });
        }
    }

    /// Offers everything to the kernel in one call, and says whether it took any.
    pub fn flush(&mut self, stream: &TcpStream) -> bool {
        self.is_held = false;
        let flags = SendFlags::NOSIGNAL | SendFlags::DONTWAIT;
        let own = &self.bytes[self.start..self.end];
        // SAFETY: the contract of `push_zero_copy`.
        let zero_copy = self.zero_copy.map_or(&[][..], |zero_copy| unsafe { zero_copy.as_ref() });
        let outcome = match zero_copy {
            [] => net::send(stream, own, flags),
            _ => net::sendmsg(stream, &[own, zero_copy].map(IoSlice::new), &mut SendAncillaryBuffer::default(), flags),
        };
        let sent = match outcome {
            Ok(sent) => sent,
            Err(Errno::AGAIN | Errno::INTR | Errno::NOBUFS | Errno::NOMEM) => return false,
            // The connection is broken, so drop the bytes. Reading it tells whether the peer closed in good order.
            Err(_) => own.len() + zero_copy.len(),
        };
        let rest = &zero_copy[sent.saturating_sub(own.len())..];
        self.zero_copy = (!rest.is_empty()).then(|| rest.into());
        self.start += sent.min(own.len());
        if self.start == self.end {
            (self.start, self.end) = (0, 0);
        }
        true
    }

    /// Frees the queue's memory if it is large and empty.
    pub fn shrink(&mut self) {
        if self.is_empty() && self.bytes.len() > 4096 {
            self.bytes = Vec::new();
        }
    }

    fn extend(&mut self, len: usize) -> &mut [u8] {
        let at = self.end;
        self.end += len;
        if self.bytes.len() < self.end {
            self.bytes.resize(self.end, 0);
        }
        &mut self.bytes[at..self.end]
    }
}
