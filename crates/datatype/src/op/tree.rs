//! Combining many operands in one pass over them.

use std::mem::MaybeUninit;

use ferry_params::copies;
use ferry_system::cache::prefetch_for_read;
use smallvec::SmallVec;

use super::Reducer;

/// Operands are combined this many bytes at a time, so that the partial results stay in the first-level cache.
const STRIP: usize = 4 << 10;
/// The processor prefetches only so many streams by itself. More operands go in short strips, each prefetching the next.
const MOST_STREAMS: usize = 16;
const PREFETCHED_STRIP: usize = 512;

impl Reducer {
    /// Sets `out` to the operands combined along the aligned binary tree: `((0 1) (2 3)) ((4 5) 6)`.
    ///
    /// # Safety
    /// There are at least two operands. Each of them and `out` is valid for `bytes`, a multiple of the unit. `out` either
    /// is one of them or overlaps none.
    pub unsafe fn combine_all(&self, operands: &[*const u8], out: *mut u8, bytes: usize) {
        let prefetches = self.kernel().is_some() && operands.len() > MOST_STREAMS;
        let strip = if prefetches { PREFETCHED_STRIP } else { STRIP };
        let strip = if bytes <= strip { bytes } else { strip.next_multiple_of(self.unit()) };
        let (stride, depth) = (strip.next_multiple_of(size_of::<u128>()), operands.len().next_power_of_two().ilog2());
        let words = 2 * (depth as usize - 1) * stride / size_of::<u128>();
        let mut partials = SmallVec::<[MaybeUninit<u128>; 256]>::with_capacity(words);
        let mut tree = Strip { reducer: self, offset: 0, len: 0, ahead: 0, stride };
        copies::count_as(bytes, || {
            while tree.offset < bytes {
                tree.len = strip.min(bytes - tree.offset);
                tree.ahead = if prefetches { strip.min(bytes - tree.offset - tree.len) } else { 0 };
                // SAFETY: the caller's promise, and there is room for two partial results at each level below the top.
                unsafe { tree.combine(operands, out.add(tree.offset), partials.as_mut_ptr().cast()) };
                tree.offset += strip;
            }
        });
    }
}

/// The same bytes of every operand.
struct Strip<'a> {
    reducer: &'a Reducer,
    offset: usize,
    len: usize,
    /// How much of the next strip to prefetch.
    ahead: usize,
    /// From one partial result to the next.
    stride: usize,
}

impl Strip<'_> {
    unsafe fn combine(&self, operands: &[*const u8], out: *mut u8, partials: *mut u8) {
        let (left, right) = operands.split_at(operands.len().next_power_of_two() / 2);
        // SAFETY: as for `combine_all`. The right half's partial results leave the left half's result alone.
        unsafe {
            let result = |half: &[*const u8], place: *mut u8| match half {
                [operand] => {
                    let next = operand.add(self.offset + self.len);
                    (0..self.ahead).step_by(64).for_each(|at| prefetch_for_read(next.add(at)));
                    operand.add(self.offset)
                }
                _ => {
                    self.combine(half, place, place.add(self.stride));
                    place.cast_const()
                }
            };
            let left = result(left, partials);
            self.reducer.combine(left, result(right, partials.wrapping_add(self.stride)), out, self.len);
        }
    }
}
