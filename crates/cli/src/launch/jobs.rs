//! The launcher's jobs, the first and those spawned: starting them, and the state of each rank.

use std::collections::BTreeSet;
use std::env;
use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::ops::{Index, IndexMut};
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use ferry_boot::notices::Member;
use ferry_boot::protocol::Description;
use ferry_boot::{App, Layout, Spawned};
use ferry_params::Params;

use super::input::Forwarder;
use super::tree::Tree;
use crate::mpirun::{Hosts, Mapping, Options, Program, Spot, place};
use crate::node::{Assignment, Binding, Exit, HostImage, Input, Launch, RankId, RankOrder};

/// How the names of variables start that describe a host or a login, and so are not passed to other hosts.
const LOCAL_VARIABLES: [&str; 8] =
    ["HOSTNAME", "SSH_", "XDG_RUNTIME_DIR", "XDG_SESSION_", "SLURMD_", "SLURM_NODEID", "SLURM_STEP", "SLURM_TOPOLOGY"];

/// The same for what a batch system grants to each host separately.
const GRANTED_VARIABLES: [&str; 6] = [
    "CUDA_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "GPU_DEVICE_ORDINAL",
    "ZE_AFFINITY_MASK",
    "SLURM_CPUS_ON_NODE",
    "SLURM_GPUS_ON_NODE",
];

/// The same for what all hosts must agree on.
const PARAMETER_VARIABLES: [&str; 3] = ["FERRY_", "OMPI_MCA_", "FI_"];

pub struct Jobs {
    options: Options,
    secret: [u8; 32],
    universe_size: u32,
    all: Vec<Job>,
    running: usize,
}

pub struct Rank {
    pub host: usize,
    pub phase: Phase,
    /// Which of the MPI programs that it has run is the latest.
    pub run: u32,
    pub running: bool,
    exit: Option<Exit>,
    /// Whether it has printed what another MPI does when it meets a tripwire.
    pub has_tripped: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    Started,
    Joined,
    Finalized,
}

#[derive(Default)]
struct Job {
    id: u64,
    ranks: Vec<Rank>,
    /// The rank that waits to hear that this job has started.
    spawner: Option<RankId>,
    hosts_starting: usize,
    /// It could not be started in full, so how its ranks end is of no interest.
    cancelled: bool,
    any_joined: bool,
    /// A rank that ended without ever joining.
    absentee: Option<u32>,
}

impl Jobs {
    pub fn new(options: Options, secret: [u8; 32]) -> Self {
        Self { options, secret, universe_size: 1, all: Vec::new(), running: 0 }
    }

    /// Returns a forwarder if standard input needs one.
    pub fn start_first(&mut self, tree: &mut Tree, deadline: Option<Instant>) -> Result<Option<Forwarder>> {
        let Options { programs, mapping, binding, reader, universe_size, .. } = &self.options;
        if self.options.ignores_allocation {
            tree.hosts.forget_allocation();
        }
        // Only hosts that would get a rank are asked for their size. Their answers may call for other hosts.
        let (spots, slots) = loop {
            let (spots, slots) = place(programs, &mut tree.hosts, mapping, binding)?;
            let used: BTreeSet<_> = spots.iter().map(|spot| spot.host).filter(|&host| host != Hosts::HERE).collect();
            if let Some(refusal) = self.options.needs_one_host.as_ref().filter(|_| !used.is_empty()) {
                bail!("{refusal}");
            }
            let is_guessed = |&host: &usize| tree.hosts.all[host].size_matters && tree.hosts.all[host].size.is_none();
            match &Vec::from_iter(used.into_iter().filter(is_guessed))[..] {
                [] => break (spots, slots),
                guessed => tree.measure(guessed, binding, deadline)?,
            }
        };
        self.universe_size = universe_size.unwrap_or(slots).max(spots.len() as u32);
        if self.options.display_map {
            spots
                .iter()
                .enumerate()
                .for_each(|(rank, spot)| println!("rank {rank} on {}", tree.hosts.all[spot.host].name));
        }
        if self.options.is_dry_run {
            return Ok(None);
        }
        let (mut input, mut forwarder) = (None, None);
        if let Some(rank) = *reader {
            let host = spots.get(rank as usize).with_context(|| format!("--stdin: the job has no rank {rank}"))?.host;
            forwarder = (host != Hosts::HERE || io::stdin().is_terminal()).then(|| Forwarder::to(host));
            input = Some((rank, if forwarder.is_some() { Input::Forwarded } else { Input::Inherited }));
        }
        let apps = programs.iter().map(|program| program.app.clone()).collect();
        let launch = self.plan(apps, &spots, binding.clone(), None, &tree.params)?;
        self.start(launch, spots, input, None, tree)?;
        Ok(forwarder)
    }

    /// A spawned job takes the free slots of the first job's hosts, unless it names its own, and is not bound.
    pub fn spawn(&mut self, spawner: RankId, apps: Vec<App>, parent: Vec<u8>, tree: &mut Tree) -> Result<()> {
        ensure!(!self.options.is_copy, "a job that was restarted after an upgrade of Ferry cannot spawn");
        ensure!(!apps.is_empty() && apps.iter().all(|app| app.ranks > 0), "each program needs at least one process");
        let first = self.options.programs.first().cloned().unwrap_or_default();
        let with_hosts = |app: &App| match app.hosts {
            Some(_) => Program { app: app.clone(), host_file: None },
            None => Program {
                app: App { hosts: first.app.hosts.clone(), ..app.clone() },
                host_file: first.host_file.clone(),
            },
        };
        let Binding { only_cores, excluded, .. } = self.options.binding.clone();
        let binding = Binding { off: true, only_cores, excluded, ..Binding::default() };
        let programs: Vec<_> = apps.iter().map(with_hosts).collect();
        let mapping = Mapping { avoid_this_host: self.options.mapping.avoid_this_host, ..Mapping::default() };
        let (spots, _) = place(&programs, &mut tree.hosts, &mapping, &binding)?;
        let launch = self.plan(apps, &spots, binding, Some(parent), &tree.params)?;
        self.start(launch, spots, None, Some(spawner), tree)
    }

    /// Counts a process that is already running here as the first job.
    pub fn adopt(&mut self, tree: &mut Tree) -> RankId {
        let id = RankId { job: self.all.len() as u32, rank: 0 };
        self.record(Job::default(), [Hosts::HERE].into_iter(), tree);
        self.joined(id, 0);
        id
    }

    /// Counts the ranks of a checkpoint as the first job, each image's on the host in the same place.
    pub fn take_up(&mut self, images: &[HostImage], hosts: &[usize], tree: &mut Tree) {
        let Description { id, layout, universe_size, .. } = &images[0].description;
        let hosts = (0..layout.size()).map(|rank| hosts[layout.host_of(rank) as usize]);
        self.record(Job { id: *id, ..Job::default() }, hosts, tree);
        images.iter().flat_map(|image| &image.ranks).for_each(|rank| self.joined(rank.id, rank.runs - 1));
        self.universe_size = *universe_size;
    }

    pub fn first_id(&self) -> u64 {
        self.all[0].id
    }

    /// The first job's hosts, in the order of its layout.
    pub fn first_hosts(&self) -> Vec<usize> {
        let mut seen = BTreeSet::new();
        self.all[0].ranks.iter().map(|rank| rank.host).filter(|&host| seen.insert(host)).collect()
    }

    /// What every job gets besides the launcher's own.
    pub fn environment(&self) -> &[(OsString, OsString)] {
        &self.options.environment
    }

    pub fn running(&self) -> usize {
        self.running
    }

    /// Every rank of every job.
    pub fn ids(&self) -> Vec<RankId> {
        let ranks = |(job, state): (u32, &Job)| (0..state.ranks.len() as u32).map(move |rank| RankId { job, rank });
        (0..).zip(&self.all).flat_map(ranks).collect()
    }

    /// What ranks call a rank.
    pub fn member(&self, id: RankId) -> Member {
        (self.all[id.job as usize].id, id.rank)
    }

    pub fn find(&self, (job, rank): Member) -> Option<RankId> {
        let job = self.all.iter().position(|state| state.id == job && (rank as usize) < state.ranks.len())?;
        Some(RankId { job: job as u32, rank })
    }

    pub fn any_running(&self) -> bool {
        self.running > 0
    }

    /// One host has reported. Returns the spawner once its answer is known.
    pub fn started(&mut self, job: u32, failed: bool) -> Option<(RankId, Spawned)> {
        let job = &mut self.all[job as usize];
        job.hosts_starting -= 1;
        job.cancelled |= failed;
        let spawner = job.spawner.take_if(|_| failed || job.hosts_starting == 0)?;
        Some((spawner, Spawned { id: job.id, size: job.ranks.len() as u32 }))
    }

    pub fn joined(&mut self, id: RankId, run: u32) {
        (self[id].phase, self[id].run) = (Phase::Joined, run);
        self.all[id.job as usize].any_joined = true;
    }

    /// Returns whether the manner of its exit matters.
    pub fn exited(&mut self, id: RankId, exit: Exit, tree: &mut Tree) -> bool {
        self[id].exit = Some(exit);
        tree.hosts.all[self[id].host].ranks -= 1;
        self.running -= usize::from(std::mem::take(&mut self[id].running));
        let never_joined = self[id].phase == Phase::Started;
        let job = &mut self.all[id.job as usize];
        job.absentee = job.absentee.or(never_joined.then_some(id.rank));
        !job.cancelled
    }

    /// The first job's exit statuses, if the user has asked for them.
    pub fn exits(&self) -> Option<String> {
        let status = |rank: &Rank| match rank.exit {
            Some(Exit::Status(status)) => status.to_string(),
            Some(Exit::Signal(signal)) => (128 + signal).to_string(),
            Some(Exit::NeverStarted) | None => "?".into(),
        };
        let job = self.all.first().filter(|_| self.options.lists_exits)?;
        Some(Vec::from_iter(job.ranks.iter().map(status)).join(","))
    }

    /// A rank that will never join, though others of its job or those that spawned it wait for that.
    pub fn absentee(&self, job: u32) -> Option<RankId> {
        let state = &self.all[job as usize];
        state.absentee.filter(|_| (state.any_joined || job > 0) && !state.cancelled).map(|rank| RankId { job, rank })
    }

    /// Stops waiting for the ranks of these hosts.
    pub fn write_off(&mut self, hosts: &[usize]) {
        for rank in self.all.iter_mut().flat_map(|job| &mut job.ranks).filter(|rank| hosts.contains(&rank.host)) {
            self.running -= usize::from(std::mem::take(&mut rank.running));
        }
    }

    /// What every host is told of a new job.
    fn plan(
        &self,
        apps: Vec<App>,
        spots: &[Spot],
        binding: Binding,
        parent: Option<Vec<u8>>,
        params: &Params,
    ) -> Result<Launch> {
        let fresh = Description::new(Layout::from_names(spots.iter().map(|spot| spot.host)))?;
        let universe_size = self.universe_size.max(self.running as u32 + fresh.universe_size);
        Ok(Launch {
            job: self.all.len() as u32,
            must_join: (spots.len() > 1 || parent.is_some()) && !params.singleton,
            description: Description { secret: self.secret, universe_size, parent, ..fresh },
            apps,
            ranks: Vec::new(),
            directory: env::current_dir().context("the working directory is gone")?,
            environment: self.options.environment.clone(),
            withheld: self.options.withheld.clone(),
            binding,
            terminal: io::stdout().is_terminal(),
        })
    }

    fn start(
        &mut self,
        common: Launch,
        spots: Vec<Spot>,
        input: Option<(u32, Input)>,
        spawner: Option<RankId>,
        tree: &mut Tree,
    ) -> Result<()> {
        let layout = &common.description.layout;
        let mut parts = vec![(Hosts::HERE, Vec::new()); layout.host_count() as usize];
        for (rank, Spot { host, app, pin }) in (0..).zip(spots.iter().cloned()) {
            tree.reach(host)?;
            let input = input.filter(|&(reader, _)| reader == rank).map_or(Input::Nothing, |(_, input)| input);
            let part = &mut parts[layout.host_of(rank) as usize];
            part.0 = host;
            part.1.push(Assignment { rank, app, pin, input });
        }
        let job = Job { id: common.description.id, spawner, hosts_starting: parts.len(), ..Job::default() };
        self.record(job, spots.iter().map(|spot| spot.host), tree);
        for (host, ranks) in parts {
            let mut launch = Launch { ranks, ..common.clone() };
            if host != Hosts::HERE {
                launch.environment.splice(..0, portable_environment(&tree.hosts, &self.options));
            }
            if let Some(binding) = tree.hosts.all[host].binding.as_ref().filter(|_| !launch.binding.is_chosen()) {
                launch.binding.bind_to(binding)?;
            }
            tree.send(host, RankOrder::Start(launch.into()));
        }
        Ok(())
    }

    fn record(&mut self, job: Job, hosts: impl Iterator<Item = usize>, tree: &mut Tree) {
        let ranks: Vec<_> = hosts
            .map(|host| Rank { host, phase: Phase::Started, run: 0, running: true, exit: None, has_tripped: false })
            .collect();
        ranks.iter().for_each(|rank| tree.hosts.all[rank.host].ranks += 1);
        self.running += ranks.len();
        self.all.push(Job { ranks, ..job });
    }
}

impl Index<RankId> for Jobs {
    type Output = Rank;

    fn index(&self, id: RankId) -> &Rank {
        &self.all[id.job as usize].ranks[id.rank as usize]
    }
}

impl IndexMut<RankId> for Jobs {
    fn index_mut(&mut self, id: RankId) -> &mut Rank {
        &mut self.all[id.job as usize].ranks[id.rank as usize]
    }
}

fn portable_environment(hosts: &Hosts, options: &Options) -> impl Iterator<Item = (OsString, OsString)> {
    let granted = if hosts.are_allocated() { &GRANTED_VARIABLES[..] } else { &[] };
    env::vars_os().filter(move |(name, _)| {
        let is_among =
            |starts: &[&str]| starts.iter().any(|start| name.as_encoded_bytes().starts_with(start.as_bytes()));
        let is_passed = !options.passes_only_named || is_among(&PARAMETER_VARIABLES);
        options.named_variables.contains(name) || (is_passed && !is_among(&LOCAL_VARIABLES) && !is_among(granted))
    })
}
