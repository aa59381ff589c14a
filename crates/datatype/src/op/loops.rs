//! The loops that apply an operation to arrays. The compiler vectorises one source for each instruction set, so
//! every variant gives the same bits.
//!
//! All of them have the contract of [`super::Kernel::apply`].

use super::arithmetic::BinaryOp;
use crate::buffer::copy_uncounted;

type In = *const u8;
type OutBytes = *mut u8;
pub(super) type Function = unsafe fn(left: In, right: In, out: OutBytes, bytes: usize);

/// One element at a time.
#[inline(never)]
pub(super) unsafe fn narrow<O: BinaryOp<T>, T: Copy>(left: In, right: In, out: OutBytes, bytes: usize) {
    let (left, right, out) = (left.cast::<T>(), right.cast::<T>(), out.cast::<T>());
    for i in 0..bytes / size_of::<T>() {
        // SAFETY: the element lies within `bytes`, and any bits are a valid `T`.
        unsafe { out.add(i).write_unaligned(O::apply(left.add(i).read_unaligned(), right.add(i).read_unaligned())) }
    }
}

/// `LANES` elements at a time, with the widest vectors that the processor has.
pub(super) unsafe fn wide<O: BinaryOp<T>, T: Copy, const LANES: usize>(
    left: In,
    right: In,
    out: OutBytes,
    bytes: usize,
) {
    // SAFETY: the caller's promise; and each variant runs only where its instructions were detected.
    unsafe {
        if bytes == size_of::<T>() {
            let [left, right] = [left, right].map(|operand| operand.cast::<T>().read_unaligned());
            return out.cast::<T>().write_unaligned(O::apply(left, right));
        } else if bytes < size_of::<[T; LANES]>() {
            return narrow::<O, T>(left, right, out, bytes);
        }
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx512bw") {
            return avx512::<O, T, LANES>(left, right, out, bytes);
        } else if is_x86_feature_detected!("avx2") {
            return avx2::<O, T, LANES>(left, right, out, bytes);
        }
        vectors::<O, T, LANES>(left, right, out, bytes)
    }
}

pub(super) unsafe fn keep_left(left: In, _: In, out: OutBytes, bytes: usize) {
    if left != out {
        // SAFETY: the caller's promise.
        unsafe { copy_uncounted(left, out, bytes, false) }
    }
}

pub(super) unsafe fn keep_right(left: In, right: In, out: OutBytes, bytes: usize) {
    // SAFETY: the caller's promise.
    unsafe { keep_left(right, left, out, bytes) }
}

macro_rules! variant {
    ($name:ident, $features:literal) => {
        #[cfg(target_arch = "x86_64")]
        #[target_feature(enable = $features)]
        unsafe fn $name<O: BinaryOp<T>, T: Copy, const LANES: usize>(left: In, right: In, out: OutBytes, bytes: usize) {
            // SAFETY: the caller's promise.
            unsafe { vectors::<O, T, LANES>(left, right, out, bytes) }
        }
    };
}

variant!(avx2, "avx2");
variant!(avx512, "avx512bw");

/// Loads whole vectors before storing one. A plain loop would fall back to scalars whenever `out` is an input.
#[inline(always)]
unsafe fn vectors<O: BinaryOp<T>, T: Copy, const LANES: usize>(left: In, right: In, out: OutBytes, bytes: usize) {
    let (width, mut done) = (size_of::<[T; LANES]>(), 0);
    // SAFETY: every access lies within `bytes`, and any bits are a valid `T`.
    unsafe {
        // A store that straddles two cache lines costs as much as two.
        if bytes >= 16 * width && out.align_offset(64).is_multiple_of(size_of::<T>()) {
            done = out.align_offset(64);
            narrow::<O, T>(left, right, out, done);
        }
        while bytes - done >= width {
            let mut lanes = left.add(done).cast::<[T; LANES]>().read_unaligned();
            let others = right.add(done).cast::<[T; LANES]>().read_unaligned();
            for lane in 0..LANES {
                lanes[lane] = O::apply(lanes[lane], others[lane]);
            }
            out.add(done).cast::<[T; LANES]>().write_unaligned(lanes);
            done += width;
            // Without this fence the compiler vectorises the outer loop as well, into slow gathers.
            std::sync::atomic::compiler_fence(std::sync::atomic::Ordering::SeqCst);
        }
        if done < bytes {
            narrow::<O, T>(left.add(done), right.add(done), out.add(done), bytes - done);
        }
    }
}
