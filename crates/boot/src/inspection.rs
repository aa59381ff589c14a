//! What a rank tells its launcher about itself: what it waits for, and where its time and messages go.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::python::PythonThread;
use crate::stack::Stack;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum RankReport {
    /// Nothing has moved for a while. A rank that polls says this every second, and never says `Awake`.
    Waiting(Box<Wait>),
    /// The wait that was last reported is over.
    Awake,
    /// Answers the recheck of this number: the rank has polled again since it got it, and nothing has moved.
    StillWaiting { recheck: u64 },
    /// The last frame counts of a rank that finalizes.
    Leaving(Vec<Frames>),
    /// Why a thread is about to abort the job, and where it is.
    Failing(String, Stack),
    /// The same of one that has got a fatal signal. Its node says this for it.
    Crashed(String, Stack),
    /// The thread with this id has started MPI from Python.
    Python(i32, PythonThread),
    /// The rank's profile since it started.
    Profile(Box<Profile>),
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

/// One rank's part of a profile. The field names are those of the stored format.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Profile {
    pub seconds: f64,
    /// The call that it was in.
    pub inside: Option<String>,
    pub calls: Vec<CallTime>,
    pub point_to_point: Vec<Flow>,
    /// The messages that collectives and the like were made of.
    pub internal: Vec<Flow>,
    pub one_sided: Vec<Flow>,
    /// Element `k` counts the point-to-point messages whose size has `k` binary digits.
    pub sizes: Vec<u64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CallTime {
    pub name: String,
    pub count: u64,
    pub seconds: f64,
    /// The part of `seconds` in which nothing moved.
    pub waiting: f64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Flow {
    pub to: u32,
    pub messages: u64,
    pub bytes: u64,
}

/// One call, in nanoseconds of the Unix epoch.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Span {
    pub name: std::borrow::Cow<'static, str>,
    pub thread: u32,
    pub start: u64,
    pub length: u64,
}
