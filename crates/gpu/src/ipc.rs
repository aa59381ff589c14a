//! Mapping the device memory of another process on this host.
//!
//! A mapping is slow to open, so the latest are kept. But it also keeps its memory from being freed, so they are few.

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use ferry_system::locked;

use crate::Device;
use crate::driver::IpcHandle;

const MOST_MAPPINGS: usize = 64;
const MOST_MAPPED_BYTES: u64 = 1 << 30;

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

pub(crate) struct Mapping {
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
    /// `None` for memory that has no handle, such as a pool's or managed memory.
    pub fn export(&self, address: usize, len: usize) -> Option<Export> {
        let (allocation, id) = self.within(|driver| driver.allocation(address)).ok()?;
        let handle = self.within(|driver| driver.export(allocation.start)).ok()?;
        let (start, offset) = (allocation.start as u64, (address - allocation.start) as u64);
        (address + len <= allocation.end).then_some(Export { handle, id, start, len: allocation.len() as u64, offset })
    }

    /// `owner` tells the exporting process from others. `None` if this device cannot reach that memory.
    pub fn import(&self, owner: u64, export: Export) -> Option<Import<'_>> {
        let mut mappings = locked(&self.mappings);
        let known = mappings.iter().position(|it| it.owner == owner && it.export.id == export.id);
        let mapping = known.map(|place| mappings.remove(place)).or_else(|| {
            // What lay in the same place has been freed, and the driver refuses to map both.
            let is_stale = |it: &mut Arc<Mapping>| it.owner == owner && it.export.overlaps(&export);
            mappings.extract_if(.., is_stale).for_each(|stale| self.release(stale));
            let start = self.within(|driver| driver.import(export.handle)).ok()?;
            Some(Arc::new(Mapping { owner, export, start }))
        })?;
        mappings.push(mapping.clone());
        while mappings.len() > MOST_MAPPINGS || mappings.iter().map(|it| it.export.len).sum::<u64>() > MOST_MAPPED_BYTES
        {
            self.release(mappings.remove(0));
        }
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
