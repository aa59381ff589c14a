//! Checking an operation, and choosing its way to the target.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use ferry_engine::{Key, SHORTEST_SHARED_COPY};
use ferry_params::FastPath;

use super::active_message::AmHeader;
use super::operation::{OpType, Operation};
use super::{Flavor, Window, WindowSegment, WindowTarget};
use crate::datatype::{Buffer, Datatype, Layout};
use crate::tools::TrafficClass;
use crate::traffic::Traffic;
use crate::{Error, Request, Result, Status, error};

/// The target buffer of an operation, as the user names it.
#[derive(Clone, Copy)]
pub struct TargetBuffer<'a> {
    pub rank: i32,
    /// In the target's units; in a dynamic window, an address.
    pub displacement: isize,
    pub count: usize,
    pub datatype: &'a Datatype,
}

impl Window {
    /// Starts an operation, which the next flush or the end of the epoch completes.
    pub fn issue(&self, operation: Operation, at: TargetBuffer) -> Result<()> {
        self.dispatch(operation, at, false).map(drop)
    }

    /// The same, with a request that completes when the operation's own buffers are free.
    pub fn issue_with_request(&self, operation: Operation, at: TargetBuffer) -> Result<Request> {
        let request = self.dispatch(operation, at, true);
        // `MPI_Wait` on a request that is already complete neither fences nor polls, so do both here.
        self.sync_locally();
        match request? {
            // `--check` follows the origin buffer until the request is waited for, and so must tell it from others.
            Request::DONE if self.comm.process().is_checking() => {
                Ok(self.comm.engine().finished(self.comm.lane(), self.owner.load(Relaxed), Status::EMPTY))
            }
            request => Ok(request),
        }
    }

    /// The fast path of [`Self::issue`], for short, contiguous buffers of one length in the host's memory. Returns false,
    /// having done nothing, unless the target is mapped, in an epoch and large enough: `issue` then reports any error.
    #[inline(always)]
    pub fn issue_directly(&self, operation: Operation, rank: usize, displacement: isize) -> bool {
        let len = operation.operand.len().max(operation.result.len());
        let is_usable = |target: &&WindowTarget| {
            FastPath::PlainRma.is_on() && self.is_open(target) && (target.is_direct || !operation.op_type.is_atomic())
        };
        let Some(target) = self.targets.get(rank).filter(|it| len < SHORTEST_SHARED_COPY && is_usable(it)) else {
            return false;
        };
        let Some(memory) = target.segment.bytes(displacement, len) else { return false };
        self.count(operation, target);
        self.apply(operation, rank, &memory).expect("only a GPU's memory can fail");
        true
    }

    fn dispatch(&self, operation: Operation, at: TargetBuffer, with_request: bool) -> Result<Request> {
        let Some(target) = self.target(at.rank)? else { return Ok(Request::DONE) };
        self.check_intact()?;
        self.acquire_deferred_lock(at.rank as usize)?;
        if self.is_open(target) {
            return self.route(operation, at, with_request);
        }
        let (rank, advice) = (at.rank as usize, "call MPI_Win_fence, MPI_Win_start or MPI_Win_lock first");
        self.tolerate(|| error!(RmaSync, "no epoch is open on rank {rank}: {advice}"))?;
        // Outside an epoch no later call is sure to complete the operation, so complete it now.
        self.route(operation, at, false)?;
        self.complete_operations(Some(rank)).map(|()| Request::DONE)
    }

    fn route(&self, operation: Operation, at: TargetBuffer, with_request: bool) -> Result<Request> {
        let (rank, target) = (at.rank as usize, &self.targets[at.rank as usize]);
        self.count(operation, target);
        let layout = at.datatype.layout()?;
        let len = operation.len(at.datatype.packed_size(at.count)?)?;
        if len == 0 {
            return Ok(Request::DONE);
        }
        let request_owner = with_request.then(|| self.owner.load(Relaxed));
        if let Some(request) = self.apply_natively(operation, at, len, request_owner) {
            return request;
        } else if target.segment.is_mapped() {
            let memory = target.segment.elements(at.displacement, at.count, layout);
            let memory = memory.or_else(|| self.in_other_segments(operation.op_type, at, layout));
            let memory = memory.ok_or_else(|| self.outside(at))??;
            if len < SHORTEST_SHARED_COPY || self.copy_with_target(operation, rank, &memory).is_none() {
                self.apply(operation, rank, &memory)?;
            }
            return Ok(Request::DONE);
        }

        let span = at.datatype.span(at.count)?;
        let offset = target.segment.bounds().locate(at.displacement, span.clone()).ok_or_else(|| self.outside(at))?;
        let start = layout.is_contiguous(at.count).then_some(offset + span.start);
        if start.is_some_and(|start| self.defer_to_fence(operation, rank, start)) {
            return Ok(Request::DONE);
        }
        if self.deferred_puts.touches(rank, offset + span.start..offset + span.end) {
            self.send_deferred_puts()?;
        }
        self.await_stores(rank)?;
        if let Some(start) = start.filter(|_| !self.queue.has_active_messages(rank)) {
            if let Some(outcome) = self.apply_by_cma(operation, rank, start, len) {
                return outcome.map(|()| Request::DONE);
            }
            if let Some(copy) = self.rdma.as_ref().and_then(|rdma| rdma.copy(operation, rank, start, len)) {
                return self.queue.track_rdma(rank, copy, request_owner);
            }
        }
        let (header, layout) = match start {
            Some(start) => (AmHeader::access(operation, start, len), None),
            None => (AmHeader::access(operation, offset, at.count), Some(&**layout)),
        };
        self.queue.send(rank, header, layout, operation, request_owner)
    }

    /// Programs take a shared window for one array, and put or get past the end of a segment. An atomic operation there
    /// would hold the wrong rank's lock, and so stays an error.
    #[cold]
    fn in_other_segments(&self, op_type: OpType, at: TargetBuffer, layout: &Arc<Layout>) -> Option<Result<Buffer>> {
        let all = self.all_segments.filter(|_| !op_type.is_atomic())?;
        let &WindowSegment { base, unit, .. } = self.targets[at.rank as usize].segment.bounds();
        let offset = at.displacement.checked_mul(unit as isize)?;
        let offset = offset.checked_add_unsigned(base - self.targets[0].segment.bounds().base)?;
        all.elements(offset, at.count, layout).map(|memory| self.tolerate(|| self.outside(at)).and(memory))
    }

    #[inline(always)]
    fn apply(&self, Operation { op_type, operand, result }: Operation, rank: usize, memory: &Buffer) -> Result<()> {
        let _guard = if op_type.is_atomic() { Some(self.memory.locks(rank).update.lock(&self.comm)) } else { None };
        op_type.apply(memory, operand, result)
    }

    /// Lets an idle target copy half of a put or get whose origin buffer it can map.
    fn copy_with_target(&self, operation: Operation, rank: usize, memory: &Buffer) -> Option<()> {
        let (target, is_put) = (&self.targets[rank], matches!(operation.op_type, OpType::Put));
        let origin = if is_put { operation.operand } else { operation.result };
        let is_shareable = !operation.op_type.is_atomic() && origin.len() == memory.len() && rank != self.comm.rank();
        let heap =
            self.comm.engine().host().shared_heap().filter(|_| is_shareable && !self.comm.process().is_resilient())?;
        let offset = memory.contiguous()?.addr().checked_sub(target.segment.bounds().base)?;
        let (local, remote) =
            (heap.address_of(origin.contiguous()?, origin.len())?, target.heap_address + offset as u64);
        let key = Key { context: self.comm.context().of(Traffic::Internal), peer: target.peer, tag: 0 };
        let (from, to, addresses) =
            if is_put { (origin, memory, [local, remote]) } else { (memory, origin, [remote, local]) };
        self.comm.engine().copy_with_peer(self.comm.lane(), key, from, to, addresses);
        Some(())
    }

    /// Says whether the next fence will carry out the operation.
    fn defer_to_fence(&self, Operation { op_type, operand, .. }: Operation, rank: usize, start: isize) -> bool {
        let has_slots = self.is_fenced() && self.flavor == Flavor::Create && self.memory.fence_controls().is_some();
        let is_in_host_memory = !self.is_on_gpu && operand.device().is_none();
        has_slots && is_in_host_memory && matches!(op_type, OpType::Put) && self.deferred_puts.add(rank, start, operand)
    }

    #[inline(always)]
    fn count(&self, Operation { op_type, operand, result }: Operation, target: &WindowTarget) {
        let process = self.comm.process();
        if process.tools().is_on() {
            std::hint::cold_path();
            let sent = if matches!(op_type, OpType::CompareAndSwap) { result.len() } else { operand.len() };
            process.count_message(TrafficClass::OneSidedSent, target.peer, sent);
            if matches!(op_type, OpType::Get) || !result.is_empty() {
                process.count_message(TrafficClass::OneSidedReceived, target.peer, result.len());
            }
        }
    }

    #[cold]
    pub(super) fn outside(&self, TargetBuffer { rank, displacement, count, datatype }: TargetBuffer) -> Error {
        let Range { start, end } = match datatype.span(count) {
            Ok(span) => span,
            Err(overflow) => return overflow,
        };
        let &WindowSegment { size, unit, .. } = self.targets[rank as usize].segment.bounds();
        let offset = displacement as i128 * unit as i128;
        let (start, end) = (offset + start as i128, offset + end as i128);
        if displacement < 0 {
            return error!(Disp, "the displacement is {displacement}, which is negative");
        }
        error!(RmaRange, "the access reaches bytes {start} to {end} of rank {rank}'s window, which has {size}")
    }
}
