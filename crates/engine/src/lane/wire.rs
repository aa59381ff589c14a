//! The protocols: what the lanes of two processes say to each other.
//!
//! A message travels in one of three ways, by its size and send mode:
//!
//! - **Eager**: one frame, sent whether or not a receive is posted.
//! - **Fragmented eager**: an [`EagerStart`](FrameKind::EagerStart) and then [`Data`](FrameKind::Data) frames, likewise.
//! - **Rendezvous**: a request to send ([`Rts`]), which waits for a matching receive. The receiver may read a part by
//!   itself and say so with a [`Fin`](FrameKind::Fin). It asks for the rest with a clear to send ([`Cts`]), and the sender
//!   streams that as data frames or writes it in place. Each side counts the bytes down to zero.
//!
//! From memory that the receiver maps, an eager message goes [by reference](FrameKind::EagerReference).

use bytemuck::{Pod, Zeroable};
use ferry_transport::{Header, Peer};

use super::freshness::Probe;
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
    /// An RTS for a message in the host's heap. If no receive is posted, the receiver takes a copy, as of an eager message.
    EagerReference,
    /// Words: the receive and an offset. Payload: a fragment of the message.
    Data,
    /// Words: the send and the receive. Payload: a [`Cts`].
    Cts,
    /// Words: the receive, and how many bytes the sender has written straight into its buffer.
    Written,
    /// Words: the send, and how many of its bytes the receiver has got, or has no room for. After a read in place, the upper
    /// half of the first word is its [`Probe`], if there was one.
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
    /// Words: a request and its ticket. Payload: a [`HeapCopy`], which the receiver may do if it has nothing else to do.
    OfferCopy,
    /// Words: the receive and the send. Payload: a [`LentPiece`], which the receiver gives back with a `Fin`.
    Lent,
    /// Words: the receive. In place of the rest of its data, which the sender's GPU has failed to deliver.
    Unreadable,
}

/// Where a message lies in a process of this host: in its private memory, in the host's heap, or in neither.
#[derive(Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Place(u64);

/// A copy between two addresses in the host's heap.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct HeapCopy {
    pub from: u64,
    pub to: u64,
    pub len: u64,
}

/// Bytes of a message from `offset` on, which lie at a `place` in an `area` of the host's heap.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct LentPiece {
    pub area: u64,
    pub place: u64,
    pub offset: u64,
    pub len: u64,
}

/// Request to send.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Rts {
    pub send: u64,
    pub len: u64,
    pub place: Place,
}

/// Clear to send: asks for the bytes `start..end` of a message.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Cts {
    pub start: u64,
    pub end: u64,
    /// Where the message's first byte belongs; nowhere to have the bytes streamed.
    pub place: Place,
    /// If not 0, a ticket that the sender must redeem first, since the receiver may copy these bytes itself.
    pub ticket: u64,
}

impl FrameKind {
    /// Whether a frame of this kind can have that payload.
    pub fn fits(self, payload: &[u8]) -> bool {
        match self {
            Self::EagerStart => payload.try_into().is_ok_and(|len| u64::from_ne_bytes(len) <= LONGEST_ACCEPTED as u64),
            Self::Rts => payload.len() >= size_of::<Rts>(),
            Self::EagerReference => payload.len() == size_of::<Rts>(),
            Self::OfferCopy => payload.len() == size_of::<HeapCopy>(),
            Self::Lent => payload.len() == size_of::<LentPiece>(),
            Self::Cts => payload.len() == size_of::<Cts>(),
            _ => true,
        }
    }

    pub fn of(header: Header) -> Option<Self> {
        use FrameKind::*;
        [
            Eager,
            EagerStart,
            Rts,
            EagerReference,
            Data,
            Cts,
            Written,
            Fin,
            Cancel,
            Cancelled,
            Throttle,
            LateData,
            Revoke,
            OfferCopy,
            Lent,
            Unreadable,
        ]
        .get(usize::from(header.kind))
        .copied()
    }

    pub fn header(self, first: u64, second: u64) -> Header {
        Header { kind: self as u8, words: [first, second] }
    }
}

impl Place {
    /// For bytes that are scattered.
    pub const NOWHERE: Self = Self(0);
    /// For bytes that the receiver may map, by the export that follows the RTS.
    pub const ON_GPU: Self = Self(2);

    pub fn private(start: *mut u8) -> Self {
        Self((start.expose_provenance() as u64) << 1)
    }

    pub fn in_heap(address: u64) -> Self {
        Self(address << 1 | 1)
    }

    pub fn private_address(self) -> Option<u64> {
        (self.0 & 1 == 0 && self.0 > Self::ON_GPU.0).then_some(self.0 >> 1)
    }

    pub fn heap_address(self) -> Option<u64> {
        (self.0 & 1 == 1).then_some(self.0 >> 1)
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

    pub fn fin_after_read(self, len: usize, probe: Option<Probe>) -> Header {
        FrameKind::Fin.header(self.send | probe.map_or(0, |probe| probe as u64) << 32, len as u64)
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
