//! Prefix reductions on a host, which follow the order of the ranks and not the hardware.

use smallvec::SmallVec;

use super::phase::{BoardPhase, Part};
use super::shape::TreeShape;
use crate::coll::Schedule;
use crate::coll::scan::Prefixes;
use crate::coll::temp::store;
use crate::datatype::Buffer;

/// Sklansky's scan, along the tree of aligned blocks: in each domain, the last rank of a child publishes that child's total
/// for all ranks of the children after it.
pub async fn scan_short(
    sched: &mut Schedule<'_>,
    &Prefixes { reducer, ref input, ref output, inclusive }: &Prefixes<'_>,
) {
    let mut phase = BoardPhase::start(sched, |_| TreeShape::Blocks).await;
    let (tree, len) = (phase.tree, input.len());
    // The combination of all ranks before this one in the domains so far.
    let mut before: Option<Buffer> = None;
    for (domain, step) in tree.path.iter().zip(tree.height - tree.path.len()..) {
        let (own, later) = (domain.own_child(), domain.own_child().end..domain.members().end);
        if tree.own + 1 == own.end && !later.is_empty() {
            let room = phase.reserve(step, len).await;
            phase.sched.combine_all(reducer, &with_own(&before, input), &room);
            phase.publish(step, later.map(|rank| (rank, 0..len)));
        }
        let earlier = domain.children().take_while(|child| *child != own).map(|child| child.end - 1);
        phase.expect(step, earlier.clone());
        let mut totals = SmallVec::<[Buffer; 16]>::new();
        for last in earlier {
            totals.push(phase.fetch(last, step, Part::all_of(len)).await);
        }
        if !totals.is_empty() {
            totals.extend(before.clone());
            let out =
                before.get_or_insert_with(|| if inclusive { phase.sched.temp.alloc(len) } else { output.clone() });
            phase.sched.combine_all(reducer, &totals, out);
        }
    }
    if inclusive {
        phase.sched.combine_all(reducer, &with_own(&before, input), output);
    }
    phase.finish().await;
}

/// A chain: each rank adds its operand to its predecessor's prefix, onto its own board, a chunk at a time.
pub async fn scan_long(sched: &mut Schedule<'_>, prefixes: &Prefixes<'_>) {
    let (me, size, reducer) = (sched.rank(), sched.size(), prefixes.reducer);
    let mut phase = BoardPhase::start(sched, |_| TreeShape::Blocks).await;
    for (step, range) in prefixes.chain_segments(size, phase.capacity() / 8).enumerate() {
        let (input, len) = (prefixes.input.part(range.clone()), range.len());
        phase.sched.set_continued(range.end < prefixes.input.len());
        let before = if me > 0 { Some(phase.fetch(me - 1, step, Part::all_of(len)).await) } else { None };
        let operands = with_own(&before, &input);
        if me + 1 < size {
            let room = phase.reserve(step, len).await;
            phase.sched.combine_all(reducer, &operands, &room);
            phase.publish(step, [(me + 1, 0..len)].into_iter());
        }
        match before {
            _ if prefixes.inclusive => phase.sched.combine_all(reducer, &operands, &prefixes.output.part(range)),
            Some(before) => store(&before, &prefixes.output.part(range)),
            None => {}
        }
        phase.release();
    }
    phase.finish().await;
}

fn with_own(before: &Option<Buffer>, own: &Buffer) -> SmallVec<[Buffer; 2]> {
    before.iter().chain([own]).cloned().collect()
}
