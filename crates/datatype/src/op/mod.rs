//! Reduction operations. All of them work here on packed data, at any alignment.

mod arithmetic;
mod kernel;
mod loops;
mod tree;
mod user;

use std::sync::Arc;

use ferry_error::{Result, error};
pub use kernel::Kernel;
use user::BoundOp;
pub use user::{UserFunction, UserOp};

use crate::{Buffer, Datatype, Family, Named};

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
pub struct Reducer(Operator);

#[derive(Clone)]
enum Operator {
    Builtin(Kernel),
    User(Arc<BoundOp>),
}

impl Reducer {
    /// The [`Reducer::code`] of every user-defined operation.
    const USER_CODE: u8 = 1;

    /// `datatype_handle` is what a user's function is told the datatype is.
    #[inline]
    pub fn new(op: &Op, datatype: &Datatype, datatype_handle: u32) -> Result<Self> {
        match op {
            Op::Builtin(builtin) => match datatype.basic().and_then(|basic| Kernel::new(*builtin, basic)) {
                Some(kernel) => Ok(Self(Operator::Builtin(kernel))),
                None => Self::without_arithmetic(*builtin, datatype),
            },
            Op::User(user) => Ok(Self(Operator::User(BoundOp::new(user, datatype, datatype_handle)?))),
        }
    }

    /// The packed bytes of one indivisible element; never zero.
    #[inline]
    pub fn unit(&self) -> usize {
        match &self.0 {
            Operator::Builtin(kernel) => kernel.unit(),
            Operator::User(user) => user.unit(),
        }
    }

    pub fn is_commutative(&self) -> bool {
        match &self.0 {
            Operator::Builtin(_) => true,
            Operator::User(user) => user.is_commutative(),
        }
    }

    /// The loop of a predefined operation, which any thread may run.
    #[inline]
    pub fn kernel(&self) -> Option<Kernel> {
        match self.0 {
            Operator::Builtin(kernel) => Some(kernel),
            Operator::User(_) => None,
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
                Operator::Builtin(kernel) => kernel.apply(left, right, out, bytes),
                Operator::User(user) => user.combine(left, right, out, bytes),
            }
        }
    }

    /// `MPI_Reduce_local`: sets `inout[i]` to `input[i] op inout[i]`. The buffers hold whole elements, and are either
    /// apart or the same.
    pub fn accumulate(&self, input: &Buffer, inout: &Buffer) -> Result<()> {
        // SAFETY: `in_place` gives two arrays of `len` bytes.
        in_place(inout, input, self.unit(), |inout, input, len| unsafe { self.combine(input, inout, inout, len) })
    }

    /// Which operation this is, in a form that ranks can compare.
    #[inline]
    pub fn code(&self) -> u8 {
        self.kernel().map_or(Self::USER_CODE, Kernel::code)
    }

    /// A type with no data suits any operation, and any type can be replaced or left alone.
    #[cold]
    fn without_arithmetic(builtin: Builtin, datatype: &Datatype) -> Result<Self> {
        match datatype.basic() {
            _ if builtin.is_one_sided() || datatype.size() == 0 => {
                Ok(Self(Operator::Builtin(Kernel::of_bytes(builtin))))
            }
            Some(basic) => Err(error!(Op, "{} is not defined for {}", builtin.name(), basic.name())),
            None => Err(error!(Op, "{} is not defined for {datatype}, which mixes basic types", builtin.name())),
        }
    }
}

impl Kernel {
    /// `MPI_Accumulate`: sets `target[i]` to `target[i] op origin[i]`, for each element of `origin`.
    #[inline(always)]
    pub fn accumulate(self, target: &Buffer, origin: &Buffer) -> Result<()> {
        // SAFETY: `in_place` gives two arrays of `len` bytes.
        in_place(target, origin, self.unit(), move |target, origin, len| unsafe {
            self.apply(target, origin, target, len)
        })
    }
}

/// Calls `combine(inout, input, len)` on packed arrays of whole elements of `unit` bytes, and keeps what it leaves in `inout`.
#[inline(always)]
fn in_place(inout: &Buffer, input: &Buffer, unit: usize, combine: impl Fn(*mut u8, *const u8, usize)) -> Result<()> {
    assert!(input.len() <= inout.len());
    match (inout.contiguous(), input.contiguous()) {
        _ if input.is_empty() => {}
        (Some(to), Some(from)) => combine(to, from, input.len()),
        _ => return in_chunks(inout, input, unit, combine),
    }
    Ok(())
}

#[inline(never)]
fn in_chunks(inout: &Buffer, input: &Buffer, unit: usize, combine: impl Fn(*mut u8, *const u8, usize)) -> Result<()> {
    const CHUNK: usize = 8 << 10;
    let chunk = if inout.device().or(input.device()).is_some() { ferry_gpu::CHUNK } else { CHUNK };
    let (len, chunk) = (input.len().min(inout.len()), chunk.next_multiple_of(unit));
    let mut packed = smallvec::SmallVec::<[u8; 2048]>::from_elem(0, 2 * chunk.min(len));
    for offset in (0..len).step_by(chunk) {
        let len = chunk.min(len - offset);
        let (to, from) = packed[..2 * len].split_at_mut(len);
        inout.try_pack(offset, to)?;
        input.try_pack(offset, from)?;
        combine(to.as_mut_ptr(), from.as_ptr(), len);
        inout.unpack(offset, to);
    }
    Ok(())
}
