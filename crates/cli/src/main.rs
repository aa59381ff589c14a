//! Every command of Ferry, in one binary that acts by the name it was called with.

mod checkpoint;
mod info;
mod inspect;
mod launch;
mod manual;
mod modules;
mod mpirun;
mod node;
mod prefix;
mod words;
mod wrapper;

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Parser;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Ferry, an implementation of MPI
#[derive(Parser)]
#[command(name = "ferry", version)]
enum Command {
    /// Start a job, as mpirun does
    #[command(disable_help_flag = true)]
    Run {
        #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
        arguments: Vec<OsString>,
    },
    /// Run a program that was built for another MPI on Ferry, alone or under another launcher
    Exec {
        /// The program and its arguments
        #[arg(required = true, trailing_var_arg = true)]
        command: Vec<OsString>,
    },
    /// List the parameters, each with its value, source and meaning
    Info(info::Query),
    /// Say what each rank of a running job is waiting for
    Status(inspect::Target),
    /// Show a running job's ranks, live
    Top(inspect::Target),
    /// Sum up a profile, and write it as a web page
    Report(inspect::Report),
    /// Save a running job, so that it can be restarted
    Checkpoint(checkpoint::Checkpoint),
    /// Continue a job from its checkpoint
    Restart(checkpoint::Restart),
    /// Serve an mpirun on another host, over standard input and output
    #[command(hide = true)]
    Agent,
    /// Be the launcher of the process at the other end of standard input, so that it can spawn
    #[command(hide = true)]
    Adopt,
    /// Write the manual pages and shell completions below a `share` directory
    #[command(hide = true)]
    Manual { directory: PathBuf },
}

fn main() -> ExitCode {
    let mut arguments = env::args_os();
    let path = arguments.next().unwrap_or_default();
    let name = Path::new(&path).file_name().unwrap_or_default().to_string_lossy();
    let outcome = match (&*name, wrapper::Language::of_wrapper(&name)) {
        ("mpirun" | "mpiexec", _) => mpirun::main(arguments.collect()),
        ("ompi_info", _) => info::Query::parse().answer(),
        (_, Some(language)) => wrapper::main(&name, language, arguments.collect()),
        _ => match Command::parse() {
            Command::Run { arguments } => mpirun::main(arguments),
            Command::Exec { mut command } => node::exec(command.remove(0), command),
            Command::Info(query) => query.answer(),
            Command::Status(job) => job.status(),
            Command::Top(job) => job.top(),
            Command::Report(report) => report.write(),
            Command::Checkpoint(checkpoint) => checkpoint.take(),
            Command::Restart(restart) => restart.run(),
            Command::Agent => node::serve_as_agent(),
            Command::Adopt => launch::adopt(),
            Command::Manual { directory } => manual::write(&directory),
        },
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("{name}: {error:#}");
        ExitCode::FAILURE
    })
}
