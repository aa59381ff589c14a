//! The transfers with one peer's memory that are under way, cut into pieces that the driver takes.

use std::collections::VecDeque;
use std::io;
use std::ptr::NonNull;
use std::sync::Arc;

use super::driver::{Access, Driver, Local};
use super::endpoint::Endpoint;
use super::rails::Link;
use super::registry::Registration;
use super::slots::Purpose;
use crate::{Receiver, RemoteKey, Transfer, TransferKind};

/// How many of the endpoint's slots one peer's transfers may tie up.
const PIECES: usize = 32;
/// What the driver needs for an atomic transfer.
const ATOMIC_ROOM: usize = 3 * size_of::<u64>();

pub struct Transfers<D: Driver> {
    /// In the order submitted. The first has the number `retired`.
    queue: VecDeque<Progress<D>>,
    retired: u64,
    /// How many of them have had all their pieces posted.
    started: usize,
    /// How many pieces the driver has, and whether one of them is atomic.
    pieces: usize,
    is_atomic_pending: bool,
    /// The key that was last used, since importing one takes as long as a short transfer.
    key: Option<(RemoteKey, Arc<D::Key>)>,
}

struct Progress<D: Driver> {
    transfer: Transfer,
    registration: Option<Arc<Registration<D>>>,
    /// Whether the bytes pass through bounce buffers.
    is_staged: bool,
    key: Option<Arc<D::Key>>,
    /// The bytes that have been posted, and the pieces of them that the driver has.
    posted: usize,
    pieces: usize,
}

// SAFETY: the local memory of a transfer is valid for whichever thread polls.
unsafe impl<D: Driver> Send for Transfers<D> {}

impl<D: Driver> Default for Transfers<D> {
    fn default() -> Self {
        Self { queue: VecDeque::new(), retired: 0, started: 0, pieces: 0, is_atomic_pending: false, key: None }
    }
}

impl<D: Driver> Transfers<D> {
    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    /// Whether they only wait to be reported.
    pub fn are_over(&self) -> bool {
        self.started == self.queue.len() && self.pieces == 0
    }

    pub fn forget_key(&mut self) {
        self.key = None;
    }

    /// Without a `registration` of the local memory, this makes one where that pays.
    pub fn add(&mut self, endpoint: &mut Endpoint<D>, transfer: Transfer, registration: Option<Arc<Registration<D>>>) {
        let Endpoint { driver, properties, registry, .. } = endpoint;
        let access = if transfer.kind == TransferKind::Write { Access::Source } else { Access::Buffer };
        let is_worth_it = properties.pins && transfer.local.len() > properties.max_packet;
        let registration =
            registration.or_else(|| is_worth_it.then(|| registry.register(driver, transfer.local, access))?);
        let is_staged = transfer.kind.is_atomic() || (properties.pins && registration.is_none());
        self.queue.push_back(Progress { transfer, registration, is_staged, key: None, posted: 0, pieces: 0 });
    }

    /// Gives the driver as many pieces as it takes.
    pub fn start(&mut self, endpoint: &mut Endpoint<D>, link: Link<D::Link>) -> io::Result<()> {
        while let Some(next) = self.queue.get_mut(self.started).filter(|_| self.pieces < PIECES) {
            let is_atomic = next.transfer.kind.is_atomic();
            // Few adapters keep atomic operations in order by themselves.
            if is_atomic && self.is_atomic_pending {
                break;
            }
            let (_, address, packed) = next.transfer.key.parts().ok_or_else(|| failure!("it sent a damaged key"))?;
            if self.key.as_ref().is_none_or(|(key, _)| *key != next.transfer.key) {
                self.key = Some((next.transfer.key.clone(), endpoint.driver.import(link, packed)?.into()));
            }
            next.key = self.key.as_ref().map(|(_, key)| key.clone());
            if !next.post_piece(endpoint, link, address, self.retired + self.started as u64)? {
                break;
            }
            (next.pieces, self.pieces) = (next.pieces + 1, self.pieces + 1);
            self.is_atomic_pending |= is_atomic;
            self.started += usize::from(next.posted == next.transfer.local.len());
        }
        Ok(())
    }

    pub fn end_piece(&mut self, number: u64) {
        let place = (number - self.retired) as usize;
        let ended = &mut self.queue[place];
        (ended.pieces, self.pieces) = (ended.pieces - 1, self.pieces - 1);
        self.is_atomic_pending &= !ended.transfer.kind.is_atomic();
        if ended.pieces == 0 && place < self.started {
            (ended.registration, ended.key) = (None, None);
        }
    }

    /// Reports the transfers that are done, and says whether there was any.
    pub fn retire(&mut self, receiver: &mut dyn Receiver) -> bool {
        let before = self.retired;
        while let Some(Progress { transfer, .. }) = self.queue.pop_front_if(|it| self.started > 0 && it.pieces == 0) {
            (self.retired, self.started) = (self.retired + 1, self.started - 1);
            receiver.transferred(transfer.peer, transfer.label);
        }
        self.retired > before
    }
}

impl<D: Driver> Progress<D> {
    /// False means try again. `start` is what the peer calls the first byte of the key's memory.
    fn post_piece(
        &mut self,
        endpoint: &mut Endpoint<D>,
        link: Link<D::Link>,
        start: u64,
        number: u64,
    ) -> io::Result<bool> {
        let Endpoint { driver, properties, slots, .. } = endpoint;
        let Self { transfer: Transfer { peer, kind, offset, local, .. }, is_staged, .. } = *self;
        let len =
            (local.len() - self.posted).min(if is_staged { properties.max_packet } else { properties.max_transfer });
        let room = if kind.is_atomic() { ATOMIC_ROOM } else { len };
        let Some(slot) = slots.next_free(driver, if is_staged { room } else { 0 }) else { return Ok(false) };
        // SAFETY: the transfer has that many bytes.
        let bytes = NonNull::slice_from_raw_parts(unsafe { local.cast::<u8>().add(self.posted) }, len);
        if is_staged && kind == TransferKind::Write {
            // SAFETY: a transfer's memory is valid until it is retired.
            slots.bytes(slot, len).copy_from_slice(unsafe { bytes.as_ref() });
        }
        let region = self.registration.as_ref().map(|it| &it.registered.region);
        let local = if is_staged { slots.buffer(slot, room) } else { Local { bytes, region } };
        let (address, key) =
            (start + (offset + self.posted) as u64, self.key.as_deref().expect("it has been imported"));
        // SAFETY: this keeps the registration and the key until its pieces have ended, and its memory is valid as long.
        let has_started = match unsafe { driver.transfer(link, kind, local, (address, key), slot) } {
            // A driver that registers memory by itself may refuse some, as Slingshot does what is read-only.
            Err(_) if !is_staged && region.is_none() => {
                self.is_staged = true;
                return self.post_piece(endpoint, link, start, number);
            }
            outcome => outcome?,
        };
        if has_started {
            slots.occupy(
                slot,
                peer,
                Purpose::Piece(number, (is_staged && kind != TransferKind::Write).then_some(bytes)),
            );
            self.posted += len;
        }
        Ok(has_started)
    }
}
