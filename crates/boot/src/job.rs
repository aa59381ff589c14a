//! A rank's view of its job.

use std::collections::HashMap;
use std::io::Write;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};
use std::{env, process, ptr, thread};

use ferry_params::{Answer, DebuggerWait, Params};
use ferry_system::locked;
use ferry_system::topology::{Hardware, Locality, parse_list};
use rustix::process::{PTracer, Pid, set_ptracer};

use crate::crash::{self, Reader};
use crate::foreign::Foreign;
use crate::inspection::{RankReport, Relent};
use crate::launcher::{Launcher, split_address};
use crate::notices::{Notice, ProcessName};
use crate::protocol::{ADDRESS_VARIABLE, CLAIM_VARIABLE, Description, Identity, RankRequest, Reply, abort_status};
use crate::python::{self, PythonThread};
use crate::{App, Error, RankMap, Result, Spawned, debugger, stdio, tripwires, wire};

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
    /// Finds this process's job. A process that no launcher started, or that a rank started, is a job of one rank.
    pub fn join(params: &Params) -> Result<Self> {
        let hardware = Hardware::new(&params.synthetic_topology, &params.synthetic_cpus).map_err(Error::Refused)?;
        let process = process::id().to_string();
        let claimant = env::var(CLAIM_VARIABLE).ok();
        if claimant.as_ref() == Some(&process) {
            return Err(Error::SecondCopy);
        }
        // Our launcher hides other launchers from its ranks, so one that shows was started below a rank.
        let is_nested = env::var_os(ADDRESS_VARIABLE).is_some() && Foreign::is_offered();
        let may_join = (claimant.is_none() || is_nested) && !params.singleton;
        let launched = if may_join { Self::launched(params, &hardware, is_nested)? } else { None };
        let mut job = Self { hardware, ..launched.map_or_else(Self::alone, Ok)? };
        if params.oversubscribed != Answer::Auto {
            job.me.oversubscribed = params.oversubscribed == Answer::Yes;
        }
        // SAFETY: this races only with C code that reads the environment while MPI starts, which no MPI allows.
        unsafe {
            env::set_var(CLAIM_VARIABLE, process);
            // This process's children are jobs of their own, with any MPI.
            tripwires::present().chain(is_nested.then_some(ADDRESS_VARIABLE)).for_each(|name| env::remove_var(name));
        }
        Ok(job)
    }

    /// Readies the process to say where it is if it crashes or hangs, and holds it for a debugger if asked to.
    pub fn prepare_for_trouble(&self, params: &Params) {
        python::find_interpreter();
        if self.size() > 1 || self.parent().is_some() {
            python::watch_for_uncaught_exception();
        }
        if let Some(thread) = PythonThread::current() {
            self.report(RankReport::Python(rustix::thread::gettid().as_raw_pid(), thread));
        }
        let address = env::var(ADDRESS_VARIABLE).ok().filter(|_| self.has_our_launcher());
        let reader = match address.as_deref().and_then(split_address) {
            Some((name, slot)) => Some(Reader::Node { socket_name: name.into(), slot }),
            None => Reader::command(self.speaker()),
        };
        if let Some(reader) = reader.filter(|_| params.backtrace) {
            crash::catch(reader, params.wait_for_debugger == DebuggerWait::Error);
        }
        if params.wait_for_debugger == DebuggerWait::Start && self.parent().is_none() {
            self.hold_for_debugger();
        }
    }

    /// Under Ferry's launcher, all ranks go on once a debugger has let any of them.
    fn hold_for_debugger(&self) {
        let StartedBy::Ferry(launcher) = &self.started_by else {
            eprintln!("{} waits for a debugger: gdb -p {}", self.speaker(), process::id());
            return debugger::await_debugger();
        };
        while launcher.poll().is_some() && !launcher.may_proceed.load(Ordering::Relaxed) {
            if debugger::is_attached() {
                self.notify(&RankRequest::DebuggerAttached);
            }
            thread::sleep(debugger::POLL_INTERVAL);
        }
    }

    /// One rank of a job that exists only in this process's memory.
    pub fn simulated(rank: u32, size: u32, ranks_per_host: u32) -> Self {
        let layout = RankMap::uniform(size, ranks_per_host);
        let host_name = format!("host{}", layout.host_of(rank));
        let job = Description { id: 1, secret: [0; 32], layout, universe_size: size, parent: None };
        let me = Identity { job, rank, app_number: 0, oversubscribed: false, bindings: String::new(), ancestor: None };
        Self::new(me, host_name, None, StartedBy::Nobody(Mutex::default()))
    }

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

    /// Makes a value known to the job. If the job has several ranks, all publish the same keys in the same order,
    /// because other launchers exchange values only collectively.
    pub fn publish(&self, key: &str, value: &[u8]) -> Result<()> {
        match &self.started_by {
            StartedBy::Ferry(launcher) => launcher.tell(&RankRequest::Publish { key: key.into(), value: value.into() }),
            StartedBy::Foreign(foreign) => foreign.server.put(key, value).and_then(|()| foreign.server.fence()),
            StartedBy::Nobody(values) => {
                locked(values).insert(key.into(), value.into());
                Ok(())
            }
        }
    }

    /// Waits until the rank has published a value under this key.
    pub fn lookup(&self, rank: u32, key: &str) -> Result<Vec<u8>> {
        match &self.started_by {
            StartedBy::Ferry(launcher) => launcher.fetch(&RankRequest::Lookup { rank, key: key.into() }),
            StartedBy::Foreign(foreign) => foreign.server.get(rank, key),
            StartedBy::Nobody(values) => {
                let value = locked(values).get(key).cloned();
                value.ok_or_else(|| Error::Refused(format!("rank {rank} has published no {key:?}")))
            }
        }
    }

    /// Starts a new job, whose ranks find `parent` in [`parent`](Self::parent). One rank calls this.
    pub fn spawn(&self, apps: &[App], parent: &[u8]) -> Result<Spawned> {
        let here = env::current_dir()?;
        let mut apps = apps.to_vec();
        for app in &mut apps {
            app.directory = Some(app.directory.as_ref().map_or_else(|| here.clone(), |directory| here.join(directory)));
        }
        match self.launcher()?.ask(&RankRequest::Spawn { apps, parent: parent.into() })? {
            Reply::Spawned(spawned) => Ok(spawned),
            other => Err(other.into()),
        }
    }

    /// Makes a port known to this job and its relatives. Refused if the service already has one.
    pub fn publish_name(&self, service: &str, port: &str) -> Result<()> {
        match &self.started_by {
            StartedBy::Foreign(foreign) => foreign.server.publish_name(service, port),
            _ => self.launcher()?.have_done(&RankRequest::PublishName { service: service.into(), port: port.into() }),
        }
    }

    /// Refused at once if the service is not published.
    pub fn lookup_name(&self, service: &str) -> Result<String> {
        match &self.started_by {
            StartedBy::Foreign(foreign) => foreign.server.lookup_name(service),
            _ => {
                let port = self.launcher()?.fetch(&RankRequest::LookupName { service: service.into() })?;
                Ok(String::from_utf8_lossy(&port).into())
            }
        }
    }

    /// Refused if the service is not published.
    pub fn unpublish_name(&self, service: &str) -> Result<()> {
        match &self.started_by {
            StartedBy::Foreign(foreign) => foreign.server.unpublish_name(service),
            _ => self.launcher()?.have_done(&RankRequest::UnpublishName { service: service.into() }),
        }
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

    /// Ends the whole job. The message is printed as it is; if several ranks abort, only the first one's is.
    pub fn abort(&self, code: i32, message: &str) -> ! {
        // SAFETY: a null stream means all of them.
        unsafe { libc::fflush(ptr::null_mut()) };
        if let Some(own_launcher) = self.own_launcher.get() {
            // That launcher ends what this process spawned. It gets no message, which could appear after the prompt.
            let _ = own_launcher.tell(&RankRequest::Abort { code, message: String::new() });
        }
        if !self.notify(&RankRequest::Abort { code, message: message.into() }) {
            let _ = std::io::stderr().write_all(format!("{}\n", message.trim_end()).as_bytes());
        }
        if let StartedBy::Foreign(foreign) = &self.started_by {
            foreign.server.abort(abort_status(code));
        }
        // SAFETY: always safe. The program's exit handlers are skipped because they may call MPI.
        unsafe { libc::_exit(abort_status(code).into()) }
    }

    /// Returns whether Ferry's `mpirun` was told. One that cannot be is gone, and this process is about to follow it.
    fn notify(&self, request: &RankRequest) -> bool {
        matches!(&self.started_by, StartedBy::Ferry(launcher) if launcher.tell(request).is_ok())
    }

    fn launched(params: &Params, hardware: &Hardware, is_nested: bool) -> Result<Option<Self>> {
        let (started_by, me, memory) = if let Some(address) = env::var(ADDRESS_VARIABLE).ok().filter(|_| !is_nested) {
            let Some((ours, me, memory)) = Launcher::join(&address)? else { return Ok(None) };
            (StartedBy::Ferry(ours), me, memory)
        } else if let Some((theirs, me, memory)) = Foreign::join(params, hardware)? {
            (StartedBy::Foreign(theirs), me, memory)
        } else {
            return Launcher::ensure_none_waits().map(|()| None);
        };
        stdio::buffer_output(params.stream_buffering);
        Ok(Some(Self::new(me, host_name(), Some(memory), started_by)))
    }

    fn alone() -> Result<Self> {
        let job = Description::new(RankMap::uniform(1, 1))?;
        let me =
            Identity { job, rank: 0, app_number: 0, oversubscribed: false, bindings: String::new(), ancestor: None };
        Ok(Self::new(me, host_name(), Some(wire::new_shared_memory()?), StartedBy::Nobody(Mutex::default())))
    }

    fn new(me: Identity, host_name: String, memory: Option<OwnedFd>, started_by: StartedBy) -> Self {
        let neighbours = me.job.layout.ranks_on(me.job.layout.host_of(me.rank));
        let (hardware, locality, own_launcher) = Default::default();
        Self { me, host_name, neighbours, hardware, locality, memory, started_by, own_launcher }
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

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parameters_say_what_the_host_is_like() {
        let (synthetic_topology, synthetic_cpus) = ("package:2 l3:2 core:2".into(), "5-6".into());
        let (singleton, oversubscribed) = (true, Answer::Yes);
        let params = Params { synthetic_topology, synthetic_cpus, singleton, oversubscribed, ..Params::default() };
        let job = Job::join(&params).unwrap();
        assert!(job.is_oversubscribed());
        assert_eq!(job.locality(), Locality { package: 4, numa: 0, l3: u32::MAX });
    }
}
