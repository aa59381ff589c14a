//! `ferry agent`: a node on a host other than `mpirun`'s.

use std::fs::File;
use std::io::{self, BufReader, ErrorKind, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::PathBuf;
use std::process::{self, ExitCode};
use std::sync::mpsc;

use anyhow::{Context, Result};
use ferry_boot::wire;

use super::link::{self, Mail, MailSender, TimedReader};
use super::{Node, NodeCommand, NodeEvent, RankCommand, TreePosition, invitation};
use crate::process::{INTERRUPTIONS, isolate};

/// Without an invitation, the link is the standard streams.
pub fn serve_as_agent(invitation: Option<PathBuf>) -> Result<ExitCode> {
    let call = invitation.as_deref().map(invitation::accept).transpose()?;
    let stream =
        |standard: BorrowedFd| call.as_ref().map_or(standard, AsFd::as_fd).try_clone_to_owned().map(File::from);
    let (mut upward, mut downward) = (stream(io::stdout().as_fd())?, stream(io::stdin().as_fd())?);
    upward.write_all(link::greeting().as_bytes())?;
    let position: TreePosition = wire::read(&mut downward).context("only mpirun starts an agent")?;
    let timeout = position.timeout;
    position.reserved_pids.map(isolate).transpose()?;
    let mut node = Node::new(position)?;

    let (outbox, queue) = mpsc::sync_channel(link::BACKLOG);
    link::write_in_background(upward, queue, timeout)?;
    let sender = node.mailbox.sender.clone();
    let downward = TimedReader { stream: downward, timeout: Some(timeout) };
    ferry_system::spawn("link-reader", move || relay_commands(downward, &sender))?;
    loop {
        let mut wakeup = node.progress(None, None)?;
        let interruptions = wakeup.signals.into_iter().filter(|signal| INTERRUPTIONS.contains(signal));
        // Interruptions go first, since ranks that died of the same signal would otherwise be reported as crashes.
        wakeup.events.splice(..0, interruptions.map(NodeEvent::Interrupted));
        if wakeup.dismissed || wakeup.events.iter().any(|event| outbox.send(wire::encode(&Some(event))).is_err()) {
            node.close();
            return Ok(ExitCode::SUCCESS);
        }
    }
}

fn relay_commands(stream: TimedReader, sender: &MailSender) {
    let timeout = stream.timeout;
    let mut stream = BufReader::new(stream);
    loop {
        match wire::read(&mut stream) {
            Ok(None) => {}
            Ok(Some((to, command))) => {
                // An mpirun that has been suspended is silent without being dead.
                if let NodeCommand::Ranks(RankCommand::Signal { signal, .. }) = command {
                    stream.get_mut().timeout = timeout.filter(|_| signal != libc::SIGSTOP);
                }
                sender.post(Mail::NodeCommand(to, command));
            }
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => return sender.post(Mail::Dismissed),
            // The main thread may be stuck writing to a dead link. The ranks' lifelines kill them when we exit.
            Err(_) => process::exit(1),
        }
    }
}
