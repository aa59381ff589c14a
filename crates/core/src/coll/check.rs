//! How `--check` compares a collective call between ranks: each tells every other what it is about to send it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::{Pod, Zeroable};
use ferry_boot::inspection::Hold;
use ferry_engine::Runner;
use ferry_params::CheckKind;

use super::participants::Participants;
use super::{CallKind, CallSignature, Collective, Exchange, buffers};
use crate::comm::Sequence;
use crate::datatype::{Buffer, TypeSignature};
use crate::tools::Site;
use crate::tools::check::Mistake;
use crate::tools::check::memory::Usage;
use crate::tools::check::types::{Declaration, take_declared};
use crate::{Class, Comm, PROC_NULL, Result, Status, ensure_strict, error};

/// What a rank tells one partner about its call: the signature of the call, and that of the data for that partner.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct CallRecord {
    types: TypeSignature,
    call: u32,
    is_blocking: u16,
    /// Whether it takes the call for one that moves nothing, and so does nothing.
    is_empty: u8,
    /// A rank whose root is `MPI_PROC_NULL` makes a broadcast of `MPI_Reduce`, since its operation may be anything.
    may_be_reduce: u8,
}

impl CallRecord {
    fn is_same_call(&self, other: &Self) -> bool {
        let stands_for = |one: &Self, other: &Self| {
            one.may_be_reduce == 1 && CallSignature(other.call).call_bit() == 1 << CallKind::Reduce as u32
        };
        self.is_blocking == other.is_blocking
            && (self.call == other.call || stands_for(self, other) || stands_for(other, self))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum CallForm {
    Blocking,
    Nonblocking,
    Persistent,
}

/// Examines the call's buffers, and under `--check` compares it with the other ranks' calls.
#[inline(never)]
pub fn check_call(comm: &Arc<Comm>, collective: &Collective, form: CallForm) -> Result<()> {
    let (process, engine) = (comm.process(), comm.engine());
    if !process.tools().wants_operations() {
        return Ok(());
    }
    // A call that this rank refuses sends nothing, and the program may make it again.
    super::check(comm, collective)?;
    ensure_strict!(process, !collective.is_aliased(comm), Buffer, "sendbuf and recvbuf are the same; use MPI_IN_PLACE");
    let declared = take_declared();
    match form {
        CallForm::Persistent => buffers::examine(comm, collective, Usage::Keeps, Usage::Keeps)?,
        _ => buffers::examine(comm, collective, Usage::of_sent(declared.sent.iter().map(|it| &**it)), Usage::Receives)?,
    }
    if !process.is_checking() || comm.has_diverged().load(Relaxed) {
        return Ok(());
    }
    let (site, owner, is_blocking) = (process.tools().site(), process.clone(), form == CallForm::Blocking);
    let comparison = compare_calls(comm.clone(), collective, declared, site.clone(), is_blocking);
    process.tools().checker.open_comparisons.fetch_add(1, Relaxed);
    let work = async move {
        comparison.await;
        owner.tools().checker.open_comparisons.fetch_sub(1, Relaxed);
        Status::EMPTY
    };
    let checker = &process.tools().checker;
    if is_blocking && (process.may_hold(&site) || checker.raises(CheckKind::Collectives)) {
        let hold = if may_return_early(comm, collective) { Hold::EarlyReturn } else { Hold::Comparison };
        engine.wait(process.hold(comm.lane(), 0, hold, site, work));
        // After any other mistake the rest of the ranks go on with the call, and need this one to.
        return checker.take_deferred_if(|error| error.class() == Class::NotSame);
    }
    engine.free_request(engine.spawn(comm.lane(), 0, Runner::ProgressThread, async { Ok(work.await) }))
}

/// Whether this rank needs nothing from some of the others.
fn may_return_early(comm: &Comm, collective: &Collective) -> bool {
    let is_root = collective.root().is_some_and(|root| super::is_root(comm, root).is_ok_and(|is_root| is_root));
    match collective {
        Collective::Broadcast { .. } | Collective::Scatter { .. } => is_root,
        Collective::Gather { .. } | Collective::Reduce { .. } => !is_root,
        Collective::Scan { .. } => comm.rank() + 1 < comm.size(),
        _ => false,
    }
}

fn compare_calls(
    comm: Arc<Comm>,
    collective: &Collective,
    declared: Declaration,
    site: Arc<Site>,
    is_blocking: bool,
) -> impl Future<Output = ()> + use<> {
    let number = comm.next_number(Sequence::Check);
    let signature = if comm.is_inter() { collective.signature().without_root() } else { collective.signature() };
    let (is_blocking, ranks) = (is_blocking.into(), 0..comm.partners().size());
    let is_empty = (collective.participants(&comm) == Participants::None).into();
    let may_be_reduce = matches!(collective, Collective::Broadcast { root: PROC_NULL, .. }).into();
    let own = CallRecord { types: TypeSignature::default(), call: signature.0, is_blocking, is_empty, may_be_reduce };
    let neighbours = comm.neighbours().ok().filter(|_| matches!(collective, Collective::Neighbours { .. }));
    let record = |rank| {
        let block = neighbours.map_or(Some(rank), |it| only_index(&it.destinations, rank, &declared.sent));
        CallRecord { types: pick(&declared.sent, block), ..own }
    };
    let expectation = |rank| {
        let block = neighbours.map_or(Some(rank), |it| only_index(&it.sources, rank, &declared.expected));
        (pick(&declared.expected, block), block.map_or(0, |block| incoming_len(collective, block)))
    };
    let ours: Vec<_> = ranks.clone().map(record).collect();
    let expectations: Vec<_> = ranks.map(expectation).collect();
    let call = comm.process().tools().current_call();
    async move {
        // The collective itself reports a failed rank.
        let Ok(theirs) = (Exchange { comm: &comm, number }).alltoall(&ours).await else { return };
        let complaint = |(rank, (record, (expected, len))): (usize, (&CallRecord, (TypeSignature, usize)))| {
            let (other, their_call) = (format!("rank {rank} of {}", comm.describe()), CallSignature(record.call));
            if !record.is_same_call(&own) {
                let form = if record.is_blocking == 1 { "blocking" } else { "nonblocking" };
                let error = error!(NotSame, "{other} called the {form} form of {their_call} at this point");
                return Some((CheckKind::Collectives, error));
            }
            if record.is_empty > is_empty {
                return Some((
                    CheckKind::Collectives,
                    error!(NotSame, "{other} has no data in this call, and this rank has"),
                ));
            }
            let mismatch = record.types.mismatch(&expected, len)?;
            Some((CheckKind::Types, error!(Type, "{other} sends data that {mismatch}")))
        };
        let have_diverged = theirs.iter().any(|record| !record.is_same_call(&own));
        let complaints = theirs.iter().zip(expectations).enumerate().filter_map(complaint);
        if let Some((kind, error)) = complaints.min_by_key(|(kind, _)| *kind == CheckKind::Types)
            && !comm.has_diverged().fetch_or(have_diverged, Relaxed)
        {
            comm.process().tools().judge_later(Mistake { kind, call, site: &site, error });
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
