//! The ranks of one host, and what the node watches for them.

mod admission;
mod start;

use std::collections::{BTreeMap, HashMap};
use std::io::{self, ErrorKind, PipeWriter, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::time::Instant;

use ferry_boot::protocol::{Description, RankRequest, Reply};
use ferry_boot::wire;
use ferry_system::topology::Claims;
use rustix::event::PollFlags;
use rustix::process::Pid;

pub(super) use self::start::{pipe, terminal};
use super::local_process::{Client, LocalProcess, SlotChannel};
use super::lost_ranks::LostRanks;
use super::orphans::Orphans;
use super::pmi::{PmiConnection, PmiFacts};
use super::values::{Lookup, ValueCache};
use super::{Assignment, NodeEvent, RankCommand, RankId, StartFailure};
use crate::process::{Exit, ProcessGroup, send_signal};
use crate::stacks::StackReader;

pub struct Ranks {
    host: String,
    pub(super) socket_name: String,
    listener: UnixListener,
    /// Slots and unidentified connections share one sequence of numbers.
    pub(super) counter: u32,
    pub(super) slots: BTreeMap<u32, LocalProcess>,
    /// Connections that have yet to say which slot they are from.
    callers: BTreeMap<u32, Client>,
    pub(super) jobs: HashMap<u32, LocalJob>,
    /// The pipe to the rank that reads forwarded input, and what it has yet to take.
    pub(super) stdin: Option<(PipeWriter, Vec<u8>)>,
    pub(super) values: ValueCache,
    lost_ranks: LostRanks,
    /// What ranks that have ended left running in their groups.
    detached: Vec<ProcessGroup>,
    orphans: Orphans,
    pub(super) stacks: StackReader,
}

#[derive(Clone, Copy)]
pub enum RankSource {
    Listener,
    LostRanks,
    Caller(u32),
    Slot(u32, SlotChannel),
    Pmi(u32),
    Stdin,
}

pub(super) struct LocalJob {
    pub description: Description,
    pub oversubscribed: bool,
    /// As in [`Identity`].
    pub bindings: String,
    pub _claims: Arc<Claims>,
    pub local_size: usize,
    /// For each run that some rank has yet to join: its shared memory, and how many ranks have it.
    pub memories: HashMap<u32, (OwnedFd, usize)>,
    /// What its ranks have shared through PMI.
    pub pmi_values: HashMap<String, String>,
}

impl Ranks {
    pub fn new(host: String) -> io::Result<Self> {
        let socket_name = format!("ferry-{:016x}", u64::from_ne_bytes(ferry_system::random()));
        let listener = wire::listen(&socket_name)?;
        listener.set_nonblocking(true)?;
        let (counter, slots, callers, jobs, stdin, values, detached) = Default::default();
        let (orphans, lost_ranks) = (Orphans::of(&socket_name)?, LostRanks::new());
        Ok(Self {
            host,
            socket_name,
            listener,
            counter,
            slots,
            callers,
            jobs,
            stdin,
            values,
            lost_ranks,
            detached,
            orphans,
            stacks: StackReader::default(),
        })
    }

    /// Serves a process that this node did not start.
    pub fn adopt(&mut self, id: RankId, socket: UnixStream) -> io::Result<()> {
        let number = self.new_number();
        self.slots.insert(number, LocalProcess::adopted(id, Client::new(socket)?));
        Ok(())
    }

    /// Takes over the name that restored ranks know their node by.
    pub(super) fn listen_as(&mut self, socket_name: String) -> io::Result<()> {
        (self.listener, self.socket_name) = (wire::listen(&socket_name)?, socket_name);
        self.listener.set_nonblocking(true)
    }

    pub(super) fn obey(&mut self, command: RankCommand, events: &mut Vec<NodeEvent>) {
        match command {
            RankCommand::Start(launch) => {
                let before = self.slots.len();
                let failure = self.start(&launch, events).err().map(|error| StartFailure {
                    status: start::shell_status(&error),
                    message: format!("on {}, {error:#}", self.host),
                });
                self.lost_ranks.begin();
                events.push(NodeEvent::Started { job: launch.job, failure });
                for &Assignment { rank, .. } in &launch.ranks[self.slots.len() - before..] {
                    events.push(NodeEvent::Exited(RankId { job: launch.job, rank }, Exit::NeverStarted));
                }
            }
            RankCommand::Measure { host, binding } => {
                events.push(NodeEvent::Measured { host, size: binding.size().map_err(|error| format!("{error:#}")) })
            }
            RankCommand::Snapshot(number) => events.push(NodeEvent::Snapshots(number, self.snapshots())),
            RankCommand::Reply(id, reply) => self.reply(id, &reply),
            RankCommand::Values(block, values) => {
                let key = block.key.clone();
                for (asker, rank, value) in self.values.store(block, values) {
                    match value {
                        Some(value) => self.reply(asker, &Reply::Value(value)),
                        None => events.push(NodeEvent::Request(asker, RankRequest::Lookup { rank, key: key.clone() })),
                    }
                }
            }
            RankCommand::LeavePmiBarrier { job, pairs } => {
                self.jobs.get_mut(&job).into_iter().for_each(|job| job.pmi_values.extend(pairs.iter().cloned()));
                self.slots
                    .values()
                    .filter(|slot| slot.id.job == job)
                    .flat_map(|slot| &slot.pmi)
                    .for_each(PmiConnection::leave_barrier);
            }
            RankCommand::Input(bytes) => match &mut self.stdin {
                Some((_, waiting)) if !bytes.is_empty() => *waiting = bytes,
                _ => self.stdin = None,
            },
            RankCommand::Type(id, text) => {
                let keyboards = self.slots.values().filter(|slot| slot.id == id).flat_map(|slot| &slot.keyboard);
                keyboards.for_each(|mut keyboard| drop(keyboard.write_all(text.as_bytes())));
            }
            RankCommand::Interrupt(id) => {
                let processes = self.slots.values().filter(|slot| slot.id == id).filter_map(LocalProcess::pid);
                processes.for_each(|pid| send_signal(pid, libc::SIGINT));
            }
            RankCommand::Signal { job, signal } => {
                let slots = self.slots.values_mut().filter(|slot| job.is_none_or(|job| slot.id.job == job));
                slots.for_each(|slot| slot.signal(signal));
            }
            RankCommand::Release => {
                self.detached.drain(..).for_each(ProcessGroup::release);
                self.orphans.are_spared = true;
            }
        }
    }

    pub(super) fn watched(&self) -> impl Iterator<Item = (BorrowedFd<'_>, PollFlags, RankSource)> {
        let slots = self.slots.iter().flat_map(|(&number, slot)| {
            slot.watched().map(move |(descriptor, channel)| (descriptor, RankSource::Slot(number, channel)))
        });
        let callers = self.callers.iter().map(|(&number, caller)| (caller.socket.as_fd(), RankSource::Caller(number)));
        let lost_ranks = self.lost_ranks.listener.as_ref().map(|socket| (socket.as_fd(), RankSource::LostRanks));
        let pmi = self
            .slots
            .iter()
            .filter_map(|(&number, slot)| Some((slot.pmi.as_ref()?.socket(), RankSource::Pmi(number))));
        let readable =
            pmi.chain(slots).chain(callers).chain(lost_ranks).chain([(self.listener.as_fd(), RankSource::Listener)]);
        let stdin = self.stdin.as_ref().filter(|(_, waiting)| !waiting.is_empty());
        let writable = stdin.map(|(pipe, _)| (pipe.as_fd(), PollFlags::OUT, RankSource::Stdin));
        readable.map(|(descriptor, source)| (descriptor, PollFlags::IN, source)).chain(writable)
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.slots.values().filter_map(LocalProcess::deadline).chain(self.lost_ranks.next_search).min()
    }

    pub(super) fn serve(&mut self, source: RankSource, events: &mut Vec<NodeEvent>) {
        match source {
            RankSource::Listener => {
                if let Err(error) = self.admit_callers(events) {
                    let reason = format!("its ranks cannot all join: {error}; see `ulimit -Hn`");
                    events.push(NodeEvent::HostLost(self.host.clone(), reason));
                }
            }
            RankSource::LostRanks => self.lost_ranks.answer(&self.awaited(), events),
            RankSource::Caller(number) => self.hear(number, events),
            RankSource::Slot(number, channel) => self.serve_slot(number, channel, events),
            RankSource::Pmi(number) => {
                if let Some(slot) = self.slots.get_mut(&number)
                    && let Some(job) = self.jobs.get(&slot.id.job)
                {
                    slot.serve_pmi(&PmiFacts { job: &job.description, app: slot.app, shared: &job.pmi_values }, events);
                }
            }
            RankSource::Stdin => self.feed_stdin(events),
        }
    }

    pub(super) fn exited(&mut self, pid: Pid, exit: Exit) {
        self.slots.values_mut().filter(|slot| slot.leader() == Some(pid)).for_each(|slot| slot.exited(exit));
    }

    pub(super) fn settle(&mut self, events: &mut Vec<NodeEvent>) {
        let (now, before) = (Instant::now(), self.slots.len());
        if self.lost_ranks.next_search.is_some_and(|due| due <= now) {
            self.lost_ranks.search(&self.awaited(), events);
        }
        let finished = self.slots.extract_if(.., |_, slot| slot.settle(now, events));
        self.detached.extend(finished.filter_map(|(_, slot)| slot.into_detached()));
        if self.slots.len() < before {
            self.detached.retain(|group| !group.is_empty());
            self.jobs.retain(|&job, _| self.slots.values().any(|slot| slot.id.job == job));
            self.values.retain(|block| self.jobs.contains_key(&block.job));
        }
    }

    fn reply(&self, id: RankId, reply: &Reply) {
        self.slots.values().filter(|slot| slot.id == id).for_each(|slot| slot.reply(reply));
    }

    /// Lookups are answered here where they can be.
    fn serve_slot(&mut self, number: u32, channel: SlotChannel, events: &mut Vec<NodeEvent>) {
        let (Some(slot), mut heard) = (self.slots.get_mut(&number), Vec::new()) else { return };
        slot.serve(channel, &mut heard);
        for mut event in heard {
            if let NodeEvent::Request(_, RankRequest::RankReport(report)) = &mut event {
                let pid = slot.pid();
                slot.whereabouts.follow(report, &mut self.stacks.symbols, pid);
            }
            let NodeEvent::Request(asker, RankRequest::Lookup { rank, key }) = event else {
                events.push(event);
                continue;
            };
            match self.values.look_up(asker, slot.runs - 1, rank, key) {
                Lookup::Found(value) => slot.reply(&Reply::Value(value)),
                Lookup::Fetch(block) => events.push(NodeEvent::Fetch(asker, block)),
                Lookup::Held => {}
            }
        }
    }

    /// The ranks that must join their job and have not, each with its first process.
    fn awaited(&self) -> Vec<(RankId, Pid)> {
        let slots = self.slots.values().filter(|slot| slot.must_join && slot.runs == 0);
        slots.filter_map(|slot| Some((slot.id, slot.leader()?))).collect()
    }

    fn feed_stdin(&mut self, events: &mut Vec<NodeEvent>) {
        let Some((pipe, waiting)) = &mut self.stdin else { return };
        match pipe.write(waiting) {
            Ok(written) if written < waiting.len() => drop(waiting.drain(..written)),
            Ok(_) => {
                waiting.clear();
                events.push(NodeEvent::InputTaken);
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(_) => self.stdin = None,
        }
    }

    fn new_number(&mut self) -> u32 {
        self.counter += 1;
        self.counter
    }
}
