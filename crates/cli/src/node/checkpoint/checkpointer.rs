//! The thread that carries out the steps, and those steps that a checkpoint and a restart have in common.

use std::io::{self, ErrorKind, Read};
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use ferry_boot::checkpoint::{NetworkAck, NetworkCommand};
use ferry_boot::wire;
use rustix::process::Pid;

use super::processes::ProcessTree;
use super::restore::Restored;
use super::{HostImage, StepReport, StepSetup};
use crate::checkpoint::Criu;
use crate::node::NodeEvent;
use crate::node::link::{Mail, MailSender};
use crate::process::Exit;

/// How long a rank that has joined may take to listen for commands.
const START_UP: Duration = Duration::from_secs(30);
const BETWEEN_REPORTS: Duration = Duration::from_millis(250);

pub struct Checkpointer {
    pub setup: StepSetup,
    /// For each rank: its number, the root of its processes, and where it listens for commands.
    ranks: Vec<(u32, i32, String)>,
    /// One for each rank, as far as they have been stopped.
    pub stopped: Vec<ProcessTree>,
    is_holding: bool,
    pub restored_ranks: Sender<Restored>,
    sender: MailSender,
    exits: Receiver<(Pid, Exit)>,
}

impl Checkpointer {
    pub fn new(sender: MailSender, exits: Receiver<(Pid, Exit)>, restored_ranks: Sender<Restored>) -> Self {
        let (setup, ranks, stopped) = Default::default();
        Self { setup, ranks, stopped, is_holding: false, restored_ranks, sender, exits }
    }

    pub fn prepare(&mut self, setup: StepSetup, image: &HostImage) -> Result<()> {
        self.exits.try_iter().for_each(drop);
        self.ranks =
            image.ranks.iter().map(|rank| (rank.id.rank, rank.leader, image.checkpoint_socket_of(rank))).collect();
        self.is_holding = setup.has_network && setup.image.is_some();
        self.setup = setup;
        self.with_criu(|| {}, |criu| criu.check())?;
        let images = self.setup.images.display();
        ensure!(self.setup.images.is_dir(), "there is no {images}; use a directory that all hosts share");
        self.setup.image.as_ref().map_or(Ok(()), |image| self.verify(image))
    }

    /// All ranks are told before any is waited for, since they may wait for each other.
    pub fn tell_ranks(&mut self, command: NetworkCommand) -> Result<()> {
        self.is_holding = command != NetworkCommand::Release;
        let deadline = Instant::now() + if command == NetworkCommand::Hold { START_UP } else { Duration::ZERO };
        let calls: Vec<_> = self.ranks.iter().map(|(.., name)| call(name, command, deadline)).collect();
        let answers: Vec<_> = calls.into_iter().map(|call| call.and_then(hear)).collect();
        for ((rank, ..), answer) in self.ranks.iter().zip(answers) {
            let answer = answer.with_context(|| format!("rank {rank} does not answer"))?;
            answer.map_err(|reason| anyhow!("rank {rank} cannot be saved: {reason}"))?;
        }
        Ok(())
    }

    pub fn stop(&mut self) -> Result<()> {
        for &(rank, root, _) in &self.ranks {
            let tree = self.stopped.push_mut(ProcessTree::default());
            tree.stop(root).with_context(|| format!("cannot stop rank {rank}"))?;
        }
        Ok(())
    }

    pub fn resume(&mut self) -> Result<()> {
        self.stopped.drain(..).for_each(ProcessTree::resume);
        if self.is_holding { self.tell_ranks(NetworkCommand::Release) } else { Ok(()) }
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
        work(Criu { program: &self.setup.criu, wait: &wait })
    }

    pub fn report(&self, report: StepReport) {
        self.sender.post(Mail::Event(NodeEvent::Checkpoint(report)));
    }

    pub fn remark(&self, text: String) {
        self.sender.post(Mail::Event(NodeEvent::Remark(text)));
    }
}

fn call(name: &str, command: NetworkCommand, deadline: Instant) -> io::Result<UnixStream> {
    loop {
        match wire::connect(name) {
            Err(error) if error.kind() == ErrorKind::ConnectionRefused && Instant::now() < deadline => {
                thread::sleep(Duration::from_millis(5));
            }
            socket => return socket.and_then(|socket| wire::send(&socket, &command, &[]).map(|()| socket)),
        }
    }
}

/// Reads to the end, so that the rank's side is closed by the time it is saved.
fn hear(mut socket: UnixStream) -> io::Result<NetworkAck> {
    let mut answer = Vec::new();
    socket.read_to_end(&mut answer)?;
    wire::read(&mut &answer[..])
}
