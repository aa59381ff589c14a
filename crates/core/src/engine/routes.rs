//! Learns which way of moving a large message on a host is the fastest.
//!
//! No one way wins. It depends on how the processor's cores share cache lines, on what the kernel charges for pinning
//! pages, on whether the data is fresh, and on whether the sender has copying of its own to do. So the receiver times
//! its transfers, size by size, takes the best route so far, and now and then tries another.

use std::time::Instant;

use super::slots::{Request, Slots, State};

/// Trials by a route when its turn comes. The first finds the caches set up for another route.
const TRIALS_PER_TURN: u32 = 2;
/// The routes take turns from trial 0, 16 and 64 on, and then at this interval.
const EXPLORATION: u32 = 256;
/// The most transfers that one trial covers.
const LONGEST_TRIAL: u32 = 32;
/// How fast an estimate may grow. Interruptions only ever add time, so a fast transfer is believed at once.
const DRIFT: f32 = 1.1;

#[derive(Clone, Copy)]
pub enum Route {
    /// The kernel copies it all for the receiver.
    Pull,
    /// The kernel copies one half for each side.
    Halves,
    /// The sender fills the ring while the receiver drains it.
    Ring,
}

const ROUTES: [Route; 3] = [Route::Pull, Route::Halves, Route::Ring];

#[derive(Default)]
pub struct Routes {
    /// By the logarithm of the length.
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
    pub fn choose(&mut self, receive: Request, len: usize) -> Route {
        let trial = self.trial.get_or_insert_with(|| {
            let class = len.ilog2() as usize;
            let blank = Record { seconds_per_byte: [f32::INFINITY; _], trials: 0 };
            self.records.resize(self.records.len().max(class + 1), blank);
            let route = self.records[class].next_route();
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
        let is_over = |trial: &mut Trial| slots.find(trial.last).is_none_or(|slot| slot.state == State::Complete);
        if let Some(Trial { route, class, start, bytes, .. }) = self.trial.take_if(is_over) {
            let estimate = &mut self.records[class].seconds_per_byte[route as usize];
            *estimate = (start.elapsed().as_secs_f32() / bytes as f32).min(*estimate * DRIFT);
        }
    }
}

impl Record {
    fn next_route(&mut self) -> Route {
        let trial = self.trials;
        self.trials = trial.wrapping_add(1);
        let round = [64, 16].into_iter().find(|start| (*start..EXPLORATION).contains(&trial)).unwrap_or(0);
        if let Some(&route) = ROUTES.get(((trial % EXPLORATION - round) / TRIALS_PER_TURN) as usize) {
            return route;
        }
        let cost = |route: &Route| self.seconds_per_byte[*route as usize];
        ROUTES.into_iter().min_by(|a, b| cost(a).total_cmp(&cost(b))).unwrap_or(Route::Ring)
    }
}
