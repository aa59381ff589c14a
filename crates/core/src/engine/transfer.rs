//! Moves an offered message once it has matched.
//!
//! On a host there are several [`Route`]s, and all put the sender to work. Yet a sender that is away computing holds
//! nothing up, since its share comes with a ticket, and the receiver takes the ticket back and reads that share too.
//! Whatever the kernel refuses to copy is streamed.

use std::num::NonZeroU32;
use std::ops::Range;

use ferry_transport::shm::Ticket;
use ferry_transport::{Grant, Header, Peer, Receiver};

use super::inbox::NONSENSE;
use super::outbox::{Control, Parcel};
use super::routes::Route;
use super::slots::{Request, Role, Slot};
use super::wire::{Fetch, Kind, Offer};
use super::{Engine, Links};

const PAGE: usize = 4096;

/// Work that a frame calls for, and that needs the transports.
pub enum Chore {
    Tell(Peer, Header),
    Obtain { receive: Request, offer: Offer },
    Read { receive: Request, offer: Offer, grant: Grant },
    EndCopy(Peer, [u64; 2]),
    Serve { peer: Peer, send: Request, receive: u64, fetch: Fetch },
    Supply(Peer, Vec<Request>),
    ReviewHolds,
}

/// A range of a matched message.
#[derive(Clone)]
pub struct Share {
    pub peer: Peer,
    receive: Request,
    offer: Offer,
    range: Range<usize>,
}

impl Engine {
    #[inline(never)]
    pub(super) fn do_chores(&mut self) {
        let mut chores = std::mem::take(&mut self.inbox.chores);
        for chore in chores.drain(..) {
            match chore {
                Chore::Tell(peer, header) => self.tell(peer, header),
                Chore::Obtain { receive, offer } => self.obtain(receive, offer),
                Chore::Read { receive, offer, grant } => self.read_granted(receive, offer, grant),
                Chore::EndCopy(peer, label) => self.end_copy(peer, label),
                Chore::Serve { peer, send, receive, fetch } => self.serve(peer, send, receive, fetch),
                Chore::Supply(peer, deferred) => self.supply(peer, deferred),
                Chore::ReviewHolds => self.review_holds(),
            }
        }
        self.inbox.chores = chores;
    }

    /// Reads a share whose sender has not started on it, and says whether there was one.
    #[cold]
    pub(super) fn take_over(&mut self) -> bool {
        // A sender that only waits for a processor will do its share, and faster than the kernel would.
        let is_busy = |links: &mut Links, peer| links.on_host(peer).is_none_or(|link| link.peer_is_running());
        while let Some(place) = self.delegated.iter().rposition(|(_, share)| is_busy(&mut self.links, share.peer)) {
            let (ticket, share) = self.delegated.remove(place);
            if self.links.on_host(share.peer).is_some_and(|link| link.take_back(ticket)) {
                self.read(share);
                return true;
            }
        }
        false
    }

    pub(super) fn tell(&mut self, peer: Peer, header: Header) {
        if self.outbox.holds_for(peer) || !self.links.send(peer, header, 0, |_| ()) {
            self.outbox.post_control(peer, Control(header, None), &mut self.links);
        }
    }

    pub(super) fn obtain(&mut self, receive: Request, offer: Offer) {
        let slot = &self.inbox.slots[receive];
        let (peer, len, place) = (slot.envelope.key.peer, slot.len.min(slot.sink.buffer.len()), slot.sink.address());
        let share = |range| Share { peer, receive, offer, range };
        if len < slot.len {
            self.count_as_taken(&share(len..slot.len));
        }
        let direct = self.single_copy_min.filter(|_| offer.address != 0).zip(place);
        match direct.filter(|_| self.links.on_host(peer).is_some_and(|link| link.remote_memory().is_some())) {
            _ if len == 0 => {}
            Some((least, place)) if len >= least.max(2 * PAGE) => {
                match self.routes.choose(receive, len, self.inbox.slots.sending > 0) {
                    Route::Push => self.delegate(share(0..len), place.expose_provenance() as u64),
                    Route::Halves => {
                        let middle = len / 2 / PAGE * PAGE;
                        self.delegate(share(middle..len), place.expose_provenance() as u64);
                        self.read(share(0..middle));
                    }
                    Route::Ring => self.delegate(share(0..len), 0),
                }
            }
            Some(_) => self.delegate(share(0..len), 0),
            None => self.fetch(&share(0..len), 0, None),
        }
    }

    /// Asks the sender for a share that this side could also read.
    fn delegate(&mut self, share: Share, address: u64) {
        let ticket = self.links.on_host(share.peer).and_then(|link| link.issue_ticket());
        self.fetch(&share, address, ticket);
        let slots = &mut self.inbox.slots;
        self.delegated.retain(|(_, share)| slots.find(share.receive).is_some_and(|slot| slot.remaining > 0));
        self.delegated.extend(ticket.map(|ticket| (ticket, share)));
    }

    fn fetch(&mut self, share: &Share, address: u64, ticket: Option<Ticket>) {
        let ticket = ticket.map_or(0, |ticket| ticket.0.get().into());
        let fetch = Fetch { start: share.range.start as u64, end: share.range.end as u64, address, ticket };
        let header = Kind::Fetch.header(share.offer.send, share.receive.word());
        self.outbox.post_control(share.peer, Control(header, Some(fetch)), &mut self.links);
    }

    fn read(&mut self, share: Share) {
        let (start, len) = (share.range.start, share.range.len());
        let place = self.inbox.slots[share.receive].sink.address().expect("only contiguous shares are read");
        // SAFETY: the share lies within the receive's buffer.
        if self.copy(share.peer, |memory| unsafe {
            memory.read(share.offer.address + start as u64, place.add(start), len)
        }) {
            self.count_as_taken(&share);
        } else {
            self.fetch(&share, 0, None);
        }
    }

    fn count_as_taken(&mut self, share: &Share) {
        self.tell(share.peer, Kind::Taken.header(share.offer.send, share.range.len() as u64));
        self.inbox.slots.advance(share.receive, share.range.len());
        self.routes.observe(&mut self.inbox.slots);
    }

    fn serve(&mut self, peer: Peer, send: Request, receive: u64, fetch: Fetch) {
        // First, because once the receiver has taken the ticket back the send may be long gone.
        if let Some(ticket) = NonZeroU32::new(fetch.ticket as u32).map(Ticket)
            && !self.links.on_host(peer).is_some_and(|link| link.redeem(ticket))
        {
            return;
        }
        let unsent = fetch.start as usize..fetch.end as usize;
        let (start, len) = (unsent.start, unsent.len());
        let is_it = |slot: &&mut Slot| {
            matches!(slot.role, Role::Send(_))
                && slot.envelope.key.peer == peer
                && unsent.end <= slot.len
                && len <= slot.remaining
        };
        let Some(buffer) = self.inbox.slots.find(send).filter(is_it).map(|slot| &slot.sink.buffer) else {
            return self.inbox.lost(peer, NONSENSE);
        };
        if let Some(from) = buffer.contiguous().filter(|_| fetch.address != 0)
            // SAFETY: the range lies within the send's buffer, and the receiver has offered its own.
            && self.copy(peer, |memory| unsafe { memory.write(fetch.address + fetch.start, from.add(start), len) })
        {
            self.tell(peer, Kind::Placed.header(receive, len as u64));
            self.inbox.slots.advance(send, len);
        } else {
            self.post(Parcel::Stream { send, target: receive, unsent, len });
        }
    }

    /// Tries a kernel copy. After one refusal no more are tried with that peer.
    fn copy(
        &mut self,
        peer: Peer,
        copy: impl FnOnce(ferry_transport::shm::RemoteMemory) -> std::io::Result<()>,
    ) -> bool {
        let Some(link) = self.links.on_host(peer) else { return false };
        let copied = link.remote_memory().is_some_and(|memory| copy(memory).is_ok());
        if !copied {
            link.forget_remote_memory();
        }
        copied
    }
}
