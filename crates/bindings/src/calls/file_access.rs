//! Reading and writing files.

use ferry_core::datatype::{Buffer, Datatype};
use ferry_core::io::Direction::{Read, Write};
use ferry_core::io::Place::{At, Individual, Shared};
use ferry_core::io::{File, Memory};
use ferry_core::{Request, Result, Status};

use crate::call::Arg;
use crate::convert::FromArg;
use crate::{Address, Entry};

// With explicit offsets.

pub fn file_read_at(fh: &File, offset: i64, buf: Memory) -> Result<Status> {
    fh.transfer(Read, At(offset), buf)
}

pub fn file_iread_at(fh: &File, offset: i64, buf: Memory) -> Result<Request> {
    fh.start(Read, At(offset), buf)
}

pub fn file_read_at_all(fh: &File, offset: i64, buf: Memory) -> Result<Status> {
    fh.transfer_all(Read, At(offset), buf)
}

pub fn file_iread_at_all(fh: &File, offset: i64, buf: Memory) -> Result<Request> {
    Ok(fh.start_all(Read, At(offset), buf))
}

pub fn file_read_at_all_begin(fh: &File, offset: i64, buf: Memory) -> Result<()> {
    fh.begin(Read, At(offset), buf)
}

pub fn file_read_at_all_end(fh: &File) -> Result<Status> {
    fh.end(Read)
}

pub fn file_write_at(fh: &File, offset: i64, buf: Memory) -> Result<Status> {
    fh.transfer(Write, At(offset), buf)
}

pub fn file_iwrite_at(fh: &File, offset: i64, buf: Memory) -> Result<Request> {
    fh.start(Write, At(offset), buf)
}

pub fn file_write_at_all(fh: &File, offset: i64, buf: Memory) -> Result<Status> {
    fh.transfer_all(Write, At(offset), buf)
}

pub fn file_iwrite_at_all(fh: &File, offset: i64, buf: Memory) -> Result<Request> {
    Ok(fh.start_all(Write, At(offset), buf))
}

pub fn file_write_at_all_begin(fh: &File, offset: i64, buf: Memory) -> Result<()> {
    fh.begin(Write, At(offset), buf)
}

pub fn file_write_at_all_end(fh: &File) -> Result<Status> {
    fh.end(Write)
}

// With the individual pointer.

pub fn file_read(fh: &File, buf: Memory) -> Result<Status> {
    fh.transfer(Read, Individual, buf)
}

pub fn file_iread(fh: &File, buf: Memory) -> Result<Request> {
    fh.start(Read, Individual, buf)
}

pub fn file_read_all(fh: &File, buf: Memory) -> Result<Status> {
    fh.transfer_all(Read, Individual, buf)
}

pub fn file_iread_all(fh: &File, buf: Memory) -> Result<Request> {
    Ok(fh.start_all(Read, Individual, buf))
}

pub fn file_read_all_begin(fh: &File, buf: Memory) -> Result<()> {
    fh.begin(Read, Individual, buf)
}

pub fn file_read_all_end(fh: &File) -> Result<Status> {
    fh.end(Read)
}

pub fn file_write(fh: &File, buf: Memory) -> Result<Status> {
    fh.transfer(Write, Individual, buf)
}

pub fn file_iwrite(fh: &File, buf: Memory) -> Result<Request> {
    fh.start(Write, Individual, buf)
}

pub fn file_write_all(fh: &File, buf: Memory) -> Result<Status> {
    fh.transfer_all(Write, Individual, buf)
}

pub fn file_iwrite_all(fh: &File, buf: Memory) -> Result<Request> {
    Ok(fh.start_all(Write, Individual, buf))
}

pub fn file_write_all_begin(fh: &File, buf: Memory) -> Result<()> {
    fh.begin(Write, Individual, buf)
}

pub fn file_write_all_end(fh: &File) -> Result<Status> {
    fh.end(Write)
}

// With the shared pointer.

pub fn file_read_shared(fh: &File, buf: Memory) -> Result<Status> {
    fh.transfer(Read, Shared, buf)
}

pub fn file_iread_shared(fh: &File, buf: Memory) -> Result<Request> {
    fh.start(Read, Shared, buf)
}

pub fn file_read_ordered(fh: &File, buf: Memory) -> Result<Status> {
    fh.transfer_all(Read, Shared, buf)
}

pub fn file_read_ordered_begin(fh: &File, buf: Memory) -> Result<()> {
    fh.begin(Read, Shared, buf)
}

pub fn file_read_ordered_end(fh: &File) -> Result<Status> {
    fh.end(Read)
}

pub fn file_write_shared(fh: &File, buf: Memory) -> Result<Status> {
    fh.transfer(Write, Shared, buf)
}

pub fn file_iwrite_shared(fh: &File, buf: Memory) -> Result<Request> {
    fh.start(Write, Shared, buf)
}

pub fn file_write_ordered(fh: &File, buf: Memory) -> Result<Status> {
    fh.transfer_all(Write, Shared, buf)
}

pub fn file_write_ordered_begin(fh: &File, buf: Memory) -> Result<()> {
    fh.begin(Write, Shared, buf)
}

pub fn file_write_ordered_end(fh: &File) -> Result<Status> {
    fh.end(Write)
}

impl FromArg for Memory {
    fn from_arg(arg: Arg) -> Result<Self> {
        let [count, datatype] = [0, 1].map(|link| arg.link(link).expect("the table gives a count and a datatype"));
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
