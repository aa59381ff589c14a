//! One-sided communication.

use std::marker::PhantomData;
use std::ops::Deref;
use std::{ptr, slice};

use ferry_core::datatype::{Buffer, Datatype};
use ferry_core::info::Info;
use ferry_core::op::Op;
use ferry_core::rma::{self, Assertions, Operation, TargetBuffer};
use ferry_core::{Class, error};
use ferry_derive::watched;

use crate::comm::int;
use crate::data::{datatype, sink, source, zeroed};
use crate::op::Predefined;
use crate::runtime::without_unwinding;
use crate::{Comm, Data, Integer, LockKind, Result, watch};

/// An array on each rank, which the others can read and write without that rank's help.
///
/// ```
/// use ferry::{LockKind, op::Sum};
///
/// ferry::testing::on_ranks(3, |world| {
///     let mut counter = world.window::<u64>(1)?;
///     let ticket = counter.lock(0, LockKind::Shared, |epoch| epoch.fetch_and_update(1, 0, 0, Sum))?;
///     assert_eq!(world.all_reduce_value(ticket, Sum)?, 0 + 1 + 2);
///     Ok(())
/// });
/// ```
///
/// Another rank may write to it at any moment, so the window owns its memory and never lends out a slice of it:
/// [`read`](Self::read) and [`write`](Self::write) copy. Accesses never race, and no value is ever torn: each put
/// and get is atomic, as the updates are.
///
/// ```compile_fail,E0308
/// # let world = ferry::init().unwrap();
/// let window = world.window::<u64>(8).unwrap();
/// let values: &[u64] = &window;
/// ```
///
/// An operation's buffer stays borrowed until its epoch ends:
///
/// ```compile_fail,E0502
/// # let world = ferry::init().unwrap();
/// let (mut window, mut values) = (world.window::<u64>(8).unwrap(), vec![0; 8]);
/// window.fence(|epoch| {
///     epoch.get(&mut values, 0, 0)?;
///     Ok(values[0])
/// });
/// ```
///
/// Dropping a window is collective.
pub struct Window<T> {
    raw: rma::Window,
    datatype: Datatype,
    comm: Comm,
    values: PhantomData<fn(T) -> T>,
}

/// The right to access a window. Operations are complete when the epoch ends; offsets count values.
pub struct Epoch<'scope, 'env: 'scope, T> {
    window: &'env Window<T>,
    /// The one rank that it may access, unless it may access all.
    only_rank: Option<usize>,
    invariant: PhantomData<(&'scope mut &'scope (), &'env mut &'env ())>,
}

/// An [`Epoch`] under a lock, in which operations can also be completed one by one.
pub struct Locked<'scope, 'env: 'scope, T>(Epoch<'scope, 'env, T>);

/// One-sided communication.
#[watched]
impl Comm {
    /// Collective. A window with `len` zeroed values on this rank.
    pub fn window<T: Data>(&self, len: usize) -> Result<Window<T>> {
        let bytes = len.checked_mul(size_of::<T>()).ok_or_else(|| error!(Size, "{len} values overflow an address"))?;
        let raw = rma::Window::allocate(&self.raw, bytes, size_of::<T>() as isize, Info::new())?;
        if bytes > 0 {
            // SAFETY: the share has that many bytes, and no other rank uses it before the barrier.
            unsafe { ptr::with_exposed_provenance_mut::<u8>(raw.own_segment().base).write_bytes(0, bytes) };
        }
        let window = Window { raw, datatype: datatype::<T>(), comm: self.handle(), values: PhantomData };
        self.barrier().map(|()| window)
    }
}

#[watched]
impl<T: Data> Window<T> {
    /// Collective. Runs `body` between two fences, so that it may access any rank.
    pub fn fence<'env, R>(
        &'env mut self,
        body: impl for<'scope> FnOnce(&'scope Epoch<'scope, 'env, T>) -> Result<R>,
    ) -> Result<R> {
        self.raw.fence(Assertions::default())?;
        self.during(None, |epoch| body(&epoch.0), || self.raw.fence(Assertions::default()))
    }

    /// Runs `body` with a lock on one rank's array.
    pub fn lock<'env, R>(
        &'env mut self,
        rank: usize,
        kind: LockKind,
        body: impl for<'scope> FnOnce(&'scope Locked<'scope, 'env, T>) -> Result<R>,
    ) -> Result<R> {
        let target = int(rank, Class::Rank)?;
        self.raw.lock(kind, target, Assertions::default())?;
        self.during(Some(rank), body, || self.raw.unlock(target))
    }

    /// Runs `body` with a shared lock on every rank's array.
    pub fn lock_all<'env, R>(
        &'env mut self,
        body: impl for<'scope> FnOnce(&'scope Locked<'scope, 'env, T>) -> Result<R>,
    ) -> Result<R> {
        self.raw.lock_all(Assertions::default())?;
        self.during(None, body, || self.raw.unlock_all())
    }

    /// Copies values out of this rank's array, under a shared lock.
    pub fn read(&mut self, values: &mut [T], offset: usize) -> Result<()> {
        let rank = self.comm.rank();
        self.lock(rank, LockKind::Shared, |epoch| epoch.get(values, rank, offset))
    }

    /// Copies values into this rank's array, under an exclusive lock.
    pub fn write(&mut self, values: &[T], offset: usize) -> Result<()> {
        let rank = self.comm.rank();
        self.lock(rank, LockKind::Exclusive, |epoch| epoch.put(values, rank, offset))
    }

    fn during<'env, R>(
        &'env self,
        only_rank: Option<usize>,
        body: impl for<'scope> FnOnce(&'scope Locked<'scope, 'env, T>) -> Result<R>,
        end: impl FnOnce() -> Result<()>,
    ) -> Result<R> {
        let epoch = Locked(Epoch { window: self, only_rank, invariant: PhantomData });
        let outcome = without_unwinding(self.comm.raw.process(), || watch::aside(|| body(&epoch)));
        self.must(end());
        outcome
    }

    fn update<'a, O: Predefined<T>>(&self, operand: &'a Buffer, _: O) -> Result<Operation<'a>> {
        Operation::accumulate(operand, &self.datatype, &Op::Builtin(O::BUILTIN), &self.datatype)
    }
}

impl<T> Window<T> {
    /// To return from a failed synchronisation would release buffers that operations may still use.
    fn must(&self, synchronised: Result<()>) {
        if let Err(error) = synchronised {
            self.comm.abort(1, format_args!("cannot complete the operations on a window: {error}"));
        }
    }
}

impl<T> Drop for Window<T> {
    fn drop(&mut self) {
        self.comm.runtime.abort_if_panicking();
        let _call = watch::enter("Window::drop");
        self.must(self.raw.close());
    }
}

#[watched]
impl<'scope, T: Data> Epoch<'scope, '_, T> {
    /// Writes values to a rank's array.
    #[inline]
    pub fn put(&self, values: &'scope [T], rank: usize, offset: usize) -> Result<()> {
        // SAFETY: the borrow lasts for the epoch.
        self.window.raw.issue(Operation::store(&unsafe { source(values) }), self.place(rank, offset, values.len())?)
    }

    /// Reads values from a rank's array.
    pub fn get(&self, values: &'scope mut [T], rank: usize, offset: usize) -> Result<()> {
        let place = self.place(rank, offset, values.len())?;
        // SAFETY: the borrow lasts for the epoch.
        self.window.raw.issue(Operation::load(&unsafe { sink(values) }), place)
    }

    /// Combines values into a rank's array, each one atomically.
    pub fn accumulate(&self, values: &'scope [T], rank: usize, offset: usize, op: impl Predefined<T>) -> Result<()> {
        // SAFETY: the borrow lasts for the epoch.
        let operand = unsafe { source(values) };
        self.window.raw.issue(self.window.update(&operand, op)?, self.place(rank, offset, values.len())?)
    }
}

impl<T> Epoch<'_, '_, T> {
    fn place(&self, rank: usize, offset: usize, count: usize) -> Result<TargetBuffer<'_>> {
        let displacement = offset.try_into().map_err(|_| error!(Disp, "the offset {offset} is beyond any window"))?;
        Ok(TargetBuffer { rank: self.target(rank)?, displacement, count, datatype: &self.window.datatype })
    }

    /// The core tolerates an access without a lock, for the sake of programs written for other MPIs.
    fn target(&self, rank: usize) -> Result<i32> {
        match self.only_rank {
            Some(locked) if locked != rank => Err(error!(RmaSync, "rank {locked} is locked, not rank {rank}")),
            _ => int(rank, Class::Rank),
        }
    }
}

#[watched]
impl<T: Data> Locked<'_, '_, T> {
    /// Completes the operations so far at one rank.
    pub fn flush(&self, rank: usize) -> Result<()> {
        self.window.raw.flush(self.target(rank)?)
    }

    /// Reads values from a rank's array, and waits for them.
    pub fn fetch(&self, values: &mut [T], rank: usize, offset: usize) -> Result<()> {
        let place = self.place(rank, offset, values.len())?;
        // SAFETY: the operation is over when the call returns.
        self.complete(self.window.raw.issue(Operation::load(&unsafe { sink(values) }), place), place)
    }

    /// Atomically combines a value into a rank's array, and returns what was there.
    pub fn fetch_and_update(&self, value: T, rank: usize, offset: usize, op: impl Predefined<T>) -> Result<T> {
        let (mut former, place) = (zeroed(), self.place(rank, offset, 1)?);
        // SAFETY: the operation is over when the call returns.
        let (operand, result) = unsafe { (source(slice::from_ref(&value)), sink(slice::from_mut(&mut former))) };
        self.complete(self.window.raw.issue(self.window.update(&operand, op)?.fetching(&result), place), place)?;
        Ok(former)
    }

    /// Atomically stores `new` if `expected` is there, and returns what was there.
    pub fn compare_and_swap(&self, expected: T, new: T, rank: usize, offset: usize) -> Result<T>
    where
        T: Integer,
    {
        let (mut values, place) = ([new, expected, zeroed()], self.place(rank, offset, 1)?);
        // SAFETY: the operation is over when the call returns.
        let [new, expected, former] = values.each_mut().map(|value| unsafe { sink(slice::from_mut(value)) });
        self.complete(self.window.raw.compare_and_swap(&new, &expected, &former, place), place)?;
        Ok(values[2])
    }

    fn complete(&self, issued: Result<()>, place: TargetBuffer) -> Result<()> {
        issued.map(|()| self.window.must(self.window.raw.flush(place.rank)))
    }
}

impl<'scope, 'env, T> Deref for Locked<'scope, 'env, T> {
    type Target = Epoch<'scope, 'env, T>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}
