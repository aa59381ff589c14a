//! A rank's connection to Ferry's launcher.

use std::ffi::{CStr, OsStr};
use std::os::fd::{BorrowedFd, IntoRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{fs, iter};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, getppid};

use crate::notices::Notices;
use crate::protocol::{ADDRESS_VARIABLE, Identity, Reply, Request, VERSION, lookout_name};
use crate::{Error, Result, wire};

pub struct Launcher {
    socket: UnixStream,
    /// Held while a request is written.
    speaking: Mutex<()>,
    /// Held from a question to its answer. It is a lock of its own so that an abort never waits for an answer.
    asking: Mutex<()>,
    roll_call: Mutex<Option<u64>>,
    pub is_excused: AtomicBool,
    pub notices: Notices,
}

impl Launcher {
    /// Takes the rank that the address stands for, with its host's shared memory, unless another process has it.
    pub fn join(address: &str) -> Result<Option<(Self, Identity, OwnedFd)>> {
        let parts = address.split_once('/').and_then(|(name, seat)| Some((name, seat.parse().ok()?)));
        let (name, seat) =
            parts.ok_or_else(|| Error::Refused(format!("{ADDRESS_VARIABLE} is damaged: {address:?}")))?;
        let socket = wire::connect(name).map_err(|cause| {
            Error::Refused(format!(
                "cannot reach the mpirun that started this process ({cause}); it must be running as the same user \
                 and in the same network namespace. To run alone, set FERRY_SINGLETON=1"
            ))
        })?;
        wire::send(&socket, &Request::Hello { version: VERSION, seat }, &[])?;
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
        let ancestors = iter::successors(getppid(), |&pid| crate::parent_of(pid));
        let nearest = ancestors.filter(|&pid| is_launcher(pid)).find_map(|pid| {
            let socket = wire::connect(&lookout_name(pid.as_raw_pid())).ok()?;
            wire::trusted_peer(&socket).is_ok_and(|peer| peer == Some(pid)).then_some(socket)
        });
        match nearest.map(|mut socket| wire::read(&mut socket)) {
            Some(Ok(Reply::Refused(reason))) => Err(Error::Refused(reason)),
            _ => Ok(()),
        }
    }

    /// Starts a launcher for a process that has none of ours. It ends when this process and its offspring have.
    pub fn hire(secret: [u8; 32]) -> Result<Self> {
        let ((ours, theirs), program) = (UnixStream::pair()?, ferry_command());
        let started = Command::new(&program).arg("adopt").stdin(OwnedFd::from(theirs)).spawn();
        started.map_err(|cause| Error::Refused(format!("cannot run {}: {cause}", program.display())))?;
        let launcher = Self::new(ours);
        launcher.have_done(&Request::Adopt { version: VERSION, secret })?;
        Ok(launcher)
    }

    pub fn have_done(&self, request: &Request) -> Result<()> {
        match self.ask(request)? {
            Reply::Done => Ok(()),
            other => Err(other.into()),
        }
    }

    pub fn fetch(&self, request: &Request) -> Result<Vec<u8>> {
        match self.ask(request)? {
            Reply::Value(value) => Ok(value),
            other => Err(other.into()),
        }
    }

    pub fn tell(&self, request: &Request) -> Result<()> {
        let _turn = self.speaking.lock();
        Ok(wire::send(&self.socket, request, &[])?)
    }

    pub fn ask(&self, request: &Request) -> Result<Reply> {
        let _turn = self.asking.lock();
        self.tell(request)?;
        loop {
            match wire::read(&mut &self.socket)? {
                // A rank that asks something is awake, and the roll call is off.
                Reply::RollCall(_) => {}
                Reply::Notice(notice) => self.notices.add(notice),
                Reply::Excused => self.is_excused.store(true, Relaxed),
                reply => return Ok(reply),
            }
        }
    }

    /// The latest roll call that has come. Never waits for one.
    pub fn roll_call(&self) -> Option<u64> {
        let _turn = self.asking.try_lock().ok()?;
        self.read_unasked()?;
        self.roll_call.lock().ok()?.take()
    }

    /// Waits until there may be a new notice. Returns false once the launcher is gone, or `stop` is readable.
    pub fn await_notices(&self, stop: BorrowedFd) -> bool {
        let mut fds = [PollFd::new(&self.socket, PollFlags::IN), PollFd::new(&stop, PollFlags::IN)];
        let is_open = poll(&mut fds, None).is_err() || fds[0].revents() == PollFlags::IN;
        let _turn = self.asking.lock();
        self.read_unasked().is_some() && is_open
    }

    fn read_unasked(&self) -> Option<()> {
        while rustix::io::ioctl_fionread(&self.socket).is_ok_and(|unread| unread > 0) {
            match wire::read(&mut &self.socket).ok()? {
                Reply::RollCall(number) => *self.roll_call.lock().ok()? = Some(number),
                Reply::Notice(notice) => self.notices.add(notice),
                Reply::Excused => self.is_excused.store(true, Relaxed),
                _ => {}
            }
        }
        Some(())
    }

    fn new(socket: UnixStream) -> Self {
        Self {
            socket,
            speaking: Mutex::new(()),
            asking: Mutex::new(()),
            roll_call: Mutex::new(None),
            is_excused: AtomicBool::new(false),
            notices: Notices::default(),
        }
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

fn is_launcher(pid: Pid) -> bool {
    fs::read_link(format!("/proc/{}/exe", pid.as_raw_pid())).is_ok_and(|program| program.ends_with("ferry"))
}

/// The `ferry` of the prefix that this library lies in, or else the one in `PATH`.
fn ferry_command() -> PathBuf {
    // SAFETY: the structure is plain data, and on success names the file that holds this function.
    let library = unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(ferry_command as *const _, &mut info) != 0).then(|| CStr::from_ptr(info.dli_fname))
    };
    let library = library.and_then(|name| Path::new(OsStr::from_bytes(name.to_bytes())).canonicalize().ok());
    let mut candidates = library.iter().flat_map(|path| path.ancestors()).map(|prefix| prefix.join("bin/ferry"));
    candidates.find(|path| path.exists()).unwrap_or_else(|| "ferry".into())
}
