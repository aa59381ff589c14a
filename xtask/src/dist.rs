//! The files of a release.

use std::env::consts::ARCH;
use std::fs;
use std::process::Command;

use anyhow::Result;

use crate::install::install;
use crate::{run, workspace};

pub fn dist(quick: bool) -> Result<()> {
    let (dist, name) = (workspace().join("target/dist"), format!("ferry-{}-{ARCH}-linux", env!("CARGO_PKG_VERSION")));
    if dist.exists() {
        fs::remove_dir_all(&dist)?;
    }
    install(&dist.join(&name), quick)?;
    let tarball = format!("{name}.tar.gz");
    run(Command::new("tar").args(["--owner=0", "--group=0", "-czf", &tarball, &name]).current_dir(&dist))?;
    println!("{}", dist.join(tarball).display());
    run(Command::new("python3").arg(workspace().join("packaging/ferry_wheel.py")).args([&dist.join(&name), &dist]))
}
