//! One-sided communication.
//!
//! An operation reaches its target in the first of four ways that is open to it:
//!
//! 1. by loads and stores, if the memory is mapped here;
//! 2. by cross-memory attach (CMA), if the target is on this host and the epoch is passive;
//! 3. by RDMA, if the network has it (both are in [`remote_access`]);
//! 4. as an [`active_message`], which the [`origin`] sends and the target's [`handler`] carries out.
//!
//! Between fences, a short put on one host is deferred instead, and the closing [`fence`] carries it.
//!
//! The first three are complete at the target by the next local flush, and none is taken while an active message to the
//! same target may be pending. So operations take effect in the order of their local completion, whatever their way.
//!
//! An atomic operation always ends in [`OpType::apply`](operation::OpType::apply), under the target's
//! [`UpdateLock`](locks::UpdateLock), unless the window has asked for [native atomics](atomics).
//!
//! The death of a member revokes the window's communicator. From then on every call that synchronises fails without
//! waiting for anyone, and all that is left to do is to close the window.

mod access;
mod active;
mod active_message;
mod assertions;
mod atomics;
mod attached;
mod create;
mod epoch;
mod fence;
mod handler;
mod hints;
mod locks;
mod memory;
mod operation;
mod origin;
mod passive;
mod polling;
mod remote_access;

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};

use ferry_system::RemoteMemory;
use ferry_transport::Peer;

pub use self::access::TargetBuffer;
pub use self::assertions::Assertions;
use self::epoch::{AtomicAccessState, Epochs};
use self::fence::DeferredPuts;
pub use self::memory::WindowSegment;
use self::memory::{TargetSegment, WindowMemory};
pub use self::operation::Operation;
use self::origin::OriginQueue;
pub use self::passive::LockKind;
use self::polling::PollCountdown;
use self::remote_access::RdmaWindow;
use crate::group::Group;
use crate::info::Info;
use crate::{Comm, Error, PROC_NULL, Request, Result, ensure, error};

/// Call [`Window::close`] before dropping one.
pub struct Window {
    /// A private duplicate of the user's.
    comm: Arc<Comm>,
    flavor: Flavor,
    /// Whether any rank's segment lies on a GPU. Then only its owner touches a segment.
    is_on_gpu: bool,
    targets: Box<[WindowTarget]>,
    /// In a shared window, the segments of all ranks as one array of bytes.
    all_segments: Option<TargetSegment>,
    /// Declared before `memory`, so that the memory is deregistered before it is freed.
    rdma: Option<RdmaWindow>,
    memory: Arc<WindowMemory>,
    epochs: Epochs,
    deferred_puts: DeferredPuts,
    queue: OriginQueue,
    /// The task that handles active messages. There is none if every rank maps all segments.
    handler: Option<Request>,
    calls_until_poll: PollCountdown,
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

struct WindowTarget {
    segment: TargetSegment,
    /// Whether every operation on it is a matter of loads and stores.
    is_direct: bool,
    /// Where the segment starts in the host's heap, if it is another rank's and mapped.
    heap_address: u64,
    peer: Peer,
    access: AtomicAccessState,
    kernel: OnceLock<Option<RemoteMemory>>,
}

impl Window {
    pub fn group(&self) -> &Group {
        self.comm.group()
    }

    pub fn flavor(&self) -> Flavor {
        self.flavor
    }

    pub fn own_segment(&self) -> WindowSegment {
        let segment = *self.targets[self.comm.rank()].segment.bounds();
        if self.flavor == Flavor::Dynamic { WindowSegment { size: 0, ..segment } } else { segment }
    }

    /// `MPI_Win_shared_query`. A segment that loads and stores cannot reach has size 0. `PROC_NULL` finds the first
    /// segment that is not empty.
    pub fn shared_query(&self, rank: i32) -> Result<WindowSegment> {
        ensure!(self.flavor != Flavor::Dynamic, RmaFlavor, "a dynamic window has no memory to share");
        // A window without a handler is mapped by every rank.
        let is_shared = self.flavor == Flavor::Shared || (self.flavor == Flavor::Allocate && self.handler.is_none());
        let reachable = |target: &WindowTarget| match *target.segment.bounds() {
            segment if segment.size > 0 && is_shared => segment,
            segment => WindowSegment { base: 0, size: 0, ..segment },
        };
        let first_with_data = || self.targets.iter().find(|target| reachable(target).size > 0);
        Ok(reachable(self.target(rank)?.or_else(first_with_data).unwrap_or(&self.targets[0])))
    }

    /// Fails once a member is known to have died.
    pub fn check_intact(&self) -> Result<()> {
        self.comm.check_intact()
    }

    /// Sets the handle that this window's requests report their errors on.
    pub fn set_owner(&self, owner: u32) {
        self.owner.store(owner, Relaxed);
    }

    #[inline]
    fn tolerate(&self, mistake: impl FnOnce() -> Error) -> Result<()> {
        self.comm.process().tolerate(mistake)
    }

    /// Waits for something in shared memory, unless a member dies first.
    fn wait_until(&self, mut has_happened: impl FnMut() -> bool) -> Result<()> {
        let outcome = || if has_happened() { Some(Ok(())) } else { self.check_intact().err().map(Err) };
        self.comm.engine().wait_until(self.comm.lane(), outcome)
    }

    /// `None` for `PROC_NULL`.
    fn target(&self, rank: i32) -> Result<Option<&WindowTarget>> {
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
