//! Collective communication. Each function serves the blocking, nonblocking and persistent forms, and
//! the `v` and `w` forms too.

use std::sync::Arc;

use ferry_core::coll::{Blocks, Collective, Reduction};
use ferry_core::datatype::{Buffer, Datatype};
use ferry_core::op::{Op, Reducer};
use ferry_core::{Class, Comm, Error, PROC_NULL, Request, Result, coll, error};

use crate::call::Arg;
use crate::convert::{FromArg, fit};
use crate::{Address, Array, Entry, Form, Lazy};

type Started = Result<Option<Request>>;

#[inline(always)]
pub fn barrier(comm: &Arc<Comm>, form: Form) -> Started {
    launch(comm, form, Collective::Barrier)
}

#[inline(always)]
pub fn bcast(comm: &Arc<Comm>, form: Form, buffer: Lazy<Buffer>, root: i32) -> Started {
    let buffer = match root {
        PROC_NULL => Buffer::EMPTY,
        _ => buffer.get_inline().or_else(|error| unused_if_alone(comm, error))?,
    };
    launch(comm, form, Collective::Broadcast { buffer, root })
}

#[inline(always)]
pub fn gather(comm: &Arc<Comm>, form: Form, sendbuf: OwnPart, recvbuf: BlockBuffer, root: i32) -> Started {
    let output = recvbuf.at_root(comm, root)?;
    launch(comm, form, Collective::Gather { input: sendbuf.get(comm, root)?, output, root })
}

#[inline(always)]
pub fn scatter(comm: &Arc<Comm>, form: Form, sendbuf: BlockBuffer, recvbuf: OwnPart, root: i32) -> Started {
    let input = sendbuf.at_root(comm, root)?;
    launch(comm, form, Collective::Scatter { input, output: recvbuf.get(comm, root)?, root })
}

#[inline(always)]
pub fn allgather(comm: &Arc<Comm>, form: Form, sendbuf: Option<Buffer>, recvbuf: BlockBuffer) -> Started {
    launch(comm, form, Collective::Allgather { input: sendbuf, output: recvbuf.required(partners(comm))? })
}

#[inline(always)]
pub fn alltoall(comm: &Arc<Comm>, form: Form, sendbuf: BlockBuffer, recvbuf: BlockBuffer) -> Started {
    let input = sendbuf.blocks(partners(comm))?;
    launch(comm, form, Collective::Alltoall { input, output: recvbuf.required(partners(comm))? })
}

#[inline(always)]
pub fn reduce(comm: &Arc<Comm>, form: Form, input: OwnPart, output: Lazy<Buffer>, op: TypedOp, root: i32) -> Started {
    let output = if coll::is_root(comm, root)? { output.get_inline()? } else { Buffer::EMPTY };
    if root == PROC_NULL {
        // Such a rank only advances the sequence number, whatever its other arguments say.
        return launch(comm, form, Collective::Broadcast { buffer: Buffer::EMPTY, root });
    }
    launch(comm, form, Collective::Reduce { reduction: op.reduction(input.get(comm, root)?, output)?, root })
}

#[inline(always)]
pub fn allreduce(comm: &Arc<Comm>, form: Form, sendbuf: Option<Buffer>, recvbuf: Buffer, op: TypedOp) -> Started {
    launch(comm, form, Collective::Allreduce(op.reduction(sendbuf, recvbuf)?))
}

#[inline(always)]
pub fn reduce_scatter(
    comm: &Arc<Comm>,
    form: Form,
    input: Option<Address>,
    output: BlockBuffer,
    op: TypedOp,
) -> Started {
    let (address, mut counts) = (Address::from_arg(output.0)?, output.counts(comm.size())?);
    let total = counts.iter().try_fold(0_usize, |total, &count| total.checked_add(count));
    let total = total.ok_or_else(|| error!(Count, "the sum of the counts overflows"))?;
    // SAFETY: the standard requires it of the caller.
    let buffer = |address, count| unsafe { Buffer::new(address, count, &op.datatype.value) };
    let output = buffer(address, if input.is_some() { counts[comm.rank()] } else { total })?;
    let reduction = op.reduction(input.map(|input| buffer(input, total)).transpose()?, output)?;
    counts.iter_mut().for_each(|count| *count *= op.datatype.size());
    launch(comm, form, Collective::ReduceScatter { reduction, lens: counts })
}

#[inline(always)]
pub fn scan(comm: &Arc<Comm>, form: Form, sendbuf: Option<Buffer>, recvbuf: Buffer, op: TypedOp) -> Started {
    launch(comm, form, Collective::Scan { reduction: op.reduction(sendbuf, recvbuf)?, inclusive: true })
}

pub fn exscan(comm: &Arc<Comm>, form: Form, sendbuf: Option<Buffer>, recvbuf: Lazy<Buffer>, op: TypedOp) -> Started {
    // The first rank gets no result, so its buffer may be anything.
    let output =
        if comm.rank() == 0 && sendbuf.is_some() { recvbuf.get().unwrap_or_default() } else { recvbuf.get()? };
    launch(comm, form, Collective::Scan { reduction: op.reduction(sendbuf, output)?, inclusive: false })
}

#[inline(always)]
pub fn neighbor_allgather(comm: &Arc<Comm>, form: Form, sendbuf: Buffer, recvbuf: BlockBuffer) -> Started {
    let output = recvbuf.required(comm.neighbours()?.sources.len())?;
    launch(comm, form, Collective::Neighbours { input: Blocks::Regular { first: sendbuf, stride: 0 }, output })
}

#[inline(always)]
pub fn neighbor_alltoall(comm: &Arc<Comm>, form: Form, sendbuf: BlockBuffer, recvbuf: BlockBuffer) -> Started {
    let neighbours = comm.neighbours()?;
    let input = sendbuf.required(neighbours.destinations.len())?;
    let output = recvbuf.required(neighbours.sources.len())?;
    launch(comm, form, Collective::Neighbours { input, output })
}

/// A buffer of several blocks. The table links it to the count and datatype of each; if not, the blocks are listed by
/// the counts, displacements and datatypes that follow it.
pub struct BlockBuffer(Arg);

fit::fitting! {
    BlockBuffer => fit::BUFFER | fit::BARE_BUFFER;
    OwnPart => fit::BUFFER;
    TypedOp => <Op as fit::Fits>::BITS;
}

impl FromArg for BlockBuffer {
    fn from_arg(arg: Arg) -> Result<Self> {
        Ok(Self(arg))
    }
}

impl BlockBuffer {
    /// `None` for `MPI_IN_PLACE`.
    #[inline(always)]
    fn blocks(&self, blocks: usize) -> Result<Option<Blocks>> {
        Ok(if Option::<Address>::from_arg(self.0)?.is_some() { Some(self.required(blocks)?) } else { None })
    }

    #[inline(always)]
    fn at_root(&self, comm: &Comm, root: i32) -> Result<Blocks> {
        if coll::is_root(comm, root)? {
            return self.required(partners(comm));
        }
        Ok(if self.0.link(0).is_some() { Blocks::EMPTY } else { Blocks::UNLISTED })
    }

    #[inline(always)]
    fn required(&self, blocks: usize) -> Result<Blocks> {
        let address = Address::from_arg(self.0)?;
        let (Some(count), Some(datatype)) = (self.0.link(0), self.0.link(1)) else {
            return self.listed(address, blocks);
        };
        let (count, datatype) = (usize::from_arg(count)?, <&Datatype>::from_arg(datatype)?);
        // SAFETY: the standard requires it of the caller.
        unsafe { Blocks::regular(address, if blocks == 0 { 0 } else { count }, datatype, blocks) }
    }

    /// A `v` form has one datatype, whose elements the displacements count. A `w` form has many, and counts bytes.
    #[inline(always)]
    fn listed(&self, base: Address, blocks: usize) -> Result<Blocks> {
        let (counts, displacements) = (Array::from_arg(self.0.later(1))?, Array::<isize>::from_arg(self.0.later(2))?);
        let datatypes = self.0.later(3);
        let only = if datatypes.param().by_value { Some(<&Datatype>::from_arg(datatypes)?) } else { None };
        let mut buffers = Vec::with_capacity(blocks);
        for index in 0..blocks {
            let count @ 1_usize.. = counts.get(index)? else {
                buffers.push(Buffer::EMPTY);
                continue;
            };
            let units = displacements.get(index)?;
            let (datatype, unit) = match only {
                Some(datatype) => (datatype, datatype.extent()),
                None => (Array::<&Datatype>::from_arg(datatypes)?.get(index)?, 1),
            };
            let offset = units.checked_mul(unit);
            let offset =
                offset.ok_or_else(|| error!(Arg, "a displacement of {units} elements overflows an address"))?;
            // SAFETY: the standard requires it of the caller.
            buffers.push(unsafe { Buffer::new(base.wrapping_offset(offset), count, datatype) }?);
        }
        Ok(Blocks::Listed(buffers))
    }

    fn counts(&self, blocks: usize) -> Result<Vec<usize>> {
        match self.0.link(0) {
            Some(count) => Ok(vec![usize::from_arg(count)?; blocks]),
            None => Array::from_arg(self.0.later(1))?.take(blocks),
        }
    }
}

#[inline(always)]
fn launch(comm: &Arc<Comm>, form: Form, collective: Collective) -> Started {
    match form {
        // On a path of its own, so that the compiler still knows the kind of collective on the usual one.
        Form::Blocking if comm.process().tools().is_on() => return run_observed(comm, collective).map(|()| None),
        Form::Blocking => {}
        Form::Nonblocking => coll::observe(comm, &collective, form)?,
        Form::Persistent => coll::check_call(comm, &collective, form)?,
    }
    match form {
        Form::Blocking => coll::run(comm, &collective).map(|()| None),
        Form::Nonblocking => coll::start(comm, collective).map(Some),
        Form::Persistent => coll::prepare(comm, collective).map(Some),
    }
}

#[cold]
#[inline(never)]
fn run_observed(comm: &Arc<Comm>, collective: Collective) -> Result<()> {
    coll::observe(comm, &collective, Form::Blocking)?;
    coll::run(comm, &collective)
}

/// Open MPI does not look at the buffer of a broadcast that has nobody to go to.
#[cold]
fn unused_if_alone(comm: &Comm, error: Error) -> Result<Buffer> {
    let is_unused = error.class() == Class::Buffer && comm.size() == 1 && !comm.is_inter();
    if is_unused { comm.process().tolerate(|| error).map(|()| Buffer::EMPTY) } else { Err(error) }
}

fn partners(comm: &Comm) -> usize {
    comm.partners().size()
}

/// A rank's own part of a rooted collective. `None` is `MPI_IN_PLACE`.
pub struct OwnPart(Arg);

impl FromArg for OwnPart {
    fn from_arg(arg: Arg) -> Result<Self> {
        Ok(Self(arg))
    }
}

impl OwnPart {
    #[inline(always)]
    fn get(&self, comm: &Comm, root: i32) -> Result<Option<Buffer>> {
        // In the root's group of an inter-communicator, where `root` is a constant, nobody has a part of their own.
        if root < 0 {
            return Ok(Some(Buffer::EMPTY));
        }
        match Option::from_arg(self.0)? {
            None if root as usize != comm.rank() && self.is_empty() => {
                comm.process().tolerate(|| error!(Buffer, "only the root may pass MPI_IN_PLACE"))?;
                Ok(Some(Buffer::EMPTY))
            }
            part => Ok(part),
        }
    }

    #[inline(always)]
    fn is_empty(&self) -> bool {
        self.0.link(0).is_some_and(|count| count.value() == 0)
    }
}

/// A reduction's operation, with the datatype that it applies to.
pub struct TypedOp {
    op: &'static Op,
    datatype: &'static Entry<Datatype>,
}

impl FromArg for TypedOp {
    #[inline(always)]
    fn from_arg(arg: Arg) -> Result<Self> {
        let datatype = FromArg::from_arg(arg.link(0).expect("the table gives a datatype"))?;
        Ok(Self { op: FromArg::from_arg(arg)?, datatype })
    }
}

impl TypedOp {
    #[inline(always)]
    fn reduction(&self, input: Option<Buffer>, output: Buffer) -> Result<Reduction> {
        self.op.check_is_reduction()?;
        Ok(Reduction { input, output, reducer: Reducer::new(self.op, &self.datatype.value, self.datatype.object.id)? })
    }
}
