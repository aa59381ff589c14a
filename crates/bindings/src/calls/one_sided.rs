//! Put, get, accumulate and the atomics.

use ferry_core::datatype::{Buffer, Datatype};
use ferry_core::op::{Builtin, Op};
use ferry_core::rma::{Operation, Place, Window};
use ferry_core::{Request, Result, ensure};

use crate::{Address, Lazy};

#[inline(always)]
pub fn put(origin_addr: &Buffer, target: Place, win: &Window) -> Result<()> {
    win.issue(Operation::put(origin_addr), target)
}

pub fn rput(origin_addr: &Buffer, target: Place, win: &Window) -> Result<Request> {
    win.issue_with_request(Operation::put(origin_addr), target)
}

#[inline(always)]
pub fn get(origin_addr: &Buffer, target: Place, win: &Window) -> Result<()> {
    win.issue(Operation::get(origin_addr), target)
}

pub fn rget(origin_addr: &Buffer, target: Place, win: &Window) -> Result<Request> {
    win.issue_with_request(Operation::get(origin_addr), target)
}

#[inline(always)]
pub fn accumulate(
    origin_addr: &Buffer,
    origin_datatype: &Datatype,
    target: Place,
    op: &Op,
    win: &Window,
) -> Result<()> {
    win.issue(update(origin_addr, origin_datatype, op, target)?, target)
}

pub fn raccumulate(
    origin_addr: &Buffer,
    origin_datatype: &Datatype,
    target: Place,
    op: &Op,
    win: &Window,
) -> Result<Request> {
    win.issue_with_request(update(origin_addr, origin_datatype, op, target)?, target)
}

pub fn get_accumulate(
    origin_addr: Lazy<Buffer>,
    origin_datatype: Lazy<&Datatype>,
    result_addr: &Buffer,
    target: Place,
    op: &Op,
    win: &Window,
) -> Result<()> {
    let (origin, origin_type) = unless_ignored(origin_addr, origin_datatype, op)?;
    win.issue(Operation::accumulate(&origin, origin_type, op, target.datatype)?.fetching(result_addr), target)
}

pub fn rget_accumulate(
    origin_addr: Lazy<Buffer>,
    origin_datatype: Lazy<&Datatype>,
    result_addr: &Buffer,
    target: Place,
    op: &Op,
    win: &Window,
) -> Result<Request> {
    let (origin, origin_type) = unless_ignored(origin_addr, origin_datatype, op)?;
    win.issue_with_request(
        Operation::accumulate(&origin, origin_type, op, target.datatype)?.fetching(result_addr),
        target,
    )
}

#[inline(always)]
pub fn fetch_and_op(
    origin_addr: Address,
    result_addr: Address,
    datatype: &Datatype,
    target_rank: i32,
    target_disp: isize,
    op: &Op,
    win: &Window,
) -> Result<()> {
    let target = Place { rank: target_rank, displacement: target_disp, count: 1, datatype };
    let origin = if is_no_op(op) { Buffer::EMPTY } else { element(origin_addr, target)? };
    win.issue(Operation::accumulate(&origin, datatype, op, datatype)?.fetching(&element(result_addr, target)?), target)
}

pub fn compare_and_swap(
    origin_addr: Address,
    compare_addr: Address,
    result_addr: Address,
    datatype: &Datatype,
    target_rank: i32,
    target_disp: isize,
    win: &Window,
) -> Result<()> {
    let target = Place { rank: target_rank, displacement: target_disp, count: 1, datatype };
    let (new, expected) = (element(origin_addr, target)?, element(compare_addr, target)?);
    win.compare_and_swap(&new, &expected, &element(result_addr, target)?, target)
}

#[inline(always)]
fn update<'a>(origin: &'a Buffer, origin_type: &Datatype, op: &Op, target: Place) -> Result<Operation<'a>> {
    ensure!(!is_no_op(op), Op, "MPI_NO_OP is only for calls that fetch");
    Operation::accumulate(origin, origin_type, op, target.datatype)
}

/// With `MPI_NO_OP`, the origin's arguments may be anything.
fn unless_ignored<'a>(origin: Lazy<Buffer>, datatype: Lazy<&'a Datatype>, op: &Op) -> Result<(Buffer, &'a Datatype)> {
    static BYTE: Datatype = Datatype::BYTE;
    if is_no_op(op) { Ok((Buffer::EMPTY, &BYTE)) } else { Ok((origin.get()?, datatype.get()?)) }
}

#[inline(always)]
fn is_no_op(op: &Op) -> bool {
    matches!(op, Op::Builtin(Builtin::NoOp))
}

/// One element of the target's type, or none if there is no target.
#[inline(always)]
fn element(address: Address, target: Place) -> Result<Buffer> {
    if target.rank == ferry_core::PROC_NULL {
        return Ok(Buffer::EMPTY);
    }
    // SAFETY: the standard has the user keep this memory valid until the operation is complete.
    unsafe { Buffer::new(address, 1, target.datatype) }
}
