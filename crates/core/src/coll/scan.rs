//! Prefix reductions. By messages, recursive doubling for short vectors and a pipelined chain for long ones.
//!
//! Every algorithm keeps the operands in the order of the ranks, but each groups them in its own way.

use super::reduce::{Recipients, SEGMENT, Vectors, reduce_vectors, reduction_order};
use super::signature::CallKind;
use super::slices::segments;
use super::temp::store;
use super::tree::doublings;
use super::{Algorithm, Reduction, Schedule, Subgroup, host};
use crate::datatype::Buffer;
use crate::op::Reducer;

/// A scan on contiguous buffers. An inclusive one's output may be its input. An exclusive one's is empty on the first rank.
pub struct Prefixes<'a> {
    pub reducer: &'a Reducer,
    pub input: Buffer,
    pub output: Buffer,
    pub inclusive: bool,
}

pub async fn scan(sched: &mut Schedule<'_>, reduction: &Reduction, inclusive: bool) {
    let shifts_in_place = !inclusive && reduction.overwrites_operand();
    let input = if shifts_in_place { sched.copy_of(reduction.operand()) } else { sched.reading(reduction.operand()) };
    let output = if inclusive || sched.rank() > 0 { sched.temp.writing(&reduction.output) } else { Buffer::EMPTY };
    let prefixes = Prefixes { reducer: &reduction.reducer, input, output, inclusive };
    match sched.size() {
        ..=2 => scan_by_doubling(sched, &prefixes).await,
        _ => Box::pin(scan_any(sched, &prefixes)).await,
    }
    store(&prefixes.output, &reduction.output);
}

async fn scan_any(sched: &mut Schedule<'_>, prefixes: &Prefixes<'_>) {
    match sched.algorithm(CallKind::Scan, prefixes.input.len()) {
        Algorithm::Direct | Algorithm::Tree => scan_by_doubling(sched, prefixes).await,
        Algorithm::Pipeline => scan_along_chain(sched, prefixes).await,
        Algorithm::Levels => scan_in_levels(sched, prefixes).await,
        Algorithm::BoardDirect | Algorithm::BoardTree => host::scan_short(sched, prefixes).await,
        Algorithm::BoardPipeline => host::scan_long(sched, prefixes).await,
    }
}

/// Hillis and Steele's form: in round `k` each rank sends its prefix to the rank `2^k` above it. An exclusive scan is an
/// inclusive one of the operands shifted up by a rank.
async fn scan_by_doubling(
    sched: &mut Schedule<'_>,
    &Prefixes { reducer, ref input, ref output, inclusive }: &Prefixes<'_>,
) {
    let (me, size, first) = (sched.rank(), sched.size(), usize::from(!inclusive));
    for range in segments(input.len(), SEGMENT, reducer.unit()) {
        sched.set_continued(range.end < input.len());
        let mut partial = input.part(range.clone());
        if !inclusive && me + 1 < size {
            sched.post_send(me + 1, &partial);
        }
        if me < first {
            sched.wait_all().await;
            continue;
        }
        let output = output.part(range);
        if !inclusive {
            sched.receive(me - 1, output.clone()).await;
            partial = output.clone();
        }
        for distance in doublings(size - first) {
            if me + distance < size {
                sched.post_send(me + distance, &partial);
            }
            if me >= first + distance {
                sched.receive_reduce(me - distance, reducer, &partial, &output).await;
                partial = output.clone();
            }
        }
        sched.copy(&partial, &output);
        sched.wait_all().await;
    }
}

/// Each rank adds its operand to its predecessor's prefix and passes that on, a segment at a time.
async fn scan_along_chain(sched: &mut Schedule<'_>, prefixes: &Prefixes<'_>) {
    let (me, size, reducer) = (sched.rank(), sched.size(), prefixes.reducer);
    let mark = sched.temp.mark();
    for range in prefixes.chain_segments(size, SEGMENT) {
        sched.set_continued(range.end < prefixes.input.len());
        sched.temp.rewind(mark);
        let mut prefix = prefixes.input.part(range.clone());
        if me > 0 && prefixes.inclusive {
            sched.receive_reduce(me - 1, reducer, &prefix, &prefixes.output.part(range.clone())).await;
            prefix = prefixes.output.part(range);
        } else if me > 0 {
            let (below, sum) = (prefixes.output.part(range), sched.temp.alloc(prefix.len()));
            sched.receive(me - 1, below.clone()).await;
            sched.combine(reducer, &below, &prefix, &sum);
            prefix = sum;
        } else if prefixes.inclusive {
            store(&prefix, &prefixes.output.part(range));
        }
        if me + 1 < size {
            sched.post_send(me + 1, &prefix);
        }
    }
    sched.wait_all().await;
}

/// Each host's total goes to its leader, which learns that of the hosts before, and adds it to its own operand.
async fn scan_in_levels(sched: &mut Schedule<'_>, prefixes: &Prefixes<'_>) {
    let (outer, hosts, reducer) = ((sched.ranks, sched.order), sched.hosts(), prefixes.reducer);
    let (leaders, mut input) = (Subgroup::leaders(hosts, 1), prefixes.input.clone());
    let total = sched.temp.alloc(if leaders.is_some() { input.len() } else { 0 });
    (sched.ranks, sched.order) = (Subgroup::host(hosts), reduction_order(sched, reducer));
    let operands = Vectors { reducer, input: input.clone(), output: total.clone(), recipients: Recipients::Root(0) };
    Box::pin(reduce_vectors(sched, &operands)).await;
    let mut output = prefixes.output.clone();
    if let Some(leaders) = leaders {
        let before = if prefixes.inclusive && hosts.own > 0 { sched.temp.alloc(input.len()) } else { output.clone() };
        let totals = Prefixes { reducer, input: total.clone(), output: before, inclusive: false };
        sched.ranks = leaders;
        Box::pin(scan_any(sched, &totals)).await;
        sched.ranks = Subgroup::host(hosts);
        if hosts.own > 0 {
            sched.combine(reducer, &totals.output, &input, &total);
            input = total;
        }
        output = if prefixes.inclusive { output } else { Buffer::EMPTY };
    }
    Box::pin(scan_any(sched, &Prefixes { input, output, ..*prefixes })).await;
    (sched.ranks, sched.order) = outer;
}

impl Prefixes<'_> {
    /// Shorter segments fill a chain of ranks sooner, and longer ones cost less for each byte.
    pub fn chain_segments(&self, ranks: usize, longest: usize) -> impl Iterator<Item = std::ops::Range<usize>> + use<> {
        segments(self.input.len(), (self.input.len() / (4 * ranks)).clamp(8 << 10, longest), self.reducer.unit())
    }
}
