//! Communicators, and making one from another.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use ferry_core::construct::SHARED_MEMORY;
use ferry_core::{Class, Error, construct, error};
use ferry_derive::watched;

use crate::runtime::Membership;
use crate::{Result, watch};

/// A group of ranks, and a space in which their messages meet no others.
///
/// Every member must make the same collective calls in the same order. Making a communicator, a window or a file
/// is such a call.
///
/// A communicator stays on its thread, which is why it needs no locks. [`for_thread`](Self::for_thread) makes one
/// for another thread.
///
/// ```compile_fail,E0277
/// let world = ferry::init().unwrap();
/// std::thread::spawn(move || world.barrier());
/// ```
/// ```compile_fail,E0277
/// let world = ferry::init().unwrap();
/// std::thread::scope(|threads| drop(threads.spawn(|| world.barrier())));
/// ```
pub struct Comm {
    pub(crate) raw: Arc<ferry_core::Comm>,
    pub(crate) runtime: Arc<Membership>,
    stays_on_its_thread: PhantomData<*const ()>,
}

/// A communicator on its way to another thread; see [`Comm::for_thread`].
pub struct ThreadComm(Comm);

// SAFETY: the process admits several threads before one is made, and nothing else refers to this communicator.
unsafe impl Send for ThreadComm {}

#[watched]
impl Comm {
    /// This process's number, from 0.
    pub fn rank(&self) -> usize {
        self.raw.rank()
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.raw.size()
    }

    /// The name of the host that this rank runs on.
    pub fn host_name(&self) -> &str {
        self.raw.process().job().host_name()
    }

    /// Sets the name by which errors and reports call this communicator.
    pub fn set_name(&self, name: &str) {
        self.raw.set_name(name);
    }

    /// Ends the whole job with this exit status.
    pub fn abort(&self, status: i32, reason: impl fmt::Display) -> ! {
        self.runtime.abort(status, &reason.to_string())
    }

    /// Collective. The same ranks, with messages of their own. It does not wait for them.
    pub fn duplicate(&self) -> Self {
        self.offspring(construct::dup_without_waiting(&self.raw))
    }

    /// Collective. The ranks that give the same colour, in the order of their keys and then of their ranks here.
    ///
    /// ```
    /// ferry::testing::on_ranks(5, |world| {
    ///     let team = world.split(world.rank() % 2, 0)?;
    ///     assert_eq!(team.size(), [3, 2][world.rank() % 2]);
    ///     Ok(())
    /// });
    /// ```
    pub fn split(&self, colour: usize, key: i32) -> Result<Self> {
        let part = construct::split(&self.raw, Some(colour as u64), key)?;
        Ok(self.offspring(part.ok_or_else(|| error!(Comm, "no rank of the remote group has the colour {colour}"))?))
    }

    /// Collective. The ranks that can share memory with this one.
    pub fn split_by_host(&self) -> Result<Self> {
        let host = construct::color_by_resource(&self.raw, SHARED_MEMORY).expect("a rank is on one host");
        self.split(host as usize, 0)
    }

    /// Collective. These ranks, in this order; the others get `None`.
    pub fn subset(&self, ranks: &[usize]) -> Result<Option<Self>> {
        let members = self.raw.group().include(&ints(ranks, Class::Rank)?)?;
        Ok(construct::create(&self.raw, &members)?.map(|raw| self.offspring(raw)))
    }

    /// Collective. A duplicate that can be sent to another thread. From now on, this process's calls take locks.
    ///
    /// ```
    /// ferry::testing::on_ranks(2, |world| {
    ///     let theirs = world.for_thread();
    ///     let thread = std::thread::spawn(|| theirs.open().all_reduce_value(1, ferry::op::Sum));
    ///     world.barrier()?;
    ///     assert_eq!(thread.join().unwrap()?, 2);
    ///     Ok(())
    /// });
    /// ```
    pub fn for_thread(&self) -> ThreadComm {
        self.raw.engine().allow_threads();
        ThreadComm(self.duplicate())
    }

    pub(crate) fn new(raw: Arc<ferry_core::Comm>, runtime: Arc<Membership>) -> Self {
        Self { raw, runtime, stays_on_its_thread: PhantomData }
    }

    pub(crate) fn offspring(&self, raw: ferry_core::Comm) -> Self {
        Self::new(watch::listed(Arc::new(raw)), self.runtime.clone())
    }

    /// A second handle, which keeps a window, a file or a request on this thread.
    pub(crate) fn handle(&self) -> Self {
        Self::new(self.raw.clone(), self.runtime.clone())
    }
}

impl ThreadComm {
    /// The communicator, which stays on the calling thread.
    pub fn open(self) -> Comm {
        self.0
    }
}

impl Drop for Comm {
    fn drop(&mut self) {
        self.runtime.abort_if_panicking();
    }
}

impl fmt::Debug for Comm {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "rank {} of {} in {}", self.rank(), self.size(), self.raw.describe())
    }
}

/// A number as the core takes it. One that wrapped around must not become a wildcard, which is negative.
#[inline]
pub(crate) fn int(number: usize, class: Class) -> Result<i32> {
    #[cold]
    fn too_large(number: usize, class: Class) -> Error {
        Error::new(class, format_args!("{}: {number} is above the limit of {}", class.meaning(), i32::MAX))
    }
    i32::try_from(number).map_err(|_| too_large(number, class))
}

pub(crate) fn ints(numbers: &[usize], class: Class) -> Result<Vec<i32>> {
    numbers.iter().map(|&number| int(number, class)).collect()
}
