//! The link between a node and one below it: the standard streams of `ssh`, or [a call](super::invitation) from the agent.
//!
//! Each direction has a thread at either end. The writer sends a heartbeat when it has nothing else, and the reader
//! gives up after too long a silence, so a dead host or a cut cable is noticed whatever the main thread is doing.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use ferry_boot::{protocol, wire};
use ferry_system::EventFd;
use rustix::event::PollFlags;
use rustix::net::Shutdown;

use super::{NodeCommand, NodeEvent, Recipient, TreePosition};
use crate::VERSION;
use crate::process::{ProcessGroup, is_ready, spawn_logged};

/// How long a dismissed node is waited for.
pub const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(2);
/// The messages that may queue on their way up; beyond that, ranks that print are made to wait.
pub const BACKLOG: usize = 64;
/// The least time that a host is given to start its agent.
pub const LOGIN: Duration = Duration::from_secs(30);
const NOT_STARTED: &str = "Ferry could not be started there";
const GREETING: &str = "ferry agent of version ";

/// The parent's end of a link.
pub struct AgentLink {
    pub position: TreePosition,
    /// Closing it dismisses the node.
    pub outbox: Option<Sender<Vec<u8>>>,
    command: Arc<StartCommand>,
}

/// A remote start command, which is killed when this is dropped.
pub struct StartCommand {
    /// What it has written to its standard error.
    errors: File,
    pub processes: ProcessGroup,
}

/// Carries what the readers of links receive to the main thread.
pub struct Mailbox {
    pub sender: MailSender,
    mail: Receiver<Mail>,
}

#[derive(Clone)]
pub struct MailSender {
    queue: SyncSender<Mail>,
    pub ready: Arc<EventFd>,
}

pub enum Mail {
    NodeCommand(Recipient, NodeCommand),
    Dismissed,
    Event(NodeEvent),
    Closed { node: u32, reason: String },
}

/// A stream that fails once it has been silent for too long.
pub struct TimedReader {
    pub stream: File,
    pub timeout: Option<Duration>,
}

impl StartCommand {
    pub fn run(command: &[OsString], input_and_output: [BorrowedFd; 2]) -> Result<Arc<Self>> {
        let started = spawn_logged(command, &input_and_output, None);
        let (processes, errors) = started.with_context(|| format!("cannot run {}", command[0].display()))?;
        Ok(Arc::new(Self { errors, processes }))
    }
}

impl AgentLink {
    pub fn open(position: TreePosition, command: &[OsString], mailbox: &Mailbox) -> Result<Self> {
        let ((their_input, downward), (upward, their_output)) = (io::pipe()?, io::pipe()?);
        let command = StartCommand::run(command, [their_input.as_fd(), their_output.as_fd()])?;
        Self::over(position, command, mailbox, || Ok([downward.into(), upward.into()]))
    }

    pub fn await_call(
        position: TreePosition,
        call: Receiver<TcpStream>,
        command: Arc<StartCommand>,
        mailbox: &Mailbox,
    ) -> Result<Self> {
        let limit = position.timeout.max(LOGIN);
        Self::over(position, command, mailbox, move || {
            let stream = call.recv_timeout(limit).map_err(|cause| match cause {
                RecvTimeoutError::Timeout => {
                    io::Error::other(format!("its agent has not called in {} s", limit.as_secs()))
                }
                RecvTimeoutError::Disconnected => io::Error::other(NOT_STARTED),
            })?;
            stream.set_nonblocking(false)?;
            Ok([stream.try_clone()?.into(), stream.into()])
        })
    }

    /// `streams` may wait. It gives the one that leads down, and the one that leads up.
    fn over(
        position: TreePosition,
        command: Arc<StartCommand>,
        mailbox: &Mailbox,
        streams: impl FnOnce() -> io::Result<[OwnedFd; 2]> + Send + 'static,
    ) -> Result<Self> {
        let (outbox, queue) = mpsc::channel();
        outbox.send(wire::encode(&position))?;
        let (sender, TreePosition { node, timeout, .. }) = (mailbox.sender.clone(), position.clone());
        ferry_system::spawn("link-reader", move || {
            let Err(error) = streams().and_then(|[downward, upward]| {
                write_in_background(downward.into(), queue, timeout)?;
                relay_events(BufReader::new(TimedReader { stream: upward.into(), timeout: Some(timeout) }), &sender)
            });
            let has_closed = error.kind() == ErrorKind::UnexpectedEof;
            let reason = if has_closed { "the connection closed".into() } else { error.to_string() };
            sender.post(Mail::Closed { node, reason });
        })?;
        Ok(Self { position, outbox: Some(outbox), command })
    }

    /// Ignores a broken link, which its reader thread reports.
    pub fn send(&self, to: Recipient, command: &NodeCommand) {
        if let Some(outbox) = &self.outbox {
            let _ = outbox.send(wire::encode(&Some((to, command))));
        }
    }

    pub fn into_lost_event(self, reason: &str) -> NodeEvent {
        // The command's last error message may come just after the end of its output.
        thread::sleep(Duration::from_millis(50));
        let mut said = vec![0; 4096];
        let length = rustix::io::pread(&self.command.errors, &mut said[..], 0).unwrap_or(0);
        let said = String::from_utf8_lossy(&said[..length]);
        NodeEvent::HostLost(self.position.name, said.lines().fold(reason.into(), |text, line| text + "\n  " + line))
    }
}

impl Mailbox {
    pub fn new() -> io::Result<Self> {
        let (queue, mail) = mpsc::sync_channel(BACKLOG);
        Ok(Self { sender: MailSender { queue, ready: EventFd::new()?.into() }, mail })
    }

    /// Clears the eventfd before it takes the messages, so that one posted meanwhile sets it again.
    pub fn collect(&self) -> Vec<Mail> {
        self.sender.ready.clear();
        self.mail.try_iter().take(BACKLOG).collect()
    }

    pub fn wait(&self, deadline: Instant) -> Option<Mail> {
        self.mail.recv_timeout(deadline.checked_duration_since(Instant::now())?).ok()
    }
}

impl MailSender {
    pub fn post(&self, mail: Mail) {
        let _ = self.queue.send(mail);
        self.ready.set();
    }
}

impl Read for TimedReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let limit = self.timeout.unwrap_or(Duration::MAX);
        if !is_ready(&self.stream, PollFlags::IN, limit) {
            let seconds = limit.as_secs();
            let reason = format!("it has not answered for {seconds} s (the parameter host_timeout)");
            return Err(io::Error::new(ErrorKind::TimedOut, reason));
        }
        self.stream.read(buffer)
    }
}

/// The line that an agent starts with.
pub fn greeting() -> String {
    format!("{GREETING}{VERSION} (protocol {})\n", protocol::VERSION)
}

/// Messages on a link are options, and `None` is a heartbeat.
pub fn write_in_background(mut stream: File, queue: Receiver<Vec<u8>>, timeout: Duration) -> io::Result<()> {
    ferry_system::spawn("link-writer", move || -> io::Result<()> {
        loop {
            match queue.recv_timeout(timeout / 5) {
                Ok(frame) => stream.write_all(&frame)?,
                Err(RecvTimeoutError::Timeout) => stream.write_all(&wire::encode(&None::<()>))?,
                Err(RecvTimeoutError::Disconnected) => break,
            }
        }
        // The reader keeps a socket open, so closing this copy would tell the other end nothing.
        Ok(rustix::net::shutdown(&stream, Shutdown::Write)?)
    })?;
    Ok(())
}

fn relay_events(mut stream: BufReader<TimedReader>, sender: &MailSender) -> io::Result<std::convert::Infallible> {
    let timeout = stream.get_ref().timeout;
    stream.get_mut().timeout = timeout.max(Some(LOGIN));
    await_greeting(&mut stream)?;
    stream.get_mut().timeout = timeout;
    loop {
        if let Some(event) = wire::read(&mut stream)? {
            sender.post(Mail::Event(event));
        }
    }
}

/// Skips whatever the remote shell's start-up files print.
fn await_greeting(stream: &mut impl BufRead) -> io::Result<()> {
    for line in stream.take(1 << 20).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).into_owned() + "\n";
        if line.ends_with(&greeting()) {
            return Ok(());
        } else if let Some((_, version)) = line.split_once(GREETING) {
            return Err(io::Error::other(format!("it has Ferry {}, and this is {VERSION}", version.trim())));
        }
    }
    Err(io::Error::other(NOT_STARTED))
}
