//! Broadcast on a host. Short data goes down the tree of domains. For long data an empty notice goes that way, and then the
//! root publishes chunks, which one rank of each other socket publishes again. A chunk that is not full is the last.
//! One that is overfull has no data, and says that this lies on a GPU and comes as messages.

use super::fan::{FIRST, fan_out};
use super::phase::{BoardPhase, Part};
use super::prefers_message;
use super::shape::{TreeShape, is_oversubscribed};
use crate::coll::Schedule;
use crate::datatype::Buffer;

/// The readers start on one chunk while the root writes the next.
const CHUNK: usize = 32 << 10;
/// With more ranks than processors they cannot, and each chunk that they have to wait for costs them a turn.
const CHUNK_IF_OVERSUBSCRIBED: usize = 112 << 10;

/// Returns the length that the root has sent, or `None` if messages are to follow. Only the root's `is_short` matters.
pub async fn broadcast(sched: &mut Schedule<'_>, buffer: &Buffer, root: usize, is_short: bool) -> Option<usize> {
    let mut phase = BoardPhase::start(sched, TreeShape::for_short_data).await;
    let (tree, root) = (phase.tree, phase.tree.position(root));
    let own = if is_short { buffer.clone() } else { Buffer::EMPTY };
    let short = fan_out(&mut phase, FIRST, &tree.path, root, own, Part::WHOLE).await;
    let mut len = Some(short.len());
    if !short.is_empty() && tree.own != root {
        short.copy_to(buffer, 0);
    } else if short.is_empty() && !(is_short && phase.sched.has_failed()) {
        len = broadcast_chunks(&mut phase, buffer, root).await;
    }
    phase.finish().await;
    len
}

async fn broadcast_chunks(phase: &mut BoardPhase<'_, '_>, buffer: &Buffer, root: usize) -> Option<usize> {
    let (tree, me) = (phase.tree, phase.tree.own);
    let home = tree.sockets.iter().find(|socket| socket.contains(&me)).cloned().unwrap_or_default();
    let source = if home.contains(&root) || me == home.start { root } else { home.start };
    let relays = tree.sockets.iter().filter(|socket| me == root && **socket != home).map(|socket| socket.start);
    let readers = home.clone().filter(|&position| position != me).chain(relays).map(|position| tree.rank(position));
    let is_relay = me == home.start && !home.contains(&root) && home.len() > 1;
    let chunk_len = if is_oversubscribed(phase.sched) { CHUNK_IF_OVERSUBSCRIBED } else { CHUNK };
    let (mut len, mut step) = (0, FIRST);
    loop {
        step += 1;
        let start = len;
        if me == root && prefers_message(buffer.len(), usize::MAX, || buffer.clone()) {
            phase.reserve(step, chunk_len + 1).await;
            phase.publish(step, readers.map(|reader| (reader, 0..chunk_len + 1)));
            return None;
        } else if me == root {
            len = buffer.len().min(start + chunk_len);
            phase.post_part(step, buffer, start..len, readers.clone()).await;
        } else {
            let chunk = phase.fetch(tree.rank(source), step, Part::WHOLE).await;
            if is_relay {
                phase.post(step, &chunk, readers.clone()).await;
            }
            if chunk.len() > chunk_len {
                return None;
            }
            chunk.copy_to(buffer, start);
            len += chunk.len();
            phase.release();
        }
        if len - start < chunk_len {
            return Some(len);
        }
    }
}
