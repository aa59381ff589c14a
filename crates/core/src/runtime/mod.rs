//! A process's whole life: joining the job, supervising the engine, and leaving.

mod checkpoint;
mod finalize;
mod supervisor;

use std::os::fd::AsFd;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ferry_boot::Job;
use ferry_engine::{Engine, EngineSettings, Host, OnFailure};
use ferry_params::{DIAGNOSES, FastPath, Params};
use ferry_system::topology::Locality;
use ferry_system::{MemoryFile, Stop, Worker, valgrind};
use ferry_transport::shm::Segment;
use ferry_transport::{Network, Peer};

use crate::diagnosis::{Communicators, Inspection, LONG_WAIT, Watchdog};
use crate::group::Group;
use crate::network::{NetworkKind, Networks};
use crate::tools::check::memory::has_memory_checker;
use crate::tools::{Frontend, Interest};
use crate::{Comm, Context, Process, Result, dynamic, ensure, error, network};

/// One rank's instance of MPI. It is a value, so that the simulator can run thousands.
pub struct Runtime {
    process: Arc<Process>,
    world: Arc<Comm>,
    alone: Arc<Comm>,
    watchdog: Arc<Watchdog>,
    network: Option<NetworkKind>,
    /// The threads that run from the start until the last finalize.
    services: Mutex<Vec<Worker>>,
}

/// What a language binding tells the core about itself.
#[derive(Clone, Copy)]
pub struct Face {
    pub frontend: &'static dyn Frontend,
    pub communicators: Communicators,
}

impl Runtime {
    /// Joins the job. Call [`Self::meet_parent`] next.
    ///
    /// # Safety
    /// The caller keeps MPI's rules for threads, on which the locks rely. Unless the process `is_threaded`, or its engine
    /// has been told to allow threads, one thread at a time calls into it and the objects made from it. No two threads use
    /// one request, or make collective calls on one communicator, at the same time.
    pub unsafe fn start(mut params: Params, is_threaded: bool, face: Face) -> Result<Arc<Self>> {
        FastPath::switch_off(&params.fast_paths_off).map_err(|cause| error!(Other, "{cause}"))?;
        // Valgrind would not see another process's writes, and no checker knows the bounds of a block in shared memory.
        params.single_copy &= !valgrind::is_running();
        params.shared_alloc_mem &= !has_memory_checker();
        let job = Arc::new(Job::join(&params).map_err(|cause| error!(Other, "{cause}"))?);
        job.prepare_for_trouble(&params);
        let can_hear_of_deaths = !params.mpi_ft_enable || job.has_our_launcher() || job.size() == 1;
        ensure!(can_hear_of_deaths, Other, "mpi_ft_enable is set, but only Ferry's mpirun reports the death of a rank");
        let (host, networks) = (join_host(&job, &params, is_threaded)?, network::open(&job, &params, is_threaded)?);
        let transports = describe_transports(&job, &params, networks.as_ref());
        if params.report_transports {
            eprintln!("{} uses {}", job.speaker(), if transports.is_empty() { "no transport" } else { &transports });
        }
        let (network, lanes) = networks.map(|it| (it.kind, it.lanes)).unzip();
        let settings = EngineSettings { is_threaded, ..engine_settings(&job, &params) };
        // SAFETY: the caller's promise.
        let runtime =
            Self::new(unsafe { Engine::new(settings, host, lanes.unwrap_or_default()) }, network, job, params, face);
        runtime.process.tools().profiler.as_ref().map(|profiler| profiler.transports.set(transports));
        runtime.start_services().map(|()| runtime)
    }

    /// A rank that reaches every other through `network`, and never starts a thread.
    ///
    /// # Safety
    /// As for [`Self::start`], with no threads.
    pub(crate) unsafe fn over(network: Box<dyn Network>, job: Job, params: Params, face: Face) -> Arc<Self> {
        let settings = EngineSettings { has_progress_thread: false, ..engine_settings(&job, &params) };
        // SAFETY: the caller's promise.
        Self::new(unsafe { Engine::new(settings, Host::default(), vec![network]) }, None, job.into(), params, face)
    }

    pub fn process(&self) -> &Arc<Process> {
        &self.process
    }

    pub fn world(&self) -> &Arc<Comm> {
        &self.world
    }

    /// `MPI_COMM_SELF`.
    pub fn alone(&self) -> &Arc<Comm> {
        &self.alone
    }

    /// Collective over the job. Meets the group that spawned it, if one did.
    pub fn meet_parent(&self) -> Result<Option<Arc<Comm>>> {
        dynamic::meet_parent(&self.world)
    }

    pub fn inspect(&self) -> Inspection<'_> {
        self.watchdog.inspect()
    }

    fn new(engine: Engine, network: Option<NetworkKind>, job: Arc<Job>, params: Params, face: Face) -> Arc<Self> {
        let process = Arc::new(Process::new(engine, job.clone(), params, face.frontend));
        let predefined = |number, name, group| {
            let comm = Comm::new(&process, Context(job.id()).derive(number), group, None);
            comm.set_name(name);
            Arc::new(comm)
        };
        let runtime = Arc::new(Self {
            world: predefined(0, "MPI_COMM_WORLD", Group::range(0, job.size() as usize)),
            alone: predefined(1, "MPI_COMM_SELF", Group::range(job.rank(), 1)),
            watchdog: Arc::new(Watchdog::new(process.clone(), face.communicators)),
            network,
            services: Mutex::default(),
            process: process.clone(),
        });
        let supervisor = Arc::downgrade(&runtime);
        process.engine().set_supervisor(supervisor);
        if process.is_resilient() || process.is_checking() {
            process.engine().enter_checked_mode();
        } else if has_memory_checker() {
            process.tools().subscribe(Interest::Operations);
        }
        process.tools().checker.has_rdma.store(network.is_some_and(|kind| kind != NetworkKind::Tcp), Relaxed);
        runtime
    }

    fn start_services(&self) -> Result<()> {
        let (process, job) = (&self.process, self.process.job());
        if !job.has_our_launcher() {
            return Ok(());
        }
        if process.tools().profiler.is_some() {
            self.start_service("ferry-profile", |process, stop| process.tools().report_profile(stop))?;
        }
        if process.is_resilient() {
            self.start_service("ferry-notices", |process, stop| {
                while process.job().await_notices(stop.as_fd()) {
                    process.engine().host().wake(process.me());
                }
            })?;
            // A spawned job survives this rank only once it has met its parent.
            if job.parent().is_none() {
                job.set_dispensable(true);
            }
        }
        // Without this listener the job runs all the same, and the launcher refuses its checkpoints.
        if let Some(kind) = self.network
            && let Ok(listener) = checkpoint::listen(job)
        {
            self.start_service("ferry-ckpt", move |process, stop| checkpoint::serve(process, kind, &listener, stop))?;
        }
        Ok(())
    }

    /// Runs `work` on a thread of its own until the last finalize.
    fn start_service(&self, name: &str, work: impl FnOnce(&Process, &Stop) + Send + 'static) -> Result<()> {
        let process = self.process.clone();
        let worker = Worker::start(name, move |stop| work(&process, stop));
        self.services
            .lock()
            .unwrap()
            .push(worker.map_err(|cause| error!(Other, "cannot start the thread {name}: {cause}"))?);
        Ok(())
    }
}

fn engine_settings<'a>(job: &Job, params: &'a Params) -> EngineSettings<'a> {
    let local_index = job.local_index(job.rank()).filter(|_| job.is_oversubscribed());
    let is_profiled = !params.profile.is_empty() || !params.trace.is_empty();
    EngineSettings {
        params,
        me: Peer(job.rank()),
        is_threaded: false,
        has_progress_thread: true,
        oversubscribed: local_index.map(|index| (index as usize, job.local_size() as usize)),
        on_failure: match params.mpi_ft_enable {
            true if job.has_our_launcher() => {
                // The launcher takes up to `host_timeout` to give up a host.
                OnFailure::AwaitNotice(2 * Duration::from_secs(params.host_timeout.into()))
            }
            true => OnFailure::Continue,
            false => OnFailure::Abort,
        },
        watch_after: match () {
            // A profile shows all the time spent waiting.
            _ if is_profiled => Duration::ZERO,
            _ if DIAGNOSES => LONG_WAIT,
            _ => Duration::MAX,
        },
    }
}

fn describe_transports(job: &Job, params: &Params, networks: Option<&Networks>) -> String {
    let on_host = (params.btl.shm && job.local_size() > 1).then(|| "shared memory".into());
    let network = networks.map(|Networks { lanes, .. }| match lanes.len() {
        1 => lanes[0].describe(),
        count => format!("{} ({count} lanes)", lanes[0].describe()),
    });
    Vec::from_iter(on_host.into_iter().chain(network)).join(", and ")
}

fn join_host(job: &Job, params: &Params, is_threaded: bool) -> Result<Host> {
    if job.local_size() == 1 {
        return Ok(Host::default());
    }
    let file = MemoryFile(job.shared_memory().map_err(|cause| error!(Other, "{cause}"))?);
    let peers = (0..job.local_size()).map(|index| Peer(job.local_rank(index))).collect();
    // Reading it takes time, and only collectives among more than two ranks with cores of their own use it.
    let locality = if job.local_size() > 2 && !job.is_oversubscribed() { job.locality() } else { Locality::ANYWHERE };
    let segment = Segment::open(file, Peer(job.rank()), peers, is_threaded, locality)
        .map_err(|cause| error!(Other, "cannot set up the memory shared by this host's ranks: {cause}"))?;
    Ok(Host::new(segment, params.btl.shm, job.is_oversubscribed().then(|| job.processors())))
}
