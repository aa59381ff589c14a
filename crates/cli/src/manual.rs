//! Manual pages and shell completions, from the commands' own definitions.

use std::fs;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;

use crate::{VERSION, mpirun, wrapper};

/// Puts them where `man` and the shells look, below a `share` directory.
pub fn write(share: &Path) -> Result<ExitCode> {
    let launchers = ["mpirun", "mpiexec"].map(|name| mpirun::definition().name(name));
    for command in [crate::Command::command()].into_iter().chain(launchers).chain(wrapper::definitions()) {
        describe(command.version(VERSION), share).with_context(|| format!("cannot write to {}", share.display()))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn describe(mut command: clap::Command, share: &Path) -> Result<()> {
    let name = command.get_name().to_owned();
    let directory = |path| fs::create_dir_all(share.join(path)).map(|()| share.join(path));
    let explained = command.clone().mut_args(|it| if it.get_help().is_some() { it } else { it.hide(true) });
    clap_mangen::generate_to(explained, directory("man/man1")?)?;
    for (shell, path) in [
        (Shell::Bash, "bash-completion/completions"),
        (Shell::Fish, "fish/vendor_completions.d"),
        (Shell::Zsh, "zsh/site-functions"),
    ] {
        clap_complete::generate_to(shell, &mut command, &name, directory(path)?)?;
    }
    Ok(())
}
