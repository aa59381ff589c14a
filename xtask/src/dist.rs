//! The packages of a release.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::install::install_with;
use crate::toolchain::{GLIBC, Toolchain};
use crate::{run, workspace};

const VERSION: &str = env!("CARGO_PKG_VERSION");

pub fn dist(architecture: &str, quick: bool) -> Result<()> {
    let (dist, name) = (workspace().join("target/dist"), format!("ferry-{VERSION}-{architecture}-linux"));
    let (prefix, toolchain) = (dist.join(&name), Toolchain::portable(architecture)?);
    if prefix.exists() {
        fs::remove_dir_all(&prefix)?;
    }
    install_with(&toolchain, &prefix, quick)?;
    let tarball = format!("{name}.tar.gz");
    run(Command::new("tar").args(["--owner=0", "--group=0", "-czf", &tarball, &name]).current_dir(&dist))?;
    println!("{}", dist.join(tarball).display());

    let pack = |packer: &Path| {
        let mut packer = Command::new(workspace().join("packaging").join(packer));
        run(packer.args([&prefix, &dist]).args([VERSION, architecture, GLIBC]).env("CC", toolchain.c_compiler()))
    };
    pack("ferry_wheel.py".as_ref())?;
    pack("debian/build".as_ref())
}
