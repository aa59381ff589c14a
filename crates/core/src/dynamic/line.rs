//! A socket over which the roots of two groups introduce them, before MPI itself connects the two.

use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendFlags};

/// Starts each message, and changes with the format of what follows.
const VERSION: &[u8; 8] = b"ferry/j1";

/// Enough for a group of a million processes.
const LONGEST: u64 = 256 << 20;

/// How long a wait may keep this rank's other communication from progressing.
pub const NAP: Duration = Duration::from_millis(1);

pub struct Line<'a> {
    /// May be the user's, so its mode is left alone and nothing past a message is read.
    pub socket: BorrowedFd<'a>,
    pub deadline: Option<Instant>,
    /// Called while the line waits.
    pub progress: &'a dyn Fn(),
}

impl Line<'_> {
    pub fn send(&self, message: &[u8]) -> Result<(), String> {
        let bytes = [VERSION, &(message.len() as u64).to_le_bytes(), message].concat();
        let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
        self.transfer(bytes.len(), PollFlags::OUT, |done| net::send(self.socket, &bytes[done..], flags))
    }

    pub fn receive(&self) -> Result<Vec<u8>, String> {
        let (mut version, mut len) = ([0; 8], [0; 8]);
        self.fill(&mut version)?;
        if version != *VERSION {
            return Err("the other end is not this version of Ferry".into());
        }
        self.fill(&mut len)?;
        let len = u64::from_le_bytes(len);
        if len > LONGEST {
            return Err(format!("the other end announced {len} bytes, and the limit is {LONGEST}"));
        }
        let mut message = vec![0; len as usize];
        self.fill(&mut message).map(|()| message)
    }

    fn fill(&self, bytes: &mut [u8]) -> Result<(), String> {
        let len = bytes.len();
        self.transfer(len, PollFlags::IN, |done| Ok(net::recv(self.socket, &mut bytes[done..], RecvFlags::DONTWAIT)?.0))
    }

    fn transfer(
        &self,
        len: usize,
        ready: PollFlags,
        mut step: impl FnMut(usize) -> Result<usize, Errno>,
    ) -> Result<(), String> {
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
                    _ = rustix::event::poll(
                        &mut [PollFd::new(&self.socket, ready)],
                        Timespec::try_from(NAP).ok().as_ref(),
                    );
                }
                Err(error) => return Err(error.to_string()),
            }
        }
        Ok(())
    }
}
