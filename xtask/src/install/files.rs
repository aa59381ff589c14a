//! Every file is replaced by a rename, so jobs that are running from a prefix carry on.

use std::ffi::OsString;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::{fs, io};

use anyhow::{Context, Result};

/// Leaves a file alone that would not change, so that what was compiled against it stays up to date.
pub fn write(text: &str, path: &Path) -> Result<()> {
    if fs::read_to_string(path).is_ok_and(|old| old == text) {
        return Ok(());
    }
    replace(path, |new| fs::write(new, text))
}

pub fn write_script(text: &str, path: &Path) -> Result<()> {
    replace(path, |new| fs::write(new, text).and_then(|()| fs::set_permissions(new, PermissionsExt::from_mode(0o755))))
}

pub fn copy(source: &Path, path: &Path) -> Result<()> {
    replace(path, |new| fs::copy(source, new).map(drop))
}

pub fn alias_of(target: &str, path: &Path) -> Result<()> {
    replace(path, |new| symlink(target, new))
}

fn replace(path: &Path, create: impl FnOnce(&Path) -> io::Result<()>) -> Result<()> {
    let mut new = OsString::from(path);
    new.push(format!(".new{}", std::process::id()));
    let directory = path.parent().map_or(Ok(()), fs::create_dir_all);
    let replaced = directory.and_then(|()| create(new.as_ref())).and_then(|()| fs::rename(&new, path));
    replaced.with_context(|| format!("cannot write {}", path.display()))
}
