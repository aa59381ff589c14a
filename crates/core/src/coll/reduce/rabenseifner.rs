//! Rabenseifner's reduction of long vectors by messages: a reduce-scatter, and then an allgather or a gather.
//!
//! It runs on any number of ranks, along a [`DomainTree`] of aligned blocks. Going up, the members of each domain share
//! its partial result out among them, so each sends about the vector's length in all, to a few partners at each level.

use std::ops::Range;

use super::{Recipients, SEGMENT, Vectors};
use crate::coll::Schedule;
use crate::coll::slices::{Overlap, Slicing, segments, within};
use crate::comm::{Domain, DomainTree};
use crate::datatype::Buffer;
use crate::op::Reducer;

/// Shorter segments would leave the links idle, and longer ones take more temporary memory for nothing.
const SEGMENTS: std::ops::RangeInclusive<usize> = 8 * SEGMENT..=64 * SEGMENT;

pub async fn reduce(sched: &mut Schedule<'_>, Vectors { reducer, input, output, recipients }: &Vectors<'_>) {
    let (me, size, mark) = (sched.rank(), sched.size(), sched.temp.mark());
    let (tree, wanted) = (DomainTree::of_network(size, me, None), recipients.part_of(me, input.len()));
    for segment in segments(input.len(), (size << 15).clamp(*SEGMENTS.start(), *SEGMENTS.end()), reducer.unit()) {
        sched.set_continued(segment.end < input.len());
        sched.temp.rewind(mark);
        let (slicing, all) = (Slicing::new(segment.len(), reducer.unit()), 0..size);
        let (own, output) = (slicing.slice(&all, me), output.part(within(&wanted, &segment)));
        let mut held = input.part(segment.clone());
        for domain in &tree.path {
            let out = match recipients {
                Recipients::All if domain.members() == all => output.part(own.clone()),
                _ => sched.temp.alloc(slicing.slice(&domain.members(), me).len()),
            };
            reduce_in(sched, &tree, domain, slicing, reducer, &held, &out).await;
            held = out;
        }
        if let Recipients::All = recipients {
            allgather_slices(sched, &tree, slicing, &output).await;
            continue;
        }
        let wanted = within(&segment, &wanted);
        for Overlap { member, range, .. } in slicing.overlaps(all, wanted.clone()) {
            let place = output.part(within(&wanted, &range));
            if member == me {
                place.copy_from(&held.part(within(&own, &range)))
            } else {
                sched.post_receive(member, place)
            }
        }
        let owners = recipients.of(segment.start + own.start..segment.start + own.end, size);
        owners.filter(|&(rank, _)| rank != me).for_each(|(rank, part)| sched.post_send(rank, &held.part(part)));
        sched.wait_all().await;
    }
}

/// Each member of the tree has its slice of `whole`, and gets the rest. Going down, the members of each domain share the
/// vector out among them again.
pub async fn allgather_slices(sched: &mut Schedule<'_>, tree: &DomainTree, slicing: Slicing, whole: &Buffer) {
    for domain in tree.path.iter().rev() {
        let (held, wanted) = (slicing.slice(&domain.members(), tree.own), slicing.slice(&domain.own_child(), tree.own));
        for source in slicing.overlaps(domain.members(), wanted).filter(|it| it.member != tree.own) {
            sched.post_receive(tree.rank(source.member), whole.part(source.range));
        }
        let readers = domain.children().flat_map(|child| slicing.overlaps(child, held.clone()));
        post_sends(sched, tree, readers, |range| whole.part(range));
        sched.wait_all().await;
    }
}

/// From this rank's slice of its child's partial result to its slice of the domain's.
async fn reduce_in(
    sched: &mut Schedule<'_>,
    tree: &DomainTree,
    domain: &Domain,
    slicing: Slicing,
    reducer: &Reducer,
    held: &Buffer,
    out: &Buffer,
) {
    let me = sched.rank();
    let (old, new) = (slicing.slice(&domain.own_child(), me), slicing.slice(&domain.members(), me));
    let own = |range: Range<usize>| held.part(within(&old, &range));
    post_sends(sched, tree, slicing.overlaps(domain.members(), old.clone()), own);
    if new.is_empty() {
        return sched.wait_all().await;
    } else if domain.members().len() == 2 {
        return sched.receive_reduce(me ^ 1, reducer, &own(new), out).await;
    }
    let mut operands = Vec::new();
    for child in domain.children() {
        let is_held = child == domain.own_child() && old.start <= new.start && new.end <= old.end;
        let operand = if is_held { own(new.clone()) } else { sched.temp.alloc(new.len()) };
        for Overlap { member, range, .. } in slicing.overlaps(child, new.clone()).filter(|_| !is_held) {
            let place = operand.part(within(&new, &range));
            if member == me { place.copy_from(&own(range)) } else { sched.post_receive(member, place) }
        }
        operands.push(operand);
    }
    sched.wait_all().await;
    sched.combine_all(reducer, &operands, out);
}

/// Each rank starts with its successor, so that not all send to the same rank at once.
fn post_sends(
    sched: &mut Schedule,
    tree: &DomainTree,
    readers: impl Iterator<Item = Overlap> + Clone,
    part: impl Fn(Range<usize>) -> Buffer,
) {
    let (later, earlier) =
        (readers.clone().filter(|it| it.member > tree.own), readers.filter(|it| it.member < tree.own));
    later.chain(earlier).for_each(|reader| sched.post_send(tree.rank(reader.member), &part(reader.range)));
}
