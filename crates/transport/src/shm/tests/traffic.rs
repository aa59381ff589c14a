//! Frames stay whole and in order, whatever their links do.

use std::collections::HashMap;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::super::layout::{FEW_RANKS, MOST_CHANNELS};
use super::super::link::RESUME;
use super::{End, Host};
use crate::conformance::PATIENCE;
use crate::{Header, Peer};

#[test]
fn among_2_ranks() {
    exchange(&[0, 1]);
}

#[test]
fn among_5_ranks() {
    exchange(&[3, 4, 5, 6, 7]);
}

#[test]
fn among_14_ranks() {
    exchange(&Vec::from_iter(0..14));
}

#[test]
fn among_40_ranks() {
    exchange(&Vec::from_iter(0..40));
}

#[test]
fn among_ranks_that_are_not_consecutive() {
    let peers = [1, 2, 4, 9, 10, u32::MAX - 1];
    exchange(&peers);
    let shm = &mut Host::of(&peers).ends[1].shm;
    for peer in [0, 2, 3, 5, 11, u32::MAX].map(Peer) {
        assert!(!shm.reaches(peer) && shm.link(peer).is_none());
        assert_eq!(shm.send(peer, Header::default(), 0, true, |_| ()), None);
    }
}

#[test]
fn among_threads() {
    const RANKS: usize = 6;
    const BURSTS: usize = 600;
    let (mut host, finished, start) = (Host::new(RANKS), &AtomicUsize::new(0), Instant::now());
    let wait = move |end: &mut End| {
        assert!(start.elapsed() < PATIENCE, "stuck");
        if !end.poll() {
            thread::yield_now();
        }
    };
    thread::scope(|scope| {
        for (me, end) in host.ends.iter_mut().enumerate() {
            scope.spawn(move || {
                let mut random = Rng::with_seed(me as u64);
                (end.shm.idle_limit, end.tally.refusal_percent) = (Duration::ZERO, 5);
                for _ in 0..BURSTS {
                    let to = (me + random.usize(1..RANKS)) % RANKS;
                    for len in burst(end, &mut random) {
                        while !end.send(to, len) {
                            wait(end);
                        }
                    }
                    end.receive_somehow(to);
                    end.shm.close_idle_links();
                }
                finished.fetch_add(1, Release);
                while finished.load(Acquire) < RANKS {
                    wait(end);
                }
            });
        }
    });
    host.close_all();
}

#[test]
fn a_link_closes_although_the_queues_were_full() {
    let mut host = Host::new(5);
    host.link(0, 1);
    (0..2).for_each(|_| host.ends[0].close_idle_links());
    while host.ends[2].send(0, 20_000) {}
    while host.ends[3].send(0, 0) {}
    host.ends[1].poll();
    assert_eq!(host.ends[1].is_sending(0), Some(false), "its answer has found no room");
    host.close_all();
}

#[test]
#[should_panic(expected = "the transport's own")]
fn a_user_cannot_send_the_transports_own_frames() {
    Host::new(2).ends[0].shm.send(Peer(1), Header { kind: RESUME, words: [0; 2] }, 0, true, |_| ());
}

/// Most traffic is to or from a hub, which changes from phase to phase. Links go idle in every second phase.
fn exchange(peers: &[u32]) {
    let (mut host, ranks, mut census) = (Host::of(peers), peers.len(), Census::default());
    let mut random = Rng::with_seed(ranks as u64);
    for phase in 0..8 {
        let hub = if phase == 0 { 0 } else { random.usize(..ranks) };
        host.ends.iter_mut().for_each(|end| end.tally.refusal_percent = [0, 3, 30][random.usize(..3)]);
        for _ in 0..400 {
            let one = if random.u8(..5) > 0 { hub } else { random.usize(..ranks) };
            let other = (one + random.usize(1..ranks)) % ranks;
            let (from, to) = if random.bool() { (one, other) } else { (other, one) };
            let is_reading = random.u8(..4) > 0;
            for len in burst(&host.ends[from], &mut random) {
                census.full += usize::from(!host.ends[from].send(to, len));
                census.observe(&host.ends[from], to);
                if is_reading {
                    host.ends[to].receive_somehow(from);
                    census.observe(&host.ends[to], from);
                }
            }
            let end = &mut host.ends[if random.bool() { from } else { random.usize(..ranks) }];
            if phase % 2 == 1 {
                end.close_idle_links();
            }
            end.poll();
            (0..ranks).for_each(|rank| census.observe(end, rank));
        }
    }
    host.settle();
    assert!(census.full > 0 && census.opened > 0);
    assert_eq!(census.most_links, MOST_CHANNELS.min(ranks - 1));
    if ranks <= FEW_RANKS {
        return assert_eq!((census.paused, census.closed), (0, 0));
    }
    let changes = [census.paused, census.resumed, census.closed, census.reopened];
    assert!(changes.iter().all(|&count| count > 10), "{changes:?}");
    host.close_all();
}

/// The lengths of some frames: all alike and tiny, all short, or of every magnitude and at every limit.
fn burst(end: &End, random: &mut Rng) -> Vec<usize> {
    let (sizes, sort, tiny) = (end.shm.memory().sizes, random.u8(..8), random.usize(..=8));
    let limits = [8, 40, 4096, sizes.channel_payload(), sizes.queue_payload()];
    let count = random.usize(1..if sort < 6 { 150 } else { 20 });
    let len = |_| match sort {
        ..3 => tiny,
        3..6 => random.usize(..2048) >> random.u32(..8),
        6 => random.usize(..=sizes.queue_payload()) >> random.u32(..16),
        _ => (limits[random.usize(..limits.len())] + random.usize(..3) - 1).min(sizes.queue_payload()),
    };
    (0..count).map(len).collect()
}

/// Counts what the links have been seen to do.
#[derive(Default)]
struct Census {
    /// For each end that has had a link with a rank.
    states: HashMap<(usize, usize), State>,
    full: usize,
    opened: usize,
    paused: usize,
    resumed: usize,
    closed: usize,
    reopened: usize,
    most_links: usize,
}

#[derive(Clone, Copy)]
enum State {
    Open,
    Sending,
    Paused,
    Closed,
}

impl Census {
    fn observe(&mut self, end: &End, rank: usize) {
        self.most_links = self.most_links.max(end.shm.linked.len());
        let pair = (end.shm.segment.me(), rank);
        let (state, count) = match (self.states.get(&pair), end.is_sending(rank)) {
            (None, Some(_)) => (State::Open, &mut self.opened),
            (Some(State::Closed), Some(_)) => (State::Open, &mut self.reopened),
            (Some(State::Open), Some(true)) => (State::Sending, &mut 0),
            (Some(State::Sending), Some(false)) => (State::Paused, &mut self.paused),
            (Some(State::Paused), Some(true)) => (State::Sending, &mut self.resumed),
            (Some(State::Open | State::Sending | State::Paused), None) => (State::Closed, &mut self.closed),
            _ => return,
        };
        *count += 1;
        self.states.insert(pair, state);
    }
}
