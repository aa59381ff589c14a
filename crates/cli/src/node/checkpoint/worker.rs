//! The thread that carries out the steps, and those steps that a checkpoint and a restart have in common.

use std::io::{self, ErrorKind, Read};
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use ferry_boot::checkpoint::{Answer, Order};
use ferry_boot::wire;
use rustix::process::Pid;

use super::processes::Tree;
use super::restore::Restored;
use super::{HostImage, Report, Site};
use crate::checkpoint::Criu;
use crate::node::link::{Mail, Postman};
use crate::node::{Event, Exit};

/// How long a rank that has joined may take to listen for orders.
const START_UP: Duration = Duration::from_secs(30);
const BETWEEN_REPORTS: Duration = Duration::from_millis(250);

pub struct Worker {
    pub site: Site,
    /// For each rank: its number, the root of its processes, and where it listens for orders.
    ranks: Vec<(u32, i32, String)>,
    /// One for each rank, as far as they have been stopped.
    pub stopped: Vec<Tree>,
    is_holding: bool,
    pub nursery: Sender<Restored>,
    postman: Postman,
    exits: Receiver<(Pid, Exit)>,
}

impl Worker {
    pub fn new(postman: Postman, exits: Receiver<(Pid, Exit)>, nursery: Sender<Restored>) -> Self {
        let (site, ranks, stopped) = Default::default();
        Self { site, ranks, stopped, is_holding: false, nursery, postman, exits }
    }

    pub fn prepare(&mut self, site: Site, image: &HostImage) -> Result<()> {
        self.exits.try_iter().for_each(drop);
        self.ranks = image.ranks.iter().map(|rank| (rank.id.rank, rank.leader, image.steward_of(rank))).collect();
        self.is_holding = site.has_network && site.image.is_some();
        self.site = site;
        self.with_criu(|| {}, |criu| criu.check())?;
        let images = self.site.images.display();
        ensure!(self.site.images.is_dir(), "there is no {images}; use a directory that all hosts share");
        self.site.image.as_ref().map_or(Ok(()), |image| self.verify(image))
    }

    /// All ranks are told before any is waited for, since they may wait for each other.
    pub fn tell_ranks(&mut self, order: Order) -> Result<()> {
        self.is_holding = order != Order::Release;
        let patience = Instant::now() + if order == Order::Hold { START_UP } else { Duration::ZERO };
        let calls: Vec<_> = self.ranks.iter().map(|(.., name)| call(name, order, patience)).collect();
        let answers: Vec<_> = calls.into_iter().map(|call| call.and_then(hear)).collect();
        for ((rank, ..), answer) in self.ranks.iter().zip(answers) {
            let answer = answer.with_context(|| format!("rank {rank} does not answer"))?;
            answer.map_err(|reason| anyhow!("rank {rank} cannot be saved: {reason}"))?;
        }
        Ok(())
    }

    pub fn stop(&mut self) -> Result<()> {
        for &(rank, root, _) in &self.ranks {
            self.stopped.push_mut(Tree::default()).stop(root).with_context(|| format!("cannot stop rank {rank}"))?;
        }
        Ok(())
    }

    pub fn resume(&mut self) -> Result<()> {
        self.stopped.drain(..).for_each(Tree::resume);
        if self.is_holding { self.tell_ranks(Order::Release) } else { Ok(()) }
    }

    /// Calls `meanwhile` now and then while CRIU runs.
    pub fn with_criu(&self, meanwhile: impl Fn(), work: impl FnOnce(Criu) -> Result<()>) -> Result<()> {
        let wait = |child| loop {
            match self.exits.recv_timeout(BETWEEN_REPORTS) {
                Ok((pid, exit)) if pid == child => return Ok(exit),
                Ok(_) | Err(RecvTimeoutError::Timeout) => meanwhile(),
                Err(RecvTimeoutError::Disconnected) => bail!("the job has ended"),
            }
        };
        work(Criu { program: &self.site.criu, wait: &wait })
    }

    pub fn report(&self, report: Report) {
        self.postman.post(Mail::Event(Event::Checkpoint(report)));
    }

    pub fn remark(&self, text: String) {
        self.postman.post(Mail::Event(Event::Notice(text)));
    }
}

fn call(name: &str, order: Order, patience: Instant) -> io::Result<UnixStream> {
    loop {
        match wire::connect(name) {
            Err(error) if error.kind() == ErrorKind::ConnectionRefused && Instant::now() < patience => {
                thread::sleep(Duration::from_millis(5));
            }
            socket => return socket.and_then(|socket| wire::send(&socket, &order, &[]).map(|()| socket)),
        }
    }
}

/// Reads to the end, so that the rank's side is closed by the time it is saved.
fn hear(mut socket: UnixStream) -> io::Result<Answer> {
    let mut answer = Vec::new();
    socket.read_to_end(&mut answer)?;
    wire::read(&mut &answer[..])
}
