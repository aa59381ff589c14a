//! Reduction operations. All of them work here on packed data, at any alignment.

mod arithmetic;
mod kernel;
mod loops;
mod user;

use std::sync::Arc;

pub use kernel::Kernel;
pub use user::{UserFunction, UserOp};

use crate::datatype::{Buffer, Datatype, Family, Named};
use crate::{Error, Result, error};
use user::BoundOp;

macro_rules! builtins {
    ($($(#[$doc:meta])* $builtin:ident = $value:literal, $name:literal;)+) => {
        /// A predefined operation, numbered as in the standard ABI.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[repr(u8)]
        pub enum Builtin {
            $($(#[$doc])* $builtin = $value,)+
        }

        impl Builtin {
            pub const ALL: &[Self] = &[$(Self::$builtin,)+];

            #[inline]
            pub const fn from_value(value: u32) -> Option<Self> {
                match value {
                    $($value => Some(Self::$builtin),)+
                    _ => None,
                }
            }

            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$builtin => $name,)+
                }
            }
        }
    };
}

builtins! {
    Sum = 33, "MPI_SUM";
    Min = 34, "MPI_MIN";
    Max = 35, "MPI_MAX";
    Prod = 36, "MPI_PROD";
    Band = 40, "MPI_BAND";
    Bor = 41, "MPI_BOR";
    Bxor = 42, "MPI_BXOR";
    Land = 48, "MPI_LAND";
    Lor = 49, "MPI_LOR";
    Lxor = 50, "MPI_LXOR";
    Minloc = 56, "MPI_MINLOC";
    Maxloc = 57, "MPI_MAXLOC";
    /// Gives the right operand: in an accumulate, the target is on the left and the origin on the right.
    Replace = 60, "MPI_REPLACE";
    /// Gives the left operand.
    NoOp = 61, "MPI_NO_OP";
}

impl Builtin {
    /// Whether only the one-sided calls may use it.
    #[inline]
    pub const fn is_one_sided(self) -> bool {
        matches!(self, Self::Replace | Self::NoOp)
    }

    /// Whether it applies to the type only because Open MPI or MPICH lets it, against the standard.
    pub const fn is_tolerated_on(self, named: Named) -> bool {
        use Family::{Byte, Logical, Opaque, Real};
        matches!(
            (self, named.family()),
            (Self::Min | Self::Max | Self::Sum | Self::Prod, Byte | Logical | Opaque)
                | (Self::Land | Self::Lor | Self::Lxor, Byte | Opaque | Real)
                | (Self::Band | Self::Bor | Self::Bxor, Logical | Opaque)
        )
    }
}

#[derive(Clone)]
pub enum Op {
    Builtin(Builtin),
    User(Arc<UserOp>),
}

impl Op {
    pub fn is_commutative(&self) -> bool {
        match self {
            Self::Builtin(builtin) => !builtin.is_one_sided(),
            Self::User(user) => user.commutative,
        }
    }

    /// Refuses the operations that only the one-sided calls may use.
    #[inline]
    pub fn check_is_reduction(&self) -> Result<()> {
        match self {
            Self::Builtin(builtin) if builtin.is_one_sided() => {
                Err(error!(Op, "{} is only for one-sided calls", builtin.name()))
            }
            _ => Ok(()),
        }
    }
}

/// An operation, ready to apply to one datatype.
#[derive(Clone)]
pub struct Reducer(Method);

#[derive(Clone)]
enum Method {
    Builtin(Kernel),
    User(Arc<BoundOp>),
}

impl Reducer {
    /// The [`Reducer::code`] of every user-defined operation.
    pub const USER_CODE: u8 = 1;

    /// `datatype_handle` is what a user's function is told the datatype is.
    #[inline]
    pub fn new(op: &Op, datatype: &Datatype, datatype_handle: u32) -> Result<Self> {
        match op {
            Op::Builtin(builtin) => match datatype.basic().and_then(|basic| Kernel::new(*builtin, basic)) {
                Some(kernel) => Ok(Self(Method::Builtin(kernel))),
                None => Self::without_arithmetic(*builtin, datatype),
            },
            Op::User(user) => Ok(Self(Method::User(BoundOp::new(user, datatype, datatype_handle)?))),
        }
    }

    /// The packed bytes of one indivisible element; never zero.
    #[inline]
    pub fn unit(&self) -> usize {
        match &self.0 {
            Method::Builtin(kernel) => kernel.unit(),
            Method::User(user) => user.unit(),
        }
    }

    /// The loop of a predefined operation, which any thread may run.
    #[inline]
    pub fn kernel(&self) -> Option<Kernel> {
        match self.0 {
            Method::Builtin(kernel) => Some(kernel),
            Method::User(_) => None,
        }
    }

    /// Sets `out[i]` to `left[i] op right[i]`.
    ///
    /// # Safety
    /// As for [`Kernel::apply`].
    #[inline]
    pub unsafe fn combine(&self, left: *const u8, right: *const u8, out: *mut u8, bytes: usize) {
        // SAFETY: the caller's promise.
        unsafe {
            match &self.0 {
                Method::Builtin(kernel) => kernel.apply(left, right, out, bytes),
                Method::User(user) => user.combine(left, right, out, bytes),
            }
        }
    }

    /// `MPI_Reduce_local`: sets `inout[i]` to `input[i] op inout[i]`. The buffers hold whole elements, and are either
    /// apart or the same.
    pub fn accumulate(&self, input: &Buffer, inout: &Buffer) {
        const PIECE: usize = 16 << 10;
        let len = input.len().min(inout.len());
        if let (Some(left), Some(right)) = (input.contiguous(), inout.contiguous()) {
            // SAFETY: both buffers have `len` bytes.
            return unsafe { self.combine(left, right, right, len) };
        }
        let piece = PIECE.next_multiple_of(self.unit());
        let (mut left, mut right) = (vec![0; piece.min(len)], vec![0; piece.min(len)]);
        for offset in (0..len).step_by(piece) {
            let len = piece.min(len - offset);
            input.pack(offset, &mut left[..len]);
            inout.pack(offset, &mut right[..len]);
            let out = right.as_mut_ptr();
            // SAFETY: both vectors have `len` bytes.
            unsafe { self.combine(left.as_ptr(), out, out, len) };
            inout.unpack(offset, &right[..len]);
        }
    }

    /// Which operation this is, in a form that ranks can compare.
    #[inline]
    pub fn code(&self) -> u8 {
        self.kernel().map_or(Self::USER_CODE, Kernel::code)
    }

    /// A type with no data suits any operation, and any type can be replaced or left alone.
    #[cold]
    fn without_arithmetic(builtin: Builtin, datatype: &Datatype) -> Result<Self> {
        if builtin.is_one_sided() || datatype.size() == 0 {
            Ok(Self(Method::Builtin(Kernel::of_bytes(builtin))))
        } else {
            Err(undefined(builtin, datatype))
        }
    }
}

fn undefined(builtin: Builtin, datatype: &Datatype) -> Error {
    match datatype.basic() {
        Some(basic) => error!(Op, "{} is not defined for {}", builtin.name(), basic.name()),
        None => error!(Op, "{} is not defined for {datatype}, which mixes basic types", builtin.name()),
    }
}
