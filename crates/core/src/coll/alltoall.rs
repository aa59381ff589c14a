//! Alltoall. By messages, short blocks among many ranks go in levels or by Bruck's algorithm, a call in place is a pairwise
//! exchange, and the rest is linear. So are the `v` forms, since a rank with nothing to move may skip those.

use super::signature::CallKind;
use super::tree::doublings;
use super::{Algorithm, Blocks, LengthRule, Schedule, Subgroup, host};
use crate::datatype::Buffer;

/// How many sends, and as many receives, the linear algorithm has posted at once over a network.
const WINDOW: usize = 32;

pub async fn alltoall(sched: &mut Schedule<'_>, input: Option<&Blocks>, output: &Blocks) {
    let copy = input.and_then(|input| sched.copy_if_aliased(input, sched.size(), output));
    let algorithm = output.common_len().map_or(Algorithm::Direct, |len| sched.algorithm(CallKind::Alltoall, len));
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
    // Blocks are forwarded together, each at the length that this rank receives.
    sched.length_rule = LengthRule::Exact;
    match algorithm {
        Algorithm::Levels => alltoall_in_levels(sched, input, output).await,
        _ => alltoall_bruck(sched, input, output).await,
    }
}

/// MPICH's "scattered": each rank starts with its successor, so that not all send to the same rank at once.
async fn alltoall_linear(sched: &mut Schedule<'_>, input: &Blocks, output: &Blocks) {
    // On a host no link can be congested, and a block that came before its receive was posted would be copied once more.
    let window = if sched.size() <= WINDOW || !sched.comm.uses_shm() { WINDOW } else { sched.size() };
    for first in (0..sched.size()).step_by(window) {
        let distances = first.max(1)..sched.size().min(first + window);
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
    let (size, len) = (sched.size(), output.len_of(0));
    // Blocks travel whole, so what the input leaves unfilled must not be stale memory.
    let by_distance = sched.temp.zeroed(size * len);
    let [outgoing, incoming] = [(); 2].map(|()| sched.temp.alloc(size / 2 * len));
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

/// One message from each host to each rank. A host's ranks take turns as its *gateway* to a rank: an alltoall on the host
/// brings each gateway the blocks for its ranks.
async fn alltoall_in_levels(sched: &mut Schedule<'_>, input: &Blocks, output: &Blocks) {
    let (everyone, hosts, len) = (sched.ranks, sched.hosts(), output.len_of(0));
    let (here, own) = (Subgroup::host(hosts), hosts.positions(0..hosts.own).end + hosts.local_rank);
    // Both hold so many blocks for each rank of this host: the ones that it is the gateway for, and the ones from it.
    let turns = everyone.size.div_ceil(here.size);
    let [by_gateway, by_sender] = [(); 2].map(|()| sched.temp.zeroed(here.size * turns * len));
    let block = |all: &Buffer, local_rank: usize, position: usize| {
        Blocks::within(all, len).get(local_rank * turns + position / here.size)
    };
    for position in 0..everyone.size {
        sched.copy(&input.get(hosts.rank_at(position)), &block(&by_gateway, position % here.size, position));
    }
    sched.ranks = here;
    let [ours, theirs] = [&by_gateway, &by_sender].map(|all| Blocks::within(all, turns * len));
    Box::pin(alltoall(sched, Some(&ours), &theirs)).await;
    (sched.ranks, sched.length_rule) = (everyone, LengthRule::Exact);

    let in_place = output.joined(everyone.size).filter(|_| hosts.are_consecutive());
    let arrived = in_place.clone().unwrap_or_else(|| sched.temp.alloc(everyone.size * len));
    for senders in (0..hosts.count()).map(|host| hosts.positions(host..host + 1)) {
        let gateway = hosts.rank_at(senders.start + own % senders.len());
        sched.post_receive(gateway, arrived.part(senders.start * len..senders.end * len));
    }
    let (messages, served) =
        (Blocks::within(&by_gateway, here.size * len), (here.rank..everyone.size).step_by(here.size));
    for position in served.clone().filter(|&it| it >= own).chain(served.filter(|&it| it < own)) {
        let message = messages.get(position / here.size);
        (0..here.size).for_each(|sender| block(&by_sender, sender, position).copy_to(&message, sender * len));
        sched.post_send(hosts.rank_at(position), &message);
    }
    sched.wait_all().await;
    for position in (0..everyone.size).filter(|_| in_place.is_none()) {
        output.get(hosts.rank_at(position)).copy_from(&Blocks::within(&arrived, len).get(position));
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
            let copy = sched.copy_of(&blocks.get(partner));
            sched.post_send(partner, &copy);
            sched.receive(partner, blocks.get(partner)).await;
        }
    }
}
