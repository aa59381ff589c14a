//! Info objects.

use std::sync::Mutex;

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

/// What `MPI_INFO_ENV` holds.
pub(crate) fn environment() -> Info {
    let mut info = Info::new();
    let mut words = std::env::args_os().map(|word| word.to_string_lossy().into_owned());
    if let Some(command) = words.next() {
        info.insert("command", command);
    }
    let argv = words.collect::<Vec<_>>().join(" ");
    if !argv.is_empty() {
        info.insert("argv", &argv[..argv.floor_char_boundary(info::MAX_VALUE - 1)]);
    }
    if let Ok(process) = world::process() {
        info.insert("maxprocs", process.job().size());
        info.insert("host", process.job().host_name());
    }
    if let Ok(directory) = std::env::current_dir() {
        info.insert("wdir", directory.display());
    }
    info.insert("arch", std::env::consts::ARCH);
    info
}
