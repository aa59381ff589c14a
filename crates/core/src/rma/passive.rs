//! Passive target synchronisation: locks and flushes.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;

use super::assertions::{Assertions, NO_CHECK};
use super::epoch::Hold;
use super::order::Kind;
use super::{Flavor, Target, Window};
use crate::{Result, ensure};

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
        ensure!(target.hold.get() < Hold::Unchecked, RmaSync, "rank {rank} is already locked");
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
        let is_locked = target.hold.get() >= Hold::Unchecked && !self.epochs.locked_all.load(Relaxed);
        ensure!(is_locked, RmaSync, "rank {rank} has not been locked by MPI_Win_lock");
        self.epochs.locked.fetch_sub(1, Relaxed);
        self.release(Some(rank as usize))
    }

    pub fn lock_all(&self, assertions: Assertions) -> Result<()> {
        assertions.allow(NO_CHECK)?;
        self.check_no_access()?;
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
        self.epochs.locked_all.store(true, Relaxed);
        Ok(())
    }

    pub fn unlock_all(&self) -> Result<()> {
        self.check_intact()?;
        ensure!(
            self.epochs.locked_all.swap(false, Relaxed),
            RmaSync,
            "the window has not been locked by MPI_Win_lock_all"
        );
        self.release(None)
    }

    #[inline(always)]
    pub fn flush(&self, rank: i32) -> Result<()> {
        let is_done = |target: &Target| target.is_direct && target.hold.is_at_least(Hold::Unchecked);
        if self.targets.get(rank as usize).is_some_and(is_done) && !self.must_give_way() {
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
        let target = self.locked_target(rank)?;
        self.give_way();
        if target.is_some_and(|target| !target.is_direct) { self.courier.finish(Some(rank as usize)) } else { Ok(()) }
    }

    pub fn flush_local_all(&self) -> Result<()> {
        self.check_passive()?;
        self.give_way();
        self.courier.finish(None)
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
        }
        self.targets[rank].hold.set(if is_shared { Hold::Shared } else { Hold::Exclusive });
        Ok(())
    }

    /// Completes the operations on one rank or on all, and gives up the locks.
    fn release(&self, rank: Option<usize>) -> Result<()> {
        let ranks = rank.map_or(0..self.targets.len(), |rank| rank..rank + 1);
        let held = ranks.clone().filter_map(|rank| Some((rank, self.targets[rank].hold.get().lock()?)));
        let copied = if self.fabric.is_some() { self.courier.finish(rank) } else { Ok(()) };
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
        self.locked_target(rank)?.map_or(Ok(()), |_| self.complete_operations(Some(rank as usize)))
    }

    fn rouse_if(&self, has_waiters: bool) {
        if has_waiters {
            self.group().iter().for_each(|peer| self.comm.process().rouse(peer));
        }
    }

    #[inline(always)]
    fn locked_target(&self, rank: i32) -> Result<Option<&Target>> {
        self.check_intact()?;
        let target = self.target(rank)?;
        ensure!(
            target.is_none_or(|target| target.hold.is_at_least(Hold::Unchecked)),
            RmaSync,
            "rank {rank} is not locked"
        );
        Ok(target)
    }

    fn check_passive(&self) -> Result<()> {
        self.check_intact()?;
        ensure!(self.is_passive(), RmaSync, "no rank of the window is locked");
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
