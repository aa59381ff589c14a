//! Seeing inside a job: why it is stuck, what it is doing now, and where its time went.

mod board;
mod diagnosis;
mod enquiries;
#[cfg(test)]
mod fuzz;
mod knot;
mod page;
mod profile;
mod report;
mod source;
mod top;
mod trace;
pub mod units;

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use anyhow::Result;
use ferry_boot::inspection::{CodeAddress, Sign};
use ferry_boot::protocol::Request;
use ferry_params::Params;

use self::board::{Board, State};
pub use self::enquiries::{Target, call};
use self::profile::ProfileFile;
pub use self::report::Report;
use self::source::Sources;
use self::trace::TraceFile;
use crate::node::{Event, RankId};

/// Changes that come this close together are reviewed as one.
const SETTLING: Duration = Duration::from_millis(20);
const BETWEEN_REVIEWS: Duration = Duration::from_millis(500);

/// The part of the launcher's head that follows what the ranks say of themselves.
pub struct Inspector {
    /// Shared with the thread that answers `ferry status` and `ferry top`.
    board: Arc<Mutex<Board>>,
    next_review: Option<Instant>,
    roll_calls: u64,
    /// The latest roll call, unless one of its ranks has stirred since.
    roll: Option<Roll>,
    ends_deadlock: bool,
    patience: Option<Duration>,
    has_reported_standstill: bool,
    has_reported_knot: bool,
    /// The stack of each rank that aborts.
    failing: HashMap<RankId, Vec<CodeAddress>>,
    sources: Sources,
    profile: Option<ProfileFile>,
    trace: Option<TraceFile>,
}

/// What the head is to do.
pub enum Finding {
    CallRoll(u64, Vec<RankId>),
    Deadlock(String),
    Notice(String),
}

/// Ranks that seem to be deadlocked, and have been asked to look again.
struct Roll {
    ranks: BTreeSet<RankId>,
    /// Whether no other rank is at work. Only then is the job ended.
    is_everyone: bool,
    unanswered: usize,
}

impl Inspector {
    /// Files are created now, so that a bad path costs no run.
    pub fn new(params: &Params) -> Result<Self> {
        Ok(Self {
            board: Arc::default(),
            next_review: None,
            roll_calls: 0,
            roll: None,
            ends_deadlock: params.end_deadlock,
            patience: (params.hang_notice > 0).then(|| Duration::from_secs(params.hang_notice.into())),
            has_reported_standstill: false,
            has_reported_knot: false,
            failing: HashMap::new(),
            sources: Sources::default(),
            profile: (!params.profile.is_empty()).then(|| ProfileFile::create(&params.profile)).transpose()?,
            trace: (!params.trace.is_empty())
                .then(|| TraceFile::create(&params.trace, params.trace_limit))
                .transpose()?,
        })
    }

    /// Those who call for a checkpoint are passed to `receptionist`.
    pub fn open_to_enquiries(&self, receptionist: impl Fn(UnixStream) -> io::Result<()> + Send + 'static) {
        enquiries::serve(self.board.clone(), receptionist);
    }

    pub fn admit(&mut self, id: RankId, host: &str) {
        self.board().admit(id, host);
        self.trace.iter_mut().for_each(|trace| trace.introduce(id, host));
        self.stirred(id);
    }

    pub fn follow(&mut self, event: &Event) {
        match *event {
            Event::Request(id, Request::Finalized) => self.set(id, State::Finalized),
            Event::Request(id, Request::Resumed) => self.set(id, State::Running),
            Event::Left(id) => {
                self.board().left(id);
                self.stirred(id);
            }
            Event::Exited(id, _) => {
                self.board().exited(id);
                self.stirred(id);
            }
            _ => {}
        }
    }

    pub fn hear(&mut self, id: RankId, sign: Sign) {
        match sign {
            Sign::Waiting(wait) => {
                self.board().waits(id, *wait);
                self.stirred(id);
            }
            Sign::Doubt(doubt) => {
                self.board().doubts(id, doubt);
                self.stirred(id);
            }
            Sign::Awake => self.set(id, State::Running),
            Sign::StillWaiting { roll_call } if roll_call == self.roll_calls => {
                self.roll.iter_mut().for_each(|roll| roll.unanswered = roll.unanswered.saturating_sub(1));
                self.next_review = self.next_review.min(Some(Instant::now() + SETTLING));
            }
            Sign::StillWaiting { .. } => {}
            Sign::Leaving(frames) => self.board().leaves(id, frames),
            Sign::Failing(stack) => drop(self.failing.insert(id, stack)),
            Sign::Profile(profile) => self.board().profiled(id, *profile),
            Sign::Trace(spans) => self.trace.iter_mut().for_each(|trace| trace.add(id, &spans)),
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.next_review
    }

    /// `processes` counts all that are running, whether they have joined or not.
    pub fn review(&mut self, processes: usize) -> Option<Finding> {
        self.board().processes = processes;
        self.next_review.take_if(|time| *time <= Instant::now())?;
        if self.board().ranks.values().all(|rank| rank.wait().is_none()) {
            return None;
        }
        self.next_review = Some(Instant::now() + BETWEEN_REVIEWS);
        let standstill = self.board().standstill();
        let has_asked_everyone = self.roll.as_ref().is_some_and(|roll| roll.is_everyone);
        if let Some(standstill) = standstill.as_ref().filter(|it| it.is_hopeless && !has_asked_everyone) {
            return Some(self.call_roll(standstill.waiters.clone(), true));
        }
        if self.roll.is_none() && !self.has_reported_knot {
            let knot = knot::find(&self.board());
            if let Some(ranks) = knot {
                return Some(self.call_roll(ranks, false));
            }
        }
        if let Some(knot) = self.roll.take_if(|roll| !roll.is_everyone && roll.unanswered == 0) {
            // The ranks that still work may finish the job, and end it themselves.
            self.has_reported_knot = true;
            return Some(Finding::Notice(
                self.deadlock(&knot) + "  The job is left running, since the others may go on.",
            ));
        }
        let report = match self.roll.as_ref().filter(|roll| roll.unanswered == 0) {
            Some(roll) if self.ends_deadlock => return Some(Finding::Deadlock(self.deadlock(roll))),
            _ if self.has_reported_standstill => return None,
            Some(roll) => self.deadlock(roll) + "  The job is left running, since end_deadlock is off.",
            None => format!(
                "ferry: every rank has been waiting for {} s and no message has moved; the job is left running\n{}",
                standstill
                    .map(|it| it.length)
                    .filter(|&length| self.patience.is_some_and(|it| length >= it))?
                    .as_secs(),
                self.describe()
            ),
        };
        self.has_reported_standstill = true;
        Some(Finding::Notice(report))
    }

    /// What each rank is doing, in indented lines.
    pub fn describe(&self) -> String {
        diagnosis::describe(&self.board())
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
        let profile = self.profile.take().map(|file| file.write(&self.board()));
        [profile, self.trace.take().map(TraceFile::finish)].into_iter().flatten().filter_map(Result::err).collect()
    }

    fn call_roll(&mut self, ranks: BTreeSet<RankId>, is_everyone: bool) -> Finding {
        self.roll_calls += 1;
        let called = Finding::CallRoll(self.roll_calls, ranks.iter().copied().collect());
        self.roll = Some(Roll { unanswered: ranks.len(), ranks, is_everyone });
        called
    }

    fn deadlock(&self, roll: &Roll) -> String {
        let finding = match roll.is_everyone {
            true => "every rank is waiting or has ended, and no message is on its way".into(),
            false => format!("{} can never go on, whatever the others do", diagnosis::name(&self.board(), &roll.ranks)),
        };
        format!("ferry: deadlock: {finding}\n{}", self.describe())
    }

    fn set(&mut self, id: RankId, state: State) {
        self.board().set(id, state);
        self.stirred(id);
    }

    fn stirred(&mut self, id: RankId) {
        self.roll.take_if(|roll| roll.is_everyone || roll.ranks.contains(&id));
        let soon = Instant::now() + SETTLING;
        self.next_review = Some(self.next_review.map_or(soon, |planned| planned.min(soon)));
    }

    fn board(&self) -> MutexGuard<'_, Board> {
        self.board.lock().unwrap()
    }
}
