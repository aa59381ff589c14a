//! Learns which way of moving a large message on a host is the fastest.
//!
//! No one way wins. It depends on how the processor's cores share cache lines, on what the kernel charges for pinning
//! pages, on whether the data is fresh, and on whether the sender has copying of its own to do. So the receiver times
//! its transfers, size by size, takes the best route so far, and now and then tries another.

use std::time::Instant;

use super::slots::{Request, Slots};

/// Trials by a route when its turn comes. The first find the caches set up for another route.
const TRIALS_PER_TURN: u32 = 3;
/// The routes take turns from the first trial on, from this one on, and then at the second interval.
const EXPLORATIONS: [u32; 2] = [64, 512];
/// The most transfers that one trial covers.
const LONGEST_TRIAL: u32 = 32;
/// How fast an estimate may grow. Interruptions only ever add time, so a fast transfer is believed at once.
const DRIFT: f32 = 1.1;

/// What no clock here sees of a push: the receiver's program has yet to fetch the data from the sender's cache.
const FETCHING: f32 = 1.5;

#[derive(Clone, Copy)]
pub enum Route {
    /// The sender fills the ring while the receiver drains it.
    Ring,
    /// The kernel copies it all for the sender.
    Push,
    /// The kernel copies one half for each side.
    Halves,
}

const ROUTES: [Route; 3] = [Route::Ring, Route::Push, Route::Halves];

#[derive(Default)]
pub struct Routes {
    /// By the logarithm of the length, and by whether messages cross.
    records: Vec<Record>,
    trial: Option<Trial>,
}

#[derive(Clone)]
struct Record {
    seconds_per_byte: [f32; ROUTES.len()],
    trials: u32,
}

/// Transfers that overlap. They all go the same way and are timed together, since they get in each other's way.
struct Trial {
    route: Route,
    class: usize,
    start: Instant,
    transfers: u32,
    bytes: usize,
    last: Request,
}

impl Routes {
    /// Where messages cross, both sides are busy already, and halves would only seem to gain: a core that reads the
    /// other's buffer takes the lines away from it, which its program pays for when it writes them again.
    pub fn choose(&mut self, receive: Request, len: usize, crossing: bool) -> Route {
        let trial = self.trial.get_or_insert_with(|| {
            let class = 2 * len.ilog2() as usize + usize::from(crossing);
            let blank = Record { seconds_per_byte: [f32::INFINITY; _], trials: 0 };
            self.records.resize(self.records.len().max(class + 1), blank);
            let route = self.records[class].next_route(crossing);
            Trial { route, class, start: Instant::now(), transfers: 0, bytes: 0, last: receive }
        });
        if trial.transfers < LONGEST_TRIAL {
            (trial.transfers, trial.bytes, trial.last) = (trial.transfers + 1, trial.bytes + len, receive);
        }
        trial.route
    }

    #[inline(always)]
    pub fn is_timing(&self) -> bool {
        self.trial.is_some()
    }

    /// Stops the clock if the timed transfer is over.
    #[inline(never)]
    pub fn observe(&mut self, slots: &mut Slots) {
        let is_over = |trial: &mut Trial| slots.find_pending(trial.last).is_none();
        if let Some(Trial { route, class, start, bytes, .. }) = self.trial.take_if(is_over) {
            let estimate = &mut self.records[class].seconds_per_byte[route as usize];
            *estimate = (start.elapsed().as_secs_f32() / bytes as f32).min(*estimate * DRIFT);
        }
    }
}

impl Record {
    fn next_route(&mut self, crossing: bool) -> Route {
        let routes = if crossing { &ROUTES[..2] } else { &ROUTES };
        let (trial, [second, interval]) = (self.trials, EXPLORATIONS);
        self.trials = trial.wrapping_add(1);
        let exploring_for = if (second..interval).contains(&trial) { trial - second } else { trial % interval };
        if let Some(&route) = routes.get((exploring_for / TRIALS_PER_TURN) as usize) {
            return route;
        }
        let surcharge = |route| if crossing && matches!(route, Route::Push) { FETCHING } else { 1.0 };
        let cost = |&route: &Route| self.seconds_per_byte[route as usize] * surcharge(route);
        routes.iter().copied().min_by(|a, b| cost(a).total_cmp(&cost(b))).unwrap_or(Route::Ring)
    }
}
