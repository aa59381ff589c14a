//! How much memory the transport takes.

use ferry_system::MemoryFile;
use rustix::param::page_size;

use super::{Host, open_segment};

#[test]
fn a_rank_takes_under_1_mib_if_everything_is_touched() {
    // Larger pages round each of a rank's parts up by more.
    let allowed = (1 << 20) + 20 * (page_size() - 4096);
    for ranks in [33, 64, 256, 1024, 2048] {
        let file = MemoryFile::new("host").unwrap();
        let _segment = open_segment(&file, 0, &Vec::from_iter(0..ranks));
        let share = rustix::fs::fstat(&file.0).unwrap().st_size as usize / ranks as usize;
        assert!((allowed / 2..allowed).contains(&share), "{share} bytes for each of {ranks} ranks");
    }
}

/// Each rewind counts as a whole ring, so the count of bytes also wraps here.
#[test]
fn light_traffic_keeps_to_the_start_of_a_queue() {
    let mut host = Host::new(5);
    let (len, mut resident) = (host.ends[0].shm.memory().sizes.channel_payload() + 1, 0);
    for round in 0..20_000 {
        assert!(host.ends[1].send(0, len) && host.ends[0].poll());
        if round == 0 {
            resident = host.resident_bytes();
        }
    }
    assert!(host.resident_bytes() - resident < host.ends[0].shm.memory().sizes.queue / 4);
}

#[test]
fn a_closed_channel_gives_its_pages_back() {
    let mut host = Host::new(5);
    host.link(0, 1);
    let resident = host.resident_bytes();
    host.close_all();
    assert!(host.resident_bytes() < resident);
}
