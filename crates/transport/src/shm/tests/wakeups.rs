//! Whatever a rank may sleep for wakes it.

use super::super::HostBoards;
use super::Host;
use crate::{Boards, NoticeId, Peer, Room};

/// Its bit among a rank's waiters is not in the first word.
const SLEEPER: usize = 65;

#[test]
fn frames_and_room_wake_a_sleeper_on_both_routes() {
    let mut host = Host::new(SLEEPER + 1);
    for has_link in [false, true] {
        // Frames that are too long for a channel open none.
        let len = if has_link { 100 } else { 10_000 };
        assert!(wakes(&mut host, |host| assert!(host.ends[0].send(SLEEPER, len))));
        while host.ends[SLEEPER].send(0, len) {}
        assert_eq!(host.ends[SLEEPER].is_sending(0), has_link.then_some(true));
        assert!([(); 2].map(|()| host.ends[SLEEPER].shm.ask_for_room(Peer(0))) == [true, false]);
        assert!(wakes(&mut host, |host| assert!(host.ends[0].poll())));
        assert!(host.ends[SLEEPER].send(0, len));
        assert!(!wakes(&mut host, |host| assert!(host.ends[0].poll())), "it has not asked again");
        host.settle();
        host.link(0, SLEEPER);
    }
}

#[test]
fn notices_and_releases_wake_a_sleeper() {
    let (mut host, id, peer) = (Host::new(SLEEPER + 1), NoticeId(1), Peer(SLEEPER as u32));
    let [mut other, mut sleeper] = [0, SLEEPER].map(|rank| {
        // SAFETY: the segment has no boards yet.
        unsafe { HostBoards::new(host.ends[rank].shm.segment.clone(), 0) }
    });
    assert!(other.reserve(Room { id, len: 0, offset: None }).is_some() && sleeper.ask_for_notice(Peer(0)));
    assert!(wakes(&mut host, |_| other.publish(id, 0, &[peer])));

    assert!(sleeper.reserve(Room { id, len: 0, offset: None }).is_some());
    sleeper.publish(id, 0, &[Peer(0)]);
    sleeper.ask_for_room();
    assert!(wakes(&mut host, |_| other.release(&[(peer, id)])));
}

fn wakes(host: &mut Host, deed: impl FnOnce(&mut Host)) -> bool {
    let token = |host: &Host| host.ends[SLEEPER].shm.segment.control_block(SLEEPER).wakeup.prepare_wait();
    let before = token(host);
    deed(host);
    token(host) != before
}
