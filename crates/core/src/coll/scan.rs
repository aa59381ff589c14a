//! Prefix reductions.

use super::Reduction;
use super::all::doublings;
use super::reduce::segments;
use super::scratch::store;
use super::team::Team;
use crate::datatype::Buffer;

/// Each round doubles the run of ranks that a partial result covers. An exclusive scan is an inclusive one of the
/// operands shifted up by a rank.
pub async fn scan(team: &mut Team<'_>, reduction: &Reduction, inclusive: bool) {
    let (me, size, reducer) = (team.rank(), team.size(), &reduction.reducer);
    let first = usize::from(!inclusive);
    let shifts_in_place = !inclusive && reduction.overwrites_operand();
    let input = if shifts_in_place {
        team.scratch.copy_of(reduction.operand())
    } else {
        team.scratch.reading(reduction.operand())
    };
    let output = if me < first { Buffer::EMPTY } else { team.scratch.writing(&reduction.output) };
    for range in segments(input.len(), reducer, 1) {
        let mut partial = input.part(range.clone());
        if !inclusive && me + 1 < size {
            team.post_send(me + 1, &partial);
        }
        if me < first {
            team.settle().await;
            continue;
        }
        let output = output.part(range);
        if !inclusive {
            team.receive(me - 1, output.clone()).await;
            partial = output.clone();
        }
        for distance in doublings(size - first) {
            if me + distance < size {
                team.post_send(me + distance, &partial);
            }
            if me >= first + distance {
                team.receive_combined(me - distance, reducer, &partial, &output).await;
                partial = output.clone();
            }
        }
        team.copy(&partial, &output);
        team.settle().await;
    }
    store(&output, &reduction.output);
}
