//! `mpirun`: from a command line to a plan of what runs where.

mod aliases;
mod allocation;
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
mod values;

use std::ffi::OsString;
use std::path::Path;
use std::process::{self, ExitCode};
use std::{env, fs};

use anyhow::{Context, Result};
use ferry_params::{Buffering, Loaded, Params, REGISTRY, Source};

pub use self::help::definition;
pub use self::hosts::{Hosts, merged};
pub use self::options::{Options, Program};
pub use self::placement::{Mapping, Spot, place};
use crate::{VERSION, info, launch};

pub fn main(arguments: Vec<OsString>) -> Result<ExitCode> {
    let mut options = Options::parse(arguments)?;
    if options.help {
        print!("{}", if options.helps_with_all { help::full() } else { help::short() });
    } else if options.version {
        // Tools that start jobs choose their flags by the name that they find here.
        println!("mpirun (Ferry) {VERSION}\nFerry is not Open MPI, but takes its command line.");
    } else {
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
        options.environment.extend(exported(&loaded));
        options.settings = given(&loaded).collect();
        return launch::run(options, loaded.params);
    }
    Ok(ExitCode::SUCCESS)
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

fn given(loaded: &Loaded) -> impl Iterator<Item = (String, String)> {
    let given = REGISTRY.iter().zip(&loaded.sources).filter(|(_, source)| **source != Source::Default);
    given.map(|(parameter, _)| (parameter.name.into(), (parameter.get)(&loaded.params)))
}

/// Ranks get as variables what they could not find for themselves, so that hosts with different files agree.
fn exported(loaded: &Loaded) -> impl Iterator<Item = (OsString, OsString)> {
    let sources = REGISTRY.iter().zip(&loaded.sources);
    let unseen = sources.filter(|(_, source)| matches!(source, Source::CommandLine | Source::File { .. }));
    unseen.map(|(parameter, _)| (parameter.variable().into(), (parameter.get)(&loaded.params).into()))
}
