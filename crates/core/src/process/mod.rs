//! One rank's instance of MPI: its engines, and the threads that drive them.

mod helper;
mod host;
mod lock;
mod messages;
mod sharing;
mod task;
mod wait;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::Duration;

use ferry_boot::Job;
use ferry_params::Params;
use ferry_transport::shm::LANES;
use ferry_transport::{Network, Peer};

use self::helper::Helper;
pub(crate) use self::helper::spawn_quietly;
use self::host::Host;
pub use self::host::SharedRegion;
pub(crate) use self::lock::Guard;
use self::lock::Lock;
use self::sharing::Sharing;
pub use self::task::Runner;
pub(crate) use self::task::Task;
use self::wait::NetworkWatcher;
use crate::comm::Repeats;
use crate::dynamic::{Guests, Ports};
use crate::engine::{Engine, Links};
use crate::p2p::SendBuffer;
use crate::resilience::Resilience;
use crate::tools::Tools;
use crate::{Comm, Result, network};

/// Below `MPI_THREAD_MULTIPLE`, only one thread at a time may call into a process and the objects made from it.
pub struct Process {
    first_lane: Lock<Engine>,
    /// Opened by the first communicator that uses each.
    other_lanes: [OnceLock<Box<Lock<Engine>>>; LANES - 1],
    threaded: AtomicBool,
    sharing: Sharing,
    network_watcher: NetworkWatcher,
    helper: Helper,
    host: Host,
    job: Arc<Job>,
    params: Params,
    send_buffer: SendBuffer,
    pub tools: Tools,
    pub(crate) guests: Guests,
    pub(crate) ports: Ports,
    pub(crate) repeats: Repeats,
    pub(crate) resilience: Resilience,
    /// The world and this rank alone. They refer back to the process, so `finalize` lets go of them.
    predefined: Mutex<Option<[Arc<Comm>; 2]>>,
    this: Weak<Self>,
}

impl Process {
    pub fn start(job: Job, params: Params, threaded: bool) -> Result<Arc<Self>> {
        let job = Arc::new(job);
        let host = Host::join(&job, &params, threaded)?;
        let network = network::open(&job, &params)?;
        let process = Self::assemble(job, params, threaded, host, network);
        process.start_profiling()?;
        process.start_resilience()?;
        if process.job.has_our_launcher() && network::is_needed(&process.job, &process.params) {
            let _ = process.await_checkpoints();
        }
        Ok(process)
    }

    /// A process that reaches every other through `network`, and never starts a thread.
    pub fn over(network: Box<dyn Network>, job: Job, params: Params) -> Arc<Self> {
        let process = Self::assemble(Arc::new(job), params, false, Host::default(), Some(network));
        process.helper.dismiss();
        process
    }

    pub fn job(&self) -> &Arc<Job> {
        &self.job
    }

    pub fn params(&self) -> &Params {
        &self.params
    }

    /// Whether mistakes that other MPIs tolerate are errors. See [`ensure_strict`](crate::ensure_strict).
    pub fn is_strict(&self) -> bool {
        self.params.check
    }

    pub fn send_buffer(&self) -> &SendBuffer {
        &self.send_buffer
    }

    pub fn me(&self) -> Peer {
        Peer(self.job.rank())
    }

    pub fn world(&self) -> Arc<Comm> {
        self.predefined(0)
    }

    /// `MPI_COMM_SELF`.
    pub fn alone(&self) -> Arc<Comm> {
        self.predefined(1)
    }

    /// Raises the level to `MPI_THREAD_MULTIPLE`.
    pub fn allow_threads(&self) {
        let _helper_stays_out = self.displace_helper();
        if !self.threaded.swap(true, Ordering::Relaxed) {
            self.first_lane.share(|| ());
        }
    }

    /// Collective over the job. Keeps a rank from exiting while another may still need it: to take a message for a freed
    /// receive, to answer a cancellation, or just to accept a connection.
    pub fn await_last_callers(&self) -> Result<()> {
        self.drain();
        self.await_checks();
        self.await_survivors()
    }

    /// Sees all that was sent on its way, and lets the process exit.
    pub fn finalize(&self) -> Result<()> {
        self.drain();
        self.release_predefined();
        while !self.engine(0).links.leave() {
            std::thread::sleep(Duration::from_micros(50));
            self.keep_up();
        }
        self.close_tools();
        self.job.finalized();
        Ok(())
    }

    fn drain(&self) {
        self.wait_until(0, || self.lanes().all(|lane| self.engine(lane).is_drained()).then_some(()));
    }

    pub(crate) fn release_predefined(&self) {
        self.predefined.lock().unwrap().take();
    }

    #[inline(always)]
    pub fn is_threaded(&self) -> bool {
        self.threaded.load(Ordering::Relaxed)
    }

    #[inline(always)]
    pub(crate) fn engine(&self, lane: usize) -> Guard<'_, Engine> {
        match lane.checked_sub(1) {
            None => &self.first_lane,
            Some(other) => self.other_lanes[other].get().map_or_else(|| self.open_lane(lane), |lock| &**lock),
        }
        .lock()
    }

    pub(crate) fn this(&self) -> Arc<Self> {
        self.this.upgrade().expect("a process lives in an Arc")
    }

    /// The lanes in use.
    pub(crate) fn lanes(&self) -> impl Iterator<Item = usize> {
        (0..LANES).filter(|&lane| lane == 0 || self.other_lanes[lane - 1].get().is_some())
    }

    #[cold]
    fn open_lane(&self, lane: usize) -> &Lock<Engine> {
        self.other_lanes[lane - 1].get_or_init(|| {
            let engine = Engine::new(lane, Links::new(self.me(), self.host.open_lane(lane), None), &self.params);
            // SAFETY: the lock is never private.
            Box::new(unsafe { Lock::new(engine, true) })
        })
    }

    fn assemble(
        job: Arc<Job>,
        params: Params,
        threaded: bool,
        host: Host,
        network: Option<Box<dyn Network>>,
    ) -> Arc<Self> {
        let engine = Engine::new(0, Links::new(Peer(job.rank()), host.open_lane(0), network), &params);
        let resilience = Resilience::new(&params);
        Arc::new_cyclic(|this| Self {
            // SAFETY: the thread level is the user's promise, and the helper shares the lock before it enters.
            first_lane: unsafe { Lock::new(engine, threaded) },
            other_lanes: Default::default(),
            threaded: threaded.into(),
            sharing: Sharing::new(&job),
            network_watcher: OnceLock::new(),
            helper: Helper::default(),
            tools: Tools::new(&params, job.size()),
            host,
            job,
            params,
            send_buffer: SendBuffer::default(),
            repeats: Repeats::default(),
            resilience,
            guests: Guests::default(),
            ports: Ports::default(),
            predefined: Mutex::default(),
            this: this.clone(),
        })
    }

    fn predefined(&self, index: usize) -> Arc<Comm> {
        self.predefined.lock().unwrap().get_or_insert_with(|| Comm::predefined(&self.this()))[index].clone()
    }
}
