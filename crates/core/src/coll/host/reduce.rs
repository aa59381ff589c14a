//! Reductions of long vectors on a host: a reduce-scatter up the tree of domains, and an allgather back down.
//!
//! Going up, each member of a domain combines one slice of its children's partial results, straight from their boards onto
//! its own. So all ranks work at once, and a vector crosses into a domain once in each direction.
//!
//! The vector goes in chunks through a pipeline whose stages are those levels. In each *beat* a rank does every stage,
//! each for another chunk, and reads only what the others published in the beat before.

use std::ops::Range;

use smallvec::SmallVec;

use super::phase::{BoardPhase, Part};
use super::shape::TreeShape;
use crate::coll::Schedule;
use crate::coll::reduce::{Recipients, Vectors};
use crate::coll::slices::{Overlap, Slicing, within};
use crate::comm::Domain;
use crate::datatype::Buffer;

/// A chunk and its slices should stay in a core's own cache. It is no power of two, so that ranks which disagree on the
/// count are likely to disagree on a chunk's length too, and find out.
const LONGEST_CHUNK: usize = 264 << 10;

/// Fewer ranks than this would take too long over the last level.
const FEWEST_FINISHERS: usize = 8;

/// One chunk at one stage.
struct Stage<'v> {
    vectors: &'v Vectors<'v>,
    chunk: Range<usize>,
    slicing: Slicing,
    /// The positions of the ranks that share out the result.
    finishers: Range<usize>,
    /// The step of the notices that it reads, and of the one that it publishes.
    reads: usize,
    writes: usize,
}

/// Whether elements of this length are short enough for a board to hold their slices.
pub fn fits_board(sched: &Schedule, unit: usize) -> bool {
    sched.comm.engine().board_capacity().is_some_and(|capacity| unit <= capacity / 256)
}

pub async fn reduce_long(sched: &mut Schedule<'_>, vectors: &Vectors<'_>) {
    let (len, unit) = (vectors.input.len(), vectors.reducer.unit());
    let mut phase = BoardPhase::start(sched, TreeShape::for_long_data).await;
    let (path, height) = (&phase.tree.path[..], phase.tree.height);
    // A board holds two beats, each of a chunk and its slices on the way up and down. A tenth is left for rounding.
    let thickening = 1.0 / most_finishers(phase.sched) as f64 - 1.0 / phase.sched.size() as f64;
    let longest = (phase.capacity() as f64 * 0.45 / (1.0 + 2.0 * phase.tree.load + thickening)) as usize;
    let chunk_len = longest.min(LONGEST_CHUNK).next_multiple_of(Slicing::grain(unit));
    let (chunks, stages) = (len.div_ceil(chunk_len), 2 * height + 1);
    // The whole tree's top is at stage `height`, so a shorter path starts later and ends sooner.
    let first = height - path.len();
    let last = height + if let Recipients::All = vectors.recipients { path.len() } else { 1 };
    for beat in first..chunks + last {
        // Beats take the halves of the board in turn, so that no notice is ever in the way of the next beat's.
        phase.offset = (chunks > 1).then(|| beat % 2 * phase.capacity() / 2);
        for number in (first..=last).filter(|&number| (number..number + chunks).contains(&beat)) {
            let chunk = (beat - number) * chunk_len..len.min((beat - number + 1) * chunk_len);
            let (slicing, writes) = (Slicing::new(chunk.len(), unit), beat * stages + number);
            phase.sched.set_continued(chunk.end < len);
            let finishers = finishers(&phase, vectors.recipients, &chunk);
            let stage = Stage { vectors, chunk, slicing, finishers, reads: writes.wrapping_sub(stages + 1), writes };
            match number - first {
                0 => stage.publish_operand(&mut phase, &path[0]).await,
                level if level <= path.len() => stage.reduce_in(&mut phase, &path[level - 1..]).await,
                level => stage.descend(&mut phase, &path[..=2 * path.len() - level]).await,
            }
            phase.release();
        }
    }
    phase.finish().await;
}

/// All ranks, unless only some get this chunk of the result. Then it is those near the first of them, so that the result
/// need not cross between the sockets again.
fn finishers(phase: &BoardPhase, recipients: Recipients, chunk: &Range<usize>) -> Range<usize> {
    let top = &phase.tree.path[phase.tree.path.len() - 1];
    let first =
        recipients.of(chunk.clone(), phase.sched.size()).next().filter(|_| !matches!(recipients, Recipients::All));
    let near = first.and_then(|(rank, _)| top.children().find(|child| child.contains(&phase.tree.position(rank))));
    let all = near.filter(|near| near.len() >= FEWEST_FINISHERS).unwrap_or(top.members());
    all.start..all.end.min(all.start + most_finishers(phase.sched))
}

/// Each finisher looks at every operand, and each rank at every finisher's slice, so more than can run at once only cost.
fn most_finishers(sched: &Schedule) -> usize {
    sched.comm.engine().host().shared_processors.map_or(sched.size(), |processors| processors.min(sched.size()))
}

impl Stage<'_> {
    /// The ranks that share out a domain's partial result.
    fn holders(&self, phase: &BoardPhase, domain: &Domain) -> Range<usize> {
        if domain.members().len() == phase.sched.size() { self.finishers.clone() } else { domain.members() }
    }

    /// Publishes this rank's operand, but for the slice that it reduces itself.
    async fn publish_operand(&self, phase: &mut BoardPhase<'_, '_>, domain: &Domain) {
        let (tree, len, input) = (phase.tree, self.chunk.len(), self.vectors.input.part(self.chunk.clone()));
        let (room, holders) = (phase.reserve(self.writes, len).await, self.holders(phase, domain));
        let own = self.slicing.slice(&holders, tree.own);
        for range in [0..own.start, own.end..len] {
            phase.fill(&room.part(range.clone()), &input, range.start);
        }
        let readers = self.slicing.overlaps(holders, 0..len).filter(|it| it.member != tree.own);
        phase.publish(self.writes, readers.map(|reader| (tree.rank(reader.member), reader.range)));
    }

    /// Reduces this rank's slice of the first of `path`, which goes on to the top.
    async fn reduce_in(&self, phase: &mut BoardPhase<'_, '_>, path: &[Domain]) {
        let (tree, domain) = (phase.tree, &path[0]);
        let own = self.slicing.slice(&self.holders(phase, domain), tree.own);
        if own.is_empty() {
            return;
        }
        // Each child's part of the slice lies with one or more of its members. These are kept last piece first.
        let mut children = Vec::with_capacity(domain.children().len());
        phase
            .expect(self.reads, domain.children().filter(|child| child.len() == 1).map(|child| tree.rank(child.start)));
        for child in domain.children() {
            let mut pieces = SmallVec::<[Buffer; 2]>::new();
            for holder in self.slicing.overlaps(child.clone(), own.clone()) {
                let piece = match child.len() == 1 && child.start == tree.own {
                    true => self.vectors.input.part(self.chunk.clone()).part(holder.range),
                    false => self.fetch(phase, holder).await,
                };
                pieces.insert(0, piece);
            }
            children.push(pieces);
        }
        let (room, mut done) = (phase.reserve(self.writes, own.len()).await, 0);
        while let Some(len) = children.iter().filter_map(|pieces| pieces.last().map(Buffer::len)).min() {
            let operands: SmallVec<[_; 16]> =
                children.iter_mut().filter_map(|pieces| take_front(pieces, len)).collect();
            phase.sched.combine_all(self.vectors.reducer, &operands, &room.part(done..done + len));
            done += len;
        }
        match (path.get(1), self.vectors.recipients) {
            (Some(parent), _) => self.publish_to(phase, &own, [self.holders(phase, parent)].into_iter()),
            (None, Recipients::All) => self.publish_to(phase, &own, domain.children()),
            (None, recipients) => {
                let range = self.chunk.start + own.start..self.chunk.start + own.end;
                phase.publish(self.writes, recipients.of(range, phase.sched.size()));
            }
        }
    }

    /// Takes what this rank needs of the result from the members of the last of `path`: its output, or else its slice of
    /// the domain below, which it publishes again.
    async fn descend(&self, phase: &mut BoardPhase<'_, '_>, path: &[Domain]) {
        let (tree, members) = (phase.tree, self.holders(phase, &path[path.len() - 1]));
        let (all, below) = (matches!(self.vectors.recipients, Recipients::All), path.len().checked_sub(2));
        let below = below.filter(|_| all).map(|index| &path[index]);
        let part = self.vectors.recipients.part_of(phase.sched.rank(), self.vectors.input.len());
        let wanted = below.map_or(within(&self.chunk, &part), |below| self.slicing.slice(&below.members(), tree.own));
        if wanted.is_empty() {
            return;
        }
        let place = match below {
            Some(_) => phase.reserve(self.writes, wanted.len()).await,
            None => self.vectors.output.part(within(&part, &self.chunk)),
        };
        let holders = self.slicing.overlaps(members, wanted.clone());
        phase.expect(self.reads, holders.clone().map(|holder| tree.rank(holder.member)));
        for holder in holders {
            let offset = holder.range.start - wanted.start;
            self.fetch(phase, holder).await.copy_to(&place, offset);
        }
        if let Some(below) = below {
            self.publish_to(phase, &wanted, below.children());
        }
    }

    async fn fetch(&self, phase: &mut BoardPhase<'_, '_>, Overlap { member, slice, range }: Overlap) -> Buffer {
        let part = Part::Exact { len: slice.len(), range: within(&slice, &range) };
        phase.fetch(phase.tree.rank(member), self.reads, part).await
    }

    /// Publishes a slice for the ranks whose slices of these domains overlap it.
    fn publish_to(&self, phase: &mut BoardPhase, own: &Range<usize>, domains: impl Iterator<Item = Range<usize>>) {
        let (tree, readers) = (phase.tree, domains.flat_map(|members| self.slicing.overlaps(members, own.clone())));
        phase.publish(self.writes, readers.map(|reader| (tree.rank(reader.member), within(own, &reader.range))));
    }
}

/// Takes `len` bytes off the front of the last piece, and drops that if it is used up.
fn take_front(pieces: &mut SmallVec<[Buffer; 2]>, len: usize) -> Option<Buffer> {
    let piece = pieces.pop()?;
    if piece.len() > len {
        pieces.push(piece.part(len..piece.len()));
    }
    Some(piece.part(0..len))
}
