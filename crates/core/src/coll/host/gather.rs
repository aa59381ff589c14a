//! Gather and scatter on a host. Short blocks go through boards. An empty notice says that a block is long, and comes as a
//! message, which the kernel can copy in one step.

use super::fan::FIRST;
use super::phase::{BoardPhase, Part};
use super::prefers_message;
use super::shape::TreeShape;
use crate::coll::{Blocks, Schedule};
use crate::datatype::Buffer;

/// The longest block of a gather that goes through a board.
const LONGEST: usize = 64 << 10;

/// `input` is `None` only at the root, if its block is in place.
pub async fn gather(sched: &mut Schedule<'_>, input: Option<&Buffer>, output: &Blocks, root: usize) {
    let (me, size) = (sched.rank(), sched.size());
    let mut phase = BoardPhase::start(sched, TreeShape::for_short_data).await;
    if let Some(own) = input.filter(|_| me != root) {
        let len = if prefers_message(own.len(), LONGEST, || own.clone()) { 0 } else { own.len() };
        phase.post_part(FIRST, own, 0..len, [root].into_iter()).await;
        if len == 0 {
            phase.sched.post_send(root, own);
        }
    } else {
        let others = (me + 1..size).chain(0..me);
        phase.expect(FIRST, others.clone());
        phase.sched.copy_own(input, &output.get(me));
        for from in others {
            let place = output.get(from);
            match phase.try_fetch(from, FIRST, &Part::WHOLE).await {
                Some(block) if block.is_empty() => phase.sched.post_receive(from, place),
                Some(block) => {
                    phase.sched.check_len(from, block.len(), place.len(), phase.sched.length_rule);
                    block.copy_to(&place, 0);
                }
                None => {}
            }
        }
    }
    phase.finish().await;
    sched.wait_all().await;
}

/// Returns false if the blocks are long, and must still be sent.
pub async fn scatter_short(sched: &mut Schedule<'_>, input: &Blocks, output: Option<&Buffer>, root: usize) -> bool {
    let (me, size) = (sched.rank(), sched.size());
    let mut phase = BoardPhase::start(sched, TreeShape::for_short_data).await;
    let block = if me == root {
        let len = Some(input.len_of(root)).filter(|&len| len * size <= phase.capacity() / 2);
        let len = len.filter(|&len| !prefers_message(len, usize::MAX, || input.get(root))).unwrap_or(0);
        let others = (0..size).filter(|&rank| rank != root).map(|rank| (rank, rank * len..(rank + 1) * len));
        let room = phase.reserve(FIRST, len * size).await;
        others.clone().for_each(|(rank, place)| phase.fill(&room.part(place), &input.get(rank), 0));
        phase.publish(FIRST, others);
        if len > 0 { input.get(root) } else { Buffer::EMPTY }
    } else {
        phase.fetch(root, FIRST, Part::Share { index: me, count: size }).await
    };
    if let Some(output) = output.filter(|_| !block.is_empty()) {
        phase.sched.deliver(root, &block, output);
    }
    phase.finish().await;
    !block.is_empty()
}
