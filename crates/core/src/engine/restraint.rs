//! The sender's side of the cap on unexpected messages.
//!
//! A receiver that has reached its cap goes on taking frames, since one that it waits for may lie behind them. But it
//! tells their senders to [`Hold`](super::wire::Kind::Hold): to offer every message, and keep the data until it matches.

use ferry_transport::Peer;

/// Bytes that may be sent without a poll, and so without a chance to hear of a hold.
const ALLOWANCE: isize = 4 << 20;
/// What a receiver needs to keep a message, besides its data.
const OVERHEAD: usize = 64;

#[derive(Default)]
pub struct Restraint {
    held_by: Vec<Peer>,
    /// Never positive while there is a hold, so that short sends need only this one test.
    allowance: isize,
}

impl Restraint {
    /// Whether a message may go without a poll first.
    #[inline(always)]
    pub fn allows(&mut self, len: usize) -> bool {
        self.allowance = self.allowance.wrapping_sub_unsigned(len + OVERHEAD);
        self.allowance > 0
    }

    #[inline(always)]
    pub fn note_poll(&mut self) {
        self.allowance = if self.held_by.is_empty() { ALLOWANCE } else { 0 };
    }

    pub fn is_held_by(&self, peer: Peer) -> bool {
        self.held_by.contains(&peer)
    }

    pub fn set_held(&mut self, by: Peer, held: bool) {
        self.held_by.retain(|&peer| peer != by);
        self.held_by.extend(held.then_some(by));
    }
}
