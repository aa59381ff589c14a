//! Read-only views of the queues, for whoever wants to know why a rank waits. Most walk whole tables.

use std::collections::BTreeMap;

use ferry_transport::Peer;

use crate::lane::{RequestKind, RequestRecord};
use crate::request::active_round;
use crate::{ANY_PEER, Engine, Envelope, FrameCount, Key, Request};

/// A send or a receive that has not completed.
pub struct PendingMessage {
    pub request: Request,
    pub key: Key,
    pub is_send: bool,
    /// The task that is suspended until it has.
    pub task: Option<Request>,
}

impl Engine {
    pub fn pending_messages(&self) -> Vec<PendingMessage> {
        let message = |(request, record): (Request, &RequestRecord)| {
            let (is_send, key) = (matches!(record.kind, RequestKind::Send(_)), record.envelope.key);
            record.is_message().then_some(PendingMessage { request, key, is_send, task: record.awaited_by })
        };
        self.lanes()
            .flat_map(|lane| self.lane(lane).requests().pending().filter_map(message).collect::<Vec<_>>())
            .collect()
    }

    /// Whether a request that was once valid is still pending. It may have been freed since.
    pub fn is_pending(&self, request: Request) -> bool {
        self.lane(request.lane()).requests().find_pending(request).is_some()
    }

    /// The oldest unexpected messages that have such a key, up to `most` of them.
    pub fn unexpected_messages(&self, most: usize, wanted: impl Fn(Key) -> bool) -> Vec<Envelope> {
        let mut found = Vec::new();
        for lane in self.lanes() {
            let (lane, room) = (self.lane(lane), most - found.len());
            let messages = lane.inbox.unexpected.iter().filter(|(key, _)| wanted(*key));
            found.extend(messages.map(|(key, message)| Envelope { key, source: message.source }).take(room));
        }
        found
    }

    /// What the latest probe on each lane looked for.
    pub fn probed_keys(&self) -> Vec<Key> {
        self.lanes().filter_map(|lane| self.lane(lane).probed).collect()
    }

    /// The request itself, or the round under way of a persistent one.
    pub fn round_of(&self, request: Request) -> Option<Request> {
        active_round(self.lane(request.lane()).requests(), request).ok().flatten().map(|(round, _)| round)
    }

    /// The other end of a pending send or receive, unless that is a wildcard.
    pub fn peer_of(&self, request: Request) -> Option<Peer> {
        let mut lane = self.lane(request.lane());
        let (_, record) = active_round(lane.requests(), request).ok()??;
        Some(record.envelope.key.peer).filter(|&peer| record.is_message() && peer != ANY_PEER)
    }

    /// Changes whenever any thread sends a frame or completes a request. `None` while a task is being run.
    pub fn activity(&self) -> Option<u64> {
        let is_running =
            |record: &RequestRecord| matches!(&record.kind, RequestKind::Task(task) if task.is_being_polled());
        self.lanes().try_fold(0_u64, |sum, lane| {
            let lane = self.lane(lane);
            let (requests, frames) = (&lane.inbox.requests, lane.transports.frame_counts.total());
            let is_busy = requests.pending().any(|(_, record)| is_running(record));
            (!is_busy).then(|| sum.wrapping_add(frames).wrapping_add(requests.completed.into()))
        })
    }

    /// Whether any task has yet to finish, or any receive to get the rest of its data.
    pub fn has_work_under_way(&self) -> bool {
        self.lanes().any(|lane| self.lane(lane).requests().any_under_way())
    }

    pub fn has_generalized_request(&self) -> bool {
        self.lane(0).requests().pending().any(|(_, record)| matches!(record.kind, RequestKind::Generalized(_)))
    }

    /// For each peer that a network has reached, in their order.
    pub fn network_frames(&self) -> Vec<FrameCount> {
        let mut all = BTreeMap::new();
        for FrameCount { peer, sent, received } in
            self.lanes().flat_map(|it| self.lane(it).transports.frame_counts.by_peer())
        {
            let sum = all.entry(peer).or_insert(FrameCount { peer, sent: 0, received: 0 });
            (sum.sent, sum.received) = (sum.sent + sent, sum.received + received);
        }
        all.into_values().collect()
    }

    /// Whether a network has work that those counts do not show.
    pub fn is_network_held_up(&self) -> bool {
        self.lanes().any(|lane| self.lane(lane).transports.is_held_up())
    }
}
