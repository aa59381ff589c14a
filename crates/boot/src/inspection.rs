//! What a rank tells its launcher about itself: what it waits for, and where its time and messages go.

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
    pub frames: Vec<Frames>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct CodeAddress {
    pub file: PathBuf,
    pub offset: u64,
}

/// Peers are ranks in the job. `None` is a wildcard.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Operation {
    Receive { from: Option<u32>, tag: Option<i32>, comm: String },
    Send { to: u32, tag: i32, comm: String },
    Collective { number: u64, comm: String },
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
