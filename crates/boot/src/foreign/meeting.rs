//! How the ranks of a host find each other when their launcher passes no descriptors: the first of them listens on an
//! abstract socket, and hands out the shared memory.

use std::fs;
use std::os::fd::{AsFd, OwnedFd};

use rustix::process::{Pid, getppid};

use crate::protocol::Description;
use crate::{Cpus, Error, Result, wire};

/// Returns the host's shared memory, and whether its ranks outnumber the CPUs that they have between them.
pub fn attend(job: &Description, rank: u32, fence: impl FnOnce() -> Result<()>) -> Result<(OwnedFd, bool)> {
    let host = job.layout.host_of(rank);
    let (neighbours, name) = (job.layout.ranks_on(host), format!("ferry-{:016x}-{host}", job.id));
    let listener = (rank == neighbours[0]).then(|| wire::listen(&name)).transpose()?;
    fence()?;
    let mut cpus = Cpus::of_this_process()?;
    let Some(listener) = listener else {
        let unreachable = |cause| {
            let first = neighbours[0];
            Error::Refused(format!(
                "cannot reach rank {first} on this host ({cause}); they must share a network namespace"
            ))
        };
        let socket = wire::connect(&name).map_err(unreachable)?;
        wire::send(&socket, &cpus, &[])?;
        let (crowded, mut descriptors) = wire::receive(&socket)?;
        return Ok((descriptors.pop().ok_or(rustix::io::Errno::MFILE)?, crowded));
    };

    let mut guests = Vec::new();
    while guests.len() + 1 < neighbours.len() {
        let (socket, _) = listener.accept()?;
        if let Ok(theirs) = wire::trusted_peer(&socket).and_then(|_| wire::read::<Cpus>(&mut &socket)) {
            cpus.allowed.extend(theirs.allowed);
            guests.push(socket);
        }
    }
    let (memory, crowded) = (wire::new_shared_memory()?, cpus.are_crowded_by(neighbours.len()));
    guests.iter().try_for_each(|guest| wire::send(guest, &crowded, &[memory.as_fd()]))?;
    Ok((memory, crowded))
}

/// The launcher's process on this host: the nearest ancestor that was not itself started as a rank, as a script is.
pub fn launching_ancestor() -> i32 {
    let is_rank = |pid: Pid| {
        let environment = fs::read(format!("/proc/{}/environ", pid.as_raw_pid())).unwrap_or_default();
        environment
            .split(|&byte| byte == 0)
            .any(|entry| entry.starts_with(b"PMI_RANK=") || entry.starts_with(b"PMIX_RANK="))
    };
    let ancestors = std::iter::successors(getppid(), |&pid| if is_rank(pid) { crate::parent_of(pid) } else { None });
    Pid::as_raw(ancestors.last())
}
