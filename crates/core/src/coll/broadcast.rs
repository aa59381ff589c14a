//! Broadcast. By messages, short data goes down a binomial tree, and long data by a scatter and an allgather. Across
//! hosts the leaders get it first, and the root leads its own host.
//!
//! The other ranks may pass a larger count than the root, so they cannot choose an algorithm by length. Every broadcast
//! therefore starts as a short one. If the data is long, the root sends an empty message that way, and then the length.

use super::reduce::allgather_slices;
use super::signature::CallKind;
use super::slices::{Slicing, segments};
use super::temp::store;
use super::tree::{TreeEdge, edges};
use super::{Algorithm, LengthRule, Schedule, Subgroup, host};
use crate::comm::DomainTree;
use crate::datatype::Buffer;

/// The longest slice that the scatter-allgather algorithm sends in one step.
const SLICE: usize = 128 << 10;

pub async fn broadcast(sched: &mut Schedule<'_>, buffer: &Buffer, root: usize) {
    if sched.size() > 2 {
        Box::pin(broadcast_any(sched, buffer, root)).await;
    } else if sched.rank() == root {
        sched.post_to_all(|_| buffer.clone());
        sched.wait_all().await;
    } else {
        sched.length_rule = LengthRule::UserBuffer;
        sched.receive(root, buffer.clone()).await;
    }
}

/// Returns the length that the root has sent, having checked the buffer against it.
pub async fn broadcast_any(sched: &mut Schedule<'_>, buffer: &Buffer, root: usize) -> usize {
    let len = match sched.algorithm(CallKind::Bcast, buffer.len()) {
        Algorithm::Direct if sched.rank() == root => {
            sched.post_to_all(|_| buffer.clone());
            sched.wait_all().await;
            buffer.len()
        }
        Algorithm::Direct => sched.receive_up_to(root, buffer).await.unwrap_or(buffer.len()),
        Algorithm::Tree => broadcast_by_messages(sched, buffer, buffer.clone(), root).await,
        Algorithm::Pipeline => broadcast_by_messages(sched, buffer, Buffer::EMPTY, root).await,
        Algorithm::Levels => return broadcast_in_levels(sched, buffer, root).await,
        boards @ (Algorithm::BoardTree | Algorithm::BoardDirect | Algorithm::BoardPipeline) => {
            match host::broadcast(sched, buffer, root, boards != Algorithm::BoardPipeline).await {
                Some(len) => len,
                None => broadcast_by_messages(sched, buffer, buffer.clone(), root).await,
            }
        }
    };
    sched.check_user_buffer(root, len, buffer);
    len
}

/// Every rank's buffer has the same length.
pub async fn broadcast_binomial(sched: &mut Schedule<'_>, buffer: &Buffer, root: usize) {
    for edge in edges(sched.rank(), sched.size(), root).rev() {
        match edge {
            TreeEdge::Parent(parent) => sched.receive(parent, buffer.clone()).await,
            TreeEdge::Child(child, _) => sched.post_send(child, buffer),
        }
    }
    sched.wait_all().await;
}

/// Receives into `buffer`, and returns what to pass on: as many bytes as were sent. `None` means a failure.
pub async fn receive_data(sched: &mut Schedule<'_>, from: usize, buffer: &Buffer) -> Option<Buffer> {
    let len = sched.receive_up_to(from, buffer).await?;
    Some(resized(sched, buffer, len))
}

async fn broadcast_in_levels(sched: &mut Schedule<'_>, buffer: &Buffer, root: usize) -> usize {
    let (everyone, (host, leaders)) = (sched.ranks, Subgroup::rooted(sched.comm, sched.hosts(), root));
    let mut len = buffer.len();
    for (level, root) in leaders.into_iter().chain([host]) {
        sched.ranks = level;
        let data = resized(sched, buffer, len);
        len = Box::pin(broadcast_any(sched, &data, root)).await;
    }
    sched.ranks = everyone;
    len
}

/// `short` is what the root sends down the tree: the buffer, or nothing. On the other ranks it is a guess, which stands
/// only if a failure keeps the parent's message away.
async fn broadcast_by_messages(sched: &mut Schedule<'_>, buffer: &Buffer, mut short: Buffer, root: usize) -> usize {
    for edge in edges(sched.rank(), sched.size(), root).rev() {
        match edge {
            TreeEdge::Parent(parent) => match receive_data(sched, parent, buffer).await {
                Some(data) => short = data,
                // Only a message with data can fail so.
                None if sched.is_unreadable() => short = buffer.clone(),
                None => {}
            },
            TreeEdge::Child(child, _) => sched.post_send(child, &short),
        }
    }
    sched.wait_all().await;
    if !short.is_empty() {
        return short.len();
    }
    let mut len = buffer.len().to_ne_bytes();
    let announcement = sched.temp.alloc(len.len());
    announcement.unpack(0, &len);
    broadcast_binomial(sched, &announcement, root).await;
    // After a failure the announcement may be anything, and this rank's own length is the best guess.
    if !sched.has_failed() {
        announcement.pack(0, &mut len);
    }
    let len = usize::from_ne_bytes(len);
    if sched.rank() == root {
        let whole = sched.reading(buffer);
        scatter_allgather(sched, &whole, root).await;
    } else {
        let whole = if len == buffer.len() { sched.temp.writing(buffer) } else { sched.temp.alloc(len) };
        scatter_allgather(sched, &whole, root).await;
        store(&whole, buffer);
    }
    len
}

/// Van de Geijn's algorithm, segment by segment. The root takes no part in the allgather, so it sends each byte once, and
/// its next scatter overlaps that allgather.
async fn scatter_allgather(sched: &mut Schedule<'_>, whole: &Buffer, root: usize) {
    let (me, others) = (sched.rank(), 0..sched.size() - 1);
    let tree = DomainTree::of_network(sched.size(), if me == root { usize::from(root == 0) } else { me }, Some(root));
    for segment in segments(whole.len(), others.len() * SLICE, 1).map(|range| whole.part(range)) {
        let slicing = Slicing::new(segment.len(), 1);
        if me == root {
            let slices = slicing.overlaps(others.clone(), 0..segment.len());
            slices.for_each(|slice| sched.post_send(tree.rank(slice.member), &segment.part(slice.range)));
            sched.wait_all().await;
            continue;
        }
        let own = segment.part(slicing.slice(&others, tree.own));
        if !own.is_empty() {
            sched.receive(root, own).await;
        }
        allgather_slices(sched, &tree, slicing, &segment).await;
    }
}

/// `len` bytes that begin with the buffer's. Any beyond those are zero.
fn resized(sched: &mut Schedule, buffer: &Buffer, len: usize) -> Buffer {
    if len == buffer.len() {
        return buffer.clone();
    } else if len < buffer.len() && buffer.contiguous().is_some() {
        return buffer.part(0..len);
    }
    let copy = sched.temp.zeroed(len);
    sched.pack(buffer, &copy);
    copy
}
