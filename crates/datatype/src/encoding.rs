//! Layouts as bytes, so that one rank can apply another's datatype.

use std::ops::Range;

use ferry_error::{Result, error};

use crate::compile::Lists;
use crate::layout::{Layout, LayoutPart};
use crate::span;

impl Layout {
    /// Appends the extent, the lists and the element.
    pub fn encode(&self, into: &mut Vec<u8>) {
        into.extend(self.extent.to_ne_bytes());
        into.extend(bytemuck::cast_slice::<_, u8>(&self.parts));
        into.extend(bytemuck::bytes_of(&self.element));
    }

    /// Reads what [`Layout::encode`] wrote, in time and memory proportional to its length. The bounds are worked out
    /// afresh, so whatever the bytes were, a walk stays within [`Layout::span`].
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        parse(bytes).ok_or_else(|| error!(Type, "the {} bytes received do not describe a datatype", bytes.len()))
    }
}

fn parse(bytes: &[u8]) -> Option<Layout> {
    let (extent, parts) =
        bytes.split_first_chunk().filter(|(_, parts)| parts.len().is_multiple_of(size_of::<LayoutPart>()))?;
    let mut parts: Vec<LayoutPart> = bytemuck::pod_collect_to_vec(parts);
    let element = parts.pop()?;

    let mut prefixes = Vec::<ListPrefix>::with_capacity(parts.len());
    for (index, part) in parts.iter().enumerate() {
        let (size, bounds) = measure(part, &prefixes).filter(|&(size, _)| size > 0)?;
        prefixes.push(if part.start == 0 {
            ListPrefix { first: index, size, bounds }
        } else {
            let before = prefixes.last().filter(|before| before.size == part.start)?;
            let bounds = bounds.start.min(before.bounds.start)..bounds.end.max(before.bounds.end);
            ListPrefix { first: before.first, size: size.checked_add(before.size)?, bounds }
        });
    }
    let (_, bounds) = measure(&element, &prefixes)?;
    Some(Lists(parts).finish(element, isize::from_ne_bytes(*extent), bounds))
}

/// A list as far as one of its parts.
struct ListPrefix {
    first: usize,
    size: usize,
    bounds: Range<isize>,
}

/// The size and bounds of a part, if it is well formed and refers only to the lists before it.
fn measure(part: &LayoutPart, before: &[ListPrefix]) -> Option<(usize, Range<isize>)> {
    let item = match part.members.checked_sub(1) {
        None => 0..isize::try_from(part.len).ok()?,
        Some(last) => {
            let list = before.get(part.first.checked_add(last)?)?;
            (list.first == part.first && list.size == part.len).then(|| list.bounds.clone())?
        }
    };
    let size = part.len.checked_mul(part.count).filter(|&size| part.count > 0 && size <= isize::MAX as usize)?;
    let first = item.start.checked_add(part.displacement)?..item.end.checked_add(part.displacement)?;
    Some((size, span(first, part.count, part.stride)?))
}
