//! A lane's board, and the requests that wait for something to change on boards.
//!
//! Such a request has the key of a message, so that a revocation ends it and a report of a hang shows it, like a receive.
//!
//! A board serves all communicators, so its room may be held by a notice whose reader will come only after this rank has
//! gone on. No wait for room is therefore longer than [`PATIENCE`]. The notice then travels as a message.

use std::collections::VecDeque;
use std::ptr::NonNull;
use std::time::{Duration, Instant};

use ferry_params::FastPath;
use ferry_system::topology::Locality;
use ferry_transport::{Boards, NOTICE_SLOTS, Notice, NoticeId, Peer};

use super::{Lane, Request, RequestKind};
use crate::{Envelope, Key, Status};

const PATIENCE: Duration = Duration::from_millis(50);
/// More notices than this do not queue for room.
const MOST_WAITS_FOR_ROOM: usize = 4;
/// Of many waits, a poll checks this many each of the oldest, the newest, and the others in turn.
const SAMPLE: usize = 8;

pub enum Reservation {
    At(NonNull<u8>),
    Later(Request),
    /// Send a message instead.
    Refused,
}

pub enum Sighting {
    Notice(Notice),
    /// An unexpected message of this length has come in its place.
    Message(usize),
    Later(Request),
}

#[derive(Default)]
pub struct Notices {
    boards: Option<Box<dyn Boards>>,
    /// From the oldest on. One that has ended leaves a gap for a while.
    waits: VecDeque<Option<Wait>>,
    /// Where the next poll's turn starts.
    cursor: usize,
    /// Whether the next poll checks every wait.
    is_about_to_sleep: bool,
    waits_for_room: usize,
    /// The slots that were busy when patience last ran out, and still are. Nothing waits for those again.
    overdue: u64,
    /// By slot, the envelope of the latest notice.
    envelopes: Vec<Envelope>,
}

struct Wait {
    request: Request,
    key: Key,
    condition: Condition,
}

#[derive(Clone, Copy)]
enum Condition {
    Arrival,
    Notice(NoticeId),
    Room { id: NoticeId, len: usize, deadline: Instant },
}

impl Notices {
    pub fn new(boards: Option<Box<dyn Boards>>) -> Self {
        Self { boards, ..Self::default() }
    }

    pub fn has_waits(&self) -> bool {
        !self.waits.is_empty()
    }

    /// The writer whose notice the only wait is for.
    pub fn only_awaited(&self) -> Option<Peer> {
        let wait = self.waits.front().filter(|_| self.waits.len() == 1)?.as_ref()?;
        matches!(wait.condition, Condition::Notice(_)).then_some(wait.key.peer)
    }

    /// Asks those that are waited for to wake this rank. Says whether the sleep must be short.
    pub fn before_sleep(&mut self) -> bool {
        let Some(boards) = self.boards.as_mut().filter(|_| !self.waits.is_empty()) else { return false };
        self.is_about_to_sleep = true;
        if self.waits_for_room > 0 {
            boards.ask_for_room();
        }
        let others = self.waits.iter().flatten().filter(|wait| !matches!(wait.condition, Condition::Room { .. }));
        others.fold(self.waits_for_room > 0, |is_short, wait| is_short | boards.ask_for_notice(wait.key.peer))
    }
}

impl Lane {
    #[inline]
    pub fn boards(&mut self) -> &mut dyn Boards {
        self.notices.boards.as_deref_mut().expect("only a rank that has a board uses it")
    }

    pub fn locality(&mut self, key: Key) -> Result<Locality, Request> {
        self.boards().locality(key.peer).ok_or_else(|| self.wait_for(key, Condition::Arrival))
    }

    #[inline]
    pub fn reserve(&mut self, key: Key, id: NoticeId, len: usize) -> Reservation {
        if !FastPath::Boards.is_on() {
            return Reservation::Refused;
        } else if let Some(start) = self.boards().reserve(id, len) {
            self.notices.overdue &= !(1 << id.slot());
            return Reservation::At(start);
        }
        self.queue_for_room(key, id, len)
    }

    #[inline]
    pub fn publish(&mut self, id: NoticeId, envelope: Envelope, readers: &[Peer]) {
        self.boards().publish(id, envelope.source, readers);
        self.transports.frame_counts.sent_on_host += 1;
        self.notices.envelopes.resize(NOTICE_SLOTS, envelope);
        self.notices.envelopes[id.slot()] = envelope;
    }

    pub fn seek(&mut self, key: Key, id: NoticeId) -> Sighting {
        // The board comes second, since a message may stand for a notice that is later than the one sought.
        let message = self.inbox.unexpected.find_message(key);
        match (self.boards().look(key.peer, id), message) {
            (Some(notice), _) => Sighting::Notice(notice),
            (None, Some(position)) => Sighting::Message(self.inbox.unexpected.get(position).1.len),
            (None, None) => Sighting::Later(self.wait_for(key, Condition::Notice(id))),
        }
    }

    pub fn unread_notices(&mut self) -> Vec<Envelope> {
        let Notices { boards, envelopes, .. } = &mut self.notices;
        let mut unread = Vec::new();
        for (peer, slots) in boards.iter_mut().flat_map(|boards| boards.unreleased()) {
            let own = envelopes.iter().enumerate().filter(|(slot, _)| slots & 1 << slot != 0);
            unread.extend(own.map(|(_, envelope)| Envelope { key: Key { peer, ..envelope.key }, ..*envelope }));
        }
        unread
    }

    /// Completes the waits that are over, and says whether there were any.
    #[inline(never)]
    pub(super) fn poll_notices(&mut self) -> bool {
        let (len, cursor, before) = (self.notices.waits.len(), self.notices.cursor, self.inbox.requests.completed);
        if std::mem::take(&mut self.notices.is_about_to_sleep) || len <= 3 * SAMPLE {
            (0..len).for_each(|index| self.check_wait(index));
            self.notices.cursor = len;
        } else {
            let turn = cursor.min(len)..(cursor + SAMPLE).min(len);
            (0..SAMPLE).chain(len - SAMPLE..len).chain(turn).for_each(|index| self.check_wait(index));
            self.notices.cursor += SAMPLE;
        }
        let Notices { waits, cursor, .. } = &mut self.notices;
        while waits.pop_front_if(|wait| wait.is_none()).or_else(|| waits.pop_back_if(|wait| wait.is_none())).is_some() {
        }
        if *cursor >= len {
            waits.retain(Option::is_some);
            *cursor = 0;
        }
        self.inbox.requests.completed != before
    }

    #[cold]
    fn queue_for_room(&mut self, key: Key, id: NoticeId, len: usize) -> Reservation {
        let busy = self.boards().busy_slots();
        let Notices { overdue, waits_for_room, .. } = &mut self.notices;
        *overdue &= busy;
        let obstacles = if busy & 1 << id.slot() != 0 { 1 << id.slot() } else { busy };
        if obstacles & *overdue != 0 || *waits_for_room == MOST_WAITS_FOR_ROOM || obstacles == 0 {
            return Reservation::Refused;
        }
        *waits_for_room += 1;
        Reservation::Later(self.wait_for(key, Condition::Room { id, len, deadline: Instant::now() + PATIENCE }))
    }

    fn wait_for(&mut self, key: Key, condition: Condition) -> Request {
        let (request, record) = self.inbox.requests.allocate(0);
        (record.kind, record.envelope.key) = (RequestKind::Board, key);
        self.notices.waits.push_back(Some(Wait { request, key, condition }));
        self.note_start(request);
        request
    }

    fn check_wait(&mut self, index: usize) {
        let Some(Wait { request, key, condition }) = self.notices.waits[index] else { return };
        // A revocation ends the request without a word to this list.
        if self.inbox.requests.find_pending(request).is_some_and(|record| matches!(record.kind, RequestKind::Board)) {
            if !self.is_met(key, condition) {
                return;
            }
            self.inbox.requests.finish(request, Status::EMPTY);
        }
        self.notices.waits_for_room -= usize::from(matches!(condition, Condition::Room { .. }));
        self.notices.waits[index] = None;
    }

    fn is_met(&mut self, key: Key, condition: Condition) -> bool {
        match condition {
            Condition::Arrival => self.boards().locality(key.peer).is_some(),
            Condition::Notice(id) => {
                self.boards().look(key.peer, id).is_some() || self.inbox.unexpected.find_message(key).is_some()
            }
            Condition::Room { id, len, .. } if self.boards().has_room(id, len) => true,
            Condition::Room { deadline, .. } if Instant::now() < deadline => false,
            Condition::Room { .. } => {
                self.notices.overdue = self.boards().busy_slots();
                true
            }
        }
    }
}
