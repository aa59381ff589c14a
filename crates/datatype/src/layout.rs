//! A compiled datatype, and the one walk over it.

use std::ops::Range;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use ferry_gpu::Device;
use smallvec::SmallVec;

/// Where the bytes of a datatype lie, as nested strides. Its elements repeat without end, an extent apart, so a
/// layout maps every offset in a packed stream to a displacement.
#[derive(Clone, Debug)]
pub struct Layout {
    /// The lists that parts refer to. A list comes before any part that uses it.
    pub(super) parts: Vec<LayoutPart>,
    pub(super) element: LayoutPart,
    /// `element`, repeated as often as an address allows.
    pub(super) endless: LayoutPart,
    pub(super) extent: isize,
    /// The true bounds of one element.
    pub(super) bounds: Range<isize>,
    /// Set in a buffer's own copy of the layout, if it lies on a GPU. Such a buffer is then never contiguous, and so no fast path
    /// has to ask.
    pub(super) device: Option<Arc<Device>>,
}

/// `count` runs of `len` bytes, evenly spaced both in memory and in the packed stream.
#[derive(Clone, Copy, Debug)]
pub struct Strip {
    pub displacement: isize,
    pub stride: isize,
    /// Where the first run lies in the packed stream, counted from the start of the walk.
    pub packed: usize,
    pub packed_stride: usize,
    pub len: usize,
    pub count: usize,
}

/// `count` items of `len` packed bytes, `stride` apart. An item is a run of bytes, or a list of further parts.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(super) struct LayoutPart {
    pub displacement: isize,
    pub count: usize,
    pub stride: isize,
    pub len: usize,
    /// The item's list in [`Layout::parts`]. A run has no members.
    pub first: usize,
    pub members: usize,
    /// The packed bytes that come before this part in its own list.
    pub start: usize,
}

/// A repeated list of at most this many runs is copied a column at a time: each run for many repetitions at once.
const MOST_COLUMNS: usize = 16;
/// The repetitions in one such batch. Few enough that their cache lines stay in L1 from one column to the next.
const BATCH_ROWS: usize = 64;

impl Layout {
    /// The packed bytes of one element.
    pub fn size(&self) -> usize {
        self.element.size()
    }

    pub fn extent(&self) -> isize {
        self.extent
    }

    /// The displacements between which the data of `count` elements lies, or `None` on overflow.
    pub fn span(&self, count: usize) -> Option<Range<isize>> {
        super::span(self.bounds.clone(), count, self.extent)
    }

    /// Whether `count` elements are one run of bytes, which then starts at the true lower bound.
    #[inline]
    pub fn is_contiguous(&self, count: usize) -> bool {
        self.endless.is_single_run() || count == 0 || count == 1 && self.element.is_single_run()
    }

    /// Whether an element looks like separate variables rather than parts of an array: it has few runs, or they lie far apart.
    pub(super) fn may_join_allocations(&self) -> bool {
        const FEW: usize = 16;
        let is_sparse = self.bounds.len() > (self.size().saturating_mul(64)).max(1 << 30);
        is_sparse || (self.parts.len() <= FEW && self.pattern().runs <= FEW)
    }

    /// The displacement of the byte at `offset` in the packed stream.
    pub fn displacement(&self, offset: usize) -> isize {
        if self.endless.is_single_run() {
            return self.bounds.start.wrapping_add_unsigned(offset);
        }
        let mut found = 0;
        self.runs(offset, 1, |displacement, _| found = displacement);
        found
    }

    /// Visits, in order, the displacement and length of each run that holds a part of `offset..offset + len`.
    pub fn runs(&self, offset: usize, len: usize, mut visit: impl FnMut(isize, usize)) {
        self.strips(offset, len, |strip| (0..strip.count).for_each(|run| visit(strip.at(run), strip.len)));
    }

    /// As [`Layout::runs`], with evenly spaced runs taken together.
    pub fn strips(&self, offset: usize, len: usize, visit: impl FnMut(Strip)) {
        self.walk::<false>(offset, len, visit);
    }

    /// Visits the strips of `offset..offset + len`: in order, or `BY_COLUMNS` where that makes them longer.
    #[inline]
    pub(super) fn walk<const BY_COLUMNS: bool>(&self, offset: usize, len: usize, mut visit: impl FnMut(Strip)) {
        let mut outer = SmallVec::<[WalkFrame; 4]>::new();
        let mut frame = WalkFrame { parts: std::slice::from_ref(&self.endless), origin: 0, item: 0 };
        // `skip` is what the seek has yet to pass over in the current part.
        let (mut skip, mut packed) = (offset, 0);
        while packed < len {
            let part = &frame.parts[0];
            if skip > 0 {
                (frame.item, skip) = (skip / part.len, skip % part.len);
            }
            let displacement = frame.origin.wrapping_add(part.at(frame.item));
            let (items, room) = (part.count - frame.item, len - packed);
            let whole = || if items * part.len <= room { items } else { room / part.len };
            let rows =
                Strip { displacement, stride: part.stride, packed, packed_stride: part.len, len: part.len, count: 1 };

            if part.is_run() {
                let strip = if skip == 0 && room >= part.len {
                    Strip { count: whole(), ..rows }
                } else {
                    let displacement = displacement.wrapping_add_unsigned(skip);
                    Strip { displacement, len: room.min(part.len - skip), ..rows }
                };
                visit(strip);
                (frame.item, packed, skip) = (frame.item + strip.count, packed + strip.count * strip.len, 0);
            } else {
                let list = &self.parts[part.list()];
                if BY_COLUMNS && skip == 0 && items > 1 && room >= part.len && is_short(list) {
                    let count = whole();
                    columns(Strip { count, ..rows }, list, &mut visit);
                    (frame.item, packed) = (frame.item + count, packed + count * part.len);
                } else {
                    let member = if skip == 0 { 0 } else { list.partition_point(|member| member.start <= skip) - 1 };
                    skip -= list[member].start;
                    outer.push(WalkFrame { item: frame.item + 1, ..frame });
                    frame = WalkFrame { parts: &list[member..], origin: displacement, item: 0 };
                }
            }

            while frame.item == frame.parts[0].count {
                frame = match frame.parts {
                    [_, rest @ ..] if !rest.is_empty() => WalkFrame { parts: rest, item: 0, ..frame },
                    _ => match outer.pop() {
                        Some(frame) => frame,
                        None => return,
                    },
                };
            }
        }
    }
}

impl Strip {
    /// The displacement of a run.
    #[inline]
    pub fn at(&self, run: usize) -> isize {
        self.displacement.wrapping_add(self.stride.wrapping_mul(run as isize))
    }
}

impl LayoutPart {
    pub fn run(displacement: isize, len: usize) -> Self {
        Self { displacement, count: 1, len, ..Self::zeroed() }
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.count * self.len
    }

    #[inline]
    pub fn is_run(&self) -> bool {
        self.members == 0
    }

    #[inline]
    pub fn is_single_run(&self) -> bool {
        self.is_run() && self.count == 1
    }

    #[inline]
    pub fn list(&self) -> Range<usize> {
        self.first..self.first + self.members
    }

    pub fn moved(self, by: isize) -> Self {
        Self { displacement: self.displacement.wrapping_add(by), ..self }
    }

    #[inline]
    pub fn at(&self, item: usize) -> isize {
        self.displacement.wrapping_add(self.stride.wrapping_mul(item as isize))
    }
}

/// How far a walk has come in one list.
#[derive(Clone, Copy)]
struct WalkFrame<'a> {
    /// The current part, and those after it.
    parts: &'a [LayoutPart],
    origin: isize,
    item: usize,
}

#[inline]
fn is_short(list: &[LayoutPart]) -> bool {
    list.len() <= MOST_COLUMNS
        && list.iter().all(LayoutPart::is_run)
        && list.iter().map(|part| part.count).sum::<usize>() <= MOST_COLUMNS
}

/// Visits `rows`, each of which is a copy of `list`, as one strip for each run of the list.
#[inline]
fn columns(rows: Strip, list: &[LayoutPart], visit: &mut impl FnMut(Strip)) {
    for row in (0..rows.count).step_by(BATCH_ROWS) {
        let count = BATCH_ROWS.min(rows.count - row);
        for part in list {
            for item in 0..part.count {
                let packed = rows.packed + row * rows.len + part.start + item * part.len;
                let displacement = rows.at(row).wrapping_add(part.at(item));
                visit(Strip { displacement, packed, len: part.len, count, ..rows });
            }
        }
    }
}
