//! Short data, up and down the tree of domains: barrier, reductions and allgather.
//!
//! Each domain has a leader: the root if it holds the root, and otherwise its first rank. A rank publishes at most one
//! notice on the way up, and one on the way down. Where all ranks need the result, the leaders just below the top read each
//! other's notices, which saves a step.

use std::ops::Range;

use smallvec::SmallVec;

use super::phase::{BoardPhase, Part};
use super::shape::TreeShape;
use crate::coll::reduce::{Recipients, Vectors};
use crate::coll::slices::bounds;
use crate::coll::temp::store;
use crate::coll::{Blocks, Schedule};
use crate::comm::{Domain, DomainTree};
use crate::datatype::Buffer;

/// The steps of the notices. A broadcast has only the way down, and takes the first number for it, so that ranks which
/// disagree on the call find each other's notices.
pub const FIRST: usize = 0;
const DOWN: usize = 1;

/// The most leaders that read each other's notices, and the most bytes that each then reads.
const MOST_EXCHANGED: (usize, usize) = (16, 16 << 10);

/// How the data of a domain's children becomes the domain's.
trait Merge {
    /// The length of the data of the ranks at these positions.
    fn len_of(&self, members: Range<usize>) -> usize;

    fn merge(&mut self, sched: &mut Schedule, children: &[Buffer]) -> Buffer;
}

struct Nothing;

struct Combination<'v> {
    vectors: &'v Vectors<'v>,
    /// Where the partial results go, once there are any.
    accumulator: Option<Buffer>,
}

/// Where the block of each position starts, and where the last ends.
struct Concatenation(Vec<usize>);

pub async fn barrier(sched: &mut Schedule<'_>) {
    let mut phase = BoardPhase::start(sched, TreeShape::for_short_data).await;
    merge_for_all(&mut phase, &mut Nothing, Buffer::EMPTY).await;
    phase.finish().await;
}

/// A reduce-scatter is an allreduce of which each rank keeps its block.
pub async fn reduce_short(sched: &mut Schedule<'_>, vectors: &Vectors<'_>) {
    let wanted = vectors.recipients.part_of(sched.rank(), vectors.input.len());
    let mut phase = BoardPhase::start(sched, TreeShape::for_short_data).await;
    let accumulator = Some(vectors.output.clone()).filter(|output| output.len() == vectors.input.len());
    let (tree, mut combination) = (phase.tree, Combination { vectors, accumulator });
    if let Recipients::Root(root) = vectors.recipients {
        fan_in(&mut phase, &tree.path, tree.position(root), &mut combination, vectors.input.clone()).await;
    } else {
        let result = merge_for_all(&mut phase, &mut combination, vectors.input.clone()).await;
        store(&result.part(wanted), &vectors.output);
    }
    phase.finish().await;
}

/// Every block has the length that its receivers expect.
pub async fn allgather_short(sched: &mut Schedule<'_>, own: &Buffer, output: &Blocks) {
    let (size, own) = (sched.size(), sched.reading(own));
    let mut phase = BoardPhase::start(sched, TreeShape::for_short_data).await;
    let tree = phase.tree;
    let mut starts = Concatenation(bounds((0..size).map(|position| output.len_of(tree.rank(position)))));
    let all = merge_for_all(&mut phase, &mut starts, own).await;
    match output.joined(size).filter(|_| tree.is_in_rank_order()) {
        Some(whole) => whole.copy_from(&all),
        None => (0..size).for_each(|at| output.get(tree.rank(at)).copy_from(&all.part(starts.0[at]..starts.0[at + 1]))),
    }
    phase.finish().await;
}

/// Passes data down these domains of this rank's path, and returns it. Their leaders have it already, as `own`.
pub async fn fan_out(
    phase: &mut BoardPhase<'_, '_>,
    step: usize,
    domains: &[Domain],
    root: usize,
    own: Buffer,
    part: Part,
) -> Buffer {
    let tree = phase.tree;
    let led = domains.iter().take_while(|domain| leader(domain.members(), root) == tree.own).count();
    let data = match domains.get(led) {
        Some(domain) => phase.fetch(tree.rank(leader(domain.members(), root)), step, part).await,
        None => own,
    };
    if led > 0 {
        phase.post(step, &data, domains[..led].iter().flat_map(|domain| other_leaders(tree, domain, root))).await;
    }
    data
}

/// Returns the data of all ranks, merged.
async fn merge_for_all(phase: &mut BoardPhase<'_, '_>, merge: &mut impl Merge, own: Buffer) -> Buffer {
    let tree = phase.tree;
    let Some((top, below)) = tree.path.split_last() else { return own };
    let (len, width) = (merge.len_of(top.members()), top.children().len());
    let all = Part::all_of(len);
    if width > MOST_EXCHANGED.0 || width * len > MOST_EXCHANGED.1 {
        let result = fan_in(phase, &tree.path, 0, merge, own).await.unwrap_or_default();
        return fan_out(phase, DOWN, &tree.path, 0, result, all).await;
    }
    let mut result = Buffer::EMPTY;
    if let Some(partial) = fan_in(phase, below, 0, merge, own).await {
        phase.post(FIRST, &partial, other_leaders(tree, top, 0)).await;
        result = merge_children(phase, top, 0, merge, partial).await;
    }
    fan_out(phase, DOWN, below, 0, result, all).await
}

/// Merges data up these domains of this rank's path. Returns that of the last of them on its leader.
async fn fan_in(
    phase: &mut BoardPhase<'_, '_>,
    domains: &[Domain],
    root: usize,
    merge: &mut impl Merge,
    mut data: Buffer,
) -> Option<Buffer> {
    for domain in domains {
        let leader = leader(domain.members(), root);
        if leader != phase.tree.own {
            phase.post(FIRST, &data, [phase.tree.rank(leader)].into_iter()).await;
            return None;
        }
        data = merge_children(phase, domain, root, merge, data).await;
    }
    Some(data)
}

async fn merge_children(
    phase: &mut BoardPhase<'_, '_>,
    domain: &Domain,
    root: usize,
    merge: &mut impl Merge,
    own: Buffer,
) -> Buffer {
    let (tree, mut children) = (phase.tree, SmallVec::<[Buffer; 16]>::with_capacity(domain.children().len()));
    phase.expect(FIRST, other_leaders(tree, domain, root));
    for child in domain.children() {
        children.push(match leader(child.clone(), root) {
            leader if leader == tree.own => own.clone(),
            leader => phase.fetch(tree.rank(leader), FIRST, Part::all_of(merge.len_of(child))).await,
        });
    }
    merge.merge(phase.sched, &children)
}

#[inline]
fn leader(members: Range<usize>, root: usize) -> usize {
    if members.contains(&root) { root } else { members.start }
}

/// The ranks that lead a domain's children, other than this one.
fn other_leaders(tree: &DomainTree, domain: &Domain, root: usize) -> impl Iterator<Item = usize> {
    let leaders = domain.children().map(move |child| leader(child, root));
    leaders.filter(|&leader| leader != tree.own).map(|leader| tree.rank(leader))
}

impl Merge for Nothing {
    fn len_of(&self, _: Range<usize>) -> usize {
        0
    }

    fn merge(&mut self, _: &mut Schedule, _: &[Buffer]) -> Buffer {
        Buffer::EMPTY
    }
}

impl Merge for Combination<'_> {
    fn len_of(&self, _: Range<usize>) -> usize {
        self.vectors.input.len()
    }

    fn merge(&mut self, sched: &mut Schedule, children: &[Buffer]) -> Buffer {
        let out = self.accumulator.get_or_insert_with(|| sched.temp.alloc(self.vectors.input.len()));
        sched.combine_all(self.vectors.reducer, children, out);
        out.clone()
    }
}

impl Merge for Concatenation {
    fn len_of(&self, members: Range<usize>) -> usize {
        self.0[members.end] - self.0[members.start]
    }

    fn merge(&mut self, sched: &mut Schedule, children: &[Buffer]) -> Buffer {
        let (all, mut end) = (sched.temp.alloc(children.iter().map(Buffer::len).sum()), 0);
        for child in children {
            child.copy_to(&all, end);
            end += child.len();
        }
        all
    }
}
