//! One rank's instance of MPI: its engines, and the threads that drive them.

mod finalize;
mod helper;
mod host;
mod lock;
mod messages;
mod sharing;
mod task;
mod wait;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};

use ferry_boot::Job;
use ferry_params::Params;
use ferry_transport::shm::LANES;
use ferry_transport::{Network, Peer, Stop, Worker};

use self::helper::Helper;
use self::host::Host;
pub use self::host::SharedRegion;
pub(crate) use self::lock::Guard;
use self::lock::Lock;
use self::sharing::Sharing;
pub use self::task::Runner;
pub(crate) use self::task::Task;
use self::wait::{Fairness, NetworkWatcher};
use crate::comm::Repeats;
use crate::dynamic::{Guests, Ports};
use crate::engine::{Engine, Links};
use crate::p2p::SendBuffer;
use crate::resilience::Resilience;
use crate::tools::Tools;
use crate::{Comm, Result, network};

pub struct Process {
    first_lane: Lock<Engine>,
    /// There only if the process started at `MPI_THREAD_MULTIPLE`, and has others on its host.
    other_lanes: Box<[Lock<Engine>]>,
    fairness: Fairness,
    threaded: AtomicBool,
    sharing: Sharing,
    network_watcher: NetworkWatcher,
    helper: Helper,
    /// The threads that run from the start until the last finalize.
    services: Mutex<Vec<Worker>>,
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
    /// # Safety
    /// The caller keeps MPI's rules for threads, on which the locks rely. Unless the process is `threaded`, or has been
    /// told to [`allow_threads`](Self::allow_threads), one thread at a time calls into it and the objects made from it.
    /// No two threads use one request, or make collective calls on one communicator, at the same time.
    pub unsafe fn start(job: Job, params: Params, threaded: bool) -> Result<Arc<Self>> {
        let job = Arc::new(job);
        let host = Host::join(&job, &params, threaded)?;
        let network = network::open(&job, &params)?;
        let process = Self::assemble(job, params, threaded, host, network);
        process.start_services()?;
        Ok(process)
    }

    /// A process that reaches every other through `network`, and never starts a thread.
    ///
    /// # Safety
    /// As for [`Self::start`], with no threads.
    pub unsafe fn over(network: Box<dyn Network>, job: Job, params: Params) -> Arc<Self> {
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
            Some(other) => &self.other_lanes[other],
        }
        .lock()
    }

    pub(crate) fn this(&self) -> Arc<Self> {
        self.this.upgrade().expect("a process lives in an Arc")
    }

    pub(crate) fn lanes(&self) -> std::ops::Range<usize> {
        0..1 + self.other_lanes.len()
    }

    /// Runs `work` on a thread of its own until the last finalize.
    pub(crate) fn start_service(&self, name: &str, work: impl FnOnce(&Stop) + Send + 'static) -> std::io::Result<()> {
        Worker::start(name, work).map(|worker| self.services.lock().unwrap().push(worker))
    }

    fn start_services(&self) -> Result<()> {
        self.start_profiling()?;
        self.start_resilience()?;
        if self.job.has_our_launcher() && network::is_needed(&self.job, &self.params) {
            let _ = self.await_checkpoints();
        }
        Ok(())
    }

    fn assemble(
        job: Arc<Job>,
        params: Params,
        threaded: bool,
        host: Host,
        network: Option<Box<dyn Network>>,
    ) -> Arc<Self> {
        let engine = Engine::new(0, Links::new(Peer(job.rank()), host.open_lane(0), network), &params);
        // A peer may use a lane before this process does, so all are polled from the start.
        let other_lanes = (1..if threaded { LANES } else { 1 }).filter_map(|lane| {
            let links = Links::new(Peer(job.rank()), Some(host.open_lane(lane)?), None);
            // SAFETY: the lock is never private.
            Some(unsafe { Lock::new(Engine::new(lane, links, &params), true) })
        });
        let other_lanes = other_lanes.collect();
        let resilience = Resilience::new(&params);
        Arc::new_cyclic(|this| Self {
            // SAFETY: the thread level is the promise that made the process, and the helper shares the lock before it enters.
            first_lane: unsafe { Lock::new(engine, threaded) },
            other_lanes,
            fairness: Fairness::default(),
            threaded: threaded.into(),
            sharing: Sharing::new(&job),
            network_watcher: NetworkWatcher::default(),
            services: Mutex::default(),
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
