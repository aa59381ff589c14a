//! One rank's descriptor for a file: the system calls, and their errors as MPI's.

use std::ffi::OsStr;
use std::fs::{self, OpenOptions};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use rustix::fs::{Advice, AtFlags, CWD, FallocateFlags, OFlags, StatxFlags};
use rustix::io::Errno;

use super::AccessMode;
use super::buffer_pool::BufferPool;
use super::lustre::{self, Striping};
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
pub(super) enum FcntlLock {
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
    /// Known only on Lustre.
    pub striping: Option<Striping>,
    pub readable: bool,
    pub buffers: BufferPool,
    /// Held along with a file lock, which does not keep the threads of one descriptor apart.
    pub thread_lock: Mutex<()>,
    is_mappable: bool,
    /// Unlike `file_system`, this takes no notice of a prefix.
    is_nfs_mount: bool,
}

/// How to create a file, if its mode asks for that.
#[derive(Clone, Copy)]
pub(super) struct Creation {
    /// Before the umask.
    pub permissions: u32,
    pub striping: Striping,
    /// False on the ranks that open what the first has created.
    pub is_first: bool,
}

const ZFS_SUPER_MAGIC: i64 = 0x2fc1_2fc1;

/// Removes a file.
pub fn delete(name: &Path) -> Result<()> {
    let (path, _) = split_prefix(name);
    fs::remove_file(path).map_err(|cause| failure("delete", path, cause))
}

impl Storage {
    pub fn open(name: &Path, mode: AccessMode, creation: Creation) -> Result<Self> {
        let (path, named_system) = split_prefix(name);
        let (mut options, creates) = (OpenOptions::new(), mode.has(AccessMode::CREATE));
        options.read(true).write(!mode.has(AccessMode::RDONLY));
        // An NFS client remembers that a name was not there, except when it is to create the file.
        if creates && (creation.is_first || folder_magic(path) == libc::NFS_SUPER_MAGIC) {
            options.create(true).create_new(creation.is_first && mode.has(AccessMode::EXCL)).mode(creation.permissions);
        }
        let is_lustre = |magic| magic == lustre::SUPER_MAGIC || name.as_os_str().as_bytes().starts_with(b"lustre:");
        let wants_stripes = creates && creation.is_first && creation.striping != Striping::default();
        let sets_stripes = wants_stripes && is_lustre(folder_magic(path));
        if sets_stripes {
            options.custom_flags(lustre::DELAY_CREATE);
        }
        // A mapping or a shared lock needs the right to read, so ask to read even where the user does not.
        let (file, readable) = match options.open(path) {
            Err(cause) if cause.kind() == ErrorKind::PermissionDenied && mode.has(AccessMode::WRONLY) => {
                (options.read(false).open(path), false)
            }
            // It forgets such names once it hears that their directory has changed.
            Err(cause) if cause.kind() == ErrorKind::NotFound => {
                _ = rustix::fs::statx(
                    CWD,
                    folder_of(path),
                    AtFlags::STATX_FORCE_SYNC,
                    StatxFlags::MTIME | StatxFlags::CTIME,
                );
                (options.open(path), true)
            }
            opened => (opened, true),
        };
        let file = file.and_then(|file| if file.metadata()?.is_dir() { Err(Errno::ISDIR.into()) } else { Ok(file) });
        let file = file.map_err(|cause| failure("open", path, cause))?;
        let magic = rustix::fs::fstatfs(&file).map_or(0, |statistics| statistics.f_type);
        if sets_stripes {
            creation.striping.apply(&file);
        }
        let striping = is_lustre(magic).then(|| Striping::of(&file)).flatten();
        let file_system = named_system.unwrap_or_else(|| FileSystem::of(magic));
        // ZFS keeps a mapped page apart from the copy that writes change.
        let is_mappable = readable && file_system == FileSystem::Local && magic != ZFS_SUPER_MAGIC;
        // The program may change its directory before the file is deleted on closing.
        let path = std::path::absolute(path).map_err(|cause| failure("open", path, cause))?;
        let ((buffers, thread_lock), is_nfs_mount) = (Default::default(), magic == libc::NFS_SUPER_MAGIC);
        Ok(Self {
            file,
            name: name.into(),
            path,
            file_system,
            striping,
            readable,
            buffers,
            thread_lock,
            is_mappable,
            is_nfs_mount,
        })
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

    pub fn write(&self, position: u64, from: &[u8]) -> Result<()> {
        self.file.write_all_at(from, position).map_err(|cause| self.failure("write", cause))
    }

    /// The descriptor, if a store through a mapping of it changes just those bytes for everybody.
    pub fn mappable(&self) -> Option<BorrowedFd<'_>> {
        self.is_mappable.then(|| self.file.as_fd())
    }

    pub fn size(&self) -> Result<u64> {
        let size = if self.file_system == FileSystem::Nfs {
            let from_server = AtFlags::EMPTY_PATH | AtFlags::STATX_FORCE_SYNC;
            rustix::fs::statx(&self.file, "", from_server, StatxFlags::SIZE).map(|it| it.stx_size).map_err(Into::into)
        } else {
            self.file.metadata().map(|metadata| metadata.len())
        };
        size.map_err(|cause| self.failure("find the size of", cause))
    }

    /// Makes an NFS client ask the server for the size and the data again.
    pub fn drop_cache(&self) -> Result<()> {
        self.size()?;
        rustix::fs::fadvise(&self.file, 0, None, Advice::DontNeed).map_err(|cause| self.failure("refresh", cause))
    }

    /// Runs an access past an NFS client's cache. A client that holds no lock writes whole pages back, with others' bytes.
    pub fn uncached<T>(&self, access: impl FnOnce() -> Result<T>) -> Result<T> {
        if !self.is_nfs_mount {
            return access();
        }
        let set_flags =
            |flags| rustix::fs::fcntl_setfl(&self.file, flags).map_err(|cause| self.failure("access", cause));
        set_flags(OFlags::DIRECT)?;
        let outcome = access();
        set_flags(OFlags::empty()).and(outcome)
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
            done => done.map_err(|cause| self.failure("allocate space for", cause)),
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
    pub fn lock(&self, range: &Range<u64>, lock: FcntlLock) -> Result<()> {
        self.control(libc::F_OFD_SETLKW, range, lock).map(drop).map_err(|cause| self.failure("lock", cause))
    }

    /// The same without waiting. Says whether it has the lock.
    pub fn try_lock(&self, range: &Range<u64>, lock: FcntlLock) -> Result<bool> {
        match self.control(libc::F_OFD_SETLK, range, lock) {
            Err(cause) if matches!(cause.raw_os_error(), Some(libc::EAGAIN | libc::EACCES)) => Ok(false),
            outcome => outcome.map(|_| true).map_err(|cause| self.failure("lock", cause)),
        }
    }

    /// One of the locks that stand in the way of this one: its part of `range`, and whether the program holds it in this
    /// very process.
    pub fn conflict(&self, range: &Range<u64>, lock: FcntlLock) -> Result<Option<(Range<u64>, bool)>> {
        let other = self.control(libc::F_OFD_GETLK, range, lock).map_err(|cause| self.failure("lock", cause))?;
        let start = other.l_start as u64;
        let end = if other.l_len == 0 { u64::MAX } else { start + other.l_len as u64 };
        let is_own = other.l_pid == std::process::id() as libc::pid_t;
        Ok((other.l_type != FcntlLock::Released as _).then_some((start.max(range.start)..end.min(range.end), is_own)))
    }

    fn control(&self, command: i32, range: &Range<u64>, lock: FcntlLock) -> io::Result<libc::flock> {
        let (l_start, l_len) = (range.start as i64, (range.end - range.start) as i64);
        let mut request = libc::flock { l_type: lock as _, l_whence: libc::SEEK_SET as _, l_start, l_len, l_pid: 0 };
        // SAFETY: the commands take one `flock`.
        while unsafe { libc::fcntl(self.file.as_raw_fd(), command, &mut request) } != 0 {
            let cause = io::Error::last_os_error();
            if cause.kind() != ErrorKind::Interrupted {
                return Err(cause);
            }
        }
        Ok(request)
    }

    fn failure(&self, action: &str, cause: impl Into<io::Error>) -> Error {
        failure(action, &self.path, cause.into())
    }
}

impl FileSystem {
    /// A file system that we do not know gets the treatment that assumes least of its locks.
    fn of(magic: i64) -> Self {
        use libc::{BTRFS_SUPER_MAGIC, EXT4_SUPER_MAGIC, F2FS_SUPER_MAGIC, XFS_SUPER_MAGIC};
        match magic {
            libc::NFS_SUPER_MAGIC => Self::Nfs,
            EXT4_SUPER_MAGIC | XFS_SUPER_MAGIC | BTRFS_SUPER_MAGIC | F2FS_SUPER_MAGIC | ZFS_SUPER_MAGIC => Self::Local,
            libc::TMPFS_MAGIC | libc::OVERLAYFS_SUPER_MAGIC => Self::Local,
            _ => Self::Parallel,
        }
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn folder_magic(path: &Path) -> i64 {
    rustix::fs::statfs(folder_of(path)).map_or(0, |statistics| statistics.f_type)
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
