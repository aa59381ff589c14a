//! Partitioned communication.

use ferry_core::datatype::{Buffer, Datatype};
use ferry_core::info::Info;
use ferry_core::partitioned::Side;
use ferry_core::{Comm, Process, Request, Result, error, partitioned};

use crate::call::Call;
use crate::convert::FromCall;
use crate::{Address, Form};

pub fn partitioned_init(
    buf: Address,
    partitions: usize,
    count: usize,
    datatype: &Datatype,
    peer: i32,
    tag: i32,
    comm: &Comm,
    _info: Info,
    side: Side,
) -> Result<Request> {
    let total = partitions.checked_mul(count);
    let total = total.ok_or_else(|| error!(Count, "{partitions} partitions of {count} elements overflow a count"))?;
    // SAFETY: the standard has the user keep this memory valid for as long as the request lasts.
    partitioned::init(comm, side, unsafe { Buffer::new(buf, total, datatype) }?, partitions, peer, tag)
}

#[inline(always)]
pub fn pready(process: &Process, partition: i64, request: Request) -> Result<()> {
    partitioned::ready(process, request, partition..partition + 1)
}

pub fn pready_range(process: &Process, partition_low: i64, partition_high: i64, request: Request) -> Result<()> {
    partitioned::ready(process, request, partition_low..partition_high + 1)
}

pub fn pready_list(process: &Process, array_of_partitions: &[i64], request: Request) -> Result<()> {
    let mut runs = array_of_partitions.chunk_by(|before, after| before + 1 == *after);
    runs.try_for_each(|run| partitioned::ready(process, request, run[0]..run[0] + run.len() as i64))
}

pub fn parrived(process: &Process, request: Option<Request>, partition: i64) -> Result<bool> {
    request.map_or(Ok(true), |request| partitioned::arrived(process, request, partition))
}

impl FromCall for Side {
    fn from_call(call: &Call, _: Form) -> Result<Self> {
        Ok(if call.fills_buffer() { Self::Receive } else { Self::Send })
    }
}
