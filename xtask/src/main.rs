//! `cargo xtask`: what cargo cannot do alone.

mod criu;
mod demo;
mod dist;
mod docs;
mod install;
mod test;

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::Parser;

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
    /// Make a relocatable tarball and a Python wheel in target/dist
    Dist {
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
        Task::Install { prefix, quick } => install::install(&prefix, quick),
        Task::Demo => demo::demo(),
        Task::Dist { quick } => dist::dist(quick),
        Task::Test { all, quick, arguments } => test::test(all, quick, &arguments),
        Task::Docs => docs::docs(),
    }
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
