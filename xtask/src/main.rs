//! `cargo xtask`: what cargo cannot do alone.

mod install;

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
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Install { prefix, quick } => install::install(&prefix, quick),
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
