//! Passive target synchronisation: locks and flushes.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, SeqCst};
use std::sync::atomic::fence;

use super::assertions::{Assertions, NO_CHECK};
use super::epoch::Hold;
use super::order::Kind;
use super::{Flavor, Target, Window};
use crate::{Result, ensure, ensure_strict};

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
        if target.hold.is_at_least(Hold::Unchecked) {
            let suffices = match target.hold.get() {
                Hold::Unchecked => assertions.has(NO_CHECK),
                hold => hold == Hold::Exclusive || kind == LockKind::Shared,
            };
            ensure!(suffices && !self.comm.process().is_strict(), RmaSync, "rank {rank} is already locked");
            return Ok(());
        }
        self.check_not_started()?;
        self.end_fence()?;
        if assertions.has(NO_CHECK) {
            target.hold.set(Hold::Unchecked);
        } else {
            self.acquire(rank as usize, kind)?;
        }
        self.epochs.locked.fetch_add(1, Relaxed);
        Ok(())
    }

    pub fn unlock(&self, rank: i32) -> Result<()> {
        let Some(target) = self.target(rank)? else { return Ok(()) };
        self.check_intact()?;
        ensure!(target.hold.is_at_least(Hold::Unchecked), RmaSync, "rank {rank} has not been locked by MPI_Win_lock");
        let locked_all = self.epochs.locked_all.load(Relaxed);
        ensure_strict!(self.comm.process(), !locked_all, RmaSync, "rank {rank} was locked by MPI_Win_lock_all");
        self.epochs.locked.fetch_sub(1, Relaxed);
        self.release(Some(rank as usize))
    }

    pub fn lock_all(&self, assertions: Assertions) -> Result<()> {
        assertions.allow(NO_CHECK)?;
        self.check_no_access()?;
        ensure!(!self.is_passive(), RmaSync, "the window is still locked");
        self.end_fence()?;
        for (rank, target) in self.targets.iter().enumerate() {
            // The user may load and store where the memory is in reach, so there the lock cannot wait for a call.
            let is_in_reach = rank == self.comm.rank() || self.flavor == Flavor::Shared;
            match () {
                _ if assertions.has(NO_CHECK) => target.hold.set(Hold::Unchecked),
                _ if is_in_reach || self.memory.shared_locks(rank).is_some() => self.acquire(rank, LockKind::Shared)?,
                _ => target.hold.set(Hold::Promised),
            }
        }
        self.epochs.locked.store(self.targets.len(), Relaxed);
        self.epochs.locked_all.store(true, Relaxed);
        Ok(())
    }

    pub fn unlock_all(&self) -> Result<()> {
        self.check_intact()?;
        let is_locked =
            if self.comm.process().is_strict() { self.epochs.locked_all.load(Relaxed) } else { self.is_passive() };
        ensure!(is_locked, RmaSync, "the window has not been locked by MPI_Win_lock_all");
        self.unlock_every_target()
    }

    #[inline(always)]
    pub fn flush(&self, rank: i32) -> Result<()> {
        let is_done = |target: &Target| target.is_direct && target.hold.is_at_least(Hold::Unchecked);
        if self.targets.get(rank as usize).is_some_and(is_done) && self.calls_until_poll.tick() {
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
        let finished = if is_remote { self.courier.finish(Some(rank as usize)) } else { Ok(()) };
        self.sync_locally();
        finished
    }

    pub fn flush_local_all(&self) -> Result<()> {
        self.check_passive()?;
        let finished = self.courier.finish(None);
        self.sync_locally();
        finished
    }

    /// Keeps the loads and stores of locally complete operations ahead of what follows, as in a get of a flag and then
    /// of the data that it guards. Processors that keep this order anyway need no instruction for it.
    #[inline(always)]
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

    pub(super) fn redeem_promise(&self, rank: usize) -> Result<()> {
        let is_promised = || self.targets[rank].hold.get() == Hold::Promised;
        let turn = is_promised().then(|| self.epochs.redeeming.lock().unwrap());
        if turn.is_some() && is_promised() { self.acquire(rank, LockKind::Shared) } else { Ok(()) }
    }

    fn acquire(&self, rank: usize, kind: LockKind) -> Result<()> {
        let is_shared = kind == LockKind::Shared;
        if let Some(locks) = self.memory.shared_locks(rank) {
            self.rouse_if(locks.epoch.acquire(kind, |is_mine| self.wait_until(is_mine))?);
        } else {
            self.courier.tell(rank, if is_shared { Kind::LockShared } else { Kind::LockExclusive });
            self.courier.finish(Some(rank))?;
            fence(Acquire);
        }
        self.targets[rank].hold.set(if is_shared { Hold::Shared } else { Hold::Exclusive });
        Ok(())
    }

    /// Completes the operations on one rank or on all, and gives up the locks.
    fn release(&self, rank: Option<usize>) -> Result<()> {
        let ranks = rank.map_or(0..self.targets.len(), |rank| rank..rank + 1);
        let held = ranks.clone().filter_map(|rank| Some((rank, self.targets[rank].hold.get().lock()?)));
        let copied = if self.fabric.is_some() { self.courier.finish(rank) } else { Ok(()) };
        fence(AcqRel);
        // A server lets go only after the orders before, so that takes no round trip of its own.
        for (rank, _) in held.clone().filter(|&(rank, _)| self.memory.shared_locks(rank).is_none()) {
            self.courier.tell(rank, Kind::Unlock);
        }
        let completed = copied.and(self.courier.flush(rank));
        let released = held.filter_map(|(rank, kind)| Some(self.memory.shared_locks(rank)?.epoch.release(kind)));
        self.rouse_if(released.fold(false, |any, has_waiters| any | has_waiters));
        ranks.for_each(|rank| self.targets[rank].hold.set(Hold::None));
        self.sync();
        self.check_intact().and(completed)
    }

    #[inline(never)]
    fn flush_slowly(&self, rank: i32) -> Result<()> {
        self.flushed_target(rank)?.map_or(Ok(()), |_| self.complete_operations(Some(rank as usize)))
    }

    fn rouse_if(&self, has_waiters: bool) {
        if has_waiters {
            self.group().iter().for_each(|peer| self.comm.process().rouse(peer));
        }
    }

    #[inline(always)]
    fn flushed_target(&self, rank: i32) -> Result<Option<&Target>> {
        self.check_intact()?;
        let target = self.target(rank)?;
        ensure_strict!(
            self.comm.process(),
            target.is_none_or(|target| target.hold.is_at_least(Hold::Unchecked)),
            RmaSync,
            "rank {rank} is not locked"
        );
        Ok(target)
    }

    fn check_passive(&self) -> Result<()> {
        self.check_intact()?;
        ensure_strict!(self.comm.process(), self.is_passive(), RmaSync, "no rank of the window is locked");
        Ok(())
    }
}

impl Hold {
    fn lock(self) -> Option<LockKind> {
        match self {
            Self::Shared => Some(LockKind::Shared),
            Self::Exclusive => Some(LockKind::Exclusive),
            _ => None,
        }
    }
}
