//! A rank's connection to Ferry's launcher.

use std::os::fd::{BorrowedFd, IntoRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::{fs, iter};

use ferry_system::locked;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, getppid};

use crate::inspection::Relent;
use crate::notices::Notices;
use crate::protocol::{ADDRESS_VARIABLE, Identity, RankRequest, Reply, VERSION, lost_rank_socket};
use crate::stack::OWN_CODE;
use crate::{Error, Result, wire};

pub struct Launcher {
    socket: UnixStream,
    /// Held while a request is written.
    sending: Mutex<()>,
    /// Held from a question to its answer. It is a lock of its own so that an abort never waits for an answer.
    asking: Mutex<()>,
    recheck: Mutex<Option<u64>>,
    pub is_excused: AtomicBool,
    pub may_proceed: AtomicBool,
    pub relent: Mutex<Option<Relent>>,
    pub notices: Notices,
}

impl Launcher {
    /// Takes the rank that the address stands for, with its host's shared memory, unless another process has it.
    pub fn join(address: &str) -> Result<Option<(Self, Identity, OwnedFd)>> {
        let damaged = || Error::Refused(format!("{ADDRESS_VARIABLE} is damaged: {address:?}"));
        let (name, slot) = split_address(address).ok_or_else(damaged)?;
        let socket = wire::connect(name).map_err(|cause| {
            Error::Refused(format!(
                "cannot reach the mpirun that started this process ({cause}); it must be running as the same user \
                 and in the same network namespace. To run alone, set FERRY_SINGLETON=1"
            ))
        })?;
        wire::send(&socket, &RankRequest::Hello { version: VERSION, slot }, &[])?;
        let (reply, descriptors) = wire::receive(&socket)?;
        let mut descriptors = descriptors.into_iter();
        match (reply, descriptors.next()) {
            (Reply::Welcome(identity), Some(memory)) => {
                // The lifeline, by which the kernel ends this process with the launcher, stays open for good.
                let _ = descriptors.next().map(IntoRawFd::into_raw_fd);
                Ok(Some((Self::new(socket), identity, memory)))
            }
            (Reply::Taken, _) => Ok(None),
            (other, _) => Err(other.into()),
        }
    }

    /// Fails if this process was meant to be a rank, and has lost the variables that say so, as after `env -i`.
    pub fn ensure_none_waits() -> Result<()> {
        let ancestors =
            iter::successors(getppid(), |pid| Pid::from_raw(ferry_system::procfs::parent_of(pid.as_raw_pid())?));
        let nearest = ancestors.filter(|&pid| is_launcher(pid)).find_map(|pid| {
            let socket = wire::connect(&lost_rank_socket(pid.as_raw_pid())).ok()?;
            wire::trusted_peer(&socket).is_ok_and(|peer| peer == Some(pid)).then_some(socket)
        });
        match nearest.map(|mut socket| wire::read(&mut socket)) {
            Some(Ok(Reply::Refused(reason))) => Err(Error::Refused(reason)),
            _ => Ok(()),
        }
    }

    /// Starts a launcher for a process that has none of ours. It ends when this process and its offspring have.
    pub fn start_own(secret: [u8; 32]) -> Result<Self> {
        let ((ours, theirs), program) = (UnixStream::pair()?, ferry_command());
        let started = Command::new(&program).arg("adopt").stdin(OwnedFd::from(theirs)).spawn();
        started.map_err(|cause| Error::Refused(format!("cannot run {}: {cause}", program.display())))?;
        let launcher = Self::new(ours);
        launcher.have_done(&RankRequest::Adopt { version: VERSION, secret })?;
        Ok(launcher)
    }

    pub fn have_done(&self, request: &RankRequest) -> Result<()> {
        match self.ask(request)? {
            Reply::Done => Ok(()),
            other => Err(other.into()),
        }
    }

    pub fn fetch(&self, request: &RankRequest) -> Result<Vec<u8>> {
        match self.ask(request)? {
            Reply::Value(value) => Ok(value),
            other => Err(other.into()),
        }
    }

    pub fn tell(&self, request: &RankRequest) -> Result<()> {
        let _turn = self.sending.lock();
        Ok(wire::send(&self.socket, request, &[])?)
    }

    pub fn ask(&self, request: &RankRequest) -> Result<Reply> {
        let _turn = self.asking.lock();
        self.tell(request)?;
        let earlier = *locked(&self.recheck);
        loop {
            if let Some(reply) = self.read_reply()? {
                // A rank that asks something is awake, so a recheck that has come meanwhile is void.
                *locked(&self.recheck) = earlier;
                return Ok(reply);
            }
        }
    }

    /// The number of the latest recheck that has come. Never waits for one.
    pub fn recheck(&self) -> Option<u64> {
        self.poll()?;
        locked(&self.recheck).take()
    }

    /// Takes note of what has come unasked, unless another thread is reading.
    pub fn poll(&self) -> Option<()> {
        let _turn = self.asking.try_lock().ok()?;
        self.read_unasked().ok()
    }

    /// Waits until there may be a new notice. Returns false once the launcher is gone, or `stop` is readable.
    pub fn await_notices(&self, stop: BorrowedFd) -> bool {
        let mut fds = [PollFd::new(&self.socket, PollFlags::IN), PollFd::new(&stop, PollFlags::IN)];
        let is_open = poll(&mut fds, None).is_err() || fds[0].revents() == PollFlags::IN;
        let _turn = self.asking.lock();
        self.read_unasked().is_ok() && is_open
    }

    fn read_unasked(&self) -> Result<()> {
        while rustix::io::ioctl_fionread(&self.socket).is_ok_and(|unread| unread > 0) {
            self.read_reply()?;
        }
        Ok(())
    }

    /// Reads one message. Those that come unasked are recorded, and any other is returned.
    fn read_reply(&self) -> Result<Option<Reply>> {
        match wire::read(&mut &self.socket)? {
            Reply::Recheck(number) => *locked(&self.recheck) = Some(number),
            Reply::Notice(notice) => self.notices.add(notice),
            Reply::Excused => self.is_excused.store(true, Relaxed),
            Reply::Proceed => self.may_proceed.store(true, Relaxed),
            Reply::Relent(relent) => *locked(&self.relent) = Some(relent),
            reply => return Ok(Some(reply)),
        }
        Ok(None)
    }

    fn new(socket: UnixStream) -> Self {
        let (sending, asking, recheck, is_excused, may_proceed, relent, notices) = Default::default();
        Self { socket, sending, asking, recheck, is_excused, may_proceed, relent, notices }
    }
}

/// A reply that is not the answer hoped for.
impl From<Reply> for Error {
    fn from(reply: Reply) -> Self {
        match reply {
            Reply::Refused(reason) => Self::Refused(reason),
            _ => Self::Contact(std::io::Error::other("its answer does not fit the question")),
        }
    }
}

/// The name of the launcher's socket, and the process's slot.
pub fn split_address(address: &str) -> Option<(&str, u32)> {
    address.split_once('/').and_then(|(name, slot)| Some((name, slot.parse().ok()?)))
}

fn is_launcher(pid: Pid) -> bool {
    fs::read_link(format!("/proc/{}/exe", pid.as_raw_pid())).is_ok_and(|program| program.ends_with("ferry"))
}

/// The `ferry` of the prefix that this library lies in, or else the one in `PATH`.
pub fn ferry_command() -> PathBuf {
    let library = OWN_CODE.as_ref().and_then(|own| own.file.canonicalize().ok());
    let mut candidates = library.iter().flat_map(|path| path.ancestors()).map(|prefix| prefix.join("bin/ferry"));
    candidates.find(|path| path.exists()).unwrap_or_else(|| "ferry".into())
}
