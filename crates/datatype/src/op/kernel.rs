//! Which loop applies each predefined operation to each predefined type.

use ferry_params::copies;

use super::Builtin;
use super::arithmetic::*;
use super::loops::{Function, keep_left, keep_right, narrow, wide};
use crate::{Family, Named, Scalar};

/// A predefined operation on one predefined type.
#[derive(Clone, Copy, Debug)]
pub struct Kernel {
    function: Function,
    /// The unit, shifted left by 8, and the operation's number. One word, since smaller fields stall the loads that
    /// copy them.
    unit_and_code: usize,
}

impl Kernel {
    /// `None` if the operation has no meaning for the type.
    #[inline]
    pub fn new(builtin: Builtin, named: Named) -> Option<Self> {
        let function = FUNCTIONS[usize::from(ROW_OF[named.slot()])][column(builtin)]?;
        Some(Self::of(function, named.size(), builtin))
    }

    /// The packed bytes of one element.
    #[inline]
    pub fn unit(self) -> usize {
        self.unit_and_code >> 8
    }

    /// The number of its [`Builtin`].
    #[inline]
    pub fn code(self) -> u8 {
        self.unit_and_code as u8
    }

    /// Sets `out[i]` to `left[i] op right[i]`.
    ///
    /// # Safety
    /// Each pointer is valid for `bytes`, a multiple of the unit. `out` either is an input or does not overlap it.
    #[inline]
    pub unsafe fn apply(self, left: *const u8, right: *const u8, out: *mut u8, bytes: usize) {
        copies::count(bytes);
        // SAFETY: the caller's promise.
        unsafe { (self.function)(left, right, out, bytes) }
    }

    /// For data that is only moved.
    pub(super) fn of_bytes(builtin: Builtin) -> Self {
        let function = if builtin == Builtin::Replace { keep_right } else { keep_left };
        Self::of(function, 1, builtin)
    }

    #[inline]
    fn of(function: Function, unit: usize, builtin: Builtin) -> Self {
        Self { function, unit_and_code: unit << 8 | builtin as usize }
    }
}

const COLUMNS: usize = 32;

#[inline]
const fn column(builtin: Builtin) -> usize {
    builtin as usize % COLUMNS
}

static ROW_OF: [u8; Named::SLOTS] = {
    let mut table = [0; Named::SLOTS];
    let mut index = 0;
    while index < Named::ALL.len() {
        table[Named::ALL[index].slot()] = index as u8;
        index += 1;
    }
    table
};

static FUNCTIONS: [[Option<Function>; COLUMNS]; Named::ALL.len()] = {
    let mut table = [[None; COLUMNS]; Named::ALL.len()];
    let mut cell = 0;
    while cell < Named::ALL.len() * Builtin::ALL.len() {
        let (row, builtin) = (cell / Builtin::ALL.len(), Builtin::ALL[cell % Builtin::ALL.len()]);
        table[row][column(builtin)] = select(builtin, Named::ALL[row]);
        cell += 1;
    }
    table
};

/// The vector loop, for the types that the hardware has vectors of.
macro_rules! wide {
    ($operation:ty, $value:ty) => {
        wide::<$operation, $value, { 64 / size_of::<$value>() }>
    };
}

/// Chooses by width alone, for operations in which the sign plays no part.
macro_rules! by_width {
    ($operation:ty, $scalar:expr) => {
        match $scalar.size() {
            1 => wide!($operation, u8),
            2 => wide!($operation, u16),
            4 => wide!($operation, u32),
            8 => wide!($operation, u64),
            _ => narrow::<$operation, u128>,
        }
    };
}

macro_rules! by_precision {
    ($operation:ty, $scalar:expr) => {
        match $scalar {
            Scalar::F16 => narrow::<$operation, Half>,
            Scalar::BF16 => narrow::<$operation, Bfloat>,
            Scalar::F32 => wide!($operation, f32),
            Scalar::F64 => wide!($operation, f64),
            Scalar::F128 => narrow::<$operation, Quad>,
            _ => narrow::<$operation, LongDouble>,
        }
    };
}

macro_rules! by_order {
    ($operation:ty, $scalar:expr) => {
        match $scalar {
            Scalar::I8 => wide!($operation, i8),
            Scalar::I16 => wide!($operation, i16),
            Scalar::I32 => wide!($operation, i32),
            Scalar::I64 => wide!($operation, i64),
            Scalar::I128 => narrow::<$operation, i128>,
            Scalar::U8 => wide!($operation, u8),
            Scalar::U16 => wide!($operation, u16),
            Scalar::U32 => wide!($operation, u32),
            Scalar::U64 => wide!($operation, u64),
            floating => by_precision!($operation, floating),
        }
    };
}

macro_rules! by_pair {
    ($operation:ty, $named:expr) => {
        match $named {
            Named::FloatInt => narrow::<$operation, Located<f32, i32>>,
            Named::DoubleInt => narrow::<$operation, Located<f64, i32>>,
            Named::LongInt => narrow::<$operation, Located<i64, i32>>,
            Named::ShortInt => narrow::<$operation, Located<i16, i32>>,
            Named::LongDoubleInt => narrow::<$operation, Located<LongDouble, i32>>,
            Named::TwoWideInteger => narrow::<$operation, Located<i64, i64>>,
            Named::TwoReal => narrow::<$operation, Located<f32, f32>>,
            Named::TwoDoublePrecision => narrow::<$operation, Located<f64, f64>>,
            _ => narrow::<$operation, Located<i32, i32>>,
        }
    };
}

/// The standard's table of the operations that each group of types allows, and the pairs that are tolerated besides.
const fn select(builtin: Builtin, named: Named) -> Option<Function> {
    use Family::{Byte, Integer, Logical, Marker, Opaque, Pair, Real};
    let scalar = named.scalar();
    let family = match named.family() {
        Byte | Logical | Opaque if builtin.is_tolerated_on(named) => Integer,
        family => family,
    };
    Some(match (builtin, family) {
        (_, Marker) => return None,
        (Builtin::Replace, _) => keep_right,
        (Builtin::NoOp, _) => keep_left,
        (Builtin::Min, Integer | Real) => by_order!(Min, scalar),
        (Builtin::Max, Integer | Real) => by_order!(Max, scalar),
        (Builtin::Sum, Integer) => by_width!(Sum, scalar),
        (Builtin::Sum, Real | Family::Complex) => by_precision!(Sum, scalar),
        (Builtin::Prod, Integer) => by_width!(Prod, scalar),
        (Builtin::Prod, Real) => by_precision!(Prod, scalar),
        (Builtin::Prod, Family::Complex) => match scalar {
            Scalar::F16 => narrow::<Prod, Complex<Half>>,
            Scalar::F32 => narrow::<Prod, Complex<f32>>,
            Scalar::F64 => narrow::<Prod, Complex<f64>>,
            Scalar::F128 => narrow::<Prod, Complex<Quad>>,
            _ => narrow::<Prod, Complex<LongDouble>>,
        },
        (Builtin::Land, Integer | Logical) => by_width!(Land, scalar),
        (Builtin::Lor, Integer | Logical) => by_width!(Lor, scalar),
        (Builtin::Lxor, Integer | Logical) => by_width!(Lxor, scalar),
        (Builtin::Land, Real) => by_precision!(Land, scalar),
        (Builtin::Lor, Real) => by_precision!(Lor, scalar),
        (Builtin::Lxor, Real) => by_precision!(Lxor, scalar),
        (Builtin::Band, Integer | Byte) => wide!(Band, u8),
        (Builtin::Bor, Integer | Byte) => wide!(Bor, u8),
        (Builtin::Bxor, Integer | Byte) => wide!(Bxor, u8),
        (Builtin::Minloc, Pair) if named.is_ordered_pair() => by_pair!(Minloc, named),
        (Builtin::Maxloc, Pair) if named.is_ordered_pair() => by_pair!(Maxloc, named),
        _ => return None,
    })
}
