//! The link between a node and one below it: the standard streams of `ssh` or `srun`.
//!
//! Each direction has a thread at either end. The writer sends a heartbeat when it has nothing else, and the reader
//! gives up after too long a silence, so a dead host or a cut cable is noticed whatever the main thread is doing.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, SyncSender};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result};
use ferry_boot::{protocol, wire};
use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};

use super::process::{Command, Group, c_string, variable};
use super::{Address, Event, Order, Station};
use crate::VERSION;

/// How long a dismissed node is waited for.
pub const FAREWELL: Duration = Duration::from_secs(2);
/// The messages that may queue on their way up; beyond that, ranks that print are made to wait.
pub const BACKLOG: usize = 64;
/// The least time that a host is given to start its agent.
const LOGIN: Duration = Duration::from_secs(30);
const GREETING: &str = "ferry agent of version ";

/// The upper end.
pub struct Link {
    pub station: Station,
    outbox: Option<Sender<Vec<u8>>>,
    /// What the remote start command has written to its standard error.
    complaints: File,
    _command: Group,
}

/// Carries what the readers of links receive to the main thread.
pub struct Mailbox {
    postman: Postman,
    mail: Receiver<Mail>,
}

#[derive(Clone)]
pub struct Postman {
    slot: SyncSender<Mail>,
    bell: Arc<OwnedFd>,
}

pub enum Mail {
    Order(Address, Order),
    Dismissed,
    Event(Event),
    Closed { node: u32, reason: String },
}

/// A stream that fails once it has been silent for too long.
pub struct Impatient {
    pub stream: File,
    pub patience: Option<Duration>,
}

impl Link {
    pub fn open(station: Station, command: &[OsString], mailbox: &Mailbox) -> Result<Self> {
        let ((their_input, downward), (upward, their_output)) = (io::pipe()?, io::pipe()?);
        let complaints = File::from(wire::new_shared_memory()?);
        let environment = env::vars_os().map(|(name, value)| variable(name, value)).collect::<Result<Vec<_>, _>>()?;
        let started = Command {
            program: &command[0],
            arguments: &command.iter().map(|word| c_string(word)).collect::<Result<Vec<_>, _>>()?,
            environment: &Vec::from_iter(&environment),
            directory: None,
            stdio: [their_input.as_fd(), their_output.as_fd(), complaints.as_fd()],
            cpus: None,
        }
        .spawn();
        let started = started.with_context(|| format!("cannot run {}", command[0].display()))?;

        let (outbox, queue) = mpsc::channel();
        outbox.send(wire::encode(&station))?;
        write_in_background(downward, queue, station.patience);
        let (postman, node) = (mailbox.postman(), station.node);
        let upward =
            BufReader::new(Impatient { stream: OwnedFd::from(upward).into(), patience: Some(station.patience) });
        thread::spawn(move || {
            let Err(error) = relay_events(upward, &postman);
            let reason = if error.kind() == ErrorKind::UnexpectedEof {
                "the connection closed".into()
            } else {
                error.to_string()
            };
            postman.post(Mail::Closed { node, reason });
        });
        Ok(Self { station, outbox: Some(outbox), complaints, _command: started })
    }

    /// If the link is broken, its reader says so.
    pub fn send(&self, to: Address, order: &Order) {
        if let Some(outbox) = &self.outbox {
            let _ = outbox.send(wire::encode(&Some((to, order))));
        }
    }

    pub fn dismiss(&mut self) {
        self.outbox = None;
    }

    pub fn obituary(self, reason: &str) -> Event {
        // The command's last words may come just after the end of its output.
        thread::sleep(Duration::from_millis(50));
        let mut said = vec![0; 4096];
        let length = rustix::io::pread(&self.complaints, &mut said[..], 0).unwrap_or(0);
        let lines =
            String::from_utf8_lossy(&said[..length]).lines().map(|line| format!("\n  {line}")).collect::<String>();
        Event::HostLost { name: self.station.name, reason: format!("{reason}{lines}") }
    }
}

impl Mailbox {
    pub fn new() -> io::Result<Self> {
        let (slot, mail) = mpsc::sync_channel(BACKLOG);
        Ok(Self {
            postman: Postman { slot, bell: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?.into() },
            mail,
        })
    }

    pub fn postman(&self) -> Postman {
        self.postman.clone()
    }

    /// Takes what was there when the bell was silenced; anything later rings it again.
    pub fn collect(&self) -> Vec<Mail> {
        let _ = rustix::io::read(self, &mut [0; 8]);
        self.mail.try_iter().take(BACKLOG).collect()
    }

    pub fn wait(&self, deadline: Instant) -> Option<Mail> {
        self.mail.recv_timeout(deadline.checked_duration_since(Instant::now())?).ok()
    }
}

impl AsFd for Mailbox {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.postman.bell.as_fd()
    }
}

impl Postman {
    pub fn post(&self, mail: Mail) {
        let _ = self.slot.send(mail);
        let _ = rustix::io::write(&self.bell, &1u64.to_ne_bytes());
    }
}

impl Read for Impatient {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let timeout = self.patience.and_then(|patience| patience.try_into().ok());
        if poll(&mut [PollFd::new(&self.stream, PollFlags::IN)], timeout.as_ref())? == 0 {
            let seconds = self.patience.unwrap_or_default().as_secs();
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
pub fn write_in_background(mut stream: impl Write + Send + 'static, queue: Receiver<Vec<u8>>, patience: Duration) {
    thread::spawn(move || -> io::Result<()> {
        loop {
            match queue.recv_timeout(patience / 5) {
                Ok(frame) => stream.write_all(&frame)?,
                Err(RecvTimeoutError::Timeout) => stream.write_all(&wire::encode(&None::<()>))?,
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
            }
        }
    });
}

fn relay_events(mut stream: BufReader<Impatient>, postman: &Postman) -> io::Result<std::convert::Infallible> {
    let patience = stream.get_ref().patience;
    stream.get_mut().patience = patience.max(Some(LOGIN));
    await_greeting(&mut stream)?;
    stream.get_mut().patience = patience;
    loop {
        if let Some(event) = wire::read(&mut stream)? {
            postman.post(Mail::Event(event));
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
    Err(io::Error::other("Ferry could not be started there"))
}
