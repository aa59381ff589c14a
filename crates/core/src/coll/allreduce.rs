//! Allreduce. [`allreduce`] and [`allreduce_segment`] run the algorithm that [`algorithm`](super::algorithm) selects:
//!
//! | When | Algorithm |
//! |---|---|
//! | oversubscribed, up to 64 KiB | linear: reduce at rank 0, which sends all the result |
//! | few ranks, short data | direct: each sends its vector to every other, and reduces them all |
//! | many ranks, short data | recursive doubling, or a binomial reduce and broadcast |
//! | long data | Rabenseifner: reduce-scatter and allgather |
//!
//! There is no ring allreduce, since it would break the fixed order of operands that [`reduce`](super::reduce) states.

use super::AlgorithmFamily::{self, Direct, ScatterGather, Tree};
use super::broadcast::{broadcast_binomial, broadcast_flat, broadcast_linear};
use super::reduce::{
    SEGMENT, gather_and_reduce, is_one_segment, reduce_binomial, reduce_from_all, reduce_scatter_gather, segments,
};
use super::temp::store;
use super::tree::doublings;
use super::{Reduction, Schedule};
use crate::datatype::Buffer;
use crate::op::Reducer;

/// Two ranks on a network take segments of this many slices, since shorter ones would leave the link idle.
const NETWORK_SLICES: usize = 8;

pub async fn allreduce(sched: &mut Schedule<'_>, reduction: &Reduction) {
    let (reducer, family) = (&reduction.reducer, sched.family(reduction.output.len()));
    if is_one_segment(reduction) {
        return allreduce_segment(sched, family, reducer, reduction.operand(), &reduction.output).await;
    }
    let (input, output) = (sched.temp.reading(reduction.operand()), sched.temp.writing(&reduction.output));
    let (family, slices) = match family {
        // A link is full duplex, so even two ranks gain by reducing half each.
        _ if sched.size() == 2 && is_long_on_network(sched, input.len()) => (ScatterGather, NETWORK_SLICES),
        ScatterGather => (family, sched.size()),
        _ => (family, 1),
    };
    let mark = sched.temp.mark();
    for range in segments(input.len(), reducer, slices) {
        sched.temp.rewind(mark);
        allreduce_segment(sched, family, reducer, &input.part(range.clone()), &output.part(range)).await;
    }
    store(&output, &reduction.output);
}

#[inline(always)]
async fn allreduce_segment(
    sched: &mut Schedule<'_>,
    family: AlgorithmFamily,
    reducer: &Reducer,
    input: &Buffer,
    output: &Buffer,
) {
    match family {
        _ if sched.prefers_linear(input.len()) => Box::pin(allreduce_linear(sched, reducer, input, output)).await,
        Direct => {
            sched.post_multicast(input);
            reduce_from_all(sched, reducer, input, output).await;
        }
        Tree => Box::pin(allreduce_short(sched, reducer, input, output)).await,
        ScatterGather => Box::pin(allreduce_rabenseifner(sched, reducer, input, output)).await,
    }
}

async fn allreduce_linear(sched: &mut Schedule<'_>, reducer: &Reducer, input: &Buffer, output: &Buffer) {
    match sched.rank() {
        0 => gather_and_reduce(sched, reducer, input, output).await,
        _ => sched.post_send(0, input),
    }
    broadcast_linear(sched, output, 0).await;
}

/// A binomial reduce within each block of ranks on a host, recursive doubling among the blocks' leaders, and a binomial
/// broadcast. On one host each rank is a block, which leaves plain recursive doubling.
///
/// If the number of blocks is no power of two, all ranks form one, which leaves a reduce and a broadcast. MPICH folds
/// the extra ranks into their neighbours instead, which would change the order of operands.
pub async fn allreduce_short(sched: &mut Schedule<'_>, reducer: &Reducer, input: &Buffer, output: &Buffer) {
    let (everyone, size) = (sched.ranks, sched.size());
    let mut block = sched.comm.hosts().map_or(1, |hosts| hosts.block_len);
    if !size.div_ceil(block).is_power_of_two() {
        block = size.next_power_of_two();
    }
    sched.ranks = everyone.block(block);
    let is_leader = sched.rank() == 0;
    reduce_binomial(sched, reducer, input, is_leader.then_some(output), 0).await;
    if is_leader {
        sched.ranks = everyone.block_leaders(block);
        for distance in doublings(sched.size()) {
            sched.post_send(sched.rank() ^ distance, output);
            sched.receive_reduce(sched.rank() ^ distance, reducer, output, output).await;
        }
        sched.ranks = everyone.block(block);
    }
    broadcast_binomial(sched, output, 0).await;
    sched.ranks = everyone;
}

/// Rabenseifner's algorithm, except that its reduce-scatter and allgather are each one round of direct messages, not
/// recursive halving and doubling. Across hosts it runs among the leaders of the blocks of ranks that share a host,
/// between a reduce and a broadcast within each block.
async fn allreduce_rabenseifner(sched: &mut Schedule<'_>, reducer: &Reducer, input: &Buffer, output: &Buffer) {
    let (everyone, block) = (sched.ranks, sched.comm.hosts().map_or(1, |hosts| hosts.block_len));
    if block == 1 {
        return reduce_scatter_gather(sched, reducer, input, Some(output), None).await;
    }
    sched.ranks = everyone.block(block);
    let is_leader = sched.rank() == 0;
    reduce_scatter_gather(sched, reducer, input, is_leader.then_some(output), Some(0)).await;
    if is_leader {
        sched.ranks = everyone.block_leaders(block);
        reduce_scatter_gather(sched, reducer, output, Some(output), None).await;
        sched.ranks = everyone.block(block);
    }
    broadcast_flat(sched, output, 0).await;
    sched.ranks = everyone;
}

fn is_long_on_network(sched: &Schedule, len: usize) -> bool {
    len > SEGMENT && !sched.comm.uses_shm() && sched.forced().is_none_or(|it| it == ScatterGather)
}
