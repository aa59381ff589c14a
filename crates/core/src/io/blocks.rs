//! A flattened file view: the runs that an access touches in a part of the file, which is held in a buffer.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use crate::datatype::strided::copy_slices;

/// `count` runs of `len` bytes, `stride` apart, from `start` in the buffer.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(super) struct StridedBlock {
    pub start: usize,
    pub stride: isize,
    pub len: usize,
    pub count: usize,
}

/// Which bytes of a buffer have been written, a bit for each.
pub(super) struct Coverage(Vec<u64>);

pub(super) fn runs(blocks: &[StridedBlock]) -> impl Iterator<Item = Range<usize>> + Clone {
    blocks.iter().flat_map(|block| (0..block.count).map(|index| block.run(index)))
}

/// The runs must ascend.
pub(super) fn scatter(blocks: &[StridedBlock], mut packed: &[u8], buffer: &mut [u8]) {
    for &StridedBlock { start, stride, len, count } in blocks {
        let from = packed.split_off(..len * count).expect("the runs add up");
        copy_slices((from, len), (&mut buffer[start..], stride as usize), len, count);
    }
}

/// The inverse of [`scatter`].
pub(super) fn gather(blocks: &[StridedBlock], buffer: &[u8], mut packed: &mut [u8]) {
    for &StridedBlock { start, stride, len, count } in blocks {
        let to = packed.split_off_mut(..len * count).expect("the runs add up");
        copy_slices((&buffer[start..], stride as usize), (to, len), len, count);
    }
}

impl StridedBlock {
    /// From the start of the first run to the end of the last, which must not come before it.
    pub fn hull(&self) -> Range<usize> {
        self.start..self.run(self.count - 1).end
    }

    fn run(&self, index: usize) -> Range<usize> {
        let start = self.start.wrapping_add_signed(self.stride * index as isize);
        start..start + self.len
    }
}

impl Coverage {
    pub fn new(len: usize) -> Self {
        Self(vec![0; len / 64 + 1])
    }

    pub fn mark(&mut self, blocks: &[StridedBlock]) {
        runs(blocks).for_each(|run| {
            let (first, last) = (run.start / 64, (run.end - 1) / 64);
            let (head, tail) = (u64::MAX << (run.start % 64), u64::MAX >> (63 - (run.end - 1) % 64));
            if first == last {
                self.0[first] |= head & tail;
            } else {
                self.0[first] |= head;
                self.0[first + 1..last].iter_mut().for_each(|word| *word = u64::MAX);
                self.0[last] |= tail;
            }
        });
    }

    /// The longest ranges that have no gaps.
    pub fn ranges(&self) -> impl Iterator<Item = Range<usize>> {
        let after = |from| {
            let start = self.next(from, 0)?;
            Some(start..self.next(start, u64::MAX).expect("the last bit is past the buffer"))
        };
        std::iter::successors(after(0), move |range| after(range.end))
    }

    /// The first bit from `from` on that differs from those of `unlike`.
    fn next(&self, from: usize, unlike: u64) -> Option<usize> {
        let first = (self.0[from / 64] ^ unlike) & u64::MAX << (from % 64);
        let rest = self.0[from / 64 + 1..].iter().map(|word| word ^ unlike);
        let (index, word) = std::iter::once(first).chain(rest).enumerate().find(|&(_, word)| word != 0)?;
        Some((from / 64 + index) * 64 + word.trailing_zeros() as usize)
    }
}
