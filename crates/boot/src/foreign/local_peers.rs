//! How the ranks of a host find each other when their launcher passes no descriptors: the first of them listens on an
//! abstract socket, and hands out the shared memory.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, OwnedFd};

use ferry_system::procfs::{has_variable, parent_of};
use ferry_system::topology::{Cpus, Hardware, affinity, format_list, is_oversubscribed, quota};
use rustix::process::{Pid, getppid};

use crate::protocol::Description;
use crate::{Error, Result, wire};

/// Whether a host's ranks outnumber the CPUs that they have between them, and a line that lists the CPUs of each.
type Census = (bool, String);

/// Returns the host's shared memory, and its census.
pub fn exchange(
    job: &Description,
    rank: u32,
    hardware: &Hardware,
    fence: impl FnOnce() -> Result<()>,
) -> Result<(OwnedFd, Census)> {
    let host = job.layout.host_of(rank);
    let (neighbours, name) = (job.layout.ranks_on(host), format!("ferry-{:016x}-{host}", job.id));
    let listener = (rank == neighbours[0]).then(|| wire::listen(&name)).transpose()?;
    fence()?;
    let (mut cpus, binding) = (affinity(None)?, format_list(&hardware.affinity()?) + "\n");
    let Some(listener) = listener else {
        let (first, remedy) = (neighbours[0], "they must share a network namespace");
        let unreachable = |cause| Error::Refused(format!("cannot reach rank {first} on this host ({cause}); {remedy}"));
        let socket = wire::connect(&name).map_err(unreachable)?;
        wire::send(&socket, &(cpus, rank, binding), &[])?;
        let (census, mut descriptors) = wire::receive(&socket)?;
        return Ok((descriptors.pop().ok_or(rustix::io::Errno::MFILE)?, census));
    };

    let (mut peers, mut bindings) = (Vec::new(), BTreeMap::from([(rank, binding)]));
    while peers.len() + 1 < neighbours.len() {
        let (socket, _) = listener.accept()?;
        let said = wire::trusted_peer(&socket).and_then(|_| wire::read::<(Cpus, u32, String)>(&mut &socket));
        if let Ok((theirs, rank, binding)) = said {
            bindings.insert(rank, binding);
            cpus.extend(theirs);
            peers.push(socket);
        }
    }
    let census = (is_oversubscribed(neighbours.len(), &cpus, quota()), bindings.into_values().collect());
    let memory = wire::new_shared_memory()?;
    peers.iter().try_for_each(|peer| wire::send(peer, &census, &[memory.as_fd()]))?;
    Ok((memory, census))
}

/// The launcher's process on this host: the nearest ancestor that was not itself started as a rank, as a script is.
pub fn launching_ancestor() -> i32 {
    let is_rank = |pid: Pid| has_variable(pid.as_raw_pid(), &["PMI_RANK=", "PMIX_RANK="]);
    let ancestors =
        std::iter::successors(
            getppid(),
            |&pid| if is_rank(pid) { Pid::from_raw(parent_of(pid.as_raw_pid())?) } else { None },
        );
    Pid::as_raw(ancestors.last())
}
