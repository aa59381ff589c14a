//! Nonblocking operations.
//!
//! A request that waited in its destructor could be defeated by `mem::forget`. So the scope keeps the list of what is
//! under way, and the user's [`Request`] is only a ticket for one entry.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::ptr;

use ferry_core::Process;
use ferry_core::coll::Collective;
use ferry_core::p2p::Mode;
use ferry_core::request::Progress;
use ferry_core::tools::Awaited;
use ferry_derive::watched;
use slab::Slab;

use crate::data::{sink, source};
use crate::op::Op;

use crate::runtime::without_unwinding;
use crate::watch;
use crate::{Comm, Data, Destination, Persistent, Result, Root, Source, Status, Tag};

/// Starts operations on buffers that outlive it; see [`Comm::scope`].
pub struct Scope<'scope, 'env: 'scope> {
    comm: &'env Comm,
    pending: Pending,
    invariant: PhantomData<(&'scope mut &'scope (), &'env mut &'env ())>,
}

/// An operation under way. If it is dropped or forgotten, its scope waits for it.
pub struct Request<'scope, T> {
    process: &'scope Process,
    pending: &'scope Pending,
    entry: usize,
    /// The values that the operation writes, which nothing else may touch until it is over.
    output: *mut [T],
    is_receive: bool,
    lent: PhantomData<&'scope mut [T]>,
}

type Pending = RefCell<Slab<ferry_core::Request>>;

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
        let scope = Scope { comm: self, pending: Pending::default(), invariant: PhantomData };
        let process = self.raw.process();
        let outcome = without_unwinding(process, || watch::aside(|| body(&scope)));
        let operations = scope.pending.take();
        if outcome.is_err() {
            operations.iter().for_each(|(_, operation)| drop(process.cancel(*operation)));
        }
        // All must be over before the outcome is dropped, whose destructor may panic.
        let failure = operations.iter().fold(None, |first, (_, operation)| first.or(process.wait(*operation).error));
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
        let send = self.comm.raw.isend(&unsafe { source(values) }, to.rank()?, tag.tag()?, Mode::Standard)?;
        Ok(self.keep(send, &mut [], false))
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
        let receive = self.comm.raw.irecv(unsafe { sink(values) }, from.source()?, tag.tag()?)?;
        Ok(self.keep(receive, values, true))
    }

    /// Starts a barrier.
    pub fn barrier(&'scope self) -> Result<Request<'scope, u8>> {
        self.begin(&mut [], |_| Ok(Collective::Barrier))
    }

    /// Starts a broadcast.
    pub fn broadcast<T: Data>(&'scope self, values: &'scope mut [T], root: impl Root) -> Result<Request<'scope, T>> {
        let root = root.root()?;
        // SAFETY: the borrow lasts for the scope.
        self.begin(values, |values| Ok(Collective::Broadcast { buffer: unsafe { sink(values) }, root }))
    }

    /// Starts to collect every rank's values.
    pub fn all_gather<T: Data>(&'scope self, own: &'scope [T], all: &'scope mut [T]) -> Result<Request<'scope, T>> {
        // SAFETY: the borrows last for the scope.
        self.begin(all, |all| unsafe { self.comm.plan_all_gather(own, all) })
    }

    /// Starts an exchange between all ranks.
    pub fn all_to_all<T: Data>(
        &'scope self,
        outgoing: &'scope [T],
        incoming: &'scope mut [T],
    ) -> Result<Request<'scope, T>> {
        // SAFETY: the borrows last for the scope.
        self.begin(incoming, |incoming| unsafe { self.comm.plan_all_to_all(outgoing, incoming) })
    }

    /// Starts a reduction for every rank.
    pub fn all_reduce<T: Data>(
        &'scope self,
        own: &'scope [T],
        result: &'scope mut [T],
        op: impl Op<T> + 'scope,
    ) -> Result<Request<'scope, T>> {
        // SAFETY: the borrows last for the scope, and the core drops a task before it completes its request.
        self.begin(result, |result| unsafe { self.comm.reduction(Some(own), result, op) }.map(Collective::Allreduce))
    }

    /// Starts a run of a persistent operation. Its request hands back the values that came, or else all of them.
    #[inline]
    pub fn start<T: Data>(&'scope self, operation: &'scope mut Persistent<T>) -> Result<Request<'scope, T>> {
        let &mut Persistent { request, values, is_receive, .. } = operation;
        self.comm.raw.process().start_request(request)?;
        Ok(self.enter(request, values.as_ptr(), is_receive))
    }

    fn begin<T>(
        &'scope self,
        output: &'scope mut [T],
        plan: impl FnOnce(*mut [T]) -> Result<Collective>,
    ) -> Result<Request<'scope, T>> {
        let output = ptr::from_mut(output);
        Ok(self.keep(self.comm.launch(plan(output)?)?, output, false))
    }

    #[inline(always)]
    fn keep<T>(&'scope self, request: ferry_core::Request, output: *mut [T], is_receive: bool) -> Request<'scope, T> {
        self.enter(request, output, is_receive)
    }

    #[inline(always)]
    fn enter<T>(
        &'scope self,
        operation: ferry_core::Request,
        output: *mut [T],
        is_receive: bool,
    ) -> Request<'scope, T> {
        let entry = self.pending.borrow_mut().insert(operation);
        Request {
            process: self.comm.raw.process(),
            pending: &self.pending,
            entry,
            output,
            is_receive,
            lent: PhantomData,
        }
    }
}

#[watched]
impl<'scope, T: Data> Request<'scope, T> {
    /// Waits, and hands back the values that the operation wrote: none, for a send.
    #[inline]
    pub fn wait(self) -> Result<(&'scope mut [T], Status)> {
        let operation = self.pending.borrow_mut().remove(self.entry);
        let mut status = Status::of::<T>(self.process.wait(operation))?;
        if !self.is_receive {
            status.len = self.output.len();
        }
        // SAFETY: the operation is over, and this request had the only borrow.
        Ok((&mut unsafe { &mut *self.output }[..status.len], status))
    }

    /// Whether [`wait`](Self::wait) would return at once.
    pub fn is_complete(&self) -> Result<bool> {
        self.process.test(self.raw())
    }

    /// Withdraws a send or a receive that has not been matched. Its [`Status`] tells whether that worked.
    pub fn cancel(&self) -> Result<()> {
        self.process.cancel(self.raw())
    }

    fn raw(&self) -> ferry_core::Request {
        self.pending.borrow()[self.entry]
    }
}

/// Waits until one of the requests is complete, and takes it out of the list. `None` if the list is empty.
#[track_caller]
pub fn wait_any<'scope, T: Data>(requests: &mut Vec<Request<'scope, T>>) -> Option<Request<'scope, T>> {
    let _visit = watch::enter("wait_any");
    let first = requests.first()?;
    let process = first.process;
    let is_over = |request: &Request<T>| !matches!(process.progress_of(request.raw()), Ok(Progress::Pending));
    let index = process.wait_for(first.raw().lane(), Awaited::AnyRequest, || requests.iter().position(is_over));
    Some(requests.remove(index))
}
