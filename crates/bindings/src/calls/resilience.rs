//! User-level failure mitigation.

use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

use ferry_core::group::Group;
use ferry_core::process::Runner;
use ferry_core::{Comm, Request, Result, Status};

use crate::{InOut, Out, handles};

pub fn comm_revoke(comm: &Comm) -> Result<()> {
    comm.revoke()
}

pub fn comm_is_revoked(comm: &Comm) -> Result<bool> {
    Ok(comm.is_revoked())
}

pub fn comm_get_failed(comm: &Comm) -> Result<Group> {
    Ok(comm.failed())
}

pub fn comm_ack_failed(comm: &Comm, num_to_ack: usize) -> Result<usize> {
    Ok(comm.acknowledge(num_to_ack).size())
}

pub fn comm_failure_ack(comm: &Comm) -> Result<()> {
    comm.acknowledge(usize::MAX);
    Ok(())
}

pub fn comm_failure_get_acked(comm: &Comm) -> Result<Group> {
    Ok(comm.acknowledge(0))
}

pub fn comm_agree(comm: &Arc<Comm>, flag: InOut<i32>) -> Result<()> {
    let ours = flag.get()?;
    let (agreed, outcome) = comm.process().block_on(comm.lane(), comm.agreement()?.on_flag(ours));
    flag.set(agreed).and(outcome)
}

pub fn comm_iagree(comm: &Arc<Comm>, flag: InOut<i32>) -> Result<Request> {
    let (ours, agreement) = (flag.get()?, comm.agreement()?);
    // SAFETY: the flag is an `int`, which the user leaves alone until the request completes.
    let flag = unsafe { AtomicI32::from_ptr(flag.address().cast()) };
    Ok(comm.process().spawn(comm.lane(), comm.owner(), Runner::Helper, async move {
        let (agreed, outcome) = agreement.on_flag(ours).await;
        flag.store(agreed, Relaxed);
        outcome.map(|()| Status::EMPTY)
    }))
}

pub fn comm_shrink(comm: &Arc<Comm>) -> Result<Arc<Comm>> {
    comm.process().block_on(comm.lane(), comm.agreement()?.on_survivors()).map(Arc::new)
}

/// The handle is due before the members are known, so until then it stands for this process alone.
pub fn comm_ishrink(comm: &Arc<Comm>, newcomm: Out<Arc<Comm>>) -> Result<Request> {
    let agreement = comm.agreement()?;
    let stand_in = Arc::new(comm.child(u64::MAX >> 1, comm.process().alone().group().clone(), None));
    newcomm.set(stand_in.clone())?;
    Ok(comm.process().spawn(comm.lane(), comm.owner(), Runner::User, async move {
        let survivors = agreement.on_survivors().await?;
        survivors.set_owner(stand_in.owner());
        // SAFETY: the user may not use the communicator until this request has completed.
        unsafe { handles::replace(stand_in.owner(), Arc::new(survivors)) };
        Ok(Status::EMPTY)
    }))
}
