//! Learns which way of copying a rendezvous message on a host is the fastest.
//!
//! No one way wins. It depends on how the processor's cores share cache lines, on what the kernel charges for pinning
//! pages, on whether the data is fresh, and on whether the sender has copying of its own to do. So the receiver times
//! its transfers, size by size, and now and then tries another method. It starts with two copies, which are never far behind, and a trial waits until
//! it has been earned: the more it is likely to lose, the longer.

use std::time::Instant;

use ferry_params::FastPath;
use smallvec::SmallVec;

use super::request_table::{Request, RequestTable};

/// Trials of a method in a row, since the first still finds the caches as another method has left them.
const TRIALS_PER_METHOD: u32 = 3;
/// A method that takes twice as long as the best is tried again after this many trials, and others in proportion.
const PATIENCE: f32 = 512.0;
/// The least and the most trials between two tries of a method.
const INTERVALS: [u32; 2] = [32, 8192];
/// The most transfers that one trial covers.
const LONGEST_TRIAL: u32 = 32;
/// A method that takes this many times as long as the best is given up after two trials.
const HOPELESS: f32 = 2.0;
/// How fast an estimate may grow. Interruptions only ever add time, so a fast transfer is believed at once.
const DRIFT: f32 = 1.1;

/// A CMA write costs more than is timed: the receiver's program has yet to fetch the data from the sender's cache.
const FETCHING: f32 = 1.5;

#[derive(Clone, Copy, PartialEq)]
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
    /// The transfers that have taken the methods in turn.
    turns: usize,
}

#[derive(Clone)]
struct Record {
    seconds_per_byte: [f32; METHODS.len()],
    /// The trials until each method's next try.
    due_in: [u32; METHODS.len()],
    /// The method that is being tried, and for how many more trials.
    trying: Option<(CopyMethod, u32)>,
}

/// Transfers that overlap. They all go the same way and are timed together, since they get in each other's way.
struct Trial {
    method: CopyMethod,
    class: usize,
    start: Instant,
    transfers: u32,
    bytes: usize,
    /// Those that are not known to be over. They may end in any order.
    pending: SmallVec<[Request; 8]>,
}

impl CopyTuner {
    /// In an exchange both sides are busy already, and a split would only seem to gain: a core that reads the
    /// other's buffer takes the lines away from it, which its program pays for when it writes them again.
    pub fn choose(&mut self, receive: Request, len: usize, is_exchange: bool) -> CopyMethod {
        if !FastPath::CopyTuner.is_on() {
            self.turns += 1;
            return METHODS[self.turns % METHODS.len()];
        }
        let trial = self.trial.get_or_insert_with(|| {
            let class = 2 * len.ilog2() as usize + usize::from(is_exchange);
            self.records.resize(self.records.len().max(class + 1), Record::new());
            let method = self.records[class].next_method(is_exchange);
            Trial { method, class, start: Instant::now(), transfers: 0, bytes: 0, pending: SmallVec::new() }
        });
        if trial.transfers < LONGEST_TRIAL {
            (trial.transfers, trial.bytes) = (trial.transfers + 1, trial.bytes + len);
            trial.pending.push(receive);
        }
        trial.method
    }

    pub fn is_timing(&self) -> bool {
        self.trial.is_some()
    }

    /// Stops the clock if the timed transfers are over.
    #[inline(never)]
    pub fn observe(&mut self, requests: &mut RequestTable) {
        let is_over = |trial: &mut Trial| {
            trial.pending.retain(|&mut receive| requests.find_pending(receive).is_some());
            trial.pending.is_empty()
        };
        if let Some(Trial { method, class, start, bytes, .. }) = self.trial.take_if(is_over) {
            self.records[class].note(method, start.elapsed().as_secs_f32() / bytes as f32);
        }
    }
}

impl Record {
    fn new() -> Self {
        let due_in = METHODS.map(|method| INTERVALS[0] * (1 + method as u32));
        Self { seconds_per_byte: [f32::INFINITY; _], due_in, trying: Some((CopyMethod::TwoCopy, 1)) }
    }

    fn next_method(&mut self, is_exchange: bool) -> CopyMethod {
        let methods = METHODS[..if is_exchange { 2 } else { 3 }].iter().copied();
        let surcharge = |method| if is_exchange && method == CopyMethod::CmaWrite { FETCHING } else { 1.0 };
        let costs = METHODS.map(|method| self.seconds_per_byte[method as usize] * surcharge(method));
        let best =
            methods.clone().min_by(|&a, &b| costs[a as usize].total_cmp(&costs[b as usize])).unwrap_or(METHODS[0]);
        match self.trying.take() {
            Some((method, left @ 1..))
                if left + 1 >= TRIALS_PER_METHOD || costs[method as usize] < HOPELESS * costs[best as usize] =>
            {
                self.trying = Some((method, left - 1));
                return method;
            }
            Some((method, _)) => {
                let loss = costs[method as usize] / costs[best as usize] - 1.0;
                self.due_in[method as usize] = ((PATIENCE * loss) as u32).clamp(INTERVALS[0], INTERVALS[1]);
            }
            None => {}
        }
        for rival in methods.filter(|&method| method != best) {
            self.due_in[rival as usize] = self.due_in[rival as usize].saturating_sub(1);
            if self.due_in[rival as usize] == 0 && self.trying.is_none() {
                (self.trying, self.seconds_per_byte[rival as usize]) =
                    (Some((rival, TRIALS_PER_METHOD)), f32::INFINITY);
            }
        }
        best
    }

    fn note(&mut self, method: CopyMethod, seconds_per_byte: f32) {
        let estimate = &mut self.seconds_per_byte[method as usize];
        *estimate = seconds_per_byte.min(*estimate * DRIFT);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The mean cost of so many trials.
    fn run(record: &mut Record, costs: [f32; 3], trials: u32) -> f32 {
        let trial = |_| {
            let method = record.next_method(false);
            record.note(method, costs[method as usize]);
            costs[method as usize]
        };
        (0..trials).map(trial).sum::<f32>() / trials as f32
    }

    #[test]
    fn a_short_run_keeps_to_two_copies_and_a_long_one_comes_near_the_best() {
        let mut record = Record::new();
        assert_eq!(run(&mut record, [1.0, 4.0, 3.0], 30), 1.0);
        for costs in [[1.0, 4.0, 3.0], [2.0, 3.0, 1.0], [1.5, 1.0, 8.0], [1.0, 1.1, 1.2]] {
            run(&mut record, costs, 4000);
            assert!(run(&mut record, costs, 5000) < 1.02, "{costs:?}");
        }
    }
}
