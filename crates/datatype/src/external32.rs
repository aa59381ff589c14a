//! The portable representation: big-endian, with sizes that the standard fixes.

use std::convert::Infallible;

use ferry_error::Result;
use rustc_apfloat::ieee::{Quad, X87DoubleExtended};
use rustc_apfloat::{Float, FloatConvert};

use crate::{Datatype, Family, Named, Scalar};

/// The bytes that `count` elements take.
pub fn size(datatype: &Datatype, count: usize) -> Result<usize> {
    // No type is larger in external32 than in memory, so this check covers the product below.
    datatype.packed_size(count)?;
    Ok(count * datatype.shape().external_size)
}

/// Converts `count` packed elements. `external` has their [`size`].
pub fn encode(datatype: &Datatype, count: usize, mut packed: &[u8], mut external: &mut [u8]) {
    let Ok(()) = datatype.signature::<Infallible>(count, |basic, count| {
        let from = packed.split_off(..count * basic.size()).expect("the packed data holds the elements");
        let to = external.split_off_mut(..count * basic.external_size()).expect("the elements have room");
        encode_basic(basic, from, to);
        Ok(())
    });
}

/// The inverse of [`encode`].
pub fn decode(datatype: &Datatype, count: usize, mut external: &[u8], mut packed: &mut [u8]) {
    let Ok(()) = datatype.signature::<Infallible>(count, |basic, count| {
        let from = external.split_off(..count * basic.external_size()).expect("the external data holds the elements");
        let to = packed.split_off_mut(..count * basic.size()).expect("the elements have room");
        decode_basic(basic, from, to);
        Ok(())
    });
}

/// Converts values of one basic type. An integer that is narrower in external32 keeps its low bytes.
pub fn encode_basic(basic: Named, native: &[u8], external: &mut [u8]) {
    let (native_size, external_size) = scalar_sizes(basic);
    for (from, to) in native.chunks_exact(native_size).zip(external.chunks_exact_mut(external_size)) {
        let bits = from.iter().rev().fold(0, |bits, &byte| bits << 8 | u128::from(byte));
        let bits = if is_x87(basic) { convert::<X87DoubleExtended, Quad>(bits) } else { bits };
        to.copy_from_slice(&bits.to_be_bytes()[16 - external_size..]);
    }
}

/// The inverse of [`encode_basic`].
pub fn decode_basic(basic: Named, external: &[u8], native: &mut [u8]) {
    let (native_size, external_size) = scalar_sizes(basic);
    for (from, to) in external.chunks_exact(external_size).zip(native.chunks_exact_mut(native_size)) {
        let sign = if basic.scalar() == Scalar::I64 && from[0] >= 0x80 { u128::MAX } else { 0 };
        let bits = from.iter().fold(sign, |bits, &byte| bits << 8 | u128::from(byte));
        let bits = if is_x87(basic) { convert::<Quad, X87DoubleExtended>(bits) } else { bits };
        to.copy_from_slice(&bits.to_le_bytes()[..native_size]);
    }
}

const _: () = assert!(cfg!(target_endian = "little") && usize::BITS == 64);

fn scalar_sizes(basic: Named) -> (usize, usize) {
    let scalars = if basic.family() == Family::Complex { 2 } else { 1 };
    (basic.size() / scalars, basic.external_size() / scalars)
}

/// A `long double` travels as an IEEE quadruple, which on x86 it is not.
fn is_x87(basic: Named) -> bool {
    cfg!(target_arch = "x86_64") && basic.scalar() == Scalar::LongDouble
}

/// The same number in another format. Any padding above the format's own bits is ignored.
fn convert<From: FloatConvert<To>, To: Float>(bits: u128) -> u128 {
    From::from_bits(bits & u128::MAX >> (128 - From::BITS)).convert(&mut false).value.to_bits()
}
