//! The locks that guard one rank's segment of a window. They work in shared memory, and start as zeros.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use super::LockKind;
use crate::{Comm, Result};

#[derive(Default)]
#[repr(C)]
pub struct Locks {
    pub update: UpdateLock,
    pub epoch: EpochLock,
}

/// Makes accumulates, fetch-and-op and compare-and-swap atomic. It holds its owner's rank plus one, and its owner never waits for anything.
#[derive(Default)]
#[repr(C, align(128))]
pub struct UpdateLock(AtomicU32);

/// Holds an [`UpdateLock`] until dropped.
pub struct UpdateGuard<'a>(&'a UpdateLock);

/// The lock of `MPI_Win_lock`. It serves tickets in order, so that neither readers nor writers starve.
#[derive(Default)]
#[repr(C, align(128))]
pub struct EpochLock {
    next_ticket: AtomicU32,
    /// The tickets that have finished, or that hold the lock shared.
    reader_turn: AtomicU32,
    /// The tickets that have finished.
    writer_turn: AtomicU32,
    waiters: AtomicU32,
}

impl UpdateLock {
    pub fn lock(&self, comm: &Comm) -> UpdateGuard<'_> {
        while self.0.compare_exchange_weak(0, comm.rank() as u32 + 1, Acquire, Relaxed).is_err() {
            self.await_release(comm);
        }
        UpdateGuard(self)
    }

    /// Breaks the lock of an owner that has died. The next synchronisation then reports that the data is in doubt.
    #[cold]
    fn await_release(&self, comm: &Comm) {
        const SPINS: usize = 64;
        for turn in 0.. {
            match self.0.load(Relaxed) {
                0 => return,
                _ if turn < SPINS => std::hint::spin_loop(),
                owner if comm.has_died(owner as usize - 1) => drop(self.0.compare_exchange(owner, 0, Relaxed, Relaxed)),
                _ => std::thread::yield_now(),
            }
        }
    }
}

impl Drop for UpdateGuard<'_> {
    fn drop(&mut self) {
        self.0.0.store(0, Release);
    }
}

impl EpochLock {
    /// Takes the lock, calling `wait` with the condition to wait for if it must. Says whether to wake the waiters.
    /// If `wait` fails, no later ticket is ever served.
    pub fn acquire(&self, kind: LockKind, wait: impl FnOnce(&dyn Fn() -> bool) -> Result<()>) -> Result<bool> {
        let ticket = self.next_ticket.fetch_add(1, Relaxed);
        let turn = if kind == LockKind::Shared { &self.reader_turn } else { &self.writer_turn };
        // Sequentially consistent, with `advance`: either we see the new turn, or it sees that we wait.
        let is_mine = || turn.load(SeqCst) == ticket;
        if !is_mine() {
            self.waiters.fetch_add(1, SeqCst);
            wait(&is_mine)?;
            self.waiters.fetch_sub(1, Relaxed);
        }
        Ok(kind == LockKind::Shared && self.advance(&self.reader_turn))
    }

    /// Says whether to wake the waiters.
    #[must_use]
    pub fn release(&self, kind: LockKind) -> bool {
        if kind == LockKind::Exclusive {
            self.advance(&self.reader_turn);
        }
        self.advance(&self.writer_turn)
    }

    fn advance(&self, turn: &AtomicU32) -> bool {
        turn.fetch_add(1, SeqCst);
        self.waiters.load(SeqCst) > 0
    }
}
