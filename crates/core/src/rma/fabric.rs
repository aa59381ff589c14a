//! Puts and gets that the network carries out by itself, without the target's server.

use std::ptr::NonNull;
use std::sync::Arc;

use ferry_transport::{Direction, Exposure, Grant};

use super::operation::{Action, Operation};
use super::{Flavor, Share};
use crate::comm::Traffic;
use crate::engine::Key;
use crate::{Comm, Request, Result};

/// A window's memory stays exposed from its creation until this is dropped.
pub struct Fabric {
    comm: Arc<Comm>,
    exposure: Option<Exposure>,
    /// For each rank, unless it could not expose its share.
    grants: Vec<Option<Grant>>,
}

impl Fabric {
    /// Collective. `None` unless the window spans a network with remote access, which all ranks of a job agree on.
    ///
    /// Only its owner knows what a dynamic window holds, so there every access goes by the server. A shared one
    /// has no use for a network.
    pub fn join(comm: &Arc<Comm>, flavor: Flavor, own: Share) -> Result<Option<Self>> {
        let process = comm.process();
        let is_in_job = comm.group().iter().all(|peer| peer.0 < process.job().size());
        let is_wanted = is_in_job
            && matches!(flavor, Flavor::Create | Flavor::Allocate)
            && !comm.uses_shm()
            && !process.params().rma_messages;
        let mut engine = process.engine(0);
        let Some(network) = engine.links.fabric().filter(|_| is_wanted) else { return Ok(None) };
        let start = NonNull::new(own.address(0)).filter(|_| own.size > 0);
        // SAFETY: the share is valid until the window is closed, which no rank's accesses outlast.
        let exposed =
            start.and_then(|start| unsafe { network.expose(NonNull::slice_from_raw_parts(start, own.size), true) });
        drop(engine);

        let (exposure, grant) = exposed.unzip();
        let mut fabric = Self { comm: comm.clone(), exposure, grants: Vec::new() };
        let [first, second] = grant.map_or([0; 2], bytemuck::cast::<_, [u64; 2]>);
        let all = comm.allgather_values(&[[first, second, grant.is_some().into()]])?;
        fabric.grants =
            all.iter().map(|&[first, second, has]| (has == 1).then(|| bytemuck::cast([first, second]))).collect();
        Ok(Some(fabric))
    }

    /// Starts an operation on the `len` bytes at `start` in a rank's share, if it is one that the network can do.
    /// The request completes once the target has it too.
    pub fn start(&self, operation: Operation, rank: usize, start: isize, len: usize) -> Option<Request> {
        let (direction, buffer) = match operation.action {
            Action::Put => (Direction::Write, operation.operand),
            Action::Get => (Direction::Read, operation.result),
            _ => return None,
        };
        let (process, remote) = (self.comm.process(), self.grants[rank]?.skip(start as usize));
        let buffer = buffer.contiguous().map(|_| buffer.part(0..len))?;
        let key =
            Key { context: self.comm.context().of(Traffic::Internal), peer: self.comm.group().peer(rank), tag: 0 };
        let request = process.engine(0).copy_remotely(key, direction, remote, &buffer)?;
        process.attend();
        Some(request)
    }
}

impl Drop for Fabric {
    fn drop(&mut self) {
        if let Some((network, exposure)) = self.comm.process().engine(0).links.fabric().zip(self.exposure) {
            network.withdraw(exposure);
        }
    }
}
