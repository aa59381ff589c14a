//! One-sided communication.
//!
//! An operation reaches its target in the first of four ways that is open to it:
//!
//! 1. by loads and stores, if the memory is mapped here;
//! 2. by a kernel copy, if the target is on this host and may be busy elsewhere;
//! 3. by the [`fabric`], if it reaches the memory of other hosts;
//! 4. as an [`order`], which the [`courier`] sends and the target's [`server`] carries out.
//!
//! Between fences, a short put on one host waits instead for the closing [`fence`] to carry it.
//!
//! The first three are done before they return or before a local flush does, and none is taken while an order to the
//! same target may be under way. So operations take effect in the order of their local completion, whatever their way.
//!
//! An atomic operation ends in [`Action::apply`](operation::Action::apply) on any of them, and holds the
//! target's one [`UpdateLock`](locks::UpdateLock) meanwhile.
//!
//! The death of a member revokes the window's communicator. From then on every call that synchronises fails without
//! waiting for anyone, and all that is left to do is to close the window.

mod access;
mod active;
mod assertions;
mod attached;
mod courier;
mod create;
mod epoch;
mod fabric;
mod fence;
mod hints;
mod locks;
mod memory;
mod operation;
mod order;
mod passive;
mod polling;
mod server;

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use ferry_transport::Peer;
use ferry_transport::shm::RemoteMemory;

pub use self::access::Place;
pub use self::assertions::Assertions;
use self::courier::Courier;
use self::epoch::{Epochs, HoldCell};
use self::fabric::Fabric;
use self::fence::Draft;
use self::memory::Memory;
pub use self::operation::Operation;
pub use self::passive::LockKind;
use self::polling::Countdown;
use crate::group::Group;
use crate::info::Info;
use crate::{Comm, Error, PROC_NULL, Request, Result, ensure, ensure_strict, error};

/// Call [`Window::close`] before dropping one.
pub struct Window {
    /// A private duplicate of the user's.
    comm: Arc<Comm>,
    flavor: Flavor,
    targets: Box<[Target]>,
    /// Before the memory, which it exposes.
    fabric: Option<Fabric>,
    memory: Arc<Memory>,
    epochs: Epochs,
    draft: Draft,
    courier: Courier,
    /// The task that serves other ranks' orders, unless they all map this rank's memory.
    server: Option<Request>,
    calls_until_poll: Countdown,
    hints: Mutex<Info>,
    owner: AtomicU32,
}

/// Which call made a window, numbered as in the standard ABI.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavor {
    Create = 311,
    Allocate = 312,
    Dynamic = 313,
    Shared = 314,
}

/// One rank's share of a window.
#[derive(Clone, Copy, Debug)]
pub struct Share {
    /// In this process if the memory is shared, and otherwise in its owner.
    pub base: usize,
    pub size: usize,
    pub unit: usize,
}

struct Target {
    share: Share,
    peer: Peer,
    /// Whether operations use loads and stores.
    is_direct: bool,
    hold: HoldCell,
    kernel: OnceLock<Option<RemoteMemory>>,
}

impl Window {
    pub fn group(&self) -> &Group {
        self.comm.group()
    }

    pub fn flavor(&self) -> Flavor {
        self.flavor
    }

    pub fn own_share(&self) -> Share {
        let share = self.targets[self.comm.rank()].share;
        if self.flavor == Flavor::Dynamic { Share { size: 0, ..share } } else { share }
    }

    /// The share of `rank` that loads and stores can reach, which may be empty. `PROC_NULL` finds the first that is not.
    pub fn shared_query(&self, rank: i32) -> Result<Share> {
        ensure!(self.flavor != Flavor::Dynamic, RmaFlavor, "a dynamic window has no memory to share");
        // A window that needs no server is in every rank's reach.
        let is_shared = self.flavor == Flavor::Shared || self.server.is_none();
        let reachable = |target: &Target| match target.share.size > 0 && is_shared {
            true => target.share,
            false => Share { base: 0, size: 0, ..target.share },
        };
        Ok(match self.target(rank)? {
            Some(target) => reachable(target),
            None => {
                self.targets.iter().map(reachable).find(|share| share.size > 0).unwrap_or(reachable(&self.targets[0]))
            }
        })
    }

    /// # Safety
    /// The memory stays valid until it is detached or the window is closed.
    pub unsafe fn attach(&self, base: *mut u8, size: usize) -> Result<()> {
        let (mut attached, start) = (self.memory.attached()?, base.expose_provenance());
        let end = start.checked_add(size).filter(|_| start != 0 || size == 0);
        let end = end.ok_or_else(|| error!(RmaAttach, "there is no memory of {size} bytes at {start:#x}"))?;
        ensure_strict!(
            self.comm.process(),
            !attached.overlaps(start..end),
            RmaAttach,
            "the {size} bytes at {start:#x} overlap memory that is attached"
        );
        attached.insert(start..end);
        Ok(())
    }

    pub fn detach(&self, base: *const u8) -> Result<()> {
        let was_attached = self.memory.attached()?.remove(base.addr());
        ensure_strict!(self.comm.process(), was_attached, Base, "no memory is attached at {base:p}");
        Ok(())
    }

    /// Fails once a member is known to have died.
    #[inline(always)]
    pub fn check_intact(&self) -> Result<()> {
        self.comm.check_intact()
    }

    /// Sets the number that this window's requests remember it by.
    pub fn set_owner(&self, owner: u32) {
        self.owner.store(owner, Relaxed);
    }

    /// Waits for something in shared memory, unless a member dies first.
    #[inline(always)]
    fn wait_until(&self, mut has_happened: impl FnMut() -> bool) -> Result<()> {
        let outcome = || if has_happened() { Some(Ok(())) } else { self.check_intact().err().map(Err) };
        self.comm.process().wait_until(self.comm.lane(), outcome)
    }

    /// `None` for `PROC_NULL`.
    #[inline(always)]
    fn target(&self, rank: i32) -> Result<Option<&Target>> {
        match self.targets.get(rank as usize) {
            None if rank != PROC_NULL => Err(self.bad_rank(rank)),
            target => Ok(target),
        }
    }

    #[cold]
    #[inline(never)]
    fn bad_rank(&self, rank: i32) -> Error {
        error!(Rank, "there is no rank {rank}: the window has ranks 0 to {}", self.targets.len() - 1)
    }
}
