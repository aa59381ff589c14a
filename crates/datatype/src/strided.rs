//! The copy loop under packing and unpacking, specialised by the length of a run.

use ferry_params::FastPath;
use ferry_system::cache::prefetch_for_read;

use crate::long_copy::{self, LONG};

/// With this stride a page has too few runs for the processor's own prefetching, which stops at each page's end.
const SPARSE: usize = 512;
/// In runs.
const READ_AHEAD: usize = 32;

/// One side of a copy: the first run, and the distance to the next.
#[derive(Clone, Copy)]
pub(crate) struct Runs {
    pub first: *mut u8,
    pub stride: isize,
}

/// Copies `count` runs of `len` bytes between two slices, each given with the distance from one run to the next.
pub fn copy_slices((from, from_stride): (&[u8], usize), (to, to_stride): (&mut [u8], usize), len: usize, count: usize) {
    let reach = |stride: usize| stride.saturating_mul(count.saturating_sub(1)).saturating_add(len);
    assert!(reach(from_stride) <= from.len() && reach(to_stride) <= to.len());
    let from = Runs { first: from.as_ptr().cast_mut(), stride: from_stride as isize };
    // SAFETY: the last run of each side ends within its slice.
    unsafe { copy(from, Runs { first: to.as_mut_ptr(), stride: to_stride as isize }, len, count) }
}

/// Copies `count` runs of `len` bytes.
///
/// # Safety
/// Every run of `from` is readable, every run of `to` is writable, and the two sides do not overlap.
pub(crate) unsafe fn copy(from: Runs, to: Runs, len: usize, count: usize) {
    #[cfg(target_arch = "x86_64")]
    if len < 8
        && FastPath::TunedCopies.is_on()
        && count >= 64
        && [from, to].iter().all(|side| (len as isize..=16).contains(&side.stride))
        && is_x86_feature_detected!("avx512vbmi2")
    {
        // SAFETY: the caller's promise, and every processor with these instructions has the earlier ones.
        return unsafe { shuffle(from, to, len, count) };
    }
    // SAFETY: the caller's promise; and each arm's moves are no wider than `len`, which two of them cover.
    unsafe {
        match len {
            0 => {}
            1 => each(from, to, count, |from, to| once::<1>(from, to)),
            2 => each(from, to, count, |from, to| once::<2>(from, to)),
            3 => each(from, to, count, |from, to| once::<3>(from, to)),
            4 => each(from, to, count, |from, to| once::<4>(from, to)),
            5..8 => each(from, to, count, |from, to| twice::<4>(from, to, len)),
            8 => each(from, to, count, |from, to| once::<8>(from, to)),
            9..16 => each(from, to, count, |from, to| twice::<8>(from, to, len)),
            16 => each(from, to, count, |from, to| once::<16>(from, to)),
            17..=32 => each(from, to, count, |from, to| twice::<16>(from, to, len)),
            33..=64 => each(from, to, count, |from, to| twice::<32>(from, to, len)),
            65..=128 => each(from, to, count, |from, to| twice::<64>(from, to, len)),
            129..=LONG => each(from, to, count, |from, to| to.copy_from_nonoverlapping(from, len)),
            _ => each(from, to, count, |from, to| long_copy::copy(from, to, len, false)),
        }
    }
}

/// Moves as many short runs at once as a vector spans. Masks keep the loads and stores off the gaps.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512bw,avx512vbmi2")]
unsafe fn shuffle(from: Runs, to: Runs, len: usize, count: usize) {
    use std::arch::x86_64::*;
    let most = 64 / from.stride.max(to.stride) as usize;
    let masks = |runs| [from, to].map(|side| (0..runs).fold(0, |mask, _| mask << side.stride | ((1_u64 << len) - 1)));
    let step = |done: usize, [source, target]: [u64; 2]| {
        let [from, to] = [from, to].map(|side| side.first.wrapping_add(done * side.stride as usize).cast());
        // SAFETY: the masks cover only bytes of the runs.
        unsafe {
            let packed = _mm512_maskz_compress_epi8(source, _mm512_maskz_loadu_epi8(source, from));
            _mm512_mask_storeu_epi8(to, target, _mm512_maskz_expand_epi8(target, packed));
        }
    };
    let whole = masks(most);
    (0..count / most).for_each(|vector| step(vector * most, whole));
    step(count / most * most, masks(count % most));
}

#[inline(always)]
fn each(from: Runs, to: Runs, count: usize, copy_run: impl Fn(*const u8, *mut u8)) {
    let (mut source, mut target) = (from.first, to.first);
    if from.stride.unsigned_abs() >= SPARSE && count > READ_AHEAD && FastPath::TunedCopies.is_on() {
        return (0..count as isize).for_each(|run| {
            prefetch_for_read(source.wrapping_offset(from.stride.wrapping_mul(run + READ_AHEAD as isize)));
            copy_run(source.wrapping_offset(run * from.stride), target.wrapping_offset(run * to.stride));
        });
    }
    let mut step = || {
        copy_run(source, target);
        (source, target) = (source.wrapping_offset(from.stride), target.wrapping_offset(to.stride));
    };
    for _ in 0..count / 4 {
        step();
        step();
        step();
        step();
    }
    for _ in 0..count % 4 {
        step();
    }
}

#[inline(always)]
unsafe fn once<const WIDTH: usize>(from: *const u8, to: *mut u8) {
    // SAFETY: the caller has `WIDTH` bytes on either side.
    unsafe { to.copy_from_nonoverlapping(from, WIDTH) }
}

/// Covers a run with two moves, one from either end, that overlap in the middle.
#[inline(always)]
unsafe fn twice<const WIDTH: usize>(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller has `len` bytes on either side, and `len` is at least `WIDTH`.
    unsafe {
        once::<WIDTH>(from, to);
        once::<WIDTH>(from.add(len - WIDTH), to.add(len - WIDTH));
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
        fn runs_of_any_length_are_copied_and_gaps_left_alone(
            len in prop_oneof![1..8_usize, 1..200_usize, LONG - 8..LONG + 200],
            gaps in (prop_oneof![4 => 0..12_usize, 1 => Just(SPARSE)], 0..12_usize),
            count in 0..150_usize,
        ) {
            let [from_stride, to_stride] = [len + gaps.0, len + gaps.1];
            let from = Vec::from_iter((0..from_stride * count + len).map(|at| (at % 251) as u8));
            let (mut to, mut expected) = (vec![255; to_stride * count + 64 + len], vec![255; to_stride * count + 64 + len]);
            copy_slices((&from, from_stride), (&mut to, to_stride), len, count);
            for run in 0..count {
                expected[run * to_stride..][..len].copy_from_slice(&from[run * from_stride..][..len]);
            }
            prop_assert!(to == expected);
        }
    }
}
