//! When a rank may access which targets: what active and passive synchronisation share.

use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize, fence};

use super::{Target, Window};
use crate::{Request, Result, ensure};

#[derive(Default)]
pub struct Epochs {
    pub fenced: AtomicBool,
    /// How many targets `lock` has locked.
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
        self.give_way();
    }

    #[inline(always)]
    pub(super) fn is_open(&self, target: &Target) -> bool {
        target.hold.is_at_least(Hold::Started) || self.is_fenced()
    }

    pub(super) fn check_access(&self, rank: i32, target: &Target) -> Result<()> {
        ensure!(
            self.is_open(target),
            RmaSync,
            "no epoch is open on rank {rank}: call MPI_Win_fence, MPI_Win_start or MPI_Win_lock first"
        );
        Ok(())
    }

    /// A death ends every epoch.
    pub fn check_no_epoch(&self) -> Result<()> {
        self.check_no_open_epoch().or_else(|error| if self.check_intact().is_ok() { Err(error) } else { Ok(()) })
    }

    fn check_no_open_epoch(&self) -> Result<()> {
        ensure!(!self.epochs.posted.is_open(), RmaSync, "MPI_Win_post still awaits its MPI_Win_wait");
        self.check_no_access()
    }

    #[inline]
    pub(super) fn is_fenced(&self) -> bool {
        self.epochs.fenced.load(Relaxed)
    }

    pub(super) fn complete_operations(&self, rank: Option<usize>) -> Result<()> {
        let completed = self.courier.flush(rank);
        self.sync();
        self.check_intact().and(completed)
    }

    /// Programs wait for each other in loops of passive calls, which must not starve a server or a rank on this core.
    #[inline(always)]
    pub(super) fn must_give_way(&self) -> bool {
        self.is_attentive || self.comm.process().spins() == 0
    }

    pub(super) fn give_way(&self) {
        if self.must_give_way() {
            self.comm.process().progress(self.comm.lane());
        }
    }

    /// A fence opens an epoch only if no other kind follows.
    pub(super) fn end_fence(&self) -> Result<()> {
        if !self.is_fenced() {
            return Ok(());
        }
        ensure!(self.draft.is_empty(), RmaSync, "operations since MPI_Win_fence still await the next fence");
        self.epochs.fenced.store(false, Relaxed);
        self.complete_operations(None)
    }

    pub(super) fn is_passive(&self) -> bool {
        self.epochs.locked_all.load(Relaxed) || self.epochs.locked.load(Relaxed) > 0
    }

    pub(super) fn check_no_access(&self) -> Result<()> {
        self.check_intact()?;
        ensure!(!self.is_passive(), RmaSync, "the window is still locked");
        self.check_not_started()
    }

    pub(super) fn check_not_started(&self) -> Result<()> {
        ensure!(!self.epochs.started.is_open(), RmaSync, "MPI_Win_start still awaits its MPI_Win_complete");
        Ok(())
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
}
