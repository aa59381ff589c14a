//! The command that starts `ferry agent` on other hosts: the batch system's own, or else `ssh`.

use std::env;
use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ferry_params::Params;

use super::allocation::SLURM_HOSTS;
use super::hosts::HostRecord;
use crate::words::starts_with_any;

/// A step of one task on each host, which has all that the job has there. `mpirun` itself decides when it ends.
const STEP: &str = "--ntasks-per-node=1 --overlap --whole --mem=0 --mpi=none --cpu-bind=none --kill-on-bad-exit=0 --no-kill \
    --wait=0 --input=all --quiet";

/// How the names start of variables that `srun` takes for flags. They describe the ranks, and would cut the step down to one
/// rank's share, or contradict it. The ranks get them all the same.
const STEP_VARIABLES: &str = "SLURM_CPUS_PER_ SRUN_CPUS_PER_ SLURM_TRES_PER_TASK SLURM_TRES_BIND SLURM_EXACT SLURM_EXCLUSIVE \
    SLURM_MEM_PER_ SLURM_MEM_BIND SLURM_NTASKS_PER_ SLURM_GPUS SLURM_GPU_BIND SLURM_CPU_BIND SLURM_HINT \
    SLURM_THREADS_PER_CORE SLURM_DISTRIBUTION SLURM_DIST_PLANESIZE SLURM_HOSTFILE SLURM_LABELIO SLURM_STDINMODE \
    SLURM_STDOUTMODE SLURM_STDERRMODE SLURM_OVERCOMMIT";

/// A step that asks for no GPUs inherits the job's request, of which one task on each host gets only a part. Slurm counts no
/// sockets for a step, so one that asks this gets all that the job has on its hosts.
const ALL_GPUS: &str = "SLURM_GPUS_PER_SOCKET=1";
/// The documented way to the same from Slurm 23.11 on. Such a step ends when a host fails, despite `--no-kill`.
const EXTERNAL_LAUNCHER: &str = "SLURM_EXTERNAL_LAUNCHER=1";

pub struct Starter {
    pub kind: StarterKind,
    /// Under Slurm they follow `env`, and may start with variables.
    words: Vec<String>,
    ferry: PathBuf,
}

#[derive(Clone, Copy, PartialEq)]
pub enum StarterKind {
    /// Every host is this one.
    Fork,
    /// `ssh`, or a command that is called as it is.
    Shell,
    Slurm,
    Pbs,
    Lsf,
    GridEngine,
}

impl Starter {
    /// `ferry` is that command's path on the other hosts.
    pub fn choose(params: &Params, ferry: PathBuf) -> Result<Self> {
        let agent = match params.plm_rsh_agent.as_str() {
            "" => batch_command().unwrap_or_else(|| "ssh".into()),
            "slurm" => "srun".into(),
            // Open MPI's value may list alternatives, as in "ssh : rsh".
            agents => agents.split(" : ").next().unwrap_or(agents).to_owned(),
        };
        let split = |line: String| shlex::split(&line).with_context(|| format!("cannot split {line:?} into words"));
        let mut words = split(format!("{agent} {}", params.plm_rsh_args))?;
        let step = format!("{STEP} {}", params.plm_slurm_args);
        let (kind, flags) = match words.first().and_then(|program| program.rsplit('/').next()).unwrap_or_default() {
            "fork" => (StarterKind::Fork, ""),
            "srun" => (StarterKind::Slurm, &*step),
            "pbs_tmrsh" => (StarterKind::Pbs, ""),
            "blaunch" => (StarterKind::Lsf, ""),
            "qrsh" => (StarterKind::GridEngine, "-inherit -V"),
            "ssh" => (StarterKind::Shell, "-x -T -oBatchMode=yes"),
            _ => (StarterKind::Shell, ""),
        };
        words.extend(split(flags.into())?);
        if kind == StarterKind::Slurm && has_gpus_by_task_or_job() {
            words.splice(
                ..0,
                [ALL_GPUS].into_iter().chain((!params.mpi_ft_enable).then_some(EXTERNAL_LAUNCHER)).map(Into::into),
            );
        }
        Ok(Self { kind, words, ferry })
    }

    /// Whether its agents call `mpirun` back. A batch system's command may not carry the standard streams at all, may hold them
    /// back or alter them, and may stall them all when one host stalls.
    pub fn calls_back(&self) -> bool {
        !matches!(self.kind, StarterKind::Fork | StarterKind::Shell)
    }

    /// Runs `ferry agent` with these arguments on one host, or under Slurm on several.
    pub fn command(&self, hosts: &[&HostRecord], arguments: &[OsString]) -> Result<Vec<OsString>> {
        ensure!(self.ferry.is_absolute(), "--prefix must be an absolute path");
        let remote = [self.ferry.clone().into(), "agent".into()].into_iter().chain(arguments.iter().cloned());
        let (mut words, host) = (Vec::from_iter(self.words.iter().map(OsString::from)), hosts[0]);
        match self.kind {
            StarterKind::Fork => words.clear(),
            StarterKind::Slurm => {
                let hidden = env::vars_os().map(|(name, _)| name).filter(|name| starts_with_any(name, STEP_VARIABLES));
                words.splice(..0, ["env".into()].into_iter().chain(hidden.flat_map(|name| ["-u".into(), name])));
                let (count, names) = (hosts.len(), Vec::from_iter(hosts.iter().map(|host| &*host.name)).join(","));
                words.extend(
                    [format!("--nodes={count}"), format!("--ntasks={count}"), format!("--nodelist={names}")]
                        .map(Into::into),
                );
            }
            StarterKind::Shell => {
                words.extend(host.user.iter().flat_map(|user| ["-l".into(), user.into()]));
                words.extend(host.port.iter().flat_map(|port| ["-p".into(), port.to_string().into()]));
                words.push(host.name.clone().into());
            }
            _ => words.push(host.name.clone().into()),
        }
        let meets_shell = matches!(self.kind, StarterKind::Shell | StarterKind::Lsf | StarterKind::GridEngine);
        for word in remote {
            words.push(if meets_shell {
                OsString::from_vec(shlex::bytes::try_quote(word.as_bytes())?.into())
            } else {
                word
            });
        }
        Ok(words)
    }
}

/// Whether the Slurm job has asked for GPUs by its tasks or in all, rather than for each host.
fn has_gpus_by_task_or_job() -> bool {
    let requests = ["SLURM_GPUS", "SLURM_GPUS_PER_TASK", "SLURM_NTASKS_PER_GPU", "SLURM_TRES_PER_TASK"];
    requests.into_iter().any(|name| {
        // Such as `2`, `a100:2` or `cpu=4,gres/gpu=2`.
        let has_gpus =
            |item: &str| (name.contains("GPU") || item.contains("gpu")) && item.rsplit([':', '=']).next() != Some("0");
        env::var(name).is_ok_and(|list| list.split_terminator(',').any(has_gpus))
    })
}

/// That of the batch job that this process runs in, if it is installed.
fn batch_command() -> Option<String> {
    let installed = |name: &str, (variable, below): (&str, &str)| {
        let home = env::var_os(variable).map(|home| Path::new(&home).join(below));
        let search = env::var_os("PATH").unwrap_or_default();
        let path = env::split_paths(&search).chain(home).map(|place| place.join(name)).find(|path| path.is_file())?;
        shlex::try_quote(path.to_str()?).ok().map(Into::into)
    };
    let is_in = |variables: &[&str]| variables.iter().all(|name| env::var_os(name).is_some());
    let architecture = format!("bin/{}", env::var("ARC").unwrap_or_default());
    match () {
        _ if is_in(&[SLURM_HOSTS]) => Some("srun".into()),
        _ if is_in(&["PBS_NODEFILE", "PBS_JOBID"]) => installed("pbs_tmrsh", ("PBS_EXEC", "bin")),
        _ if is_in(&["LSB_MCPU_HOSTS", "LSB_JOBID"]) => installed("blaunch", ("LSF_BINDIR", "")),
        _ if is_in(&["PE_HOSTFILE", "JOB_ID"]) => installed("qrsh", ("SGE_ROOT", &architecture)),
        _ => None,
    }
}
