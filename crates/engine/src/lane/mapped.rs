//! Single copies with no system call, where a buffer lies in the host's heap, as those of `MPI_Alloc_mem` do.
//!
//! The receiver reads what comes [by reference](super::freshness), and leaves half to a sender that has nothing else to
//! copy. In an exchange of other data, each rank writes its own.

use bytemuck::bytes_of;
use ferry_datatype::Buffer;
use ferry_params::FastPath;
use ferry_transport::shm::Ticket;
use ferry_transport::{Header, Peer};

use super::freshness::Probe;
use super::rendezvous::{PAGE, Part};
use super::wire::{FrameKind, HeapCopy, Place, Rts};
use super::{Lane, Request};
use crate::Key;

/// Below this, half a copy saves less than the two trips between the cores that it takes to share it.
pub const SHORTEST_SHARED_COPY: usize = 128 << 10;
/// The kernel maps this much around a read fault, but only one page for a write fault.
const FAULT_AROUND: usize = 64 << 10;
/// A write goes in blocks, so that a trial of the slower kind of store is short.
const BLOCK: usize = 128 << 10;
const MOST_OFFERS_SKIPPED: u32 = 256;

/// A rank that is not polling leaves offers in its queue, so each that is not taken up doubles the pause before the next.
#[derive(Default)]
pub struct OfferBackoff {
    pause: u32,
    to_skip: u32,
}

impl Lane {
    /// Starts to move a whole matched message, unless neither buffer lies in the heap.
    pub(super) fn copy_mapped(&mut self, whole: Part) -> bool {
        let (sink, len) = (&self.inbox.requests[whole.receive].sink, whole.range.end);
        let is_readable = whole.rts.place.heap_address().is_some();
        let is_exchange = self.inbox.requests.sending > 0;
        let wants_sender = if is_readable { len >= SHORTEST_SHARED_COPY && !is_exchange } else { is_exchange };
        let is_writable = wants_sender && sink.address().is_some() && whole.rts.place != Place::NOWHERE;
        let target = is_writable.then(|| self.transports.heap_address(whole.peer, &sink.buffer)).flatten();
        match target.map(Place::in_heap) {
            Some(target) if is_readable => self.share(whole, target),
            Some(target) => self.delegate(whole, target),
            None if is_readable => self.read(whole),
            None => return false,
        }
        true
    }

    /// Returns the FIN for it.
    pub(super) fn read_mapped(&mut self, Part { peer, receive, rts, range }: &Part) -> Option<Header> {
        let from = self.view(*peer, rts.place.heap_address()? + range.start as u64, range.len())?;
        let probe = self.inbox.freshness.probe(from.as_bytes()?);
        self.inbox.requests[*receive].sink.put(range.start, from.as_bytes()?);
        Some(rts.fin_after_read(range.len(), probe))
    }

    pub(super) fn write_mapped(&mut self, peer: Peer, from: &Buffer, to: u64) -> bool {
        let Some(to) = self.view(peer, to, from.len()) else { return false };
        for byte in to.as_bytes().unwrap_or_default().iter().step_by(FAULT_AROUND) {
            // SAFETY: it is a reference.
            unsafe { std::ptr::read_volatile(byte) };
        }
        let tuner = self.transports.store_tuners.entry(peer).or_default();
        to.fill_with(0..to.len(), |room| {
            room.chunks_mut(BLOCK).enumerate().for_each(|(index, block)| tuner.pack(from, index * BLOCK, block));
        });
        true
    }

    /// Keeps the data of a message that came by reference, unless that has matched meanwhile, so that its send completes.
    /// That makes two copies after all.
    pub(super) fn take_copy(&mut self, peer: Peer, rts: Rts) {
        let from = rts.place.heap_address().and_then(|from| self.view(peer, from, rts.len as usize));
        if let Some(bytes) = from.as_ref().and_then(Buffer::as_bytes) {
            self.inbox.accept_late_data(peer, rts.send, bytes, rts.fin_after_read(bytes.len(), Some(Probe::Miss)));
        }
    }

    /// Offers a copy to the key's peer. Unless the ticket is [withdrawn](Self::withdraw_offer), the peer does it, and the
    /// request completes.
    pub fn offer_copy(&mut self, key: Key, copy: HeapCopy) -> Option<(Ticket, Request)> {
        if let Some(fewer) = self.offer_backoff.to_skip.checked_sub(1) {
            self.offer_backoff.to_skip = fewer;
            return None;
        }
        let ticket = self.transports.issue_ticket().filter(|_| FastPath::MappedCopy.is_on())?;
        let request = self.start_transfer(key, Buffer::EMPTY, copy.len as usize);
        let header = FrameKind::OfferCopy.header(request.word(), ticket.word());
        // If there is no room, the ticket is simply still there to be withdrawn.
        self.transports.send(key.peer, header, size_of_val(&copy), |room| room.copy_from_slice(bytes_of(&copy)));
        Some((ticket, request))
    }

    /// Says whether the peer had not started on it. The request is then complete.
    pub fn withdraw_offer(&mut self, ticket: Ticket, request: Request) -> bool {
        let is_withdrawn = self.transports.redeem_own(ticket);
        let pause = if is_withdrawn { MOST_OFFERS_SKIPPED.min(2 * self.offer_backoff.pause + 1) } else { 0 };
        self.offer_backoff = OfferBackoff { pause, to_skip: pause / 2 };
        if is_withdrawn {
            self.inbox.requests.complete(request);
        }
        is_withdrawn
    }

    pub(super) fn help_to_copy(&mut self, peer: Peer, request: u64, ticket: u64, copy: HeapCopy) {
        if let [Some(from), Some(_)] = [copy.from, copy.to].map(|address| self.view(peer, address, copy.len as usize))
            && Ticket::from_word(ticket).is_some_and(|ticket| self.transports.redeem(peer, ticket))
        {
            self.write_mapped(peer, &from, copy.to);
            self.send_control(peer, FrameKind::Written.header(request, copy.len));
        }
    }

    /// Reads the first half, and the second too if the sender has not started to write that by then.
    fn share(&mut self, whole: Part, target: Place) {
        let Some(ticket) = self.transports.issue_ticket() else { return self.read(whole) };
        let middle = whole.range.end / 2 / PAGE * PAGE;
        let second = Part { range: middle..whole.range.end, ..whole };
        self.cts(&second, target, Some(ticket));
        self.read(Part { range: 0..middle, ..whole });
        if self.transports.redeem_own(ticket) {
            self.read(second);
        }
    }

    /// Bytes of the heap that `peer` has named.
    fn view(&mut self, peer: Peer, address: u64, len: usize) -> Option<Buffer> {
        let start = self.transports.on_host(peer)?.heap().view(address, len)?;
        // SAFETY: they stay mapped, and their owner leaves them to us while the transfer lasts.
        Some(unsafe { Buffer::from_raw(start.as_ptr(), len) })
    }
}
