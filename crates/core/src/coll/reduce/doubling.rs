//! Reductions of short vectors in a logarithmic number of rounds: a binomial tree, and recursive doubling.

use super::{Recipients, SEGMENT, Vectors};
use crate::coll::Schedule;
use crate::coll::broadcast::broadcast_binomial;
use crate::coll::slices::segments;
use crate::coll::tree::{TreeEdge, doublings, edges};
use crate::datatype::Buffer;
use crate::op::Reducer;

/// The most messages that a rank sends in one round of recursive doubling.
const MOST_PARTNERS: usize = 8;

/// A reduce-scatter is an allreduce of which each rank keeps its block.
pub async fn reduce(sched: &mut Schedule<'_>, Vectors { reducer, input, output, recipients }: &Vectors<'_>) {
    let whole = if let Recipients::Each(_) = recipients { sched.temp.alloc(input.len()) } else { output.clone() };
    let mark = sched.temp.mark();
    for range in segments(input.len(), SEGMENT, reducer.unit()) {
        sched.set_continued(range.end < input.len());
        sched.temp.rewind(mark);
        let input = input.part(range.clone());
        if let Recipients::Root(root) = *recipients {
            let output = (sched.rank() == root).then(|| whole.part(range));
            reduce_binomial(sched, reducer, &input, output.as_ref(), root).await;
        } else {
            allreduce(sched, reducer, &input, &whole.part(range)).await;
        }
    }
    if let Recipients::Each(_) = recipients {
        output.copy_from(&whole.part(recipients.part_of(sched.rank(), whole.len())));
    }
}

/// `output` is contiguous, and is there on the root only.
pub async fn reduce_binomial(
    sched: &mut Schedule<'_>,
    reducer: &Reducer,
    input: &Buffer,
    output: Option<&Buffer>,
    root: usize,
) {
    let mut partial: Option<Buffer> = None;
    for edge in edges(sched.rank(), sched.size(), root) {
        let own = partial.as_ref().unwrap_or(input).clone();
        match edge {
            TreeEdge::Parent(parent) => return sched.send(parent, &own).await,
            TreeEdge::Child(child, _) => {
                let out =
                    partial.get_or_insert_with(|| output.cloned().unwrap_or_else(|| sched.temp.alloc(input.len())));
                sched.receive_reduce(child, reducer, &own, out).await;
            }
        }
    }
    if let (Some(output), None) = (output, partial) {
        sched.copy(input, output);
    }
}

/// Recursive doubling between aligned blocks. The last block may be short, and then each of its ranks serves several of
/// its sibling's. MPICH folds the extra ranks into their neighbours instead, which would change the order of operands.
/// Where the last block is very short, a reduce and a broadcast take fewer steps.
async fn allreduce(sched: &mut Schedule<'_>, reducer: &Reducer, input: &Buffer, output: &Buffer) {
    let (me, size) = (sched.rank(), sched.size());
    if doublings(size).any(|block| size & block != 0 && (1..block / MOST_PARTNERS).contains(&(size % block))) {
        reduce_binomial(sched, reducer, input, (me == 0).then_some(output), 0).await;
        return broadcast_binomial(sched, output, 0).await;
    }
    let mut partial = input;
    for block in doublings(size) {
        let (own, sibling) = (me & !(block - 1), (me ^ block) & !(block - 1));
        let (own, sibling) = (own..size.min(own + block), sibling..size.min(sibling + block));
        if !sibling.is_empty() {
            sibling.clone().skip(me - own.start).step_by(own.len()).for_each(|rank| sched.post_send(rank, partial));
            sched.receive_reduce(sibling.start + (me - own.start) % sibling.len(), reducer, partial, output).await;
            partial = output;
        }
    }
}
