//! The profile of a job, as it is stored.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use ferry_boot::profile::{Flow, Profile};
use serde::{Deserialize, Serialize};

use crate::inspect::units;

const FORMAT: &str = "ferry-profile";
/// Version 1 is the same without the fields that have a default.
const VERSION: u32 = 2;
const LARGEST_FILE: u64 = 4 << 30;
/// A size has at most this many binary digits.
const MOST_SIZES: usize = 65;

#[derive(Serialize, Deserialize)]
pub struct JobProfile {
    format: String,
    version: u32,
    #[serde(default)]
    pub command: Vec<String>,
    #[serde(default)]
    pub sites: Vec<SiteName>,
    /// In the order of their jobs and ranks.
    pub ranks: Vec<RankProfile>,
}

#[derive(Serialize, Deserialize)]
pub struct RankProfile {
    pub job: u32,
    pub rank: u32,
    pub host: String,
    /// If not, the figures end up to a second before the rank did.
    pub finalized: bool,
    pub profile: Profile,
    #[serde(default)]
    pub late: Vec<Late>,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SiteName {
    pub call: String,
    /// Such as `halo.c:24 in exchange`, innermost first.
    pub stack: Vec<String>,
}

/// A rank's arrivals at one site that others have waited for.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Late {
    pub site: u32,
    pub times: u64,
    /// Each time, the longest of those waits.
    pub seconds: f64,
    /// All of those waits.
    pub caused: f64,
}

impl SiteName {
    /// The innermost source line, or if there is none the innermost place.
    pub fn line(&self) -> &str {
        let mut positions =
            self.stack.iter().map(|place| place.split_once(" in ").map_or(&**place, |(position, _)| position));
        positions
            .find(|position| !position.contains("+0x"))
            .or(self.stack.first().map(|place| &**place))
            .unwrap_or("an unknown place")
    }

    pub fn whole_place(&self) -> String {
        self.stack.join(", from ")
    }
}

impl RankProfile {
    pub fn label(&self) -> String {
        units::rank_label(self.job, self.rank)
    }
}

impl JobProfile {
    pub fn new(command: Vec<String>, sites: Vec<SiteName>, ranks: Vec<RankProfile>) -> Self {
        Self { format: FORMAT.into(), version: VERSION, command, sites, ranks }
    }

    pub fn read(path: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct FormatHeader {
            format: String,
            version: u32,
        }
        ensure!(fs::metadata(path)?.len() <= LARGEST_FILE, "it is larger than {} GiB", LARGEST_FILE >> 30);
        let text = fs::read_to_string(path)?;
        let text = text.trim_start_matches('\u{feff}');
        let FormatHeader { format, version } = serde_json::from_str(text).context("it is damaged, or not a profile")?;
        ensure!(format == FORMAT, "its format is {format:?}, not {FORMAT:?}");
        ensure!(
            (1..=VERSION).contains(&version),
            "it is of version {version}, and this Ferry reads up to version {VERSION}"
        );
        let job: Self = serde_json::from_str(text).context("it is damaged")?;
        ensure!(!job.ranks.is_empty(), "it has no ranks");
        let is_in_order = job.ranks.is_sorted_by(|a, b| (a.job, a.rank) < (b.job, b.rank));
        ensure!(is_in_order, "its ranks are out of order or repeated");
        for RankProfile { rank, profile, late, .. } in &job.ranks {
            let pairs = (profile.calls.iter().map(|call| [call.seconds, call.waiting]))
                .chain(profile.sites.iter().map(|site| [site.seconds, site.waiting]))
                .chain(profile.files.iter().map(|file| [file.read.seconds, file.written.seconds]))
                .chain(late.iter().map(|late| [late.seconds, late.caused]));
            let mut times = pairs.flatten().chain([profile.seconds, profile.awaiting_cpu]);
            let mut sites = profile.sites.iter().map(|time| time.site).chain(late.iter().map(|late| late.site));
            ensure!(sites.all(|site| (site as usize) < job.sites.len()), "rank {rank} names a site that is not listed");
            ensure!(times.all(|time| (0.0..1e12).contains(&time)), "rank {rank} has a time that is negative or absurd");
            ensure!(profile.sizes.len() <= MOST_SIZES, "rank {rank} has more than {MOST_SIZES} classes of sizes");
        }
        Ok(job)
    }

    pub fn profiles(&self) -> impl Iterator<Item = &Profile> {
        self.ranks.iter().map(|rank| &rank.profile)
    }

    /// Of all ranks together.
    pub fn total_seconds(&self) -> f64 {
        self.profiles().map(|profile| profile.seconds).sum()
    }

    pub fn run_time(&self) -> f64 {
        self.profiles().map(|profile| profile.seconds).fold(0.0, f64::max)
    }

    /// The place in `ranks` of the rank that a flow goes to. A rank that never joined has none.
    pub fn receiver(&self, sender: &RankProfile, flow: &Flow) -> Option<usize> {
        self.ranks.binary_search_by_key(&(sender.job, flow.to), |rank| (rank.job, rank.rank)).ok()
    }
}

pub fn flows(profile: &Profile) -> impl Iterator<Item = &Flow> {
    profile.point_to_point.iter().chain(&profile.internal).chain(&profile.one_sided)
}

pub fn seconds_in_mpi(profile: &Profile) -> f64 {
    profile.calls.iter().map(|call| call.seconds).sum()
}
