//! The ranks of one host: starting them, and letting them join their job.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, ErrorKind, PipeWriter, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use ferry_boot::protocol::{self, ADDRESS_VARIABLE, Description, Identity, RankRequest, Reply};
use ferry_boot::{tripwires, wire};
use ferry_system::topology::{Claims, Cpus, affinity, format_list, is_oversubscribed, quota, to_mask};
use rustix::event::PollFlags;
use rustix::process::{Pid, getpid};
use rustix::{pty, termios};

use super::environment::{LOCAL_RANK_VARIABLES, RANK_VARIABLES, SYNTHETIC_CPUS_VARIABLE};
use super::local_process::{Client, LocalProcess, SlotChannel};
use super::lost_ranks::LostRanks;
use super::orphans::Orphans;
use super::pmi::{PmiConnection, PmiFacts};
use super::program::Executable;
use super::values::{Lookup, ValueCache};
use super::{Assignment, Input, Launch, NodeEvent, ProcessInfo, RankCommand, RankId, StartFailure};
use crate::binding::Workload;
use crate::prefix::install_prefix;
use crate::process::{ChildCommand, Exit, Lifeline, ProcessGroup, send_signal, variable};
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
        let socket_name = format!("ferry-{:016x}", u64::from_ne_bytes(protocol::random()?));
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
                    status: shell_status(&error),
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

    fn start(&mut self, launch: &Launch, events: &mut Vec<NodeEvent>) -> Result<()> {
        let cannot_run = |app: u32| format!("cannot run {}", launch.apps[app as usize].program.display());
        let (prefix, mut programs) = (install_prefix()?, BTreeMap::new());
        for run in launch.ranks.chunk_by(|a, b| a.app == b.app) {
            let program = Executable::prepare(&launch.apps[run[0].app as usize], launch, &prefix);
            programs.insert(run[0].app, program.with_context(|| cannot_run(run[0].app))?);
        }

        let threads = Vec::from_iter(launch.ranks.iter().map(|assignment| programs[&assignment.app].threads));
        let shares = self.add_job(launch, &threads)?;
        for (index, assignment) in launch.ranks.iter().enumerate() {
            let share = shares.as_ref().map(|shares| &shares[index]);
            if launch.binding.report {
                let state =
                    share.map_or("not bound".into(), |share| format!("bound to CPUs {:?}", Vec::from_iter(share)));
                events.push(NodeEvent::Notice(format!("rank {} on {} is {state}", assignment.rank, self.host)));
            }
            let wrapper = assignment.wrapper.first().map(|name| format!("cannot run {}", name.display()));
            self.start_one(launch, index, &programs[&assignment.app], share)
                .with_context(|| wrapper.unwrap_or_else(|| cannot_run(assignment.app)))?;
        }
        Ok(())
    }

    /// Records a job, and returns the CPUs of each of its ranks if they are to be bound.
    fn add_job(&mut self, launch: &Launch, threads: &[Option<usize>]) -> Result<Option<Vec<Cpus>>> {
        let Launch { binding, description, ranks, .. } = launch;
        let (cpus, quota, is_synthetic) = (&binding.cpus()?, quota(), binding.hardware.is_synthetic());
        let real_cpus = if is_synthetic { &affinity(None)? } else { cpus };
        let oversubscribed = is_oversubscribed(self.slots.len() + ranks.len(), real_cpus, quota);

        let pinned = |rank: &Assignment| rank.pin.as_ref().map(|pin| binding.pinned(cpus, pin)).transpose();
        let pins = &ranks.iter().map(pinned).collect::<Result<Vec<_>>>()?;
        let (quota, job_size) = (quota.filter(|_| !is_synthetic), description.layout.size());
        let (shares, claims) = binding.assign(&Workload { cpus, quota, threads, pins, job_size });
        let job = LocalJob {
            description: description.clone(),
            oversubscribed,
            bindings: shares.iter().flatten().map(|share| format_list(share) + "\n").collect(),
            _claims: claims.into(),
            local_size: ranks.len(),
            memories: HashMap::new(),
            pmi_values: HashMap::new(),
        };
        self.jobs.insert(launch.job, job);
        Ok(shares)
    }

    fn start_one(&mut self, launch: &Launch, index: usize, program: &Executable, cpus: Option<&Cpus>) -> Result<()> {
        let (&Assignment { rank, app, input, ref wrapper, .. }, number) = (&launch.ranks[index], self.new_number());
        let mut own = vec![variable(ADDRESS_VARIABLE, format!("{}/{number}", self.socket_name))?];
        for (names, value) in [(RANK_VARIABLES, rank as usize), (LOCAL_RANK_VARIABLES, index)] {
            for name in names {
                own.push(variable(name, value.to_string())?);
            }
        }
        let hardware = &launch.binding.hardware;
        if hardware.is_synthetic() {
            own.push(variable(SYNTHETIC_CPUS_VARIABLE, format_list(cpus.unwrap_or(&hardware.affinity()?)))?);
        }
        let (pmi, pmi_end) = program.may_keep_its_mpi.then(PmiConnection::new).transpose()?.unzip();
        if let Some(end) = &pmi_end {
            own.push(variable("PMI_FD", format!("{}{}", tripwires::OWN_PMI_MARK, end.as_raw_fd()))?);
        }
        let (stdin, keyboard) = self.open_input(input)?;
        let (path, arguments) = program.below(wrapper)?;
        let (out, stdout) =
            if launch.terminal && input != Input::Typed { terminal().or_else(|_| pipe())? } else { pipe()? };
        let (err, stderr) = pipe()?;
        let command = ChildCommand {
            program: path,
            arguments: &arguments,
            environment: &program.environment.iter().chain(&own).collect::<Vec<_>>(),
            directory: Some(&program.directory),
            stdio: [stdin.as_fd(), stdout.as_fd(), if input == Input::Typed { &stdout } else { &stderr }.as_fd()],
            passed: pmi_end.as_ref().map(AsFd::as_fd),
            cpus: cpus.filter(|_| !hardware.is_synthetic()).map(to_mask),
        };
        let mut slot = LocalProcess::new(RankId { job: launch.job, rank }, app, command.spawn()?, [out, err]);
        (slot.must_join, slot.pmi, slot.keyboard) = (launch.must_join, pmi, keyboard);
        self.slots.insert(number, slot);
        Ok(())
    }

    /// Also returns the other end of a debugger's input.
    fn open_input(&mut self, input: Input) -> io::Result<(OwnedFd, Option<PipeWriter>)> {
        match input {
            Input::Nothing => Ok((File::open("/dev/null")?.into(), None)),
            Input::Inherited => Ok((io::stdin().as_fd().try_clone_to_owned()?, None)),
            Input::Typed => io::pipe().map(|(reader, writer)| (reader.into(), Some(writer))),
            Input::Forwarded => {
                let (reader, writer) = io::pipe()?;
                rustix::io::ioctl_fionbio(&writer, true)?;
                self.stdin = Some((writer, Vec::new()));
                Ok((reader.into(), None))
            }
        }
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

    fn admit_callers(&mut self, events: &mut Vec<NodeEvent>) -> io::Result<()> {
        loop {
            let (socket, _) = match self.listener.accept() {
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
                accepted => accepted?,
            };
            let number = self.new_number();
            self.callers.extend(Client::new(socket).map(|caller| (number, caller)));
            self.hear(number, events);
        }
    }

    /// Answers a caller, once it has said hello.
    fn hear(&mut self, number: u32, events: &mut Vec<NodeEvent>) {
        let Some(mut caller) = self.callers.remove(&number) else { return };
        match caller.next_request() {
            Ok(None) => drop(self.callers.insert(number, caller)),
            Ok(Some(RankRequest::Hello { version, slot })) => match self.welcome(&mut caller, version, slot, events) {
                Ok(true) => self.slots.get_mut(&slot).expect("it was welcomed there").admit(caller),
                Ok(false) => drop(wire::send(&caller.socket, &Reply::Taken, &[])),
                Err(error) => drop(wire::send(&caller.socket, &Reply::Refused(format!("{error:#}")), &[])),
            },
            Ok(Some(RankRequest::Crashed { slot, fault })) => events.extend(self.examine_crash(caller, slot, fault)),
            Ok(Some(_)) | Err(_) => {}
        }
    }

    /// Returns false if another process has the caller's slot.
    fn welcome(&mut self, caller: &mut Client, version: u32, slot: u32, events: &mut Vec<NodeEvent>) -> Result<bool> {
        if version != protocol::VERSION {
            bail!("the library speaks version {version} of Ferry's protocol, and mpirun version {}", protocol::VERSION);
        }
        self.serve_slot(slot, SlotChannel::Requests, events);
        let slot = self.slots.get_mut(&slot).context("the rank that started this process has already ended")?;
        let (None, Some(job)) = (&slot.client, self.jobs.get_mut(&slot.id.job)) else { return Ok(false) };

        let below_script = caller.pid.filter(|&pid| Some(pid) != slot.leader());
        let (our_end, lifeline) = below_script.map(Lifeline::to).transpose()?.unzip();
        caller.lifeline = our_end;
        let (memory, holders) =
            job.memories.remove(&slot.runs).map_or_else(|| wire::new_shared_memory().map(|new| (new, 0)), Ok)?;
        let identity = Identity {
            job: Description { id: job.description.id.wrapping_add(slot.runs.into()), ..job.description.clone() },
            rank: slot.id.rank,
            app_number: slot.app,
            oversubscribed: job.oversubscribed,
            bindings: job.bindings.clone(),
            ancestor: Some(getpid().as_raw_pid()),
        };
        let descriptors: Vec<_> = [memory.as_fd()].into_iter().chain(lifeline.as_ref().map(AsFd::as_fd)).collect();
        // If the caller has died, that is noticed when its socket is next read.
        let _ = wire::send(&caller.socket, &Reply::Welcome(identity), &descriptors);
        if holders + 1 < job.local_size {
            job.memories.insert(slot.runs, (memory, holders + 1));
        }
        let process = ProcessInfo::of(caller.pid.map(Pid::as_raw_pid));
        events.push(NodeEvent::Joined { id: slot.id, run: slot.runs, is_guest: false, process });
        Ok(true)
    }

    fn new_number(&mut self) -> u32 {
        self.counter += 1;
        self.counter
    }
}

/// The status that a shell gives when it cannot run a command.
fn shell_status(error: &anyhow::Error) -> u8 {
    match error.downcast_ref().map(io::Error::kind) {
        Some(ErrorKind::NotFound) => 127,
        Some(ErrorKind::PermissionDenied) => 126,
        _ => 1,
    }
}

pub(super) fn pipe() -> io::Result<(OwnedFd, OwnedFd)> {
    io::pipe().map(|(reader, writer)| (reader.into(), writer.into()))
}

/// Like a pipe, but any language's runtime writes to it line by line.
pub(super) fn terminal() -> io::Result<(OwnedFd, OwnedFd)> {
    let flags = pty::OpenptFlags::RDWR | pty::OpenptFlags::NOCTTY | pty::OpenptFlags::CLOEXEC;
    let reader = pty::openpt(flags)?;
    pty::unlockpt(&reader)?;
    let writer = pty::ioctl_tiocgptpeer(&reader, flags)?;
    let mut settings = termios::tcgetattr(&writer)?;
    settings.make_raw();
    termios::tcsetattr(&writer, termios::OptionalActions::Now, &settings)?;
    Ok((reader, writer))
}
