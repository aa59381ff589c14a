//! Collective accesses.
//!
//! Where the ranks' bytes interleave finely, the file is dealt out in *windows* to *aggregators*. In each round every
//! aggregator has one window: it collects what the others have for it and makes one large write, or makes one large
//! read and hands it out. Ranks on a host pass these bytes through shared memory, like any message. Otherwise each rank
//! does its own access.

use std::ops::Range;

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};

use super::access::{Access, BYTES_PER_CALL};
use super::hints::Hints;
use super::pieces::{self, Coverage, Piece};
use super::storage::FileSystem;
use super::team::Team;
use super::{Direction, scatter};
use crate::Result;

/// On a remote file system, runs of this length are worth a request of their own.
const BYTES_PER_REQUEST: usize = 1 << 20;
/// Ranks read a local file for themselves until that would read it this many times over.
const MOST_REREADS: u64 = 4;
const PAGE: u64 = 4096;

pub(super) async fn write(team: &Team, access: &Access, hints: Hints) -> Result<usize> {
    let Some(mut rounds) = Rounds::plan(team, access, hints, Direction::Write).await? else { return access.write() };
    let (disk, mut outcome) = (&access.disk, Ok(()));
    let (mut outgoing, mut incoming) = (disk.scratch(0), disk.scratch(0));
    while let Some(round) = rounds.next().await? {
        let mut data = access.source(&round.offsets, &mut outgoing);
        let mut sends =
            Vec::from_iter(round.given.iter().map(|share| (share.rank, data.split_off(..share.len).unwrap())));
        let own = sends.iter().position(|&(rank, _)| rank == team.rank()).map(|index| sends.remove(index).1);
        let mut receives = round.room_for_others(team, incoming.resize(round.len_of_others(team)));
        team.exchange(&sends, &mut receives).await?;

        // After a failure this rank still takes what it is sent, so that the others can finish.
        let mut received = receives.iter().map(|(_, data)| &**data);
        let data =
            round.taken.iter().map(|share| if share.rank == team.rank() { own } else { received.next() }.unwrap());
        outcome = outcome.and_then(|()| round.write_window(access, data));
    }
    team.agree(outcome).await.map(|()| access.offsets.len())
}

pub(super) async fn read(team: &Team, access: &Access, hints: Hints) -> Result<usize> {
    let Some(mut rounds) = Rounds::plan(team, access, hints, Direction::Read).await? else { return access.read() };
    let mut outcome = access.before_end_of_file().map(|offsets| rounds.offsets = offsets);
    let len = rounds.offsets.len();
    let (disk, mut window) = (&access.disk, access.disk.scratch(0));
    let (mut outgoing, mut incoming) = (disk.scratch(0), disk.scratch(0));
    while let Some(round) = rounds.next().await? {
        let read = round.read_window(access, window.resize(round.hull().end));
        outcome = outcome.and(read);

        let mut answers = round.room_for_others(team, outgoing.resize(round.len_of_others(team)));
        for (share, (_, answer)) in round.others(team).zip(&mut answers) {
            pieces::gather(&share.pieces, &mut window, answer);
        }
        let (mut data, mut receives) = (incoming.resize(round.offsets.len()), Vec::new());
        for share in &round.given {
            match data.split_off_mut(..share.len).unwrap() {
                own if share.rank == team.rank() => pieces::gather(&share.pieces, &mut window, own),
                room => receives.push((share.rank, room)),
            }
        }
        team.exchange(&Vec::from_iter(answers.iter().map(|(rank, answer)| (*rank, &**answer))), &mut receives).await?;
        access.data.unpack(round.offsets.start - access.offsets.start, &incoming);
    }
    team.agree(outcome).await.map(|()| len)
}

/// What a rank tells the others of its access. Rank 0's hints hold for all.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Summary {
    start: u64,
    end: u64,
    buffer_size: u64,
    aggregators: u32,
    flags: u32,
}

impl Summary {
    /// Its access cannot be aggregated.
    const ALONE: u32 = 1;
    /// Its runs are too short for a system call each.
    const FINE: u32 = 2;
    const REMOTE: u32 = 4;

    fn new(access: &Access, hints: Hints) -> Self {
        let (view, offsets) = (&access.view, &access.offsets);
        let Range { start, end } = view.span(offsets);
        let remote = access.disk.storage.file_system != FileSystem::Local;
        let alone = access.atomic || !hints.collective_buffering || !view.ascends(offsets);
        let has_gaps = end - start > offsets.len() as u64;
        let fine = has_gaps && view.run_length < if remote { BYTES_PER_REQUEST } else { BYTES_PER_CALL };
        let flags = u32::from(alone) * Self::ALONE + u32::from(fine) * Self::FINE + u32::from(remote) * Self::REMOTE;
        Self { start, end, buffer_size: hints.buffer_size as u64, aggregators: hints.aggregators as u32, flags }
    }
}

/// How far an aggregated access has come.
struct Rounds<'a> {
    team: &'a Team,
    access: &'a Access,
    /// What this rank has yet to move.
    offsets: Range<usize>,
    /// The first position that any rank has yet to move, or `DONE`.
    position: u64,
    window: u64,
    /// A round starts at a multiple of this.
    alignment: u64,
    aggregators: usize,
}

const DONE: u64 = u64::MAX;

/// What one rank has for another in a round.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Announcement {
    pieces: usize,
    len: usize,
    /// Where the sender goes on after this round. Stretches that no rank touches are skipped.
    next: u64,
}

struct Round {
    /// This rank's bytes in all of the round's windows.
    offsets: Range<usize>,
    /// Those bytes, by aggregator.
    given: Vec<Share>,
    /// The bytes in this rank's own window, by the rank that they belong to.
    taken: Vec<Share>,
    /// The position of that window.
    origin: u64,
}

/// One rank's bytes in one window.
#[derive(Clone)]
struct Share {
    rank: usize,
    pieces: Vec<Piece>,
    len: usize,
}

impl<'a> Rounds<'a> {
    /// `None` if the ranks do better by themselves.
    async fn plan(team: &'a Team, access: &'a Access, hints: Hints, direction: Direction) -> Result<Option<Self>> {
        let mut summaries = team.allgather(Summary::new(access, hints)).await?;
        let Summary { buffer_size, aggregators, .. } = summaries[0];
        let flags = summaries.iter().fold(0, |flags, summary| flags | summary.flags);
        summaries.retain(|summary| summary.start < summary.end);
        summaries.sort_unstable_by_key(|summary| summary.start);
        let interleaved = summaries.array_windows().any(|[earlier, later]| later.start < earlier.end);
        if !interleaved || flags & (Summary::ALONE | Summary::FINE) != Summary::FINE {
            return Ok(None);
        }

        let start = summaries[0].start;
        let span = summaries.iter().map(|summary| summary.end - start).max().unwrap_or(0);
        let spans = summaries.iter().fold(0, |total, summary| (summary.end - summary.start).saturating_add(total));
        if direction == Direction::Read && flags & Summary::REMOTE == 0 && spans / MOST_REREADS <= span {
            return Ok(None);
        }
        // Over many rounds, alignment keeps each stripe of a parallel file system with one aggregator.
        let (window, alignment) = match span.div_ceil(aggregators.into()).next_multiple_of(PAGE) {
            share if share <= buffer_size => (share, 1),
            _ => (buffer_size, buffer_size * u64::from(aggregators)),
        };
        let (offsets, aggregators) = (access.offsets.clone(), aggregators as usize);
        Ok(Some(Self { team, access, offsets, position: start, window, alignment, aggregators }))
    }

    /// Tells each aggregator where this rank's bytes lie in its next window.
    async fn next(&mut self) -> Result<Option<Round>> {
        if self.position == DONE {
            return Ok(None);
        }
        let (team, view, start) = (self.team, &self.access.view, self.offsets.start);
        let mut round = Round { offsets: start..start, given: Vec::new(), taken: Vec::new(), origin: 0 };
        for aggregator in 0..self.aggregators {
            let rank = aggregator * team.size() / self.aggregators;
            let origin = self.position - self.position % self.alignment + aggregator as u64 * self.window;
            let offsets = self.offsets.start..view.offset_at(origin + self.window, self.offsets.clone());
            (self.offsets.start, round.offsets.end) = (offsets.end, offsets.end);
            if rank == team.rank() {
                round.origin = origin;
            }
            if !offsets.is_empty() {
                let mut pieces = Vec::new();
                view.pieces(&offsets, origin, &mut pieces);
                round.given.push(Share { rank, pieces, len: offsets.len() });
            }
        }

        let next = if self.offsets.is_empty() { DONE } else { view.position(self.offsets.start) };
        let mut announcements = vec![Announcement { pieces: 0, len: 0, next }; team.size()];
        for share in &round.given {
            announcements[share.rank] = Announcement { pieces: share.pieces.len(), len: share.len, next };
        }
        let announcements = team.alltoall(&announcements).await?;
        self.position = announcements.iter().map(|announcement| announcement.next).min().unwrap_or(DONE);
        for (rank, &Announcement { pieces, len, .. }) in announcements.iter().enumerate().filter(|(_, it)| it.len > 0) {
            round.taken.push(Share { rank, pieces: vec![Piece::zeroed(); pieces], len });
        }

        let sends = Vec::from_iter(round.given.iter().map(|share| (share.rank, cast_slice(&share.pieces))));
        let receives = round.taken.iter_mut().map(|share| (share.rank, cast_slice_mut(&mut share.pieces)));
        team.exchange(&sends, &mut Vec::from_iter(receives)).await?;
        Ok(Some(round))
    }
}

impl Round {
    fn others(&self, team: &Team) -> impl Iterator<Item = &Share> {
        self.taken.iter().filter(|share| share.rank != team.rank())
    }

    fn len_of_others(&self, team: &Team) -> usize {
        self.others(team).map(|share| share.len).sum()
    }

    fn room_for_others<'a>(&self, team: &Team, mut room: &'a mut [u8]) -> Vec<(usize, &'a mut [u8])> {
        self.others(team).map(|share| (share.rank, room.split_off_mut(..share.len).unwrap())).collect()
    }

    /// From the first byte that anybody has in this rank's window to the last.
    fn hull(&self) -> Range<usize> {
        let ends = self.taken.iter().flat_map(|share| share.pieces.first().into_iter().chain(share.pieces.last()));
        ends.map(Piece::hull).reduce(|hull, next| hull.start.min(next.start)..hull.end.max(next.end)).unwrap_or(0..0)
    }

    /// Runs an access to this rank's window, unless nobody has bytes in it.
    fn on_hull(&self, access: &Access, direction: Direction, transfer: impl FnOnce() -> Result<()>) -> Result<()> {
        let (disk, hull) = (&access.disk, self.hull());
        if hull.is_empty() {
            return Ok(());
        }
        disk.locking.coherently(&disk.storage, self.origin + hull.start as u64, direction, transfer)
    }

    fn read_window(&self, access: &Access, window: &mut [u8]) -> Result<()> {
        let hull = self.hull();
        let read = || access.disk.storage.read_padded(self.origin + hull.start as u64, &mut window[hull]);
        self.on_hull(access, Direction::Read, read)
    }

    /// `data` has the bytes of each share that this rank has taken.
    fn write_window<'a>(&self, access: &Access, data: impl Iterator<Item = &'a [u8]>) -> Result<()> {
        let (storage, hull) = (&access.disk.storage, self.hull());
        let mut coverage = Coverage::new(hull.end);
        self.taken.iter().for_each(|share| coverage.mark(&share.pieces));
        let runs = Vec::from_iter(coverage.ranges());

        let mut window = access.disk.scratch(hull.end);
        self.taken.iter().zip(data).for_each(|(share, data)| pieces::scatter(&share.pieces, data, &mut window));
        // The runs move up to the first, which closes the gaps between them.
        let mut end = runs.first().map_or(hull.start, |run| run.end);
        for run in runs.iter().skip(1) {
            window.copy_within(run.clone(), end);
            end += run.len();
        }
        let write = || scatter::write(storage, self.origin, runs.iter().cloned(), &window[hull.start..end]);
        self.on_hull(access, Direction::Write, write)
    }
}
