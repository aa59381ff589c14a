//! How `--check` compares a collective call between ranks: each tells every other what it is about to send it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::{Pod, Zeroable};
use ferry_engine::Runner;

use super::{CallSignature, Collective, Exchange};
use crate::comm::Sequence;
use crate::datatype::{Buffer, TypeSignature};
use crate::tools::type_check::take_declared;
use crate::{Comm, Status};

/// What a rank tells one partner about its call: the signature of the call, and that of the data for that partner.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct CallRecord {
    types: TypeSignature,
    call: u32,
    is_blocking: u32,
}

/// Ends the job if the ranks' types, or the order of their blocking and other calls, differ.
#[inline(never)]
pub fn check_call(comm: &Arc<Comm>, collective: &Collective, sequence: Sequence) {
    // A call that this rank is about to refuse sends nothing, and the program may make it again.
    if !comm.process().is_strict() || super::check(comm, collective).is_err() {
        return;
    }
    let (process, comparison) = (comm.process(), compare_calls(comm.clone(), collective, sequence));
    if matches!(sequence, Sequence::Blocking) {
        return process.engine().block_on(comm.lane(), comparison);
    }
    process.tools().open_comparisons.fetch_add(1, Relaxed);
    let owner = process.clone();
    let task = process.engine().spawn(comm.lane(), 0, Runner::ProgressThread, async move {
        comparison.await;
        owner.tools().open_comparisons.fetch_sub(1, Relaxed);
        Ok(Status::EMPTY)
    });
    process.engine().free_request(task).expect("the request is our own");
}

fn compare_calls(comm: Arc<Comm>, collective: &Collective, sequence: Sequence) -> impl Future<Output = ()> + use<> {
    let (declared, number) = (take_declared(), comm.next_number(Sequence::Check));
    let signature = if comm.is_inter() { collective.signature().without_root() } else { collective.signature() };
    let (is_blocking, ranks) = (matches!(sequence, Sequence::Blocking).into(), 0..comm.partners().size());
    let neighbours = comm.neighbours().ok().filter(|_| matches!(collective, Collective::Neighbours { .. }));
    let record = |rank| {
        let block = neighbours.map_or(Some(rank), |it| only_index(&it.destinations, rank, &declared.sent));
        CallRecord { types: pick(&declared.sent, block), call: signature.0, is_blocking }
    };
    let expectation = |rank| {
        let block = neighbours.map_or(Some(rank), |it| only_index(&it.sources, rank, &declared.expected));
        (pick(&declared.expected, block), block.map_or(0, |block| incoming_len(collective, block)))
    };
    let ours: Vec<_> = ranks.clone().map(record).collect();
    let expectations: Vec<_> = ranks.map(expectation).collect();
    let call = declared.call;
    async move {
        // The collective itself reports a failed rank, or ranks in different calls, so neither is reported here.
        let Ok(theirs) = (Exchange { comm: &comm, number }).alltoall(&ours).await else { return };
        for (rank, (record, (expected, len))) in theirs.iter().zip(expectations).enumerate() {
            let complaint = if record.is_blocking != is_blocking {
                let form = if record.is_blocking == 1 { "blocking" } else { "nonblocking" };
                Some(format!("called the {form} form of {} at this point", CallSignature(record.call)))
            } else {
                let mismatch = record.types.mismatch(&expected, len).filter(|_| record.call == signature.0);
                mismatch.map(|mismatch| format!("sends data that {mismatch}"))
            };
            if let Some(complaint) = complaint {
                let call = if call.is_empty() { signature.to_string() } else { call.into() };
                comm.process().tools().fail_check(&call, &format!("rank {rank} of {} {complaint}", comm.describe()));
            }
        }
    }
}

/// The bytes of the block that a collective takes from a partner, if that one sends any.
fn incoming_len(collective: &Collective, block: usize) -> usize {
    match collective {
        Collective::Broadcast { buffer, .. } => buffer.len(),
        Collective::Scatter { output, .. } => output.as_ref().map_or(0, Buffer::len),
        Collective::Gather { output, .. }
        | Collective::Allgather { output, .. }
        | Collective::Alltoall { output, .. }
        | Collective::Neighbours { output, .. } => output.len_of(block),
        _ => collective.reduction().map_or(0, |reduction| reduction.output.len()),
    }
}

fn pick(types: &[Arc<TypeSignature>], block: Option<usize>) -> TypeSignature {
    let signature = block.and_then(|block| types.get(if types.len() == 1 { 0 } else { block }));
    signature.map(|signature| **signature).unwrap_or_default()
}

/// The index of `rank` among the neighbours. `None` also if it is listed twice and each block has a type of its own, in
/// which case its data goes unchecked.
fn only_index(neighbours: &[i32], rank: usize, types: &[Arc<TypeSignature>]) -> Option<usize> {
    let mut places = (0..neighbours.len()).filter(|&place| neighbours[place] == rank as i32);
    places.next().filter(|_| types.len() == 1 || places.next().is_none())
}
