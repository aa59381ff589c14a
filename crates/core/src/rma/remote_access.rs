//! Operations that need nothing from the target's processor: RDMA between hosts, and CMA within one.

use std::ptr::NonNull;
use std::sync::Arc;

use ferry_engine::Key;
use ferry_transport::{MemoryRegion, RemoteAccess, RemoteKey, TransferKind};

use super::epoch::AccessState;
use super::operation::{OpType, Operation};
use super::{Flavor, Window, WindowSegment};
use crate::datatype::Buffer;
use crate::traffic::Traffic;
use crate::{Comm, Request, Result, coll};

/// The most that is read, changed and written back by CMA. The target does larger updates faster itself.
const LARGEST_CMA_UPDATE: usize = 16 << 10;

/// A window's memory stays registered from its creation until this is dropped.
pub struct RdmaWindow {
    comm: Arc<Comm>,
    region: Option<MemoryRegion>,
    /// For each rank, unless it could not register its segment.
    rkeys: Vec<Option<RemoteKey>>,
    has_atomics: bool,
}

impl RdmaWindow {
    /// Collective. `None` unless the window spans a network with remote access, which all ranks of a job agree on.
    ///
    /// Only its owner knows what a dynamic window holds, so there every access is an active message. A shared window
    /// has no use for a network.
    pub fn join(comm: &Arc<Comm>, flavor: Flavor, own: WindowSegment, wants_atomics: bool) -> Result<Option<Self>> {
        let process = comm.process();
        let is_private = matches!(flavor, Flavor::Create | Flavor::Allocate);
        let uses_network = !comm.uses_shm() && process.peers.are_in_job(comm.group());
        let is_wanted = is_private && uses_network && !process.params().rma_messages;
        let start = NonNull::new(own.address(0)).filter(|_| own.size > 0);
        // SAFETY: the segment is valid until the window is closed, which no rank's accesses outlast.
        let register = |network: &mut dyn RemoteAccess| unsafe {
            let registered =
                start.and_then(|start| network.register(NonNull::slice_from_raw_parts(start, own.size), true));
            (registered.unzip(), network.has_atomics())
        };
        let Some(((region, rkey), has_atomics)) =
            is_wanted.then(|| process.engine().with_rdma(comm.lane(), register)).flatten()
        else {
            return Ok(None);
        };

        let mut rdma = Self { comm: comm.clone(), region, rkeys: Vec::new(), has_atomics: false };
        let mut own_key = rkey.map_or(Vec::new(), |rkey| rkey.0.to_vec());
        let is_able =
            wants_atomics && has_atomics && (own.size == 0 || (!own_key.is_empty() && own.base.is_multiple_of(8)));
        let facts = coll::allgather_values(comm, &[[own_key.len(), is_able.into()]])?;
        own_key.resize(facts.iter().map(|&[len, _]| len).fold(1, usize::max), 0);
        let keys = coll::allgather_values(comm, &own_key)?;
        let key_of = |(padded, &[len, _]): (&[u8], &[usize; 2])| (len > 0).then(|| RemoteKey(padded[..len].into()));
        rdma.rkeys = keys.chunks(own_key.len()).zip(&facts).map(key_of).collect();
        rdma.has_atomics = facts.iter().all(|&[_, is_able]| is_able == 1);
        Ok(Some(rdma))
    }

    /// Whether all ranks have asked for [native atomics](super::atomics), and can have them.
    pub fn has_atomics(&self) -> bool {
        self.has_atomics
    }

    /// Starts a put or a get on the `len` bytes at `start` in a rank's segment, if the network can do it.
    pub fn copy(&self, operation: Operation, rank: usize, start: isize, len: usize) -> Option<Request> {
        let (kind, buffer) = match operation.op_type {
            OpType::Put => (TransferKind::Write, operation.operand),
            OpType::Get => (TransferKind::Read, operation.result),
            _ => return None,
        };
        let is_far = !self.comm.engine().host().reaches(self.comm.group().peer(rank));
        self.start(kind, rank, start, &buffer.contiguous().filter(|_| is_far).map(|_| buffer.part(0..len))?)
    }

    /// The request completes once the transfer is done at the target too. `None` after a checkpoint, which voids the keys.
    pub fn start(&self, kind: TransferKind, rank: usize, start: isize, local: &Buffer) -> Option<Request> {
        let key =
            Key { context: self.comm.context().of(Traffic::Internal), peer: self.comm.group().peer(rank), tag: 0 };
        self.comm.engine().start_rdma(self.comm.lane(), key, kind, (self.rkeys[rank].as_ref()?, start as usize), local)
    }
}

impl Drop for RdmaWindow {
    fn drop(&mut self) {
        if let Some(region) = self.region {
            self.comm.engine().with_rdma(self.comm.lane(), |network| network.deregister(region));
        }
    }
}

impl Window {
    /// Does a whole operation on the `len` bytes at `start` in a rank's segment. After `None` it must go another way.
    pub(super) fn apply_by_cma(
        &self,
        operation: Operation,
        rank: usize,
        start: isize,
        len: usize,
    ) -> Option<Result<()>> {
        let (process, target) = (self.comm.process(), &self.targets[rank]);
        let is_private = matches!(self.flavor, Flavor::Create | Flavor::Allocate) && !self.is_on_gpu;
        // In an active epoch the target is about to wait in MPI anyway, and a message costs less than a system call.
        let is_active = self.is_fenced() || target.access.get() == AccessState::Started;
        // After a death the target frees its memory without waiting for us, so only its own handler may touch that.
        if !is_private || is_active || process.params().rma_messages || process.is_resilient() {
            return None;
        }
        let connect = || process.engine().host().remote_memory(target.peer).filter(|_| process.params().single_copy);
        let (kernel, address) =
            ((*target.kernel.get_or_init(connect))?, target.segment.bounds().address(start).addr() as u64);
        let local = |buffer: &Buffer| buffer.contiguous().filter(|_| len <= buffer.len());
        let Operation { op_type, operand, result } = operation;
        match op_type {
            // SAFETY: the local buffer has `len` bytes.
            OpType::Put => unsafe { kernel.write(address, local(operand)?, len) }.ok().map(Ok),
            // SAFETY: the local buffer has `len` bytes.
            OpType::Get => unsafe { kernel.read(address, local(result)?, len) }.ok().map(Ok),
            _ if len > LARGEST_CMA_UPDATE => None,
            _ => {
                let _guard = self.memory.shared_locks(rank)?.update.lock(&self.comm);
                let mut bytes = vec![0; len];
                let copy = bytes.as_mut_ptr();
                // SAFETY: `copy` has `len` bytes, and outlives its buffer.
                unsafe {
                    kernel.read(address, copy, len).ok()?;
                    match op_type.apply(&Buffer::from_raw(copy, len), operand, result) {
                        Ok(()) if !operand.is_empty() => kernel.write(address, copy, len).ok().map(Ok),
                        outcome => Some(outcome),
                    }
                }
            }
        }
    }
}
