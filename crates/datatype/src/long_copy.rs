//! Copies of more than a few cache lines, steered round the places where `memcpy` is slow.

use ferry_params::FastPath;

/// Above this, glibc copies with `rep movsb`.
pub(crate) const LONG: usize = 2 << 10;
/// glibc leaves `rep movsb` for a loop once a copy outgrows a core's own cache, and that is a quarter slower until the copy
/// outgrows the shared cache too. So the copies in between are cut into blocks.
const BLOCK: usize = 256 << 10;
const LONGEST_IN_BLOCKS: usize = 32 << 20;
/// A buffer this long mostly comes from main memory.
pub(crate) const UNCACHED: usize = 4 << 20;

/// Copies `len` bytes, which may overlap. `misses` says that the source is probably not in this core's caches.
///
/// # Safety
/// Both sides have `len` bytes, which is more than [`LONG`].
#[inline(never)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
pub(crate) unsafe fn copy(from: *const u8, to: *mut u8, len: usize, misses: bool) {
    // SAFETY: the caller's promise.
    unsafe {
        if len > LONGEST_IN_BLOCKS || from.addr().abs_diff(to.addr()) < len || !FastPath::TunedCopies.is_on() {
            return to.copy_from(from, len);
        }
        #[cfg(target_arch = "x86_64")]
        if streams::are_faster(from, to, misses) {
            return streams::copy(from, to, len);
        }
        for done in (0..len).step_by(BLOCK) {
            to.add(done).copy_from_nonoverlapping(from.add(done), BLOCK.min(len - done));
        }
    }
}

/// Writes to main memory, without fetching the target's lines first.
pub(crate) fn non_temporal(from: &[u8], to: &mut [u8]) {
    #[cfg(target_arch = "x86_64")]
    let (from, to) = {
        use std::arch::x86_64::{__m128i, _mm_sfence, _mm_stream_si128};
        let (head, lines, tail) = bytemuck::pod_align_to_mut::<u8, [__m128i; 4]>(to);
        let (front, rest) = from.split_at(head.len());
        head.copy_from_slice(front);
        let (middle, back) = rest.as_chunks::<{ size_of::<[__m128i; 4]>() }>();
        // SAFETY: the targets are aligned, and the fence orders these stores before any that tells of them.
        unsafe {
            for (line, bytes) in lines.iter_mut().zip(middle) {
                let values: [__m128i; 4] = bytemuck::cast(*bytes);
                line.iter_mut().zip(values).for_each(|(place, value)| _mm_stream_si128(place, value));
            }
            _mm_sfence();
        }
        (back, tail)
    };
    to.copy_from_slice(from);
}

#[cfg(target_arch = "x86_64")]
mod streams {
    use std::arch::x86_64::__m256i;

    type Line = [__m256i; 2];
    const LINE: usize = size_of::<Line>();
    const STREAMS: usize = 4;
    const PAGE: usize = 4096;

    /// On Zen 3, `rep movsb` is 15 to 30 times slower if the target lies less than a vector further into its page
    /// than the source does, as a long block from `malloc` does against a window. Before AVX-512 it also keeps too few misses
    /// under way to use the bandwidth of main memory, or of a far core's cache.
    pub fn are_faster(from: *const u8, to: *mut u8, misses: bool) -> bool {
        let is_aliased = (1..LINE).contains(&(to.addr().wrapping_sub(from.addr()) % PAGE));
        (is_aliased || (misses && !is_x86_feature_detected!("avx512f"))) && is_x86_feature_detected!("avx2")
    }

    /// Copies several stretches side by side, a line of each in turn.
    ///
    /// # Safety
    /// Both sides have `len` bytes, at least a line, and do not overlap.
    #[target_feature(enable = "avx2")]
    pub unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
        let head = to.align_offset(LINE);
        let stretch = (len - head) / (STREAMS * LINE) * LINE;
        // SAFETY: each line lies within `len` bytes.
        let line =
            |at| unsafe { to.add(at).cast::<Line>().write_unaligned(from.add(at).cast::<Line>().read_unaligned()) };
        line(0);
        for at in (head..head + stretch).step_by(LINE) {
            (0..STREAMS).for_each(|stream| line(at + stream * stretch));
        }
        (head + STREAMS * stretch..len).step_by(LINE).for_each(|at| line(at.min(len - LINE)));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn every_way_copies_just_its_bytes(
            len in prop_oneof![LONG + 1..2 * LONG, LONG + 1..BLOCK + BLOCK / 4],
            first in 0..4096_usize,
            (pages, offset) in (0..BLOCK / 2048, 0..128_usize),
            (goes_up, misses) in any::<(bool, bool)>(),
        ) {
            let second = first + 4096 * pages + offset;
            let (from, to) = if goes_up { (first, second) } else { (second, first) };
            let mut copied = Vec::from_iter((0..second + len + 64).map(|at| (at % 251) as u8));
            let (mut expected, start) = (copied.clone(), copied.as_mut_ptr());
            // SAFETY: both ranges lie in the vector.
            unsafe { copy(start.add(from), start.add(to), len, misses) };
            expected.copy_within(from..from + len, to);
            prop_assert!(copied == expected);

            let mut streamed = vec![0; offset + len + 64];
            non_temporal(&copied[first..][..len], &mut streamed[offset..][..len]);
            prop_assert!(streamed == [&vec![0; offset], &copied[first..][..len], &[0; 64]].concat());
        }
    }
}
