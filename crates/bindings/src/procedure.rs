//! A procedure as the generated table describes it.

use ferry_core::Class;

use crate::Outcome;
use crate::abi::{ConstantFamily, ObjectKind};
use crate::call::Call;

/// Stands for no parameter in [`Param::links`].
pub const NONE: u8 = u8::MAX;

pub struct Procedure {
    pub name: &'static str,
    pub params: &'static [Param],
    /// A bit for each parameter whose address must not be null.
    pub required: u32,
    pub errors: Errors,
    pub requests: RequestUse,
    pub body: fn(&Call) -> Outcome,
}

impl Procedure {
    pub fn is_persistent(&self) -> bool {
        self.requests == RequestUse::MakesPersistent
    }
}

/// What a procedure does with requests, where its parameters do not show it.
#[derive(Clone, Copy, PartialEq)]
pub enum RequestUse {
    MakesPersistent,
    Starts,
    Frees,
    Other,
}

/// Where a procedure's errors go.
#[derive(Clone, Copy, PartialEq)]
pub enum Errors {
    /// To the handler of the object that it was called on.
    Raised,
    /// To the handler of `MPI_FILE_NULL`.
    OnFiles,
    Returned,
}

#[derive(Clone, Copy)]
pub struct Param {
    /// Which word of `NAMES` is its name.
    pub name: u16,
    pub width: ArgWidth,
    pub rule: Rule,
    /// Whether it is a single input, which C passes by value if it is a number or a handle.
    pub by_value: bool,
    /// Whether it is a single result, which has no value before the call.
    pub result: bool,
    /// Whether Fortran lets it have any type.
    pub choice: bool,
    /// The positions of an array's length; a buffer's count and datatype; a text's capacity and length.
    pub links: [u8; 2],
    /// Where Fortran passes a text's length.
    pub hidden: u8,
}

/// Whether a value has 32 or 64 bits.
#[derive(Clone, Copy, PartialEq)]
pub enum ArgWidth {
    Int,
    Wide,
    /// Wide in the `_c` form.
    Growing,
    IntInFortran,
    Handle,
}

/// How a value is checked and translated.
#[derive(Clone, Copy, PartialEq)]
pub enum Rule {
    Plain,
    /// The word itself, even where Fortran passes an address.
    AsPassed,
    NonNegative(Class),
    /// Non-negative; a result that does not fit is `MPI_UNDEFINED`.
    Size(Class),
    Flag,
    /// An index into an array, which Fortran counts from 1.
    Position,
    /// Non-negative, or one of the family.
    Special(ConstantFamily),
    Root,
    /// One of the family, or any other number.
    Open(ConstantFamily),
    /// One of the family, or `MPI_UNDEFINED`.
    OneOf(ConstantFamily),
    Bits(ConstantFamily),
    Weight,
    Errcode,
    Handle(ObjectKind),
    Hints,
    /// A handle as Fortran writes it, in a call from C.
    Fint(ObjectKind),
    Buffer,
    Attached,
    Status,
    Seconds,
    /// A value that MPI keeps or hands out, and never follows.
    Pointer,
    Callback,
    /// First, last and stride.
    Triplet,
    Texts,
    TextTable,
    /// The capacity in each ABI, where a constant gives it.
    Text([u16; 3]),
}
