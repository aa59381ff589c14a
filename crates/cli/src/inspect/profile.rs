//! The profile of a job, as it is stored.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use ferry_boot::inspection::{Flow, Profile};
use serde::{Deserialize, Serialize};

use super::proctable::ProcTable;

const FORMAT: &str = "ferry-profile";
const VERSION: u32 = 1;
const LARGEST_FILE: u64 = 4 << 30;
/// A size has at most this many binary digits.
const MOST_SIZES: usize = 65;

#[derive(Serialize, Deserialize)]
pub struct JobProfile {
    format: String,
    version: u32,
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
}

pub struct ProfileFile {
    path: String,
    file: File,
}

impl ProfileFile {
    /// Opens without truncating, so that an old profile survives until there is a new one.
    pub fn create(path: &str) -> Result<Self> {
        let file = File::options().create(true).append(true).open(path);
        Ok(Self { file: file.with_context(|| format!("cannot write the profile {path}"))?, path: path.into() })
    }

    pub fn write(self, proctable: &ProcTable) -> Result<()> {
        ensure!(!proctable.ranks.is_empty(), "no profile was written to {}: no process called MPI_Init", self.path);
        let ranks = proctable.ranks.iter().map(|(id, rank)| RankProfile {
            job: id.job,
            rank: id.rank,
            host: rank.host.clone(),
            finalized: rank.has_finalized(),
            profile: rank.profile.clone().unwrap_or_default(),
        });
        let profile = JobProfile { format: FORMAT.into(), version: VERSION, ranks: ranks.collect() };
        let write = || {
            if self.file.metadata()?.is_file() {
                self.file.set_len(0)?;
            }
            let mut out = BufWriter::new(&self.file);
            serde_json::to_writer(&mut out, &profile)?;
            writeln!(out).and_then(|()| out.flush())
        };
        write().with_context(|| format!("cannot write the profile {}", self.path))
    }
}

impl JobProfile {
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
        ensure!(version == VERSION, "it is of version {version}, and this Ferry reads version {VERSION}");
        let job: Self = serde_json::from_str(text).context("it is damaged")?;
        ensure!(!job.ranks.is_empty(), "it has no ranks");
        let is_in_order = job.ranks.is_sorted_by(|a, b| (a.job, a.rank) < (b.job, b.rank));
        ensure!(is_in_order, "its ranks are out of order or repeated");
        for RankProfile { rank, profile, .. } in &job.ranks {
            let mut times = profile.calls.iter().flat_map(|call| [call.seconds, call.waiting]).chain([profile.seconds]);
            ensure!(times.all(|time| (0.0..1e12).contains(&time)), "rank {rank} has a time that is negative or absurd");
            ensure!(profile.sizes.len() <= MOST_SIZES, "rank {rank} has more than {MOST_SIZES} classes of sizes");
        }
        Ok(job)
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
