//! Native atomics: the target's adapter carries out each operation on an element of eight bytes.
//!
//! An adapter's atomic operations do not exclude a processor's. So in a window that asks for them, all ranks update all such
//! elements this way, their own too, and one element at a time. That suits counters, locks and queues, and not arrays.

use std::cell::Cell;

use ferry_transport::TransferKind;

use super::operation::{OpType, Operation};
use super::remote_access::RdmaWindow;
use super::{TargetBuffer, Window};
use crate::datatype::{Buffer, Family};
use crate::op::Builtin;
use crate::{Request, Result};

const WORD: usize = size_of::<u64>();

impl Window {
    /// Does an operation on the first `len` bytes of the target buffer. After `None` it must go another way.
    pub(super) fn apply_natively(
        &self,
        operation: Operation,
        at: TargetBuffer,
        len: usize,
        request_owner: Option<u32>,
    ) -> Option<Result<Request>> {
        let rdma = self.rdma.as_ref().filter(|rdma| rdma.has_atomics() && operation.op_type.is_atomic())?;
        at.datatype.basic().filter(|basic| basic.size() == WORD && basic.family() != Family::Pair)?;
        let (rank, span) = (at.rank as usize, at.datatype.span(at.count).ok()?);
        let Some(origin) = self.targets[rank].segment.bounds().locate(at.displacement, span) else {
            return Some(Err(self.outside(at)));
        };
        let mut places = Vec::with_capacity(len / WORD);
        let note_run = |start: isize, len: usize| places.extend((origin + start..).step_by(WORD).take(len / WORD));
        at.datatype.layout().ok()?.runs(0, len, note_run);
        if places.len() * WORD != len || places.iter().any(|place| place % WORD as isize != 0) {
            return None;
        }
        let Operation { op_type, operand, result } = operation;
        let is_integer = at.datatype.basic()?.family() == Family::Integer;
        let operands = match operand.to_vec() {
            Ok(operands) => operands,
            Err(error) => return Some(Err(error)),
        };
        let word =
            |index: usize| operands.get(index * WORD..(index + 1) * WORD).map(bytemuck::pod_read_unaligned::<u64>);
        let in_one_step = |index| match (op_type, word(index)) {
            (OpType::CompareAndSwap, new) => Some(TransferKind::CompareSwap { expected: word(1)?, new: new? }),
            (_, None) => Some(TransferKind::FetchAdd(0)),
            (OpType::Accumulate(kernel, _), Some(addend)) if is_integer && kernel.code() == Builtin::Sum as u8 => {
                Some(TransferKind::FetchAdd(addend))
            }
            _ => None,
        };
        if let (&[place], Some(kind), Some(_)) = (&places[..], in_one_step(0), result.contiguous()) {
            let transfer = rdma.start(kind, rank, place, &result.part(0..result.len().min(WORD)))?;
            return Some(self.queue.track_rdma(rank, transfer, request_owner));
        }
        for (index, &place) in places.iter().enumerate() {
            let former = match in_one_step(index) {
                Some(kind) => self.fetch_natively(rdma, kind, rank, place),
                None => self.swap_until_done(rdma, op_type, &operands[index * WORD..][..WORD], rank, place),
            };
            // A checkpoint in mid-operation leaves the rest to the target, as it does all later operations.
            let former = former.map_or_else(|| self.update_by_message(operation, &operands, index, at, place), Ok);
            match former {
                Ok(former) if !result.is_empty() => result.unpack(index * WORD, &former.to_ne_bytes()),
                Ok(_) => {}
                Err(error) => return Some(Err(error)),
            }
        }
        Some(Ok(Request::DONE))
    }

    /// Applies any operation by compare-and-swap, and returns the element's former value.
    fn swap_until_done(&self, rdma: &RdmaWindow, op: OpType, operand: &[u8], rank: usize, place: isize) -> Option<u64> {
        let mut expected = 0;
        loop {
            let mut new = [expected];
            // SAFETY: the buffer is not kept.
            op.apply_packed(&unsafe { Buffer::of_mut(&mut new) }, operand, &mut []).ok()?;
            match self.fetch_natively(rdma, TransferKind::CompareSwap { expected, new: new[0] }, rank, place)? {
                found if found == expected => return Some(found),
                found => expected = found,
            }
        }
    }

    fn fetch_natively(&self, rdma: &RdmaWindow, kind: TransferKind, rank: usize, place: isize) -> Option<u64> {
        let former = Cell::new(0_u64);
        // SAFETY: the transfer is over before the word is read.
        let transfer = rdma.start(kind, rank, place, &unsafe { Buffer::from_raw(former.as_ptr().cast(), WORD) })?;
        self.comm.engine().wait(transfer);
        Some(former.get())
    }

    #[cold]
    fn update_by_message(
        &self,
        whole: Operation,
        operands: &[u8],
        index: usize,
        at: TargetBuffer,
        place: isize,
    ) -> Result<u64> {
        let (mut former, rank) = ([0_u64], at.rank as usize);
        let width = if matches!(whole.op_type, OpType::CompareAndSwap) { 2 * WORD } else { WORD };
        // SAFETY: the operation is over before this returns.
        let (operand, result) = unsafe {
            (
                &Buffer::of(operands.get(index * WORD..index * WORD + width).unwrap_or_default()),
                &Buffer::of_mut(&mut former),
            )
        };
        let operation = Operation { operand, result, ..whole };
        self.queue.send(
            rank,
            super::active_message::AmHeader::access(operation, place, WORD),
            None,
            operation,
            None,
        )?;
        self.queue.finish(Some(rank)).map(|()| former[0])
    }
}
