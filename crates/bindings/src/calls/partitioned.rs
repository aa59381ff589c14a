//! Partitioned communication.

use ferry_core::datatype::{Buffer, Datatype};
use ferry_core::info::Info;
use ferry_core::partitioned::Direction;
use ferry_core::{Comm, Process, Request, Result, error};

use crate::Address;

pub fn psend_init(
    buf: Address,
    partitions: usize,
    count: usize,
    datatype: &Datatype,
    dest: i32,
    tag: i32,
    comm: &Comm,
    _info: Info,
) -> Result<Request> {
    comm.partitioned(Direction::Send, whole(buf, partitions, count, datatype)?, partitions, dest, tag)
}

pub fn precv_init(
    buf: Address,
    partitions: usize,
    count: usize,
    datatype: &Datatype,
    source: i32,
    tag: i32,
    comm: &Comm,
    _info: Info,
) -> Result<Request> {
    comm.partitioned(Direction::Receive, whole(buf, partitions, count, datatype)?, partitions, source, tag)
}

pub fn pready(process: &Process, partition: i64, request: Request) -> Result<()> {
    process.partitions_ready(request, partition..partition + 1)
}

pub fn pready_range(process: &Process, partition_low: i64, partition_high: i64, request: Request) -> Result<()> {
    process.partitions_ready(request, partition_low..partition_high + 1)
}

pub fn pready_list(process: &Process, array_of_partitions: &[i64], request: Request) -> Result<()> {
    let mut runs = array_of_partitions.chunk_by(|before, after| before + 1 == *after);
    runs.try_for_each(|run| process.partitions_ready(request, run[0]..run[0] + run.len() as i64))
}

pub fn parrived(process: &Process, request: Option<Request>, partition: i64) -> Result<bool> {
    request.map_or(Ok(true), |request| process.partition_arrived(request, partition))
}

fn whole(address: Address, partitions: usize, count: usize, datatype: &Datatype) -> Result<Buffer> {
    let total = partitions.checked_mul(count);
    let total = total.ok_or_else(|| error!(Count, "{partitions} partitions of {count} elements overflow a count"))?;
    // SAFETY: the standard has the user keep this memory valid for as long as the request lasts.
    unsafe { Buffer::new(address, total, datatype) }
}
