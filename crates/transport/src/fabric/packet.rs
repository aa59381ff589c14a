//! A packet: a header, and then frames, each as in [`wire`]. One with no frame is a bare ack.
//!
//! Frames are numbered in *credits*, one for each frame and one more for each 4 KiB of it. So one window bounds both how many
//! frames and how many bytes a slow receiver must keep.

use std::io;

use bytemuck::{Pod, Zeroable};

use crate::{AuthKey, Header, wire};

/// Room in a packet for its header, a frame's prefix, and a short frame before that one.
pub const HEADROOM: usize = 192;

/// Asks for a [`RECEIPT`] once all frames before the number in the first word have come. Neither of the two is numbered.
pub const QUERY: u8 = 129;
pub const RECEIPT: u8 = 130;

/// Starts every packet, and shows that its sender knows the receiver's key.
pub type Token = [u8; 16];

/// With a frame of eight bytes it fits the 64 that the adapters can inject.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct PacketHeader {
    token: Token,
    rank: u32,
    /// The low bits of the first frame's number, and of the credits that the sender has delivered.
    number: u16,
    delivered: u16,
}

/// The frames of a packet. The last one's payload may lie apart, as the tail.
pub struct Frames<'a> {
    rest: &'a [u8],
    tail: &'a [u8],
}

impl PacketHeader {
    pub const BYTES: usize = size_of::<Self>();

    pub fn new(token: Token, rank: u32, number: u64, delivered: u64) -> Self {
        Self { token, rank: rank.to_le(), number: (number as u16).to_le(), delivered: (delivered as u16).to_le() }
    }

    /// `None` for a packet without the token, which is unauthenticated: nothing else in it is read.
    pub fn open<'a>(front: &'a [u8], tail: &'a [u8], token: Token) -> Option<(Self, Frames<'a>)> {
        let (header, rest) = front.split_at_checked(Self::BYTES)?;
        let header: Self = bytemuck::pod_read_unaligned(header);
        // Compared as one number, so that the time taken says nothing of where the tokens differ.
        (u128::from_le_bytes(header.token) == u128::from_le_bytes(token)).then_some((header, Frames { rest, tail }))
    }

    pub fn rank(&self) -> u32 {
        u32::from_le(self.rank)
    }

    /// These two take a number that is known to be within a window of the answer.
    pub fn number(&self, near: u64) -> u64 {
        widen(self.number, near)
    }

    pub fn delivered(&self, near: u64) -> u64 {
        widen(self.delivered, near)
    }
}

impl<'a> Iterator for Frames<'a> {
    type Item = io::Result<(Header, &'a [u8])>;

    fn next(&mut self) -> Option<Self::Item> {
        let bytes = Some(std::mem::take(&mut self.rest)).filter(|bytes| !bytes.is_empty())?;
        let frame = bytes.split_first_chunk().and_then(|(prefix, rest)| {
            let (header, len) = wire::decode(prefix);
            let source = if rest.is_empty() { std::mem::take(&mut self.tail) } else { rest };
            let (payload, after) = source.split_at_checked(len)?;
            self.rest = after;
            Some((header, payload))
        });
        Some(frame.ok_or_else(|| failure!("it sent a damaged packet")))
    }
}

pub fn token_for(receiver: AuthKey) -> Token {
    AuthKey::derive(&receiver.0, b"fabric 3").0
}

/// What a frame with this payload counts for.
pub fn credits(len: usize) -> u64 {
    1 + (len >> 12) as u64
}

/// Returns the room that is left.
pub fn append<'a>(room: &'a mut [u8], bytes: &[u8]) -> &'a mut [u8] {
    let (front, rest) = room.split_at_mut(bytes.len());
    front.copy_from_slice(bytes);
    rest
}

fn widen(low_bits: u16, near: u64) -> u64 {
    near.saturating_add_signed((u16::from_le(low_bits).wrapping_sub(near as u16) as i16).into())
}
