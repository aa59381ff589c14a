//! Which accesses take file locks.
//!
//! Atomic mode and NFS need a lock around every access. Otherwise only *sieving* does: reading a stretch of the file,
//! changing parts and writing it all back, which would undo anybody's write to the gaps meanwhile. So that plain writes
//! need not pay for a lock each, a descriptor that makes them holds a shared lock on one byte far past any data, the
//! *notice*, and nobody sieves while another descriptor does. This holds between separate opens and separate jobs.

use std::ops::Range;
use std::sync::{RwLock, RwLockReadGuard, RwLockWriteGuard};

use super::storage::{FileSystem, Lock, Storage};
use crate::Result;

/// Data lies below this position.
pub(super) const FILE_LIMIT: u64 = i64::MAX as u64 - 1;
const NOTICE: Range<u64> = FILE_LIMIT..FILE_LIMIT + 1;
const ALL_DATA: Range<u64> = 0..FILE_LIMIT;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Intent {
    Read,
    Write,
    Sieve,
}

/// Whether this descriptor has given notice. File locks do not keep its own threads apart, so this lock does.
#[derive(Default)]
pub(super) struct Locking(RwLock<bool>);

/// Leave to access a range, until it is dropped.
pub(super) enum Permit<'a> {
    Free,
    Noticed { _threads: RwLockReadGuard<'a, bool> },
    Locked { storage: &'a Storage, range: Range<u64>, _threads: RwLockWriteGuard<'a, bool> },
}

impl Locking {
    pub fn permit<'a>(
        &'a self,
        storage: &'a Storage,
        range: Range<u64>,
        intent: Intent,
        atomic: bool,
    ) -> Result<Permit<'a>> {
        match (storage.file_system, intent) {
            _ if range.is_empty() => Ok(Permit::Free),
            (system, _) if atomic || system == FileSystem::Nfs => self.lock(storage, range, intent),
            (FileSystem::Parallel, _) | (_, Intent::Read) => Ok(Permit::Free),
            (_, Intent::Write) if storage.readable => self.give_notice(storage),
            _ => self.lock(storage, range, intent),
        }
    }

    /// Lets others sieve again, until this descriptor's next plain write.
    pub fn withdraw_notice(&self, storage: &Storage) -> Result<()> {
        withdraw(storage, &mut self.0.write().unwrap())
    }

    fn give_notice(&self, storage: &Storage) -> Result<Permit<'_>> {
        let noticed = self.0.read().unwrap();
        if *noticed {
            return Ok(Permit::Noticed { _threads: noticed });
        }
        drop(noticed);
        let mut noticed = self.0.write().unwrap();
        storage.lock(&NOTICE, Lock::Shared)?;
        // Wait for those who looked for a notice before this one was there.
        storage.lock(&ALL_DATA, Lock::Shared)?;
        storage.lock(&ALL_DATA, Lock::Released)?;
        *noticed = true;
        Ok(Permit::Noticed { _threads: RwLockWriteGuard::downgrade(noticed) })
    }

    fn lock<'a>(&'a self, storage: &'a Storage, range: Range<u64>, intent: Intent) -> Result<Permit<'a>> {
        let mut noticed = self.0.write().unwrap();
        withdraw(storage, &mut noticed)?;
        storage.lock(&range, if intent == Intent::Read { Lock::Shared } else { Lock::Exclusive })?;
        Ok(Permit::Locked { storage, range, _threads: noticed })
    }
}

impl Permit<'_> {
    /// Whether the gaps in the range are sure to stay as they are.
    pub fn allows_sieving(&self) -> Result<bool> {
        match self {
            Self::Locked { storage, .. } if storage.file_system == FileSystem::Local && storage.readable => {
                Ok(!storage.is_locked(&NOTICE)?)
            }
            _ => Ok(false),
        }
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        if let Self::Locked { storage, range, .. } = self {
            // Should this fail, closing the descriptor still releases the lock.
            let _ = storage.lock(range, Lock::Released);
        }
    }
}

fn withdraw(storage: &Storage, noticed: &mut bool) -> Result<()> {
    if std::mem::take(noticed) { storage.lock(&NOTICE, Lock::Released) } else { Ok(()) }
}
