//! A memory barrier on all threads of this process at once, which lets their fast paths do without fences.

use std::io;

use rustix::thread::{MembarrierCommand, membarrier};

/// Fails where the kernel or a sandbox refuses. Instant while the process has one thread; takes milliseconds afterwards.
pub fn register() -> io::Result<()> {
    Ok(membarrier(MembarrierCommand::RegisterPrivateExpedited)?)
}

/// Returns once every running thread has passed a full barrier. Panics unless [`register`] has succeeded.
pub fn fence_all_threads() {
    membarrier(MembarrierCommand::PrivateExpedited).expect("membarrier is registered");
}
