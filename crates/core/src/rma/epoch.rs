//! When a rank may access which targets: what active and passive synchronisation share.
//!
//! Outside `--check`, epochs of different kinds may overlap, and an operation may have none. It is then complete when
//! it returns, as it would be in another MPI's shared memory.

use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize, fence};

use super::{Target, Window};
use crate::{Request, Result, ensure_strict};

#[derive(Default)]
pub struct Epochs {
    /// Never together with another kind of access epoch.
    pub fenced: AtomicBool,
    /// How many targets are locked.
    pub locked: AtomicUsize,
    pub locked_all: AtomicBool,
    /// Between `start` and `complete`, the targets.
    pub started: Awaiting<usize>,
    /// Between `post` and `wait`, the word to each origin, and the receive of its word that it has completed.
    pub posted: Awaiting<Request>,
    /// Held while a promise is redeemed.
    pub redeeming: Mutex<()>,
}

/// An epoch on a group, with what its end needs. Checking for one takes no lock.
pub struct Awaiting<T> {
    is_open: AtomicBool,
    pub items: Mutex<Vec<T>>,
}

/// By what right, other than a fence, this rank accesses a target. From `Unchecked` on, the epoch is passive.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hold {
    None,
    Started,
    /// The user has promised that no lock conflicts.
    Unchecked,
    /// `lock_all` asks for a lock by message only when the target is first used.
    Promised,
    Shared,
    Exclusive,
}

#[derive(Default)]
pub struct HoldCell(AtomicU8);

impl Window {
    /// Orders this rank's loads and stores.
    #[inline(always)]
    pub fn sync(&self) {
        fence(SeqCst);
        self.poll_now_and_then();
    }

    /// Fails under `--check` if an epoch other than a fence's is open. A death ends every epoch.
    pub fn check_no_epoch(&self) -> Result<()> {
        self.check_no_open_epoch().or_else(|error| if self.check_intact().is_ok() { Err(error) } else { Ok(()) })
    }

    /// Completes this rank's operations and gives up its locks, for a program that is done with the window.
    pub fn end_access(&self) -> Result<()> {
        let unlocked = if self.is_passive() { self.unlock_every_target() } else { Ok(()) };
        let completed = if self.epochs.started.is_open() { self.complete() } else { Ok(()) };
        unlocked.and(completed).and(self.complete_operations(None))
    }

    #[inline(always)]
    pub(super) fn is_open(&self, target: &Target) -> bool {
        target.hold.is_at_least(Hold::Started) || self.is_fenced()
    }

    #[inline]
    pub(super) fn is_fenced(&self) -> bool {
        self.epochs.fenced.load(Relaxed)
    }

    pub(super) fn is_passive(&self) -> bool {
        self.epochs.locked.load(Relaxed) > 0
    }

    pub(super) fn complete_operations(&self, rank: Option<usize>) -> Result<()> {
        let completed = self.send_draft().and(self.courier.flush(rank));
        self.sync();
        self.check_intact().and(completed)
    }

    /// A fence opens an epoch only if no other kind follows.
    pub(super) fn end_fence(&self) -> Result<()> {
        if !self.is_fenced() {
            return Ok(());
        }
        let process = self.comm.process();
        ensure_strict!(
            process,
            self.draft.is_empty(),
            RmaSync,
            "operations since MPI_Win_fence still await the next fence"
        );
        self.epochs.fenced.store(false, Relaxed);
        self.complete_operations(None)
    }

    pub(super) fn check_no_access(&self) -> Result<()> {
        self.check_intact()?;
        ensure_strict!(self.comm.process(), !self.is_passive(), RmaSync, "the window is still locked");
        self.check_not_started()
    }

    pub(super) fn check_not_started(&self) -> Result<()> {
        let is_started = self.epochs.started.is_open();
        ensure_strict!(self.comm.process(), !is_started, RmaSync, "MPI_Win_start still awaits its MPI_Win_complete");
        Ok(())
    }

    fn check_no_open_epoch(&self) -> Result<()> {
        let is_posted = self.epochs.posted.is_open();
        ensure_strict!(self.comm.process(), !is_posted, RmaSync, "MPI_Win_post still awaits its MPI_Win_wait");
        self.check_no_access()
    }
}

impl<T> Awaiting<T> {
    pub fn is_open(&self) -> bool {
        self.is_open.load(Relaxed)
    }

    pub fn open(&self, items: Vec<T>) {
        *self.items.lock().unwrap() = items;
        self.is_open.store(true, Relaxed);
    }

    pub fn close(&self) -> Option<Vec<T>> {
        self.is_open.swap(false, Relaxed).then(|| std::mem::take(&mut *self.items.lock().unwrap()))
    }
}

impl<T> Default for Awaiting<T> {
    fn default() -> Self {
        Self { is_open: false.into(), items: Mutex::default() }
    }
}

impl HoldCell {
    pub fn get(&self) -> Hold {
        use Hold::*;
        [None, Started, Unchecked, Promised, Shared, Exclusive][usize::from(self.0.load(Acquire))]
    }

    #[inline(always)]
    pub fn is_at_least(&self, hold: Hold) -> bool {
        self.0.load(Acquire) >= hold as u8
    }

    pub fn set(&self, hold: Hold) {
        self.0.store(hold as u8, Release);
    }

    /// Leaves any hold but `from` as it is.
    pub fn change(&self, from: Hold, to: Hold) {
        if self.get() == from {
            self.set(to);
        }
    }
}
