//! Alltoall: Bruck's algorithm for short blocks among many ranks, pairwise exchange in place, and otherwise linear.

use super::AlgorithmFamily::Tree;
use super::tree::doublings;
use super::{Blocks, LengthRule, Schedule};
use crate::datatype::Buffer;

/// How many sends, and as many receives, the linear algorithm has posted at once.
const WINDOW: usize = 32;
/// The longest block for Bruck's algorithm, which sends fewer messages but more bytes.
const MAX_FORWARDED: usize = 256;

pub async fn alltoall(sched: &mut Schedule<'_>, input: Option<&Blocks>, output: &Blocks) {
    let copy = input.and_then(|input| sched.temp.copy_if_aliased(input, sched.size(), output));
    let input = copy.as_ref().or(input);
    let pays = |len| sched.size() > WINDOW && len <= MAX_FORWARDED;
    let forwards = |&len: &usize| sched.forced().map_or(pays(len), |it| it == Tree);
    let forwarded = output.common_len().filter(forwards);
    sched.length_rule = if forwarded.is_some() { LengthRule::Exact } else { LengthRule::UserBuffer };
    match (forwarded, input) {
        (Some(len), _) => Box::pin(alltoall_bruck(sched, input.unwrap_or(output), output, len)).await,
        (None, Some(input)) => alltoall_linear(sched, input, output).await,
        (None, None) => Box::pin(alltoall_pairwise(sched, output)).await,
    }
}

/// MPICH's "scattered": each rank starts with its successor, so that not all send to the same rank at once.
async fn alltoall_linear(sched: &mut Schedule<'_>, input: &Blocks, output: &Blocks) {
    for first in (0..sched.size()).step_by(WINDOW) {
        let distances = first.max(1)..sched.size().min(first + WINDOW);
        for distance in distances.clone() {
            sched.post_send(sched.after(distance), &input.get(sched.after(distance)));
        }
        if first == 0 {
            sched.copy(&input.get(sched.rank()), &output.get(sched.rank()));
        }
        sched.receive_from(distances, output).await;
    }
}

/// Bruck's algorithm: a block that has to go some distance makes one hop for each bit of that distance.
async fn alltoall_bruck(sched: &mut Schedule<'_>, input: &Blocks, output: &Blocks, len: usize) {
    let size = sched.size();
    let [by_distance, outgoing, incoming] = [size, size / 2, size / 2].map(|blocks| sched.temp.alloc(blocks * len));
    if input.common_len() != Some(len) {
        // Blocks travel whole, so what the input leaves unfilled must not be stale memory.
        by_distance.unpack(0, &vec![0; by_distance.len()]);
    }
    let block = |temp: &Buffer, index: usize| temp.part(index * len..(index + 1) * len);
    (0..size).for_each(|distance| sched.copy(&input.get(sched.after(distance)), &block(&by_distance, distance)));
    for hop in doublings(size) {
        let hopping = (0..size).filter(|distance| distance & hop != 0).enumerate();
        hopping.clone().for_each(|(index, distance)| block(&outgoing, index).copy_from(&block(&by_distance, distance)));
        let used = 0..hopping.clone().count() * len;
        sched.post_send(sched.after(hop), &outgoing.part(used.clone()));
        sched.receive(sched.before(hop), incoming.part(used)).await;
        hopping.for_each(|(index, distance)| block(&by_distance, distance).copy_from(&block(&incoming, index)));
    }
    (0..size).for_each(|distance| output.get(sched.before(distance)).copy_from(&block(&by_distance, distance)));
}

/// Pairwise exchange for `MPI_IN_PLACE`, so that only one block at a time needs a temporary copy.
async fn alltoall_pairwise(sched: &mut Schedule<'_>, blocks: &Blocks) {
    let (mark, longest) = (sched.temp.mark(), (0..sched.size()).map(|rank| blocks.get(rank).len()).max());
    sched.temp.alloc(longest.unwrap_or(0));
    for round in 0..sched.size() {
        sched.temp.rewind(mark);
        let partner = (round + sched.size() - sched.rank()) % sched.size();
        if partner != sched.rank() {
            let copy = sched.temp.copy_of(&blocks.get(partner));
            sched.post_send(partner, &copy);
            sched.receive(partner, blocks.get(partner)).await;
        }
    }
}
