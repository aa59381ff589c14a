//! When a rank may access which targets: what active and passive synchronisation share.
//!
//! Though `--check` objects, epochs of different kinds may overlap, and an operation may have none. It is then complete when
//! it returns, as it would be in another MPI's shared memory.

use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize, fence};

use super::{Window, WindowTarget};
use crate::{Request, Result, ensure_strict};

#[derive(Default)]
pub struct Epochs {
    /// Whether a fence has opened an access epoch. No other kind is open meanwhile.
    pub fenced: AtomicBool,
    /// How many targets are locked.
    pub locked: AtomicUsize,
    pub locked_all: AtomicBool,
    /// Between `start` and `complete`, the targets.
    pub started: GroupEpoch<usize>,
    /// Between `post` and `wait`, the sends of the post messages and the receives of the origins' complete messages.
    pub posted: GroupEpoch<Request>,
    /// Keeps two threads from acquiring the same deferred lock.
    pub acquiring_deferred: Mutex<()>,
}

/// A post-start-complete-wait epoch, with what is needed to close it. Asking whether it is open takes no lock.
pub struct GroupEpoch<T> {
    is_open: AtomicBool,
    pub items: Mutex<Vec<T>>,
}

/// The access epoch on one target, fences aside. From `Started` on, it may be accessed at once; from `NoCheck` on, it is locked.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum AccessState {
    None,
    /// Under `lock_all`, a lock that takes a message is acquired only at the first operation on the target.
    Deferred,
    Started,
    /// Locked with `MPI_MODE_NOCHECK`, so no lock was really taken.
    NoCheck,
    Shared,
    Exclusive,
}

#[derive(Default)]
pub struct AtomicAccessState(AtomicU8);

impl Window {
    /// Orders this rank's loads and stores.
    pub fn sync(&self) {
        fence(SeqCst);
        self.poll_now_and_then();
    }

    /// `--check` objects if an epoch other than a fence's is open. A death ends every epoch.
    pub fn check_no_epoch(&self) -> Result<()> {
        if self.check_intact().is_err() {
            return Ok(());
        }
        ensure_strict!(self, !self.epochs.posted.is_open(), RmaSync, "MPI_Win_post still awaits its MPI_Win_wait");
        self.check_no_access()
    }

    /// Completes this rank's operations and gives up its locks, for a program that is done with the window.
    pub fn end_access(&self) -> Result<()> {
        let unlocked = if self.is_passive() { self.unlock_every_target() } else { Ok(()) };
        let completed = if self.epochs.started.is_open() { self.complete() } else { Ok(()) };
        unlocked.and(completed).and(self.complete_operations(None))
    }

    /// Whether this rank has an access epoch on another.
    pub fn has_epoch_on(&self, rank: i32) -> bool {
        self.targets.get(rank as usize).is_some_and(|target| self.is_open(target))
    }

    pub(super) fn is_open(&self, target: &WindowTarget) -> bool {
        target.access.is_at_least(AccessState::Started) || self.is_fenced()
    }

    pub(super) fn is_fenced(&self) -> bool {
        self.epochs.fenced.load(Relaxed)
    }

    pub(super) fn is_passive(&self) -> bool {
        self.epochs.locked.load(Relaxed) > 0
    }

    pub(super) fn complete_operations(&self, rank: Option<usize>) -> Result<()> {
        let completed = self.send_deferred_puts().and(self.queue.flush(rank));
        self.sync();
        self.check_intact().and(completed)
    }

    /// Closes the epoch that the last fence opened, since one of another kind begins.
    pub(super) fn end_fence(&self) -> Result<()> {
        if !self.is_fenced() {
            return Ok(());
        }
        let is_idle = self.deferred_puts.is_empty();
        ensure_strict!(self, is_idle, RmaSync, "operations since MPI_Win_fence still await the next fence");
        self.epochs.fenced.store(false, Relaxed);
        self.complete_operations(None)
    }

    pub(super) fn check_no_access(&self) -> Result<()> {
        ensure_strict!(self, !self.is_passive(), RmaSync, "the window is still locked");
        self.check_not_started()
    }

    pub(super) fn check_not_started(&self) -> Result<()> {
        ensure_strict!(
            self,
            !self.epochs.started.is_open(),
            RmaSync,
            "MPI_Win_start still awaits its MPI_Win_complete"
        );
        Ok(())
    }
}

impl<T> GroupEpoch<T> {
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

impl<T> Default for GroupEpoch<T> {
    fn default() -> Self {
        Self { is_open: false.into(), items: Mutex::default() }
    }
}

impl AtomicAccessState {
    pub fn get(&self) -> AccessState {
        use AccessState::*;
        [None, Deferred, Started, NoCheck, Shared, Exclusive][usize::from(self.0.load(Acquire))]
    }

    #[inline]
    pub fn is_at_least(&self, access: AccessState) -> bool {
        self.0.load(Acquire) >= access as u8
    }

    pub fn set(&self, access: AccessState) {
        self.0.store(access as u8, Release);
    }

    /// Leaves any state but `from` as it is.
    pub fn change(&self, from: AccessState, to: AccessState) {
        if self.get() == from {
            self.set(to);
        }
    }
}
