//! How a frame's header crosses a network: 24 bytes, little-endian, ahead of the payload.

use crate::Header;

pub const PREFIX: usize = 24;

/// The close frame: its sender may now exit, unless it sends more. The core's kinds are below 128.
pub const CLOSE: Header = Header { kind: 128, words: [0; 2] };

pub fn encode(header: Header, len: usize) -> [u8; PREFIX] {
    let first = (len as u64) << 8 | u64::from(header.kind);
    bytemuck::cast([first, header.words[0], header.words[1]].map(u64::to_le))
}

/// Returns the header and the length of the payload, which the caller must bound.
pub fn decode(prefix: &[u8; PREFIX]) -> (Header, usize) {
    let [first, low, high] = bytemuck::cast::<_, [u64; 3]>(*prefix).map(u64::from_le);
    (Header { kind: first as u8, words: [low, high] }, (first >> 8) as usize)
}
