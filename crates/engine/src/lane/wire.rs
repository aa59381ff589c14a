//! The protocols: what the lanes of two processes say to each other.
//!
//! A message travels in one of three ways, by its size and send mode:
//!
//! - **Eager**: one frame, sent whether or not a receive is posted.
//! - **Fragmented eager**: an [`EagerStart`](FrameKind::EagerStart) and then [`Data`](FrameKind::Data) frames, likewise.
//! - **Rendezvous**: a request to send ([`Rts`]), which waits for a matching receive. The receiver may read a part by
//!   itself and say so with a [`Fin`](FrameKind::Fin). It asks for the rest with a clear to send ([`Cts`]), and the sender
//!   streams that as data frames or writes it in place. Each side counts the bytes down to zero.

use bytemuck::{Pod, Zeroable};
use ferry_transport::{Header, Peer};

use super::transports::LONGEST_ACCEPTED;
use crate::{Envelope, Key};

/// In a data frame, stands for the receive that the sender's latest `EagerStart` has matched.
pub const STARTED: u64 = 0;

/// A frame has a kind, two words and a payload.
#[derive(Clone, Copy, PartialEq)]
pub enum FrameKind {
    /// Words: the envelope. Payload: the message.
    Eager,
    /// Words: the envelope. Payload: the message's length.
    EagerStart,
    /// Words: the envelope. Payload: an [`Rts`], then the message itself if it is short, or an rkey to read it by.
    Rts,
    /// Words: the receive and an offset. Payload: a fragment of the message.
    Data,
    /// Words: the send and the receive. Payload: a [`Cts`].
    Cts,
    /// Words: the receive, and how many bytes the sender has written straight into its buffer.
    Written,
    /// Words: the send, and how many of its bytes the receiver has got, or has no room for.
    Fin,
    /// Words: the send, and 0 if the user has cancelled it, or else its context, which is revoked.
    Cancel,
    /// Words: the send, whose RTS no receive had matched, and the second word of the `Cancel`.
    Cancelled,
    /// Words: 1 to have every message sent by rendezvous from now on, or 0 to end that.
    Throttle,
    /// Words: a send whose RTS was due only to a throttle. Payload: its message, which the receiver may now keep.
    LateData,
    /// Words: a context that the sender has revoked. Where ranks may die, the launcher spreads that news instead.
    Revoke,
}

/// Request to send.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Rts {
    pub send: u64,
    pub len: u64,
    /// Where the bytes lie in the sender's memory; 0 unless they are contiguous.
    pub address: u64,
}

/// Clear to send: asks for the bytes `start..end` of a message.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Cts {
    pub start: u64,
    pub end: u64,
    /// Where the message's first byte belongs in the receiver's memory; 0 to have the bytes streamed.
    pub address: u64,
    /// If not 0, a ticket that the sender must redeem first, since the receiver may copy these bytes itself.
    pub ticket: u64,
}

impl FrameKind {
    /// Whether a frame of this kind can have that payload.
    pub fn fits(self, payload: &[u8]) -> bool {
        match self {
            Self::EagerStart => payload.try_into().is_ok_and(|len| u64::from_ne_bytes(len) <= LONGEST_ACCEPTED as u64),
            Self::Rts => payload.len() >= size_of::<Rts>(),
            Self::Cts => payload.len() == size_of::<Cts>(),
            _ => true,
        }
    }

    pub fn of(header: Header) -> Option<Self> {
        use FrameKind::*;
        [Eager, EagerStart, Rts, Data, Cts, Written, Fin, Cancel, Cancelled, Throttle, LateData, Revoke]
            .get(usize::from(header.kind))
            .copied()
    }

    pub fn header(self, first: u64, second: u64) -> Header {
        Header { kind: self as u8, words: [first, second] }
    }
}

impl Rts {
    /// Parts the payload of an RTS frame.
    pub fn split(payload: &[u8]) -> (Self, &[u8]) {
        let (rts, rest) = payload.split_at(size_of::<Self>());
        (bytemuck::pod_read_unaligned(rts), rest)
    }

    /// The message, if the frame carries all of it.
    pub fn enclosed(payload: &[u8]) -> Option<(Self, &[u8])> {
        Some(Self::split(payload)).filter(|(rts, rest)| rest.len() as u64 == rts.len)
    }

    /// Tells the sender that `len` more bytes are accounted for. With the last of them its send completes.
    pub fn fin(self, len: usize) -> Header {
        FrameKind::Fin.header(self.send, len as u64)
    }
}

impl Envelope {
    pub(super) fn read(from: Peer, header: Header) -> Self {
        let [context, rest] = header.words;
        Self { key: Key { context, peer: from, tag: rest as i32 }, source: (rest >> 32) as u32 }
    }

    pub(super) fn header(self, kind: FrameKind) -> Header {
        kind.header(self.key.context, u64::from(self.key.tag as u32) | u64::from(self.source) << 32)
    }
}
