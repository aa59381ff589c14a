//! The result of `MPI_WTIME` and `MPI_WTICK`, for callers that expect a real of 8 bytes and those that expect 16.
//!
//! Open MPI's `mpif.h` declares them `DOUBLE PRECISION`, which `-fdefault-real-8` widens, and `-freal-8-real-16` widens
//! every declaration. Both sizes come back in the same vector register. Its low half is the short real, and its high
//! half has the long one's exponent and first 48 bits, beyond which the low half is harmless noise.

cfg_select! {
    target_arch = "x86_64" => { type Register = std::arch::x86_64::__m128i; }
    target_arch = "aarch64" => { type Register = std::arch::aarch64::uint64x2_t; }
    _ => { type Register = f64; }
}

#[repr(transparent)]
pub struct Seconds(Register);

impl From<f64> for Seconds {
    /// Times are never negative.
    fn from(seconds: f64) -> Self {
        const BIAS_DIFFERENCE: u64 = 16383 - 1023;
        let low = seconds.to_bits();
        let high = if low == 0 { 0 } else { (low >> 4) + (BIAS_DIFFERENCE << 48) };
        // SAFETY: a register is no longer than the two, and may hold any bits.
        Self(unsafe { std::mem::transmute_copy(&[low, high]) })
    }
}
