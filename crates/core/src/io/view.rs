//! File views. A view turns the file into a stream: an *offset* counts the stream's bytes, a *position* the file's.

use std::ops::Range;
use std::sync::Arc;

use super::Representation;
use super::blocks::StridedBlock;
use crate::datatype::{Datatype, Layout, Succession};
use crate::{Result, ensure, error};

/// Data lies below this position.
const FILE_LIMIT: u64 = i64::MAX as u64 - 1;

pub struct FileView {
    pub displacement: u64,
    pub etype: Datatype,
    pub filetype: Datatype,
    pub representation: Representation,
    /// The size of an etype in the file.
    pub(super) etype_size: usize,
    /// The average length of a run.
    pub(super) run_length: usize,
    /// The filetype as it lies in the file.
    layout: Arc<Layout>,
    /// How much of the stream, from its start, lies at ever higher positions.
    ascending: usize,
}

impl FileView {
    pub fn new(
        displacement: u64,
        etype: &Datatype,
        filetype: &Datatype,
        representation: Representation,
        writable: bool,
    ) -> Result<Self> {
        let in_file = |datatype: &Datatype, role| -> Result<_> {
            datatype.layout()?;
            let stored = representation.in_file(datatype)?;
            let (pattern, first) = (stored.layout()?.pattern(), stored.true_lower_bound());
            ensure!(first >= 0, Io, "the {role} has the negative displacement {first}");
            ensure!(pattern.succession != Succession::Unordered, Io, "the {role}'s displacements decrease");
            let overlaps = pattern.succession == Succession::Overlapping;
            ensure!(!(overlaps && writable), Io, "the {role} overlaps itself, and the file is open for writing");
            Ok((stored, pattern))
        };
        let etype_size = in_file(etype, "etype")?.0.size();
        let (stored, pattern) = in_file(filetype, "filetype")?;
        let size = stored.size();
        ensure!(etype_size > 0, Type, "the etype holds no data");
        ensure!(size % etype_size == 0, Type, "a filetype of {size} bytes is not made of etypes of {etype_size}");

        let layout = stored.layout()?.clone();
        let run_length = if layout.is_contiguous(2) { usize::MAX } else { size / pattern.runs };
        let ascending = match pattern.succession {
            Succession::Ascending if stored.extent() >= stored.true_extent() => usize::MAX,
            Succession::Ascending => size,
            _ => 0,
        };
        let (etype, filetype) = (etype.clone(), filetype.clone());
        Ok(Self { displacement, etype, filetype, representation, etype_size, run_length, layout, ascending })
    }

    /// `MPI_File_get_byte_offset`.
    pub fn byte_offset(&self, etypes: i64) -> Result<u64> {
        if self.is_empty() {
            return Ok(self.displacement);
        }
        Ok(self.position(self.offsets(self.offset_of(etypes)?, 1)?.start))
    }

    /// The first etype that lies past the end of a file of this size.
    pub(super) fn end_of_file(&self, size: u64) -> i64 {
        let elements = match self.layout.extent() {
            extent @ 1.. => size.saturating_sub(self.displacement) as usize / extent as usize + 1,
            _ => 1,
        };
        let bound = elements.saturating_mul(self.layout.size()).min(FILE_LIMIT as usize);
        self.offset_at(size, 0..bound).div_ceil(self.etype_size) as i64
    }

    pub(super) fn is_contiguous(&self) -> bool {
        self.run_length == usize::MAX
    }

    pub(super) fn is_empty(&self) -> bool {
        self.layout.size() == 0
    }

    /// The offset of an etype. One that no file can reach is refused only when it is accessed.
    pub(super) fn offset_of(&self, etypes: i64) -> Result<i64> {
        ensure!(etypes >= 0, Arg, "the offset is {etypes}; it cannot be negative");
        Ok(etypes.saturating_mul(self.etype_size as i64))
    }

    /// The etype that an offset lies in.
    pub(super) fn etype_at(&self, offset: i64) -> i64 {
        offset / self.etype_size as i64
    }

    /// The offsets of `len` bytes from `start`, if they all lie where a file can have data.
    pub(super) fn offsets(&self, start: i64, len: usize) -> Result<Range<usize>> {
        if len == 0 {
            return Ok(0..0);
        }
        let offsets = (start as usize).checked_add(len).map(|end| start as usize..end);
        let fits = |offsets: &Range<usize>| {
            offsets.end < isize::MAX as usize - self.layout.size() && self.tiles(offsets).is_some()
        };
        let outside = || error!(Arg, "{len} bytes at offset {} of the view lie outside any file", self.etype_at(start));
        offsets.filter(fits).ok_or_else(outside)
    }

    /// Whether later offsets in the range always lie at higher positions.
    pub(super) fn ascends(&self, offsets: &Range<usize>) -> bool {
        offsets.end <= self.ascending
    }

    /// The positions between which the bytes at `offsets` lie.
    pub(super) fn span(&self, offsets: &Range<usize>) -> Range<u64> {
        if offsets.is_empty() {
            0..0
        } else if self.ascends(offsets) {
            self.position(offsets.start)..self.position(offsets.end - 1) + 1
        } else {
            self.tiles(offsets).expect("the offsets were checked")
        }
    }

    pub(super) fn position(&self, offset: usize) -> u64 {
        self.displacement.wrapping_add_signed(self.layout.displacement(offset) as i64)
    }

    /// The first of some ascending `offsets` that lies at `position` or later, or else their end.
    pub(super) fn offset_at(&self, position: u64, offsets: Range<usize>) -> usize {
        let Range { start: mut low, end: mut high } = offsets;
        if low == high || self.position(low) >= position {
            return low;
        } else if self.position(high - 1) < position {
            return high;
        }
        while low < high {
            let middle = low.midpoint(high);
            if self.position(middle) < position { low = middle + 1 } else { high = middle }
        }
        low
    }

    /// The first of some `positions` that the bytes at `offsets` touch. Unless they ascend, they may touch any.
    pub(super) fn first_in(&self, offsets: &Range<usize>, positions: &Range<u64>) -> Option<u64> {
        if !self.ascends(offsets) {
            return Some(positions.start);
        }
        let offset = self.offset_at(positions.start, offsets.clone());
        offsets.contains(&offset).then(|| self.position(offset)).filter(|position| positions.contains(position))
    }

    /// Flattens the view: where `offsets` lie, counted from the position `origin`.
    pub(super) fn flatten(&self, offsets: &Range<usize>, origin: u64) -> Vec<StridedBlock> {
        let (shift, mut blocks) = (self.displacement.wrapping_sub(origin) as usize, Vec::new());
        self.layout.strips(offsets.start, offsets.len(), |strip| {
            let start = shift.wrapping_add_signed(strip.displacement);
            blocks.push(StridedBlock { start, stride: strip.stride, len: strip.len, count: strip.count });
        });
        blocks
    }

    /// What the whole filetypes up to the end of `offsets` cover.
    fn tiles(&self, offsets: &Range<usize>) -> Option<Range<u64>> {
        let span = self.layout.span(offsets.end.div_ceil(self.layout.size()))?;
        let position = |displacement| self.displacement.checked_add_signed(displacement as i64);
        Some(position(span.start)?..position(span.end).filter(|&end| end <= FILE_LIMIT)?)
    }
}
