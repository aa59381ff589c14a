//! What every transport promises, checked on each of them.

use std::collections::HashMap;
use std::os::fd::BorrowedFd;
use std::ptr::NonNull;
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use ferry_system::topology::Locality;
use ferry_system::{MemoryFile, Pages};
use rustix::event::{PollFd, PollFlags};

use crate::fabric::{self, AdapterChoice};
use crate::shm::{Segment, Shm};
use crate::sim::{NetworkModel, Simulator};
use crate::tcp::{Settings, Tcp};
use crate::{Directory, Frame, Header, MemoryRegion, Name, Network, Peer, Receiver, RemoteKey, Transfer, TransferKind};

/// Reached only by a test that has failed.
pub const PATIENCE: Duration = Duration::from_secs(60);

macro_rules! suite {
    (#[$when:meta] $transport:ident: $($check:ident),+) => {
        mod $transport {
            $(#[test]
            #[$when]
            fn $check() {
                super::$check(super::Cluster::$transport);
            })+
        }
    };
    (#[$when:meta] $transport:ident $(+ $extra:ident)*) => {
        suite!(#[$when] $transport: frames_arrive_whole_and_in_order, refused_frames_come_again, a_full_transport_says_so,
            an_announced_exit_can_be_taken_back, an_announced_exit_loses_nothing $(, $extra)*);
    };
    ($($rest:tt)+) => {
        suite!(#[cfg(test)] $($rest)+);
    };
}

suite!(shm);
suite!(sim + a_crash_is_reported);
suite!(tcp + a_sleeper_is_woken + a_crash_is_reported);
suite!(ofi + a_sleeper_is_woken + registered_memory_is_read_and_written);
suite!(ucx + a_sleeper_is_woken);
suite!(
    #[ignore = "needs an adapter; see lab/fabrics"]
    ofi_on_adapter
        + a_sleeper_is_woken
        + registered_memory_is_read_and_written
        + a_key_names_the_memory_that_is_mapped_now
);
suite!(
    #[ignore = "needs an adapter; see lab/fabrics"]
    ucx_on_adapter
        + a_sleeper_is_woken
        + registered_memory_is_read_and_written
        + a_key_names_the_memory_that_is_mapped_now
);

type Make = fn(u32) -> Cluster;

fn frames_arrive_whole_and_in_order(make: Make) {
    for seed in 0..3 {
        exchange(make(7), seed, 0);
    }
}

fn refused_frames_come_again(make: Make) {
    exchange(make(3), 9, 40);
}

fn a_full_transport_says_so(make: Make) {
    let mut cluster = make(2);
    cluster.greet(0, 1);
    let mut sent = 1;
    while cluster.ranks[0].send(1, 1000) {
        sent += 1;
        cluster.ranks[0].poll();
        assert!(sent < 200_000, "it takes frames without bound while the peer reads none");
    }
    cluster.run_until(|ranks| ranks[1].tally.count(0) == sent && ranks[0].send(1, 1000));
}

fn a_sleeper_is_woken(make: Make) {
    let sleepers = make(2).ranks.into_iter().map(|mut rank| {
        thread::spawn(move || {
            let other = 1 - rank.me;
            for round in 0..40 {
                rank.sleep_until(|rank| rank.tally.count(other) >= round + u64::from(rank.me));
                let len = [0, 100, rank.network.max_payload()][round as usize % 3];
                rank.sleep_until(|rank| rank.send(other, len));
            }
            rank.sleep_until(|rank| rank.tally.count(other) == 40 && !rank.network.has_unsent());
            rank
        })
    });
    let finished: Vec<_> = sleepers.collect::<Vec<_>>().into_iter().map(|rank| rank.join().unwrap()).collect();
    assert!(finished.iter().all(|rank| rank.tally.lost.is_empty()));
}

fn an_announced_exit_loses_nothing(make: Make) {
    let mut cluster = make(2);
    let sent = (0..12).take_while(|_| cluster.ranks[1].send(0, 3000)).count() as u64;
    assert!(sent > 0);
    cluster.run_until(|ranks| ranks[1].network.announce_exit());
    // The exiting rank never reads this, which must do its own frames no harm.
    cluster.ranks[0].send(1, 10);
    cluster.ranks.pop();
    cluster.run_until(|ranks| ranks[0].tally.count(1) == sent);
    for _ in 0..100 {
        cluster.run_until(|ranks| ranks[0].send(1, 1000));
    }
    assert_eq!(cluster.ranks[0].tally.lost, []);
}

fn an_announced_exit_can_be_taken_back(make: Make) {
    let mut cluster = make(2);
    for _ in 0..3 {
        cluster.greet(0, 1);
        cluster.run_until(|ranks| ranks[0].network.announce_exit());
        cluster.greet(1, 0);
        cluster.run_until(|ranks| ranks[1].network.announce_exit());
    }
}

fn a_crash_is_reported(make: Make) {
    let mut cluster = make(3);
    cluster.greet(2, 0);
    cluster.run_until(|ranks| ranks[2].network.announce_exit());
    cluster.greet(2, 0);
    cluster.ranks.pop();
    cluster.run_until(|ranks| !ranks[0].tally.lost.is_empty());
    assert_eq!(cluster.ranks[0].tally.lost[0].0, Peer(2));
    cluster.greet(0, 1);
}

/// Two ranks start many transfers at once, more than a provider takes and before they have ever met the target.
fn registered_memory_is_read_and_written(make: Make) {
    let lens = [1, 4096, 4097, 99_999, 100_001, 131_073, 3_000_000].into_iter().chain([24; 200]);
    let total: usize = lens.clone().sum();
    let (mut window, mut cluster) = (vec![0; 2 * total + 1], make(3));
    let (_, key) = cluster.ranks[0].register(&mut window, true);
    let mut locals = [1, 2].map(|rank| pattern(rank, total).to_vec());
    for kind in [TransferKind::Write, TransferKind::Read] {
        for (index, local) in locals.iter_mut().enumerate() {
            // Each reads what the other has written.
            let mut offset = total * (index ^ usize::from(kind == TransferKind::Read));
            let mut rest = &mut local[..];
            for len in lens.clone() {
                cluster.ranks[1 + index].transfer(0, kind, &key, offset, rest.split_off_mut(..len).unwrap());
                offset += len;
            }
            assert!(cluster.ranks[1 + index].network.has_unsent());
        }
        cluster.finish_transfers();
        assert!(window == [pattern(1, total), pattern(2, total), &[0]].concat());
    }
    assert!(locals == [pattern(2, total), pattern(1, total)]);
    cluster.greet(1, 0);
}

/// An adapter holds on to pages, not addresses, so a registration that outlived its pages would give old bytes.
fn a_key_names_the_memory_that_is_mapped_now(make: Make) {
    const LEN: usize = 1 << 20;
    let (pages, mut cluster) = ([(); 2].map(|()| Pages::new(LEN).unwrap()), make(2));
    let (flags, rights) =
        (libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, libc::PROT_READ | libc::PROT_WRITE);
    for round in 0..12 {
        // SAFETY: the pages are this test's own, and stay mapped, though a quarter of each is replaced.
        let [source, target] = pages.each_ref().map(|it| unsafe {
            let part = it.bytes().as_ptr().byte_add(round % 4 * LEN / 4).cast();
            match round % 3 {
                0 => assert_eq!(libc::mmap(part, LEN / 4, rights, flags, -1, 0), part),
                1 => assert_eq!(libc::madvise(part, LEN / 4, libc::MADV_DONTNEED), 0),
                _ => {}
            }
            it.bytes().as_mut()
        });
        source.copy_from_slice(pattern(round as u64, LEN));
        let (region, key) = cluster.ranks[0].register(source, false);
        cluster.ranks[1].transfer(0, TransferKind::Read, &key, 0, target);
        cluster.finish_transfers();
        assert!(target == pattern(round as u64, LEN), "round {round}");
        cluster.ranks[0].network.remote_access().unwrap().deregister(region);
    }
}

/// Every rank sends to every other from the first moment, in all three ways and in sizes of every magnitude.
fn exchange(mut cluster: Cluster, seed: u64, refusal_percent: u8) {
    const FRAMES: u64 = 40;
    let mut random = fastrand::Rng::with_seed(seed);
    let size = cluster.ranks.len() as u32;
    cluster.ranks.iter_mut().for_each(|rank| rank.tally.refusal_percent = refusal_percent);
    cluster.run_until(|ranks| {
        let mut done = true;
        for rank in ranks {
            let me = rank.me;
            for other in (0..size).filter(|&other| other != me) {
                while rank.sent.get(&other) < Some(&FRAMES) && random.u8(..8) > 0 {
                    let most = rank.network.max_payload();
                    let len = (most >> random.u32(..=most.ilog2() + 1)).saturating_sub(random.usize(..50));
                    rank.send(other, if random.u8(..4) > 0 { len % 20_000 } else { len });
                }
                done &= rank.tally.count(other) == FRAMES && !rank.network.has_unsent();
            }
            assert_eq!(rank.tally.lost, []);
        }
        done
    });
}

pub struct Cluster {
    pub ranks: Vec<Rank>,
    simulator: Option<Simulator>,
}

impl Cluster {
    fn shm(size: u32) -> Self {
        let file = MemoryFile::new("conformance").unwrap().0;
        let ranks = (0..size).map(|rank| {
            let (file, peers) = (MemoryFile(file.try_clone().unwrap()), (0..size).map(Peer).collect());
            let segment = Segment::open(file, Peer(rank), peers, false, Locality::ANYWHERE).unwrap();
            // SAFETY: the segment is new.
            Rank::new(rank, Box::new(SharedMemory(unsafe { Shm::new(segment.into(), 0) })))
        });
        Self { ranks: ranks.collect(), simulator: None }
    }

    pub fn tcp(size: u32) -> Self {
        Self::published(size, |directory| Box::new(Tcp::open(directory, &loopback()).unwrap()))
    }

    pub fn ofi(size: u32) -> Self {
        Self::published(size, libfabric)
    }

    fn ucx(size: u32) -> Self {
        Self::published(size, |directory| crate::ucx::open(directory, fabric_settings("libucp.so.0")).unwrap())
    }

    fn ofi_on_adapter(size: u32) -> Self {
        Self::published(size, |directory| {
            crate::ofi::open(directory.clone(), on_adapter("libfabric.so.1", &directory)).unwrap()
        })
    }

    fn ucx_on_adapter(size: u32) -> Self {
        Self::published(size, |directory| {
            crate::ucx::open(directory.clone(), on_adapter("libucp.so.0", &directory)).unwrap()
        })
    }

    fn sim(size: u32) -> Self {
        let simulator = Simulator::new(size, NetworkModel::default());
        let ranks = (0..size).map(|rank| Rank::new(rank, simulator.network(rank))).collect();
        Self { ranks, simulator: Some(simulator) }
    }

    /// Ranks that find each other's addresses as they would through a launcher.
    pub fn published(size: u32, open: impl Fn(Arc<Directory>) -> Box<dyn Network>) -> Self {
        let addresses: Arc<Vec<OnceLock<String>>> = Arc::new((0..size).map(|_| OnceLock::new()).collect());
        let ranks = (0..size).map(|rank| {
            let published = addresses.clone();
            let lookup = Box::new(move |rank| Ok(published[rank as usize].wait().clone()));
            let network = open(Arc::new(Directory::new(Name { job: 1, rank }, size, b"secret", lookup)));
            addresses[rank as usize].set(network.address()).unwrap();
            Rank::new(rank, network)
        });
        Self { ranks: ranks.collect(), simulator: None }
    }

    pub fn greet(&mut self, from: usize, to: usize) {
        let before = self.ranks[to].tally.count(from as u32);
        self.run_until(|ranks| ranks[from].send(to as u32, 8));
        self.run_until(|ranks| ranks[to].tally.count(from as u32) > before);
    }

    fn finish_transfers(&mut self) {
        self.run_until(|ranks| ranks.iter().all(|rank| rank.tally.transferring == 0 || !rank.tally.lost.is_empty()));
        self.ranks.iter().for_each(|rank| assert_eq!(rank.tally.lost, []));
    }

    pub fn run_until(&mut self, mut done: impl FnMut(&mut [Rank]) -> bool) {
        let start = Instant::now();
        while !done(&mut self.ranks) {
            assert!(start.elapsed() < PATIENCE, "stuck");
            self.simulator.iter().for_each(|simulator| _ = simulator.advance());
            if self.ranks.iter_mut().map(Rank::poll).filter(|&moved| moved).count() == 0 {
                thread::yield_now();
            }
        }
    }
}

/// Shared memory as a network. Its sleep is on a futex and its losses come from the launcher, so those go unchecked here.
struct SharedMemory(Shm);

impl Network for SharedMemory {
    fn address(&self) -> String {
        String::new()
    }

    fn describe(&self) -> String {
        "shared memory".into()
    }

    fn max_payload(&self) -> usize {
        self.0.max_payload()
    }

    fn send_with(&mut self, to: Peer, header: Header, len: usize, fill: &mut dyn FnMut(&mut [u8])) -> bool {
        let fill = &std::cell::RefCell::new(fill);
        self.0.send(to, header, len, true, |room| fill.borrow_mut()(room)).unwrap()
    }

    fn poll(&mut self, receiver: &mut dyn Receiver) -> bool {
        self.0.poll(receiver)
    }

    fn before_sleep(&mut self) -> Option<BorrowedFd<'_>> {
        None
    }

    fn announce_exit(&mut self) -> bool {
        true
    }
}

pub fn libfabric(directory: Arc<Directory>) -> Box<dyn Network> {
    crate::ofi::open(
        directory,
        fabric::Settings { provider: Some("tcp;ofi_rxm".into()), ..fabric_settings("libfabric.so.1") },
    )
    .unwrap()
}

fn fabric_settings(library: &str) -> fabric::Settings {
    fabric::Settings {
        library: library.into(),
        adapter: AdapterChoice::default(),
        needs_adapter: false,
        provider: None,
        interfaces: vec!["lo".into()],
        spans_hosts: false,
        peers_may_die: false,
        gpu_direct: false,
        ranks: 7,
        timeout: PATIENCE,
        warn: Arc::new(|text| panic!("{text}")),
    }
}

/// The ranks take the host's adapters in turn.
fn on_adapter(library: &str, directory: &Directory) -> fabric::Settings {
    let (localities, index) = (vec![Locality::ANYWHERE; 7], directory.me().rank as usize);
    let adapter = AdapterChoice { localities, index, ..AdapterChoice::default() };
    fabric::Settings { adapter, needs_adapter: true, interfaces: Vec::new(), ..fabric_settings(library) }
}

pub fn loopback() -> Settings {
    Settings { include: vec!["lo".into()], exclude: Vec::new(), ports: None, timeout: Duration::from_secs(30) }
}

pub struct Rank {
    me: u32,
    pub network: Box<dyn Network>,
    pub tally: Tally,
    sent: HashMap<u32, u64>,
}

impl Rank {
    pub fn new(me: u32, network: Box<dyn Network>) -> Self {
        Self { me, network, tally: Tally::default(), sent: HashMap::new() }
    }

    pub fn send(&mut self, to: u32, len: usize) -> bool {
        let number = self.sent.entry(to).or_default();
        let header = Header { kind: (*number % 128) as u8, words: [*number, !(len as u64)] };
        let payload = pattern(*number, len);
        let taken = match *number % 3 {
            // A copy that is freed at once shows up a transport that keeps the pointer.
            0 => self.network.send(Peer(to), header, &Vec::from(payload)),
            1 => self.network.send_with(Peer(to), header, len, &mut |room| room.copy_from_slice(payload)),
            // SAFETY: the pattern is never changed or freed.
            _ => unsafe { self.network.send_zero_copy(Peer(to), header, payload) },
        };
        *number += u64::from(taken);
        taken
    }

    /// The memory must outlive the cluster.
    pub fn register(&mut self, memory: &mut [u8], is_writable: bool) -> (MemoryRegion, RemoteKey) {
        // SAFETY: every test sees to that.
        unsafe { self.network.remote_access().unwrap().register(memory.into(), is_writable) }.unwrap()
    }

    /// The memory must outlive the transfer.
    pub fn transfer(&mut self, peer: u32, kind: TransferKind, key: &RemoteKey, offset: usize, local: &mut [u8]) {
        self.tally.transferring += local.len() as u64;
        let label = [peer.into(), local.len() as u64];
        let transfer = Transfer { peer: Peer(peer), kind, key: key.clone(), offset, local: local.into(), label };
        // SAFETY: every test sees to that.
        unsafe { self.network.remote_access().unwrap().start(transfer) };
    }

    pub fn poll(&mut self) -> bool {
        self.network.poll(&mut self.tally)
    }

    pub fn sleep_until(&mut self, mut done: impl FnMut(&mut Self) -> bool) {
        while !done(self) {
            let start = Instant::now();
            if !self.poll()
                && let Some(fd) = self.network.before_sleep()
            {
                ferry_system::poll(&mut [PollFd::new(&fd, PollFlags::IN)], PATIENCE);
            }
            assert!(start.elapsed() < PATIENCE, "rank {} was never woken", self.me);
        }
    }
}

/// Checks each frame against what [`Rank::send`] must have sent next.
#[derive(Default)]
pub struct Tally {
    pub lost: Vec<(Peer, String)>,
    /// The bytes of the transfers under way.
    transferring: u64,
    counts: HashMap<Peer, u64>,
    direct_buffers: HashMap<Peer, Vec<u8>>,
    refusal_percent: u8,
}

impl Tally {
    pub fn count(&self, from: u32) -> u64 {
        self.counts.get(&Peer(from)).copied().unwrap_or(0)
    }

    fn check(&mut self, Frame { from, header, payload }: Frame) {
        let number = self.counts.entry(from).or_default();
        assert_eq!(header, Header { kind: (*number % 128) as u8, words: [*number, !(payload.len() as u64)] });
        assert!(payload == pattern(*number, payload.len()), "frame {number} from {from:?} is damaged");
        *number += 1;
    }
}

impl Receiver for Tally {
    fn accept(&mut self, frame: Frame) -> bool {
        let taken = fastrand::u8(..100) >= self.refusal_percent;
        if taken {
            self.check(frame);
        }
        taken
    }

    fn direct_buffer(&mut self, from: Peer, header: Header, len: usize) -> Option<NonNull<u8>> {
        let offered =
            header.words[0].is_multiple_of(2).then(|| self.direct_buffers.entry(from).insert_entry(vec![0; len]));
        NonNull::new(offered?.into_mut().as_mut_ptr())
    }

    fn received_directly(&mut self, from: Peer, header: Header, len: usize) {
        let payload = self.direct_buffers.remove(&from).unwrap();
        self.check(Frame { from, header, payload: &payload[..len] });
    }

    fn transferred(&mut self, peer: Peer, [rank, len]: [u64; 2]) {
        assert_eq!(rank, peer.0.into());
        self.transferring -= len;
    }

    fn lost(&mut self, peer: Peer, why: &str) {
        self.lost.push((peer, why.into()));
    }
}

pub fn pattern(number: u64, len: usize) -> &'static [u8] {
    static NOISE: OnceLock<Vec<u8>> = OnceLock::new();
    let noise = NOISE.get_or_init(|| {
        let mut noise = vec![0; 5 << 20];
        fastrand::Rng::with_seed(1).fill(&mut noise);
        noise
    });
    &noise[number as usize % 1000..][..len]
}
