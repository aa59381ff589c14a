//! A board with two readers. Only the writer waits, since loom cannot finish a model in which two threads spin.

use std::ptr::NonNull;
use std::rc::Rc;

use ferry_transport::{NoticeId, Room};
use loom::thread;

use crate::board::{Board, BoardMemory, INLINE, NoticeBody, NoticeSlot};
use crate::memory::Watched;
use crate::sync::{AtomicU64, UnsafeCell};
use crate::{NOTICE_SLOTS, model};

const WRITER: usize = 0;
const READERS: [usize; 2] = [1, 2];
/// One notice of this length fills the area.
const CAPACITY: usize = 128;

const FIRST: NoticeId = NoticeId(NOTICE_SLOTS as u64);
const IN_NEXT_SLOT: NoticeId = NoticeId(FIRST.0 + 1);
const IN_SAME_SLOT: NoticeId = NoticeId(2 * FIRST.0);

#[test]
fn a_notice_is_whole_once_it_is_seen() {
    model(3, || {
        let mut writer = Rank::writer();
        let notices = [(FIRST, INLINE), (IN_NEXT_SLOT, CAPACITY)];
        let readers = READERS.map(|me| {
            let mut reader = writer.other(me);
            thread::spawn(move || (notices.map(|notice| reader.read(notice)), reader))
        });
        assert_eq!(notices.map(|notice| writer.write(notice)), [true; 2]);
        for (seen, mut reader) in readers.map(|reader| reader.join().unwrap()) {
            assert!(notices.into_iter().zip(seen).all(|(notice, seen)| seen || reader.read(notice)));
        }
        assert_eq!(writer.board.unreleased().count(), 0);
    });
}

#[test]
fn a_slot_is_reused_only_after_every_release() {
    race_for_room((FIRST, INLINE), (IN_SAME_SLOT, 8));
}

#[test]
fn data_is_reused_only_after_every_release() {
    race_for_room((FIRST, CAPACITY), (IN_NEXT_SLOT, INLINE + 1));
}

/// The writer publishes `second`, which `first` is in the way of, while the readers take both.
fn race_for_room(first: (NoticeId, usize), second: (NoticeId, usize)) {
    // The readers share no word, so loom sees no reason to try them in the other order.
    model(3, move || race_in_order([1, 2], first, second));
    model(3, move || race_in_order([2, 1], first, second));
}

fn race_in_order(readers: [usize; 2], first: (NoticeId, usize), second: (NoticeId, usize)) {
    let mut writer = Rank::writer();
    assert!(writer.write(first));
    let readers = readers.map(|me| {
        let mut reader = writer.other(me);
        thread::spawn(move || {
            assert!(reader.read(first));
            (reader.read(second), reader)
        })
    });
    while !writer.write(second) {
        thread::yield_now();
    }
    for (seen, mut reader) in readers.map(|reader| reader.join().unwrap()) {
        assert!(seen || reader.read(second));
    }
    assert_eq!(writer.board.unreleased().count(), 0);
}

/// A rank's part of the flags, with only the slots that these models use.
#[repr(C)]
struct Flags {
    notices: [NoticeSlot; 2],
    releases: [AtomicU64; 1],
}

struct Rank {
    board: Board,
    memory: Rc<([Flags; 3], Watched)>,
}

impl Rank {
    fn writer() -> Self {
        let body = || UnsafeCell::new(NoticeBody { readers: 0, label: 0, len: 0, offset: 0, inline: [0; _] });
        let notices = || [(); 2].map(|()| NoticeSlot { id: AtomicU64::default(), body: body() });
        let flags = [(); 3].map(|()| Flags { notices: notices(), releases: Default::default() });
        Self::new(Rc::new((flags, Watched::new(1, CAPACITY))), WRITER)
    }

    fn other(&self, me: usize) -> Self {
        Self::new(self.memory.clone(), me)
    }

    fn new(memory: Rc<([Flags; 3], Watched)>, me: usize) -> Self {
        let flags = NonNull::from(&memory.0);
        let layout = BoardMemory {
            notices: flags.cast(),
            releases: flags.map_addr(|start| start.saturating_add(std::mem::offset_of!(Flags, releases))).cast(),
            flag_stride: size_of::<Flags>(),
            data: memory.1.start(),
            data_stride: CAPACITY,
            capacity: CAPACITY,
            ranks: 3,
        };
        // SAFETY: the memory starts zeroed, we keep it, and it has all that the one writer's two slots need.
        Self { board: unsafe { Board::new(layout, me) }, memory }
    }

    fn write(&mut self, (id, len): (NoticeId, usize)) -> bool {
        let Some(start) = self.board.reserve(Room { id, len, offset: None }) else { return false };
        // SAFETY: the room is reserved.
        self.memory.1.fill(unsafe { NonNull::slice_from_raw_parts(start, len).as_mut() }, id.0 as u8);
        self.board.publish(id, id.0 as u32, READERS.into_iter());
        true
    }

    fn read(&mut self, (id, len): (NoticeId, usize)) -> bool {
        let Some(notice) = self.board.look(WRITER, id) else { return false };
        assert_eq!(notice.label, id.0 as u32);
        // SAFETY: we have yet to release the notice.
        self.memory.1.check(unsafe { notice.data.unwrap().as_ref() }, id.0 as u8, len);
        self.board.release(WRITER, id);
        true
    }
}
