//! What a rank tells its launcher about itself: what it waits for, and what has gone wrong.

use std::ops::Range;

use ferry_params::CheckKind;
use serde::{Deserialize, Serialize};

use crate::profile::{Profile, Span, Timeline};
use crate::python::PythonThread;
use crate::stack::Stack;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum RankReport {
    /// Nothing has moved for a while. A rank that polls says this every second, and never says `Awake`.
    Waiting(Box<Wait>),
    /// The wait that was last reported is over.
    Awake,
    /// Answers the recheck of this number: the rank has polled again since it got it, and nothing has moved.
    StillWaiting {
        recheck: u64,
    },
    /// The last frame counts of a rank that finalizes.
    Leaving(Vec<Frames>),
    /// Why a thread is about to abort the job, and where it is.
    Failing(String, Stack),
    /// The same of one that has got a fatal signal. Its node says this for it.
    Crashed(String, Stack),
    /// Of `--check`.
    Finding(Finding),
    /// The thread with this id has started MPI from Python.
    Python(i32, PythonThread),
    /// The rank's profile since it started.
    Profile(Box<Profile>),
    /// The call and the stack that the rank's next number for a site stands for.
    Site(String, Stack),
    Timeline(Timeline),
    /// The calls since the last batch.
    Trace(Vec<Span>),
    /// Replaces [`Wait::doubt`] in the wait that was last reported.
    Doubt(Option<String>),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Wait {
    pub call: String,
    /// The program's part of the stack, innermost first.
    pub stack: Stack,
    /// The first few pending operations.
    pub operations: Vec<QueuedOperation>,
    pub operations_left_out: usize,
    /// Sentences about messages that have arrived and match nothing.
    pub near_matches: Vec<String>,
    /// What might end the wait without any other rank's doing.
    pub doubt: Option<String>,
    pub is_polling: bool,
    pub wait_for: WaitForSet,
    pub frames: Vec<Frames>,
    /// Present if `--check` is holding any of the rank's calls.
    pub leeway: Option<Leeway>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Leeway {
    /// The rank's number for the hold.
    pub number: u64,
    /// Present if the rank is waiting for just that hold to end.
    pub awaited: Option<Hold>,
}

/// A wait that MPI allows, and that only `--check` brings about.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Hold {
    /// Of a standard send, until its receive is posted.
    Send { to: u32, tag: i32 },
    /// Of a rank that a collective would let go before the others have come.
    EarlyReturn,
    /// Of one that would have to wait anyway, unless the others have skipped the call.
    Comparison,
}

/// Asks a rank to end its holds, or only the one that is to blame for a deadlock.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Relent {
    pub number: u64,
    pub is_to_blame: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finding {
    pub kind: CheckKind,
    pub call: String,
    pub detail: String,
    pub stack: Stack,
}

/// Whom a waiting rank depends on. The ranks are those of its job.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct WaitForSet {
    /// The call cannot return until each of these is met.
    pub needs: Vec<Need>,
    /// The ranks whose messages may make the library send something meanwhile, as the next step of a collective does.
    pub triggers: Vec<Range<u32>>,
    /// Whether it waits for all others to call `MPI_Finalize`.
    pub is_finalizing: bool,
}

/// Something that any one of these ranks can do.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Need {
    pub ranks: Vec<Range<u32>>,
    /// Whether the rank would have to make a new call for it.
    pub takes_a_call: bool,
}

/// Peers are ranks in the job. `None` is a wildcard.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum QueuedOperation {
    Receive { from: Option<u32>, tag: Option<i32>, comm: String },
    Send { to: u32, tag: i32, comm: String },
    Collective { turn: String, comm: String },
}

/// What has gone to and come from one peer over a network.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Frames {
    pub peer: u32,
    pub sent: u64,
    pub received: u64,
}
