//! Flow control: the cap on what a rank keeps of unexpected messages.
//!
//! A receiver that has reached its cap goes on taking frames, since one that it waits for may lie behind them. But it
//! [throttles](FrameKind::Throttle) their senders, which then send every message by rendezvous and so keep its data until
//! it matches. Once the receiver has room again it ends the throttle. The senders then deliver the
//! [data](FrameKind::LateData) of the short messages that still wait, so that their sends complete as they would have.

use ferry_transport::Peer;
use rustc_hash::FxHashMap;

use super::Lane;
use super::outbox::QueuedSend;
use super::request_table::{Request, RequestTable};
use super::wire::FrameKind;

/// Bytes that may be sent without a poll, and so without a chance to hear of a throttle.
const ALLOWANCE: isize = 4 << 20;
/// What a receiver needs to keep a message, besides its data.
const OVERHEAD: usize = 64;

/// The receiver's side.
pub struct Budget {
    pub used: usize,
    limit: usize,
    /// The peers that have been throttled.
    throttled: Vec<Peer>,
}

/// The sender's side.
#[derive(Default)]
pub struct Throttles {
    throttled_by: Vec<Peer>,
    /// For each peer, the sends that would have been eager but for its throttle. Some may have completed since.
    deferred: FxHashMap<Peer, Vec<Request>>,
    /// Never positive while there is a throttle, so that short sends need only this one test.
    allowance: isize,
}

impl Budget {
    pub fn new(limit: usize) -> Self {
        Self { used: 0, limit, throttled: Vec::new() }
    }

    /// Counts bytes kept for `sender`, and says whether it must now be throttled.
    pub fn spend(&mut self, sender: Peer, bytes: usize) -> bool {
        self.used += bytes;
        self.used > self.limit && self.begin_throttle(sender)
    }

    #[cold]
    fn begin_throttle(&mut self, sender: Peer) -> bool {
        let is_new = !self.throttled.contains(&sender);
        if is_new {
            self.throttled.push(sender);
        }
        is_new
    }

    /// The margin keeps a rank that stays at its cap from ending and beginning throttles with every message.
    fn can_end_throttles(&self) -> bool {
        !self.throttled.is_empty() && self.used <= self.limit - self.limit / 8
    }
}

impl Throttles {
    /// Whether a message may go without a poll first.
    pub fn allows(&mut self, len: usize) -> bool {
        self.allowance = self.allowance.wrapping_sub_unsigned(len + OVERHEAD);
        self.allowance > 0
    }

    pub fn note_poll(&mut self) {
        self.allowance = if self.throttled_by.is_empty() { ALLOWANCE } else { 0 };
    }

    pub fn is_throttled_by(&self, peer: Peer) -> bool {
        self.throttled_by.contains(&peer)
    }

    pub fn begin(&mut self, by: Peer) {
        if !self.is_throttled_by(by) {
            self.throttled_by.push(by);
        }
    }

    /// Returns the sends that the throttle has deferred.
    pub fn end(&mut self, by: Peer) -> Vec<Request> {
        self.throttled_by.retain(|&peer| peer != by);
        self.deferred.remove(&by).unwrap_or_default()
    }

    pub fn defer(&mut self, to: Peer, send: Request, requests: &mut RequestTable) {
        ferry_system::push_pruning(self.deferred.entry(to).or_default(), send, |&it| requests.is_throttled(it, to));
    }
}

impl Lane {
    /// Call this after taking messages out of the unexpected queue.
    pub fn review_throttles(&mut self) {
        if self.inbox.budget.can_end_throttles() {
            self.end_throttles();
        }
    }

    /// Follows the end of a throttle by `peer`.
    pub fn send_late_data(&mut self, peer: Peer, deferred: Vec<Request>) {
        for send in deferred {
            if self.inbox.requests.is_throttled(send, peer) {
                self.post(QueuedSend::LateData(send));
            }
        }
    }

    #[cold]
    fn end_throttles(&mut self) {
        for peer in std::mem::take(&mut self.inbox.budget.throttled) {
            self.send_control(peer, FrameKind::Throttle.header(0, 0));
        }
    }
}
