//! Learns which way of copying a rendezvous message on a host is the fastest.
//!
//! No one way wins. It depends on how the processor's cores share cache lines, on what the kernel charges for pinning
//! pages, on whether the data is fresh, and on whether the sender has copying of its own to do. So the receiver times
//! its transfers, size by size, takes the best method so far, and now and then tries another.

use std::time::Instant;

use super::request_table::{Request, RequestTable};

/// Trials of a method in a row, since the first still find the caches as another method has left them.
const TRIALS_PER_METHOD: u32 = 3;
/// Every method is tried at the first trials, again from trial 64 on, and then once in every 512.
const EXPLORATIONS: [u32; 2] = [64, 512];
/// The most transfers that one trial covers.
const LONGEST_TRIAL: u32 = 32;
/// How fast an estimate may grow. Interruptions only ever add time, so a fast transfer is believed at once.
const DRIFT: f32 = 1.1;

/// A CMA write costs more than is timed: the receiver's program has yet to fetch the data from the sender's cache.
const FETCHING: f32 = 1.5;

#[derive(Clone, Copy)]
pub enum CopyMethod {
    /// Through shared memory: the sender fills the ring while the receiver drains it.
    TwoCopy,
    /// Single copy: the sender writes it all with `process_vm_writev`.
    CmaWrite,
    /// Single copy: the sender writes one half while the receiver reads the other.
    SplitCma,
}

const METHODS: [CopyMethod; 3] = [CopyMethod::TwoCopy, CopyMethod::CmaWrite, CopyMethod::SplitCma];

#[derive(Default)]
pub struct CopyTuner {
    /// By the logarithm of the length, and by whether this rank is sending too.
    records: Vec<Record>,
    trial: Option<Trial>,
}

#[derive(Clone)]
struct Record {
    seconds_per_byte: [f32; METHODS.len()],
    trials: u32,
}

/// Transfers that overlap. They all go the same way and are timed together, since they get in each other's way.
struct Trial {
    method: CopyMethod,
    class: usize,
    start: Instant,
    transfers: u32,
    bytes: usize,
    last: Request,
}

impl CopyTuner {
    /// In an exchange both sides are busy already, and a split would only seem to gain: a core that reads the
    /// other's buffer takes the lines away from it, which its program pays for when it writes them again.
    pub fn choose(&mut self, receive: Request, len: usize, is_exchange: bool) -> CopyMethod {
        let trial = self.trial.get_or_insert_with(|| {
            let class = 2 * len.ilog2() as usize + usize::from(is_exchange);
            let blank = Record { seconds_per_byte: [f32::INFINITY; _], trials: 0 };
            self.records.resize(self.records.len().max(class + 1), blank);
            let method = self.records[class].next_method(is_exchange);
            Trial { method, class, start: Instant::now(), transfers: 0, bytes: 0, last: receive }
        });
        if trial.transfers < LONGEST_TRIAL {
            (trial.transfers, trial.bytes, trial.last) = (trial.transfers + 1, trial.bytes + len, receive);
        }
        trial.method
    }

    pub fn is_timing(&self) -> bool {
        self.trial.is_some()
    }

    /// Stops the clock if the timed transfer is over.
    #[inline(never)]
    pub fn observe(&mut self, requests: &mut RequestTable) {
        let is_over = |trial: &mut Trial| requests.find_pending(trial.last).is_none();
        if let Some(Trial { method, class, start, bytes, .. }) = self.trial.take_if(is_over) {
            let estimate = &mut self.records[class].seconds_per_byte[method as usize];
            *estimate = (start.elapsed().as_secs_f32() / bytes as f32).min(*estimate * DRIFT);
        }
    }
}

impl Record {
    fn next_method(&mut self, is_exchange: bool) -> CopyMethod {
        let copy_tuner = if is_exchange { &METHODS[..2] } else { &METHODS };
        let (trial, [second, interval]) = (self.trials, EXPLORATIONS);
        self.trials = trial.wrapping_add(1);
        let exploring_for = if (second..interval).contains(&trial) { trial - second } else { trial % interval };
        if let Some(&method) = copy_tuner.get((exploring_for / TRIALS_PER_METHOD) as usize) {
            return method;
        }
        let surcharge = |method| if is_exchange && matches!(method, CopyMethod::CmaWrite) { FETCHING } else { 1.0 };
        let cost = |&method: &CopyMethod| self.seconds_per_byte[method as usize] * surcharge(method);
        copy_tuner.iter().copied().min_by(|a, b| cost(a).total_cmp(&cost(b))).unwrap_or(CopyMethod::TwoCopy)
    }
}
