//! Bringing ranks back from their images.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, PipeWriter};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use ferry_boot::wire;
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity};

use super::save::{MEMORY, carried_name};
use super::survey::Tie;
use super::worker::Worker;
use super::{HostImage, RankImage, memory};
use crate::checkpoint::{Sum, WrittenFile};
use crate::node::process::{Group, Lifeline};
use crate::node::ranks::{Job, pipe, terminal};
use crate::node::seat::{Seat, Tenant};
use crate::node::{Ranks, Stream};

/// A rank on its way from the worker to the node.
pub struct Restored {
    number: u32,
    seat: Seat,
    job: Job,
    inlet: Option<PipeWriter>,
}

/// Files by CRIU's names for those that they replace.
type StandIns = Vec<(OsString, OwnedFd)>;

impl Restored {
    pub fn take_seat(self, ranks: &mut Ranks) {
        ranks.next_number = ranks.next_number.max(self.number);
        ranks.jobs.insert(self.seat.id.job, self.job);
        ranks.seats.insert(self.number, self.seat);
        if let Some(inlet) = self.inlet {
            ranks.inlet = Some((inlet, Vec::new()));
        }
    }
}

impl Worker {
    pub fn verify(&self, image: &HostImage) -> Result<()> {
        image.stored.iter().try_for_each(|(path, sum)| sum.verify(&self.site.images.join(path)))?;
        for (path, &sum) in image.mapped.iter().filter(|&(path, &sum)| carried_name(path, sum).is_none()) {
            let (found, path) = (Sum::of(path), path.display());
            let remedy = "put back the very file that the job was running with";
            let found = found.ok().with_context(|| format!("{path} is gone since the checkpoint; {remedy}"))?;
            ensure!(found == sum, "{path} has changed since the checkpoint; {remedy}");
        }
        image.written.iter().try_for_each(WrittenFile::check)
    }

    pub fn rewind(&mut self) -> Result<()> {
        for file in &self.image()?.written {
            file.rewind()?.into_iter().for_each(|remark| self.remark(remark));
        }
        Ok(())
    }

    pub fn restore(&mut self) -> Result<()> {
        let image = self.image()?;
        let folder = self.site.images.join(image.folder());
        let mut stand_ins = replaced_libraries(image, &folder)?;
        stand_ins.push((memory::NAME.into(), memory::load(&folder.join(MEMORY))?.into()));
        let common = stand_ins.len();
        for rank in &image.ranks {
            let restored = self.restore_rank(image, rank, &folder, &mut stand_ins);
            let _ = self.nursery.send(restored.with_context(|| format!("cannot restore rank {}", rank.id.rank))?);
            stand_ins.truncate(common);
        }
        self.stop()
    }

    fn restore_rank(
        &self,
        host: &HostImage,
        rank: &RankImage,
        folder: &Path,
        given: &mut StandIns,
    ) -> Result<Restored> {
        let leader = Pid::from_raw(rank.leader).context("a rank has an id")?;
        let is_terminal = |(name, &tie): (&String, _)| tie == Tie::Output(Stream::Out) && name.starts_with("tty");
        let (out, stdout) = if rank.ties.iter().any(is_terminal) { terminal()? } else { pipe()? };
        let ((err, stderr), (stdin, inlet)) = (pipe()?, io::pipe()?);
        let ((socket, launcher), (lifeline, tether)) = (UnixStream::pair()?, Lifeline::to(leader)?);
        wire::send_bytes(&socket, &rank.unheard)?;
        rustix::io::ioctl_fionbio(&inlet, true)?;
        for (name, tie) in &rank.ties {
            let end = match tie {
                Tie::Input => stdin.try_clone()?.into(),
                Tie::Output(Stream::Out) => stdout.try_clone()?,
                Tie::Output(Stream::Err) => stderr.try_clone()?,
                Tie::Launcher => launcher.try_clone()?.into(),
                Tie::Lifeline => tether.try_clone()?.into(),
                Tie::Nothing => File::open("/dev/null")?.into(),
            };
            given.push((name.into(), end));
        }
        self.with_criu(|| {}, |criu| criu.restore(&folder.join(rank.folder()), given, still_allowed(&rank.cpus)))?;

        let mut seat = Seat::new(rank.id, rank.app, Group::adopt(leader, lifeline), [out, err]);
        seat.runs = rank.runs;
        let (pid, received) = (Pid::from_raw(rank.tenant), rank.half_said.clone());
        seat.tenant = Some(Tenant { socket, pid, lifeline: None, received });
        let inlet = rank.ties.values().any(|&tie| tie == Tie::Input).then_some(inlet);
        Ok(Restored { number: rank.seat, seat, job: host.job(), inlet })
    }

    fn image(&self) -> Result<&HostImage> {
        self.site.image.as_ref().context("there is nothing to restart from")
    }
}

/// The checkpoint's copies of the libraries that an upgrade has replaced. They are put in memory, since the next
/// checkpoint removes this one.
fn replaced_libraries(image: &HostImage, folder: &Path) -> Result<StandIns> {
    let mut stand_ins = Vec::new();
    for (path, &sum) in &image.mapped {
        if let Some(name) = carried_name(path, sum).filter(|_| Sum::of(path).ok() != Some(sum)) {
            let mut copy = File::from(memfd_create(&name, MemfdFlags::CLOEXEC)?);
            io::copy(&mut File::open(folder.join(name))?, &mut copy)?;
            stand_ins.push((path.strip_prefix("/")?.into(), copy.into()));
        }
    }
    Ok(stand_ins)
}

/// A rank is bound as before, if this host allows all of those processors.
fn still_allowed(cpus: &[usize]) -> Option<CpuSet> {
    let (allowed, mut set) = (sched_getaffinity(None).ok()?, CpuSet::new());
    cpus.iter().for_each(|&cpu| set.set(cpu));
    cpus.iter().all(|&cpu| allowed.is_set(cpu)).then_some(set)
}
