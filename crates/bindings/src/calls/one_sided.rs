//! Put, get, accumulate and the atomics.

use ferry_core::datatype::{Buffer, Datatype, Named};
use ferry_core::op::{Builtin, Op};
use ferry_core::rma::{Operation, TargetBuffer, Window};
use ferry_core::{Request, Result, ensure};

use crate::convert::ContiguousRma;
use crate::{Address, Lazy};

type Direct = Option<ContiguousRma>;
type Origin = Lazy<(Buffer, &'static Datatype)>;
type Target = TargetBuffer<'static>;

#[inline(always)]
pub fn put(direct: Direct, origin_addr: Lazy<Buffer>, target: Lazy<Target>, win: &Window) -> Result<()> {
    match direct {
        Some(direct) if win.issue_directly(Operation::put(&direct.origin()), direct.rank, direct.displacement) => {
            Ok(())
        }
        _ => win.issue(Operation::put(&origin_addr.get_inline()?), target.get_inline()?),
    }
}

pub fn rput(origin_addr: &Buffer, target: Target, win: &Window) -> Result<Request> {
    win.issue_with_request(Operation::put(origin_addr), target)
}

#[inline(always)]
pub fn get(direct: Direct, origin_addr: Lazy<Buffer>, target: Lazy<Target>, win: &Window) -> Result<()> {
    match direct {
        Some(direct) if win.issue_directly(Operation::get(&direct.origin()), direct.rank, direct.displacement) => {
            Ok(())
        }
        _ => win.issue(Operation::get(&origin_addr.get_inline()?), target.get_inline()?),
    }
}

pub fn rget(origin_addr: &Buffer, target: Target, win: &Window) -> Result<Request> {
    win.issue_with_request(Operation::get(origin_addr), target)
}

pub fn accumulate(direct: Direct, origin_addr: Origin, target: Lazy<Target>, op: &Op, win: &Window) -> Result<()> {
    if let Some(direct) = direct
        && let (Some(basic), &Op::Builtin(builtin)) = (Named::from_value(direct.datatype), op)
        && let Some(operation) = Operation::accumulate_alike(&direct.origin(), basic, builtin)
        && win.issue_directly(operation, direct.rank, direct.displacement)
    {
        return Ok(());
    }
    let ((origin, origin_type), target) = (origin_addr.get_inline()?, target.get_inline()?);
    win.issue(update(&origin, origin_type, op, target)?, target)
}

pub fn raccumulate(origin_addr: (Buffer, &Datatype), target: Target, op: &Op, win: &Window) -> Result<Request> {
    let (origin, origin_type) = origin_addr;
    win.issue_with_request(update(&origin, origin_type, op, target)?, target)
}

pub fn get_accumulate(origin: Origin, result: &Buffer, target: Target, op: &Op, win: &Window) -> Result<()> {
    let (origin, origin_type) = unless_ignored(origin, op)?;
    win.issue(Operation::accumulate(&origin, origin_type, op, target.datatype)?.fetching(result), target)
}

pub fn rget_accumulate(origin: Origin, result: &Buffer, target: Target, op: &Op, win: &Window) -> Result<Request> {
    let (origin, origin_type) = unless_ignored(origin, op)?;
    win.issue_with_request(Operation::accumulate(&origin, origin_type, op, target.datatype)?.fetching(result), target)
}

#[inline(always)]
pub fn fetch_and_op(origin: Address, result: Address, target: Target, op: &Op, win: &Window) -> Result<()> {
    if let (Some(basic), &Op::Builtin(builtin)) = (target.datatype.as_named(), op)
        // SAFETY: the standard requires it of the caller.
        && let Some(origin) = unsafe { Buffer::dense(origin, 1, basic as u32) }.filter(|_| !result.is_null())
        // SAFETY: the same, and there is no GPU's driver.
        && let result = unsafe { Buffer::from_raw(result, origin.len()) }
        && let Some(operation) = Operation::accumulate_alike(&origin, basic, builtin)
        && win.issue_directly(operation.fetching(&result), target.rank as usize, target.displacement)
    {
        return Ok(());
    }
    fetch_and_op_in_general(origin, result, target, op, win)
}

pub fn compare_and_swap(new: Address, expected: Address, result: Address, target: Target, win: &Window) -> Result<()> {
    win.compare_and_swap(&element(new, target)?, &element(expected, target)?, &element(result, target)?, target)
}

#[inline(never)]
fn fetch_and_op_in_general(origin: Address, result: Address, target: Target, op: &Op, win: &Window) -> Result<()> {
    let origin = if is_no_op(op) { Buffer::EMPTY } else { element(origin, target)? };
    let operation = Operation::accumulate(&origin, target.datatype, op, target.datatype)?;
    win.issue(operation.fetching(&element(result, target)?), target)
}

fn update<'a>(origin: &'a Buffer, origin_type: &Datatype, op: &Op, target: Target) -> Result<Operation<'a>> {
    ensure!(!is_no_op(op), Op, "MPI_NO_OP is only for calls that fetch");
    Operation::accumulate(origin, origin_type, op, target.datatype)
}

/// With `MPI_NO_OP`, the origin's arguments may be anything.
fn unless_ignored(origin: Origin, op: &Op) -> Result<(Buffer, &'static Datatype)> {
    static BYTE: Datatype = Datatype::BYTE;
    if is_no_op(op) { Ok((Buffer::EMPTY, &BYTE)) } else { origin.get() }
}

fn is_no_op(op: &Op) -> bool {
    matches!(op, Op::Builtin(Builtin::NoOp))
}

/// One element of the target's type, or none if there is no target.
fn element(address: Address, target: Target) -> Result<Buffer> {
    if target.rank == ferry_core::PROC_NULL {
        return Ok(Buffer::EMPTY);
    }
    // SAFETY: the standard has the user keep this memory valid until the operation is complete.
    unsafe { Buffer::new(address, 1, target.datatype) }
}
