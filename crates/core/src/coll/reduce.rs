//! Reduce and reduce-scatter, and the steps that allreduce shares with them.
//!
//! Every algorithm combines operands in the order of the binomial tree over ranks: `((0 1) (2 3)) ((4 5) 6)`. So a
//! result's bits depend only on the number of ranks, and no algorithm needs a commutative operation.

use std::ops::Range;

use super::AlgorithmFamily::{Direct, ScatterGather, Tree};
use super::allreduce::allreduce_short;
use super::temp::store;
use super::tree::{TreeEdge, doublings, edges};
use super::{Blocks, Reduction, Schedule};
use crate::datatype::Buffer;
use crate::op::Reducer;

/// The most that goes from one rank to another in one step, so that it is still in the cache when it is combined.
pub const SEGMENT: usize = 256 << 10;
/// The most that one rank takes from all others together in one step, for the same reason.
const STEP: usize = 1 << 20;

/// Rabenseifner's reduce-scatter and gather for long data, and otherwise a binomial tree. Both run segment by segment.
pub async fn reduce(sched: &mut Schedule<'_>, reduction: &Reduction, root: usize) {
    let (reducer, is_root) = (&reduction.reducer, sched.rank() == root);
    let family = sched.family(reduction.operand().len());
    if family != ScatterGather && is_one_segment(reduction) {
        return reduce_binomial(sched, reducer, reduction.operand(), is_root.then_some(&reduction.output), root).await;
    }
    let input = sched.temp.reading(reduction.operand());
    let output = if is_root { sched.temp.writing(&reduction.output) } else { Buffer::EMPTY };
    let mark = sched.temp.mark();
    for range in segments(input.len(), reducer, if family == ScatterGather { sched.size() } else { 1 }) {
        sched.temp.rewind(mark);
        let (input, output) = (input.part(range.clone()), is_root.then(|| output.part(range)));
        match family {
            ScatterGather => Box::pin(reduce_scatter_gather(sched, reducer, &input, output.as_ref(), Some(root))).await,
            Direct | Tree => reduce_binomial(sched, reducer, &input, output.as_ref(), root).await,
        }
    }
    store(&output, &reduction.output);
}

/// For short data among many ranks, an allreduce of which each rank keeps its block. Otherwise linear: each rank sends
/// every other its block. There is no recursive halving.
pub async fn reduce_scatter(sched: &mut Schedule<'_>, reduction: &Reduction, lens: &[usize]) {
    let (reducer, input) = (&reduction.reducer, sched.temp.reading(reduction.operand()));
    let own_len = lens[sched.rank()];
    let output =
        if reduction.overwrites_operand() { sched.temp.alloc(own_len) } else { sched.temp.writing(&reduction.output) };
    let blocks = Blocks::cut(&input, lens);
    if sched.family(input.len()) == Tree {
        let whole = sched.temp.alloc(input.len());
        Box::pin(allreduce_short(sched, reducer, &input, &whole)).await;
        output.copy_from(&Blocks::cut(&whole, lens).get(sched.rank()));
    } else {
        for range in cut(lens.iter().copied().max().unwrap_or(0), slice_len(sched.size()), reducer) {
            let within = |block: &Buffer| block.part(range.start.min(block.len())..range.end.min(block.len()));
            sched.post_to_all(|rank| within(&blocks.get(rank)));
            reduce_from_all(sched, reducer, &within(&blocks.get(sched.rank())), &within(&output)).await;
        }
    }
    store(&output, &reduction.output);
}

/// Whether the user's buffers are contiguous and short, so that they need neither packing nor segmenting.
pub fn is_one_segment(reduction: &Reduction) -> bool {
    let operand = reduction.operand();
    operand.len() <= SEGMENT && operand.contiguous().is_some() && reduction.output.contiguous().is_some()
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

/// A linear reduce-scatter, and then a linear gather to `root`, or an allgather if there is none.
pub async fn reduce_scatter_gather(
    sched: &mut Schedule<'_>,
    reducer: &Reducer,
    input: &Buffer,
    output: Option<&Buffer>,
    root: Option<usize>,
) {
    let (me, size) = (sched.rank(), sched.size());
    let slices = |whole: &Buffer| Blocks::slices(whole, reducer.unit(), size);
    let (inputs, outputs) = (slices(input), output.map(slices));
    let reduced = outputs.as_ref().map_or_else(|| sched.temp.alloc(inputs.get(me).len()), |all| all.get(me));
    sched.post_to_all(|rank| inputs.get(rank));
    reduce_from_all(sched, reducer, &inputs.get(me), &reduced).await;
    match (root, &outputs) {
        (Some(root), None) => sched.send(root, &reduced).await,
        (Some(_), Some(outputs)) => sched.receive_from_all(outputs).await,
        (None, outputs) => {
            sched.post_multicast(&reduced);
            sched.receive_from_all(outputs.as_ref().unwrap_or(&inputs)).await;
        }
    }
}

/// Reduces `own` with an operand that every other rank has sent to this one, and waits for all posted steps.
pub async fn reduce_from_all(sched: &mut Schedule<'_>, reducer: &Reducer, own: &Buffer, output: &Buffer) {
    match sched.size() {
        1 => sched.copy(own, output),
        2 => sched.receive_reduce(sched.rank() ^ 1, reducer, own, output).await,
        _ => gather_and_reduce(sched, reducer, own, output).await,
    }
}

pub async fn gather_and_reduce(sched: &mut Schedule<'_>, reducer: &Reducer, own: &Buffer, output: &Buffer) {
    let (me, size, len, mark) = (sched.rank(), sched.size(), own.len(), sched.temp.mark());
    let operands = Blocks::within(&sched.temp.alloc(size * len), len);
    sched.receive_from_all(&operands).await;
    // Each partial result overwrites the first operand of its block. This rank's operand is read from `own`, with no
    // copy, until its slot holds a partial result.
    let mut own_is_replaced = false;
    for half in doublings(size) {
        for left in (0..size - half).step_by(2 * half) {
            let operand = |rank| if rank == me && !own_is_replaced { own.clone() } else { operands.get(rank) };
            let out = if 2 * half >= size { output.clone() } else { operands.get(left) };
            sched.combine(reducer, &operand(left), &operand(left + half), &out);
            own_is_replaced |= left == me;
        }
    }
    sched.temp.rewind(mark);
}

/// Cuts `len` bytes into at least one segment. A segment has room for one slice for each of `ranks`.
pub fn segments(len: usize, reducer: &Reducer, ranks: usize) -> impl Iterator<Item = Range<usize>> + use<> {
    cut(len, ranks * slice_len(ranks), reducer)
}

/// The bytes that one rank takes from each other one in a step, among this many ranks.
fn slice_len(ranks: usize) -> usize {
    (STEP / ranks).clamp(8 << 10, SEGMENT)
}

fn cut(len: usize, step: usize, reducer: &Reducer) -> impl Iterator<Item = Range<usize>> + use<> {
    let step = if len <= step { step } else { step.next_multiple_of(reducer.unit()) };
    std::iter::successors(Some(0), move |start| Some(start + step).filter(|&next| next < len))
        .map(move |start| start..len.min(start + step))
}
