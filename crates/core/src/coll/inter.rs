//! Collectives between the two groups of an inter-communicator, from those within a group.

use super::scratch::Scratch;
use super::team::{Team, View};
use super::{Blocks, Collective, Reduction, all, reduce, rooted};
use crate::datatype::Buffer;
use crate::{PROC_NULL, ROOT};

pub async fn perform(team: &mut Team<'_>, collective: &Collective) {
    let (local, remote) = (team.view, View::of(team.comm.partners(), team.rank()));
    let (leads, remote_size) = (team.rank() == 0, team.comm.partners().size());
    team.view = remote;
    match collective {
        _ if collective.root() == Some(PROC_NULL) => {}
        Collective::Barrier => {
            team.view = local;
            all::barrier(team).await;
            swap_and_spread(team, &Buffer::EMPTY, &Buffer::EMPTY).await;
        }
        Collective::Broadcast { buffer, root: ROOT } => team.post_send(0, buffer),
        Collective::Broadcast { buffer, root } => {
            if leads {
                team.receive(*root as usize, buffer.clone()).await;
            }
            team.view = local;
            rooted::broadcast(team, buffer, 0).await;
        }
        Collective::Gather { output, root: ROOT, .. } => {
            (0..remote_size).for_each(|rank| team.post_receive(rank, output.get(rank)))
        }
        Collective::Gather { input: Some(input), root, .. } => team.post_send(*root as usize, input),
        Collective::Scatter { input, root: ROOT, .. } => {
            (0..remote_size).for_each(|rank| team.post_send(rank, &input.get(rank)))
        }
        Collective::Scatter { output: Some(output), root, .. } => team.post_receive(*root as usize, output.clone()),
        Collective::Allgather { input: Some(input), output } => post_exchange(team, |_| input.clone(), output),
        Collective::Alltoall { input: Some(input), output } => post_exchange(team, |rank| input.get(rank), output),
        Collective::Reduce { reduction, root: ROOT } => team.post_receive(0, reduction.output.clone()),
        Collective::Reduce { reduction, root } => {
            let reduced = reduce_to_leader(team, reduction).await;
            if leads {
                team.view = remote;
                team.send(*root as usize, &reduced).await;
            }
        }
        Collective::Allreduce(reduction) => {
            let reduced = reduce_to_leader(team, reduction).await;
            swap_and_spread(team, &reduced, &reduction.output).await;
        }
        Collective::ReduceScatter { reduction, lens } => {
            let (reduced, theirs) = (reduce_to_leader(team, reduction).await, Scratch::new(lens.iter().sum()));
            swap_leaders(team, &reduced, &theirs).await;
            rooted::scatter(team, &Blocks::cut(&theirs, lens), Some(&reduction.output), 0).await;
        }
        _ => unreachable!("`Comm::check` refuses the rest"),
    }
    team.settle().await;
}

fn post_exchange(team: &mut Team, block_for: impl Fn(usize) -> Buffer, output: &Blocks) {
    let (start, size) = (team.comm.rank(), team.size());
    for rank in (start..start + size).map(|rank| rank % size) {
        team.post_receive(rank, output.get(rank));
        team.post_send(rank, &block_for(rank));
    }
}

/// Leaves the team looking at the local group.
async fn reduce_to_leader(team: &mut Team<'_>, reduction: &Reduction) -> Scratch {
    team.view = View::of(team.comm.group(), team.comm.rank());
    let input = reduction.operand().clone();
    let reduced = Scratch::new(if team.rank() == 0 { input.len() } else { 0 });
    let local = Reduction { input: Some(input), output: reduced.clone(), reducer: reduction.reducer.clone() };
    reduce::reduce(team, &local, 0).await;
    reduced
}

async fn swap_leaders(team: &mut Team<'_>, ours: &Buffer, theirs: &Buffer) {
    if team.rank() == 0 {
        let local = std::mem::replace(&mut team.view, View::of(team.comm.partners(), 0));
        team.post_send(0, ours);
        team.receive(0, theirs.clone()).await;
        team.view = local;
    }
}

async fn swap_and_spread(team: &mut Team<'_>, ours: &Buffer, theirs: &Buffer) {
    swap_leaders(team, ours, theirs).await;
    rooted::broadcast(team, theirs, 0).await;
}
