//! Gathers what the ranks report into a profile, and writes that.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{BufWriter, Write};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ferry_boot::profile::{EpisodeKind, SiteTime, Timeline};
use ferry_boot::stack::Stack;

use super::format::{JobProfile, RankProfile, SiteName};
use super::lateness::Lateness;
use crate::inspect::proctable::ProcTable;
use crate::node::RankId;
use crate::stacks::text;

/// The episodes of others are kept no longer than this for a rank that has stopped reporting.
const LONGEST_SILENCE: u64 = 30_000_000_000;
const BETWEEN_ADVANCES: Duration = Duration::from_secs(1);

pub struct Recorder {
    path: String,
    file: File,
    /// The place of each in the stored list.
    sites: HashMap<SiteName, u32>,
    ranks: HashMap<RankId, RankRecord>,
    lateness: Lateness,
    last_advance: Instant,
}

#[derive(Default)]
struct RankRecord {
    /// For each of the rank's own numbers for sites, the job's.
    sites: Vec<u32>,
    reported_until: u64,
}

impl Recorder {
    /// Opens without truncating, so that an old profile survives until there is a new one.
    pub fn create(path: &str) -> Result<Self> {
        let file = File::options().create(true).append(true).open(path);
        let (file, (sites, ranks, lateness)) =
            (file.with_context(|| format!("cannot write the profile {path}"))?, Default::default());
        Ok(Self { path: path.into(), file, sites, ranks, lateness, last_advance: Instant::now() })
    }

    pub fn admit(&mut self, id: RankId) {
        self.ranks.insert(id, RankRecord::default());
    }

    pub fn add_site(&mut self, id: RankId, call: String, stack: &Stack) {
        let next = self.sites.len() as u32;
        let site = *self.sites.entry(SiteName { call, stack: text::places(stack) }).or_insert(next);
        self.ranks.entry(id).or_default().sites.push(site);
    }

    pub fn add_timeline(&mut self, id: RankId, Timeline { episodes, until, skew }: Timeline) {
        let record = self.ranks.entry(id).or_default();
        record.reported_until = until;
        for mut episode in episodes {
            if let EpisodeKind::Arrival { site } = &mut episode.kind {
                let Some(&known) = record.sites.get(*site as usize) else { continue };
                *site = known;
            }
            self.lateness.add(id, episode, skew);
        }
        if self.last_advance.elapsed() >= BETWEEN_ADVANCES && until != u64::MAX {
            let slowest = self.ranks.values().map(|rank| rank.reported_until).min().unwrap_or(0);
            self.lateness.advance(slowest.max(until.saturating_sub(LONGEST_SILENCE)));
            self.last_advance = Instant::now();
        }
    }

    pub fn write(mut self, proctable: &ProcTable) -> Result<()> {
        ensure!(!proctable.ranks.is_empty(), "no profile was written to {}: no process called MPI_Init", self.path);
        self.lateness.advance(u64::MAX);
        let ranks = proctable.ranks.iter().map(|(&id, rank)| {
            let (mut profile, host) = (rank.profile.clone().unwrap_or_default(), rank.host.clone());
            profile.sites = self.renumbered(id, &profile.sites);
            RankProfile {
                job: id.job,
                rank: id.rank,
                host,
                finalized: rank.has_finalized(),
                profile,
                late: self.lateness.of(id),
            }
        });
        let sites = BTreeMap::from_iter(self.sites.iter().map(|(name, number)| (number, name.clone())));
        let command = std::env::args_os().map(|word| word.to_string_lossy().into()).collect();
        let profile = JobProfile::new(command, sites.into_values().collect(), ranks.collect());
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

    /// Stacks that differ only beyond what is shown of them become one site.
    fn renumbered(&self, id: RankId, times: &[SiteTime]) -> Vec<SiteTime> {
        let mut merged = BTreeMap::new();
        for time in times {
            let Some(&site) = self.ranks.get(&id).and_then(|rank| rank.sites.get(time.site as usize)) else { continue };
            let sum = merged.entry(site).or_insert(SiteTime { site, seconds: 0.0, waiting: 0.0 });
            (sum.seconds, sum.waiting) = (sum.seconds + time.seconds, sum.waiting + time.waiting);
        }
        merged.into_values().collect()
    }
}
