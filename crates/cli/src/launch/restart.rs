//! What the head keeps in a checkpoint, and how a new head takes it up.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{env, fs, io};

use anyhow::{Context, Result, ensure};
use ferry_boot::App;
use ferry_params::{Loaded, Setting, Source};
use rustix::fs::{OFlags, fcntl_getfl};
use serde::{Deserialize, Serialize};

use super::Head;
use super::checkpoint::Purpose;
use super::fault_tolerance::FaultState;
use super::input::Forwarder;
use super::kvs::KeyValueStore;
use crate::checkpoint::{CheckpointPlan, StoredCheckpoint, WrittenFile};
use crate::mpirun::{AppContext, HostTable, Options, Style, merged};
use crate::node::{HostImage, StepSetup};
use crate::process::{isolate, public_id};

#[derive(Serialize, Deserialize)]
pub struct SavedJob {
    /// In the order of the job's layout.
    images: Vec<HostImage>,
    host_names: Vec<String>,
    has_network: bool,
    working_directory: PathBuf,
    settings: Vec<(String, String)>,
    environment: Vec<(OsString, OsString)>,
    plan: CheckpointPlan,
    /// Whether the plan's directory is this checkpoint's, wherever that is moved.
    is_as_planned: bool,
    style: Style,
    output_files: Vec<WrittenFile>,
    /// The file that took `mpirun`'s standard output.
    stdout: Option<WrittenFile>,
    kvs: KeyValueStore,
    faults: FaultState,
}

pub fn restart(stored: StoredCheckpoint, host_list: Option<String>, is_forced: bool) -> Result<ExitCode> {
    let mut state: SavedJob = stored.state()?;
    let place = &state.working_directory;
    env::set_current_dir(place).with_context(|| format!("cannot enter the job's directory {}", place.display()))?;
    state.output_files.iter().try_for_each(WrittenFile::check)?;
    let source = Source::File { path: stored.directory.clone(), line: 0 };
    let settings = state.settings.iter().cloned().map(|(name, value)| Setting { name, value, source: source.clone() });
    let mut params = Loaded::new(Vec::new(), settings.collect())?.params;
    if !params.trace.is_empty() {
        params.trace = format!("{}.{}", params.trace, public_id());
    }
    let highest_pid = state.images.iter().map(|image| image.highest_pid).max().unwrap_or(1);
    isolate(highest_pid)?;

    let mut options = Options::default();
    (options.style, options.environment) = (state.style.clone(), state.environment.clone());
    (options.plan, options.settings) = (state.plan.clone(), state.settings.clone());
    options.is_copy = env::current_exe()?.starts_with(stored.images.canonicalize()?);
    if state.is_as_planned {
        options.plan.directory = Some(stored.directory.clone());
    }
    let mut head = Head::new(options, params, state.images[0].description.secret)?;
    (head.kvs, head.faults) = (std::mem::take(&mut state.kvs), std::mem::take(&mut state.faults));
    head.tree.root.reserved_pids = Some(highest_pid);
    let hosts = state.choose_hosts(&mut head.tree.hosts, host_list)?;
    head.tree.reach(hosts.iter().copied())?;
    head.jobs.take_up(&state.images, &hosts, &mut head.tree);
    for id in head.jobs.ids() {
        head.inspector.admit(id, &head.tree.hosts.all[head.jobs[id].host].name);
    }

    let (criu, images) = (head.tree.params.criu.clone(), stored.images.clone());
    let setup = StepSetup { criu, images, has_network: state.has_network, image: None, is_forced };
    let setups = state.images.iter().map(|image| StepSetup { image: Some(image.clone()), ..setup.clone() });
    let setups = hosts.into_iter().zip(setups).collect();
    head.begin_round(Purpose::Restart(stored, state.into()), setups);
    head.serve_control();
    head.supervise()
}

impl SavedJob {
    pub fn add(&mut self, image: HostImage) {
        self.images.push(image);
        self.images.sort_by_key(|image| image.ranks[0].id);
    }

    fn choose_hosts(&self, hosts: &mut HostTable, list: Option<String>) -> Result<Vec<usize>> {
        let list = list.or_else(|| hosts.allocation.is_empty().then(|| self.host_names.join(",")));
        let shares = hosts.for_program(&AppContext { app: App { hosts: list, ..App::default() }, host_file: None })?;
        let (shares, needed) = (merged(&shares), self.images.len());
        ensure!(shares.len() >= needed, "the job ran on {needed} hosts and needs as many, not {}", shares.len());
        Ok(shares[..needed].iter().map(|share| share.host).collect())
    }
}

impl Head {
    /// Call it only once the ranks have stopped and all their requests have been handled.
    pub(super) fn state(&self, checkpoint: &Path, has_network: bool) -> Result<SavedJob> {
        let hosts = self.jobs.first_hosts();
        let name = |&host: &usize| if host == HostTable::HERE { "localhost" } else { &self.tree.hosts.all[host].name };
        let plan = self.checkpoints.plan.clone();
        Ok(SavedJob {
            images: Vec::new(),
            host_names: hosts.iter().map(name).map(Into::into).collect(),
            has_network,
            working_directory: env::current_dir().context("the working directory is gone")?,
            settings: self.jobs.options.settings.clone(),
            environment: self.jobs.options.environment.clone(),
            is_as_planned: plan.directory.as_deref() == Some(checkpoint),
            plan,
            style: self.output.style.clone(),
            output_files: self.output.written_files()?,
            stdout: stdout_file().map(WrittenFile::note).transpose()?,
            kvs: self.kvs.clone(),
            faults: self.faults.clone(),
        })
    }

    /// Rewinds the files of the job's output, and standard output too if it is appended to the same file as before.
    pub(super) fn rewind_output(&mut self, state: &SavedJob) -> Result<()> {
        let stdout = stdout_file().filter(|_| fcntl_getfl(io::stdout()).is_ok_and(|it| it.contains(OFlags::APPEND)));
        let stdout = state.stdout.iter().filter(|file| Some(&file.path) == stdout.as_ref() && file.check().is_ok());
        for file in stdout.chain(&state.output_files) {
            file.rewind()?.iter().for_each(|remark| self.output.say(&format!("ferry: {remark}")));
        }
        self.output.is_restarted = true;
        state.output_files.iter().try_for_each(|file| Ok(self.output.go_on_with(&file.path)?))
    }

    /// Resumes forwarding standard input, once the restored ranks are running.
    pub(super) fn go_on_from(&mut self, state: &SavedJob, hosts: &[usize]) {
        let reader = state.images.iter().zip(hosts).find(|(image, _)| image.reads_input());
        self.input = reader.map(|(_, &host)| Forwarder::to(host));
    }
}

fn stdout_file() -> Option<PathBuf> {
    fs::read_link("/proc/self/fd/1").ok().filter(|path| path.is_file())
}
