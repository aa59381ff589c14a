//! Independent reads and writes.

use std::ops::Range;
use std::sync::Arc;

use super::IoDirection;
use super::blocks::{self, StridedBlock};
use super::buffer_pool::PooledBuffer;
use super::storage::Storage;
use super::view::FileView;
use crate::Result;
use crate::datatype::Buffer;

/// Bytes in the file's representation, and where in a view they belong.
pub(super) struct FileAccess {
    pub direction: IoDirection,
    pub storage: Arc<Storage>,
    pub view: Arc<FileView>,
    pub offsets: Range<usize>,
    pub data: Buffer,
    pub atomic: bool,
    /// The most bytes of the file to hold in memory at a time.
    pub buffer_size: usize,
}

/// A system call costs about as much as copying this many bytes, so closer runs are best read with their gaps.
pub(super) const BYTES_PER_CALL: usize = 16 << 10;

impl FileAccess {
    /// Moves the bytes under the locks that atomic mode and the file system call for. Returns how many: a read stops at
    /// the end of the file, and leaves the rest of the data alone.
    pub fn run(&self) -> Result<usize> {
        let Self { direction, storage, view, offsets, .. } = self;
        let transfer = || match (direction, self.data.as_bytes().filter(|_| view.is_contiguous())) {
            (IoDirection::Read, Some(bytes)) => {
                self.data.fill_with(0..bytes.len(), |into| storage.read(view.position(offsets.start), into))
            }
            (IoDirection::Write, Some(bytes)) => {
                storage.write(view.position(offsets.start), bytes).map(|()| bytes.len())
            }
            (IoDirection::Read, None) => self.read(),
            (IoDirection::Write, None) => {
                self.steps().try_for_each(|step| self.write_step(&step)).map(|()| offsets.len())
            }
        };
        if offsets.is_empty() {
            Ok(0)
        } else if self.atomic {
            let _locked = storage.atomically(self)?;
            transfer()
        } else {
            storage.coherently(view.position(offsets.start), *direction, transfer)
        }
    }

    /// The part of the offsets that lies before the end of the file. They must ascend.
    pub fn before_end_of_file(&self) -> Result<Range<usize>> {
        Ok(self.offsets.start..self.view.offset_at(self.storage.size()?, self.offsets.clone()))
    }

    /// The packed data for some of the offsets: in place if it is contiguous, or else copied to `staging`.
    pub fn packed<'a>(&'a self, offsets: &Range<usize>, staging: &'a mut PooledBuffer) -> Result<&'a [u8]> {
        let start = offsets.start - self.offsets.start;
        if let Some(data) = self.data.as_bytes() {
            return Ok(&data[start..][..offsets.len()]);
        }
        let packed = staging.get(offsets.len());
        self.data.try_pack(start, packed).map(|()| &*packed)
    }

    fn read(&self) -> Result<usize> {
        let mut staging = self.storage.buffers.take();
        for step in self.steps() {
            let (start, len) = (step.offsets.start - self.offsets.start, step.offsets.len());
            let read = if self.data.contiguous().is_some() {
                self.data.fill_with(start..start + len, |packed| self.read_step(&step, packed))?
            } else {
                let read = self.read_step(&step, staging.get(len))?;
                self.data.unpack(start, staging.get(read));
                read
            };
            if read < len {
                return Ok(start + read);
            }
        }
        Ok(self.offsets.len())
    }

    /// Cuts the access so that no step needs more than `buffer_size` bytes of staging memory.
    fn steps(&self) -> impl Iterator<Item = AccessStep> {
        let (view, Range { mut start, end }) = (&self.view, self.offsets.clone());
        let ascends = view.ascends(&self.offsets);
        std::iter::from_fn(move || {
            let rest = Some(start..end).filter(|rest| !rest.is_empty())?;
            let span = view.span(&rest);
            let is_one_run = ascends && span.end - span.start == rest.len() as u64;
            let stop = match () {
                () if is_one_run && self.data.contiguous().is_some() => end,
                () if ascends => view.offset_at(span.start + self.buffer_size as u64, rest.clone()),
                () => end.min(start + self.buffer_size),
            };
            let offsets = std::mem::replace(&mut start, stop)..stop;
            let span = if stop == end { span } else { view.span(&offsets) };
            let blocks = if is_one_run { Vec::new() } else { view.flatten(&offsets, span.start) };
            Some(AccessStep { offsets, span, blocks, ascends })
        })
    }

    /// Returns how many bytes there were before the end of the file.
    fn read_step(&self, step: &AccessStep, packed: &mut [u8]) -> Result<usize> {
        let (storage, origin) = (&self.storage, step.span.start);
        if step.blocks.is_empty() {
            return storage.read(origin, packed);
        }
        // Data sieving: one read of the whole span, gaps included, where that beats a call for each run.
        let span_len = (step.span.end - origin) as usize;
        let runs: usize = step.blocks.iter().map(|block| block.count).sum();
        if step.ascends && runs > 2 && span_len / runs < BYTES_PER_CALL {
            let mut sieve = storage.buffers.take();
            if storage.read(origin, sieve.get(span_len))? == span_len {
                blocks::gather(&step.blocks, sieve.get(span_len), packed);
                return Ok(packed.len());
            }
        }
        let mut done = 0;
        for run in blocks::runs(&step.blocks) {
            let read = storage.read(origin + run.start as u64, &mut packed[done..][..run.len()])?;
            done += read;
            if read < run.len() {
                break;
            }
        }
        Ok(done)
    }

    fn write_step(&self, step: &AccessStep) -> Result<()> {
        let (storage, origin, mut staging) = (&self.storage, step.span.start, self.storage.buffers.take());
        let packed = self.packed(&step.offsets, &mut staging)?;
        if step.blocks.is_empty() {
            storage.write(origin, packed)
        } else if step.ascends {
            storage.scatter(origin, blocks::runs(&step.blocks), packed)
        } else {
            storage.write_each(origin, blocks::runs(&step.blocks), packed)
        }
    }
}

struct AccessStep {
    offsets: Range<usize>,
    span: Range<u64>,
    /// Where the bytes lie in the span. Empty when they are known to fill it.
    blocks: Vec<StridedBlock>,
    ascends: bool,
}
