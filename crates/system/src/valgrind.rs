//! Valgrind's client requests. Without valgrind each is a few instructions that do nothing.

use std::arch::asm;
use std::ops::Range;

const RUNNING_ON_VALGRIND: usize = 0x1001;
const MEMCHECK: usize = 0x4d43_0000;
const CHECK_MEM_IS_ADDRESSABLE: usize = MEMCHECK + 4;
const CHECK_MEM_IS_DEFINED: usize = MEMCHECK + 5;
const MAKE_MEM_DEFINED_IF_ADDRESSABLE: usize = MEMCHECK + 11;

#[inline]
pub fn is_running() -> bool {
    request(RUNNING_ON_VALGRIND, 0..0) != 0
}

/// Other tools, such as callgrind, leave memcheck's requests unanswered.
#[inline]
pub fn is_memcheck() -> bool {
    request(MAKE_MEM_DEFINED_IF_ADDRESSABLE, 0..0) != 0
}

/// Has memcheck report the first byte that is not the program's. Says whether all are.
pub fn check_addressable(bytes: Range<usize>) -> bool {
    request(CHECK_MEM_IS_ADDRESSABLE, bytes) == 0
}

/// The same for a byte that has never been written.
pub fn check_defined(bytes: Range<usize>) -> bool {
    request(CHECK_MEM_IS_DEFINED, bytes) == 0
}

pub fn make_defined(bytes: Range<usize>) {
    request(MAKE_MEM_DEFINED_IF_ADDRESSABLE, bytes);
}

#[inline]
fn request(code: usize, bytes: Range<usize>) -> usize {
    let (arguments, mut answer) = ([code, bytes.start, bytes.len(), 0, 0, 0], 0);
    // SAFETY: the rotations add up to whole turns, and the last instruction changes nothing.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("rol rdi, 3", "rol rdi, 13", "rol rdi, 61", "rol rdi, 51", "xchg rbx, rbx",
            in("rax") &arguments, inout("rdx") answer, options(nostack, readonly));
        #[cfg(target_arch = "aarch64")]
        asm!("ror x12, x12, #3", "ror x12, x12, #13", "ror x12, x12, #51", "ror x12, x12, #61", "orr x10, x10, x10",
            in("x4") &arguments, inout("x3") answer, options(nostack, readonly));
    }
    answer
}
