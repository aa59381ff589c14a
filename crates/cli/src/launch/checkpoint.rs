//! The head's part in a checkpoint: it decides when, leads the hosts through the steps, and commits what they wrote.

use std::collections::VecDeque;
use std::io;
use std::os::unix::net::UnixStream;
use std::path::{self, Path};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ferry_boot::checkpoint::NetworkCommand;
use ferry_boot::wire;
use ferry_params::Params;

use super::Head;
use super::ending::Cause;
use super::jobs::Phase;
use super::restart::SavedJob;
use crate::checkpoint::{CheckpointDraft, CheckpointPlan, CheckpointReply, CheckpointRequest, Criu, StoredCheckpoint};
use crate::inspect::units;
use crate::node::{CheckpointStep, Mail, MailSender, NodeEvent, StepReport, StepSetup};
use crate::process::INTERRUPTIONS;

/// What `mpirun` exits with when a checkpoint has stopped the job: `EX_TEMPFAIL`, "try again later".
const STOPPED_STATUS: u8 = 75;
/// Between two lines of progress: for a user who waits for them, and in the job's own output.
const BETWEEN_LINES: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(5)];

#[derive(Default)]
pub struct Checkpoints {
    pub plan: CheckpointPlan,
    due: Option<Instant>,
    /// Requests from `ferry checkpoint`.
    calls: Option<Receiver<(CheckpointRequest, UnixStream)>>,
    /// Requests that have yet to begin, each with its caller.
    waiting: VecDeque<(CheckpointRequest, Option<UnixStream>)>,
    round: Option<StepSequence>,
    /// The caller that has stopped the job, and learns that it has ended when this socket closes.
    stop_caller: Option<UnixStream>,
}

/// A checkpoint or a restart in progress.
pub struct StepSequence {
    purpose: Purpose,
    /// The hosts that have ranks.
    hosts: Vec<usize>,
    steps: VecDeque<CheckpointStep>,
    /// How many hosts have yet to finish the present step.
    awaited: usize,
    failure: Option<String>,
}

pub enum Purpose {
    Save(Saving),
    Restart(StoredCheckpoint, Box<SavedJob>),
}

pub struct Saving {
    draft: CheckpointDraft,
    stop: bool,
    has_network: bool,
    caller: Option<UnixStream>,
    /// Set once the ranks have stopped.
    state: Option<Box<SavedJob>>,
    ranks_saved: u32,
    bytes: u64,
    began: Instant,
    last_line: Option<Instant>,
}

impl Checkpoints {
    pub fn new(plan: CheckpointPlan) -> Self {
        Self { due: plan.next_due(), plan, ..Self::default() }
    }

    /// Finds out now, and not hours into the job, whether its checkpoints will be refused.
    pub fn preflight(plan: &mut CheckpointPlan, params: &Params) -> Result<()> {
        plan.check()?;
        let Some(directory) = &mut plan.directory else { return Ok(()) };
        *directory = path::absolute(&directory)?;
        Criu::check_now(&params.criu)?;
        // No job has the id 0, so a directory that holds any checkpoint is refused.
        CheckpointDraft::begin(directory, 0).map(drop)
    }

    /// Returns what takes a call from `ferry checkpoint`, on another thread.
    pub fn on_checkpoint(&mut self, sender: MailSender) -> impl Fn(UnixStream) -> io::Result<()> + use<> {
        let (queue, calls) = mpsc::channel();
        self.calls = Some(calls);
        move |caller| {
            wire::send(&caller, &CheckpointReply::Listening, &[])?;
            let _ = queue.send((wire::read(&mut &caller)?, caller));
            sender.post(Mail::Event(NodeEvent::Checkpoint(StepReport::Called)));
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
        let is_stopping =
            matches!(&self.round, Some(StepSequence { purpose: Purpose::Save(saving), .. }) if saving.stop);
        let is_taken = self.plan.signal == Some(signal) && !(is_stopping && signal == libc::SIGINT);
        if is_taken {
            self.ask(self.plan.stops_on_signal);
        }
        is_taken
    }

    fn ask(&mut self, stop: bool) {
        let request = self.plan.directory.clone().map(|directory| CheckpointRequest { directory, stop, criu: None });
        self.waiting.extend(request.map(|request| (request, None)));
    }
}

impl Head {
    /// Begins a checkpoint if one is wanted, and gives up a restart that the user has interrupted.
    pub(super) fn drive_checkpoints(&mut self) {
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
            let is_possible = self.require_all_inside();
            match is_possible.and_then(|()| CheckpointDraft::begin(&request.directory, self.jobs.first_id())) {
                Ok(draft) => self.begin_checkpoint(draft, request, caller),
                Err(error) => self.conclude(caller, request.stop, Err(format!("{error:#}"))),
            }
        }
    }

    pub(super) fn on_checkpoint_report(&mut self, report: StepReport) {
        let calls = self.checkpoints.calls.iter().flat_map(Receiver::try_iter);
        self.checkpoints.waiting.extend(calls.map(|(request, caller)| (request, Some(caller))));
        let Some(mut round) = self.checkpoints.round.take() else { return };
        match (report, &mut round.purpose) {
            (StepReport::Done(outcome), _) => {
                round.awaited -= 1;
                round.failure = round.failure.or(outcome.err());
            }
            (StepReport::Progress { ranks, bytes }, Purpose::Save(saving)) => self.show_progress(saving, ranks, bytes),
            (StepReport::Saved(image), Purpose::Save(Saving { state: Some(state), .. })) => state.add(*image),
            _ => {}
        }
        self.checkpoints.round = if round.awaited == 0 { self.advance(round) } else { Some(round) };
    }

    /// Each host is first sent its setup, and then the steps one by one.
    pub(super) fn begin_round(&mut self, purpose: Purpose, setups: Vec<(usize, StepSetup)>) {
        use CheckpointStep::*;
        use NetworkCommand::{Close, Hold};
        let steps = match &purpose {
            Purpose::Save(it) if it.has_network => [Network(Hold), Network(Close), Stop, Drain, Save, Resume].into(),
            Purpose::Save(_) => [Stop, Drain, Save, Resume].into(),
            Purpose::Restart(..) => [Rewind, Restore, Resume].into(),
        };
        let hosts: Vec<_> = setups.iter().map(|&(host, _)| host).collect();
        setups.into_iter().for_each(|(host, setup)| self.tree.send_step(host, Prepare(setup.into())));
        self.checkpoints.round = Some(StepSequence { purpose, awaited: hosts.len(), hosts, steps, failure: None });
    }

    fn begin_checkpoint(&mut self, draft: CheckpointDraft, request: CheckpointRequest, caller: Option<UnixStream>) {
        let hosts = self.jobs.first_hosts();
        let has_network = hosts.len() > 1 || self.kvs.has_addresses();
        let criu = request.criu.unwrap_or_else(|| self.tree.params.criu.clone());
        let setup = StepSetup { criu, images: draft.images.clone(), has_network, ..StepSetup::default() };
        let (stop, began) = (request.stop, Instant::now());
        let saving =
            Saving { draft, stop, has_network, caller, state: None, ranks_saved: 0, bytes: 0, began, last_line: None };
        let setups = hosts.into_iter().map(|host| (host, setup.clone())).collect();
        self.begin_round(Purpose::Save(saving), setups);
    }

    /// Every host has reported. Returns the round unless it is over.
    fn advance(&mut self, mut round: StepSequence) -> Option<StepSequence> {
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
            (step, round.steps) = (CheckpointStep::Resume, VecDeque::new());
        }
        round.hosts.iter().for_each(|&host| self.tree.send_step(host, step.clone()));
        Some(StepSequence { awaited: round.hosts.len(), ..round })
    }

    /// What the head itself does before a step.
    fn lead_up_to(&mut self, step: &CheckpointStep, purpose: &mut Purpose) -> Result<()> {
        ensure!(!self.ending.has_begun(), "the job is ending");
        match (step, purpose) {
            (CheckpointStep::Network(NetworkCommand::Close), _) => self.kvs.forget_addresses(),
            (CheckpointStep::Save, Purpose::Save(saving)) => {
                self.require_all_inside()?;
                saving.state = Some(self.state(&saving.draft.directory, saving.has_network)?.into());
            }
            (CheckpointStep::Resume, Purpose::Save(saving)) => {
                saving.draft.commit(saving.state.as_ref().context("the ranks have been saved")?)?
            }
            (CheckpointStep::Rewind, Purpose::Restart(_, state)) => self.rewind_output(state)?,
            _ => {}
        }
        Ok(())
    }

    fn finish(&mut self, round: StepSequence) {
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
                    self.checkpoints.stop_caller = saving.caller.as_ref().and_then(|caller| caller.try_clone().ok());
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
                self.checkpoints.due = self.checkpoints.plan.next_due();
            }
        }
    }

    fn conclude(&mut self, caller: Option<UnixStream>, was_to_stop: bool, outcome: Result<String, String>) {
        let outcome = outcome.map_err(|failure| format!("no checkpoint was taken: {failure}"));
        if let Some(caller) = caller {
            return drop(wire::send(&caller, &CheckpointReply::Outcome(outcome), &[]));
        }
        let (Ok(text) | Err(text)) = outcome;
        self.output.say(&format!("ferry: {text}"));
        self.checkpoints.due = self.checkpoints.plan.next_due();
        let signal = self.checkpoints.plan.signal;
        if let Some(signal) = signal.filter(|signal| was_to_stop && INTERRUPTIONS.contains(signal)) {
            self.ending.interrupt(signal);
        }
    }

    /// Ends the job with `SIGKILL`: whatever a rank did on a gentler signal would be done again after the restart.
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
                let _ = wire::send(caller, &CheckpointReply::Progress(line), &[]);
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
            ensure!(!self.has_guests(), "the ranks run on an MPI of their own");
            ensure!(rank.phase == Phase::Joined && rank.running, "{} has finalized or ended", self.describe(id));
        }
        Ok(())
    }
}
