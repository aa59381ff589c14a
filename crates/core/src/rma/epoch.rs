//! Synchronisation: when a rank may access which targets, and when its operations are complete.

use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize, fence};

use super::order::{Kind, tag};
use super::{Flavor, Target, Window};
use crate::datatype::Buffer;
use crate::group::Group;
use crate::{Request, Result, ensure, error};

/// Numbered as in the standard ABI.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockKind {
    Exclusive = 301,
    Shared = 302,
}

/// What the user promises about an epoch: the standard ABI's `MPI_MODE_` bits.
#[derive(Clone, Copy, Default)]
pub struct Assertions(pub i32);

#[derive(Default)]
pub struct Epochs {
    fenced: AtomicBool,
    /// How many targets `lock` has locked.
    locked: AtomicUsize,
    locked_all: AtomicBool,
    /// Between `start` and `complete`, the targets.
    started: Awaiting<usize>,
    /// Between `post` and `wait`, the word to each origin, and the receive of its word that it has completed.
    posted: Awaiting<Request>,
    /// Held while a promise is redeemed.
    redeeming: Mutex<()>,
}

/// An epoch on a group, with what its end needs. Checking for one takes no lock.
struct Awaiting<T> {
    is_open: AtomicBool,
    items: Mutex<Vec<T>>,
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
    pub fn fence(&self, assertions: Assertions) -> Result<()> {
        assertions.allow(NO_STORE | NO_PUT | NO_PRECEDE | NO_SUCCEED)?;
        self.check_no_epoch()?;
        self.epochs.fenced.store(!assertions.has(NO_SUCCEED), Relaxed);
        self.synchronise()
    }

    pub fn post(&self, origins: &Group, assertions: Assertions) -> Result<()> {
        assertions.allow(NO_CHECK | NO_STORE | NO_PUT)?;
        let origins = self.ranks_of(origins)?;
        self.check_intact()?;
        ensure!(!self.epochs.posted.is_open(), RmaSync, "the window is already exposed by MPI_Win_post");
        let completions =
            origins.iter().map(|&rank| self.comm.receive_internal(Some(rank), tag::COMPLETED, Buffer::EMPTY));
        // An origin at its cap on unexpected messages takes the word only in `start`, and this call must not wait for that.
        let to_tell = if assertions.has(NO_CHECK) { &[][..] } else { &origins };
        self.epochs.posted.open(completions.chain(self.signal(to_tell, tag::POSTED)).collect());
        Ok(())
    }

    /// Returns when every target has posted.
    pub fn start(&self, targets: &Group, assertions: Assertions) -> Result<()> {
        assertions.allow(NO_CHECK)?;
        let targets = self.ranks_of(targets)?;
        self.check_no_access()?;
        self.end_fence()?;
        for &rank in &targets {
            if !assertions.has(NO_CHECK) {
                let posted = self.comm.receive_internal(Some(rank), tag::POSTED, Buffer::EMPTY);
                self.comm.process().wait(posted).into_result()?;
            }
            self.targets[rank].hold.set(Hold::Started);
        }
        self.epochs.started.open(targets);
        Ok(())
    }

    pub fn complete(&self) -> Result<()> {
        self.check_intact()?;
        let targets = self.epochs.started.close();
        let targets = targets.ok_or_else(|| error!(RmaSync, "no epoch has been opened by MPI_Win_start"))?;
        targets.iter().for_each(|&rank| self.targets[rank].hold.set(Hold::None));
        self.complete_operations(None).and(self.wait_for_all(self.signal(&targets, tag::COMPLETED).collect()))
    }

    pub fn wait(&self) -> Result<()> {
        self.check_intact()?;
        let completions = self.epochs.posted.close();
        let completions =
            completions.ok_or_else(|| error!(RmaSync, "the window has not been exposed by MPI_Win_post"))?;
        self.wait_for_all(completions)
    }

    /// Ends the exposure epoch if it is over, and says whether it was.
    pub fn test(&self) -> Result<bool> {
        let completions = self.epochs.posted.items.lock().unwrap().clone();
        for completion in completions {
            if !self.comm.process().test(completion)? {
                return Ok(false);
            }
        }
        self.wait().map(|()| true)
    }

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

    /// Frees the requests of an epoch that a death has cut short.
    pub(super) fn abandon_exposure(&self) {
        let _failed = self.wait_for_all(self.epochs.posted.close().unwrap_or_default());
    }

    fn check_no_open_epoch(&self) -> Result<()> {
        ensure!(!self.epochs.posted.is_open(), RmaSync, "MPI_Win_post still awaits its MPI_Win_wait");
        self.check_no_access()
    }

    /// Completes every rank's operations. A rank whose own have failed still takes part.
    pub(super) fn synchronise(&self) -> Result<()> {
        let completed = self.courier.flush(None);
        match self.memory.boards() {
            Some(boards) => self.exchange_notes(boards)?,
            None => self.comm.barrier()?,
        }
        self.check_intact().and(completed)
    }

    #[inline]
    pub(super) fn is_fenced(&self) -> bool {
        self.epochs.fenced.load(Relaxed)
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

    fn complete_operations(&self, rank: Option<usize>) -> Result<()> {
        let completed = self.courier.flush(rank);
        self.sync();
        self.check_intact().and(completed)
    }

    /// Programs wait for each other in loops of passive calls, which must not starve a server or a rank on this core.
    #[inline(always)]
    fn must_give_way(&self) -> bool {
        self.is_attentive || self.comm.process().spins() == 0
    }

    fn give_way(&self) {
        if self.must_give_way() {
            self.comm.process().progress(self.comm.lane());
        }
    }

    /// A fence opens an epoch only if no other kind follows.
    fn end_fence(&self) -> Result<()> {
        if !self.is_fenced() {
            return Ok(());
        }
        ensure!(self.draft.is_empty(), RmaSync, "operations since MPI_Win_fence still await the next fence");
        self.epochs.fenced.store(false, Relaxed);
        self.complete_operations(None)
    }

    fn rouse_if(&self, has_waiters: bool) {
        if has_waiters {
            self.group().iter().for_each(|peer| self.comm.process().rouse(peer));
        }
    }

    fn signal(&self, ranks: &[usize], tag: i32) -> impl Iterator<Item = Request> {
        ranks.iter().map(move |&rank| self.comm.send_internal(rank, tag, &Buffer::EMPTY))
    }

    fn wait_for_all(&self, requests: Vec<Request>) -> Result<()> {
        let errors = requests.into_iter().map(|request| self.comm.process().wait(request).error);
        errors.fold(None, Option::or).map_or(Ok(()), Err)
    }

    fn ranks_of(&self, group: &Group) -> Result<Vec<usize>> {
        let stranger = |member| error!(Group, "the group's rank {member} is not in the window's group");
        group
            .iter()
            .enumerate()
            .map(|(member, peer)| self.group().rank_of(peer).ok_or_else(|| stranger(member)))
            .collect()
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

    fn is_passive(&self) -> bool {
        self.epochs.locked_all.load(Relaxed) || self.epochs.locked.load(Relaxed) > 0
    }

    fn check_passive(&self) -> Result<()> {
        self.check_intact()?;
        ensure!(self.is_passive(), RmaSync, "no rank of the window is locked");
        Ok(())
    }

    fn check_no_access(&self) -> Result<()> {
        self.check_intact()?;
        ensure!(!self.is_passive(), RmaSync, "the window is still locked");
        self.check_not_started()
    }

    fn check_not_started(&self) -> Result<()> {
        ensure!(!self.epochs.started.is_open(), RmaSync, "MPI_Win_start still awaits its MPI_Win_complete");
        Ok(())
    }
}

const NO_CHECK: i32 = 1 << 10;
const NO_PRECEDE: i32 = 1 << 11;
const NO_PUT: i32 = 1 << 12;
const NO_STORE: i32 = 1 << 13;
const NO_SUCCEED: i32 = 1 << 14;

impl Assertions {
    fn has(self, bit: i32) -> bool {
        self.0 & bit != 0
    }

    fn allow(self, allowed: i32) -> Result<()> {
        const NAMES: [&str; 5] = ["NOCHECK", "NOPRECEDE", "NOPUT", "NOSTORE", "NOSUCCEED"];
        match (0..).zip(NAMES).find(|(shift, _)| self.has(NO_CHECK << shift & !allowed)) {
            Some((_, name)) => Err(error!(Assert, "MPI_MODE_{name} means nothing in this call")),
            None => Ok(()),
        }
    }
}

impl<T> Awaiting<T> {
    fn is_open(&self) -> bool {
        self.is_open.load(Relaxed)
    }

    fn open(&self, items: Vec<T>) {
        *self.items.lock().unwrap() = items;
        self.is_open.store(true, Relaxed);
    }

    fn close(&self) -> Option<Vec<T>> {
        self.is_open.swap(false, Relaxed).then(|| std::mem::take(&mut *self.items.lock().unwrap()))
    }
}

impl<T> Default for Awaiting<T> {
    fn default() -> Self {
        Self { is_open: false.into(), items: Mutex::default() }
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

impl HoldCell {
    pub fn get(&self) -> Hold {
        use Hold::*;
        [None, Started, Unchecked, Promised, Shared, Exclusive][usize::from(self.0.load(Acquire))]
    }

    #[inline(always)]
    fn is_at_least(&self, hold: Hold) -> bool {
        self.0.load(Acquire) >= hold as u8
    }

    fn set(&self, hold: Hold) {
        self.0.store(hold as u8, Release);
    }
}
