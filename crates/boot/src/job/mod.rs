//! A rank's view of its job.

mod exchange;
mod join;
mod trouble;

use std::collections::HashMap;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use ferry_system::locked;
use ferry_system::topology::{Cpus, Hardware, Locality, affinity, parse_list};
use rustix::process::{PTracer, Pid, set_ptracer};

use crate::foreign::Foreign;
use crate::inspection::{RankReport, Relent};
use crate::launcher::Launcher;
use crate::notices::{Notice, ProcessName};
use crate::protocol::{Identity, RankRequest};
use crate::{Result, wire};

pub struct Job {
    me: Identity,
    host_name: String,
    /// The ranks on this host, in rising order.
    neighbours: Vec<u32>,
    hardware: Hardware,
    locality: OnceLock<Locality>,
    memory: Option<OwnedFd>,
    started_by: StartedBy,
    /// A launcher that this process starts in order to spawn, if Ferry's did not start it.
    own_launcher: OnceLock<Launcher>,
}

/// Whatever started this process.
enum StartedBy {
    Ferry(Launcher),
    Foreign(Arc<Foreign>),
    /// Nothing did, so the process keeps what it publishes.
    Nobody(Mutex<HashMap<String, Vec<u8>>>),
}

impl Job {
    pub fn rank(&self) -> u32 {
        self.me.rank
    }

    pub fn size(&self) -> u32 {
        self.me.job.layout.size()
    }

    /// Which of the job's programs this rank runs.
    pub fn app_number(&self) -> u32 {
        match &self.started_by {
            StartedBy::Foreign(foreign) => foreign.app_number(&self.me),
            _ => self.me.app_number,
        }
    }

    pub fn universe_size(&self) -> u32 {
        self.me.job.universe_size
    }

    /// Tells this job from every other.
    pub fn id(&self) -> u64 {
        self.me.job.id
    }

    /// Known only to this job, the jobs that it spawns and the job that spawned it.
    pub fn secret(&self) -> [u8; 32] {
        self.me.job.secret
    }

    /// What the job that spawned this one passed to [`spawn`](Self::spawn).
    pub fn parent(&self) -> Option<&[u8]> {
        self.me.job.parent.as_deref()
    }

    pub fn host_name(&self) -> &str {
        &self.host_name
    }

    /// How this rank begins a report.
    pub fn speaker(&self) -> String {
        format!("ferry: rank {} on {}", self.rank(), self.host_name())
    }

    /// A number below [`host_count`](Self::host_count).
    pub fn host_of(&self, rank: u32) -> u32 {
        self.me.job.layout.host_of(rank)
    }

    pub fn host_count(&self) -> u32 {
        self.me.job.layout.host_count()
    }

    /// The number of ranks on this host.
    pub fn local_size(&self) -> u32 {
        self.neighbours.len() as u32
    }

    /// A rank's place among those on this host, if it is here.
    pub fn local_index(&self, rank: u32) -> Option<u32> {
        self.neighbours.binary_search(&rank).ok().map(|index| index as u32)
    }

    pub fn local_rank(&self, index: u32) -> u32 {
        self.neighbours[index as usize]
    }

    /// Whether this host's ranks outnumber the CPUs that the job may use.
    pub fn is_oversubscribed(&self) -> bool {
        self.me.oversubscribed
    }

    /// How many CPUs this host's ranks have between them. Where they are not bound, each rank counts its own.
    pub fn processors(&self) -> usize {
        let bound = Cpus::from_iter(self.me.bindings.lines().filter_map(parse_list).flatten());
        if bound.is_empty() { affinity(None).map_or(1, |own| own.len()) } else { bound.len() }
    }

    /// Whether this rank has CPUs for more than one thread.
    pub fn has_spare_cpus(&self) -> bool {
        let own = self.hardware.affinity().map_or(1, |cpus| cpus.len());
        let bindings = Vec::from_iter(self.me.bindings.lines());
        let index = self.local_index(self.rank()).unwrap_or(0) as usize;
        let sharers =
            bindings.get(index).map_or(self.neighbours.len(), |own| bindings.iter().filter(|&it| it == own).count());
        own >= 2 * sharers
    }

    /// This host's topology, real or synthetic.
    pub fn hardware(&self) -> &Hardware {
        &self.hardware
    }

    /// The domains that this rank is confined to. The first call reads them, and the answer then stays.
    pub fn locality(&self) -> Locality {
        let hardware = &self.hardware;
        *self.locality.get_or_init(|| hardware.affinity().map_or(Locality::ANYWHERE, |cpus| hardware.locality(&cpus)))
    }

    /// The locality that each of this host's ranks started with. It takes no message, and all of them get the same.
    pub fn initial_localities(&self) -> Vec<Locality> {
        let mut lists = self.me.bindings.lines().map(parse_list);
        let locality = |cpus: Vec<usize>| self.hardware.locality(&cpus.into_iter().collect());
        self.neighbours.iter().map(|_| lists.next().flatten().map_or(Locality::ANYWHERE, locality)).collect()
    }

    /// The same memory, empty at first, for all of the job's ranks on this host. It also lets them copy to and from
    /// this process where Yama would forbid it.
    pub fn shared_memory(&self) -> Result<OwnedFd> {
        if let Some(ancestor) = self.me.ancestor.and_then(Pid::from_raw) {
            // This fails where there is no Yama, and then nothing needs allowing.
            let _ = set_ptracer(PTracer::ProcessID(ancestor));
        }
        Ok(self.memory.as_ref().map_or_else(wire::new_shared_memory, OwnedFd::try_clone)?)
    }

    /// Whether Ferry's `mpirun` started this process. No other launcher takes reports.
    pub fn has_our_launcher(&self) -> bool {
        matches!(self.started_by, StartedBy::Ferry(_))
    }

    pub fn report(&self, report: RankReport) {
        self.notify(&RankRequest::RankReport(report));
    }

    /// Tells the user of something that many ranks may find. It is said once, or under another launcher once for each host.
    pub fn warn(&self, text: String) {
        if !self.notify(&RankRequest::Warning(text.clone())) && self.local_index(self.rank()) == Some(0) {
            eprintln!("{}: {text}", self.speaker());
        }
    }

    /// The number of the launcher's latest request to confirm a wait, if one has come since the last call.
    pub fn recheck(&self) -> Option<u64> {
        self.present_launcher()?.recheck()
    }

    /// The launcher's latest request to relent, if one has come since the last call.
    pub fn take_relent(&self) -> Option<Relent> {
        let launcher = self.present_launcher()?;
        launcher.poll();
        locked(&launcher.relent).take()
    }

    /// The notice with this number, if it has come.
    pub fn notice(&self, index: usize) -> Option<Notice> {
        self.present_launcher()?.notices.get(index)
    }

    /// Waits until there may be a new notice. Returns false if there never will be, or once `stop` is readable.
    pub fn await_notices(&self, stop: BorrowedFd) -> bool {
        self.present_launcher().is_some_and(|launcher| launcher.await_notices(stop))
    }

    /// Says whether the job is to go on if this rank dies.
    pub fn set_dispensable(&self, is_dispensable: bool) {
        self.notify(&RankRequest::Dispensable(is_dispensable));
    }

    /// Has every member sent a notice that the context is revoked.
    pub fn revoke(&self, context: u64, members: Vec<ProcessName>) -> Result<()> {
        self.launcher()?.have_done(&RankRequest::Revoke { context, members })
    }

    /// Whether the launcher sees a rank of this job end within this time. It then decides what becomes of the job.
    pub fn sees_end_of(&self, rank: u32, timeout: Duration) -> bool {
        let (deadline, question) = (Instant::now() + timeout, RankRequest::HasEnded { rank });
        while Instant::now() < deadline {
            if matches!(&self.started_by, StartedBy::Ferry(ours) if ours.have_done(&question).is_ok()) {
                return true;
            }
            thread::sleep(timeout / 50);
        }
        false
    }

    /// Whether `MPI_Finalize` need wait no longer, since the ranks that have not come to it have ended. The news comes
    /// only when [`recheck`](Self::recheck) is called.
    pub fn is_excused(&self) -> bool {
        self.present_launcher().is_some_and(|launcher| launcher.is_excused.load(Ordering::Relaxed))
    }

    /// Tells the launcher that this rank may now exit, or takes that back for a new session.
    pub fn set_finalized(&self, finalized: bool) {
        if let StartedBy::Foreign(foreign) = &self.started_by {
            foreign.finalized.store(finalized, Ordering::Relaxed);
        }
        if let Some(launcher) = self.present_launcher() {
            // A launcher that cannot be told is gone, and this process is about to follow it.
            let _ = launcher.tell(if finalized { &RankRequest::Finalized } else { &RankRequest::Resumed });
        }
    }

    /// Returns whether Ferry's `mpirun` was told. One that cannot be is gone, and this process is about to follow it.
    fn notify(&self, request: &RankRequest) -> bool {
        matches!(&self.started_by, StartedBy::Ferry(launcher) if launcher.tell(request).is_ok())
    }

    /// Ferry's launcher, started now if need be.
    fn launcher(&self) -> Result<&Launcher> {
        if let Some(launcher) = self.present_launcher() {
            return Ok(launcher);
        }
        let own_launcher = Launcher::start_own(self.secret())?;
        if let Err(spare) = self.own_launcher.set(own_launcher) {
            spare.tell(&RankRequest::Finalized)?;
        }
        Ok(self.own_launcher.wait())
    }

    fn present_launcher(&self) -> Option<&Launcher> {
        match &self.started_by {
            StartedBy::Ferry(launcher) => Some(launcher),
            _ => self.own_launcher.get(),
        }
    }
}
