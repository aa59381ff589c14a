//! Alltoall. By messages, short blocks among many ranks go in levels or by Bruck's algorithm, a call in place is a pairwise
//! exchange, and the rest is linear. So are the `v` forms, since a rank with nothing to move may skip those.

use super::signature::CallKind;
use super::tree::doublings;
use super::{Algorithm, Blocks, LengthRule, Schedule, Subgroup, host};
use crate::datatype::Buffer;

/// How many sends, and as many receives, the linear algorithm has posted at once.
const WINDOW: usize = 32;

pub async fn alltoall(sched: &mut Schedule<'_>, input: Option<&Blocks>, output: &Blocks) {
    let copy = input.and_then(|input| sched.temp.copy_if_aliased(input, sched.size(), output));
    // Programs pass larger receive counts than they need, so the ranks are likelier to agree on what they send.
    let sent = input.unwrap_or(output).common_len();
    let algorithm = sent.map_or(Algorithm::Direct, |len| sched.algorithm(CallKind::Alltoall, len));
    sched.length_rule = LengthRule::UserBuffer;
    match (algorithm, copy.as_ref().or(input)) {
        (Algorithm::Direct, Some(input)) => alltoall_linear(sched, input, output).await,
        (Algorithm::Direct, None) => Box::pin(alltoall_pairwise(sched, output)).await,
        (_, input) => Box::pin(alltoall_by(algorithm, sched, input.unwrap_or(output), output)).await,
    }
}

/// For blocks of one length. The input may be the output.
async fn alltoall_by(algorithm: Algorithm, sched: &mut Schedule<'_>, input: &Blocks, output: &Blocks) {
    if algorithm == Algorithm::BoardDirect {
        return host::alltoall(sched, input, output).await;
    }
    // Blocks are forwarded together, so all must have the length that this rank sends.
    sched.length_rule = LengthRule::Exact;
    match algorithm {
        Algorithm::Levels => alltoall_in_levels(sched, input, output).await,
        _ => alltoall_bruck(sched, input, output).await,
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
async fn alltoall_bruck(sched: &mut Schedule<'_>, input: &Blocks, output: &Blocks) {
    let (size, len) = (sched.size(), input.len_of(0));
    let [by_distance, outgoing, incoming] = [size, size / 2, size / 2].map(|blocks| sched.temp.alloc(blocks * len));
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
    for distance in 0..size {
        sched.deliver(sched.before(distance), &block(&by_distance, distance), &output.get(sched.before(distance)));
    }
}

/// One message between each two hosts. A host's ranks take turns as its *gateway* to the others: an alltoall on the host
/// brings each gateway what goes to its hosts, and another spreads what has come from them.
async fn alltoall_in_levels(sched: &mut Schedule<'_>, input: &Blocks, output: &Blocks) {
    let (everyone, hosts, len) = (sched.ranks, sched.hosts(), input.len_of(0));
    let (here, ranks_of) = (Subgroup::host(hosts), |host| hosts.positions(host..host + 1));
    // What two ranks of this host exchange has a cell for each of the gateway's hosts, with a block for each rank there.
    let (cell, cells) = (hosts.sizes.end() * len, hosts.count().div_ceil(here.size));
    let [ours, theirs] = [(); 2].map(|()| sched.temp.zeroed(here.size * cells * cell));
    let blocks = |all: &Buffer, local_rank: usize, host: usize, ranks: std::ops::Range<usize>| {
        let start = (local_rank * cells + host / here.size) * cell;
        all.part(start + ranks.start * len..start + ranks.end * len)
    };
    let everyones = (0..hosts.count()).flat_map(|host| ranks_of(host).enumerate().map(move |it| (host, it.0, it.1)));
    let own_block = |host, index| blocks(&ours, host % here.size, host, index..index + 1);
    let [our_blocks, their_blocks] = [&ours, &theirs].map(|all| Blocks::within(all, cells * cell));

    everyones.clone().for_each(|(host, index, at)| own_block(host, index).copy_from(&input.get(hosts.rank_at(at))));
    sched.ranks = here;
    Box::pin(alltoall(sched, Some(&our_blocks), &their_blocks)).await;

    (sched.ranks, sched.length_rule) = (everyone, LengthRule::Exact);
    let mut arrivals = Vec::new();
    for host in (here.rank..hosts.count()).step_by(here.size) {
        let (size, gateway) = (ranks_of(host).len(), ranks_of(host).start + hosts.own % ranks_of(host).len());
        let [outgoing, incoming] = [(); 2].map(|()| sched.temp.alloc(here.size * size * len));
        (0..here.size).for_each(|from| blocks(&theirs, from, host, 0..size).copy_to(&outgoing, from * size * len));
        sched.post_receive(hosts.rank_at(gateway), incoming.clone());
        sched.post_send(hosts.rank_at(gateway), &outgoing);
        arrivals.push((host, Blocks::within(&incoming, len)));
    }
    sched.wait_all().await;
    for (host, incoming) in arrivals {
        for (from, to) in (0..ranks_of(host).len()).flat_map(|from| (0..here.size).map(move |to| (from, to))) {
            blocks(&theirs, to, host, from..from + 1).copy_from(&incoming.get(from * here.size + to));
        }
    }

    sched.ranks = here;
    Box::pin(alltoall(sched, Some(&their_blocks), &our_blocks)).await;
    sched.ranks = everyone;
    for (host, index, at) in everyones {
        sched.deliver(hosts.rank_at(at), &own_block(host, index), &output.get(hosts.rank_at(at)));
    }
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
