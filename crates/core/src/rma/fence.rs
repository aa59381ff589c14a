//! A fence in shared memory, which carries the epoch's short puts with it.
//!
//! Each rank pins a note that bears the fence's number and its puts, reads everyone else's, and stores the puts meant
//! for itself. That takes one cache miss where an order, its confirmation and a barrier would take three trips.

use std::cell::UnsafeCell;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicUsize};

use bytemuck::{Pod, Zeroable};

use super::Window;
use super::courier::Errand;
use super::operation::Operation;
use super::order::{CAPACITY, Order};
use super::polling::CALLS_PER_POLL;
use crate::Result;
use crate::datatype::Buffer;

/// Past this, reading every rank's note costs more than a barrier's rounds.
pub const MOST_RANKS: usize = 32;
const NOTE_BYTES: usize = 1016;
const _: () = assert!(size_of::<Order>() + NOTE_BYTES <= CAPACITY);

/// A rank's place for notes. It starts as zeros.
#[repr(C)]
pub struct Board {
    /// Used in turns: a rank pins its next but one only after all have pinned their next, and so have read this.
    notes: [Note; 2],
    /// The last fence whose puts the rank has stored.
    stored: AtomicU32,
}

#[repr(C, align(128))]
struct Note {
    fence: AtomicU32,
    len: AtomicU32,
    puts: UnsafeCell<[u8; NOTE_BYTES]>,
}

/// This rank's next note.
pub struct Draft {
    fences: AtomicU32,
    /// Changes only while `puts` is locked.
    len: AtomicUsize,
    puts: Mutex<[u8; NOTE_BYTES]>,
}

/// Comes before the bytes of a put.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Put {
    offset: isize,
    rank: u32,
    len: u32,
}

impl Draft {
    /// Says whether there was room. The bytes must lie within the target's share.
    pub fn add(&self, rank: usize, offset: isize, operand: &Buffer) -> bool {
        let mut puts = self.puts.lock().unwrap();
        let start = self.len.load(Relaxed);
        let end = start + size_of::<Put>() + operand.len();
        let Some(room) = puts.get_mut(start..end) else { return false };
        self.len.store(end, Relaxed);
        let (header, bytes) = room.split_at_mut(size_of::<Put>());
        header.copy_from_slice(bytemuck::bytes_of(&Put { offset, rank: rank as u32, len: operand.len() as u32 }));
        operand.pack(0, bytes);
        true
    }

    pub fn is_empty(&self) -> bool {
        self.len.load(Relaxed) == 0
    }

    /// Whether it has a put to any of these bytes of a rank's share.
    pub fn touches(&self, target: usize, span: Range<isize>) -> bool {
        let meets = |(Put { offset, rank, len }, _)| {
            rank as usize == target && offset < span.end && span.start < offset + len as isize
        };
        !self.is_empty() && parse(&self.puts.lock().unwrap()[..self.len.load(Relaxed)]).any(meets)
    }

    /// Empties the draft, once `take` has had its puts.
    fn drain<T>(&self, take: impl FnOnce(&[u8]) -> T) -> T {
        let puts = self.puts.lock().unwrap();
        let taken = take(&puts[..self.len.load(Relaxed)]);
        self.len.store(0, Relaxed);
        taken
    }

    /// Returns the number of the fence.
    fn pin_to(&self, board: &Board) -> u32 {
        let fence = self.fences.load(Relaxed).wrapping_add(1);
        self.fences.store(fence, Relaxed);
        let note = board.note(fence);
        let copy = |puts: &[u8]| {
            // SAFETY: all have read what the note held before, and none reads it again until it bears the new number.
            unsafe { note.puts.get().cast::<u8>().copy_from_nonoverlapping(puts.as_ptr(), puts.len()) };
            puts.len()
        };
        let len = if self.is_empty() { 0 } else { self.drain(copy) };
        note.len.store(len as u32, Relaxed);
        note.fence.store(fence, Release);
        fence
    }
}

impl Default for Draft {
    fn default() -> Self {
        Self { fences: 0.into(), len: 0.into(), puts: [0; NOTE_BYTES].into() }
    }
}

impl Window {
    /// Collective. `boards` has one for each rank.
    pub(super) fn exchange_notes(&self, boards: &[Board]) -> Result<()> {
        // After a fence that was given up, the others may still be reading either note.
        self.check_intact()?;
        let (process, me) = (self.comm.process(), self.comm.rank());
        let (fence, others) = (self.draft.pin_to(&boards[me]), (me + 1..boards.len()).chain(0..me));
        let mut awaited = others.clone().map(|rank| boards[rank].note(fence)).peekable();
        let mut all_pinned = || {
            while awaited.next_if(|note| note.fence.load(Acquire) == fence).is_some() {}
            awaited.peek().is_none()
        };
        // Rousing waits for our note to leave this core. Looking first lets the others' arrive meanwhile.
        let _ = (0..process.spins() / 4).any(|_| all_pinned());
        others.clone().for_each(|rank| process.rouse(self.group().peer(rank)));
        self.wait_until(all_pinned)?;

        others.for_each(|rank| self.store_puts(boards[rank].note(fence)));
        boards[me].stored.store(fence, Release);
        // The rank that always comes last never waits.
        if fence.is_multiple_of(CALLS_PER_POLL) {
            process.progress(self.comm.lane());
        }
        Ok(())
    }

    /// Sends the draft's puts as orders, since something needs them done before the next fence.
    #[inline]
    pub(super) fn send_draft(&self) -> Result<()> {
        if self.draft.is_empty() {
            return Ok(());
        }
        std::hint::cold_path();
        parse(&self.draft.drain(<[u8]>::to_vec)).try_for_each(|(Put { offset, rank, .. }, bytes)| {
            self.await_stores(rank as usize)?;
            // SAFETY: an operand this short is copied into its order.
            let (operand, len) = (unsafe { Buffer::of(bytes) }, bytes.len());
            let operation = Operation::put(&operand);
            let order = Order::access(operation, offset, len);
            self.courier
                .send(rank as usize, Errand { order, layout: None, operation, len, request_owner: None })
                .map(drop)
        })
    }

    /// Waits until `rank` has stored the puts of the last fence, which it is about to do without anyone's help.
    pub(super) fn await_stores(&self, rank: usize) -> Result<()> {
        let (Some(boards), fence) = (self.memory.boards(), self.draft.fences.load(Relaxed)) else { return Ok(()) };
        while boards[rank].stored.load(Acquire) != fence {
            self.comm.process().progress(self.comm.lane());
            self.check_intact()?;
        }
        Ok(())
    }

    fn store_puts(&self, note: &Note) {
        // SAFETY: its owner leaves a pinned note alone until we have come to the next fence.
        let puts = &unsafe { &*note.puts.get() }[..note.len.load(Relaxed) as usize];
        for (Put { offset, rank, .. }, bytes) in parse(puts) {
            if rank as usize == self.comm.rank() {
                // SAFETY: the origin has checked that the bytes lie in our share.
                unsafe { self.own_share().address(offset).copy_from(bytes.as_ptr(), bytes.len()) };
            }
        }
    }
}

impl Board {
    fn note(&self, fence: u32) -> &Note {
        &self.notes[fence as usize % 2]
    }
}

/// The puts of a note or a draft, each with its bytes.
fn parse(mut puts: &[u8]) -> impl Iterator<Item = (Put, &[u8])> {
    std::iter::from_fn(move || {
        let put: Put = bytemuck::pod_read_unaligned(puts.split_off(..size_of::<Put>())?);
        Some((put, puts.split_off(..put.len as usize)?))
    })
}
