//! Allgather: Bruck's algorithm for short data among many ranks, and otherwise each sends its block to every other.
//! Across hosts, only the node leaders run these. There is no ring and no recursive doubling.

use super::AlgorithmFamily::{Direct, Tree};
use super::broadcast::broadcast_flat;
use super::gather::gather_linear;
use super::tree::doublings;
use super::{Blocks, LengthRule, Schedule, Subgroup};
use crate::comm::Hosts;
use crate::datatype::Buffer;

/// The hierarchical algorithm needs a second copy of the result on every rank, so it stops at this many bytes.
const MAX_HIERARCHICAL: usize = 64 << 20;

pub async fn allgather(sched: &mut Schedule<'_>, mut input: Option<&Buffer>, output: &Blocks) {
    // A program that passes one array for both has its input where the first rank's block will land.
    if let Some(own) = input.take_if(|own| output.first_nonempty().is_some_and(|first| own.starts_with(first))) {
        sched.copy(own, &output.get(sched.rank()));
    }
    let total = || (0..sched.size()).map(|rank| output.get(rank).len()).sum();
    let total = output.common_len().map_or_else(total, |len| len * sched.size());
    if sched.size() > 2
        && let Some(hosts) = sched.comm.hosts().filter(|_| sched.family(total) != Direct && total <= MAX_HIERARCHICAL)
    {
        let place = output.get(sched.rank());
        sched.copy_own(input, &place);
        return Box::pin(allgather_hierarchical(sched, hosts, &place, output)).await;
    }
    // Bruck's algorithm forwards blocks at their receive length, so a shorter one cannot be tolerated.
    sched.length_rule = if sched.family(total) == Tree { LengthRule::Exact } else { LengthRule::UserBuffer };
    allgather_flat(sched, input, output, total).await;
}

/// An allgather that ignores hosts. The blocks have `total` bytes together.
#[inline(always)]
async fn allgather_flat(sched: &mut Schedule<'_>, input: Option<&Buffer>, output: &Blocks, total: usize) {
    let place = output.get(sched.rank());
    if sched.family(total) == Tree {
        sched.copy_own(input, &place);
        return Box::pin(allgather_bruck(sched, output)).await;
    }
    sched.post_multicast(input.unwrap_or(&place));
    sched.copy_own(input, &place);
    sched.receive_from_all(output).await;
}

/// Bruck's algorithm: each round doubles the run of blocks that a rank holds, counted from its own.
async fn allgather_bruck(sched: &mut Schedule<'_>, output: &Blocks) {
    let size = sched.size();
    let mut starts = vec![0];
    (0..size).for_each(|distance| starts.push(starts[distance] + output.get(sched.after(distance)).len()));
    let rotated = sched.temp.alloc(starts[size]);
    let run = |from: usize, to: usize| rotated.part(starts[from]..starts[to]);
    run(0, 1).copy_from(&output.get(sched.rank()));
    for held in doublings(size) {
        let wanted = held.min(size - held);
        sched.post_send(sched.before(held), &run(0, wanted));
        sched.receive(sched.after(held), run(held, held + wanted)).await;
    }
    (1..size).for_each(|distance| output.get(sched.after(distance)).copy_from(&run(distance, distance + 1)));
}

/// Gathers to the node leaders, allgathers among them, and broadcasts within each host. That orders the blocks by host,
/// so each rank then sorts them into its output.
async fn allgather_hierarchical<'a>(sched: &mut Schedule<'a>, hosts: &'a Hosts, own: &Buffer, output: &Blocks) {
    let (comm, mut ranks) = (sched.comm, Vec::from_iter(0..sched.size()));
    ranks.sort_by_cached_key(|&rank| hosts.of_rank(comm, rank));
    let (mut host_lens, mut lens_here) = (vec![0; hosts.leaders.size()], Vec::new());
    for &rank in &ranks {
        let (host, len) = (hosts.of_rank(comm, rank), output.get(rank).len());
        host_lens[host] += len;
        if host == hosts.own {
            lens_here.push(len);
        }
    }
    let whole = sched.temp.alloc(host_lens.iter().sum());
    let by_host = Blocks::cut(&whole, &host_lens);

    let everyone = std::mem::replace(&mut sched.ranks, Subgroup::node(hosts));
    gather_linear(sched, Some(own), &Blocks::cut(&by_host.get(hosts.own), &lens_here), 0).await;
    if let Some(leaders) = Subgroup::node_leaders(hosts) {
        sched.ranks = leaders;
        allgather_flat(sched, None, &by_host, whole.len()).await;
        sched.ranks = Subgroup::node(hosts);
    }
    broadcast_flat(sched, &whole, 0).await;
    sched.ranks = everyone;

    let mut start = 0;
    for block in ranks.into_iter().map(|rank| output.get(rank)) {
        block.copy_from(&whole.part(start..start + block.len()));
        start += block.len();
    }
}
