//! Gather and scatter.
//!
//! Among many ranks, short blocks are forwarded along a tree and long ones go straight. Only a block's sender knows its
//! length, since its receiver may give more room than it needs. So the tree always runs, and tells which blocks are long.

use std::ops::Range;

use bytemuck::{Pod, Zeroable, bytes_of, bytes_of_mut};

use super::Blocks;
use super::team::{Fit, Method, Team};
use super::tree::{Edge, edges};
use crate::datatype::Buffer;

/// Up to this many ranks, a root copes with a message for each.
const FLAT: usize = 32;
/// The longest block that is worth forwarding through a tree.
const FORWARDED: usize = 2 << 10;

/// Stands before each rank's block on the way up the tree.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Heading {
    rank: u32,
    /// [`Heading::LONG`] if the block goes straight to the root instead.
    len: u32,
}

impl Heading {
    const LONG: u32 = u32::MAX;
}

pub async fn gather(team: &mut Team<'_>, input: Option<&Buffer>, output: &Blocks, root: usize) {
    team.fit = Fit::UsersRoom;
    if uses_tree(team, output) {
        return Box::pin(gather_by_tree(team, input, output, root)).await;
    }
    gather_directly(team, input, output, root).await;
}

pub async fn scatter(team: &mut Team<'_>, input: &Blocks, output: Option<&Buffer>, root: usize) {
    team.fit = Fit::UsersRoom;
    if uses_tree(team, input) && Box::pin(scatter_by_tree(team, input, output, root)).await {
        return;
    }
    if team.rank() == root {
        team.post_to_all(|rank| input.get(rank));
        if let Some(output) = output {
            // A program that passes one array for both has its output where the first rank's block is being read.
            if root > 0 && input.first_filled().is_some_and(|first| output.starts_with(first)) {
                team.settle().await;
            }
            team.copy(&input.get(root), output);
        }
        team.settle().await;
    } else if let Some(output) = output {
        team.receive(root, output.clone()).await;
    }
}

/// `input` is `None` only at the root, if its block is in place.
#[inline]
pub async fn gather_directly(team: &mut Team<'_>, input: Option<&Buffer>, output: &Blocks, root: usize) {
    if let Some(input) = input {
        if team.rank() != root {
            return team.send(root, input).await;
        }
        team.copy(input, &output.get(root));
    }
    team.receive_from_all(output).await;
}

/// Rank 0 returns only once every rank has called this.
pub async fn signal_by_tree(team: &mut Team<'_>) {
    if team.size() <= FLAT {
        return gather_directly(team, Some(&Buffer::EMPTY), &Blocks::EMPTY, 0).await;
    }
    for edge in edges(team.rank(), team.size(), 0) {
        match edge {
            Edge::Child(child, _) => team.receive(child, Buffer::EMPTY).await,
            Edge::Parent(parent) => team.send(parent, &Buffer::EMPTY).await,
        }
    }
}

/// The `v` forms never do, since a rank with an empty block may skip them.
#[inline]
fn uses_tree(team: &Team, blocks: &Blocks) -> bool {
    blocks.common_len().is_some() && team.is_forced_to(Method::Tree).unwrap_or(team.size() > FLAT)
}

async fn gather_by_tree(team: &mut Team<'_>, input: Option<&Buffer>, output: &Blocks, root: usize) {
    const MOST_PER_RANK: usize = size_of::<Heading>() + FORWARDED;
    let (me, own) = (team.rank(), input.filter(|_| team.rank() != root));
    let records = team.scratch.take(subtree(team, root).len() * MOST_PER_RANK);
    let mut filled = 0;
    if let Some(own) = own {
        let is_long = own.len() > FORWARDED;
        let heading = Heading { rank: me as u32, len: if is_long { Heading::LONG } else { own.len() as u32 } };
        records.unpack(0, bytes_of(&heading));
        filled = size_of::<Heading>() + if is_long { 0 } else { own.len() };
        records.part(size_of::<Heading>()..filled).copy_from(own);
    }
    for edge in edges(me, team.size(), root) {
        match edge {
            Edge::Child(child, ranks) => {
                let room = records.part(filled..filled + ranks.len() * MOST_PER_RANK);
                filled += team.receive_up_to(child, &room).await.unwrap_or(0).min(room.len());
            }
            Edge::Parent(parent) => team.post_send(parent, &records.part(0..filled)),
        }
    }
    match own {
        Some(own) if own.len() > FORWARDED => team.post_send(root, own),
        Some(_) => {}
        None => {
            if let Some(input) = input {
                team.copy(input, &output.get(root));
            }
            unpack_records(team, &records.part(0..filled), output);
        }
    }
    team.settle().await;
}

/// At the root: stores the blocks that have come up the tree, and posts receives for the long ones.
fn unpack_records(team: &mut Team, records: &Buffer, output: &Blocks) {
    if team.has_failed() {
        // Records may be missing or garbled. Ranks whose blocks are long must not be left waiting.
        if output.common_len().is_some_and(|len| len > FORWARDED) {
            (1..team.size())
                .for_each(|distance| team.post_receive(team.after(distance), output.get(team.after(distance))));
        }
        return;
    }
    let mut start = 0;
    while start < records.len() {
        let mut heading = Heading::zeroed();
        records.pack(start, bytes_of_mut(&mut heading));
        start += size_of::<Heading>();
        let rank = heading.rank as usize;
        if heading.len == Heading::LONG {
            team.post_receive(rank, output.get(rank));
        } else {
            team.deliver(rank, &records.part(start..start + heading.len as usize), &output.get(rank));
            start += heading.len as usize;
        }
    }
}

/// Returns false if the blocks have yet to be sent straight, which empty messages along the tree announce.
async fn scatter_by_tree(team: &mut Team<'_>, input: &Blocks, output: Option<&Buffer>, root: usize) -> bool {
    let (me, ranks) = (team.rank(), subtree(team, root));
    let forwarded = |len| if len <= FORWARDED { len } else { 0 };
    // Below the root this is a guess, which stands only if a failure keeps the parent's message away.
    let mut len = forwarded(if me == root { input.get(root).len() } else { output.map_or(0, Buffer::len) });
    let blocks = team.scratch.take(ranks.len() * if me == root { len } else { FORWARDED });
    let part = |of: Range<usize>, len: usize| blocks.part((of.start - ranks.start) * len..(of.end - ranks.start) * len);
    if me == root {
        ranks.clone().for_each(|rank| part(rank..rank + 1, len).copy_from(&input.get(rank)));
    }
    for edge in edges(me, team.size(), root).rev() {
        match edge {
            Edge::Parent(parent) => {
                len = team.receive_up_to(parent, &blocks).await.map_or(len, |all| forwarded(all / ranks.len()))
            }
            Edge::Child(child, below) => team.post_send(child, &part(below, len)),
        }
    }
    if let Some(output) = output.filter(|_| len > 0 && !team.has_failed()) {
        team.deliver(root, &part(me..me + 1, len), output);
    }
    team.settle().await;
    len > 0
}

/// This rank and all below it in the tree.
fn subtree(team: &Team, root: usize) -> Range<usize> {
    edges(team.rank(), team.size(), root).fold(team.rank()..team.rank() + 1, |all, edge| match edge {
        Edge::Child(_, ranks) => all.start.min(ranks.start)..all.end.max(ranks.end),
        Edge::Parent(_) => all,
    })
}
