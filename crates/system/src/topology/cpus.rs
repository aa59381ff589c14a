//! Sets of CPUs, in the forms that the kernel gives and takes.

use std::collections::BTreeSet;
use std::io;

use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity};

/// CPUs, as the kernel numbers them.
pub type Cpus = BTreeSet<usize>;

/// The real CPUs that a process may run on; by default, the calling thread.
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

/// Writes the kernel's list format.
pub fn format_list(cpus: &Cpus) -> String {
    let range = |run: &[&usize]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    Vec::from_iter(Vec::from_iter(cpus).chunk_by(|&&a, &&b| a + 1 == b).map(range)).join(",")
}
