//! Joining the job, and leaving it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use ferry_boot::Job;
use ferry_core::{Process, ensure, error};
use ferry_params::Params;

use crate::{Comm, Result};

/// Joins the job, and returns the communicator of all its ranks. A process does so once.
///
/// The rank leaves the job when it has dropped this communicator and all that it made from it.
pub fn init() -> Result<Comm> {
    start(false)
}

/// Like [`init`], for ranks that will use [`Comm::for_thread`]. If all start this way, their threads get separate
/// queues and seldom wait for each other.
pub fn init_threaded() -> Result<Comm> {
    start(true)
}

/// This process's membership of the job. Every communicator holds it.
pub(crate) struct Runtime(Arc<Process>);

impl Runtime {
    pub fn abort(&self, code: i32, reason: &str) -> ! {
        abort(&self.0, code, reason)
    }

    /// Unwinding would free buffers that other ranks still use, and leave those ranks waiting.
    pub fn abort_if_panicking(&self) {
        if thread::panicking() {
            self.abort(PANIC_STATUS, "the program panicked");
        }
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        if let Err(error) = self.0.finalize() {
            self.abort(1, &format!("cannot leave the job: {error}"));
        }
    }
}

/// What any Rust program exits with after a panic.
pub(crate) const PANIC_STATUS: i32 = 101;

pub(crate) fn abort(process: &Process, code: i32, reason: &str) -> ! {
    let job = process.job();
    job.abort(code, &format!("ferry: rank {} on {}: {reason}", job.rank(), job.host_name()))
}

fn start(threaded: bool) -> Result<Comm> {
    static STARTED: AtomicBool = AtomicBool::new(false);
    ensure!(!STARTED.swap(true, Ordering::Relaxed), Other, "this process has already called ferry::init");
    let params = Params::load().map_err(|cause| error!(Other, "{cause}"))?;
    let job = Job::join(&params).map_err(|cause| error!(Other, "{cause}"))?;
    ensure!(job.parent().is_none(), UnsupportedOperation, "MPI_Comm_spawn cannot start a program of the ferry crate");
    let process = Process::start(job, params, threaded)?;
    Ok(Comm::new(process.world(), Arc::new(Runtime(process))))
}
