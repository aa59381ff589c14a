//! Counts of frames, by which the launcher knows that none is still crossing a network.

use std::ptr::NonNull;

use ferry_transport::{Frame, Header, Peer, Receiver};
use rustc_hash::FxHashMap;

#[derive(Default)]
pub struct FrameCounts {
    pub sent_on_host: u64,
    /// Whether a network turned the latest frame down, which is then tried again at every poll.
    pub is_held_up: bool,
    /// Sent and received, for each peer that a network has reached.
    elsewhere: FxHashMap<Peer, [u64; 2]>,
}

/// The frames that a network has carried to and from one peer.
pub struct FrameCount {
    pub peer: Peer,
    pub sent: u64,
    pub received: u64,
}

/// Counts the frames that a receiver takes.
pub struct Counting<'a, R>(pub &'a mut R, pub &'a mut FrameCounts);

impl FrameCounts {
    /// Counts a frame for a rank of this host, if it has gone. Returns `gone`.
    #[inline(always)]
    pub fn sent_in_shm(&mut self, gone: bool) -> bool {
        self.sent_on_host += u64::from(ferry_params::DIAGNOSES && gone);
        gone
    }

    /// Counts a frame if it has `gone`, and returns that.
    pub fn sent(&mut self, to: Peer, gone: bool) -> bool {
        self.is_held_up = !gone;
        self.of(to)[0] += u64::from(gone);
        gone
    }

    pub fn total(&self) -> u64 {
        self.sent_on_host + self.elsewhere.values().flatten().sum::<u64>()
    }

    pub fn by_peer(&self) -> Vec<FrameCount> {
        self.elsewhere.iter().map(|(&peer, &[sent, received])| FrameCount { peer, sent, received }).collect()
    }

    fn of(&mut self, peer: Peer) -> &mut [u64; 2] {
        self.elsewhere.entry(peer).or_default()
    }
}

impl<R: Receiver> Receiver for Counting<'_, R> {
    fn accept(&mut self, frame: Frame) -> bool {
        let from = frame.from;
        let taken = self.0.accept(frame);
        self.1.of(from)[1] += u64::from(taken);
        taken
    }

    fn direct_buffer(&mut self, from: Peer, header: Header, len: usize) -> Option<NonNull<u8>> {
        self.0.direct_buffer(from, header, len)
    }

    fn received_directly(&mut self, from: Peer, header: Header, len: usize) {
        self.1.of(from)[1] += 1;
        self.0.received_directly(from, header, len);
    }

    fn transferred(&mut self, peer: Peer, label: [u64; 2]) {
        self.0.transferred(peer, label);
    }

    fn lost(&mut self, peer: Peer, why: &str) {
        self.0.lost(peer, why);
    }
}
