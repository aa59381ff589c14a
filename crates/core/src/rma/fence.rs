//! A fence in shared memory, which carries the epoch's short puts with it.
//!
//! Each rank publishes a slot with the fence's number and its deferred puts, reads everyone else's slot, and stores the
//! puts meant for itself. That takes one cache miss, where an active message, a flush and a barrier take three trips.

use std::cell::UnsafeCell;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicUsize};

use bytemuck::{Pod, Zeroable};

use super::Window;
use super::active_message::{AmHeader, CAPACITY};
use super::operation::Operation;
use super::polling::CALLS_PER_POLL;
use crate::Result;
use crate::datatype::Buffer;

/// Past this, reading every rank's slot costs more than a barrier's rounds.
pub const MOST_RANKS: usize = 32;
const SLOT_BYTES: usize = 1016;
const _: () = assert!(size_of::<AmHeader>() + SLOT_BYTES <= CAPACITY);

/// What one rank publishes at fences. It starts as zeros.
#[repr(C)]
pub struct FenceControl {
    /// Fence `n` uses slot `n % 2`. A rank reaches fence `n + 2` only after all have reached `n + 1`, so nobody still
    /// reads the slot that it then overwrites.
    slots: [FenceSlot; 2],
    /// The last fence whose puts the rank has stored.
    stored: AtomicU32,
}

#[repr(C, align(128))]
struct FenceSlot {
    fence: AtomicU32,
    len: AtomicU32,
    puts: UnsafeCell<[u8; SLOT_BYTES]>,
}

/// The short puts that this rank's next fence will carry.
pub struct DeferredPuts {
    fences: AtomicU32,
    /// Changes only while `puts` is locked.
    len: AtomicUsize,
    puts: Mutex<[u8; SLOT_BYTES]>,
}

/// Comes before the bytes of a put.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct PutHeader {
    offset: isize,
    rank: u32,
    len: u32,
}

impl DeferredPuts {
    /// Says whether there was room. The bytes must lie within the target's segment.
    pub fn add(&self, rank: usize, offset: isize, operand: &Buffer) -> bool {
        let mut puts = self.puts.lock().unwrap();
        let start = self.len.load(Relaxed);
        let end = start + size_of::<PutHeader>() + operand.len();
        let Some(room) = puts.get_mut(start..end) else { return false };
        self.len.store(end, Relaxed);
        let (header, bytes) = room.split_at_mut(size_of::<PutHeader>());
        header.copy_from_slice(bytemuck::bytes_of(&PutHeader { offset, rank: rank as u32, len: operand.len() as u32 }));
        operand.pack(0, bytes);
        true
    }

    pub fn is_empty(&self) -> bool {
        self.len.load(Relaxed) == 0
    }

    /// Whether it has a put to any of these bytes of a rank's segment.
    pub fn touches(&self, target: usize, span: Range<isize>) -> bool {
        let meets = |(PutHeader { offset, rank, len }, _)| {
            rank as usize == target && offset < span.end && span.start < offset + len as isize
        };
        !self.is_empty() && parse(&self.puts.lock().unwrap()[..self.len.load(Relaxed)]).any(meets)
    }

    /// Hands the puts to `take`, and forgets them.
    fn drain<T>(&self, take: impl FnOnce(&[u8]) -> T) -> T {
        let puts = self.puts.lock().unwrap();
        let taken = take(&puts[..self.len.load(Relaxed)]);
        self.len.store(0, Relaxed);
        taken
    }

    /// Moves the puts to the slot of the next fence, and returns the number of that fence.
    fn publish(&self, control: &FenceControl) -> u32 {
        let fence = self.fences.load(Relaxed).wrapping_add(1);
        self.fences.store(fence, Relaxed);
        let slot = control.slot(fence);
        let copy = |puts: &[u8]| {
            // SAFETY: all have read what the slot held before, and none reads it again until it bears the new number.
            unsafe { slot.puts.get().cast::<u8>().copy_from_nonoverlapping(puts.as_ptr(), puts.len()) };
            puts.len()
        };
        let len = if self.is_empty() { 0 } else { self.drain(copy) };
        slot.len.store(len as u32, Relaxed);
        slot.fence.store(fence, Release);
        fence
    }
}

impl Default for DeferredPuts {
    fn default() -> Self {
        Self { fences: 0.into(), len: 0.into(), puts: [0; SLOT_BYTES].into() }
    }
}

impl Window {
    /// Collective. `controls` has one for each rank.
    pub(super) fn fence_in_shared_memory(&self, controls: &[FenceControl]) -> Result<()> {
        // After a fence that was given up, the others may still be reading either slot.
        self.check_intact()?;
        let (process, me) = (self.comm.process(), self.comm.rank());
        let (fence, others) = (self.deferred_puts.publish(&controls[me]), (me + 1..controls.len()).chain(0..me));
        let mut awaited = others.clone().map(|rank| controls[rank].slot(fence)).peekable();
        let mut all_published = || {
            while awaited.next_if(|slot| slot.fence.load(Acquire) == fence).is_some() {}
            awaited.peek().is_none()
        };
        // Waking the others stalls until our slot has left this core. Polling first lets their slots arrive meanwhile.
        let _ = (0..process.engine().spins() / 4).any(|_| all_published());
        others.clone().for_each(|rank| process.engine().host().wake(self.group().peer(rank)));
        self.wait_until(all_published)?;

        others.for_each(|rank| self.store_puts(controls[rank].slot(fence)));
        controls[me].stored.store(fence, Release);
        // A rank that always arrives last never waits, and would otherwise never advance its other communication.
        if fence.is_multiple_of(CALLS_PER_POLL) {
            process.engine().progress(self.comm.lane());
        }
        Ok(())
    }

    /// Sends the deferred puts as active messages, since something needs them done before the next fence.
    pub(super) fn send_deferred_puts(&self) -> Result<()> {
        if self.deferred_puts.is_empty() {
            return Ok(());
        }
        std::hint::cold_path();
        parse(&self.deferred_puts.drain(<[u8]>::to_vec)).try_for_each(|(PutHeader { offset, rank, .. }, bytes)| {
            self.await_stores(rank as usize)?;
            // SAFETY: an operand this short is copied into its active message.
            let operand = unsafe { Buffer::of(bytes) };
            let operation = Operation::put(&operand);
            let header = AmHeader::access(operation, offset, bytes.len());
            self.queue.send(rank as usize, header, None, operation, None).map(drop)
        })
    }

    /// Waits until `rank` has stored the puts of the last fence, which it is about to do without anyone's help.
    pub(super) fn await_stores(&self, rank: usize) -> Result<()> {
        let Some(controls) = self.memory.fence_controls() else { return Ok(()) };
        let fence = self.deferred_puts.fences.load(Relaxed);
        while controls[rank].stored.load(Acquire) != fence {
            self.comm.engine().progress(self.comm.lane());
            self.check_intact()?;
        }
        Ok(())
    }

    fn store_puts(&self, slot: &FenceSlot) {
        // SAFETY: the owner of a published slot leaves it alone until we have come to the next fence.
        let puts = &unsafe { &*slot.puts.get() }[..slot.len.load(Relaxed) as usize];
        for (put, bytes) in parse(puts).filter(|(put, _)| put.rank as usize == self.comm.rank()) {
            let target = self.memory.buffer(put.offset, bytes.len(), None);
            target.expect("the origin has checked the bounds").unpack(0, bytes);
        }
    }
}

impl FenceControl {
    fn slot(&self, fence: u32) -> &FenceSlot {
        &self.slots[fence as usize % 2]
    }
}

/// Decodes a list of puts into the header and the bytes of each.
fn parse(mut puts: &[u8]) -> impl Iterator<Item = (PutHeader, &[u8])> {
    std::iter::from_fn(move || {
        let put: PutHeader = bytemuck::pod_read_unaligned(puts.split_off(..size_of::<PutHeader>())?);
        Some((put, puts.split_off(..put.len as usize)?))
    })
}
