//! The type signature: the sequence of basic types, without their displacements.

use crate::{Datatype, Definition, Named};

impl Datatype {
    /// The number of basic elements in one element of this type. A pair has two.
    pub fn elements(&self) -> usize {
        self.shape().elements
    }

    /// `MPI_Get_count`: how many of this type `bytes` of packed data hold, or `None` if they end inside one.
    #[inline]
    pub fn count_in(&self, bytes: usize) -> Option<usize> {
        match self.size() {
            0 => (bytes == 0).then_some(0),
            size => bytes.is_multiple_of(size).then_some(bytes / size),
        }
    }

    /// `MPI_Get_elements`: how many basic elements `bytes` of packed data hold, or `None` if they end inside one.
    pub fn elements_in(&self, bytes: usize) -> Option<usize> {
        self.convert(bytes, Self::size, Self::elements)
    }

    /// `MPI_Status_set_elements`: the packed size of the first `elements` basic elements, or `None` on overflow.
    pub fn size_of_elements(&self, elements: usize) -> Option<usize> {
        if self.size() == 0 { Some(0) } else { self.convert(elements, Self::elements, Self::size) }
    }

    /// Visits the signature of `count` elements as runs of one basic type. Pairs come as their members.
    pub fn signature<E>(&self, count: usize, mut visit: impl FnMut(Named, usize) -> Result<(), E>) -> Result<(), E> {
        // Each entry is a type, how many copies of its blocks are still to come, and the next of those blocks.
        let mut pending = vec![(self, count, None)];
        while let Some((datatype, count, next)) = pending.pop() {
            if count == 0 || datatype.size() == 0 {
                continue;
            }
            match (datatype.basic(), datatype.derived(), next) {
                (Some(basic), ..) => {
                    let count = count * (datatype.size() / basic.size());
                    match basic.members() {
                        Some((value, index)) => {
                            (0..count).try_for_each(|_| visit(value, 1).and_then(|()| visit(index, 1)))
                        }
                        None => visit(basic, count),
                    }?;
                }
                (_, Some(derived), None) => pending.push((datatype, count * derived.map.count, Some(0))),
                (_, Some(derived), Some(next)) => match derived.map.blocks.get(next) {
                    Some(block) => {
                        pending.extend([(datatype, count, Some(next + 1)), (&block.datatype, block.length, None)])
                    }
                    None => pending.push((datatype, count - 1, Some(0))),
                },
                (None, None, _) => unreachable!("a predefined type is its own basic type"),
            }
        }
        Ok(())
    }

    /// Takes the start of the signature, repeated without end, that measures `amount` by `from`, and measures it by `to`.
    fn convert(&self, mut amount: usize, from: fn(&Self) -> usize, to: fn(&Self) -> usize) -> Option<usize> {
        let (mut datatype, mut total) = (self, 0_usize);
        while amount > 0 {
            total = total.checked_add(amount.checked_div(from(datatype))?.checked_mul(to(datatype))?)?;
            amount %= from(datatype);
            if amount == 0 {
                break;
            }
            let map = match &datatype.0 {
                Definition::Derived(derived) => &derived.map,
                Definition::Named(named) => {
                    let value = Self::named(named.members()?.0);
                    return total.checked_add(to(&value)).filter(|_| amount == from(&value));
                }
            };
            let repetition = from(datatype) / map.count;
            total = total.checked_add(amount / repetition * (to(datatype) / map.count))?;
            amount %= repetition;
            for block in &map.blocks {
                datatype = &block.datatype;
                let Some(rest) = amount.checked_sub(block.length * from(datatype)) else { break };
                (amount, total) = (rest, total.checked_add(block.length * to(datatype))?);
            }
        }
        Some(total)
    }
}
