//! Between the caller's arguments and the Rust values that glue takes and returns.

mod array;
mod buffer;
pub mod handle;
mod number;
pub mod sentinels;
mod status;
mod text;

use std::marker::PhantomData;

pub use array::Array;
pub use buffer::{Address, Alike};
use ferry_core::Result;
pub use handle::{AnyHandle, Freed};
pub use status::{RawStatus, Statuses};
pub use text::Phrase;

use crate::call::Arg;

/// A type that glue can take.
pub trait FromArg: Sized {
    fn from_arg(arg: Arg) -> Result<Self>;
}

/// A type that glue can return.
pub trait ToArg {
    fn to_arg(self, arg: Arg) -> Result<()>;
}

/// A type that is passed as one integer, alone or in an array.
pub trait Decode: Sized {
    fn decode(value: i64, arg: Arg) -> Result<Self>;
}

/// A type that is returned as one integer, alone or in an array.
pub trait Encode {
    fn encode(self, arg: Arg) -> Result<i64>;
}

/// An argument that is not looked at until asked for, because it counts only at the root, or only if not in place.
pub struct Lazy<T>(Arg, PhantomData<T>);

/// A result that the glue stores itself, because it does not always have one or has it before it can fail.
pub struct Out<T>(Arg, PhantomData<T>);

/// An argument that is read and then written.
pub struct InOut<T>(Arg, PhantomData<T>);

impl<T: FromArg> Lazy<T> {
    #[inline]
    pub fn get(&self) -> Result<T> {
        self.get_inline()
    }

    /// For the glue of a hot procedure.
    #[inline(always)]
    pub fn get_inline(&self) -> Result<T> {
        T::from_arg(self.0)
    }
}

impl<T: ToArg> Out<T> {
    #[inline]
    pub fn set(&self, value: T) -> Result<()> {
        value.to_arg(self.0)
    }
}

impl<T: FromArg + ToArg> InOut<T> {
    /// Where the user keeps the value, for an operation that outlives the call.
    pub fn address(&self) -> *mut u8 {
        self.0.word() as *mut u8
    }

    #[inline(always)]
    pub fn get(&self) -> Result<T> {
        T::from_arg(self.0)
    }

    #[inline(always)]
    pub fn set(&self, value: T) -> Result<()> {
        value.to_arg(self.0)
    }
}

macro_rules! deferred {
    ($($wrapper:ident)+) => {$(
        impl<T> FromArg for $wrapper<T> {
            #[inline(always)]
            fn from_arg(arg: Arg) -> Result<Self> {
                Ok(Self(arg, PhantomData))
            }
        }
    )+};
}

deferred!(Lazy Out InOut);

impl<T: Decode> FromArg for T {
    #[inline(always)]
    fn from_arg(arg: Arg) -> Result<Self> {
        Self::decode(arg.value(), arg)
    }
}

impl<T: Encode> ToArg for T {
    #[inline(always)]
    fn to_arg(self, arg: Arg) -> Result<()> {
        // Encoding may make a handle, which nobody could free if there is no place for it.
        if arg.word() != 0 {
            arg.set(self.encode(arg)?);
        }
        Ok(())
    }
}
