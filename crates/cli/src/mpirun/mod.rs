//! `mpirun`: from a command line to a plan of what runs where.

mod aliases;
mod allocation;
mod debugging;
mod directives;
mod environment;
mod flags;
#[cfg(test)]
mod fuzz;
mod help;
mod host_list;
mod hosts;
mod options;
mod placement;
mod policies;
mod remote_start;
mod values;

use std::ffi::OsString;
use std::path::Path;
use std::{env, fs, process};

use anyhow::{Context, Result};
use ferry_params::{Buffering, Loaded, Params, REGISTRY, Source};

pub use self::allocation::allocation_variables;
pub use self::debugging::{GDB_PROMPT, ranks_named};
pub use self::help::definition;
pub use self::hosts::{HostTable, merged};
pub use self::options::{AppContext, Options, Style};
pub use self::placement::{MapOptions, Placement, place};
pub use self::remote_start::{Starter, StarterKind};
use crate::{VERSION, info};

/// Reads the command line and the parameters. Gives nothing if there was only a question, which has been answered.
pub fn configure(arguments: Vec<OsString>) -> Result<Option<(Options, Params)>> {
    let mut options = Options::parse(arguments)?;
    if options.help {
        print!("{}", if options.helps_with_all { help::full() } else { help::short() });
        return Ok(None);
    } else if options.version {
        // Tools that start jobs choose their flags by the name that they find here.
        println!("mpirun (Ferry) {VERSION}\nFerry is not Open MPI, but takes its command line.");
        return Ok(None);
    }
    let load = |options: &Options| Loaded::new(options.parameters.clone(), options.tuned.clone());
    let (mut loaded, tuned) = (load(&options)?, options.tuned.len());
    aliases::take(&mut options, &loaded)?;
    if options.tuned.len() > tuned {
        loaded = load(&options)?;
    }
    options.complete_programs();
    info::warn_of_near_misses(&loaded);
    options.warnings.iter().for_each(|warning| eprintln!("ferry: {warning}"));
    options.pid_file.as_deref().map_or(Ok(()), report_pid)?;
    options.environment.splice(..0, unbuffering(&loaded.params));
    for (parameter, source) in REGISTRY.iter().zip(&loaded.sources).filter(|(_, it)| **it != Source::Default) {
        let value = (parameter.get)(&loaded.params);
        // Ranks get as variables what they could not find for themselves, so that hosts with different files agree.
        if matches!(source, Source::CommandLine | Source::File { .. }) {
            options.environment.push((parameter.variable().into(), value.clone().into()));
        }
        options.settings.push((parameter.name.into(), value));
    }
    Ok(Some((options, loaded.params)))
}

fn report_pid(place: &Path) -> Result<()> {
    let line = format!("{}\n", process::id());
    match place.to_str() {
        Some("-") => print!("{line}"),
        Some("+") => eprint!("{line}"),
        _ => fs::write(place, line).with_context(|| format!("cannot write {}", place.display()))?,
    }
    Ok(())
}

/// Python and gfortran hold back what they print to a pipe or a file, and would lose it when the job is ended.
fn unbuffering(params: &Params) -> impl Iterator<Item = (OsString, OsString)> {
    let variables = [("PYTHONUNBUFFERED", "1"), ("GFORTRAN_UNBUFFERED_PRECONNECTED", "y")].into_iter();
    let wanted =
        variables.filter(|(name, _)| params.stream_buffering != Buffering::Full && env::var_os(name).is_none());
    wanted.map(|(name, value)| (name.into(), value.into()))
}
