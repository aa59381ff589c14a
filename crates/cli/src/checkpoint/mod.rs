//! Checkpoints: the two commands, and what `mpirun` and its nodes both need.
//!
//! `launch/checkpoint.rs` leads the hosts through the steps, and `node/checkpoint` carries them out.

mod criu;
mod files;
mod plan;
mod store;

use std::io::{self, IsTerminal};
use std::os::unix::process::CommandExt;
use std::path::{self, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, bail};
use ferry_boot::wire;
use ferry_params::Params;
use serde::{Deserialize, Serialize};

pub use self::criu::Criu;
pub use self::files::WrittenFile;
pub use self::plan::Plan;
pub use self::store::{Draft, Stored, Sum, create_private_file, create_private_folder};
use crate::{inspect, launch};

#[derive(clap::Args)]
pub struct Checkpoint {
    /// The process id of the job's mpirun
    job: u32,
    /// Where the checkpoint goes; every host must see it
    directory: PathBuf,
    /// End the job once the checkpoint is complete
    #[arg(long)]
    stop: bool,
}

#[derive(clap::Args)]
pub struct Restart {
    /// Where the checkpoint is
    directory: PathBuf,
    /// The hosts to use, as many as the job had; by default the allocation's, or else the same as before
    #[arg(long, value_name = "A,B")]
    host: Option<String>,
}

/// This and [`Reply`] also pass between different versions of Ferry, so they do not change.
#[derive(Serialize, Deserialize)]
pub struct Request {
    pub directory: PathBuf,
    pub stop: bool,
    /// In place of the job's own parameter.
    pub criu: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    /// Asks for the request.
    Listening,
    Progress(String),
    Outcome(Result<String, String>),
}

impl Checkpoint {
    pub fn take(self) -> Result<ExitCode> {
        let criu = Some(Params::load()?.criu).filter(|criu| *criu != Params::default().criu);
        let request = Request { directory: path::absolute(&self.directory)?, stop: self.stop, criu };
        let socket = inspect::call(self.job, "checkpoint")?;
        // On a terminal each line of progress replaces the one before.
        let (wipe, end) = if io::stderr().is_terminal() { ("\r\x1b[K", "") } else { ("", "\n") };
        loop {
            let reply = wire::read(&mut &socket);
            eprint!("{wipe}");
            match reply.ok().context("the job ended before the checkpoint was complete")? {
                Reply::Listening => wire::send(&socket, &request, &[])?,
                Reply::Progress(line) => eprint!("{line}{end}"),
                Reply::Outcome(Err(refusal)) => bail!(refusal),
                Reply::Outcome(Ok(summary)) => {
                    println!("{summary}");
                    if self.stop {
                        // The socket closes when the job has ended, and can be restarted.
                        io::copy(&mut &socket, &mut io::sink())?;
                    }
                    return Ok(ExitCode::SUCCESS);
                }
            }
        }
    }
}

impl Restart {
    /// The saved ranks speak the protocol of the Ferry that saved them, so after an upgrade its copy does the work.
    pub fn run(self) -> Result<ExitCode> {
        let stored = Stored::open(&self.directory)?;
        let Some(ferry) = stored.other_ferry()? else { return launch::restart(stored, self.host) };
        let hosts = self.host.map(|list| format!("--host={list}"));
        let failure = Command::new(&ferry).arg("restart").args(hosts).arg("--").arg(&self.directory).exec();
        Err(failure).with_context(|| format!("cannot run {}, the Ferry that wrote this checkpoint", ferry.display()))
    }
}
