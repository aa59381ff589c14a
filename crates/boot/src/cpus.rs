//! The CPUs that a process may use.

use std::collections::BTreeSet;
use std::fs::read_to_string;
use std::io;
use std::path::Path;

use rustix::thread::{CpuSet, sched_getaffinity};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cpus {
    pub allowed: BTreeSet<usize>,
}

impl Cpus {
    pub fn of_this_process() -> io::Result<Self> {
        let mask = sched_getaffinity(None)?;
        Ok(Self { allowed: (0..CpuSet::MAX_CPU).filter(|&cpu| mask.is_set(cpu)).collect() })
    }

    /// Whether so many ranks cannot all run at once, on these CPUs and within this process's cgroup quota.
    pub fn are_crowded_by(&self, ranks: usize) -> bool {
        ranks > self.allowed.len() || (ranks > 1 && quota().is_some_and(|quota| ranks > quota))
    }
}

/// The tightest limit, in whole CPUs, of this process's cgroup and those above it.
fn quota() -> Option<usize> {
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
