//! How a rank finds its job, and what it tells the launcher.

pub mod checkpoint;
pub mod crash;
pub mod debugger;
mod foreign;
pub mod inspection;
mod job;
mod launcher;
pub mod notices;
pub mod profile;
pub mod protocol;
pub mod python;
mod rank_map;
pub mod stack;
mod stdio;
pub mod tripwires;
pub mod wire;

pub use foreign::CONTACT_VARIABLES;
pub use job::Job;
pub use protocol::{App, Spawned};
pub use rank_map::RankMap;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "this process has already joined its job through another copy of Ferry; \
         build all of its parts against the same MPI library"
    )]
    SecondCopy,
    #[error("lost contact with the launcher: {0}")]
    Contact(#[from] std::io::Error),
    /// The launcher understood the request, and says why it cannot be met.
    #[error("{0}")]
    Refused(String),
}

impl From<rustix::io::Errno> for Error {
    fn from(errno: rustix::io::Errno) -> Self {
        Self::Contact(errno.into())
    }
}
