//! One rank's descriptor for a file: the system calls, and their errors as MPI's.

use std::ffi::OsStr;
use std::fs::{self, OpenOptions};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::FallocateFlags;
use rustix::io::Errno;

use super::Mode;
use crate::{Class, Error, Result};

/// What a file system needs for several ranks to share a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum FileSystem {
    /// One kernel holds both the cache and the locks.
    Local,
    /// Clients cache whole pages, and only taking a lock makes them agree.
    Nfs,
    /// Reads and writes are coherent, but locks may be missing or reach only one host.
    Parallel,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Lock {
    Shared = libc::F_RDLCK as isize,
    Exclusive = libc::F_WRLCK as isize,
    Released = libc::F_UNLCK as isize,
}

pub(super) struct Storage {
    file: fs::File,
    /// As the user gave it.
    pub name: PathBuf,
    pub path: PathBuf,
    pub file_system: FileSystem,
    pub readable: bool,
}

/// Removes a file.
pub fn delete(name: &Path) -> Result<()> {
    let (path, _) = split_prefix(name);
    fs::remove_file(path).map_err(|cause| failure("delete", path, cause))
}

impl Storage {
    /// Creates the file with these `permissions`, if any are given and `mode` asks for that.
    pub fn open(name: &Path, mode: Mode, permissions: Option<u32>) -> Result<Self> {
        let (path, named_system) = split_prefix(name);
        let mut options = OpenOptions::new();
        options.read(true).write(!mode.has(Mode::RDONLY));
        if let Some(permissions) = permissions.filter(|_| mode.has(Mode::CREATE)) {
            options.create(true).create_new(mode.has(Mode::EXCL)).mode(permissions);
        }
        // Writing around gaps reads what is in them, so ask to read even where the user does not.
        let (file, readable) = match options.open(path) {
            Err(cause) if cause.kind() == ErrorKind::PermissionDenied && mode.has(Mode::WRONLY) => {
                (options.read(false).open(path), false)
            }
            opened => (opened, true),
        };
        let file = file.and_then(|file| if file.metadata()?.is_dir() { Err(Errno::ISDIR.into()) } else { Ok(file) });
        let file = file.map_err(|cause| failure("open", path, cause))?;
        let file_system = named_system.unwrap_or_else(|| FileSystem::holding(&file));
        // The program may change its directory before the file is deleted on closing.
        let path = std::path::absolute(path).map_err(|cause| failure("open", path, cause))?;
        Ok(Self { file, name: name.into(), path, file_system, readable })
    }

    /// Returns how many bytes there were before the end of the file.
    pub fn read(&self, position: u64, into: &mut [u8]) -> Result<usize> {
        let mut done = 0;
        while done < into.len() {
            match self.file.read_at(&mut into[done..], position + done as u64) {
                Ok(0) => break,
                Ok(read) => done += read,
                Err(cause) if cause.kind() == ErrorKind::Interrupted => {}
                Err(cause) => return Err(self.failure("read", cause)),
            }
        }
        Ok(done)
    }

    /// Takes what lies past the end of the file to be zeros.
    pub fn read_padded(&self, position: u64, into: &mut [u8]) -> Result<()> {
        let read = self.read(position, into)?;
        into[read..].fill(0);
        Ok(())
    }

    pub fn write(&self, position: u64, from: &[u8]) -> Result<()> {
        self.file.write_all_at(from, position).map_err(|cause| self.failure("write", cause))
    }

    pub fn size(&self) -> Result<u64> {
        self.file.metadata().map(|metadata| metadata.len()).map_err(|cause| self.failure("find the size of", cause))
    }

    pub fn set_size(&self, size: u64) -> Result<()> {
        self.file.set_len(size).map_err(|cause| self.failure("resize", cause))
    }

    pub fn preallocate(&self, size: u64) -> Result<()> {
        match rustix::fs::fallocate(&self.file, FallocateFlags::empty(), 0, size) {
            _ if size == 0 => Ok(()),
            Err(Errno::OPNOTSUPP) => {
                let (zeros, from) = (vec![0; 1 << 20], self.size()?);
                let mut positions = (from..size).step_by(zeros.len());
                positions.try_for_each(|at| self.write(at, &zeros[..zeros.len().min((size - at) as usize)]))
            }
            done => done.map_err(|cause| self.failure("allocate space for", cause.into())),
        }
    }

    pub fn sync(&self) -> Result<()> {
        match self.file.sync_data() {
            // A device such as /dev/null has nothing to flush.
            Err(cause) if cause.kind() == ErrorKind::InvalidInput => Ok(()),
            done => done.map_err(|cause| self.failure("flush", cause)),
        }
    }

    /// Waits for a lock on a range that is not empty. It belongs to this descriptor, not to the process.
    pub fn lock(&self, range: &Range<u64>, lock: Lock) -> Result<()> {
        self.control(libc::F_OFD_SETLKW, range, lock).map(drop)
    }

    /// Whether another descriptor holds any lock in the range.
    pub fn is_locked(&self, range: &Range<u64>) -> Result<bool> {
        Ok(self.control(libc::F_OFD_GETLK, range, Lock::Exclusive)?.l_type != Lock::Released as _)
    }

    fn control(&self, command: i32, range: &Range<u64>, lock: Lock) -> Result<libc::flock> {
        let (l_start, l_len) = (range.start as i64, (range.end - range.start) as i64);
        let mut request = libc::flock { l_type: lock as _, l_whence: libc::SEEK_SET as _, l_start, l_len, l_pid: 0 };
        // SAFETY: both commands take one `flock`.
        while unsafe { libc::fcntl(self.file.as_raw_fd(), command, &mut request) } != 0 {
            let cause = io::Error::last_os_error();
            if cause.kind() != ErrorKind::Interrupted {
                return Err(self.failure("lock", cause));
            }
        }
        Ok(request)
    }

    fn failure(&self, action: &str, cause: io::Error) -> Error {
        failure(action, &self.path, cause)
    }
}

impl FileSystem {
    /// A file system that we do not know gets the treatment that assumes least of its locks.
    fn holding(file: &fs::File) -> Self {
        const ZFS_SUPER_MAGIC: i64 = 0x2fc1_2fc1;
        match rustix::fs::fstatfs(file).map(|statistics| statistics.f_type) {
            Ok(libc::NFS_SUPER_MAGIC) => Self::Nfs,
            Ok(
                libc::EXT4_SUPER_MAGIC
                | libc::XFS_SUPER_MAGIC
                | libc::BTRFS_SUPER_MAGIC
                | libc::F2FS_SUPER_MAGIC
                | libc::TMPFS_MAGIC
                | libc::OVERLAYFS_SUPER_MAGIC
                | ZFS_SUPER_MAGIC,
            ) => Self::Local,
            _ => Self::Parallel,
        }
    }
}

/// Programs written for ROMIO may name the file system before the path, as in `nfs:/home/data`.
fn split_prefix(name: &Path) -> (&Path, Option<FileSystem>) {
    let mut parts = name.as_os_str().as_bytes().splitn(2, |&byte| byte == b':');
    match parts.next().zip(parts.next().map(|path| Path::new(OsStr::from_bytes(path)))) {
        Some((b"ufs", path)) => (path, None),
        Some((b"nfs", path)) => (path, Some(FileSystem::Nfs)),
        Some((b"lustre" | b"gpfs" | b"panfs" | b"pvfs2", path)) => (path, Some(FileSystem::Parallel)),
        _ => (name, None),
    }
}

fn failure(action: &str, path: &Path, cause: io::Error) -> Error {
    let class = match cause.kind() {
        ErrorKind::NotFound => Class::NoSuchFile,
        ErrorKind::AlreadyExists => Class::FileExists,
        ErrorKind::PermissionDenied => Class::Access,
        ErrorKind::ReadOnlyFilesystem => Class::ReadOnly,
        ErrorKind::StorageFull => Class::NoSpace,
        ErrorKind::QuotaExceeded => Class::Quota,
        ErrorKind::ResourceBusy | ErrorKind::ExecutableFileBusy => Class::FileInUse,
        ErrorKind::InvalidFilename | ErrorKind::IsADirectory | ErrorKind::NotADirectory => Class::BadFile,
        _ => Class::Io,
    };
    Error::new(class, format_args!("cannot {action} {path:?}: {cause}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_systems_errors_get_their_classes() {
        for (errno, class) in
            [(Errno::NOSPC, Class::NoSpace), (Errno::DQUOT, Class::Quota), (Errno::ACCESS, Class::Access)]
        {
            assert_eq!(failure("write", "data".as_ref(), errno.into()).class(), class);
        }
    }
}
