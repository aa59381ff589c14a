//! The parts of a stretch of the file that one access touches, while the stretch is held in memory.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use crate::datatype::strided::{self, Runs};

/// `count` runs of `len` bytes, `stride` apart, from `start` in the stretch.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Piece {
    pub start: usize,
    pub stride: isize,
    pub len: usize,
    pub count: usize,
}

/// Which bytes of a stretch have been written, a bit for each.
pub(super) struct Coverage(Vec<u64>);

pub(super) fn runs(pieces: &[Piece]) -> impl Iterator<Item = Range<usize>> + Clone {
    pieces.iter().flat_map(|piece| (0..piece.count).map(|index| piece.run(index)))
}

pub(super) fn scatter(pieces: &[Piece], packed: &[u8], stretch: &mut [u8]) {
    for (scattered, stream, piece) in sides(pieces, stretch, packed.as_ptr().cast_mut(), packed.len()) {
        // SAFETY: `sides` has checked both against their slices, and only the stretch is written.
        unsafe { strided::copy(stream, scattered, piece.len, piece.count) }
    }
}

pub(super) fn gather(pieces: &[Piece], stretch: &mut [u8], packed: &mut [u8]) {
    for (scattered, stream, piece) in sides(pieces, stretch, packed.as_mut_ptr(), packed.len()) {
        // SAFETY: `sides` has checked both against their slices.
        unsafe { strided::copy(scattered, stream, piece.len, piece.count) }
    }
}

impl Piece {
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

    pub fn mark(&mut self, pieces: &[Piece]) {
        runs(pieces).for_each(|run| {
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
            Some(start..self.next(start, u64::MAX).expect("the last bit is past the stretch"))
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

/// Each piece's place in the stretch and in the packed bytes.
fn sides<'a>(
    pieces: &'a [Piece],
    stretch: &'a mut [u8],
    packed: *mut u8,
    packed_len: usize,
) -> impl Iterator<Item = (Runs, Runs, &'a Piece)> {
    pieces.iter().scan(0, move |done, piece| {
        let stream = Runs { first: packed.wrapping_add(*done), stride: piece.len as isize };
        *done += piece.len * piece.count;
        assert!(*done <= packed_len && (piece.stride >= 0 || piece.count == 1));
        Some((Runs { first: stretch[piece.hull()].as_mut_ptr(), stride: piece.stride }, stream, piece))
    })
}
