//! Two-phase collective I/O.
//!
//! Where the ranks' bytes interleave finely, the file is dealt out to *aggregators*, a *file domain* to each in every
//! round. An aggregator collects what the others have for its domain and makes one large write, or makes one large read
//! and hands it out. Where they do not interleave so, each rank does an independent access.

use std::ops::Range;

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};

use super::IoDirection;
use super::access::{BYTES_PER_CALL, FileAccess};
use super::agreement::exchange_outcomes;
use super::blocks::{self, Coverage, StridedBlock};
use super::buffer_pool::PooledBuffer;
use super::hints::Hints;
use super::storage::{FileSystem, Storage};
use crate::coll::Exchange;
use crate::datatype::Buffer;
use crate::{Result, p2p};

/// On a remote file system, runs of this length are worth a request of their own.
const BYTES_PER_REQUEST: usize = 1 << 20;
/// Ranks read a local file for themselves until that would read it this many times over.
const MOST_REREADS: u64 = 4;
const PAGE: u64 = 4096;

/// Returns how many bytes this rank has moved. The engine uses the future's memory, so poll it to its end.
pub(super) async fn run(exchange: Exchange<'_>, tag: i32, access: &FileAccess, hints: Hints) -> Result<usize> {
    let summaries = exchange.allgather(AccessSummary::new(access, hints)).await?;
    let Some(domains) = FileDomains::plan(summaries, access.direction) else { return access.run() };
    let mut rounds = TwoPhase { exchange, tag, access, offsets: access.offsets.clone(), domains };
    // A rank whose file access fails still takes part in every round, so that the others can finish.
    let outcome = match access.direction {
        IoDirection::Read => rounds.read().await?,
        IoDirection::Write => rounds.write().await?,
    };
    exchange_outcomes(exchange, outcome, "", 0).await
}

/// What a rank tells the others of its access. Rank 0's hints hold for all.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct AccessSummary {
    start: u64,
    end: u64,
    buffer_size: u64,
    aggregators: u32,
    flags: u32,
}

impl AccessSummary {
    /// The rank's access cannot be aggregated.
    const INDEPENDENT: u32 = 1;
    /// The rank's runs are too short for a system call each.
    const FINE: u32 = 2;
    const REMOTE: u32 = 4;
    /// The buffer's size is that of a stripe, to which every file domain keeps.
    const STRIPED: u32 = 8;

    fn new(access: &FileAccess, hints: Hints) -> Self {
        let (view, offsets) = (&access.view, &access.offsets);
        let Range { start, end } = view.span(offsets);
        let remote = access.storage.file_system != FileSystem::Local;
        let independent = access.atomic || !hints.collective_buffering || !view.ascends(offsets);
        let has_gaps = end - start > offsets.len() as u64;
        let fine = has_gaps && view.run_length < if remote { BYTES_PER_REQUEST } else { BYTES_PER_CALL };
        let flag = |is_set, flag| if is_set { flag } else { 0 };
        let flags = flag(independent, Self::INDEPENDENT) | flag(fine, Self::FINE) | flag(remote, Self::REMOTE);
        let (aggregators, stripe) = hints.domains();
        let (buffer_size, flags) =
            (stripe.unwrap_or(hints.buffer_size) as u64, flags | flag(stripe.is_some(), Self::STRIPED));
        Self { start, end, buffer_size, aggregators: aggregators as u32, flags }
    }
}

/// How far an aggregated access has come.
struct TwoPhase<'a> {
    exchange: Exchange<'a>,
    tag: i32,
    access: &'a FileAccess,
    /// What this rank has yet to move.
    offsets: Range<usize>,
    domains: FileDomains,
}

/// How the file is dealt out to the aggregators.
struct FileDomains {
    /// The first position that any rank has yet to move, or `DONE`.
    position: u64,
    size: u64,
    /// A round starts at a multiple of this.
    alignment: u64,
    aggregators: usize,
}

const DONE: u64 = u64::MAX;

/// What one rank has for another in a round.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct RequestCount {
    blocks: usize,
    len: usize,
    /// Where the sender goes on after this round. Parts of the file that no rank touches are skipped.
    next: u64,
}

struct TwoPhaseRound {
    /// This rank's bytes in all of the round's file domains.
    offsets: Range<usize>,
    /// Those bytes, by aggregator.
    outgoing: Vec<DomainRequest>,
    /// The bytes in this rank's own file domain, by the rank that they belong to.
    incoming: Vec<DomainRequest>,
    /// The position of that domain.
    origin: u64,
}

/// One rank's bytes in one file domain.
struct DomainRequest {
    rank: usize,
    blocks: Vec<StridedBlock>,
    len: usize,
}

impl FileDomains {
    /// `None` if the ranks do better with independent accesses.
    fn plan(mut summaries: Vec<AccessSummary>, direction: IoDirection) -> Option<Self> {
        let AccessSummary { buffer_size, aggregators, flags: first_flags, .. } = summaries[0];
        let flags = summaries.iter().fold(0, |flags, summary| flags | summary.flags);
        summaries.retain(|summary| summary.start < summary.end);
        summaries.sort_unstable_by_key(|summary| summary.start);
        let interleaved = summaries.array_windows().any(|[earlier, later]| later.start < earlier.end);
        if !interleaved || flags & (AccessSummary::INDEPENDENT | AccessSummary::FINE) != AccessSummary::FINE {
            return None;
        }

        let start = summaries[0].start;
        let span = summaries.iter().map(|summary| summary.end - start).max().unwrap_or(0);
        let spans = summaries.iter().fold(0, |total, summary| (summary.end - summary.start).saturating_add(total));
        if direction == IoDirection::Read && flags & AccessSummary::REMOTE == 0 && spans / MOST_REREADS <= span {
            return None;
        }
        // Over many rounds, alignment keeps each stripe of a parallel file system with one aggregator.
        let (size, alignment) = match span.div_ceil(aggregators.into()).next_multiple_of(PAGE) {
            size if size <= buffer_size && first_flags & AccessSummary::STRIPED == 0 => (size, 1),
            _ => (buffer_size, buffer_size * u64::from(aggregators)),
        };
        Some(Self { position: start, size, alignment, aggregators: aggregators as usize })
    }
}

impl TwoPhase<'_> {
    /// The outer error is that of the communication, and the inner one that of this rank's file access.
    async fn write(&mut self) -> Result<Result<usize>> {
        let (access, me, mut outcome) = (self.access, self.exchange.comm.rank(), Ok(()));
        let (mut to_send, mut to_receive) = (access.storage.buffers.take(), access.storage.buffers.take());
        while let Some(round) = self.next().await? {
            let mut data = match access.packed(&round.offsets, &mut to_send) {
                Ok(data) => data,
                // The aggregators count on these bytes, so the rounds go on, and the part that has failed holds zeros.
                Err(error) => {
                    outcome = outcome.and(Err(error));
                    let zeros = to_send.get(round.offsets.len());
                    zeros.fill(0);
                    zeros
                }
            };
            let sends = round.outgoing.iter().map(|request| (request.rank, data.split_off(..request.len).unwrap()));
            let mut sends = Vec::from_iter(sends);
            let own = sends.iter().position(|&(rank, _)| rank == me).map(|index| sends.remove(index).1);
            let mut receives = round.room_for_others(me, &mut to_receive);
            self.send_and_receive(&sends, &mut receives).await?;

            let mut received = receives.iter().map(|(_, data)| &**data);
            let data = round.incoming.iter().map(|it| if it.rank == me { own } else { received.next() }.unwrap());
            // Even after an error, since the other ranks' bytes are sound.
            outcome = outcome.and(round.write_domain(&access.storage, data));
        }
        Ok(outcome.map(|()| access.offsets.len()))
    }

    /// Has the same two errors as [`Self::write`].
    async fn read(&mut self) -> Result<Result<usize>> {
        let (access, me) = (self.access, self.exchange.comm.rank());
        let mut outcome = access.before_end_of_file().map(|offsets| self.offsets = offsets);
        let len = self.offsets.len();
        let [mut domain, mut to_send, mut to_receive] = std::array::from_fn(|_| access.storage.buffers.take());
        while let Some(round) = self.next().await? {
            let domain = domain.get(round.hull().end);
            outcome = outcome.and(round.read_domain(&access.storage, domain));

            let mut answers = round.room_for_others(me, &mut to_send);
            for (request, (_, answer)) in round.others(me).zip(&mut answers) {
                blocks::gather(&request.blocks, domain, answer);
            }
            let (mut data, mut receives) = (to_receive.get(round.offsets.len()), Vec::new());
            for request in &round.outgoing {
                match data.split_off_mut(..request.len).unwrap() {
                    own if request.rank == me => blocks::gather(&request.blocks, domain, own),
                    room => receives.push((request.rank, room)),
                }
            }
            let sends = Vec::from_iter(answers.iter().map(|(rank, answer)| (*rank, &**answer)));
            self.send_and_receive(&sends, &mut receives).await?;
            access.data.unpack(round.offsets.start - access.offsets.start, to_receive.get(round.offsets.len()));
        }
        Ok(outcome.map(|()| len))
    }

    /// Tells each aggregator where this rank's bytes lie in its next file domain.
    async fn next(&mut self) -> Result<Option<TwoPhaseRound>> {
        let FileDomains { position, size, alignment, aggregators } = self.domains;
        if position == DONE {
            return Ok(None);
        }
        let (comm, view, start) = (self.exchange.comm, &self.access.view, self.offsets.start);
        let mut round = TwoPhaseRound { offsets: start..start, outgoing: Vec::new(), incoming: Vec::new(), origin: 0 };
        for aggregator in 0..aggregators {
            let rank = aggregator * comm.size() / aggregators;
            let origin = position - position % alignment + aggregator as u64 * size;
            let offsets = self.offsets.start..view.offset_at(origin + size, self.offsets.clone());
            (self.offsets.start, round.offsets.end) = (offsets.end, offsets.end);
            if rank == comm.rank() {
                round.origin = origin;
            }
            if !offsets.is_empty() {
                round.outgoing.push(DomainRequest { rank, blocks: view.flatten(&offsets, origin), len: offsets.len() });
            }
        }

        let next = if self.offsets.is_empty() { DONE } else { view.position(self.offsets.start) };
        let mut counts = vec![RequestCount { blocks: 0, len: 0, next }; comm.size()];
        for request in &round.outgoing {
            counts[request.rank] = RequestCount { blocks: request.blocks.len(), len: request.len, next };
        }
        let counts = self.exchange.alltoall(&counts).await?;
        self.domains.position = counts.iter().map(|count| count.next).min().unwrap_or(DONE);
        for (rank, &RequestCount { blocks, len, .. }) in counts.iter().enumerate().filter(|(_, it)| it.len > 0) {
            round.incoming.push(DomainRequest { rank, blocks: vec![StridedBlock::zeroed(); blocks], len });
        }

        let sends = Vec::from_iter(round.outgoing.iter().map(|request| (request.rank, cast_slice(&request.blocks))));
        let receives = round.incoming.iter_mut().map(|request| (request.rank, cast_slice_mut(&mut request.blocks)));
        self.send_and_receive(&sends, &mut Vec::from_iter(receives)).await?;
        Ok(Some(round))
    }

    /// Posts all the receives and sends, each with its rank, and waits for them.
    async fn send_and_receive(&self, sends: &[(usize, &[u8])], receives: &mut [(usize, &mut [u8])]) -> Result<()> {
        let comm = self.exchange.comm;
        let receives = receives.iter_mut().map(|(rank, room)| {
            // SAFETY: the slice stays borrowed until the request is complete, as the future is polled to its end.
            p2p::irecv(comm, unsafe { Buffer::of_mut(room) }, *rank as i32, self.tag)
        });
        let sends = sends.iter().map(|(rank, data)| {
            // SAFETY: as for the receives.
            p2p::isend(comm, &unsafe { Buffer::of(data) }, *rank as i32, self.tag, p2p::Mode::Standard)
        });
        let mut outcome = Ok(());
        for request in Vec::from_iter(receives.chain(sends)) {
            outcome = outcome.and(async { comm.engine().completion(request?).await.into_result().map(drop) }.await);
        }
        outcome
    }
}

impl TwoPhaseRound {
    fn others(&self, me: usize) -> impl Iterator<Item = &DomainRequest> {
        self.incoming.iter().filter(move |request| request.rank != me)
    }

    /// Room for each other rank's bytes in this aggregator's domain.
    fn room_for_others<'a>(&self, me: usize, staging: &'a mut PooledBuffer) -> Vec<(usize, &'a mut [u8])> {
        let mut room = staging.get(self.others(me).map(|request| request.len).sum());
        self.others(me).map(|request| (request.rank, room.split_off_mut(..request.len).unwrap())).collect()
    }

    /// From the first byte that anybody has in this rank's file domain to the last.
    fn hull(&self) -> Range<usize> {
        let ends = self.incoming.iter().flat_map(|it| it.blocks.first().into_iter().chain(it.blocks.last()));
        let hulls = ends.map(StridedBlock::hull);
        hulls.reduce(|hull, next| hull.start.min(next.start)..hull.end.max(next.end)).unwrap_or(0..0)
    }

    /// What lies past the end of the file reads as zeros.
    fn read_domain(&self, storage: &Storage, domain: &mut [u8]) -> Result<()> {
        let hull = self.hull();
        let (position, bytes) = (self.origin + hull.start as u64, &mut domain[hull]);
        if !bytes.is_empty() {
            let read = storage.coherently(position, IoDirection::Read, || storage.read(position, bytes))?;
            bytes[read..].fill(0);
        }
        Ok(())
    }

    /// `data` has the bytes of each of `incoming`.
    fn write_domain<'a>(&self, storage: &Storage, data: impl Iterator<Item = &'a [u8]>) -> Result<()> {
        let hull = self.hull();
        let mut coverage = Coverage::new(hull.end);
        self.incoming.iter().for_each(|request| coverage.mark(&request.blocks));
        let runs = Vec::from_iter(coverage.ranges());
        let Some((first, later)) = runs.split_first() else { return Ok(()) };

        let mut staging = storage.buffers.take();
        let domain = staging.get(hull.end);
        self.incoming.iter().zip(data).for_each(|(request, data)| blocks::scatter(&request.blocks, data, domain));
        // The runs move up to the first, which closes the gaps between them.
        let mut end = first.end;
        for run in later {
            domain.copy_within(run.clone(), end);
            end += run.len();
        }
        let write = || storage.scatter(self.origin, runs.iter().cloned(), &domain[hull.start..end]);
        storage.coherently(self.origin + hull.start as u64, IoDirection::Write, write)
    }
}
