//! What a collective counts as, by the rules of Open MPI's monitoring component.

use std::sync::Arc;

use super::{Blocks, CallForm, Collective, check_call};
use crate::datatype::Buffer;
use crate::tools::{CollPattern, ToolEvent, TrafficClass};
use crate::{Comm, ROOT, Result};

/// Counts and checks a blocking or nonblocking collective of the user's, if any tool is on.
#[inline]
pub fn observe(comm: &Arc<Comm>, collective: &Collective, form: CallForm) -> Result<()> {
    let tools = comm.process().tools();
    if tools.is_on() {
        std::hint::cold_path();
        let bytes = record_collective(comm, collective);
        if tools.wants_operations() {
            check_call(comm, collective, form)?;
            tools.frontend.raise(comm.context(), ToolEvent::Collective { bytes });
        }
    }
    Ok(())
}

/// Returns the bytes counted. A rooted collective counts only at its root.
#[inline(never)]
fn record_collective(comm: &Comm, collective: &Collective) -> usize {
    use CollPattern::*;
    let is_root = |root: i32| root == if comm.is_inter() { ROOT } else { comm.rank() as i32 };
    match collective {
        Collective::Barrier => count_evenly(comm, AllToAll, 0),
        Collective::Broadcast { buffer, root } if is_root(*root) => count_evenly(comm, OneToAll, buffer.len()),
        Collective::Scatter { input, root, .. } if is_root(*root) => count_blocks(comm, OneToAll, input),
        Collective::Gather { output, root, .. } if is_root(*root) => count_blocks(comm, AllToOne, output),
        Collective::Reduce { reduction, root } if is_root(*root) => {
            count_evenly(comm, AllToOne, reduction.output.len())
        }
        Collective::Allgather { input, output } => {
            count_evenly(comm, AllToAll, input.as_ref().map_or_else(|| output.len_of(comm.rank()), Buffer::len))
        }
        Collective::Alltoall { input, output } => count_blocks(comm, AllToAll, input.as_ref().unwrap_or(output)),
        Collective::Allreduce(reduction) => count_evenly(comm, AllToAll, reduction.output.len()),
        Collective::ReduceScatter { lens, .. } => {
            count_each(comm, AllToAll, others(comm).map(|rank| (rank, lens.get(rank).copied().unwrap_or(0))))
        }
        Collective::Scan { reduction, .. } => {
            let len = reduction.operand().len();
            count_each(comm, AllToAll, (comm.rank() + 1..comm.size()).map(|rank| (rank, len)))
        }
        Collective::Neighbours { input, .. } => {
            let destinations = comm.neighbours().into_iter().flat_map(|it| it.destinations.iter().enumerate());
            let real = destinations.filter(|(_, to)| **to >= 0);
            count_each(comm, AllToAll, real.map(|(index, &to)| (to as usize, input.len_of(index))))
        }
        _ => 0,
    }
}

fn count_evenly(comm: &Comm, pattern: CollPattern, len: usize) -> usize {
    comm.process().tools().monitor.count_uniform(comm.record(), pattern, len, comm.engine().is_threaded());
    len * (comm.partners().size() - usize::from(!comm.is_inter()))
}

fn count_blocks(comm: &Comm, pattern: CollPattern, blocks: &Blocks) -> usize {
    match blocks {
        Blocks::Listed(_) => count_each(comm, pattern, others(comm).map(|rank| (rank, blocks.len_of(rank)))),
        _ => count_evenly(comm, pattern, blocks.len_of(0)),
    }
}

#[inline(never)]
fn count_each(comm: &Comm, pattern: CollPattern, slices: impl Iterator<Item = (usize, usize)>) -> usize {
    let mut total = 0;
    for (rank, bytes) in slices {
        comm.process().count_message(TrafficClass::Collective, comm.partners().peer(rank), bytes);
        total += bytes;
    }
    comm.record().count_uneven(pattern, total);
    total
}

fn others(comm: &Comm) -> impl Iterator<Item = usize> {
    (0..comm.partners().size()).filter(|&rank| comm.is_inter() || rank != comm.rank())
}
