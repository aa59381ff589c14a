//! The files, mappings and descriptors that stopped ranks have open.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use ferry_boot::wire;
use ferry_system::procfs::{mappings, numbers_in};
use rustix::event::PollFlags;
use rustix::fs::{AtFlags, OFlags, StatxFlags, fcntl_getfl, statx};
use rustix::io::ioctl_fionread;
use rustix::net::{RecvFlags, recv};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, getpid, pidfd_getfd, pidfd_open};
use rustix::termios::isatty;
use serde::{Deserialize, Serialize};

use super::{RankImage, memory};
use crate::checkpoint::WrittenFile;
use crate::node::local_process::SlotChannel;
use crate::node::{Ranks, Stream};
use crate::process::is_ready;

/// A descriptor that is not saved, and for which a restart provides another.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum ExternalFd {
    Input,
    Output(Stream),
    Launcher,
    Lifeline,
    /// `/dev/null`, which may have been opened in another mount namespace.
    Nothing,
}

#[derive(Default)]
pub struct OpenFiles {
    /// What the node's own descriptors lead to.
    pub known: HashMap<PathBuf, ExternalFd>,
    pub memory: Option<File>,
    pub mapped: BTreeSet<PathBuf>,
    pub written: BTreeMap<PathBuf, WrittenFile>,
    pub has_unread_input: bool,
}

/// What each of the node's descriptors is to a rank. One that is no standard stream is marked as a lifeline, which
/// counts only if the rank's end has `O_ASYNC`.
pub fn known_ends(ranks: &Ranks) -> HashMap<PathBuf, ExternalFd> {
    let link = |descriptor: i32| fs::read_link(format!("/proc/self/fd/{descriptor}")).ok();
    let mut known: HashMap<_, _> =
        numbers_in("/proc/self/fd").into_iter().filter_map(link).map(|end| (end, ExternalFd::Lifeline)).collect();
    let inputs = ranks.stdin.iter().map(|(pipe, _)| pipe.as_raw_fd()).chain([0]);
    known.extend(inputs.filter_map(link).map(|end| (end, ExternalFd::Input)));
    for (descriptor, channel) in ranks.slots.values().flat_map(|slot| slot.watched()) {
        if let SlotChannel::Output(stream) = channel {
            let terminal = rustix::pty::ptsname(descriptor, []).map(|name| OsStr::from_bytes(name.as_bytes()).into());
            let end = terminal.ok().or_else(|| link(descriptor.as_raw_fd()));
            known.extend(end.map(|end| (end, ExternalFd::Output(stream))));
        }
    }
    known.insert("/dev/null".into(), ExternalFd::Nothing);
    known
}

impl OpenFiles {
    pub fn add(&mut self, pid: i32, rank: &mut RankImage) -> Result<()> {
        let process = pidfd_open(Pid::from_raw(pid).context("a process has an id")?, PidfdFlags::empty())?;
        for number in numbers_in(format!("/proc/{pid}/fd")) {
            let file = File::from(pidfd_getfd(&process, number, PidfdGetfdFlags::empty())?);
            self.add_descriptor(fs::read_link(format!("/proc/{pid}/fd/{number}"))?, file, rank)?;
        }
        mappings(pid)?.iter().try_for_each(|mapping| self.add_mapping(&mapping.name, &mapping.permissions))
    }

    fn add_descriptor(&mut self, target: PathBuf, file: File, rank: &mut RankImage) -> Result<()> {
        let (state, flags) = (file.metadata()?, fcntl_getfl(&file)?);
        if state.is_file() {
            if target.as_os_str().as_bytes().strip_suffix(b" (deleted)") == Some(memory::NAME.as_bytes()) {
                self.memory = Some(file);
            } else if state.nlink() > 0 && flags.intersects(OFlags::WRONLY | OFlags::RDWR) {
                self.add_written(target)?;
            }
            return Ok(());
        }
        let has_hung_up = || is_ready(&file, PollFlags::empty(), Duration::ZERO);
        let external = match self.known.get(&target) {
            Some(ExternalFd::Lifeline) if !flags.contains(OFlags::ASYNC) => return Ok(()),
            // CRIU saves what a pipe holds, and that is all of the input if the writer has closed.
            Some(ExternalFd::Input) if state.file_type().is_fifo() && has_hung_up() => return Ok(()),
            Some(ExternalFd::Input) if state.file_type().is_char_device() && !isatty(&file) => return Ok(()),
            Some(&external) => external,
            None if state.file_type().is_socket() => {
                let socket = UnixStream::from(OwnedFd::from(file.try_clone()?));
                // The launcher has closed its end of the socket on which it offered PMI.
                if wire::trusted_peer(&socket).ok().flatten() != Some(getpid()) || has_hung_up() {
                    return Ok(());
                }
                rank.unread_replies = vec![0; ioctl_fionread(&socket)? as usize];
                if !rank.unread_replies.is_empty() {
                    recv(&socket, &mut rank.unread_replies[..], RecvFlags::PEEK | RecvFlags::DONTWAIT)?;
                }
                ExternalFd::Launcher
            }
            None => return Ok(()),
        };
        self.has_unread_input |= external == ExternalFd::Input && ioctl_fionread(&file).is_ok_and(|unread| unread > 0);
        rank.external_fds.insert(criu_name(&target, &file)?, external);
        Ok(())
    }

    /// A file that has been deleted has no name here, and CRIU saves it whole.
    fn add_mapping(&mut self, path: &Path, access: &[u8]) -> Result<()> {
        match access {
            _ if !path.is_absolute() || !path.is_file() => {}
            [_, b'w', _, b's'] => self.add_written(path.into())?,
            _ => drop(self.mapped.insert(path.into())),
        }
        Ok(())
    }

    fn add_written(&mut self, path: PathBuf) -> Result<()> {
        if !self.written.contains_key(&path) && !path.starts_with("/proc") && !path.starts_with("/sys") {
            self.written.insert(path.clone(), WrittenFile::note(path)?);
        }
        Ok(())
    }
}

/// What `criu restore --inherit-fd` calls a descriptor.
fn criu_name(target: &Path, file: &File) -> Result<String> {
    let state = file.metadata()?;
    Ok(if !target.is_absolute() {
        target.to_string_lossy().into()
    } else if isatty(file) {
        format!("tty[{:x}:{:x}]", state.rdev(), state.dev())
    } else {
        format!("file[{:x}:{:x}]", statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::MNT_ID)?.stx_mnt_id, state.ino())
    })
}

/// What `criu dump --external` calls a descriptor. A pipe needs no mention.
pub fn external_name(name: &str) -> Option<String> {
    (!name.starts_with("pipe:")).then(|| name.replace("socket:", "unix"))
}
