//! Which NUMA node memory is allocated on. All of it is advice, which a sandbox may refuse.

use std::ptr::null_mut;

use libc::{SYS_get_mempolicy, SYS_getcpu, SYS_mbind, c_void, syscall};

/// A bit for each of the most nodes that Linux supports.
type NodeMask = [u64; 16];
/// The system calls want one more than the number of bits.
const MASK_BITS: usize = 8 * size_of::<NodeMask>() + 1;
const MPOL_F_MEMS_ALLOWED: usize = 1 << 2;

/// The node that this thread runs on. `None` if there is no other, or if the user has set a policy, as with `numactl`.
pub fn home_node() -> Option<u32> {
    let (mut allowed, mut policy, mut node) = (NodeMask::default(), 0, 0_u32);
    let none = null_mut::<c_void>();
    // SAFETY: each pointer is null, or leads to as much as the call writes.
    let has_choice = unsafe {
        syscall(SYS_get_mempolicy, none, &raw mut allowed, MASK_BITS, none, MPOL_F_MEMS_ALLOWED) == 0
            && allowed.iter().map(|word| word.count_ones()).sum::<u32>() > 1
            && syscall(SYS_get_mempolicy, &raw mut policy, none, 0_usize, none, 0_usize) == 0
            && policy == libc::MPOL_DEFAULT
            && syscall(SYS_getcpu, none, &raw mut node, none) == 0
    };
    has_choice.then_some(node)
}

pub(crate) fn prefer(start: *mut c_void, len: usize, node: u32) {
    let mut mask = NodeMask::default();
    mask[node as usize / 64] = 1 << (node % 64);
    // SAFETY: the call reads the mask, and changes no memory's contents.
    unsafe { syscall(SYS_mbind, start, len, libc::MPOL_PREFERRED as usize, &raw const mask, MASK_BITS, 0_usize) };
}
