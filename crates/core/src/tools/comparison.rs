//! How `--check` compares a collective call between ranks: each tells every other what it is about to send it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::{Pod, Zeroable, cast_slice_mut};

use super::Signature;
use super::marks::take_declared;
use super::monitor::block_len;
use crate::coll::{Blocks, Collective, Digest, Sequence};
use crate::datatype::Buffer;
use crate::process::Runner;
use crate::{Comm, Process, Status};

/// What one rank says of its call to another.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Claim {
    signature: Signature,
    digest: u32,
    is_blocking: u32,
}

impl Comm {
    /// Ends the job if the ranks' types, or the order of their blocking and other calls, differ.
    #[inline(never)]
    pub fn check_collective(self: &Arc<Self>, collective: &Collective, sequence: Sequence) {
        if !self.process().params().check {
            return;
        }
        let (process, comparison) = (self.process(), self.clone().compare_calls(collective, sequence));
        if matches!(sequence, Sequence::Blocking) {
            return process.block_on(self.lane(), comparison);
        }
        process.tools.comparisons.fetch_add(1, Relaxed);
        let owner = process.clone();
        let task = process.spawn(self.lane(), 0, Runner::Helper, async move {
            comparison.await;
            owner.tools.comparisons.fetch_sub(1, Relaxed);
            Ok(Status::EMPTY)
        });
        process.free_request(task).expect("the request is our own");
    }

    fn compare_calls(self: Arc<Self>, collective: &Collective, sequence: Sequence) -> impl Future<Output = ()> + use<> {
        let (declared, turn) = (take_declared(), self.next_turn_in(Sequence::Check));
        let digest = if self.is_inter() { collective.digest().without_root() } else { collective.digest() };
        let (is_blocking, ranks) = (matches!(sequence, Sequence::Blocking).into(), 0..self.partners().size());
        let neighbours = self.neighbours().ok().filter(|_| matches!(collective, Collective::Neighbours { .. }));
        let claim = |rank| {
            let block = neighbours.map_or(Some(rank), |it| only_place(&it.destinations, rank, &declared.sent));
            Claim { signature: pick(&declared.sent, block), digest: digest.0, is_blocking }
        };
        let expectation = |rank| {
            let block = neighbours.map_or(Some(rank), |it| only_place(&it.sources, rank, &declared.expected));
            (pick(&declared.expected, block), block.map_or(0, |block| incoming_len(collective, block)))
        };
        let mut ours: Vec<_> = ranks.clone().map(claim).collect();
        let (mut theirs, expectations) = (ours.clone(), ranks.map(expectation).collect::<Vec<_>>());
        let call = declared.call;
        async move {
            let [input, output] = [&mut ours, &mut theirs].map(|claims| {
                let bytes: &mut [u8] = cast_slice_mut(claims);
                // SAFETY: the vectors outlive the exchange, and any bytes make a claim.
                Blocks::within(&unsafe { Buffer::of_mut(bytes) }, size_of::<Claim>())
            });
            // Whatever keeps the ranks from comparing, or else sets their calls apart, the call itself reports.
            let Ok(()) = self.perform(&Collective::Alltoall { input: Some(input), output }, turn).await else { return };
            for (rank, (claim, (expected, len))) in theirs.iter().zip(expectations).enumerate() {
                let complaint = if claim.is_blocking != is_blocking {
                    let (form, theirs) =
                        (["nonblocking", "blocking"][claim.is_blocking as usize % 2], Digest(claim.digest));
                    Some(format!("called the {form} form of {theirs} at this point"))
                } else {
                    let mismatch = claim.signature.mismatch(&expected, len).filter(|_| claim.digest == digest.0);
                    mismatch.map(|mismatch| format!("sends data that {mismatch}"))
                };
                if let Some(complaint) = complaint {
                    let call = if call.is_empty() { digest.to_string() } else { call.into() };
                    self.process().fail_check(&call, &format!("rank {rank} of {} {complaint}", self.describe()));
                }
            }
        }
    }
}

impl Process {
    pub(crate) fn await_checks(&self) {
        self.wait_until(0, || (self.tools.comparisons.load(Relaxed) == 0).then_some(()));
    }
}

/// The bytes of the block that a collective takes from a partner, if that one sends any.
fn incoming_len(collective: &Collective, block: usize) -> usize {
    match collective {
        Collective::Barrier => 0,
        Collective::Broadcast { buffer, .. } => buffer.len(),
        Collective::Scatter { output, .. } => output.as_ref().map_or(0, Buffer::len),
        Collective::Gather { output, .. }
        | Collective::Allgather { output, .. }
        | Collective::Alltoall { output, .. }
        | Collective::Neighbours { output, .. } => block_len(output, block),
        Collective::Reduce { reduction, .. }
        | Collective::Allreduce(reduction)
        | Collective::ReduceScatter { reduction, .. }
        | Collective::Scan { reduction, .. } => reduction.output.len(),
    }
}

fn pick(types: &[Arc<Signature>], block: Option<usize>) -> Signature {
    let signature = block.and_then(|block| types.get(if types.len() == 1 { 0 } else { block }));
    signature.map(|signature| **signature).unwrap_or_default()
}

/// The block of a neighbour. One that is listed twice goes unchecked if each block has a type of its own.
fn only_place(neighbours: &[i32], rank: usize, types: &[Arc<Signature>]) -> Option<usize> {
    let mut places = (0..neighbours.len()).filter(|&place| neighbours[place] == rank as i32);
    places.next().filter(|_| types.len() == 1 || places.next().is_none())
}
