//! What a rank and its launcher say to each other.
//!
//! The rank connects to the abstract Unix socket that [`ADDRESS_VARIABLE`] names, and says [`RankRequest::Hello`]. After
//! that it sends requests, and the launcher answers those that have an answer. To add a message, add a variant at the
//! end of its enum and raise [`VERSION`]. `Hello` and `Refused` stay first and unchanged, so that any two versions can
//! tell that they differ.

use std::ffi::OsString;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::RankMap;
use crate::crash::Fault;
use crate::inspection::{RankReport, Relent};
use crate::notices::{Notice, ProcessName};

pub const VERSION: u32 = 8;

/// Holds `SOCKET/SLOT`: where the host's launcher listens, and which of the processes that it started this is.
pub const ADDRESS_VARIABLE: &str = "FERRY_LAUNCHER";
/// Holds the id of the process that took the rank, which keeps its children and other copies of Ferry from doing so.
pub const CLAIM_VARIABLE: &str = "FERRY_RANK_TAKEN_BY";

#[derive(Debug, Serialize, Deserialize)]
pub enum RankRequest {
    /// Answered by `Welcome` or `Taken`.
    Hello { version: u32, slot: u32 },
    /// PMI's put. It needs no fence.
    Publish { key: String, value: Vec<u8> },
    /// Answered by `Value`, once there is one.
    Lookup { rank: u32, key: String },
    /// The rank may now exit.
    Finalized,
    /// Takes `Finalized` back, for a new session.
    Resumed,
    /// Ends the job, and prints the message.
    Abort { code: i32, message: String },
    /// Answered by `Spawned`, once every process has started.
    Spawn { apps: Vec<App>, parent: Vec<u8> },
    /// Answered by `Done`.
    PublishName { service: String, port: String },
    /// Answered by `Value`.
    LookupName { service: String },
    /// Answered by `Done`.
    UnpublishName { service: String },
    /// In place of `Hello`, to a launcher that this process started in order to spawn. Answered by `Done`.
    Adopt { version: u32, secret: [u8; 32] },
    /// For deadlock detection and the tools.
    RankReport(RankReport),
    /// Whether the job is to go on if this rank dies. At first it is not.
    Dispensable(bool),
    /// Answered by `Done`, once every member has been sent a notice.
    Revoke { context: u64, members: Vec<ProcessName> },
    /// Answered by `Done` if this rank of the asker's job has ended, and otherwise refused.
    HasEnded { rank: u32 },
    /// For the user. The launcher prints each text once, however many ranks send it.
    Warning(String),
    /// In place of `Hello`, from the handler of a fatal signal, with a descriptor of the process's memory. The connection is
    /// closed once the stack has been read.
    Crashed { slot: u32, fault: Fault },
    /// The rank is held in `MPI_Init`, and a debugger has let it go on.
    DebuggerAttached,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Reply {
    Refused(String),
    /// Comes with the host's shared memory, and maybe with a descriptor that the process must keep open.
    Welcome(Identity),
    /// A living process already has this rank.
    Taken,
    Value(Vec<u8>),
    Spawned(Spawned),
    Done,
    /// Comes unasked, to ranks that seem to be deadlocked: each is to confirm that it still waits.
    Recheck(u64),
    /// Comes unasked, in a fault-tolerant job.
    Notice(Notice),
    /// Comes unasked, once every rank is in `MPI_Finalize` but those that have ended without it.
    Excused,
    /// Comes unasked, to ranks that are held in `MPI_Init` for a debugger.
    Proceed,
    /// Comes unasked, under `--check`.
    Relent(Relent),
}

/// A rank's place in its job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Identity {
    pub job: Description,
    pub rank: u32,
    pub app_number: u32,
    pub oversubscribed: bool,
    /// A line for each of this host's ranks, which lists the CPUs that it started on. Empty if they were not bound.
    pub bindings: String,
    /// A process from which all of this host's ranks descend.
    pub ancestor: Option<i32>,
}

/// What is the same for every rank of a job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Description {
    pub id: u64,
    pub secret: [u8; 32],
    pub layout: RankMap,
    pub universe_size: u32,
    /// What the job that spawned this one left for it.
    pub parent: Option<Vec<u8>>,
}

/// One program of a job.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct App {
    pub program: OsString,
    pub arguments: Vec<OsString>,
    pub ranks: u32,
    /// Added to the launcher's environment.
    pub environment: Vec<(OsString, OsString)>,
    /// Where it runs; by default, where its parent does.
    pub directory: Option<PathBuf>,
    /// Searched for the program before `PATH`.
    pub path: Option<OsString>,
    /// As for `mpirun --host`; by default, wherever slots are free.
    pub hosts: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Spawned {
    pub id: u64,
    pub size: u32,
}

impl Description {
    /// A job with a new id and secret.
    pub fn new(layout: RankMap) -> Self {
        let id = u64::from_ne_bytes(ferry_system::random());
        Self { id, secret: ferry_system::random(), universe_size: layout.size(), layout, parent: None }
    }
}

/// The socket at which the launcher with this process id meets processes that have lost [`ADDRESS_VARIABLE`]. It says
/// `Refused` to one that it is waiting for as a rank, and `Taken` to any other.
pub fn lost_rank_socket(launcher: i32) -> String {
    format!("ferry-lookout-{launcher}")
}

/// The exit status that stands for the code of an abort. A code that is not 0 never reads as success.
pub fn abort_status(code: i32) -> u8 {
    if code != 0 && code as u8 == 0 { 1 } else { code as u8 }
}
