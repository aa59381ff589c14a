//! A program made ready to run on this host: found, and given an environment in which it loads Ferry.

#[path = "../../../audit/src/names.rs"]
mod names;

use std::collections::BTreeMap;
use std::env;
use std::ffi::{CString, OsStr, OsString};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};
use elf::ElfStream;
use elf::abi::{DT_NEEDED, DT_RPATH, DT_RUNPATH};
use elf::endian::NativeEndian;
use ferry_boot::protocol::{ADDRESS_VARIABLE, CLAIM_VARIABLE};
use ferry_boot::{App, CONTACT_VARIABLES, tripwires};
use rustix::fs::{Access, access};

use super::Launch;
use crate::prefix::install_prefix;
use crate::process::{c_string, variable};
use crate::words::starts_with_any;

/// The variables that differ from rank to rank: Open MPI's, Hydra's and ours.
pub const RANK_VARIABLES: [&str; 3] = ["OMPI_COMM_WORLD_RANK", "PMI_RANK", "FERRY_RANK"];
pub const LOCAL_RANK_VARIABLES: [&str; 3] =
    ["OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_NODE_RANK", "MPI_LOCALRANKID"];
/// Sets the parameter `synthetic_cpus`.
pub const SYNTHETIC_CPUS_VARIABLE: &str = "FERRY_SYNTHETIC_CPUS";

/// The variables that say how many threads a rank runs, or has been given CPUs for.
const THREAD_VARIABLES: [&str; 2] = ["OMP_NUM_THREADS", "SLURM_CPUS_PER_TASK"];

/// How the names of MPI libraries start, whether we have them or not.
const MPI_LIBRARIES: &str =
    "libmpi.so libmpich.so libmpi_abi.so libmpich_ libmpi_cray libmpi_gnu libmpi_ibm libmpi_intel";

pub struct Executable {
    pub path: PathBuf,
    pub arguments: Vec<CString>,
    pub directory: PathBuf,
    /// All but the variables that differ from rank to rank.
    pub environment: Vec<CString>,
    /// The threads that each rank is expected to run, if its environment says.
    pub threads: Option<usize>,
}

struct Environment(BTreeMap<OsString, OsString>);

impl Executable {
    pub fn prepare(app: &App, launch: &Launch, prefix: &Path) -> Result<Self> {
        let directory = app.directory.as_ref().map_or_else(|| launch.directory.clone(), |to| launch.directory.join(to));
        ensure!(directory.is_dir(), "the working directory {} does not exist", directory.display());
        let mut environment = Environment::of(app, launch);
        environment.set("PWD", &directory);
        let path = find(app, &[&directory, &launch.directory], environment.get("PATH"))?;
        environment.redirect(&path, prefix)?;
        let count = |name| environment.get(name)?.to_str()?.split(',').next()?.trim().parse::<u16>().ok();
        let threads = THREAD_VARIABLES.into_iter().filter_map(count).max().filter(|&threads| threads > 0);
        let words = [&app.program].into_iter().chain(&app.arguments);
        Ok(Self {
            path,
            arguments: words.map(|word| c_string(word)).collect::<Result<_, _>>()?,
            directory,
            environment: environment.0.iter().map(|(name, value)| variable(name, value)).collect::<Result<_, _>>()?,
            threads: threads.map(Into::into),
        })
    }
}

pub fn is_mpi_library(name: &str) -> bool {
    starts_with_any(name, MPI_LIBRARIES)
}

/// Becomes a program, with Ferry's libraries in place of its own MPI's.
pub fn exec(name: OsString, arguments: Vec<OsString>) -> Result<ExitCode> {
    let (mut environment, app) = (Environment(env::vars_os().collect()), App { program: name, ..App::default() });
    let cannot_run = || format!("cannot run {}", app.program.display());
    let path = find(&app, &[".".as_ref()], environment.get("PATH")).with_context(cannot_run)?;
    environment.redirect(&path, &install_prefix()?).with_context(cannot_run)?;
    Err(Command::new(path).arg0(&app.program).args(arguments).envs(environment.0).exec()).with_context(cannot_run)
}

impl Environment {
    fn of(app: &App, launch: &Launch) -> Self {
        let added = launch.environment.iter().chain(&app.environment).cloned();
        let mut environment = Self(env::vars_os().chain(added).collect());
        environment.0.retain(|name, _| !launch.withheld.contains(name));
        let of_outer_jobs = [ADDRESS_VARIABLE, CLAIM_VARIABLE].into_iter().chain(CONTACT_VARIABLES);
        let of_each_rank = RANK_VARIABLES.into_iter().chain(LOCAL_RANK_VARIABLES).chain([SYNTHETIC_CPUS_VARIABLE]);
        for name in of_outer_jobs.chain(tripwires::VARIABLES).chain(of_each_rank) {
            environment.0.remove(OsStr::new(name));
        }
        if launch.must_join {
            tripwires::VARIABLES.into_iter().for_each(|name| environment.set(name, tripwires::VALUE));
            let (name, value) = tripwires::MPICH_SETTING;
            environment.0.entry(name.into()).or_insert(value.into());
        }
        let (job, local_size) = (&launch.description, launch.ranks.len() as u32);
        for (names, count) in [
            (&["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "FERRY_SIZE"][..], job.layout.size()),
            (&["OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS"], local_size),
            (&["OMPI_UNIVERSE_SIZE"], job.universe_size),
        ] {
            names.iter().for_each(|name| environment.set(name, count.to_string()));
        }
        environment
    }

    /// `LD_LIBRARY_PATH` serves a program that names its MPI library and has no search path that could lead to
    /// another. Everything else, such as a script or an interpreter, gets the auditor.
    fn redirect(&mut self, program: &Path, prefix: &Path) -> Result<()> {
        let (linkage, mut directory) = (Linkage::of(program).unwrap_or_default(), None);
        for name in linkage.needed.iter().filter(|name| is_mpi_library(name)) {
            let ours =
                names::STAND_INS.iter().find(|(_, libraries)| libraries.split(' ').any(|library| library == name));
            directory = ours.filter(|_| !name.ends_with(".so")).map(|&(directory, _)| directory);
            let remedy = "build it with Ferry's mpicc";
            ensure!(directory.is_some(), "it needs {name}, an MPI library that Ferry cannot stand in for; {remedy}");
        }
        let mut lib = prefix.join("lib").into_os_string();
        ensure!(!lib.as_encoded_bytes().contains(&b':'), "the loader cannot use {lib:?}, which has a colon in it");
        match directory {
            // A vendor's DT_RUNPATH may lead to libraries that have a DT_RPATH of their own.
            Some(directory) if !linkage.has_rpath && (directory.is_empty() || !linkage.has_runpath) => {
                lib.push(directory);
                self.prepend("LD_LIBRARY_PATH", lib);
            }
            _ => {
                self.set(names::DIRECTORY_VARIABLE, lib);
                self.prepend("LD_AUDIT", prefix.join("lib/ferry/libferry_audit.so").into());
                // With an auditor, glibc sizes static TLS before it has seen the libraries that need it. This is
                // room for jemalloc's, or for a sanitizer's, which is far larger.
                let sanitized = linkage.needed.iter().any(|name| name.contains("san.so"));
                let room = if sanitized { 1 << 20 } else { 16 << 10 };
                self.prepend("GLIBC_TUNABLES", format!("glibc.rtld.optional_static_tls={room}").into());
            }
        }
        Ok(())
    }

    fn get(&self, name: &str) -> Option<&OsStr> {
        self.0.get(OsStr::new(name)).map(OsString::as_os_str).filter(|value| !value.is_empty())
    }

    fn set(&mut self, name: &str, value: impl Into<OsString>) {
        self.0.insert(name.into(), value.into());
    }

    fn prepend(&mut self, name: &str, mut item: OsString) {
        match self.get(name) {
            Some(list) if env::split_paths(list).next().is_some_and(|first| first == item) => return,
            Some(list) => item.extend([OsStr::new(":"), list]),
            None => {}
        }
        self.set(name, item);
    }
}

/// What an executable tells the dynamic loader.
#[derive(Default)]
struct Linkage {
    needed: Vec<String>,
    has_rpath: bool,
    has_runpath: bool,
}

impl Linkage {
    fn of(path: &Path) -> Option<Self> {
        let mut file = ElfStream::<NativeEndian, _>::open_stream(File::open(path).ok()?).ok()?;
        let entries: Vec<_> = file.dynamic().ok()??.iter().collect();
        let section = *file.section_header_by_name(".dynstr").ok()??;
        let strings = file.section_data_as_strtab(&section).ok()?;
        let tagged = |tag| entries.iter().filter(move |entry| entry.d_tag == tag);
        let needed = tagged(DT_NEEDED).filter_map(|entry| Some(strings.get(entry.d_val() as usize).ok()?.into()));
        let [has_rpath, has_runpath] = [DT_RPATH, DT_RUNPATH].map(|tag| tagged(tag).next().is_some());
        Some(Self { needed: needed.collect(), has_rpath, has_runpath })
    }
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
