//! What `/proc` tells of processes. Names and paths there need not be UTF-8.

use std::ffi::OsStr;
use std::fmt::Display;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

/// The text of a process's or a thread's `status`.
pub struct Status(String);

/// A line of `maps`.
pub struct Mapping {
    pub addresses: Range<usize>,
    /// Such as `rw-p`.
    pub permissions: [u8; 4],
    pub offset: u64,
    /// A path, a name such as `[vdso]`, or nothing.
    pub name: PathBuf,
}

impl Status {
    /// Takes the number of a process or a thread.
    pub fn of(pid: impl Display) -> Option<Self> {
        Some(Self(String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/status")).ok()?).into()))
    }

    pub fn field(&self, name: &str) -> Option<&str> {
        self.0.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')).map(str::trim)
    }

    /// A set of signals, in which the lowest bit is signal 1.
    pub fn signals(&self, name: &str) -> Option<u64> {
        u64::from_str_radix(self.field(name)?, 16).ok()
    }
}

impl Mapping {
    /// Its fields are the addresses, permissions, offset, device, inode and name.
    fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let (start, end) = str::from_utf8(fields.next()?).ok()?.split_once('-')?;
        Some(Self {
            addresses: usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?,
            permissions: fields.next()?.try_into().ok()?,
            offset: u64::from_str_radix(str::from_utf8(fields.next()?).ok()?, 16).ok()?,
            name: OsStr::from_bytes(fields.nth(2).unwrap_or_default().trim_ascii_start()).into(),
        })
    }
}

/// Takes the number of a process, or `self`.
pub fn mappings(pid: impl Display) -> io::Result<Vec<Mapping>> {
    Ok(fs::read(format!("/proc/{pid}/maps"))?.split(|&byte| byte == b'\n').filter_map(Mapping::parse).collect())
}

/// `None` for a process that is gone, or whose parent is outside this PID namespace.
pub fn parent_of(pid: i32) -> Option<i32> {
    Status::of(pid)?.field("PPid")?.parse().ok().filter(|&parent| parent != 0)
}

/// `None` if the process is gone, or the kernel does not list them.
pub fn children(pid: i32) -> Option<Vec<i32>> {
    let list = |thread| fs::read_to_string(format!("/proc/{pid}/task/{thread}/children")).ok();
    let lists = numbers_in(format!("/proc/{pid}/task")).into_iter().filter_map(list).reduce(|all, next| all + &next)?;
    Some(lists.split_whitespace().filter_map(|child| child.parse().ok()).collect())
}

/// A process and its descendants.
pub fn family(pid: i32) -> Vec<i32> {
    let (mut found, mut waiting) = (Vec::new(), vec![pid]);
    while let Some(pid) = waiting.pop() {
        waiting.extend(children(pid).unwrap_or_default());
        found.push(pid);
    }
    found
}

/// The first `NAME=value` that a process was started with and that begins with one of these.
pub fn variable(pid: i32, starts: &[&str]) -> io::Result<Option<Vec<u8>>> {
    let is_wanted = |entry: &&[u8]| starts.iter().any(|start| entry.starts_with(start.as_bytes()));
    Ok(fs::read(format!("/proc/{pid}/environ"))?.split(|&byte| byte == 0).find(is_wanted).map(Vec::from))
}

pub fn has_variable(pid: i32, starts: &[&str]) -> bool {
    variable(pid, starts).is_ok_and(|entry| entry.is_some())
}

/// The processes, threads or descriptors that a directory lists.
pub fn numbers_in(directory: impl AsRef<Path>) -> Vec<i32> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mapped_file_may_have_any_name() {
        let mapping = Mapping::parse(b"7f00-7f80 r-xp 0001a000 08:01 77     /a b/\xff.so (deleted)").unwrap();
        assert_eq!((mapping.addresses, &mapping.permissions, mapping.offset), (0x7f00..0x7f80, b"r-xp", 0x1a000));
        assert_eq!(mapping.name.as_os_str().as_bytes(), b"/a b/\xff.so (deleted)");
        assert_eq!(Mapping::parse(b"10-20 rw-p 00000000 00:00 0 ").unwrap().name, Path::new(""));
    }
}
