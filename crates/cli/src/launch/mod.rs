//! The head of a launch, which PRRTE calls the HNP: it hears from every node, keeps the account of every rank,
//! and decides how the job ends.

mod checkpoint;
mod ending;
mod exits;
mod fault_tolerance;
mod guests;
mod input;
mod jobs;
mod kvs;
mod output;
mod restart;
mod tree;

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use ferry_boot::protocol::{self, RankRequest, Reply, abort_status};
use ferry_boot::wire;
use ferry_params::Params;
use ferry_system::topology::Hardware;
use libc::{SIGCHLD, SIGCONT, SIGKILL, SIGSTOP, SIGTSTP, SIGUSR1, SIGUSR2};

use self::checkpoint::Checkpoints;
use self::ending::{Cause, Ending};
use self::fault_tolerance::FaultState;
use self::input::Forwarder;
use self::jobs::{Jobs, Phase};
use self::kvs::KeyValueStore;
use self::output::Output;
pub use self::restart::restart;
use self::tree::Tree;
use crate::inspect::{self, Finding, Inspector};
use crate::mpirun::{self, Options};
use crate::node::{NodeEvent, RankCommand, RankId, StartFailure};

/// The exit status after `--timeout`, as in Open MPI.
const TIMEOUT_STATUS: u8 = libc::ETIMEDOUT as u8;

/// `mpirun`.
pub fn main(arguments: Vec<OsString>) -> Result<ExitCode> {
    let Some((mut options, params)) = mpirun::configure(arguments)? else { return Ok(ExitCode::SUCCESS) };
    Checkpoints::preflight(&mut options.plan, &params)?;
    let mut head = Head::new(options, params, protocol::random()?)?;
    head.input = head.jobs.start_first(&mut head.tree, head.time_limit.map(|(end, _)| end))?;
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
    ending: Ending,
    faults: FaultState,
    /// The ranks that have left without `MPI_Finalize`, and without ending the job.
    early_exits: BTreeSet<RankId>,
    /// Those that have been printed.
    warnings: BTreeSet<String>,
    inspector: Inspector,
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
            time_limit,
            jobs: Jobs::new(options, secret),
        })
    }

    fn serve_control(&mut self) {
        let on_checkpoint = self.checkpoints.on_checkpoint(self.tree.node.mailbox.sender.clone());
        inspect::serve(self.inspector.proctable.clone(), Box::new(on_checkpoint));
    }

    fn supervise(mut self) -> Result<ExitCode> {
        let stdin = io::stdin();
        while self.jobs.running() > 0 && !self.ending.has_given_up() {
            let stall_deadline = self.end_vain_waits();
            self.inspect();
            let (wants_input, retry) = self.input.as_ref().map_or((false, None), Forwarder::interest);
            let limits = [self.ending.deadline(), self.time_limit.map(|(end, _)| end), stall_deadline];
            let chores = [self.inspector.next_review, self.checkpoints.deadline(), retry];
            let deadline = limits.into_iter().chain(chores).flatten().min();
            let wakeup = self.tree.node.progress(deadline, wants_input.then(|| stdin.as_fd()))?;
            wakeup.signals.into_iter().for_each(|signal| self.on_signal(signal));
            wakeup.events.into_iter().for_each(|event| self.on_event(event));
            if let Some(input) = self.input.as_mut().filter(|_| wakeup.input_ready) {
                input.forward(&mut self.tree);
            }
            if let Some((_, limit)) = self.time_limit.take_if(|(end, _)| *end <= Instant::now()) {
                let (limit, ranks) = (limit.as_secs_f64(), self.inspector.describe());
                self.fail(TIMEOUT_STATUS, format!("the job has run out of its time limit of {limit} s\n{ranks}"));
                self.ending.hurry();
            }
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
        }
        let (status, messages) = self.ending.verdict();
        messages.iter().for_each(|message| self.output.say(message));
        self.tree.node.close();
        Ok(status.into())
    }

    fn inspect(&mut self) {
        match self.inspector.review(self.jobs.running()).filter(|_| !self.ending.has_begun()) {
            Some(Finding::Recheck(number, ranks)) => {
                ranks.into_iter().for_each(|id| self.reply(id, Reply::Recheck(number)))
            }
            Some(Finding::Deadlock(report)) => self.ending.fail(Cause::Other, 1, report),
            Some(Finding::Notice(report)) => self.output.say(&report),
            None => {}
        }
    }

    fn on_signal(&mut self, signal: i32) {
        match signal {
            SIGCHLD => {}
            SIGTSTP | SIGCONT if self.checkpoints.is_busy() => {}
            _ if !self.ending.has_begun() && self.checkpoints.takes_signal(signal) => {}
            SIGUSR1 | SIGUSR2 | SIGCONT => self.tree.broadcast(RankCommand::Signal { job: None, signal }),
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
            NodeEvent::Joined { id, run, is_guest } => {
                self.require_one_mpi(id, run, is_guest);
                self.require_finalized(id);
                self.early_exits.remove(&id);
                self.jobs.joined(id, run);
                self.replay_notices(id);
                self.inspector.admit(id, &self.tree.hosts.all[self.jobs[id].host].name);
                self.require_all_to_join(id.job);
            }
            NodeEvent::Request(id, request) => self.on_request(id, request),
            NodeEvent::PmiBarrier(id, pairs) => self.on_pmi_barrier(id, pairs),
            NodeEvent::Fetch(asker, block) => {
                let values = self.kvs.values_of(&block);
                self.tree.send(self.jobs[asker].host, RankCommand::Values(block, values));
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
            NodeEvent::Exited(id, exit) => self.on_exit(id, exit),
            NodeEvent::HostLost(name, reason) => {
                let (hosts, message) = (self.tree.cut_off(&name), format!("ferry: lost the host {name}: {reason}"));
                if !self.survives_loss_of(&hosts, &message) {
                    self.ending.fail(Cause::Crash, 1, message);
                }
                self.jobs.write_off(&hosts);
            }
            NodeEvent::Checkpoint(report) => self.on_checkpoint_report(report),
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
                let message = if self.ending.has_begun() { message } else { self.inspector.locate_abort(id, message) };
                self.ending.fail(Cause::Abort, abort_status(code), message);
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
            RankRequest::RankReport(report) => self.inspector.hear(id, report),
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
            RankRequest::Hello { .. } | RankRequest::Adopt { .. } => self.refuse(id, "already joined"),
        }
    }

    fn fail(&mut self, status: u8, message: String) {
        self.ending.fail(Cause::Other, status, format!("ferry: {message}"));
    }

    fn reply(&mut self, id: RankId, reply: Reply) {
        self.tree.send(self.jobs[id].host, RankCommand::Reply(id, reply));
    }

    fn refuse(&mut self, id: RankId, reason: impl Into<String>) {
        self.reply(id, Reply::Refused(reason.into()));
    }

    fn describe(&self, id: RankId) -> String {
        let job = if id.job == 0 { String::new() } else { format!(" of spawned job {}", id.job) };
        format!("rank {}{job} on {}", id.rank, self.tree.hosts.all[self.jobs[id].host].name)
    }
}
