//! Messages of the library's own, which no receive of the user's can match.

use ferry_engine::{ANY_PEER, Envelope, Key, SendHints};
use ferry_transport::Peer;

use super::Comm;
use crate::datatype::Buffer;
use crate::group::Group;
use crate::traffic::Traffic;
use crate::{Context, Request, Result, Status};

impl Comm {
    pub(crate) fn send_internal(&self, rank: usize, tag: i32, buffer: &Buffer) -> Request {
        self.process.send(self.lane, self.internal_envelope(rank, tag), buffer, SendHints::default())
    }

    /// Says whether the bytes have gone. If not, nothing has happened.
    pub(crate) fn send_internal_at_once(&self, rank: usize, tag: i32, bytes: &[u8]) -> bool {
        let envelope = self.internal_envelope(rank, tag);
        let has_gone = self.process.engine().send_inline(self.lane, envelope, bytes, false);
        if has_gone && self.process.tools().is_on() {
            self.process.count_internal(envelope.key.peer, bytes.len());
        }
        has_gone
    }

    /// From one rank, or from any.
    pub(crate) fn receive_internal(&self, rank: Option<usize>, tag: i32, buffer: Buffer) -> Request {
        let peer = rank.map_or(ANY_PEER, |rank| self.partners.peer(rank));
        self.process.engine().receive(self.lane, self.internal_key(peer, tag), buffer)
    }

    pub(crate) async fn send_bytes(&self, rank: usize, tag: i32, bytes: &[u8]) -> Result<()> {
        // SAFETY: the bytes are only read, and no future is dropped before it has finished.
        let buffer = unsafe { Buffer::of(bytes) };
        self.process.engine().completion(self.send_internal(rank, tag, &buffer)).await.into_result().map(drop)
    }

    pub(crate) async fn receive_bytes(&self, rank: Option<usize>, tag: i32, bytes: &mut [u8]) -> Result<Status> {
        // SAFETY: no future is dropped before it has finished.
        let buffer = unsafe { Buffer::of_mut(bytes) };
        self.process.engine().completion(self.receive_internal(rank, tag, buffer)).await.into_result()
    }

    /// An inter-communicator of this process and one other, whose requests can be awaited along with this one's.
    pub(crate) fn private_line(&self, context: Context, other: Peer) -> Self {
        let [local, remote] = [self.process.me(), other].map(|peer| Group::range(peer.0, 1));
        Self { lane: self.lane, ..Self::new(&self.process, context, local, Some(remote)) }
    }

    /// A communicator of the members that this process reaches through shared memory, and itself. It takes no message.
    pub(crate) fn neighbourhood(&self) -> Self {
        let is_near = |&peer: &Peer| peer == self.process.me() || self.engine().host().reaches(peer);
        let (context, group) = (self.context.derive_from("host"), Group::from_peers(self.group.iter().filter(is_near)));
        Self { lane: self.lane, ..Self::new(&self.process, context, group, None) }
    }

    fn internal_envelope(&self, rank: usize, tag: i32) -> Envelope {
        Envelope { key: self.internal_key(self.partners.peer(rank), tag), source: self.rank as u32 }
    }

    fn internal_key(&self, peer: Peer, tag: i32) -> Key {
        Key { context: self.context.of(Traffic::Internal), peer, tag }
    }
}
