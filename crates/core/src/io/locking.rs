//! Which accesses take file locks.
//!
//! Only atomic mode needs ranks to exclude each other, since no access writes a byte that is not its own. NFS needs a
//! lock for another reason: taking one makes the client drop its cache, and releasing one makes it write back.
//!
//! The program may have `fcntl` locks of its own. Ours belong to the descriptor, so they never merge with those or
//! release them, and none outlasts its access.

use std::ops::Range;
use std::sync::{Mutex, MutexGuard};

use super::Direction;
use super::storage::{FileSystem, Lock, Storage};
use crate::Result;

/// File locks do not keep the threads of one descriptor apart, so this does.
#[derive(Default)]
pub(super) struct Locking(Mutex<()>);

/// Holds whatever is locked in a range until it is dropped.
pub(super) struct Locked<'a> {
    storage: &'a Storage,
    range: Range<u64>,
    _threads: MutexGuard<'a, ()>,
}

impl Locking {
    /// Runs an access outside atomic mode, which waits for no lock. `first` is a byte that it touches.
    pub fn coherently<T>(
        &self,
        storage: &Storage,
        first: u64,
        direction: Direction,
        access: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        if storage.file_system != FileSystem::Nfs {
            return access();
        }
        // The client treats its whole cache of the file alike, whichever byte is locked.
        let locked = self.begin(storage, first..first + 1);
        if storage.try_lock(&locked.range, if storage.readable { Lock::Shared } else { Lock::Exclusive })? {
            return access();
        }
        storage.drop_cache()?;
        let outcome = access()?;
        if direction == Direction::Write {
            storage.sync()?;
        }
        Ok(outcome)
    }

    /// Excludes other atomic accesses from a span. `first_in` finds the first byte of a range that this one touches.
    ///
    /// It goes around the locks in its gaps and those of its own process, which may never be released while it waits.
    /// It takes the rest in ascending order, so two accesses cannot deadlock.
    pub fn atomically<'a>(
        &'a self,
        storage: &'a Storage,
        span: Range<u64>,
        direction: Direction,
        first_in: impl Fn(&Range<u64>) -> Option<u64>,
    ) -> Result<Locked<'a>> {
        let lock = if direction == Direction::Read { Lock::Shared } else { Lock::Exclusive };
        let locked = self.begin(storage, span.clone());
        let mut unlocked = vec![span];
        while let Some(range) = unlocked.pop() {
            if range.is_empty() || storage.try_lock(&range, lock)? {
                continue;
            }
            let Some(obstacle) = storage.obstacle(&range, lock)? else {
                unlocked.push(range);
                continue;
            };
            if let Some(byte) = first_in(&obstacle.range).filter(|_| !obstacle.is_own) {
                storage.lock(&(byte..byte + 1), lock)?;
                storage.lock(&(byte..byte + 1), Lock::Released)?;
                unlocked.push(range);
            } else {
                unlocked.extend([obstacle.range.end..range.end, range.start..obstacle.range.start]);
            }
        }
        Ok(locked)
    }

    fn begin<'a>(&'a self, storage: &'a Storage, range: Range<u64>) -> Locked<'a> {
        Locked { storage, range, _threads: self.0.lock().unwrap() }
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        // Should this fail, closing the descriptor still releases the lock.
        let _ = self.storage.lock(&self.range, Lock::Released);
    }
}
