//! The memory of `MPI_Alloc_mem`.

use ferry_transport::shm::free_block;

use crate::{Process, Result, ensure};

const CACHE_LINE: usize = 64;

/// Takes it from the host's heap, which the other ranks there can map, if there is any use in that. Under `--check` there is
/// none, so that all of the program's memory comes from `malloc`. `alignment` is a power of two.
pub fn allocate(process: Option<&Process>, size: usize, alignment: usize) -> Result<*mut u8> {
    let alignment = alignment.max(CACHE_LINE);
    let sharing = process.filter(|process| process.params().shared_alloc_mem && !process.is_checking());
    let heap = sharing.and_then(|process| process.engine().host().shared_heap());
    if let Some(shared) = heap.and_then(|heap| heap.allocate_block(size, alignment)) {
        return Ok(shared);
    }
    let mut memory = std::ptr::null_mut();
    // SAFETY: the call writes only the pointer, and refuses a bad alignment.
    let failed = unsafe { libc::posix_memalign(&mut memory, alignment, size) } != 0;
    ensure!(!failed, NoMem, "{size} bytes could not be allocated");
    Ok(memory.cast())
}

/// # Safety
/// It came from [`allocate`], and is no longer in use.
pub unsafe fn free(memory: *mut u8) {
    // SAFETY: the caller's promise.
    unsafe {
        if !free_block(memory) {
            libc::free(memory.cast());
        }
    }
}
