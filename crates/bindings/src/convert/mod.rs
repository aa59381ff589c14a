//! Between the caller's arguments and the Rust values that glue takes and returns.

mod array;
mod buffer;
pub mod fit;
pub mod handle;
mod number;
pub mod sentinels;
mod status;
mod text;

use std::marker::PhantomData;
use std::sync::Arc;

pub use array::Array;
pub use buffer::{Address, ContiguousRma};
use ferry_core::datatype::Buffer;
use ferry_core::info::Info;
use ferry_core::{Process, Result};
pub use handle::{AnyHandle, Freed, inputs};
pub use status::{RawStatus, Statuses};
pub use text::IndentedText;

use crate::call::{Arg, Call};
use crate::{Caller, Form, world};

/// A type that glue can take for a parameter: a value, or a reference to one that the generated body owns.
pub trait GlueParam<'a>: Sized {
    type Owner;

    fn convert(arg: Arg, owner: &'a mut Option<Self::Owner>) -> Result<Self>;
}

/// A type that glue can take under a name that is not in the table, because it belongs to the call as a whole.
#[diagnostic::on_unimplemented(message = "glue takes a `{Self}` under a name that its procedure does not have")]
pub trait FromCall: Sized {
    fn from_call(call: &Call, form: Form) -> Result<Self>;
}

/// A type that an argument can be converted to.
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
            fn from_arg(arg: Arg) -> Result<Self> {
                Ok(Self(arg, PhantomData))
            }
        }
    )+};
}

deferred!(Lazy Out InOut);

impl<T: FromArg> GlueParam<'_> for T {
    type Owner = ();

    #[inline(always)]
    fn convert(arg: Arg, _: &mut Option<()>) -> Result<Self> {
        T::from_arg(arg)
    }
}

macro_rules! borrowed {
    ($($(<$element:ident>)? & $borrowed:ty = $owner:ty;)+) => {$(
        impl<'a $(, $element)?> GlueParam<'a> for &'a $borrowed where $owner: FromArg {
            type Owner = $owner;

            #[inline(always)]
            fn convert(arg: Arg, owner: &'a mut Option<$owner>) -> Result<Self> {
                Ok(owner.insert(<$owner>::from_arg(arg)?))
            }
        }
    )+};
}

borrowed! {
    &str = String;
    &Buffer = Buffer;
    <T> &[T] = Vec<T>;
}

impl FromCall for Caller {
    fn from_call(call: &Call, _: Form) -> Result<Self> {
        Ok(call.caller)
    }
}

impl FromCall for &Arc<Process> {
    fn from_call(_: &Call, _: Form) -> Result<Self> {
        world::process()
    }
}

impl FromCall for &Process {
    fn from_call(_: &Call, _: Form) -> Result<Self> {
        Ok(world::process()?)
    }
}

impl FromCall for Form {
    fn from_call(call: &Call, form: Form) -> Result<Self> {
        if form == Self::Persistent {
            // No hint has any effect on a persistent collective, but a bad info handle is still an error.
            Info::from_arg(call.before_last(1))?;
        }
        Ok(form)
    }
}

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
