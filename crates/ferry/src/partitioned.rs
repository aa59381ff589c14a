//! Messages that are filled, and can be used, a partition at a time.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use ferry_core::partitioned::Side;
use ferry_core::{Process, Request, ensure, error, partitioned};
use ferry_derive::watched;

use crate::data::{sink, zeroed};
use crate::runtime::without_unwinding;
use crate::{Comm, Data, Destination, Persistent, Result, Status, Tag, watch};

/// A persistent send whose partitions leave as soon as each is ready.
///
/// ```
/// ferry::testing::on_ranks(2, |world| {
///     if world.rank() == 0 {
///         let mut send = world.partitioned_send::<usize>(4, 1000, 1, 0)?;
///         return send.run(|partitions| {
///             std::thread::scope(|threads| {
///                 for (index, mut partition) in partitions.into_iter().enumerate() {
///                     threads.spawn(move || {
///                         partition.fill(index);
///                         partition.ready().unwrap();
///                     });
///                 }
///             });
///             Ok(())
///         });
///     }
///     let mut receive = world.partitioned_receive::<usize>(4, 1000, 0, 0)?;
///     let third = receive.run(|arrivals| Ok(arrivals.wait(2)?[0]))?;
///     assert_eq!((third, receive[3999]), (2, 3));
///     Ok(())
/// });
/// ```
///
/// A partition cannot be changed once it is ready, nor kept after its run:
///
/// ```compile_fail,E0382
/// # let world = ferry::init().unwrap();
/// world.partitioned_send::<u8>(1, 8, 0, 0).unwrap().run(|mut partitions| {
///     let mut partition = partitions.remove(0);
///     partition.ready()?;
///     partition[0] = 1;
///     Ok(())
/// });
/// ```
/// ```compile_fail
/// # let world = ferry::init().unwrap();
/// let mut send = world.partitioned_send::<u8>(1, 8, 0, 0).unwrap();
/// let kept = send.run(|partitions| Ok(partitions));
/// ```
pub struct PartitionedSend<T> {
    whole: Partitioned<T>,
    is_ready: Box<[AtomicBool]>,
}

/// One partition of a running send, as a slice to fill. Any thread may have it.
pub struct Partition<'run, T> {
    process: &'run Process,
    request: Request,
    index: usize,
    is_ready: &'run AtomicBool,
    values: NonNull<[T]>,
    lent: PhantomData<&'run mut [T]>,
}

// SAFETY: it stands for a `&mut [T]`, and the process admits several threads before a partitioned send is made.
unsafe impl<T: Send> Send for Partition<'_, T> {}

/// The other end of a [`PartitionedSend`]. It may cut the values differently. Between runs it is a slice of them all.
///
/// During a run, only the partitions that have arrived can be seen:
///
/// ```compile_fail,E0502
/// # let world = ferry::init().unwrap();
/// let mut receive = world.partitioned_receive::<u8>(4, 8, 0, 0).unwrap();
/// receive.run(|_| Ok(receive[0]));
/// ```
pub struct PartitionedReceive<T>(Partitioned<T>);

/// The partitions of a running receive.
pub struct Arrivals<'run, T>(&'run Partitioned<T>);

struct Partitioned<T> {
    operation: Persistent<T>,
    len: usize,
}

/// Partitioned operations. The nth send with some destination and tag pairs with the nth such receive.
#[watched]
impl Comm {
    /// A send of so many partitions, each of `len` zeroed values. From now on, this process's calls take locks.
    pub fn partitioned_send<T: Data>(
        &self,
        partitions: usize,
        len: usize,
        to: impl Destination,
        tag: u32,
    ) -> Result<PartitionedSend<T>> {
        let whole = Partitioned::new(self, Side::Send, partitions, len, to.rank()?, tag)?;
        self.raw.engine().allow_threads();
        Ok(PartitionedSend { whole, is_ready: (0..partitions).map(|_| AtomicBool::new(false)).collect() })
    }

    /// A receive of so many partitions, each of `len` values.
    pub fn partitioned_receive<T: Data>(
        &self,
        partitions: usize,
        len: usize,
        from: impl Destination,
        tag: u32,
    ) -> Result<PartitionedReceive<T>> {
        Partitioned::new(self, Side::Receive, partitions, len, from.rank()?, tag).map(PartitionedReceive)
    }
}

#[watched]
impl<T: Data> PartitionedSend<T> {
    /// Starts the send, gives `body` the partitions, and waits until all have gone.
    ///
    /// Those that `body` has not marked ready go as they are when it returns, even with an error: the receiver is
    /// waiting for them.
    pub fn run<R>(&mut self, body: impl for<'run> FnOnce(Vec<Partition<'run, T>>) -> Result<R>) -> Result<R> {
        let (process, request) = (self.whole.process(), self.whole.operation.request);
        let partitions = self.is_ready.iter().enumerate().map(|(index, is_ready)| {
            is_ready.store(false, Relaxed);
            Partition { process, request, index, is_ready, values: self.whole.partition(index), lent: PhantomData }
        });
        let partitions = partitions.collect();
        self.whole.run(|| {
            let outcome = body(partitions);
            for (index, _) in (0..).zip(&self.is_ready).filter(|(_, is_ready)| !is_ready.load(Relaxed)) {
                partitioned::ready(process, request, index..index + 1).expect("the partition is not yet ready");
            }
            outcome
        })
    }
}

#[watched]
impl<T> Partition<'_, T> {
    /// Lets the partition go.
    pub fn ready(self) -> Result<()> {
        partitioned::ready(self.process, self.request, self.index as i64..self.index as i64 + 1)?;
        self.is_ready.store(true, Relaxed);
        Ok(())
    }
}

impl<T> Deref for Partition<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: partitions are disjoint, and the core reads one only after `ready` has consumed it.
        unsafe { self.values.as_ref() }
    }
}

impl<T> DerefMut for Partition<'_, T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`.
        unsafe { self.values.as_mut() }
    }
}

#[watched]
impl<T: Data> PartitionedReceive<T> {
    /// Starts the receive, runs `body`, and waits until every partition has come. If the transfer fails, this returns
    /// its error, and what `body` saw means nothing.
    pub fn run<R>(&mut self, body: impl for<'run> FnOnce(Arrivals<'run, T>) -> Result<R>) -> Result<R> {
        self.0.run(|| body(Arrivals(&self.0)))
    }
}

impl<T> Deref for PartitionedReceive<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0.operation
    }
}

#[watched]
impl<'run, T: Data> Arrivals<'run, T> {
    /// A partition's values, if they have come.
    pub fn get(&self, index: usize) -> Result<Option<&'run [T]>> {
        ensure!(index < i64::MAX as usize, Arg, "there is no partition {index}");
        let has_come = partitioned::arrived(self.0.process(), self.0.operation.request, index as i64)?;
        // SAFETY: the core has checked the index, and writes no more to this partition in this run.
        Ok(has_come.then(|| unsafe { self.0.partition(index).as_ref() }))
    }

    /// Waits for a partition's values.
    pub fn wait(&self, index: usize) -> Result<&'run [T]> {
        self.0.process().engine().wait_until(self.0.operation.comm.raw.lane(), || self.get(index).transpose())
    }
}

impl<T: Data> Partitioned<T> {
    fn new(comm: &Comm, side: Side, partitions: usize, len: usize, rank: i32, tag: u32) -> Result<Self> {
        let total = partitions.checked_mul(len);
        let total = total.ok_or_else(|| error!(Count, "{partitions} partitions of {len} values overflow a count"))?;
        // SAFETY: the values last as long as the request, and a partition is lent out only while the core leaves it be.
        let set_up = |values| partitioned::init(&comm.raw, side, unsafe { sink(values) }, partitions, rank, tag.tag()?);
        Ok(Self { operation: comm.persist(vec![zeroed(); total], set_up)?, len })
    }

    fn process(&self) -> &Process {
        self.operation.comm.raw.process()
    }

    fn partition(&self, index: usize) -> NonNull<[T]> {
        let start =
            self.operation.values.cast::<T>().map_addr(|it| it.saturating_add(index * self.len * size_of::<T>()));
        NonNull::slice_from_raw_parts(start, self.len)
    }

    fn run<R>(&self, body: impl FnOnce() -> Result<R>) -> Result<R> {
        self.process().engine().start_request(self.operation.request, &|_| Ok(()))?;
        let outcome = without_unwinding(self.process(), || watch::aside(body));
        Status::of::<T>(self.process().engine().wait(self.operation.request)).and(outcome)
    }
}
