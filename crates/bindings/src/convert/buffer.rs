//! The user's memory.

use ferry_core::datatype::{Buffer, Datatype};
use ferry_core::rma::TargetBuffer;
use ferry_core::{Class, Result};

use super::sentinels::Sentinel;
use super::{AnyHandle, FromArg, ToArg};
use crate::call::Arg;
use crate::procedure::Rule;

/// An address as C would have it: `MPI_BOTTOM` is null.
pub type Address = *mut u8;

/// A one-sided call whose two sides have the same count of the same predefined type, which has no gaps.
#[derive(Clone, Copy)]
pub struct ContiguousRma {
    address: Address,
    len: usize,
    pub datatype: u32,
    /// Unchecked, and beyond any window's if it is a constant.
    pub rank: usize,
    pub displacement: isize,
}

/// `None` for `MPI_IN_PLACE`; for a buffer to attach, `None` for `MPI_BUFFER_AUTOMATIC`.
impl FromArg for Option<Address> {
    #[inline(always)]
    fn from_arg(arg: Arg) -> Result<Self> {
        let (word, caller) = (arg.word(), arg.caller());
        let absent = match arg.param().rule {
            Rule::Buffer => Sentinel::InPlace,
            Rule::Attached => Sentinel::BufferAutomatic,
            _ => return Ok(Some(arg.value() as Address)),
        };
        Ok(match word {
            _ if absent.is(word, caller) => None,
            _ if caller.fortran && Sentinel::Bottom.is(word, caller) => Some(Address::default()),
            _ => Some(word as Address),
        })
    }
}

impl FromArg for Address {
    #[inline(always)]
    fn from_arg(arg: Arg) -> Result<Self> {
        Option::from_arg(arg)?.ok_or_else(|| misplaced(arg))
    }
}

/// `None` for `MPI_IN_PLACE`, and then the count and datatype are not looked at.
impl FromArg for Option<Buffer> {
    #[inline(always)]
    fn from_arg(arg: Arg) -> Result<Self> {
        let Some(address) = Option::<Address>::from_arg(arg)? else { return Ok(None) };
        let (Some(count), Some(datatype)) = (arg.link(0), arg.link(1)) else {
            unreachable!("the table gives this buffer no count and datatype, so the glue must take an Address")
        };
        let (count, AnyHandle(id)) = (usize::from_arg(count)?, AnyHandle::from_arg(datatype)?);
        // SAFETY: the standard requires it of the caller.
        if let Some(buffer) = unsafe { Buffer::dense(address, count, id) } {
            return Ok(Some(buffer));
        }
        // Programs built for MPICH count on an empty buffer needing no datatype.
        if count == 0 && id == datatype.kind().null().id {
            return Ok(Some(Buffer::EMPTY));
        }
        let datatype = <&Datatype>::from_arg(datatype)?;
        // SAFETY: the standard has the user keep this memory valid for as long as the operation lasts.
        Ok(Some(unsafe { Buffer::new(address, count, datatype) }?))
    }
}

impl FromArg for Buffer {
    #[inline(always)]
    fn from_arg(arg: Arg) -> Result<Self> {
        Option::from_arg(arg)?.ok_or_else(|| misplaced(arg))
    }
}

impl FromArg for (Buffer, &Datatype) {
    fn from_arg(arg: Arg) -> Result<Self> {
        Ok((Buffer::from_arg(arg)?, FromArg::from_arg(arg.link(1).expect("the table gives a datatype"))?))
    }
}

/// A one-sided call's target: its rank, and the three arguments that follow. Where the table links the rank to a
/// datatype, only a displacement follows, and the target is one element.
impl FromArg for TargetBuffer<'static> {
    #[inline(always)]
    fn from_arg(arg: Arg) -> Result<Self> {
        let (rank, displacement) = (i32::from_arg(arg)?, isize::from_arg(arg.later(1))?);
        let (count, datatype) = match arg.link(0) {
            Some(datatype) => (1, datatype),
            None => (usize::from_arg(arg.later(2))?, arg.later(3)),
        };
        Ok(Self { rank, displacement, count, datatype: FromArg::from_arg(datatype)? })
    }
}

impl ContiguousRma {
    pub fn origin(self) -> Buffer {
        // SAFETY: they come from a buffer.
        unsafe { Buffer::from_raw(self.address, self.len) }
    }
}

/// The origin of a one-sided call, and the six arguments that follow.
impl FromArg for Option<ContiguousRma> {
    #[inline(always)]
    fn from_arg(arg: Arg) -> Result<Self> {
        let [count, datatype_value, rank, displacement] =
            [arg.later(1).value(), arg.later(2).value(), arg.later(3).value(), arg.later(4).value()];
        let (AnyHandle(datatype), address) = (AnyHandle::from_arg(arg.later(2))?, Option::<Address>::from_arg(arg)?);
        let (Some(address), true) = (address, count == arg.later(5).value() && datatype_value == arg.later(6).value())
        else {
            return Ok(None);
        };
        // SAFETY: the standard requires it of the caller.
        let Some(origin) = (unsafe { Buffer::dense(address, count as usize, datatype) }) else { return Ok(None) };
        let (rank, displacement) = (rank as usize, displacement as isize);
        Ok(Some(ContiguousRma { address, len: origin.len(), datatype, rank, displacement }))
    }
}

impl ToArg for Address {
    fn to_arg(self, arg: Arg) -> Result<()> {
        (self as isize).to_arg(arg)
    }
}

/// A detached buffer, where `None` is `MPI_BUFFER_AUTOMATIC`.
impl ToArg for Option<Address> {
    fn to_arg(self, arg: Arg) -> Result<()> {
        let automatic = Sentinel::BufferAutomatic.in_c(arg.caller().abi).unwrap_or(0);
        self.unwrap_or(automatic as Address).to_arg(arg)
    }
}

#[inline(always)]
fn misplaced(arg: Arg) -> ferry_core::Error {
    arg.refuse(Class::Buffer, "cannot be MPI_IN_PLACE here")
}
