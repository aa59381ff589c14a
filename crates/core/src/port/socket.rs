//! The socket over which the roots of two groups exchange their members' addresses, before any MPI message can flow.

use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::{self, Errno};
use rustix::net::{self, RecvFlags, SendFlags};

/// Starts each message, and changes with the format of what follows.
const VERSION: &[u8; 8] = b"ferry/j1";

/// Enough for a group of a million processes.
const MAX_MESSAGE: u64 = 256 << 20;

/// How long a wait may keep this rank's other communication from progressing.
pub const POLL_INTERVAL: Duration = Duration::from_millis(1);

type Result<T> = std::result::Result<T, String>;

pub struct HandshakeSocket<'a> {
    /// May be the user's, so its mode is left alone and nothing past a message is read.
    pub socket: BorrowedFd<'a>,
    pub deadline: Option<Instant>,
    /// Called while the socket is not ready.
    pub progress: &'a dyn Fn(),
}

impl HandshakeSocket<'_> {
    pub fn send(&self, message: &[u8]) -> Result<()> {
        let bytes = [VERSION, &(message.len() as u64).to_le_bytes(), message].concat();
        let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
        self.transfer(bytes.len(), PollFlags::OUT, |done| net::send(self.socket, &bytes[done..], flags))
    }

    pub fn receive(&self) -> Result<Vec<u8>> {
        let (mut version, mut len) = ([0; 8], [0; 8]);
        self.fill(&mut version)?;
        if version != *VERSION {
            return Err("the other end is not this version of Ferry".into());
        }
        self.fill(&mut len)?;
        let len = u64::from_le_bytes(len);
        if len > MAX_MESSAGE {
            return Err(format!("the other end announced {len} bytes, and the limit is {MAX_MESSAGE}"));
        }
        let mut message = vec![0; len as usize];
        self.fill(&mut message).map(|()| message)
    }

    fn fill(&self, bytes: &mut [u8]) -> Result<()> {
        let len = bytes.len();
        self.transfer(len, PollFlags::IN, |done| Ok(net::recv(self.socket, &mut bytes[done..], RecvFlags::DONTWAIT)?.0))
    }

    fn transfer(&self, len: usize, ready: PollFlags, mut step: impl FnMut(usize) -> io::Result<usize>) -> Result<()> {
        let mut done = 0;
        while done < len {
            match step(done) {
                Ok(0) => return Err("the other end has closed".into()),
                Ok(more) => done += more,
                Err(Errno::AGAIN | Errno::INTR) if self.deadline.is_some_and(|deadline| Instant::now() > deadline) => {
                    return Err("the other end did not answer in time".into());
                }
                Err(Errno::AGAIN | Errno::INTR) => {
                    (self.progress)();
                    let timeout = Timespec::try_from(POLL_INTERVAL).ok();
                    _ = rustix::event::poll(&mut [PollFd::new(&self.socket, ready)], timeout.as_ref());
                }
                Err(error) => return Err(error.to_string()),
            }
        }
        Ok(())
    }
}
