//! Which accesses take file locks.
//!
//! Only atomic mode needs ranks to exclude each other, since no access writes a byte that is not its own. NFS needs a
//! lock for another reason: taking one makes the client drop its cache, and releasing one makes it write back.
//!
//! The program may have `fcntl` locks of its own. Ours belong to the descriptor, so they never merge with those or
//! release them, and none outlasts its access.

use std::ops::Range;
use std::sync::MutexGuard;

use super::IoDirection;
use super::access::FileAccess;
use super::storage::{FcntlLock, FileSystem, Storage};
use crate::Result;

/// Holds whatever is locked in a range until it is dropped.
pub(super) struct RangeGuard<'a> {
    storage: &'a Storage,
    range: Range<u64>,
    _threads: MutexGuard<'a, ()>,
}

impl Storage {
    /// Runs an access outside atomic mode, which waits for no lock. `first` is a byte that it touches.
    pub fn coherently<T>(&self, first: u64, direction: IoDirection, access: impl FnOnce() -> Result<T>) -> Result<T> {
        if self.file_system != FileSystem::Nfs {
            return access();
        }
        // The client treats its whole cache of the file alike, whichever byte is locked.
        let locked = self.guard(first..first + 1);
        if self.try_lock(&locked.range, if self.readable { FcntlLock::Shared } else { FcntlLock::Exclusive })? {
            return access();
        }
        self.drop_cache()?;
        let outcome = self.uncached(access)?;
        if direction == IoDirection::Write {
            self.sync()?;
        }
        Ok(outcome)
    }

    /// Excludes other atomic accesses from the span of this one.
    ///
    /// It skips others' locks that lie only in the access's gaps, and the program's own locks in this process, since
    /// either may be held until it returns. It locks the rest in ascending order, so two accesses cannot deadlock.
    pub fn atomically(&self, FileAccess { direction, view, offsets, .. }: &FileAccess) -> Result<RangeGuard<'_>> {
        let lock = if *direction == IoDirection::Read { FcntlLock::Shared } else { FcntlLock::Exclusive };
        let locked = self.guard(view.span(offsets));
        let mut unlocked = vec![locked.range.clone()];
        while let Some(range) = unlocked.pop() {
            if range.is_empty() || self.try_lock(&range, lock)? {
                continue;
            }
            let Some((conflict, is_own)) = self.conflict(&range, lock)? else {
                unlocked.push(range);
                continue;
            };
            if let Some(byte) = view.first_in(offsets, &conflict).filter(|_| !is_own) {
                self.lock(&(byte..byte + 1), lock)?;
                self.lock(&(byte..byte + 1), FcntlLock::Released)?;
                unlocked.push(range);
            } else {
                unlocked.extend([conflict.end..range.end, range.start..conflict.start]);
            }
        }
        Ok(locked)
    }

    fn guard(&self, range: Range<u64>) -> RangeGuard<'_> {
        RangeGuard { storage: self, range, _threads: self.thread_lock.lock().unwrap() }
    }
}

impl Drop for RangeGuard<'_> {
    fn drop(&mut self) {
        // Should this fail, closing the descriptor still releases the lock.
        let _ = self.storage.lock(&self.range, FcntlLock::Released);
    }
}
