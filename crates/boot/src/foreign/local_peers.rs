//! How the ranks of a host find each other when their launcher passes no descriptors: the first of them listens on an
//! abstract socket, and hands out the shared memory.

use std::os::fd::{AsFd, OwnedFd};

use ferry_system::topology::{Cpus, affinity, is_oversubscribed};
use rustix::process::{Pid, getppid};

use crate::procfs::{has_variable, parent_of};
use crate::protocol::Description;
use crate::{Error, Result, wire};

/// Returns the host's shared memory, and whether its ranks outnumber the CPUs that they have between them.
pub fn exchange(job: &Description, rank: u32, fence: impl FnOnce() -> Result<()>) -> Result<(OwnedFd, bool)> {
    let host = job.layout.host_of(rank);
    let (neighbours, name) = (job.layout.ranks_on(host), format!("ferry-{:016x}-{host}", job.id));
    let listener = (rank == neighbours[0]).then(|| wire::listen(&name)).transpose()?;
    fence()?;
    let mut cpus = affinity(None)?;
    let Some(listener) = listener else {
        let (first, remedy) = (neighbours[0], "they must share a network namespace");
        let unreachable = |cause| Error::Refused(format!("cannot reach rank {first} on this host ({cause}); {remedy}"));
        let socket = wire::connect(&name).map_err(unreachable)?;
        wire::send(&socket, &cpus, &[])?;
        let (oversubscribed, mut descriptors) = wire::receive(&socket)?;
        return Ok((descriptors.pop().ok_or(rustix::io::Errno::MFILE)?, oversubscribed));
    };

    let mut peers = Vec::new();
    while peers.len() + 1 < neighbours.len() {
        let (socket, _) = listener.accept()?;
        if let Ok(theirs) = wire::trusted_peer(&socket).and_then(|_| wire::read::<Cpus>(&mut &socket)) {
            cpus.extend(theirs);
            peers.push(socket);
        }
    }
    let (memory, oversubscribed) = (wire::new_shared_memory()?, is_oversubscribed(&cpus, neighbours.len()));
    peers.iter().try_for_each(|peer| wire::send(peer, &oversubscribed, &[memory.as_fd()]))?;
    Ok((memory, oversubscribed))
}

/// The launcher's process on this host: the nearest ancestor that was not itself started as a rank, as a script is.
pub fn launching_ancestor() -> i32 {
    let is_rank = |pid: Pid| has_variable(pid.as_raw_pid(), &["PMI_RANK=", "PMIX_RANK="]);
    let ancestors = std::iter::successors(getppid(), |&pid| if is_rank(pid) { parent_of(pid) } else { None });
    Pid::as_raw(ancestors.last())
}
