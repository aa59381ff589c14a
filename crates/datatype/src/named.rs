//! The predefined datatypes, and what each one is made of.

use std::ffi::c_char;

/// How the machine represents a value. Predefined types that agree on this share their arithmetic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scalar {
    I8,
    I16,
    I32,
    I64,
    I128,
    U8,
    U16,
    U32,
    U64,
    F16,
    BF16,
    F32,
    F64,
    F128,
    LongDouble,
}

/// The groups by which the standard says which reductions apply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Integer,
    Real,
    /// Two scalars: the real part and the imaginary part.
    Complex,
    Logical,
    Byte,
    /// A value and its index, for `MPI_MINLOC` and `MPI_MAXLOC`.
    Pair,
    /// Data that the standard applies no reduction to.
    Opaque,
    /// A bound, which holds no data.
    Marker,
}

macro_rules! predefined {
    (
        basic { $($basic:ident = $value:literal, $name:literal, $family:ident, $scalar:expr, $external:literal;)+ }
        pairs { $($pair:ident = $pair_value:literal, $pair_name:literal, $first:ident, $second:ident;)+ }
    ) => {
        /// A predefined datatype, numbered as in the standard ABI. Those that it lacks take spare values.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[repr(u16)]
        pub enum Named {
            $($basic = $value,)+
            $($pair = $pair_value,)+
        }

        impl Named {
            pub const ALL: &[Self] = &[$(Self::$basic,)+ $(Self::$pair,)+];

            #[inline(always)]
            pub const fn from_value(value: u32) -> Option<Self> {
                match value {
                    $($value => Some(Self::$basic),)+
                    $($pair_value => Some(Self::$pair),)+
                    _ => None,
                }
            }

            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$basic => $name,)+
                    $(Self::$pair => $pair_name,)+
                }
            }

            pub const fn family(self) -> Family {
                match self {
                    $(Self::$basic => Family::$family,)+
                    $(Self::$pair => Family::Pair,)+
                }
            }

            /// The representation of the value: of either part of a complex number, and of a pair's first member.
            pub const fn scalar(self) -> Scalar {
                use Scalar::*;
                match self {
                    $(Self::$basic => $scalar,)+
                    $(Self::$pair => Self::$first.scalar(),)+
                }
            }

            /// The types of a pair's value and index.
            pub const fn members(self) -> Option<(Self, Self)> {
                match self {
                    $(Self::$pair => Some((Self::$first, Self::$second)),)+
                    _ => None,
                }
            }

            /// The size in the external32 representation.
            pub const fn external_size(self) -> usize {
                match self {
                    $(Self::$basic => $external,)+
                    $(Self::$pair => Self::$first.external_size() + Self::$second.external_size(),)+
                }
            }
        }
    };
}

predefined! {
    basic {
        Aint = 513, "MPI_AINT", Integer, I64, 8;
        Count = 514, "MPI_COUNT", Integer, I64, 8;
        Offset = 515, "MPI_OFFSET", Integer, I64, 8;
        Lb = 516, "MPI_LB", Marker, U8, 0;
        Ub = 517, "MPI_UB", Marker, U8, 0;
        Packed = 519, "MPI_PACKED", Opaque, U8, 1;
        Short = 520, "MPI_SHORT", Integer, I16, 2;
        Int = 521, "MPI_INT", Integer, I32, 4;
        Long = 522, "MPI_LONG", Integer, I64, 4;
        LongLong = 523, "MPI_LONG_LONG_INT", Integer, I64, 8;
        UnsignedShort = 524, "MPI_UNSIGNED_SHORT", Integer, U16, 2;
        Unsigned = 525, "MPI_UNSIGNED", Integer, U32, 4;
        UnsignedLong = 526, "MPI_UNSIGNED_LONG", Integer, U64, 4;
        UnsignedLongLong = 527, "MPI_UNSIGNED_LONG_LONG", Integer, U64, 8;
        Float = 528, "MPI_FLOAT", Real, F32, 4;
        CFloatComplex = 530, "MPI_C_COMPLEX", Complex, F32, 8;
        CxxFloatComplex = 531, "MPI_CXX_FLOAT_COMPLEX", Complex, F32, 8;
        Double = 532, "MPI_DOUBLE", Real, F64, 8;
        CDoubleComplex = 534, "MPI_C_DOUBLE_COMPLEX", Complex, F64, 16;
        CxxDoubleComplex = 535, "MPI_CXX_DOUBLE_COMPLEX", Complex, F64, 16;
        Logical = 536, "MPI_LOGICAL", Logical, I32, 4;
        Integer = 537, "MPI_INTEGER", Integer, I32, 4;
        Real = 538, "MPI_REAL", Real, F32, 4;
        Complex = 539, "MPI_COMPLEX", Complex, F32, 8;
        DoublePrecision = 540, "MPI_DOUBLE_PRECISION", Real, F64, 8;
        DoubleComplex = 541, "MPI_DOUBLE_COMPLEX", Complex, F64, 16;
        Character = 542, "MPI_CHARACTER", Integer, U8, 1;
        LongDouble = 544, "MPI_LONG_DOUBLE", Real, LongDouble, 16;
        CLongDoubleComplex = 548, "MPI_C_LONG_DOUBLE_COMPLEX", Complex, LongDouble, 32;
        CxxLongDoubleComplex = 549, "MPI_CXX_LONG_DOUBLE_COMPLEX", Complex, LongDouble, 32;
        CBool = 568, "MPI_C_BOOL", Logical, U8, 1;
        CxxBool = 569, "MPI_CXX_BOOL", Logical, U8, 1;
        Wchar = 572, "MPI_WCHAR", Opaque, U32, 2;
        Int8 = 576, "MPI_INT8_T", Integer, I8, 1;
        Uint8 = 577, "MPI_UINT8_T", Integer, U8, 1;
        Char = 579, "MPI_CHAR", Integer, if c_char::MIN == 0 { U8 } else { I8 }, 1;
        SignedChar = 580, "MPI_SIGNED_CHAR", Integer, I8, 1;
        UnsignedChar = 581, "MPI_UNSIGNED_CHAR", Integer, U8, 1;
        Byte = 583, "MPI_BYTE", Byte, U8, 1;
        Int16 = 584, "MPI_INT16_T", Integer, I16, 2;
        Uint16 = 585, "MPI_UINT16_T", Integer, U16, 2;
        Float16 = 586, "MPIX_C_FLOAT16", Real, F16, 2;
        Bfloat16 = 590, "MPIX_BFLOAT16", Real, BF16, 2;
        Int32 = 592, "MPI_INT32_T", Integer, I32, 4;
        Uint32 = 593, "MPI_UINT32_T", Integer, U32, 4;
        CFloat16Complex = 595, "MPIX_C_SHORT_FLOAT_COMPLEX", Complex, F16, 4;
        CxxFloat16Complex = 599, "MPIX_CXX_SHORT_FLOAT_COMPLEX", Complex, F16, 4;
        Int64 = 600, "MPI_INT64_T", Integer, I64, 8;
        Uint64 = 601, "MPI_UINT64_T", Integer, U64, 8;
        Logical1 = 704, "MPI_LOGICAL1", Logical, I8, 1;
        Integer1 = 705, "MPI_INTEGER1", Integer, I8, 1;
        Logical2 = 712, "MPI_LOGICAL2", Logical, I16, 2;
        Integer2 = 713, "MPI_INTEGER2", Integer, I16, 2;
        Real2 = 714, "MPI_REAL2", Real, F16, 2;
        Logical4 = 720, "MPI_LOGICAL4", Logical, I32, 4;
        Integer4 = 721, "MPI_INTEGER4", Integer, I32, 4;
        Real4 = 722, "MPI_REAL4", Real, F32, 4;
        Complex4 = 723, "MPI_COMPLEX4", Complex, F16, 4;
        Logical8 = 728, "MPI_LOGICAL8", Logical, I64, 8;
        Integer8 = 729, "MPI_INTEGER8", Integer, I64, 8;
        Real8 = 730, "MPI_REAL8", Real, F64, 8;
        Complex8 = 731, "MPI_COMPLEX8", Complex, F32, 8;
        Logical16 = 736, "MPI_LOGICAL16", Logical, I128, 16;
        WideLogical = 732, "MPI_LOGICAL", Logical, I64, 8;
        WideInteger = 733, "MPI_INTEGER", Integer, I64, 8;
        Integer16 = 737, "MPI_INTEGER16", Integer, I128, 16;
        Real16 = 738, "MPI_REAL16", Real, F128, 16;
        Complex16 = 739, "MPI_COMPLEX16", Complex, F64, 16;
        Complex32 = 747, "MPI_COMPLEX32", Complex, F128, 32;
    }
    pairs {
        FloatInt = 552, "MPI_FLOAT_INT", Float, Int;
        DoubleInt = 553, "MPI_DOUBLE_INT", Double, Int;
        LongInt = 554, "MPI_LONG_INT", Long, Int;
        TwoInt = 555, "MPI_2INT", Int, Int;
        ShortInt = 556, "MPI_SHORT_INT", Short, Int;
        LongDoubleInt = 557, "MPI_LONG_DOUBLE_INT", LongDouble, Int;
        TwoReal = 560, "MPI_2REAL", Real, Real;
        TwoDoublePrecision = 561, "MPI_2DOUBLE_PRECISION", DoublePrecision, DoublePrecision;
        TwoInteger = 562, "MPI_2INTEGER", Integer, Integer;
        TwoComplex = 563, "MPI_2COMPLEX", Complex, Complex;
        TwoDoubleComplex = 564, "MPI_2DOUBLE_COMPLEX", DoubleComplex, DoubleComplex;
        TwoWideInteger = 565, "MPI_2INTEGER", WideInteger, WideInteger;
    }
}

impl Scalar {
    pub const fn size(self) -> usize {
        match self {
            Self::I8 | Self::U8 => 1,
            Self::I16 | Self::U16 | Self::F16 | Self::BF16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
            Self::I128 | Self::F128 | Self::LongDouble => 16,
        }
    }
}

impl Named {
    /// The length of a table indexed by [`Named::slot`].
    pub(crate) const SLOTS: usize = 256;

    #[inline]
    pub(crate) const fn slot(self) -> usize {
        self as usize % Self::SLOTS
    }

    /// The bytes of data, without a pair's padding.
    #[inline]
    pub const fn size(self) -> usize {
        MEASURES[self.slot()].size as usize
    }

    #[inline]
    pub const fn extent(self) -> usize {
        MEASURES[self.slot()].extent as usize
    }

    /// Whether `MPI_MINLOC` and `MPI_MAXLOC` apply. The vendors have pairs of complex numbers too, which have no order.
    pub const fn is_ordered_pair(self) -> bool {
        matches!(self.members(), Some((value, _)) if !matches!(value.family(), Family::Complex))
    }

    pub const fn alignment(self) -> usize {
        match self.members() {
            Some((value, index)) if index.alignment() > value.alignment() => index.alignment(),
            _ => self.scalar().size(),
        }
    }

    /// Where a pair's index lies in memory.
    pub(super) const fn index_displacement(self) -> usize {
        self.value_size().next_multiple_of(self.alignment())
    }

    /// The size without a pair's index.
    const fn value_size(self) -> usize {
        match (self.family(), self.members()) {
            (_, Some((value, _))) => value.value_size(),
            (Family::Marker, _) => 0,
            (Family::Complex, _) => 2 * self.scalar().size(),
            _ => self.scalar().size(),
        }
    }
}

#[derive(Clone, Copy)]
struct Measures {
    size: u8,
    extent: u8,
}

/// Worked out while compiling, so that a call on a predefined type pays one load for them.
static MEASURES: [Measures; Named::SLOTS] = {
    let mut table = [Measures { size: 0, extent: 0 }; Named::SLOTS];
    let mut rest = Named::ALL;
    while let [named, others @ ..] = rest {
        let (size, extent) = match named.members() {
            Some((value, index)) => (value.value_size() + index.value_size(), 2 * named.index_displacement()),
            None => (named.value_size(), named.value_size()),
        };
        table[named.slot()] = Measures { size: size as u8, extent: extent as u8 };
        rest = others;
    }
    table
};
