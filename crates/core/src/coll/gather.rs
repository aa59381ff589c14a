//! Gather and scatter: linear, or among many ranks along a binomial tree, which across hosts has a level for those.
//!
//! The tree forwards only short blocks; long ones go straight to or from the root. A receiver may pass a larger count
//! than is sent, so only a block's sender knows which it is. The tree therefore always runs, and announces long blocks.

use std::ops::Range;

use bytemuck::{Pod, Zeroable, bytes_of, bytes_of_mut};

use super::signature::CallKind;
use super::tree::{TreeEdge, edges};
use super::{Algorithm, Blocks, LengthRule, Schedule, Subgroup, host};
use crate::comm::Hosts;
use crate::datatype::Buffer;

/// The longest block that is worth forwarding through a tree.
const MAX_FORWARDED: usize = 2 << 10;
const LONG: u32 = u32::MAX;

/// Stands before each rank's block on the way up the tree.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct BlockHeader {
    rank: u32,
    /// [`LONG`] if the block goes straight to the root instead.
    len: u32,
}

pub async fn gather(sched: &mut Schedule<'_>, input: Option<&Buffer>, output: &Blocks, root: usize) {
    sched.length_rule = LengthRule::UserBuffer;
    match algorithm(sched, CallKind::Gather, output) {
        Algorithm::Direct => gather_linear(sched, input, output, root).await,
        Algorithm::BoardDirect => Box::pin(host::gather(sched, input, output, root)).await,
        algorithm => Box::pin(gather_binomial(sched, algorithm, input, output, root)).await,
    }
}

pub async fn scatter(sched: &mut Schedule<'_>, input: &Blocks, output: Option<&Buffer>, root: usize) {
    sched.length_rule = LengthRule::UserBuffer;
    let is_done = match algorithm(sched, CallKind::Scatter, input) {
        Algorithm::Direct => false,
        Algorithm::BoardDirect => Box::pin(host::scatter_short(sched, input, output, root)).await,
        algorithm => Box::pin(scatter_binomial(sched, algorithm, input, output, root)).await,
    };
    if is_done {
        return;
    }
    if sched.rank() == root {
        sched.post_to_all(|rank| input.get(rank));
        if let Some(output) = output {
            // A program that passes one array for both has its output where the first rank's block is being read.
            if root > 0 && input.first_nonempty().is_some_and(|first| output.starts_with(first)) {
                sched.wait_all().await;
            }
            sched.copy(&input.get(root), output);
        }
        sched.wait_all().await;
    } else if let Some(output) = output {
        sched.receive(root, output.clone()).await;
    }
}

/// `input` is `None` only at the root, if its block is in place.
pub async fn gather_linear(sched: &mut Schedule<'_>, input: Option<&Buffer>, output: &Blocks, root: usize) {
    if let Some(input) = input {
        if sched.rank() != root {
            return sched.send(root, input).await;
        }
        sched.copy(input, &output.get(root));
    }
    sched.receive_from_all(output).await;
}

/// The `v` forms are always linear, since a rank with an empty block may skip the call and could not forward.
#[inline]
fn algorithm(sched: &Schedule, call: CallKind, blocks: &Blocks) -> Algorithm {
    if blocks.common_len().is_some() { sched.algorithm(call, 0) } else { Algorithm::Direct }
}

async fn gather_binomial(
    sched: &mut Schedule<'_>,
    algorithm: Algorithm,
    input: Option<&Buffer>,
    output: &Blocks,
    root: usize,
) {
    const MAX_RECORD: usize = size_of::<BlockHeader>() + MAX_FORWARDED;
    let (everyone, me, own) = (sched.ranks, sched.rank(), input.filter(|_| sched.rank() != root));
    let tree = RootedTree::new(sched, algorithm, root);
    let records = sched.temp.alloc(tree.subtree().len() * MAX_RECORD);
    let mut filled = 0;
    if let Some(own) = own {
        let is_long = own.len() > MAX_FORWARDED;
        let header = BlockHeader { rank: me as u32, len: if is_long { LONG } else { own.len() as u32 } };
        records.unpack(0, bytes_of(&header));
        filled = size_of::<BlockHeader>() + if is_long { 0 } else { own.len() };
        sched.pack(own, &records.part(size_of::<BlockHeader>()..filled));
    }
    for (level, edge) in tree.edges {
        sched.ranks = level;
        match edge {
            TreeEdge::Child(child, ranks) => {
                let room = records.part(filled..filled + ranks.len() * MAX_RECORD);
                filled += sched.receive_up_to(child, &room).await.unwrap_or(0).min(room.len());
            }
            TreeEdge::Parent(parent) => sched.post_send(parent, &records.part(0..filled)),
        }
    }
    sched.ranks = everyone;
    match own {
        Some(own) if own.len() > MAX_FORWARDED => sched.post_send(root, own),
        Some(_) => {}
        None => {
            sched.copy_own(input, &output.get(root));
            unpack_records(sched, &records.part(0..filled), output);
        }
    }
    sched.wait_all().await;
}

/// At the root: stores the blocks that have come up the tree, and posts receives for the long ones.
fn unpack_records(sched: &mut Schedule, records: &Buffer, output: &Blocks) {
    if sched.has_failed() {
        // Records may be missing or garbled. Ranks whose blocks are long must not be left waiting.
        if output.common_len().is_some_and(|len| len > MAX_FORWARDED) {
            for distance in 1..sched.size() {
                sched.post_receive(sched.after(distance), output.get(sched.after(distance)));
            }
        }
        return;
    }
    let mut start = 0;
    while start < records.len() {
        let mut header = BlockHeader::zeroed();
        records.pack(start, bytes_of_mut(&mut header));
        start += size_of::<BlockHeader>();
        let rank = header.rank as usize;
        if header.len == LONG {
            sched.post_receive(rank, output.get(rank));
        } else {
            sched.deliver(rank, &records.part(start..start + header.len as usize), &output.get(rank));
            start += header.len as usize;
        }
    }
}

/// Returns false if the blocks are long and must still be sent linearly. Empty messages down the tree say so.
async fn scatter_binomial(
    sched: &mut Schedule<'_>,
    algorithm: Algorithm,
    input: &Blocks,
    output: Option<&Buffer>,
    root: usize,
) -> bool {
    let (everyone, me, tree) = (sched.ranks, sched.rank(), RootedTree::new(sched, algorithm, root));
    let ranks = tree.subtree();
    let forwarded = |len| if len <= MAX_FORWARDED { len } else { 0 };
    // Below the root this is a guess, which stands only if a failure keeps the parent's message away.
    let mut len = forwarded(if me == root { input.get(root).len() } else { output.map_or(0, Buffer::len) });
    let blocks = sched.temp.alloc(ranks.len() * if me == root { len } else { MAX_FORWARDED });
    let part = |of: Range<usize>, len: usize| blocks.part((of.start - ranks.start) * len..(of.end - ranks.start) * len);
    if me == root {
        ranks
            .clone()
            .for_each(|position| sched.pack(&input.get(tree.rank_at(position)), &part(position..position + 1, len)));
    }
    for (level, edge) in tree.edges.into_iter().rev() {
        sched.ranks = level;
        match edge {
            TreeEdge::Parent(parent) => {
                len = sched.receive_up_to(parent, &blocks).await.map_or(len, |all| forwarded(all / ranks.len()))
            }
            TreeEdge::Child(child, below) => sched.post_send(child, &part(below, len)),
        }
    }
    sched.ranks = everyone;
    if let Some(output) = output.filter(|_| len > 0 && !sched.has_failed()) {
        sched.deliver(root, &part(tree.own..tree.own + 1, len), output);
    }
    sched.wait_all().await;
    len > 0
}

/// A rank's edges from the leaves up, each with the level that it belongs to. Subtrees are ranges of positions, which are
/// the ranks sorted by host.
struct RootedTree<'a> {
    hosts: Option<&'a Hosts>,
    own: usize,
    edges: Vec<(Subgroup<'a>, TreeEdge)>,
}

impl<'a> RootedTree<'a> {
    fn new(sched: &Schedule<'a>, algorithm: Algorithm, root: usize) -> Self {
        let mut all = Vec::new();
        let mut add = |(level, root): (Subgroup<'a>, usize), positions: &dyn Fn(Range<usize>) -> Range<usize>| {
            all.extend(edges(level.rank, level.size, root).map(|edge| match edge {
                TreeEdge::Child(child, below) => (level, TreeEdge::Child(child, positions(below))),
                parent => (level, parent),
            }));
        };
        if algorithm != Algorithm::Levels {
            add((sched.ranks, root), &|ranks| ranks);
            return Self { hosts: None, own: sched.rank(), edges: all };
        }
        let hosts = sched.hosts();
        let (first, (host, leaders)) = (hosts.positions(0..hosts.own).end, Subgroup::rooted(sched.comm, hosts, root));
        add(host, &|ranks| first + ranks.start..first + ranks.end);
        leaders.into_iter().for_each(|leaders| add(leaders, &|below| hosts.positions(below)));
        Self { hosts: Some(hosts), own: first + hosts.local_rank, edges: all }
    }

    fn rank_at(&self, position: usize) -> usize {
        self.hosts.map_or(position, |hosts| hosts.rank_at(position))
    }

    /// This rank and all below it.
    fn subtree(&self) -> Range<usize> {
        self.edges.iter().fold(self.own..self.own + 1, |all, (_, edge)| match edge {
            TreeEdge::Child(_, below) => all.start.min(below.start)..all.end.max(below.end),
            TreeEdge::Parent(_) => all,
        })
    }
}
