//! Info objects.

use std::sync::{LazyLock, Mutex};

use ferry_core::Result;
use ferry_core::info::{self, Info};

use crate::handles::lock;
use crate::{Freed, Out, Outcome, world};

pub fn info_create() -> Result<Info> {
    Ok(Info::new())
}

pub fn info_create_env() -> Result<Info> {
    Ok(environment())
}

pub fn info_dup(info: Info) -> Result<Info> {
    Ok(info)
}

pub fn info_free(info: Freed<Mutex<Info>>) -> Outcome {
    info.release().map(drop)
}

pub fn info_set(info: &Mutex<Info>, key: &str, value: &str) -> Result<()> {
    lock(info).set(key, value)
}

pub fn info_delete(info: &Mutex<Info>, key: &str) -> Result<()> {
    lock(info).delete(key)
}

pub fn info_get_string(info: &Mutex<Info>, key: &str) -> Result<(Option<String>, bool)> {
    info::check_key(key)?;
    let value = lock(info).get(key).map(String::from);
    let found = value.is_some();
    Ok((value, found))
}

pub fn info_get_valuelen(info: &Mutex<Info>, key: &str, valuelen: Out<usize>) -> Result<bool> {
    let (value, found) = info_get_string(info, key)?;
    value.map_or(Ok(()), |value| valuelen.set(value.len())).map(|()| found)
}

pub fn info_get_nkeys(info: &Mutex<Info>) -> Result<usize> {
    Ok(lock(info).len())
}

pub fn info_get_nthkey(info: &Mutex<Info>, n: i32) -> Result<String> {
    lock(info).nth_key(n).map(String::from)
}

/// What `MPI_INFO_ENV` holds. It is the same before and after `MPI_Init`.
pub(crate) fn environment() -> Info {
    static ENVIRONMENT: LazyLock<Info> = LazyLock::new(describe_environment);
    ENVIRONMENT.clone()
}

fn describe_environment() -> Info {
    let mut info = Info::new();
    let mut words = std::env::args_os().map(|word| word.to_string_lossy().into_owned());
    if let Some(command) = words.next() {
        info.insert("command", command);
    }
    let argv = words.collect::<Vec<_>>().join(" ");
    if !argv.is_empty() {
        info.insert("argv", &argv[..argv.floor_char_boundary(info::MAX_VALUE - 1)]);
    }
    let job = world::process().ok().map(|process| process.job());
    if let Some(size) = job.map(|job| job.size().to_string()).or_else(|| std::env::var("OMPI_COMM_WORLD_SIZE").ok()) {
        info.insert("maxprocs", size);
    }
    info.insert("host", job.map_or_else(ferry_boot::host_name, |job| job.host_name().into()));
    if let Ok(directory) = std::env::current_dir() {
        info.insert("wdir", directory.display());
    }
    info.insert("arch", std::env::consts::ARCH);
    info
}
