//! Seeing inside a job: why it is stuck, what it is doing now, and where its time went.

mod control;
mod deadlock_set;
mod diagnosis;
mod findings;
mod leeway;
mod proctable;
mod profile;
mod top;
mod trace;
pub mod units;

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ferry_boot::inspection::{RankReport, Relent};
use ferry_boot::protocol::RankRequest;
use ferry_params::{DebuggerWait, Params};
use ferry_system::locked;

pub use self::control::{JobQuery, Requests, call, serve};
pub use self::diagnosis::Report;
use self::findings::Findings;
pub use self::proctable::ProcTable;
use self::proctable::{Activity, ProcEntry, Stall};
use self::profile::Recorder;
pub use self::profile::write_report;
use self::trace::TraceFile;
use crate::node::{NodeEvent, RankId};
use crate::stacks::text;

/// Changes that come this close together are reviewed as one.
const SETTLING: Duration = Duration::from_millis(20);
const BETWEEN_REVIEWS: Duration = Duration::from_millis(500);
const UNCERTAIN_HOLD: Duration = Duration::from_secs(2);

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
    /// For each rank that has crashed or aborts, the lines that say where.
    last_words: HashMap<RankId, Vec<String>>,
    pub findings: Findings,
    profile: Option<Recorder>,
    trace: Option<TraceFile>,
}

/// What the head is to do.
pub enum Action {
    Recheck(u64, Vec<RankId>),
    Relent(Vec<(RankId, Relent)>),
    Deadlock(Report),
    Notice(Report),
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
        let profile = (!params.profile.is_empty()).then(|| Recorder::create(&params.profile)).transpose()?;
        let file = |path| fs::metadata(path).ok().filter(|it| it.is_file()).map(|it| (it.dev(), it.ino()));
        let is_shared = file(&params.profile).is_some_and(|profile| Some(profile) == file(&params.trace));
        ensure!(!is_shared, "the profile and the trace cannot both go to {}", params.trace);
        let trace = || TraceFile::create(&params.trace, params.trace_limit);
        Ok(Self {
            ends_deadlock: params.end_deadlock && params.wait_for_debugger != DebuggerWait::Error,
            timeout: (params.hang_notice > 0).then(|| Duration::from_secs(params.hang_notice.into())),
            profile,
            trace: (!params.trace.is_empty()).then(trace).transpose()?,
            ..Self::default()
        })
    }

    pub fn admit(&mut self, id: RankId, host: &str) {
        self.proctable().ranks.insert(id, ProcEntry { host: host.into(), ..ProcEntry::default() });
        self.update(id, |_| {});
        self.last_words.remove(&id);
        self.profile.iter_mut().for_each(|profile| profile.admit(id));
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
            RankReport::Failing(_, stack) => drop(self.last_words.insert(id, Vec::from_iter(text::summary(&stack)))),
            RankReport::Crashed(cause, stack) => {
                drop(self.last_words.insert(id, [vec![cause], text::lines(&stack)].concat()))
            }
            RankReport::Python(..) | RankReport::Finding(_) => {}
            RankReport::Profile(profile) => self.record(id, |rank| rank.set_profile(*profile)),
            RankReport::Site(call, stack) => self.profile.as_mut().map_or((), |it| it.add_site(id, call, &stack)),
            RankReport::Timeline(timeline) => self.profile.as_mut().map_or((), |it| it.add_timeline(id, timeline)),
            RankReport::Trace(spans) => self.trace.iter_mut().for_each(|trace| trace.add(id, &spans)),
        }
    }

    /// `processes` counts all that are running, whether they have joined or not.
    pub fn review(&mut self, processes: usize) -> Option<Action> {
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
        if let Some(ranks) = self.ranks_to_relent(stall.as_ref()).filter(|ranks| !ranks.is_empty()) {
            self.recheck = None;
            return Some(Action::Relent(ranks));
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
            let footer = "  The job is left running, since the others may go on.";
            return Some(Action::Notice(Report { footer, ..self.deadlock(&deadlock_set) }));
        }
        let report = match self.recheck.as_ref().filter(|recheck| recheck.unanswered == 0) {
            Some(recheck) if self.ends_deadlock => return Some(Action::Deadlock(self.deadlock(recheck))),
            _ if self.has_reported_stall => return None,
            Some(recheck) => Report { footer: "  The job is left running, for a debugger.", ..self.deadlock(recheck) },
            None => {
                let timeout = self.timeout?;
                let seconds = stall.filter(|stall| stall.length >= timeout)?.length.as_secs();
                let finding = format!("every rank has been waiting for {seconds} s and no message has moved");
                Report::new(format!("ferry: {finding}; the job is left running"))
            }
        };
        self.has_reported_stall = true;
        Some(Action::Notice(report))
    }

    /// Adds to a message about a rank's end where it has crashed or aborted, if it has.
    pub fn with_last_words(&self, id: RankId, message: &str) -> String {
        let lines = self.last_words.get(&id).filter(|_| !message.is_empty()).into_iter().flatten();
        lines.fold(message.trim_end().into(), |text, line| format!("{text}\n  {line}"))
    }

    /// Writes the files, and returns what went wrong with each.
    pub fn finish(&mut self) -> Vec<anyhow::Error> {
        let profile = self.profile.take().map(|file| file.write(&self.proctable()));
        [profile, self.trace.take().map(TraceFile::finish)].into_iter().flatten().filter_map(Result::err).collect()
    }

    /// `--check` must hold up no job for good, even where it is not certain that the job is deadlocked.
    fn ranks_to_relent(&self, stall: Option<&Stall>) -> Option<Vec<(RankId, Relent)>> {
        match self.recheck.as_ref().filter(|recheck| recheck.unanswered == 0) {
            Some(recheck) => Some(leeway::ranks_to_relent(&self.proctable(), &recheck.ranks)),
            None => stall
                .filter(|it| !it.is_deadlock && it.length >= UNCERTAIN_HOLD)
                .map(|it| leeway::without_blame(&self.proctable(), &it.waiters)),
        }
    }

    fn start_recheck(&mut self, ranks: BTreeSet<RankId>, is_everyone: bool) -> Action {
        self.rechecks += 1;
        let called = Action::Recheck(self.rechecks, ranks.iter().copied().collect());
        self.recheck = Some(Recheck { unanswered: ranks.len(), ranks, is_everyone });
        called
    }

    fn deadlock(&self, recheck: &Recheck) -> Report {
        let who = || diagnosis::name(&self.proctable(), &recheck.ranks);
        let finding = match recheck.is_everyone {
            true => "every rank is waiting or has ended, and no message is on its way".into(),
            false => format!("{} can never go on, whatever the others do", who()),
        };
        Report::new(format!("ferry: deadlock: {finding}"))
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
