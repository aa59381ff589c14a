//! Barrier: direct among few ranks, along the tree of a host's domains, in levels, or by dissemination.

use super::signature::CallKind;
use super::tree::doublings;
use super::{Algorithm, Blocks, Schedule, Subgroup, host};
use crate::datatype::Buffer;

pub async fn barrier(sched: &mut Schedule<'_>) {
    match sched.algorithm(CallKind::Barrier, 0) {
        Algorithm::Direct => {
            sched.post_to_all(|_| Buffer::EMPTY);
            sched.receive_from_all(&Blocks::EMPTY).await;
        }
        Algorithm::Tree | Algorithm::Pipeline => Box::pin(barrier_dissemination(sched)).await,
        Algorithm::Levels => Box::pin(barrier_in_levels(sched)).await,
        _ => Box::pin(host::barrier(sched)).await,
    }
}

async fn barrier_dissemination(sched: &mut Schedule<'_>) {
    for distance in doublings(sched.size()) {
        sched.post_send(sched.after(distance), &Buffer::EMPTY);
        sched.receive(sched.before(distance), Buffer::EMPTY).await;
    }
}

/// A host's ranks meet twice: so that their leader knows that all are there, and then to wait for that leader.
async fn barrier_in_levels(sched: &mut Schedule<'_>) {
    let (everyone, hosts) = (sched.ranks, sched.hosts());
    for level in
        [Some(Subgroup::host(hosts)), Subgroup::leaders(hosts, 1), Some(Subgroup::host(hosts))].into_iter().flatten()
    {
        sched.ranks = level;
        barrier(sched).await;
    }
    sched.ranks = everyone;
}
