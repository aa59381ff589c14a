//! What a rank tells its launcher of where its time and its data go. The names of fields are those of the stored profile.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

/// One rank's part of a profile, since it started.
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
    #[serde(default)]
    pub sites: Vec<SiteTime>,
    #[serde(default)]
    pub files: Vec<FileTraffic>,
    /// Those that it may run on, such as `0-3,8`.
    #[serde(default)]
    pub cpus: String,
    /// How long its first thread was ready to run, and had no CPU.
    #[serde(default)]
    pub awaiting_cpu: f64,
    #[serde(default)]
    pub transports: String,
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

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct SiteTime {
    /// A rank numbers its sites in the order in which it describes them. A stored profile has one list for all ranks.
    pub site: u32,
    pub seconds: f64,
    pub waiting: f64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct FileTraffic {
    pub name: String,
    pub read: Transfers,
    pub written: Transfers,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Transfers {
    pub calls: u64,
    pub bytes: u64,
    pub seconds: f64,
}

/// One call, in nanoseconds of the Unix epoch.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Span {
    pub name: Cow<'static, str>,
    pub thread: u32,
    pub start: u64,
    pub length: u64,
}

/// A long stretch of a rank's time, from which the launcher works out who was late. In nanoseconds of the Unix epoch.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Episode {
    pub end: u64,
    pub length: u64,
    pub kind: EpisodeKind,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum EpisodeKind {
    /// It was outside MPI, and then made a call at this site.
    Arrival { site: u32 },
    /// It waited in a call, last for this peer.
    Wait { peer: Option<u32> },
}

/// What a rank has been doing since its last such message.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Timeline {
    pub episodes: Vec<Episode>,
    /// No episode that ends before this is still to come, or hardly any.
    pub until: u64,
    /// How much sooner than the arrival that ended it a wait may seem to end, by another host's clock.
    pub skew: u64,
}
