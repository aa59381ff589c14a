//! Broadcast.
//!
//! Only the root knows how long the data is, since the others may give more room than it needs. So the route of short
//! data does not depend on its length. Long data is announced along that route, by an empty message and then its length.

use ferry_transport::shm::{SHEET, SHEETS};
use smallvec::{SmallVec, smallvec};

use super::Blocks;
use super::scratch::store;
use super::team::{Fit, Method, Team, View};
use super::tree::{Edge, edges};
use crate::datatype::Buffer;

/// The longest slice that is dealt out in one step.
const SLICE: usize = 128 << 10;
const BATCH: usize = SHEETS / 2;

#[inline]
pub async fn broadcast(team: &mut Team<'_>, buffer: &Buffer, root: usize) {
    if team.size() <= 2 || team.is_forced_to(Method::Direct) == Some(true) {
        team.fit = Fit::UsersRoom;
        return broadcast_directly(team, buffer, root).await;
    }
    match relay_short(team, buffer, root).await {
        0 => Box::pin(broadcast_long(team, buffer, root)).await,
        len => team.check_users_room(root, len, buffer),
    }
}

/// Takes no notice of hosts. Every rank's buffer has the same length.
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

/// Receives into `buffer`, and returns what to pass on: as many bytes as were sent. `None` means a failure.
#[inline]
pub async fn receive_data(team: &mut Team<'_>, from: usize, buffer: &Buffer) -> Option<Buffer> {
    let len = team.receive_up_to(from, buffer).await?;
    Some(if len == buffer.len() { buffer.clone() } else { resized(team, buffer, len) })
}

/// The data if it is short, and otherwise nothing.
#[inline]
fn short_part(team: &Team, buffer: &Buffer) -> Buffer {
    let is_multicast = team.is_forced_to(Method::Sliced).is_none() && team.can_multicast(buffer.len());
    if team.method(buffer.len()) == Method::Sliced && !is_multicast { Buffer::EMPTY } else { buffer.clone() }
}

/// Passes the root's [`short_part`] to every rank, and returns its length.
#[inline]
async fn relay_short(team: &mut Team<'_>, buffer: &Buffer, root: usize) -> usize {
    let mut data = short_part(team, buffer);
    if team.is_forced_to(Method::Direct).is_none() && (team.comm.uses_shm() || team.method(0) == Method::Direct) {
        if team.rank() != root {
            return team.receive_up_to(root, buffer).await.unwrap_or(data.len());
        }
        team.post_copies(&data);
        team.settle().await;
        return data.len();
    }
    let everyone = team.view;
    for (view, root) in levels(team, root) {
        team.view = view;
        relay(team, buffer, &mut data, root).await;
    }
    team.view = everyone;
    data.len()
}

/// Along a tree. Below the root, `data` becomes what has arrived in `buffer`; after a failure it stays what it was.
async fn relay(team: &mut Team<'_>, buffer: &Buffer, data: &mut Buffer, root: usize) {
    for edge in edges(team.rank(), team.size(), root).rev() {
        match edge {
            Edge::Parent(parent) => {
                if let Some(arrived) = receive_data(team, parent, buffer).await {
                    *data = arrived;
                }
            }
            Edge::Child(child, _) => team.post_send(child, data),
        }
    }
    team.settle().await;
}

/// `len` contiguous bytes that begin with the buffer's. Any beyond those are zero.
#[cold]
fn resized(team: &mut Team, buffer: &Buffer, len: usize) -> Buffer {
    if len <= buffer.len() && buffer.contiguous().is_some() {
        return buffer.part(0..len);
    }
    let copy = team.scratch.take(len);
    copy.unpack(0, &vec![0; len]);
    copy.copy_from(buffer);
    copy
}

async fn broadcast_long(team: &mut Team<'_>, buffer: &Buffer, root: usize) {
    let mut len = buffer.len().to_ne_bytes();
    let announcement = team.scratch.take(len.len());
    announcement.unpack(0, &len);
    broadcast_known(team, &announcement, root).await;
    // After a failure the announcement may be anything, and this rank's own length is the best guess.
    if !team.has_failed() {
        announcement.pack(0, &mut len);
    }
    match usize::from_ne_bytes(len) {
        len if len == buffer.len() => broadcast_known(team, buffer, root).await,
        len => {
            let data = resized(team, buffer, len);
            broadcast_known(team, &data, root).await;
            team.deliver(root, &data, buffer);
        }
    }
}

/// Every rank's buffer has the same length.
async fn broadcast_known(team: &mut Team<'_>, buffer: &Buffer, root: usize) {
    if team.method(buffer.len()) == Method::Direct {
        return broadcast_directly(team, buffer, root).await;
    }
    let everyone = team.view;
    for (view, root) in levels(team, root) {
        team.view = view;
        broadcast_in_view(team, buffer, root).await;
    }
    team.view = everyone;
}

/// Between the hosts and within this one, or else among all ranks at once.
fn levels<'a>(team: &Team<'a>, root: usize) -> SmallVec<[(View<'a>, usize); 2]> {
    team.comm.hosts().map_or_else(|| smallvec![(team.view, root)], |hosts| hosts.descent(team.comm, root).collect())
}

#[inline]
async fn broadcast_directly(team: &mut Team<'_>, buffer: &Buffer, root: usize) {
    if team.rank() != root {
        return team.receive(root, buffer.clone()).await;
    }
    team.post_copies(buffer);
    team.settle().await;
}

/// The root writes each sheet once for all. It stays at most two batches ahead of the slowest reader,
/// since without a free sheet it would have to send to each rank.
async fn broadcast_in_sheets(team: &mut Team<'_>, buffer: &Buffer, root: usize) {
    let is_root = team.rank() == root;
    let whole = if is_root { team.scratch.reading(buffer) } else { team.scratch.writing(buffer) };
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
        store(&whole, buffer);
    }
}

/// The root deals out slices, and then everyone hands its slice to the others.
async fn broadcast_in_slices(team: &mut Team<'_>, buffer: &Buffer, root: usize) {
    let (me, size) = (team.rank(), team.size());
    let whole = if me == root { team.scratch.reading(buffer) } else { team.scratch.writing(buffer) };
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
        store(&whole, buffer);
    }
}
