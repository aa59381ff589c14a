//! The head of a launch: it hears from every node, keeps the account of every rank, and decides how the job ends.

mod checkpoint;
mod desertion;
mod directory;
mod ending;
mod exits;
mod input;
mod jobs;
mod output;
mod restart;
mod survival;
mod tree;

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use ferry_boot::protocol::{self, Reply, Request, abort_status};
use ferry_boot::wire;
use ferry_params::Params;
use libc::{SIGCHLD, SIGCONT, SIGKILL, SIGSTOP, SIGTSTP, SIGUSR1, SIGUSR2};

use self::checkpoint::Checkpoints;
use self::desertion::Desertion;
use self::directory::Directory;
use self::ending::{Cause, Ending};
use self::input::Forwarder;
use self::jobs::{Jobs, Phase};
use self::output::Output;
pub use self::output::Style;
pub use self::restart::restart;
use self::survival::Survival;
use self::tree::Tree;
use crate::inspect::{Finding, Inspector};
use crate::mpirun::Options;
use crate::node::{Event, Failure, RankId, RankOrder};

/// As Open MPI's.
const TIMEOUT_STATUS: u8 = libc::ETIMEDOUT as u8;

pub fn run(mut options: Options, params: Params) -> Result<ExitCode> {
    Checkpoints::rehearse(&mut options.plan, &params)?;
    let mut head = Head::new(options, params, protocol::random()?)?;
    head.input = head.jobs.start_first(&mut head.tree, head.time_limit.map(|(end, _)| end))?;
    head.open_to_enquiries();
    head.supervise()
}

/// Becomes the launcher of a process that was started without one and now wants to spawn.
pub fn adopt() -> Result<ExitCode> {
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let Request::Adopt { version: protocol::VERSION, secret } = wire::read(&mut &socket)? else {
        bail!("this command and the MPI library are of different versions");
    };
    let mut head = Head::new(
        Options::default(),
        Params { profile: String::new(), trace: String::new(), ..Params::load()? },
        secret,
    )?;
    wire::send(&socket, &Reply::Done, &[])?;
    let id = head.jobs.adopt(&mut head.tree);
    head.tree.node.ranks.adopt(id, socket)?;
    head.supervise()
}

struct Head {
    tree: Tree,
    jobs: Jobs,
    directory: Directory,
    output: Output,
    input: Option<Forwarder>,
    ending: Ending,
    survival: Survival,
    desertion: Desertion,
    inspector: Inspector,
    checkpoints: Checkpoints,
    time_limit: Option<(Instant, Duration)>,
}

impl Head {
    fn new(mut options: Options, params: Params, secret: [u8; 32]) -> Result<Self> {
        let time_limit = options.timeout.map(|limit| (Instant::now() + limit, limit));
        Ok(Self {
            ending: Ending::new(&params),
            inspector: Inspector::new(&params)?,
            checkpoints: Checkpoints::new(options.plan.clone(), options.settings.clone(), &params),
            desertion: Desertion::new(params.allowed_exit_without_sync),
            tree: Tree::new(params, options.prefix.take())?,
            directory: Directory::default(),
            output: Output::new(options.style.clone(), time_limit.map(|(end, _)| end)),
            survival: Survival::default(),
            input: None,
            time_limit,
            jobs: Jobs::new(options, secret),
        })
    }

    fn open_to_enquiries(&mut self) {
        self.inspector.open_to_enquiries(self.checkpoints.receptionist(self.tree.node.mailbox.postman()));
    }

    fn supervise(mut self) -> Result<ExitCode> {
        let stdin = io::stdin();
        while self.jobs.any_running() && !self.ending.has_given_up() {
            self.inspect();
            let (wants_input, retry) = self.input.as_ref().map_or((false, None), Forwarder::interest);
            let deadline = [
                self.inspector.deadline(),
                self.ending.deadline(),
                self.time_limit.map(|(end, _)| end),
                retry,
                self.checkpoints.deadline(),
                self.desertion.deadline(self.jobs.running()).filter(|_| !self.ending.has_begun()),
            ]
            .into_iter()
            .flatten()
            .min();
            let turn = self.tree.node.turn(deadline, wants_input.then(|| stdin.as_fd()))?;
            turn.signals.into_iter().for_each(|signal| self.on_signal(signal));
            turn.events.into_iter().for_each(|event| self.on_event(event));
            if let Some(input) = self.input.as_mut().filter(|_| turn.input_ready) {
                input.forward(&mut self.tree);
            }
            if let Some((_, limit)) = self.time_limit.take_if(|(end, _)| *end <= Instant::now()) {
                let (limit, ranks) = (limit.as_secs_f64(), self.inspector.describe());
                self.fail(TIMEOUT_STATUS, format!("the job has run out of its time limit of {limit} s\n{ranks}"));
                self.ending.hurry();
            }
            self.end_vain_waits();
            self.ending.reminder_due().iter().for_each(|reminder| self.output.say(reminder));
            self.attend_to_checkpoints();
            if let Some(signal) = self.ending.signal_due() {
                self.tree.signal(None, signal);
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
            self.tree.release();
        }
        let (status, messages) = self.ending.verdict();
        messages.iter().for_each(|message| self.output.say(message));
        self.tree.node.close();
        Ok(status.into())
    }

    fn inspect(&mut self) {
        match self.inspector.review(self.jobs.running()).filter(|_| !self.ending.has_begun()) {
            Some(Finding::CallRoll(number, ranks)) => {
                ranks.into_iter().for_each(|id| self.reply(id, Reply::RollCall(number)))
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
            SIGUSR1 | SIGUSR2 | SIGCONT => self.tree.signal(None, signal),
            SIGTSTP => {
                self.tree.signal(None, SIGSTOP);
                // The order has to leave before the threads that write it stop with us.
                std::thread::sleep(Duration::from_millis(100));
                let _ = rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::STOP);
            }
            _ => {
                self.ending.interrupt(signal);
                self.output.deadline = Some(Instant::now());
            }
        }
    }

    fn on_event(&mut self, event: Event) {
        self.inspector.follow(&event);
        match event {
            Event::Started { job, failure } => self.on_started(job, failure),
            Event::Measured { .. } => {}
            Event::Joined { id, run } => {
                self.require_finalized(id);
                self.desertion.rejoined(id);
                self.jobs.joined(id, run);
                self.brief(id);
                self.inspector.admit(id, &self.tree.hosts.all[self.jobs[id].host].name);
                self.require_all_to_join(id.job);
            }
            Event::Request(id, request) => self.on_request(id, request),
            Event::Output(id, stream, bytes) => {
                self.look_for_tripping(id, stream, &bytes);
                let host = &self.tree.hosts.all[self.jobs[id].host].name;
                match self.output.write(id, host, stream, &bytes) {
                    Ok(()) => self.ending.keep_waiting(),
                    Err(error) if error.kind() == io::ErrorKind::BrokenPipe => self.ending.lose_reader(),
                    Err(error) => self.fail(1, format!("cannot write the job's output: {error}")),
                }
            }
            Event::InputTaken => self.input.iter_mut().for_each(Forwarder::taken),
            Event::Left(id) if self.survives(id, None) => {}
            Event::Left(id) => self.require_finalized(id),
            Event::Astray(id, why) => self.fail(1, format!("{} cannot join the job: {why}", self.describe(id))),
            Event::Interrupted(signal) => self.ending.interrupt_from_afar(signal),
            Event::Exited(id, exit) => self.on_exit(id, exit),
            Event::HostLost { name, reason } => {
                self.ending.fail(Cause::Crash, 1, format!("ferry: lost the host {name}: {reason}"));
                let lost = self.tree.cut_off(&name);
                self.jobs.write_off(&lost);
            }
            Event::Checkpoint(report) => self.on_checkpoint_report(report),
            Event::Notice(text) => self.output.say(&format!("ferry: {text}")),
        }
    }

    fn on_started(&mut self, job: u32, failure: Option<Failure>) {
        match (self.jobs.started(job, failure.is_some()), failure) {
            (Some((spawner, _)), Some(failure)) => {
                self.tree.signal(Some(job), SIGKILL);
                self.reply(spawner, Reply::Refused(failure.message));
            }
            (Some((spawner, spawned)), None) => self.reply(spawner, Reply::Spawned(spawned)),
            (None, Some(Failure { status, message })) if job == 0 => self.fail(status, message),
            (None, _) => {}
        }
    }

    fn on_request(&mut self, id: RankId, request: Request) {
        let run = self.jobs[id].run;
        match request {
            Request::Finalized => self.jobs[id].phase = Phase::Finalized,
            Request::Resumed => self.jobs[id].phase = Phase::Joined,
            Request::Abort { code, message } => {
                let message = if self.ending.has_begun() { message } else { self.inspector.locate_abort(id, message) };
                self.ending.fail(Cause::Abort, abort_status(code), message);
                self.ending.hurry();
            }
            Request::Publish { key, value } => {
                for waiter in self.directory.publish((id, run, key), value.clone()) {
                    self.reply(waiter, Reply::Value(value.clone()));
                }
            }
            Request::Lookup { rank, key } => {
                if let Some(value) = self.directory.lookup((RankId { rank, ..id }, run, key), id) {
                    self.reply(id, Reply::Value(value));
                }
            }
            Request::Spawn { apps, parent } => {
                let started = match self.ending.has_begun() {
                    true => Err(anyhow::anyhow!("the job is ending")),
                    false => self.jobs.spawn(id, apps, parent, &mut self.tree),
                };
                if let Err(error) = started {
                    self.reply(id, Reply::Refused(format!("{error:#}")));
                }
            }
            Request::PublishName { service, port } => {
                let reply = self.directory.publish_name(service, port);
                self.reply(id, reply);
            }
            Request::LookupName { service } => self.reply(id, self.directory.lookup_name(&service)),
            Request::UnpublishName { service } => {
                let reply = self.directory.unpublish_name(&service);
                self.reply(id, reply);
            }
            Request::Sign(sign) => {
                self.desertion.hear(id, &sign);
                self.inspector.hear(id, sign);
            }
            Request::HasEnded { rank } => {
                let other = self.jobs.find((self.jobs.member(id).0, rank));
                let has_ended = other.is_some_and(|other| !self.jobs[other].running || self.desertion.contains(other));
                self.reply(id, if has_ended { Reply::Done } else { Reply::Refused("it is running".into()) });
            }
            Request::Dispensable(is_dispensable) => self.set_dispensable(id, is_dispensable),
            Request::Revoke { context, members } => self.revoke(id, context, &members),
            Request::Hello { .. } | Request::Adopt { .. } => self.reply(id, Reply::Refused("already joined".into())),
        }
    }

    fn fail(&mut self, status: u8, message: String) {
        self.ending.fail(Cause::Other, status, format!("ferry: {message}"));
    }

    fn reply(&mut self, id: RankId, reply: Reply) {
        self.tree.send(self.jobs[id].host, RankOrder::Reply(id, reply));
    }

    fn describe(&self, id: RankId) -> String {
        let job = if id.job == 0 { String::new() } else { format!(" of spawned job {}", id.job) };
        format!("rank {}{job} on {}", id.rank, self.tree.hosts.all[self.jobs[id].host].name)
    }
}
