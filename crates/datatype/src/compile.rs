//! Compiles a type map into a [`Layout`], folding together whatever is adjacent or evenly spaced.
//!
//! Sizes and bounds were checked when the type was made. Displacements wrap, as only their sums need to fit.

use std::convert::Infallible;

use crate::layout::{Layout, LayoutPart};
use crate::{Datatype, Derived, Named};

/// A list that is used once and has no more parts than this is merged into the list around it.
const INLINE_PARTS: usize = 8;

pub(super) fn compile(datatype: &Datatype) -> Layout {
    let lists = std::cell::RefCell::new(Lists::default());
    let Ok(element) = datatype.fold::<_, _, Infallible>(
        |derived| derived.map.blocks.iter().take_while(|_| compiled(derived).is_none()).map(|block| &block.datatype),
        |named| Ok(lists.borrow_mut().named(named)),
        |derived, elements| Ok(compiled(derived).unwrap_or_else(|| lists.borrow_mut().derived(derived, elements))),
    );
    lists.into_inner().finish(element, datatype.extent(), datatype.true_lower_bound()..datatype.true_upper_bound())
}

/// The type's one part, where that is known without looking inside.
fn compiled(derived: &Derived) -> Option<LayoutPart> {
    match derived.layout.get() {
        _ if derived.shape.size == 0 => Some(LayoutPart::run(0, 0)),
        Some(layout) if layout.element.is_run() => Some(layout.element),
        _ => None,
    }
}

/// All the lists of a layout, end to end.
#[derive(Default)]
pub(super) struct Lists(pub Vec<LayoutPart>);

impl Lists {
    pub fn finish(mut self, element: LayoutPart, extent: isize, bounds: std::ops::Range<isize>) -> Layout {
        let endless = self.repeat(element, isize::MAX as usize / element.size().max(1), extent);
        Layout { parts: self.0, element, endless, extent, bounds, device: None }
    }

    fn named(&mut self, named: Named) -> LayoutPart {
        match named.members() {
            Some((value, index)) => self.sequence([
                LayoutPart::run(0, value.size()),
                LayoutPart::run(named.index_displacement() as isize, index.size()),
            ]),
            None => LayoutPart::run(0, named.size()),
        }
    }

    /// `elements` holds the part for one element of each block.
    fn derived(&mut self, derived: &Derived, mut elements: Vec<LayoutPart>) -> LayoutPart {
        for (part, block) in elements.iter_mut().zip(&derived.map.blocks) {
            *part = self.repeat(*part, block.length, block.datatype.extent()).moved(block.displacement);
        }
        let blocks = self.sequence(elements);
        self.repeat(blocks, derived.map.count, derived.map.stride)
    }

    fn repeat(&mut self, part: LayoutPart, count: usize, stride: isize) -> LayoutPart {
        if count == 0 || part.len == 0 {
            LayoutPart::run(0, 0)
        } else if count == 1 {
            part
        } else if part.is_single_run() && stride == part.len as isize {
            LayoutPart::run(part.displacement, part.len * count)
        } else if part.count == 1 {
            LayoutPart { count, stride, ..part }
        } else if part.stride.checked_mul(part.count as isize) == Some(stride) {
            LayoutPart { count: part.count * count, ..part }
        } else {
            LayoutPart { count, stride, ..self.list(vec![part]) }
        }
    }

    fn sequence(&mut self, parts: impl IntoIterator<Item = LayoutPart>) -> LayoutPart {
        let mut list = Vec::new();
        for part in parts.into_iter().filter(|part| part.len > 0) {
            if part.count == 1 && (1..=INLINE_PARTS).contains(&part.members) {
                self.0[part.list()].iter().for_each(|inner| append(&mut list, inner.moved(part.displacement)));
            } else {
                append(&mut list, part);
            }
        }
        match list[..] {
            [] => LayoutPart::run(0, 0),
            [only] => only,
            _ => self.list(list),
        }
    }

    fn list(&mut self, parts: Vec<LayoutPart>) -> LayoutPart {
        let (first, members, mut len) = (self.0.len(), parts.len(), 0);
        for part in parts {
            self.0.push(LayoutPart { start: len, ..part });
            len += part.size();
        }
        LayoutPart { first, members, ..LayoutPart::run(0, len) }
    }
}

/// Adds `next` to the list, or extends the last part if `next` continues it.
fn append(list: &mut Vec<LayoutPart>, next: LayoutPart) {
    if let Some(last) = list.last_mut() {
        let distance = next.displacement.wrapping_sub(last.displacement);
        if last.is_single_run() && next.is_single_run() && distance == last.len as isize {
            last.len += next.len;
            return;
        }
        let stride = if last.count == 1 { distance } else { last.stride };
        let in_step =
            distance == stride.wrapping_mul(last.count as isize) && (next.count == 1 || next.stride == stride);
        if in_step && (last.len, last.list()) == (next.len, next.list()) {
            *last = LayoutPart { count: last.count + next.count, stride, ..*last };
            return;
        }
    }
    list.push(next);
}
