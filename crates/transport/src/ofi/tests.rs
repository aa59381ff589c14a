//! Unauthenticated peers. What all transports share is in the conformance suite.

use std::io::Write;
use std::net::TcpStream;
use std::sync::Arc;

use crate::conformance::{Cluster, Rank, libfabric};
use crate::{CopyDirection, Directory, Name, RemoteKey};

#[test]
fn a_packet_without_the_secret_is_dropped() {
    let mut cluster = with_stranger();
    assert!(cluster.ranks[2].send(1, 8));
    cluster.run_until(|ranks| !ranks[2].network.has_unsent());
    cluster.greet(0, 1);
    cluster.greet(0, 1);
    assert_eq!((cluster.ranks[1].tally.count(0), cluster.ranks[1].tally.lost.len()), (2, 0));
}

#[test]
fn garbage_and_silence_on_the_port_cost_nothing() {
    let mut cluster = Cluster::ofi(2);
    // The provider's name for an endpoint is a socket address.
    let name = hex::decode(cluster.ranks[1].network.address().split('/').nth(1).unwrap()).unwrap();
    let host = if name[0] == libc::AF_INET as u8 { "127.0.0.1" } else { "::1" };
    let intrude = |bytes: &[u8]| {
        let mut stream = TcpStream::connect((host, u16::from_be_bytes([name[2], name[3]]))).unwrap();
        stream.write_all(bytes).map(|()| stream).unwrap()
    };
    let _lingering =
        [intrude(b""), intrude(&[0xff; 4096]), intrude(b"GET / HTTP/1.1\r\nHost: localhost\r\nAccept: */*\r\n\r\n")];
    cluster.greet(0, 1);
    cluster.greet(1, 0);
    assert_eq!(cluster.ranks[1].tally.lost, []);
}

#[test]
fn memory_is_out_of_reach_without_a_valid_rkey() {
    for fault in ["the key before", "withdrawn", "read-only"] {
        let (mut registered, mut forged) = ([1; 64], [2; 64]);
        let mut cluster = with_stranger();
        let (_, earlier) = cluster.ranks[1].register(&mut registered, false);
        let (id, mut rkey) = cluster.ranks[1].register(&mut registered, fault != "read-only");
        match fault {
            "the key before" => rkey = RemoteKey { key: earlier.key.wrapping_add(1), ..rkey },
            "withdrawn" => cluster.ranks[1].network.remote_access().unwrap().deregister(id),
            _ => {}
        }
        cluster.ranks[2].copy(1, CopyDirection::Write, rkey, &mut forged);
        cluster.run_until(|ranks| !ranks[2].tally.lost.is_empty());
        cluster.greet(0, 1);
        assert_eq!((registered, cluster.ranks[1].tally.lost.len()), ([1; 64], 0), "{fault}");
    }
}

/// Two ranks, and a process that calls itself rank 0 and knows rank 1's address, but has another secret.
fn with_stranger() -> Cluster {
    let mut cluster = Cluster::ofi(2);
    let address = cluster.ranks[1].network.address();
    let directory = Directory::new(Name { job: 1, rank: 0 }, 2, b"another", Box::new(move |_| Ok(address.clone())));
    cluster.ranks.push(Rank::new(0, libfabric(Arc::new(directory), false)));
    cluster
}
