//! Unauthenticated peers, wrong addresses and broken links. What all transports share is in the conformance suite.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use rustix::thread::UnshareFlags;

use super::{Dialer, Settings, Tcp, TcpAddress};
use crate::conformance::{Cluster, PATIENCE, Rank, loopback};
use crate::{AuthKey, Contact, Directory, Header, Name, Network, wire};

#[test]
fn strangers_get_nothing_and_cost_nothing() {
    let mut cluster = Cluster::tcp(2);
    let address = address_of(&cluster.ranks[1]);
    let intrude = |bytes: &[u8]| {
        let mut stream = TcpStream::connect(("127.0.0.1", address.port)).unwrap();
        stream.write_all(bytes).map(|()| stream).unwrap()
    };
    let _lingering: Vec<TcpStream> = (0..100).map(|n| intrude(&b"GET /"[..n % 5])).collect();
    assert!(!matches!(intrude(&[0xff; 4096]).read(&mut [0]), Ok(1)));
    let refusal = dialer(AuthKey::random()).dial(&address, || true).unwrap_err().to_string();
    assert!(refusal.contains(&format!("127.0.0.1:{}", address.port)), "{refusal}");
    cluster.greet(0, 1);
    assert_eq!(cluster.ranks[1].tally.lost, []);
}

#[test]
fn a_burst_leaves_without_another_call() {
    let mut cluster = Cluster::tcp(2);
    cluster.greet(0, 1);
    let mut sender = cluster.ranks.remove(0);
    let mut sent = 1;
    for _ in 0..20 {
        sent += (0..50).filter(|_| sender.send(1, 8)).count() as u64;
        cluster.run_until(|ranks| ranks[0].tally.count(0) == sent);
    }
}

#[test]
fn an_impossible_length_ends_the_link() {
    let mut cluster = Cluster::tcp(2);
    let key = directory(1, 1, String::new()).key(1);
    let stream = dialer(key).dial(&address_of(&cluster.ranks[1]), || true).unwrap();
    stream.as_ref().unwrap().write_all(&wire::encode(Header::default(), 1 << 50)).unwrap();
    assert!(loss_of(&mut cluster.ranks[1]).contains("1125899906842624 bytes"));
}

#[test]
fn a_port_that_never_answers_is_named() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = silent.local_addr().unwrap().port();
    // With its queue full it drops packets, as a firewall would.
    rustix::net::listen(&silent, 0).unwrap();
    let _filler = TcpStream::connect(("127.0.0.1", port)).unwrap();
    let address = TcpAddress { host: "node7".into(), port, ..address_of(&Cluster::tcp(1).ranks[0]) };
    let mut rank = open(0, address.to_string(), &Settings { timeout: Duration::from_millis(200), ..loopback() });
    assert!(rank.send(1, 8));
    assert_eq!(loss_of(&mut rank), format!("cannot reach host node7: 127.0.0.1:{port}: no answer in 200ms"));
}

#[test]
fn settings_that_cannot_be_met_say_why() {
    let refusal = |settings| Tcp::open(directory(1, 0, String::new()), &settings).err().unwrap().to_string();
    let unknown = refusal(Settings { include: vec!["ib9".into()], ..loopback() });
    assert!(unknown.contains("\"ib9\"") && unknown.contains("lo (127.0.0.1/8)"), "{unknown}");
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port();
    assert!(refusal(Settings { ports: Some(port..=port), ..loopback() }).contains(&format!("from {port} to {port}")));
}

#[test]
fn a_process_of_another_job_needs_only_the_contact() {
    let (host, index) = (directory(1, 0, String::new()), directory(2, 0, String::new()));
    let open = |directory: &Arc<Directory>| Rank::new(0, Box::new(Tcp::open(directory.clone(), &loopback()).unwrap()));
    let mut cluster = Cluster::tcp(0);
    cluster.ranks = vec![open(&host), open(&index)];
    let peer = index.peer(host.me()).unwrap();
    index.insert_contact(peer, Contact { key: host.key(0), address: cluster.ranks[0].network.address() });
    assert!(cluster.ranks[1].send(peer.0, 8));
    cluster.run_until(|ranks| ranks[0].tally.count(2) == 1);
    assert!(cluster.ranks[0].send(2, 8));
    cluster.run_until(|ranks| ranks[1].tally.count(peer.0) == 1);
}

/// Two hosts that both have the same `docker0` address, and are joined by IPv6 alone.
#[test]
fn a_false_address_is_passed_over_and_a_cut_link_is_reported() {
    let settings = Settings { include: Vec::new(), timeout: Duration::from_secs(3), ..loopback() };
    let in_new_host = || {
        // SAFETY: only the network namespace is unshared, which no other thread relies on.
        unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNET) }.expect("this test must be run as root");
        ip("link set lo up; link add docker0 type veth peer inner; addr add 172.17.0.1/16 dev docker0");
        ip("link set docker0 up; link set inner up");
    };
    let test = move || {
        in_new_host();
        let here = rustix::thread::gettid().as_raw_nonzero();
        let far_host = || {
            in_new_host();
            ip(&format!("link add far type veth peer near netns {here}; addr add fd00::2/64 dev far nodad"));
            ip("link set far up");
            open(1, String::new(), &settings)
        };
        let far = thread::scope(|scope| scope.spawn(far_host).join().unwrap());
        ip("addr add fd00::1/64 dev near nodad; link set near up");
        let mut cluster = Cluster::tcp(0);
        cluster.ranks = vec![open(0, far.network.address(), &Settings { timeout: PATIENCE / 10, ..settings }), far];
        cluster.greet(0, 1);
        ip("link set near down");
        cluster.ranks[0].send(1, 8);
        for (rank, place) in cluster.ranks.iter_mut().zip(["(fd00::2) has been silent", "(fd00::1) has been silent"]) {
            let why = loss_of(rank);
            assert!(why.contains(place), "{why}");
        }
    };
    thread::spawn(test).join().unwrap();
}

#[test]
fn a_stopped_rank_is_awaited_until_its_host_falls_silent() {
    let test = || {
        // SAFETY: only the network namespace is unshared, which no other thread relies on.
        unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNET) }.expect("this test must be run as root");
        ip("link set lo up");
        let stopped = TcpListener::bind("127.0.0.1:0").unwrap();
        let address =
            TcpAddress { port: stopped.local_addr().unwrap().port(), ..address_of(&Cluster::tcp(1).ranks[0]) };
        let settings = Settings { timeout: Duration::from_secs(1), ..loopback() };
        let mut rank = open(0, address.to_string(), &settings);
        assert!(rank.send(1, 8));
        thread::sleep(3 * settings.timeout);
        rank.poll();
        assert_eq!(rank.tally.lost, []);
        ip("link set lo down");
        assert!(loss_of(&mut rank).ends_with("no answer in 1s"));
    };
    thread::spawn(test).join().unwrap();
}

#[test]
fn a_rank_that_computes_with_a_full_window_is_not_lost() {
    let settings = Settings { timeout: Duration::from_secs(2), ..loopback() };
    let mut cluster = Cluster::published(2, |directory| Box::new(Tcp::open(directory, &settings).unwrap()));
    cluster.greet(0, 1);
    let sent = 1 + (0..).take_while(|_| cluster.ranks[0].send(1, 100_000)).count() as u64;
    thread::sleep(2 * settings.timeout);
    cluster.run_until(|ranks| ranks[1].tally.count(0) == sent);
    assert!(cluster.ranks.iter().all(|rank| rank.tally.lost.is_empty()));
}

fn directory(job: u64, rank: u32, others: String) -> Arc<Directory> {
    let secret: &[u8] = if job == 1 { b"secret" } else { b"another" };
    Arc::new(Directory::new(Name { job, rank }, 2, secret, Box::new(move |_| Ok(others.clone()))))
}

fn open(rank: u32, others: String, settings: &Settings) -> Rank {
    Rank::new(rank, Box::new(Tcp::open(directory(1, rank, others), settings).unwrap()) as Box<dyn Network>)
}

fn address_of(rank: &Rank) -> TcpAddress {
    rank.network.address().parse().unwrap()
}

fn loss_of(rank: &mut Rank) -> String {
    rank.sleep_until(|rank| !rank.tally.lost.is_empty());
    rank.tally.lost[0].1.clone()
}

fn ip(commands: &str) {
    for command in commands.split(';') {
        assert!(Command::new("ip").args(command.split_whitespace()).status().unwrap().success(), "ip {command}");
    }
}

fn dialer(key: AuthKey) -> Dialer {
    Dialer { me: Name { job: 1, rank: 0 }, key, timeout: PATIENCE, handshake_timeout: PATIENCE, callers: 1 }
}
