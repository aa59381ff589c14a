//! The reads and writes of one peer's memory that are under way, cut into pieces that the provider takes.

use std::collections::VecDeque;
use std::io;

use super::endpoint::{Endpoint, RegisteredMemory};
use super::slots::PACKET;
use super::sys;
use crate::{CopyDirection, Receiver, RemoteCopy};

/// How many of the endpoint's slots one peer's copies may tie up.
const PIECES: usize = 16;

#[derive(Default)]
pub struct RmaQueue {
    /// In the order submitted. The first has the number `retired`.
    ops: VecDeque<RmaOperation>,
    retired: u64,
    /// How many of the operations have had all their pieces posted.
    started: usize,
    /// How many pieces are posted and not yet complete.
    pub pieces: usize,
}

pub struct RmaOperation {
    pub copy: RemoteCopy,
    /// Where the provider wants local memory registered and this is `None`, the bytes pass through a slot.
    pub region: Option<RegisteredMemory>,
    pub started: usize,
    pieces: usize,
}

// SAFETY: the local memory of a copy is valid for whichever thread polls.
unsafe impl Send for RmaQueue {}

impl RmaQueue {
    pub fn is_empty(&self) -> bool {
        self.ops.is_empty()
    }

    pub fn add(&mut self, endpoint: &mut Endpoint, copy: RemoteCopy) {
        let access = if copy.direction == CopyDirection::Read { sys::READ } else { sys::WRITE };
        let region = (copy.local.len() > PACKET).then(|| endpoint.register_local(copy.local, access).ok()?).flatten();
        self.ops.push_back(RmaOperation { copy, region, started: 0, pieces: 0 });
    }

    /// Gives the provider as many pieces as it takes.
    pub fn start(&mut self, endpoint: &mut Endpoint, address: u64) -> io::Result<()> {
        while let Some(op) = self.ops.get_mut(self.started).filter(|_| self.pieces < PIECES) {
            // SAFETY: the operation is kept until its pieces have ended, and its memory is valid as long.
            let len = unsafe { endpoint.copy(address, op, self.retired + self.started as u64) }?;
            if len == 0 {
                break;
            }
            (op.started, op.pieces, self.pieces) = (op.started + len, op.pieces + 1, self.pieces + 1);
            self.started += usize::from(op.started == op.copy.local.len());
        }
        Ok(())
    }

    pub fn end_piece(&mut self, number: u64) {
        if let Some(op) = self.ops.get_mut(number.wrapping_sub(self.retired) as usize).filter(|op| op.pieces > 0) {
            (op.pieces, self.pieces) = (op.pieces - 1, self.pieces - 1);
        }
    }

    /// Stops waiting for the pieces that the provider has.
    pub fn abandon(&mut self) {
        self.ops.iter_mut().for_each(|op| op.pieces = 0);
        self.pieces = 0;
    }

    /// Reports the copies that are done, and says whether there was any.
    pub fn retire(&mut self, receiver: &mut dyn Receiver) -> bool {
        let before = self.retired;
        while let Some(RmaOperation { copy, .. }) = self.ops.pop_front_if(|op| self.started > 0 && op.pieces == 0) {
            (self.retired, self.started) = (self.retired + 1, self.started - 1);
            receiver.copied(copy.peer, copy.label);
        }
        self.retired > before
    }
}
