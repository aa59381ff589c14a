//! Put, get, accumulate and the atomics.

use ferry_core::datatype::{Buffer, Datatype, Named};
use ferry_core::op::{Builtin, Op};
use ferry_core::rma::{Operation, Place, Window};
use ferry_core::{Request, Result, ensure};

use crate::convert::Alike;
use crate::{Address, Lazy};

#[inline(always)]
pub fn put(first: Option<Alike>, origin_addr: Lazy<Buffer>, target: Lazy<Place<'static>>, win: &Window) -> Result<()> {
    match first {
        Some(alike) if win.issue_directly(Operation::put(&alike.origin()), alike.rank, alike.displacement) => Ok(()),
        _ => win.issue(Operation::put(&origin_addr.get_inline()?), target.get_inline()?),
    }
}

pub fn rput(origin_addr: &Buffer, target: Place, win: &Window) -> Result<Request> {
    win.issue_with_request(Operation::put(origin_addr), target)
}

#[inline(always)]
pub fn get(first: Option<Alike>, origin_addr: Lazy<Buffer>, target: Lazy<Place<'static>>, win: &Window) -> Result<()> {
    match first {
        Some(alike) if win.issue_directly(Operation::get(&alike.origin()), alike.rank, alike.displacement) => Ok(()),
        _ => win.issue(Operation::get(&origin_addr.get_inline()?), target.get_inline()?),
    }
}

pub fn rget(origin_addr: &Buffer, target: Place, win: &Window) -> Result<Request> {
    win.issue_with_request(Operation::get(origin_addr), target)
}

#[inline(always)]
pub fn accumulate(
    first: Option<Alike>,
    origin_addr: Lazy<Buffer>,
    origin_datatype: Lazy<&Datatype>,
    target: Lazy<Place<'static>>,
    op: &Op,
    win: &Window,
) -> Result<()> {
    if let Some(alike) = first
        && let (Some(basic), &Op::Builtin(builtin)) = (Named::from_value(alike.datatype), op)
        && let Some(operation) = Operation::accumulate_alike(&alike.origin(), basic, builtin)
        && win.issue_directly(operation, alike.rank, alike.displacement)
    {
        return Ok(());
    }
    let (origin, target) = (origin_addr.get_inline()?, target.get_inline()?);
    win.issue(update(&origin, origin_datatype.get_inline()?, op, target)?, target)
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
    if let (Some(basic), &Op::Builtin(builtin)) = (datatype.as_named(), op)
        // SAFETY: the standard requires it of the caller.
        && let (Some(origin), Some(result)) = unsafe { (Buffer::dense(origin_addr, 1, basic as u32), Buffer::dense(result_addr, 1, basic as u32)) }
        && let Some(operation) = Operation::accumulate_alike(&origin, basic, builtin)
        && win.issue_directly(operation.fetching(&result), target_rank as usize, target_disp)
    {
        return Ok(());
    }
    fetch_and_op_in_general(
        origin_addr,
        result_addr,
        Place { rank: target_rank, displacement: target_disp, count: 1, datatype },
        op,
        win,
    )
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

#[inline(never)]
fn fetch_and_op_in_general(origin: Address, result: Address, target: Place, op: &Op, win: &Window) -> Result<()> {
    let origin = if is_no_op(op) { Buffer::EMPTY } else { element(origin, target)? };
    let operation = Operation::accumulate(&origin, target.datatype, op, target.datatype)?;
    win.issue(operation.fetching(&element(result, target)?), target)
}

fn update<'a>(origin: &'a Buffer, origin_type: &Datatype, op: &Op, target: Place) -> Result<Operation<'a>> {
    ensure!(!is_no_op(op), Op, "MPI_NO_OP is only for calls that fetch");
    Operation::accumulate(origin, origin_type, op, target.datatype)
}

/// With `MPI_NO_OP`, the origin's arguments may be anything.
fn unless_ignored<'a>(origin: Lazy<Buffer>, datatype: Lazy<&'a Datatype>, op: &Op) -> Result<(Buffer, &'a Datatype)> {
    static BYTE: Datatype = Datatype::BYTE;
    if is_no_op(op) { Ok((Buffer::EMPTY, &BYTE)) } else { Ok((origin.get()?, datatype.get()?)) }
}

fn is_no_op(op: &Op) -> bool {
    matches!(op, Op::Builtin(Builtin::NoOp))
}

/// One element of the target's type, or none if there is no target.
fn element(address: Address, target: Place) -> Result<Buffer> {
    if target.rank == ferry_core::PROC_NULL {
        return Ok(Buffer::EMPTY);
    }
    // SAFETY: the standard has the user keep this memory valid until the operation is complete.
    unsafe { Buffer::new(address, 1, target.datatype) }
}
