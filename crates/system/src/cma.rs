//! Single copies between two processes' private memory, by cross-memory attach (CMA).

use std::io;

/// Another process on this host. A sandbox may refuse any copy, so every caller needs another way.
#[derive(Clone, Copy, Debug)]
pub struct RemoteMemory(libc::pid_t);

type SystemCall = unsafe extern "C" fn(libc::pid_t, *const libc::iovec, u64, *const libc::iovec, u64, u64) -> isize;

impl RemoteMemory {
    pub fn of(pid: i32) -> Self {
        Self(pid)
    }

    /// # Safety
    /// `into` is writable for `len` bytes.
    pub unsafe fn read(self, address: u64, into: *mut u8, len: usize) -> io::Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.copy(libc::process_vm_readv, into, address, len) }
    }

    /// Spreads `len` bytes at `address` over `into`, of at most `UIO_MAXIOV` parts. Says whether all of them were
    /// copied: memory that faults fails the copy, and raises no signal.
    ///
    /// # Safety
    /// The caller may overwrite every part of `into`.
    pub(crate) unsafe fn read_vectored(self, address: u64, into: &[libc::iovec], len: usize) -> bool {
        let source = libc::iovec { iov_base: address as *mut _, iov_len: len };
        // SAFETY: the caller's promise.
        unsafe { libc::process_vm_readv(self.0, into.as_ptr(), into.len() as _, &source, 1, 0) == len as isize }
    }

    /// # Safety
    /// `from` is readable for `len` bytes, and the other process has exposed that many at `address`.
    pub unsafe fn write(self, address: u64, from: *const u8, len: usize) -> io::Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.copy(libc::process_vm_writev, from.cast_mut(), address, len) }
    }

    /// Loops, since one system call moves at most 2 GiB.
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
