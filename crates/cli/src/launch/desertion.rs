//! Ranks that leave without `MPI_Finalize`, and without ending the job.
//!
//! The others may have results to write, so they go on. They may also wait for such a rank in vain, in a way that is no
//! certain deadlock, as with threads or polling. So the job is ended once all of them have been waiting for a while,
//! unless the user has allowed such exits and one of them may yet go on.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::{Duration, Instant};

use ferry_boot::inspection::Sign;

use crate::node::RankId;

const PATIENCE: Duration = Duration::from_secs(3);
/// A rank that polls says so every second, and says nothing when it stops.
const POLLING_LEASE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Desertion {
    is_allowed: bool,
    deserters: BTreeSet<RankId>,
    /// Those among them whose script still runs.
    lingering: HashSet<RankId>,
    waiters: HashMap<RankId, Waiter>,
}

struct Waiter {
    since: Instant,
    lapses: Option<Instant>,
    may_go_on: bool,
    wants_excuse: bool,
}

impl Desertion {
    pub fn new(is_allowed: bool) -> Self {
        Self { is_allowed, ..Self::default() }
    }

    pub fn add(&mut self, id: RankId, is_lingering: bool) {
        self.deserters.insert(id);
        self.waiters.remove(&id);
        self.lingering.extend(is_lingering.then_some(id));
    }

    pub fn contains(&self, id: RankId) -> bool {
        self.deserters.contains(&id)
    }

    /// The rank's script has started another MPI program.
    pub fn rejoined(&mut self, id: RankId) {
        self.deserters.remove(&id);
        self.lingering.remove(&id);
    }

    pub fn exited(&mut self, id: RankId) {
        self.waiters.remove(&id);
        self.lingering.remove(&id);
    }

    pub fn hear(&mut self, id: RankId, sign: &Sign) {
        let now = Instant::now();
        match sign {
            Sign::Waiting(wait) => {
                let polling = self.waiters.get(&id).filter(|it| it.lapses.is_some_and(|lapses| now < lapses));
                let since = polling.map_or(now, |it| it.since);
                let lapses = wait.is_polling.then(|| now + POLLING_LEASE);
                let (may_go_on, wants_excuse) = (wait.doubt.is_some(), wait.call == "MPI_Finalize");
                self.waiters.insert(id, Waiter { since, lapses, may_go_on, wants_excuse });
            }
            Sign::Doubt(doubt) => self.waiters.get_mut(&id).into_iter().for_each(|it| it.may_go_on = doubt.is_some()),
            Sign::Awake => drop(self.waiters.remove(&id)),
            _ => {}
        }
    }

    /// When the job is to be ended if nothing stirs. `running` counts the ranks that have not exited.
    pub fn deadline(&self, running: usize) -> Option<Instant> {
        if self.deserters.is_empty() || self.waiters.len() + self.lingering.len() < running {
            return None;
        }
        let is_spared = self.is_allowed && self.waiters.values().any(|waiter| waiter.may_go_on && !waiter.wants_excuse);
        self.waiters.values().map(|waiter| waiter.since + PATIENCE).max().filter(|_| !is_spared)
    }

    /// The ranks that are left, once, if all of them wait in `MPI_Finalize`.
    pub fn excuse(&mut self, running: usize) -> Vec<RankId> {
        if self.deadline(running).is_none() || !self.waiters.values().all(|waiter| waiter.wants_excuse) {
            return Vec::new();
        }
        self.waiters.drain().map(|(id, _)| id).collect()
    }

    /// A deserter, if the deadline has come.
    pub fn awaited_in_vain(&mut self, running: usize) -> Option<RankId> {
        let now = Instant::now();
        self.deadline(running).filter(|&deadline| deadline <= now)?;
        self.waiters.retain(|_, waiter| waiter.lapses.is_none_or(|lapses| now < lapses));
        self.deadline(running).and(self.deserters.first().copied())
    }
}
