//! What the head does on a signal, on news from a node, and on a request from a rank.

use std::io;
use std::time::{Duration, Instant};

use ferry_boot::inspection::RankReport;
use ferry_boot::protocol::{RankRequest, Reply, abort_status};
use libc::{SIGCHLD, SIGCONT, SIGINT, SIGKILL, SIGSTOP, SIGTSTP, SIGUSR1, SIGUSR2};

use super::Head;
use super::ending::Cause;
use super::input::Forwarder;
use super::jobs::Phase;
use super::reports::Sequel;
use crate::node::{NodeEvent, RankCommand, RankId, StartFailure};

impl Head {
    pub(super) fn on_signal(&mut self, signal: i32) {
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

    pub(super) fn on_event(&mut self, event: NodeEvent) {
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
            NodeEvent::Remark(text) => self.output.say(&format!("ferry: {text}")),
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

    pub(super) fn on_request(&mut self, id: RankId, request: RankRequest) {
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
}
