//! Operations that are set up once and run many times.

use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use ferry_core::coll::Collective;
use ferry_core::p2p::Mode;
use ferry_core::{Request, p2p};
use ferry_derive::watched;

use crate::collective::reduction;
use crate::data::sink;
use crate::op::Op;
use crate::{Comm, Data, Destination, Result, Root, Source, Tag};

/// An operation with its own values, which [`Scope::start`](crate::Scope::start) runs any number of times. Between
/// runs it is a slice of those values.
///
/// ```
/// ferry::testing::on_ranks(3, |world| {
///     let (left, right) = ((world.rank() + 2) % 3, (world.rank() + 1) % 3);
///     let mut outgoing = world.persistent_send(vec![world.rank()], right, 0)?;
///     let mut incoming = world.persistent_receive(vec![0_usize], left, 0)?;
///     for _ in 0..3 {
///         world.scope(|scope| {
///             scope.start(&mut incoming)?;
///             scope.start(&mut outgoing).map(drop)
///         })?;
///         outgoing.copy_from_slice(&incoming);
///     }
///     assert_eq!(*incoming, [world.rank()]);
///     Ok(())
/// });
/// ```
///
/// While it may be running, nothing can touch its values, start it again, or drop it:
///
/// ```compile_fail,E0502
/// # let world = ferry::init().unwrap();
/// let mut incoming = world.persistent_receive(vec![0_u8], 0, 0).unwrap();
/// world.scope(|scope| {
///     std::mem::forget(scope.start(&mut incoming)?);
///     Ok(incoming[0])
/// });
/// ```
/// ```compile_fail,E0499
/// # let world = ferry::init().unwrap();
/// let mut incoming = world.persistent_receive(vec![0_u8], 0, 0).unwrap();
/// world.scope(|scope| {
///     scope.start(&mut incoming)?;
///     scope.start(&mut incoming).map(drop)
/// });
/// ```
/// ```compile_fail,E0597
/// # let world = ferry::init().unwrap();
/// world.scope(|scope| {
///     let mut incoming = world.persistent_receive(vec![0_u8], 0, 0)?;
///     scope.start(&mut incoming).map(drop)
/// });
/// ```
pub struct Persistent<T> {
    pub(crate) request: Request,
    /// A box, taken apart so that moving it leaves the core's pointers valid.
    pub(crate) values: NonNull<[T]>,
    pub(crate) is_receive: bool,
    pub(crate) comm: Comm,
}

/// Persistent operations. Each sets up what its namesake does, and starts nothing.
#[watched]
impl Comm {
    /// A send of all the values.
    pub fn persistent_send<T: Data>(&self, values: Vec<T>, to: impl Destination, tag: u32) -> Result<Persistent<T>> {
        // SAFETY: the values last as long as the request, and are lent out only while it is inactive.
        let send = |values| p2p::send_init(&self.raw, unsafe { sink(values) }, to.rank()?, tag.tag()?, Mode::Standard);
        self.persist(values, send)
    }

    /// A receive into the start of the values.
    pub fn persistent_receive<T: Data>(
        &self,
        values: Vec<T>,
        from: impl Source,
        tag: impl Tag,
    ) -> Result<Persistent<T>> {
        // SAFETY: as in `persistent_send`.
        let receive = |values| p2p::recv_init(&self.raw, unsafe { sink(values) }, from.source()?, tag.tag()?);
        let mut persistent = self.persist(values, receive)?;
        persistent.is_receive = true;
        Ok(persistent)
    }

    /// Collective. A barrier.
    pub fn persistent_barrier(&self) -> Result<Persistent<u8>> {
        self.persist(Vec::new(), |_| self.prepare(Collective::Barrier))
    }

    /// Collective. A broadcast of the root's values.
    pub fn persistent_broadcast<T: Data>(&self, values: Vec<T>, root: impl Root) -> Result<Persistent<T>> {
        let root = root.root()?;
        // SAFETY: as in `persistent_send`.
        self.persist(values, |values| self.prepare(Collective::Broadcast { buffer: unsafe { sink(values) }, root }))
    }

    /// Collective. A reduction for every rank, with the result in place of the values.
    ///
    /// The operation may be leaked, so a closure cannot borrow:
    ///
    /// ```compile_fail,E0373
    /// # let world = ferry::init().unwrap();
    /// let modulus = 7;
    /// world.persistent_all_reduce(vec![1], |a: u32, b: u32| a * b % modulus);
    /// ```
    pub fn persistent_all_reduce<T: Data>(&self, values: Vec<T>, op: impl Op<T> + 'static) -> Result<Persistent<T>> {
        // SAFETY: as in `persistent_send`, and the operation borrows nothing.
        self.persist(values, |it| self.prepare(Collective::Allreduce(unsafe { reduction(self, None, it, op) }?)))
    }

    /// Gives the values an owner that frees the request first.
    pub(crate) fn persist<T>(
        &self,
        values: Vec<T>,
        set_up: impl FnOnce(*mut [T]) -> Result<Request>,
    ) -> Result<Persistent<T>> {
        let values = NonNull::from(Box::leak(values.into_boxed_slice()));
        let mut persistent = Persistent { request: Request::DONE, values, is_receive: false, comm: self.handle() };
        persistent.request = set_up(values.as_ptr())?;
        Ok(persistent)
    }
}

impl<T> Deref for Persistent<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: whatever runs the operation borrows it mutably until the run is over.
        unsafe { self.values.as_ref() }
    }
}

impl<T> DerefMut for Persistent<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`.
        unsafe { self.values.as_mut() }
    }
}

impl<T> Drop for Persistent<T> {
    fn drop(&mut self) {
        self.comm.raw.engine().free_request(self.request).expect("the request is ours, and inactive");
        // SAFETY: it came from a box, and the core has let go of it.
        drop(unsafe { Box::from_raw(self.values.as_ptr()) });
    }
}
