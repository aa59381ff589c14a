//! Reduce, allreduce and reduce-scatter.
//!
//! Whatever the route that the data takes, operands are combined along the aligned binary tree over ranks:
//! `((0 1) (2 3)) ((4 5) 6)`. So a result's bits depend on the number of ranks and on nothing else.

use std::ops::Range;

use super::all::doublings;
use super::broadcast::{broadcast_by_tree, broadcast_in_view};
use super::scratch::store;
use super::team::{Method, Team};
use super::tree::{Edge, edges};
use super::{Blocks, Reduction};
use crate::datatype::Buffer;
use crate::op::Reducer;

/// The most that goes from one rank to another in one step, so that it is still in the cache when it is combined.
const SEGMENT: usize = 256 << 10;
/// The same for all that one rank combines in a step, from all others.
const STEP: usize = 1 << 20;
/// Into how many slices two ranks cut a step, to keep a network busy.
const LONG_HAUL_SHARES: usize = 8;

#[inline]
pub async fn reduce(team: &mut Team<'_>, reduction: &Reduction, root: usize) {
    let (reducer, is_root) = (&reduction.reducer, team.rank() == root);
    let method = team.method(reduction.operand().len());
    if method != Method::Sliced && is_one_segment(reduction) {
        return reduce_by_tree(team, reducer, reduction.operand(), is_root.then_some(&reduction.output), root).await;
    }
    let input = team.scratch.reading(reduction.operand());
    let output = if is_root { team.scratch.writing(&reduction.output) } else { Buffer::EMPTY };
    let mark = team.scratch.mark();
    for range in segments(input.len(), reducer, if method == Method::Sliced { team.size() } else { 1 }) {
        team.scratch.rewind(mark);
        let (input, output) = (input.part(range.clone()), is_root.then(|| output.part(range)));
        match method {
            Method::Sliced => Box::pin(reduce_in_slices(team, reducer, &input, output.as_ref(), Some(root))).await,
            Method::Direct | Method::Tree => reduce_by_tree(team, reducer, &input, output.as_ref(), root).await,
        }
    }
    store(&output, &reduction.output);
}

#[inline]
pub async fn allreduce(team: &mut Team<'_>, reduction: &Reduction) {
    let (reducer, method) = (&reduction.reducer, team.method(reduction.output.len()));
    if is_one_segment(reduction) {
        return allreduce_segment(team, method, reducer, reduction.operand(), &reduction.output).await;
    }
    let (input, output) = (team.scratch.reading(reduction.operand()), team.scratch.writing(&reduction.output));
    let (method, shares) = match method {
        // A network carries as much either way, so even two ranks gain by combining half each, and by long steps.
        _ if team.size() == 2 && is_long_haul(team, input.len()) => (Method::Sliced, LONG_HAUL_SHARES),
        Method::Sliced => (method, team.size()),
        _ => (method, 1),
    };
    let mark = team.scratch.mark();
    for range in segments(input.len(), reducer, shares) {
        team.scratch.rewind(mark);
        allreduce_segment(team, method, reducer, &input.part(range.clone()), &output.part(range)).await;
    }
    store(&output, &reduction.output);
}

pub async fn reduce_scatter(team: &mut Team<'_>, reduction: &Reduction, lens: &[usize]) {
    let (reducer, input) = (&reduction.reducer, team.scratch.reading(reduction.operand()));
    let own_len = lens[team.rank()];
    let output = if reduction.overwrites_operand() {
        team.scratch.take(own_len)
    } else {
        team.scratch.writing(&reduction.output)
    };
    let blocks = Blocks::cut(&input, lens);
    if team.method(input.len()) == Method::Tree {
        let whole = team.scratch.take(input.len());
        Box::pin(allreduce_by_tree(team, reducer, &input, &whole)).await;
        output.copy_from(&Blocks::cut(&whole, lens).get(team.rank()));
    } else {
        for range in cut(lens.iter().copied().max().unwrap_or(0), share(team.size()), reducer) {
            let within = |block: &Buffer| block.part(range.start.min(block.len())..range.end.min(block.len()));
            team.post_to_all(|rank| within(&blocks.get(rank)));
            combine_all(team, reducer, &within(&blocks.get(team.rank())), &within(&output)).await;
        }
    }
    store(&output, &reduction.output);
}

fn is_long_haul(team: &Team, len: usize) -> bool {
    len > SEGMENT && !team.comm.uses_shm() && team.is_forced_to(Method::Sliced) != Some(false)
}

/// Whether the user's buffers can be worked on just as they are.
#[inline(always)]
fn is_one_segment(reduction: &Reduction) -> bool {
    let operand = reduction.operand();
    operand.len() <= SEGMENT && operand.contiguous().is_some() && reduction.output.contiguous().is_some()
}

#[inline(always)]
async fn allreduce_segment(team: &mut Team<'_>, method: Method, reducer: &Reducer, input: &Buffer, output: &Buffer) {
    match method {
        _ if team.prefers_hub(input.len()) => Box::pin(allreduce_at_hub(team, reducer, input, output)).await,
        Method::Direct => {
            team.post_copies(input);
            combine_all(team, reducer, input, output).await;
        }
        Method::Tree => Box::pin(allreduce_by_tree(team, reducer, input, output)).await,
        Method::Sliced => Box::pin(allreduce_in_slices(team, reducer, input, output)).await,
    }
}

/// `output` is contiguous, and is there on the root only.
#[inline]
pub async fn reduce_by_tree(
    team: &mut Team<'_>,
    reducer: &Reducer,
    input: &Buffer,
    output: Option<&Buffer>,
    root: usize,
) {
    let mut partial: Option<Buffer> = None;
    for edge in edges(team.rank(), team.size(), root) {
        let own = partial.as_ref().unwrap_or(input).clone();
        match edge {
            Edge::Parent(parent) => return team.send(parent, &own).await,
            Edge::Child(child, _) => {
                let out =
                    partial.get_or_insert_with(|| output.cloned().unwrap_or_else(|| team.scratch.take(input.len())));
                team.receive_combined(child, reducer, &own, out).await;
            }
        }
    }
    output.filter(|_| partial.is_none()).inspect(|output| team.copy(input, output));
}

async fn allreduce_at_hub(team: &mut Team<'_>, reducer: &Reducer, input: &Buffer, output: &Buffer) {
    if team.rank() > 0 {
        team.post_send(0, input);
        return team.receive(0, output.clone()).await;
    }
    collect_and_combine(team, reducer, input, output).await;
    team.post_copies(output);
    team.settle().await;
}

/// For a power of two of ranks.
#[inline]
async fn allreduce_by_doubling(team: &mut Team<'_>, reducer: &Reducer, input: &Buffer, output: &Buffer) {
    let mut own = input;
    for distance in doublings(team.size()) {
        team.post_send(team.rank() ^ distance, own);
        team.receive_combined(team.rank() ^ distance, reducer, own, output).await;
        own = output;
    }
    team.copy(own, output);
}

/// Each host reduces its own blocks of ranks first, so that only their leaders use the network.
async fn allreduce_by_tree(team: &mut Team<'_>, reducer: &Reducer, input: &Buffer, output: &Buffer) {
    let (everyone, size) = (team.view, team.size());
    let mut block = team.comm.ranks_in_a_host_block();
    if !size.div_ceil(block).is_power_of_two() {
        block = size.next_power_of_two();
    }
    team.view = everyone.block(block);
    let leads = team.rank() == 0;
    reduce_by_tree(team, reducer, input, leads.then_some(output), 0).await;
    if leads {
        team.view = everyone.leaders(block);
        allreduce_by_doubling(team, reducer, output, output).await;
        team.view = everyone.block(block);
    }
    broadcast_by_tree(team, output, 0).await;
    team.view = everyone;
}

/// The same for long data.
async fn allreduce_in_slices(team: &mut Team<'_>, reducer: &Reducer, input: &Buffer, output: &Buffer) {
    let (everyone, block) = (team.view, team.comm.ranks_in_a_host_block());
    if block == 1 {
        return reduce_in_slices(team, reducer, input, Some(output), None).await;
    }
    team.view = everyone.block(block);
    let leads = team.rank() == 0;
    reduce_in_slices(team, reducer, input, leads.then_some(output), Some(0)).await;
    if leads {
        team.view = everyone.leaders(block);
        reduce_in_slices(team, reducer, output, Some(output), None).await;
        team.view = everyone.block(block);
    }
    broadcast_in_view(team, output, 0).await;
    team.view = everyone;
}

/// Each rank reduces one slice, and hands it to the root, or else to everyone.
async fn reduce_in_slices(
    team: &mut Team<'_>,
    reducer: &Reducer,
    input: &Buffer,
    output: Option<&Buffer>,
    root: Option<usize>,
) {
    let (me, size) = (team.rank(), team.size());
    let slices = |whole: &Buffer| Blocks::slices(whole, reducer.unit(), size);
    let (inputs, outputs) = (slices(input), output.map(slices));
    let reduced = outputs.as_ref().map_or_else(|| team.scratch.take(inputs.get(me).len()), |all| all.get(me));
    team.post_to_all(|rank| inputs.get(rank));
    combine_all(team, reducer, &inputs.get(me), &reduced).await;
    match (root, &outputs) {
        (Some(root), None) => team.send(root, &reduced).await,
        (Some(_), Some(outputs)) => team.receive_from_all(outputs).await,
        (None, outputs) => {
            team.post_copies(&reduced);
            team.receive_from_all(outputs.as_ref().unwrap_or(&inputs)).await;
        }
    }
}

/// Combines `own` with an operand that every other rank has posted to this one, and settles.
#[inline(always)]
async fn combine_all(team: &mut Team<'_>, reducer: &Reducer, own: &Buffer, output: &Buffer) {
    match team.size() {
        1 => team.copy(own, output),
        2 => team.receive_combined(team.rank() ^ 1, reducer, own, output).await,
        _ => collect_and_combine(team, reducer, own, output).await,
    }
}

async fn collect_and_combine(team: &mut Team<'_>, reducer: &Reducer, own: &Buffer, output: &Buffer) {
    let (me, size, len, mark) = (team.rank(), team.size(), own.len(), team.scratch.mark());
    let operands = Blocks::within(&team.scratch.take(size * len), len);
    team.receive_from_all(&operands).await;
    // Each partial result replaces the first operand of its block. Ours is read where it is until then.
    let mut own_is_replaced = false;
    for half in doublings(size) {
        for left in (0..size - half).step_by(2 * half) {
            let operand = |rank| if rank == me && !own_is_replaced { own.clone() } else { operands.get(rank) };
            let out = if 2 * half >= size { output.clone() } else { operands.get(left) };
            team.combine(reducer, &operand(left), &operand(left + half), &out);
            own_is_replaced |= left == me;
        }
    }
    team.scratch.rewind(mark);
}

/// Cuts `len` bytes into steps of a share for each of `ranks`. There is always at least one.
#[inline]
pub fn segments(len: usize, reducer: &Reducer, ranks: usize) -> impl Iterator<Item = Range<usize>> + use<> {
    cut(len, ranks * share(ranks), reducer)
}

/// How much one of so many ranks takes from each other one in a step.
#[inline]
fn share(ranks: usize) -> usize {
    (STEP / ranks).clamp(8 << 10, SEGMENT)
}

#[inline]
fn cut(len: usize, step: usize, reducer: &Reducer) -> impl Iterator<Item = Range<usize>> + use<> {
    let step = if len <= step { step } else { step.next_multiple_of(reducer.unit()) };
    std::iter::successors(Some(0), move |start| Some(start + step).filter(|&next| next < len))
        .map(move |start| start..len.min(start + step))
}
