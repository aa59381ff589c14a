//! Hints to the kernel's scheduler about the calling thread.

use rustix::thread::{sched_getcpu, sched_setaffinity};

use crate::topology::{affinity, to_mask};

/// Since Linux 6.12 a thread that asks for short time slices runs first when it wakes. Earlier versions ignore this.
pub fn request_short_slices() {
    // SAFETY: the structure is plain data, which the first call fills and the second reads.
    unsafe {
        let mut attributes: libc::sched_attr = std::mem::zeroed();
        if libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, size_of_val(&attributes), 0) == 0 {
            attributes.sched_runtime = 100_000;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0);
        }
    }
}

/// Where `ranks` outnumber the allowed CPUs, moves this thread to the CPU that a round robin gives rank `index`, and
/// leaves it unbound. The kernel is slow to balance threads that only ever yield.
#[cold]
pub fn migrate_round_robin(index: usize, ranks: usize) -> std::io::Result<()> {
    let allowed = affinity(None)?;
    let is_a_move = |target: &usize| ranks > allowed.len() && *target != sched_getcpu();
    let Some(target) = allowed.iter().copied().nth(index % allowed.len()).filter(is_a_move) else { return Ok(()) };
    sched_setaffinity(None, &to_mask(&[target].into()))?;
    Ok(sched_setaffinity(None, &to_mask(&allowed))?)
}
