//! What all of a rank's communicators share.

mod holds;
mod send_buffer;

use std::sync::atomic::AtomicI64;
use std::sync::{Arc, Mutex, OnceLock};

use ferry_boot::Job;
use ferry_engine::{Engine, SendHints};
use ferry_params::Params;
use ferry_transport::Peer;
use ferry_transport::shm::Heap;
use rustc_hash::FxHashMap;

use self::holds::Holds;
pub use self::send_buffer::{Attachment, SendBuffer};
use crate::datatype::Buffer;
use crate::peers::Peers;
use crate::port::Ports;
use crate::tools::{Frontend, Tools, TrafficClass};
use crate::traffic::Traffic;
use crate::{Context, Envelope, Error, Request, Result};

pub struct Process {
    engine: Engine,
    job: Arc<Job>,
    params: Params,
    tools: Tools,
    send_buffer: SendBuffer,
    holds: Mutex<Holds>,
    pub(crate) peers: Peers,
    pub(crate) ports: Ports,
    pub(crate) repeats: Repeats,
    /// How many communicators have been made from a group that has this process first.
    pub(crate) group_creations: AtomicI64,
    /// Holds the shared regions of a process that has no other rank on its host.
    pub(crate) private_heap: OnceLock<Arc<Heap>>,
    /// How many calls this rank is in that cannot recover from its death.
    pub(crate) unrecoverable_calls: Mutex<usize>,
}

/// Counts the occasions on which the same processes make a call with the same arguments, to tell them apart.
#[derive(Default)]
pub struct Repeats(Mutex<FxHashMap<u64, u64>>);

impl Process {
    pub(crate) fn new(engine: Engine, job: Arc<Job>, params: Params, frontend: &'static dyn Frontend) -> Self {
        let (tools, peers) = (Tools::new(job.clone(), &params, frontend), Peers::new(job.clone(), (&params).into()));
        let (send_buffer, holds, ports, repeats, private_heap, unrecoverable_calls) = Default::default();
        Self {
            engine,
            job,
            params,
            tools,
            send_buffer,
            holds,
            peers,
            ports,
            repeats,
            group_creations: 0.into(),
            private_heap,
            unrecoverable_calls,
        }
    }

    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    pub fn job(&self) -> &Arc<Job> {
        &self.job
    }

    pub fn params(&self) -> &Params {
        &self.params
    }

    pub fn tools(&self) -> &Tools {
        &self.tools
    }

    pub fn send_buffer(&self) -> &SendBuffer {
        &self.send_buffer
    }

    pub fn me(&self) -> Peer {
        Peer(self.job.rank())
    }

    /// Whether it runs under `--check`.
    pub fn is_checking(&self) -> bool {
        self.params.check
    }

    /// See [`Tools::tolerate`] and [`ensure_strict`](crate::ensure_strict).
    #[inline]
    pub fn tolerate(&self, mistake: impl FnOnce() -> Error) -> Result<()> {
        self.tools.tolerate(mistake)
    }

    /// Whether the job goes on when a rank dies.
    pub fn is_resilient(&self) -> bool {
        self.params.mpi_ft_enable
    }

    /// Starts a send of the library's own, or of a buffered message that has been counted already.
    #[inline(always)]
    pub(crate) fn send(&self, lane: usize, envelope: Envelope, buffer: &Buffer, hints: SendHints) -> Request {
        if self.tools.is_on() && Traffic::within(envelope.key.context) != Traffic::PointToPoint {
            self.count_internal(envelope.key.peer, buffer.len());
        }
        self.engine.send(lane, envelope, buffer, hints)
    }

    pub(crate) fn count_message(&self, class: TrafficClass, peer: Peer, bytes: usize) {
        self.tools.monitor.count_message(class, peer, bytes, self.engine.is_threaded());
    }

    /// The progress thread sends such messages too.
    #[inline(never)]
    pub(crate) fn count_internal(&self, peer: Peer, bytes: usize) {
        self.engine.without_progress_thread(|| self.count_message(TrafficClass::Internal, peer, bytes));
    }
}

impl Repeats {
    /// How often the call has been counted before.
    pub(crate) fn count(&self, call: Context) -> u64 {
        let mut counts = self.0.lock().unwrap();
        let count = counts.entry(call.0).or_default();
        std::mem::replace(count, *count + 1)
    }
}
