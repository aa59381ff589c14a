//! The array descriptors of gfortran 8 and later, and of Intel's compilers. Both call the same symbols.

use std::slice;

use crate::call::Word;

/// The words that both kinds have.
#[repr(C)]
pub struct Descriptor([isize; 5]);

/// The array that a descriptor describes.
pub struct Section<'a> {
    pub base: Word,
    pub element_size: usize,
    /// Intel's are an extent, a stride in bytes and a lower bound; gfortran's a stride, a lower and an upper bound.
    dimensions: &'a [[isize; 3]],
    /// The bytes that a stride of gfortran's counts in, which for `a%x` are more than an element's.
    stride_unit: Option<isize>,
}

impl Section<'_> {
    /// # Safety
    /// The word is the address of a descriptor that outlives the result.
    pub unsafe fn new(descriptor: Word) -> Self {
        let words = descriptor as *const isize;
        // SAFETY: the caller's promise.
        let Descriptor([base, second, third, fourth, fifth]) = unsafe { words.cast::<Descriptor>().read() };
        // gfortran has the rank and a type, which is never 0, where Intel has the unused half of its flags.
        let (element_size, rank, header_words, stride_unit) = match fourth >> 32 {
            0 => (second, fifth, 6, None),
            rank_and_type => (third, rank_and_type & 0xff, 5, Some(fifth.max(third))),
        };
        // SAFETY: the header is followed by a dimension for each rank.
        let dimensions = unsafe { slice::from_raw_parts(words.add(header_words).cast(), rank as usize) };
        Self { base: base as Word, element_size: element_size as usize, dimensions, stride_unit }
    }

    /// For each dimension, the number of elements and the bytes between them. An assumed size is negative.
    pub fn shape(&self) -> impl Iterator<Item = (isize, isize)> {
        self.dimensions.iter().map(|&dimension| match (self.stride_unit, dimension) {
            (Some(unit), [stride, lower, upper]) => (upper - lower + 1, stride * unit),
            (None, [extent, stride, _]) => (extent, stride),
        })
    }

    pub fn is_contiguous(&self) -> bool {
        let mut dense = self.element_size as isize;
        let is_dense = |(count, step): (isize, isize)| {
            let expected = dense;
            dense = dense.wrapping_mul(count);
            count == 1 || step == expected
        };
        self.shape().all(is_dense) || self.shape().any(|(count, _)| count <= 0)
    }
}
