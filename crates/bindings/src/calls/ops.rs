//! Reduction operations.

use std::sync::Arc;

use ferry_core::datatype::{Buffer, Datatype};
use ferry_core::op::{Op, Reducer, UserOp};
use ferry_core::{Result, ensure_strict};

use super::datatypes::with_handle;
use crate::{Address, Callback, Checks, Entry, Freed, Outcome};

pub fn op_create(user_fn: Callback, commute: bool) -> Result<Op> {
    let function = move |input, inout, count, datatype: &Datatype, id| {
        with_handle(datatype, id, |id| user_fn.reduce(input, inout, count, id));
    };
    Ok(Op::User(Arc::new(UserOp { commutative: commute, function: Box::new(function) })))
}

pub fn op_free(op: Freed<Op>) -> Outcome {
    op.release().map(drop)
}

pub fn op_commutative(op: &Op) -> Result<bool> {
    Ok(op.is_commutative())
}

#[inline(always)]
pub fn reduce_local(
    inbuf: Buffer,
    inoutbuf: Buffer,
    in_address: Address,
    inout_address: Address,
    datatype: &Entry<Datatype>,
    op: &Op,
) -> Result<()> {
    op.check_is_reduction()?;
    let are_distinct = in_address != inout_address || inbuf.is_empty();
    ensure_strict!(Checks, are_distinct, Buffer, "inbuf and inoutbuf are the same buffer");
    Reducer::new(op, datatype, datatype.object.id)?.accumulate(&inbuf, &inoutbuf)
}
