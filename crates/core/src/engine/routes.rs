//! Learns which way of moving a large message on a host is the fastest.
//!
//! No one way wins. It depends on how the processor's cores share cache lines, on what the kernel charges for pinning
//! pages, on whether the data is fresh, and on whether the sender has copying of its own to do. So the receiver times
//! its transfers, size by size, takes the best route so far, and now and then tries another.

use std::time::Instant;

use super::slots::{Request, Slots, State};

/// Timed transfers by each route before the first choice.
const FIRST_TRIALS: u32 = 2;
/// Afterwards, one in this many takes the next route in turn.
const EXPLORATION: u32 = 32;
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
    /// Transfers that overlap the timed one go the same way, since routes get in each other's way.
    current: Route,
}

struct Trial {
    receive: Request,
    len: usize,
    start: Instant,
}

impl Routes {
    pub fn choose(&mut self, receive: Request, len: usize) -> Route {
        let is_timing = self.is_timing();
        let record = self.record(len);
        if !is_timing {
            record.current = record.next_route();
        }
        let route = record.current;
        self.trial.get_or_insert_with(|| Trial { receive, len, start: Instant::now() });
        route
    }

    #[inline(always)]
    pub fn is_timing(&self) -> bool {
        self.trial.is_some()
    }

    /// Stops the clock if the timed transfer is over.
    #[inline(never)]
    pub fn observe(&mut self, slots: &mut Slots) {
        let is_over = |trial: &mut Trial| slots.find(trial.receive).is_none_or(|slot| slot.state == State::Complete);
        if let Some(Trial { len, start, .. }) = self.trial.take_if(is_over) {
            let record = self.record(len);
            let estimate = &mut record.seconds_per_byte[record.current as usize];
            *estimate = (start.elapsed().as_secs_f32() / len as f32).min(*estimate * DRIFT);
        }
    }

    fn record(&mut self, len: usize) -> &mut Record {
        let class = len.ilog2() as usize;
        if self.records.len() <= class {
            let blank = Record { seconds_per_byte: [f32::INFINITY; _], trials: 0, current: Route::Halves };
            self.records.resize(class + 1, blank);
        }
        &mut self.records[class]
    }
}

impl Record {
    fn next_route(&mut self) -> Route {
        let trial = self.trials;
        self.trials = trial.wrapping_add(1);
        let in_turn = |turn: u32| ROUTES[turn as usize % ROUTES.len()];
        if trial < FIRST_TRIALS * ROUTES.len() as u32 {
            return in_turn(trial / FIRST_TRIALS);
        }
        // Twice running, since the first transfer by a route finds the caches set up for another.
        if trial % (2 * EXPLORATION) < 2 {
            return in_turn(trial / (2 * EXPLORATION));
        }
        let cost = |route: &Route| self.seconds_per_byte[*route as usize];
        ROUTES.into_iter().min_by(|a, b| cost(a).total_cmp(&cost(b))).unwrap_or(Route::Ring)
    }
}
