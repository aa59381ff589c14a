//! A network of any size inside one thread, with a clock of its own and delays drawn from a seed.
//!
//! A frame arrives only when [`Simulator::advance`] brings the clock to it, so a run depends on nothing but the seed,
//! and the clock at its end counts the rounds that it took.

use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;
use std::os::fd::BorrowedFd;
use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;

use crate::directory::locked;
use crate::{Frame, Header, Network, Peer, Receiver};

/// Times are in ticks of the simulator's clock.
#[derive(Clone, Debug)]
pub struct Model {
    pub seed: u64,
    /// How long a frame travels. Frames between one pair still arrive in order.
    pub latency: RangeInclusive<u64>,
    /// How long a sender is busy with each frame, so that a thousand sends are not as quick as one.
    pub overhead: u64,
    pub max_payload: usize,
    /// How many frames may be under way from one rank to another before the sender is told "full".
    pub window: usize,
}

impl Default for Model {
    fn default() -> Self {
        Self { seed: 0, latency: 500..=1500, overhead: 100, max_payload: 64 << 10, window: 16 }
    }
}

/// What one rank has done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    pub frames: u64,
    pub bytes: u64,
    /// How many ranks it has sent to.
    pub peers: u32,
}

pub struct Simulator(Arc<Mutex<World>>);

impl Simulator {
    pub fn new(size: u32, model: Model) -> Self {
        let (random, ranks) = (fastrand::Rng::with_seed(model.seed), (0..size).map(|_| Rank::default()).collect());
        Self(Arc::new(Mutex::new(World { model, random, now: 0, ranks, events: BTreeMap::new(), scheduled: 0 })))
    }

    /// One rank's end of the network.
    pub fn network(&self, rank: u32) -> Box<dyn Network> {
        Box::new(Endpoint { me: Peer(rank), world: self.0.clone(), has_left: false })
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

    pub fn traffic(&self, rank: u32) -> Traffic {
        locked(&self.0).ranks[rank as usize].traffic
    }

    /// Crashes a rank. What it has sent still arrives, and then every other rank learns that it is lost.
    pub fn kill(&self, rank: u32) {
        let world = &mut *locked(&self.0);
        if !std::mem::replace(&mut world.ranks[rank as usize].gone, true) {
            for other in (0..world.ranks.len() as u32).filter(|&other| other != rank) {
                world.travel(Peer(rank), Peer(other), Arrival::Loss(Peer(rank)));
            }
        }
    }
}

struct World {
    model: Model,
    random: fastrand::Rng,
    now: u64,
    ranks: Vec<Rank>,
    /// By time, and then in the order scheduled.
    events: BTreeMap<(u64, u64), (Peer, Arrival)>,
    scheduled: u64,
}

#[derive(Default)]
struct Rank {
    arrived: VecDeque<Arrival>,
    routes: FxHashMap<Peer, Route>,
    busy_until: u64,
    traffic: Traffic,
    gone: bool,
}

#[derive(Default)]
struct Route {
    under_way: usize,
    last_arrival: u64,
}

enum Arrival {
    Frame(Peer, Header, Vec<u8>),
    /// A window that was full has room again.
    Room,
    Loss(Peer),
}

impl World {
    fn travel(&mut self, from: Peer, to: Peer, arrival: Arrival) {
        let sender = &mut self.ranks[from.0 as usize];
        let time = sender.busy_until.max(self.now) + self.random.u64(self.model.latency.clone());
        let route = sender.routes.entry(to).or_default();
        route.last_arrival = route.last_arrival.max(time);
        let time = route.last_arrival;
        self.schedule(time, to, arrival);
    }

    fn schedule(&mut self, time: u64, to: Peer, arrival: Arrival) {
        self.scheduled += 1;
        self.events.insert((time, self.scheduled), (to, arrival));
    }

    fn make_room(&mut self, from: Peer, to: Peer) {
        let route = self.ranks[from.0 as usize].routes.entry(to).or_default();
        route.under_way -= 1;
        if route.under_way + 1 == self.model.window {
            self.schedule(self.now, from, Arrival::Room);
        }
    }
}

struct Endpoint {
    me: Peer,
    world: Arc<Mutex<World>>,
    has_left: bool,
}

impl Network for Endpoint {
    fn address(&self) -> String {
        self.me.0.to_string()
    }

    fn max_payload(&self) -> usize {
        locked(&self.world).model.max_payload
    }

    fn send_with(&mut self, to: Peer, header: Header, len: usize, fill: &mut dyn FnMut(&mut [u8])) -> bool {
        let world = &mut *locked(&self.world);
        self.has_left = false;
        let dropped = world.ranks[to.0 as usize].gone || world.ranks[self.me.0 as usize].gone;
        let sender = &mut world.ranks[self.me.0 as usize];
        let route = sender.routes.entry(to).or_default();
        if route.under_way >= world.model.window && !dropped {
            return false;
        }
        let mut payload = vec![0; len];
        fill(&mut payload);
        if !dropped {
            route.under_way += 1;
            sender.busy_until = sender.busy_until.max(world.now) + world.model.overhead;
            let Traffic { frames, bytes, .. } = sender.traffic;
            sender.traffic =
                Traffic { frames: frames + 1, bytes: bytes + len as u64, peers: sender.routes.len() as u32 };
            world.travel(self.me, to, Arrival::Frame(self.me, header, payload));
        }
        true
    }

    fn poll(&mut self, receiver: &mut dyn Receiver) -> bool {
        let world = &mut *locked(&self.world);
        let mut arrived = std::mem::take(&mut world.ranks[self.me.0 as usize].arrived);
        let (before, mut refused) = (arrived.len(), Vec::new());
        arrived.retain(|arrival| match *arrival {
            Arrival::Frame(from, ..) | Arrival::Loss(from) if refused.contains(&from) => true,
            Arrival::Frame(from, header, ref payload) => {
                let taken = receiver.accept(Frame { from, header, payload });
                if taken {
                    world.make_room(from, self.me)
                } else {
                    refused.push(from)
                }
                !taken
            }
            Arrival::Loss(peer) => {
                receiver.lost(peer, "the simulator killed it");
                false
            }
            Arrival::Room => false,
        });
        let moved = arrived.len() < before;
        world.ranks[self.me.0 as usize].arrived = arrived;
        moved
    }

    fn has_unsent(&self) -> bool {
        false
    }

    /// Nobody sleeps: the one thread must go on to run the other ranks.
    fn before_sleep(&mut self) -> Option<BorrowedFd<'_>> {
        None
    }

    fn leave(&mut self) -> bool {
        self.has_left = true;
        true
    }
}

/// An exit. Unless it was announced, those that have a route from here hear of a loss.
impl Drop for Endpoint {
    fn drop(&mut self) {
        let world = &mut *locked(&self.world);
        let rank = &mut world.ranks[self.me.0 as usize];
        if !std::mem::replace(&mut rank.gone, true) && !self.has_left {
            for peer in rank.routes.keys().copied().collect::<Vec<_>>() {
                world.travel(self.me, peer, Arrival::Loss(self.me));
            }
        }
    }
}
