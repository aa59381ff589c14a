//! The sending half of a connection: frames taken from the core that the kernel has yet to take.

use std::io::IoSlice;
use std::net::TcpStream;
use std::ptr::NonNull;

use rustix::io::Errno;
use rustix::net::{self, SendAncillaryBuffer, SendFlags};

use crate::{Header, wire};

/// An outbox that holds this much takes no more frames.
const LIMIT: usize = 64 << 10;

#[derive(Default)]
pub struct Outbox {
    /// `bytes[start..end]` is unsent. The rest is kept initialised, so that making room costs nothing.
    bytes: Vec<u8>,
    start: usize,
    end: usize,
    /// The unsent end of a payload that is still in the user's buffer. It goes after the bytes.
    loan: Option<NonNull<[u8]>>,
    /// Whether frames wait here by choice.
    pub is_held: bool,
}

// SAFETY: the lender keeps a loan valid for whichever thread sends it.
unsafe impl Send for Outbox {}

impl Outbox {
    pub fn is_empty(&self) -> bool {
        self.start == self.end && self.loan.is_none()
    }

    pub fn is_full(&self) -> bool {
        self.end >= LIMIT || self.borrows()
    }

    pub fn borrows(&self) -> bool {
        self.loan.is_some()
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
    /// The payload must stay valid while the outbox [borrows](Self::borrows).
    pub unsafe fn push_loan(&mut self, header: Header, payload: &[u8]) {
        self.extend(wire::PREFIX).copy_from_slice(&wire::encode(header, payload.len()));
        self.loan = Some(payload.into());
    }

    /// Copies what is left of the loan, so that the lender may have it back.
    pub fn repay(&mut self) {
        if let Some(loan) = self.loan.take() {
            // SAFETY: the lender keeps it valid until this function returns.
            self.extend(loan.len()).copy_from_slice(unsafe { loan.as_ref() });
        }
    }

    /// Offers everything to the kernel in one call, and says whether it took any.
    pub fn flush(&mut self, stream: &TcpStream) -> bool {
        self.is_held = false;
        let flags = SendFlags::NOSIGNAL | SendFlags::DONTWAIT;
        let own = &self.bytes[self.start..self.end];
        // SAFETY: the lender keeps a loan valid while it is held.
        let loan = self.loan.map_or(&[][..], |loan| unsafe { loan.as_ref() });
        let outcome = match loan {
            [] => net::send(stream, own, flags),
            _ => net::sendmsg(stream, &[own, loan].map(IoSlice::new), &mut SendAncillaryBuffer::default(), flags),
        };
        let sent = match outcome {
            Ok(sent) => sent,
            Err(Errno::AGAIN | Errno::INTR | Errno::NOBUFS | Errno::NOMEM) => return false,
            // Nobody will read these. Whether the peer left in good order shows in what it sent before it left.
            Err(_) => own.len() + loan.len(),
        };
        let rest = &loan[sent.saturating_sub(own.len())..];
        self.loan = (!rest.is_empty()).then(|| rest.into());
        self.start += sent.min(own.len());
        if self.start == self.end {
            (self.start, self.end) = (0, 0);
        }
        true
    }

    /// Gives back the memory of an outbox that is not in use.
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
