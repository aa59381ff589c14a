//! The collectives without a root that only move data: barrier, allgather and alltoall.

use super::team::{Fit, Method, Team};
use super::{Blocks, hosts};
use crate::datatype::Buffer;

/// Pairs of messages that an exchange with every rank has in flight at once.
const WINDOW: usize = 32;
/// The longest block that an alltoall forwards, to save messages.
const FORWARDED: usize = 256;

#[inline]
pub async fn barrier(team: &mut Team<'_>) {
    if team.prefers_hub(0) {
        return Box::pin(barrier_at_hub(team)).await;
    } else if team.method(0) == Method::Direct {
        team.post_to_all(|_| Buffer::EMPTY);
        return team.receive_from_all(&Blocks::EMPTY).await;
    }
    match team.comm.hosts() {
        Some(levels) => Box::pin(hosts::barrier(team, levels)).await,
        None => barrier_by_doubling(team).await,
    }
}

#[inline]
pub async fn barrier_by_doubling(team: &mut Team<'_>) {
    for distance in doublings(team.size()) {
        team.post_send(team.after(distance), &Buffer::EMPTY);
        team.receive(team.before(distance), Buffer::EMPTY).await;
    }
}

#[inline]
pub async fn allgather(team: &mut Team<'_>, mut input: Option<&Buffer>, output: &Blocks) {
    // A program that passes one array for both has its input where the first rank's block will land.
    if let Some(own) = input.take_if(|own| output.first_filled().is_some_and(|first| own.starts_with(first))) {
        team.copy(own, &output.get(team.rank()));
    }
    let total = || (0..team.size()).map(|rank| output.get(rank).len()).sum();
    let total = output.common_len().map_or_else(total, |len| len * team.size());
    if team.size() > 2
        && let Some(levels) =
            team.comm.hosts().filter(|_| team.method(total) != Method::Direct && total <= hosts::MOST_GATHERED)
    {
        let place = output.get(team.rank());
        if let Some(input) = input {
            team.copy(input, &place);
        }
        return Box::pin(hosts::allgather(team, levels, &place, output)).await;
    }
    // Blocks that are forwarded travel whole, however much of them the sender has filled.
    team.fit = if team.method(total) == Method::Tree { Fit::Exact } else { Fit::UsersRoom };
    allgather_in_view(team, input, output, total).await;
}

/// Takes no notice of hosts. The blocks have `total` bytes together.
#[inline(always)]
pub async fn allgather_in_view(team: &mut Team<'_>, input: Option<&Buffer>, output: &Blocks, total: usize) {
    let place = output.get(team.rank());
    if team.method(total) == Method::Tree {
        input.inspect(|input| team.copy(input, &place));
        return Box::pin(allgather_by_doubling(team, output)).await;
    }
    team.post_copies(input.unwrap_or(&place));
    input.inspect(|input| team.copy(input, &place));
    team.receive_from_all(output).await;
}

#[inline]
pub async fn alltoall(team: &mut Team<'_>, input: Option<&Blocks>, output: &Blocks) {
    let copy = input.and_then(|input| team.scratch.copy_if_aliased(input, team.size(), output));
    let input = copy.as_ref().or(input);
    let forwards = |&len: &usize| team.is_forced_to(Method::Tree).unwrap_or(team.size() > WINDOW && len <= FORWARDED);
    let forwarded = output.common_len().filter(forwards);
    team.fit = if forwarded.is_some() { Fit::Exact } else { Fit::UsersRoom };
    match (forwarded, input) {
        (Some(len), _) => Box::pin(alltoall_by_doubling(team, input.unwrap_or(output), output, len)).await,
        (None, Some(input)) => alltoall_directly(team, input, output).await,
        (None, None) => Box::pin(alltoall_in_place(team, output)).await,
    }
}

async fn barrier_at_hub(team: &mut Team<'_>) {
    if team.rank() > 0 {
        team.post_send(0, &Buffer::EMPTY);
        return team.receive(0, Buffer::EMPTY).await;
    }
    team.receive_from_all(&Blocks::EMPTY).await;
    team.post_copies(&Buffer::EMPTY);
    team.settle().await;
}

#[inline]
async fn alltoall_directly(team: &mut Team<'_>, input: &Blocks, output: &Blocks) {
    for first in (0..team.size()).step_by(WINDOW) {
        let distances = first.max(1)..team.size().min(first + WINDOW);
        for distance in distances.clone() {
            team.post_send(team.after(distance), &input.get(team.after(distance)));
        }
        if first == 0 {
            team.copy(&input.get(team.rank()), &output.get(team.rank()));
        }
        team.receive_from(distances, output).await;
    }
}

/// Bruck's algorithm: each round doubles the run of blocks that a rank holds, counted from its own.
async fn allgather_by_doubling(team: &mut Team<'_>, output: &Blocks) {
    let size = team.size();
    let mut starts = vec![0];
    (0..size).for_each(|distance| starts.push(starts[distance] + output.get(team.after(distance)).len()));
    let rotated = team.scratch.take(starts[size]);
    let run = |from: usize, to: usize| rotated.part(starts[from]..starts[to]);
    run(0, 1).copy_from(&output.get(team.rank()));
    for held in doublings(size) {
        let wanted = held.min(size - held);
        team.post_send(team.before(held), &run(0, wanted));
        team.receive(team.after(held), run(held, held + wanted)).await;
    }
    (1..size).for_each(|distance| output.get(team.after(distance)).copy_from(&run(distance, distance + 1)));
}

/// Bruck's algorithm: a block that has to go some distance makes one hop for each bit of that distance.
async fn alltoall_by_doubling(team: &mut Team<'_>, input: &Blocks, output: &Blocks, len: usize) {
    let size = team.size();
    let [by_distance, outgoing, incoming] = [size, size / 2, size / 2].map(|blocks| team.scratch.take(blocks * len));
    if input.common_len() != Some(len) {
        // Blocks travel whole, so what the input leaves unfilled must not be stale memory.
        by_distance.unpack(0, &vec![0; by_distance.len()]);
    }
    let block = |scratch: &Buffer, index: usize| scratch.part(index * len..(index + 1) * len);
    (0..size).for_each(|distance| team.copy(&input.get(team.after(distance)), &block(&by_distance, distance)));
    for hop in doublings(size) {
        let hopping = (0..size).filter(|distance| distance & hop != 0).enumerate();
        hopping.clone().for_each(|(index, distance)| block(&outgoing, index).copy_from(&block(&by_distance, distance)));
        let used = 0..hopping.clone().count() * len;
        team.post_send(team.after(hop), &outgoing.part(used.clone()));
        team.receive(team.before(hop), incoming.part(used)).await;
        hopping.for_each(|(index, distance)| block(&by_distance, distance).copy_from(&block(&incoming, index)));
    }
    (0..size).for_each(|distance| output.get(team.before(distance)).copy_from(&block(&by_distance, distance)));
}

/// Ranks swap in pairs, so that only one block at a time needs a copy.
async fn alltoall_in_place(team: &mut Team<'_>, blocks: &Blocks) {
    let (mark, longest) = (team.scratch.mark(), (0..team.size()).map(|rank| blocks.get(rank).len()).max());
    team.scratch.take(longest.unwrap_or(0));
    for round in 0..team.size() {
        team.scratch.rewind(mark);
        let partner = (round + team.size() - team.rank()) % team.size();
        if partner != team.rank() {
            let copy = team.scratch.copy_of(&blocks.get(partner));
            team.post_send(partner, &copy);
            team.receive(partner, blocks.get(partner)).await;
        }
    }
}

/// 1, 2, 4 and so on, below `limit`.
#[inline]
pub fn doublings(limit: usize) -> impl Iterator<Item = usize> {
    (0..limit.next_power_of_two().ilog2()).map(|level| 1 << level)
}
