//! Copies by the kernel between two processes' private memory.

use std::io;

/// Another process on this host. A sandbox may refuse any copy, so every caller needs another way.
#[derive(Clone, Copy, Debug)]
pub struct RemoteMemory(libc::pid_t);

type SystemCall = unsafe extern "C" fn(libc::pid_t, *const libc::iovec, u64, *const libc::iovec, u64, u64) -> isize;

impl RemoteMemory {
    pub(super) fn of(pid: libc::pid_t) -> Self {
        Self(pid)
    }

    /// # Safety
    /// `into` is writable for `len` bytes.
    pub unsafe fn read(self, address: u64, into: *mut u8, len: usize) -> io::Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.copy(libc::process_vm_readv, into, address, len) }
    }

    /// # Safety
    /// `from` is readable for `len` bytes, and the other process has offered that many at `address`.
    pub unsafe fn write(self, address: u64, from: *const u8, len: usize) -> io::Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.copy(libc::process_vm_writev, from.cast_mut(), address, len) }
    }

    /// One call moves at most 2 GiB.
    unsafe fn copy(self, call: SystemCall, local: *mut u8, remote: u64, len: usize) -> io::Result<()> {
        let mut done = 0;
        while done < len {
            let rest = |base: *mut u8| libc::iovec { iov_base: base.wrapping_add(done).cast(), iov_len: len - done };
            // SAFETY: the kernel checks the remote range, and our callers vouch for the local one.
            match unsafe { call(self.0, &rest(local), 1, &rest(remote as *mut u8), 1, 0) } {
                ..=0 => return Err(io::Error::last_os_error()),
                moved => done += moved as usize,
            }
        }
        Ok(())
    }
}
