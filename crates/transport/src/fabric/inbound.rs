//! The frames from one peer, put back in order. So no order is asked of the driver.

use std::collections::BTreeMap;

use super::packet::credits;
use crate::{Frame, Header, Peer, Receiver, wire};

/// How many credits may be unacknowledged before a sender waits.
pub const WINDOW: u64 = 1024;

#[derive(Default)]
pub struct Inbound {
    /// By number, the frames that came out of order or were refused.
    stored: BTreeMap<u64, (Header, Vec<u8>)>,
    /// The number of the next frame to deliver.
    pub delivered: u64,
    /// What the peer was last told of that.
    acknowledged: u64,
    /// Whether the peer is waiting for an ack.
    pub owes_ack: bool,
    /// Whether the last frame delivered was a close frame.
    pub is_closed: bool,
}

impl Inbound {
    /// Says whether the frame lies in the window.
    pub fn take(&mut self, number: u64, frame: Frame, receiver: &mut dyn Receiver) -> bool {
        let is_in_window = (self.delivered..=self.delivered + WINDOW).contains(&number);
        if is_in_window && (number > self.delivered || !self.deliver(frame, receiver)) {
            self.stored.insert(number, (frame.header, frame.payload.into()));
        }
        is_in_window
    }

    pub fn has_stored(&self) -> bool {
        !self.stored.is_empty()
    }

    pub fn deliver_stored(&mut self, from: Peer, receiver: &mut dyn Receiver) {
        while let Some((header, payload)) = self.stored.remove(&self.delivered) {
            if !self.deliver(Frame { from, header, payload: &payload }, receiver) {
                self.stored.insert(self.delivered, (header, payload));
                break;
            }
        }
    }

    /// The number of the first frame that has not come.
    pub fn received(&self) -> u64 {
        let next = |number, (&at, (_, payload)): (_, &(_, Vec<u8>))| match at == number {
            true => number + credits(payload.len()),
            false => number,
        };
        self.stored.iter().fold(self.delivered, next)
    }

    /// A packet has told the peer of all that is delivered.
    pub fn note_ack(&mut self) {
        (self.acknowledged, self.owes_ack) = (self.delivered, false);
    }

    fn deliver(&mut self, frame: Frame, receiver: &mut dyn Receiver) -> bool {
        self.is_closed = frame.header == wire::CLOSE;
        let taken = self.is_closed || receiver.accept(frame);
        self.delivered += if taken { credits(frame.payload.len()) } else { 0 };
        self.owes_ack |= self.is_closed || self.delivered - self.acknowledged >= WINDOW / 2;
        taken
    }
}
