//! Statuses, in each ABI's layout. An ABI's Fortran statuses have the layout of its C ones.

use ferry_core::{Class, Error, Result, Status};

use super::sentinels::Sentinel;
use super::{FromArg, ToArg};
use crate::abi::{Abi, ConstantFamily};
use crate::call::{Arg, Word};
use crate::{Caller, failure};

/// Where to store one status or an array of them. Storing does nothing if the caller ignores them.
#[derive(Clone, Copy)]
pub struct Statuses {
    base: Word,
    caller: Caller,
}

/// One status in the user's memory.
#[derive(Clone, Copy)]
pub struct RawStatus {
    ints: *mut i32,
    abi: Abi,
    /// Whether each of its integers has 8 bytes.
    is_wide: bool,
}

impl Statuses {
    pub fn are_ignored(&self) -> bool {
        self.base == 0
    }

    /// Stores all but the error field, which only the procedures that complete several requests may touch.
    pub fn set(&self, index: usize, status: &Status) {
        if let Some(raw) = self.at(index) {
            raw.store(status);
        }
    }

    /// Stores a class, or `MPI_SUCCESS`, in the error field.
    pub fn set_error(&self, index: usize, class: Option<Class>) {
        if let Some(raw) = self.at(index) {
            raw.set_error(class.map_or(0, |class| failure::code_of(class as i32)));
        }
    }

    pub fn at(&self, index: usize) -> Option<RawStatus> {
        let Caller { abi, integer8: is_wide, .. } = self.caller;
        let ints = (self.base as *mut i32).wrapping_add((index * RawStatus::ints(abi)) << u8::from(is_wide));
        (!self.are_ignored()).then_some(RawStatus { ints, abi, is_wide })
    }
}

impl RawStatus {
    /// Room for a status of any ABI.
    pub const ROOM: [i64; 8] = [0; _];

    /// A status of our own, to hand to a callback. It must not outlive `room`.
    pub fn within(room: &mut [i64; 8], callee: Caller) -> Self {
        Self { ints: room.as_mut_ptr().cast(), abi: callee.abi, is_wide: callee.integer8 }
    }

    pub fn address(self) -> Word {
        self.ints as Word
    }

    pub fn store(self, status: &Status) {
        self.set_source(status.source);
        self.set_tag(status.tag);
        self.set_hidden(status.bytes, status.cancelled);
    }

    /// All but the error field.
    pub fn load(self) -> Status {
        let (bytes, cancelled) = self.hidden();
        Status { source: self.source(), tag: self.tag(), bytes, cancelled, error: None }
    }

    pub fn copy_to(self, other: Self) {
        (0..Self::ints(self.abi)).for_each(|index| other.set(index, self.get(index)));
    }

    pub fn source(self) -> i32 {
        self.decode(ConstantFamily::Rank, self.get(self.public()))
    }

    pub fn tag(self) -> i32 {
        self.decode(ConstantFamily::Tag, self.get(self.public() + 1))
    }

    pub fn error(self) -> i32 {
        self.get(self.public() + 2)
    }

    pub fn set_source(self, source: i32) {
        self.set(self.public(), self.encode(ConstantFamily::Rank, source));
    }

    pub fn set_tag(self, tag: i32) {
        self.set(self.public() + 1, self.encode(ConstantFamily::Tag, tag));
    }

    pub fn set_error(self, code: i32) {
        self.set(self.public() + 2, code);
    }

    /// The number of bytes, and whether the operation was cancelled.
    pub fn hidden(self) -> (u64, bool) {
        let part = |index| u64::from(self.get(index) as u32);
        match self.abi {
            Abi::Mpich => (part(0) | part(1) >> 1 << 32, part(1) & 1 != 0),
            Abi::Standard | Abi::OpenMpi => (part(4) | part(5) << 32, part(3) != 0),
        }
    }

    pub fn set_hidden(self, bytes: u64, cancelled: bool) {
        let (low, high) = (bytes as i32, (bytes >> 32) as i32);
        if self.abi == Abi::Mpich {
            self.set(0, low);
            self.set(1, high << 1 | i32::from(cancelled));
        } else {
            self.set(3, cancelled.into());
            self.set(4, low);
            self.set(5, high);
        }
    }

    fn ints(abi: Abi) -> usize {
        ConstantFamily::Status.values()[0][abi as usize] as usize
    }

    /// Where source, tag and error begin.
    fn public(self) -> usize {
        ConstantFamily::Status.values()[1][self.abi as usize] as usize
    }

    fn decode(self, family: ConstantFamily, value: i32) -> i32 {
        family.decode(self.abi, value.into()).unwrap_or(value)
    }

    fn encode(self, family: ConstantFamily, value: i32) -> i32 {
        if value >= 0 { value } else { family.encode(self.abi, value.into()).unwrap_or(value) }
    }

    fn get(self, index: usize) -> i32 {
        // SAFETY: the pointer is to a whole status, and callers index within one.
        unsafe { *self.ints.add(index << u8::from(self.is_wide)) }
    }

    fn set(self, index: usize, value: i32) {
        // SAFETY: as in `get`.
        unsafe {
            if self.is_wide {
                self.ints.cast::<i64>().add(index).write_unaligned(value.into())
            } else {
                *self.ints.add(index) = value
            }
        }
    }
}

impl FromArg for Statuses {
    #[inline(always)]
    fn from_arg(arg: Arg) -> Result<Self> {
        let ignored = Sentinel::StatusIgnore.is(arg.word(), arg.caller());
        Ok(Self { base: if ignored { 0 } else { arg.word() }, caller: arg.caller() })
    }
}

impl FromArg for RawStatus {
    fn from_arg(arg: Arg) -> Result<Self> {
        Statuses::from_arg(arg)?.at(0).ok_or_else(|| no_status(arg))
    }
}

/// Stores the status, and then fails with its error if it has one.
impl ToArg for Status {
    #[inline(always)]
    fn to_arg(self, arg: Arg) -> Result<()> {
        Statuses::from_arg(arg)?.set(0, &self);
        self.error.map_or(Ok(()), Err)
    }
}

/// `None` leaves the user's status as it is.
impl ToArg for Option<Status> {
    #[inline(always)]
    fn to_arg(self, arg: Arg) -> Result<()> {
        if let Some(status) = self { status.to_arg(arg) } else { Ok(()) }
    }
}

fn no_status(arg: Arg) -> Error {
    arg.refuse(Class::Arg, "is MPI_STATUS_IGNORE or a null pointer")
}
