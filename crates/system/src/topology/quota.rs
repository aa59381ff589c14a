//! The CPU time that a process's cgroup allows it.

use std::fs::read_to_string;
use std::path::Path;

use super::Cpus;

/// Whether so many ranks cannot all run at once, on these CPUs and within this quota.
pub fn is_oversubscribed(ranks: usize, cpus: &Cpus, quota: Option<usize>) -> bool {
    ranks > cpus.len() || quota.is_some_and(|quota| ranks > quota.max(1))
}

/// The tightest limit, in whole CPUs, of this process's cgroup and those above it.
pub fn quota() -> Option<usize> {
    let groups = read_to_string("/proc/self/cgroup").ok()?;
    let limits = groups.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
        let (root, files): (_, &[_]) = match controllers {
            "" => ("/sys/fs/cgroup", &["cpu.max"]),
            "cpu" | "cpu,cpuacct" => ("/sys/fs/cgroup/cpu", &["cpu.cfs_quota_us", "cpu.cfs_period_us"]),
            _ => return None,
        };
        Path::new(group).ancestors().filter_map(|group| limit(&Path::new(root).join(group), files)).min()
    });
    limits.min()
}

/// The files hold, between them, a quota and its period; a quota that is not a count means no limit.
fn limit(group: &Path, files: &[&str]) -> Option<usize> {
    let text: String = files.iter().map(|file| read_to_string(group.join(file)).ok()).collect::<Option<_>>()?;
    let mut numbers = text.split_whitespace().map(|word| word.parse::<usize>().ok());
    numbers.next()??.checked_div(numbers.next()??)
}
