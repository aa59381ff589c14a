//! Collectives along the edges of a topology.

use super::Blocks;
use super::team::{Fit, Team};
use crate::topology::Neighbours;
use crate::{Comm, Result, error};

impl Comm {
    pub fn neighbours(&self) -> Result<&Neighbours> {
        let topology = self.topology().ok_or_else(|| error!(Topology, "{} has no topology", self.describe()))?;
        Ok(self.neighbours.get_or_init(|| topology.neighbours(self.rank())))
    }
}

pub async fn exchange(team: &mut Team<'_>, input: &Blocks, output: &Blocks) {
    let comm = team.comm;
    team.fit = Fit::UsersRoom;
    let Ok(Neighbours { sources, destinations }) = comm.neighbours() else { return };
    let copy = team.scratch.copy_if_aliased(input, destinations.len(), output);
    let input = copy.as_ref().unwrap_or(input);
    for (index, &to) in destinations.iter().enumerate().filter(|(_, to)| **to >= 0) {
        team.post_send(to as usize, &input.get(index));
    }
    // On a short ring both neighbours are one rank. What it sent first, downwards, comes to us from above.
    let flip = usize::from(comm.topology().is_some_and(|topology| topology.is_cartesian()));
    for index in (0..sources.len()).map(|index| index ^ flip).filter(|&index| sources[index] >= 0) {
        team.post_receive(sources[index] as usize, output.get(index));
    }
    team.settle().await;
}
