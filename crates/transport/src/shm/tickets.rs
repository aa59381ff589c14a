//! The right to do a piece of work, such as half of a split CMA copy, that either of two ranks could do.

use std::num::NonZeroU32;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

const OUTSTANDING: usize = 62;

/// It goes to whichever rank redeems it first.
#[derive(Clone, Copy)]
pub struct Ticket(NonZeroU32);

/// The tickets that one rank has issued.
#[repr(C)]
pub struct Tickets {
    last: AtomicU32,
    outstanding: [AtomicU32; OUTSTANDING],
}

impl Ticket {
    /// Never 0.
    pub fn word(self) -> u64 {
        self.0.get().into()
    }

    pub fn from_word(word: u64) -> Option<Self> {
        NonZeroU32::new(word as u32).map(Self)
    }
}

impl Tickets {
    /// Only their own rank calls this. `None` when too many are outstanding.
    pub fn issue(&self) -> Option<Ticket> {
        let number = self.last.load(Relaxed).wrapping_add(1);
        self.last.store(number, Relaxed);
        let ticket = Ticket(NonZeroU32::new(number)?);
        if self.word(ticket).load(Relaxed) != 0 {
            return None;
        }
        self.word(ticket).store(number, Relaxed);
        Some(ticket)
    }

    pub fn redeem(&self, ticket: Ticket) -> bool {
        self.word(ticket).compare_exchange(ticket.0.get(), 0, Relaxed, Relaxed).is_ok()
    }

    fn word(&self, ticket: Ticket) -> &AtomicU32 {
        &self.outstanding[ticket.0.get() as usize % OUTSTANDING]
    }
}
