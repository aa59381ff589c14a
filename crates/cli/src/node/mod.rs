//! The launcher's presence on one host.
//!
//! A node starts the ranks of its host and serves them, starts the nodes below it in the tree, passes [`Order`]s down
//! and [`Event`]s up, and decides nothing. Node 0 lives inside `mpirun`; every other is a `ferry agent`.

mod agent;
mod binding;
mod checkpoint;
mod isolation;
mod link;
mod lookout;
mod messages;
mod process;
mod program;
mod ranks;
mod seat;
mod signals;
mod strays;
mod topology;

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Instant;

use anyhow::Result;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Resource, Rlimit, WaitOptions, getrlimit, setrlimit, wait};

pub use self::agent::serve_as_agent;
pub use self::binding::{Binding, Domain, Numbering, Pin, Size};
use self::checkpoint::Keeper;
pub use self::checkpoint::{HostImage, Report, Site, Step};
pub use self::isolation::{isolate, public_id};
use self::link::{Link, Mailbox};
pub use self::link::{Mail, Postman};
pub use self::messages::*;
pub use self::process::{Command, c_string, variable};
pub use self::program::exec;
pub use self::ranks::Ranks;
use self::signals::Signals;
pub use self::signals::{INTERRUPTIONS, describe as describe_signal, interruption_is_pending};
pub use self::topology::{Level, Set, cpu_list};

pub struct Node {
    station: Station,
    pub ranks: Ranks,
    links: Vec<Link>,
    pub mailbox: Mailbox,
    /// Made by the first checkpoint.
    keeper: Option<Keeper>,
    signals: Signals,
    /// What is to go up the tree.
    events: Vec<Event>,
}

/// What a node's owner must attend to after a [`Node::turn`].
#[derive(Default)]
pub struct Turn {
    pub events: Vec<Event>,
    pub signals: Vec<i32>,
    pub input_ready: bool,
    /// The node above has closed its link.
    pub dismissed: bool,
}

/// What a descriptor that is being watched belongs to.
#[derive(Clone, Copy)]
enum Source {
    Signals,
    Mailbox,
    Input,
    Ranks(ranks::Source),
}

impl Node {
    /// Must be made before any thread, which has to inherit its signal mask.
    pub fn new(station: Station) -> Result<Self> {
        allow_many_descriptors();
        let (signals, ranks) = (Signals::take()?, Ranks::new(station.name.clone())?);
        Ok(Self {
            station,
            ranks,
            links: Vec::new(),
            mailbox: Mailbox::new()?,
            keeper: None,
            signals,
            events: Vec::new(),
        })
    }

    /// Carries out an order, or passes it on towards the node that it is for.
    pub fn deliver(&mut self, to: Address, order: Order) {
        let next = match to {
            Address::Node(node) => self.station.next_hop(node),
            Address::All => None,
        };
        for link in self.links.iter().filter(|link| to == Address::All || Some(link.station.node) == next) {
            link.send(to, &order);
        }
        match order {
            _ if next.is_some() => {}
            Order::Connect { station, command } => match Link::open(station.clone(), &command, &self.mailbox) {
                Ok(link) => self.links.push(link),
                Err(error) => self.events.push(Event::HostLost { name: station.name, reason: format!("{error:#}") }),
            },
            Order::Checkpoint(step) => {
                let keeper = || Keeper::new(self.station.name.clone(), self.mailbox.postman());
                self.keeper.get_or_insert_with(keeper).obey(step, &mut self.ranks, &mut self.events);
            }
            Order::Ranks(order) => self.ranks.obey(order, &mut self.events),
        }
    }

    /// Sleeps until something happens, `input` is readable or the deadline comes, and deals with what it can.
    pub fn turn(&mut self, deadline: Option<Instant>, input: Option<BorrowedFd>) -> Result<Turn> {
        let now = (!self.events.is_empty()).then(Instant::now);
        let deadline = [now, deadline, self.ranks.deadline()].into_iter().flatten().min();
        let mut turn = Turn::default();
        for source in self.wait(deadline, input)? {
            match source {
                Source::Signals => turn.signals = self.signals.pending(),
                Source::Mailbox => turn.dismissed = self.read_mail(),
                Source::Input => turn.input_ready = true,
                Source::Ranks(source) => self.ranks.attend(source, &mut self.events),
            }
        }
        if turn.signals.contains(&libc::SIGCHLD) {
            while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
                self.ranks.exited(pid, status.into());
                self.keeper.iter().for_each(|keeper| keeper.exited(pid, status.into()));
            }
        }
        self.ranks.settle(&mut self.events);
        turn.events = std::mem::take(&mut self.events);
        Ok(turn)
    }

    /// Kills whatever still runs here, dismisses the nodes below, and gives them a moment to do the same.
    pub fn close(mut self) {
        drop(self.ranks);
        self.links.iter_mut().for_each(Link::dismiss);
        let deadline = Instant::now() + link::FAREWELL;
        while !self.links.is_empty() {
            match self.mailbox.wait(deadline) {
                Some(Mail::Closed { node, .. }) => self.links.retain(|link| link.station.node != node),
                Some(_) => {}
                None => break,
            }
        }
    }

    fn wait(&self, deadline: Option<Instant>, input: Option<BorrowedFd>) -> io::Result<Vec<Source>> {
        let mut watched: Vec<_> =
            self.ranks.watched().map(|(fd, flags, what)| (fd, flags, Source::Ranks(what))).collect();
        watched.push((self.signals.as_fd(), PollFlags::IN, Source::Signals));
        watched.push((self.mailbox.as_fd(), PollFlags::IN, Source::Mailbox));
        watched.extend(input.map(|input| (input, PollFlags::IN, Source::Input)));
        let mut polled: Vec<_> = watched.iter().map(|&(fd, flags, _)| PollFd::from_borrowed_fd(fd, flags)).collect();
        let timeout = deadline.and_then(|deadline| deadline.saturating_duration_since(Instant::now()).try_into().ok());
        rustix::io::retry_on_intr(|| poll(&mut polled, timeout.as_ref()))?;
        let ready = polled.iter().zip(watched).filter(|(polled, _)| !polled.revents().is_empty());
        Ok(ready.map(|(_, (.., source))| source).collect())
    }

    /// Returns whether this node was dismissed.
    fn read_mail(&mut self) -> bool {
        for mail in self.mailbox.collect() {
            match mail {
                Mail::Order(to, order) => self.deliver(to, order),
                Mail::Event(event) => self.events.push(event),
                Mail::Dismissed => return true,
                Mail::Closed { node, reason } => {
                    let lost = self.links.extract_if(.., |link| link.station.node == node);
                    self.events.extend(lost.map(|link| link.obituary(&reason)));
                }
            }
        }
        false
    }
}

/// A node holds five descriptors for each rank, and a rank may hold one for each peer.
fn allow_many_descriptors() {
    const ENOUGH: u64 = 1 << 16;
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    if current.is_some_and(|current| current < ENOUGH) {
        let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(maximum.unwrap_or(ENOUGH).min(ENOUGH)), maximum });
    }
}
