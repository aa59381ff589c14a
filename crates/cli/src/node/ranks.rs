//! The ranks of one host: starting them, and letting them join their job.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, ErrorKind, PipeWriter, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::Instant;

use anyhow::{Context, Result, bail};
use ferry_boot::protocol::{self, ADDRESS_VARIABLE, Description, Identity, Reply, Request};
use ferry_boot::wire;
use rustix::event::PollFlags;
use rustix::process::{Pid, getpid};
use rustix::thread::CpuSet;
use rustix::{pty, termios};

use super::lookout::Lookout;
use super::process::{Command, Group, Lifeline, variable};
use super::program::{LOCAL_RANK_VARIABLES, Program, RANK_VARIABLES};
use super::seat::{Channel, Seat, Tenant};
use super::strays::Strays;
use super::topology::Set;
use super::{Assignment, Event, Exit, Failure, Input, Launch, RankId, RankOrder};
use crate::prefix::Prefix;

pub struct Ranks {
    host_name: String,
    pub(super) socket_name: String,
    listener: UnixListener,
    /// Seats and callers share one run of numbers.
    pub(super) next_number: u32,
    pub(super) seats: BTreeMap<u32, Seat>,
    /// Connections that have yet to say which seat they are from.
    callers: BTreeMap<u32, Tenant>,
    pub(super) jobs: HashMap<u32, Job>,
    /// The pipe to the rank that reads forwarded input, and what it has yet to take.
    pub(super) inlet: Option<(PipeWriter, Vec<u8>)>,
    lookout: Lookout,
    /// What ranks that have ended left running in their groups.
    detached: Vec<Group>,
    strays: Strays,
}

#[derive(Clone, Copy)]
pub enum Source {
    Listener,
    Lookout,
    Caller(u32),
    Seat(u32, Channel),
    Inlet,
}

pub(super) struct Job {
    pub description: Description,
    pub crowded: bool,
    pub local_size: usize,
    /// For each run that some rank has yet to join: its shared memory, and how many ranks have it.
    pub memories: HashMap<u32, (OwnedFd, usize)>,
}

impl Ranks {
    pub fn new(host_name: String) -> io::Result<Self> {
        let socket_name = format!("ferry-{:016x}", u64::from_ne_bytes(protocol::random()?));
        let listener = wire::listen(&socket_name)?;
        listener.set_nonblocking(true)?;
        let (next_number, seats, callers, jobs, inlet, detached) = Default::default();
        let (strays, lookout) = (Strays::of(&socket_name)?, Lookout::new());
        Ok(Self {
            host_name,
            socket_name,
            listener,
            next_number,
            seats,
            callers,
            jobs,
            inlet,
            lookout,
            detached,
            strays,
        })
    }

    /// Serves a process that this node did not start.
    pub fn adopt(&mut self, id: RankId, socket: UnixStream) -> io::Result<()> {
        let number = self.new_number();
        self.seats.insert(number, Seat::adopted(id, Tenant::new(socket)?));
        Ok(())
    }

    /// Takes over the name that restored ranks know their node by.
    pub(super) fn listen_as(&mut self, socket_name: String) -> io::Result<()> {
        (self.listener, self.socket_name) = (wire::listen(&socket_name)?, socket_name);
        self.listener.set_nonblocking(true)
    }

    pub(super) fn obey(&mut self, order: RankOrder, events: &mut Vec<Event>) {
        match order {
            RankOrder::Start(launch) => {
                let before = self.seats.len();
                let failure = self.start(&launch, events).err().map(|error| Failure {
                    status: shell_status(&error),
                    message: format!("on {}, {error:#}", self.host_name),
                });
                self.lookout.begin();
                events.push(Event::Started { job: launch.job, failure });
                for &Assignment { rank, .. } in &launch.ranks[self.seats.len() - before..] {
                    events.push(Event::Exited(RankId { job: launch.job, rank }, Exit::NeverStarted));
                }
            }
            RankOrder::Measure { host, binding } => {
                events.push(Event::Measured { host, size: binding.size().map_err(|error| format!("{error:#}")) })
            }
            RankOrder::Reply(id, reply) => {
                self.seats.values().filter(|seat| seat.id == id).for_each(|seat| seat.reply(&reply))
            }
            RankOrder::Input(bytes) => match &mut self.inlet {
                Some((_, waiting)) if !bytes.is_empty() => *waiting = bytes,
                _ => self.inlet = None,
            },
            RankOrder::Signal { job, signal } => {
                let seats = self.seats.values_mut().filter(|seat| job.is_none_or(|job| seat.id.job == job));
                seats.for_each(|seat| seat.signal(signal));
            }
            RankOrder::Release => {
                self.detached.drain(..).for_each(Group::release);
                self.strays.are_spared = true;
            }
        }
    }

    pub(super) fn watched(&self) -> impl Iterator<Item = (BorrowedFd<'_>, PollFlags, Source)> {
        let seats = self.seats.iter().flat_map(|(&number, seat)| {
            seat.watched().map(move |(descriptor, channel)| (descriptor, Source::Seat(number, channel)))
        });
        let callers = self.callers.iter().map(|(&number, caller)| (caller.socket.as_fd(), Source::Caller(number)));
        let lookout = self.lookout.descriptor().map(|descriptor| (descriptor, Source::Lookout));
        let readable = seats.chain(callers).chain(lookout).chain([(self.listener.as_fd(), Source::Listener)]);
        let inlet = self.inlet.as_ref().filter(|(_, waiting)| !waiting.is_empty());
        let writable = inlet.map(|(pipe, _)| (pipe.as_fd(), PollFlags::OUT, Source::Inlet));
        readable.map(|(descriptor, source)| (descriptor, PollFlags::IN, source)).chain(writable)
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.seats.values().filter_map(Seat::deadline).chain(self.lookout.next_search).min()
    }

    pub(super) fn attend(&mut self, source: Source, events: &mut Vec<Event>) {
        match source {
            Source::Listener => {
                if let Err(error) = self.admit_callers(events) {
                    let reason = format!("its ranks cannot all join: {error}; see `ulimit -Hn`");
                    events.push(Event::HostLost { name: self.host_name.clone(), reason });
                }
            }
            Source::Lookout => self.lookout.answer(&self.awaited(), events),
            Source::Caller(number) => self.hear(number, events),
            Source::Seat(number, channel) => {
                self.seats.get_mut(&number).into_iter().for_each(|seat| seat.attend(channel, events))
            }
            Source::Inlet => self.feed_inlet(events),
        }
    }

    pub(super) fn exited(&mut self, pid: Pid, exit: Exit) {
        self.seats.values_mut().filter(|seat| seat.leader() == Some(pid)).for_each(|seat| seat.exited(exit));
    }

    pub(super) fn settle(&mut self, events: &mut Vec<Event>) {
        let (now, before) = (Instant::now(), self.seats.len());
        if self.lookout.next_search.is_some_and(|due| due <= now) {
            self.lookout.search(&self.awaited(), events);
        }
        let finished = self.seats.extract_if(.., |_, seat| seat.settle(now, events));
        self.detached.extend(finished.filter_map(|(_, seat)| seat.into_detached()));
        if self.seats.len() < before {
            self.detached.retain(|group| !group.is_empty());
            self.jobs.retain(|&job, _| self.seats.values().any(|seat| seat.id.job == job));
        }
    }

    /// The ranks that must join their job and have not, each with its first process.
    fn awaited(&self) -> Vec<(RankId, Pid)> {
        let seats = self.seats.values().filter(|seat| seat.must_join && seat.runs == 0);
        seats.filter_map(|seat| Some((seat.id, seat.leader()?))).collect()
    }

    fn start(&mut self, launch: &Launch, events: &mut Vec<Event>) -> Result<()> {
        let cannot_run = |app: u32| format!("cannot run {}", launch.apps[app as usize].program.display());
        let (prefix, mut programs) = (Prefix::of_this_program()?, BTreeMap::new());
        for run in launch.ranks.chunk_by(|a, b| a.app == b.app) {
            let program = Program::prepare(&launch.apps[run[0].app as usize], launch, &prefix);
            programs.insert(run[0].app, program.with_context(|| cannot_run(run[0].app))?);
        }

        let (cpus, local_size) = (launch.binding.cpus()?, launch.ranks.len());
        let crowded = cpus.are_crowded_by(self.seats.len() + local_size);
        let job = Job { description: launch.description.clone(), crowded, local_size, memories: HashMap::new() };
        self.jobs.insert(launch.job, job);
        let threads =
            launch.ranks.iter().map(|assignment| programs[&assignment.app].threads.clamp(1, CpuSet::MAX_CPU)).sum();
        let shares = launch.binding.assign(&cpus.allowed, local_size, threads);
        for (index, assignment) in launch.ranks.iter().enumerate() {
            let pinned = assignment.pin.as_ref().map(|pin| launch.binding.pinned(&cpus.allowed, pin)).transpose()?;
            let share = pinned.as_ref().or(shares.as_ref().map(|shares| &shares[index]));
            if launch.binding.report {
                let state =
                    share.map_or("not bound".into(), |share| format!("bound to CPUs {:?}", Vec::from_iter(share)));
                events.push(Event::Notice(format!("rank {} on {} is {state}", assignment.rank, self.host_name)));
            }
            self.start_one(launch, index, &programs[&assignment.app], share)
                .with_context(|| cannot_run(assignment.app))?;
        }
        Ok(())
    }

    fn start_one(&mut self, launch: &Launch, index: usize, program: &Program, cpus: Option<&Set>) -> io::Result<()> {
        let (&Assignment { rank, app, input, .. }, number) = (&launch.ranks[index], self.new_number());
        let mut own = vec![variable(ADDRESS_VARIABLE, format!("{}/{number}", self.socket_name))?];
        for (names, value) in [(RANK_VARIABLES, rank as usize), (LOCAL_RANK_VARIABLES, index)] {
            for name in names {
                own.push(variable(name, value.to_string())?);
            }
        }
        let stdin = self.open_input(input)?;
        let (out, stdout) = if launch.terminal { terminal().or_else(|_| pipe())? } else { pipe()? };
        let (err, stderr) = pipe()?;
        let command = Command {
            program: program.path.as_os_str(),
            arguments: &program.arguments,
            environment: &program.environment.iter().chain(&own).collect::<Vec<_>>(),
            directory: Some(&program.directory),
            stdio: [stdin.as_fd(), stdout.as_fd(), stderr.as_fd()],
            cpus: cpus.map(mask),
        };
        let mut seat = Seat::new(RankId { job: launch.job, rank }, app, command.spawn()?, [out, err]);
        seat.must_join = launch.must_join;
        self.seats.insert(number, seat);
        Ok(())
    }

    fn open_input(&mut self, input: Input) -> io::Result<OwnedFd> {
        match input {
            Input::Nothing => Ok(File::open("/dev/null")?.into()),
            Input::Inherited => io::stdin().as_fd().try_clone_to_owned(),
            Input::Forwarded => {
                let (reader, writer) = io::pipe()?;
                rustix::io::ioctl_fionbio(&writer, true)?;
                self.inlet = Some((writer, Vec::new()));
                Ok(reader.into())
            }
        }
    }

    fn feed_inlet(&mut self, events: &mut Vec<Event>) {
        let Some((pipe, waiting)) = &mut self.inlet else { return };
        match pipe.write(waiting) {
            Ok(written) if written < waiting.len() => drop(waiting.drain(..written)),
            Ok(_) => {
                waiting.clear();
                events.push(Event::InputTaken);
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(_) => self.inlet = None,
        }
    }

    fn admit_callers(&mut self, events: &mut Vec<Event>) -> io::Result<()> {
        loop {
            let (socket, _) = match self.listener.accept() {
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
                accepted => accepted?,
            };
            let number = self.new_number();
            self.callers.extend(Tenant::new(socket).map(|caller| (number, caller)));
            self.hear(number, events);
        }
    }

    /// Answers a caller, once it has said hello.
    fn hear(&mut self, number: u32, events: &mut Vec<Event>) {
        let Some(mut caller) = self.callers.remove(&number) else { return };
        match caller.next_request() {
            Ok(None) => drop(self.callers.insert(number, caller)),
            Ok(Some(Request::Hello { version, seat })) => match self.welcome(&mut caller, version, seat, events) {
                Ok(Some(seat)) => seat.admit(caller),
                Ok(None) => drop(wire::send(&caller.socket, &Reply::Taken, &[])),
                Err(error) => drop(wire::send(&caller.socket, &Reply::Refused(format!("{error:#}")), &[])),
            },
            Ok(Some(_)) | Err(_) => {}
        }
    }

    /// Returns the caller's seat, unless another process has it.
    fn welcome(
        &mut self,
        caller: &mut Tenant,
        version: u32,
        seat: u32,
        events: &mut Vec<Event>,
    ) -> Result<Option<&mut Seat>> {
        if version != protocol::VERSION {
            bail!("the library speaks version {version} of Ferry's protocol, and mpirun version {}", protocol::VERSION);
        }
        let seat = self.seats.get_mut(&seat).context("the rank that started this process has already ended")?;
        seat.attend(Channel::Requests, events);
        let (None, Some(job)) = (&seat.tenant, self.jobs.get_mut(&seat.id.job)) else { return Ok(None) };

        let mut lifeline = None;
        if let Some(pid) = caller.pid.filter(|&pid| Some(pid) != seat.leader()) {
            (caller.lifeline, lifeline) = Some(Lifeline::to(pid)?).unzip();
        }
        let (memory, holders) =
            job.memories.remove(&seat.runs).map_or_else(|| wire::new_shared_memory().map(|new| (new, 0)), Ok)?;
        let identity = Identity {
            job: Description { id: job.description.id.wrapping_add(seat.runs.into()), ..job.description.clone() },
            rank: seat.id.rank,
            app_number: seat.app,
            crowded: job.crowded,
            ancestor: Some(getpid().as_raw_pid()),
        };
        let descriptors: Vec<_> = [memory.as_fd()].into_iter().chain(lifeline.as_ref().map(AsFd::as_fd)).collect();
        // A caller that has died is noticed like any other.
        let _ = wire::send(&caller.socket, &Reply::Welcome(identity), &descriptors);
        if holders + 1 < job.local_size {
            job.memories.insert(seat.runs, (memory, holders + 1));
        }
        events.push(Event::Joined { id: seat.id, run: seat.runs });
        Ok(Some(seat))
    }

    fn new_number(&mut self) -> u32 {
        self.next_number += 1;
        self.next_number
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

fn mask(cpus: &Set) -> CpuSet {
    let mut mask = CpuSet::new();
    cpus.iter().for_each(|&cpu| mask.set(cpu));
    mask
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
