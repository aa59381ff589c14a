//! A rank's part in finding out why a job is stuck.

mod queue_dump;
mod wait_for;
mod watchdog;

use std::sync::Arc;

use rustc_hash::FxHashMap;

pub use self::queue_dump::network_frames;
pub use self::watchdog::{LONG_WAIT, Watchdog};
use crate::{Comm, Context, Key, Process};

/// Lists the communicators that the user holds, which only the language binding knows.
pub type Communicators = fn() -> Vec<Arc<Comm>>;

/// A process's message queues, with the communicators by which to name what is in them.
pub struct Inspection<'a> {
    process: &'a Process,
    /// By their contexts.
    comms: FxHashMap<u64, Arc<Comm>>,
}

impl<'a> Inspection<'a> {
    pub fn new(process: &'a Process, communicators: Communicators) -> Self {
        Self { process, comms: communicators().into_iter().map(|comm| (comm.context().0, comm)).collect() }
    }

    fn comm_of(&self, key: Key) -> Option<&Arc<Comm>> {
        self.comms.get(&Context::within(key.context).0)
    }
}
