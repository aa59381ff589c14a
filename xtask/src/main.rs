//! `cargo xtask`: what cargo cannot do alone.

mod conda;
mod criu;
mod dist;
mod install;
mod test;
mod toolchain;

use std::env::consts::ARCH;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::Parser;

use crate::install::install;

#[derive(Parser)]
#[command(name = "cargo xtask")]
enum Task {
    /// Build Ferry and install it; the prefix can be moved afterwards
    Install {
        #[arg(long)]
        prefix: PathBuf,
        /// Build quickly, with little optimisation
        #[arg(long)]
        quick: bool,
    },
    /// Make a tarball, a Python wheel and a Debian package in target/dist, for glibc 2.28; this needs micromamba
    Dist {
        /// x86_64 or aarch64
        #[arg(long, default_value = ARCH)]
        arch: String,
        /// Build quickly, with little optimisation
        #[arg(long)]
        quick: bool,
    },
    /// Install Ferry in target/demo and run an example on it
    Demo,
    /// Install what the tests need, and run them on a quick build in target/prefix and then on a release build
    Test {
        /// Also try each way to install, and build mpi4py and the mpi crate; this takes long and uses the network
        #[arg(long)]
        all: bool,
        /// Leave out the release build
        #[arg(long)]
        quick: bool,
        /// For the test binaries; a name picks the tests that contain it
        #[arg(allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Bring the manual's table of parameters up to date
    Docs,
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Install { prefix, quick } => install(&prefix, quick),
        Task::Demo => demo(),
        Task::Dist { arch, quick } => dist::dist(&arch, quick),
        Task::Test { all, quick, arguments } => test::test(all, quick, &arguments),
        Task::Docs => docs(),
    }
}

/// Installs Ferry, and builds and runs an example with it as a user would.
fn demo() -> Result<()> {
    install(&workspace().join("target/demo"), false)?;
    for line in [
        "target/demo/bin/mpicc -O2 examples/heat.c -o target/demo/heat -lm",
        "target/demo/bin/mpirun -n 4 target/demo/heat",
    ] {
        println!("$ {line}");
        run(Command::new("sh").args(["-c", line]).current_dir(workspace()))?;
    }
    Ok(())
}

/// Rewrites the table at the end of the page on parameters.
fn docs() -> Result<()> {
    let table = cargo().args(["run", "--quiet", "--package=ferry-cli", "--", "info", "--markdown"]).output()?.stdout;
    let (table, path) = (String::from_utf8(table)?, workspace().join("docs/parameters.md"));
    let (page, heading) = (fs::read_to_string(&path)?, table.lines().next().context("`ferry info` printed nothing")?);
    let (text, _) = page.split_once(heading).context("the page has no table")?;
    Ok(fs::write(&path, text.to_owned() + &table)?)
}

fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask lies in the workspace")
}

fn cargo() -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(workspace());
    cargo
}

fn run(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("cannot run {:?}", command.get_program()))?;
    ensure!(status.success(), "{command:?} failed: {status}");
    Ok(())
}
