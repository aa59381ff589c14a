//! Manual pages and shell completions, from the commands' own definitions.

use std::fs;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::{Generator, Shell};

use crate::{VERSION, info, mpirun, wrapper};

/// Puts them where `man` and the shells look, below a `share` directory.
pub fn write(ferry: clap::Command, share: &Path) -> Result<ExitCode> {
    let launchers = ["mpirun", "mpiexec"].map(|name| mpirun::definition().name(name));
    let others = [ferry, info::Query::command().name("ompi_info")];
    for command in others.into_iter().chain(launchers).chain(wrapper::definitions()) {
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
        fs::write(directory(path)?.join(shell.file_name(&name)), completions(shell, &mut command, &name)?)?;
    }
    Ok(())
}

/// A colon in the name of an option or a value is syntax to zsh, and clap leaves it unescaped.
fn completions(shell: Shell, command: &mut clap::Command, name: &str) -> Result<String> {
    let mut script = Vec::new();
    clap_complete::generate(shell, command, name, &mut script);
    let names = command.get_arguments().filter(|_| shell == Shell::Zsh).flat_map(|argument| {
        argument.get_value_names().unwrap_or_default().iter().map(|name| name.as_str()).chain(argument.get_long())
    });
    Ok(names.fold(String::from_utf8(script)?, |script, name| script.replace(name, &name.replace(':', "\\:"))))
}
