//! This host's CPUs: which of them a process may use, and how they are grouped. Sysfs is read only as far as asked.

use std::collections::BTreeSet;
use std::fs::{read_dir, read_to_string};
use std::io;
use std::path::Path;

use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity};
use serde::{Deserialize, Serialize};

/// CPUs, as the kernel numbers them.
pub type Cpus = BTreeSet<usize>;

/// A kind of hardware that groups CPUs. As in hwloc, each instance of it is an *object*.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum ObjectType {
    Thread,
    Core,
    Cache(u8),
    Numa,
    Package,
    Machine,
}

impl ObjectType {
    /// Splits CPUs into the objects of this type. Where the kernel does not say, a core has one CPU and anything
    /// larger has them all.
    pub fn objects(self, cpus: &Cpus) -> Vec<Cpus> {
        let (mut left, mut objects) = (cpus.clone(), Vec::new());
        while let Some(first) = left.pop_first() {
            let unknown = || if self == Self::Core { Cpus::new() } else { left.clone() };
            let mut object = self.siblings(first).unwrap_or_else(unknown);
            object.retain(|cpu| left.remove(cpu));
            object.insert(first);
            objects.push(object);
        }
        objects
    }

    /// The lowest CPU of the object that holds all of these, if the kernel knows of one.
    pub fn enclosing(self, cpus: &Cpus) -> Option<usize> {
        if self == Self::Machine {
            return Some(0);
        }
        self.siblings(*cpus.first()?).filter(|object| object.is_superset(cpus))?.pop_first()
    }

    fn siblings(self, cpu: usize) -> Option<Cpus> {
        let directory = format!("/sys/devices/system/cpu/cpu{cpu}");
        let file = match self {
            Self::Thread => return Some([cpu].into()),
            Self::Machine => return None,
            Self::Core => "topology/thread_siblings_list".into(),
            Self::Package => "topology/core_siblings_list".into(),
            // The first level has two entries, for data and for instructions.
            Self::Cache(level) => format!("cache/index{}/shared_cpu_list", if level == 1 { 0 } else { level }),
            Self::Numa => {
                let mut names = read_dir(&directory).ok()?.filter_map(|it| it.ok()?.file_name().into_string().ok());
                names.find(|name| name.starts_with("node"))? + "/cpulist"
            }
        };
        parse_list(&read_to_string(format!("{directory}/{file}")).ok()?).map(Cpus::from_iter)
    }
}

/// The CPUs that a process may run on; by default, the calling thread.
pub fn affinity(process: Option<Pid>) -> io::Result<Cpus> {
    let mask = sched_getaffinity(process)?;
    Ok((0..CpuSet::MAX_CPU).filter(|&cpu| mask.is_set(cpu)).collect())
}

/// The form that `sched_setaffinity` takes.
pub fn to_mask(cpus: &Cpus) -> CpuSet {
    let mut mask = CpuSet::new();
    cpus.iter().for_each(|&cpu| mask.set(cpu));
    mask
}

/// Reads the kernel's list format, as in `0-3,8`, and keeps the order.
pub fn parse_list(text: &str) -> Option<Vec<usize>> {
    let mut cpus = Vec::new();
    for item in text.trim().split(',') {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        let first = first.parse().ok()?;
        cpus.extend(first..=last.parse().ok().filter(|last| (first..CpuSet::MAX_CPU).contains(last))?);
    }
    Some(cpus)
}

/// Whether so many ranks cannot all run at once, on these CPUs and within this process's cgroup quota.
pub fn is_oversubscribed(cpus: &Cpus, ranks: usize) -> bool {
    ranks > cpus.len() || (ranks > 1 && quota().is_some_and(|quota| ranks > quota))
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
