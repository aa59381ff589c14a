//! Unauthenticated peers. What all transports share is in the conformance suite.

use std::io::Write;
use std::net::TcpStream;
use std::sync::Arc;

use super::packet::PacketHeader;
use super::rails;
use crate::conformance::{Cluster, Rank, libfabric};
use crate::{Directory, Header, Name, RemoteKey, TransferKind, wire};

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
    let name = rails::part(&name, 0).unwrap();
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
            "the key before" => {
                let (generation, address, packed) = earlier.parts().unwrap();
                let guess = u64::from_le_bytes(rails::part(packed, 0).unwrap().try_into().unwrap()).wrapping_add(1);
                rkey = RemoteKey::new(generation, address, &rails::join([&guess.to_le_bytes()[..]].into_iter()));
            }
            "withdrawn" => cluster.ranks[1].network.remote_access().unwrap().deregister(id),
            _ => {}
        }
        cluster.ranks[2].transfer(1, TransferKind::Write, &rkey, 0, &mut forged);
        cluster.run_until(|ranks| !ranks[2].tally.lost.is_empty());
        cluster.greet(0, 1);
        assert_eq!((registered, cluster.ranks[1].tally.lost.len()), ([1; 64], 0), "{fault}");
    }
}

#[test]
fn a_damaged_packet_is_refused_without_reading_past_its_end() {
    let (token, mut random) = ([7; 16], fastrand::Rng::with_seed(3));
    for _ in 0..20_000 {
        let mut packet = bytemuck::bytes_of(&PacketHeader::new(token, 1, 2, 3)).to_vec();
        let lens = Vec::from_iter((0..random.usize(..4)).map(|_| random.usize(..40)));
        for &len in &lens {
            packet.extend(wire::encode(Header { kind: 1, words: [2, 3] }, len).into_iter().chain(vec![9; len]));
        }
        let read = |packet: &[u8]| {
            let frames = PacketHeader::open(packet, &[], token)?.1;
            frames.map(|frame| Some(frame.ok()?.1.len())).collect::<Option<Vec<_>>>()
        };
        assert_eq!(read(&packet).as_ref(), Some(&lens));
        let (place, kept) = (random.usize(..packet.len()), random.usize(..=packet.len()));
        packet[place] ^= random.u8(1..);
        let found = read(&packet[..kept]);
        assert!(found.is_none_or(|lens| place >= token.len() && lens.iter().sum::<usize>() < kept));
    }
}

/// Two ranks, and a process that calls itself rank 0 and knows rank 1's address, but has another secret.
fn with_stranger() -> Cluster {
    let mut cluster = Cluster::ofi(2);
    let address = cluster.ranks[1].network.address();
    let directory = Directory::new(Name { job: 1, rank: 0 }, 2, b"another", Box::new(move |_| Ok(address.clone())));
    cluster.ranks.push(Rank::new(0, libfabric(Arc::new(directory))));
    cluster
}
