//! Info objects.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::sync::{LazyLock, Mutex};

use ferry_core::info::{self, Info};
use ferry_core::{Result, locked};
use ferry_params::Value;

use crate::constants::INFO_ENV;
use crate::convert::AnyHandle;
use crate::world::Session;
use crate::{Checks, Freed, InOut, Lazy, Object, Out, Outcome, world};

pub fn info_create() -> Result<Info> {
    Ok(Info::new())
}

pub fn info_create_env() -> Result<Info> {
    Ok(environment())
}

pub fn info_dup(info: Info) -> Result<Info> {
    Ok(info)
}

pub fn info_free(handle: InOut<AnyHandle>, info: Lazy<Freed<Mutex<Info>>>) -> Outcome {
    if handle.get()?.0 == INFO_ENV {
        Checks.or(info.get().map(drop), ())?;
        return handle.nullify();
    }
    info.get()?.release().map(drop)
}

pub fn info_set(info: &Mutex<Info>, key: OsString, value: OsString) -> Result<()> {
    locked(info).set(&key, &value)
}

pub fn info_delete(info: &Mutex<Info>, key: OsString) -> Result<()> {
    locked(info).delete(&key)
}

pub fn info_get_string(info: &Mutex<Info>, key: OsString) -> Result<(Option<OsString>, bool)> {
    info::check_key(&key)?;
    let value = locked(info).verbatim(key).map(OsString::from);
    let found = value.is_some();
    Ok((value, found))
}

pub fn info_get_valuelen(info: &Mutex<Info>, key: OsString, valuelen: Out<usize>) -> Result<bool> {
    let (value, found) = info_get_string(info, key)?;
    value.map_or(Ok(()), |value| valuelen.set(value.len())).map(|()| found)
}

pub fn info_get_nkeys(info: &Mutex<Info>) -> Result<usize> {
    Ok(locked(info).len())
}

pub fn info_get_nthkey(info: &Mutex<Info>, n: i32) -> Result<OsString> {
    locked(info).nth_key(n).map(OsString::from)
}

pub(crate) const MEMORY_KINDS: &str = "mpi_memory_alloc_kinds";

/// Adds the kinds of memory that an object supports. Restrictors that the user asked for are listed as the user spelt them.
pub(crate) fn with_memory_kinds(mut info: Info, object: &Object) -> Info {
    let requested = Session::of(object).and_then(|session| session.requested_memory.clone());
    let requested = requested.unwrap_or_else(|| world::params().mpi_memory_alloc_kinds.clone());
    let is_supported = |kind: &&str| {
        let (mut words, of_gpus) = (kind.split(':'), ["host", "device", "managed"]);
        match words.next() {
            Some("mpi") if *kind != "mpi" => {
                words.all(|it| ["alloc_mem", "win_allocate", "win_allocate_shared"].contains(&it))
            }
            Some("cuda" | "rocm") => words.all(|it| of_gpus.contains(&it)),
            _ => false,
        }
    };
    let parts = requested.split(',').map(str::trim).filter(is_supported);
    info.insert(MEMORY_KINDS, ["mpi", "system"].into_iter().chain(parts).collect::<Vec<_>>().join(","));
    info
}

/// What `MPI_INFO_ENV` holds. It is the same before and after `MPI_Init`.
pub(crate) fn environment() -> Info {
    static ENVIRONMENT: LazyLock<Info> = LazyLock::new(describe_environment);
    ENVIRONMENT.clone()
}

fn describe_environment() -> Info {
    let mut info = Info::new();
    let mut words = std::env::args_os();
    if let Some(command) = words.next() {
        info.insert_verbatim("command", command);
    }
    let argv = words.collect::<Vec<_>>().join(" ".as_ref());
    if !argv.is_empty() {
        info.insert_verbatim("argv", OsStr::from_bytes(&argv.as_bytes()[..argv.len().min(info::MAX_VALUE - 1)]));
    }
    let job = world::process().ok().map(|process| process.job());
    if let Some(size) = job.map(|job| job.size().to_string()).or_else(|| std::env::var("OMPI_COMM_WORLD_SIZE").ok()) {
        info.insert("maxprocs", size);
    }
    info.insert("host", job.map_or_else(ferry_core::host_name, |job| job.host_name().into()));
    if let Ok(directory) = std::env::current_dir() {
        info.insert_verbatim("wdir", directory);
    }
    info.insert("arch", std::env::consts::ARCH);
    let params = world::params();
    info.insert("mpi_initial_errhandler", params.mpi_initial_errhandler.show());
    if !params.mpi_memory_alloc_kinds.is_empty() {
        info.insert(MEMORY_KINDS, &params.mpi_memory_alloc_kinds);
    }
    info
}
