//! Splitting a communicator by what its members share: memory, a part of the hardware, or a process set.

use std::fs::{read_dir, read_to_string};

use ferry_boot::Cpus;

use super::create::Wish;
use super::{Comm, Context};
use crate::group::Group;
use crate::info::Info;
use crate::{Process, Result, error};

/// The name of what `MPI_COMM_TYPE_SHARED` splits by.
pub const SHARED_MEMORY: &str = "mpi_shared_memory";

pub const PROCESS_SETS: [&str; 2] = ["mpi://WORLD", "mpi://SELF"];

/// A kind of hardware, named as hwloc and so the other MPIs name it.
#[derive(Clone, Copy)]
struct Hardware {
    name: &'static str,
    /// Numbers the instance that a CPU belongs to.
    instance_of: fn(usize) -> Option<usize>,
}

/// From the largest to the smallest.
const HARDWARE: [Hardware; 8] = [
    Hardware { name: "hwloc://Machine", instance_of: |_| Some(0) },
    Hardware { name: "hwloc://Package", instance_of: |cpu| first_in_list(cpu, "topology/core_siblings_list") },
    Hardware { name: "hwloc://NUMANode", instance_of: numa_node },
    Hardware { name: "hwloc://L3Cache", instance_of: |cpu| first_in_list(cpu, "cache/index3/shared_cpu_list") },
    Hardware { name: "hwloc://L2Cache", instance_of: |cpu| first_in_list(cpu, "cache/index2/shared_cpu_list") },
    Hardware { name: "hwloc://L1Cache", instance_of: |cpu| first_in_list(cpu, "cache/index0/shared_cpu_list") },
    Hardware { name: "hwloc://Core", instance_of: |cpu| first_in_list(cpu, "topology/thread_siblings_list") },
    Hardware { name: "hwloc://PU", instance_of: Some },
];

/// For each kind of hardware, whether this process is confined to one instance of it.
pub fn hardware_info() -> Info {
    let confined = HARDWARE.iter().map(|hardware| (hardware.name, hardware.own_instance().is_some()));
    [(SHARED_MEMORY, true)].into_iter().chain(confined).collect()
}

impl Process {
    /// The members of one of [`PROCESS_SETS`].
    pub fn process_set(&self, name: &str) -> Result<Group> {
        match PROCESS_SETS.iter().position(|known| known.eq_ignore_ascii_case(name)) {
            Some(0) => Ok(Group::range(0, self.job().size() as usize)),
            Some(_) => Ok(Group::range(self.me().0, 1)),
            None => Err(error!(Arg, "there is no process set {name}; there are {}", PROCESS_SETS.join(" and "))),
        }
    }
}

impl Comm {
    /// The colour of the members that use the same instance of a resource as this one, if it uses just one.
    pub fn color_by_resource(&self, resource: &str) -> Option<u64> {
        let process = &self.process;
        if resource == SHARED_MEMORY {
            return self
                .members()
                .filter(|&peer| process.shares_memory_with(peer))
                .min()
                .map(|peer| process.identity(peer));
        }
        let bare = |name: &str| name.trim_start_matches("hwloc://").to_lowercase();
        let instance = HARDWARE.iter().find(|hardware| bare(hardware.name) == bare(resource))?.own_instance()?;
        Some(Context::of_tag(process.job().host_name()).derive(instance as u64).0)
    }

    /// The colour of the members that are in the same process set of this name as this one.
    pub fn color_by_process_set(&self, name: &str) -> Option<u64> {
        let set = self.process.process_set(name).ok()?;
        Some(self.process.identity(set.peer(0)))
    }

    /// Collective. The largest kind of hardware that divides the members that join, if any does.
    pub fn dividing_resource(&self, joins: bool) -> Result<Option<&'static str>> {
        let colors = HARDWARE.map(|hardware| joins.then(|| self.color_by_resource(hardware.name))?);
        let own = colors.map(|color| Wish::new(color, 0));
        let mut all = self.allgather_values(&[own])?;
        if self.is_inter() {
            all.extend(self.local_side().allgather_values(&[own])?);
        }
        // Every member that joins is on some machine.
        all.retain(|wishes| wishes[0].joins(wishes[0]));
        let divides = |&level: &usize| all.iter().any(|wishes| !wishes[level].joins(all[0][level]));
        Ok((0..HARDWARE.len()).find(divides).map(|level| HARDWARE[level].name))
    }
}

impl Hardware {
    fn own_instance(self) -> Option<usize> {
        let mut instances = Cpus::of_this_process().ok()?.allowed.into_iter().map(self.instance_of);
        let first = instances.next()?;
        first.filter(|_| instances.all(|instance| instance == first))
    }
}

fn first_in_list(cpu: usize, file: &str) -> Option<usize> {
    let list = read_to_string(format!("/sys/devices/system/cpu/cpu{cpu}/{file}")).ok()?;
    list.trim().split([',', '-']).next()?.parse().ok()
}

fn numa_node(cpu: usize) -> Option<usize> {
    let mut entries = read_dir(format!("/sys/devices/system/cpu/cpu{cpu}")).ok()?.flatten();
    entries.find_map(|entry| entry.file_name().to_str()?.strip_prefix("node")?.parse().ok())
}
