//! The messages between `mpirun` and its nodes. Both ends are of the same version, which the agent states first.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use ferry_boot::App;
use ferry_boot::protocol::{Description, RankRequest, Reply};
use ferry_params::Redirection;
use serde::{Deserialize, Serialize};

use super::values::{Block, Values};
use super::{CheckpointStep, Pairs, Snapshot, StepReport};
use crate::binding::{Binding, Pin, Size};
use crate::process::Exit;

/// A rank of one of the launcher's jobs. Job 0 is the first; the others were spawned.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RankId {
    pub job: u32,
    pub rank: u32,
}

/// A node's place in the tree, whose nodes are numbered level by level.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TreePosition {
    pub node: u32,
    pub name: String,
    pub radix: u32,
    /// How long a neighbour may be silent.
    pub timeout: Duration,
    /// In a restarted job, the highest id that a saved process has.
    pub reserved_pids: Option<i32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Recipient {
    Node(u32),
    All,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum NodeCommand {
    /// Start a node below you by running `agent`.
    Connect { position: TreePosition, agent: Vec<OsString> },
    /// Something for the ranks of your host.
    Ranks(RankCommand),
    /// Answered by `StepReport::Done`.
    Checkpoint(CheckpointStep),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum RankCommand {
    /// Answered by `Started`, and in the end by an `Exited` for every rank, whether it started or not.
    Start(Box<Launch>),
    /// Answered by `Measured`, with the same number.
    Measure { host: usize, binding: Binding },
    /// To be passed on to the rank.
    Reply(RankId, Reply),
    /// Standard input, or its end if empty. Answered by `InputTaken`.
    Input(Vec<u8>),
    /// For the debugger that a rank runs under.
    Type(RankId, String),
    /// Has that debugger stop the rank.
    Interrupt(RankId),
    /// For the ranks of one job, or of all.
    Signal { job: Option<u32>, signal: i32 },
    /// The job has succeeded, so what its ranks have detached may outlive it.
    Release,
    /// Answered by `Snapshots`, with the same number.
    Snapshot(u64),
    /// Answers `Fetch`.
    Values(Block, Values),
    /// All of a job's ranks have entered PMI's barrier, with these.
    LeavePmiBarrier { job: u32, pairs: Pairs },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum NodeEvent {
    /// The host has started its ranks of a job, or says why not.
    Started { job: u32, failure: Option<StartFailure> },
    /// How many ranks a host has room for.
    Measured { host: usize, size: Result<Size, String> },
    /// A script may run several MPI programs in turn; `run` counts those before this one. A guest has an MPI of its own.
    Joined { id: RankId, run: u32, is_guest: bool, process: ProcessInfo },
    /// A guest has entered PMI's barrier, with what it has put.
    PmiBarrier(RankId, Pairs),
    /// From a rank, to be answered by the head.
    Request(RankId, RankRequest),
    /// For a rank's lookup. Answered at once by `Values`, with those that have been published.
    Fetch(RankId, Block),
    /// Whole lines, unless the rank paused in the middle of one.
    Output(RankId, Stream, Vec<u8>),
    /// The rank's pipe has taken the last chunk of standard input.
    InputTaken,
    /// The MPI program below a script is gone, and the script carries on.
    Left(RankId),
    /// A process of this rank cannot join the job, for this reason, and would run as a job of its own.
    CannotJoin(RankId, String),
    /// An agent has received a signal that ends a job, as all of a batch job's processes do when its time is up.
    Interrupted(i32),
    /// The last event of a rank.
    Exited(RankId, Exit),
    /// The host of this name cannot be reached, for this reason, and so neither can those below it.
    HostLost(String, String),
    /// Where the ranks of a host are.
    Snapshots(u64, Vec<(RankId, Snapshot)>),
    /// `ferry status` has called.
    StatusWanted,
    /// A line for the user.
    Remark(String),
    /// How a step of a checkpoint or a restart is going.
    Checkpoint(StepReport),
}

/// One host's part of a job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Launch {
    pub job: u32,
    pub description: Description,
    pub apps: Vec<App>,
    pub ranks: Vec<Assignment>,
    /// Where `mpirun` was started.
    pub directory: PathBuf,
    /// Added to the node's own.
    pub environment: Vec<(OsString, OsString)>,
    /// Taken out again, whatever set them.
    pub withheld: Vec<OsString>,
    pub binding: Binding,
    /// Whether standard output ends up on a terminal.
    pub terminal: bool,
    /// Whether it would be wrong for a rank to run as a job of its own.
    pub must_join: bool,
    pub redirection: Redirection,
    /// Whether to preload Intel's library for 8-byte integers.
    pub is_ilp64: bool,
    /// Whether `--check` needs the list of each rank's heap blocks.
    pub lists_heap: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Assignment {
    pub rank: u32,
    pub app: u32,
    pub pin: Option<Pin>,
    pub input: Input,
    /// A debugger or a terminal, with its arguments, that is to run the program.
    pub wrapper: Vec<OsString>,
}

/// What a debugger needs to attach to a rank.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ProcessInfo {
    pub pid: i32,
    pub executable: PathBuf,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Input {
    Nothing,
    /// The node's own standard input.
    Inherited,
    /// What [`RankCommand::Input`] brings.
    Forwarded,
    /// What [`RankCommand::Type`] brings. Both streams of output then go into one pipe, to keep their order.
    Typed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Stream {
    Out,
    Err,
}

/// Why a job ends early, and the exit status that tells it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StartFailure {
    pub status: u8,
    pub message: String,
}

impl ProcessInfo {
    pub fn of(pid: Option<i32>) -> Self {
        let pid = pid.unwrap_or(0);
        Self { pid, executable: std::fs::read_link(format!("/proc/{pid}/exe")).unwrap_or_default() }
    }
}

impl TreePosition {
    pub fn parent_of(&self, node: u32) -> u32 {
        (node - 1) / self.radix
    }

    /// The child through which a node below this one is reached; none if it is this one.
    pub fn next_hop(&self, mut node: u32) -> Option<u32> {
        while node > self.node && self.parent_of(node) != self.node {
            node = self.parent_of(node);
        }
        (node > self.node).then_some(node)
    }
}
