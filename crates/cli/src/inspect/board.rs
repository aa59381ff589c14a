//! The latest that each rank has said of itself.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use ferry_boot::inspection::{Frames, Profile, Wait};

use super::top::Rates;
use crate::node::RankId;

/// A rank speaks only after it has waited about this long.
const SILENT_START: Duration = Duration::from_millis(500);
/// A rank that polls says so every second. If it misses one turn, something has moved.
const POLLING_LEASE: Duration = Duration::from_millis(1900);

#[derive(Clone, Default)]
pub struct Board {
    /// Those that have joined.
    pub ranks: BTreeMap<RankId, Rank>,
    /// All that are running, joined or not.
    pub processes: usize,
}

#[derive(Clone)]
pub struct Rank {
    pub host: String,
    state: State,
    pub has_exited: bool,
    frames: Vec<Frames>,
    pub profile: Option<Profile>,
    pub rates: Option<Rates>,
}

#[derive(Clone)]
pub enum State {
    Running,
    Waiting { wait: Box<Wait>, since: Instant, heard: Instant },
    Finalized,
}

/// No rank is at work in MPI's sight.
pub struct Standstill {
    pub length: Duration,
    pub waiters: BTreeSet<RankId>,
    /// Whether nothing could end it, provided that what the ranks have said still holds.
    pub is_hopeless: bool,
}

impl Board {
    pub fn admit(&mut self, id: RankId, host: &str) {
        let (host, state) = (host.into(), State::Running);
        self.ranks.insert(id, Rank { host, state, has_exited: false, frames: Vec::new(), profile: None, rates: None });
    }

    pub fn set(&mut self, id: RankId, state: State) {
        self.change(id, |rank| rank.state = state);
    }

    pub fn waits(&mut self, id: RankId, mut wait: Wait) {
        self.change(id, |rank| {
            let heard = Instant::now();
            let earlier = rank.wait().filter(|(before, _)| before.is_polling && wait.is_polling);
            let since = heard - earlier.map_or(SILENT_START, |(_, length)| length);
            rank.frames = std::mem::take(&mut wait.frames);
            rank.state = State::Waiting { wait: wait.into(), since, heard };
        });
    }

    pub fn doubts(&mut self, id: RankId, doubt: Option<String>) {
        if let Some(Rank { state: State::Waiting { wait, .. }, .. }) = self.ranks.get_mut(&id) {
            wait.doubt = doubt;
        }
    }

    /// The rank's MPI program is gone, perhaps from the middle of a wait, and its script may start another.
    pub fn left(&mut self, id: RankId) {
        if self.ranks.get(&id).is_some_and(|rank| !rank.has_finalized()) {
            self.set(id, State::Running);
        }
    }

    pub fn leaves(&mut self, id: RankId, frames: Vec<Frames>) {
        self.change(id, |rank| rank.frames = frames);
    }

    pub fn exited(&mut self, id: RankId) {
        self.change(id, |rank| rank.has_exited = true);
    }

    pub fn profiled(&mut self, id: RankId, profile: Profile) {
        self.change(id, |rank| {
            rank.rates = Some(Rates::between(&rank.profile.take().unwrap_or_default(), &profile));
            rank.profile = Some(profile);
        });
    }

    /// The running processes that have not called `MPI_Init`.
    pub fn outsiders(&self) -> usize {
        self.processes.saturating_sub(self.living().count())
    }

    pub fn standstill(&self) -> Option<Standstill> {
        let active = self.living().filter(|(_, rank)| !rank.has_finalized());
        let waits: Vec<_> = active.map(|(&id, rank)| Some((id, rank.wait()?))).collect::<Option<_>>()?;
        let length = waits.iter().map(|(_, (_, length))| *length).min().filter(|_| self.outsiders() == 0)?;
        // A rank that has finalized may yet open a session, so only its exit is final.
        let all_are_helpless = waits.len() == self.processes && waits.iter().all(|(_, (wait, _))| wait.doubt.is_none());
        let waiters = waits.into_iter().map(|(id, _)| id).collect();
        Some(Standstill { length, waiters, is_hopeless: all_are_helpless && self.frames_have_arrived(|_| true) })
    }

    /// Whether all that these ranks have sent each other has been received.
    pub fn frames_have_arrived(&self, among: impl Fn(RankId) -> bool) -> bool {
        let received = |rank: &Rank, from: u32| {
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

    fn living(&self) -> impl Iterator<Item = (&RankId, &Rank)> {
        self.ranks.iter().filter(|(_, rank)| !rank.has_exited)
    }

    fn change(&mut self, id: RankId, change: impl FnOnce(&mut Rank)) {
        self.ranks.get_mut(&id).map(change);
    }
}

impl Rank {
    /// What it waits for, and for how long it has.
    pub fn wait(&self) -> Option<(&Wait, Duration)> {
        let State::Waiting { wait, since, heard } = &self.state else { return None };
        let has_lapsed = self.has_exited || (wait.is_polling && heard.elapsed() > POLLING_LEASE);
        (!has_lapsed).then(|| (&**wait, since.elapsed()))
    }

    pub fn has_finalized(&self) -> bool {
        matches!(self.state, State::Finalized)
    }

    /// In a few words.
    pub fn doing(&self) -> String {
        match (self.wait(), self.has_finalized(), self.has_exited) {
            (Some((wait, _)), ..) => {
                format!("{} {}", if wait.is_polling { "polling with" } else { "waiting in" }, wait.call)
            }
            (_, true, true) => "called MPI_Finalize and exited".into(),
            (_, true, false) => "called MPI_Finalize".into(),
            (_, false, true) => "exited without calling MPI_Finalize".into(),
            (_, false, false) => "running".into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn two_waiting(sent: u64, received: u64) -> Board {
        let mut board = Board { processes: 2, ..Board::default() };
        for (rank, frames) in [(0, Frames { peer: 1, sent, received: 0 }), (1, Frames { peer: 0, sent: 0, received })] {
            board.admit(RankId { job: 0, rank }, "host");
            board.waits(RankId { job: 0, rank }, Wait { frames: vec![frames], ..Wait::default() });
        }
        board
    }

    #[test]
    fn a_frame_on_its_way_leaves_hope() {
        assert!(two_waiting(5, 5).standstill().unwrap().is_hopeless);
        assert!(!two_waiting(5, 4).standstill().unwrap().is_hopeless);
    }

    #[test]
    fn a_rank_that_has_exited_may_have_sent_more_than_it_last_said() {
        let mut board = Board { processes: 1, ..two_waiting(5, 7) };
        board.exited(RankId { job: 0, rank: 0 });
        assert!(board.standstill().unwrap().is_hopeless);
    }

    #[test]
    fn a_process_that_has_yet_to_join_is_at_work() {
        assert!(Board { processes: 3, ..two_waiting(0, 0) }.standstill().is_none());
    }
}
