//! The size and bounds of a type map.

use super::{Family, Named, TypeMap};

#[derive(Clone, Copy)]
pub(super) struct Shape {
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

impl Shape {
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
        let (mut size, mut external_size, mut elements, mut alignment) = (0_usize, 0, 0, 1);
        let mut basic = None;
        let [mut data, mut padded, mut lower_marks, mut upper_marks] = [Hull::default(); 4];
        let last_repetition = reach(map.count, map.stride)?;

        for block in map.blocks.iter().filter(|block| map.count > 0 && block.length > 0) {
            let old = block.datatype.shape();
            let last_element = reach(block.length, block.datatype.extent())?;
            let first = block.displacement.checked_add(last_repetition.min(0))?.checked_add(last_element.min(0))?;
            let last = block.displacement.checked_add(last_repetition.max(0))?.checked_add(last_element.max(0))?;
            let cover = |hull: &mut Hull, lower: isize, upper: isize| {
                hull.cover(first.checked_add(lower)?, last.checked_add(upper)?);
                Some(())
            };
            if old.lower_marked {
                cover(&mut lower_marks, old.lower, old.lower)?;
            }
            if old.upper_marked {
                cover(&mut upper_marks, old.upper, old.upper)?;
            }
            if old.size > 0 {
                cover(&mut data, old.true_lower, old.true_upper)?;
                cover(&mut padded, old.lower, old.upper)?;
                basic = if size == 0 || basic == old.basic { old.basic } else { None };
                let copies = block.length.checked_mul(map.count)?;
                size = size.checked_add(copies.checked_mul(old.size)?)?;
                // Neither of these exceeds the size.
                external_size += copies * old.external_size;
                elements += copies * old.elements;
                alignment = old.alignment.max(alignment);
            }
        }

        let (true_lower, true_upper) = data.0.unwrap_or_default();
        let lower = lower_marks.0.or(padded.0).unwrap_or_default().0;
        let upper = match upper_marks.0 {
            Some((_, upper)) => upper,
            None => {
                let upper = padded.0.unwrap_or_default().1;
                upper.checked_add(lower.checked_sub(upper)?.rem_euclid(alignment as isize))?
            }
        };
        isize::try_from(size).ok().and(upper.checked_sub(lower)).and(true_upper.checked_sub(true_lower))?;
        let (lower_marked, upper_marked) = (lower_marks.0.is_some(), upper_marks.0.is_some());
        Some(Self {
            size,
            external_size,
            elements,
            basic,
            alignment,
            lower,
            upper,
            true_lower,
            true_upper,
            lower_marked,
            upper_marked,
        })
    }

    /// The same data between new markers.
    pub fn resized(self, lower: isize, extent: isize) -> Option<Self> {
        Some(Self { lower, upper: lower.checked_add(extent)?, lower_marked: true, upper_marked: true, ..self })
    }
}

/// The least and the greatest displacement seen.
#[derive(Clone, Copy, Default)]
struct Hull(Option<(isize, isize)>);

impl Hull {
    fn cover(&mut self, lower: isize, upper: isize) {
        let (least, greatest) = self.0.unwrap_or((lower, upper));
        self.0 = Some((least.min(lower), greatest.max(upper)));
    }
}

/// How far the last of `count` things lies from the first.
fn reach(count: usize, stride: isize) -> Option<isize> {
    isize::try_from(count.saturating_sub(1)).ok()?.checked_mul(stride)
}
