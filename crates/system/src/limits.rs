//! The limits on a process's resources, which it raises where it may.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CapabilitySet, capabilities};

/// With less, a fabric's driver may open and then fail to connect.
pub const LEAST_LOCKABLE_MEMORY: usize = 64 << 20;

/// A node holds five descriptors for each rank, and a rank may hold one for each peer.
pub fn allow_many_descriptors() {
    const ENOUGH: u64 = 1 << 16;
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    if current.is_some_and(|current| current < ENOUGH) {
        _ = setrlimit(Resource::Nofile, Rlimit { current: Some(maximum.unwrap_or(ENOUGH).min(ENOUGH)), maximum });
    }
}

/// Raises `ulimit -l` as far as it goes, and returns the bytes that an adapter may then pin. `None` is any number.
pub fn lockable_memory() -> Option<usize> {
    let maximum = getrlimit(Resource::Memlock).maximum;
    _ = setrlimit(Resource::Memlock, Rlimit { current: maximum, maximum });
    let is_exempt = capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::IPC_LOCK));
    maximum.filter(|_| !is_exempt).map(|bytes| bytes as usize)
}
