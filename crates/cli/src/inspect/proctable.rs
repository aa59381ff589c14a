//! The process table: what each rank has last reported of itself.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use ferry_boot::inspection::{Frames, Wait};
use ferry_boot::profile::Profile;

use super::top::Rates;
use crate::node::{RankId, Snapshot};

/// A rank reports a wait only once it has lasted about this long.
const SILENT_START: Duration = Duration::from_millis(500);
/// A rank that polls reports it every second. If it misses one report, it has made progress.
const POLLING_LEASE: Duration = Duration::from_millis(1900);

#[derive(Clone, Default)]
pub struct ProcTable {
    /// The ranks that have called `MPI_Init`.
    pub ranks: BTreeMap<RankId, ProcEntry>,
    /// How many processes are running, whether they have called `MPI_Init` or not.
    pub processes: usize,
}

#[derive(Clone, Default)]
pub struct ProcEntry {
    pub host: String,
    pub state: Activity,
    pub has_exited: bool,
    pub frames: Vec<Frames>,
    pub profile: Option<Profile>,
    pub rates: Option<Rates>,
    /// Only in the copy that a report is made from.
    pub snapshot: Option<Snapshot>,
}

#[derive(Clone, Default)]
pub enum Activity {
    #[default]
    Running,
    /// It has not called `MPI_Init`. Only a report lists such a process.
    Starting,
    /// `heard` is the time of the latest report, which a rank that polls keeps renewing.
    Waiting { wait: Box<Wait>, since: Instant, heard: Instant },
    /// It has called `MPI_Finalize`, and has opened no session since.
    Finalized,
}

/// Every rank that has not finalized is waiting in MPI.
pub struct Stall {
    pub length: Duration,
    pub waiters: BTreeSet<RankId>,
    /// Whether nothing could end the waits, provided that the ranks' reports are still true.
    pub is_deadlock: bool,
}

impl ProcTable {
    /// The running processes that have not called `MPI_Init`.
    pub fn unjoined(&self) -> usize {
        self.processes.saturating_sub(self.living().count())
    }

    pub fn add_snapshot(&mut self, id: RankId, host: &str, snapshot: Snapshot) {
        let starting = || ProcEntry { host: host.into(), state: Activity::Starting, ..ProcEntry::default() };
        self.ranks.entry(id).or_insert_with(starting).snapshot = Some(snapshot);
    }

    pub fn stall(&self) -> Option<Stall> {
        let active = self.living().filter(|(_, rank)| !rank.has_finalized());
        let waits: Vec<_> = active.map(|(&id, rank)| Some((id, rank.wait()?))).collect::<Option<_>>()?;
        let length = waits.iter().map(|(_, (_, length))| *length).min().filter(|_| self.unjoined() == 0)?;
        // A rank that has finalized may yet open a session, so only its exit is final.
        let all_are_blocked = waits.len() == self.processes && waits.iter().all(|(_, (wait, _))| wait.doubt.is_none());
        let waiters = waits.into_iter().map(|(id, _)| id).collect();
        Some(Stall { length, waiters, is_deadlock: all_are_blocked && self.frames_have_arrived(|_| true) })
    }

    /// Whether all that these ranks have sent each other has been received.
    pub fn frames_have_arrived(&self, among: impl Fn(RankId) -> bool) -> bool {
        let received = |rank: &ProcEntry, from: u32| {
            rank.frames.binary_search_by_key(&from, |frames| frames.peer).map_or(0, |at| rank.frames[at].received)
        };
        self.ranks.iter().filter(|(id, _)| among(**id)).all(|(&id, sender)| {
            sender.frames.iter().filter(|frames| among(RankId { rank: frames.peer, ..id })).all(|frames| {
                let receiver = self.ranks.get(&RankId { rank: frames.peer, ..id });
                // A rank that exits without finalizing never gives its last counts.
                let is_all = |count| count == frames.sent || (sender.has_exited && count > frames.sent);
                receiver.is_some_and(|rank| rank.has_exited || is_all(received(rank, id.rank)))
            })
        })
    }

    fn living(&self) -> impl Iterator<Item = (&RankId, &ProcEntry)> {
        self.ranks.iter().filter(|(_, rank)| !rank.has_exited)
    }
}

impl ProcEntry {
    pub fn set_waiting(&mut self, mut wait: Box<Wait>) {
        let heard = Instant::now();
        let earlier = self.wait().filter(|(before, _)| before.is_polling && wait.is_polling);
        let since = heard - earlier.map_or(SILENT_START, |(_, length)| length);
        self.frames = std::mem::take(&mut wait.frames);
        self.state = Activity::Waiting { wait, since, heard };
    }

    pub fn set_doubt(&mut self, doubt: Option<String>) {
        if let Activity::Waiting { wait, .. } = &mut self.state {
            wait.doubt = doubt;
        }
    }

    /// The rank's MPI program is gone, perhaps from the middle of a wait, and its script may start another.
    pub fn set_left(&mut self) {
        if !self.has_finalized() {
            self.state = Activity::Running;
        }
    }

    pub fn set_profile(&mut self, profile: Profile) {
        self.rates = Some(Rates::between(&self.profile.take().unwrap_or_default(), &profile));
        self.profile = Some(profile);
    }

    /// What the rank is waiting for, and how long it has waited.
    pub fn wait(&self) -> Option<(&Wait, Duration)> {
        let Activity::Waiting { wait, since, heard } = &self.state else { return None };
        let has_lapsed = self.has_exited || (wait.is_polling && heard.elapsed() > POLLING_LEASE);
        (!has_lapsed).then(|| (&**wait, since.elapsed()))
    }

    pub fn has_finalized(&self) -> bool {
        matches!(self.state, Activity::Finalized)
    }

    /// What the rank is doing, in a few words.
    pub fn doing(&self) -> String {
        match (self.wait(), self.has_finalized(), self.has_exited) {
            (Some((wait, _)), ..) if wait.is_polling => format!("polling with {}", wait.call),
            (Some((wait, _)), ..) => format!("waiting in {}", wait.call),
            (_, true, true) => "called MPI_Finalize and exited".into(),
            (_, true, false) => "called MPI_Finalize".into(),
            (_, false, true) => "exited without calling MPI_Finalize".into(),
            _ if matches!(self.state, Activity::Starting) => "has not called MPI_Init".into(),
            (_, false, false) => "running".into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn two_waiting(sent: u64, received: u64) -> ProcTable {
        let mut proctable = ProcTable { processes: 2, ..ProcTable::default() };
        for (rank, frames) in [(0, Frames { peer: 1, sent, received: 0 }), (1, Frames { peer: 0, sent: 0, received })] {
            let entry = proctable.ranks.entry(RankId { job: 0, rank }).or_default();
            entry.set_waiting(Wait { frames: vec![frames], ..Wait::default() }.into());
        }
        proctable
    }

    #[test]
    fn a_frame_on_its_way_leaves_hope() {
        assert!(two_waiting(5, 5).stall().unwrap().is_deadlock);
        assert!(!two_waiting(5, 4).stall().unwrap().is_deadlock);
    }

    #[test]
    fn a_rank_that_has_exited_may_have_sent_more_than_it_last_said() {
        let mut proctable = ProcTable { processes: 1, ..two_waiting(5, 7) };
        proctable.ranks.get_mut(&RankId { job: 0, rank: 0 }).unwrap().has_exited = true;
        assert!(proctable.stall().unwrap().is_deadlock);
    }

    #[test]
    fn a_process_that_has_yet_to_join_is_at_work() {
        assert!(ProcTable { processes: 3, ..two_waiting(0, 0) }.stall().is_none());
    }
}
