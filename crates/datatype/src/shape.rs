//! The size and bounds of a type map.

use crate::{Family, Named, TypeMap};

#[derive(Clone, Copy, Default)]
pub(super) struct TypeShape {
    pub size: usize,
    pub external_size: usize,
    /// The number of basic elements.
    pub elements: usize,
    pub basic: Option<Named>,
    pub alignment: usize,
    pub lower: isize,
    pub upper: isize,
    pub true_lower: isize,
    pub true_upper: isize,
    /// Whether a marker sets the bound. It then sets the bound of every type made from this one.
    pub lower_marked: bool,
    pub upper_marked: bool,
}

impl TypeShape {
    pub fn of_named(named: Named) -> Self {
        let (elements, true_upper) = match named.members() {
            Some((_, index)) => (2, named.index_displacement() + index.size()),
            None => (usize::from(named.family() != Family::Marker), named.size()),
        };
        Self {
            size: named.size(),
            external_size: named.external_size(),
            elements,
            basic: Some(named),
            alignment: named.alignment(),
            lower: 0,
            upper: named.extent() as isize,
            true_lower: 0,
            true_upper: true_upper as isize,
            lower_marked: named == Named::Lb,
            upper_marked: named == Named::Ub,
        }
    }

    /// `None` if a size, a bound or an extent does not fit in an address.
    pub fn of_map(map: &TypeMap) -> Option<Self> {
        let mut new = Self { alignment: 1, ..Self::default() };
        // Each is the least and the greatest displacement seen.
        let [mut data, mut padded, mut lower_marks, mut upper_marks] = [None; 4];
        let last_repetition = reach(map.count, map.stride)?;

        for block in map.blocks.iter().filter(|block| map.count > 0 && block.length > 0) {
            let old = block.datatype.shape();
            let last_element = reach(block.length, block.datatype.extent())?;
            let first = block.displacement.checked_add(last_repetition.min(0))?.checked_add(last_element.min(0))?;
            let last = block.displacement.checked_add(last_repetition.max(0))?.checked_add(last_element.max(0))?;
            let cover = |hull: Option<(isize, isize)>, lower, upper| {
                let (lower, upper) = (first.checked_add(lower)?, last.checked_add(upper)?);
                Some(hull.map_or((lower, upper), |(least, greatest)| (least.min(lower), greatest.max(upper))))
            };
            if old.lower_marked {
                lower_marks = Some(cover(lower_marks, old.lower, old.lower)?);
            }
            if old.upper_marked {
                upper_marks = Some(cover(upper_marks, old.upper, old.upper)?);
            }
            if old.size > 0 {
                data = Some(cover(data, old.true_lower, old.true_upper)?);
                padded = Some(cover(padded, old.lower, old.upper)?);
                new.basic = if new.size == 0 || new.basic == old.basic { old.basic } else { None };
                let copies = block.length.checked_mul(map.count)?;
                new.size = new.size.checked_add(copies.checked_mul(old.size)?)?;
                // Neither sum exceeds the size, so neither overflows.
                new.external_size += copies * old.external_size;
                new.elements += copies * old.elements;
                new.alignment = old.alignment.max(new.alignment);
            }
        }

        (new.true_lower, new.true_upper) = data.unwrap_or_default();
        (new.lower_marked, new.upper_marked) = (lower_marks.is_some(), upper_marks.is_some());
        new.lower = lower_marks.or(padded).unwrap_or_default().0;
        new.upper = upper_marks.or(padded).unwrap_or_default().1;
        if !new.upper_marked {
            // The standard's epsilon, which rounds the extent up to the alignment.
            new.upper = new.upper.checked_add(new.lower.checked_sub(new.upper)?.rem_euclid(new.alignment as isize))?;
        }
        let extents = new.upper.checked_sub(new.lower).and(new.true_upper.checked_sub(new.true_lower));
        (extents.is_some() && new.size <= isize::MAX as usize).then_some(new)
    }

    /// The same data between new markers.
    pub fn resized(self, lower: isize, extent: isize) -> Option<Self> {
        Some(Self { lower, upper: lower.checked_add(extent)?, lower_marked: true, upper_marked: true, ..self })
    }
}

/// How far the last of `count` things lies from the first.
fn reach(count: usize, stride: isize) -> Option<isize> {
    isize::try_from(count.saturating_sub(1)).ok()?.checked_mul(stride)
}
