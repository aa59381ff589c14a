//! A stream for Ferry's copies, with a chunk of pinned host memory to stage them in.

use std::ops::Range;
use std::sync::Arc;

use ferry_system::{Pages, locked};

use crate::driver::{Block, Driver, Pitched, Result, Stream};
use crate::{Device, keep_error};

/// Long enough to hide the microseconds that starting a copy takes, and short enough to stay in the processor's cache.
pub const CHUNK: usize = 512 << 10;

/// Dropping it waits for its copies.
pub struct Channel {
    device: Arc<Device>,
    /// `None` only while it is dropped.
    resources: Option<Resources>,
    is_busy: bool,
    has_failed: bool,
}

/// Both are slow to make, so a device keeps as many as were ever in use at once.
pub(crate) struct Resources {
    stream: Option<Stream>,
    chunk: Pages,
}

impl Channel {
    pub fn new(device: &Arc<Device>) -> Self {
        let idle = locked(&device.idle_channels).pop();
        let mut resources = idle.unwrap_or_else(|| Resources {
            stream: None,
            chunk: Pages::new(CHUNK).expect("there is memory for a chunk"),
        });
        resources.stream = keep_error(device.within(|driver| {
            resources.stream.filter(|&stream| driver.is_alive(stream)).map(Ok).unwrap_or_else(|| {
                // Memory that could not be pinned only makes the copies slower.
                _ = driver.pin(resources.chunk.addresses());
                driver.new_stream()
            })
        }));
        Self { device: device.clone(), resources: Some(resources), is_busy: false, has_failed: false }
    }

    /// The address of the chunk, for a [`Block`].
    pub fn chunk_address(&self) -> usize {
        self.resources().chunk.bytes().as_ptr().expose_provenance()
    }

    /// # Safety
    /// No copy that is under way uses this part of the chunk.
    pub unsafe fn chunk(&mut self, part: Range<usize>) -> &mut [u8] {
        assert!(part.start <= part.end && part.end <= CHUNK);
        let start = self.resources().chunk.bytes().cast::<u8>().as_ptr();
        // SAFETY: the part lies in the chunk, which is this channel's alone.
        unsafe { std::slice::from_raw_parts_mut(start.add(part.start), part.len()) }
    }

    /// Starts each block that `blocks` passes on.
    ///
    /// # Safety
    /// Their memory stays valid, and nothing else writes to it, until [`Self::wait`].
    pub unsafe fn start(&mut self, blocks: impl FnOnce(&mut dyn FnMut(Block))) {
        let started = self.resources().stream.and_then(|stream| {
            keep_error(self.device.within(|driver| {
                let mut outcome = Ok(());
                blocks(&mut |block| {
                    if outcome.is_ok() {
                        // SAFETY: the caller's promise.
                        outcome = unsafe { start_in_pieces(driver, stream, block) };
                    }
                });
                outcome
            }))
        });
        (self.is_busy, self.has_failed) = (true, self.has_failed || started.is_none());
    }

    /// After a failure the chunk holds zeros, so that an earlier message cannot pass for this one.
    pub fn wait(&mut self) {
        if std::mem::take(&mut self.is_busy) {
            let wait = |stream| keep_error(self.device.within(|driver| driver.wait(stream)));
            if self.resources().stream.and_then(wait).is_none() | std::mem::take(&mut self.has_failed) {
                // SAFETY: the stream is idle, or broken.
                unsafe { self.chunk(0..CHUNK) }.fill(0);
            }
        }
    }

    fn resources(&self) -> &Resources {
        self.resources.as_ref().expect("the channel is alive")
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        self.wait();
        locked(&self.device.idle_channels).extend(self.resources.take());
    }
}

/// A datatype may join several allocations, and the host's memory too, in what looks like one block. A driver copies within
/// one allocation only.
unsafe fn start_in_pieces(driver: &dyn Driver, stream: Stream, block: Block) -> Result<()> {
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
