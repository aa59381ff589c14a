//! Broadcast. Short data goes linearly within a host or among few ranks, and otherwise down a binomial tree. Long data
//! is pipelined through shared memory, or goes by scatter and allgather. Across hosts, node leaders get it first.
//!
//! The other ranks may pass a larger count than the root, so they cannot choose an algorithm by length. Every broadcast
//! therefore starts as a short one. If the data is long, the root sends an empty message that way, and then the length.

use ferry_transport::shm::{BROADCAST_CHUNK, BROADCAST_CHUNKS};
use smallvec::{SmallVec, smallvec};

use super::AlgorithmFamily::{Direct, ScatterGather, Tree};
use super::temp::store;
use super::tree::{TreeEdge, edges};
use super::{Blocks, LengthRule, Schedule, Subgroup};
use crate::datatype::Buffer;

/// The longest slice that the scatter-allgather algorithm sends in one step.
const SLICE: usize = 128 << 10;
/// How many chunks of a pipelined broadcast a receiver acknowledges at once.
const BATCH: usize = BROADCAST_CHUNKS / 2;

pub async fn broadcast(sched: &mut Schedule<'_>, buffer: &Buffer, root: usize) {
    if sched.size() <= 2 || sched.forced() == Some(Direct) {
        sched.length_rule = LengthRule::UserBuffer;
        return broadcast_linear(sched, buffer, root).await;
    }
    match broadcast_short(sched, buffer, root).await {
        0 => Box::pin(broadcast_long(sched, buffer, root)).await,
        len => sched.check_user_buffer(root, len, buffer),
    }
}

/// A broadcast that ignores hosts. Every rank's buffer has the same length.
pub async fn broadcast_flat(sched: &mut Schedule<'_>, buffer: &Buffer, root: usize) {
    match sched.family(buffer.len()) {
        Direct | Tree => broadcast_binomial(sched, buffer, root).await,
        ScatterGather => Box::pin(broadcast_segmented(sched, buffer, root)).await,
    }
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
    Some(if len == buffer.len() { buffer.clone() } else { resized(sched, buffer, len) })
}

/// The data if it is short, and otherwise nothing.
fn short_part(sched: &Schedule, buffer: &Buffer) -> Buffer {
    let is_multicast = sched.forced().is_none() && sched.can_multicast(buffer.len());
    if sched.family(buffer.len()) == ScatterGather && !is_multicast { Buffer::EMPTY } else { buffer.clone() }
}

fn is_short_linear(sched: &Schedule) -> bool {
    sched.forced().is_none() && (sched.comm.uses_shm() || sched.family(0) == Direct)
}

/// Passes the root's [`short_part`] to every rank, and returns its length.
async fn broadcast_short(sched: &mut Schedule<'_>, buffer: &Buffer, root: usize) -> usize {
    let mut data = short_part(sched, buffer);
    if is_short_linear(sched) {
        if sched.rank() != root {
            return sched.receive_up_to(root, buffer).await.unwrap_or(data.len());
        }
        sched.post_multicast(&data);
        sched.wait_all().await;
        return data.len();
    }
    let everyone = sched.ranks;
    for (level, root) in levels(sched, root) {
        sched.ranks = level;
        forward_binomial(sched, buffer, &mut data, root).await;
    }
    sched.ranks = everyone;
    data.len()
}

/// A binomial broadcast of `data`, whose length only the root knows. On the other ranks, `data` becomes the part of
/// `buffer` that has arrived, or stays as it was after a failure.
async fn forward_binomial(sched: &mut Schedule<'_>, buffer: &Buffer, data: &mut Buffer, root: usize) {
    for edge in edges(sched.rank(), sched.size(), root).rev() {
        match edge {
            TreeEdge::Parent(parent) => {
                if let Some(arrived) = receive_data(sched, parent, buffer).await {
                    *data = arrived;
                }
            }
            TreeEdge::Child(child, _) => sched.post_send(child, data),
        }
    }
    sched.wait_all().await;
}

/// `len` contiguous bytes that begin with the buffer's. Any beyond those are zero.
#[cold]
fn resized(sched: &mut Schedule, buffer: &Buffer, len: usize) -> Buffer {
    if len <= buffer.len() && buffer.contiguous().is_some() {
        return buffer.part(0..len);
    }
    let copy = sched.temp.alloc(len);
    copy.unpack(0, &vec![0; len]);
    copy.copy_from(buffer);
    copy
}

async fn broadcast_long(sched: &mut Schedule<'_>, buffer: &Buffer, root: usize) {
    let mut len = buffer.len().to_ne_bytes();
    let announcement = sched.temp.alloc(len.len());
    announcement.unpack(0, &len);
    // On a host the data comes straight from the root. If it overtook the length, all of it would be unexpected.
    match is_short_linear(sched) {
        true => broadcast_linear(sched, &announcement, root).await,
        false => broadcast_exact(sched, &announcement, root).await,
    }
    // After a failure the announcement may be anything, and this rank's own length is the best guess.
    if !sched.has_failed() {
        announcement.pack(0, &mut len);
    }
    match usize::from_ne_bytes(len) {
        len if len == buffer.len() => broadcast_exact(sched, buffer, root).await,
        len => {
            let data = resized(sched, buffer, len);
            broadcast_exact(sched, &data, root).await;
            sched.deliver(root, &data, buffer);
        }
    }
}

/// A hierarchical broadcast, in which every rank's buffer has the same length.
async fn broadcast_exact(sched: &mut Schedule<'_>, buffer: &Buffer, root: usize) {
    if sched.family(buffer.len()) == Direct {
        return broadcast_linear(sched, buffer, root).await;
    }
    let everyone = sched.ranks;
    for (level, root) in levels(sched, root) {
        sched.ranks = level;
        broadcast_flat(sched, buffer, root).await;
    }
    sched.ranks = everyone;
}

/// The stages of a broadcast that this rank takes part in, in order and each with its root: among the node leaders and
/// within this host, or else one among all ranks.
fn levels<'a>(sched: &Schedule<'a>, root: usize) -> SmallVec<[(Subgroup<'a>, usize); 2]> {
    let Some(hosts) = sched.comm.hosts() else { return smallvec![(sched.ranks, root)] };
    // A root that is not a node leader broadcasts within its host first, so that its leader has the data.
    let local_root = hosts.here.rank_of(sched.comm.group().peer(root)).filter(|&local_rank| local_rank > 0);
    let between = Subgroup::node_leaders(hosts).map(|leaders| (leaders, hosts.of_rank(sched.comm, root)));
    let within = Some((Subgroup::node(hosts), local_root.unwrap_or(0)));
    (if local_root.is_some() { [within, between] } else { [between, within] }).into_iter().flatten().collect()
}

pub async fn broadcast_linear(sched: &mut Schedule<'_>, buffer: &Buffer, root: usize) {
    if sched.rank() != root {
        return sched.receive(root, buffer.clone()).await;
    }
    sched.post_multicast(buffer);
    sched.wait_all().await;
}

/// Runs one of the algorithms that cut the data up, and so need it contiguous.
async fn broadcast_segmented(sched: &mut Schedule<'_>, buffer: &Buffer, root: usize) {
    let is_root = sched.rank() == root;
    let whole = if is_root { sched.temp.reading(buffer) } else { sched.temp.writing(buffer) };
    match sched.forced().is_none() && sched.can_multicast(BROADCAST_CHUNK) {
        true => broadcast_pipelined(sched, &whole, root).await,
        false => broadcast_scatter_allgather(sched, &whole, root).await,
    }
    if !is_root {
        store(&whole, buffer);
    }
}

/// The root writes each chunk once into the shared broadcast buffer, for all to read. Acknowledgements keep it at most
/// two batches ahead of the slowest reader, since with that buffer full it would have to send to each rank.
async fn broadcast_pipelined(sched: &mut Schedule<'_>, whole: &Buffer, root: usize) {
    let is_root = sched.rank() == root;
    let batches = whole.len().div_ceil(BATCH * BROADCAST_CHUNK);
    for batch in 0..batches {
        if is_root && batch >= 2 {
            sched.receive_from_all(&Blocks::EMPTY).await;
        }
        for start in (batch * BATCH * BROADCAST_CHUNK..whole.len()).step_by(BROADCAST_CHUNK).take(BATCH) {
            broadcast_linear(sched, &whole.part(start..whole.len().min(start + BROADCAST_CHUNK)), root).await;
        }
        if !is_root && batch + 2 < batches {
            sched.send(root, &Buffer::EMPTY).await;
        }
    }
}

/// Van de Geijn's scatter and allgather, segment by segment. Both are linear, where MPICH has a tree and a ring.
async fn broadcast_scatter_allgather(sched: &mut Schedule<'_>, whole: &Buffer, root: usize) {
    let (me, size) = (sched.rank(), sched.size());
    for segment in (0..whole.len().max(1)).step_by(size * SLICE) {
        let segment = whole.part(segment..whole.len().min(segment + size * SLICE));
        let slices = Blocks::slices(&segment, 1, size);
        if me == root {
            sched.post_to_all(|rank| slices.get(rank));
            sched.post_multicast(&slices.get(root));
            sched.wait_all().await;
        } else {
            sched.receive(root, slices.get(me)).await;
            sched.post_multicast_except(&slices.get(me), root);
            sched.receive_from_all(&slices).await;
        }
    }
}
