//! All ends of a host's shared memory in one process.

mod boards;
mod deaths;
mod memory;
mod traffic;
mod wakeups;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ferry_system::MemoryFile;
use ferry_system::topology::Locality;

use super::layout::MOST_CHANNELS;
use super::{Segment, Shm};
use crate::conformance::pattern;
use crate::{Frame, Header, Peer, Receiver};

struct Host {
    ends: Vec<End>,
    file: MemoryFile,
}

struct End {
    shm: Shm,
    /// By rank.
    sent: Vec<u64>,
    tally: Tally,
}

/// Checks each frame against what [`End::send`] must have sent next.
struct Tally {
    segment: Arc<Segment>,
    /// By rank.
    counts: Vec<u64>,
    refusal_percent: u8,
    random: fastrand::Rng,
}

impl Host {
    fn new(ranks: usize) -> Self {
        Self::of(&(0..ranks as u32).collect::<Vec<_>>())
    }

    /// No link goes idle until a test says so.
    fn of(peers: &[u32]) -> Self {
        let file = MemoryFile::new("host").unwrap();
        let ends = peers.iter().map(|&me| {
            let segment = open_segment(&file, me, peers);
            // SAFETY: the segment is new.
            let shm = Shm { idle_limit: Duration::MAX, ..unsafe { Shm::new(segment.clone(), 0) } };
            let (counts, random) = (vec![0; peers.len()], fastrand::Rng::with_seed(me.into()));
            End { shm, sent: counts.clone(), tally: Tally { segment, counts, refusal_percent: 0, random } }
        });
        Self { ends: ends.collect(), file }
    }

    /// Polls until nothing moves, and checks that all has arrived.
    fn settle(&mut self) {
        self.ends.iter_mut().for_each(|end| end.tally.refusal_percent = 0);
        while self.ends.iter_mut().fold(false, |moved, end| moved | end.poll()) {}
        for (to, end) in self.ends.iter().enumerate() {
            assert_eq!(end.tally.counts, self.ends.iter().map(|from| from.sent[to]).collect::<Vec<_>>());
        }
    }

    /// Has a pair talk until both directions are in a channel.
    fn link(&mut self, one: usize, other: usize) {
        for _ in 0..100 {
            assert!(self.ends[one].send(other, 100) && self.ends[other].send(one, 100));
            assert!(self.ends[one].poll() && self.ends[other].poll());
        }
        assert_eq!([self.ends[one].is_sending(other), self.ends[other].is_sending(one)], [Some(true); 2]);
    }

    /// Lets every link go idle, and checks that each has then been given back.
    fn close_all(&mut self) {
        for _ in 0..3 {
            self.settle();
            self.ends.iter_mut().for_each(End::close_idle_links);
        }
        self.settle();
        assert!(self.ends.iter().all(|end| end.shm.linked.is_empty() && end.channels() == 0));
        assert_eq!(self.channels_in_use(), 0);
    }

    fn channels_in_use(&self) -> usize {
        let memory = self.ends[0].shm.memory();
        (0..memory.channel_count()).filter(|&channel| memory.channel_users(channel).load(Relaxed) != 0).count()
    }

    fn resident_bytes(&self) -> usize {
        rustix::fs::fstat(&self.file.0).unwrap().st_blocks as usize * 512
    }
}

impl End {
    fn send(&mut self, to: usize, len: usize) -> bool {
        let (peer, number) = (self.shm.segment.peer(to), self.sent[to]);
        let fill = |room: &mut [u8]| room.copy_from_slice(pattern(number, len));
        let has_gone = self.shm.send(peer, header(number, len), len, !number.is_multiple_of(5), fill).unwrap();
        self.sent[to] += u64::from(has_gone);
        self.check_links();
        has_gone
    }

    fn poll(&mut self) -> bool {
        let moved = self.shm.poll(&mut self.tally);
        self.check_links();
        moved
    }

    /// Receives in one of the ways that the engine does, perhaps straight from `rank`.
    fn receive_somehow(&mut self, rank: usize) {
        let (way, peer) = (self.tally.random.u8(..6), self.shm.segment.peer(rank));
        let take = &mut |frame: Frame| self.tally.accept(frame);
        match way {
            0 => _ = self.shm.receive_any(take),
            1 => _ = self.shm.receive_queued(take),
            2 => _ = self.shm.link(peer).map(|link| link.receive(take)),
            _ => _ = self.poll(),
        }
    }

    /// Closes the links that have carried nothing since the last review.
    fn close_idle_links(&mut self) {
        self.shm.idle_limit = Duration::ZERO;
        self.shm.close_idle_links();
        self.shm.idle_limit = Duration::MAX;
    }

    /// Whether short frames for `rank` go through a channel. `None` if there is no link.
    fn is_sending(&self, rank: usize) -> Option<bool> {
        self.shm.links[rank].as_ref().map(|link| link.send_limit > 0)
    }

    fn channels(&self) -> usize {
        self.shm.memory().mailbox(self.shm.segment.me()).channels.load(Relaxed) as usize
    }

    fn check_links(&self) {
        assert!(self.shm.linked.len() <= MOST_CHANNELS.min(self.channels()));
    }
}

impl Receiver for Tally {
    fn accept(&mut self, Frame { from, header: seen, payload }: Frame) -> bool {
        let number = &mut self.counts[self.segment.rank_of(from).unwrap()];
        assert_eq!(seen, header(*number, payload.len()));
        assert!(payload == pattern(*number, payload.len()), "frame {number} from {from:?} is damaged");
        let taken = self.random.u8(..100) >= self.refusal_percent;
        *number += u64::from(taken);
        taken
    }

    fn lost(&mut self, _: Peer, why: &str) {
        panic!("{why}");
    }
}

fn open_segment(file: &MemoryFile, me: u32, peers: &[u32]) -> Arc<Segment> {
    let (file, peers) = (MemoryFile(file.0.try_clone().unwrap()), peers.iter().copied().map(Peer).collect());
    Segment::open(file, Peer(me), peers, false, Locality::ANYWHERE).unwrap().into()
}

/// Frames of one length differ only in what an express slot holds, so that they use those too.
fn header(number: u64, len: usize) -> Header {
    Header { kind: (number % 128) as u8, words: [!(len as u64), number] }
}
