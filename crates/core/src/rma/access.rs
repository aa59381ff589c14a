//! Checking an operation, and choosing its way to the target.

use std::ops::Range;
use std::ptr::with_exposed_provenance_mut;
use std::sync::atomic::Ordering::Relaxed;

use super::courier::Errand;
use super::epoch::Hold;
use super::operation::{Action, Operation, WIDEST};
use super::order::Order;
use super::{Flavor, Share, Target, Window};
use crate::datatype::{Buffer, Datatype, Family, Named};
use crate::tools::Route;
use crate::{Error, Request, Result, ensure, ensure_strict, error};

/// The most that is read, changed and written back through the kernel. The target does larger updates faster itself.
const LARGEST_KERNEL_UPDATE: usize = 16 << 10;

/// The part of a target's memory that an operation names.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub rank: i32,
    /// In the target's units; in a dynamic window, an address.
    pub displacement: isize,
    pub count: usize,
    pub datatype: &'a Datatype,
}

impl Window {
    /// Starts an operation, which the next flush or the end of the epoch completes.
    pub fn issue(&self, operation: Operation, place: Place) -> Result<()> {
        self.dispatch(operation, place, false).map(drop)
    }

    /// The same, with a request that completes when the operation's own buffers are free.
    pub fn issue_with_request(&self, operation: Operation, place: Place) -> Result<Request> {
        let request = self.dispatch(operation, place, true);
        // The wait for a request that is already complete neither orders nor polls.
        self.sync_locally();
        request
    }

    /// The usual case of [`Self::issue`]: the target's bytes are in a row, in reach, and as many as the origin's.
    /// Says whether it was that case, and otherwise does nothing.
    #[inline(always)]
    pub fn issue_directly(&self, operation: Operation, rank: usize, displacement: isize) -> bool {
        let len = operation.operand.len().max(operation.result.len());
        let Some(target) = self.targets.get(rank).filter(|target| target.is_direct && self.is_open(target)) else {
            return false;
        };
        let Some(offset) = target.share.locate(displacement, 0..len as isize) else { return false };
        self.count(operation, target);
        // SAFETY: the bytes lie in the window.
        self.apply(operation, rank, &unsafe { Buffer::from_raw(target.share.address(offset), len) });
        true
    }

    /// Each of the buffers holds one element of the place's datatype.
    pub fn compare_and_swap(&self, new: &Buffer, expected: &Buffer, result: &Buffer, place: Place) -> Result<()> {
        self.check_comparable(place.datatype)?;
        let (mut values, len) = ([0; 2 * WIDEST], new.len().min(WIDEST));
        new.pack(0, &mut values[..len]);
        expected.pack(0, &mut values[len..2 * len]);
        // SAFETY: an operand this short is copied before `issue` returns.
        let values = unsafe { Buffer::from_raw(values.as_mut_ptr(), 2 * len) };
        self.issue(Operation::compare_and_swap(&values, result), place)
    }

    /// Any short value can be compared bit for bit. A longer one may hold padding.
    fn check_comparable(&self, datatype: &Datatype) -> Result<()> {
        let is_exact = |named: Named| matches!(named.family(), Family::Integer | Family::Logical | Family::Byte);
        let is_tolerated = datatype.size() <= size_of::<f64>() && !self.comm.process().is_strict();
        ensure!(
            datatype.as_named().is_some_and(is_exact) || is_tolerated,
            Type,
            "only an integer, a logical or a byte can be compared and swapped, not {datatype}"
        );
        Ok(())
    }

    fn dispatch(&self, operation: Operation, place: Place, with_request: bool) -> Result<Request> {
        let Some(target) = self.target(place.rank)? else { return Ok(Request::DONE) };
        self.check_intact()?;
        if self.is_open(target) {
            return self.route(operation, place, target, with_request);
        }
        ensure_strict!(
            self.comm.process(),
            self.is_open(target),
            RmaSync,
            "no epoch is open on rank {}: call MPI_Win_fence, MPI_Win_start or MPI_Win_lock first",
            place.rank
        );
        // No later call is sure to complete the operation.
        self.route(operation, place, target, false)?;
        self.complete_operations(Some(place.rank as usize)).map(|()| Request::DONE)
    }

    fn route(&self, operation: Operation, place: Place, target: &Target, with_request: bool) -> Result<Request> {
        self.count(operation, target);
        let (rank, layout) = (place.rank as usize, place.datatype.layout()?);
        let len = operation.len(place.datatype.packed_size(place.count)?)?;
        if len == 0 {
            return Ok(Request::DONE);
        }
        let span = place.datatype.span(place.count)?;
        let offset = target.share.locate(place.displacement, span.clone());
        let offset = offset.or_else(|| self.locate_in_other_shares(operation, target, place.displacement, &span));
        let offset = offset.ok_or_else(|| self.outside(place, span.clone()))?;
        if target.is_direct {
            // SAFETY: the span lies in the window.
            let memory = unsafe { Buffer::with_layout(target.share.address(offset), place.count, layout) }?;
            self.apply(operation, rank, &memory);
            return Ok(Request::DONE);
        }

        let start = layout.is_contiguous(place.count).then_some(offset + span.start);
        if start.is_some_and(|start| self.leave_to_fence(operation, rank, start)) {
            return Ok(Request::DONE);
        }
        if self.draft.touches(rank, offset + span.start..offset + span.end) {
            self.send_draft()?;
        }
        self.await_stores(rank)?;
        self.redeem_promise(rank)?;
        let request_owner = with_request.then(|| self.owner.load(Relaxed));
        if let Some(start) = start.filter(|_| !self.courier.has_orders_under_way(rank)) {
            if self.copy_through_kernel(operation, rank, target.share.address(start), len).is_some() {
                return Ok(Request::DONE);
            }
            if let Some(copy) = self.fabric.as_ref().and_then(|fabric| fabric.start(operation, rank, start, len)) {
                return self.courier.oversee(rank, copy, request_owner);
            }
        }
        let (order, layout) = match start {
            Some(start) => (Order::access(operation, start, len), None),
            None => (Order::access(operation, offset, place.count), Some(&**layout)),
        };
        self.courier.send(rank, Errand { order, layout, operation, len, request_owner })
    }

    /// Programs take a shared window for one array, and put or get past the end of a share. An update there would hold
    /// the wrong rank's lock, and so stays an error.
    #[cold]
    fn locate_in_other_shares(
        &self,
        operation: Operation,
        target: &Target,
        displacement: isize,
        span: &Range<isize>,
    ) -> Option<isize> {
        let is_one_array = self.flavor == Flavor::Shared && target.is_direct && !self.comm.process().is_strict();
        if !is_one_array || operation.action.is_atomic() {
            return None;
        }
        let (first, last) = (self.targets.first()?.share, self.targets.last()?.share);
        let whole = Share { base: first.base, size: last.base + last.size - first.base, unit: 1 };
        let offset = displacement.checked_mul(target.share.unit as isize)?;
        whole.locate(offset.checked_add_unsigned(target.share.base - first.base)?, span.clone())?;
        Some(offset)
    }

    #[inline(always)]
    fn apply(&self, Operation { action, operand, result }: Operation, rank: usize, memory: &Buffer) {
        let _turn = if action.is_atomic() { Some(self.memory.locks(rank).update.hold(&self.comm)) } else { None };
        action.apply(memory, operand, result);
    }

    /// Says whether the next fence will carry out the operation.
    fn leave_to_fence(&self, Operation { action, operand, .. }: Operation, rank: usize, start: isize) -> bool {
        let has_notes = self.is_fenced() && self.flavor == Flavor::Create && self.memory.boards().is_some();
        has_notes && matches!(action, Action::Put) && self.draft.add(rank, start, operand)
    }

    /// Does the whole of an operation without the target's help, or else nothing that matters.
    ///
    /// In an active epoch the target is about to wait in MPI anyway, and a message costs less than a system call.
    fn copy_through_kernel(&self, operation: Operation, rank: usize, address: *mut u8, len: usize) -> Option<()> {
        let (target, address) = (&self.targets[rank], address.addr() as u64);
        let is_private = matches!(self.flavor, Flavor::Create | Flavor::Allocate);
        let (process, is_active) = (self.comm.process(), self.is_fenced() || target.hold.get() == Hold::Started);
        // After a death the target frees its memory without waiting for us, so only its server may touch that.
        if !is_private || is_active || process.params().rma_messages || process.is_resilient() {
            return None;
        }
        let kernel = (*target.kernel.get_or_init(|| process.remote_memory(target.peer)))?;
        let Operation { action, operand, result } = operation;
        match action {
            // SAFETY: the buffer has `len` bytes, and the place lies in the window.
            Action::Put => unsafe { kernel.write(address, operand.contiguous()?, len) }.ok(),
            // SAFETY: as above.
            Action::Get => unsafe { kernel.read(address, result.contiguous()?, len) }.ok(),
            _ if len > LARGEST_KERNEL_UPDATE => None,
            _ => {
                let _turn = self.memory.shared_locks(rank)?.update.hold(&self.comm);
                let mut bytes = vec![0; len];
                let copy = bytes.as_mut_ptr();
                // SAFETY: `copy` has `len` bytes, and the place lies in the window.
                unsafe {
                    kernel.read(address, copy, len).ok()?;
                    action.apply(&Buffer::from_raw(copy, len), operand, result);
                    if operand.is_empty() { Some(()) } else { kernel.write(address, copy, len).ok() }
                }
            }
        }
    }

    #[inline(always)]
    fn count(&self, Operation { action, operand, result }: Operation, target: &Target) {
        let process = self.comm.process();
        if process.tools.is_on() {
            std::hint::cold_path();
            let sent = if matches!(action, Action::CompareAndSwap) { result.len() } else { operand.len() };
            process.count_message(Route::OneSidedSent, target.peer, sent);
            if matches!(action, Action::Get) || !result.is_empty() {
                process.count_message(Route::OneSidedReceived, target.peer, result.len());
            }
        }
    }

    #[cold]
    fn outside(&self, Place { rank, displacement, .. }: Place, Range { start, end }: Range<isize>) -> Error {
        let Share { size, unit, .. } = self.targets[rank as usize].share;
        let offset = displacement as i128 * unit as i128;
        let (start, end) = (offset + start as i128, offset + end as i128);
        match displacement {
            ..0 => error!(Disp, "the displacement is {displacement}, which is negative"),
            _ => {
                error!(RmaRange, "the access reaches bytes {start} to {end} of rank {rank}'s window, which has {size}")
            }
        }
    }
}

impl Share {
    /// The offset in bytes of a displacement, if data that spans so much around it lies within the share.
    #[inline(always)]
    pub(super) fn locate(&self, displacement: isize, span: Range<isize>) -> Option<isize> {
        let offset = displacement.checked_mul(self.unit as isize)?;
        (offset.checked_add(span.start)? >= 0 && offset.checked_add(span.end)? <= self.size as isize).then_some(offset)
    }

    #[inline(always)]
    pub(super) fn address(&self, offset: isize) -> *mut u8 {
        with_exposed_provenance_mut(self.base.wrapping_add_signed(offset))
    }
}
