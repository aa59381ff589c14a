//! Host memory that a device copies to and from at full speed.
//!
//! Pinning is slow, and unpinning waits for the program's kernels, so what has been pinned stays so.

use std::ops::Range;
use std::sync::Arc;

use ferry_system::{Pages, locked};

use crate::Device;

/// Long enough to hide the microseconds that starting a copy takes, and short enough to stay in the processor's cache.
pub const CHUNK: usize = 512 << 10;
/// From this length on, a run goes to the driver whole and not through a chunk. The driver pipelines pageable memory itself.
pub const SHORTEST_UNSTAGED: usize = 64 << 10;
/// For each device. Chunks are few, and do not count.
const MOST_PINNED: usize = 512 << 20;

/// A block from a device's pool, with arbitrary contents.
pub struct Pinned {
    device: Arc<Device>,
    /// `None` only while it is dropped.
    pages: Option<Pages>,
}

#[derive(Default)]
pub(crate) struct Pool {
    idle: Vec<Pages>,
    counted: usize,
    /// Where each range starts that [`Device::pin`] has been given.
    others: Vec<usize>,
}

impl Pinned {
    pub fn chunk(device: &Arc<Device>) -> Self {
        Self::take(device, CHUNK, 0).expect("there is memory for a chunk")
    }

    /// At least `len` bytes, unless too much has been pinned, or they are too few to gain by it.
    pub fn new(device: &Arc<Device>, len: usize) -> Option<Self> {
        let rounded = len.next_power_of_two();
        (len >= SHORTEST_UNSTAGED).then(|| Self::take(device, rounded, rounded))?
    }

    pub fn start(&self) -> *mut u8 {
        self.pages.as_ref().expect("the block is alive").bytes().cast().as_ptr()
    }

    fn take(device: &Arc<Device>, len: usize, counted: usize) -> Option<Self> {
        let mut pool = locked(&device.pinned);
        let pages = match pool.idle.iter().rposition(|pages| pages.bytes().len() == len) {
            Some(place) => pool.idle.remove(place),
            None => {
                let pages = (pool.counted + counted <= MOST_PINNED).then(|| Pages::new(len).ok())??;
                pool.counted += counted;
                device.try_to_pin(pages.addresses());
                pages
            }
        };
        Some(Self { device: device.clone(), pages: Some(pages) })
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        locked(&self.device.pinned).idle.extend(self.pages.take());
    }
}

impl Device {
    /// Pins other memory, once.
    ///
    /// # Safety
    /// It stays mapped for as long as the process lives.
    pub unsafe fn pin(&self, memory: Range<usize>) {
        let others = &mut locked(&self.pinned).others;
        if !others.contains(&memory.start) {
            others.push(memory.start);
            self.try_to_pin(memory);
        }
    }

    /// Memory that could not be pinned only makes the copies slower.
    fn try_to_pin(&self, memory: Range<usize>) {
        _ = self.within(|driver| driver.pin(memory));
    }
}
