//! Collectives on an inter-communicator. Gathers, scatters and alltoall are linear. The rest run within each group, and
//! between the groups' leaders, which are their ranks 0.

use super::{Blocks, Collective, LengthRule, Reduction, Schedule, Subgroup, barrier, broadcast, gather, reduce};
use crate::datatype::Buffer;
use crate::{PROC_NULL, ROOT};

pub async fn perform(sched: &mut Schedule<'_>, collective: &Collective) {
    let (local, remote) = (sched.ranks, Subgroup::of(sched.comm.partners(), sched.rank()));
    let (is_leader, remote_size) = (sched.rank() == 0, sched.comm.partners().size());
    sched.ranks = remote;
    if collective.reduction().is_none() {
        sched.length_rule = LengthRule::UserBuffer;
    }
    match collective {
        _ if collective.root() == Some(PROC_NULL) => {}
        Collective::Barrier => {
            sched.ranks = local;
            barrier::barrier(sched).await;
            exchange_leaders(sched, &Buffer::EMPTY, &Buffer::EMPTY).await;
            broadcast::broadcast(sched, &Buffer::EMPTY, 0).await;
        }
        Collective::Broadcast { buffer, root: ROOT } => sched.post_send(0, buffer),
        Collective::Broadcast { buffer, root } => {
            let data = if is_leader { broadcast::receive_data(sched, *root as usize, buffer).await } else { None };
            (sched.ranks, sched.length_rule) = (local, LengthRule::Exact);
            if let Some(data) = &data {
                sched.check_user_buffer(0, data.len(), buffer);
            }
            broadcast::broadcast(sched, data.as_ref().unwrap_or(buffer), 0).await;
        }
        Collective::Gather { output, root: ROOT, .. } => {
            (0..remote_size).for_each(|rank| sched.post_receive(rank, output.get(rank)))
        }
        Collective::Gather { input: Some(input), root, .. } => sched.post_send(*root as usize, input),
        Collective::Scatter { input, root: ROOT, .. } => {
            (0..remote_size).for_each(|rank| sched.post_send(rank, &input.get(rank)))
        }
        Collective::Scatter { output: Some(output), root, .. } => sched.post_receive(*root as usize, output.clone()),
        Collective::Allgather { input: Some(input), output } => {
            post_exchange(sched, &Blocks::Regular { first: input.clone(), stride: 0 }, output)
        }
        Collective::Alltoall { input: Some(input), output } => post_exchange(sched, input, output),
        Collective::Reduce { reduction, root: ROOT } => sched.post_receive(0, reduction.output.clone()),
        Collective::Reduce { reduction, root } => {
            let reduced = reduce_to_leader(sched, reduction).await;
            if is_leader {
                sched.ranks = remote;
                sched.send(*root as usize, &reduced).await;
            }
        }
        Collective::Allreduce(reduction) => {
            let reduced = reduce_to_leader(sched, reduction).await;
            exchange_leaders(sched, &reduced, &reduction.output).await;
            broadcast::broadcast(sched, &reduction.output, 0).await;
        }
        Collective::ReduceScatter { reduction, lens } => {
            let (reduced, theirs) = (reduce_to_leader(sched, reduction).await, sched.temp.alloc(lens.iter().sum()));
            exchange_leaders(sched, &reduced, &theirs).await;
            gather::scatter(sched, &Blocks::cut(&theirs, lens), Some(&reduction.output), 0).await;
        }
        _ => unreachable!("`check` refuses the rest"),
    }
    sched.wait_all().await;
}

fn post_exchange(sched: &mut Schedule, input: &Blocks, output: &Blocks) {
    let (start, size) = (sched.comm.rank(), sched.size());
    let copy = sched.copy_if_aliased(input, size, output);
    let input = copy.as_ref().unwrap_or(input);
    for rank in (start..start + size).map(|rank| rank % size) {
        sched.post_receive(rank, output.get(rank));
        sched.post_send(rank, &input.get(rank));
    }
}

/// Reduces within the local group, and returns the result on its leader. Leaves `sched.ranks` set to that group.
async fn reduce_to_leader(sched: &mut Schedule<'_>, reduction: &Reduction) -> Buffer {
    sched.ranks = Subgroup::of(sched.comm.group(), sched.comm.rank());
    let input = reduction.operand().clone();
    let reduced = sched.temp.alloc(if sched.rank() == 0 { input.len() } else { 0 });
    let local = Reduction { input: Some(input), output: reduced.clone(), reducer: reduction.reducer.clone() };
    reduce::reduce(sched, &local, 0).await;
    reduced
}

async fn exchange_leaders(sched: &mut Schedule<'_>, ours: &Buffer, theirs: &Buffer) {
    if sched.rank() == 0 {
        let local = std::mem::replace(&mut sched.ranks, Subgroup::of(sched.comm.partners(), 0));
        sched.post_send(0, ours);
        sched.receive(0, theirs.clone()).await;
        sched.ranks = local;
    }
}
