//! The rendezvous protocol, from the match of an RTS on: the receiver's CTS, the copy, and the FIN.
//!
//! On a host there are several [`CopyMethod`]s, and all put the sender to work. Yet a sender that is away computing holds
//! nothing up, since its part comes with a ticket, and the receiver takes the ticket back and reads that part too.
//! Whatever the kernel refuses to copy is streamed. A buffer in the host's heap needs none of this: see [`super::mapped`].

use std::ops::Range;
use std::time::{Duration, Instant};

use ferry_datatype::Buffer;
use ferry_system::RemoteMemory;
use ferry_transport::shm::Ticket;
use ferry_transport::{Header, Peer, Receiver, RemoteKey};

use super::Lane;
use super::copy_method::CopyMethod;
use super::inbox::PROTOCOL_ERROR;
use super::outbox::{Control, QueuedSend};
use super::request_table::{Request, RequestKind, RequestRecord};
use super::wire::{Cts, FrameKind, HeapCopy, LentPiece, Place, Rts};

/// How long a sender that runs again gets to start on its part.
const TIME_TO_RESUME: Duration = Duration::from_micros(50);
pub const PAGE: usize = 4096;

/// Work that a frame calls for, and that needs the transports.
pub enum Action {
    SendControl(Peer, Header),
    Rendezvous { receive: Request, rts: Rts },
    Read { receive: Request, rts: Rts, rkey: RemoteKey },
    EndRdma(Peer, [u64; 2]),
    AnswerCts { peer: Peer, send: Request, receive: u64, cts: Cts },
    TakeCopy(Peer, Rts),
    HelpToCopy { peer: Peer, request: u64, ticket: u64, copy: HeapCopy },
    Borrow { peer: Peer, receive: Request, send: u64, piece: LentPiece },
    FailUnreadable(Peer, Request),
    LateData(Peer, Vec<Request>),
    ReviewThrottles,
}

/// A range of a matched message.
#[derive(Clone)]
pub struct Part {
    pub peer: Peer,
    pub receive: Request,
    pub rts: Rts,
    pub range: Range<usize>,
}

impl Lane {
    #[inline(never)]
    pub fn run_actions(&mut self) {
        let mut actions = std::mem::take(&mut self.inbox.actions);
        for action in actions.drain(..) {
            match action {
                Action::SendControl(peer, header) => self.send_control(peer, header),
                Action::Rendezvous { receive, rts } => self.start_rendezvous(receive, rts),
                Action::Read { receive, rts, rkey } if rts.place == Place::ON_GPU => {
                    self.read_by_ipc(receive, rts, rkey)
                }
                Action::Read { receive, rts, rkey } => self.read_by_rdma(receive, rts, rkey),
                Action::EndRdma(peer, label) => self.end_rdma(peer, label),
                Action::AnswerCts { peer, send, receive, cts } => self.answer_cts(peer, send, receive, cts),
                Action::TakeCopy(peer, rts) => self.take_copy(peer, rts),
                Action::HelpToCopy { peer, request, ticket, copy } => self.help_to_copy(peer, request, ticket, copy),
                Action::Borrow { peer, receive, send, piece } => self.borrow(peer, receive, send, piece),
                Action::FailUnreadable(peer, receive) => self.fail_unreadable(peer, receive),
                Action::LateData(peer, deferred) => self.send_late_data(peer, deferred),
                Action::ReviewThrottles => self.review_throttles(),
            }
        }
        // An action may have left another.
        actions.append(&mut self.inbox.actions);
        self.inbox.actions = actions;
    }

    /// Reads a part whose sender has not started on it, and says whether there was one. A sender that only waits for a
    /// processor will do its part, and faster than the kernel would.
    #[cold]
    pub fn take_over(&mut self) -> bool {
        if self.delegated.iter().all(|(_, part)| !self.transports.is_running(part.peer)) {
            self.no_sender_ran = Some(Instant::now());
        }
        if self.no_sender_ran.is_some_and(|then| then.elapsed() < TIME_TO_RESUME) {
            return false;
        }
        while let Some(place) = self.delegated.iter().rposition(|(_, part)| self.transports.is_running(part.peer)) {
            let (ticket, part) = self.delegated.remove(place);
            if self.transports.redeem_own(ticket) {
                self.read(part);
                return true;
            }
        }
        false
    }

    pub fn send_control(&mut self, peer: Peer, header: Header) {
        if self.outbox.has_backlog_for(peer) || !self.transports.send(peer, header, 0, |_| ()) {
            self.outbox.post_control(peer, Control(header, None), &mut self.transports);
        }
    }

    pub fn start_rendezvous(&mut self, receive: Request, rts: Rts) {
        let record = &self.inbox.requests[receive];
        let (peer, len, place) =
            (record.envelope.key.peer, record.len.min(record.sink.buffer.len()), record.sink.address());
        let part = |range| Part { peer, receive, rts, range };
        if len < record.len {
            self.end_part(&part(len..record.len), rts.fin(record.len - len));
        }
        if len == 0 || self.copy_mapped(part(0..len)) {
            return;
        }
        let direct = self.single_copy_min.filter(|_| rts.place.private_address().is_some()).zip(place);
        match direct.filter(|_| self.transports.on_host(peer).is_some_and(|shm| shm.remote_memory(peer).is_some())) {
            Some((least, place)) if len >= least.max(2 * PAGE) => {
                match self.copy_tuner.choose(receive, len, self.inbox.requests.sending > 0) {
                    CopyMethod::CmaWrite => self.delegate(part(0..len), Place::private(place)),
                    CopyMethod::SplitCma => {
                        let middle = len / 2 / PAGE * PAGE;
                        self.delegate(part(middle..len), Place::private(place));
                        self.read(part(0..middle));
                    }
                    CopyMethod::TwoCopy => self.delegate(part(0..len), Place::NOWHERE),
                }
            }
            Some(_) => self.delegate(part(0..len), Place::NOWHERE),
            None => self.cts(&part(0..len), Place::NOWHERE, None),
        }
    }

    /// Asks the sender for a part that this side could also read.
    pub(super) fn delegate(&mut self, part: Part, place: Place) {
        let ticket = self.transports.issue_ticket();
        self.cts(&part, place, ticket);
        let requests = &mut self.inbox.requests;
        self.delegated.retain(|(_, part)| requests.find(part.receive).is_some_and(|record| record.remaining > 0));
        self.delegated.extend(ticket.map(|ticket| (ticket, part)));
    }

    pub(super) fn cts(&mut self, part: &Part, place: Place, ticket: Option<Ticket>) {
        let ticket = ticket.map_or(0, Ticket::word);
        let cts = Cts { start: part.range.start as u64, end: part.range.end as u64, place, ticket };
        let header = FrameKind::Cts.header(part.rts.send, part.receive.word());
        self.outbox.post_control(part.peer, Control(header, Some(cts)), &mut self.transports);
    }

    /// Asks the sender for the part if it cannot be read.
    pub(super) fn read(&mut self, part: Part) {
        match self.read_mapped(&part).or_else(|| self.read_by_cma(&part)) {
            Some(fin) => self.end_part(&part, fin),
            None => self.cts(&part, Place::NOWHERE, None),
        }
    }

    /// Returns the FIN for it.
    fn read_by_cma(&mut self, Part { peer, receive, rts, range }: &Part) -> Option<Header> {
        let (from, to) = (rts.place.private_address()?, self.inbox.requests[*receive].sink.address()?);
        // SAFETY: the part lies within the receive's buffer.
        let read =
            |memory: RemoteMemory| unsafe { memory.read(from + range.start as u64, to.add(range.start), range.len()) };
        self.single_copy_min.and_then(|_| self.copy(*peer, read).then(|| rts.fin(range.len())))
    }

    fn end_part(&mut self, part: &Part, fin: Header) {
        self.send_control(part.peer, fin);
        self.inbox.requests.advance(part.receive, part.range.len());
        self.copy_tuner.observe(&mut self.inbox.requests);
    }

    fn answer_cts(&mut self, peer: Peer, send: Request, receive: u64, cts: Cts) {
        // The ticket comes first: once the receiver has taken it back, the send may be long gone.
        if let Some(ticket) = Ticket::from_word(cts.ticket)
            && !self.transports.redeem(peer, ticket)
        {
            return;
        }
        let unsent = cts.start as usize..cts.end as usize;
        let (start, len) = (unsent.start, unsent.len());
        let is_it = |record: &&mut RequestRecord| {
            matches!(record.kind, RequestKind::Send(_))
                && record.envelope.key.peer == peer
                && unsent.end <= record.len
                && len <= record.remaining
        };
        let Some(buffer) = self.inbox.requests.find(send).filter(is_it).map(|record| &record.sink.buffer) else {
            return self.inbox.lost(peer, PROTOCOL_ERROR);
        };
        // SAFETY: the range lies within the send's buffer, and the receiver has named its own in the CTS.
        let is_written = buffer.contiguous().is_some_and(|from| unsafe {
            match (cts.place.private_address(), cts.place.heap_address()) {
                (Some(to), _) => self.copy(peer, |memory| memory.write(to + cts.start, from.add(start), len)),
                (_, Some(to)) => self.write_mapped(peer, &Buffer::from_raw(from.add(start), len), to + cts.start),
                _ => false,
            }
        });
        if is_written {
            self.send_control(peer, FrameKind::Written.header(receive, len as u64));
            self.inbox.requests.advance(send, len);
        } else {
            self.post(QueuedSend::Stream { send, target: receive, unsent, len });
        }
    }

    /// Tries a single copy (CMA). After one refusal no more are tried with that peer.
    fn copy(&mut self, peer: Peer, copy: impl FnOnce(RemoteMemory) -> std::io::Result<()>) -> bool {
        let Some(shm) = self.transports.on_host(peer) else { return false };
        let copied = shm.remote_memory(peer).is_some_and(|memory| copy(memory).is_ok());
        if !copied {
            shm.forget_remote_memory(peer);
        }
        copied
    }
}
