//! The others go on when a rank dies.

use super::{End, Host};
use crate::Peer;

#[test]
fn a_disconnected_peer_is_silent_and_takes_everything() {
    let mut host = Host::new(5);
    host.link(0, 1);
    let (heard, long) = (host.ends[0].tally.counts[1], host.ends[0].shm.max_payload());
    assert!([8, long, 8].into_iter().all(|len| host.ends[1].send(0, len)));
    assert!(host.ends[2].send(0, 8));

    let resident = host.resident_bytes();
    let survivor = &mut host.ends[0];
    survivor.shm.disconnect(Peer(1));
    assert!((0..2000).all(|number| survivor.send(1, [8, long][number % 2])));
    while survivor.poll() {}
    assert_eq!(survivor.tally.counts, [0, heard, 1, 0, 0]);
    assert_eq!((survivor.is_sending(1), survivor.channels()), (None, 0));
    assert!(host.resident_bytes() < resident, "the channel's pages are still there");
    host.link(0, 2);
}

#[test]
fn a_channel_promised_by_a_dead_peer_is_not_counted() {
    let mut host = Host::new(5);
    while host.ends[0].is_sending(1).is_none() {
        assert!(host.ends[0].send(1, 8));
    }
    let survivor = &mut host.ends[1];
    assert_eq!(survivor.channels(), 1);
    survivor.shm.disconnect(Peer(0));
    while survivor.poll() {}
    assert_eq!((survivor.is_sending(0), survivor.channels()), (None, 0));
}

#[test]
fn a_slot_is_skipped_only_once_its_claimant_is_known_to_be_dead() {
    let mut host = Host::new(5);
    claim_and_die(&host.ends[1], 0, 1000);
    assert!(host.ends[2].send(0, 1000));
    let reader = &mut host.ends[0];
    reader.shm.disconnect(Peer(3));
    assert!(!reader.shm.skip_abandoned() && !reader.poll());
    reader.shm.disconnect(Peer(1));
    assert!(reader.shm.skip_abandoned() && !reader.shm.skip_abandoned());
    host.settle();
}

#[test]
fn abandoned_payloads_are_freed_although_only_short_frames_follow() {
    let mut host = Host::new(6);
    let long = host.ends[0].shm.max_payload();
    for dead in 1..5 {
        claim_and_die(&host.ends[dead], 0, long);
        host.ends[0].shm.disconnect(Peer(dead as u32));
    }
    assert!(host.ends[5].send(0, 8) && !host.ends[5].send(0, long));
    while host.ends[0].shm.skip_abandoned() | host.ends[0].poll() {}
    assert!(host.ends[5].send(0, long));
    host.settle();
}

fn claim_and_die(End { shm, .. }: &End, to: usize, len: usize) {
    // SAFETY: `shm` keeps the memory.
    let queue = unsafe { shm.memory().queue(to) };
    queue.claim(&shm.memory().mailbox(shm.segment.me()).writing_to.0, len).unwrap();
}
