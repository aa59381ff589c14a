//! Fortran's kinds: choosing a type by precision, range or size.

use ferry_error::{Result, ensure, error};

use crate::{Datatype, Named};

/// Numbered as in the standard ABI.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TypeClass {
    Integer = 192,
    Real = 193,
    Complex = 194,
}

impl Datatype {
    /// `MPI_Type_match_size`.
    pub fn match_size(class: TypeClass, size: i64) -> Result<Self> {
        let candidates: &[Named] = match class {
            TypeClass::Integer => &INTEGERS.map(|(named, _)| named),
            TypeClass::Real => &[Named::Real2, Named::Real4, Named::Real8, Named::Real16],
            TypeClass::Complex => &[Named::Complex4, Named::Complex8, Named::Complex16, Named::Complex32],
        };
        let named = candidates.iter().find(|named| named.size() as i64 == size);
        named.map(|&named| named.into()).ok_or_else(|| error!(Arg, "no type of the class {class:?} has {size} bytes"))
    }
}

#[derive(Clone, Copy)]
pub(super) struct FloatingKind {
    precision: i32,
    range: i32,
    pub real: Named,
    pub complex: Named,
}

/// `SELECTED_REAL_KIND`. An argument that is `MPI_UNDEFINED` is negative, and so asks for nothing.
pub(super) fn floating(precision: i32, range: i32) -> Result<FloatingKind> {
    ensure!(precision >= 0 || range >= 0, Arg, "neither a precision nor a range is given");
    let kind = FLOATING.iter().find(|kind| precision <= kind.precision && range <= kind.range);
    kind.copied().ok_or_else(|| error!(Arg, "no real kind has {precision} digits and an exponent range of {range}"))
}

/// `SELECTED_INT_KIND`.
pub(super) fn integer(range: i32) -> Result<Named> {
    let kind = INTEGERS.iter().find(|(_, digits)| range <= *digits);
    kind.map(|&(named, _)| named).ok_or_else(|| error!(Arg, "no integer kind has {range} digits"))
}

const INTEGERS: [(Named, i32); 5] =
    [(Named::Integer1, 2), (Named::Integer2, 4), (Named::Integer4, 9), (Named::Integer8, 18), (Named::Integer16, 38)];

const FLOATING: &[FloatingKind] = &[
    FloatingKind { precision: 6, range: 37, real: Named::Real4, complex: Named::Complex8 },
    FloatingKind { precision: 15, range: 307, real: Named::Real8, complex: Named::Complex16 },
    #[cfg(target_arch = "x86_64")]
    FloatingKind { precision: 18, range: 4931, real: Named::LongDouble, complex: Named::CLongDoubleComplex },
    FloatingKind { precision: 33, range: 4931, real: Named::Real16, complex: Named::Complex32 },
];
