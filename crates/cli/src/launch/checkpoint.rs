//! The head's part in a checkpoint: it decides when, leads the hosts through the steps, and commits what they wrote.

use std::collections::VecDeque;
use std::io;
use std::os::unix::net::UnixStream;
use std::path::{self, Path};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ferry_boot::checkpoint::Order;
use ferry_boot::wire;
use ferry_params::Params;
use rustix::process::{WaitOptions, waitpid};

use super::Head;
use super::ending::Cause;
use super::jobs::Phase;
use super::restart::State;
use crate::checkpoint::{Criu, Draft, Plan, Reply, Request, Stored};
use crate::inspect::units;
use crate::node::{Event, Mail, Postman, Report, Site, Step};

/// What `mpirun` exits with when a checkpoint has stopped the job: `EX_TEMPFAIL`, "try again later".
const STOPPED_STATUS: u8 = 75;
/// Between two lines of progress: for a user who waits for them, and in the job's own output.
const BETWEEN_LINES: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(5)];

#[derive(Default)]
pub struct Checkpoints {
    pub plan: Plan,
    /// The parameters that the job was started with, other than defaults.
    pub settings: Vec<(String, String)>,
    pub criu: String,
    due: Option<Instant>,
    /// Requests from `ferry checkpoint`.
    calls: Option<Receiver<(Request, UnixStream)>>,
    /// Requests that have yet to begin, each with its caller.
    waiting: VecDeque<(Request, Option<UnixStream>)>,
    round: Option<Round>,
    /// The caller that has stopped the job, and waits for this to close.
    mourner: Option<UnixStream>,
}

/// A checkpoint or a restart in progress.
pub struct Round {
    purpose: Purpose,
    /// Those that have ranks.
    hosts: Vec<usize>,
    steps: VecDeque<Step>,
    /// The reports that the present step lacks.
    awaited: usize,
    failure: Option<String>,
}

pub enum Purpose {
    Save(Box<Saving>),
    Restart(Stored, Box<State>),
}

pub struct Saving {
    draft: Draft,
    stop: bool,
    has_network: bool,
    caller: Option<UnixStream>,
    /// From when the ranks have stopped.
    state: Option<State>,
    ranks_saved: u32,
    bytes: u64,
    began: Instant,
    last_line: Option<Instant>,
}

impl Checkpoints {
    pub fn new(plan: Plan, settings: Vec<(String, String)>, params: &Params) -> Self {
        let due = plan.interval.map(|interval| Instant::now() + interval);
        Self { plan, settings, criu: params.criu.clone(), due, ..Self::default() }
    }

    /// Finds out now, and not hours into the job, whether its checkpoints will be refused.
    pub fn rehearse(plan: &mut Plan, params: &Params) -> Result<()> {
        plan.check()?;
        let Some(directory) = &mut plan.directory else { return Ok(()) };
        *directory = path::absolute(&directory)?;
        let wait = |pid| Ok(waitpid(Some(pid), WaitOptions::empty())?.context("a child has a status")?.1.into());
        Criu { program: &params.criu, wait: &wait }.check()?;
        // No job has this id.
        Draft::begin(directory, 0).map(drop)
    }

    /// Returns what takes a call from `ferry checkpoint`, on another thread.
    pub fn receptionist(&mut self, postman: Postman) -> impl Fn(UnixStream) -> io::Result<()> + use<> {
        let (sender, calls) = mpsc::channel();
        self.calls = Some(calls);
        move |caller| {
            wire::send(&caller, &Reply::Listening, &[])?;
            let _ = sender.send((wire::read(&mut &caller)?, caller));
            postman.post(Mail::Event(Event::Checkpoint(Report::Called)));
            Ok(())
        }
    }

    pub fn is_busy(&self) -> bool {
        self.round.is_some()
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.due.filter(|_| !self.is_busy())
    }

    /// Asks for a checkpoint, if this is the signal chosen. A second Ctrl-C ends the job without waiting for it.
    pub fn takes_signal(&mut self, signal: i32) -> bool {
        let is_stopping = matches!(&self.round, Some(Round { purpose: Purpose::Save(saving), .. }) if saving.stop);
        let is_taken = self.plan.signal == Some(signal) && !(is_stopping && signal == libc::SIGINT);
        if is_taken {
            self.ask(self.plan.stops_on_signal);
        }
        is_taken
    }

    fn ask(&mut self, stop: bool) {
        let request = self.plan.directory.clone().map(|directory| Request { directory, stop, criu: None });
        self.waiting.extend(request.map(|request| (request, None)));
    }
}

impl Head {
    /// Begins a checkpoint if one is wanted, and gives up a restart that the user has interrupted.
    pub(super) fn attend_to_checkpoints(&mut self) {
        let checkpoints = &mut self.checkpoints;
        if self.ending.has_begun() {
            checkpoints.due = None;
            if let Some(round) = checkpoints.round.take_if(|round| matches!(round.purpose, Purpose::Restart(..))) {
                self.jobs.write_off(&round.hosts);
            }
            return;
        }
        if checkpoints.deadline().is_some_and(|due| due <= Instant::now()) {
            checkpoints.ask(false);
        }
        while !self.checkpoints.is_busy()
            && let Some((request, caller)) = self.checkpoints.waiting.pop_front()
        {
            match self.require_all_inside().and_then(|()| Draft::begin(&request.directory, self.jobs.first_id())) {
                Ok(draft) => self.begin_checkpoint(draft, request, caller),
                Err(error) => self.conclude(caller, request.stop, Err(format!("{error:#}"))),
            }
        }
    }

    pub(super) fn on_checkpoint_report(&mut self, report: Report) {
        let calls = self.checkpoints.calls.iter().flat_map(Receiver::try_iter);
        self.checkpoints.waiting.extend(calls.map(|(request, caller)| (request, Some(caller))));
        let Some(mut round) = self.checkpoints.round.take() else { return };
        match (report, &mut round.purpose) {
            (Report::Done(outcome), _) => {
                round.awaited -= 1;
                round.failure = round.failure.or(outcome.err());
            }
            (Report::Progress { ranks, bytes }, Purpose::Save(saving)) => self.show_progress(saving, ranks, bytes),
            (Report::Saved(image), Purpose::Save(saving)) => {
                saving.state.iter_mut().for_each(|it| it.add(*image.clone()))
            }
            _ => {}
        }
        self.checkpoints.round = if round.awaited == 0 { self.advance(round) } else { Some(round) };
    }

    /// Each host is told its site, and then the steps.
    pub(super) fn begin_round(&mut self, purpose: Purpose, sites: Vec<(usize, Site)>, steps: Vec<Step>) {
        let hosts: Vec<_> = sites.iter().map(|&(host, _)| host).collect();
        sites.into_iter().for_each(|(host, site)| self.tree.order_step(host, Step::Prepare(site.into())));
        self.checkpoints.round =
            Some(Round { purpose, awaited: hosts.len(), hosts, steps: steps.into(), failure: None });
    }

    fn begin_checkpoint(&mut self, draft: Draft, request: Request, caller: Option<UnixStream>) {
        let hosts = self.jobs.first_hosts();
        let has_network = hosts.len() > 1 || self.directory.has_addresses();
        let criu = request.criu.unwrap_or_else(|| self.checkpoints.criu.clone());
        let site = Site { criu, images: draft.images.clone(), has_network, image: None };
        let closing = [Order::Hold, Order::Close].map(Step::Network).into_iter().filter(|_| has_network);
        let steps = closing.chain([Step::Stop, Step::Drain, Step::Save, Step::Resume]).collect();
        let (stop, began) = (request.stop, Instant::now());
        let saving =
            Saving { draft, stop, has_network, caller, state: None, ranks_saved: 0, bytes: 0, began, last_line: None };
        let sites = hosts.into_iter().map(|host| (host, site.clone())).collect();
        self.begin_round(Purpose::Save(saving.into()), sites, steps);
    }

    /// Every host has reported. Returns the round unless it is over.
    fn advance(&mut self, mut round: Round) -> Option<Round> {
        let Some(mut step) = round.steps.pop_front() else {
            self.finish(round);
            return None;
        };
        if round.failure.is_none() {
            round.failure = self.lead_up_to(&step, &mut round.purpose).err().map(|error| format!("{error:#}"));
        }
        let stays_stopped = match &round.purpose {
            Purpose::Save(saving) => saving.stop && round.steps.is_empty() && round.failure.is_none(),
            Purpose::Restart(..) => round.failure.is_some(),
        };
        if stays_stopped {
            self.finish(round);
            return None;
        }
        if round.failure.is_some() {
            (step, round.steps) = (Step::Resume, VecDeque::new());
        }
        round.hosts.iter().for_each(|&host| self.tree.order_step(host, step.clone()));
        Some(Round { awaited: round.hosts.len(), ..round })
    }

    /// What the head itself does before a step.
    fn lead_up_to(&mut self, step: &Step, purpose: &mut Purpose) -> Result<()> {
        ensure!(!self.ending.has_begun(), "the job is ending");
        match (step, purpose) {
            (Step::Network(Order::Close), _) => self.directory.forget_addresses(),
            (Step::Save, Purpose::Save(saving)) => {
                self.require_all_inside()?;
                saving.state = Some(self.state(&saving.draft.directory, saving.has_network)?);
            }
            (Step::Resume, Purpose::Save(saving)) => {
                saving.draft.commit(saving.state.as_ref().context("the ranks have been saved")?)?
            }
            (Step::Rewind, Purpose::Restart(_, state)) => self.rewind_output(state)?,
            _ => {}
        }
        Ok(())
    }

    fn finish(&mut self, round: Round) {
        match (round.purpose, round.failure) {
            (Purpose::Save(saving), Some(failure)) => {
                let failure = saving.draft.explain(failure);
                drop(saving.draft);
                self.conclude(saving.caller, saving.stop, Err(failure));
            }
            (Purpose::Save(saving), None) => {
                let (place, seconds) = (saving.draft.directory.display(), saving.began.elapsed().as_secs_f64());
                let (ranks, bytes) = (saving.ranks_saved, units::bytes(saving.bytes as f64));
                let plural = if ranks == 1 { "" } else { "s" };
                let summary = format!("saved {ranks} rank{plural} in {place}: {bytes} in {seconds:.1} s");
                if saving.stop {
                    self.stop_for(&saving.draft.directory);
                    self.checkpoints.mourner = saving.caller.as_ref().and_then(|caller| caller.try_clone().ok());
                }
                drop(saving.draft);
                self.conclude(saving.caller, false, Ok(summary));
            }
            (Purpose::Restart(..), Some(failure)) => {
                self.fail(1, format!("cannot restart: {failure}"));
                self.jobs.write_off(&round.hosts);
            }
            (Purpose::Restart(_lock, state), None) => {
                self.go_on_from(&state, &round.hosts);
                self.checkpoints.due = self.checkpoints.plan.interval.map(|interval| Instant::now() + interval);
            }
        }
    }

    fn conclude(&mut self, caller: Option<UnixStream>, was_to_stop: bool, outcome: Result<String, String>) {
        let outcome = outcome.map_err(|failure| format!("no checkpoint was taken: {failure}"));
        if let Some(caller) = caller {
            return drop(wire::send(&caller, &Reply::Outcome(outcome), &[]));
        }
        let (Ok(text) | Err(text)) = outcome;
        self.output.say(&format!("ferry: {text}"));
        let Plan { interval, signal, .. } = self.checkpoints.plan;
        self.checkpoints.due = interval.map(|interval| Instant::now() + interval);
        if let Some(signal) = signal.filter(|signal| was_to_stop && crate::node::INTERRUPTIONS.contains(signal)) {
            self.ending.interrupt(signal);
        }
    }

    /// The ranks get no signal that they could act on, since whatever they did would be done again.
    fn stop_for(&mut self, checkpoint: &Path) {
        let place = shlex::try_quote(&checkpoint.to_string_lossy()).unwrap_or_default().into_owned();
        let message = format!("ferry: stopped the job at a checkpoint; `ferry restart {place}` continues it");
        self.ending.fail(Cause::Other, STOPPED_STATUS, message);
        self.ending.kill();
    }

    fn show_progress(&mut self, saving: &mut Saving, ranks: u32, bytes: u64) {
        (saving.ranks_saved, saving.bytes) = (saving.ranks_saved + ranks, saving.bytes + bytes);
        let (done, all, bytes) = (saving.ranks_saved, self.jobs.running(), units::bytes(saving.bytes as f64));
        let line = format!("saving: {done} of {all} ranks, {bytes}");
        match &saving.caller {
            Some(caller) if saving.last_line.is_none_or(|last| last.elapsed() >= BETWEEN_LINES[0]) => {
                let _ = wire::send(caller, &Reply::Progress(line), &[]);
            }
            None if saving.last_line.unwrap_or(saving.began).elapsed() >= BETWEEN_LINES[1] => {
                self.output.say(&format!("ferry: {line}"));
            }
            _ => return,
        }
        saving.last_line = Some(Instant::now());
    }

    fn require_all_inside(&self) -> Result<()> {
        for id in self.jobs.ids() {
            let rank = &self.jobs[id];
            ensure!(id.job == 0, "the job has spawned another, and only a single job can be saved");
            ensure!(rank.phase != Phase::Started, "{} has yet to call MPI_Init", self.describe(id));
            ensure!(rank.phase == Phase::Joined && rank.running, "{} has finalized or ended", self.describe(id));
        }
        Ok(())
    }
}
