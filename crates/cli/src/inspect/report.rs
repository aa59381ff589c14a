//! `ferry report`: what a profile comes to.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use ferry_boot::inspection::{Flow, Profile};

use super::page::HtmlPage;
use super::profile::{JobProfile, seconds_in_mpi};
use super::units;
use crate::words::printable;

const CALLS_PRINTED: usize = 10;

/// The name of each kind of traffic, and where a profile has it.
pub const TRAFFIC: [(&str, FlowsOf); 3] = [
    ("Point to point", |profile| &profile.point_to_point),
    ("Collective and internal", |profile| &profile.internal),
    ("One-sided", |profile| &profile.one_sided),
];
pub type FlowsOf = fn(&Profile) -> &[Flow];

pub const CALL_COLUMNS: [&str; 6] = ["Call", "Count", "Mean a rank", "Slowest rank", "Of the run", "Waiting"];

pub fn write_report(profile: &Path, output: Option<PathBuf>) -> Result<ExitCode> {
    let job = JobProfile::read(profile).with_context(|| format!("cannot read {}", profile.display()))?;
    let path = output.unwrap_or_else(|| profile.with_extension("html"));
    let is_input = fs::canonicalize(&path).is_ok_and(|page| fs::canonicalize(profile).is_ok_and(|it| it == page));
    ensure!(!is_input, "the page would replace the profile {}; name another with --output", path.display());

    let title = profile.file_name().unwrap_or_default().to_string_lossy();
    let page = HtmlPage { title: &title, job: &job }.to_string();
    fs::write(&path, page).with_context(|| format!("cannot write {}", path.display()))?;

    let mut out = Vec::new();
    for (label, value) in headlines(&job) {
        writeln!(out, "{label:24} {value}")?;
    }
    writeln!(out)?;
    let rows = [CALL_COLUMNS.map(String::from)].into_iter().chain(calls(&job).into_iter().take(CALLS_PRINTED));
    for [name, count, mean, most, share, waiting] in rows {
        writeln!(out, "{:24} {count:>7} {mean:>12} {most:>13} {share:>11} {waiting:>8}", printable(&name))?;
    }
    writeln!(out, "\nThe page is {}", path.display())?;
    io::stdout().write_all(&out)?;
    Ok(ExitCode::SUCCESS)
}

/// The main figures, each with its label.
pub fn headlines(job: &JobProfile) -> Vec<(&'static str, String)> {
    let profiles = || job.ranks.iter().map(|rank| &rank.profile);
    let (total, in_mpi): (f64, f64) = (profiles().map(|it| it.seconds).sum(), profiles().map(seconds_in_mpi).sum());
    let waiting: f64 = profiles().flat_map(|it| &it.calls).map(|call| call.waiting).sum();
    let hosts = job.ranks.iter().map(|rank| &rank.host).collect::<BTreeSet<_>>().len();
    let mut lines = vec![
        ("Ranks", format!("{} on {hosts} host{}", job.ranks.len(), if hosts == 1 { "" } else { "s" })),
        ("Run time", units::seconds(profiles().map(|it| it.seconds).fold(0.0, f64::max))),
        ("In MPI", format!("{} ({} waiting)", percent(in_mpi, total), percent(waiting, total))),
    ];
    let computing = |profile: &Profile| (profile.seconds - seconds_in_mpi(profile)).max(0.0);
    let mean = profiles().map(computing).sum::<f64>() / job.ranks.len() as f64;
    if let Some(busiest) = job.ranks.iter().max_by(|a, b| computing(&a.profile).total_cmp(&computing(&b.profile))) {
        let excess = percent(computing(&busiest.profile) - mean, mean);
        let rank = units::rank_label(busiest.job, busiest.rank);
        lines.push(("Imbalance", format!("rank {rank} computes {excess} more than the mean")));
    }
    for (name, flows) in TRAFFIC {
        let sum = |measure: fn(&Flow) -> u64| profiles().flat_map(flows).map(|flow| measure(flow) as f64).sum();
        let (messages, bytes): (f64, f64) = (sum(|flow| flow.messages), sum(|flow| flow.bytes));
        if messages > 0.0 {
            lines.push((name, format!("{} in {} messages", units::bytes(bytes), units::count(messages))));
        }
    }
    let unfinished = job.ranks.iter().filter(|rank| !rank.finalized).count();
    lines.extend((unfinished > 0).then(|| ("Cut short", format!("{unfinished} of the ranks did not finalize"))));
    lines
}

/// A row of [`CALL_COLUMNS`] for each procedure, the costliest first.
pub fn calls(job: &JobProfile) -> Vec<[String; 6]> {
    #[derive(Default)]
    struct CallTotals {
        count: f64,
        seconds: f64,
        most: f64,
        waiting: f64,
    }
    let mut sums = BTreeMap::<_, CallTotals>::new();
    for call in job.ranks.iter().flat_map(|rank| &rank.profile.calls) {
        let sum = sums.entry(&call.name).or_default();
        sum.count += call.count as f64;
        sum.seconds += call.seconds;
        sum.most = sum.most.max(call.seconds);
        sum.waiting += call.waiting;
    }
    let (mut sums, total) = (Vec::from_iter(sums), job.ranks.iter().map(|rank| rank.profile.seconds).sum());
    sums.sort_by(|(_, a), (_, b)| b.seconds.total_cmp(&a.seconds));
    let row = |(name, CallTotals { count, seconds, most, waiting }): (&String, CallTotals)| {
        let (mean, most) = (units::seconds(seconds / job.ranks.len() as f64), units::seconds(most));
        [name.clone(), units::count(count), mean, most, percent(seconds, total), percent(waiting, seconds)]
    };
    sums.into_iter().map(row).collect()
}

fn percent(part: f64, whole: f64) -> String {
    format!("{:.1}%", if whole > 0.0 && part > 0.0 { 100.0 * part / whole } else { 0.0 })
}
