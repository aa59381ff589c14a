//! Blocking collectives. Each blocks, so the borrow of its slices covers the use of its buffers.

use std::slice;

use ferry_core::coll::CallForm;
use ferry_core::coll::{Blocks, Collective, Reduction};
use ferry_core::datatype::Buffer;
use ferry_core::{Class, PROC_NULL, ROOT, coll, ensure};
use ferry_derive::watched;

use crate::comm::int;
use crate::data::{packed_size, sink, source, zeroed};
use crate::op::Op;
use crate::{Comm, Data, Result};

/// The root of a collective: a rank. On an [inter-communicator](Comm::join) that is what the other group says, while
/// the root itself says [`Here`] and the rest of its group `None`.
pub trait Root: Copy {
    #[doc(hidden)]
    fn root(self) -> Result<i32>;
}

/// This rank, as the [`Root`] of a collective on an inter-communicator.
#[derive(Clone, Copy, Debug)]
pub struct Here;

impl Root for usize {
    #[inline]
    fn root(self) -> Result<i32> {
        int(self, Class::Root)
    }
}

impl Root for Option<usize> {
    fn root(self) -> Result<i32> {
        self.map_or(Ok(PROC_NULL), Root::root)
    }
}

impl Root for Here {
    fn root(self) -> Result<i32> {
        Ok(ROOT)
    }
}

/// Collectives. A slice that matters only at the root may be empty on the other ranks.
#[watched]
impl Comm {
    /// Waits until every rank has called it.
    #[inline]
    pub fn barrier(&self) -> Result<()> {
        self.run(&Collective::Barrier)
    }

    /// Copies the root's values to every rank.
    #[inline]
    pub fn broadcast<T: Data>(&self, values: &mut [T], root: impl Root) -> Result<()> {
        // SAFETY: the call blocks.
        self.run(&Collective::Broadcast { buffer: unsafe { sink(values) }, root: root.root()? })
    }

    /// Makes every rank's vector a copy of the root's, whatever its length.
    pub fn broadcast_vec<T: Data>(&self, values: &mut Vec<T>, root: impl Root) -> Result<()> {
        let mut len = [values.len()];
        self.broadcast(&mut len, root)?;
        values.resize(len[0], zeroed());
        self.broadcast(values, root)
    }

    /// Collects equally many values from each rank at the root, in rank order.
    pub fn gather<T: Data>(&self, own: &[T], all: &mut [T], root: impl Root) -> Result<()> {
        let root = root.root()?;
        // SAFETY: the call blocks.
        let (input, output) = unsafe { (Some(source(own)), self.at_root(root, all, own.len())?) };
        self.run(&Collective::Gather { input, output, root })
    }

    /// Collects any number of values from each rank. The root gets a vector for each, and the others none.
    pub fn gather_vecs<T: Data>(&self, own: &[T], root: impl Root) -> Result<Vec<Vec<T>>> {
        let mut lens = vec![0; if coll::is_root(&self.raw, root.root()?)? { self.partners() } else { 0 }];
        self.gather(&[own.len()], &mut lens, root)?;
        let root = root.root()?;
        // SAFETY: the call blocks.
        self.fill_vecs(&lens, |output| Collective::Gather { input: Some(unsafe { source(own) }), output, root })
    }

    /// Deals the root's values out in rank order, equally many to each.
    pub fn scatter<T: Data>(&self, all: &[T], own: &mut [T], root: impl Root) -> Result<()> {
        let root = root.root()?;
        // SAFETY: the call blocks, and only reads its input.
        let (input, output) = unsafe { (self.at_root(root, readable(all), own.len())?, Some(sink(own))) };
        self.run(&Collective::Scatter { input, output, root })
    }

    /// Gives each rank its part, of any length. Only the root's `parts` matter.
    pub fn scatter_vecs<T: Data>(&self, parts: &[impl AsRef<[T]>], root: impl Root) -> Result<Vec<T>> {
        let parts: Vec<&[T]> = parts.iter().map(AsRef::as_ref).collect();
        let (mut len, checked) = ([0], root.root()?);
        if coll::is_root(&self.raw, checked)? {
            self.check_parts(&parts)?;
        }
        self.scatter(&lens_of(&parts), &mut len, root)?;
        let mut own = vec![zeroed(); len[0]];
        // SAFETY: the call blocks.
        let (input, output) = unsafe { (listed(&parts), Some(sink(own.as_mut_slice()))) };
        self.run(&Collective::Scatter { input, output, root: checked }).map(|()| own)
    }

    /// Like [`gather`](Self::gather), for every rank.
    pub fn all_gather<T: Data>(&self, own: &[T], all: &mut [T]) -> Result<()> {
        // SAFETY: the call blocks.
        self.run(&unsafe { self.plan_all_gather(own, all) }?)
    }

    /// Like [`gather_vecs`](Self::gather_vecs), for every rank.
    ///
    /// ```
    /// ferry::testing::on_ranks(3, |world| {
    ///     let own = vec![7_u8; world.rank()];
    ///     assert_eq!(world.all_gather_vecs(&own)?, [vec![], vec![7], vec![7, 7]]);
    ///     Ok(())
    /// });
    /// ```
    pub fn all_gather_vecs<T: Data>(&self, own: &[T]) -> Result<Vec<Vec<T>>> {
        let lens = coll::allgather_values(&self.raw, &[own.len()])?;
        // SAFETY: the call blocks.
        self.fill_vecs(&lens, |output| Collective::Allgather { input: Some(unsafe { source(own) }), output })
    }

    /// Sends the i-th of equal parts of `outgoing` to rank i, and receives the i-th part of `incoming` from it.
    pub fn all_to_all<T: Data>(&self, outgoing: &[T], incoming: &mut [T]) -> Result<()> {
        // SAFETY: the call blocks.
        self.run(&unsafe { self.plan_all_to_all(outgoing, incoming) }?)
    }

    /// Sends each rank its part, of any length, and returns the part from each.
    pub fn all_to_all_vecs<T: Data>(&self, parts: &[impl AsRef<[T]>]) -> Result<Vec<Vec<T>>> {
        let parts: Vec<&[T]> = parts.iter().map(AsRef::as_ref).collect();
        let mut lens = vec![0; self.partners()];
        self.check_parts(&parts)?;
        self.all_to_all(&lens_of(&parts), &mut lens)?;
        // SAFETY: the call blocks.
        self.fill_vecs(&lens, |output| Collective::Alltoall { input: Some(unsafe { listed(&parts) }), output })
    }

    /// Combines the ranks' values, place by place, into the root's `result`.
    pub fn reduce<T: Data>(&self, own: &[T], result: &mut [T], op: impl Op<T>, root: impl Root) -> Result<()> {
        let root = root.root()?;
        let is_root = coll::is_root(&self.raw, root)?;
        // SAFETY: the call blocks.
        let reduction = unsafe {
            if is_root && root != ROOT {
                reduction(self, Some(own), result, op)?
            } else {
                let output = if is_root { sink(result) } else { Buffer::EMPTY };
                Reduction { input: Some(source(own)), output, reducer: op.reducer(self)? }
            }
        };
        self.run(&Collective::Reduce { reduction, root })
    }

    /// Like [`reduce`](Self::reduce), for every rank. All get the same bits.
    #[inline]
    pub fn all_reduce<T: Data>(&self, own: &[T], result: &mut [T], op: impl Op<T>) -> Result<()> {
        // SAFETY: the call blocks.
        self.run(&Collective::Allreduce(unsafe { reduction(self, Some(own), result, op) }?))
    }

    /// Like [`all_reduce`](Self::all_reduce), with the result in place of this rank's values.
    pub fn all_reduce_in_place<T: Data>(&self, values: &mut [T], op: impl Op<T>) -> Result<()> {
        // SAFETY: the call blocks.
        self.run(&Collective::Allreduce(unsafe { reduction(self, None, values, op) }?))
    }

    /// Like [`all_reduce`](Self::all_reduce), for one value.
    pub fn all_reduce_value<T: Data>(&self, own: T, op: impl Op<T>) -> Result<T> {
        let mut result = own;
        self.all_reduce(&[own], slice::from_mut(&mut result), op).map(|()| result)
    }

    /// Combines the ranks' values, and gives rank i the i-th of equal parts of the result.
    pub fn reduce_scatter<T: Data>(&self, own: &[T], part: &mut [T], op: impl Op<T>) -> Result<()> {
        check_len(own.len(), self.size(), part.len())?;
        let lens = vec![part.len() * packed_size::<T>(); self.size()];
        // SAFETY: the call blocks.
        let reduction =
            unsafe { Reduction { input: Some(source(own)), output: sink(part), reducer: op.reducer(self)? } };
        self.run(&Collective::ReduceScatter { reduction, lens })
    }

    /// Combines the values of the ranks up to and including this one.
    pub fn scan<T: Data>(&self, own: &[T], result: &mut [T], op: impl Op<T>) -> Result<()> {
        // SAFETY: the call blocks.
        self.run(&Collective::Scan { reduction: unsafe { reduction(self, Some(own), result, op) }?, inclusive: true })
    }

    /// Combines the values of the ranks before this one. Rank 0's `result` stays as it is.
    pub fn exclusive_scan<T: Data>(&self, own: &[T], result: &mut [T], op: impl Op<T>) -> Result<()> {
        // SAFETY: the call blocks.
        self.run(&Collective::Scan { reduction: unsafe { reduction(self, Some(own), result, op) }?, inclusive: false })
    }
}

/// What the nonblocking forms share. The caller keeps every argument borrowed until the collective is over.
impl Comm {
    #[inline]
    pub(crate) fn run(&self, collective: &Collective) -> Result<()> {
        coll::observe(&self.raw, collective, CallForm::Blocking)?;
        coll::run(&self.raw, collective)
    }

    pub(crate) fn prepare(&self, collective: Collective) -> Result<ferry_core::Request> {
        coll::check_call(&self.raw, &collective, CallForm::Persistent)?;
        coll::prepare(&self.raw, collective)
    }

    pub(crate) unsafe fn plan_all_gather<T: Data>(&self, own: &[T], all: *mut [T]) -> Result<Collective> {
        // SAFETY: the caller's promise.
        let (input, output) = unsafe { (Some(source(own)), blocks(all, self.partners(), own.len())?) };
        Ok(Collective::Allgather { input, output })
    }

    pub(crate) unsafe fn plan_all_to_all<T: Data>(&self, outgoing: &[T], incoming: *mut [T]) -> Result<Collective> {
        // SAFETY: the caller's promise.
        let cut = |values| unsafe { blocks(values, self.partners(), outgoing.len() / self.partners()) };
        Ok(Collective::Alltoall { input: Some(cut(readable(outgoing))?), output: cut(incoming)? })
    }

    unsafe fn at_root<T: Data>(&self, root: i32, all: *mut [T], own: usize) -> Result<Blocks> {
        if !coll::is_root(&self.raw, root)? {
            return Ok(Blocks::EMPTY);
        }
        // The root of an inter-communicator has no part of its own.
        let each = if root == ROOT { all.len() / self.partners() } else { own };
        // SAFETY: the caller's promise.
        unsafe { blocks(all, self.partners(), each) }
    }

    fn check_parts<T>(&self, parts: &[&[T]]) -> Result<()> {
        ensure!(parts.len() == self.partners(), Count, "there are {} parts for {} ranks", parts.len(), self.partners());
        Ok(())
    }

    /// The number of ranks that this one exchanges parts with.
    fn partners(&self) -> usize {
        self.raw.partners().size()
    }

    /// Runs a collective whose output is new vectors of these lengths.
    fn fill_vecs<T: Data>(&self, lens: &[usize], plan: impl FnOnce(Blocks) -> Collective) -> Result<Vec<Vec<T>>> {
        let mut parts: Vec<_> = lens.iter().map(|&len| vec![zeroed(); len]).collect();
        // SAFETY: the call blocks.
        let output = parts.iter_mut().map(|part| unsafe { sink(part.as_mut_slice()) }).collect();
        self.run(&plan(Blocks::Listed(output))).map(|()| parts)
    }
}

#[inline]
pub unsafe fn reduction<T: Data>(comm: &Comm, own: Option<&[T]>, into: *mut [T], op: impl Op<T>) -> Result<Reduction> {
    let (given, room) = (own.map_or(into.len(), <[T]>::len), into.len());
    ensure!(given == room, Count, "there are {given} values to reduce, and the result has room for {room}");
    // SAFETY: the caller keeps every argument borrowed until the collective is over.
    unsafe { Ok(Reduction { input: own.map(|own| source(own)), output: sink(into), reducer: op.reducer(comm)? }) }
}

/// Cuts values into `count` blocks of `each`.
///
/// # Safety
/// As for [`sink`].
pub(crate) unsafe fn blocks<T: Data>(values: *mut [T], count: usize, each: usize) -> Result<Blocks> {
    check_len(values.len(), count, each)?;
    // SAFETY: the caller's promise.
    let first = unsafe { sink(std::ptr::slice_from_raw_parts_mut(values.cast::<T>(), each.min(values.len()))) };
    Ok(Blocks::Regular { first, stride: (each * size_of::<T>()) as isize })
}

/// For blocks that are only read.
pub(crate) fn readable<T>(values: &[T]) -> *mut [T] {
    std::ptr::from_ref(values).cast_mut()
}

fn check_len(len: usize, count: usize, each: usize) -> Result<()> {
    ensure!(count.checked_mul(each) == Some(len), Count, "a slice of {len} values is not {count} parts of {each}");
    Ok(())
}

fn lens_of<T>(parts: &[&[T]]) -> Vec<usize> {
    parts.iter().map(|part| part.len()).collect()
}

unsafe fn listed<T: Data>(parts: &[&[T]]) -> Blocks {
    // SAFETY: the caller keeps the parts borrowed.
    Blocks::Listed(parts.iter().map(|part| unsafe { source(part) }).collect())
}
