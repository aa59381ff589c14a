//! The launcher's daemon on one host, like PRRTE's `prted` or Hydra's proxy.
//!
//! A node starts the ranks of its host and serves them, starts the nodes below it in the tree, passes [`NodeCommand`]s
//! down and [`NodeEvent`]s up, and decides nothing.
//!
//! Node 0 lives inside `mpirun`; every other is a `ferry agent`.

mod agent;
mod checkpoint;
mod environment;
mod invitation;
mod link;
mod local_process;
mod lost_ranks;
mod messages;
mod orphans;
mod pmi;
mod program;
mod ranks;
mod redirection;
mod snapshots;
mod values;
mod wrapped;

use std::collections::HashSet;
use std::ffi::OsString;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use anyhow::Result;
use ferry_boot::checkpoint::NetworkCommand;
use ferry_params::Params;
use rustix::event::{PollFd, PollFlags};
use rustix::process::{WaitOptions, wait};

pub use self::agent::serve_as_agent;
use self::checkpoint::CheckpointThread;
pub use self::checkpoint::{CheckpointStep, HostImage, StepReport, StepSetup};
use self::invitation::Reception;
use self::link::{AgentLink, Mailbox};
pub use self::link::{Mail, MailSender};
pub use self::messages::*;
pub use self::pmi::Pairs;
pub use self::program::exec;
pub use self::ranks::Ranks;
pub use self::snapshots::Snapshot;
pub use self::values::{Block, Values};
use crate::process::Signals;

pub struct Node {
    position: TreePosition,
    pub ranks: Ranks,
    links: Vec<AgentLink>,
    /// Opened when the first agent is to call.
    reception: Option<Reception>,
    pub mailbox: Mailbox,
    /// Made by the first checkpoint.
    checkpointer: Option<CheckpointThread>,
    signals: Signals,
    /// What is to go up the tree.
    events: Vec<NodeEvent>,
}

/// What a node's owner must attend to after a [`Node::progress`].
#[derive(Default)]
pub struct Wakeup {
    pub events: Vec<NodeEvent>,
    pub signals: Vec<i32>,
    pub input_ready: bool,
    /// The node above has closed its link.
    pub dismissed: bool,
}

/// What a descriptor that is being watched belongs to.
#[derive(Clone, Copy)]
enum PollSource {
    Signals,
    Mailbox,
    Input,
    Ranks(ranks::RankSource),
}

impl Node {
    /// Call it while the process has one thread, since it forks and blocks signals.
    pub fn new(position: TreePosition) -> Result<Self> {
        ferry_system::limits::allow_many_descriptors();
        let (signals, ranks) = (Signals::take()?, Ranks::new(position.name.clone())?);
        let mailbox = Mailbox::new()?;
        Ok(Self {
            position,
            ranks,
            links: Vec::new(),
            reception: None,
            mailbox,
            checkpointer: None,
            signals,
            events: Vec::new(),
        })
    }

    /// See [`Reception::invite`].
    pub fn invite(
        &mut self,
        positions: Vec<TreePosition>,
        command: impl FnOnce(&[OsString]) -> Result<Vec<OsString>>,
        has_stdin: bool,
        params: &Params,
    ) -> Result<()> {
        let reception = self.reception.take().map_or_else(|| Reception::open(params), Ok)?;
        self.links.extend(self.reception.insert(reception).invite(positions, command, has_stdin, &self.mailbox)?);
        Ok(())
    }

    /// Carries out a command, or passes it on towards the node that it is for.
    pub fn deliver(&mut self, to: Recipient, command: NodeCommand) {
        let next = match to {
            Recipient::Node(node) => self.position.next_hop(node),
            Recipient::All => None,
        };
        for link in self.links.iter().filter(|link| to == Recipient::All || Some(link.position.node) == next) {
            link.send(to, &command);
        }
        match command {
            _ if next.is_some() => {}
            NodeCommand::Connect { position, agent } => {
                match AgentLink::open(position.clone(), &agent, &self.mailbox) {
                    Ok(link) => self.links.push(link),
                    Err(error) => self.events.push(NodeEvent::HostLost(position.name, format!("{error:#}"))),
                }
            }
            NodeCommand::Checkpoint(step) => {
                // The ranks are about to publish new addresses.
                self.ranks.values.retain(|_| !matches!(step, CheckpointStep::Network(NetworkCommand::Close)));
                let checkpointer = || CheckpointThread::new(self.position.name.clone(), self.mailbox.sender.clone());
                self.checkpointer.get_or_insert_with(checkpointer).obey(step, &mut self.ranks, &mut self.events);
            }
            NodeCommand::Ranks(command) => self.ranks.obey(command, &mut self.events),
        }
    }

    /// Sleeps until something happens, `input` is readable or the deadline comes, and deals with what it can.
    pub fn progress(&mut self, deadline: Option<Instant>, input: Option<BorrowedFd>) -> Result<Wakeup> {
        let now = (!self.events.is_empty()).then(Instant::now);
        let deadline = [now, deadline, self.ranks.deadline()].into_iter().flatten().min();
        let mut wakeup = Wakeup::default();
        for source in self.wait(deadline, input) {
            match source {
                PollSource::Signals => wakeup.signals = self.signals.pending(),
                PollSource::Mailbox => wakeup.dismissed = self.read_mail(),
                PollSource::Input => wakeup.input_ready = true,
                PollSource::Ranks(source) => self.ranks.serve(source, &mut self.events),
            }
        }
        if wakeup.signals.contains(&libc::SIGCHLD) {
            while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
                self.ranks.exited(pid, status.into());
                self.checkpointer.iter().for_each(|checkpointer| checkpointer.exited(pid, status.into()));
            }
        }
        self.ranks.settle(&mut self.events);
        wakeup.events = std::mem::take(&mut self.events);
        Ok(wakeup)
    }

    /// Kills whatever still runs here, dismisses the nodes below, and gives them a moment to do the same.
    pub fn close(mut self) {
        drop(self.ranks);
        self.links.iter_mut().for_each(|link| link.outbox = None);
        let deadline = Instant::now() + link::SHUTDOWN_TIMEOUT;
        let mut open = HashSet::<_>::from_iter(self.links.iter().map(|link| link.position.node));
        while !open.is_empty()
            && let Some(mail) = self.mailbox.wait(deadline)
        {
            if let Mail::Closed { node, .. } = mail {
                open.remove(&node);
            }
        }
        self.reception.iter().for_each(|reception| reception.await_commands(deadline));
    }

    fn wait(&self, deadline: Option<Instant>, input: Option<BorrowedFd>) -> Vec<PollSource> {
        let ranks = self.ranks.watched().map(|(fd, flags, what)| (fd, flags, PollSource::Ranks(what)));
        let mut watched = Vec::from_iter(ranks);
        watched.push((self.signals.0.as_fd(), PollFlags::IN, PollSource::Signals));
        watched.push((self.mailbox.sender.ready.as_fd(), PollFlags::IN, PollSource::Mailbox));
        watched.extend(input.map(|input| (input, PollFlags::IN, PollSource::Input)));
        let mut polled: Vec<_> = watched.iter().map(|&(fd, flags, _)| PollFd::from_borrowed_fd(fd, flags)).collect();
        let limit = deadline.map_or(Duration::MAX, |deadline| deadline.saturating_duration_since(Instant::now()));
        let ready = ferry_system::poll(&mut polled, limit).into_iter().zip(watched);
        ready.filter(|(is_ready, _)| *is_ready).map(|(_, (.., source))| source).collect()
    }

    /// Returns whether this node was dismissed.
    fn read_mail(&mut self) -> bool {
        for mail in self.mailbox.collect() {
            match mail {
                Mail::NodeCommand(to, command) => self.deliver(to, command),
                Mail::Event(event) => self.events.push(event),
                Mail::Dismissed => return true,
                Mail::Closed { node, reason } => {
                    let lost = self.links.extract_if(.., |link| link.position.node == node);
                    self.events.extend(lost.map(|link| link.into_lost_event(&reason)));
                }
            }
        }
        false
    }
}
