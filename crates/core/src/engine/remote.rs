//! Copies by a network that reaches other hosts' memory: of offered messages, and for one-sided calls.
//!
//! The sender of a large message exposes it and encloses the grant in its offer. The receiver reads it straight into
//! place, and says that it is [taken](Kind::Taken). Scattered data, and memory that cannot be exposed, is streamed.

use std::ptr::NonNull;

use ferry_transport::{Direction, Exposure, Grant, Peer, RemoteCopy};

use super::slots::{Manner, Request, Role, Slots};
use super::wire::{Envelope, Key, Kind, Offer};
use super::{Engine, Links};
use crate::datatype::Buffer;

/// The most sends that keep memory pinned while they wait for their receives.
const MOST_LOANS: usize = 128;

/// The sends whose buffers are exposed.
#[derive(Default)]
pub struct Loans {
    all: Vec<(Request, Exposure)>,
    /// `Slots::completed` at the last look for those that have ended.
    completed: u32,
}

impl Links {
    /// Exposes the buffer of a send, if that is worth trying and can be done.
    pub(super) fn grant(&mut self, to: Peer, send: Request, slots: &Slots) -> Option<Grant> {
        self.remote_access(to)?;
        // An offer that found the network full comes here again. A loan for an earlier holder of the name may linger.
        self.withdraw_loans(|it| it == send);
        let buffer = &slots[send].sink.buffer;
        let memory = row(buffer.contiguous()?, buffer.len()).filter(|_| self.loans.all.len() < MOST_LOANS)?;
        // SAFETY: only the receiver learns the grant, and the send stays pending until it has finished reading.
        let (exposure, grant) = unsafe { self.remote_access(to)?.expose(memory, false) }?;
        self.loans.all.push((send, exposure));
        Some(grant)
    }

    #[inline]
    pub(super) fn end_loans(&mut self, slots: &mut Slots) {
        if !self.loans.all.is_empty()
            && std::mem::replace(&mut self.loans.completed, slots.completed) != slots.completed
        {
            self.withdraw_loans(|send| slots.find_pending(send).is_none());
        }
    }

    fn withdraw_loans(&mut self, mut has_ended: impl FnMut(Request) -> bool) {
        let mut loans = std::mem::take(&mut self.loans.all);
        for (_, exposure) in loans.extract_if(.., |loan| has_ended(loan.0)) {
            self.fabric().into_iter().for_each(|fabric| fabric.withdraw(exposure));
        }
        self.loans.all = loans;
    }
}

impl Engine {
    /// Starts to copy between a buffer and memory that `key.peer` has granted, unless the buffer is scattered or no
    /// network reaches that peer's memory. The request completes when the bytes are in place.
    pub fn copy_remotely(&mut self, key: Key, direction: Direction, remote: Grant, buffer: &Buffer) -> Option<Request> {
        let (local, network) = (row(buffer.contiguous()?, buffer.len())?, self.links.remote_access(key.peer)?);
        let (request, slot) = self.inbox.slots.allocate(0);
        (slot.role, slot.envelope) = (Role::Send(Manner::Plain), Envelope { key, source: 0 });
        (slot.sink, slot.len, slot.remaining) = (buffer.clone().into(), buffer.len(), buffer.len());
        self.inbox.slots.sending += 1;
        // SAFETY: a buffer is valid until its request completes.
        unsafe { network.copy(RemoteCopy { peer: key.peer, direction, remote, local, label: [request.word(), 0] }) };
        Some(request)
    }

    /// Reads a matched message whose offer came with a grant, if all of it has a place to land.
    pub(super) fn read_granted(&mut self, receive: Request, offer: Offer, remote: Grant) {
        let slot = &self.inbox.slots[receive];
        let (peer, local) = (slot.envelope.key.peer, slot.sink.landing(0, slot.len).and_then(|it| row(it, slot.len)));
        let (Some(local), Some(network)) = (local, self.links.remote_access(peer)) else {
            return self.obtain(receive, offer);
        };
        let label = [receive.word(), offer.send];
        // SAFETY: a buffer is valid until its request completes.
        unsafe { network.copy(RemoteCopy { peer, direction: Direction::Read, remote, local, label }) };
    }

    /// The label holds our request, and the peer's send if there is one.
    pub(super) fn end_copy(&mut self, peer: Peer, [request, send]: [u64; 2]) {
        let request = Request::from_bits(request as u32);
        let slot = &self.inbox.slots[request];
        let len = slot.len;
        if matches!(slot.role, Role::Receive) {
            self.tell(peer, Kind::Taken.header(send, len as u64));
            self.inbox.slots[request].sink.landed(0, len);
        }
        self.inbox.slots.advance(request, len);
    }
}

fn row(start: *mut u8, len: usize) -> Option<NonNull<[u8]>> {
    Some(NonNull::slice_from_raw_parts(NonNull::new(start).filter(|_| len > 0)?, len))
}
