//! Reductions in one round: each rank sends every other the part of its vector that the other gets.

use smallvec::SmallVec;

use super::{SEGMENT, Vectors};
use crate::coll::slices::even_segments;
use crate::coll::{Blocks, Schedule};
use crate::datatype::Buffer;
use crate::op::Reducer;

/// The most that one rank takes from all others together in one step, so that it is still in the cache when it is combined.
const STEP: usize = 1 << 20;

pub async fn reduce(sched: &mut Schedule<'_>, Vectors { reducer, input, output, recipients }: &Vectors<'_>) {
    let block = |rank| input.part(recipients.part_of(rank, input.len()));
    let (longest, me) = ((0..sched.size()).map(|rank| block(rank).len()).max().unwrap_or(0), sched.rank());
    for range in even_segments(longest, (STEP / sched.size()).clamp(8 << 10, SEGMENT), reducer.unit()) {
        sched.set_continued(range.end < longest);
        let part = |block: &Buffer| block.part(range.start.min(block.len())..range.end.min(block.len()));
        sched.post_to_all(|rank| part(&block(rank)));
        reduce_from_all(sched, reducer, &part(&block(me)), &part(output)).await;
    }
}

/// Reduces `own` with an operand that every other rank has sent to this one, and waits for all posted steps.
pub async fn reduce_from_all(sched: &mut Schedule<'_>, reducer: &Reducer, own: &Buffer, output: &Buffer) {
    match sched.size() {
        1 => sched.copy(own, output),
        2 => sched.receive_reduce(sched.rank() ^ 1, reducer, own, output).await,
        _ => Box::pin(gather_and_reduce(sched, reducer, own, output)).await,
    }
}

async fn gather_and_reduce(sched: &mut Schedule<'_>, reducer: &Reducer, own: &Buffer, output: &Buffer) {
    let (me, size, mark) = (sched.rank(), sched.size(), sched.temp.mark());
    let theirs = Blocks::within(&sched.temp.alloc(size * own.len()), own.len());
    sched.receive_from_all(&theirs).await;
    let operands: SmallVec<[_; 8]> =
        (0..size).map(|rank| if rank == me { own.clone() } else { theirs.get(rank) }).collect();
    sched.combine_all(reducer, &operands, output);
    sched.temp.rewind(mark);
}
