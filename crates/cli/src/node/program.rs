//! A program made ready to run on this host: found, and given an environment in which it loads Ferry.

use std::borrow::Cow;
use std::env;
use std::ffi::{CString, OsStr, OsString};
use std::io::{self, ErrorKind};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};
use ferry_boot::App;
use ferry_params::{Params, Redirection};
use rustix::fs::{Access, access};

use super::Launch;
use super::environment::Environment;
use super::redirection::{preload_heap_list, redirect};
use super::wrapped::CommandLine;
use crate::prefix::install_prefix;
use crate::process::c_string;

/// The variables that say how many threads a rank runs, or has been given CPUs for.
const THREAD_VARIABLES: [&str; 2] = ["OMP_NUM_THREADS", "SLURM_CPUS_PER_TASK"];

pub struct Executable {
    pub path: PathBuf,
    pub arguments: Vec<CString>,
    pub directory: PathBuf,
    /// All but the variables that differ from rank to rank.
    pub environment: Vec<CString>,
    /// The threads that each rank is expected to run, if its environment says.
    pub threads: Option<usize>,
    /// Whether a rank may turn out to have an MPI of its own, and so is offered PMI.
    pub may_keep_its_mpi: bool,
}

impl Executable {
    pub fn prepare(app: &App, launch: &Launch, prefix: &Path) -> Result<Self> {
        let directory = app.directory.as_ref().map_or_else(|| launch.directory.clone(), |to| launch.directory.join(to));
        ensure!(directory.is_dir(), "the working directory {} does not exist", directory.display());
        let mut environment = Environment::of(app, launch);
        environment.set("PWD", &directory);
        let path = find(app, &[&directory, &launch.directory], environment.get("PATH"))?;
        let command = CommandLine { program: &path, arguments: &app.arguments, directory: &directory };
        let is_sure = redirect(&command, launch.redirection, launch.is_ilp64, prefix, &mut environment)?;
        if launch.lists_heap {
            preload_heap_list(&command, prefix, &mut environment);
        }
        let count = |name| environment.get(name)?.to_str()?.split(',').next()?.trim().parse::<u16>().ok();
        let threads = THREAD_VARIABLES.into_iter().filter_map(count).max().filter(|&threads| threads > 0);
        let words = [&app.program].into_iter().chain(&app.arguments);
        Ok(Self {
            path,
            arguments: words.map(|word| c_string(word)).collect::<Result<_, _>>()?,
            directory,
            environment: environment.strings()?,
            may_keep_its_mpi: launch.must_join && !is_sure,
            threads: threads.map(Into::into),
        })
    }

    /// What to run, with all its arguments, for the program to run below a wrapper that may be empty.
    pub fn below<'a>(&'a self, wrapper: &'a [OsString]) -> io::Result<(&'a OsStr, Cow<'a, [CString]>)> {
        let Some(name) = wrapper.first() else { return Ok((self.path.as_ref(), Cow::Borrowed(&self.arguments))) };
        let words = wrapper.iter().map(|word| c_string(word)).chain([c_string(self.path.as_ref())]);
        Ok((name, words.chain(self.arguments[1..].iter().cloned().map(Ok)).collect::<io::Result<_>>()?))
    }
}

/// Becomes a program, with Ferry's libraries in place of its own MPI's.
pub fn exec(name: OsString, arguments: Vec<OsString>) -> Result<ExitCode> {
    let (mut environment, app) = (Environment(env::vars_os().collect()), App { program: name, ..App::default() });
    let cannot_run = || format!("cannot run {}", app.program.display());
    let path = find(&app, &[".".as_ref()], environment.get("PATH")).with_context(cannot_run)?;
    let how = Some(Params::load()?.redirection).filter(|&how| how != Redirection::None).unwrap_or(Redirection::Auto);
    let command = CommandLine { program: &path, arguments: &arguments, directory: ".".as_ref() };
    redirect(&command, how, false, &install_prefix()?, &mut environment).with_context(cannot_run)?;
    Err(Command::new(path).arg0(&app.program).args(arguments).envs(environment.0).exec()).with_context(cannot_run)
}

/// Looks in the app's own path, then in `PATH` as a shell would, then in the working directories.
fn find(app: &App, directories: &[&Path], path: Option<&OsStr>) -> io::Result<PathBuf> {
    let path = path.filter(|_| !app.program.as_encoded_bytes().contains(&b'/'));
    let searched = app.path.as_deref().into_iter().chain(path).flat_map(env::split_paths);
    let places = searched.map(|place| directories[0].join(place)).chain(directories.iter().map(Into::into));
    let mut failure = io::Error::new(ErrorKind::NotFound, "there is no such program");
    for candidate in places.map(|place| place.join(&app.program)).filter(|candidate| candidate.is_file()) {
        if access(&candidate, Access::EXEC_OK).is_ok() {
            return Ok(candidate);
        }
        failure = io::Error::new(ErrorKind::PermissionDenied, format!("{} is not executable", candidate.display()));
    }
    Err(failure)
}
