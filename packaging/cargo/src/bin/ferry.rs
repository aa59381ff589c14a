use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

const ARCHIVE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/prefix.tar.gz"));

fn main() {
    ferry_mpi::become_command(unpacked())
}

fn unpacked() -> io::Result<PathBuf> {
    let prefix = ferry_mpi::prefix()?;
    if !prefix.exists() {
        unpack(&prefix).map_err(|error| io::Error::other(format!("cannot unpack {}: {error}", prefix.display())))?;
    }
    Ok(prefix.join("bin/ferry"))
}

/// Under `make -j` one command unpacks and the others wait. The prefix appears only when it is complete.
fn unpack(prefix: &Path) -> io::Result<()> {
    let unfinished = prefix.with_file_name("unfinished");
    fs::create_dir_all(prefix.parent().expect("the prefix has a parent"))?;
    let lock = File::create(prefix.with_file_name("lock"))?;
    lock.lock()?;
    if prefix.exists() {
        return Ok(());
    }
    fs::create_dir_all(&unfinished)?;
    let mut tar = Command::new("tar").args(["-xzof", "-", "-C"]).arg(&unfinished).stdin(Stdio::piped()).spawn()?;
    let written = tar.stdin.take().expect("the input is a pipe").write_all(ARCHIVE);
    match tar.wait()? {
        status if status.success() => written.and_then(|()| fs::rename(unfinished, prefix)),
        status => Err(io::Error::other(format!("tar failed with {status}"))),
    }
}
