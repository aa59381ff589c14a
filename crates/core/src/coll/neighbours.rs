//! Collectives along the edges of a topology.

use super::{Blocks, LengthRule, Schedule};
use crate::topology::{Neighbours, Topology};

pub async fn exchange(sched: &mut Schedule<'_>, input: &Blocks, output: &Blocks) {
    let comm = sched.comm;
    sched.length_rule = LengthRule::UserBuffer;
    let Ok(Neighbours { sources, destinations }) = comm.neighbours() else { return };
    let copy = sched.copy_if_aliased(input, destinations.len(), output);
    let input = copy.as_ref().unwrap_or(input);
    for (index, &to) in destinations.iter().enumerate().filter(|(_, to)| **to >= 0) {
        sched.post_send(to as usize, &input.get(index));
    }
    // In a periodic dimension of one or two ranks, both neighbours are the same rank, and order alone matches its two
    // messages. It sends to its lower neighbour first, so the first to arrive belongs in our block for the upper one.
    let flip = usize::from(matches!(comm.topology().map(|it| &**it), Some(Topology::Cartesian(_))));
    for index in (0..sources.len()).map(|index| index ^ flip).filter(|&index| sources[index] >= 0) {
        sched.post_receive_soon(sources[index] as usize, output.get(index));
    }
    sched.wait_all().await;
}
