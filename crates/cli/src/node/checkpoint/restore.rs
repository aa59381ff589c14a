//! Bringing ranks back from their images.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, PipeWriter};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use ferry_boot::wire;
use ferry_system::MemoryFile;
use ferry_system::topology::{Claims, Cpus, Hardware, affinity, to_mask};
use rustix::process::Pid;

use super::checkpointer::Checkpointer;
use super::open_files::ExternalFd;
use super::save::{MEMORY, carried_name};
use super::{HostImage, RankImage, memory};
use crate::checkpoint::Checksum;
use crate::node::local_process::{Client, LocalProcess};
use crate::node::ranks::{LocalJob, pipe, terminal};
use crate::node::{Ranks, Stream};
use crate::process::{Lifeline, ProcessGroup};

/// A rank on its way from the checkpoint thread to the node.
pub struct Restored {
    number: u32,
    slot: LocalProcess,
    job: LocalJob,
    stdin_pipe: Option<PipeWriter>,
}

/// Files by CRIU's names for those that they replace.
type InheritedFds = Vec<(OsString, OwnedFd)>;

impl Restored {
    pub fn install(self, ranks: &mut Ranks) {
        ranks.counter = ranks.counter.max(self.number);
        ranks.jobs.insert(self.slot.id.job, self.job);
        ranks.slots.insert(self.number, self.slot);
        if let Some(stdin_pipe) = self.stdin_pipe {
            ranks.stdin = Some((stdin_pipe, Vec::new()));
        }
    }
}

impl Checkpointer {
    pub fn verify(&self, image: &HostImage) -> Result<()> {
        image.stored.iter().try_for_each(|(path, sum)| sum.verify(&self.setup.images.join(path)))?;
        for (path, &sum) in image.mapped.iter().filter(|&(path, &sum)| carried_name(path, sum).is_none()) {
            let (found, path) = (Checksum::of(path), path.display());
            let remedy = "put back the very file that the job was running with";
            let found = found.ok().with_context(|| format!("{path} is gone since the checkpoint; {remedy}"))?;
            ensure!(found == sum, "{path} has changed since the checkpoint; {remedy}");
        }
        image.written.iter().try_for_each(|file| file.check(&self.setup.images, self.setup.is_forced))
    }

    pub fn rewind(&mut self) -> Result<()> {
        for file in &self.image()?.written {
            file.rewind(&self.setup.images)?.into_iter().for_each(|remark| self.remark(remark));
        }
        Ok(())
    }

    pub fn restore(&mut self) -> Result<()> {
        let image = self.image()?;
        let folder = self.setup.images.join(image.folder());
        let mut inherited = replaced_libraries(image, &folder)?;
        inherited.push((memory::NAME.into(), memory::load(&folder.join(MEMORY))?.into()));
        let (common, claims) = (inherited.len(), reclaim_cpus(image)?);
        for rank in &image.ranks {
            let restored = self.restore_rank(image, rank, claims.clone(), &mut inherited);
            let restored = restored.with_context(|| format!("cannot restore rank {}", rank.id.rank))?;
            let _ = self.restored_ranks.send(restored);
            inherited.truncate(common);
        }
        self.stop()
    }

    /// With claims on its CPUs, the rank is bound as before.
    fn restore_rank(
        &self,
        host: &HostImage,
        rank: &RankImage,
        claims: Option<Arc<Claims>>,
        given: &mut InheritedFds,
    ) -> Result<Restored> {
        let leader = Pid::from_raw(rank.leader).context("a rank has an id")?;
        let is_terminal = |(name, &fd): (&String, _)| fd == ExternalFd::Output(Stream::Out) && name.starts_with("tty");
        let (out, stdout) = if rank.external_fds.iter().any(is_terminal) { terminal()? } else { pipe()? };
        let ((err, stderr), (stdin, stdin_pipe)) = (pipe()?, io::pipe()?);
        let ((socket, launcher), (lifeline, lifeline_end)) = (UnixStream::pair()?, Lifeline::to(leader)?);
        wire::send_bytes(&socket, &rank.unread_replies)?;
        rustix::io::ioctl_fionbio(&stdin_pipe, true)?;
        for (name, external) in &rank.external_fds {
            let end = match external {
                ExternalFd::Input => stdin.try_clone()?.into(),
                ExternalFd::Output(Stream::Out) => stdout.try_clone()?,
                ExternalFd::Output(Stream::Err) => stderr.try_clone()?,
                ExternalFd::Launcher => launcher.try_clone()?.into(),
                ExternalFd::Lifeline => lifeline_end.try_clone()?.into(),
                ExternalFd::Nothing => File::open("/dev/null")?.into(),
            };
            given.push((name.into(), end));
        }
        let cpus = claims.is_some().then(|| to_mask(&rank.cpus));
        let folder = self.setup.images.join(host.folder()).join(rank.folder());
        self.with_criu(|| {}, |criu| criu.restore(&folder, given, cpus))?;

        let mut slot = LocalProcess::new(rank.id, rank.app, ProcessGroup::adopt(leader, lifeline), [out, err]);
        slot.runs = rank.runs;
        let (pid, received) = (Pid::from_raw(rank.client), rank.partial_request.clone());
        slot.client = Some(Client { socket, pid, lifeline: None, received, passed: None });
        let stdin_pipe = rank.external_fds.values().any(|&fd| fd == ExternalFd::Input).then_some(stdin_pipe);
        Ok(Restored { number: rank.slot, slot, job: host.job(claims.unwrap_or_default()), stdin_pipe })
    }

    fn image(&self) -> Result<&HostImage> {
        self.setup.image.as_ref().context("there is nothing to restart from")
    }
}

/// Claims the CPUs that the ranks had. Gives `None` if this host lacks some, or a job that needs only a part of it finds
/// that part taken.
fn reclaim_cpus(image: &HostImage) -> Result<Option<Arc<Claims>>> {
    let (allowed, claims) = (affinity(None)?, Claims::on(&Hardware::default()));
    let used: Cpus = image.ranks.iter().flat_map(|rank| &rank.cpus).copied().collect();
    Ok((used == allowed || (used.is_subset(&allowed) && claims.claim(&used))).then(|| claims.into()))
}

/// The checkpoint's copies of the libraries that an upgrade has replaced. They are put in memory, since the next
/// checkpoint removes this one.
fn replaced_libraries(image: &HostImage, folder: &Path) -> Result<InheritedFds> {
    let mut inherited = Vec::new();
    for (path, &sum) in &image.mapped {
        if let Some(name) = carried_name(path, sum).filter(|_| Checksum::of(path).ok() != Some(sum)) {
            let mut copy = File::from(MemoryFile::new(&name)?.0);
            io::copy(&mut File::open(folder.join(name))?, &mut copy)?;
            inherited.push((path.strip_prefix("/")?.into(), copy.into()));
        }
    }
    Ok(inherited)
}
