//! Which Rust types fit which parameters of the table. The generated bodies have the compiler check each use.
//!
//! A parameter has one bit for what it holds, one for its shape and one for its direction. A type has the bits of all the
//! parameters that it can stand for, and fits one if it has all three.

use std::ffi::OsString;
use std::marker::PhantomData;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use ferry_core::datatype::{Buffer, Datatype};
use ferry_core::group::Group;
use ferry_core::info::Info;
use ferry_core::io::File;
use ferry_core::op::Op;
use ferry_core::rma::{TargetBuffer, Window};
use ferry_core::{Comm, Message, Request, Status};

use super::{Address, AnyHandle, Array, ContiguousRma, Freed, InOut, IndentedText, Lazy, Out, RawStatus, Statuses};
use crate::abi::{ConstantFamily, ObjectKind};
use crate::handlers::Errhandler;
use crate::procedure::{NONE, Param, Rule};
use crate::world::Session;
use crate::{Callback, Entry, Handle, Object};

pub type Bits = u64;

/// A bit for each kind of handle.
const HANDLES: Bits = 0xffff;
/// A handle as Fortran numbers it, in a call from C.
const FINT: Bits = 1 << 16;
pub const NUMBER: Bits = 1 << 17;
pub const RANK: Bits = 1 << 18;
const FLAG: Bits = 1 << 19;
const SECONDS: Bits = 1 << 20;
const POINTER: Bits = 1 << 21;
/// A buffer for which the table gives a count and a datatype.
const TYPED_BUFFER: Bits = 1 << 22;
pub const BARE_BUFFER: Bits = 1 << 23;
const STATUS: Bits = 1 << 24;
const TEXT: Bits = 1 << 25;
const TEXTS: Bits = 1 << 26;
const TEXT_TABLE: Bits = 1 << 27;
const TRIPLET: Bits = 1 << 28;
const CALLBACK: Bits = 1 << 29;

pub const ONE: Bits = 1 << 32;
/// An array whose length is another parameter.
pub const COUNTED: Bits = 1 << 33;
pub const UNCOUNTED: Bits = 1 << 34;

pub const IN: Bits = 1 << 40;
pub const INOUT: Bits = 1 << 41;
pub const OUT: Bits = 1 << 42;
const DIRECTIONS: Bits = IN | INOUT | OUT;

/// A single value that exists before the call.
pub const VALUE: Bits = ONE | IN | INOUT;
/// The user's memory with its count and datatype, whichever way the data goes.
pub const BUFFER: Bits = TYPED_BUFFER | ONE | DIRECTIONS;

/// A type that glue takes or returns.
pub trait Fits {
    const BITS: Bits;
}

/// The position of a parameter that `T` is known to fit.
pub struct Checked<T> {
    pub index: u8,
    fitted: PhantomData<fn() -> T>,
}

/// Checks a parameter of the glue, at compile time. `usage` is the table's shape and direction.
pub const fn taken<T: Fits>(params: &[Param], index: u8, usage: Bits, complaint: &str) -> Checked<T> {
    assert!(fits::<T>(content(params[index as usize]) | usage), "{}", complaint);
    Checked { index, fitted: PhantomData }
}

/// Checks a result of the glue. It only ever goes to an output, and an array brings its own length.
pub const fn returned<T: Fits>(params: &[Param], index: u8, usage: Bits, complaint: &str) -> Checked<T> {
    taken(params, index, if usage & ONE == 0 { COUNTED } else { ONE }, complaint)
}

const fn fits<T: Fits>(param: Bits) -> bool {
    T::BITS & param == param
}

const fn handle(kind: ObjectKind) -> Bits {
    1 << kind as u32
}

const fn content(param: Param) -> Bits {
    match param.rule {
        Rule::Handle(kind) => handle(kind),
        Rule::Hints => handle(ObjectKind::Info),
        Rule::Fint(_) => FINT,
        Rule::Special(ConstantFamily::Rank) => RANK,
        Rule::Flag => FLAG,
        Rule::Seconds => SECONDS,
        Rule::Pointer | Rule::AsPassed => POINTER,
        Rule::Buffer if param.links[1] != NONE => TYPED_BUFFER,
        Rule::Buffer | Rule::Attached => BARE_BUFFER,
        Rule::Status => STATUS,
        Rule::Text(_) => TEXT,
        Rule::Texts => TEXTS,
        Rule::TextTable => TEXT_TABLE,
        Rule::Triplet => TRIPLET,
        Rule::Callback => CALLBACK,
        Rule::Plain
        | Rule::NonNegative(_)
        | Rule::Size(_)
        | Rule::Position
        | Rule::Special(_)
        | Rule::Root
        | Rule::Open(_)
        | Rule::OneOf(_)
        | Rule::Bits(_)
        | Rule::Weight
        | Rule::Errcode => NUMBER,
    }
}

/// Says what types fit: `A, B => bits;`, or `<T> Wrapper<T> => bits;` for any `T` that fits something.
macro_rules! fitting {
    ($(<$inner:ident> $type:ty => $bits:expr;)+) => {
        $(impl<$inner: Fits> Fits for $type { const BITS: Bits = $bits; })+
    };
    ($($($type:ty),+ => $bits:expr;)+) => {
        $($(impl $crate::convert::fit::Fits for $type { const BITS: $crate::convert::fit::Bits = $bits; })+)+
    };
}
pub(crate) use fitting;

fitting! {
    i32, u32, i64, u64 => NUMBER | RANK | VALUE;
    isize, usize => NUMBER | RANK | POINTER | VALUE;
    bool => FLAG | VALUE;
    f64 => SECONDS | ONE;
    [i32; 3] => TRIPLET | IN;
    &str, String, OsString, PathBuf, IndentedText => TEXT | VALUE;
    Callback => CALLBACK | VALUE;
    Buffer, (Buffer, &Datatype), ContiguousRma => BUFFER;
    Address => BUFFER | BARE_BUFFER | POINTER;
    TargetBuffer<'_>, (i32, i32) => RANK | VALUE;
    Status, RawStatus => STATUS | ONE | DIRECTIONS;
    Statuses => STATUS | ONE | COUNTED | UNCOUNTED | DIRECTIONS;
    AnyHandle => HANDLES | FINT | VALUE;
    Object, (AnyHandle, Option<&Object>) => HANDLES & !(handle(ObjectKind::Request) | handle(ObjectKind::Message)) | VALUE;
    Comm => handle(ObjectKind::Comm) | VALUE;
    Datatype => handle(ObjectKind::Datatype) | VALUE;
    Errhandler => handle(ObjectKind::Errhandler) | VALUE;
    File => handle(ObjectKind::File) | VALUE;
    Group => handle(ObjectKind::Group) | VALUE;
    Info => handle(ObjectKind::Info) | VALUE;
    Message => handle(ObjectKind::Message) | VALUE;
    Op => handle(ObjectKind::Op) | VALUE;
    Request => handle(ObjectKind::Request) | VALUE;
    Session => handle(ObjectKind::Session) | VALUE;
    Window => handle(ObjectKind::Win) | VALUE;
}

fitting! {
    <T> &T => T::BITS;
    <T> Option<T> => T::BITS;
    <T> Arc<T> => T::BITS;
    <T> Mutex<T> => T::BITS;
    <T> Entry<T> => T::BITS;
    <T> Handle<T> => T::BITS;
    <T> Lazy<T> => T::BITS;
    <T> Out<T> => T::BITS & !IN | OUT;
    <T> InOut<T> => T::BITS & !DIRECTIONS | INOUT;
    <T> Freed<T> => T::BITS & !DIRECTIONS | INOUT;
    <T> Array<T> => T::BITS & !ONE | COUNTED | UNCOUNTED | DIRECTIONS;
    <T> &[T] => Vec::<T>::BITS;
    <T> Vec<T> => match T::BITS & (TEXT | TEXTS) {
        0 => T::BITS & !ONE | COUNTED,
        TEXT => TEXTS | VALUE | COUNTED,
        _ => TEXT_TABLE | VALUE | COUNTED,
    };
}

// This crate cannot be linked into a unit test, so the compiler runs these.
const _: () = {
    assert!(fits::<&Comm>(handle(ObjectKind::Comm) | ONE | IN));
    assert!(!fits::<&Comm>(handle(ObjectKind::Datatype) | ONE | IN), "another kind of handle");
    assert!(!fits::<Buffer>(NUMBER | ONE | IN), "a buffer for an int");
    assert!(!fits::<Buffer>(BARE_BUFFER | ONE | IN), "a buffer without its count and datatype");
    assert!(!fits::<Out<i32>>(NUMBER | ONE | IN), "a result for an input");
    assert!(!fits::<i32>(NUMBER | ONE | OUT), "an input for a result");
    assert!(!fits::<i32>(NUMBER | COUNTED | IN), "one value for an array");
    assert!(!fits::<Vec<i32>>(NUMBER | UNCOUNTED | IN), "a copy of an array of unknown length");
};
