//! Allgather and alltoall on a host. In each round every rank publishes the next piece of its data, and copies what it
//! needs of the others'. A piece that is not full is its writer's last, so the readers need not know its length.

use std::ops::Range;

use smallvec::SmallVec;

use super::phase::{BoardPhase, Part};
use super::prefers_message;
use super::shape::{TreeShape, is_oversubscribed};
use crate::coll::{Blocks, Schedule};
use crate::datatype::Buffer;

/// The most blocks that one rank brings into its socket. Where it would take more, all ranks read all blocks at the source.
const MOST_RELAYED: usize = 3;

/// The longest block of an alltoall that goes through the boards.
const LONGEST_BLOCK: usize = 256 << 10;

/// So many pieces are fetched before any is copied, so that their first cache misses overlap.
const BATCH: usize = 8;

type Sources = SmallVec<[Source; 16]>;

/// Where a rank finds another's data in each round.
#[derive(Clone, Copy)]
struct Source {
    owner: usize,
    writer: usize,
    /// Which of the writer's notices of the round.
    index: usize,
}

/// `is_relayed` has each block enter each other socket once, through one rank that publishes it again there.
pub async fn allgather(sched: &mut Schedule<'_>, own: &Buffer, output: &Blocks, is_relayed: bool) {
    let size = sched.size();
    let mut phase = BoardPhase::start(sched, TreeShape::for_short_data).await;
    let (tree, me, all) = (phase.tree, phase.tree.own, 0..size);
    let relayed_in = |socket: &Range<usize>| (size - socket.len()).div_ceil(socket.len());
    let is_relayed = is_relayed && tree.sockets.iter().all(|socket| relayed_in(socket) <= MOST_RELAYED);
    let sockets = if is_relayed { &tree.sockets[..] } else { std::slice::from_ref(&all) };
    let notices = 1 + sockets.iter().map(relayed_in).max().unwrap_or(0);
    // The rank that brings a block into a socket, and which of its notices that is.
    let relay = |owner: usize, socket: &Range<usize>| {
        let number = if owner < socket.start { owner } else { owner - socket.len() };
        (socket.start + number % socket.len(), 1 + number / socket.len())
    };
    let home = sockets.iter().find(|socket| socket.contains(&me)).cloned().unwrap_or_default();
    let neighbours = (me + 1..home.end).chain(home.start..me);
    let (mut sources, mut relayed) = (Sources::with_capacity(size), Sources::new());
    sources.extend(neighbours.clone().map(|at| Source { owner: tree.rank(at), writer: tree.rank(at), index: 0 }));
    for at in (0..home.start).chain(home.end..size) {
        let ((writer, index), owner) = (relay(at, &home), tree.rank(at));
        let list = if writer == me { &mut relayed } else { &mut sources };
        list.push(Source { owner, writer: tree.rank(writer), index });
    }
    let relays = sockets.iter().filter(|&socket| *socket != home).map(|socket| relay(me, socket).0);
    let (readers, neighbours) =
        (neighbours.clone().chain(relays).map(|at| tree.rank(at)), neighbours.map(|at| tree.rank(at)));

    let piece = piece_len(&phase, 2 * notices);
    for round in 0.. {
        let (step, offset) = (round * notices, round * piece);
        if offset <= own.len() {
            phase.post_part(step, own, offset..own.len().min(offset + piece), readers.clone()).await;
        } else if sources.is_empty() && relayed.is_empty() {
            break;
        }
        for source in std::mem::take(&mut relayed) {
            let data = phase.fetch(source.owner, step, Part::WHOLE).await;
            phase.post(step + source.index, &data, neighbours.clone()).await;
            relayed.extend(store_piece(&mut phase, source, &data, output, offset..offset + piece));
        }
        copy_pieces(&mut phase, &mut sources, step, Part::WHOLE, output, offset..offset + piece).await;
    }
    phase.finish().await;
}

/// All blocks of the input have one length. The input may be the output, since a piece is published before it is replaced.
/// An empty first piece says that the blocks are long, and come as messages, which the kernel can copy in one step.
pub async fn alltoall(sched: &mut Schedule<'_>, input: &Blocks, output: &Blocks) {
    let (me, size, sent) = (sched.rank(), sched.size(), input.len_of(0));
    let is_long = prefers_message(sent, LONGEST_BLOCK, || input.get(me));
    let len = if is_long && !std::ptr::eq(input, output) && !is_oversubscribed(sched) { 0 } else { sent };
    let mut phase = BoardPhase::start(sched, TreeShape::for_short_data).await;
    let (others, piece) = ((me + 1..size).chain(0..me), piece_len(&phase, size));
    let mut sources = Sources::from_iter(others.clone().map(|rank| Source { owner: rank, writer: rank, index: 0 }));
    for round in 0.. {
        let offset = round * piece;
        if offset <= len {
            publish_shares(&mut phase, round, input, offset..len.min(offset + piece)).await;
        } else if sources.is_empty() {
            break;
        }
        if round == 0 {
            others.clone().filter(|_| len == 0).for_each(|to| phase.sched.post_send(to, &input.get(to)));
            phase.sched.copy(&input.get(me), &output.get(me));
        }
        let share = Part::Share { index: me, count: size };
        copy_pieces(&mut phase, &mut sources, round, share, output, offset..offset + piece).await;
    }
    phase.finish().await;
    sched.wait_all().await;
}

/// Publishes the same bytes of every block.
async fn publish_shares(phase: &mut BoardPhase<'_, '_>, step: usize, input: &Blocks, bytes: Range<usize>) {
    let (me, size, len) = (phase.sched.rank(), phase.sched.size(), bytes.len());
    let shares = (me + 1..size).chain(0..me).map(|to| (to, to * len..(to + 1) * len));
    let room = phase.reserve(step, size * len).await;
    match input.joined(size).filter(|whole| whole.len() == room.len() && len < 512) {
        Some(whole) => phase.fill(&room, &whole, 0),
        None => shares.clone().for_each(|(to, share)| phase.fill(&room.part(share), &input.get(to), bytes.start)),
    }
    phase.publish(step, shares);
}

/// The length of a piece, if a rank publishes so many in a round. A rank may be a round ahead of its readers.
fn piece_len(phase: &BoardPhase, pieces: usize) -> usize {
    let len = phase.capacity() / (2 * pieces);
    if len >= 64 { len & !63 } else { len.max(1) }
}

/// Copies one round's pieces, and drops the sources that have no more. Only an alltoall's are shares.
async fn copy_pieces(
    phase: &mut BoardPhase<'_, '_>,
    sources: &mut Sources,
    step: usize,
    part: Part,
    output: &Blocks,
    place: Range<usize>,
) {
    phase.expect(step, sources.iter().filter(|source| source.index == 0).map(|source| source.writer));
    let (mut kept, mut pieces) = (0, SmallVec::<[_; BATCH]>::new());
    for first in (0..sources.len()).step_by(BATCH) {
        for &source in sources[first..].iter().take(BATCH) {
            match phase.try_fetch(source.writer, step + source.index, &part).await {
                Some(data) if data.is_empty() && place.start == 0 && matches!(part, Part::Share { count: 2.., .. }) => {
                    phase.sched.post_receive(source.owner, output.get(source.owner));
                }
                data => pieces.extend(data.map(|data| (source, data))),
            }
        }
        for (source, data) in pieces.drain(..) {
            if let Some(source) = store_piece(phase, source, &data, output, place.clone()) {
                sources[kept] = source;
                kept += 1;
            }
        }
    }
    sources.truncate(kept);
    phase.release();
}

/// Returns the source if it has more.
#[inline]
fn store_piece(
    phase: &mut BoardPhase,
    source: Source,
    data: &Buffer,
    output: &Blocks,
    place: Range<usize>,
) -> Option<Source> {
    let block = output.get(source.owner);
    data.copy_to(&block, place.start);
    if data.len() == place.len() {
        return Some(source);
    }
    phase.sched.check_user_buffer(source.owner, place.start + data.len(), &block);
    None
}
