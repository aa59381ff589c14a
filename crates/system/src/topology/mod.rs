//! A host's CPUs: which of them a process may use, and how they are grouped.

mod claims;
mod cpus;
mod quota;
mod synthetic;
mod sysfs;

use std::collections::BTreeMap;
use std::io;

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

pub use self::claims::Claims;
pub use self::cpus::{Cpus, affinity, format_list, parse_list, to_mask};
pub use self::quota::{is_oversubscribed, quota};
use self::synthetic::Synthetic;
use self::sysfs::Sysfs;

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

/// The *domains*: the objects that decide what it costs to move data between two cores. An L3 cache may span several
/// NUMA nodes, so these nest only if each is taken within the one before.
pub const DOMAINS: [ObjectType; 3] = [ObjectType::Package, ObjectType::Numa, ObjectType::Cache(3)];

/// The domains that a process is confined to. Each is numbered by its lowest CPU, so two processes of a host have the
/// same number exactly if they are within the same one. `u32::MAX` means that the process is not within one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct Locality {
    pub package: u32,
    pub numa: u32,
    pub l3: u32,
}

impl Locality {
    pub const ANYWHERE: Self = Self { package: u32::MAX, numa: u32::MAX, l3: u32::MAX };
}

/// A host's topology: by default the real one, which is read only as far as it is asked about.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Hardware {
    synthetic: Option<Synthetic>,
    #[serde(skip)]
    sysfs: Sysfs,
}

impl Hardware {
    /// The host that a description such as `package:2 l3:2 core:4 pu:2` stands for, of which this process may use the
    /// listed CPUs, or all if the list is empty. An empty description gives the real host.
    pub fn new(description: &str, cpu_list: &str) -> Result<Self, String> {
        let synthetic = (!description.is_empty()).then(|| Synthetic::parse(description, cpu_list)).transpose();
        let synthetic = synthetic.map_err(|cause| format!("bad synthetic topology {description:?}: {cause}"))?;
        Ok(Self { synthetic, ..Self::default() })
    }

    pub fn is_synthetic(&self) -> bool {
        self.synthetic.is_some()
    }

    /// The CPUs that the calling thread may run on.
    pub fn affinity(&self) -> io::Result<Cpus> {
        self.synthetic.as_ref().map_or_else(|| affinity(None), |synthetic| Ok(synthetic.allowed.clone()))
    }

    /// Splits CPUs into the objects of a type, in topological order: those that share a domain or a core are adjacent.
    pub fn objects(&self, kind: ObjectType, cpus: &Cpus) -> Vec<Cpus> {
        let refine = |parts: Vec<Cpus>, level| parts.iter().flat_map(|part| self.split(level, part)).collect();
        let cores = self.levels(cpus).into_iter().fold(vec![cpus.clone()], refine);
        let positions: BTreeMap<_, _> = cores.into_iter().flatten().zip(0..).collect();
        let mut objects = self.split(kind, cpus);
        objects.sort_by_cached_key(|object| object.first().map(|cpu| positions[cpu]));
        objects
    }

    /// Splits CPUs into the objects of a type, in the order of their lowest CPUs, whether those are among these or not.
    /// Where nothing is known, a core has one CPU and anything larger has them all.
    pub fn split(&self, kind: ObjectType, cpus: &Cpus) -> Vec<Cpus> {
        let (mut left, mut objects) = (cpus.clone(), Vec::new());
        while let Some(first) = left.pop_first() {
            let unknown = || if kind == ObjectType::Core { Cpus::new() } else { left.clone() };
            let mut object = self.siblings(kind, first).unwrap_or_else(unknown);
            object.insert(first);
            let lowest = object.first().copied();
            object.retain(|cpu| left.remove(cpu) || *cpu == first);
            objects.push((lowest, object));
        }
        objects.sort_by_key(|&(lowest, _)| lowest);
        objects.into_iter().map(|(_, object)| object).collect()
    }

    /// The types of domain from the largest down, and then the core.
    pub fn levels(&self, cpus: &Cpus) -> [ObjectType; 4] {
        let mut domains = DOMAINS;
        domains.sort_by_cached_key(|&kind| self.split(kind, cpus).len());
        [domains[0], domains[1], domains[2], ObjectType::Core]
    }

    /// The lowest CPU of the object that holds all of these, if there is one.
    pub fn enclosing(&self, kind: ObjectType, cpus: &Cpus) -> Option<usize> {
        if kind == ObjectType::Machine {
            return Some(0);
        }
        self.siblings(kind, *cpus.first()?).filter(|object| object.is_superset(cpus))?.pop_first()
    }

    /// The locality of a process that runs on these CPUs.
    pub fn locality(&self, cpus: &Cpus) -> Locality {
        let [package, numa, l3] = DOMAINS.map(|kind| self.enclosing(kind, cpus).map_or(u32::MAX, |cpu| cpu as u32));
        Locality { package, numa, l3 }
    }

    /// The locality of each core that this process may use, in topological order.
    pub fn core_localities(&self) -> io::Result<Vec<Locality>> {
        Ok(self.objects(ObjectType::Core, &self.affinity()?).iter().map(|core| self.locality(core)).collect())
    }

    /// All CPUs of the object that holds this one.
    fn siblings(&self, kind: ObjectType, cpu: usize) -> Option<Cpus> {
        match &self.synthetic {
            Some(synthetic) => synthetic.siblings(kind, cpu),
            None => self.sysfs.siblings(kind, cpu),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn objects(description: &str, kind: ObjectType) -> String {
        let hardware = Hardware::new(description, "").unwrap();
        Vec::from_iter(hardware.objects(kind, &hardware.affinity().unwrap()).iter().map(format_list)).join(" ")
    }

    #[test]
    fn objects_come_in_topological_order_however_cpus_are_numbered() {
        let cores = |indexes| objects(&format!("package:2 core:2 pu:2{indexes}"), ObjectType::Core);
        assert_eq!(cores(""), "0-1 2-3 4-5 6-7");
        assert_eq!(cores("(indexes=core)"), "0,4 1,5 2,6 3,7");
        assert_eq!(cores("(indexes=package:core)"), "0,4 2,6 1,5 3,7");
        assert_eq!(objects("package:2 core:2 pu:2(indexes=package:core)", ObjectType::Thread), "0 4 2 6 1 5 3 7");
        assert_eq!(objects("package:2 l3:1 numa:2 core:2", ObjectType::Cache(3)), "0-3 4-7");
    }

    #[test]
    fn a_locality_names_only_the_domains_that_hold_every_cpu() {
        let hardware = Hardware::new("package:2 numa:2 l3:2 core:2", "").unwrap();
        assert_eq!(hardware.core_localities().unwrap()[15], Locality { package: 8, numa: 12, l3: 14 });
        assert_eq!(hardware.locality(&[13, 14].into()), Locality { package: 8, numa: 12, l3: u32::MAX });
        assert_eq!(hardware.locality(&[7, 8].into()), Locality::ANYWHERE);
    }

    #[test]
    fn fuzz_synthetic_topologies() {
        ferry_fuzz::fuzz(&["package:2 numa:2 l3:2 core:4 pu:2(indexes=package:core)", "id=7,core:3"], |text| {
            let Ok(hardware) = Hardware::new(&String::from_utf8_lossy(text), "") else { return false };
            let cpus = hardware.affinity().unwrap();
            assert_eq!(Cpus::from_iter(hardware.objects(ObjectType::Core, &cpus).into_iter().flatten()), cpus);
            true
        });
    }
}
