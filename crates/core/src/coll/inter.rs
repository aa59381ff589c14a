//! Collectives between the two groups of an inter-communicator, from those within a group.

use super::team::{Fit, Team, View};
use super::{Blocks, Collective, Reduction, all, broadcast, gather, reduce};
use crate::datatype::Buffer;
use crate::{PROC_NULL, ROOT};

pub async fn perform(team: &mut Team<'_>, collective: &Collective) {
    let (local, remote) = (team.view, View::of(team.comm.partners(), team.rank()));
    let (leads, remote_size) = (team.rank() == 0, team.comm.partners().size());
    team.view = remote;
    if collective.reduction().is_none() {
        team.fit = Fit::UsersRoom;
    }
    match collective {
        _ if collective.root() == Some(PROC_NULL) => {}
        Collective::Barrier => {
            team.view = local;
            all::barrier(team).await;
            swap_and_spread(team, &Buffer::EMPTY, &Buffer::EMPTY).await;
        }
        Collective::Broadcast { buffer, root: ROOT } => team.post_send(0, buffer),
        Collective::Broadcast { buffer, root } => {
            let data = if leads { broadcast::receive_data(team, *root as usize, buffer).await } else { None };
            (team.view, team.fit) = (local, Fit::Exact);
            if let Some(data) = &data {
                team.check_users_room(0, data.len(), buffer);
            }
            broadcast::broadcast(team, data.as_ref().unwrap_or(buffer), 0).await;
        }
        Collective::Gather { output, root: ROOT, .. } => {
            (0..remote_size).for_each(|rank| team.post_receive(rank, output.get(rank)))
        }
        Collective::Gather { input: Some(input), root, .. } => team.post_send(*root as usize, input),
        Collective::Scatter { input, root: ROOT, .. } => {
            (0..remote_size).for_each(|rank| team.post_send(rank, &input.get(rank)))
        }
        Collective::Scatter { output: Some(output), root, .. } => team.post_receive(*root as usize, output.clone()),
        Collective::Allgather { input: Some(input), output } => {
            post_exchange(team, &Blocks::Regular { first: input.clone(), stride: 0 }, output)
        }
        Collective::Alltoall { input: Some(input), output } => post_exchange(team, input, output),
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
            let (reduced, theirs) = (reduce_to_leader(team, reduction).await, team.scratch.take(lens.iter().sum()));
            swap_leaders(team, &reduced, &theirs).await;
            gather::scatter(team, &Blocks::cut(&theirs, lens), Some(&reduction.output), 0).await;
        }
        _ => unreachable!("`Comm::check` refuses the rest"),
    }
    team.settle().await;
}

fn post_exchange(team: &mut Team, input: &Blocks, output: &Blocks) {
    let (start, size) = (team.comm.rank(), team.size());
    let copy = team.scratch.copy_if_aliased(input, size, output);
    let input = copy.as_ref().unwrap_or(input);
    for rank in (start..start + size).map(|rank| rank % size) {
        team.post_receive(rank, output.get(rank));
        team.post_send(rank, &input.get(rank));
    }
}

/// Leaves the team looking at the local group.
async fn reduce_to_leader(team: &mut Team<'_>, reduction: &Reduction) -> Buffer {
    team.view = View::of(team.comm.group(), team.comm.rank());
    let input = reduction.operand().clone();
    let reduced = team.scratch.take(if team.rank() == 0 { input.len() } else { 0 });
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
    broadcast::broadcast(team, theirs, 0).await;
}
