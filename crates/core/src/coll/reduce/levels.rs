//! Reductions across hosts: within each host to its leaders, between the hosts, and on to the recipients.
//!
//! A long vector has several leaders on each host, each with a slice. They keep more cores and adapters busy, and no more
//! crosses the network.

use super::{Recipients, Vectors, reduce_vectors};
use crate::coll::slices::{Slicing, bounds, within};
use crate::coll::temp::store;
use crate::coll::{Blocks, Schedule, Subgroup, allgather, broadcast};
use crate::comm::Hosts;

/// A host has a leader for so many bytes.
const LEADERS_SLICE: usize = 128 << 10;

pub async fn reduce(sched: &mut Schedule<'_>, vectors: &Vectors<'_>) {
    let hosts = sched.hosts();
    let Recipients::Each(by_rank) = vectors.recipients else {
        return reduce_in_host_order(sched, hosts, vectors).await;
    };
    let block = |position| hosts.rank_at(position);
    let by_position = bounds((0..sched.size()).map(block).map(|rank| by_rank[rank + 1] - by_rank[rank]));
    let mut input = vectors.input.clone();
    if !hosts.are_consecutive() {
        input = sched.temp.alloc(input.len());
        for (ends, rank) in by_position.windows(2).zip((0..).map(block)) {
            input.part(ends[0]..ends[1]).copy_from(&vectors.input.part(by_rank[rank]..by_rank[rank + 1]));
        }
    }
    let sorted =
        Vectors { input, output: vectors.output.clone(), recipients: Recipients::Each(&by_position), ..*vectors };
    reduce_in_host_order(sched, hosts, &sorted).await;
}

/// The blocks of a reduce-scatter are by position here.
async fn reduce_in_host_order<'a>(sched: &mut Schedule<'a>, hosts: &'a Hosts, vectors: &Vectors<'_>) {
    let (everyone, host, len) = (sched.ranks, Subgroup::host(hosts), vectors.input.len());
    let leaders = (len / LEADERS_SLICE).clamp(1, *hosts.sizes.start());
    let slicing = Slicing::new(len, vectors.reducer.unit());
    let slice = |local_rank| if local_rank < leaders { slicing.slice(&(0..leaders), local_rank) } else { len..len };
    let (own, lens) = (slice(host.rank), Vec::from_iter((0..host.size).map(|rank| slice(rank).len())));

    sched.ranks = host;
    let (partial, slices) = (sched.temp.alloc(own.len()), bounds(lens.iter().copied()));
    let recipients = if leaders == 1 { Recipients::Root(0) } else { Recipients::Each(&slices) };
    let operands = Vectors { input: vectors.input.clone(), output: partial.clone(), recipients, ..*vectors };
    Box::pin(reduce_vectors(sched, &operands)).await;

    // Who gets what: of the hosts, of this leader's slice; and of this host's ranks, of the whole vector.
    let (by_host, here);
    let (between, on_host) = match vectors.recipients {
        Recipients::All => (Recipients::All, Recipients::All),
        Recipients::Root(root) => {
            // On the other hosts no rank is the root.
            let local_root = hosts.here.rank_of(sched.comm.group().peer(root));
            (Recipients::Root(hosts.of_rank(root)), Recipients::Root(local_root.unwrap_or(host.size)))
        }
        Recipients::Each(blocks) => {
            let start = |host| blocks[hosts.positions(host..host).start].clamp(own.start, own.end) - own.start;
            (by_host, here) =
                (Vec::from_iter((0..=hosts.count()).map(start)), hosts.positions(hosts.own..hosts.own + 1));
            (Recipients::Each(&by_host), Recipients::Each(&blocks[here.start..=here.end]))
        }
    };
    let wanted = on_host.part_of(host.rank, len);
    let held = between.part_of(hosts.own, own.len());
    let held = own.start + held.start..own.start + held.end;
    let is_kept = wanted.start <= held.start && held.end <= wanted.end;
    let result = if is_kept { vectors.output.part(within(&wanted, &held)) } else { sched.temp.alloc(held.len()) };
    if let Some(counterparts) = Subgroup::leaders(hosts, leaders) {
        sched.ranks = counterparts;
        let partials = Vectors { input: partial, output: result.clone(), recipients: between, ..*vectors };
        Box::pin(reduce_vectors(sched, &partials)).await;
        sched.ranks = host;
    }

    match on_host {
        Recipients::All if leaders == 1 => _ = Box::pin(broadcast::broadcast_any(sched, &vectors.output, 0)).await,
        Recipients::All => Box::pin(allgather::allgather(sched, None, &Blocks::cut(&vectors.output, &lens))).await,
        _ => {
            for (rank, part) in on_host.of(held, host.size) {
                match rank == host.rank {
                    true => store(&result.part(part), &vectors.output.part(within(&wanted, &own))),
                    false => sched.post_send(rank, &result.part(part)),
                }
            }
            for leader in slicing.overlaps(0..leaders, wanted.clone()).filter(|it| it.member != host.rank) {
                sched.post_receive(leader.member, vectors.output.part(within(&wanted, &leader.range)));
            }
            sched.wait_all().await;
        }
    }
    sched.ranks = everyone;
}
