//! What an operation needs while the provider has it: a slot, with a context and a registered bounce buffer.

use std::ffi::c_void;
use std::ops::Range;
use std::ptr::NonNull;

use super::endpoint::RegisteredMemory;
use crate::Peer;

/// The largest packet. Up to about this size, copying costs less than registering memory and a further round trip.
pub const PACKET: usize = 128 << 10;
pub const SMALL_PACKET: usize = 4 << 10;

pub const RECEIVES: Range<usize> = 0..16;
const LARGE: Range<usize> = RECEIVES.end..RECEIVES.end + 64;
const SMALL: Range<usize> = LARGE.end..LARGE.end + 256;
pub const SLOTS: usize = SMALL.end;

pub struct BounceBuffers {
    contexts: Vec<FiContext>,
    /// Each is made on its first use.
    pub buffers: Vec<Option<BounceBuffer>>,
    /// What each slot past the receives is doing, and for whom.
    uses: Vec<Option<(Peer, PostedOp)>>,
    /// The free small slots and the free large ones. Each is a stack, so few buffers are ever allocated.
    free: [Vec<usize>; 2],
}

pub struct BounceBuffer {
    pub region: Option<RegisteredMemory>,
    pub bytes: Vec<u8>,
}

#[derive(Clone, Copy)]
pub enum PostedOp {
    /// With whether it is a zero-copy send.
    Send(bool),
    /// A piece of the copy of this number. A read into the bounce buffer says where its bytes belong.
    Copy(u64, Option<NonNull<[u8]>>),
}

/// `struct fi_context2`.
type FiContext = [usize; 8];

impl BounceBuffers {
    pub fn new() -> Self {
        Self {
            contexts: vec![[0; 8]; SLOTS],
            buffers: (0..SLOTS).map(|_| None).collect(),
            uses: vec![None; SLOTS],
            free: [SMALL, LARGE].map(|slots| slots.rev().collect()),
        }
    }

    pub fn capacity(slot: usize) -> usize {
        if SMALL.contains(&slot) { SMALL_PACKET } else { PACKET }
    }

    /// The slot that the next operation on so many bytes is to use.
    pub fn next_free(&self, len: usize) -> Option<usize> {
        self.free[usize::from(len > SMALL_PACKET)].last().copied()
    }

    /// The slot must be the [next](Self::next_free) of its size.
    pub fn occupy(&mut self, slot: usize, peer: Peer, purpose: PostedOp) {
        self.free[usize::from(LARGE.contains(&slot))].pop();
        self.uses[slot] = Some((peer, purpose));
    }

    pub fn vacate(&mut self, slot: usize) -> Option<(Peer, PostedOp)> {
        let ended = self.uses[slot].take()?;
        self.free[usize::from(LARGE.contains(&slot))].push(slot);
        Some(ended)
    }

    pub fn bytes(&self, slot: usize) -> &[u8] {
        self.buffers[slot].as_ref().map_or(&[], |buffer| &buffer.bytes)
    }

    pub fn context(&mut self, slot: usize) -> *mut c_void {
        self.contexts.as_mut_ptr().wrapping_add(slot).cast()
    }

    pub fn of_context(&self, context: usize) -> Option<usize> {
        Some(context.checked_sub(self.contexts.as_ptr().addr())? / size_of::<FiContext>()).filter(|&slot| slot < SLOTS)
    }
}
