//! One rank's access to the file, done by itself.

use std::ops::{Deref, DerefMut, Range};
use std::sync::{Arc, Mutex};

use super::locking::Locking;
use super::pieces::{self, Piece};
use super::storage::Storage;
use super::view::View;
use super::{Direction, scatter};
use crate::Result;
use crate::datatype::Buffer;

/// Bytes in the file's representation, and where in a view they belong.
pub(super) struct Access {
    pub disk: Arc<Disk>,
    pub view: Arc<View>,
    pub offsets: Range<usize>,
    pub data: Buffer,
    pub atomic: bool,
    /// The most bytes of the file to hold in memory at a time.
    pub stretch: usize,
}

/// What the accesses to one open file share.
pub(super) struct Disk {
    pub storage: Storage,
    pub locking: Locking,
    /// Kept between accesses, since fresh pages cost more than copying into them does.
    spare: Mutex<Vec<Vec<u8>>>,
}

/// Memory on loan from a [`Disk`], with whatever its last user left in it.
pub(super) struct Scratch<'a> {
    disk: &'a Disk,
    bytes: Vec<u8>,
    len: usize,
}

/// A system call costs about as much as copying this many bytes, so closer runs are best read with their gaps.
pub(super) const BYTES_PER_CALL: usize = 16 << 10;

impl Access {
    /// Returns how many bytes there were before the end of the file. The rest of the data is left alone.
    pub fn read(&self) -> Result<usize> {
        self.guarded(Direction::Read, || {
            for step in self.steps() {
                let read = self.read_step(&step)?;
                if read < step.offsets.len() {
                    return Ok(step.offsets.start + read - self.offsets.start);
                }
            }
            Ok(self.offsets.len())
        })
    }

    pub fn write(&self) -> Result<usize> {
        self.guarded(Direction::Write, || {
            self.steps().try_for_each(|step| self.write_step(&step))?;
            Ok(self.offsets.len())
        })
    }

    /// Those of the offsets, which must ascend, that the file has bytes for.
    pub fn before_end_of_file(&self) -> Result<Range<usize>> {
        Ok(self.offsets.start..self.view.offset_at(self.disk.storage.size()?, self.offsets.clone()))
    }

    /// The data for some of the offsets, all in a row: where it is, or else packed into `scratch`.
    pub fn source<'a>(&'a self, offsets: &Range<usize>, scratch: &'a mut Scratch) -> &'a [u8] {
        let start = offsets.start - self.offsets.start;
        match self.data.contiguous() {
            // SAFETY: a buffer's memory is valid while it is in use, and the offsets are among this access's.
            Some(data) if !offsets.is_empty() => unsafe { std::slice::from_raw_parts(data.add(start), offsets.len()) },
            _ => {
                self.data.pack(start, scratch.resize(offsets.len()));
                scratch
            }
        }
    }

    /// Moves the bytes under the locks that the mode and the file system call for.
    fn guarded(&self, direction: Direction, transfer: impl FnOnce() -> Result<usize>) -> Result<usize> {
        let (view, offsets, Disk { storage, locking, .. }) = (&self.view, &self.offsets, &*self.disk);
        if offsets.is_empty() {
            Ok(0)
        } else if self.atomic {
            let _locked =
                locking.atomically(storage, view.span(offsets), direction, |it| view.first_in(offsets, it))?;
            transfer()
        } else {
            locking.coherently(storage, view.position(offsets.start), direction, transfer)
        }
    }

    /// Lets `fill` produce the data for some of the offsets, and keeps as many bytes as it returns.
    fn store(&self, offsets: &Range<usize>, fill: impl FnOnce(&mut [u8]) -> Result<usize>) -> Result<usize> {
        let start = offsets.start - self.offsets.start;
        if let Some(data) = self.data.contiguous().filter(|_| !offsets.is_empty()) {
            // SAFETY: as in `source`; and nothing else looks at a buffer that is being read into.
            return fill(unsafe { std::slice::from_raw_parts_mut(data.add(start), offsets.len()) });
        }
        let mut scratch = self.disk.scratch(offsets.len());
        let filled = fill(&mut scratch)?;
        self.data.unpack(start, &scratch[..filled]);
        Ok(filled)
    }

    /// Cuts the access so that no step needs more than a stretch of memory.
    fn steps(&self) -> impl Iterator<Item = Step> {
        let (view, Range { mut start, end }) = (&self.view, self.offsets.clone());
        let ascends = view.ascends(&self.offsets);
        std::iter::from_fn(move || {
            let rest = Some(start..end).filter(|rest| !rest.is_empty())?;
            let span = view.span(&rest);
            let is_one_run = ascends && span.end - span.start == rest.len() as u64;
            let stop = match () {
                () if is_one_run && self.data.contiguous().is_some() => end,
                () if ascends => view.offset_at(span.start + self.stretch as u64, rest.clone()),
                () => end.min(start + self.stretch),
            };
            let offsets = std::mem::replace(&mut start, stop)..stop;
            let span = if stop == end { span } else { view.span(&offsets) };
            let mut pieces = Vec::new();
            if !is_one_run {
                view.pieces(&offsets, span.start, &mut pieces);
            }
            Some(Step { offsets, span, pieces, ascends })
        })
    }

    fn read_step(&self, step: &Step) -> Result<usize> {
        let (storage, origin) = (&self.disk.storage, step.span.start);
        self.store(&step.offsets, |packed| {
            if step.pieces.is_empty() {
                return storage.read(origin, packed);
            }
            if step.is_dense() {
                let mut stretch = self.disk.scratch(step.span_len());
                if storage.read(origin, &mut stretch)? == stretch.len() {
                    pieces::gather(&step.pieces, &mut stretch, packed);
                    return Ok(packed.len());
                }
            }
            let mut done = 0;
            for run in pieces::runs(&step.pieces) {
                let read = storage.read(origin + run.start as u64, &mut packed[done..][..run.len()])?;
                done += read;
                if read < run.len() {
                    break;
                }
            }
            Ok(done)
        })
    }

    fn write_step(&self, step: &Step) -> Result<()> {
        let (storage, origin) = (&self.disk.storage, step.span.start);
        let mut scratch = self.disk.scratch(0);
        let packed = self.source(&step.offsets, &mut scratch);
        if step.pieces.is_empty() {
            storage.write(origin, packed)
        } else if step.ascends {
            scatter::write(storage, origin, pieces::runs(&step.pieces), packed)
        } else {
            scatter::write_each(storage, origin, pieces::runs(&step.pieces), packed)
        }
    }
}

impl Disk {
    pub fn new(storage: Storage) -> Self {
        Self { storage, locking: Locking::default(), spare: Mutex::default() }
    }

    pub fn scratch(&self, len: usize) -> Scratch<'_> {
        let mut scratch = Scratch { disk: self, bytes: Vec::new(), len: 0 };
        scratch.resize(len);
        scratch
    }
}

impl Scratch<'_> {
    pub fn resize(&mut self, len: usize) -> &mut [u8] {
        if len > 0 && self.bytes.is_empty() {
            self.bytes = self.disk.spare.lock().unwrap().pop().unwrap_or_default();
        }
        self.bytes.resize(len.max(self.bytes.len()), 0);
        self.len = len;
        self
    }
}

impl Deref for Scratch<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}

impl DerefMut for Scratch<'_> {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.bytes[..self.len]
    }
}

impl Drop for Scratch<'_> {
    fn drop(&mut self) {
        if !self.bytes.is_empty() {
            self.disk.spare.lock().unwrap().push(std::mem::take(&mut self.bytes));
        }
    }
}

struct Step {
    offsets: Range<usize>,
    span: Range<u64>,
    /// Where the bytes lie in the span. Empty when they are known to fill it.
    pieces: Vec<Piece>,
    ascends: bool,
}

impl Step {
    fn span_len(&self) -> usize {
        (self.span.end - self.span.start) as usize
    }

    /// Whether one read of the whole span beats a call for each run.
    fn is_dense(&self) -> bool {
        let runs: usize = self.pieces.iter().map(|piece| piece.count).sum();
        self.ascends && runs > 2 && self.span_len() / runs < BYTES_PER_CALL
    }
}
