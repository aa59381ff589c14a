//! Reduce, allreduce and reduce-scatter, which differ only in who gets which part of the result.
//!
//! Within each level, every algorithm combines operands along the aligned binary tree, `((0 1) (2 3)) ((4 5) 6)`. The
//! levels are the domains of a host, and the hosts. So a result's bits depend on where the ranks run, and not on the
//! call, its form, its root or its count. With [`ReductionOrder::Ranks`] the levels are aligned blocks of ranks, which makes one such tree of all
//! ranks, and an operation need not be commutative.

mod direct;
mod doubling;
mod levels;
mod rabenseifner;

use std::ops::Range;

use ferry_params::{FastPath, ReductionOrder};

pub use self::rabenseifner::allgather_slices;
use super::signature::CallKind;
use super::temp::store;
use super::{Algorithm, Reduction, Schedule, host, slices};
use crate::datatype::Buffer;
use crate::op::Reducer;

/// The most that goes from one rank to another in one step, so that it is still in the cache when it is combined.
pub const SEGMENT: usize = 256 << 10;

/// A reduction on contiguous buffers. The output holds this rank's part of the result. It is the input, or apart from it.
pub struct Vectors<'a> {
    pub reducer: &'a Reducer,
    pub input: Buffer,
    pub output: Buffer,
    pub recipients: Recipients<'a>,
}

#[derive(Clone, Copy)]
pub enum Recipients<'a> {
    All,
    Root(usize),
    /// Where each rank's block starts, and where the last ends.
    Each(&'a [usize]),
}

pub async fn allreduce(sched: &mut Schedule<'_>, reduction: &Reduction) {
    if is_short_among_two(sched, reduction) {
        sched.post_to_all(|_| reduction.operand().clone());
        return direct::reduce_from_all(sched, &reduction.reducer, reduction.operand(), &reduction.output).await;
    }
    Box::pin(reduce_packed(sched, reduction, Recipients::All)).await;
}

pub async fn reduce(sched: &mut Schedule<'_>, reduction: &Reduction, root: usize) {
    if is_short_among_two(sched, reduction) {
        let output = (sched.rank() == root).then_some(&reduction.output);
        return doubling::reduce_binomial(sched, &reduction.reducer, reduction.operand(), output, root).await;
    }
    Box::pin(reduce_packed(sched, reduction, Recipients::Root(root))).await;
}

pub async fn reduce_scatter(sched: &mut Schedule<'_>, reduction: &Reduction, lens: &[usize]) {
    if let (&[first, second], true) = (lens, is_short_among_two(sched, reduction) && !reduction.overwrites_operand()) {
        let block = |rank| reduction.operand().part(if rank == 0 { 0..first } else { first..first + second });
        sched.post_to_all(block);
        return direct::reduce_from_all(sched, &reduction.reducer, &block(sched.rank()), &reduction.output).await;
    }
    Box::pin(reduce_packed(sched, reduction, Recipients::Each(&slices::bounds(lens.iter().copied())))).await;
}

/// Reduces among the ranks that the schedule runs among at present.
pub async fn reduce_vectors(sched: &mut Schedule<'_>, vectors: &Vectors<'_>) {
    let call = match vectors.recipients {
        Recipients::All => CallKind::Allreduce,
        Recipients::Root(_) => CallKind::Reduce,
        Recipients::Each(_) => CallKind::ReduceScatter,
    };
    match sched.algorithm(call, vectors.input.len()) {
        Algorithm::Direct => direct::reduce(sched, vectors).await,
        Algorithm::Tree => doubling::reduce(sched, vectors).await,
        Algorithm::Pipeline => rabenseifner::reduce(sched, vectors).await,
        Algorithm::Levels => levels::reduce(sched, vectors).await,
        _ if !host::fits_board(sched, vectors.reducer.unit()) => rabenseifner::reduce(sched, vectors).await,
        Algorithm::BoardTree | Algorithm::BoardDirect => host::reduce_short(sched, vectors).await,
        Algorithm::BoardPipeline => host::reduce_long(sched, vectors).await,
    }
}

pub fn reduction_order(sched: &Schedule, reducer: &Reducer) -> ReductionOrder {
    // An inter-communicator has boards for some forms of a call only, and all forms must give the same bits.
    if reducer.is_commutative() && !sched.comm.is_inter() {
        sched.comm.process().params().reduction_order
    } else {
        ReductionOrder::Ranks
    }
}

async fn reduce_packed(sched: &mut Schedule<'_>, reduction: &Reduction, recipients: Recipients<'_>) {
    let (reducer, input) = (&reduction.reducer, sched.reading(reduction.operand()));
    let own = recipients.part_of(sched.rank(), input.len());
    let output = match recipients {
        Recipients::Each(_) if reduction.overwrites_operand() => sched.temp.alloc(own.len()),
        _ if own.is_empty() => Buffer::EMPTY,
        _ => sched.temp.writing(&reduction.output),
    };
    let order = reduction_order(sched, reducer);
    let outer = std::mem::replace(&mut sched.order, order);
    let vectors = Vectors { reducer, input, output, recipients };
    reduce_vectors(sched, &vectors).await;
    sched.order = outer;
    store(&vectors.output, &reduction.output);
}

/// Whether the user's buffers need neither packing nor segmenting. The other rank's may, so the shortcut that this allows
/// must send what the table's choice for two ranks does.
fn is_short_among_two(sched: &Schedule, reduction: &Reduction) -> bool {
    let operand = reduction.operand();
    FastPath::PairReduction.is_on()
        && sched.chooses_for_pair()
        && operand.len() <= SEGMENT
        && operand.contiguous().is_some()
        && reduction.output.contiguous().is_some()
}

impl Recipients<'_> {
    /// What a rank gets of a result of `len` bytes.
    pub fn part_of(self, rank: usize, len: usize) -> Range<usize> {
        match self {
            Self::Root(root) if root != rank => 0..0,
            Self::All | Self::Root(_) => 0..len,
            Self::Each(bounds) => bounds[rank]..bounds[rank + 1],
        }
    }

    /// The ranks that get some of `range`, each with that part of it counted from the range's start.
    pub fn of(self, range: Range<usize>, size: usize) -> impl Iterator<Item = (usize, Range<usize>)> + Clone {
        let ranks = match self {
            Self::All => 0..size,
            Self::Root(root) => root..root + 1,
            Self::Each(bounds) => {
                bounds[1..].partition_point(|&end| end <= range.start)
                    ..bounds[..size].partition_point(|&it| it < range.end)
            }
        };
        let part = move |rank| (rank, slices::within(&range, &self.part_of(rank, range.end)));
        ranks.map(part).filter(|(_, part)| !part.is_empty())
    }
}
