//! What a rank tells its launcher about itself: what it waits for, and where its time and messages go.

use std::ops::Range;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Sign {
    /// Nothing has moved for a while. A rank that polls says this every second, and never says `Awake`.
    Waiting(Box<Wait>),
    Awake,
    /// Answers a roll call: the rank has looked again since it heard this one, and still nothing has moved.
    StillWaiting {
        roll_call: u64,
    },
    /// The last counts of a rank that finalizes.
    Leaving(Vec<Frames>),
    /// The stack of a thread that is about to abort the job.
    Failing(Vec<CodeAddress>),
    /// Everything so far.
    Profile(Box<Profile>),
    /// The calls since the last batch.
    Trace(Vec<Span>),
    /// Replaces the doubt of the wait in progress.
    Doubt(Option<String>),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Wait {
    pub call: String,
    /// The program's part of the stack, innermost first.
    pub stack: Vec<CodeAddress>,
    /// The first few that are pending.
    pub operations: Vec<Operation>,
    pub operations_left_out: usize,
    /// Sentences about messages that have arrived and match nothing.
    pub strays: Vec<String>,
    /// What might end the wait without any other rank's doing.
    pub doubt: Option<String>,
    pub is_polling: bool,
    pub prospects: Prospects,
    pub frames: Vec<Frames>,
}

/// Whom a waiting rank depends on. The ranks are those of its job.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Prospects {
    /// The call cannot return until each of these is met.
    pub needs: Vec<Need>,
    /// Those whose messages may make the library send something meanwhile, as the next step of a collective does.
    pub prompters: Vec<Range<u32>>,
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

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct CodeAddress {
    pub file: PathBuf,
    pub position: Position,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Position {
    /// In a program or a library.
    Offset(u64),
    /// In a source file.
    Line(u32),
}

/// Peers are ranks in the job. `None` is a wildcard.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Operation {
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
