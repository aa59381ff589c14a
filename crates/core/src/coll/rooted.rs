//! Broadcast, gather and scatter.

use std::ops::Range;

use ferry_transport::shm::{SHEET, SHEETS};

use super::scratch::Scratch;
use super::team::{Method, Team};
use super::{Blocks, hosts};
use crate::datatype::Buffer;

/// Up to this many ranks, a root copes with a message for each.
const FLAT: usize = 32;
/// The longest block that is worth forwarding through a tree.
const FORWARDED: usize = 2 << 10;

/// The longest slice of a broadcast that is dealt out in one step.
const SLICE: usize = 128 << 10;
const BATCH: usize = SHEETS / 2;

#[inline]
pub async fn broadcast(team: &mut Team<'_>, buffer: &Buffer, root: usize) {
    let is_direct = team.is_forced_to(Method::Direct).unwrap_or_else(|| team.can_multicast(buffer.len()));
    match if is_direct { Method::Direct } else { team.method(buffer.len()) } {
        Method::Direct => broadcast_directly(team, buffer, root).await,
        _ => match team.comm.hosts() {
            Some(levels) => Box::pin(hosts::broadcast(team, levels, buffer, root)).await,
            None => broadcast_in_view(team, buffer, root).await,
        },
    }
}

/// Takes no notice of hosts.
#[inline]
pub async fn broadcast_in_view(team: &mut Team<'_>, buffer: &Buffer, root: usize) {
    match team.method(buffer.len()) {
        Method::Direct | Method::Tree => broadcast_by_tree(team, buffer, root).await,
        Method::Sliced if team.is_forced_to(Method::Sliced).is_none() && team.can_multicast(SHEET) => {
            Box::pin(broadcast_in_sheets(team, buffer, root)).await
        }
        Method::Sliced => Box::pin(broadcast_in_slices(team, buffer, root)).await,
    }
}

pub async fn gather(team: &mut Team<'_>, input: Option<&Buffer>, output: &Blocks, root: usize) {
    let own = input.cloned().unwrap_or_else(|| output.get(root));
    let len = if team.rank() == root { output.common_len() } else { output.common_len().and(Some(own.len())) };
    if let Some(len) = len.filter(|&len| forwards(team, len)) {
        return Box::pin(gather_by_tree(team, &own, output, len, root)).await;
    }
    if team.rank() != root {
        return team.send(root, &own).await;
    }
    if input.is_some() {
        team.copy(&own, &output.get(root));
    }
    team.receive_from_all(output).await;
}

pub async fn scatter(team: &mut Team<'_>, input: &Blocks, output: Option<&Buffer>, root: usize) {
    let len = if team.rank() == root { input.common_len() } else { input.common_len().and(output.map(Buffer::len)) };
    if let Some(len) = len.filter(|&len| forwards(team, len)) {
        return Box::pin(scatter_by_tree(team, input, output, len, root)).await;
    }
    if team.rank() == root {
        team.post_to_all(|rank| input.get(rank));
        output.inspect(|output| team.copy(&input.get(root), output));
        team.settle().await;
    } else if let Some(output) = output {
        team.receive(root, output.clone()).await;
    }
}

#[inline]
async fn broadcast_directly(team: &mut Team<'_>, buffer: &Buffer, root: usize) {
    if team.rank() != root {
        return team.receive(root, buffer.clone()).await;
    }
    team.post_copies(buffer);
    team.settle().await;
}

/// Halves the ranks again and again, along aligned blocks.
pub async fn broadcast_by_tree(team: &mut Team<'_>, buffer: &Buffer, root: usize) {
    for edge in edges(team.rank(), team.size(), root).rev() {
        match edge {
            Edge::Parent(parent) => team.receive(parent, buffer.clone()).await,
            Edge::Child(child, _) => team.post_send(child, buffer),
        }
    }
    team.settle().await;
}

/// The root writes each sheet once for all. It stays at most two batches ahead of the slowest reader,
/// since without a free sheet it would have to send to each rank.
async fn broadcast_in_sheets(team: &mut Team<'_>, buffer: &Buffer, root: usize) {
    let is_root = team.rank() == root;
    let whole = if is_root { Scratch::reading(buffer) } else { Scratch::writing(buffer) };
    let batches = whole.len().div_ceil(BATCH * SHEET);
    for batch in 0..batches {
        if is_root && batch >= 2 {
            team.receive_from_all(&Blocks::EMPTY).await;
        }
        for start in (batch * BATCH * SHEET..whole.len()).step_by(SHEET).take(BATCH) {
            broadcast_directly(team, &whole.part(start..whole.len().min(start + SHEET)), root).await;
        }
        if !is_root && batch + 2 < batches {
            team.send(root, &Buffer::EMPTY).await;
        }
    }
    if !is_root {
        whole.store_in(buffer);
    }
}

/// The root deals out slices, and then everyone hands its slice to the others.
async fn broadcast_in_slices(team: &mut Team<'_>, buffer: &Buffer, root: usize) {
    let (me, size) = (team.rank(), team.size());
    let whole = if me == root { Scratch::reading(buffer) } else { Scratch::writing(buffer) };
    for segment in (0..whole.len().max(1)).step_by(size * SLICE) {
        let segment = whole.part(segment..whole.len().min(segment + size * SLICE));
        let slices = Blocks::slices(&segment, 1, size);
        if me == root {
            team.post_to_all(|rank| slices.get(rank));
            team.post_copies(&slices.get(root));
            team.settle().await;
        } else {
            team.receive(root, slices.get(me)).await;
            team.post_copies_except(&slices.get(me), root);
            team.receive_from_all(&slices).await;
        }
    }
    if me != root {
        whole.store_in(buffer);
    }
}

fn forwards(team: &Team, len: usize) -> bool {
    team.is_forced_to(Method::Tree).unwrap_or(team.size() > FLAT && len <= FORWARDED)
}

async fn gather_by_tree(team: &mut Team<'_>, own: &Buffer, output: &Blocks, len: usize, root: usize) {
    let subtree = Subtree::new(team, root, len);
    team.copy(own, &subtree.of(team.rank()..team.rank() + 1));
    for edge in edges(team.rank(), team.size(), root) {
        match edge {
            Edge::Child(child, ranks) => team.receive(child, subtree.of(ranks)).await,
            Edge::Parent(parent) => return team.send(parent, &subtree.blocks).await,
        }
    }
    (0..team.size()).for_each(|rank| output.get(rank).copy_from(&subtree.of(rank..rank + 1)));
}

async fn scatter_by_tree(team: &mut Team<'_>, input: &Blocks, output: Option<&Buffer>, len: usize, root: usize) {
    let subtree = Subtree::new(team, root, len);
    if team.rank() == root {
        (0..team.size()).for_each(|rank| subtree.of(rank..rank + 1).copy_from(&input.get(rank)));
    }
    for edge in edges(team.rank(), team.size(), root).rev() {
        match edge {
            Edge::Parent(parent) => team.receive(parent, subtree.blocks.clone()).await,
            Edge::Child(child, ranks) => team.post_send(child, &subtree.of(ranks)),
        }
    }
    output.inspect(|output| team.copy(&subtree.of(team.rank()..team.rank() + 1), output));
    team.settle().await;
}

/// Room for the blocks of this rank and of all below it in the tree.
struct Subtree {
    blocks: Scratch,
    first: usize,
    len: usize,
}

impl Subtree {
    fn new(team: &Team, root: usize, len: usize) -> Self {
        let ranks = edges(team.rank(), team.size(), root).fold(team.rank()..team.rank() + 1, |all, edge| match edge {
            Edge::Child(_, ranks) => all.start.min(ranks.start)..all.end.max(ranks.end),
            Edge::Parent(_) => all,
        });
        Self { blocks: Scratch::new(ranks.len() * len), first: ranks.start, len }
    }

    fn of(&self, ranks: Range<usize>) -> Buffer {
        self.blocks.part((ranks.start - self.first) * self.len..(ranks.end - self.first) * self.len)
    }
}

pub enum Edge {
    /// With the ranks that it speaks for.
    Child(usize, Range<usize>),
    Parent(usize),
}

/// A rank's edges in the aligned binary tree over ranks, from the leaves up. Each aligned block of ranks is led by the
/// root if it holds the root, and otherwise by its first rank.
#[inline]
pub fn edges(rank: usize, size: usize, root: usize) -> impl DoubleEndedIterator<Item = Edge> {
    let leader = move |block: usize, level: u32| if root >> level == block { root } else { block << level };
    (0..size.next_power_of_two().ilog2()).filter_map(move |level| {
        let (own, sibling) = (rank >> level, (rank >> level) ^ 1);
        if leader(own, level) != rank || sibling << level >= size {
            return None;
        }
        Some(match leader(own >> 1, level + 1) == rank {
            true => Edge::Child(leader(sibling, level), sibling << level..size.min((sibling + 1) << level)),
            false => Edge::Parent(leader(sibling, level)),
        })
    })
}
