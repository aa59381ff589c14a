//! User-level failure mitigation (ULFM): what a program needs to go on when ranks die.
//!
//! The launcher is the failure detector. It reports deaths and revocations, and the engine fails the requests that they
//! affect. A job without fault tolerance pays for none of this until one of its communicators is revoked.

mod agreement;

use std::sync::Arc;

pub use self::agreement::{Agreement, agreement};
use crate::group::Group;
use crate::{Class, Comm, Result, coll, error};

/// Ends every member's operations on a communicator, present and future, apart from agreeing and shrinking.
pub fn revoke(comm: &Comm) -> Result<()> {
    if !is_revoked(comm) && comm.members().any(|peer| peer != comm.process().me()) {
        spread_revocation(comm)?;
    }
    comm.note_revoked();
    Ok(())
}

pub fn is_revoked(comm: &Comm) -> bool {
    // Without fault tolerance a revocation comes as a message, which a loop of these calls must make progress on.
    comm.engine().progress(comm.lane());
    comm.revocation().is_some()
}

/// The partners known to have failed. A later answer starts with the earlier one.
pub fn failed(comm: &Comm) -> Group {
    let failed = comm.engine().failed_peers(comm.lane());
    Group::from_peers(failed.into_iter().filter(|&peer| comm.partners().contains(peer)))
}

/// Acknowledges up to `count` of the first [`failed`] partners, and returns all that are acknowledged.
pub fn acknowledge(comm: &Comm, count: usize) -> Group {
    let dead = failed(comm);
    let count = comm.engine().acknowledge(comm.lane(), comm.context(), || comm.partner_set(), count.min(dead.size()));
    Group::from_peers(dead.iter().take(count))
}

/// Collective. The communicator of a window or a file, which any member's death revokes for all. Otherwise a rank could
/// wait for ever, on a lock or in a round of messages, for a living rank that has left the call with an error.
pub(crate) fn private_comm(parent: &Comm) -> Result<Arc<Comm>> {
    let child = Arc::new(parent.child(parent.next_creation(), parent.group().clone(), None));
    if parent.process().is_resilient() {
        let lifetime = Arc::downgrade(&child);
        child.engine().revoke_on_failure(child.lane(), child.context(), child.partner_set(), lifetime);
    }
    // The barrier is on the parent: a member that has seen that revoked may never come, and a barrier on the child
    // would not be interrupted.
    match coll::barrier(parent) {
        Err(error) if error.class() == Class::Revoked => revoke(&child).and(Err(error)),
        met => met.map(|()| child),
    }
}

/// Tells the other members of a revocation. Under fault tolerance the launcher does, since this rank may die halfway.
fn spread_revocation(comm: &Comm) -> Result<()> {
    let process = comm.process();
    if process.is_resilient() && process.job().has_our_launcher() {
        let names = comm.members().map(|peer| process.peers.name_of(peer));
        let spread = process.job().revoke(comm.context().0, names.map(|name| (name.job, name.rank)).collect());
        return spread.map_err(|cause| error!(Other, "cannot revoke {}: {cause}", comm.describe()));
    }
    comm.engine().send_revocation(comm.lane(), comm.members().filter(|&peer| peer != process.me()), comm.context());
    Ok(())
}
