//! How the jobs of a host tell each other which CPUs they have bound ranks to.
//!
//! A claim on CPU N is a lock on byte N of `/dev/full`, which every host has, every user may write to, and no program
//! has another reason to lock. One descriptor holds any number of claims, and the kernel drops them when it is closed.

use std::ffi::c_int;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use rustix::thread::CpuSet;

use super::{Cpus, Hardware};

/// One job's claims, which last until this is dropped. The default sees no other job, and gets whatever it asks for.
#[derive(Default)]
pub struct Claims {
    file: Option<File>,
    /// The byte that stands for CPU 0. Each synthetic host has a range of its own.
    base: i64,
}

impl Claims {
    pub fn on(hardware: &Hardware) -> Self {
        let host = hardware.synthetic.as_ref().map_or(Some(0), |synthetic| Some(i64::from(synthetic.id?) + 1));
        let Some(host) = host else { return Self::default() };
        Self { file: File::options().write(true).open("/dev/full").ok(), base: host * CpuSet::MAX_CPU as i64 }
    }

    /// Those of these CPUs that other jobs have claimed.
    pub fn taken(&self, cpus: &Cpus) -> Cpus {
        cpus.iter().copied().filter(|&cpu| self.meets_a_lock(libc::F_OFD_GETLK, cpu)).collect()
    }

    /// Returns false if another job has one of them. Claims are made in rising order and stop there, so of two jobs
    /// that want the same CPUs at the same moment, one gets them all.
    pub fn claim<'a>(&self, cpus: impl IntoIterator<Item = &'a usize>) -> bool {
        !cpus.into_iter().any(|&cpu| self.meets_a_lock(libc::F_OFD_SETLK, cpu))
    }

    /// Tests for or takes a CPU's lock, and returns whether another job holds it.
    fn meets_a_lock(&self, command: c_int, cpu: usize) -> bool {
        let Some(file) = &self.file else { return false };
        let (l_type, l_whence) = (libc::F_WRLCK as _, libc::SEEK_SET as _);
        let mut lock = libc::flock { l_type, l_whence, l_start: self.base + cpu as i64, l_len: 1, l_pid: 0 };
        // SAFETY: both commands take a pointer to this structure.
        if unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut lock) } == -1 {
            return io::Error::last_os_error().kind() == io::ErrorKind::WouldBlock;
        }
        command == libc::F_OFD_GETLK && c_int::from(lock.l_type) != libc::F_UNLCK
    }
}
