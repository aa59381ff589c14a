//! What the engines of two processes say to each other.
//!
//! A message travels in one of three ways, by its size and mode:
//!
//! - **Whole**: one frame.
//! - **Pushed**: an [`Opening`](Kind::Opening), then [`Data`](Kind::Data) frames, without waiting for the receiver.
//! - **Offered**: an [`Offer`], which a matching receive answers. Each side then counts bytes down to zero. The receiver
//!   may read a part by itself ([`Taken`](Kind::Taken)) and [`Fetch`] the rest, which the sender either streams as
//!   data frames or writes in place ([`Placed`](Kind::Placed)).

use bytemuck::{Pod, Zeroable};
use ferry_transport::{Header, Peer};

use super::links::LONGEST_OPENED;
use crate::ANY_TAG;

/// The target of the data frames that follow an opening.
pub const OPENED: u64 = 0;
pub const ANY_PEER: Peer = Peer(u32::MAX);

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// Words: the envelope. Payload: the message.
    Whole,
    /// Words: the envelope. Payload: the length.
    Opening,
    /// Words: the envelope. Payload: an [`Offer`], then the message itself if it is short, or a grant to read it.
    Offer,
    /// Words: the receive and the offset. Payload: a piece of the message.
    Data,
    /// Words: the send and the receive. Payload: a [`Fetch`].
    Fetch,
    /// Words: the receive and a length.
    Placed,
    /// Words: the send and a length that the sender need not deliver.
    Taken,
    /// Words: the send, and 0 if the user has cancelled it, or else its context, which is revoked.
    Retract,
    /// Words: the send, whose offer no receive had matched, and the same second word.
    Retracted,
    /// Words: 1 to have every message offered from now on, or 0 to end that.
    Hold,
    /// Words: a send that was offered because of a hold. Payload: its message, which the receiver may now keep.
    Supply,
    /// Words: a context that the sender has revoked. Where ranks may die, the launcher spreads that news.
    Revoke,
}

/// What matching compares. A receive's may hold [`ANY_PEER`] and [`ANY_TAG`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    pub context: u64,
    pub peer: Peer,
    pub tag: i32,
}

/// A key, and a word that rides along: the sender's rank, or a collective's digest.
#[derive(Clone, Copy, Debug)]
pub struct Envelope {
    pub key: Key,
    pub source: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Offer {
    pub send: u64,
    pub len: u64,
    /// Where the bytes lie in the sender's memory; 0 unless they are contiguous.
    pub address: u64,
}

/// Asks for the bytes `start..end` of an offered message.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Fetch {
    pub start: u64,
    pub end: u64,
    /// Where the message's first byte belongs in the receiver's memory; 0 to have the bytes streamed.
    pub address: u64,
    /// If not 0, a ticket that the sender must redeem first, since the receiver may do the work itself.
    pub ticket: u64,
}

impl Kind {
    /// Whether a frame of this kind can have that payload.
    pub fn fits(self, payload: &[u8]) -> bool {
        match self {
            Self::Opening => payload.try_into().is_ok_and(|len| u64::from_ne_bytes(len) <= LONGEST_OPENED as u64),
            Self::Offer => payload.len() >= size_of::<Offer>(),
            Self::Fetch => payload.len() == size_of::<Fetch>(),
            _ => true,
        }
    }
    #[inline(always)]
    pub fn of(header: Header) -> Option<Self> {
        use Kind::*;
        [Whole, Opening, Offer, Data, Fetch, Placed, Taken, Retract, Retracted, Hold, Supply, Revoke]
            .get(usize::from(header.kind))
            .copied()
    }

    #[inline(always)]
    pub fn header(self, first: u64, second: u64) -> Header {
        Header { kind: self as u8, words: [first, second] }
    }
}

impl Offer {
    /// Parts the payload of an offer's frame.
    pub fn split(payload: &[u8]) -> (Self, &[u8]) {
        let (offer, bytes) = payload.split_at(size_of::<Self>());
        (bytemuck::pod_read_unaligned(offer), bytes)
    }
}

impl Key {
    /// Whether a receive with this key takes a message with that one.
    #[inline(always)]
    pub fn matches(self, message: Self) -> bool {
        self.context == message.context
            && (self.tag == message.tag || self.tag == ANY_TAG)
            && (self.peer == message.peer || self.peer == ANY_PEER)
    }
}

impl Envelope {
    #[inline(always)]
    pub fn read(from: Peer, header: Header) -> Self {
        let [context, rest] = header.words;
        Self { key: Key { context, peer: from, tag: rest as i32 }, source: (rest >> 32) as u32 }
    }

    #[inline(always)]
    pub fn header(self, kind: Kind) -> Header {
        kind.header(self.key.context, u64::from(self.key.tag as u32) | u64::from(self.source) << 32)
    }
}
