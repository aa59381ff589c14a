//! Nonblocking operations.
//!
//! A request that waited in its destructor could be defeated by `mem::forget`. So the scope keeps the list of what is
//! under way, and the user's [`Request`] is only a ticket for one entry.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::ptr;

use ferry_core::coll::CallForm;
use ferry_core::coll::Collective;
use ferry_core::p2p::Mode;
use ferry_core::{Process, coll, p2p};
use ferry_derive::watched;
use slab::Slab;

use crate::collective::reduction;
use crate::data::{sink, source};
use crate::op::Op;
use crate::runtime::without_unwinding;
use crate::{Comm, Data, Destination, Persistent, Result, Root, Source, Status, Tag, watch};

/// Starts operations on buffers that outlive it; see [`Comm::scope`].
pub struct Scope<'scope, 'env: 'scope> {
    comm: &'env Comm,
    pending: Operations,
    invariant: PhantomData<(&'scope mut &'scope (), &'env mut &'env ())>,
}

/// An operation under way. If it is dropped or forgotten, its scope waits for it.
pub struct Request<'scope, T> {
    process: &'scope Process,
    pending: &'scope Operations,
    entry: usize,
    /// The values that the operation writes, which nothing else may touch until it is over.
    output: *mut [T],
    is_receive: bool,
    lent: PhantomData<&'scope mut [T]>,
}

type Operations = RefCell<Slab<ferry_core::Request>>;

#[watched]
impl Comm {
    /// Runs `body`, and then waits for every operation that it started. If `body` fails, the sends and receives
    /// that are still unmatched are cancelled.
    ///
    /// ```
    /// ferry::testing::on_ranks(3, |world| {
    ///     let (left, right) = ((world.rank() + 2) % 3, (world.rank() + 1) % 3);
    ///     let (own, mut halo) = ([world.rank(); 100], [0; 100]);
    ///     world.scope(|scope| {
    ///         scope.receive(&mut halo, left, 0)?;
    ///         scope.send(&own, right, 0)?;
    ///         // Work that needs no halo goes here.
    ///         Ok(())
    ///     })?;
    ///     assert_eq!(halo, [left; 100]);
    ///     Ok(())
    /// });
    /// ```
    ///
    /// A buffer must outlive the scope, whatever becomes of its request:
    ///
    /// ```compile_fail,E0597
    /// # let world = ferry::init().unwrap();
    /// world.scope(|scope| {
    ///     let mut values = vec![0_u8; 8];
    ///     std::mem::forget(scope.receive(&mut values, 0, 0)?);
    ///     Ok(())
    /// });
    /// ```
    ///
    /// Nothing can read it while a receive may write to it, or change it while a send may read it:
    ///
    /// ```compile_fail,E0502
    /// # let world = ferry::init().unwrap();
    /// let mut values = vec![0_u8; 8];
    /// world.scope(|scope| {
    ///     std::mem::forget(scope.receive(&mut values, 0, 0)?);
    ///     Ok(values[0])
    /// });
    /// ```
    /// ```compile_fail,E0502
    /// # let world = ferry::init().unwrap();
    /// let mut values = vec![0_u8; 8];
    /// world.scope(|scope| {
    ///     scope.send(&values, 0, 0)?;
    ///     values.clear();
    ///     Ok(())
    /// });
    /// ```
    ///
    /// And a request cannot leave its scope:
    ///
    /// ```compile_fail
    /// # let world = ferry::init().unwrap();
    /// let request = world.scope(|scope| scope.send(&[1_u8], 0, 0));
    /// ```
    pub fn scope<'env, R>(
        &'env self,
        body: impl for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> Result<R>,
    ) -> Result<R> {
        let scope = Scope { comm: self, pending: Operations::default(), invariant: PhantomData };
        let (process, engine) = (self.raw.process(), self.raw.engine());
        let outcome = without_unwinding(process, || watch::aside(|| body(&scope)));
        let operations = scope.pending.take();
        if outcome.is_err() {
            operations.iter().for_each(|(_, operation)| drop(engine.cancel(*operation)));
        }
        // All must be over before the outcome is dropped, whose destructor may panic.
        let failure = operations.iter().fold(None, |first, (_, operation)| first.or(engine.wait(*operation).error));
        outcome.and_then(|value| failure.map_or(Ok(value), Err))
    }
}

/// Each method starts what its namesake on [`Comm`] does. The buffers stay borrowed until the scope has waited.
#[watched]
impl<'scope> Scope<'scope, '_> {
    /// Starts a send.
    #[inline]
    pub fn send<T: Data>(
        &'scope self,
        values: &'scope [T],
        to: impl Destination,
        tag: u32,
    ) -> Result<Request<'scope, T>> {
        // SAFETY: the borrow lasts for the scope.
        let send = p2p::isend(&self.comm.raw, &unsafe { source(values) }, to.rank()?, tag.tag()?, Mode::Standard)?;
        Ok(self.enter(send, &mut [], false))
    }

    /// Starts a receive.
    #[inline]
    pub fn receive<T: Data>(
        &'scope self,
        values: &'scope mut [T],
        from: impl Source,
        tag: impl Tag,
    ) -> Result<Request<'scope, T>> {
        let values = ptr::from_mut(values);
        // SAFETY: the borrow lasts for the scope.
        let receive = p2p::irecv(&self.comm.raw, unsafe { sink(values) }, from.source()?, tag.tag()?)?;
        Ok(self.enter(receive, values, true))
    }

    /// Starts a barrier.
    pub fn barrier(&'scope self) -> Result<Request<'scope, u8>> {
        self.launch(Collective::Barrier, &mut [])
    }

    /// Starts a broadcast.
    pub fn broadcast<T: Data>(&'scope self, values: &'scope mut [T], root: impl Root) -> Result<Request<'scope, T>> {
        let (root, values) = (root.root()?, ptr::from_mut(values));
        // SAFETY: the borrow lasts for the scope.
        self.launch(Collective::Broadcast { buffer: unsafe { sink(values) }, root }, values)
    }

    /// Starts to collect every rank's values.
    pub fn all_gather<T: Data>(&'scope self, own: &'scope [T], all: &'scope mut [T]) -> Result<Request<'scope, T>> {
        let all = ptr::from_mut(all);
        // SAFETY: the borrows last for the scope.
        self.launch(unsafe { self.comm.plan_all_gather(own, all) }?, all)
    }

    /// Starts an exchange between all ranks.
    pub fn all_to_all<T: Data>(
        &'scope self,
        outgoing: &'scope [T],
        incoming: &'scope mut [T],
    ) -> Result<Request<'scope, T>> {
        let incoming = ptr::from_mut(incoming);
        // SAFETY: the borrows last for the scope.
        self.launch(unsafe { self.comm.plan_all_to_all(outgoing, incoming) }?, incoming)
    }

    /// Starts a reduction for every rank.
    pub fn all_reduce<T: Data>(
        &'scope self,
        own: &'scope [T],
        result: &'scope mut [T],
        op: impl Op<T> + 'scope,
    ) -> Result<Request<'scope, T>> {
        let result = ptr::from_mut(result);
        // SAFETY: the borrows last for the scope, and the core drops a task before it completes its request.
        self.launch(Collective::Allreduce(unsafe { reduction(self.comm, Some(own), result, op) }?), result)
    }

    /// Starts a run of a persistent operation. Its request hands back the values that came, or else all of them.
    pub fn start<T: Data>(&'scope self, operation: &'scope mut Persistent<T>) -> Result<Request<'scope, T>> {
        let &mut Persistent { request, values, is_receive, .. } = operation;
        ferry_core::p2p::start(self.comm.raw.process(), request)?;
        Ok(self.enter(request, values.as_ptr(), is_receive))
    }

    fn launch<T>(&'scope self, collective: Collective, output: *mut [T]) -> Result<Request<'scope, T>> {
        coll::observe(&self.comm.raw, &collective, CallForm::Nonblocking)?;
        Ok(self.enter(coll::start(&self.comm.raw, collective)?, output, false))
    }

    #[inline]
    fn enter<T>(&'scope self, raw: ferry_core::Request, output: *mut [T], is_receive: bool) -> Request<'scope, T> {
        let (process, entry) = (self.comm.raw.process(), self.pending.borrow_mut().insert(raw));
        Request { process, pending: &self.pending, entry, output, is_receive, lent: PhantomData }
    }
}

#[watched]
impl<'scope, T: Data> Request<'scope, T> {
    /// Waits, and hands back the values that the operation wrote: none, for a send.
    pub fn wait(self) -> Result<(&'scope mut [T], Status)> {
        let operation = self.pending.borrow_mut().remove(self.entry);
        let mut status = Status::of::<T>(self.process.engine().wait(operation))?;
        if !self.is_receive {
            status.len = self.output.len();
        }
        // SAFETY: the operation is over, and this request had the only borrow.
        Ok((&mut unsafe { &mut *self.output }[..status.len], status))
    }

    /// Whether [`wait`](Self::wait) would return at once.
    pub fn is_complete(&self) -> Result<bool> {
        self.process.engine().test(self.raw())
    }

    /// Withdraws a send or a receive that has not been matched. Its [`Status`] tells whether that worked.
    pub fn cancel(&self) -> Result<()> {
        self.process.engine().cancel(self.raw())
    }

    fn raw(&self) -> ferry_core::Request {
        self.pending.borrow()[self.entry]
    }
}

/// Waits until one of the requests is complete, and takes it out of the list. `None` if the list is empty.
#[track_caller]
pub fn wait_any<'scope, T: Data>(requests: &mut Vec<Request<'scope, T>>) -> Option<Request<'scope, T>> {
    let _call = watch::enter("wait_any");
    let engine = requests.first()?.process.engine();
    let list = (requests.len(), |index: usize| Ok(Some(requests[index].raw())));
    let found = engine.await_some(list, 1, true, |found| !found.complete.is_empty());
    let index = found.ok().and_then(|found| found.complete.first().copied()).unwrap_or(0);
    Some(requests.remove(index))
}
