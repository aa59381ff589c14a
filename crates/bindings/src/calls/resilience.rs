//! User-level failure mitigation.

use std::sync::Arc;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use ferry_core::engine::Runner;
use ferry_core::group::Group;
use ferry_core::{Comm, Request, Result, Status, ulfm};

use crate::{InOut, Out, handles};

pub fn comm_revoke(comm: &Comm) -> Result<()> {
    ulfm::revoke(comm)
}

pub fn comm_is_revoked(comm: &Comm) -> Result<bool> {
    Ok(ulfm::is_revoked(comm))
}

pub fn comm_get_failed(comm: &Comm) -> Result<Group> {
    Ok(ulfm::failed(comm))
}

pub fn comm_ack_failed(comm: &Comm, num_to_ack: usize) -> Result<usize> {
    Ok(ulfm::acknowledge(comm, num_to_ack).size())
}

pub fn comm_failure_ack(comm: &Comm) -> Result<()> {
    ulfm::acknowledge(comm, usize::MAX);
    Ok(())
}

pub fn comm_failure_get_acked(comm: &Comm) -> Result<Group> {
    Ok(ulfm::acknowledge(comm, 0))
}

pub fn comm_agree(comm: &Arc<Comm>, flag: InOut<i32>) -> Result<()> {
    let ours = flag.get()?;
    let (agreed, outcome) = comm.engine().block_on(comm.lane(), ulfm::agreement(comm)?.on_flag(ours));
    flag.set(agreed).and(outcome)
}

pub fn comm_iagree(comm: &Arc<Comm>, flag: InOut<i32>) -> Result<Request> {
    let (ours, agreement) = (flag.get()?, ulfm::agreement(comm)?);
    // SAFETY: the flag is an `int`, which the user leaves alone until the request completes.
    let flag = unsafe { AtomicI32::from_ptr(flag.address().cast()) };
    Ok(comm.engine().spawn(comm.lane(), comm.owner(), Runner::ProgressThread, async move {
        let (agreed, outcome) = agreement.on_flag(ours).await;
        flag.store(agreed, Relaxed);
        outcome.map(|()| Status::EMPTY)
    }))
}

pub fn comm_shrink(comm: &Arc<Comm>) -> Result<Arc<Comm>> {
    comm.engine().block_on(comm.lane(), ulfm::agreement(comm)?.on_survivors()).map(Arc::new)
}

/// The new handle must be returned before the survivors are known, so until then its only member is this process.
pub fn comm_ishrink(comm: &Arc<Comm>, newcomm: Out<Arc<Comm>>) -> Result<Request> {
    let agreement = ulfm::agreement(comm)?;
    let placeholder = Arc::new(comm.child(u64::MAX >> 1, Group::range(comm.process().me().0, 1), None));
    newcomm.set(placeholder.clone())?;
    Ok(comm.engine().spawn(comm.lane(), comm.owner(), Runner::User, async move {
        let survivors = agreement.on_survivors().await?;
        survivors.set_owner(placeholder.owner());
        // SAFETY: the user may not use the communicator until this request has completed.
        unsafe { handles::replace(placeholder.owner(), Arc::new(survivors)) };
        Ok(Status::EMPTY)
    }))
}
