//! A network of any size inside one thread, with a clock of its own and delays drawn from a seed.
//!
//! A frame arrives only when [`Simulator::advance`] brings the clock to it, so a run depends on nothing but the seed,
//! and the clock at its end counts the rounds that it took.

mod boards;

use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;
use std::os::fd::BorrowedFd;
use std::sync::{Arc, Mutex};

use ferry_params::copies;
use ferry_system::locked;
use ferry_system::topology::Locality;
use rustc_hash::FxHashMap;

use self::boards::{SimBoards, SimNotice};
use crate::{Boards, Frame, Header, Network, NoticeId, Peer, Receiver};

/// Times are in ticks of the simulator's clock.
#[derive(Clone, Debug)]
pub struct NetworkModel {
    pub seed: u64,
    /// How long a frame or a notice travels. Frames between one pair still arrive in order.
    pub latency: RangeInclusive<u64>,
    /// How long a sender is busy with each frame, so that a thousand sends are not as quick as one.
    pub overhead: u64,
    pub max_payload: usize,
    /// How many frames may be under way from one rank to another before the sender is told "full".
    pub window: usize,
    /// Where each of a host's ranks runs. Consecutive ranks fill one such host after the other.
    pub host: Vec<Locality>,
}

impl Default for NetworkModel {
    fn default() -> Self {
        let host = vec![Locality::ANYWHERE];
        Self { seed: 0, latency: 500..=1500, overhead: 100, max_payload: 64 << 10, window: 16, host }
    }
}

/// What one rank has done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SimTraffic {
    /// How many ranks it has sent to.
    pub peers: u32,
    /// What it has sent to other hosts.
    pub network_bytes: u64,
    /// What it has sent to the other sockets of its host, and read from their boards.
    pub socket_bytes: u64,
}

pub struct Simulator(Arc<Mutex<World>>);

impl Simulator {
    pub fn new(size: u32, model: NetworkModel) -> Self {
        let (random, ranks) = (fastrand::Rng::with_seed(model.seed), (0..size).map(|_| SimRank::default()).collect());
        let (events, notices) = Default::default();
        Self(Arc::new(Mutex::new(World { model, random, now: 0, ranks, events, scheduled: 0, notices })))
    }

    /// One rank's end of the network.
    pub fn network(&self, rank: u32) -> Box<dyn Network> {
        Box::new(SimNetwork { me: Peer(rank), world: self.0.clone(), sent_close: false })
    }

    /// Moves the clock to the next event, and returns the rank that now has work. `None` means that nothing is under way.
    pub fn advance(&self) -> Option<Peer> {
        let world = &mut *locked(&self.0);
        let ((time, _), (to, arrival)) = world.events.pop_first()?;
        world.now = time;
        world.ranks[to.0 as usize].arrived.push_back(arrival);
        Some(to)
    }

    pub fn now(&self) -> u64 {
        locked(&self.0).now
    }

    pub fn traffic(&self, rank: u32) -> SimTraffic {
        let rank = &locked(&self.0).ranks[rank as usize];
        SimTraffic { peers: rank.routes.len() as u32, ..rank.traffic }
    }

    /// Crashes a rank. What it has sent still arrives, and then every other rank learns that it is lost.
    pub fn kill(&self, rank: u32) {
        let world = &mut *locked(&self.0);
        if !std::mem::replace(&mut world.ranks[rank as usize].gone, true) {
            for other in (0..world.ranks.len() as u32).filter(|&other| other != rank) {
                world.travel(Peer(rank), Peer(other), SimEvent::Loss(Peer(rank)));
            }
        }
    }
}

struct World {
    model: NetworkModel,
    random: fastrand::Rng,
    now: u64,
    ranks: Vec<SimRank>,
    /// By time, and then in the order scheduled.
    events: BTreeMap<(u64, u64), (Peer, SimEvent)>,
    scheduled: u64,
    /// By writer and id.
    notices: FxHashMap<(Peer, NoticeId), SimNotice>,
}

#[derive(Default)]
struct SimRank {
    arrived: VecDeque<SimEvent>,
    routes: FxHashMap<Peer, InFlight>,
    busy_until: u64,
    gone: bool,
    traffic: SimTraffic,
}

#[derive(Default)]
struct InFlight {
    under_way: usize,
    last_arrival: u64,
}

enum SimEvent {
    Frame(Peer, Header, Vec<u8>),
    /// A window that was full has room again, or a notice has become visible.
    WakeUp,
    Loss(Peer),
}

impl World {
    fn locality(&self, Peer(rank): Peer) -> Locality {
        self.model.host[rank as usize % self.model.host.len()]
    }

    /// Counts bytes that `me` moves to or from `other`.
    fn count(&mut self, me: Peer, other: Peer, len: usize) {
        let [ours, theirs] = [me, other].map(|it| (it.0 as usize / self.model.host.len(), self.locality(it).package));
        let traffic = &mut self.ranks[me.0 as usize].traffic;
        if ours.0 != theirs.0 {
            traffic.network_bytes += len as u64;
        } else if ours != theirs {
            traffic.socket_bytes += len as u64;
        }
    }

    fn travel(&mut self, from: Peer, to: Peer, arrival: SimEvent) {
        let sender = &mut self.ranks[from.0 as usize];
        let time = sender.busy_until.max(self.now) + self.random.u64(self.model.latency.clone());
        let route = sender.routes.entry(to).or_default();
        route.last_arrival = route.last_arrival.max(time);
        let time = route.last_arrival;
        self.schedule(time, to, arrival);
    }

    fn schedule(&mut self, time: u64, to: Peer, arrival: SimEvent) {
        self.scheduled += 1;
        self.events.insert((time, self.scheduled), (to, arrival));
    }

    fn make_room(&mut self, from: Peer, to: Peer) {
        let route = self.ranks[from.0 as usize].routes.entry(to).or_default();
        route.under_way -= 1;
        if route.under_way + 1 == self.model.window {
            self.schedule(self.now, from, SimEvent::WakeUp);
        }
    }
}

struct SimNetwork {
    me: Peer,
    world: Arc<Mutex<World>>,
    sent_close: bool,
}

impl Network for SimNetwork {
    fn address(&self) -> String {
        self.me.0.to_string()
    }

    fn describe(&self) -> String {
        "the simulator".into()
    }

    fn max_payload(&self) -> usize {
        locked(&self.world).model.max_payload
    }

    fn send_with(&mut self, to: Peer, header: Header, len: usize, fill: &mut dyn FnMut(&mut [u8])) -> bool {
        let world = &mut *locked(&self.world);
        self.sent_close = false;
        let dropped = world.ranks[to.0 as usize].gone || world.ranks[self.me.0 as usize].gone;
        let sender = &mut world.ranks[self.me.0 as usize];
        let route = sender.routes.entry(to).or_default();
        if route.under_way >= world.model.window && !dropped {
            return false;
        }
        let mut payload = vec![0; len];
        copies::count_as(len, || fill(&mut payload));
        if !dropped {
            route.under_way += 1;
            sender.busy_until = sender.busy_until.max(world.now) + world.model.overhead;
            world.count(self.me, to, len);
            world.travel(self.me, to, SimEvent::Frame(self.me, header, payload));
        }
        true
    }

    fn simulated_boards(&mut self) -> Option<Box<dyn Boards>> {
        let ranks = locked(&self.world).model.host.len();
        (ranks > 1).then(|| Box::new(SimBoards::new(self.me, self.world.clone(), ranks)) as _)
    }

    fn poll(&mut self, receiver: &mut dyn Receiver) -> bool {
        let world = &mut *locked(&self.world);
        let mut arrived = std::mem::take(&mut world.ranks[self.me.0 as usize].arrived);
        let (before, mut refused) = (arrived.len(), Vec::new());
        arrived.retain(|arrival| match *arrival {
            SimEvent::Frame(from, ..) | SimEvent::Loss(from) if refused.contains(&from) => true,
            SimEvent::Frame(from, header, ref payload) => {
                let taken = receiver.accept(Frame { from, header, payload });
                match taken {
                    true => world.make_room(from, self.me),
                    false => refused.push(from),
                }
                !taken
            }
            SimEvent::Loss(peer) => {
                receiver.lost(peer, "the simulator killed it");
                false
            }
            SimEvent::WakeUp => false,
        });
        let moved = arrived.len() < before;
        world.ranks[self.me.0 as usize].arrived = arrived;
        moved
    }

    /// Nobody sleeps: the one thread must go on to run the other ranks.
    fn before_sleep(&mut self) -> Option<BorrowedFd<'_>> {
        None
    }

    fn announce_exit(&mut self) -> bool {
        self.sent_close = true;
        true
    }
}

/// An exit. Unless it was announced, those that have a route from here hear of a loss.
impl Drop for SimNetwork {
    fn drop(&mut self) {
        let world = &mut *locked(&self.world);
        let rank = &mut world.ranks[self.me.0 as usize];
        if !std::mem::replace(&mut rank.gone, true) && !self.sent_close {
            for peer in rank.routes.keys().copied().collect::<Vec<_>>() {
                world.travel(self.me, peer, SimEvent::Loss(self.me));
            }
        }
    }
}
