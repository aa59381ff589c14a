//! Passive target synchronisation: locks and flushes.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, SeqCst};
use std::sync::atomic::fence;

use ferry_params::FastPath;

use super::active_message::AmType;
use super::assertions::{Assertions, NO_CHECK};
use super::epoch::AccessState;
use super::{Flavor, Window, WindowTarget};
use crate::{Result, ensure, ensure_strict, error};

/// Numbered as in the standard ABI.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockKind {
    Exclusive = 301,
    Shared = 302,
}

impl Window {
    pub fn lock(&self, kind: LockKind, rank: i32, assertions: Assertions) -> Result<()> {
        assertions.allow(NO_CHECK)?;
        let Some(target) = self.target(rank)? else { return Ok(()) };
        self.check_intact()?;
        if target.is_locked() {
            let suffices = match target.access.get() {
                AccessState::NoCheck => assertions.has(NO_CHECK),
                access => access == AccessState::Exclusive || kind == LockKind::Shared,
            };
            let mistake = || error!(RmaSync, "rank {rank} is already locked");
            return if suffices { self.tolerate(mistake) } else { Err(mistake()) };
        }
        self.check_not_started()?;
        self.end_fence()?;
        if assertions.has(NO_CHECK) {
            target.access.set(AccessState::NoCheck);
        } else {
            self.acquire(rank as usize, kind)?;
        }
        self.epochs.locked.fetch_add(1, Relaxed);
        Ok(())
    }

    pub fn unlock(&self, rank: i32) -> Result<()> {
        let Some(target) = self.target(rank)? else { return Ok(()) };
        self.check_intact()?;
        ensure!(target.is_locked(), RmaSync, "rank {rank} has not been locked by MPI_Win_lock");
        let locked_all = self.epochs.locked_all.load(Relaxed);
        ensure_strict!(self, !locked_all, RmaSync, "rank {rank} was locked by MPI_Win_lock_all");
        self.epochs.locked.fetch_sub(1, Relaxed);
        self.release(Some(rank as usize))
    }

    pub fn lock_all(&self, assertions: Assertions) -> Result<()> {
        assertions.allow(NO_CHECK)?;
        self.check_intact()?;
        self.check_no_access()?;
        ensure!(!self.is_passive(), RmaSync, "the window is still locked");
        self.end_fence()?;
        for (rank, target) in self.targets.iter().enumerate() {
            // The user may load and store this memory directly, with no operation that would acquire a deferred lock.
            let is_addressable = rank == self.comm.rank() || self.flavor == Flavor::Shared;
            if assertions.has(NO_CHECK) {
                target.access.set(AccessState::NoCheck);
            } else if is_addressable || self.memory.epoch_lock(rank).is_some() {
                self.acquire(rank, LockKind::Shared)?;
            } else {
                target.access.set(AccessState::Deferred);
            }
        }
        self.epochs.locked.store(self.targets.len(), Relaxed);
        self.epochs.locked_all.store(true, Relaxed);
        Ok(())
    }

    pub fn unlock_all(&self) -> Result<()> {
        self.check_intact()?;
        if !self.epochs.locked_all.load(Relaxed) {
            let mistake = || error!(RmaSync, "the window has not been locked by MPI_Win_lock_all");
            if self.is_passive() { self.tolerate(mistake) } else { Err(mistake()) }?;
        }
        self.unlock_every_target()
    }

    #[inline]
    pub fn flush(&self, rank: i32) -> Result<()> {
        let is_done = |target: &WindowTarget| target.is_direct && target.access.is_at_least(AccessState::NoCheck);
        if FastPath::PlainRma.is_on()
            && self.targets.get(rank as usize).is_some_and(is_done)
            && self.calls_until_poll.tick()
        {
            fence(SeqCst);
            return Ok(());
        }
        self.flush_slowly(rank)
    }

    pub fn flush_all(&self) -> Result<()> {
        self.check_passive()?;
        self.complete_operations(None)
    }

    pub fn flush_local(&self, rank: i32) -> Result<()> {
        let is_remote = self.flushed_target(rank)?.is_some_and(|target| !target.is_direct);
        let finished = if is_remote { self.queue.finish(Some(rank as usize)) } else { Ok(()) };
        self.sync_locally();
        finished
    }

    pub fn flush_local_all(&self) -> Result<()> {
        self.check_passive()?;
        let finished = self.queue.finish(None);
        self.sync_locally();
        finished
    }

    /// Keeps the loads and stores of locally complete operations ahead of what follows, as in a get of a flag and then
    /// of the data that it guards. Processors that keep this order anyway need no instruction for it.
    pub(super) fn sync_locally(&self) {
        fence(AcqRel);
        self.poll_now_and_then();
    }

    pub(super) fn unlock_every_target(&self) -> Result<()> {
        self.check_intact()?;
        self.epochs.locked_all.store(false, Relaxed);
        self.epochs.locked.store(0, Relaxed);
        self.release(None)
    }

    pub(super) fn acquire_deferred_lock(&self, rank: usize) -> Result<()> {
        let is_deferred = || self.targets[rank].access.get() == AccessState::Deferred;
        if !is_deferred() {
            return Ok(());
        }
        let _guard = self.epochs.acquiring_deferred.lock().unwrap();
        // Another thread may have taken the lock meanwhile.
        if is_deferred() { self.acquire(rank, LockKind::Shared) } else { Ok(()) }
    }

    fn acquire(&self, rank: usize, kind: LockKind) -> Result<()> {
        let is_shared = kind == LockKind::Shared;
        if let Some(lock) = self.memory.epoch_lock(rank) {
            self.wake_if(lock.acquire(kind, |is_mine| self.wait_until(is_mine))?);
        } else {
            self.queue.send_control(rank, if is_shared { AmType::LockShared } else { AmType::LockExclusive });
            self.queue.finish(Some(rank))?;
            fence(Acquire);
        }
        self.targets[rank].access.set(if is_shared { AccessState::Shared } else { AccessState::Exclusive });
        Ok(())
    }

    /// Completes the operations on one rank or on all, and gives up the locks.
    fn release(&self, rank: Option<usize>) -> Result<()> {
        let ranks = rank.map_or(0..self.targets.len(), |rank| rank..rank + 1);
        let held = ranks.clone().filter_map(|rank| match self.targets[rank].access.get() {
            AccessState::Shared => Some((rank, LockKind::Shared)),
            AccessState::Exclusive => Some((rank, LockKind::Exclusive)),
            _ => None,
        });
        let copied = if self.rdma.is_some() { self.queue.finish(rank) } else { Ok(()) };
        fence(AcqRel);
        // A target handles an unlock after all earlier operations, so no flush has to precede it.
        for (rank, _) in held.clone().filter(|&(rank, _)| self.memory.epoch_lock(rank).is_none()) {
            self.queue.send_control(rank, AmType::Unlock);
        }
        let completed = copied.and(self.queue.flush(rank));
        let released = held.filter_map(|(rank, kind)| Some(self.memory.epoch_lock(rank)?.release(kind)));
        self.wake_if(released.fold(false, |any, has_waiters| any | has_waiters));
        ranks.for_each(|rank| self.targets[rank].access.set(AccessState::None));
        self.sync();
        self.check_intact().and(completed)
    }

    #[inline(never)]
    fn flush_slowly(&self, rank: i32) -> Result<()> {
        self.flushed_target(rank)?.map_or(Ok(()), |_| self.complete_operations(Some(rank as usize)))
    }

    fn wake_if(&self, has_waiters: bool) {
        if has_waiters {
            self.group().iter().for_each(|peer| self.comm.engine().host().wake(peer));
        }
    }

    fn flushed_target(&self, rank: i32) -> Result<Option<&WindowTarget>> {
        self.check_intact()?;
        let target = self.target(rank)?;
        ensure_strict!(self, target.is_none_or(WindowTarget::is_locked), RmaSync, "rank {rank} is not locked");
        Ok(target)
    }

    fn check_passive(&self) -> Result<()> {
        self.check_intact()?;
        ensure_strict!(self, self.is_passive(), RmaSync, "no rank of the window is locked");
        Ok(())
    }
}

impl WindowTarget {
    #[inline]
    fn is_locked(&self) -> bool {
        self.access.is_at_least(AccessState::NoCheck) || self.access.get() == AccessState::Deferred
    }
}
