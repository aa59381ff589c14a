//! Flow control: the cap on what a rank keeps of unexpected messages.
//!
//! A receiver that has reached its cap goes on taking frames, since one that it waits for may lie behind them. But it
//! tells their senders to [`Hold`](Kind::Hold): to send every message by rendezvous, and keep the data until it matches.
//! Once it has room again it ends the hold, and the senders [`Supply`](Kind::Supply) the data of the short messages that
//! are still waiting, so that their sends complete as they would have without it.

use ferry_transport::Peer;
use rustc_hash::FxHashMap;

use super::Engine;
use super::outbox::Parcel;
use super::slots::{Request, Slots};
use super::wire::Kind;

/// Bytes that may be sent without a poll, and so without a chance to hear of a hold.
const ALLOWANCE: isize = 4 << 20;
/// What a receiver needs to keep a message, besides its data.
const OVERHEAD: usize = 64;

/// The receiver's side.
pub struct Budget {
    pub used: usize,
    limit: usize,
    /// The peers that have been told to hold.
    holding: Vec<Peer>,
}

/// The sender's side.
#[derive(Default)]
pub struct Holds {
    held_by: Vec<Peer>,
    /// For each peer, the sends that would have been eager but for its hold. Some may have completed since.
    deferred: FxHashMap<Peer, Vec<Request>>,
    /// Never positive while there is a hold, so that short sends need only this one test.
    allowance: isize,
}

impl Budget {
    pub fn new(limit: usize) -> Self {
        Self { used: 0, limit, holding: Vec::new() }
    }

    /// Counts bytes kept for `sender`, and says whether it must now be told to hold.
    #[inline(always)]
    pub fn spend(&mut self, sender: Peer, bytes: usize) -> bool {
        self.used += bytes;
        self.used > self.limit && self.begin_hold(sender)
    }

    #[cold]
    fn begin_hold(&mut self, sender: Peer) -> bool {
        let is_new = !self.holding.contains(&sender);
        if is_new {
            self.holding.push(sender);
        }
        is_new
    }

    /// The margin keeps a rank that stays at its cap from ending and beginning holds with every message.
    #[inline(always)]
    fn can_end_holds(&self) -> bool {
        !self.holding.is_empty() && self.used <= self.limit - self.limit / 8
    }
}

impl Holds {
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

    pub fn begin(&mut self, by: Peer) {
        if !self.is_held_by(by) {
            self.held_by.push(by);
        }
    }

    /// Returns the sends that the hold has deferred.
    pub fn end(&mut self, by: Peer) -> Vec<Request> {
        self.held_by.retain(|&peer| peer != by);
        self.deferred.remove(&by).unwrap_or_default()
    }

    pub fn defer(&mut self, to: Peer, send: Request, slots: &mut Slots) {
        let deferred = self.deferred.entry(to).or_default();
        if deferred.len() == deferred.capacity() {
            deferred.retain(|&send| slots.is_held(send, to));
            deferred.reserve(deferred.len());
        }
        deferred.push(send);
    }
}

impl Engine {
    /// Call this after taking messages out of the unexpected queue.
    #[inline(always)]
    pub(super) fn review_holds(&mut self) {
        if self.inbox.budget.can_end_holds() {
            self.end_holds();
        }
    }

    /// Follows the end of a hold by `peer`.
    pub(super) fn supply(&mut self, peer: Peer, deferred: Vec<Request>) {
        for send in deferred {
            if self.inbox.slots.is_held(send, peer) {
                self.post(Parcel::Supply(send));
            }
        }
    }

    #[cold]
    fn end_holds(&mut self) {
        for peer in std::mem::take(&mut self.inbox.budget.holding) {
            self.tell(peer, Kind::Hold.header(0, 0));
        }
    }
}
