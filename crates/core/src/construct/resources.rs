//! Splitting a communicator by what its members share: memory, a part of the hardware, or a process set.

use ferry_params::Params;
use ferry_system::topology::{Hardware, ObjectType};

use super::SplitChoice;
use crate::group::Group;
use crate::info::Info;
use crate::{Comm, Context, Process, Result, coll, error};

/// The name of what `MPI_COMM_TYPE_SHARED` splits by.
pub const SHARED_MEMORY: &str = "mpi_shared_memory";

pub const PROCESS_SETS: [&str; 2] = ["mpi://WORLD", "mpi://SELF"];

/// From the largest to the smallest, named as hwloc and so the other MPIs name them.
const HARDWARE: [(&str, ObjectType); 8] = [
    ("hwloc://Machine", ObjectType::Machine),
    ("hwloc://Package", ObjectType::Package),
    ("hwloc://NUMANode", ObjectType::Numa),
    ("hwloc://L3Cache", ObjectType::Cache(3)),
    ("hwloc://L2Cache", ObjectType::Cache(2)),
    ("hwloc://L1Cache", ObjectType::Cache(1)),
    ("hwloc://Core", ObjectType::Core),
    ("hwloc://PU", ObjectType::Thread),
];

/// For each kind of hardware, whether this process is confined to one instance of it.
pub fn hardware_info(params: &Params) -> Result<Info> {
    let hardware =
        Hardware::new(&params.synthetic_topology, &params.synthetic_cpus).map_err(|cause| error!(Other, "{cause}"))?;
    let confined = HARDWARE.map(|(name, kind)| (name, own_instance(&hardware, kind).is_some()));
    Ok([(SHARED_MEMORY, true)].into_iter().chain(confined).collect())
}

/// The members of one of [`PROCESS_SETS`].
pub fn process_set(process: &Process, name: &str) -> Result<Group> {
    match PROCESS_SETS.iter().position(|known| known.eq_ignore_ascii_case(name)) {
        Some(0) => Ok(Group::range(0, process.job().size() as usize)),
        Some(_) => Ok(Group::range(process.me().0, 1)),
        None => Err(error!(Arg, "there is no process set {name}; there are {}", PROCESS_SETS.join(" and "))),
    }
}

/// A colour that no other process has, in either group of an inter-communicator.
pub fn own_color(comm: &Comm) -> u64 {
    comm.process().peers.identity(comm.process().me())
}

/// The colour of the members that use the same instance of a resource as this one, if it uses just one.
pub fn color_by_resource(comm: &Comm, resource: &str) -> Option<u64> {
    let process = comm.process();
    if resource == SHARED_MEMORY {
        let first = comm.members().filter(|&peer| comm.shares_memory_with(peer)).min()?;
        return Some(process.peers.identity(first));
    }
    let bare = |name: &str| name.trim_start_matches("hwloc://").to_lowercase();
    let instance =
        own_instance(process.job().hardware(), HARDWARE.iter().find(|(name, _)| bare(name) == bare(resource))?.1)?;
    Some(Context::of_name(process.job().host_name()).derive(instance as u64).0)
}

/// The colour of the members that are in the same process set of this name as this one.
pub fn color_by_process_set(comm: &Comm, name: &str) -> Option<u64> {
    let set = process_set(comm.process(), name).ok()?;
    Some(comm.process().peers.identity(set.peer(0)))
}

/// Collective. The largest kind of hardware that divides the members that join, if any does.
pub fn dividing_resource(comm: &Comm, joins: bool) -> Result<Option<&'static str>> {
    let colors = HARDWARE.map(|(name, _)| joins.then(|| color_by_resource(comm, name))?);
    let own = colors.map(|color| SplitChoice::new(color, 0));
    let mut all = coll::allgather_values(comm, &[own])?;
    if comm.is_inter() {
        all.extend(coll::allgather_values(&super::local_side(comm), &[own])?);
    }
    // Every member that joins is on some machine.
    all.retain(|choices| choices[0].joins(choices[0]));
    let divides = |&level: &usize| all.iter().any(|choices| !choices[level].joins(all[0][level]));
    Ok((0..HARDWARE.len()).find(divides).map(|level| HARDWARE[level].0))
}

/// Numbers the one object of this type that this process is bound within, if there is one.
fn own_instance(hardware: &Hardware, kind: ObjectType) -> Option<usize> {
    hardware.enclosing(kind, &hardware.affinity().ok()?)
}
