//! The figures of a profile, as the summary and the page both show them.

use std::collections::{BTreeMap, BTreeSet};

use ferry_boot::profile::{Flow, Profile, Transfers};

use super::format::{JobProfile, Late, RankProfile, seconds_in_mpi};
use crate::inspect::units::{self, percent};

const MOST_BINDINGS: usize = 4;

/// The name of each kind of traffic, and where a profile has it.
pub const TRAFFIC: [(&str, FlowsOf); 3] = [
    ("Point to point", |profile| &profile.point_to_point),
    ("Collective and internal", |profile| &profile.internal),
    ("One-sided", |profile| &profile.one_sided),
];
pub type FlowsOf = fn(&Profile) -> &[Flow];

pub struct Table {
    pub title: &'static str,
    /// The first, and one named `Place`, hold text. The rest hold figures.
    pub columns: &'static [&'static str],
    /// The most important first.
    pub rows: Vec<Vec<String>>,
}

/// The time of a call or a site, over all ranks.
#[derive(Clone, Copy, Default)]
pub struct Totals {
    count: f64,
    pub seconds: f64,
    most: f64,
    pub waiting: f64,
}

/// All ranks' reads, or writes, of one file.
#[derive(Default)]
pub struct FileTotals {
    pub calls: f64,
    pub bytes: f64,
    /// Those of the slowest rank, since the ranks work side by side.
    pub seconds: f64,
}

/// Those that have any rows.
pub fn tables(job: &JobProfile) -> impl Iterator<Item = Table> {
    [calls(job), sites(job), late(job), files(job)].into_iter().filter(|table| !table.rows.is_empty())
}

/// The main figures, each with its label.
pub fn headlines(job: &JobProfile) -> Vec<(&'static str, String)> {
    let (total, in_mpi): (f64, f64) = (job.total_seconds(), job.profiles().map(seconds_in_mpi).sum());
    let waiting: f64 = job.profiles().flat_map(|it| &it.calls).map(|call| call.waiting).sum();
    let hosts = job.ranks.iter().map(|rank| &rank.host).collect::<BTreeSet<_>>().len();
    let mut lines = vec![
        ("Ranks", format!("{} on {}", job.ranks.len(), units::plural(hosts, "host"))),
        ("Run time", units::seconds(job.run_time())),
        ("In MPI", format!("{} ({} waiting)", percent(in_mpi, total), percent(waiting, total))),
    ];
    let computing = |profile: &Profile| (profile.seconds - seconds_in_mpi(profile)).max(0.0);
    let mean = job.profiles().map(computing).sum::<f64>() / job.ranks.len() as f64;
    if let Some(busiest) = job.ranks.iter().max_by(|a, b| computing(&a.profile).total_cmp(&computing(&b.profile))) {
        let excess = percent(computing(&busiest.profile) - mean, mean);
        lines.push(("Imbalance", format!("rank {} computes {excess} more than the mean", busiest.label())));
    }
    for (name, flows) in TRAFFIC {
        let sum = |measure: fn(&Flow) -> u64| job.profiles().flat_map(flows).map(|flow| measure(flow) as f64).sum();
        let (messages, bytes): (f64, f64) = (sum(|flow| flow.messages), sum(|flow| flow.bytes));
        if messages > 0.0 {
            lines.push((name, format!("{} in {} messages", units::bytes(bytes), units::count(messages))));
        }
    }
    let transports = BTreeSet::from_iter(job.profiles().map(|it| &*it.transports).filter(|it| !it.is_empty()));
    let command = shlex::try_join(job.command.iter().map(|word| &**word)).unwrap_or_default();
    let setup = [("Transports", Vec::from_iter(transports).join("; ")), ("CPUs", bindings(job)), ("Command", command)];
    lines.extend(setup.into_iter().filter(|(_, text)| !text.is_empty()));
    lines
}

/// For each site, the costliest first.
pub fn site_totals(job: &JobProfile) -> Vec<(u32, Totals)> {
    totals(job.profiles().flat_map(|it| &it.sites).map(|time| (time.site, 0, time.seconds, time.waiting)))
}

/// The one that has caused the most waiting first.
pub fn late_arrivals(job: &JobProfile) -> Vec<(&RankProfile, Late)> {
    let mut arrivals =
        Vec::from_iter(job.ranks.iter().flat_map(|rank| rank.late.iter().map(move |&late| (rank, late))));
    arrivals.sort_by(|(_, a), (_, b)| b.caused.total_cmp(&a.caused));
    arrivals
}

/// For each file's name and `read` or `written`, the slowest first.
pub fn file_totals(job: &JobProfile) -> Vec<((&str, &'static str), FileTotals)> {
    let mut sums = BTreeMap::<_, FileTotals>::new();
    for file in job.profiles().flat_map(|profile| &profile.files) {
        for (access, Transfers { calls, bytes, seconds }) in [("read", file.read), ("written", file.written)] {
            let sum = sums.entry((&*file.name, access)).or_default();
            (sum.calls, sum.bytes, sum.seconds) =
                (sum.calls + calls as f64, sum.bytes + bytes as f64, sum.seconds.max(seconds));
        }
    }
    let mut sums = Vec::from_iter(sums.into_iter().filter(|(_, sum)| sum.calls > 0.0));
    sums.sort_by(|(_, a), (_, b)| b.seconds.total_cmp(&a.seconds));
    sums
}

impl FileTotals {
    pub fn bandwidth(&self) -> String {
        units::bytes(self.bytes / self.seconds.max(1e-9)) + "/s"
    }
}

impl Totals {
    fn cells(self, job: &JobProfile) -> [String; 4] {
        let [mean, most] = [self.seconds / job.ranks.len() as f64, self.most].map(units::seconds);
        [mean, most, percent(self.seconds, job.total_seconds()), percent(self.waiting, self.seconds)]
    }
}

fn calls(job: &JobProfile) -> Table {
    let calls =
        job.profiles().flat_map(|it| &it.calls).map(|call| (&call.name, call.count, call.seconds, call.waiting));
    let row = |(name, sum): (&String, Totals)| {
        [name.clone(), units::count(sum.count)].into_iter().chain(sum.cells(job)).collect()
    };
    let columns = &["Call", "Count", "Mean a rank", "Slowest rank", "Of the run", "Waiting"];
    Table { title: "Costliest calls", columns, rows: totals(calls).into_iter().map(row).collect() }
}

fn sites(job: &JobProfile) -> Table {
    let row = |(site, sum): (u32, Totals)| {
        let site = &job.sites[site as usize];
        [site.call.clone()].into_iter().chain(sum.cells(job)).chain([site.whole_place()]).collect()
    };
    let rows = site_totals(job).into_iter().filter(|(_, sum)| sum.seconds > 0.0).map(row).collect();
    Table {
        title: "Time by call site",
        columns: &["Call", "Mean a rank", "Slowest rank", "Of the run", "Waiting", "Place"],
        rows,
    }
}

fn late(job: &JobProfile) -> Table {
    let row = |(rank, Late { site, times, seconds, caused }): (&RankProfile, Late)| {
        let (site, [seconds, caused]) = (&job.sites[site as usize], [seconds, caused].map(units::seconds));
        vec![site.call.clone(), rank.label(), units::count(times as f64), seconds, caused, site.whole_place()]
    };
    let columns = &["Call", "Rank", "Times", "Late by", "Others waited", "Place"];
    Table { title: "Who was late, and where", columns, rows: late_arrivals(job).into_iter().map(row).collect() }
}

fn files(job: &JobProfile) -> Table {
    let row = |((name, access), sum): ((&str, &str), FileTotals)| {
        vec![
            name.into(),
            access.into(),
            units::count(sum.calls),
            units::bytes(sum.bytes),
            units::seconds(sum.seconds),
            sum.bandwidth(),
        ]
    };
    let columns = &["File", "Access", "Calls", "Data", "Slowest rank", "Bandwidth"];
    Table { title: "Files", columns, rows: file_totals(job).into_iter().map(row).collect() }
}

/// Adds up a count, seconds and seconds of waiting for each key. The costliest comes first.
fn totals<K: Ord>(times: impl Iterator<Item = (K, u64, f64, f64)>) -> Vec<(K, Totals)> {
    let mut sums = BTreeMap::<_, Totals>::new();
    for (key, count, seconds, waiting) in times {
        let sum = sums.entry(key).or_default();
        (sum.count, sum.seconds, sum.waiting) =
            (sum.count + count as f64, sum.seconds + seconds, sum.waiting + waiting);
        sum.most = sum.most.max(seconds);
    }
    let mut sums = Vec::from_iter(sums);
    sums.sort_by(|(_, a), (_, b)| b.seconds.total_cmp(&a.seconds));
    sums
}

/// Such as `ranks 0-1 on 0-3; ranks 2-3 on 4-7`.
fn bindings(job: &JobProfile) -> String {
    let mut ranks_by_cpus = BTreeMap::<_, Vec<_>>::new();
    for rank in job.ranks.iter().filter(|rank| rank.job == 0 && !rank.profile.cpus.is_empty()) {
        ranks_by_cpus.entry(&rank.profile.cpus).or_default().push(rank.rank);
    }
    let mut groups = Vec::from_iter(ranks_by_cpus);
    groups.sort_by_key(|(_, ranks)| ranks[0]);
    let describe = |(cpus, ranks): &(&String, Vec<u32>)| format!("{} on {cpus}", units::ranks(ranks));
    let more = (groups.len() > MOST_BINDINGS).then(|| "...".into());
    Vec::from_iter(groups.iter().take(MOST_BINDINGS).map(describe).chain(more)).join("; ")
}
