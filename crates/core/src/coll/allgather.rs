//! Allgather. By messages, Bruck's algorithm for short data among many ranks, and otherwise each sends its block to every
//! other. Across hosts, only the leaders run these.

use super::broadcast::broadcast_any;
use super::gather::gather_linear;
use super::signature::CallKind;
use super::slices::{bounds, segments, within};
use super::tree::doublings;
use super::{Algorithm, Blocks, LengthRule, Schedule, Subgroup, host};
use crate::datatype::Buffer;

/// How much of the result a rank takes from its leader at a time, if it has to sort that into its output.
const SORTED_SEGMENT: usize = 256 << 10;

pub async fn allgather(sched: &mut Schedule<'_>, mut input: Option<&Buffer>, output: &Blocks) {
    // A program that passes one array for both has its input where the first rank's block will land.
    if let Some(own) = input.take_if(|own| output.first_nonempty().is_some_and(|first| own.starts_with(first))) {
        sched.copy(own, &output.get(sched.rank()));
    }
    let total = || (0..sched.size()).map(|rank| output.get(rank).len()).sum();
    let total = output.common_len().map_or_else(total, |len| len * sched.size());
    let (algorithm, place) = (sched.algorithm(CallKind::Allgather, total), output.get(sched.rank()));
    if algorithm != Algorithm::Direct {
        return Box::pin(allgather_by(algorithm, sched, input, output)).await;
    }
    sched.length_rule = LengthRule::UserBuffer;
    sched.post_to_all(|_| input.unwrap_or(&place).clone());
    sched.copy_own(input, &place);
    sched.receive_from_all(output).await;
}

async fn allgather_by(algorithm: Algorithm, sched: &mut Schedule<'_>, input: Option<&Buffer>, output: &Blocks) {
    let place = output.get(sched.rank());
    sched.copy_own(input, &place);
    // Those that forward several blocks together do so at their receive length, and cannot tolerate a shorter one.
    sched.length_rule = LengthRule::Exact;
    match algorithm {
        Algorithm::Levels => allgather_in_levels(sched, &place, output).await,
        Algorithm::BoardTree => host::allgather_short(sched, &place, output).await,
        Algorithm::BoardDirect | Algorithm::BoardPipeline => {
            host::allgather(sched, input.unwrap_or(&place), output, algorithm == Algorithm::BoardPipeline).await
        }
        _ => allgather_bruck(sched, output).await,
    }
}

/// Bruck's algorithm: each round doubles the run of blocks that a rank holds, counted from its own.
async fn allgather_bruck(sched: &mut Schedule<'_>, output: &Blocks) {
    let size = sched.size();
    let starts = bounds((0..size).map(|distance| output.len_of(sched.after(distance))));
    let rotated = sched.temp.alloc(starts[size]);
    let run = |from: usize, to: usize| rotated.part(starts[from]..starts[to]);
    sched.pack(&output.get(sched.rank()), &run(0, 1));
    for held in doublings(size) {
        let wanted = held.min(size - held);
        sched.post_send(sched.before(held), &run(0, wanted));
        sched.receive(sched.after(held), run(held, held + wanted)).await;
    }
    (1..size).for_each(|distance| output.get(sched.after(distance)).copy_from(&run(distance, distance + 1)));
}

/// Gathers to the leaders, allgathers among them, and broadcasts within each host. That orders the blocks by host. Unless
/// the output is in that order too, each rank sorts them into it.
async fn allgather_in_levels(sched: &mut Schedule<'_>, own: &Buffer, output: &Blocks) {
    let (everyone, hosts) = (sched.ranks, sched.hosts());
    let block = |position| output.get(hosts.rank_at(position));
    let starts = bounds((0..sched.size()).map(|position| output.len_of(hosts.rank_at(position))));
    let (total, in_place) = (starts[sched.size()], output.joined(sched.size()).filter(|_| hosts.are_consecutive()));
    let leaders = Subgroup::leaders(hosts, 1);
    let whole = in_place.clone().unwrap_or_else(|| sched.temp.alloc(if leaders.is_some() { total } else { 0 }));
    let span = |positions: std::ops::Range<usize>| whole.part(starts[positions.start]..starts[positions.end]);

    sched.ranks = Subgroup::host(hosts);
    let here = hosts.positions(hosts.own..hosts.own + 1).filter(|_| leaders.is_some());
    let here = Blocks::Listed(here.map(|position| span(position..position + 1)).collect());
    match sched.algorithm(CallKind::Gather, 0) {
        Algorithm::BoardDirect => host::gather(sched, Some(own), &here, 0).await,
        _ => gather_linear(sched, Some(own), &here, 0).await,
    }
    if let Some(leaders) = leaders {
        sched.ranks = leaders;
        let by_host = (0..hosts.count()).map(|host| span(hosts.positions(host..host + 1)));
        Box::pin(allgather(sched, None, &Blocks::Listed(by_host.collect()))).await;
        sched.ranks = Subgroup::host(hosts);
    }

    if in_place.is_some() {
        broadcast_any(sched, &whole, 0).await;
    } else {
        let (staging, mut position) = (sched.temp.alloc(total.min(SORTED_SEGMENT)), 0);
        for segment in segments(total, SORTED_SEGMENT, 1) {
            let data = if leaders.is_some() { whole.part(segment.clone()) } else { staging.part(0..segment.len()) };
            broadcast_any(sched, &data, 0).await;
            position += starts[position + 1..].partition_point(|&end| end <= segment.start);
            for position in (position..everyone.size).take_while(|&position| starts[position] < segment.end) {
                let range = starts[position]..starts[position + 1];
                data.part(within(&segment, &range)).copy_to(&block(position), within(&range, &segment).start);
            }
        }
    }
    sched.ranks = everyone;
}
