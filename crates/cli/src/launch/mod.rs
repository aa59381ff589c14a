//! The head of a launch, which PRRTE calls the HNP: it hears from every node, keeps the account of every rank,
//! and decides how the job ends.

mod checkpoint;
mod debuggers;
mod ending;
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
use ferry_boot::inspection::RankReport;
use ferry_boot::protocol::{self, RankRequest, Reply, abort_status};
use ferry_boot::wire;
use ferry_params::Params;
use ferry_system::topology::Hardware;
use libc::{SIGCHLD, SIGCONT, SIGINT, SIGKILL, SIGSTOP, SIGTSTP, SIGUSR1, SIGUSR2};

use self::checkpoint::Checkpoints;
use self::debuggers::Debuggers;
use self::ending::{Cause, Ending};
use self::fault_tolerance::FaultState;
use self::gdb::Console;
use self::input::Forwarder;
use self::jobs::{Jobs, Phase};
use self::kvs::KeyValueStore;
use self::output::Output;
use self::reports::{Reports, Sequel};
pub use self::restart::restart;
use self::tree::Tree;
use crate::checkpoint::mark_finished;
use crate::inspect::{self, Action, Inspector, Report};
use crate::mpirun::{self, Options};
use crate::node::{Mail, NodeEvent, RankCommand, RankId, StartFailure};

/// The exit status after `--timeout`, as in Open MPI.
const TIMEOUT_STATUS: u8 = libc::ETIMEDOUT as u8;

/// `mpirun`.
pub fn main(arguments: Vec<OsString>) -> Result<ExitCode> {
    let arguments = debuggers::implied_flags().iter().map(Into::into).chain(arguments).collect();
    let Some((mut options, params)) = mpirun::configure(arguments)? else { return Ok(ExitCode::SUCCESS) };
    Checkpoints::preflight(&mut options.plan, &params)?;
    let mut head = Head::new(options, params, protocol::random()?)?;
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
    /// Those that have been printed.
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

    fn on_signal(&mut self, signal: i32) {
        match signal {
            SIGCHLD => {}
            SIGTSTP | SIGCONT if self.checkpoints.is_busy() => {}
            _ if !self.ending.has_begun() && self.checkpoints.takes_signal(signal) => {}
            SIGINT if let Some(mut console) = self.console.take() => {
                self.interrupt_inferiors(&mut console);
                self.console = Some(console);
            }
            SIGCONT => {
                self.release_from_init();
                self.tree.broadcast(RankCommand::Signal { job: None, signal });
            }
            SIGUSR1 | SIGUSR2 => self.tree.broadcast(RankCommand::Signal { job: None, signal }),
            SIGTSTP => {
                self.tree.broadcast(RankCommand::Signal { job: None, signal: SIGSTOP });
                // The threads that write to the agents stop with us, so they need a moment to send the command first.
                std::thread::sleep(Duration::from_millis(100));
                let _ = rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::STOP);
            }
            _ => {
                self.ending.interrupt(signal);
                self.output.deadline = Some(Instant::now());
            }
        }
    }

    fn on_event(&mut self, event: NodeEvent) {
        self.inspector.follow(&event);
        match event {
            NodeEvent::Started { job, failure } => self.on_started(job, failure),
            NodeEvent::Measured { .. } => {}
            NodeEvent::Joined { id, run, is_guest, process } => {
                self.require_one_mpi(id, run, is_guest);
                self.require_finalized(id);
                self.early_exits.remove(&id);
                self.jobs.joined(id, run);
                self.replay_notices(id);
                self.inspector.admit(id, &self.tree.hosts.all[self.jobs[id].host].name);
                self.require_all_to_join(id.job);
                self.note_process(id, process);
            }
            NodeEvent::Request(id, request) => self.on_request(id, request),
            NodeEvent::PmiBarrier(id, pairs) => self.on_pmi_barrier(id, pairs),
            NodeEvent::Fetch(asker, block) => {
                let values = self.kvs.values_of(&block);
                self.tree.send(self.jobs[asker].host, RankCommand::Values(block, values));
            }
            NodeEvent::Output(RankId { job: 0, rank }, _, bytes) if let Some(console) = &mut self.console => {
                console.hear(rank, &bytes)
            }
            NodeEvent::Output(id, stream, bytes) => {
                self.look_for_tripping(id, stream, &bytes);
                let host = &self.tree.hosts.all[self.jobs[id].host].name;
                match self.output.write(id, host, stream, &bytes) {
                    Ok(()) => self.ending.keep_waiting(),
                    Err(error) if error.kind() == io::ErrorKind::BrokenPipe => self.ending.lose_reader(),
                    Err(error) => self.fail(1, format!("cannot write the job's output: {error}")),
                }
            }
            NodeEvent::InputTaken => self.input.iter_mut().for_each(Forwarder::taken),
            NodeEvent::Left(id) if self.survives(id, None) => {}
            NodeEvent::Left(id) => self.require_finalized(id),
            NodeEvent::CannotJoin(id, why) => self.fail(1, format!("{} cannot join the job: {why}", self.describe(id))),
            NodeEvent::Interrupted(signal) => self.ending.interrupt_from_afar(signal),
            NodeEvent::Exited(id, exit) => {
                self.console.iter_mut().filter(|_| id.job == 0).for_each(|console| console.forget(id.rank));
                self.on_exit(id, exit);
            }
            NodeEvent::HostLost(name, reason) => {
                let (hosts, message) = (self.tree.cut_off(&name), format!("ferry: lost the host {name}: {reason}"));
                if !self.survives_loss_of(&hosts, &message) {
                    self.ending.fail(Cause::Crash, 1, message);
                }
                self.jobs.write_off(&hosts);
            }
            NodeEvent::Checkpoint(report) => self.on_checkpoint_report(report),
            NodeEvent::Snapshots(number, snapshots) => self.on_snapshots(number, snapshots),
            NodeEvent::StatusWanted => {
                while let Some((report, asker)) = self.askers.as_ref().and_then(|askers| askers.try_recv().ok()) {
                    self.report(report, Sequel::Answer(asker));
                }
            }
            NodeEvent::Notice(text) => self.output.say(&format!("ferry: {text}")),
        }
    }

    fn on_started(&mut self, job: u32, failure: Option<StartFailure>) {
        match (self.jobs.started(job, failure.is_some()), failure) {
            (Some((spawner, _)), Some(failure)) => {
                self.tree.broadcast(RankCommand::Signal { job: Some(job), signal: SIGKILL });
                self.refuse(spawner, failure.message);
            }
            (Some((spawner, spawned)), None) => self.reply(spawner, Reply::Spawned(spawned)),
            (None, Some(StartFailure { status, message })) if job == 0 => self.fail(status, message),
            (None, _) => {}
        }
    }

    fn on_request(&mut self, id: RankId, request: RankRequest) {
        let run = self.jobs[id].run;
        match request {
            RankRequest::Finalized => self.jobs[id].phase = Phase::Finalized,
            RankRequest::Resumed => self.jobs[id].phase = Phase::Joined,
            RankRequest::Abort { code, message } => {
                self.ending.fail(Cause::Abort, abort_status(code), self.inspector.with_last_words(id, &message));
                self.ending.hurry();
            }
            RankRequest::Publish { key, value } => {
                for waiter in self.kvs.publish((id, run, key), value.clone()) {
                    self.reply(waiter, Reply::Value(value.clone()));
                }
            }
            RankRequest::Lookup { rank, key } => {
                if let Some(value) = self.kvs.lookup((RankId { rank, ..id }, run, key), id) {
                    self.reply(id, Reply::Value(value));
                }
            }
            RankRequest::Spawn { .. } if self.ending.has_begun() => self.refuse(id, "the job is ending"),
            RankRequest::Spawn { apps, parent } => {
                if let Err(error) = self.jobs.spawn(id, apps, parent, &mut self.tree) {
                    self.refuse(id, format!("{error:#}"));
                }
            }
            RankRequest::PublishName { service, port } => {
                let reply = self.kvs.publish_name(service, port);
                self.reply(id, reply);
            }
            RankRequest::LookupName { service } => self.reply(id, self.kvs.lookup_name(&service)),
            RankRequest::UnpublishName { service } => {
                let reply = self.kvs.unpublish_name(&service);
                self.reply(id, reply);
            }
            RankRequest::RankReport(RankReport::Finding(finding)) => {
                let who = self.describe(id);
                self.inspector.findings.add(id, &who, finding).iter().for_each(|news| self.output.say(news));
            }
            RankRequest::RankReport(report) => {
                let failure = self.failure_in(id, &report);
                self.inspector.hear(id, report);
                self.announce_wait_after(id, failure);
            }
            RankRequest::HasEnded { rank } => {
                let other = self.jobs.find((self.jobs.member(id).0, rank));
                match other.is_some_and(|other| !self.jobs[other].running || self.early_exits.contains(&other)) {
                    true => self.reply(id, Reply::Done),
                    false => self.refuse(id, "it is running"),
                }
            }
            RankRequest::Dispensable(true) => drop(self.faults.dispensable.insert(id)),
            RankRequest::Dispensable(false) => drop(self.faults.dispensable.remove(&id)),
            RankRequest::Revoke { context, members } => self.revoke(id, context, &members),
            RankRequest::Warning(text) => {
                if self.warnings.insert(text.clone()) {
                    self.output.say(&format!("ferry: {}: {text}", self.describe(id)));
                }
            }
            RankRequest::DebuggerAttached => self.release_from_init(),
            RankRequest::Hello { .. } | RankRequest::Adopt { .. } | RankRequest::Crashed { .. } => {
                self.refuse(id, "already joined")
            }
        }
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
