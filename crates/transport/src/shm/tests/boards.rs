//! A board, against a list of its notices.

use std::ops::Range;
use std::ptr::NonNull;

use fastrand::Rng;
use ferry_system::MemoryFile;

use super::super::HostBoards;
use super::super::board::INLINE;
use super::super::channel::LINE;
use super::open_segment;
use crate::conformance::pattern;
use crate::{Boards, NoticeId, Peer, Room};

struct Posted {
    id: NoticeId,
    data: NonNull<[u8]>,
    /// Those that have yet to release it. `None` until it is published.
    readers: Option<Vec<Peer>>,
}

#[test]
fn a_notice_gets_room_exactly_when_there_is_a_gap_and_keeps_it_until_released() {
    let (file, peers, mut random) = (MemoryFile::new("host").unwrap(), [0, 1, 2, 3, 4], Rng::with_seed(1));
    // SAFETY: each segment is new.
    let mut boards = peers.map(|me| unsafe { HostBoards::new(open_segment(&file, me, &peers), 0) });
    let (writer, capacity) = (2, boards[0].capacity());
    let area = boards[writer].reserve(Room { id: NoticeId(1), len: capacity, offset: None }).unwrap().addr().get();
    boards[writer].publish(NoticeId(1), 0, &[]);

    let (mut posted, mut refusals) = (Vec::<Posted>::new(), [0; 2]);
    for step in 1..30_000 {
        if random.u8(..5) == 0 || posted.is_empty() {
            let id = NoticeId(64 * step + random.u64(..64));
            let len = random.usize(..=capacity) >> random.u32(..18);
            let is_slot_free = posted.iter().all(|other| other.id.slot() != id.slot());
            let room = Room { id, len, offset: (random.u8(..4) == 0).then(|| random.usize(..=capacity - len) & !63) };
            let is_apart = |start: usize, data: NonNull<[u8]>| {
                data.len() <= INLINE || start + len <= data.addr().get() || data.addr().get() + data.len() <= start
            };
            let fits = match room.offset {
                _ if len <= INLINE => true,
                Some(offset) => posted.iter().all(|other| is_apart(area + offset, other.data)),
                None => longest_gap(&posted, area..area + capacity) >= len,
            };
            assert_eq!(boards[writer].obstacles(room).is_none(), is_slot_free && fits);
            let Some(start) = boards[writer].reserve(room) else {
                refusals[usize::from(is_slot_free)] += 1;
                continue;
            };
            assert!(is_slot_free && (len <= INLINE || (area..=area + capacity - len).contains(&start.addr().get())));
            assert!(len <= INLINE || room.offset.is_none_or(|offset| start.addr().get() == area + offset));
            let mut data = NonNull::slice_from_raw_parts(start, len);
            // SAFETY: the room is reserved.
            unsafe { data.as_mut() }.copy_from_slice(pattern(id.0, len));
            posted.push(Posted { id, data, readers: None });
            continue;
        }
        // Old notices come up seldom, and so break the area into pieces.
        let index = posted.len() - 1 - (random.usize(..posted.len()) >> random.u32(..3));
        let Posted { id, data, readers } = &mut posted[index];
        if let Some(reader) = readers.as_mut().and_then(Vec::pop) {
            let board = &mut boards[reader.0 as usize];
            let notice = board.look(Peer(2), *id).unwrap();
            // SAFETY: the notice is not released.
            let seen = unsafe { notice.data.unwrap().as_ref() };
            assert!(notice.label == id.0 as u32 && seen == pattern(id.0, data.len()));
            board.release(&[(Peer(2), *id)]);
        } else {
            assert!(boards[0].look(Peer(2), *id).is_none());
            let chosen = readers.insert([1, 3, 4].map(Peer).into_iter().filter(|_| random.u8(..8) > 0).collect());
            random.shuffle(chosen);
            boards[writer].publish(*id, id.0 as u32, chosen);
            assert!(boards[0].look(Peer(2), *id).unwrap().data.is_none(), "it is not for this rank");
        }
        posted.retain(|notice| notice.readers.as_ref().is_none_or(|readers| !readers.is_empty()));
        if step % 100 == 0 {
            assert_eq!(boards[writer].unreleased(), unreleased(&posted, &peers));
        }
    }
    assert!(refusals.iter().all(|&count| count > 20), "{refusals:?}");
}

fn longest_gap(posted: &[Posted], area: Range<usize>) -> usize {
    let long = posted.iter().map(|notice| notice.data).filter(|data| data.len() > INLINE);
    let taken: Vec<_> = long.map(|data| (data.addr().get(), data.len().next_multiple_of(LINE))).collect();
    let next_start = |from| taken.iter().map(|&(start, _)| start).filter(|&start| start >= from).min();
    let gaps = taken.iter().map(|(start, len)| start + len).chain([area.start]);
    gaps.map(|from| next_start(from).unwrap_or(area.end) - from).max().unwrap()
}

fn unreleased(posted: &[Posted], peers: &[u32]) -> Vec<(Peer, u64)> {
    let slots_of = |reader: Peer| {
        let own = posted.iter().filter(|notice| notice.readers.iter().flatten().any(|&it| it == reader));
        own.map(|notice| 1 << notice.id.slot()).sum()
    };
    peers.iter().map(|&peer| (Peer(peer), slots_of(Peer(peer)))).filter(|&(_, slots)| slots != 0).collect()
}
