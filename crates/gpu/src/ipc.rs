//! Mapping the device memory of another process on this host.
//!
//! A mapping is slow to open, so it is kept. But it also keeps its memory from being freed, so few are. Once there is no room,
//! those in use stay and other messages are staged, since opening one for each message would be slower still.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytemuck::{Pod, Zeroable};
use ferry_system::locked;

use crate::Device;
use crate::driver::IpcHandle;

const MOST_MAPPINGS: usize = 64;
/// A mapping that has not been used for this long gives way to another.
const DISUSE: Duration = Duration::from_secs(1);
/// A message of this length pays for a mapping of its own.
const WORTH_A_MAPPING: usize = 32 << 20;

/// Names an address of this process to another.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Export {
    /// This stands for the whole allocation, of which a pool may hand out parts.
    handle: IpcHandle,
    /// Tells the allocation from earlier ones at the same place.
    id: u64,
    start: u64,
    len: u64,
    offset: u64,
}

/// Each with its latest use, and the least recently used first.
#[derive(Default)]
pub(crate) struct Mappings(Vec<(Arc<Mapping>, Instant)>);

struct Mapping {
    owner: u64,
    export: Export,
    start: usize,
}

/// Keeps a mapping open.
pub struct Import<'a> {
    device: &'a Device,
    mapping: Option<Arc<Mapping>>,
    pub address: usize,
}

impl Device {
    /// `None` for memory that has no handle, such as a pool's or managed memory, and while an error awaits its report.
    pub fn export(&self, address: usize, len: usize) -> Option<Export> {
        let (allocation, id) = self.within(|driver| driver.allocation(address)).ok()?;
        let handle = self.within(|driver| driver.export(allocation.start)).ok()?;
        let (start, offset) = (allocation.start as u64, (address - allocation.start) as u64);
        let is_sound = address + len <= allocation.end && crate::pending_error().is_none();
        is_sound.then_some(Export { handle, id, start, len: allocation.len() as u64, offset })
    }

    /// Maps `len` bytes, and keeps mappings of no more than `most_kept` bytes. `owner` tells the exporting process from others.
    /// `None` if this device cannot reach that memory, or it would not pay.
    pub fn import(&self, owner: u64, export: Export, len: usize, most_kept: usize) -> Option<Import<'_>> {
        let (Mappings(all), now) = (&mut *locked(&self.mappings), Instant::now());
        let known = all.iter().position(|(it, _)| it.owner == owner && it.export.id == export.id);
        let mapping = known.map(|place| all.remove(place).0);
        // What lay in the same place has been freed, and the driver refuses to map both.
        all.extract_if(.., |(it, _)| it.owner == owner && it.export.overlaps(&export))
            .for_each(|it| self.release(it.0));
        let has_room = |all: &[(Arc<Mapping>, Instant)]| {
            all.len() < MOST_MAPPINGS
                && all.iter().fold(export.len, |sum, it| sum + it.0.export.len) <= most_kept as u64
        };
        let disused = all.partition_point(|&(_, used)| now - used > DISUSE);
        let evicted = (0..=disused).find(|&first| has_room(&all[first..]));
        all.drain(..evicted.unwrap_or(0)).for_each(|it| self.release(it.0));
        let mapping = mapping.or_else(|| {
            let open = || self.within(|driver| driver.import(export.handle)).ok();
            let start = (evicted.is_some() || len >= WORTH_A_MAPPING).then(open)??;
            Some(Arc::new(Mapping { owner, export, start }))
        })?;
        all.extend(evicted.map(|_| (mapping.clone(), now)));
        Some(Import { device: self, address: mapping.start + export.offset as usize, mapping: Some(mapping) })
    }

    fn release(&self, mapping: Arc<Mapping>) {
        if let Some(Mapping { start, .. }) = Arc::into_inner(mapping) {
            _ = self.within(|driver| driver.close_import(start));
        }
    }
}

impl Export {
    fn overlaps(&self, other: &Self) -> bool {
        self.start < other.start + other.len && other.start < self.start + self.len
    }
}

impl Drop for Import<'_> {
    fn drop(&mut self) {
        self.mapping.take().into_iter().for_each(|mapping| self.device.release(mapping));
    }
}
