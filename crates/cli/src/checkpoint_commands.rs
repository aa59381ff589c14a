//! `ferry checkpoint` and `ferry restart`.

use std::io::{self, IsTerminal};
use std::os::unix::process::CommandExt;
use std::path::{self, Path};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, bail};
use ferry_boot::wire;
use ferry_params::Params;

use crate::checkpoint::{CheckpointReply, CheckpointRequest, StoredCheckpoint};
use crate::{inspect, launch};

pub fn checkpoint(job: u32, directory: &Path, stop: bool) -> Result<ExitCode> {
    let criu = Some(Params::load()?.criu).filter(|criu| *criu != Params::default().criu);
    let request = CheckpointRequest { directory: path::absolute(directory)?, stop, criu };
    let socket = inspect::call(job, "checkpoint")?;
    // On a terminal each line of progress replaces the one before.
    let (wipe, end) = if io::stderr().is_terminal() { ("\r\x1b[K", "") } else { ("", "\n") };
    loop {
        let reply = wire::read(&mut &socket);
        eprint!("{wipe}");
        match reply.ok().context("the job ended before the checkpoint was complete")? {
            CheckpointReply::Listening => wire::send(&socket, &request, &[])?,
            CheckpointReply::Progress(line) => eprint!("{line}{end}"),
            CheckpointReply::Outcome(Err(refusal)) => bail!(refusal),
            CheckpointReply::Outcome(Ok(summary)) => {
                println!("{summary}");
                if stop {
                    // The socket closes when the job has ended, and can be restarted.
                    io::copy(&mut &socket, &mut io::sink())?;
                }
                return Ok(ExitCode::SUCCESS);
            }
        }
    }
}

/// The saved ranks speak the protocol of the Ferry that saved them, so after an upgrade its copy does the work.
pub fn restart(directory: &Path, host: Option<String>, force: bool) -> Result<ExitCode> {
    let stored = StoredCheckpoint::open(directory)?;
    let Some(ferry) = stored.other_ferry()? else { return launch::restart(stored, host, force) };
    let flags = host.map(|list| format!("--host={list}")).into_iter().chain(force.then(|| "--force".into()));
    let failure = Command::new(&ferry).arg("restart").args(flags).arg("--").arg(directory).exec();
    Err(failure).with_context(|| format!("cannot run {}, the Ferry that wrote this checkpoint", ferry.display()))
}
