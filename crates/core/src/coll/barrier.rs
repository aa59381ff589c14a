//! Barrier: linear if oversubscribed, direct among few ranks, hierarchical across hosts, and otherwise dissemination.

use super::AlgorithmFamily::Direct;
use super::broadcast::{broadcast_binomial, broadcast_linear};
use super::gather::{MAX_LINEAR_RANKS, gather_linear};
use super::tree::{TreeEdge, doublings, edges};
use super::{Blocks, Schedule, Subgroup};
use crate::comm::Hosts;
use crate::datatype::Buffer;

pub async fn barrier(sched: &mut Schedule<'_>) {
    if sched.prefers_linear(0) {
        return Box::pin(barrier_linear(sched)).await;
    } else if sched.family(0) == Direct {
        sched.post_to_all(|_| Buffer::EMPTY);
        return sched.receive_from_all(&Blocks::EMPTY).await;
    }
    match sched.comm.hosts() {
        Some(hosts) => Box::pin(barrier_hierarchical(sched, hosts)).await,
        None => barrier_dissemination(sched).await,
    }
}

async fn barrier_dissemination(sched: &mut Schedule<'_>) {
    for distance in doublings(sched.size()) {
        sched.post_send(sched.after(distance), &Buffer::EMPTY);
        sched.receive(sched.before(distance), Buffer::EMPTY).await;
    }
}

async fn barrier_linear(sched: &mut Schedule<'_>) {
    gather_linear(sched, Some(&Buffer::EMPTY), &Blocks::EMPTY, 0).await;
    broadcast_linear(sched, &Buffer::EMPTY, 0).await;
}

async fn barrier_hierarchical<'a>(sched: &mut Schedule<'a>, hosts: &'a Hosts) {
    let everyone = std::mem::replace(&mut sched.ranks, Subgroup::node(hosts));
    fan_in(sched).await;
    if let Some(leaders) = Subgroup::node_leaders(hosts) {
        sched.ranks = leaders;
        barrier_dissemination(sched).await;
        sched.ranks = Subgroup::node(hosts);
    }
    broadcast_binomial(sched, &Buffer::EMPTY, 0).await;
    sched.ranks = everyone;
}

/// Rank 0 returns only once every rank has called this.
async fn fan_in(sched: &mut Schedule<'_>) {
    if sched.size() <= MAX_LINEAR_RANKS {
        return gather_linear(sched, Some(&Buffer::EMPTY), &Blocks::EMPTY, 0).await;
    }
    for edge in edges(sched.rank(), sched.size(), 0) {
        match edge {
            TreeEdge::Child(child, _) => sched.receive(child, Buffer::EMPTY).await,
            TreeEdge::Parent(parent) => sched.send(parent, &Buffer::EMPTY).await,
        }
    }
}
