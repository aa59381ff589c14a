//! How this host's CPUs are grouped, read from sysfs only as far as it is asked for.

use std::collections::BTreeSet;
use std::fs;
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use rustix::thread::CpuSet;
use serde::{Deserialize, Serialize};

use crate::words::{Unsupported, keyword};

pub type Set = BTreeSet<usize>;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Level {
    Thread,
    Core,
    Cache(u8),
    Numa,
    Package,
    Machine,
}

impl Level {
    pub const NAMES: &str = "hwthread core l1cache l2cache l3cache l4cache l5cache numa package socket board machine";
    pub const NO_DEVICES: &str = "ranks are not placed by their devices; name the NUMA node's cores with --cpu-set";

    /// Turns Hydra's other names, such as `l1dcache`, into ours, and refuses its devices. Any other word stays.
    pub fn plain_name(name: &str) -> Result<String> {
        let name = name.to_lowercase();
        let device = name.trim_end_matches(|last: char| last.is_ascii_digit());
        ensure!(!["pci", "gpu", "ib", "en", "eth", "hfi", "hsn"].contains(&device), Unsupported(Self::NO_DEVICES));
        Ok(match name.as_bytes() {
            [b'l', level, b'd' | b'i' | b'u', rest @ ..] if rest == b"cache" => format!("l{}cache", char::from(*level)),
            _ => name,
        })
    }

    /// Splits CPUs into the objects of this level. Where the kernel does not say, a core has one CPU and anything
    /// larger has them all.
    pub fn objects(self, cpus: &Set) -> Vec<Set> {
        let (mut left, mut objects) = (cpus.clone(), Vec::new());
        while let Some(first) = left.pop_first() {
            let unknown = || if matches!(self, Self::Thread | Self::Core) { Set::new() } else { left.clone() };
            let mut object = self.siblings(first).unwrap_or_else(unknown);
            object.retain(|cpu| left.remove(cpu));
            object.insert(first);
            objects.push(object);
        }
        objects
    }

    fn siblings(self, cpu: usize) -> Option<Set> {
        let directory = format!("/sys/devices/system/cpu/cpu{cpu}");
        let file = match self {
            Self::Thread | Self::Machine => return None,
            Self::Core => "topology/thread_siblings_list".into(),
            Self::Package => "topology/core_siblings_list".into(),
            // The first level has two entries, for data and for instructions.
            Self::Cache(level) => format!("cache/index{}/shared_cpu_list", if level == 1 { 0 } else { level }),
            Self::Numa => {
                let mut names =
                    fs::read_dir(&directory).ok()?.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
                names.find(|name| name.starts_with("node"))? + "/cpulist"
            }
        };
        Some(cpu_list(&fs::read_to_string(format!("{directory}/{file}")).ok()?).ok()?.into_iter().collect())
    }
}

impl FromStr for Level {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> Result<Self> {
        Ok(match keyword(name, Self::NAMES)? {
            "hwthread" => Self::Thread,
            "core" => Self::Core,
            "numa" => Self::Numa,
            "package" | "socket" => Self::Package,
            "board" | "machine" => Self::Machine,
            cache => Self::Cache(cache[1..2].parse()?),
        })
    }
}

/// Reads `0-3,8`.
pub fn cpu_list(text: &str) -> Result<Vec<usize>> {
    let range = |item: &str| {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        Some(first.parse().ok()?..=last.parse().ok().filter(|&last| last < CpuSet::MAX_CPU)?)
            .filter(|range| !range.is_empty())
    };
    let ranges = text.trim().split(',').map(range).collect::<Option<Vec<_>>>();
    Ok(ranges.with_context(|| format!("expected a list like 0-3,8, found {text:?}"))?.into_iter().flatten().collect())
}
