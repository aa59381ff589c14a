//! One rank's access to the file, done by itself.

use std::ops::{Deref, DerefMut, Range};
use std::sync::{Arc, Mutex};

use super::locking::{Intent, Locking, Permit};
use super::pieces::{self, Piece};
use super::storage::Storage;
use super::view::View;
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

/// A system call costs about as much as copying this many bytes, so closer runs are best moved with their gaps.
pub(super) const BYTES_PER_CALL: usize = 16 << 10;

impl Access {
    /// Returns how many bytes there were before the end of the file. The rest of the data is left alone.
    pub fn read(&self) -> Result<usize> {
        let _permit = self.permit(self.view.span(&self.offsets), Intent::Read)?;
        for step in self.steps() {
            let read = self.read_step(&step)?;
            if read < step.offsets.len() {
                return Ok(step.offsets.start + read - self.offsets.start);
            }
        }
        Ok(self.offsets.len())
    }

    pub fn write(&self) -> Result<usize> {
        let whole = self.atomic.then(|| self.permit(self.view.span(&self.offsets), Intent::Write)).transpose()?;
        for step in self.steps() {
            let intent = self.write_intent(step.is_dense());
            match &whole {
                Some(permit) => self.write_step(&step, permit)?,
                None => self.write_step(&step, &self.permit(step.span.clone(), intent)?)?,
            }
        }
        Ok(self.offsets.len())
    }

    /// Those of the offsets, which must ascend, that the file has bytes for.
    pub fn before_end_of_file(&self) -> Result<Range<usize>> {
        Ok(self.offsets.start..self.view.offset_at(self.disk.size()?, self.offsets.clone()))
    }

    /// With a fine view even a plain write takes a lock, since giving notice would stop the other ranks from sieving.
    pub fn write_intent(&self, is_dense: bool) -> Intent {
        if is_dense || self.view.run_length < BYTES_PER_CALL { Intent::Sieve } else { Intent::Write }
    }

    pub fn permit(&self, range: Range<u64>, intent: Intent) -> Result<Permit<'_>> {
        self.disk.locking.permit(&self.disk.storage, range, intent, self.atomic)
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

    fn write_step(&self, step: &Step, permit: &Permit) -> Result<()> {
        let (storage, origin) = (&self.disk.storage, step.span.start);
        let mut scratch = self.disk.scratch(0);
        let mut packed = self.source(&step.offsets, &mut scratch);
        if step.pieces.is_empty() {
            storage.write(origin, packed)
        } else if step.is_dense() && permit.allows_sieving()? {
            let mut stretch = self.disk.scratch(step.span_len());
            storage.read_padded(origin, &mut stretch)?;
            pieces::scatter(&step.pieces, packed, &mut stretch);
            storage.write(origin, &stretch)
        } else {
            pieces::runs(&step.pieces).try_for_each(|run| {
                storage.write(origin + run.start as u64, packed.split_off(..run.len()).expect("the runs add up"))
            })
        }
    }
}

impl Disk {
    pub fn new(storage: Storage) -> Self {
        Self { storage, locking: Locking::default(), spare: Mutex::default() }
    }

    pub fn size(&self) -> Result<u64> {
        // On NFS, the lock makes the client ask the server.
        let _permit = self.locking.permit(&self.storage, 0..1, Intent::Read, false)?;
        self.storage.size()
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

    /// Whether one call on the whole span beats a call for each run.
    fn is_dense(&self) -> bool {
        let runs: usize = self.pieces.iter().map(|piece| piece.count).sum();
        self.ascends && runs > 2 && self.span_len() / runs < BYTES_PER_CALL
    }
}
