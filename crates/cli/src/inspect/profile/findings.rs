//! What a profile says of why a job is slow, in sentences.

use std::collections::{BTreeMap, BTreeSet};

use ferry_system::topology::parse_list;

use super::format::{JobProfile, Late, RankProfile, seconds_in_mpi};
use super::tables::{file_totals, late_arrivals, site_totals};
use crate::inspect::units::{self, percent, plural};

/// What takes less than this share of the run is no finding.
const SIGNIFICANT: f64 = 0.05;
const MOST_OF_A_KIND: usize = 3;
/// Accesses of less than this, on average, leave a file system's bandwidth unused.
const SMALL_ACCESS: f64 = 64.0 * 1024.0;

/// The likeliest causes come first. There is always at least one sentence.
pub fn findings(job: &JobProfile) -> Vec<String> {
    let kinds = [cut_short, oversubscription, lateness, transports, costly_sites, slow_files];
    let mut findings = Vec::from_iter(kinds.into_iter().flat_map(|kind| kind(job).into_iter().take(MOST_OF_A_KIND)));
    if findings.is_empty() {
        let share = percent(job.profiles().map(seconds_in_mpi).sum(), job.total_seconds());
        findings.push(format!("Nothing stands out: MPI takes {share} of the run."));
    }
    findings
}

fn cut_short(job: &JobProfile) -> Vec<String> {
    let unfinished = job.ranks.iter().filter(|rank| !rank.finalized).count();
    Vec::from_iter(
        (unfinished > 0).then(|| format!("The job was cut short: {unfinished} of the ranks did not finalize.")),
    )
}

fn oversubscription(job: &JobProfile) -> Vec<String> {
    let mut sharers = BTreeMap::<_, Vec<&RankProfile>>::new();
    for rank in job.ranks.iter().filter(|rank| !rank.profile.cpus.is_empty()) {
        sharers.entry((&rank.host, &rank.profile.cpus)).or_default().push(rank);
    }
    // Ranks that are bound to single CPUs in turn oversubscribe a host together, and not just each CPU.
    let mut oversubscribed = BTreeMap::<_, (usize, BTreeSet<usize>)>::new();
    for ((host, list), ranks) in sharers {
        if let Some(cpus) = parse_list(list).filter(|cpus| ranks.len() > cpus.len()) {
            let (count, all) = oversubscribed.entry(host).or_default();
            *count += ranks.len();
            all.extend(cpus);
        }
    }
    let awaiting: f64 = job.profiles().map(|profile| profile.awaiting_cpu).sum();
    let wait = format!("ranks wait for a core during {} of the run", percent(awaiting, job.total_seconds()));
    let finding = match oversubscribed.iter().max_by_key(|(_, (ranks, cpus))| 100 * ranks / cpus.len().max(1)) {
        Some((host, (ranks, cpus))) => {
            let others = if oversubscribed.len() > 1 {
                format!(", and likewise on {}", plural(oversubscribed.len() - 1, "other host"))
            } else {
                String::new()
            };
            Some(format!("{ranks} ranks share {} on {host}{others}: {wait}.", plural(cpus.len(), "core")))
        }
        None => (awaiting > 2.0 * SIGNIFICANT * job.total_seconds())
            .then(|| format!("Other threads or programs use the same cores: {wait}.")),
    };
    Vec::from_iter(finding)
}

/// One sentence for each site, about the rank that is latest there.
fn lateness(job: &JobProfile) -> Vec<String> {
    let (arrivals, mut sites) = (late_arrivals(job), BTreeSet::new());
    let significant =
        arrivals.iter().filter(|(_, late)| late.seconds >= SIGNIFICANT * job.run_time() && sites.insert(late.site));
    let sentence = |(rank, late): &(&RankProfile, Late)| {
        let (site, [seconds, caused]) =
            (&job.sites[late.site as usize], [late.seconds, late.caused].map(units::seconds));
        let alike =
            arrivals.iter().filter(|(_, other)| other.site == late.site && 2.0 * other.caused >= late.caused).count()
                - 1;
        let alike = if alike > 0 {
            format!(" It takes turns at that with {}.", plural(alike, "other rank"))
        } else {
            String::new()
        };
        let calls = plural(late.times as usize, "call");
        format!(
            "rank {} reaches {} {seconds} late, over {calls} of {}, and keeps the others waiting for {caused}.{alike}",
            rank.label(),
            site.line(),
            site.call
        )
    };
    significant.map(sentence).collect()
}

fn transports(job: &JobProfile) -> Vec<String> {
    let in_mpi: f64 = job.profiles().map(seconds_in_mpi).sum();
    let is_one_host = job.ranks.iter().all(|rank| rank.host == job.ranks[0].host);
    let finding = match job.profiles().map(|it| it.transports.to_lowercase()).find(|it| it.contains("tcp")) {
        Some(transports) if !transports.contains("shared memory") && is_one_host && job.ranks.len() > 1 => {
            "The ranks of one host talk over TCP, which is many times slower than shared memory; see the parameter btl."
        }
        Some(_) if !is_one_host && in_mpi > 4.0 * SIGNIFICANT * job.total_seconds() => {
            "The hosts talk over TCP. If they have a faster network, `ferry doctor` says why it is not used."
        }
        _ => return Vec::new(),
    };
    vec![finding.into()]
}

fn costly_sites(job: &JobProfile) -> Vec<String> {
    const POLLS: [&str; 5] = ["MPI_Iprobe", "MPI_Improbe", "MPI_Parrived", "MPI_Win_test", "MPI_Request_get_status"];
    let costly =
        site_totals(job).into_iter().take_while(|(_, sum)| sum.seconds >= 2.0 * SIGNIFICANT * job.total_seconds());
    let sentences = costly.map(|(site, sum)| {
        let (site, share, waiting) =
            (&job.sites[site as usize], percent(sum.seconds, job.total_seconds()), percent(sum.waiting, sum.seconds));
        let polls = site.call.starts_with("MPI_Test") || POLLS.contains(&&*site.call);
        let cause =
            if polls { "which the program spends polling".into() } else { format!("and {waiting} of that is waiting") };
        format!("{} at {} takes {share} of the run, {cause}.", site.call, site.line())
    });
    sentences.collect()
}

fn slow_files(job: &JobProfile) -> Vec<String> {
    let slow = file_totals(job).into_iter().take_while(|(_, sum)| sum.seconds >= SIGNIFICANT * job.run_time());
    let sentences = slow.map(|((name, access), sum)| {
        let (size, share) = (sum.bytes / sum.calls, percent(sum.seconds, job.run_time()));
        let cause =
            if size < SMALL_ACCESS { format!(", in pieces of only {}", units::bytes(size)) } else { String::new() };
        format!("{name} is {access} at {}{cause}, which takes {share} of the run.", sum.bandwidth())
    });
    sentences.collect()
}
