//! A rank's connection to Ferry's launcher.

use std::os::fd::{IntoRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Mutex;

use crate::protocol::{ADDRESS_VARIABLE, Identity, Reply, Request, VERSION};
use crate::{Error, Result, wire};

pub struct Launcher {
    socket: UnixStream,
    /// Held while a request is written.
    speaking: Mutex<()>,
    /// Held from a question to its answer. It is a lock of its own so that an abort never waits for an answer.
    asking: Mutex<()>,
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
                 and in the same network namespace. To run alone, unset {ADDRESS_VARIABLE}"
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

    pub fn tell(&self, request: &Request) -> Result<()> {
        let _turn = self.speaking.lock();
        Ok(wire::send(&self.socket, request, &[])?)
    }

    pub fn ask(&self, request: &Request) -> Result<Reply> {
        let _turn = self.asking.lock();
        self.tell(request)?;
        Ok(wire::read(&mut &self.socket)?)
    }

    fn new(socket: UnixStream) -> Self {
        Self { socket, speaking: Mutex::new(()), asking: Mutex::new(()) }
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
