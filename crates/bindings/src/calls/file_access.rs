//! Reading and writing files.

use ferry_core::datatype::{Buffer, Datatype};
use ferry_core::io::{File, IoDirection, Positioning, UserBuffer};
use ferry_core::{Request, Result, Status};

use crate::call::{Arg, Call};
use crate::convert::{FromArg, FromCall, fit};
use crate::{Address, Entry, Form};

pub fn file_transfer(fh: &File, direction: IoDirection, at: Positioning, buf: UserBuffer) -> Result<Status> {
    fh.transfer(direction, at, buf)
}

pub fn file_start(fh: &File, direction: IoDirection, at: Positioning, buf: UserBuffer) -> Result<Request> {
    fh.start(direction, at, buf)
}

pub fn file_transfer_all(fh: &File, direction: IoDirection, at: Positioning, buf: UserBuffer) -> Result<Status> {
    fh.transfer_all(direction, at, buf)
}

pub fn file_start_all(fh: &File, direction: IoDirection, at: Positioning, buf: UserBuffer) -> Result<Request> {
    Ok(fh.start_all(direction, at, buf))
}

pub fn file_begin(fh: &File, direction: IoDirection, at: Positioning, buf: UserBuffer) -> Result<()> {
    fh.begin(direction, at, buf)
}

pub fn file_end(fh: &File, direction: IoDirection) -> Result<Status> {
    fh.end(direction)
}

pub fn file_transfer_shared(fh: &File, direction: IoDirection, buf: UserBuffer) -> Result<Status> {
    fh.transfer(direction, Positioning::Shared, buf)
}

pub fn file_start_shared(fh: &File, direction: IoDirection, buf: UserBuffer) -> Result<Request> {
    fh.start(direction, Positioning::Shared, buf)
}

pub fn file_transfer_ordered(fh: &File, direction: IoDirection, buf: UserBuffer) -> Result<Status> {
    fh.transfer_all(direction, Positioning::Shared, buf)
}

pub fn file_begin_ordered(fh: &File, direction: IoDirection, buf: UserBuffer) -> Result<()> {
    fh.begin(direction, Positioning::Shared, buf)
}

impl FromCall for IoDirection {
    #[inline(always)]
    fn from_call(call: &Call, _: Form) -> Result<Self> {
        Ok(if call.fills_buffer() { Self::Read } else { Self::Write })
    }
}

/// The explicit offset, if the procedure has one: it follows the file.
impl FromCall for Positioning {
    #[inline(always)]
    fn from_call(call: &Call, _: Form) -> Result<Self> {
        let offset = call.args().nth(1).filter(|arg| !arg.param().choice);
        Ok(offset.map_or(Self::Individual, |offset| Self::At(offset.value())))
    }
}

fit::fitting! { UserBuffer => fit::BUFFER; }

impl FromArg for UserBuffer {
    #[inline(always)]
    fn from_arg(arg: Arg) -> Result<Self> {
        let (count, datatype) = arg.link(0).zip(arg.link(1)).expect("the table gives a count and a datatype");
        let datatype = <&Entry<Datatype>>::from_arg(datatype)?;
        Ok(Self {
            buffer: Buffer::from_arg(arg)?,
            count: usize::from_arg(count)?,
            datatype: datatype.value.clone(),
            address: Address::from_arg(arg)?.expose_provenance(),
            datatype_handle: datatype.object.id,
        })
    }
}
