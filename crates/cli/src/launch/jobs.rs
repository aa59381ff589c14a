//! The launcher's jobs, the first and those spawned: starting them, and the state of each rank.

use std::collections::BTreeSet;
use std::env;
use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::ops::{Index, IndexMut};
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use ferry_boot::notices::ProcessName;
use ferry_boot::protocol::Description;
use ferry_boot::{App, RankMap, Spawned};
use ferry_params::{CheckKind, Params};

use super::input::Forwarder;
use super::tree::Tree;
use crate::binding::Binding;
use crate::mpirun::{AppContext, HostTable, MapOptions, Options, Placement, place};
use crate::node::{Assignment, HostImage, Input, Launch, RankCommand, RankId};
use crate::process::Exit;
use crate::words::starts_with_any;

/// How the names of variables start that describe a host or a login, and so are not passed to other hosts.
const LOCAL_VARIABLES: &str =
    "HOSTNAME SSH_ XDG_RUNTIME_DIR XDG_SESSION_ SLURMD_ SLURM_NODEID SLURM_STEP SLURM_TOPOLOGY";

/// How the names start of variables that a batch system grants to each host separately.
const GRANTED_VARIABLES: &str = "CUDA_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES GPU_DEVICE_ORDINAL ZE_AFFINITY_MASK \
    SLURM_CPUS_ON_NODE SLURM_GPUS_ON_NODE SLINGSHOT_ SLURM_CPU_BIND PBS_NODENUM PBS_TASKNUM PBS_VNODENUM SGE_BINDING LSB_BIND_";

/// How the names start of variables that all hosts must agree on.
const PARAMETER_VARIABLES: &str = "FERRY_ OMPI_MCA_ FI_ UCX_";

pub struct Jobs {
    pub options: Options,
    secret: [u8; 32],
    universe_size: u32,
    all: Vec<JobRecord>,
    running: usize,
}

#[derive(Default)]
pub struct RankRecord {
    pub host: usize,
    pub phase: Phase,
    /// A script may run several MPI programs in turn; this counts those before the latest.
    pub run: u32,
    pub running: bool,
    exit: Option<Exit>,
    /// Whether it has printed what another MPI does when it meets a tripwire.
    pub has_tripped: bool,
    /// Whether its program has been told that `MPI_Finalize` need not wait for the ranks that left early.
    pub is_excused: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Phase {
    #[default]
    Started,
    Joined,
    Finalized,
}

#[derive(Default)]
struct JobRecord {
    id: u64,
    ranks: Vec<RankRecord>,
    /// The rank that waits to hear that this job has started.
    spawner: Option<RankId>,
    hosts_starting: usize,
    /// It could not be started in full, so how its ranks end is of no interest.
    cancelled: bool,
    any_joined: bool,
    /// A rank that ended without ever joining.
    missing_rank: Option<u32>,
}

impl Jobs {
    pub fn new(options: Options, secret: [u8; 32]) -> Self {
        Self { options, secret, universe_size: 1, all: Vec::new(), running: 0 }
    }

    /// Returns a forwarder if standard input needs one.
    pub fn start_first(&mut self, tree: &mut Tree, deadline: Option<Instant>) -> Result<Option<Forwarder>> {
        let Options { programs, mapping, binding, reader, universe_size, .. } = &self.options;
        if self.options.ignores_allocation {
            tree.hosts.allocation.clear();
        }
        // Only hosts that would get a rank are asked for their size. Their answers may call for other hosts.
        let (placements, slots) = loop {
            let (placements, slots) = place(programs, &mut tree.hosts, mapping, binding)?;
            let used: BTreeSet<_> =
                placements.iter().map(|rank| rank.host).filter(|&host| host != HostTable::HERE).collect();
            if let Some(refusal) = self.options.needs_one_host.as_ref().filter(|_| !used.is_empty()) {
                bail!("{refusal}");
            }
            let is_guessed = |&host: &usize| tree.hosts.all[host].size_matters && tree.hosts.all[host].size.is_none();
            match &Vec::from_iter(used.into_iter().filter(is_guessed))[..] {
                [] => break (placements, slots),
                guessed => {
                    tree.reach(placements.iter().map(|rank| rank.host))?;
                    tree.measure(guessed, binding, deadline)?;
                }
            }
        };
        self.universe_size = universe_size.unwrap_or(slots).max(placements.len() as u32);
        if self.options.display_map {
            for (rank, placement) in placements.iter().enumerate() {
                println!("rank {rank} on {}", tree.hosts.all[placement.host].name);
            }
        }
        if self.options.is_dry_run {
            return Ok(None);
        }
        let absent = |rank| format!("--stdin: the job has no rank {rank}");
        let reader = reader.map(|rank| placements.get(rank as usize).with_context(|| absent(rank))).transpose()?;
        tree.reach(placements.iter().map(|rank| rank.host))?;
        let cannot_inherit = reader.filter(|rank| !tree.is_own(rank.host) || io::stdin().is_terminal());
        let forwarder = cannot_inherit.map(|rank| Forwarder::to(rank.host));
        let apps = programs.iter().map(|program| program.app.clone()).collect();
        let launch = self.plan(apps, &placements, binding.clone(), &tree.params)?;
        self.start(launch, &placements, if forwarder.is_some() { Input::Forwarded } else { Input::Inherited }, tree)?;
        Ok(forwarder)
    }

    /// A spawned job takes the free slots of the first job's hosts, unless it names its own, and is not bound.
    pub fn spawn(&mut self, spawner: RankId, apps: Vec<App>, parent: Vec<u8>, tree: &mut Tree) -> Result<()> {
        ensure!(!self.options.is_copy, "a job that was restarted after an upgrade of Ferry cannot spawn");
        ensure!(!apps.is_empty() && apps.iter().all(|app| app.ranks > 0), "each program needs at least one process");
        let first = self.options.programs.first().cloned().unwrap_or_default();
        let with_hosts = |app: &App| {
            let host_file = first.host_file.clone().filter(|_| app.hosts.is_none());
            AppContext { app: App { hosts: app.hosts.clone().or(first.app.hosts.clone()), ..app.clone() }, host_file }
        };
        let Binding { hardware, only_cores, excluded, .. } = self.options.binding.clone();
        let binding = Binding { hardware, off: true, only_cores, excluded, ..Binding::default() };
        let programs: Vec<_> = apps.iter().map(with_hosts).collect();
        let mapping = MapOptions { avoid_this_host: self.options.mapping.avoid_this_host, ..MapOptions::default() };
        let (placements, _) = place(&programs, &mut tree.hosts, &mapping, &binding)?;
        tree.reach(placements.iter().map(|rank| rank.host))?;
        let mut launch = self.plan(apps, &placements, binding, &tree.params)?;
        launch.description.parent = Some(parent);
        self.start(launch, &placements, Input::Nothing, tree).map(|job| job.spawner = Some(spawner))
    }

    /// Counts a process that is already running here as the first job.
    pub fn adopt(&mut self, tree: &mut Tree) -> RankId {
        let id = RankId { job: self.all.len() as u32, rank: 0 };
        tree.reach([HostTable::HERE]).expect("this host alone needs no command");
        self.record(JobRecord::default(), [HostTable::HERE].into_iter(), tree);
        self.joined(id, 0);
        id
    }

    /// Counts the ranks of a checkpoint as the first job, each image's on the host in the same place.
    pub fn take_up(&mut self, images: &[HostImage], hosts: &[usize], tree: &mut Tree) {
        let Description { id, layout, universe_size, .. } = &images[0].description;
        let hosts = (0..layout.size()).map(|rank| hosts[layout.host_of(rank) as usize]);
        self.record(JobRecord { id: *id, ..JobRecord::default() }, hosts, tree);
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

    pub fn running(&self) -> usize {
        self.running
    }

    pub fn size_of(&self, job: u32) -> usize {
        self.all[job as usize].ranks.len()
    }

    /// Every rank of every job.
    pub fn ids(&self) -> Vec<RankId> {
        let ranks =
            |(job, state): (u32, &JobRecord)| (0..state.ranks.len() as u32).map(move |rank| RankId { job, rank });
        (0..).zip(&self.all).flat_map(ranks).collect()
    }

    /// The name by which ranks know a rank.
    pub fn member(&self, id: RankId) -> ProcessName {
        (self.all[id.job as usize].id, id.rank)
    }

    pub fn find(&self, (job, rank): ProcessName) -> Option<RankId> {
        let job = self.all.iter().position(|state| state.id == job && (rank as usize) < state.ranks.len())?;
        Some(RankId { job: job as u32, rank })
    }

    /// One host has started its ranks, or failed to. Returns the spawner once the spawn's outcome is known.
    pub fn started(&mut self, job: u32, failed: bool) -> Option<(RankId, Spawned)> {
        let job = &mut self.all[job as usize];
        job.hosts_starting -= 1;
        job.cancelled |= failed;
        let spawner = job.spawner.take_if(|_| failed || job.hosts_starting == 0)?;
        Some((spawner, Spawned { id: job.id, size: job.ranks.len() as u32 }))
    }

    pub fn joined(&mut self, id: RankId, run: u32) {
        (self[id].phase, self[id].run, self[id].is_excused) = (Phase::Joined, run, false);
        self.all[id.job as usize].any_joined = true;
    }

    /// Returns whether the rank's exit status matters, which it does not in a job that failed to start.
    pub fn exited(&mut self, id: RankId, exit: Exit, tree: &mut Tree) -> bool {
        self[id].exit = Some(exit);
        tree.hosts.all[self[id].host].ranks -= 1;
        self.running -= usize::from(std::mem::take(&mut self[id].running));
        let never_joined = self[id].phase == Phase::Started;
        let job = &mut self.all[id.job as usize];
        job.missing_rank = job.missing_rank.or(never_joined.then_some(id.rank));
        !job.cancelled
    }

    /// The first job's exit statuses, if the user has asked for them.
    pub fn exits(&self) -> Option<String> {
        let status =
            |rank: &RankRecord| rank.exit.and_then(Exit::status).map_or("?".into(), |status| status.to_string());
        let job = self.all.first().filter(|_| self.options.lists_exits)?;
        Some(Vec::from_iter(job.ranks.iter().map(status)).join(","))
    }

    /// A rank that will never join, though others of its job or those that spawned it wait for that.
    pub fn missing_rank(&self, job: u32) -> Option<RankId> {
        let state = &self.all[job as usize];
        let is_awaited = (state.any_joined || job > 0) && !state.cancelled;
        state.missing_rank.filter(|_| is_awaited).map(|rank| RankId { job, rank })
    }

    /// Stops waiting for the ranks of these hosts.
    pub fn write_off(&mut self, hosts: &[usize]) {
        for rank in self.all.iter_mut().flat_map(|job| &mut job.ranks).filter(|rank| hosts.contains(&rank.host)) {
            self.running -= usize::from(std::mem::take(&mut rank.running));
        }
    }

    /// What every host is told of a new job.
    fn plan(&self, apps: Vec<App>, placements: &[Placement], binding: Binding, params: &Params) -> Result<Launch> {
        let fresh = Description::new(RankMap::from_names(placements.iter().map(|rank| rank.host)));
        let universe_size = self.universe_size.max(self.running as u32 + fresh.universe_size);
        Ok(Launch {
            job: self.all.len() as u32,
            must_join: (placements.len() > 1 || !self.all.is_empty()) && !params.singleton,
            redirection: params.redirection,
            is_ilp64: self.options.is_ilp64,
            lists_heap: params.check
                && [CheckKind::Overrun, CheckKind::Freed].iter().any(|it| !params.check_ignore.contains(it)),
            description: Description { secret: self.secret, universe_size, ..fresh },
            apps,
            ranks: Vec::new(),
            directory: env::current_dir().context("the working directory is gone")?,
            environment: self.options.environment.clone(),
            withheld: self.options.withheld.clone(),
            binding,
            terminal: io::stdout().is_terminal(),
        })
    }

    /// `input` is for the rank that reads standard input.
    fn start(&mut self, common: Launch, places: &[Placement], input: Input, tree: &mut Tree) -> Result<&mut JobRecord> {
        let layout = &common.description.layout;
        let mut parts = vec![(HostTable::HERE, Vec::new()); layout.host_count() as usize];
        let debugging = Some(&self.options.debugging).filter(|it| common.job == 0 && (it.gdb || it.xterm.is_some()));
        let mut wrappers = debugging.map(|it| it.wrappers(layout.size())).transpose()?.into_iter().flatten();
        let usual_input = if debugging.is_some_and(|it| it.has_console()) { Input::Typed } else { Input::Nothing };
        for (rank, Placement { host, app, pin }) in (0..).zip(places.iter().cloned()) {
            let input =
                if self.options.reader == Some(rank) && usual_input != Input::Typed { input } else { usual_input };
            let part = &mut parts[layout.host_of(rank) as usize];
            part.0 = host;
            part.1.push(Assignment { rank, app, pin, input, wrapper: wrappers.next().unwrap_or_default() });
        }
        let job = JobRecord { id: common.description.id, hosts_starting: parts.len(), ..JobRecord::default() };
        self.record(job, places.iter().map(|rank| rank.host), tree);
        for (host, ranks) in parts {
            let mut launch = Launch { ranks, ..common.clone() };
            if !tree.is_own(host) {
                launch.environment.splice(..0, portable_environment(&tree.hosts, &self.options));
            }
            if let Some(binding) = tree.hosts.all[host].binding.as_ref().filter(|_| !launch.binding.is_chosen()) {
                launch.binding.bind_to(binding)?;
            }
            tree.send(host, RankCommand::Start(launch.into()));
        }
        Ok(&mut self.all[common.job as usize])
    }

    fn record(&mut self, job: JobRecord, hosts: impl Iterator<Item = usize>, tree: &mut Tree) {
        let ranks: Vec<_> = hosts.map(|host| RankRecord { host, running: true, ..RankRecord::default() }).collect();
        ranks.iter().for_each(|rank| tree.hosts.all[rank.host].ranks += 1);
        self.running += ranks.len();
        self.all.push(JobRecord { ranks, ..job });
    }
}

impl Index<RankId> for Jobs {
    type Output = RankRecord;

    fn index(&self, id: RankId) -> &RankRecord {
        &self.all[id.job as usize].ranks[id.rank as usize]
    }
}

impl IndexMut<RankId> for Jobs {
    fn index_mut(&mut self, id: RankId) -> &mut RankRecord {
        &mut self.all[id.job as usize].ranks[id.rank as usize]
    }
}

fn portable_environment(hosts: &HostTable, options: &Options) -> impl Iterator<Item = (OsString, OsString)> {
    let granted = if hosts.allocation.is_empty() { "" } else { GRANTED_VARIABLES };
    env::vars_os().filter(move |(name, _)| {
        let is_passed = !options.passes_only_named || starts_with_any(name, PARAMETER_VARIABLES);
        let is_local = starts_with_any(name, LOCAL_VARIABLES) || starts_with_any(name, granted);
        options.named_variables.contains(name) || (is_passed && !is_local)
    })
}
