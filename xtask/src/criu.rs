//! CRIU for the tests of checkpoints. Debian 12's is too old, so Debian 13's source is built, once.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs, thread};

use anyhow::{Context, Result};

use crate::run;

pub const PACKAGES: &str = "dpkg-dev libcap-dev libnet1-dev libnl-3-dev libprotobuf-c-dev libprotobuf-dev \
    protobuf-c-compiler protobuf-compiler uuid-dev";

const SOURCE: &str =
    "deb-src [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] http://deb.debian.org/debian trixie main";

/// The one that `FERRY_CRIU` names, or else our own build.
pub fn provide() -> Result<PathBuf> {
    if let Some(chosen) = env::var_os("FERRY_CRIU") {
        return Ok(chosen.into());
    }
    let cache = env::home_dir().context("there is no home directory")?.join(".cache/ferry");
    let (criu, work) = (cache.join("criu"), cache.join(format!("criu-build-{}", std::process::id())));
    if !criu.is_file() {
        let built = build(&work).and_then(|built| Ok(fs::rename(built, &criu)?));
        let _ = fs::remove_dir_all(&work);
        built.context("cannot build CRIU; set FERRY_CRIU to one of version 4.0 or later")?;
    }
    Ok(criu)
}

/// apt gets lists of its own, so that the system's stay as they are.
fn build(work: &Path) -> Result<PathBuf> {
    fs::create_dir_all(work.join("lists/partial"))?;
    fs::write(work.join("sources.list"), SOURCE)?;
    let places =
        [("Etc::SourceList", "sources.list"), ("Etc::SourceParts", "none"), ("State::Lists", "lists"), ("Cache", "")];
    let places = places.map(|(name, path)| format!("-oDir::{name}={}", work.join(path).display()));
    for action in [&["update"][..], &["source", "criu"]] {
        let mut apt = Command::new("apt-get");
        run(apt.args(["-qq", "-oAPT::Sandbox::User=root"]).args(&places).args(action).current_dir(work))?;
    }
    let source = fs::read_dir(work)?.flatten().map(|entry| entry.path()).find(|path| path.join("Makefile").is_file());
    let (source, jobs) = (source.context("its source has no Makefile")?, thread::available_parallelism()?);
    let mut make = Command::new("make");
    run(make.args(["criu", "WERROR=0", &format!("-j{jobs}")]).current_dir(&source).stdout(Stdio::null()))?;
    Ok(source.join("criu/criu"))
}
