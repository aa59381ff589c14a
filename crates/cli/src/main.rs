//! Every command of Ferry, in one binary that acts by the name it was called with.
//!
//! The modules stand here in layers, from the bottom up. Each uses only those before it.

// Text, paths and processes.
mod linkage;
mod prefix;
mod process;
mod words;

mod binding;
mod checkpoint;
mod stacks;

// One host's part of a job.
mod node;

mod info;
mod inspect;

// A whole job: its command line, and then its launch.
mod mpirun;

mod launch;

mod checkpoint_commands;
mod doctor;

// The compiler wrappers.
mod wrapper;

mod manual;

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{CommandFactory, Parser};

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
    /// Check this host or the batch job's hosts, run a short job there, and say what to fix
    Doctor {
        /// Flags for mpirun, such as --host
        #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
        flags: Vec<OsString>,
    },
    /// Say what each rank of a running job is waiting for
    Status(inspect::JobQuery),
    /// Show a running job's ranks, live
    Top(inspect::JobQuery),
    /// Sum up a profile, and write it as a web page
    Report {
        /// What `mpirun --profile` wrote
        profile: PathBuf,
        /// Where the page goes; by default beside the profile, ending in .html
        #[arg(short, long)]
        output: Option<PathBuf>,
    },
    /// Save a running job, so that it can be restarted
    Checkpoint {
        /// The process id of the job's mpirun
        job: u32,
        /// Where the checkpoint goes; every host must see it
        directory: PathBuf,
        /// End the job once the checkpoint is complete
        #[arg(long)]
        stop: bool,
    },
    /// Continue a job from its checkpoint
    Restart {
        /// Where the checkpoint is
        directory: PathBuf,
        /// The hosts to use, as many as the job had; by default the allocation's, or else the same as before
        #[arg(long, value_name = "A,B")]
        host: Option<String>,
        /// Go on even if a long file that the job was writing has been overwritten since
        #[arg(long)]
        force: bool,
    },
    /// Serve an mpirun on another host, over standard input and output or by its invitation
    #[command(hide = true)]
    Agent { invitation: Option<PathBuf> },
    /// Be the launcher of the process at the other end of standard input, so that it can spawn
    #[command(hide = true)]
    Adopt,
    /// Print the stack of the process that has crashed and started this one
    #[command(hide = true)]
    Backtrace { speaker: String, socket: i32 },
    /// Be the part of `ferry doctor` that runs on each host
    #[command(hide = true)]
    ExamineHost,
    /// Be a rank of `ferry doctor`'s job
    #[command(hide = true)]
    SelfTest,
    /// Write the manual pages and shell completions below a `share` directory
    #[command(hide = true)]
    Manual { directory: PathBuf },
}

fn main() -> ExitCode {
    let mut arguments = env::args_os();
    let path = arguments.next().unwrap_or_default();
    let name = Path::new(&path).file_name().unwrap_or_default().to_string_lossy();
    let outcome = match (&*name, wrapper::Language::of_wrapper(&name)) {
        ("mpirun" | "mpiexec", _) => launch::main(arguments.collect()),
        ("ompi_info", _) => info::Query::parse().answer(),
        (_, Some(language)) => wrapper::main(&name, language, arguments.collect()),
        _ => match Command::parse() {
            Command::Run { arguments } => launch::main(arguments),
            Command::Exec { mut command } => node::exec(command.remove(0), command),
            Command::Info(query) => query.answer(),
            Command::Doctor { flags } => doctor::doctor(&flags),
            Command::ExamineHost => doctor::examine_host(),
            Command::SelfTest => doctor::self_test(),
            Command::Status(job) => job.status(),
            Command::Top(job) => job.top(),
            Command::Report { profile, output } => inspect::write_report(&profile, output),
            Command::Checkpoint { job, directory, stop } => checkpoint_commands::checkpoint(job, &directory, stop),
            Command::Restart { directory, host, force } => checkpoint_commands::restart(&directory, host, force),
            Command::Agent { invitation } => node::serve_as_agent(invitation),
            Command::Adopt => launch::adopt(),
            Command::Backtrace { speaker, socket } => stacks::backtrace(&speaker, socket),
            Command::Manual { directory } => manual::write(Command::command(), &directory),
        },
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("{name}: {error:#}");
        ExitCode::FAILURE
    })
}
