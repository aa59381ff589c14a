//! Starting a job's ranks on this host.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, ErrorKind, PipeWriter};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use anyhow::{Context, Result};
use ferry_boot::protocol::ADDRESS_VARIABLE;
use ferry_boot::tripwires;
use ferry_system::topology::{Cpus, affinity, format_list, is_oversubscribed, quota, to_mask};
use rustix::{pty, termios};

use super::{LocalJob, Ranks};
use crate::binding::Workload;
use crate::node::environment::{LOCAL_RANK_VARIABLES, RANK_VARIABLES, SYNTHETIC_CPUS_VARIABLE};
use crate::node::local_process::LocalProcess;
use crate::node::pmi::PmiConnection;
use crate::node::program::Executable;
use crate::node::{Assignment, Input, Launch, NodeEvent, RankId};
use crate::prefix::install_prefix;
use crate::process::{ChildCommand, variable};

impl Ranks {
    pub(super) fn start(&mut self, launch: &Launch, events: &mut Vec<NodeEvent>) -> Result<()> {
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
                events.push(NodeEvent::Remark(format!("rank {} on {} is {state}", assignment.rank, self.host)));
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
    pub(super) fn open_input(&mut self, input: Input) -> io::Result<(OwnedFd, Option<PipeWriter>)> {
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
}

/// The status that a shell gives when it cannot run a command.
pub(super) fn shell_status(error: &anyhow::Error) -> u8 {
    match error.downcast_ref().map(io::Error::kind) {
        Some(ErrorKind::NotFound) => 127,
        Some(ErrorKind::PermissionDenied) => 126,
        _ => 1,
    }
}

pub fn pipe() -> io::Result<(OwnedFd, OwnedFd)> {
    io::pipe().map(|(reader, writer)| (reader.into(), writer.into()))
}

/// Like a pipe, but any language's runtime writes to it line by line.
pub fn terminal() -> io::Result<(OwnedFd, OwnedFd)> {
    let flags = pty::OpenptFlags::RDWR | pty::OpenptFlags::NOCTTY | pty::OpenptFlags::CLOEXEC;
    let reader = pty::openpt(flags)?;
    pty::unlockpt(&reader)?;
    let writer = pty::ioctl_tiocgptpeer(&reader, flags)?;
    let mut settings = termios::tcgetattr(&writer)?;
    settings.make_raw();
    termios::tcsetattr(&writer, termios::OptionalActions::Now, &settings)?;
    Ok((reader, writer))
}
