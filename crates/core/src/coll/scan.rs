//! Prefix reductions.

use super::reduce::segments;
use super::temp::store;
use super::tree::doublings;
use super::{Reduction, Schedule};
use crate::datatype::Buffer;

/// Recursive doubling, in Hillis and Steele's form: in round `k` each rank sends its prefix to the rank `2^k` above it.
/// An exclusive scan is an inclusive one of the operands shifted up by a rank.
pub async fn scan(sched: &mut Schedule<'_>, reduction: &Reduction, inclusive: bool) {
    let (me, size, reducer) = (sched.rank(), sched.size(), &reduction.reducer);
    let first = usize::from(!inclusive);
    let shifts_in_place = !inclusive && reduction.overwrites_operand();
    let input =
        if shifts_in_place { sched.temp.copy_of(reduction.operand()) } else { sched.temp.reading(reduction.operand()) };
    let output = if me < first { Buffer::EMPTY } else { sched.temp.writing(&reduction.output) };
    for range in segments(input.len(), reducer, 1) {
        let mut partial = input.part(range.clone());
        if !inclusive && me + 1 < size {
            sched.post_send(me + 1, &partial);
        }
        if me < first {
            sched.wait_all().await;
            continue;
        }
        let output = output.part(range);
        if !inclusive {
            sched.receive(me - 1, output.clone()).await;
            partial = output.clone();
        }
        for distance in doublings(size - first) {
            if me + distance < size {
                sched.post_send(me + distance, &partial);
            }
            if me >= first + distance {
                sched.receive_reduce(me - distance, reducer, &partial, &output).await;
                partial = output.clone();
            }
        }
        sched.copy(&partial, &output);
        sched.wait_all().await;
    }
    store(&output, &reduction.output);
}
