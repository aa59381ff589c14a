//! The head of a launch, which PRRTE calls the HNP: it hears from every node, keeps the account of every rank,
//! and decides how the job ends.

mod checkpoint;
mod debuggers;
mod ending;
mod events;
mod exits;
mod fault_tolerance;
mod gdb;
mod guests;
mod input;
mod jobs;
mod kvs;
mod output;
mod reports;
mod restart;
mod tree;

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::process::ExitCode;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use ferry_boot::protocol::{self, RankRequest, Reply};
use ferry_boot::wire;
use ferry_params::Params;
use ferry_system::topology::Hardware;

use self::checkpoint::Checkpoints;
use self::debuggers::Debuggers;
use self::ending::{Cause, Ending};
use self::fault_tolerance::FaultState;
use self::gdb::Console;
use self::input::Forwarder;
use self::jobs::Jobs;
use self::kvs::KeyValueStore;
use self::output::Output;
use self::reports::{Reports, Sequel};
pub use self::restart::restart;
use self::tree::Tree;
use crate::checkpoint::mark_finished;
use crate::inspect::{self, Action, Inspector, Report};
use crate::mpirun::{self, Options};
use crate::node::{Mail, NodeEvent, RankCommand, RankId};

/// The exit status after `--timeout`, as in Open MPI.
const TIMEOUT_STATUS: u8 = libc::ETIMEDOUT as u8;

/// `mpirun`.
pub fn main(arguments: Vec<OsString>) -> Result<ExitCode> {
    let arguments = debuggers::implied_flags().iter().map(Into::into).chain(arguments).collect();
    let Some((mut options, params)) = mpirun::configure(arguments)? else { return Ok(ExitCode::SUCCESS) };
    Checkpoints::preflight(&mut options.plan, &params)?;
    let mut head = Head::new(options, params, ferry_system::random())?;
    head.input = head.jobs.start_first(&mut head.tree, head.time_limit.map(|(end, _)| end))?;
    if head.jobs.options.debugging.has_console() && head.jobs.running() > 0 {
        (head.input, head.console) = (None, Some(Console::new(head.jobs.size_of(0) as u32)));
    }
    head.serve_control();
    head.supervise()
}

/// Becomes the launcher of a process that was started without one and now wants to spawn.
pub fn adopt() -> Result<ExitCode> {
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let RankRequest::Adopt { version: protocol::VERSION, secret } = wire::read(&mut &socket)? else {
        bail!("this command and the MPI library are of different versions");
    };
    let params = Params { profile: String::new(), trace: String::new(), ..Params::load()? };
    let mut head = Head::new(Options::default(), params, secret)?;
    wire::send(&socket, &Reply::Done, &[])?;
    let id = head.jobs.adopt(&mut head.tree);
    head.tree.node.ranks.adopt(id, socket)?;
    head.supervise()
}

struct Head {
    tree: Tree,
    jobs: Jobs,
    kvs: KeyValueStore,
    pmi_barriers: guests::Barriers,
    /// For each job and run, its first rank to join, and whether that has an MPI of its own.
    first_to_join: HashMap<(u32, u32), (RankId, bool)>,
    output: Output,
    input: Option<Forwarder>,
    console: Option<Console>,
    debuggers: Debuggers,
    ending: Ending,
    faults: FaultState,
    /// The ranks that have left without `MPI_Finalize`, and without ending the job.
    early_exits: BTreeSet<RankId>,
    /// The warnings that have been printed.
    warnings: BTreeSet<String>,
    inspector: Inspector,
    reports: Reports,
    /// The calls of `ferry status`.
    askers: Option<Receiver<(Report, Sender<String>)>>,
    checkpoints: Checkpoints,
    time_limit: Option<(Instant, Duration)>,
}

impl Head {
    fn new(mut options: Options, params: Params, secret: [u8; 32]) -> Result<Self> {
        options.binding.hardware =
            Hardware::new(&params.synthetic_topology, &params.synthetic_cpus).map_err(anyhow::Error::msg)?;
        let time_limit = options.timeout.map(|limit| (Instant::now() + limit, limit));
        Ok(Self {
            ending: Ending::new(&params),
            inspector: Inspector::new(&params)?,
            reports: Reports::default(),
            askers: None,
            checkpoints: Checkpoints::new(options.plan.clone()),
            early_exits: BTreeSet::new(),
            warnings: BTreeSet::new(),
            tree: Tree::new(params, options.prefix.take())?,
            kvs: KeyValueStore::default(),
            pmi_barriers: HashMap::new(),
            first_to_join: HashMap::new(),
            output: Output::new(options.style.clone(), time_limit.map(|(end, _)| end)),
            faults: FaultState::default(),
            input: None,
            console: None,
            debuggers: Debuggers::default(),
            time_limit,
            jobs: Jobs::new(options, secret),
        })
    }

    fn serve_control(&mut self) {
        let (mailbox, (queue, askers)) = (self.tree.node.mailbox.sender.clone(), mpsc::channel());
        let on_checkpoint = Box::new(self.checkpoints.on_checkpoint(mailbox.clone()));
        let on_status = Box::new(move |report, asker| {
            let _ = queue.send((report, asker));
            mailbox.post(Mail::Event(NodeEvent::StatusWanted));
        });
        self.askers = Some(askers);
        inspect::serve(self.inspector.proctable.clone(), inspect::Requests { on_checkpoint, on_status });
    }

    fn supervise(mut self) -> Result<ExitCode> {
        let stdin = io::stdin();
        while self.jobs.running() > 0 && !self.ending.has_given_up() {
            let stall_deadline = self.end_vain_waits();
            self.inspect();
            let reader = self.input.as_ref().map(Forwarder::interest).or(self.console.as_ref().map(Console::interest));
            let (wants_input, retry) = reader.unwrap_or_default();
            let limits = [self.ending.deadline(), self.time_limit.map(|(end, _)| end), stall_deadline];
            let chores = [self.inspector.next_review, self.checkpoints.deadline(), self.reports.deadline(), retry];
            let deadline = limits.into_iter().chain(chores).flatten().min();
            let wakeup = self.tree.node.progress(deadline, wants_input.then(|| stdin.as_fd()))?;
            wakeup.signals.into_iter().for_each(|signal| self.on_signal(signal));
            wakeup.events.into_iter().for_each(|event| self.on_event(event));
            if wakeup.input_ready {
                self.input.iter_mut().for_each(|input| input.forward(&mut self.tree));
                self.console.iter_mut().for_each(Console::read_input);
            }
            self.drive_console();
            if let Some((_, limit)) = self.time_limit.take_if(|(end, _)| *end <= Instant::now()) {
                let heading = format!("ferry: the job has run out of its time limit of {} s", limit.as_secs_f64());
                self.report(Report::new(heading), Sequel::End(TIMEOUT_STATUS));
            }
            self.deliver_reports();
            self.ending.reminder_due().iter().for_each(|reminder| self.output.say(reminder));
            self.drive_checkpoints();
            if let Some(signal) = self.ending.signal_due() {
                self.tree.broadcast(RankCommand::Signal { job: None, signal });
            }
        }
        self.require_survivors();
        for error in self.inspector.finish() {
            self.output.say(&format!("ferry: {error:#}"));
            self.ending.remark(1, String::new());
        }
        if let Some(exits) = self.jobs.exits() {
            self.output.say(&format!("ferry: the ranks' exit statuses: {exits}"));
        }
        if self.ending.is_well() {
            self.tree.broadcast(RankCommand::Release);
            let directory = self.checkpoints.plan.directory.as_deref().filter(|_| !self.jobs.options.is_dry_run);
            if let Some(Err(error)) = directory.map(mark_finished) {
                self.output.say(&format!("ferry: {error:#}"));
            }
        }
        let summary = self.inspector.findings.summary();
        if summary.is_some() {
            self.ending.remark(1, String::new());
        }
        let (status, messages) = self.ending.verdict();
        messages.iter().chain(&summary).for_each(|message| self.output.say(message));
        self.tree.node.close();
        Ok(status.into())
    }

    fn inspect(&mut self) {
        match self.inspector.review(self.jobs.running()).filter(|_| !self.is_ending()) {
            Some(Action::Recheck(number, ranks)) => {
                ranks.into_iter().for_each(|id| self.reply(id, Reply::Recheck(number)))
            }
            Some(Action::Relent(ranks)) => {
                ranks.into_iter().for_each(|(id, relent)| self.reply(id, Reply::Relent(relent)))
            }
            Some(Action::Deadlock(report)) => self.report(report, Sequel::End(1)),
            Some(Action::Notice(report)) => self.report(report, Sequel::Say),
            None => {}
        }
    }

    fn is_ending(&self) -> bool {
        self.ending.has_begun() || self.reports.will_end_job()
    }

    fn fail(&mut self, status: u8, message: String) {
        self.ending.fail(Cause::Other, status, format!("ferry: {message}"));
    }

    fn reply(&mut self, id: RankId, reply: Reply) {
        self.send_to(id, |id| RankCommand::Reply(id, reply));
    }

    fn send_to(&mut self, id: RankId, command: impl FnOnce(RankId) -> RankCommand) {
        self.tree.send(self.jobs[id].host, command(id));
    }

    fn refuse(&mut self, id: RankId, reason: impl Into<String>) {
        self.reply(id, Reply::Refused(reason.into()));
    }

    fn describe(&self, id: RankId) -> String {
        let job = if id.job == 0 { String::new() } else { format!(" of spawned job {}", id.job) };
        format!("rank {}{job} on {}", id.rank, self.tree.hosts.all[self.jobs[id].host].name)
    }
}
