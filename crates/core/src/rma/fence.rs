//! A fence in shared memory, which carries the epoch's short puts with it.
//!
//! Each rank pins a note that bears the fence's number and its puts, reads everyone else's, and stores the puts meant
//! for itself. That takes one cache miss where an order, its confirmation and a barrier would take three trips.

use std::cell::UnsafeCell;
use std::slice;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicUsize};

use bytemuck::{Pod, Zeroable};

use super::Window;
use crate::Result;
use crate::datatype::Buffer;

/// Past this, reading every rank's note costs more than a barrier's rounds.
pub const MOST_RANKS: usize = 32;
const NOTE_BYTES: usize = 1016;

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
    len: AtomicUsize,
    puts: UnsafeCell<[u8; NOTE_BYTES]>,
}

// SAFETY: each thread writes only to room that it has claimed, and the standard lets none put during a fence.
unsafe impl Sync for Draft {}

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
        let len = size_of::<Put>() + operand.len();
        let claim = |start: usize| Some(start + len).filter(|&end| end <= NOTE_BYTES);
        let Ok(start) = self.len.fetch_update(Relaxed, Relaxed, claim) else { return false };
        // SAFETY: that room is ours alone.
        let room = unsafe { slice::from_raw_parts_mut(self.puts.get().cast::<u8>().add(start), len) };
        let (header, bytes) = room.split_at_mut(size_of::<Put>());
        header.copy_from_slice(bytemuck::bytes_of(&Put { offset, rank: rank as u32, len: operand.len() as u32 }));
        operand.pack(0, bytes);
        true
    }

    pub fn is_empty(&self) -> bool {
        self.len.load(Relaxed) == 0
    }

    /// Returns the number of the fence.
    fn pin_to(&self, board: &Board) -> u32 {
        let (fence, len) = (self.fences.load(Relaxed).wrapping_add(1), self.len.load(Relaxed));
        self.fences.store(fence, Relaxed);
        self.len.store(0, Relaxed);
        let note = board.note(fence);
        // SAFETY: all have read what the note held before, and none reads it again until it bears the new number.
        unsafe { note.puts.get().cast::<u8>().copy_from_nonoverlapping(self.puts.get().cast(), len) };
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
        Ok(())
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
        let mut puts = &unsafe { &*note.puts.get() }[..note.len.load(Relaxed) as usize];
        while let Some((header, rest)) = puts.split_at_checked(size_of::<Put>()) {
            let Put { offset, rank, len } = bytemuck::pod_read_unaligned(header);
            let bytes;
            (bytes, puts) = rest.split_at(len as usize);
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
