//! A lane's board, and the requests that wait for something to change on boards.
//!
//! Such a request has the key of a message, so that a revocation ends it and a report of a hang shows it, like a receive.
//!
//! A board serves all communicators, so its room may be held by a notice whose reader will come only after this rank has
//! gone on. So a wait for room lasts only milliseconds, and none begins where it is likely to be in vain. The notice then
//! travels as a message.

use std::collections::VecDeque;
use std::ptr::NonNull;
use std::time::{Duration, Instant};

use ferry_params::FastPath;
use ferry_system::topology::Locality;
use ferry_transport::{Boards, NOTICE_SLOTS, Notice, NoticeId, Peer, Room};

use super::{Lane, Request, RequestKind};
use crate::{ANY_PEER, Envelope, Key, Status};

/// With more waits than this, a notice does not wait for room.
const MOST_WAITS: usize = 24;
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
    /// The deadline has passed.
    Overdue,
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
    waits_with_deadline: usize,
    /// The slots of the notices that were in the way when a wait ran out of time. Nothing waits for those again.
    overdue: u64,
    /// By slot, the envelope of the latest notice.
    envelopes: Box<[Envelope]>,
}

struct Wait {
    request: Request,
    key: Key,
    condition: Condition,
}

#[derive(Clone, Copy)]
enum Condition {
    Arrival,
    Notice(NoticeId, Option<Instant>),
    Room(Room, Instant),
}

impl Condition {
    fn has_deadline(&self) -> bool {
        matches!(self, Self::Notice(_, Some(_)) | Self::Room(..))
    }
}

impl Notices {
    pub fn new(boards: Option<Box<dyn Boards>>) -> Self {
        let blank = Envelope { key: Key { context: 0, peer: ANY_PEER, tag: 0 }, source: 0 };
        let envelopes = vec![blank; if boards.is_some() { NOTICE_SLOTS } else { 0 }].into();
        Self { boards, envelopes, ..Self::default() }
    }

    pub fn has_waits(&self) -> bool {
        !self.waits.is_empty()
    }

    /// The writer whose notice the only wait is for.
    pub fn only_awaited(&self) -> Option<Peer> {
        let wait = self.waits.front().filter(|_| self.waits.len() == 1)?.as_ref()?;
        matches!(wait.condition, Condition::Notice(..)).then_some(wait.key.peer)
    }

    /// Whether the call with this key should wait for the notices in these slots to be released. Not if one is of another
    /// call that is itself waiting, since the ranks may have started the two in different orders, and then each would wait
    /// for the other. An earlier call on the same communicator is safe, since that does not wait for a later one's room.
    fn are_worth_awaiting(&self, slots: u64, key: Key) -> bool {
        let is_rival = |call: Key| {
            let is_waiting = |wait: &Wait| (wait.key.context, wait.key.tag) == (call.context, call.tag);
            (call.context != key.context || call.tag > key.tag) && self.waits.iter().flatten().any(is_waiting)
        };
        let mut calls = self.envelopes.iter().enumerate().filter(|(slot, _)| slots & 1 << slot != 0);
        slots != 0
            && slots & self.overdue == 0
            && self.waits.len() <= MOST_WAITS
            && !calls.any(|(_, it)| is_rival(it.key))
    }

    /// Asks those that are waited for to wake this rank. Says whether the sleep must be short.
    pub fn before_sleep(&mut self) -> bool {
        let Some(boards) = self.boards.as_mut().filter(|_| !self.waits.is_empty()) else { return false };
        self.is_about_to_sleep = true;
        let is_short = self.waits_with_deadline > 0;
        if is_short {
            boards.ask_for_room();
        }
        let others = self.waits.iter().flatten().filter(|wait| !matches!(wait.condition, Condition::Room(..)));
        others.fold(is_short, |is_short, wait| is_short | boards.ask_for_notice(wait.key.peer))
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
    pub fn reserve(&mut self, key: Key, room: Room, patience: Duration) -> Reservation {
        if !FastPath::Boards.is_on() {
            return Reservation::Refused;
        } else if let Some(start) = self.boards().reserve(room) {
            self.notices.overdue &= !(1 << room.id.slot());
            return Reservation::At(start);
        }
        self.queue_for_room(key, room, patience)
    }

    #[inline]
    pub fn publish(&mut self, id: NoticeId, envelope: Envelope, readers: &[Peer]) {
        self.boards().publish(id, envelope.source, readers);
        self.transports.frame_counts.sent_on_host += 1;
        self.notices.envelopes[id.slot()] = envelope;
    }

    pub fn seek(&mut self, key: Key, id: NoticeId, deadline: Option<Instant>) -> Sighting {
        // The board comes second, since a message may stand for a notice that is later than the one sought.
        let message = self.inbox.unexpected.find_message(key);
        match (self.boards().look(key.peer, id), message) {
            (Some(notice), _) => Sighting::Notice(notice),
            (None, Some(position)) => Sighting::Message(self.inbox.unexpected.get(position).1.len),
            (None, None) if has_passed(deadline) => Sighting::Overdue,
            (None, None) => Sighting::Later(self.wait_for(key, Condition::Notice(id, deadline))),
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
        waits.truncate(waits.iter().rposition(Option::is_some).map_or(0, |last| last + 1));
        waits.drain(..waits.iter().position(Option::is_some).unwrap_or(0));
        if *cursor >= len {
            waits.retain(Option::is_some);
            *cursor = 0;
        }
        self.inbox.requests.completed != before
    }

    #[cold]
    fn queue_for_room(&mut self, key: Key, room: Room, patience: Duration) -> Reservation {
        if self.boards().obstacles(room).is_some_and(|obstacles| !self.notices.are_worth_awaiting(obstacles, key)) {
            return Reservation::Refused;
        }
        Reservation::Later(self.wait_for(key, Condition::Room(room, Instant::now() + patience)))
    }

    fn wait_for(&mut self, key: Key, condition: Condition) -> Request {
        let (request, record) = self.inbox.requests.allocate(0);
        (record.kind, record.envelope.key) = (RequestKind::Board, key);
        self.notices.waits_with_deadline += usize::from(condition.has_deadline());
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
        self.notices.waits_with_deadline -= usize::from(condition.has_deadline());
        self.notices.waits[index] = None;
    }

    fn is_met(&mut self, key: Key, condition: Condition) -> bool {
        match condition {
            Condition::Arrival => self.boards().locality(key.peer).is_some(),
            Condition::Notice(id, deadline) => {
                self.boards().look(key.peer, id).is_some()
                    || self.inbox.unexpected.find_message(key).is_some()
                    || has_passed(deadline)
            }
            Condition::Room(room, deadline) => {
                let Some(obstacles) = self.boards().obstacles(room) else { return true };
                if Instant::now() >= deadline {
                    self.notices.overdue |= obstacles;
                }
                !self.notices.are_worth_awaiting(obstacles, key)
            }
        }
    }
}

fn has_passed(deadline: Option<Instant>) -> bool {
    deadline.is_some_and(|deadline| Instant::now() >= deadline)
}
