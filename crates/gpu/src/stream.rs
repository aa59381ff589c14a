//! A queue of Ferry's copies, which waits for none of the program's work.

use std::sync::Arc;

use ferry_error::Error;
use ferry_system::locked;

use crate::driver::{Block, Driver, Pitched, Result, StreamHandle};
use crate::{Device, keep_error, pending_error};

/// Dropping it waits for its copies, and leaves an error to [`take_error`](crate::take_error). It is slow to make, so a
/// device keeps as many as were ever in use at once.
pub struct Stream {
    device: Arc<Device>,
    /// If none was idle, the first copy makes one.
    handle: Option<StreamHandle>,
    is_busy: bool,
    /// The first since [`Self::finish`].
    error: Option<Error>,
}

impl Stream {
    pub fn new(device: &Arc<Device>) -> Self {
        let idle = locked(&device.idle_streams).pop();
        Self { device: device.clone(), handle: idle, is_busy: false, error: None }
    }

    /// Starts each block that `blocks` passes on.
    ///
    /// # Safety
    /// Their memory stays valid, and nothing else writes to it, until [`Self::wait`].
    pub unsafe fn start(&mut self, blocks: impl FnOnce(&mut dyn FnMut(Block))) {
        let started = self.device.within(|driver| {
            let living = self.handle.take().filter(|&handle| self.is_busy || driver.is_alive(handle));
            let handle = *self.handle.insert(living.map_or_else(|| driver.new_stream(), Ok)?);
            let mut outcome = Ok(());
            blocks(&mut |block| {
                if outcome.is_ok() {
                    // SAFETY: the caller's promise.
                    outcome = unsafe { start_in_pieces(driver, handle, block) };
                }
            });
            outcome
        });
        // Until a failure has been reported, whatever the device holds may be wrong because of it.
        self.error = self.error.take().or(started.err()).or_else(pending_error);
        self.is_busy = true;
    }

    pub fn wait(&mut self) {
        if let Some(handle) = self.handle.filter(|_| std::mem::take(&mut self.is_busy))
            && let Err(refusal) = self.device.within(|driver| driver.wait(handle))
        {
            self.error.get_or_insert(refusal);
        }
    }

    /// Waits, and says whether the copies have succeeded.
    pub fn finish(&mut self) -> Result<()> {
        self.wait();
        self.error.take().map_or(Ok(()), Err)
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.finish().unwrap_or_else(keep_error);
        locked(&self.device.idle_streams).extend(self.handle);
    }
}

/// A datatype may join several allocations, and the host's memory too, in what looks like one block. A driver copies within
/// one allocation only.
unsafe fn start_in_pieces(driver: &dyn Driver, stream: StreamHandle, block: Block) -> Result<()> {
    let is_of_one_kind = |side: Pitched| {
        let last = block.row_start(side, block.rows * block.planes - 1) + block.width - 1;
        driver.context_of(side.start) == driver.context_of(last)
    };
    // SAFETY: the caller's promise, which covers each piece.
    let start = |block| unsafe { driver.start_copy(stream, &block) };
    if (block.is_run() || [block.from, block.to].into_iter().all(is_of_one_kind)) && start(block).is_ok() {
        return Ok(());
    }
    for row in 0..block.rows * block.planes {
        let (from, to, mut done) = (block.row_start(block.from, row), block.row_start(block.to, row), 0);
        while done < block.width {
            let room = |address| driver.allocation(address).map_or(usize::MAX, |(all, _)| all.end - address);
            let len = (block.width - done).min(room(from + done)).min(room(to + done));
            start(Block::run(from + done, to + done, len))?;
            done += len;
        }
    }
    Ok(())
}
