//! Seeing inside a job: why it is stuck, what it is doing now, and where its time went.

mod control;
mod deadlock_set;
mod diagnosis;
#[cfg(test)]
mod fuzz;
mod page;
mod proctable;
mod profile;
mod report;
mod source;
mod top;
mod trace;
pub mod units;

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use anyhow::Result;
use ferry_boot::inspection::{CodeAddress, RankReport};
use ferry_boot::protocol::RankRequest;
use ferry_params::Params;
use ferry_system::locked;

pub use self::control::{JobQuery, call, serve};
use self::proctable::{Activity, ProcEntry, ProcTable};
use self::profile::ProfileFile;
pub use self::report::write_report;
use self::source::Sources;
use self::trace::TraceFile;
use crate::node::{NodeEvent, RankId};

/// Changes that come this close together are reviewed as one.
const SETTLING: Duration = Duration::from_millis(20);
const BETWEEN_REVIEWS: Duration = Duration::from_millis(500);

/// The part of the launcher's head that follows the ranks' reports.
#[derive(Default)]
pub struct Inspector {
    /// Shared with the thread that answers `ferry status` and `ferry top`.
    pub proctable: Arc<Mutex<ProcTable>>,
    pub next_review: Option<Instant>,
    rechecks: u64,
    /// The latest recheck, unless one of its ranks has reported a change since.
    recheck: Option<Recheck>,
    ends_deadlock: bool,
    timeout: Option<Duration>,
    has_reported_stall: bool,
    has_reported_deadlock_set: bool,
    /// The stack of each rank that aborts.
    failing: HashMap<RankId, Vec<CodeAddress>>,
    sources: Sources,
    profile: Option<ProfileFile>,
    trace: Option<TraceFile>,
}

/// What the head is to do.
pub enum Finding {
    Recheck(u64, Vec<RankId>),
    Deadlock(String),
    Notice(String),
}

/// Ranks that seem to be deadlocked, and have been asked to confirm that they are still waiting.
struct Recheck {
    ranks: BTreeSet<RankId>,
    /// Whether no other rank is at work. Only then is the job ended.
    is_everyone: bool,
    unanswered: usize,
}

impl Inspector {
    /// Files are created now, so that a bad path costs no run.
    pub fn new(params: &Params) -> Result<Self> {
        let trace = || TraceFile::create(&params.trace, params.trace_limit);
        Ok(Self {
            ends_deadlock: params.end_deadlock,
            timeout: (params.hang_notice > 0).then(|| Duration::from_secs(params.hang_notice.into())),
            profile: (!params.profile.is_empty()).then(|| ProfileFile::create(&params.profile)).transpose()?,
            trace: (!params.trace.is_empty()).then(trace).transpose()?,
            ..Self::default()
        })
    }

    pub fn admit(&mut self, id: RankId, host: &str) {
        self.proctable().ranks.insert(id, ProcEntry { host: host.into(), ..ProcEntry::default() });
        self.update(id, |_| {});
        self.trace.iter_mut().for_each(|trace| trace.introduce(id, host));
    }

    pub fn follow(&mut self, event: &NodeEvent) {
        match *event {
            NodeEvent::Request(id, RankRequest::Finalized) => self.update(id, |rank| rank.state = Activity::Finalized),
            NodeEvent::Request(id, RankRequest::Resumed) => self.update(id, |rank| rank.state = Activity::Running),
            NodeEvent::Left(id) => self.update(id, ProcEntry::set_left),
            NodeEvent::Exited(id, _) => self.update(id, |rank| rank.has_exited = true),
            _ => {}
        }
    }

    pub fn hear(&mut self, id: RankId, report: RankReport) {
        match report {
            RankReport::Waiting(wait) => self.update(id, |rank| rank.set_waiting(wait)),
            RankReport::Doubt(doubt) => self.update(id, |rank| rank.set_doubt(doubt)),
            RankReport::Awake => self.update(id, |rank| rank.state = Activity::Running),
            RankReport::StillWaiting { recheck } if recheck == self.rechecks => {
                self.recheck.iter_mut().for_each(|recheck| recheck.unanswered = recheck.unanswered.saturating_sub(1));
                self.next_review = self.next_review.min(Some(Instant::now() + SETTLING));
            }
            RankReport::StillWaiting { .. } => {}
            RankReport::Leaving(frames) => self.record(id, |rank| rank.frames = frames),
            RankReport::Failing(stack) => drop(self.failing.insert(id, stack)),
            RankReport::Profile(profile) => self.record(id, |rank| rank.set_profile(*profile)),
            RankReport::Trace(spans) => self.trace.iter_mut().for_each(|trace| trace.add(id, &spans)),
        }
    }

    /// `processes` counts all that are running, whether they have joined or not.
    pub fn review(&mut self, processes: usize) -> Option<Finding> {
        self.proctable().processes = processes;
        self.next_review.take_if(|time| *time <= Instant::now())?;
        if self.proctable().ranks.values().all(|rank| rank.wait().is_none()) {
            return None;
        }
        self.next_review = Some(Instant::now() + BETWEEN_REVIEWS);
        let stall = self.proctable().stall();
        let has_asked_everyone = self.recheck.as_ref().is_some_and(|recheck| recheck.is_everyone);
        if let Some(stall) = stall.as_ref().filter(|it| it.is_deadlock && !has_asked_everyone) {
            return Some(self.start_recheck(stall.waiters.clone(), true));
        }
        if self.recheck.is_none() && !self.has_reported_deadlock_set {
            let deadlock_set = deadlock_set::find(&self.proctable());
            if let Some(ranks) = deadlock_set {
                return Some(self.start_recheck(ranks, false));
            }
        }
        if let Some(deadlock_set) = self.recheck.take_if(|recheck| !recheck.is_everyone && recheck.unanswered == 0) {
            // The ranks that still work may finish the job, and end it themselves.
            self.has_reported_deadlock_set = true;
            let report = self.deadlock(&deadlock_set) + "  The job is left running, since the others may go on.";
            return Some(Finding::Notice(report));
        }
        let report = match self.recheck.as_ref().filter(|recheck| recheck.unanswered == 0) {
            Some(recheck) if self.ends_deadlock => return Some(Finding::Deadlock(self.deadlock(recheck))),
            _ if self.has_reported_stall => return None,
            Some(recheck) => self.deadlock(recheck) + "  The job is left running, since end_deadlock is off.",
            None => {
                let timeout = self.timeout?;
                let seconds = stall.filter(|stall| stall.length >= timeout)?.length.as_secs();
                let finding = format!("every rank has been waiting for {seconds} s and no message has moved");
                format!("ferry: {finding}; the job is left running\n{}", self.describe())
            }
        };
        self.has_reported_stall = true;
        Some(Finding::Notice(report))
    }

    /// What each rank is doing, in indented lines.
    pub fn describe(&self) -> String {
        diagnosis::describe(&self.proctable())
    }

    /// Adds to a rank's message the source line at which it aborts.
    pub fn locate_abort(&mut self, id: RankId, message: String) -> String {
        let stack = self.failing.remove(&id).filter(|_| !message.is_empty());
        match stack.and_then(|stack| self.sources.describe(&stack)) {
            Some(place) => format!("{}\n  {}", message.trim_end(), units::printable(&place)),
            None => message,
        }
    }

    /// Writes the files, and returns what went wrong with each.
    pub fn finish(&mut self) -> Vec<anyhow::Error> {
        let profile = self.profile.take().map(|file| file.write(&self.proctable()));
        [profile, self.trace.take().map(TraceFile::finish)].into_iter().flatten().filter_map(Result::err).collect()
    }

    fn start_recheck(&mut self, ranks: BTreeSet<RankId>, is_everyone: bool) -> Finding {
        self.rechecks += 1;
        let called = Finding::Recheck(self.rechecks, ranks.iter().copied().collect());
        self.recheck = Some(Recheck { unanswered: ranks.len(), ranks, is_everyone });
        called
    }

    fn deadlock(&self, recheck: &Recheck) -> String {
        let who = || diagnosis::name(&self.proctable(), &recheck.ranks);
        let finding = match recheck.is_everyone {
            true => "every rank is waiting or has ended, and no message is on its way".into(),
            false => format!("{} can never go on, whatever the others do", who()),
        };
        format!("ferry: deadlock: {finding}\n{}", self.describe())
    }

    /// Records a change in what a rank is doing. That voids a recheck that it is part of, and calls for a review.
    fn update(&mut self, id: RankId, change: impl FnOnce(&mut ProcEntry)) {
        self.record(id, change);
        self.recheck.take_if(|recheck| recheck.is_everyone || recheck.ranks.contains(&id));
        let soon = Instant::now() + SETTLING;
        self.next_review = Some(self.next_review.map_or(soon, |planned| planned.min(soon)));
    }

    fn record(&self, id: RankId, change: impl FnOnce(&mut ProcEntry)) {
        self.proctable().ranks.get_mut(&id).map(change);
    }

    pub fn proctable(&self) -> MutexGuard<'_, ProcTable> {
        locked(&self.proctable)
    }
}
